"""A measure of whether a log's signals continue across an interruption, such as an empty row."""

from collections.abc import Sequence

import numpy as np

from esngen.common.arrays import FloatArray, IntArray


@np.errstate(over="ignore", invalid="ignore")  # a corrupt value may be near the largest float
def rank_jumps(signals: Sequence[FloatArray], rows: IntArray) -> FloatArray:
    """Return the quantile of each signal's jump into each of `rows` among all its jumps.

    The result has shape (len(signals), len(rows)). Where a signal continues, it is uniform on [0, 1].
    `rows` must exclude 0. A jump from or to a missing value counts as 0.
    """
    quantiles = np.empty((len(signals), len(rows)))
    for index, values in enumerate(signals):
        jumps = np.nan_to_num(np.abs(np.diff(values)))
        sorted_jumps, selected = np.sort(jumps), jumps[rows - 1]
        ranks = sorted_jumps.searchsorted(selected, "left") + sorted_jumps.searchsorted(selected, "right")
        quantiles[index] = ranks / (2 * len(jumps))
    return quantiles
