"""Proves that no input and no state can overflow a plan or index outside its table.

The proof is by induction over steps. If every signal lies within ±2^F, each intermediate value fits its
type, and the new signals lie within ±2^F again: each is saturated, read from a checked table, bounded by the
quadratic's peak, or (in a leak) between two such values. Bounds are Python integers, which cannot overflow.
"""

import numpy as np

from esngen.common.arrays import IntArray
from esngen.common.errors import RangeAnalysisError
from esngen.model.activations import LINEAR, QUADRATIC
from esngen.model.observer import MAX_DISTURBANCE_SHIFT
from esngen.quantize.affine import FULL_SCALE, INTERFACE_BITS, INTERFACE_FRACTION_BITS
from esngen.quantize.lookup_tables import SLOPE_SHIFT, ActivationTable, get_segment_bounds
from esngen.quantize.plan import (
    DISTURBANCE_BITS,
    FEATURE_BITS,
    FEATURE_PRODUCT_BITS,
    MAX_CORRECTION_SHIFT,
    NORM_BITS,
    RATE_BITS,
    RESIDUAL_BITS,
    BitWidths,
    IntegerPlan,
    QuantizedBpdc,
    QuantizedLayer,
    QuantizedObserver,
    QuantizedProduct,
    QuantizedStages,
)

MAX_OPERAND_CENTER = 1 << 30  # an int16 input minus this fits int32


def get_signed_max(bits: int) -> int:
    return (1 << (bits - 1)) - 1


def compute_accumulator_bound(weights: IntArray, bias: int, fraction_bits: int) -> int:
    """Return the maximum magnitude of a row's accumulator, for any accumulation order."""
    return abs(int(bias)) + (int(np.abs(weights).sum()) << fraction_bits)


def is_row_safe(weights: IntArray, bias: int, fraction_bits: int, widths: BitWidths) -> bool:
    """Whether a row's weights and accumulator fit `widths`, for signals within ±2^fraction_bits."""
    if np.abs(weights).max() > get_signed_max(widths.weight_bits):
        return False
    bound = compute_accumulator_bound(weights, bias, fraction_bits) + _get_epilogue_bound(fraction_bits)
    return bound <= get_signed_max(widths.accumulator_bits)


def needs_saturation(layer: QuantizedLayer, row: int, fraction_bits: int, bits: int) -> bool:
    """Whether a row's shifted accumulator can reach the limits of a signed `bits`-bit range."""
    return _compute_result_bound(layer, row, fraction_bits) >= get_signed_max(bits)


def compute_product_bounds(product: QuantizedProduct) -> tuple[int, int]:
    """Return the minimum and the maximum of the operands' product, for any int16 inputs."""
    first, second = (
        [(code - center) >> shift for code in (-FULL_SCALE, FULL_SCALE - 1)]
        for center, shift in zip(product.centers, product.operand_shifts, strict=True)
    )
    corners = [a * b for a in first for b in second]
    is_square = product.indices[0] == product.indices[1]
    is_square &= len(set(product.centers)) == len(set(product.operand_shifts)) == 1
    return max(min(corners), 0) if is_square else min(corners), max(corners)


def check_plan_ranges(plan: IntegerPlan) -> None:
    """Raise RangeAnalysisError unless every intermediate value fits its type."""
    fraction_bits, product_bits = plan.number_format.fraction_bits, plan.number_format.product_bits
    q_one, max_product = 1 << fraction_bits, get_signed_max(product_bits)
    _check_interval(plan.initial_signals, -q_one, q_one - 1, "the initial state")
    _check_layer(plan.units, fraction_bits, "a unit")
    _check_layer(plan.readout, fraction_bits, "a readout row")
    _check_interval(plan.output_residual_bits, 0, RESIDUAL_BITS, "an output's residual width")
    _check_interval(plan.leak_shift, 0, product_bits - 2, "a leak's shift")
    for multiplier, shift in zip(plan.leak_multiplier.tolist(), plan.leak_shift.tolist(), strict=True):
        _check_interval(multiplier, 0, 1 << (shift + RESIDUAL_BITS), "a leak's multiplier")
        _require_bound(
            multiplier * (2 * q_one - 1) + (1 << RESIDUAL_BITS) - 1 <= max_product, "a leak's product"
        )
    # The argument may saturate at -(2^(F+1) - 1), since -2^(F+1) gives the same result.
    _require_bound((2 * q_one - 1) * q_one <= max_product, "the quadratic's product")
    if plan.table is not None:
        _check_table(plan.table, q_one)
    for code, bits in zip(plan.activation_codes.tolist(), plan.argument_bits.tolist(), strict=True):
        _check_interval(bits, 1, min(32, _get_max_argument_bits(plan, code)), "an activation's argument")
    if plan.learning is not None:
        _check_learning_constants(plan.learning)
        _check_correction(plan, plan.learning)
    if plan.stages is not None:
        _check_stages(plan.stages, fraction_bits)
    if plan.observer is not None:
        _check_observer(plan.observer, plan.number_format.state_bits)


