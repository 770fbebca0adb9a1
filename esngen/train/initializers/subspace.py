"""Subspace identification of linear systems, which finds resonances that random reservoirs lack."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cdf2rdf

from esngen.common.arrays import FloatArray, IntArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.subspace


class LinearSystem(NamedTuple):
    """x' = A x + B v."""

    a: FloatArray  # (order, order)
    b: FloatArray  # (order, inputs)

    @property
    def order(self) -> int:
        return len(self.a)


def identify_linear_systems(batch: SequenceBatch, max_order: int) -> list[LinearSystem]:
    """Return a stable system for each prediction horizon and each order up to `max_order`.

    A horizon is skipped if too few consecutive rows have all their targets in the loss.
    """
    return [
        system for horizon in _TUNING.horizons for system in _identify_at_horizon(batch, horizon, max_order)
    ]


def insert_linear_system(reservoir: TrainableNetwork, system: LinearSystem) -> TrainableNetwork:
    """Return a copy whose first `system.order` units approximate `system`. The other units read them."""
    network, layout, tuning = reservoir.copy(), reservoir.layout, HYPERPARAMETERS.reservoir
    weights, log_leak, gain, *_ = network.parameter_views
    (a, b), order, identity = system, system.order, np.eye(system.order)
    # A slow mode gets a small leak, which keeps its weights near 1.
    leak = np.clip(np.linalg.norm(np.hstack([a - identity, b]), axis=1), _TUNING.min_leak, 1)
    weights[:order], log_leak[:order], gain[:order] = 0, np.log(leak), tuning.linear_block_gain
    weights[:order, : layout.input_count + order] = np.hstack([b, a - identity * (1 - leak)]) / leak[:, None]
    weights[order : layout.unit_count, layout.input_count + order : layout.x.stop] *= (
        tuning.remaining_weight_scale
    )
    gain[order:] = tuning.linear_system_remaining_gain
    return network


def _identify_at_horizon(batch: SequenceBatch, horizon: int, max_order: int) -> list[LinearSystem]:
    """Take as the state the projection of the past that best predicts the next `horizon` outputs."""
    column_count = batch.inputs.shape[1] + batch.targets.shape[1]
    horizon = min(horizon, max(2, _TUNING.max_lag_count // column_count))
    window_length = 2 * horizon + 1
    if len(batch) < 4 * window_length:
        return []
    is_complete = sliding_window_view(
        batch.loss_mask.all(axis=1) & ~batch.sequence_start_mask, window_length
    ).all(axis=1)
    centers = np.flatnonzero(is_complete)[: _TUNING.max_row_count] + horizon
    if len(centers) < 2 * window_length:
        return []

    def stack_past(row_indices: IntArray) -> FloatArray:
        inputs = _stack_lags(batch.inputs, row_indices, range(1 - horizon, 1))
        return np.hstack([inputs, _stack_lags(batch.targets, row_indices, range(-horizon, 0))])

    past, constant = stack_past(centers), np.ones((len(centers), 1))
    regressors = np.hstack([past, _stack_lags(batch.inputs, centers, range(1, horizon)), constant])
    predictor = _solve_ridge(regressors, _stack_lags(batch.targets, centers, range(horizon)))[: past.shape[1]]
    directions = np.linalg.svd(past @ predictor, full_matrices=False).Vh[:max_order]
    past_to_state = predictor @ directions.T
    past_to_state /= (past @ past_to_state).std(axis=0) + 1e-12
    states, next_states = past @ past_to_state, stack_past(centers + 1) @ past_to_state
    systems = []
    for order in range(1, len(directions) + 1):
        regressors = np.hstack([states[:, :order], batch.inputs[centers + 1], constant])
        coefficients = _solve_ridge(regressors, next_states[:, :order]).T
        systems.append(
            _to_stable_modal_form(coefficients[:, :order], coefficients[:, order:-1], states[:, :order])
        )
    return systems


def _stack_lags(signal: FloatArray, row_indices: IntArray, lags: range) -> FloatArray:
    return np.hstack([signal[row_indices + lag] for lag in lags])


def _solve_ridge(regressors: FloatArray, responses: FloatArray) -> FloatArray:
    gram = regressors.T @ regressors
    penalty = _TUNING.ridge_strength * len(regressors) * np.eye(len(gram))
    return np.linalg.solve(gram + penalty, regressors.T @ responses)


def _to_stable_modal_form(a: FloatArray, b: FloatArray, states: FloatArray) -> LinearSystem:
    """Return the real modal form, with stable poles and with modes of unit variance on `states`."""
    poles, eigenvectors = np.linalg.eig(a)
    stable_poles = poles * _TUNING.max_pole_radius / np.maximum(np.abs(poles), _TUNING.max_pole_radius)
    modal_a, basis = cdf2rdf(stable_poles, eigenvectors)
    state_to_modes = np.linalg.pinv(basis)
    is_same_mode = (modal_a != 0) | np.eye(len(a), dtype=bool)
    mode_variance = is_same_mode @ (states @ state_to_modes.T).var(axis=0) / is_same_mode.sum(axis=1)
    return LinearSystem(modal_a, state_to_modes @ b / (np.sqrt(mode_variance) + 1e-12)[:, None])
