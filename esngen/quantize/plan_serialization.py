"""An integer plan as JSON, with the stable keys that docs/formats.md lists."""

from typing import Any

import numpy as np

from esngen.common.arrays import IntArray
from esngen.model.activations import CODES, LINEAR
from esngen.model.model import Model
from esngen.model.observer import SCHEDULE_LENGTH
from esngen.model.stages import has_stages
from esngen.online.guard import MAX_COUNT, NO_GUARD, GuardConfig
from esngen.quantize.affine import FULL_SCALE, INTERFACE_BITS, MAX_INTEGER_INPUT, AffineQuantization
from esngen.quantize.lookup_tables import ActivationTable
from esngen.quantize.plan import (
    NARROW_WIDTHS,
    BitWidths,
    FixedPointFormat,
    IntegerPlan,
    QuantizedBpdc,
    QuantizedLayer,
    QuantizedObserver,
    QuantizedProduct,
    QuantizedStages,
)
from esngen.quantize.range_analysis import check_plan_ranges, get_signed_max

_ACTIVATION_CODES = {"linear": LINEAR, **CODES}
_ACTIVATION_NAMES = {code: name for name, code in _ACTIVATION_CODES.items()}
_MAX_MAGNITUDE = get_signed_max(64)
# Every Channel is quantized within these bounds, and they keep `dequantize` finite in float32.
_MAX_REAL_OFFSET, _MIN_GAIN, _MAX_GAIN = 1e31, 1e-30, 1e36


def serialize_plan(plan: IntegerPlan) -> dict[str, Any]:
    return {
        "state_bits": plan.number_format.state_bits,
        "half_scale": plan.number_format.half_scale,
        "symmetric_table": plan.number_format.symmetric_table,
        "inputs": list(map(_serialize_quantization, plan.inputs)),
        "outputs": list(map(_serialize_quantization, plan.outputs)),
        "units": _serialize_layer(plan.units),
        "activations": [_ACTIVATION_NAMES[code] for code in plan.activation_codes.tolist()],
        "argument_bits": plan.argument_bits.tolist(),
        "table": plan.table and _serialize_table(plan.table),
        "leak_multiplier": plan.leak_multiplier.tolist(),
        "leak_shift": plan.leak_shift.tolist(),
        "readout": _serialize_layer(plan.readout),
        "output_residual_bits": plan.output_residual_bits.tolist(),
        "initial_signals": plan.initial_signals.tolist(),
        "learning": plan.learning and _serialize_learning(plan.learning),
        **({"stages": _serialize_stages(plan.stages)} if plan.stages else {}),
        **({"observer": _serialize_observer(plan.observer)} if plan.observer else {}),
    }


def deserialize_plan(document: Any, model: Model) -> IntegerPlan:
    """Read a plan from untrusted JSON. Its shapes must match `model`, and it must pass the range analysis.

    The reference implementation does not check indices, so it relies on this validation. Raises KeyError,
    TypeError or ValueError for a malformed plan, and RangeAnalysisError for one that can overflow.
    """
    input_count, unit_count, output_count = len(model.network_inputs), model.units, len(model.outputs)
    signal_count = input_count + unit_count + output_count
    units = _deserialize_layer(document["units"], (unit_count, signal_count))
    readout = _deserialize_layer(document["readout"], (output_count, signal_count))
    activations = _read_list(document, "activations", unit_count)
    if any(name not in tuple(_ACTIVATION_CODES) for name in activations):
        raise ValueError(f"each of 'activations' must be one of {', '.join(_ACTIVATION_CODES)}")
    table, learning = document["table"], document["learning"]
    plan = IntegerPlan(
        number_format=FixedPointFormat(
            _read_integer(document, "state_bits", INTERFACE_BITS, 31),
            units.widths,
            readout.widths,
            _read_boolean(document, "half_scale"),
            _read_boolean(document, "symmetric_table"),
        ),
        inputs=tuple(map(_deserialize_quantization, _read_list(document, "inputs", len(model.inputs)))),
        outputs=tuple(map(_deserialize_quantization, _read_list(document, "outputs", output_count))),
        units=units,
        activation_codes=np.array([_ACTIVATION_CODES[name] for name in activations], dtype=np.int64),
        argument_bits=_read_array(document, "argument_bits", (unit_count,)),
        table=None if table is None else _deserialize_table(table),
        leak_multiplier=_read_array(document, "leak_multiplier", (unit_count,)),
        leak_shift=_read_array(document, "leak_shift", (unit_count,)),
        readout=readout,
        output_residual_bits=_read_array(document, "output_residual_bits", (output_count,)),
        initial_signals=_read_array(document, "initial_signals", (signal_count,)),
        learning=None if learning is None else _deserialize_learning(learning, input_count, output_count),
        stages=_deserialize_stages(document["stages"], model) if has_stages(model) else None,
        observer=_deserialize_observer(document["observer"], model) if model.observer else None,
    )
    check_plan_ranges(plan)
    return plan


