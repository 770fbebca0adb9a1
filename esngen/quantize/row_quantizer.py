"""Quantizes one row of weights with as many fractional bits as its accumulator allows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import RangeAnalysisError
from esngen.quantize.plan import BitWidths, QuantizedLayer
from esngen.quantize.range_analysis import is_row_safe


class QuantizedRow(NamedTuple):
    """Computes (bias + weights · signals) >> shift."""

    weights: IntArray
    bias: int
    shift: int


def quantize_row(
    weights: FloatArray, bias: float, fraction_bits: int, widths: BitWidths, min_exponent: int = 0
) -> QuantizedRow:
    """Return Qp weights, a Q(p + fraction_bits) bias and the shift p, for the largest safe p.

    `fraction_bits` is that of the signals. Raises RangeAnalysisError if p would be below `min_exponent`.
    """
    l1_norm = np.abs(weights).sum() + abs(bias)
    max_exponent = min(
        widths.accumulator_bits - fraction_bits - math.frexp(l1_norm)[1], widths.accumulator_bits - 2
    )
    for exponent in range(max_exponent, min_exponent - 1, -1):
        integer_weights = np.rint(weights * 2.0**exponent).astype(np.int64)
        integer_bias = round(bias * 2.0 ** (exponent + fraction_bits))
        if is_row_safe(integer_weights, abs(integer_bias) + (1 << exponent), fraction_bits, widths):
            return QuantizedRow(integer_weights, integer_bias, exponent)
    raise RangeAnalysisError(f"a row's weights add up to {l1_norm:.3g} times its full scale")


def add_rounding_bias(row: QuantizedRow, extra_fraction_bits: int = 0) -> QuantizedRow:
    """Make the row round to nearest, keeping `extra_fraction_bits` more fractional bits in its result."""
    shift = row.shift - extra_fraction_bits
    return QuantizedRow(row.weights, row.bias + (1 << shift >> 1), shift)


def stack_rows(rows: Sequence[QuantizedRow], widths: BitWidths) -> QuantizedLayer:
    return QuantizedLayer(widths, *(np.array(column, dtype=np.int64) for column in zip(*rows, strict=True)))
