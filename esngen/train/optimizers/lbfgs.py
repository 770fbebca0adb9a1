"""L-BFGS on BPTT gradients. It costs O(units²) per row, where RTRL costs O(units⁴)."""

import numpy as np
from scipy.optimize import minimize

from esngen.common.arrays import FloatArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.bptt import compute_vector_jacobian_product
from esngen.train.network.forward import compute_trace
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers import EpochCallback

_TUNING = HYPERPARAMETERS.gradient_optimizers
_DIVERGED_COST = 20.0  # finite, so that the line search can backtrack


def optimize_weights(
    network: TrainableNetwork, batch: SequenceBatch, epoch_count: int, epoch_callback: EpochCallback
) -> None:
    """Minimize ½ log(MSE) plus an L2 penalty on the distance from the initial weights."""
    network = network.freeze_all_but_weights()
    initial_values, sample_count = network.theta[network.trainable_mask], batch.effective_sample_count
    regularization = _TUNING.lbfgs_regularization / sample_count

    def build_network(values: FloatArray) -> TrainableNetwork:
        candidate = network.copy()
        candidate.theta[network.trainable_mask] = values
        return candidate

    def compute_cost_and_gradient(values: FloatArray) -> tuple[float, FloatArray]:
        sse, negative_gradient = compute_sse_and_negative_gradient(build_network(values), batch)
        sse += HYPERPARAMETERS.levenberg_marquardt.mse_floor * sample_count
        if not np.isfinite(sse + negative_gradient.sum()):
            return _DIVERGED_COST, np.zeros_like(values)
        displacement = values - initial_values
        penalty_gradient = regularization * displacement
        cost = float(np.log(sse / sample_count) + penalty_gradient @ displacement) / 2
        return cost, penalty_gradient - negative_gradient / sse

    minimize(
        compute_cost_and_gradient,
        initial_values,
        jac=True,
        method="L-BFGS-B",
        callback=lambda values: epoch_callback(build_network(values)),
        options={
            "maxiter": epoch_count,
            "maxfun": epoch_count,
            "maxcor": _TUNING.lbfgs_history_size,
            "ftol": 0,
        },
    )


def compute_sse_and_negative_gradient(
    network: TrainableNetwork, batch: SequenceBatch
) -> tuple[float, FloatArray]:
    """Return rᵀr, and Jᵀr over the trainable parameters, for the residuals r."""
    trace = compute_trace(network, batch)
    residuals = batch.compute_residuals(trace.signals[:, network.layout.y])
    return float(np.vdot(residuals, residuals)), compute_vector_jacobian_product(
        network, batch, trace, residuals
    )
