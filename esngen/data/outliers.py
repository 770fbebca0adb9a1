"""Detection of glitches, such as -999, -127 or 65535, in training data.

A glitch stands apart from the rest of its column (outlier_candidates.py), and has neither an effect on the
targets nor a cause in the inputs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.data.outlier_candidates import AMBIGUOUS_CODES, ERROR_CODES, find_candidates

# Real spikes vary in height, whereas glitches repeat. A group with more distinct values needs a wider gap,
# and a much wider one if it is large, or if no other column can show that it is real.
_MAX_DISTINCT_VALUE_COUNT = 5
_LARGE_GROUP_ROW_COUNT, _LARGE_GROUP_FRACTION = 20, 0.01
_MIN_VARIED_GAP_RATIO, _MIN_UNCHECKED_GAP_RATIO = 10, 1000

_MAX_LAGS = (4, 32)  # rows between a cause and its effect; the short one suits short logs
_MAX_DEAD_TIME_LAG, _MIN_DEAD_TIME_EVENT_COUNT = 256, 3  # so many lags need several events
_MAX_BASELINE_CORRELATION = 0.2  # of consecutive samples, in a column that is only noise between its events
_MIN_CODE_EVENT_COUNT = 3  # a response to fewer error codes is more likely a coincidence
_MAX_EVENT_COUNT = 50
_RESAMPLE_COUNT = 200
_MIN_RESPONSE_RATIO = 2.0  # to the largest response at random rows


class OutlierMasks(NamedTuple):
    """For each recording, a mask with the shape of its inputs or targets. True marks a glitch."""

    inputs: list[BoolArray]
    targets: list[BoolArray]


@np.errstate(over="ignore", invalid="ignore")  # a corrupt value may be near the largest float
def find_outliers(
    inputs: Sequence[FloatArray],
    targets: Sequence[FloatArray],
    valid_input_ranges: Mapping[int, tuple[float, float]] | None = None,
) -> OutlierMasks:
    """Find the glitches in recordings that were neither forward-filled nor resampled.

    Args:
        inputs: For each recording, shape (rows, inputs). NaN marks a missing value.
        targets: For each recording, shape (rows, targets); or empty. A column may equal an input.
        valid_input_ranges: (low, high) by input index. Within it, only a known code can be a glitch.
    """
    if not inputs:
        return OutlierMasks([], [])
    lengths = [len(matrix) for matrix in inputs]
    recording_indices = np.repeat(np.arange(len(lengths)), lengths)
    input_columns = [_Signal(values, recording_indices) for values in _split_columns(inputs)]
    # A forecaster's target shares the object of its input, and is no evidence for it.
    target_columns = [
        next((column for column in input_columns if column.has_values(values)), None)
        or _Signal(values, recording_indices)
        for values in _split_columns(targets)
    ]
    for index, column in enumerate(input_columns):
        others = [other for other in target_columns if other is not column]
        column.confirm_glitches(others, is_input=True, valid_range=(valid_input_ranges or {}).get(index))
    for column in target_columns:
        if column not in input_columns:
            column.confirm_glitches(input_columns, is_input=False)

    def split_masks(columns: list[_Signal]) -> list[BoolArray]:
        masks = np.array([column.is_glitch for column in columns], bool).reshape(len(columns), sum(lengths))
        return np.split(masks.T, np.cumsum(lengths)[:-1])

    return OutlierMasks(split_masks(input_columns), split_masks(target_columns) if targets else [])


def _split_columns(recordings: Sequence[FloatArray]) -> list[FloatArray]:
    return list(np.ascontiguousarray(np.concatenate(recordings).T, np.float64)) if recordings else []


def _interpolate_missing(values: FloatArray) -> FloatArray:
    rows = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), rows, values[rows]) if len(rows) else np.zeros_like(values)


class _Signal:
    """One column over all recordings. Its arrays have shape (rows,)."""

    def __init__(self, values: FloatArray, recording_indices: IntArray) -> None:
        self.values, self.recording_indices = values, recording_indices
        self.has_predecessor = np.diff(recording_indices, prepend=-1) == 0
        self.candidates = find_candidates(values, recording_indices)
        self.is_glitch = np.zeros(len(values), bool)

    def has_values(self, values: FloatArray) -> bool:
        return self.values.tobytes() == values.tobytes()

    def confirm_glitches(
        self, others: list["_Signal"], is_input: bool, valid_range: tuple[float, float] | None = None
    ) -> None:
        """Set `is_glitch` for the candidates that have no effect on, or no cause in, any of `others`."""
        large_row_count = max(_LARGE_GROUP_ROW_COUNT, _LARGE_GROUP_FRACTION * len(self.values))
        for candidate in self.candidates:
            rows, levels = candidate.rows, np.unique(self.values[candidate.rows])
            is_checkable = bool(others) and len(rows) < large_row_count
            is_checkable &= is_input or not self._is_noise_without(rows)  # then the events are the signal
            min_varied_ratio = _MIN_VARIED_GAP_RATIO if is_checkable else _MIN_UNCHECKED_GAP_RATIO
            if len(levels) > _MAX_DISTINCT_VALUE_COUNT and candidate.gap_ratio < min_varied_ratio:
                continue
            onsets = rows[(np.diff(rows, prepend=-2) > 1) & self.has_predecessor[rows]]
            # An actuator can be pulsed to 65535, but no plant responds with exactly that value.
            is_certain = levels[0] in ERROR_CODES and not (
                is_input and (len(onsets) >= _MIN_CODE_EVENT_COUNT or self._is_constant_without(rows))
            )
            references = (
                other._mask_suspects(levels, candidate.is_code) if is_input else other._mask_glitches()
                for other in ([] if is_certain or not len(onsets) else others)
            )
            may_have_dead_time = len(onsets) >= _MIN_DEAD_TIME_EVENT_COUNT and not candidate.is_code
            if any(
                self._is_related(onsets, reference, is_input, max_lag)
                for reference in map(_interpolate_missing, references)
                for max_lag in _MAX_LAGS + (_MAX_DEAD_TIME_LAG,) * may_have_dead_time
            ):
                continue
            if valid_range:
                values = self.values[rows]
                rows = rows[
                    (values != values.clip(*valid_range)) | np.isin(values, ERROR_CODES + AMBIGUOUS_CODES)
                ]
            self.is_glitch[rows] = True

    def _is_constant_without(self, rows: IntArray) -> bool:
        others = np.delete(self.values, rows)
        return bool(np.nanmin(others) == np.nanmax(others))

    def _is_noise_without(self, rows: IntArray) -> bool:
        others = _interpolate_missing(np.delete(self.values, rows))
        others -= others.mean()
        return bool(abs(others[1:] @ others[:-1]) <= _MAX_BASELINE_CORRELATION * (others @ others))

    def _mask_glitches(self) -> FloatArray:
        return np.where(self.is_glitch, np.nan, self.values)

    def _mask_suspects(self, input_levels: FloatArray, is_input_code: bool) -> FloatArray:
        """Return a target's values, with NaN where it may have failed with an input instead of responding."""
        values = self.values.copy()
        for rows, is_code, _ in self.candidates:
            levels = np.unique(values[rows])
            is_suspect = is_code or is_input_code or len(levels) < len(rows) or levels[0] in input_levels
            if is_suspect and len(levels) <= _MAX_DISTINCT_VALUE_COUNT:
                values[rows] = np.nan
        return values

    def _is_related(self, onsets: IntArray, reference: FloatArray, is_input: bool, max_lag: int) -> bool:
        """Whether `reference` changes more after an input's `onsets`, or before a target's, than elsewhere.

        This is a Monte Carlo test of the event-triggered median, at each lag up to `max_lag`.
        """
        recordings, rng, last_row = self.recording_indices, np.random.default_rng(0), len(reference) - 1
        is_background = self.has_predecessor.copy()
        is_background[(onsets[:, None] + np.arange(-max_lag - 1, max_lag + 2)).clip(0, last_row)] = False
        # Frequent events leave no background, but then a random row rarely has the lag of their response.
        pool = np.flatnonzero(is_background if is_background.mean() > 1 / 3 else self.has_predecessor)
        onsets, lags = rng.permutation(onsets)[:_MAX_EVENT_COUNT], np.arange(max_lag + 1)
        directions = np.sign(np.nan_to_num(self.values[onsets] - self.values[onsets - 1]))[:, None]
        starts = np.vstack([onsets, rng.choice(pool, (_RESAMPLE_COUNT, len(onsets)))])[:, :, None]
        before, after = (starts - 1, starts + lags) if is_input else (starts - lags - 1, starts - lags)
        before, after = before.clip(0), after.clip(0, last_row)
        changes = (reference[after] - reference[before]) * (recordings[after] == recordings[before])
        for samples in (directions * changes, np.abs(changes)):  # (1 + resamples, events, lags)
            statistic = np.abs(np.median(samples, axis=1))
            excess = statistic - np.median(statistic[1:], axis=0)
            # In a quantized reference the median is 0 at almost any rows, so the mean sets a floor.
            floor = samples[1:].mean(axis=1).std(axis=0)
            limits = np.maximum(excess[1:].max(axis=0), floor)
            if np.any(excess[0] > _MIN_RESPONSE_RATIO * (limits if is_input else limits.max())):
                return True
        return False