def _check_observer(observer: QuantizedObserver, state_bits: int) -> None:
    """Check a correction, for any int16 error. Each corrected value then saturates at its own width.

    A gain times an error is within ±2^30, and so is a step after either shift: before a left shift it is
    clamped. A disturbance only moves toward another one, so their difference needs one more bit.
    """
    _check_interval(observer.gains, 1 - FULL_SCALE, FULL_SCALE - 1, "an observer's gain")
    _check_interval(observer.shift, -MAX_CORRECTION_SHIFT, MAX_CORRECTION_SHIFT, "an observer's shift")
    _check_interval(observer.disturbance_shift, 0, MAX_DISTURBANCE_SHIFT, "a disturbance's shift")
    _require_bound(max(state_bits, DISTURBANCE_BITS) <= 30, "a corrected state")


def _check_stages(stages: QuantizedStages, fraction_bits: int) -> None:
    """Check that every feature fits int16. So does a mean of D of them plus a remainder below D."""
    _require_bound((FULL_SCALE + 1) * stages.decimation_factor <= get_signed_max(32), "a feature's sum")
    for product in stages.products:
        _check_interval(
            np.array(product.centers), -MAX_OPERAND_CENTER, MAX_OPERAND_CENTER, "a product's center"
        )
        _check_interval(np.array([*product.operand_shifts, product.shift]), 0, 30, "a product's shift")
        for bound in compute_product_bounds(product):
            magnitude = max(map(abs, (bound, product.bias, bound + product.bias)))
            _require_bound(magnitude <= get_signed_max(32), "a product of inputs")
            feature = (bound + product.bias) >> product.shift
            _check_interval(feature, -FULL_SCALE, FULL_SCALE - 1, "a product's feature")
    if stages.initial_state is not None:
        _check_layer(stages.initial_state, fraction_bits, "an initial unit")


def _get_epilogue_bound(fraction_bits: int) -> int:
    """Return the maximum that the residual, the previous output and the final rounding add to a row."""
    return (1 << RESIDUAL_BITS) + (2 << fraction_bits)


def _compute_result_bound(layer: QuantizedLayer, row: int, fraction_bits: int) -> int:
    return compute_accumulator_bound(layer.weights[row], layer.bias[row], fraction_bits) >> int(
        layer.shift[row]
    )


def _get_max_argument_bits(plan: IntegerPlan, code: int) -> int:
    """Return the signed width of the activation's domain, which is 0 if its table is missing."""
    if code in (LINEAR, QUADRATIC):
        return plan.number_format.state_bits + (code == QUADRATIC)
    if plan.table is None:
        return 0
    if plan.table.is_symmetric:  # saturates the magnitude itself, which must fit int32
        return 31
    return plan.table.offset_bits + len(plan.table.coefficients).bit_length() - 1


def _check_layer(layer: QuantizedLayer, fraction_bits: int, description: str) -> None:
    _check_interval(layer.shift, 0, layer.widths.accumulator_bits - 2, f"the shift of {description}")
    for weights, bias in zip(layer.weights, layer.bias, strict=True):
        _require_bound(is_row_safe(weights, bias, fraction_bits, layer.widths), f"the sum of {description}")


