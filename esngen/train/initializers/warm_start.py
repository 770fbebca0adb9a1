"""Initial networks for the multi-start search that derive from an existing network."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.initial_networks import reinitialize_idle_units
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import project_to_bounds
from esngen.train.optimizers.ridge import fit_readout

_TUNING = HYPERPARAMETERS.initialization


def draw_warm_start(
    source: TrainableNetwork, template: TrainableNetwork, batch: SequenceBatch, rng: Generator
) -> TrainableNetwork:
    """Return `source` with the mask and time step of `template`, either unchanged or reconditioned.

    Reconditioning shrinks the weights and refits the readout, because large weights that cancel each other
    restrict the optimizer to very small steps.
    """
    network = replace(source, trainable_mask=template.trainable_mask)
    network = project_to_bounds(network.rescale_time_step(template.decimation_factor))
    if rng.random() < _TUNING.warm_start_unchanged_probability:
        return network
    recurrent_weights = network.parameter_views.weights[: network.layout.unit_count, network.layout.x]
    if (max_weight := np.abs(recurrent_weights).max()) > _TUNING.warm_start_max_weight:
        recurrent_weights /= max_weight
    return fit_readout(reinitialize_idle_units(network, template, batch, rng), batch, _TUNING.ridge_strength)
