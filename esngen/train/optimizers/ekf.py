"""The extended Kalman filter (EKF), with the weights as its state and RTRL's Jacobian as its observation."""

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.jit import compile_loop
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import evaluate_mse
from esngen.train.network.online_rtrl import OnlineRtrlState, advance_row
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers import EpochCallback

_TUNING = HYPERPARAMETERS.gradient_optimizers


def optimize_weights(
    network: TrainableNetwork, batch: SequenceBatch, epoch_count: int, epoch_callback: EpochCallback
) -> None:
    """Run the filter for `epoch_count` epochs, with the best MSE so far as the measurement noise.

    After an epoch that diverges, it restarts from the best network with a smaller prior variance.
    """
    best_network, best_mse = network, evaluate_mse(network, batch)
    prior_variance, identity = _TUNING.ekf_prior_variance, np.eye(network.layout.weight_count)
    covariance = prior_variance * identity
    for epoch in range(epoch_count):
        epoch_noise = _TUNING.ekf_process_noise_ratio * prior_variance * (1 - epoch / epoch_count)
        process_noise = epoch_noise / batch.effective_sample_count
        measurement_noise = max(best_mse, _TUNING.ekf_min_measurement_noise)
        network = run_epoch(network, batch, covariance, measurement_noise, process_noise)
        mse = evaluate_mse(network, batch)
        if mse < best_mse:
            best_network, best_mse = network, mse
            epoch_callback(network)
        elif mse > _TUNING.ekf_divergence_ratio * best_mse:
            network, prior_variance = best_network, prior_variance * _TUNING.ekf_prior_decay
            covariance = prior_variance * identity


def run_epoch(
    network: TrainableNetwork,
    batch: SequenceBatch,
    covariance: FloatArray,
    measurement_noise: float,
    process_noise: float,
) -> TrainableNetwork:
    """Return the network after one pass over `batch`. Updates the weights' `covariance` matrix in place.

    Both noise arguments are variances per sample.
    """
    network = network.freeze_all_but_weights()
    _filter_rows(OnlineRtrlState.from_network(network, batch), covariance, measurement_noise, process_noise)
    return network


@compile_loop(fastmath={"contract", "reassoc"})
def _filter_rows(
    state: OnlineRtrlState, covariance: FloatArray, measurement_noise: float, process_noise: float
) -> None:
    """Apply a row's outputs as sequential scalar measurements, which needs no matrix inverse."""
    weight_count, weights = len(covariance), state.workspace.arrays.weights.ravel()
    h, cross_covariance, step = np.empty(weight_count), np.empty(weight_count), np.zeros(weight_count)
    for t in range(len(state.inputs)):
        for o in range(advance_row(state, t)):
            innovation, innovation_variance = state.residuals[o], measurement_noise
            for i in range(weight_count):
                h[i] = state.workspace.jacobian[o, i]
                innovation -= h[i] * step[i]
            for i in range(weight_count):
                accumulator = 0.0
                for j in range(weight_count):
                    accumulator += covariance[i, j] * h[j]
                cross_covariance[i] = accumulator
                innovation_variance += h[i] * accumulator
            for i in range(weight_count):
                kalman_gain = cross_covariance[i] / innovation_variance
                step[i] += kalman_gain * innovation
                for j in range(weight_count):
                    covariance[i, j] -= kalman_gain * cross_covariance[j]
                covariance[i, i] += process_noise
        for i in range(weight_count):
            weights[i] += step[i]
            step[i] = 0
