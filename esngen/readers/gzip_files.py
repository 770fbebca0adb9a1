"""Decompression of a log in any format."""

import gzip
import io
import zlib
from pathlib import Path

from esngen.common.errors import InputError
from esngen.readers.log_limits import check_limit

GZIP_SIGNATURE = b"\x1f\x8b"
_CHUNK_SIZE = 1 << 22


def decompress_gzip(path: Path, data: bytes) -> bytes:
    """Return the content of every member, concatenated."""
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while file.read(_CHUNK_SIZE):  # measured first, so that an oversized file is never in memory
                check_limit(path, "bytes", file.tell())
            file.seek(0)
            return file.read()
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path} is a truncated or corrupt gzip file ({error}); copy it again") from None
