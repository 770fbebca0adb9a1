"""The linear state-space model: a network of linear units, fitted to the free-run error at rising orders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.train.compute_budget import ComputeBudget
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.reservoirs import draw_log_uniform
from esngen.train.initializers.subspace import (
    LinearSystem,
    identify_linear_systems,
    insert_linear_system,
)
from esngen.train.network.forward import compute_outputs, compute_trace, evaluate_mse
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.optimizers.ridge import fit_readout
from esngen.train.parallel import WorkerPool

_TUNING = HYPERPARAMETERS.linear_model
_STAGE = "fitting linear models"


class _OrderFit(NamedTuple):
    network: TrainableNetwork
    validation_sse: float  # with penalties for size and for an integrator


@dataclass(frozen=True)
class LinearModel:
    """The selected order's fits.

    Attributes:
        network: Fitted to every fold.
        fold_networks: By fold, the network that was fitted without it.
        higher_order: The best order beyond the permitted one, and its MSE relative to the selected order's.
    """

    network: TrainableNetwork
    fold_networks: dict[int, TrainableNetwork]
    higher_order: tuple[int, float] | None


def fit_linear_model(
    search_batch: SequenceBatch,
    final_batch: SequenceBatch,
    budget: ComputeBudget,
    workers: WorkerPool,
    rng: Generator,
) -> LinearModel:
    """Select an order of at most the budget's unit count on `search_batch`, and refit on `final_batch`."""
    layout, folds = budget.layout, search_batch.nonempty_folds
    orders = sorted(
        {layout.unit_count, *(order for order in _TUNING.orders if order <= 2 * layout.unit_count)}
    )
    search_budget = budget.take_fraction(_TUNING.search_fraction / len(folds))
    tasks = [
        (orders, fold, search_batch, search_budget, fold_rng)
        for fold, fold_rng in zip(folds, rng.spawn(len(folds)), strict=True)
    ]
    fraction = _TUNING.work_fraction * _TUNING.search_fraction
    fits = list(workers.map_tasks(_STAGE, fraction, _fit_orders, tasks))
    sse = (
        np.array([[[fit.validation_sse for fit in pair] for pair in pairs] for pairs in fits]).sum(axis=0)
        + 1e-30
    )
    order_sse = sse.min(axis=1)
    permitted = order_sse[: orders.index(layout.unit_count) + 1]
    index, higher = (
        int(np.argmax(permitted <= _TUNING.mse_tolerance * permitted.min())),
        int(np.argmin(order_sse)),
    )
    is_whitened = int(np.argmin(sse[index]))
    if is_whitened:
        steps = final_batch.decimation_factor / search_batch.decimation_factor
        final_batch = replace(final_batch, whitening_factor=_TUNING.whitening_factor**steps)

    networks = [pairs[index][is_whitened].network for pairs in fits]
    best = min(networks, key=lambda network: evaluate_mse(network, search_batch))
    final_budget = budget.take_fraction((1 - _TUNING.search_fraction) / (len(folds) + 1))
    batches = [final_batch, *map(final_batch.mask_fold, folds)]
    refits = [
        (network, batch, final_budget) for network, batch in zip([best, *networks], batches, strict=True)
    ]
    network, *networks = workers.map_tasks(
        _STAGE, _TUNING.work_fraction - fraction, _fit_stable_network, refits
    )
    return LinearModel(
        network,
        dict(zip(folds, networks, strict=True)),
        (orders[higher], float(order_sse[higher] / order_sse[index])) if higher >= len(permitted) else None,
    )


def count_search_rows(layout: ParameterLayout) -> int:
    """Return the row count on which orders of up to `layout.unit_count` can be told apart."""
    return _TUNING.rows_per_parameter * layout.unit_count * (layout.input_count + layout.output_count + 2)


