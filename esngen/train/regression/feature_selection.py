"""Chooses the front end's products, the inputs to ignore, and the inputs that set the initial state.

Candidates are screened by a cross-validated ARX regression, which needs only one Gram matrix per fold. A slow
plant's log has few independent levels but many independent changes, so this is sharper than a free run.
"""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.front_end import Products, append_products
from esngen.train.data.folds import can_hold_out_recordings
from esngen.train.data.sequence_batch import SequenceBatch, compute_steps_since_start
from esngen.train.data.subsampling import Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.ridge import apply_leak

_TUNING = HYPERPARAMETERS.features


class FeatureSelection(NamedTuple):
    products: Products = ()
    ignored_inputs: tuple[int, ...] = ()


def select_features(batch: SequenceBatch) -> FeatureSelection:
    """Screen the products of the inputs of `batch`, which is at the log's rate."""
    input_count = batch.inputs.shape[1]
    if input_count > _TUNING.max_input_count:
        return FeatureSelection()
    pairs = tuple(
        (i, j)
        for i, j in combinations_with_replacement(range(input_count), 2)
        if i == j or input_count <= _TUNING.max_cross_product_input_count
    )
    # Products are formed before any decimation: the mean of a square is not the square of the mean.
    subsampler = Subsampler(replace(batch, inputs=append_products(batch.inputs, pairs), products=pairs))
    subsample = subsampler.get_subsample(_TUNING.row_count)
    screen = _ArxRegression(subsample)
    if screen.row_count < _TUNING.min_row_count:
        return FeatureSelection()
    constant_inputs = _find_constant_inputs(batch)
    inputs, products = list(range(input_count)), list[int]()
    mse = base_mse = screen.compute_validation_mse(inputs)
    candidates = [input_count + k for k, pair in enumerate(pairs) if not set(pair) & set(constant_inputs)]
    while len(products) < min(_TUNING.max_product_count, len(candidates)):
        best_mse, best = min(
            (screen.compute_validation_mse([*inputs, *products, column]), column)
            for column in candidates
            if column not in products
        )
        if not best_mse < _TUNING.product_mse_ratio * mse:
            break
        mse, products = best_mse, [*products, best]
    if not mse < _TUNING.total_mse_ratio * base_mse:
        mse, products = base_mse, []
    for index in constant_inputs:
        others = [other for other in inputs if other != index]
        if (
            others
            and screen.compute_validation_mse(others + products) <= _TUNING.unused_input_mse_ratio * mse
        ):
            inputs = others
    ignored_inputs = tuple(index for index in constant_inputs if index not in inputs)
    return FeatureSelection(tuple(pairs[column - input_count] for column in sorted(products)), ignored_inputs)


def select_start_inputs(batch: SequenceBatch, memory_length: int) -> tuple[tuple[int, ...], SequenceBatch]:
    """Return the inputs whose first values predict the recordings' first targets, by leave-one-out.

    Also returns `batch` with up to `memory_length` leading rows excluded from the loss in each recording
    whose start is atypical, such as a hot start among cold ones, so that it cannot distort the dynamics.
    """
    if not can_hold_out_recordings(batch):
        return (), batch
    starts, lengths = batch.start_indices, batch.sequence_lengths
    first_rows = starts[:, None] + np.minimum(np.arange(_TUNING.first_row_count), lengths[:, None] - 1)
    first_inputs, first_targets = batch.base_inputs[starts], batch.targets[first_rows].mean(axis=1)
    if np.isnan(first_targets).any():
        return (), batch

    def compute_errors(inputs: list[int]) -> FloatArray:
        """Return each recording's leave-one-out RMS error, without its worst outlier in the fit."""
        regressors = np.c_[first_inputs[:, inputs], np.ones(len(starts))]
        is_fitted = np.ones(len(starts), dtype=bool)
        for _ in range(1 + (len(starts) > len(inputs) + 3)):
            hat = regressors @ np.linalg.pinv(regressors * is_fitted[:, None])
            residuals = (first_targets - hat @ first_targets) / np.maximum(1 - hat.diagonal(), 1e-6)[:, None]
            errors = np.sqrt(np.mean(residuals**2, axis=1))
            is_fitted[np.argmax(errors)] = False
        return np.asarray(errors)

    selected: list[int] = []
    errors = compute_errors(selected)
    while len(selected) < min(_TUNING.max_start_input_count, len(starts) - 2):
        trials = [compute_errors([*selected, index]) for index in range(first_inputs.shape[1])]
        best = int(np.argmin(np.median(trials, axis=1)))
        mse_ratio = (np.median(trials[best]) / np.median(errors)) ** 2
        if np.median(errors) < _TUNING.min_start_error or not mse_ratio < _TUNING.start_input_mse_ratio:
            break
        selected, errors = [*selected, best], trials[best]
    is_atypical = errors > _TUNING.atypical_start_ratio * max(
        float(np.median(errors)), _TUNING.min_start_error
    )
    washouts = is_atypical * memory_length
    steps = compute_steps_since_start(batch.sequence_start_mask)
    return tuple(selected), batch.mask_samples(steps >= np.repeat(washouts, lengths))


