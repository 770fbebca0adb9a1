"""The network of Erhan 2004: an echo state network (ESN) whose weights are then retrained by RTRL.

    x(n+1) = f(Win u(n+1) + W x(n) + Wback y(n)),    f(s) = 1 / (1 + exp(-s))                  (2.1)
    y(n+1) = Wout [u(n+1), x(n+1), y(n)]                                                       (2.2)

A `TrainableNetwork` represents it exactly. With a nonlinearity gain of ½, a unit's state is 2 tanh(s / 2),
and f(s) = state / 4 + ½. The network's `weights` are the merged matrix of section 2.3 in these coordinates.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.model.affine import AffineMap
from esngen.model.model import Model
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network import forward
from esngen.train.network.conversion import to_model
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.optimizers import ridge
from esngen.train.optimizers.gradient_descent import (
    AffinePreconditioner,
    iterate_batch_epochs,
    iterate_per_sample_epochs,
)

LEARNING_RATE, EPOCH_COUNT = 0.03, 1000
RANDOM_WEIGHT_BOUND = 0.5  # not specified in the thesis
LEAST_SQUARES_PENALTY = 1e-12  # only regularizes a singular system
# The smallest power of ten that keeps the readout small enough for RTRL at LEARNING_RATE.
_RTRL_START_PENALTY = 1e-3
_CANDIDATE_PENALTIES = (LEAST_SQUARES_PENALTY, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, _RTRL_START_PENALTY)
_DIVERGENCE_THRESHOLD, _MAX_ATTEMPT_COUNT = 1e4, 20
_CONNECTIVITY, _SPECTRAL_RADIUS = 0.1, 0.8
_NONLINEARITY_GAIN, _SIGMOID_GAIN, _SIGMOID_OFFSET = 0.5, 0.25, 0.5


def create_reservoir(layout: ParameterLayout, rng: Generator) -> TrainableNetwork:
    """Draw the reservoir of section 3.2. Its readout is zero."""
    n = layout.unit_count
    merged_matrix = np.zeros((layout.state_count, layout.signal_count))
    merged_matrix[:n] = rng.uniform(-1, 1, (n, layout.signal_count))
    spectral_radius = 0.0
    while spectral_radius < 0.01:  # a small sparse matrix is often nilpotent, and cannot be rescaled
        w = rng.uniform(-1, 1, (n, n)) * (rng.random((n, n)) < _CONNECTIVITY)
        spectral_radius = np.abs(np.linalg.eigvals(w)).max()
    merged_matrix[:n, layout.x] = w * _SPECTRAL_RADIUS / spectral_radius
    return from_merged_matrix(layout, merged_matrix)


def initialize_randomly(
    layout: ParameterLayout, rng: Generator, weight_bound: float = RANDOM_WEIGHT_BOUND
) -> TrainableNetwork:
    """Draw weights uniformly within ±`weight_bound` (section 4.2).

    As in the ESN, the output-to-output weights start at zero, because that linear loop could be unstable.
    """
    merged_matrix = rng.uniform(-weight_bound, weight_bound, (layout.state_count, layout.signal_count))
    merged_matrix[layout.unit_count :, layout.y] = 0
    return from_merged_matrix(layout, merged_matrix)


def initialize_from_esn(
    layout: ParameterLayout, batch: SequenceBatch, rng: Generator, penalty: float = _RTRL_START_PENALTY
) -> TrainableNetwork:
    """Draw a reservoir and fit its readout, as RTRL's initial network (section 2.3, steps 3 to 5)."""
    return fit_readout(create_reservoir(layout, rng), batch, penalty)


def from_merged_matrix(layout: ParameterLayout, merged_matrix: FloatArray) -> TrainableNetwork:
    """Convert the thesis's weights: a row per sigmoid unit, then per output, and the columns [u, x, y, 1]."""
    network = TrainableNetwork.create_zero_network(layout, quadratic=False, feedback=True)
    weights, sigmoid_map = network.parameter_views.weights, AffineMap(*_get_sigmoid_coordinates(layout))
    weights[:], weights[:, -1] = sigmoid_map.transform_columns(merged_matrix, merged_matrix[:, -1])
    network.parameter_views.nonlinearity_gain[:] = _NONLINEARITY_GAIN
    return network


