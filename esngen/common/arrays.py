"""Array type aliases, and conversion and validation of user-supplied arrays and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def is_recording_list(data: Any) -> bool:
    """Whether `data` is a list of arrays or data frames. A list of numbers or of rows is one recording."""
    return (
        isinstance(data, list | tuple) and len(data) > 0 and all(getattr(item, "shape", ()) for item in data)
    )


def get_column_names(data: Any) -> list[str] | None:
    """Return the column names of a data frame or series, or None unless all are nonempty strings."""
    names: list[Any] = list(data.columns) if hasattr(data, "columns") else [getattr(data, "name", None)]
    return names if all(isinstance(name, str) and name for name in names) else None


def to_matrix(data: Any, description: str, names: Sequence[str] | None = None) -> FloatArray:
    """Convert one recording to a float64 matrix of shape (rows, columns), with NaN for masked values.

    `description` names the data in error messages. `names` selects a data frame's columns, ignoring case.
    """
    columns = get_column_names(data) if hasattr(data, "columns") else None
    if names is not None and columns is not None:
        data = data[[_find_column(name, columns, description) for name in names]]
    try:
        if np.iscomplexobj(data):
            raise TypeError("they are complex")
        matrix = np.ma.filled(np.ma.asarray(data, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{description} must be real numbers: {error}") from None
    if matrix.ndim not in (1, 2):
        raise InputError(f"{description} must have the shape (rows, columns), not {matrix.shape}")
    return np.ascontiguousarray(matrix[:, None] if matrix.ndim == 1 else matrix)


def validate_array(name: str, values: Any, shape: tuple[int, ...] | None = None) -> FloatArray:
    """Return `values` as float64. Raises InputError, citing `name`, for a wrong type, shape or magnitude."""
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {array.shape}")
    if not np.all(np.abs(array) <= MAX_ABS_VALUE):
        raise InputError(f"{name} holds NaN, infinity or a value beyond ±{MAX_ABS_VALUE:g}")
    return array


def broadcast_to_shape(name: str, values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Validate `values` and broadcast them to `shape`. A vector may fill a single row or column."""
    array = validate_array(name, values)
    if array.size == np.prod(shape) and array.squeeze().ndim == 1 and max(shape) == array.size:
        return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{name} must have the shape {shape}, not {array.shape}") from None


def create_default_names(prefix: str, count: int) -> list[str]:
    """Return ["u"] or ["u1", "u2", ...]."""
    return [prefix] if count == 1 else [f"{prefix}{index + 1}" for index in range(count)]


def _find_column(name: str, columns: list[str], description: str) -> str:
    if name in columns:
        return name
    matches = [column for column in columns if column.casefold() == name.casefold()]
    if len(matches) != 1:
        raise InputError(
            f"{description} have no column {name!r}; the columns are {', '.join(map(repr, columns))}"
        )
    return matches[0]