def zero_unused_inputs(
    network: TrainableNetwork, batch: SequenceBatch, validation_mse: float
) -> TrainableNetwork:
    """Freeze at zero the weights of each input whose absence adds a negligible error on `batch`."""
    max_mse = evaluate_mse(network, batch) + _TUNING.negligible_mse_ratio * validation_mse
    for column in np.flatnonzero(network.parameter_views.weights[:, network.layout.v].any(axis=0)):
        trial = network.copy()
        trial.parameter_views.weights[:, column] = trial.trainable_views.weights[:, column] = False
        if evaluate_mse(trial, batch) <= max_mse:
            network = trial
    return network


def _find_constant_inputs(batch: SequenceBatch) -> list[int]:
    """Return the inputs that hardly vary within a recording, and so could serve to identify it."""
    lengths = batch.sequence_lengths
    means = np.add.reduceat(batch.inputs, batch.start_indices) / lengths[:, None]
    within_variance = np.mean(np.square(batch.inputs - np.repeat(means, lengths, axis=0)), axis=0)
    return np.flatnonzero(within_variance <= _TUNING.max_within_variance).tolist()


class _ArxRegression:
    """Regresses the targets on low-pass filtered columns, and on the targets of a few rows earlier."""

    def __init__(self, batch: SequenceBatch) -> None:
        banks = [batch.inputs.copy() for _ in _TUNING.filter_leaks]
        for bank, leak in zip(banks, _TUNING.filter_leaks, strict=True):
            apply_leak(bank, batch.sequence_start_mask, leak)
        filtered = np.stack(banks, axis=2).reshape(len(batch), -1)
        past_targets = [np.roll(batch.targets, lag, axis=0) for lag in _TUNING.target_lags]
        table = np.hstack([filtered, *past_targets, np.ones((len(batch), 1)), batch.targets])
        has_past = compute_steps_since_start(batch.sequence_start_mask) >= max(_TUNING.target_lags)
        is_complete = has_past & batch.loss_mask.all(axis=1) & ~np.isnan(table).any(axis=1)
        self.row_count = np.count_nonzero(is_complete)
        self._bank_size, self._output_count = len(banks), batch.targets.shape[1]
        self._shared_columns = np.arange(filtered.shape[1], table.shape[1] - self._output_count)

        def compute_gram(subset: SequenceBatch, fold: int) -> FloatArray:
            rows = table[is_complete & subset.loss_mask[:, 0] & (batch.fold_indices == fold)]
            return np.asarray(rows.T @ rows / len(batch))

        grams = np.array([compute_gram(batch, fold) for fold in batch.nonempty_folds])
        self._training_grams = grams.sum(axis=0) - grams
        self._validation_grams = np.array(
            [compute_gram(batch.selection_batch, f) for f in batch.nonempty_folds]
        )

    def compute_validation_mse(self, columns: list[int]) -> float:
        filtered = np.add.outer(np.multiply(columns, self._bank_size), np.arange(self._bank_size))
        indices = np.r_[filtered.ravel(), self._shared_columns, -self._output_count : 0]
        training, validation = (
            grams[:, indices[:, None], indices] for grams in (self._training_grams, self._validation_grams)
        )
        size = len(indices) - self._output_count
        penalty = _TUNING.ridge_strength * np.eye(size)
        weights = np.linalg.solve(training[:, :size, :size] + penalty, training[:, :size, size:])
        to_residuals = np.concatenate(
            [-weights, np.tile(np.eye(self._output_count), (len(weights), 1, 1))], axis=1
        )
        return float(np.sum(to_residuals * (validation @ to_residuals)))
