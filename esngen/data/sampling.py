"""Estimation of a log's sample period, and detection of gaps in its timestamps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.data.clock_jitter import (
    count_dropped_rows,
    estimate_resolution,
    find_grid_step,
    has_bounded_drift,
)
from esngen.data.timestamps import Timestamps

GAP_STEP_RATIO = 10  # a gap exceeds this many typical steps; a shorter step is jitter or dropped rows
# Jumps that exceed both limits are a property of the logger, such as burst transfers, and are not gaps.
_MAX_GAP_COUNT, _MIN_ROWS_PER_GAP = 3, 100
_WRAPAROUND_PERIODS = (2**16, 86400, 2**32)


@dataclass(frozen=True)
class SamplingInfo:
    """The timing of a log's rows. `elapsed_times` and `period` are in the unit of the time column.

    Attributes:
        timestamps: The source of the estimates.
        elapsed_times: Since the first row, corrected for wraparound and outliers, shape (row_count,).
        period: The sample period: the mean step, excluding gaps and dropped rows.
        mean_step: Excluding gaps only.
        is_uniform: Whether the rows lie on a uniform grid, except for jitter and dropped rows.
        is_batched: Whether only the timestamps are irregular, because of bursts, jitter or a coarse clock.
        grid_step: The step of which nearly all others are multiples, if there is one.
        resolution: The typical uncertainty of a timestamp, unless `is_uniform`.
        dropped_row_count: The estimated number of missing rows outside gaps; 0 unless `is_uniform`.
        gap_rows: Indices of the rows that follow a gap or a clock reset.
        ignored_gap_count: The number of jumps that were too frequent to be treated as gaps.
    """

    timestamps: Timestamps
    elapsed_times: FloatArray
    period: float
    mean_step: float
    is_uniform: bool
    is_batched: bool
    grid_step: float | None
    resolution: float
    dropped_row_count: int
    gap_rows: IntArray
    ignored_gap_count: int

    @classmethod
    def from_timestamps(cls, timestamps: Timestamps, start_indices: IntArray) -> Self | None:
        """Return None unless time increases. Steps into the recordings at `start_indices` are ignored."""
        valid_rows = np.flatnonzero(~np.isnan(timestamps.values))
        steps = np.zeros(len(timestamps.values) - 1)
        steps[valid_rows[1:] - 1] = np.diff(timestamps.values[valid_rows])
        steps[start_indices - 1] = 0
        if (steps > 0).sum() <= (steps < 0).sum():
            return None
        # Zero steps come from a low-resolution clock. The upper quartile tolerates random sample times.
        median_step, upper_quartile_step = np.quantile(steps[steps > 0], [0.5, 0.75], method="lower")
        _unwrap_steps(steps, median_step, float(np.ptp(timestamps.values[valid_rows])))
        _smooth_outlier_steps(steps, median_step)
        is_gap = is_jump = np.abs(steps) > GAP_STEP_RATIO * upper_quartile_step
        while is_gap.sum() > max(_MAX_GAP_COUNT, len(steps) / _MIN_ROWS_PER_GAP):
            is_gap = np.abs(steps) > GAP_STEP_RATIO * np.quantile(np.abs(steps[is_gap]), 0.5, method="lower")
        ignored_gap_count = int((is_jump & ~is_gap).sum())

        inner_steps = np.delete(steps, np.r_[start_indices - 1, np.flatnonzero(is_gap)])
        is_typical = np.abs(inner_steps - median_step) < median_step / 2
        is_uniform = bool(is_typical.sum() >= 0.8 * len(inner_steps) and not ignored_gap_count)
        forward_steps = inner_steps[inner_steps >= -GAP_STEP_RATIO * median_step]
        period = float((inner_steps[is_typical] if is_uniform else forward_steps).mean())
        if not period > 0:
            return None
        mean_step, grid_step = float(forward_steps.mean()), find_grid_step(forward_steps)
        is_batched = False
        if not is_uniform:
            is_bounded = has_bounded_drift(forward_steps)
            if (
                grid_step
                and len(forward_steps) == len(inner_steps)
                and _has_dropped_rows(forward_steps, grid_step, is_bounded)
            ):
                is_uniform, period = True, grid_step
            else:
                is_batched = is_bounded or ignored_gap_count > 0
        resolution = estimate_resolution(forward_steps)
        ticks = np.flatnonzero(forward_steps >= resolution / 2)
        if is_batched and len(ticks) > 2 and forward_steps[ticks[0] : ticks[-1]].sum() > 0:
            period = float(forward_steps[ticks[0] : ticks[-1]].mean())  # only whole ticks or bursts
        dropped_row_count = int(count_dropped_rows(forward_steps, period).sum()) if is_uniform else 0
        # Asymmetric jitter biases the mean of the typical steps, but not the total.
        unbiased_period = float(forward_steps.sum()) / (len(forward_steps) + dropped_row_count)
        return cls(
            timestamps,
            elapsed_times=np.r_[0, np.cumsum(steps)],
            period=unbiased_period
            if is_uniform and 0.005 < abs(unbiased_period / period - 1) < 0.1
            else period,
            mean_step=mean_step,
            is_uniform=is_uniform,
            is_batched=is_batched,
            grid_step=grid_step,
            resolution=resolution,
            dropped_row_count=dropped_row_count,
            gap_rows=np.flatnonzero(is_gap) + 1,
            ignored_gap_count=ignored_gap_count,
        )

    @property
    def sample_rate(self) -> float | None:
        """In hertz; None if the unit of the time column is unknown."""
        unit_seconds = self.timestamps.unit_seconds
        return 1 / (self.period * unit_seconds) if unit_seconds else None

    def format_duration(self, duration: float) -> str:
        """Format a `duration` that is in the unit of the time column: in seconds, if that unit is known."""
        unit_seconds = self.timestamps.unit_seconds
        return f"{duration * unit_seconds:.5g} s" if unit_seconds else f"{duration:.5g}"

    def describe_rate(self) -> str:
        """Return the sample rate, its source column and any irregularity as one line."""
        if self.sample_rate:
            text = f"sampled at {self.sample_rate:.5g} Hz (period {1 / self.sample_rate:.5g} s)"
        else:
            text = f"sampled with period {self.period:.5g} ({1 / self.period:.5g} Hz if the unit is seconds)"
        if self.timestamps.column:
            text += f", from column {quote(self.timestamps.column.name)}"
        if not self.is_uniform:
            return f"{text}; the steps are non-uniform"
        if self.dropped_row_count:
            count_text = format_count(self.dropped_row_count, "dropped row")
            return f"{text}; it has about {count_text}"
        return text

    def describe_gaps(self, line_numbers: IntArray) -> list[str]:
        """Return diagnostics on the gaps, given the line number of each row."""
        diagnostics = []
        if len(self.gap_rows) and (column := self.timestamps.column):
            lines = format_truncated_list([f"line {line}" for line in line_numbers[self.gap_rows[:4]]])
            if self.timestamps.is_confirmed_clock:
                hint = "a new recording starts after each, unless you pass --time none"
            else:
                hint = f"if it is a time column, --time {column.position} splits the log there"
            count_text = format_count(len(self.gap_rows), "gap")
            diagnostics.append(f"column {quote(column.name)} has {count_text}, before {lines}; {hint}")
        if self.ignored_gap_count and not self.is_uniform:
            diagnostics.append(
                f"time jumps {self.ignored_gap_count} times, too often to split the log at each jump; "
                "--sequence can identify the recordings"
            )
        return diagnostics


def _has_dropped_rows(steps: FloatArray, grid_step: float, has_bounded_drift: bool) -> bool:
    """Bursts and a coarse clock also give multiples of one step, but they do not drift."""
    mean_multiple = steps.mean() / grid_step
    if has_bounded_drift:
        return bool(steps.max() > 2.5 * grid_step and mean_multiple < 2.5)
    return bool(mean_multiple < GAP_STEP_RATIO / 2)


def _is_regular_step(steps: FloatArray, median_step: float) -> BoolArray:
    return (steps >= 0) & (steps <= GAP_STEP_RATIO * median_step)


def _unwrap_steps(steps: FloatArray, median_step: float, timestamp_range: float) -> None:
    """Correct, in place, the negative steps at which a clock wraps around to zero."""
    for period in _WRAPAROUND_PERIODS:
        if timestamp_range < period and period > 2 * GAP_STEP_RATIO * median_step:
            steps[(steps < 0) & _is_regular_step(steps + period, median_step)] += period


def _smooth_outlier_steps(steps: FloatArray, median_step: float) -> None:
    """Average, in place, the two steps around each isolated corrupt timestamp."""
    is_jump = np.abs(steps[:-1]) > GAP_STEP_RATIO * median_step
    outliers = np.flatnonzero(is_jump & _is_regular_step(steps[:-1] + steps[1:], median_step))
    steps[outliers] = steps[outliers + 1] = (steps[outliers] + steps[outliers + 1]) / 2
