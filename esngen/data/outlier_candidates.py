"""Finds the samples of one column that look like glitches. outliers.py checks them against other columns."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray

# What loggers and drivers write for a failed reading. These need less evidence than an arbitrary value.
ERROR_CODES = (
    *(-99, -99.9, -999, -999.25, -999.9, -9999, -99999, 999, 999.9, 9999, 99999, -127, -196.6),
    *(-(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1, 2**32 - 1),
)
AMBIGUOUS_CODES = (85, 0)  # a DS18B20's power-on value and a dropout, but also ordinary values

_MIN_SAMPLE_COUNT = 10
_MAX_GLITCH_FRACTION = 0.3
_MAX_RUN_LENGTH = 20  # a longer run is a level of the signal
_MAX_EDGE_RUN_LENGTH = 3  # at either end of a recording, where a run cannot be told from a step
_MIN_CODE_GAP, _MIN_LONG_CODE_GAP = 0.5, 2.0  # from the other values, as multiples of their span
_MIN_GAP_RATIO = 6.0  # of the smallest glitch to the largest other deviation or jump
_MIN_CODE_JUMP_RATIO = 4.0  # the same, for the jumps to a code
_MIN_SPIKE_HEIGHT = 0.25  # as a fraction of the column's span; a smaller spike does no harm
_MIN_RESOLUTION_COUNT = 10  # a gap of fewer quantization steps is ordinary in a quantized column
_TAIL_SAMPLE_COUNT = 50
_MAX_GAP_PROBABILITY = 3e-4


class Candidate(NamedTuple):
    """A group of samples that are either all glitches or all real."""

    rows: IntArray  # ascending
    is_code: bool  # whether they hold one of the known codes
    gap_ratio: float  # how many times they exceed the largest other deviation or jump; infinite for a code


def find_candidates(values: FloatArray, recording_indices: IntArray) -> list[Candidate]:
    """Return disjoint groups of suspect rows. Both arguments have shape (rows,); NaN values are skipped."""
    candidates, is_remaining = [], np.isfinite(values)
    # One group can mask another, so the search restarts without each group that it finds.
    while len(rows := np.flatnonzero(is_remaining)) >= _MIN_SAMPLE_COUNT:
        column = _Column(values[rows], recording_indices[rows])
        found = next(chain(column.find_codes(), column.find_extremes(), column.find_spikes()), None)
        if found is None:
            break
        candidates.append(found._replace(rows=rows[found.rows]))
        is_remaining[candidates[-1].rows] = False
    return candidates


class _Runs(NamedTuple):
    """Maximal runs of consecutive samples within a recording. Each field has shape (runs,)."""

    first: IntArray
    last: IntArray
    is_at_edge: BoolArray

    @property
    def lengths(self) -> IntArray:
        return self.last - self.first + 1


class _Column:
    """The finite samples of a column, over all recordings."""

    def __init__(self, values: FloatArray, recording_indices: IntArray) -> None:
        self.values, self.sorted_values = values, np.sort(values)
        # Element i of these two describes the transition from sample i - 1 to sample i.
        self.is_boundary = np.r_[True, recording_indices[1:] != recording_indices[:-1], True]
        self.jumps = np.r_[0, np.abs(np.diff(values)), 0]
        self.jumps[self.is_boundary] = 0

    @cached_property
    def resolution(self) -> float:
        """The smallest difference between two distinct values."""
        spacings = np.diff(self.sorted_values)
        return float(spacings.min(where=spacings > 0, initial=np.inf))

    def find_codes(self) -> Iterator[Candidate]:
        """Yield each known code that is far from the other values, or that is reached by abnormal jumps."""
        error_codes = self._filter_present(ERROR_CODES)
        for code in error_codes + self._filter_present(AMBIGUOUS_CODES):
            is_excluded = np.isin(self.values, [code, *error_codes])
            if not is_excluded.all() and len(rows := self._find_code_rows(code, is_excluded)):
                yield Candidate(rows, True, np.inf)

    def find_extremes(self) -> Iterator[Candidate]:
        """Yield the outermost group of values that a gap separates from the rest."""
        median = self.sorted_values[len(self.values) // 2]
        deviations = np.abs(self.values - median)
        for gap in _find_gaps(deviations):
            if gap.lower == 0:  # any pulse has an infinite ratio, so it is compared with the constant level
                is_significant = gap.upper > _MIN_RESOLUTION_COUNT * abs(median) > 0
                is_significant |= median != 0 and bool(self._filter_present(ERROR_CODES))
                gap = gap._replace(lower=abs(median))
            else:
                is_significant = self._is_significant(gap, deviations >= gap.upper)
            if is_significant:
                yield from self._select_isolated(deviations >= gap.upper, gap)
                return

    def find_spikes(self) -> Iterator[Candidate]:
        """Yield excursions, of any level, whose jumps far exceed every other jump in the column."""
        for gap in _find_gaps(self.jumps):
            if gap.lower == 0 or gap.upper < _MIN_SPIKE_HEIGHT * np.ptp(self.sorted_values):
                return
            # A sample is a spike if abnormal jumps enclose its short segment on the same side.
            is_abnormal = self.jumps >= gap.upper
            edges = np.flatnonzero(is_abnormal | self.is_boundary)
            directions = np.r_[0, np.sign(np.diff(self.values)), 0][edges] * is_abnormal[edges]
            lengths, products = np.diff(edges), directions[:-1] * directions[1:]
            is_spike = (products < 0) & (lengths <= _MAX_RUN_LENGTH)
            is_spike |= (products == 0) & (lengths == 1) & (directions[:-1] != directions[1:])
            mask = np.repeat(is_spike, lengths)
            # An abnormal jump that bounds no spike is a step, which shows that the signal can jump that far.
            if np.array_equal((np.diff(np.r_[False, mask, False]) & ~self.is_boundary), is_abnormal) and (
                self._is_significant(gap, mask)
            ):
                yield from self._select_isolated(mask, gap)
                return

    def _filter_present(self, codes: tuple[float, ...]) -> list[float]:
        indices = np.searchsorted(self.sorted_values, codes).clip(max=len(self.values) - 1)
        return [code for code, value in zip(codes, self.sorted_values[indices], strict=True) if code == value]

    def _find_code_rows(self, code: float, is_excluded: BoolArray) -> IntArray:
        """Return the rows at which `code` is a glitch, judged by the samples that are not excluded."""
        others, mask = self.values[~is_excluded], self.values == code
        low, high, runs = others.min(), others.max(), self._find_runs(mask)
        gap, span, is_error_code = max(low - code, code - high), high - low, code in ERROR_CODES
        min_gap = _MIN_RESOLUTION_COUNT * self.resolution
        if is_error_code and gap >= max(_MIN_LONG_CODE_GAP * span, min_gap) and span > 0:
            return np.flatnonzero(mask)
        if span == 0:  # with 0 as one of two levels, this is an on/off signal
            is_abrupt = np.full(len(runs.first), is_error_code or (code != 0 and low != 0))
        elif gap >= _MIN_CODE_GAP * span and (is_error_code or gap >= min_gap):
            is_abrupt = np.ones(len(runs.first), bool)
        else:
            max_jump = self.jumps[1:-1][~(is_excluded[1:] | is_excluded[:-1])].max(initial=0)
            bounds = self.jumps[[runs.first, runs.last + 1]]
            run_jumps = np.where(runs.is_at_edge, bounds.max(axis=0), bounds.min(axis=0))
            is_abrupt = (run_jumps >= max(_MIN_CODE_JUMP_RATIO * max_jump, min_gap)) & (max_jump > 0)
            is_abrupt &= ~runs.is_at_edge | (runs.lengths == 1) | (code != 0)  # a start from rest
        rows: IntArray = np.flatnonzero(mask)[np.repeat(is_abrupt, runs.lengths)]
        max_lengths = np.where(runs.is_at_edge & (code == 0), _MAX_EDGE_RUN_LENGTH, _MAX_RUN_LENGTH)
        is_isolated = not np.any(is_abrupt & (runs.lengths > max_lengths))
        return rows if is_isolated and len(rows) <= _MAX_GLITCH_FRACTION * len(mask) else rows[:0]

    def _find_runs(self, mask: BoolArray) -> _Runs:
        is_split = np.r_[True, mask[1:] != mask[:-1], True] | self.is_boundary
        first, last = np.flatnonzero(mask & is_split[:-1]), np.flatnonzero(mask & is_split[1:])
        return _Runs(first, last, self.is_boundary[first] | self.is_boundary[last + 1])

    def _is_significant(self, gap: "_Gap", mask: BoolArray) -> bool:
        """Whether neither quantization nor a heavy tail explains the gap below the samples in `mask`."""
        if gap.upper < _MIN_RESOLUTION_COUNT * self.resolution:
            return False
        # In a Pareto tail, the k-th log spacing times k is exponential with the mean that Hill's estimator
        # gives (Rényi's representation). Their ratio has this survival function.
        spacing = len(self._find_runs(mask).first) * np.log(gap.upper / gap.lower)
        log_excess = np.log(gap.tail / gap.tail[0]).sum()
        return bool(
            log_excess < 1e-9 or (1 + spacing / log_excess) ** (1 - len(gap.tail)) < _MAX_GAP_PROBABILITY
        )

    def _select_isolated(self, mask: BoolArray, gap: "_Gap") -> Iterator[Candidate]:
        """Yield `mask` if its runs are short, and repeat a value instead of varying as a real pulse does."""
        runs, change_counts = self._find_runs(mask), np.cumsum(self.jumps > 0)
        is_short = runs.lengths <= np.where(runs.is_at_edge, _MAX_EDGE_RUN_LENGTH, _MAX_RUN_LENGTH)
        is_constant = change_counts[runs.last] - change_counts[runs.first] <= 1
        is_constant |= np.isin(self.values[mask], ERROR_CODES).any()  # a run may mix several codes
        if np.all(is_short & is_constant) and mask.mean() <= _MAX_GLITCH_FRACTION:
            yield Candidate(np.flatnonzero(mask), False, gap.upper / gap.lower)


class _Gap(NamedTuple):
    """An empty interval between two consecutive scores."""

    lower: float
    upper: float
    tail: FloatArray  # the largest positive scores up to `lower`, ascending


def _find_gaps(scores: FloatArray) -> Iterator[_Gap]:
    """Yield the wide gaps among the largest of the nonnegative `scores`, from the top down."""
    scores = np.sort(scores)
    start = int((1 - _MAX_GLITCH_FRACTION) * len(scores)) - 1
    for index in start + np.flatnonzero(scores[start + 1 :] > _MIN_GAP_RATIO * scores[start:-1])[::-1]:
        tail = scores[index - min(_TAIL_SAMPLE_COUNT, index // 4) : index + 1]
        yield _Gap(scores[index], scores[index + 1], tail[tail > 0])
