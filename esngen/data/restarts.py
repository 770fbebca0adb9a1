"""Detection of the repeated headers at which a logger restarted, or files were concatenated."""

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.readers.discontinuities import rank_jumps
from esngen.readers.table import Log

_MIN_JUMP_QUANTILE = 0.99


def find_restart_rows(log: Log, times: FloatArray | None) -> IntArray:
    """Return the rows that follow a repeated header and start a recording.

    `times` is the clock or the row counter in file order, shape (row_count,); None if the log has neither.
    """
    rows = np.unique(log.line_numbers.searchsorted(log.repeated_header_lines))
    rows = rows[(rows > 0) & (rows < log.row_count)]
    if not len(rows):
        return rows
    if times is not None:
        # A clock that restarts loses most of the previous block's duration. A smaller jump is an overlap.
        durations, jumps = times[rows - 1] - times[np.r_[0, rows[:-1]]], times[rows] - times[rows - 1]
        return np.compress(-np.sign(durations) * jumps > np.abs(durations) / 2, rows)
    # A capture may start and end inside the period of a header that is printed every few rows.
    first_length, *lengths, last_length = np.diff(np.r_[0, rows, log.row_count])
    if len(set(lengths)) != 1 or max(first_length, last_length) > lengths[0]:
        return rows
    if len(lengths) == 1 and first_length != lengths[0]:
        return rows
    # Concatenated files of equal length look periodic too, but their signals do not continue.
    quantiles = rank_jumps([column.cells.values for column in log.columns], rows)
    return rows if np.median(quantiles, axis=1).max() > _MIN_JUMP_QUANTILE else rows[:0]
