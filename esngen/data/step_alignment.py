"""The choice of one sample period for a set of logs, and of how each log is brought to it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.data.resampling import Resampler, parse_step
from esngen.data.row_map import RowMap
from esngen.data.sample_period import RATE_TOLERANCE, SamplePeriod, choose_period, is_same_period
from esngen.data.sampling import GAP_STEP_RATIO, SamplingInfo
from esngen.data.timeline import MAX_REQUESTED_UPSAMPLING_FACTOR, Timeline
from esngen.model.model import Model


class AlignedLog(NamedTuple):
    """How one log becomes steps.

    Attributes:
        timeline: The log's recordings, after any were joined.
        resamplers: One for each recording.
        row_map: From the steps back to the rows.
        keeps_interpolated_targets: Whether a step with no row has targets and a label.
    """

    timeline: Timeline
    resamplers: list[Resampler]
    row_map: RowMap
    keeps_interpolated_targets: bool = False


class StepAligner:
    """Brings logs to one period: that of `resample`, else that of `model`, else the logs' most common one.

    Args:
        timelines: All the logs.
        model: The model that will run on the logs, or from which training starts.
        resample: The value of --resample.
        is_training: If false, the period is never taken from the logs, and must be that of `model`.

    Attributes:
        period: None if each row is one step.
        upsampling_factor: As in `DataTerms`, for the logs aligned so far.
    """

    def __init__(
        self, timelines: Sequence[Timeline], model: Model | None, resample: str | None, is_training: bool
    ) -> None:
        self._model, self._resample, self._is_training = model, resample, is_training
        self._model_period = None
        if model and (model.sample_period_seconds or model.data_terms.time_step):
            self._model_period = SamplePeriod(model.sample_period_seconds, model.data_terms.time_step)
        self.upsampling_factor = model.data_terms.upsampling_factor if model else 1.0
        self._requested_rate = None if resample is None or resample.casefold() == "auto" else resample
        for timeline in timelines:
            if resample is not None and timeline.sampling is None:
                raise InputError(
                    f"{timeline.path}: --resample needs a time column that increases; select it with --time"
                )
        samplings = [timeline.sampling for timeline in timelines if timeline.sampling]
        self.period = self._model_period
        if self._requested_rate and samplings and (is_training or not self.period):
            step = parse_step(self._requested_rate, samplings[0])
            self.period = SamplePeriod.from_step(
                step, samplings[0], self._requested_rate.strip()[-1].isalpha()
            )
        elif samplings and not self.period and (is_training or resample is not None):
            self.period = choose_period(samplings)

    def align_log(self, timeline: Timeline, add_diagnostic: Callable[[str], None]) -> AlignedLog:
        """Raises InputError if the log is too sparse, or if --resample contradicts the model."""
        sampling, model = timeline.sampling, self._model
        if sampling is None or self.period is None:
            resamplers = timeline.create_identity_resamplers()
            return AlignedLog(timeline, resamplers, timeline.create_row_map(resamplers))
        step = self._get_step(timeline, sampling, self.period)
        self._check_density(timeline, sampling, step)
        runs_at_model_period = self._model_period is not None and not self._is_training
        if model and runs_at_model_period and model.task != "classification":  # a gap may end a gesture
            settling_step_count = model.metadata.get("warm_up_rows")
            timeline = timeline.bridge_gaps(
                step, settling_step_count if type(settling_step_count) is int else 0
            )
        is_requested = self._resample is not None or bool(model and model.data_terms.resample)
        resamplers = timeline.create_resamplers(step, trusts_timestamps=is_requested)
        if self._resample is not None or not all(resampler.is_identity for resampler in resamplers):
            step_count = sum(resampler.step_count for resampler in resamplers)
            reason = f", the model's; the log is {sampling.describe_rate()}" * (self._resample is None)
            add_diagnostic(
                f"resampled {format_count(len(timeline.order.rows), 'row')} to {step_count}, "
                f"with period {sampling.format_duration(step)}{reason}"
            )
        row_map = timeline.create_row_map(resamplers)
        if runs_at_model_period:
            # A forecaster trained on upsampled rows has no other targets one horizon after a row.
            is_upsampled_forecaster = bool(model and model.horizon and self.upsampling_factor > 1)
            return AlignedLog(timeline, resamplers, row_map, is_upsampled_forecaster)
        if self._is_training:
            if is_requested and sampling.period > step * (1 + RATE_TOLERANCE):
                self.upsampling_factor = max(self.upsampling_factor, sampling.period / step)
            return AlignedLog(timeline, resamplers, row_map, is_requested)
        step_rate = self.period.seconds and 1 / self.period.seconds
        return AlignedLog(timeline, resamplers, timeline.create_step_map(resamplers, step_rate), True)

    def _get_step(self, timeline: Timeline, sampling: SamplingInfo, period: SamplePeriod) -> float:
        if self._requested_rate is None:
            return period.to_step(sampling)
        step = parse_step(self._requested_rate, sampling)
        if (
            self._model_period
            and not self._is_training
            and not is_same_period(step, period.to_step(sampling))
        ):
            raise InputError(
                f"{timeline.path}: --resample {self._resample} gives the period "
                f"{sampling.format_duration(step)}, but the model's is "
                f"{sampling.format_duration(period.to_step(sampling))}; omit the option"
            )
        return step

    def _check_density(self, timeline: Timeline, sampling: SamplingInfo, step: float) -> None:
        factor = sampling.mean_step / step
        if self._resample is not None:
            if not sampling.period / step <= MAX_REQUESTED_UPSAMPLING_FACTOR:
                raise InputError(
                    f"{timeline.path}: --resample {self._resample} would multiply the rows by {factor:.3g} "
                    f"({sampling.describe_rate()}); if the time unit is unknown, "
                    "pass the step as a bare number"
                )
        elif not factor <= max(GAP_STEP_RATIO, self.upsampling_factor) * (1 + RATE_TOLERANCE):
            remedy = "train with --resample at its rate" if self._is_training else "log at a higher rate"
            raise InputError(
                f"{timeline.path} is too sparse: "
                f"its period is {sampling.format_duration(sampling.mean_step)}, "
                f"over {GAP_STEP_RATIO} times the model's period of {sampling.format_duration(step)}; "
                f"{remedy}, or pass --time none if its time column is wrong"
            )
