"""Gradient descent on the weights with Williams and Zipser's RTRL. Equation numbers are from Erhan 2004."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.jit import compile_loop
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.online_rtrl import OnlineRtrlState, advance_row
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.network.rtrl import iterate_jacobian_blocks
from esngen.train.optimizers import EpochCallback

_TUNING = HYPERPARAMETERS.gradient_optimizers


class AffinePreconditioner(NamedTuple):
    """Takes gradient steps as if each signal z were `gain * z + shift`. Both have shape (signals,).

    A sigmoid network and its equivalent tanh network, for example, have different gradient directions.
    """

    gain: FloatArray
    shift: FloatArray

    @classmethod
    def create_identity(cls, layout: ParameterLayout) -> Self:
        return cls(np.ones(layout.signal_count), np.zeros(layout.signal_count))


def iterate_per_sample_epochs(
    network: TrainableNetwork, batch: SequenceBatch, rate: float, preconditioner: AffinePreconditioner
) -> Iterator[TrainableNetwork]:
    """Yield the network after each epoch, applying equation 2.16 on every row."""
    network = network.freeze_all_but_weights()
    state = OnlineRtrlState.from_network(network, batch)
    while True:
        _run_per_sample_epoch(state, rate, preconditioner)
        yield network.copy()


def iterate_batch_epochs(
    network: TrainableNetwork, batch: SequenceBatch, rate: float, preconditioner: AffinePreconditioner
) -> Iterator[TrainableNetwork]:
    """Yield the network after each epoch, summing the rows' updates as in equation 2.12."""
    network = network.freeze_all_but_weights()
    negative_gradient = np.zeros(network.layout.parameter_count)
    while True:
        negative_gradient[network.trainable_mask] = compute_negative_gradient(network, batch)
        _apply_step(network.parameter_views.weights, negative_gradient, rate, preconditioner)
        yield network.copy()


def compute_negative_gradient(network: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return Jᵀr over the trainable parameters: equation 2.14, summed over the rows."""
    trace = compute_trace(network, batch)
    residuals = batch.compute_residuals(trace.signals[:, network.layout.y])[batch.loss_mask]
    negative_gradient = np.zeros(network.trainable_count)
    for block in iterate_jacobian_blocks(network, batch, trace):
        negative_gradient += residuals[: len(block)] @ block
        residuals = residuals[len(block) :]
    return negative_gradient


def optimize_per_sample(
    network: TrainableNetwork, batch: SequenceBatch, epoch_count: int, epoch_callback: EpochCallback
) -> None:
    """Run per-sample epochs at a rate that decays linearly to zero, and is reduced after a divergence."""
    identity = AffinePreconditioner.create_identity(network.layout)
    best_network, best_mse = network, evaluate_mse(network, batch)
    rate = _TUNING.rtrl_initial_gain * batch.effective_sample_count / _bound_curvature(network, batch)
    for epoch in range(epoch_count):
        network = next(iterate_per_sample_epochs(network, batch, rate * (1 - epoch / epoch_count), identity))
        mse = evaluate_mse(network, batch)
        if mse < best_mse:
            best_network, best_mse = network, mse
            epoch_callback(network)
        elif mse > _TUNING.rtrl_divergence_ratio * best_mse:
            network, rate = best_network, rate * _TUNING.rate_decay


def optimize_in_batch(
    network: TrainableNetwork, batch: SequenceBatch, epoch_count: int, epoch_callback: EpochCallback
) -> None:
    """Run batch epochs. One that lowers the MSE raises the rate; any other is reverted and lowers it."""
    identity = AffinePreconditioner.create_identity(network.layout)
    best_mse, rate = evaluate_mse(network, batch), 1 / _bound_curvature(network, batch)
    for _ in range(epoch_count):
        candidate = next(iterate_batch_epochs(network, batch, rate, identity))
        if (mse := evaluate_mse(candidate, batch)) < best_mse:
            network, best_mse, rate = candidate, mse, rate * _TUNING.rate_growth
            epoch_callback(network)
        else:
            rate *= _TUNING.rate_decay


def _bound_curvature(network: TrainableNetwork, batch: SequenceBatch) -> float:
    """Return the trace of JᵀJ, which bounds its largest eigenvalue, and at least 1."""
    blocks = iterate_jacobian_blocks(network.freeze_all_but_weights(), batch, compute_trace(network, batch))
    return max(1.0, sum(float(np.square(block).sum()) for block in blocks))


@compile_loop(inline="always")
def _apply_step(
    weights: FloatArray, negative_gradient: FloatArray, rate: float, preconditioner: AffinePreconditioner
) -> None:
    gain, shift = preconditioner
    state_count, signal_count = weights.shape
    for i in range(state_count):
        bias_term, bias_step = negative_gradient[i * signal_count + signal_count - 1], 0.0
        for j in range(signal_count):
            step = rate * (
                gain[j] * negative_gradient[np.uint64(i * signal_count + j)] + shift[j] * bias_term
            )
            weights[i, j] += gain[j] * step
            bias_step += shift[j] * step
        weights[i, signal_count - 1] += bias_step


@compile_loop(fastmath={"contract", "reassoc"})
def _run_per_sample_epoch(state: OnlineRtrlState, rate: float, preconditioner: AffinePreconditioner) -> None:
    weights, jacobian = state.workspace.arrays.weights, state.workspace.jacobian
    negative_gradient = np.empty(weights.size)
    for t in range(len(state.inputs)):
        sample_count = advance_row(state, t)
        for o in range(sample_count):
            residual = state.residuals[o]
            for q in range(len(negative_gradient)):
                negative_gradient[q] = residual * jacobian[o, q] + (negative_gradient[q] if o else 0.0)
        if sample_count:
            _apply_step(weights, negative_gradient, rate, preconditioner)
