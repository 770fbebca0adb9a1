"""Reader for Parquet files."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.log_limits import check_limit, check_shape
from esngen.readers.table import Log
from esngen.readers.typed_columns import create_log_from_series


@contextmanager
def _discard_stderr() -> Iterator[None]:
    """On some corrupt files, polars writes a Rust backtrace to file descriptor 2 before it raises."""
    saved_descriptor = os.dup(2)
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)


@_discard_stderr()
def read_parquet(path: Path, data: bytes) -> Log:
    """Read every column except those of nested or binary type."""
    scan = pl.scan_parquet(io.BytesIO(data))
    schema = scan.collect_schema()
    check_shape(path, scan.select(pl.len()).collect().item(), len(schema))
    check_limit(path, "bytes", _count_text_bytes(scan, schema))
    is_scalar = [not (dtype.is_nested() or dtype == pl.Binary) for dtype in schema.dtypes()]
    diagnostics = []
    if skipped_names := [quote(name) for index, name in enumerate(schema) if not is_scalar[index]]:
        diagnostics.append(
            f"skipped {format_count(len(skipped_names), 'column')} of lists or bytes: "
            f"{format_truncated_list(skipped_names)}"
        )
    frame = scan.select(pl.nth(np.flatnonzero(is_scalar).tolist())).collect()
    return create_log_from_series(path, frame.get_columns(), diagnostics)


def _count_text_bytes(scan: pl.LazyFrame, schema: pl.Schema) -> int:
    """Stream the text columns, whose decoded size is unbounded, so that they are never all in memory."""
    text_dtypes = (pl.String, pl.Categorical, pl.Enum)
    text_indices = [index for index, dtype in enumerate(schema.dtypes()) if dtype in text_dtypes]
    byte_counts = pl.nth(text_indices).cast(pl.String).str.len_bytes().cast(pl.Int64)
    return int(scan.select(byte_counts.sum()).collect(engine="streaming").to_numpy().sum())
