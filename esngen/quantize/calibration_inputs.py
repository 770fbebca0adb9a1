"""Synthetic inputs on which an export is compared with its model, and the error tolerances.

A model holds no training rows. Where training measured the error on the log (calibration_record.py), that
measurement takes precedence.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.channel import INPUT_HEADROOM, stack_channels
from esngen.model.model import Model
from esngen.quantize.calibration_record import get_measured_errors, is_marginally_stable

# (rows between random knots, whether to interpolate between them, amplitude in standard deviations)
_WAVEFORMS = (
    *((1, False, 1.0), (3, True, 1.0), (10, False, 1.0), (30, True, 1.0), (100, False, 1.0)),
    *((300, True, 1.0), (2, True, 0.3), (200, True, 0.1)),
)
_MAX_MULTIPLICATION_COUNT = 1e8  # per waveform; keeps the export of a large network to seconds
_MIN_STEP_COUNT = 32  # of the core, per waveform

# RMS errors, as fractions of an output's standard deviation.
_TARGET_RELATIVE_ERROR_RANGE = (0.001, 0.003)
MAX_RELATIVE_ERROR = 0.01
# RMS errors, as fractions of the validation RMSE. Added in quadrature, they raise it by 1, 3 and 4.4 %.
_NEGLIGIBLE_RMSE_FRACTION, _TARGET_RMSE_FRACTION, _MAX_RMSE_FRACTION = 0.15, 0.25, 0.3


class CalibrationSet:
    """The model's response to synthetic inputs. Errors and tolerances have shape (L,), in the data's units.

    Attributes:
        inputs, outputs: the recordings on which the model is not chaotic.
        is_chaotic: whether it is chaotic on most of them.
        measured_errors: the RMS error on the training log, by format name; may be empty.
        is_representative: False if the model is marginally stable and has `measured_errors`, which then
            decide alone: synthetic inputs drive such a state to its limits, where no log takes it.
        output_std: each output's standard deviation.
        negligible_error: the RMS error up to which a faster format replaces the narrow one.
        target_tolerance: the RMS error that format selection aims for.
        max_tolerance: the RMS error above which export fails.
    """

    def __init__(self, model: Model) -> None:
        self.measured_errors, inputs = get_measured_errors(model), generate_calibration_inputs(model)
        self.is_representative = not (self.measured_errors and is_marginally_stable(model))
        outputs = model.simulate(inputs)
        self.output_std = _compute_output_std(model, np.vstack(outputs))
        # A perturbation far below any rounding error is visible only if it is amplified without bound.
        perturbed = dataclasses.replace(model, bias=model.bias + 1e-12).simulate(inputs)
        stable_indices = [
            index
            for index in range(len(inputs))
            if np.all(np.abs(outputs[index] - perturbed[index]) <= 1e-3 * self.output_std)
        ]
        self.is_chaotic = 2 * len(stable_indices) < len(inputs)
        self.inputs: list[FloatArray] = [inputs[index] for index in stable_indices]
        self.outputs: list[FloatArray] = [outputs[index] for index in stable_indices]

        min_target, max_target = (fraction * self.output_std for fraction in _TARGET_RELATIVE_ERROR_RANGE)
        self.target_tolerance = self.negligible_error = max_target
        self.max_tolerance = MAX_RELATIVE_ERROR * self.output_std
        if (rmse := model.held_back_rmse) is not None:
            self.target_tolerance = np.clip(_TARGET_RMSE_FRACTION * rmse, min_target, max_target)
            self.negligible_error = np.minimum(self.target_tolerance, _NEGLIGIBLE_RMSE_FRACTION * rmse)
            self.max_tolerance = np.maximum(self.max_tolerance, _MAX_RMSE_FRACTION * rmse)

    def measure_error(self, predict: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the RMS error of `predict` against the model, or infinity if no recording is stable."""
        return (
            compute_rms_error(predict, self.inputs, self.outputs) if self.inputs else np.inf * self.output_std
        )


def compute_rms_error(
    predict: Callable[[FloatArray], FloatArray], inputs: list[FloatArray], expected: list[FloatArray]
) -> FloatArray:
    """Return the RMS error of `predict` over all recordings, per output."""
    return compute_rms(np.vstack([predict(u) - y for u, y in zip(inputs, expected, strict=True)]))


def compute_rms(values: FloatArray) -> FloatArray:
    """Return the root mean square of each column."""
    return np.asarray(np.sqrt(np.mean(np.square(values), axis=0)))


def generate_calibration_inputs(model: Model) -> list[FloatArray]:
    """Return recordings of nominal amplitude and equal length, each (rows, K), from noise to slow ramps."""
    low, high, mean, std = stack_channels(model.inputs)
    midpoint, amplitude = (low + high) / 2, (high - low) / 2
    if model.held_back_rmse is None:
        mean, std = midpoint, amplitude / 2
    else:
        amplitude = amplitude / INPUT_HEADROOM
    bounds = [
        channel.training_range or (center - radius, center + radius)
        for channel, center, radius in zip(model.inputs, midpoint, amplitude, strict=True)
    ]
    factor = model.front_end.decimation_factor
    settling_time = 8 * factor / max(min(model.leak.min(), model.output_leak), 1e-9)
    max_row_count = min(20_000, _MAX_MULTIPLICATION_COUNT * factor / model.unit_weights.size)
    row_count = int(max(200, _MIN_STEP_COUNT * factor, min(max(1500, settling_time), max_row_count)))
    rng, recordings = np.random.default_rng(0), []
    for step_period, interpolate, gain in _WAVEFORMS:
        # All but the white noise are as slow for the core as without decimation, if the recording allows.
        period = max(step_period, min(step_period * factor, row_count // 5)) if step_period > 1 else 1
        knots = rng.standard_normal((row_count // period + 2, len(model.inputs)))
        index, phase = np.divmod(np.arange(row_count), period)
        waveform = knots[index] + interpolate * (knots[index + 1] - knots[index]) * (phase / period)[:, None]
        recordings.append(np.clip(mean + gain * std * waveform, *np.transpose(bounds)))
    return recordings


def _compute_output_std(model: Model, outputs: FloatArray) -> FloatArray:
    """Return each output's standard deviation: in training if known, and otherwise in `outputs`."""
    channels = stack_channels(model.outputs)
    if model.held_back_rmse is not None:
        return channels.scale
    # A constant output is compared with half its range instead.
    is_constant = np.ptp(outputs, axis=0) <= 1e-9 * np.abs(outputs).max(axis=0)
    return np.where(is_constant, (channels.high - channels.low) / 2, outputs.std(axis=0))
