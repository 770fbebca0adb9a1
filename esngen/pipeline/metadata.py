"""Validated access to the numbers in a loaded model's training metadata, which may hold any JSON."""

from typing import Any

import numpy as np

from esngen.common.arrays import FloatArray


def parse_finite_array(value: Any, shape: tuple[int, ...]) -> FloatArray | None:
    """Return `value` as an array, or None unless it has this `shape` and only finite numbers."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.shape == shape and np.isfinite(array).all() else None
