"""Builds the tanh and sigmoid tables.

The argument s is Q(F + 1) and lies in [-8, 8). Since sigmoid(2 s) = (1 + tanh(s)) / 2, the same
integers cover [-16, 16) for the sigmoid, in QF.
"""

from functools import cache

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.quantize.lookup_tables import SEGMENT_COUNT, SLOPE_SHIFT, ActivationTable, get_segment_bounds

_MAX_ARGUMENT = 8
_SEGMENT_WIDTH = 2 * _MAX_ARGUMENT / SEGMENT_COUNT
_SAMPLES_PER_SEGMENT = 64
_CUBIC_FRACTION_BITS = 30
_SYMMETRIC_SEGMENT_COUNT = 88  # up to 5.5, where tanh is within one Q15 step of 1


@cache
def build_table(*, sigmoid: bool, fraction_bits: int, half_scale: bool, symmetric: bool) -> ActivationTable:
    """Return the table for states with `fraction_bits` fractional bits.

    States wider than 16 bits always get cubics. Otherwise `symmetric` selects the half table, which is as
    accurate in a fifth of the bytes, and `half_scale` halves the values of the linear table.
    """
    offset_bits = fraction_bits + 1 + _MAX_ARGUMENT.bit_length() - (SEGMENT_COUNT - 1).bit_length()
    if fraction_bits < SLOPE_SHIFT and symmetric:
        center = int(sigmoid) << (fraction_bits - 1)
        return ActivationTable(_sample_boundaries(fraction_bits - int(sigmoid)), offset_bits, 0, center)
    offsets = (np.arange(_SAMPLES_PER_SEGMENT) + 0.5) / _SAMPLES_PER_SEGMENT
    arguments = (np.arange(SEGMENT_COUNT)[:, None] + offsets) * _SEGMENT_WIDTH - _MAX_ARGUMENT
    values = (1 + np.tanh(arguments)) / 2 if sigmoid else np.tanh(arguments)
    if fraction_bits < SLOPE_SHIFT:
        lines = _fit_lines(arguments, values, fraction_bits - int(half_scale), offset_bits)
        return ActivationTable(lines, offset_bits, 0)
    final_shift = _CUBIC_FRACTION_BITS - fraction_bits
    cubics = np.polynomial.polynomial.polyfit(offsets, values.T, 3).T * 2.0**_CUBIC_FRACTION_BITS
    cubics[:, 0] += 2 ** (final_shift - 1)
    return ActivationTable(np.rint(cubics).astype(np.int64), offset_bits, final_shift)


def _sample_boundaries(fraction_bits: int) -> IntArray:
    values = np.tanh(np.arange(_SYMMETRIC_SEGMENT_COUNT + 1) * _SEGMENT_WIDTH)
    # A chord lies below the curve by width² |f''| / 12 on average, so each boundary is raised by that.
    values = values + _SEGMENT_WIDTH**2 / 6 * values * (1 - values**2)
    q_one = 1 << fraction_bits
    return np.asarray(np.minimum(np.rint(values * q_one), q_one - 1), dtype=np.int64)[:, None]


def _fit_lines(arguments: FloatArray, values: FloatArray, fraction_bits: int, offset_bits: int) -> IntArray:
    q_one = 1 << fraction_bits
    secant = q_one * (values[:, -1] - values[:, 0]) / (arguments[:, -1] - arguments[:, 0])
    slope = np.rint(secant).astype(np.int64)
    # Adding 0.5 compensates for the shift, which rounds down.
    intercept = np.rint((q_one * values - slope[:, None] * arguments).mean(axis=1) + 0.5).astype(np.int64)
    first, last = (slope[:, None] * get_segment_bounds(offset_bits) >> SLOPE_SHIFT).T
    return np.stack([intercept.clip(-q_one - first, q_one - 1 - last), slope], axis=1)
