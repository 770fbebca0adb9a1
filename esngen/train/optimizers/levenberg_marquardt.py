"""Levenberg-Marquardt on RTRL's Jacobian, with a sparsity penalty and box constraints.

    cost = ½ log(MSE) + (regularization_strength / sample count) Σ penalty_weight log(1 + |θ|)

The logarithm of the MSE makes the penalty relative to the remaining error, so one strength suits both noisy
and clean logs. |θ| is smoothed at zero, and enters each step as an iteratively reweighted square.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from esngen.common.arrays import FloatArray
from esngen.train.compression.quantization_penalty import QuantizationPenalty
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.bptt import compute_vector_jacobian_product
from esngen.train.network.forward import ForwardTrace, compute_trace
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.network.rtrl import iterate_jacobian_blocks

_TUNING = HYPERPARAMETERS.levenberg_marquardt
_HESSIAN_ROUNDING_ERROR = 3e-7  # of the float32 JᵀJ, relative to its diagonal
_ACTIVE_BOUND_CURVATURE = 1e15  # holds a parameter at its bound


@dataclass(frozen=True)
class OptimizerState:
    """The result of `optimize_network`, from which it can resume."""

    network: TrainableNetwork
    damping: float = _TUNING.initial_damping
    has_converged: bool = False


@np.errstate(all="ignore")  # a step may make the network diverge; it is then rejected by its cost
def optimize_network(
    initial: OptimizerState,
    batch: SequenceBatch,
    regularization_strength: float,
    max_iteration_count: int,
    tolerance: float = _TUNING.tolerance,
    quantization_penalty: QuantizationPenalty | None = None,
    project: Callable[[TrainableNetwork], TrainableNetwork] | None = None,
) -> OptimizerState:
    """Minimize the cost on `batch`, plus `quantization_penalty` if given, over the trainable parameters.

    Stops early when a step fails, or when the mean cost decrease of recent iterations is below `tolerance`.
    `project` maps each step's network to the feasible set; the default is `project_to_bounds`.
    """
    if not initial.network.trainable_count:  # pruning and linearization can freeze every parameter
        return OptimizerState(initial.network, initial.damping, has_converged=True)
    problem = _LeastSquaresProblem(
        initial.network, batch, regularization_strength, quantization_penalty, project or project_to_bounds
    )
    current = problem.evaluate_network(initial.network)
    damping = float(np.clip(initial.damping, _TUNING.min_resumed_damping, _TUNING.initial_damping))
    costs, window = [current.cost], _TUNING.stall_iteration_limit
    while len(costs) <= max_iteration_count and current.cost < np.inf:
        current, damping = problem.take_step(current, damping)
        costs.append(current.cost)
        has_stalled = len(costs) > window and costs[-1 - window] - current.cost < window * tolerance
        if has_stalled or current.cost == costs[-2]:
            return OptimizerState(current.network, damping, has_converged=True)
    return OptimizerState(current.network, damping)


def compute_normal_equations(
    network: TrainableNetwork, batch: SequenceBatch, trace: ForwardTrace, residuals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return JᵀJ and Jᵀr over the trainable parameters, for (rows, outputs) `residuals` r."""
    size = network.trainable_count
    hessian, negative_gradient = np.zeros((size, size)), np.zeros(size)
    loss_residuals, start = residuals[batch.loss_mask].astype(np.float32), 0
    for block in iterate_jacobian_blocks(network, batch, trace):
        hessian += block.T @ block
        negative_gradient += loss_residuals[start : start + len(block)] @ block
        start += len(block)
    return hessian, negative_gradient


def project_to_bounds(network: TrainableNetwork) -> TrainableNetwork:
    """Return a network with its parameters clipped to their bounds, and |g x| ≤ 1 in the initial state."""
    low, high = _get_bounds(network.layout, network.quadratic)
    network = network.with_parameters(np.minimum(np.maximum(network.theta, low), high))
    _, _, gain, initial_state, initial_gain = network.parameter_views
    peaks = np.abs(initial_state[: len(gain)]) + _TUNING.start_input_peak * np.abs(initial_gain).sum(axis=1)
    excess = np.maximum(1, np.abs(gain) * peaks)
    initial_state[: len(gain)] /= excess
    initial_gain /= excess[:, None]
    return network


class _Iterate(NamedTuple):
    network: TrainableNetwork
    trace: ForwardTrace
    residuals: FloatArray
    mse: float
    cost: float
    penalty_curvature: FloatArray  # the sparsity penalty's gradient is penalty_curvature * θ


class _Linearization(NamedTuple):
    """The quadratic model of the cost at one iterate, over the trainable parameters."""

    iterate: _Iterate
    theta: FloatArray
    cost_scale: float  # converts JᵀJ and Jᵀr to derivatives of ½ log(MSE)
    hessian: FloatArray  # Gauss-Newton, without the sparsity penalty
    negative_gradient: FloatArray
    quantization_derivatives: tuple[FloatArray, FloatArray] | None  # (gradient, Hessian)


