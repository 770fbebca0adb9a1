"""Selects the cheapest number format that is within tolerance of a model, or reports why none is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import ExportError, RangeAnalysisError
from esngen.model.float_reference import run_network
from esngen.model.model import Model
from esngen.model.stages import prepare_recording
from esngen.online.parameters import OnlineParameters
from esngen.quantize.calibration_inputs import MAX_RELATIVE_ERROR, CalibrationSet, compute_rms_error
from esngen.quantize.calibration_record import FLOAT_FORMAT_NAME, sample_windows, store_measured_errors
from esngen.quantize.integer_reference import run_plan
from esngen.quantize.large_offsets import describe_large_offsets, subtract_large_offsets
from esngen.quantize.plan import (
    FORMATS,
    NARROW_WIDTHS,
    SMALL_TABLE_FORMATS,
    STANDARD_FORMATS,
    IntegerPlan,
)
from esngen.quantize.quantizer import build_plan

# If no format meets the target tolerance, the cheapest within this factor of the widest one's error is used.
_MAX_ERROR_RATIO_TO_WIDEST = 1.25


@dataclass(frozen=True)
class QuantizationResult:
    """A plan and its RMS errors against the model, of shape (L,), in the data's units."""

    format_name: str  # a key of FORMATS
    plan: IntegerPlan
    rms_error: FloatArray  # on the training log if it was measured, and otherwise `calibration_error`
    calibration_error: FloatArray  # on the calibration set, if that is representative

    def is_within(self, tolerance: FloatArray) -> bool:
        """Whether both errors of every output are at most `tolerance`."""
        return bool(np.all(np.maximum(self.rms_error, self.calibration_error) <= tolerance))


def record_quantization_error(model: Model, recordings: Sequence[FloatArray]) -> Model:
    """Return a copy of `model` that stores each format's RMS error on `recordings`, each (rows, K)."""
    inputs = sample_windows(model, recordings)
    outputs = model.simulate(inputs)
    errors = {FLOAT_FORMAT_NAME: compute_rms_error(partial(run_single_precision, model), inputs, outputs)}
    for name, number_format in FORMATS.items():
        with suppress(RangeAnalysisError):
            errors[name] = compute_rms_error(
                partial(run_plan, build_plan(model, number_format)), inputs, outputs
            )
    return store_measured_errors(model, errors)


def choose_plan(
    model: Model, online_parameters: OnlineParameters | None = None, *, optimize_for_size: bool = False
) -> QuantizationResult:
    """Quantize `model` in the cheapest standard format that is within tolerance, or raise ExportError.

    `online_parameters` adds online learning. `optimize_for_size` selects the symmetric half table.
    """
    calibration = CalibrationSet(model)
    if calibration.is_chaotic and not calibration.measured_errors:
        raise ExportError(
            "this network is chaotic: it amplifies any rounding error until the outputs are unrelated, "
            "so no fixed-point format is within tolerance; reduce its recurrent weights"
        )
    candidates, range_error = [], None
    for name, number_format in (SMALL_TABLE_FORMATS if optimize_for_size else STANDARD_FORMATS).items():
        try:
            result = _evaluate_plan(name, build_plan(model, number_format, online_parameters), calibration)
        except RangeAnalysisError as error:
            range_error = error
            continue
        if np.all(result.rms_error <= calibration.target_tolerance) and result.is_within(
            calibration.max_tolerance
        ):
            return result
        candidates.append(result)
    if not candidates:
        hint = _suggest_remedy(model, "fixed")
        raise ExportError(f"the weights are too large for fixed point ({range_error}): {hint}")
    # The error on the log decides whether to export. The calibration set only sets the preference.
    candidates = [
        result for result in candidates if result.is_within(calibration.max_tolerance)
    ] or candidates
    widest = candidates[-1]
    tolerance = np.maximum(calibration.target_tolerance, _MAX_ERROR_RATIO_TO_WIDEST * widest.rms_error)
    for result in candidates:
        if np.all(result.rms_error <= np.minimum(tolerance, calibration.max_tolerance)):
            return result
    output_steps = np.array([scale.step for scale in widest.plan.outputs])
    hint = (
        "its range is too wide for a 16-bit output; narrow the output range"
        if np.any(output_steps > 2 * calibration.max_tolerance)
        else _suggest_remedy(model, "fixed", _describe_rounding(model, widest.plan))
    )
    summary = _describe_error(model, calibration, widest.rms_error)
    raise ExportError(f"even in the widest fixed-point format, {summary}: {hint}")


def requires_wide_format(model: Model, recordings: Sequence[FloatArray]) -> bool:
    """Whether export would fail or need 32-bit unit weights, given the error on `recordings`."""
    try:
        return choose_plan(record_quantization_error(model, recordings)).plan.units.widths != NARROW_WIDTHS
    except ExportError:
        return True


