"""The order in which a log's rows are used: grouped by recording, and oldest first."""

from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.data.sampling import GAP_STEP_RATIO

_SHUFFLED_STEP_FRACTION, _MIN_SHUFFLED_ROW_COUNT = 0.4, 20  # half the steps of a random order go backward
_MAX_DUPLICATE_FRACTION = 0.25


class RowOrder(NamedTuple):
    """A permutation of a log's rows that may omit duplicates.

    Attributes:
        rows: The file's index of each row in use, shape (used_row_count,).
        ranks: For each row of the file, its index in `rows`, or that of the row it duplicates.
    """

    rows: IntArray
    ranks: IntArray

    @classmethod
    def from_permutation(cls, rows: IntArray) -> Self:
        return cls(rows, np.argsort(rows, kind="stable"))

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.rows, np.arange(len(self.ranks)))


def sort_by_time(
    order: RowOrder, times: FloatArray, start_indices: IntArray, signals: list[FloatArray]
) -> tuple[RowOrder, IntArray]:
    """Return `order` with each recording oldest first, and the new `start_indices`.

    `times` and each column of `signals` are in file order. Rows keep their order where the clock, and not
    the rows, went backward: at a restart, a wraparound or a correction.
    """
    recordings = np.split(order.rows, start_indices)
    steps = np.concatenate([np.diff(times[rows][~np.isnan(times[rows])]) for rows in recordings])
    if (steps > 0).all():
        return order, start_indices
    is_newest_first = (steps < 0).sum() > 4 * (steps > 0).sum()
    sorted_recordings, ranks, row_count = [], np.empty_like(order.ranks), 0
    for rows in recordings:
        directed_rows = rows[::-1] if is_newest_first else rows
        recording_order = _sort_recording(directed_rows, times, signals)
        ranks[directed_rows] = row_count + recording_order.ranks
        sorted_recordings.append(directed_rows[recording_order.rows])
        row_count += len(recording_order.rows)
    new_start_indices = np.cumsum([len(rows) for rows in sorted_recordings[:-1]], dtype=np.int64)
    return RowOrder(np.concatenate(sorted_recordings), ranks), new_start_indices


def _sort_recording(rows: IntArray, file_times: FloatArray, signals: list[FloatArray]) -> RowOrder:
    times, identity = file_times[rows], RowOrder(np.arange(len(rows)), np.arange(len(rows)))
    distinct_times, first_indices, ranks = np.unique(times, return_index=True, return_inverse=True)
    duplicate_count = len(rows) - len(distinct_times)
    if (
        len(distinct_times) < 3
        or np.isnan(times).any()
        or duplicate_count > _MAX_DUPLICATE_FRACTION * len(rows)
    ):
        return identity
    if duplicate_count and not all(
        np.array_equal(values[rows], values[rows[first_indices[ranks]]], equal_nan=True) for values in signals
    ):
        return identity
    steps, sorted_steps = np.diff(times), np.diff(distinct_times)
    period, backward_count = np.median(sorted_steps), (steps < 0).sum()
    is_shuffled = len(rows) >= _MIN_SHUFFLED_ROW_COUNT and backward_count > _SHUFFLED_STEP_FRACTION * len(
        rows
    )
    is_regular = period / 2 < sorted_steps.min() and sorted_steps.max() <= GAP_STEP_RATIO * period
    may_wrap = backward_count == 1 and not duplicate_count and steps.min() < -GAP_STEP_RATIO * period
    return RowOrder(first_indices, ranks) if is_shuffled or (is_regular and not may_wrap) else identity
