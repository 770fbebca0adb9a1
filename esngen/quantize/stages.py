"""Quantizes the front end and the initial state, and is their bit-exact reference implementation."""

import numpy as np

from esngen.common.arrays import IntArray
from esngen.common.errors import RangeAnalysisError
from esngen.model.affine import AffineMap
from esngen.model.model import Model
from esngen.quantize.affine import FULL_SCALE
from esngen.quantize.plan import (
    NARROW_WIDTHS,
    WIDE_WIDTHS,
    FixedPointFormat,
    IntegerPlan,
    QuantizedLayer,
    QuantizedProduct,
    QuantizedStages,
)
from esngen.quantize.range_analysis import MAX_OPERAND_CENTER, compute_product_bounds
from esngen.quantize.row_quantizer import add_rounding_bias, quantize_row, stack_rows

_MAX_OPERAND = 46_000  # its square, plus a rounding term, fits int32


def quantize_product(
    pair: tuple[int, int], input_map: AffineMap
) -> tuple[QuantizedProduct, tuple[float, float]]:
    """Return the product of the inputs `pair`, and the (gain, offset) from its full scale to v[i] v[j].

    `input_map` maps the inputs, as fractions of full scale, to the standardized inputs v.
    """
    (first_center, first_shift), (second_center, second_shift) = (
        _center_operand(-FULL_SCALE * input_map.offset[index] / input_map.gain[index]) for index in pair
    )
    product = QuantizedProduct(pair, (first_center, second_center), (first_shift, second_shift), 0, 0)
    low, high = compute_product_bounds(product)
    shift = ((high - low) // (2 * FULL_SCALE - 4)).bit_length()
    midpoint = (low + high) >> (shift + 1)  # an integer, so that a product of 0 has an exact code
    step = np.prod(input_map.gain[list(pair)] / FULL_SCALE) * 2.0 ** (first_shift + second_shift + shift)
    bias = (1 << shift >> 1) - (midpoint << shift)
    return product._replace(bias=bias, shift=shift), (step * FULL_SCALE, step * midpoint)


def _center_operand(zero_code: float) -> tuple[int, int]:
    """Return (center, shift) such that (q - center) >> shift is proportional to q - `zero_code`."""
    if not abs(zero_code) < MAX_OPERAND_CENTER / 2:
        raise RangeAnalysisError("the offset of a product's input is too far outside its range")
    shift = int((abs(zero_code) + FULL_SCALE) // _MAX_OPERAND).bit_length()
    return round(zero_code - (2**shift - 1) / 2), shift


def quantize_initial_state(
    model: Model, input_map: AffineMap, unit_map: AffineMap, number_format: FixedPointFormat
) -> QuantizedLayer | None:
    """Return the rows that compute the initial QF units from the first QF inputs, if the model has them."""
    if model.x0_gain is None:
        return None
    widths = NARROW_WIDTHS if number_format.units.accumulator_bits == 32 else WIDE_WIDTHS
    weights, biases = unit_map.transform_rows(*input_map.transform_columns(model.x0_gain, model.x0))
    rows = [
        add_rounding_bias(quantize_row(row, bias, number_format.fraction_bits, widths))
        for row, bias in zip(weights, biases, strict=True)
    ]
    return stack_rows(rows, widths)


def compute_integer_features(stages: QuantizedStages, inputs: IntArray) -> IntArray:
    """Map Q15 inputs (rows, K) to the core's Q15 inputs, of shape (ceil(rows / D), K + products)."""
    columns = [inputs]
    for product in stages.products:
        operands = (inputs[:, product.indices] - product.centers) >> product.operand_shifts
        columns.append((operands.prod(axis=1, keepdims=True) + product.bias) >> product.shift)
    features, factor = np.hstack(columns), stages.decimation_factor
    # Each sum keeps its remainder, so the means are the differences of the rounded running total.
    totals = (stages.front_end.split_blocks(features).sum(axis=1).cumsum(axis=0) + factor // 2) // factor
    return np.vstack([features[:1], np.diff(totals, axis=0, prepend=0)])


def compute_initial_signals(plan: IntegerPlan, inputs: IntArray) -> IntArray:
    """Return the QF signals [v, x, y] from which the core starts a recording of Q15 `inputs` (rows, K)."""
    signals, layer = plan.initial_signals.copy(), plan.stages and plan.stages.initial_state
    if layer and len(inputs):
        units = (
            layer.bias + layer.weights @ (inputs[0] << plan.number_format.interface_shift)
        ) >> layer.shift
        limit = 1 << (plan.unit_bits - 1)
        signals[plan.feature_count : -len(plan.outputs)] = units.clip(-limit, limit - 1)
    return signals
