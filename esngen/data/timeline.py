"""The placement of a log's rows on a model's time steps."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.data.clock_jitter import count_dropped_rows, has_bounded_drift
from esngen.data.resampling import Resampler, compute_row_positions
from esngen.data.row_map import RowMap
from esngen.data.row_order import RowOrder
from esngen.data.sample_period import RATE_TOLERANCE, is_same_period
from esngen.data.sampling import GAP_STEP_RATIO, SamplingInfo
from esngen.readers.log_limits import check_limit

MAX_REQUESTED_UPSAMPLING_FACTOR = 100  # with --resample; a higher factor indicates a wrong unit
_MAX_BRIDGED_STEP_COUNT = 1000


@dataclass(frozen=True)
class Timeline:
    """The order, the recordings and the timing of one log's rows.

    Attributes:
        path: The log.
        line_numbers: The 1-based line of each row, in file order.
        order: The rows in use. The other indices refer to this order.
        start_indices: The first row of each recording except the first.
        sampling: None if the log has no clock.
    """

    path: Path
    line_numbers: IntArray
    order: RowOrder
    start_indices: IntArray
    sampling: SamplingInfo | None

    def bridge_gaps(self, step: float, settling_step_count: float) -> Self:
        """Join recordings across each gap in which the model would not settle, as its state still matters."""
        if self.sampling is None or self.sampling.is_batched:
            return self
        gap_rows, times = self.sampling.gap_rows, self.sampling.elapsed_times
        step_counts = (times[gap_rows] - times[gap_rows - 1]) / step
        max_step_count = np.clip(settling_step_count, GAP_STEP_RATIO, _MAX_BRIDGED_STEP_COUNT)
        bridged_rows = gap_rows[(step_counts > 0) & (step_counts <= max_step_count)]
        return replace(self, start_indices=np.setdiff1d(self.start_indices, bridged_rows))

    def create_identity_resamplers(self) -> list[Resampler]:
        """Return a resampler for each recording that makes each row one step."""
        lengths = np.diff(np.r_[0, self.start_indices, len(self.order.rows)])
        return [Resampler.from_positions(np.arange(length, dtype=float)) for length in lengths]

    def create_resamplers(self, step: float, trusts_timestamps: bool) -> list[Resampler]:
        """Return a resampler for each recording, to steps of `step` in the unit of the time column.

        Unless `trusts_timestamps`, rows that are one step apart except for jitter are left unchanged.
        """
        sampling = self.sampling
        assert sampling is not None
        recordings = np.split(sampling.elapsed_times, self.start_indices)
        max_backward_jump = GAP_STEP_RATIO * sampling.period
        if any(np.max(np.maximum.accumulate(times) - times) > max_backward_jump for times in recordings):
            if not trusts_timestamps and is_same_period(sampling.period, step):
                return self.create_identity_resamplers()
            raise InputError(
                f"{self.path}: time often jumps backward; "
                "to resample, identify the recordings with --sequence"
            )
        check_limit(self.path, "rows", int(sum(np.ptp(times) for times in recordings) / step))
        return [
            Resampler.from_positions(
                compute_row_positions(times, sampling.period, step)
                if trusts_timestamps
                else _locate_rows(times, sampling, step)
            )
            for times in recordings
        ]

    def create_row_map(self, resamplers: list[Resampler]) -> RowMap:
        """Return the map from the steps of `resamplers` to the file's rows."""
        offsets = np.cumsum([0, *(resampler.step_count for resampler in resamplers)])
        positions = [
            offset + resampler.positions.round(6).clip(0, resampler.step_count - 1)
            for offset, resampler in zip(offsets, resamplers, strict=False)
        ]
        rate = self.sampling.sample_rate if self.sampling else None
        step_positions = np.concatenate(positions)[self.order.ranks]
        return RowMap(self.path, self.line_numbers, step_positions, int(offsets[-1]), rate)

    def create_step_map(self, resamplers: list[Resampler], step_rate_hz: float | None) -> RowMap:
        """Return a map that keeps one row per step, each with the line of its nearest row."""
        recordings = zip(np.split(self.order.rows, self.start_indices), resamplers, strict=True)
        rows = np.concatenate([rows[resampler.nearest_rows] for rows, resampler in recordings])
        return RowMap(
            self.path, self.line_numbers[rows], np.arange(len(rows), dtype=float), len(rows), step_rate_hz
        )


def _locate_rows(times: FloatArray, sampling: SamplingInfo, step: float) -> FloatArray:
    """Return the time of each row of one recording, in steps: integers wherever jitter explains the rest."""
    row_indices, steps, duration = np.arange(len(times), dtype=float), np.diff(times), times[-1] - times[0]
    if not len(steps):
        return row_indices
    tolerance = max(
        RATE_TOLERANCE * duration, 0.75 * step if sampling.is_uniform else 1.5 * sampling.resolution
    )
    has_same_period = is_same_period(sampling.period, step)
    if sampling.is_uniform and has_same_period:
        grid_step: float | None = sampling.period
    else:
        has_one_row_per_step = abs(duration - len(steps) * step) <= tolerance
        if has_one_row_per_step and (sampling.is_batched or has_bounded_drift(steps)):
            return row_indices
        grid_step = sampling.grid_step
    if grid_step and is_same_period(grid_step, step):
        positions = row_indices + np.r_[0, np.cumsum(count_dropped_rows(steps, grid_step))]
        if abs(duration - positions[-1] * step) <= tolerance:
            return np.asarray(positions)
    if sampling.is_batched:
        # A coarse clock does not show the time within its first and last ticks.
        has_log_period = abs(duration - len(steps) * sampling.period) <= sampling.resolution
        period = sampling.period if has_log_period else max(duration, 0) / len(steps)
        return np.asarray(row_indices * (period / step))
    return compute_row_positions(times, sampling.period, step)
