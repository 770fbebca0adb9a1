"""An affine change of signal coordinates, applied to the weights that read and write those signals."""

from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray


class AffineMap(NamedTuple):
    """old = gain * new + offset, element by element. Both arrays have one entry per signal."""

    gain: FloatArray
    offset: FloatArray

    def select_signals(self, index: int | slice | list[int]) -> "AffineMap":
        return AffineMap(self.gain[index], self.offset[index])

    def transform_values(self, values: FloatArray) -> FloatArray:
        """Convert signal values from the old coordinates to the new."""
        return (values - self.offset) / self.gain

    def transform_columns(self, weights: FloatArray, bias: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (weights, bias) that compute `weights @ old + bias` from the new signals.

        `weights` has shape (rows, signals), or (signals,) for one row.
        """
        return weights * self.gain, bias + weights @ self.offset

    def transform_rows(self, weights: FloatArray, bias: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (weights, bias) whose result is in the new coordinates. Row i computes signal i."""
        return weights / np.expand_dims(self.gain, -1), self.transform_values(bias)
