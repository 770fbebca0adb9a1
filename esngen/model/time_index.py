"""The times in the index of a pandas data frame or series."""

from typing import Any

import numpy as np

from esngen.common.arrays import FloatArray, IntArray


def find_time_order(data: Any) -> IntArray | slice:
    """Return the row indices that put `data` oldest first. Without distinct times, no row moves."""
    times = _get_index_seconds(data)
    return slice(None) if times is None else np.argsort(times)


def find_index_period(data: Any) -> float | None:
    """Return the median time in seconds between the rows of `data`, or None without distinct times."""
    times = _get_index_seconds(data)
    return None if times is None else float(f"{np.median(np.diff(np.sort(times))):.9g}")


def _get_index_seconds(data: Any) -> FloatArray | None:
    index: Any = getattr(data, "index", None)
    is_time = getattr(getattr(index, "dtype", None), "kind", "") in ("M", "m")
    if not is_time or len(index) < 2 or index.hasnans or not index.is_unique:
        return None
    return np.asarray((index - index[0]) / np.timedelta64(1, "s"))