def try_faster_format(
    model: Model, result: QuantizationResult, format_name: str, is_faster: Callable[[IntegerPlan], bool]
) -> QuantizationResult:
    """Replace a narrow `result` by `format_name` if that plan `is_faster` and has negligible error.

    A plan with online learning is never replaced.
    """
    if result.format_name != "narrow" or result.plan.learning:
        return result
    try:
        plan = build_plan(model, FORMATS[format_name])
    except RangeAnalysisError:
        return result
    if not is_faster(plan):
        return result
    calibration = CalibrationSet(model)
    candidate = _evaluate_plan(format_name, plan, calibration)
    return candidate if candidate.is_within(calibration.negligible_error) else result


def run_single_precision(model: Model, inputs: FloatArray) -> FloatArray:
    """Run the reference implementation of the float header. Maps (rows, K) to (rows, L)."""
    outputs = run_network(*prepare_recording(model, inputs, single_precision=True))
    return model.front_end.hold_outputs(outputs, len(inputs))


def check_single_precision(model: Model) -> FloatArray | None:
    """Return the float header's RMS error per output, or None if the model is chaotic.

    Raises ExportError if float32 could overflow or is not within tolerance.
    """
    features = model.network_inputs
    channel_bounds = [np.abs(channel.standard_range).max() for channel in (*features, *model.outputs)]
    signal_bounds = np.insert(channel_bounds, len(features), np.ones(model.units))
    bound = max(
        *signal_bounds * model.front_end.decimation_factor,
        *np.abs(np.vstack([model.unit_weights, model.w_out])) @ signal_bounds,
        *([] if model.x0_gain is None else np.abs(model.x0_gain) @ signal_bounds[: len(model.inputs)]),
    )
    if bound > float(np.finfo(np.float32).max) / 4:
        raise ExportError(f"the model's sums can reach {bound:.3g}, which would overflow a float")
    calibration = CalibrationSet(model)
    rms_error = _get_rms_error(model, calibration, FLOAT_FORMAT_NAME)
    is_within_tolerance = np.all(rms_error <= calibration.max_tolerance)
    if calibration.is_chaotic and not (calibration.measured_errors and is_within_tolerance):
        return None
    if not is_within_tolerance:
        hint = _suggest_remedy(model, "float", "float has too few digits for its large weights; ")
        raise ExportError(f"in 32-bit float, {_describe_error(model, calibration, rms_error)}: {hint}")
    return rms_error


def _get_rms_error(model: Model, calibration: CalibrationSet, format_name: str) -> FloatArray:
    """Return a format's error on the log if it was measured, and otherwise on the calibration set."""
    if format_name in calibration.measured_errors:
        return calibration.measured_errors[format_name]
    if format_name == FLOAT_FORMAT_NAME:
        return calibration.measure_error(partial(run_single_precision, model))
    try:
        return calibration.measure_error(partial(run_plan, build_plan(model, FORMATS[format_name])))
    except RangeAnalysisError:
        return np.full(len(model.outputs), np.inf)


def _is_exportable(model: Model, precision: str) -> bool:
    calibration = CalibrationSet(model)
    rms_error = _get_rms_error(model, calibration, FLOAT_FORMAT_NAME if precision == "float" else "wide")
    return bool(np.all(rms_error <= calibration.max_tolerance))


def _suggest_remedy(model: Model, failed_precision: str, default_cause: str = "") -> str:
    """Advise subtracting offsets, or the other precision, only after measuring that it would succeed."""
    other_precision = "fixed" if failed_precision == "float" else "float"
    has_alternative = _is_exportable(model, other_precision)
    if offset_hint := describe_large_offsets(model):
        centered = subtract_large_offsets(model)
        if _is_exportable(centered, failed_precision):
            return offset_hint + f"; or use --precision {other_precision}" * has_alternative
        if not has_alternative and _is_exportable(centered, other_precision):
            return f"{offset_hint}; then use --precision {other_precision}"
    if has_alternative:
        return f"{default_cause}use --precision {other_precision}"
    return f"{default_cause}{other_precision} fails too, so retrain with another seed or fewer units"


def _describe_rounding(model: Model, plan: IntegerPlan) -> str:
    for channel, scale in zip(model.inputs, plan.inputs, strict=True):
        if scale.step > MAX_RELATIVE_ERROR * channel.scale:
            return (
                f"the range of {channel.name!r} gives it 16-bit steps of {scale.step:.3g}, so train with a "
                "narrower --input-range; otherwise "
            )
    return "the network amplifies the rounding of its inputs and states; "


def _evaluate_plan(format_name: str, plan: IntegerPlan, calibration: CalibrationSet) -> QuantizationResult:
    log_error = calibration.measured_errors.get(format_name)
    if log_error is not None and not calibration.is_representative:
        return QuantizationResult(format_name, plan, log_error, log_error)
    error = calibration.measure_error(partial(run_plan, plan))
    return QuantizationResult(format_name, plan, error if log_error is None else log_error, error)


def _describe_error(model: Model, calibration: CalibrationSet, rms_error: FloatArray) -> str:
    index = int(np.argmax(rms_error / calibration.max_tolerance))
    fraction = rms_error[index] / calibration.output_std[index]
    return (
        f"output {model.output_names[index]!r} has an RMS error of {fraction:.1%} of its standard deviation"
    )
