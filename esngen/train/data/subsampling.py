"""Shortens a long log by decimation and windowing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft

from esngen.common.arrays import IntArray
from esngen.train.data.folds import assign_folds
from esngen.train.data.sequence_batch import SequenceBatch, compute_steps_since_start
from esngen.train.hyperparameters import HYPERPARAMETERS

_TUNING = HYPERPARAMETERS.subsampling

MIN_SUBSAMPLE_ROW_COUNT = _TUNING.min_row_count


class Subsampler:
    """Produces subsamples of one log at any length, all with the same folds.

    Attributes:
        batch: The whole log, with its folds assigned.
        max_decimation_factor: The largest factor at which the targets remain smooth.
        memory_length: Estimated number of rows over which the plant's state affects its outputs.
        finest_decimation_factor: That of the last training rounds; see `limit_resolution`.
    """

    def __init__(self, batch: SequenceBatch) -> None:
        self.max_decimation_factor = _find_max_decimation_factor(batch)
        self.memory_length = _estimate_memory_length(batch)
        self.finest_decimation_factor = 1
        block_length = max(_TUNING.min_block_length * self.max_decimation_factor, self.memory_length)
        self.batch = assign_folds(batch, block_length)

    def limit_resolution(self, row_count: int) -> None:
        """Decimate the finest subsamples until `row_count` rows span a slow plant's dynamics."""
        row_count = max(MIN_SUBSAMPLE_ROW_COUNT, int(_TUNING.slow_plant_row_fraction * row_count))
        span = min(len(self.batch), _TUNING.min_memory_periods * self.memory_length)
        self.finest_decimation_factor = min(self.max_decimation_factor, math.ceil(span / row_count))

    def get_subsample(self, row_count: int, *, full_rate: bool = False) -> SequenceBatch:
        """Return about `row_count` rows, or the whole log if shorter. `full_rate` disables decimation."""
        factor = 1 if full_rate else min(self.max_decimation_factor, math.ceil(len(self.batch) / row_count))
        return self._subsample(row_count, factor)

    def get_finest_subsample(self, row_count: int) -> SequenceBatch:
        return self._subsample(row_count, self.finest_decimation_factor)

    def _subsample(self, row_count: int, factor: int) -> SequenceBatch:
        batch, memory_length = decimate_batch(self.batch, factor), self.memory_length // factor
        windows = _select_windows(batch, row_count, memory_length, [None])
        folds = batch.selection_batch.nonempty_folds
        if windows.selection_batch.nonempty_folds == folds:
            return windows
        return _select_windows(batch, row_count, memory_length, folds)


def find_group_starts(batch: SequenceBatch, factor: int) -> IntArray:
    """Return the first row of each group of `factor` consecutive rows within a sequence."""
    return np.flatnonzero(compute_steps_since_start(batch.sequence_start_mask) % factor == 0)


def decimate_batch(batch: SequenceBatch, factor: int) -> SequenceBatch:
    """Average each group of `factor` consecutive rows within a sequence."""
    if factor == 1:
        return batch
    group_starts = find_group_starts(batch, factor)
    group_sizes = np.diff(group_starts, append=len(batch))[:, None]
    weight_sums = np.add.reduceat(batch.weights, group_starts)
    target_sums = np.add.reduceat(batch.targets_filled * batch.weights, group_starts)
    return replace(
        batch.select_rows(group_starts),
        inputs=np.add.reduceat(batch.inputs, group_starts) / group_sizes,
        targets=target_sums / np.where(weight_sums > 0, weight_sums, np.nan),
        weights=(weight_sums > 0).astype(float),
        decimation_factor=factor,
    )


