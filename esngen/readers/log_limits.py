"""Size limits of a log. Every reader checks them before it allocates the table."""

import io
import zipfile
from pathlib import Path

from esngen.common.errors import InputError

LOG_LIMITS = {
    "bytes": 500_000_000,  # also applies after decompression
    "rows": 10_000_000,
    "columns": 2_000,
    "cells": 50_000_000,
    "bytes in a line": 1_000_000,
}


def check_limit(path: Path, quantity: str, count: int) -> None:
    """Raise `InputError` if `count` exceeds `LOG_LIMITS[quantity]`."""
    if count > LOG_LIMITS[quantity]:
        is_too_wide = quantity in ("columns", "bytes in a line")
        hint = "a log has one row per time step" if is_too_wide else "truncate or downsample it"
        raise InputError(
            f"{path} has more than the {LOG_LIMITS[quantity]:,} {quantity} that esngen reads; {hint}"
        )


def check_shape(path: Path, row_count: int, column_count: int) -> None:
    """Check the column, row and cell limits."""
    check_limit(path, "columns", column_count)
    check_limit(path, "rows", row_count)
    check_limit(path, "cells", row_count * column_count)


def check_zip_size(path: Path, data: bytes) -> None:
    """Check the uncompressed size of the ZIP archive `data`, without decompressing it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_limit(path, "bytes", sum(member.file_size for member in archive.infolist()))
