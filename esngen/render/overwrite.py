"""Decides whether an export may replace the files of an earlier one."""

import hashlib
import os
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from esngen.common.errors import InputError
from esngen.common.file_io import check_writable
from esngen.common.overwrite import FORCE_HINT, check_replaceable, has_content, has_signature, verify_checksum
from esngen.common.text import format_truncated_list
from esngen.model.model import Model
from esngen.render.environment import SIGNATURE
from esngen.render.header import compute_code_digest
from esngen.render.manifest import FORMAT, Manifest, get_manifest_path


def describe_source(name: str, model_file: Path | None, output_directory: Path) -> dict[str, str]:
    """Return `Manifest.source`. `name` is the user's text, before its conversion to an identifier."""
    if model_file is None:
        return {"name": name}
    # Relative, so that a project can move; hashed, so that a shared manifest reveals no directory names.
    path, directory = model_file.resolve(), output_directory.resolve()
    relative_path = Path(os.path.relpath(path, directory)) if path.anchor == directory.anchor else path
    digest = hashlib.sha256(os.fsencode(relative_path.as_posix())).hexdigest()[:16]
    return {"name": name, "path_digest": digest}


def check_header_replaceable(header: Path, *sources: Path, force: bool = False) -> Manifest | None:
    """Raise InputError if `header` or its manifest is the user's or was edited. Return that manifest."""
    # These signatures are specific, so that a user's file that only mentions esngen is not replaced.
    for path, kind, signature in (
        (header, "a header", _get_header_signature(header)),
        (get_manifest_path(header), "a manifest", f'"format": "{FORMAT}"'),
    ):
        check_generated_file(path, signature, *sources, kind=kind, force=force)
    manifest = _load_manifest(header)
    if manifest and not force:
        check_legacy_header(header, manifest)
    return manifest


def check_generated_file(
    path: Path, signature: str, *sources: Path, kind: str = "part of this export", force: bool = False
) -> None:
    """Raise InputError if `path` exists, and lacks `signature` or differs from its checksum."""
    check_replaceable(path, kind, lambda existing: has_signature(existing, signature), *sources, force=force)
    if not force and has_content(path) and _verify_file(path) is False:
        raise _create_edit_error(path)


def check_legacy_header(path: Path, manifest: Manifest) -> None:
    """Raise InputError if the header `path` has no checksum, and differs from what `manifest` records."""
    if not has_content(path) or _verify_file(path) is not None:
        return
    text = path.read_text(errors="replace")
    # Version 1 wrote no line comment, and nothing after the include guard.
    has_added_comment = re.search(r'^[^"\n]*//', text, re.MULTILINE) or not text.rstrip().endswith("_H */")
    if manifest.version > 1 or has_added_comment or compute_code_digest(text) != manifest.code_digest:
        raise _create_edit_error(path)


def check_name_collision(
    header: Path, manifest: Manifest | None, model: Model, source: Mapping[str, str]
) -> None:
    """Raise InputError if `header`, whose `manifest` is given, or a case variant of it is another model's."""
    siblings = header.parent.iterdir() if header.parent.is_dir() else ()
    for path in siblings:
        if path.name.casefold() != header.name.casefold():
            continue
        if path.name != header.name:
            # Their macros would collide everywhere, and the files on Windows and macOS.
            is_generated = is_generated_header(path)
            reason = f"its name differs from {header.name} only in case" if is_generated else None
        else:
            reason = _find_source_mismatch(manifest, model, source) if manifest else None
        if reason:
            raise InputError(f"{path} belongs to another model: {reason}; give another --name, {FORCE_HINT}")


def find_backup_path(path: Path) -> Path:
    """Return the first of NAME.bak, NAME.2.bak, ... that does not exist."""
    suffixes = (".bak" if number == 1 else f".{number}.bak" for number in count(1))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    check_writable(backup_path)
    return backup_path


def lacks_checksum(path: Path) -> bool:
    """Return whether `path` is a generated file in which an edit may have gone undetected."""
    return has_content(path) and _verify_file(path) is None


def is_generated_header(path: Path) -> bool:
    return has_signature(path, _get_header_signature(path))


def _get_header_signature(header: Path) -> str:
    return f"/* {header.name}. {SIGNATURE}"


def _load_manifest(header: Path) -> Manifest | None:
    with suppress(InputError):  # exporting again is the remedy for a missing or corrupt manifest
        return Manifest.from_header(header)
    return None


def _find_source_mismatch(manifest: Manifest, model: Model, source: Mapping[str, str]) -> str | None:
    """Return why `model` is not a retrained version of the model in `manifest`, or None if it may be."""
    previous_model, previous_source = manifest.model, manifest.source or {}
    is_same_file = "path_digest" in source and source["path_digest"] == previous_source.get("path_digest")
    if is_same_file or previous_model.to_dict() == model.to_dict():
        return None
    if (previous_name := previous_source.get("name", source["name"])) != source["name"]:
        return f"it was exported as {previous_name!r}, not {source['name']!r}"
    channel_names = previous_model.input_names, previous_model.output_names
    if channel_names != (model.input_names, model.output_names):
        inputs, outputs = map(format_truncated_list, channel_names)
        return f"it computes {outputs} from {inputs}"
    return None


def _verify_file(path: Path) -> bool | None:
    """Return whether `path`, or each member of it if it is an archive, is unedited; None if unknown."""
    if path.suffix == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                results = {verify_checksum(archive.read(name)) for name in archive.namelist()}
        except (zipfile.BadZipFile, RuntimeError):
            return False
        return results.pop() if len(results) == 1 else False
    # A manifest has no checksum of its own, but a column name in it may look like one.
    return None if path.name.endswith(".esngen.json") else verify_checksum(path.read_bytes())


def _create_edit_error(path: Path) -> InputError:
    return InputError(f"{path} was edited after export; move it, {FORCE_HINT}")