def _select_windows(
    batch: SequenceBatch, row_count: int, memory_length: int, strata: Sequence[int | None]
) -> SequenceBatch:
    """Select windows of about `row_count` rows in all, more densely where the targets are known and vary.

    Each fold in `strata` gets equally many windows; None stands for the whole batch.
    """
    if len(batch) <= _TUNING.size_tolerance * row_count:
        return batch
    min_length = max(_TUNING.min_window_length, _TUNING.window_to_memory_ratio * memory_length)
    window_count = min(_TUNING.max_window_count, max(1, row_count // min_length))
    window_count = math.ceil(window_count / len(strata))
    length = row_count // (window_count * len(strata))
    max_washout = length // _TUNING.window_to_memory_ratio
    washout = min(memory_length, max_washout)

    deviations = np.abs(batch.targets - np.nanmedian(batch.targets, axis=0))
    variation = np.where(batch.loss_mask, deviations, 0).sum(axis=1)
    uniform_density = _TUNING.uniform_window_density * variation.mean() + 1e-9
    density, centers = variation + uniform_density * batch.loss_mask.any(axis=1), []
    selection_density = density * batch.selection_batch.loss_mask.any(axis=1)
    for fold in strata:
        cumulative_density = np.cumsum(
            density if fold is None else selection_density * (batch.fold_indices == fold)
        )
        quantiles = cumulative_density[-1] * np.arange(window_count) / window_count
        centers.append(np.searchsorted(cumulative_density, quantiles, side="right"))
    starts = np.clip(np.concatenate(centers) - washout, 0, len(batch) - length)
    # A window near the start of a sequence moves there, where the initial state is valid.
    sequence_starts = batch.start_indices[np.searchsorted(batch.start_indices, starts, side="right") - 1]
    starts = np.where(starts - sequence_starts < max_washout, sequence_starts, starts)

    row_indices = np.unique(starts[:, None] + np.arange(length))
    windows = batch.select_rows(row_indices)
    is_cut = (np.diff(row_indices, prepend=-1) > 1) & ~windows.sequence_start_mask
    windows = replace(
        windows, sequence_start_mask=windows.sequence_start_mask | is_cut, window_washout=washout
    )
    steps = compute_steps_since_start(windows.sequence_start_mask)
    follows_cut = is_cut[np.arange(len(windows)) - steps]
    return windows.mask_samples(~follows_cut | (steps >= washout))


def _find_max_decimation_factor(batch: SequenceBatch) -> int:
    factor = math.ceil(len(batch) / (_TUNING.size_tolerance * MIN_SUBSAMPLE_ROW_COUNT))
    while factor > 1 and not _compute_roughness(decimate_batch(batch, factor)) <= _TUNING.max_roughness:
        factor = factor * 2 // 3
    return factor


def _compute_roughness(batch: SequenceBatch) -> float:
    """Return the largest ratio of a target's mean squared second difference to that of white noise."""
    differences = np.diff(batch.targets, 2, axis=0)[
        ~(batch.sequence_start_mask[1:-1] | batch.sequence_start_mask[2:])
    ]
    finite_counts = np.count_nonzero(~np.isnan(differences), axis=0)
    if finite_counts.min() < _TUNING.min_roughness_row_count:
        return np.inf
    white_noise_sums = 6 * finite_counts * np.nanvar(batch.targets, axis=0)  # 6 = 1² + 2² + 1²
    return float(np.max(np.nansum(differences**2, axis=0) / (white_noise_sums + 1e-12)))


def _estimate_memory_length(batch: SequenceBatch) -> int:
    """Return a multiple of the lag beyond which the targets' autocorrelation stays below the threshold."""
    targets = batch.targets_filled[: _TUNING.autocorrelation_row_count]
    spectrum = fft.rfft(targets, 2 * len(targets), axis=0)
    autocovariance = fft.irfft(np.abs(spectrum) ** 2, axis=0)[: len(targets)]
    is_correlated = (np.abs(autocovariance) > _TUNING.autocorrelation_threshold * autocovariance[0]).any(
        axis=1
    )
    lag = _TUNING.min_correlation_lag
    while is_correlated[lag : 2 * lag].any():
        lag += lag // 4
    return _TUNING.memory_to_lag_ratio * lag
