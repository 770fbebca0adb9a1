"""Initializes one classifier and fits it by Adam on augmented minibatches."""

import numpy as np
from numpy.random import Generator

from esngen.train.classification.augmentation import compute_offset_factor, perturb_inputs
from esngen.train.classification.loss import compute_cross_entropy_gradient
from esngen.train.classification.segments import sample_segments
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS, ClassifierHyperparameters
from esngen.train.initializers.reservoirs import draw_log_uniform, draw_unit_radius_matrix
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.adam import Adam

_TUNING = HYPERPARAMETERS.classification


def create_initial_classifier(
    template: TrainableNetwork, hyperparameters: ClassifierHyperparameters, rng: Generator
) -> TrainableNetwork:
    """Return an orthogonal reservoir with a zero readout. Its gains and initial state are frozen."""
    network, layout, unit_count = template.copy(), template.layout, template.layout.unit_count
    weights, log_leak, gain, *_ = network.parameter_views
    scale, radius = hyperparameters.input_scale, hyperparameters.spectral_radius
    weights[:unit_count, layout.v] = (
        scale * rng.normal(size=(unit_count, layout.input_count)) / np.sqrt(layout.input_count)
    )
    weights[:unit_count, layout.x] = radius * draw_unit_radius_matrix(rng, "orthogonal", unit_count)
    weights[:unit_count, -1] = scale * rng.normal(size=unit_count) * _TUNING.initial_bias_ratio
    log_leak[:] = np.log([draw_log_uniform(rng, *_TUNING.initial_leak_range) for _ in range(unit_count)])
    gain[:] = 1
    network.trainable_views.nonlinearity_gain[:] = network.trainable_views.initial_state[:] = False
    return network


def freeze_reservoir(network: TrainableNetwork) -> TrainableNetwork:
    """Return a copy in which only the readout is trainable."""
    network = network.freeze_all_but_weights()
    network.trainable_views.weights[: network.layout.unit_count] = False
    return network


def optimize_classifier(
    network: TrainableNetwork,
    batch: SequenceBatch,
    hyperparameters: ClassifierHyperparameters,
    step_count: int,
    rng: Generator,
) -> TrainableNetwork:
    """Minimize the cross-entropy with weight decay. The rate decays to 0 over the last half of the steps."""
    network, layout, mask = network.copy(), network.layout, network.trainable_mask
    offset_factor = hyperparameters.offset_scale * compute_offset_factor(batch)
    decay = np.zeros(layout.parameter_count)
    layout.split_vector(decay).weights[:, :-1] = _TUNING.weight_decay
    # A step changes a preactivation in proportion to the number of its weights.
    size_factor = min(1, _TUNING.full_rate_signal_count / layout.signal_count)
    adam = Adam(network.trainable_count, _TUNING.adam_beta1, _TUNING.adam_beta2)
    for step in range(1, step_count + 1):
        minibatch = sample_segments(batch, _TUNING.minibatch_row_count, rng)
        minibatch = perturb_inputs(minibatch, offset_factor, hyperparameters.noise_std, rng)
        gradient = compute_cross_entropy_gradient(network, minibatch) + (decay * network.theta)[mask]
        gradient = gradient * layout.output_count / minibatch.effective_sample_count  # the mean over the rows
        gradient = np.nan_to_num(
            gradient * min(1, _TUNING.max_gradient_norm / (np.linalg.norm(gradient) + 1e-12))
        )
        rate = _TUNING.learning_rate * min(1, 2 - 2 * step / step_count) * size_factor
        network.theta[mask] += adam.compute_step(gradient, rate)
        network.parameter_views.log_leak[:] = network.parameter_views.log_leak.clip(_TUNING.min_log_leak, 0)
    return network