def serialize_guard(guard: GuardConfig) -> dict[str, Any] | None:
    if not guard.is_enabled:
        return None
    return {
        "deadband": guard.deadband.tolist(),
        "holdoff_increment": guard.holdoff_increment,
        "max_holdoff": guard.max_holdoff,
        "min_input_timeout": guard.min_input_timeout,
        "min_target_timeout": guard.min_target_timeout,
        "min_candidate_age": guard.min_candidate_age,
    }


def deserialize_guard(document: Any, signal_count: int) -> GuardConfig:
    """Read the guard of either precision, for `signal_count` inputs and outputs. None means no guard."""
    if document is None:
        return NO_GUARD
    deadband = [
        _read_float({"deadband": value}, "deadband", -1, FULL_SCALE - 1)
        for value in _read_list(document, "deadband", signal_count)
    ]
    return GuardConfig(
        deadband=np.array(deadband),
        holdoff_increment=_read_integer(document, "holdoff_increment", 1, MAX_COUNT),
        max_holdoff=_read_integer(document, "max_holdoff", 1, MAX_COUNT),
        min_input_timeout=_read_integer(document, "min_input_timeout", 1, MAX_COUNT),
        min_target_timeout=_read_integer(document, "min_target_timeout", 1, MAX_COUNT),
        min_candidate_age=_read_integer(document, "min_candidate_age", 1, MAX_COUNT),
    )


def _serialize_quantization(scale: AffineQuantization) -> dict[str, Any]:
    return {
        "real_offset": scale.real_offset,
        "gain": scale.gain,
        "low": scale.low,
        "high": scale.high,
        "nan_value": scale.nan_value,
        "integer_input_range": scale.integer_input_range and list(scale.integer_input_range),
        "reserves_nan_value": scale.reserves_nan_value,
    }


def _deserialize_quantization(document: Any) -> AffineQuantization:
    integer_range = None
    if document["integer_input_range"] is not None:
        minimum, maximum = _read_array(document, "integer_input_range", (2,)).tolist()
        if not -MAX_INTEGER_INPUT < minimum < maximum < MAX_INTEGER_INPUT:
            raise ValueError(f"'integer_input_range' must be increasing and within ±{MAX_INTEGER_INPUT}")
        integer_range = minimum, maximum
    low = _read_integer(document, "low", -FULL_SCALE, FULL_SCALE - 1)
    return AffineQuantization(
        real_offset=_read_float(document, "real_offset", -_MAX_REAL_OFFSET, _MAX_REAL_OFFSET),
        gain=_read_float(document, "gain", _MIN_GAIN, _MAX_GAIN),
        low=low,
        high=_read_integer(document, "high", low, FULL_SCALE - 1),
        nan_value=_read_integer(document, "nan_value", -FULL_SCALE, FULL_SCALE - 1),
        integer_input_range=integer_range,
        reserves_nan_value="reserves_nan_value" in document and _read_boolean(document, "reserves_nan_value"),
    )


def _serialize_layer(layer: QuantizedLayer) -> dict[str, Any]:
    return {
        "weight_bits": layer.widths.weight_bits,
        "accumulator_bits": layer.widths.accumulator_bits,
        "weights": layer.weights.tolist(),
        "bias": layer.bias.tolist(),
        "shift": layer.shift.tolist(),
    }