def pad_units(network: TrainableNetwork, unit_count: int) -> TrainableNetwork:
    """Return the equivalent network of `unit_count` units. The added ones are frozen at zero."""
    old, layout = network.layout, replace(network.layout, unit_count=unit_count)
    states = np.r_[: old.unit_count, unit_count : layout.state_count]
    signals = np.r_[: old.x.stop, layout.x.stop : layout.signal_count]
    weights, log_leak, gain, state, state_gain = layout.split_vector(np.arange(layout.parameter_count))
    units = slice(old.unit_count)
    indices = np.r_[
        weights[np.ix_(states, signals)].ravel(),
        log_leak[units],
        gain[units],
        state[states],
        state_gain[units].ravel(),
    ]
    theta, mask = np.zeros(layout.parameter_count), np.zeros(layout.parameter_count, dtype=bool)
    theta[indices], mask[indices] = network.theta, network.trainable_mask
    return replace(network, layout=layout, theta=theta, trainable_mask=mask)


def embed_linear_network(network: TrainableNetwork, template: TrainableNetwork) -> TrainableNetwork:
    """Return `network` as a nearly linear network of the size and activation of `template`."""
    embedded = replace(pad_units(network, template.layout.unit_count), quadratic=template.quadratic)
    embedded.parameter_views.nonlinearity_gain[:] = _TUNING.embedded_gain
    return embedded


def stabilize_poles(network: TrainableNetwork, max_radius: float = 1) -> TrainableNetwork:
    """Return a linear network with each pole moved to within `max_radius`."""
    a = np.nan_to_num(_get_system(network).a, posinf=0, neginf=0)
    poles, modes = np.linalg.eig(a)
    if np.abs(poles).max() <= max_radius:
        return network
    a = (modes * (poles / np.maximum(np.abs(poles) / max_radius, 1)) @ np.linalg.pinv(modes)).real
    network, units = network.copy(), (slice(network.layout.unit_count), network.layout.x)
    leak = np.exp(network.parameter_views.log_leak)
    network.parameter_views.weights[units] = (
        network.trainable_views.weights[units] * (a - np.diag(1 - leak)) / leak[:, None]
    )
    return network


def _fit_orders(
    orders: Sequence[int], fold: int, batch: SequenceBatch, budget: ComputeBudget, rng: Generator
) -> list[list[_OrderFit]]:
    """Fit each order without `fold`, to the plain and to the whitened error.

    Whitening weights the changes more than the levels, which suits a log with slow disturbances. Once the
    validation error stalls, the last pair stands for the higher orders.
    """
    training_batch, layout = batch.mask_fold(fold), budget.layout
    systems = identify_linear_systems(training_batch, max(orders))
    fit_budget = budget.take_fraction(1 / len(orders) / 3)
    previous = LinearSystem(np.zeros((0, 0)), np.zeros((0, layout.input_count)))
    fits: list[list[_OrderFit]] = []
    best_sse, stall_count = np.inf, 0
    for order in orders:
        # An order above the unit count only serves as advice, so it is tried only while the error falls.
        if stall_count >= (_TUNING.stall_order_limit if order <= layout.unit_count else 1):
            fits.append(fits[-1])
            continue
        extended = [
            _add_random_modes(previous, order, len(batch), rng) for _ in range(_TUNING.mode_draw_count)
        ]
        networks = []
        for group in (extended, [system for system in systems if system.order == order]):
            if starts := [_build_network(system, layout, training_batch) for system in group]:
                start = min(starts, key=lambda network: evaluate_mse(network, training_batch))
                networks.append(_fit_stable_network(start, training_batch, fit_budget))
        network = min(networks, key=lambda network: evaluate_mse(network, training_batch))
        whitened_batch = replace(training_batch, whitening_factor=_TUNING.whitening_factor)
        pair = [network, _fit_stable_network(network, whitened_batch, fit_budget)]
        fits.append([_OrderFit(fitted, _compute_penalized_sse(fitted, batch, fold)) for fitted in pair])
        sse = min(fit.validation_sse for fit in fits[-1])
        stall_count = 0 if _TUNING.mse_tolerance * sse < best_sse else stall_count + 1
        previous, best_sse = _get_system(network), min(sse, best_sse)
    return fits


