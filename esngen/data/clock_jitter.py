"""Tests that distinguish errors in a log's timestamps from irregularities in its sampling."""

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray

_CATCH_UP_ROW_COUNT = 16  # a delay that the next rows recover is latency, not a dropped row
_JITTER_SIGMAS = 4
_DRIFT_WINDOW_ROW_COUNT = 1000  # short enough that an oscillator's own drift is negligible


def count_dropped_rows(steps: FloatArray, period: float) -> IntArray:
    """Return the number of rows that are missing within each of the time `steps`."""
    excess = steps / period - 1
    jitter = excess[np.abs(excess) < 0.5]
    is_long = excess > max(0.5, _JITTER_SIGMAS * jitter.std() if len(jitter) else 0)
    if is_long.any():
        # A dropped row delays every later row; jitter delays only its own.
        delays = pl.Series(np.r_[0, np.cumsum(excess)])
        delays_before = delays.rolling_max(_CATCH_UP_ROW_COUNT, min_samples=1).to_numpy()[:-1]
        delays_after = delays.reverse().rolling_min(_CATCH_UP_ROW_COUNT, min_samples=1).to_numpy()[-2::-1]
        is_long &= delays_after - delays_before > 0.5
    return np.where(is_long, np.rint(excess), 0).astype(np.int64)


def find_grid_step(steps: FloatArray) -> float | None:
    """Return the shortest common step if nearly all `steps` are multiples of it, and otherwise None."""
    shortest = np.quantile(steps, 0.1, method="lower")
    if shortest <= 0:
        return None
    grid_step = float(steps[(steps > 0.75 * shortest) & (steps < 1.5 * shortest)].mean())
    multiples = steps / grid_step
    return grid_step if np.mean(np.abs(multiples - np.rint(multiples).clip(1)) < 0.2) >= 0.9 else None


def estimate_resolution(steps: FloatArray) -> float:
    """Return the median step weighted by its length: a coarse clock's tick, or the time between bursts."""
    lengths = np.sort(np.abs(steps))
    return float(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])


def has_bounded_drift(steps: FloatArray) -> bool:
    """Whether the timestamps stay near a uniform grid with a point per row, so only they are irregular."""
    max_drift, stride = 3 * estimate_resolution(steps), _DRIFT_WINDOW_ROW_COUNT // 2
    windows = (steps[start : start + 2 * stride] for start in range(0, max(1, len(steps) - stride), stride))
    return all(
        np.ptp(np.quantile(np.cumsum(window - window.mean()), [0.05, 0.95])) <= max_drift
        for window in windows
    )
