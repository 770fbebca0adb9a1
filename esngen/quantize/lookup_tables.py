"""The layout of the tanh and sigmoid tables: polynomial segments, indexed by the argument's top bits."""

from dataclasses import dataclass

import numpy as np

from esngen.common.arrays import IntArray

SEGMENT_COUNT = 256  # of the linear and cubic tables that the quantizer builds
SLOPE_SHIFT = 16


@dataclass(frozen=True, eq=False)
class ActivationTable:
    """One row per segment. The column count selects the evaluation, which docs/fixed-point.md specifies.

    1 column:  symmetric; the values at the segment boundaries for s >= 0, minus `center`, in QF.
    2 columns: linear; [intercept in QF, slope]. The slope multiplies all of s, so no bits need masking.
    4 columns: cubic in the offset within the segment, constant term first, in Q(F + final_shift).
    """

    coefficients: IntArray
    offset_bits: int  # the argument's bits below the segment index
    final_shift: int
    center: int = 0

    @property
    def is_symmetric(self) -> bool:
        return bool(self.coefficients.shape[1] == 1)

    @property
    def is_cubic(self) -> bool:
        return bool(self.coefficients.shape[1] == 4)


def get_segment_bounds(offset_bits: int, segment_count: int = SEGMENT_COUNT) -> IntArray:
    """Return each segment's first and last argument, with shape (segment_count, 2)."""
    first = (np.arange(segment_count, dtype=np.int64) - segment_count // 2) << offset_bits
    return np.stack([first, first + (1 << offset_bits) - 1], axis=1)
