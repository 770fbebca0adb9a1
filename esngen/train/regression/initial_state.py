"""Estimates a network's initial state: from the first rows of the log, or as its mean state."""

from dataclasses import replace

import numpy as np

from esngen.train.data.sequence_batch import SequenceBatch, compute_steps_since_start
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network

_TUNING = HYPERPARAMETERS.initial_state


def fit_initial_state(
    network: TrainableNetwork, batch: SequenceBatch, evaluation_batch: SequenceBatch
) -> TrainableNetwork:
    """Fit only the units' initial state, to the leading rows of each sequence including the washout.

    Returns `network` unchanged if that would increase the error after the washout, on those rows or on
    `evaluation_batch`: a network without fading memory may diverge long after them.
    """
    is_leading = compute_steps_since_start(batch.sequence_start_mask) < _TUNING.rows_per_sequence
    leading_batch = batch.select_rows(np.flatnonzero(is_leading)[: _TUNING.max_row_count])
    frozen = replace(network, trainable_mask=np.zeros_like(network.trainable_mask))
    frozen.trainable_views.initial_state[: network.layout.unit_count] = True
    result = optimize_network(
        OptimizerState(frozen),
        replace(leading_batch, weights=1.0 * ~np.isnan(leading_batch.targets)),
        _TUNING.regularization_strength,
        _TUNING.iteration_count,
    )
    fitted = network.with_parameters(result.network.theta)
    keeps_error = all(
        evaluate_mse(fitted, rows) <= _TUNING.max_mse_ratio * evaluate_mse(network, rows)
        for rows in (leading_batch, evaluation_batch)
    )
    return fitted if leading_batch.loss_mask.any() and keeps_error else network


def is_steady_state_start(batch: SequenceBatch, settling_row_count: int) -> bool:
    """Return whether the log starts during normal operation, so that its first state is arbitrary.

    A plant that is switched on cold, empty or full starts at the edge of its range instead. With several
    sequences, the fitted state is already common to all their starts.
    """
    if len(batch.start_indices) > 1 or len(batch) < _TUNING.min_settling_periods * settling_row_count:
        return False
    low, high = np.nanquantile(batch.targets, _TUNING.steady_state_quantiles, axis=0)
    return bool(np.all((low < batch.targets[0]) & (batch.targets[0] < high)))


def use_mean_initial_state(network: TrainableNetwork, batch: SequenceBatch) -> TrainableNetwork:
    """Return a copy that starts from its mean state on `batch`, the best estimate of an unknown state."""
    network = network.copy()
    states = compute_trace(network, batch).signals[:, network.layout.input_count : -1]
    network.parameter_views.initial_state[:] = states.mean(axis=0)
    return network
