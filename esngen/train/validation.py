"""Out-of-fold predictions, their confidence interval, and tests for a model that replays its training log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from esngen.common.arrays import BoolArray, FloatArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.validation


def predict_out_of_fold(
    fold_networks: Sequence[Sequence[TrainableNetwork]], batch: SequenceBatch
) -> FloatArray:
    """Predict fold i by the median of `fold_networks[i]`, which were fitted without it; NaN if none."""
    predictions = np.full_like(batch.targets, np.nan)
    for fold, networks in enumerate(fold_networks):
        if networks:
            is_in_fold = batch.fold_indices == fold
            outputs = [compute_outputs(network, batch)[is_in_fold] for network in networks]
            predictions[is_in_fold] = np.median(outputs, axis=0)
    return predictions


def interpolate_out_of_fold(batch: SequenceBatch) -> FloatArray:
    """Predict each fold from the targets around it, with no inputs: what a replay of the log can achieve."""
    predictions, rows = np.zeros_like(batch.targets), np.arange(len(batch))
    for fold in batch.nonempty_folds:
        is_in_fold = batch.fold_indices == fold
        for output, is_known in enumerate(batch.mask_fold(fold).loss_mask.T):
            if is_known.any():
                predictions[is_in_fold, output] = np.interp(
                    rows[is_in_fold], rows[is_known], batch.targets[is_known, output]
                )
    return predictions


def find_spurious_fits(out_of_fold: FloatArray, batch: SequenceBatch) -> BoolArray:
    """Return, per output, whether a drifting target's changes go unexplained, however well its level fits.

    A drift has few independent levels, and some slow function of the inputs always matches them by chance
    (Granger and Newbold's spurious regression). Its changes are many, so chance does not match those.
    """
    is_spurious = np.zeros(batch.targets.shape[1], dtype=bool)
    for output, is_known in enumerate((batch.loss_mask & ~np.isnan(out_of_fold)).T):
        rows = np.flatnonzero(is_known)
        if len(rows) < 2 * _TUNING.change_block_count:
            continue
        blocks = np.array_split(rows, _TUNING.change_block_count)
        levels = np.array(
            [(batch.targets[block, output].mean(), out_of_fold[block, output].mean()) for block in blocks]
        )
        # Between folds, the predictions step from one network's to another's.
        folds = batch.fold_indices[[block[len(block) // 2] for block in blocks]]
        changes, predicted = np.diff(levels, axis=0)[np.diff(folds) == 0].T
        if len(changes) >= _TUNING.change_block_count // 2:
            is_drifting = changes.var() < _TUNING.max_drift_variance_ratio * levels[:, 0].var()
            is_unexplained = (changes - predicted).var() > _TUNING.max_change_mse_ratio * changes.var()
            is_spurious[output] = is_drifting and is_unexplained
    return is_spurious


def compute_rmse_interval(errors: FloatArray) -> FloatArray:
    """Return the (outputs, 2) confidence interval of the RMSE of (rows, outputs) `errors`; NaN is skipped.

    Errors are correlated in time, so it is Student's interval for the logarithm of the mean of long blocks.
    """
    intervals = []
    for column in np.transpose(errors):
        squares = np.square(column[~np.isnan(column)])
        block_count = min(len(squares), _TUNING.interval_block_count)
        mse = squares.mean() if len(squares) else 0.0
        log_width = 0.0
        if block_count > 1 and mse > 0:
            means = [block.mean() for block in np.array_split(squares, block_count)]
            quantile = stdtrit(block_count - 1, (1 + _TUNING.interval_confidence) / 2)
            log_width = quantile * np.std(means, ddof=1) / np.sqrt(block_count) / mse
        intervals.append(np.sqrt(mse * np.exp([-log_width, log_width])))
    return np.array(intervals)


def is_consistently_lower(squared_errors: FloatArray, reference: FloatArray) -> bool:
    """Apply a paired t-test to long blocks of two (rows,) series of squared errors; NaN is skipped."""
    pairs = np.c_[reference, squared_errors][~np.isnan(squared_errors + reference)] + 1e-30
    if len(pairs) < _TUNING.interval_block_count:
        return True
    means = np.array([block.mean(axis=0) for block in np.array_split(pairs, _TUNING.interval_block_count)])
    log_ratios = np.log(means[:, 0] / means[:, 1])
    return bool(
        log_ratios.mean() > _TUNING.min_t_statistic * log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
    )


@dataclass(frozen=True)
class RestartTest:
    """Restarts a network in mid-log, and measures how far it stays from its uninterrupted run.

    Validation blocks inside one trajectory do not expose a network that replays it from the initial state.
    A slow or integrating plant also remembers that state, so only an excess over `tolerated_mse` counts.

    Attributes:
        log_row_count: The length of the log, at its own rate.
        tolerated_mse: A scalar, or one per output.
        max_mse_ratio: The limit on the excess, relative to the MSE of the uninterrupted run.
    """

    log_row_count: int
    tolerated_mse: FloatArray | float = 0.0
    max_mse_ratio: float = np.inf

    def calibrate_tolerance(self, linear_network: TrainableNetwork, batch: SequenceBatch) -> Self:
        """Return a test that tolerates a multiple of the deviation of the plant's linear model."""
        mse = self.measure_excess(linear_network, batch, compute_outputs(linear_network, batch))
        return type(self)(
            self.log_row_count, _TUNING.restart_tolerance**2 * mse, _TUNING.max_restart_mse_ratio
        )

    def measure_excess(
        self, network: TrainableNetwork, batch: SequenceBatch, outputs: FloatArray
    ) -> FloatArray:
        """Return the excess mean square per output. It is 0 if no sequence of `batch` is long enough."""
        longest = int(np.argmax(batch.sequence_lengths))
        start, length = batch.start_indices[longest], batch.sequence_lengths[longest]
        restart = start + int(_TUNING.restart_position * length)
        washout = int(_TUNING.restart_washout * self.log_row_count / batch.decimation_factor)
        rows = slice(restart, start + length)
        if rows.stop - rows.start <= 1.5 * washout:
            return np.zeros(outputs.shape[1])
        tail = batch.select_rows(rows)
        restarted = compute_outputs(network, tail.with_sequence_starts(np.arange(len(tail)) == 0))
        mse = np.mean(np.square(restarted - outputs[rows])[washout:], axis=0)
        return np.asarray(
            np.fmin(
                np.maximum(mse - self.tolerated_mse, 0), self.max_mse_ratio * batch.compute_rmse(outputs) ** 2
            )
        )
