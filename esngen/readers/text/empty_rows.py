"""Interpretation of rows of only delimiters: a spreadsheet's separators, or samples with no values."""

import numpy as np

from esngen.common.arrays import IntArray
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.discontinuities import rank_jumps

_MIN_Z_SCORE = 4  # separators exceed it in 3 of 100,000 columns
_MIN_INDEX_STEP_RATIO = 10


def has_index_column(columns: list[ParsedColumn]) -> bool:
    """Whether a column may be a clock, a counter or a label. A failed sample would still have that cell."""
    for column in columns:
        later, earlier = column.values[1:], column.values[:-1]
        minority_count, majority_count = sorted([(later > earlier).sum(), (later < earlier).sum()])
        if column.is_text.all() or majority_count > _MIN_INDEX_STEP_RATIO * (minority_count + 1):
            return True
    return False


def are_missing_samples(columns: list[ParsedColumn], following_rows: IntArray) -> bool:
    """Whether a signal jumps more across the empty rows before `following_rows` than elsewhere.

    This is a rank-sum test. Evenly spaced rows are separators, which may coincide with an input's steps.
    """
    rows = np.unique(following_rows)
    if len(np.unique(np.diff(rows))) < 2:
        return False
    mean_quantiles = rank_jumps([column.values for column in columns], rows).mean(axis=1)
    return bool((mean_quantiles.max() - 0.5) * np.sqrt(12 * len(rows)) > _MIN_Z_SCORE)
