"""Chooses the rate at which the exported network advances, and refits the network to it."""

from dataclasses import replace

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.front_end import MAX_DECIMATION_FACTOR, FrontEnd
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.data.subsampling import decimate_batch, find_group_starts
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.regression.linear_model import stabilize_poles

_TUNING = HYPERPARAMETERS.decimation


def apply_front_end(batch: SequenceBatch, factor: int) -> SequenceBatch:
    """Decimate as the front end does: a step reads the rows up to it, and predicts the rows that follow."""
    if factor == 1:
        return batch
    sequences = np.split(batch.inputs, batch.start_indices[1:])
    inputs = np.vstack([FrontEnd(factor).compute_features(sequence) for sequence in sequences])
    return replace(decimate_batch(batch, factor), inputs=inputs)


def hold_outputs(outputs: FloatArray, batch: SequenceBatch, factor: int) -> FloatArray:
    """Repeat `outputs`, which has a row for each group of `factor` rows, to the length of `batch`."""
    return np.repeat(outputs, np.diff(find_group_starts(batch, factor), append=len(batch)), axis=0)


def fit_export_rate(
    network: TrainableNetwork, batch: SequenceBatch, validation_rmse: FloatArray, max_factor: int
) -> TrainableNetwork:
    """Return `network` at the largest decimation factor up to `max_factor` that adds a negligible error.

    `batch` is at the log's rate, and `validation_rmse` is standardized, per output.
    """
    full_rate = network if network.decimation_factor == 1 else _refit_network(network, batch, 1)
    outputs, factor = compute_outputs(full_rate, batch), 1
    while 2 * factor <= min(max_factor, MAX_DECIMATION_FACTOR):
        held = hold_outputs(outputs[find_group_starts(batch, 2 * factor)], batch, 2 * factor)
        if not np.all(np.std(held - outputs, axis=0) <= _TUNING.max_hold_error_ratio * validation_rmse):
            break
        factor *= 2
    if factor == 1:
        return full_rate
    decimated = _refit_network(full_rate, batch, factor)
    held = hold_outputs(compute_outputs(decimated, apply_front_end(batch, factor)), batch, factor)
    mse_increase = batch.compute_rmse(held) ** 2 - batch.compute_rmse(outputs) ** 2
    return (
        decimated
        if np.all(mse_increase <= _TUNING.max_mse_increase_ratio * validation_rmse**2)
        else full_rate
    )


def _refit_network(network: TrainableNetwork, batch: SequenceBatch, factor: int) -> TrainableNetwork:
    state = OptimizerState(network.rescale_time_step(factor), _TUNING.initial_damping)
    batch = apply_front_end(batch, factor)
    project = None if network.parameter_views.nonlinearity_gain.any() else stabilize_poles
    return optimize_network(
        state, batch, _TUNING.regularization_strength, _TUNING.iteration_count, project=project
    ).network
