"""Ridge regression of the readout on a fixed reservoir: the standard training of an echo state network."""

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.jit import compile_loop
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.forward import compute_trace
from esngen.train.network.parameters import TrainableNetwork


def fit_readout(
    reservoir: TrainableNetwork, batch: SequenceBatch, regularization_strength: float
) -> TrainableNetwork:
    """Return a copy of `reservoir` with its readout fitted to `batch`."""
    features = compute_features(reservoir, batch)
    return replace_readout(reservoir, solve_readouts(features, batch, np.array([regularization_strength]))[0])


def compute_features(reservoir: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return the (rows, signals) regressors of the readout. Feedback to the units is teacher-forced."""
    features = compute_trace(reservoir, batch, teacher_forcing=True).signals
    features[:, reservoir.layout.y] = 0  # otherwise the readout would copy the teacher-forced outputs
    if reservoir.output_leak_per_step < 1:  # the leak is linear, so it commutes with the readout
        apply_leak(features, batch.sequence_start_mask, reservoir.output_leak_per_step)
    return features


def solve_readouts(
    features: FloatArray, batch: SequenceBatch, regularization_strengths: FloatArray
) -> FloatArray:
    """Return the (strengths, outputs, signals) weights that minimize MSE + strength * |weights|²."""
    weights = np.empty((len(regularization_strengths), batch.targets.shape[1], features.shape[1]))
    for output, loss_mask in enumerate(batch.loss_mask.T):
        # Consecutive outputs with the same mask reuse the eigendecomposition.
        if output == 0 or not np.array_equal(loss_mask, batch.loss_mask[:, output - 1]):
            regressors = features[loss_mask]
            sample_count = max(1, len(regressors))
            eigenvalues, eigenvectors = np.linalg.eigh(regressors.T @ regressors / sample_count)
        moments = eigenvectors.T @ (regressors.T @ batch.targets[loss_mask, output]) / sample_count
        weights[:, output] = (
            moments / (np.abs(eigenvalues) + regularization_strengths[:, None]) @ eigenvectors.T
        )
    return weights * features.any(axis=0)


def replace_readout(reservoir: TrainableNetwork, weights: FloatArray) -> TrainableNetwork:
    """Return a copy of `reservoir` with the (outputs, signals) readout `weights`."""
    network = reservoir.copy()
    network.parameter_views.weights[network.layout.unit_count :] = weights
    return network


@compile_loop()
def apply_leak(features: FloatArray, start_mask: BoolArray, leak: float) -> None:
    """Low-pass filter each column in place, from a zero state at the start of each sequence."""
    for t in range(len(features)):
        for j in range(features.shape[1]):
            features[t, j] = leak * features[t, j] + (
                0.0 if start_mask[t] else (1 - leak) * features[t - 1, j]
            )
