"""Atomic writes and size-limited reads."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from esngen.common.errors import InputError

PathLike = str | os.PathLike[str]

_MAX_NAME_BYTES = 255  # of a file name, on common file systems
_CHUNK_BYTES = 1 << 20


def write_atomically(contents: Mapping[Path, str | bytes]) -> None:
    """Write each file to a temporary sibling, then rename them all. A failed write replaces no file."""
    for path in contents:
        check_writable(path)
    temporary_paths = {
        path: path.resolve().with_name(f".esngen-{secrets.token_hex(6)}.tmp") for path in contents
    }
    try:
        for path, temporary_path in temporary_paths.items():
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, temporary_path)  # preserves restricted permissions
                content = contents[path]
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary_path in temporary_paths.values():
            if os.path.lexists(temporary_path):
                temporary_path.unlink()


def check_writable(path: Path, *sources: Path) -> None:
    """Raise InputError if `path` cannot be written, or is the same file as one of `sources`.

    Call it before slow work. If it passes, `path.exists()` tells whether a write would replace a file.
    """
    try:
        reason = _find_write_error(path)
    except OSError as error:
        reason = error.strerror
    except ValueError as error:
        reason = str(error)
    if reason:
        raise InputError(f"cannot write {path}: {reason}")
    if path.exists() and any(os.access(source, os.F_OK) and path.samefile(source) for source in sources):
        raise InputError(f"{path} is also an input; choose another name for the output")


def _find_write_error(path: Path) -> str | None:
    for ancestor in (path, *path.parents):
        if len(os.fsencode(ancestor.name)) > _MAX_NAME_BYTES:
            return "the name is too long"
        # Such a path does not exist, yet it may resolve to an existing file.
        if not ancestor.exists() and (ancestor.name == ".." or ancestor.is_symlink()):
            return f"{ancestor} cannot be resolved"
    if path.exists() and not path.is_file():
        return "it is not a regular file"
    if path.exists() and not path.stat().st_mode & 0o222:
        return "it is read-only"
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not directory.is_dir():
        return f"{directory} is not a directory"
    # Only an actual write detects a full disk, or a directory that even root cannot write to.
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.write(b"\0")
    return None


def read_limited_bytes(path: Path, max_bytes: int) -> bytes:
    """Read `path`, or raise InputError beyond `max_bytes`. Pipes and devices report no size, so count."""
    try:
        size, chunks = path.stat().st_size, []
        if size <= max_bytes:
            with path.open("rb") as file:
                chunks.append(file.read(size))
                while size <= max_bytes and (chunk := file.read(_CHUNK_BYTES)):
                    chunks.append(chunk)
                    size += len(chunk)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    check_file_size(path, size, max_bytes)
    return b"".join(chunks)


def check_file_size(path: Path, size: int, max_bytes: int) -> None:
    """Raise InputError if `size` exceeds `max_bytes`."""
    if size > max_bytes:
        raise InputError(f"{path} has more than the {max_bytes:,} bytes that esngen reads in such a file")
