"""The forecast head: regression on later targets, with a check that the closed loop is stable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.data.recordings import Recordings
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.reader_options import ReaderOptions
from esngen.quantize.format_selection import record_quantization_error
from esngen.train.result import TrainingResult

_DITHER_STD = 7e-4  # in standard deviations of the input
_ROLLOUT_COUNT, _ROLLOUT_HISTORY_ROW_COUNT, _ROLLOUT_STEP_COUNT = 8, 1000, 3000
_DIVERGENCE_MARGIN, _CLAMP_MARGIN = 0.15, 0.01  # beyond the log's range, as fractions of it
_MIN_MEAN_CROSSING_COUNT = 20


@dataclass(frozen=True)
class ForecastHead(RegressionHead):
    """The outputs at row t predict the targets at row t + `horizon`."""

    horizon: int
    is_autoregressive = True
    supports_observer = False

    def __post_init__(self) -> None:
        horizon: object = self.horizon
        if isinstance(horizon, bool) or not isinstance(horizon, Integral) or int(horizon) < 1:
            raise InputError(f"forecast must be an integer number of rows, at least 1, not {horizon!r}")

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(model.horizon)

    def get_task_fields(self, dataset: Dataset) -> dict[str, Any]:
        return {"horizon": int(self.horizon)}

    def _align_targets(self, recordings: Recordings) -> Recordings:
        return recordings.shift_targets(self.horizon)

    def load_evaluation_dataset(self, model: Model, paths: list[Path], options: ReaderOptions) -> Dataset:
        dataset = super().load_evaluation_dataset(model, paths, options)
        recordings = dataset.recordings
        is_filled = np.concatenate(recordings.filled_steps)
        if is_filled.any() and all(np.isnan(targets).all() for targets in recordings.targets):
            period = model.sample_period_seconds or model.data_terms.time_step or 1
            unit, row_positions = " s" if model.sample_period_seconds else "", np.flatnonzero(~is_filled)
            log_period = period * (np.median(np.diff(row_positions)) if len(row_positions) > 1 else 1)
            raise InputError(
                f"{paths[0]} is too sparse to score: its period is {log_period:.5g}{unit}, so no row follows "
                f"another by the horizon, {self.horizon} times the model's period of {period:.5g}{unit}; "
                "log at the model's rate"
            )
        return dataset

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        if self.horizon >= max(map(len, dataset.recordings.inputs)):
            raise InputError(f"too few rows: no recording is longer than the forecast of {self.horizon} rows")
        return replace(dataset, recordings=self._align_targets(_add_dither(dataset.recordings)))

    def finalize_model(self, model: Model, dataset: Dataset) -> Model:
        """Set the horizon, and clamp the outputs if the forecast of an oscillatory series diverges."""
        model, inputs = replace(model, horizon=int(self.horizon)), dataset.recordings.inputs
        series = max(inputs, key=len)
        if model.closes_loop and _is_oscillatory(series) and _diverges_in_closed_loop(model, series, inputs):
            return record_quantization_error(_clamp_output_range(model, inputs), inputs)
        return model

    def finalize_result(self, result: TrainingResult, dataset: Dataset) -> TrainingResult:
        finalized = super().finalize_result(result, dataset)
        if finalized.model.outputs != result.model.outputs:
            finalized.warnings.append(
                "the forecasts diverged in closed loop, so the outputs now saturate at the log's range"
            )
        return finalized

    def predict_baselines(self, model: Model, inputs: Sequence[FloatArray]) -> dict[str, list[FloatArray]]:
        """The persistence baseline repeats the last value, so it needs every target to be an input."""
        if not set(model.output_names) <= set(model.input_names):
            return {}
        columns = [model.input_names.index(name) for name in model.output_names]
        offsets = stack_channels(model.inputs).offset
        return {"persistence baseline": [np.where(np.isnan(u), offsets, u)[:, columns] for u in inputs]}

    def describe_task(self, model: Model) -> tuple[str, str]:
        return "forecasting", f"{format_count(self.horizon, 'row')} ahead from"


def _add_dither(recordings: Recordings) -> Recordings:
    """On a noise-free signal a forecaster would learn high-order differences, which amplify rounding."""
    samples, rng = np.ma.masked_invalid(np.vstack(recordings.inputs)), np.random.default_rng(0)
    is_fractional = (samples % 1 != 0).any(axis=0)  # integer inputs have quantization noise already
    noise_std = _DITHER_STD * (samples.std(axis=0) * is_fractional).filled(0)
    return replace(
        recordings, inputs=[u + noise_std * rng.standard_normal(u.shape) for u in recordings.inputs]
    )


def _is_oscillatory(series: FloatArray) -> bool:
    """A random walk or a trend is expected to leave its observed range, so it must not be clamped."""
    crossing_counts = np.count_nonzero(np.diff(series > np.nanmean(series, axis=0), axis=0), axis=0)
    return bool(crossing_counts.min() >= _MIN_MEAN_CROSSING_COUNT)


def _diverges_in_closed_loop(model: Model, series: FloatArray, inputs: Sequence[FloatArray]) -> bool:
    history_ends = np.linspace(len(series) // 4 + 1, len(series), _ROLLOUT_COUNT, dtype=int)
    histories = [series[max(0, end - _ROLLOUT_HISTORY_ROW_COUNT) : end] for end in history_ends]
    rollouts = np.vstack([model.generate(history, _ROLLOUT_STEP_COUNT, warn=False) for history in histories])
    low, high = _compute_range(inputs, _DIVERGENCE_MARGIN)
    return bool(np.any((rollouts < low) | (rollouts > high)))


def _clamp_output_range(model: Model, inputs: Sequence[FloatArray]) -> Model:
    """Clamped outputs keep the closed loop's inputs within the training range."""
    ranges = zip(model.outputs, *_compute_range(inputs, _CLAMP_MARGIN), strict=True)
    outputs = tuple(replace(channel, low=low, high=high) for channel, low, high in ranges)
    return replace(model, outputs=outputs, y0=model.y0.clip(*stack_channels(outputs).standard_range))


def _compute_range(inputs: Sequence[FloatArray], margin: float) -> tuple[FloatArray, FloatArray]:
    samples = np.vstack(inputs)
    low, high = np.nanmin(samples, axis=0), np.nanmax(samples, axis=0)
    return low - margin * (high - low), high + margin * (high - low)