def _deserialize_layer(document: Any, shape: tuple[int, int]) -> QuantizedLayer:
    accumulator_bits = _read_integer(document, "accumulator_bits")
    if accumulator_bits not in (32, 64):
        raise ValueError("'accumulator_bits' must be 32 or 64")
    return QuantizedLayer(
        widths=BitWidths(_read_integer(document, "weight_bits", 2, accumulator_bits // 2), accumulator_bits),
        weights=_read_array(document, "weights", shape),
        bias=_read_array(document, "bias", shape[:1]),
        shift=_read_array(document, "shift", shape[:1]),
    )


def _serialize_stages(stages: QuantizedStages) -> dict[str, Any]:
    return {
        "products": [
            {
                "centers": list(product.centers),
                "operand_shifts": list(product.operand_shifts),
                "bias": product.bias,
                "shift": product.shift,
            }
            for product in stages.products
        ],
        "initial_state": stages.initial_state and _serialize_layer(stages.initial_state),
    }


def _deserialize_stages(document: Any, model: Model) -> QuantizedStages:
    """The decimation factor and the products' indices are the model's."""
    pairs, initial_state = model.front_end.products, None
    products = tuple(
        QuantizedProduct(
            indices=pair,
            centers=tuple(_read_array(product, "centers", (2,)).tolist()),
            operand_shifts=tuple(_read_array(product, "operand_shifts", (2,)).tolist()),
            bias=_read_integer(product, "bias"),
            shift=_read_integer(product, "shift"),
        )
        for pair, product in zip(pairs, _read_list(document, "products", len(pairs)), strict=True)
    )
    if model.x0_gain is not None:
        initial_state = _deserialize_layer(document["initial_state"], (model.units, len(model.inputs)))
    return QuantizedStages(model.front_end.decimation_factor, products, initial_state)


def _serialize_observer(observer: QuantizedObserver) -> dict[str, Any]:
    return {
        "gains": observer.gains.tolist(),
        "shift": observer.shift.tolist(),
        "disturbance_shift": observer.disturbance_shift.tolist(),
    }


def _deserialize_observer(document: Any, model: Model) -> QuantizedObserver:
    output_count = len(model.outputs)
    column_count = model.units + 4 * output_count
    return QuantizedObserver(
        gains=_read_array(document, "gains", (SCHEDULE_LENGTH, output_count, column_count)),
        shift=_read_array(document, "shift", (column_count,)),
        disturbance_shift=_read_array(document, "disturbance_shift", (output_count,)),
    )


def _serialize_table(table: ActivationTable) -> dict[str, Any]:
    return {
        "coefficients": table.coefficients.tolist(),
        "offset_bits": table.offset_bits,
        "final_shift": table.final_shift,
        "center": table.center,
    }


def _deserialize_table(document: Any) -> ActivationTable:
    row_count = max(2, len(_read_list(document, "coefficients")))
    return ActivationTable(
        coefficients=_read_array(document, "coefficients", (row_count, 1), (row_count, 2), (row_count, 4)),
        offset_bits=_read_integer(document, "offset_bits"),
        final_shift=_read_integer(document, "final_shift"),
        center=_read_integer(document, "center"),
    )


def _serialize_learning(learning: QuantizedBpdc) -> dict[str, Any]:
    return {
        "features": _serialize_layer(learning.features),
        "learns_gain": learning.learns_gain,
        "correction_fraction_bits": learning.correction_fraction_bits,
        "correction_multiplier": learning.correction_multiplier.tolist(),
        "correction_shift": learning.correction_shift.tolist(),
        "gamma": _serialize_layer(learning.gamma),
        "drift_threshold": learning.drift_threshold.tolist(),
        "rate": learning.rate,
        "min_norm": learning.min_norm,
        "reciprocal_intercept": learning.reciprocal_intercept,
        "step_bits": learning.step_bits,
        "outlier_ratio": learning.outlier_ratio,
        "mean_error_shift": learning.mean_error_shift,
        "steady_state_rate_shift": learning.steady_state_rate_shift,
        "guard": serialize_guard(learning.guard),
    }


def _deserialize_learning(document: Any, input_count: int, output_count: int) -> QuantizedBpdc:
    has_gain = len(_read_list(document["features"], "weights")) > input_count
    features = _deserialize_layer(document["features"], (input_count + output_count * has_gain, 1))
    gamma = _deserialize_layer(document["gamma"], (output_count, output_count + 1))
    if not features.widths == gamma.widths == NARROW_WIDTHS:
        raise ValueError("'features' and 'gamma' must have 16-bit weights and 32-bit accumulators")
    return QuantizedBpdc(
        features=features,
        learns_gain=_read_boolean(document, "learns_gain"),
        correction_fraction_bits=_read_integer(document, "correction_fraction_bits"),
        correction_multiplier=_read_array(document, "correction_multiplier", (output_count,)),
        correction_shift=_read_array(document, "correction_shift", (output_count,)),
        gamma=gamma,
        drift_threshold=_read_array(document, "drift_threshold", (output_count,), (0,)),
        rate=_read_integer(document, "rate"),
        min_norm=_read_integer(document, "min_norm"),
        reciprocal_intercept=_read_integer(document, "reciprocal_intercept"),
        step_bits=_read_integer(document, "step_bits"),
        outlier_ratio=_read_integer(document, "outlier_ratio"),
        mean_error_shift=_read_integer(document, "mean_error_shift"),
        steady_state_rate_shift=_read_integer(document, "steady_state_rate_shift"),
        guard=deserialize_guard(document.get("guard"), input_count + output_count),
    )


def _read_boolean(document: Any, key: str) -> bool:
    if not isinstance(value := document[key], bool):
        raise TypeError(f"{key!r} must be true or false")
    return value


def _read_integer(document: Any, key: str, low: int = -(2**31), high: int = 2**31 - 1) -> int:
    if type(value := document[key]) is not int or not low <= value <= high:
        raise ValueError(f"{key!r} must be an integer from {low} to {high}")
    return value


def _read_float(document: Any, key: str, low: float, high: float) -> float:
    if type(value := document[key]) not in (int, float) or not low <= value <= high:
        raise ValueError(f"{key!r} must be a number from {low:g} to {high:g}")
    return float(value)


def _read_list(document: Any, key: str, length: int | None = None) -> list[Any]:
    if not isinstance(values := document[key], list) or length not in (None, len(values)):
        raise ValueError(f"{key!r} must be a list" + (f" of length {length}" if length else ""))
    return values


def _read_array(document: Any, key: str, *shapes: tuple[int, ...]) -> IntArray:
    """Read an int64 array that has one of `shapes`. -2^63 is rejected, since its magnitude overflows."""
    cells = np.array(document[key], dtype=object)
    if cells.shape not in shapes:
        raise ValueError(f"{key!r} must have the shape {' or '.join(map(str, shapes))}")
    if not all(type(cell) is int and abs(cell) <= _MAX_MAGNITUDE for cell in cells.flat):
        raise TypeError(f"{key!r} must contain only 64-bit integers")
    return cells.astype(np.int64)