class _LeastSquaresProblem:
    def __init__(
        self,
        network: TrainableNetwork,
        batch: SequenceBatch,
        regularization_strength: float,
        quantization_penalty: QuantizationPenalty | None,
        project: Callable[[TrainableNetwork], TrainableNetwork],
    ) -> None:
        self.batch, self.quantization_penalty, self.project = batch, quantization_penalty, project
        self.trainable_mask = network.trainable_mask
        self.penalty_weights = (
            _build_penalty_weights(network.layout) * regularization_strength / batch.effective_sample_count
        )
        bounds = _get_bounds(network.layout, network.quadratic)
        self.low, self.high = (bound[self.trainable_mask] for bound in bounds)

    def evaluate_network(self, network: TrainableNetwork) -> _Iterate:
        trace = compute_trace(network, self.batch)
        residuals = self.batch.compute_residuals(trace.signals[:, network.layout.y])
        mse = float(np.vdot(residuals, residuals)) / self.batch.effective_sample_count + _TUNING.mse_floor
        magnitudes = np.hypot(network.theta, _TUNING.penalty_smoothing)
        cost = float(np.log(mse) / 2 + self.penalty_weights @ np.log1p(magnitudes))
        if self.quantization_penalty:
            cost += self.quantization_penalty.compute_cost(network)
        penalty_curvature = (self.penalty_weights / (magnitudes * (1 + magnitudes)))[self.trainable_mask]
        return _Iterate(
            network, trace, residuals, mse, cost if np.isfinite(cost) else np.inf, penalty_curvature
        )

    def take_step(self, current: _Iterate, damping: float) -> tuple[_Iterate, float]:
        """Return an iterate of lower cost, or `current` if every step is rejected, and the next damping."""
        linearization = self._linearize_cost(current)
        theta, hessian = linearization.theta, linearization.hessian
        negative_gradient = linearization.negative_gradient
        is_at_bound = np.where(negative_gradient > 0, theta >= self.high, theta <= self.low)
        diagonal = (
            hessian.diagonal() * (1 + _HESSIAN_ROUNDING_ERROR)
            + current.penalty_curvature
            + _ACTIVE_BOUND_CURVATURE * is_at_bound
        )
        for rejected_step_count in range(1, _TUNING.max_rejected_step_count + 1):
            damping_term = damping / current.mse
            np.fill_diagonal(hessian, diagonal + damping_term)
            cholesky, status = dpotrf(hessian.T, lower=True, clean=False)
            if status == 0:
                step = dpotrs(cholesky, negative_gradient, lower=True)[0]
                predicted_decrease = step @ (negative_gradient + damping_term * step) / 2
                candidate = self._correct_step(
                    linearization, cholesky, damping_term, step, predicted_decrease
                )
                if candidate.cost < current.cost:
                    gain_ratio = min(1, (current.cost - candidate.cost) / predicted_decrease)
                    return candidate, damping * max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3)  # Nielsen's rule
            damping *= 2**rejected_step_count
        return current, damping

    def _linearize_cost(self, current: _Iterate) -> _Linearization:
        network = current.network
        theta, cost_scale = (
            network.theta[self.trainable_mask],
            1 / (self.batch.effective_sample_count * current.mse),
        )
        hessian, negative_gradient = compute_normal_equations(
            network, self.batch, current.trace, current.residuals
        )
        hessian *= cost_scale
        negative_gradient = cost_scale * negative_gradient - current.penalty_curvature * theta
        derivatives = None
        if self.quantization_penalty:
            penalty_gradient, penalty_hessian = derivatives = self.quantization_penalty.compute_derivatives(
                network
            )
            negative_gradient -= penalty_gradient
            hessian += penalty_hessian
        return _Linearization(current, theta, cost_scale, hessian, negative_gradient, derivatives)

    def _correct_step(
        self,
        linearization: _Linearization,
        cholesky: FloatArray,
        damping_term: float,
        step: FloatArray,
        predicted_decrease: float,
    ) -> _Iterate:
        """Take `step`, and correct it for the curvature of the residuals, as geodesic acceleration does.

        Each correction reuses the Jacobian and its factorization, so it costs one forward and one BPTT pass.
        """
        current, initial_squared_norm = linearization.iterate, step @ step
        candidate = self._evaluate_step(current, step)
        for _ in range(_TUNING.max_correction_count):
            decrease = current.cost - candidate.cost
            if candidate.cost == np.inf or decrease > _TUNING.sufficient_gain_ratio * predicted_decrease:
                break
            negative_gradient = linearization.cost_scale * compute_vector_jacobian_product(
                current.network, self.batch, current.trace, candidate.residuals
            )
            negative_gradient -= (
                current.penalty_curvature * (linearization.theta + step) + damping_term * step
            )
            if linearization.quantization_derivatives:
                penalty_gradient, penalty_hessian = linearization.quantization_derivatives
                negative_gradient -= penalty_gradient + penalty_hessian @ step
            correction = dpotrs(cholesky, negative_gradient, lower=True)[0]
            if not correction @ correction < initial_squared_norm:
                break
            step = step + correction
            corrected = self._evaluate_step(current, step)
            if corrected.cost >= candidate.cost:
                break
            candidate = corrected
        return candidate

    def _evaluate_step(self, current: _Iterate, step: FloatArray) -> _Iterate:
        theta = current.network.theta.copy()
        theta[self.trainable_mask] += step
        return self.evaluate_network(self.project(current.network.with_parameters(theta)))


def _build_penalty_weights(layout: ParameterLayout) -> FloatArray:
    penalty_weights = np.ones(layout.parameter_count)
    weights, log_leak, _, initial_state, _ = layout.split_vector(penalty_weights)
    weights[: layout.unit_count, -1] = _TUNING.bias_penalty
    weights[layout.unit_count :, -1] = _TUNING.output_bias_penalty
    log_leak[:], initial_state[:] = _TUNING.leak_penalty, _TUNING.initial_state_penalty
    return penalty_weights


@cache
def _get_bounds(layout: ParameterLayout, quadratic: bool) -> tuple[FloatArray, FloatArray]:
    low, high = np.full(layout.parameter_count, -np.inf), np.full(layout.parameter_count, np.inf)
    layout.split_vector(low).log_leak[:], layout.split_vector(high).log_leak[:] = _TUNING.min_log_leak, 0
    if quadratic:  # not differentiable in g at 0, so unconstrained steps would oscillate across it
        layout.split_vector(low).nonlinearity_gain[:] = 0
    return low, high
