"""Initial networks for the multi-start search, and reinitialization of idle units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import BoolArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.reservoirs import draw_reservoir, insert_delay_line
from esngen.train.initializers.subspace import LinearSystem, insert_linear_system
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.ridge import fit_readout

_TUNING = HYPERPARAMETERS.initialization


def draw_initial_network(
    template: TrainableNetwork, batch: SequenceBatch, systems: Sequence[LinearSystem], rng: Generator
) -> TrainableNetwork:
    """Return the best of several echo state networks of one randomly chosen kind.

    The kinds are a random reservoir; one that contains one of `systems`; the same with most other units
    disabled ("small"); and one that contains a delay line.
    """
    kind = rng.choice(["random", "linear", "small", "delay line"], p=_TUNING.kind_probabilities)
    system = systems[int(rng.integers(len(systems)))] if systems else None
    networks = []
    for _ in range(_TUNING.draw_count):
        network = draw_reservoir(template, rng, len(batch))
        if kind == "delay line":
            network = insert_delay_line(network, rng)
        elif kind != "random" and system is not None:
            network = insert_linear_system(network, system)
        if kind == "small":
            order = system.order if system else _TUNING.small_default_order
            active_count = order + rng.integers(_TUNING.small_max_extra_unit_count + 1)
            network = _disable_units(network, np.arange(network.layout.unit_count) >= active_count)
        networks.append(fit_readout(network, batch, _TUNING.ridge_strength))
    return min(networks, key=lambda network: evaluate_mse(network, batch))


def reinitialize_idle_units(
    network: TrainableNetwork,
    template: TrainableNetwork,
    batch: SequenceBatch,
    rng: Generator,
    *,
    include_least_used: bool = False,
) -> TrainableNetwork:
    """Return a copy with the trainable mask of `template`, and the units that are idle on `batch` redrawn.

    A redrawn unit feeds only the readout, through small weights, so the outputs change little.
    """
    layout = network.layout
    outgoing_weights = np.abs(network.parameter_views.weights[:, layout.x]) * (
        1 - np.eye(layout.state_count, layout.unit_count)
    )
    contribution = outgoing_weights.max(axis=0) * compute_trace(network, batch).signals[:, layout.x].std(
        axis=0
    )
    is_idle = contribution < _TUNING.idle_threshold * contribution.max()
    is_idle[np.argmin(contribution)] |= include_least_used
    network = replace(_disable_units(network, is_idle), trainable_mask=template.trainable_mask)
    weights, log_leak, gain, *_ = network.parameter_views
    active_signals = np.flatnonzero(np.concatenate([np.ones(layout.input_count, dtype=bool), ~is_idle]))
    for unit in np.flatnonzero(is_idle):
        sources = rng.permutation(active_signals)[: rng.integers(1, _TUNING.max_fan_in + 1)]
        weights[unit, sources] = rng.normal(size=len(sources)) / np.sqrt(len(sources))
        weights[unit, -1] = _TUNING.bias_std * rng.normal()
        gain[unit] = rng.uniform(*_TUNING.gain_range)
        log_leak[unit] = rng.choice([0, *log_leak[~is_idle]])
        weights[layout.unit_count :, layout.input_count + unit] = _TUNING.readout_std * rng.normal(
            size=layout.output_count
        )
    return network


def _disable_units(network: TrainableNetwork, unit_mask: BoolArray) -> TrainableNetwork:
    """Freeze at zero every parameter of the units in `unit_mask`, including their outgoing weights."""
    layout, units = network.layout, np.flatnonzero(unit_mask)
    is_kept = np.ones(layout.parameter_count, dtype=bool)
    weights, log_leak, gain, initial_state, initial_gain = layout.split_vector(is_kept)
    weights[units] = weights[:, layout.input_count + units] = False
    log_leak[units] = gain[units] = initial_state[units] = initial_gain[units] = False
    return replace(network, theta=network.theta * is_kept, trainable_mask=network.trainable_mask & is_kept)
