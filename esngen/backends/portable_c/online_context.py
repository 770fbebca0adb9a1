"""The plain data from which templates/online prints online learning."""

from dataclasses import dataclass
from typing import Any

from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.backends.registry import LoopConfig
from esngen.ir.state_layout import StateField
from esngen.model.model import Model
from esngen.online import blob
from esngen.online.config import MAX_RATES, LearningRule
from esngen.online.guard import MAX_COUNT, MIN_STEADY_COUNT, TIMEOUT_DECAY_SHIFT, TIMEOUT_RATIO, GuardConfig
from esngen.online.parameters import (
    EPSILON,
    INITIAL_COVARIANCE,
    MAX_FEATURE_MAGNITUDE,
    MAX_STEP,
    MEAN_ERROR_SHIFT,
    OUTLIER_RATIO,
    STEADY_STATE_RATE_SHIFT,
    OnlineParameters,
    count_weight_deltas,
)
from esngen.quantize.affine import NO_TARGET
from esngen.quantize.plan import (
    DELTA_HIGH_BITS,
    DELTA_OFFSET,
    DELTA_SHIFT,
    FEATURE_BITS,
    FEATURE_PRODUCT_BITS,
    MANTISSA_SHIFT,
    NORM_BITS,
    RATE_BITS,
    UNIT_FEATURE_BITS,
    UNIT_PRODUCT_BITS,
    UNIT_SQUARE_BITS,
    QuantizedBpdc,
    QuantizedLayer,
)

_UNROLLED_WEIGHTS_PER_DELTA = 30  # the code of one weight delta, in units of the unrolling limit


@dataclass(frozen=True)
class OnlineContext:
    """Templates read it as `online`."""

    rule: LearningRule
    input_count: int  # of the network, which includes the front end's products
    delta_count: int  # weight deltas per output
    is_unrolled: bool
    has_backpropagated_error: bool
    has_gain: bool
    learns_gain: bool
    transient_fields: list[StateField]  # restored by NAME_reset, like the network's own fields
    persistent_fields: list[StateField]  # restored only by NAME_init
    blob_size: int  # bytes
    blob_prefix: ConstantTable
    constants: dict[str, Any]  # those that this precision's template reads
    guard: dict[str, Any]  # the constants of templates/online/guard.c.jinja


def build_online_context(
    model: Model, parameters: OnlineParameters, quantized: QuantizedBpdc | None, config: LoopConfig
) -> OnlineContext:
    """Build the context in fixed point if `quantized` is given, and otherwise in float."""
    rule: LearningRule = "rls" if parameters.is_rls else "bpdc"
    delta_count = count_weight_deltas(model)
    constants = _build_fixed_constants(quantized) if quantized else _build_float_constants(parameters, rule)
    transient_fields, persistent_fields = _build_state_fields(model, parameters, quantized)
    guard = quantized.guard if quantized else parameters.guard
    deadband = guard.deadband.astype(int if quantized else float).tolist()
    guard_fields = _build_guard_fields(model, guard, is_fixed_point=bool(quantized))
    # 1 prevents learning before the first step.
    transient_fields.append(StateField("holdoff", "uint16_t", [1], "steps until learning resumes"))
    return OnlineContext(
        rule=rule,
        input_count=len(model.network_inputs),
        delta_count=delta_count,
        is_unrolled=delta_count * _UNROLLED_WEIGHTS_PER_DELTA <= config.max_unrolled_weights,
        has_backpropagated_error=model.has_output_recurrence,
        has_gain=parameters.has_gain,
        learns_gain=parameters.learns_gain,
        transient_fields=transient_fields,
        persistent_fields=persistent_fields + guard_fields,
        blob_size=blob.get_blob_size(model),
        blob_prefix=build_constant_table("blob_prefix", list(blob.build_blob_prefix(model))),
        constants=constants | {"delta_bits": blob.DELTA_BITS, "crc_polynomial": blob.CRC_POLYNOMIAL},
        guard=guard._asdict()
        | {
            "deadband": deadband,
            "input_deadband": ConstantTable(
                "deadband", "int16_t" if quantized else "float", deadband[: len(model.network_inputs)]
            ),
            "max_count": MAX_COUNT,
            "min_steady_count": MIN_STEADY_COUNT,
            "timeout_ratio": TIMEOUT_RATIO,
            "timeout_decay_shift": TIMEOUT_DECAY_SHIFT,
        },
    )


def _build_guard_fields(model: Model, guard: GuardConfig, *, is_fixed_point: bool) -> list[StateField]:
    signal_type, zero = ("int16_t", 0) if is_fixed_point else ("float", 0.0)
    input_count, output_count = len(model.network_inputs), len(model.outputs)
    deltas, signal_count = [zero] * output_count * count_weight_deltas(model), input_count + output_count
    timeouts = [guard.min_input_timeout] * input_count + [guard.min_target_timeout] * output_count
    return [
        StateField("confirmed_deltas", signal_type, deltas, "checkpoint from before any stuck signal"),
        StateField("candidate_deltas", signal_type, deltas, "the next checkpoint"),
        StateField("anchor", signal_type, [zero] * signal_count, "[inputs, targets] at their last change"),
        StateField("age", "uint16_t", [0] * signal_count, "updates since that change"),
        StateField("timeout", "uint16_t", [*timeouts], "the age at which a signal counts as stuck"),
        StateField("candidate_age", "uint16_t", [0] * output_count, "updates since the candidate was taken"),
        StateField("has_target_changed", "uint8_t", [0] * output_count, "since the candidate was taken"),
        StateField("steady_countdown", "uint8_t", [0] * output_count, "0 after a long steady state"),
    ]


