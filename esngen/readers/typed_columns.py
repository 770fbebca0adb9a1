"""Conversion of NumPy arrays and polars series to a `Log`, for formats that store typed values."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from esngen.common.arrays import create_default_names
from esngen.common.errors import InputError
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.log_limits import check_shape
from esngen.readers.table import Log, create_columns, normalize_name

_MAX_ASPECT_RATIO = 4  # columns per row
_POLARS_DTYPE_BY_KIND = {"f": "float64", "S": "str", "M": "datetime64[ns]", "m": "timedelta64[ns]"}


def create_log_from_arrays(path: Path, arrays: dict[str, NDArray[Any]], diagnostics: list[str]) -> Log:
    """Create a log from the columns of `arrays`, which must have equal row counts.

    Each array has the shape (rows,), (rows, columns) or (sequences, rows, columns), or is structured with one
    field per column. Its key, which may be empty, is the prefix of its column names. The sequences of a 3-D
    array are concatenated, and numbered from 1 in an additional column named "sequence".
    """
    named_values: list[tuple[str, NDArray[Any]]] = []
    sequence_series = []
    for prefix, array in arrays.items():
        if array.ndim not in (1, 2, 3) or array.dtype.kind == "c":
            raise InputError(
                f"{path} contains {array.dtype.name} values of shape {array.shape}; "
                "a log must be real numbers of shape (rows, columns) or (recordings, rows, columns)"
            )
        column_count = len(array.dtype.names or ()) or (array.shape[-1] if array.ndim > 1 else 1)
        check_shape(path, count_rows(array), len(named_values) + column_count)
        if array.dtype.names:
            named_values += [(field, array[field]) for field in array.dtype.names]
        elif array.size:
            names = create_default_names(prefix, column_count) if prefix else [""] * column_count
            named_values += zip(names, array.reshape(-1, column_count).T, strict=True)
        if array.ndim == 3:
            sequence_series = [pl.Series("sequence", np.arange(len(array)).repeat(array.shape[1]) + 1)]
    all_series = [to_series(name, values) for name, values in named_values] + sequence_series
    return create_log_from_series(path, all_series, diagnostics)


def create_log_from_series(
    path: Path, all_series: list[pl.Series], diagnostics: list[str], units: Sequence[str] = ()
) -> Log:
    """Create a log with one column per series. The series must have equal lengths."""
    parsed_columns = [ParsedColumn.from_typed(series) for series in all_series]
    if not any(column.is_number.any() for column in parsed_columns):
        raise InputError(f"{path} has no rows of numbers")
    names = [normalize_name(series.name) for series in all_series]
    if names == [str(index) for index in range(len(names))]:  # a data frame's default column labels
        names = [""] * len(names)
    columns = create_columns(names, parsed_columns, diagnostics, units)
    return Log(path, columns, np.arange(1, len(all_series[0]) + 1), diagnostics)


def count_rows(array: NDArray[Any]) -> int:
    """Return the number of rows that `create_log_from_arrays` produces from `array`."""
    return math.prod(array.shape[: max(1, array.ndim - 1)])


def orient_matrix(array: NDArray[Any]) -> NDArray[Any]:
    """Transpose a matrix that is much wider than long, since it has one row per channel."""
    is_wide = (
        array.ndim == 2 and not array.dtype.names and array.shape[1] > _MAX_ASPECT_RATIO * len(array) > 0
    )
    return array.T if is_wide else array


def to_series(name: str, values: NDArray[Any]) -> pl.Series:
    """Convert a vector of any scalar dtype."""
    # polars supports neither every NumPy dtype nor non-native byte order.
    dtype = _POLARS_DTYPE_BY_KIND.get(values.dtype.kind, values.dtype.newbyteorder("="))
    return pl.Series(name, values.astype(dtype))
