"""Diagnostics of a trained network: its settling time, and likely causes of a poor fit."""

from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.training_metadata import TrainingMetadata
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.diagnostics


class Settling(NamedTuple):
    row_count: int  # until a network that starts mid-sequence agrees with one that ran from the start
    has_fading_memory: bool  # if False they never agree, and `row_count` is the simulated length

    def to_metadata(self) -> TrainingMetadata:
        return {"warm_up_rows": self.row_count, "forgets_its_start": self.has_fading_memory}


def measure_settling(network: TrainableNetwork, batch: SequenceBatch, rmse: FloatArray) -> Settling:
    """Restart `network` at several rows of the longest sequence, and measure how long its outputs differ.

    Differences within `rmse`, the standardized validation RMSE per output, are ignored.
    """
    longest = int(np.argmax(batch.sequence_lengths))
    sequence = batch.start_indices[longest] + np.arange(batch.sequence_lengths[longest])
    # A short sequence is repeated, since the network's memory may be longer than it.
    row_indices = np.resize(sequence, np.clip(len(sequence), *_TUNING.simulation_length_range))

    def simulate_from(start: int) -> FloatArray:
        tail = batch.select_rows(row_indices[start:])
        return compute_outputs(network, tail.with_sequence_starts(np.arange(len(tail)) == 0))

    reference, tolerance = simulate_from(0), np.fmax(rmse, _TUNING.min_settling_tolerance)
    settling_times = []
    # The irrational spacing keeps the restarts from coinciding with the repetitions.
    for start in np.linspace(0, len(row_indices) / np.e, _TUNING.trial_count + 1)[1:].astype(int):
        differs = (np.abs(simulate_from(start) - reference[start:]) > tolerance).any(axis=1)
        settling_time = int(np.flatnonzero(differs).max(initial=-1)) + 1
        has_settled = settling_time <= _TUNING.max_settling_fraction * (len(row_indices) - start)
        settling_times.append(settling_time if has_settled else np.inf)
    second_longest = np.sort(settling_times)[-2]  # tolerates one outlier
    return Settling(
        int(min(second_longest, len(row_indices))) * batch.decimation_factor,
        bool(np.isfinite(second_longest)),
    )


def check_against_mean_baseline(
    dataset: StandardizedDataset, rmse: FloatArray, mean_baseline_rmse: FloatArray
) -> list[str]:
    """Return a warning, with the likely cause, for each output that does not beat the mean baseline."""
    batch, warnings = dataset.batch, []
    for index, channel in enumerate(dataset.outputs):
        targets = batch.targets[batch.loss_mask[:, index], index]
        if np.ptp(targets) == 0 or rmse[index] >= _TUNING.mean_baseline_ratio * mean_baseline_rmse[index]:
            cause = _describe_likely_cause(batch.inputs, targets)
            warnings.append(f"the model predicts {channel.name!r} no better than its mean does: {cause}")
    return warnings


def _describe_likely_cause(inputs: FloatArray, targets: FloatArray) -> str:
    if np.ptp(targets) == 0:
        return "the target is constant in this log, so there is nothing to learn"
    if not np.ptp(inputs, axis=0).any():
        return "every input is constant in this log; record one in which they vary"
    if len(targets) < _TUNING.short_log_row_count:
        return f"{len(targets)} rows may be too few, or the target does not depend on the inputs"
    if np.mean(np.diff(targets) ** 2) > targets.var():
        return "the target looks like noise that is independent of the inputs; check the choice of columns"
    return "the target depends on a missing input, or lags the inputs by more than the network's memory"
