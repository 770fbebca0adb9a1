"""Resampling of a recording to a uniform time step."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.data.sampling import SamplingInfo
from esngen.data.timestamps import parse_time_unit

_HERTZ_PER_UNIT = {"hz": 1, "khz": 1e3}


def parse_step(text: str, sampling: SamplingInfo) -> float:
    """Parse a rate or a step given to --resample, and return the step in the unit of the time column.

    If that unit is unknown, a bare number is in that unit, and any other value assumes that it is seconds.
    """
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(\w*)\s*", text.casefold())
    if match and 0 < (number := float(match[1])) < np.inf:
        unit, column_unit_seconds = match[2], sampling.timestamps.unit_seconds
        if not unit and not column_unit_seconds:
            return number
        if hertz := _HERTZ_PER_UNIT.get(unit):
            return 1 / (number * hertz) / (column_unit_seconds or 1)
        if seconds := parse_time_unit(unit):
            return number * seconds / (column_unit_seconds or 1)
    raise InputError(f"--resample takes a rate such as 100Hz, a step such as 10ms, or auto; not {text!r}")


def compute_row_positions(elapsed_times: FloatArray, period: float, step: float) -> FloatArray:
    """Return each row's time in steps. The source's `period` and `step` have the unit of `elapsed_times`."""
    row_count = len(elapsed_times)
    # Rows with equal timestamps are spaced uniformly up to the next timestamp.
    monotonic_times = np.maximum.accumulate(elapsed_times) - elapsed_times[0]
    distinct_times, start_indices = np.unique(monotonic_times, return_index=True)
    end_time = distinct_times[-1] + (row_count - start_indices[-1]) * period
    times = np.interp(np.arange(row_count), np.r_[start_indices, row_count], np.r_[distinct_times, end_time])
    return np.asarray(times / step)


@dataclass(frozen=True)
class Resampler:
    """Maps the rows of one recording to a uniform grid that starts at its first row.

    Attributes:
        positions: The time of each source row in grid steps, shape (source_row_count,).
        nearest_rows: The index of the source row nearest to each grid point, shape (grid_row_count,).
    """

    positions: FloatArray
    nearest_rows: IntArray

    @classmethod
    def from_positions(cls, positions: FloatArray) -> Self:
        """`positions` must start at 0 and must not decrease."""
        grid = np.arange(int(positions[-1] + 1e-6) + 1)
        return cls(positions, np.rint(np.interp(grid, positions, np.arange(len(positions)))).astype(np.int64))

    @property
    def step_count(self) -> int:
        return len(self.nearest_rows)

    @property
    def is_identity(self) -> bool:
        """Whether each row is exactly one step."""
        return np.array_equal(self.positions, np.arange(self.step_count))

    def find_filled_steps(self) -> BoolArray:
        """Return, for each grid point, whether no row is within half a step of it."""
        return ~np.isin(np.arange(self.step_count), np.rint(self.positions).astype(int))

    def resample_matrix(self, matrix: FloatArray) -> FloatArray:
        """Resample each column, from shape (source_row_count, n) to (grid_row_count, n).

        The rows within half a step of a grid point are averaged, which limits aliasing, and the means are
        interpolated linearly. A grid point is NaN if it has no such value and its nearest row is NaN.
        """
        if self.is_identity:
            return matrix
        grid = np.arange(self.step_count)
        resampled = np.full((len(grid), matrix.shape[1]), np.nan)
        for column_index, values in enumerate(matrix.T):
            is_valid = ~np.isnan(values)
            if not is_valid.any():
                continue
            positions = self.positions[is_valid]
            bins, bin_indices, counts = np.unique(np.rint(positions), return_inverse=True, return_counts=True)
            mean_positions = np.bincount(bin_indices, positions) / counts
            mean_values = np.bincount(bin_indices, values[is_valid]) / counts
            has_value = is_valid[self.nearest_rows] | np.isin(grid, bins)
            resampled[has_value, column_index] = np.interp(grid[has_value], mean_positions, mean_values)
        return resampled