def _build_state_fields(
    model: Model, parameters: OnlineParameters, quantized: QuantizedBpdc | None
) -> tuple[list[StateField], list[StateField]]:
    narrow_type, wide_type, zero = ("int16_t", "int32_t", 0) if quantized else ("float", "float", 0.0)
    output_count, delta_count = len(model.outputs), count_weight_deltas(model)
    zeros = [zero] * output_count
    features = [zero] * (len(model.network_inputs) + output_count * parameters.has_gain)
    transient = [
        StateField("features", narrow_type, features, "scaled inputs and readouts of the last step"),
        StateField("last_outputs", narrow_type, zeros, "outputs of the last step"),
    ]
    if model.has_output_recurrence:
        transient.append(StateField("error", narrow_type, 2 * zeros, "previous errors, then current errors"))
        transient.append(
            StateField("has_error", "uint8_t", [0] * (2 * output_count), "whether each is known")
        )
    deltas = [DELTA_OFFSET if quantized else 0.0] * output_count * delta_count
    persistent = [
        StateField("rate", "uint16_t", [quantized.rate], f"learning rate, Q{RATE_BITS}")
        if quantized
        else StateField("rate", "float", parameters.rate.tolist(), "learning rate"),
        StateField("weight_deltas", wide_type, deltas, "learned; per output, on [in, x, 1, readout]"),
    ]
    if len(parameters.drift_threshold):
        persistent.append(StateField("mean_abs_error", wide_type, zeros, "moving average, per output"))
    if parameters.is_rls:
        factors = [INITIAL_COVARIANCE * (i == j) for j in range(delta_count - 1) for i in range(j + 1)]
        description = "covariance U D U': each column of U, then its element of D"
        persistent.append(StateField("ud_factors", "float", factors, description))
    return transient, persistent


def _build_float_constants(parameters: OnlineParameters, rule: LearningRule) -> dict[str, Any]:
    return {
        "feature_offset": parameters.feature_offset.tolist(),
        "feature_scale": parameters.feature_scale.tolist(),
        "full_scale": parameters.full_scale.tolist(),
        "target_offset": parameters.target_offset.tolist(),
        "target_gain": parameters.target_gain.tolist(),
        "y_offset": parameters.y_offset.tolist(),
        "y_gain": parameters.y_gain.tolist(),
        "gamma": parameters.gamma.tolist(),
        "drift_threshold": parameters.drift_threshold.tolist(),
        "outlier_ratio": OUTLIER_RATIO,
        "mean_error_shift": MEAN_ERROR_SHIFT,
        "steady_state_rate_shift": STEADY_STATE_RATE_SHIFT,
        "max_rate": MAX_RATES[rule],
        "epsilon": EPSILON,
        "max_feature_magnitude": float(MAX_FEATURE_MAGNITUDE),
        "max_step": MAX_STEP,
        "initial_covariance": INITIAL_COVARIANCE,
    }


def _build_fixed_constants(quantized: QuantizedBpdc) -> dict[str, Any]:
    """Each `*_bits` is a fractional bit count. A product's or square's shift gives its sum's Q format."""
    correction_bits = quantized.correction_fraction_bits
    return {
        "features": _list_rows(quantized.features),
        "gamma": _list_rows(quantized.gamma),
        "drift_threshold": quantized.drift_threshold.tolist(),
        "outlier_ratio": quantized.outlier_ratio,
        "mean_error_shift": quantized.mean_error_shift,
        "steady_state_rate_shift": quantized.steady_state_rate_shift,
        "correction_bits": correction_bits,
        "delta_high_bits": DELTA_HIGH_BITS,
        "feature_bits": FEATURE_BITS,
        "unit_bits": UNIT_FEATURE_BITS,
        "norm_bits": NORM_BITS,
        "rate_bits": RATE_BITS,
        "bias_gain": 1 << (correction_bits - DELTA_HIGH_BITS),
        "feature_product_shift": FEATURE_PRODUCT_BITS - correction_bits,
        "unit_product_shift": UNIT_PRODUCT_BITS - correction_bits,
        "feature_square_shift": 2 * FEATURE_BITS - NORM_BITS,
        "unit_square_shift": UNIT_SQUARE_BITS - NORM_BITS,
        "reciprocal_intercept": quantized.reciprocal_intercept,
        "delta_shift": DELTA_SHIFT,
        "mantissa_shift": MANTISSA_SHIFT,
        "delta_offset": DELTA_OFFSET,
        "epsilon": quantized.min_norm,
        "step_limit": 1 << (quantized.step_bits - 1),
        "no_target": NO_TARGET,
    }


def _list_rows(layer: QuantizedLayer) -> list[dict[str, Any]]:
    rows = zip(layer.weights.tolist(), layer.bias.tolist(), layer.shift.tolist(), strict=True)
    return [{"weights": weights, "bias": bias, "shift": shift} for weights, bias, shift in rows]
