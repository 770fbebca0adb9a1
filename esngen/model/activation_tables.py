"""The piecewise-cubic tanh and sigmoid of float headers: accurate to 1e-6, with no libm and no division.

Segment k is a cubic in s, where k is s `segments_per_unit` rounded toward zero. The outermost are constant.
"""

from decimal import Context, Decimal, localcontext
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

INDEX_BITS = 7
MIDDLE_SEGMENT = 1 << (INDEX_BITS - 1)
LAST_SEGMENT = MIDDLE_SEGMENT - 1  # from this segment outward, the function equals its asymptote


class PiecewiseCubicTable(NamedTuple):
    fraction_bits: int  # the fractional bits of s that are part of the segment index
    coefficients: NDArray[np.float32]  # row MIDDLE_SEGMENT + k is segment k, highest power first

    @property
    def segments_per_unit(self) -> float:
        return 2.0**self.fraction_bits


@cache
def build_cubic_table(sigmoid: bool) -> PiecewiseCubicTable:
    """Return the table of the sigmoid, or of tanh."""
    width = 1 / 8
    positive = np.tile([0.0, 0.0, 0.0, 1.0], (MIDDLE_SEGMENT + 1, 1))
    for k in range(LAST_SEGMENT):
        positive[k] = _interpolate_tanh(k * width if k else -width, (k + 1) * width)
    mirrored = positive * [1, -1, 1, -1]
    table = np.vstack([mirrored[:0:-1], (positive[0] + mirrored[0]) / 2, positive[1:-1]]) + 0.0
    if sigmoid:  # 1/2 + tanh(s / 2) / 2
        table = table / [16, 8, 4, 2] + [0, 0, 0, 0.5]
    return PiecewiseCubicTable(2 if sigmoid else 3, table.astype(np.float32))


def _interpolate_tanh(start: float, end: float) -> list[float]:
    """Return the cubic through tanh at the interval's four Chebyshev nodes, highest power first.

    It uses decimal arithmetic, because the last bits from BLAS and libm differ between machines.
    """
    with localcontext(Context(prec=30)):
        midpoint, half_width = Decimal(start + end) / 2, Decimal(end - start) / 2
        cosines = [(2 + sign * Decimal(2).sqrt()).sqrt() / 2 for sign in (1, -1)]
        nodes = [midpoint + sign * half_width * cosine for cosine in cosines for sign in (1, -1)]
        coefficients = np.zeros(len(nodes), dtype=object)
        for node in nodes:  # Lagrange's form
            term = np.array([1 - 2 / ((2 * node).exp() + 1)])
            for other in (other for other in nodes if other != node):
                term = np.convolve(term, np.array([Decimal(1), -other])) / (node - other)
            coefficients += term
        return list(map(float, coefficients))