def fit_readout(reservoir: TrainableNetwork, batch: SequenceBatch, penalty: float) -> TrainableNetwork:
    """Minimize the MSE (2.5) on teacher-forced states (2.4), plus `penalty` times the squared weights.

    The penalized weights are those of the sigmoid states centered on ½.
    """
    gain, _ = _get_sigmoid_coordinates(reservoir.layout)
    features = ridge.compute_features(reservoir, batch) * gain
    weights = ridge.solve_readouts(features, batch, np.array([penalty]))[0]
    return ridge.replace_readout(reservoir, weights * gain)


def train_esn(reservoir: TrainableNetwork, batch: SequenceBatch) -> TrainableNetwork:
    """Fit the readout with the ridge penalty that gives the lowest free-run error on `batch`.

    The least-squares solution of (2.5) is the first candidate, but it often destabilizes the feedback loop.
    """
    candidates = [fit_readout(reservoir, batch, penalty) for penalty in _CANDIDATE_PENALTIES]
    return min(candidates, key=lambda network: batch.compute_mse(forward.compute_outputs(network, batch)))


def predict_teacher_forced(network: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return the outputs, (rows, outputs), with the targets fed back as in (2.4)."""
    readout = network.parameter_views.weights[network.layout.unit_count :]
    return np.asarray(ridge.compute_features(network, batch) @ readout.T)


def train_rtrl(
    initial_network: TrainableNetwork,
    batch: SequenceBatch,
    epoch_count: int = EPOCH_COUNT,
    learning_rate: float = LEARNING_RATE,
    *,
    batch_updates: bool = False,
    epoch_callback: Callable[[int, TrainableNetwork], None] | None = None,
) -> tuple[TrainableNetwork, float]:
    """Retrain all weights by RTRL (section 2.2), and return the network and the learning rate used.

    The update (2.16) is applied after each sample. With `batch_updates` it is accumulated over an epoch
    (2.12) and divided by the sample count, so that one rate suits both forms. A run that diverges restarts
    at half the rate. `epoch_callback` receives the epoch number, from 1, and the network after that epoch.
    """
    coordinates = _get_sigmoid_coordinates(initial_network.layout)
    iterate_epochs = iterate_batch_epochs if batch_updates else iterate_per_sample_epochs
    samples_per_update = batch.loss_mask.any(axis=1).sum() if batch_updates else 1
    for _ in range(_MAX_ATTEMPT_COUNT):
        networks = iterate_epochs(initial_network, batch, learning_rate / samples_per_update, coordinates)
        for epoch, network in enumerate(networks, 1):
            if _has_diverged(network):
                break
            if epoch_callback:
                epoch_callback(epoch, network)
            if epoch == epoch_count:
                return network, learning_rate
        learning_rate /= 2
    raise InputError(f"RTRL diverged at every rate down to {2 * learning_rate:.1e}; set a lower rate")


def is_divergent_in_first_epoch(initial_network: TrainableNetwork, batch: SequenceBatch) -> bool:
    """Return whether one epoch of per-sample RTRL at the thesis's learning rate diverges."""
    coordinates = _get_sigmoid_coordinates(initial_network.layout)
    return _has_diverged(next(iterate_per_sample_epochs(initial_network, batch, LEARNING_RATE, coordinates)))


def build_model(network: TrainableNetwork, dataset: StandardizedDataset) -> Model:
    """Return the equivalent sigmoid model, in the units of the data."""
    return to_model(network, dataset, dataset.batch, dataset.batch, "sigmoid")


def _has_diverged(network: TrainableNetwork) -> bool:
    return not np.abs(network.theta).max() < _DIVERGENCE_THRESHOLD  # also true for NaN


def _get_sigmoid_coordinates(layout: ParameterLayout) -> AffinePreconditioner:
    """Return the affine map from the network's signals to the thesis's."""
    gain, offset = np.ones(layout.signal_count), np.zeros(layout.signal_count)
    gain[layout.x], offset[layout.x] = _SIGMOID_GAIN, _SIGMOID_OFFSET
    return AffinePreconditioner(gain, offset)
