"""Removes whole units from a network, which changes its layout."""

from dataclasses import replace

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import MAX_ABS_SIGNAL
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.compression


def substitute_unit(network: TrainableNetwork, unit: int, signals: FloatArray) -> TrainableNetwork:
    """Remove `unit`, replacing its state by a least-squares affine function of the other units' states.

    `signals` is the (rows, signals) forward trace on which the function is fitted.
    """
    layout, network = network.layout, network.copy()
    is_kept = np.arange(layout.unit_count) != unit
    column, other_columns = layout.input_count + unit, [*layout.input_count + np.flatnonzero(is_kept), -1]
    signals = np.nan_to_num(signals).clip(-MAX_ABS_SIGNAL, MAX_ABS_SIGNAL)
    coefficients, *_ = np.linalg.lstsq(
        signals[:, other_columns], signals[:, column], _TUNING.substitution_rcond
    )
    network.parameter_views.weights[:, other_columns] += np.outer(
        network.parameter_views.weights[:, column], coefficients
    )
    return _select_units(network, is_kept)


def remove_unobservable_units(network: TrainableNetwork) -> TrainableNetwork:
    """Remove the units with no path of nonzero weights to an output. At least one unit remains."""
    layout = network.layout
    connections = network.parameter_views.weights[:, layout.x] != 0
    is_observable = np.arange(layout.state_count) >= layout.unit_count
    for _ in range(layout.unit_count):
        is_observable[: layout.unit_count] = connections[is_observable].any(axis=0)
    is_observable[0] |= not is_observable[: layout.unit_count].any()
    return _select_units(network, is_observable[: layout.unit_count])


def _select_units(network: TrainableNetwork, unit_mask: BoolArray) -> TrainableNetwork:
    layout = network.layout
    state_mask = np.r_[unit_mask, np.ones(layout.output_count, dtype=bool)]
    signal_mask = np.r_[np.ones(layout.input_count, dtype=bool), state_mask, True]
    weights, log_leak, gain, initial_state, initial_gain = layout.split_vector(
        np.arange(layout.parameter_count)
    )
    kept_weights = weights[np.ix_(state_mask, signal_mask)].ravel()
    indices = np.r_[
        kept_weights,
        log_leak[unit_mask],
        gain[unit_mask],
        initial_state[state_mask],
        initial_gain[unit_mask].ravel(),
    ]
    return replace(
        network,
        layout=replace(layout, unit_count=int(unit_mask.sum())),
        theta=network.theta[indices],
        trainable_mask=network.trainable_mask[indices],
    )
