"""Alignment of signals that each have their own timestamps to common rows.

Each function returns the times of the rows, and for each signal the index of its sample in each row, or -1.
The times of a signal must be finite and strictly increasing.
"""

from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.log_limits import check_shape

_REFERENCE_COUNT_RATIO = 0.8  # signals with this fraction of the most samples have about the highest rate
_MIN_PHASE_COHERENCE = 0.5  # the length of the mean phasor, above which a signal has a constant delay
_JITTER = 0.05  # in steps


def align_samples(path: Path, signal_times: list[FloatArray]) -> tuple[FloatArray, list[IntArray]]:
    """Give each sample of the fastest signal a row, and put every other sample in the nearest row.

    A sample that is more than half a step from every row gets its own. Each row's time is that of a sample.
    """
    reference = _select_reference(signal_times)
    step = get_median_step(reference)
    corrected_times = [times - _estimate_delay(times, reference, step) for times in signal_times]
    grid = row_times = reference
    for times, corrected in zip(signal_times, corrected_times, strict=True):
        check_shape(path, len(grid), len(signal_times))
        is_distant = np.abs(grid[_find_nearest(grid, corrected)] - corrected) > step * (0.5 + _JITTER)
        grid, row_times = np.r_[grid, corrected[is_distant]], np.r_[row_times, times[is_distant]]
        order = np.argsort(grid, kind="stable")
        grid, row_times = grid[order], row_times[order]
    check_shape(path, len(grid), len(signal_times))
    all_indices = []
    for corrected in corrected_times:
        rows, indices = _find_nearest(grid, corrected), np.full(len(grid), -1)
        order = np.argsort(-np.abs(grid[rows] - corrected), kind="stable")  # the nearest is assigned last
        indices[rows[order]] = order
        all_indices.append(indices)
    return row_times, all_indices


def hold_samples(path: Path, signal_times: list[FloatArray]) -> tuple[FloatArray, list[IntArray]]:
    """Sample signals that are recorded only when they change, at the median step of the fastest."""
    reference = _select_reference(signal_times)
    step = float(f"{get_median_step(reference):.3g}") or 1.0
    start, end = min(times[0] for times in signal_times), max(times[-1] for times in signal_times)
    first_row, last_row = np.floor((np.array([start, end]) - reference[0]) / step + 0.5)
    check_shape(path, int(last_row - first_row) + 1, len(signal_times))
    grid = reference[0] + step * np.arange(first_row, last_row + 1)
    return grid, [np.searchsorted(times, grid + step / 2) - 1 for times in signal_times]


def gather_cells(cells: ParsedColumn, indices: IntArray) -> ParsedColumn:
    """Return the cells at `indices`, with a missing value where an index is -1."""
    padded_cells = ParsedColumn(
        pl.concat([cells.raw_text, pl.Series([""])]), np.r_[cells.values, np.nan], np.r_[cells.is_text, False]
    )
    return padded_cells.select_rows(np.where(indices < 0, len(cells.values), indices))


def get_median_step(times: FloatArray) -> float:
    """Return the median difference of sorted `times`, or 0 if there are fewer than two."""
    return float(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else 0.0


def _select_reference(signal_times: list[FloatArray]) -> FloatArray:
    """Of the fastest signals, select the one that starts first."""
    min_count = _REFERENCE_COUNT_RATIO * max(map(len, signal_times))
    return min((times for times in signal_times if len(times) >= min_count), key=lambda times: times[0])


def _estimate_delay(times: FloatArray, reference: FloatArray, step: float) -> float:
    """Estimate the constant delay of a sensor that is polled after the reference, within one step.

    Without this correction, jitter moves samples that lie between two rows from one row to the other.
    """
    if not step:
        return 0.0
    offsets = (times - reference[_find_nearest(reference, times)]) / step
    phasor = np.exp(2j * np.pi * offsets).mean()
    if abs(phasor) < _MIN_PHASE_COHERENCE:
        return 0.0
    phase = float(np.angle(phasor)) / (2 * np.pi)
    is_late_in_cycle = phase < -_JITTER and 0 < times[0] - reference[0] < step
    return (phase + is_late_in_cycle) * step


def _find_nearest(grid: FloatArray, times: FloatArray) -> IntArray:
    return np.searchsorted(grid[:-1] + np.diff(grid) / 2, times)