def _check_table(table: ActivationTable, q_one: int) -> None:
    _check_interval(table.offset_bits, 0, 30, "the table's offset width")
    _check_interval(table.final_shift, 0, 30, "the table's shift")
    _check_interval(table.coefficients, -get_signed_max(32), get_signed_max(32), "a table entry")
    _require_bound((len(table.coefficients) - 1) << table.offset_bits <= 1 << 32, "the table's domain")
    if table.is_symmetric:  # each result lies between two entries
        _require_bound(int(np.abs(table.coefficients).max()) + abs(table.center) < q_one, "a table entry")
        _require_bound(2 * q_one << table.offset_bits < get_signed_max(32), "the table's product")
    elif table.is_cubic:  # with a 32-bit Horner value, each product fits 64 bits
        horner_bound = int(np.abs(table.coefficients).sum(axis=1).max()) + 3  # each shift may add 1
        _require_bound(horner_bound <= get_signed_max(32), "the table's cubic")
    else:  # a line has its extremes at the segment's bounds
        intercept, slope = table.coefficients.T
        _check_interval(slope, 0, q_one - 1, "a table entry")
        _check_interval(intercept, -q_one, q_one - 1, "a table entry")
        products = slope[:, None] * get_segment_bounds(table.offset_bits, len(slope))
        _require_bound(np.abs(products).max() <= get_signed_max(32), "the table's product")
        _check_interval(
            intercept[:, None] + (products >> SLOPE_SHIFT), -q_one, q_one - 1, "the table's result"
        )


def _check_learning_constants(learning: QuantizedBpdc) -> None:
    """Check the weight update, for any int16 features and errors and any deltas within ±2^30.

    Each of those saturates where it is computed. A step's mantissa is at most 2^15 and a feature is less, so
    an update is below 2^30 and its sum with a delta fits int32.
    """
    _check_layer(learning.features, INTERFACE_FRACTION_BITS, "a learning feature")
    _check_layer(learning.gamma, INTERFACE_FRACTION_BITS, "the back-propagated error")
    _check_interval(learning.rate, 0, 1 << RATE_BITS, "the learning rate")
    _check_interval(learning.min_norm, 0, 1 << NORM_BITS, "the minimum norm")
    # The normalized norm is in [2^14, 2^15), so the reciprocal is positive and its products fit int32.
    _check_interval(learning.reciprocal_intercept, 2 << NORM_BITS, 4 << NORM_BITS, "the reciprocal")
    # Reducing the step to its int16 mantissa must leave a shift of at least 0.
    _check_interval(learning.step_bits, 1, INTERFACE_BITS + FEATURE_BITS, "the update step")
    # Normalization adds at most 16 to the rate shift, which must stay below 31.
    _check_interval(learning.steady_state_rate_shift, 0, 14, "the steady-state rate shift")
    _check_interval(learning.mean_error_shift, 0, 30 - INTERFACE_FRACTION_BITS, "the mean absolute error")
    _check_interval(learning.outlier_ratio, 1, FULL_SCALE, "the outlier ratio")
    _check_interval(learning.drift_threshold, 0, FULL_SCALE // learning.outlier_ratio, "a drift threshold")


def _check_correction(plan: IntegerPlan, learning: QuantizedBpdc) -> None:
    unit_count, feature_count = len(plan.activation_codes), plan.feature_count + 1
    max_feature = FULL_SCALE >> FEATURE_BITS
    max_norm = (max_feature**2 * feature_count + unit_count + 2) << NORM_BITS
    _require_bound(max_norm <= get_signed_max(32), "the feature norm")
    _check_interval(
        learning.correction_fraction_bits, NORM_BITS, FEATURE_PRODUCT_BITS, "the correction's Q format"
    )
    max_correction = (max_feature * feature_count + unit_count + 1) << learning.correction_fraction_bits
    _require_bound(max_correction <= get_signed_max(32), "the learned correction")
    readout, fraction_bits = plan.readout, plan.number_format.fraction_bits
    _check_interval(
        learning.correction_shift,
        0,
        readout.widths.accumulator_bits - 2,
        "the shift of the learned correction",
    )
    factors = zip(learning.correction_multiplier.tolist(), learning.correction_shift.tolist(), strict=True)
    for row, (multiplier, shift) in enumerate(factors):
        product = max_correction * abs(multiplier) + (1 << shift)
        result = _compute_result_bound(readout, row, fraction_bits) + (product >> shift)
        _require_bound(
            max(product, result + _get_epilogue_bound(fraction_bits))
            <= get_signed_max(readout.widths.accumulator_bits),
            "the readout with its learned correction",
        )


def _check_interval(values: IntArray | int, low: int, high: int, description: str) -> None:
    _require_bound(np.all((low <= values) & (values <= high)), description)


def _require_bound(condition: bool | np.bool_, description: str) -> None:
    if not condition:
        raise RangeAnalysisError(f"{description} is out of range")
