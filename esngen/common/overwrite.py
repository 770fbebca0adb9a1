"""Protects existing files: an output replaces only an earlier output of the same kind, unless forced."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from esngen.common.errors import InputError
from esngen.common.file_io import check_writable
from esngen.common.size_limits import MODEL_FILE_LIMITS
from esngen.common.versioned_json import read_json

FORCE_HINT = "or replace it with --force (force=True in Python)"
PLOT_SIGNATURE = "Plotted by esngen"  # in the metadata of PNG and SVG files

_SIGNATURE_SEARCH_BYTES = 500
_CHECKSUM_ANCHOR = "by esngen"  # every signature ends with it
_CHECKSUM_PATTERN = re.compile(rb"(?<=by esngen) \(checksum ([0-9a-f]{8})\)")


def check_replaceable(
    path: Path, kind: str, is_generated: Callable[[Path], bool], *sources: Path, force: bool = False
) -> None:
    """Raise InputError unless `path` is writable, and is absent, empty or an earlier output of this kind.

    Args:
        path: The file about to be written.
        kind: The kind of output, for the error message: "a model".
        is_generated: Recognizes that kind. It is called only on a regular file that is not empty.
        sources: The command's input files, which are never replaced, even with `force`.
        force: Whether to replace any other regular file.
    """
    check_writable(path, *sources)
    if not force and has_content(path) and not (os.access(path, os.R_OK) and is_generated(path)):
        raise InputError(
            f"{path} exists and esngen did not write it as {kind}, or it was edited since; "
            f"choose another name, {FORCE_HINT}"
        )


def check_model_replaceable(path: Path, *sources: Path, force: bool = False) -> None:
    """Call `check_replaceable` for a model file."""
    check_replaceable(path, "a model", _is_model_file, *sources, force=force)


def has_content(path: Path) -> bool:
    """Return whether replacing `path` would lose data."""
    return path.is_file() and path.stat().st_size > 0


def has_signature(path: Path, signature: str, search_bytes: int = _SIGNATURE_SEARCH_BYTES) -> bool:
    """Return whether `path` is a readable file with `signature` in its first `search_bytes`."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(search_bytes)


def add_checksum(text: str) -> str:
    """Insert a checksum of `text` after its first "by esngen", so that a later edit can be detected."""
    checksum = _compute_checksum(text.encode())
    return text.replace(_CHECKSUM_ANCHOR, f"{_CHECKSUM_ANCHOR} (checksum {checksum})", 1)


def verify_checksum(content: bytes) -> bool | None:
    """Return whether `content` is as `add_checksum` returned it, or None if it has no checksum."""
    match = _CHECKSUM_PATTERN.search(content)
    if match is None:
        return None
    return match[1].decode() == _compute_checksum(content[: match.start()] + content[match.end() :])


def _compute_checksum(content: bytes) -> str:
    # Git on Windows converts line endings, which is not an edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:8]


def _is_model_file(path: Path) -> bool:
    """The file is parsed, because a manifest or a user's JSON file may contain a model."""
    try:
        document = read_json(path, "esngen model", MODEL_FILE_LIMITS)
    except InputError:
        return False
    return isinstance(document, dict) and document.get("format") == "esngen model"