def _compute_penalized_sse(network: TrainableNetwork, batch: SequenceBatch, fold: int) -> float:
    sse = batch.selection_batch.compute_fold_sse(compute_outputs(network, batch))[fold]
    sse *= np.exp(_TUNING.parameter_penalty * network.trainable_count / batch.effective_sample_count)
    radius = np.abs(np.linalg.eigvals(_get_system(network).a)).max()
    return float(
        sse * (_TUNING.integrator_mse_penalty if radius > 1 - 2 / batch.sequence_lengths.max() else 1)
    )


def _fit_stable_network(
    network: TrainableNetwork, batch: SequenceBatch, budget: ComputeBudget
) -> TrainableNetwork:
    iteration_count = replace(budget, layout=network.layout).count_iterations(len(batch))
    iteration_count = int(np.clip(iteration_count, *_TUNING.iteration_count_range))

    project = partial(stabilize_poles, max_radius=_get_max_radius(batch))
    state = OptimizerState(
        project(network.rescale_time_step(batch.decimation_factor)), _TUNING.initial_damping
    )
    return optimize_network(
        state, batch, _TUNING.regularization_strength, iteration_count, _TUNING.tolerance, project=project
    ).network


def _get_max_radius(batch: SequenceBatch) -> float:
    washout = batch.window_washout
    return float(np.exp(-1 / (_TUNING.window_time_constant_ratio * washout))) if washout else 1.0


def _build_network(system: LinearSystem, layout: ParameterLayout, batch: SequenceBatch) -> TrainableNetwork:
    """Return `system` as a network with states of about unit size, and a readout fitted to `batch`."""
    layout = replace(layout, unit_count=system.order)
    template = TrainableNetwork.create_zero_network(layout, quadratic=True, feedback=False)

    def insert_system(b: FloatArray) -> TrainableNetwork:
        network = insert_linear_system(template, LinearSystem(system.a, b))
        network.parameter_views.nonlinearity_gain[:] = 0
        return network

    is_coupled = (system.a != 0) | np.eye(system.order, dtype=bool)
    variances = np.mean(np.square(compute_trace(insert_system(system.b), batch).signals[:, layout.x]), axis=0)
    # Coupled states share a scale, which leaves A as it is.
    blocks = np.linalg.matrix_power((is_coupled | is_coupled.T).astype(float), system.order) > 0
    scales = np.sqrt(np.nan_to_num(blocks @ variances / blocks.sum(axis=1))).clip(1e-6, 1e6)
    network = replace(insert_system(system.b / scales[:, None]), decimation_factor=batch.decimation_factor)
    weights, log_leak, gain, *_ = network.trainable_views
    log_leak[:] = gain[:] = False
    if system.order > _TUNING.max_dense_order:
        weights[: system.order, layout.x] = is_coupled
    return fit_readout(stabilize_poles(network, _get_max_radius(batch)), batch, _TUNING.ridge_strength)


def _get_system(network: TrainableNetwork) -> LinearSystem:
    layout, (weights, log_leak, *_) = network.layout, network.parameter_views
    leak = np.exp(log_leak)
    rows = leak[:, None] * weights[: layout.unit_count]
    return LinearSystem(rows[:, layout.x] + np.diag(1 - leak), rows[:, layout.v])


def _add_random_modes(system: LinearSystem, order: int, row_count: int, rng: Generator) -> LinearSystem:
    """Extend `system` to `order` with first-order lags and resonances of random time scales."""
    a, b = np.zeros((order, order)), rng.normal(size=(order, system.b.shape[1]))
    index = system.order
    a[:index, :index], b[:index] = system
    while index < order:
        if order - index > 1 and rng.random() < 0.5:
            angle = draw_log_uniform(rng, min(1, 20 / row_count), 3)
            radius = np.exp(-angle * draw_log_uniform(rng, *_TUNING.resonance_damping_range))
            cos, sin = radius * np.cos(angle), radius * np.sin(angle)
            a[index : index + 2, index : index + 2] = [[cos, -sin], [sin, cos]]
            index += 2
        else:
            a[index, index] = np.exp(-1 / draw_log_uniform(rng, 0.5, row_count))
            index += 1
    return LinearSystem(a, b)
