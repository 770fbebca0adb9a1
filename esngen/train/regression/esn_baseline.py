"""The echo state network (ESN) baseline: a cross-validated random search over reservoirs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray, IntArray
from esngen.train.compute_budget import ComputeBudget
from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.reservoirs import draw_reservoir
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers import ridge
from esngen.train.parallel import WorkerPool
from esngen.train.validation import predict_out_of_fold

_TUNING = HYPERPARAMETERS.baseline


@dataclass(frozen=True)
class EsnBaseline:
    fold_networks: list[TrainableNetwork]  # one reservoir; readout i is fitted with fold i excluded
    regularization_strength: float
    score: float  # validation MSE plus robustness penalties

    def predict_out_of_fold(self, batch: SequenceBatch) -> FloatArray:
        """Predict each fold with the readout that excluded it."""
        return predict_out_of_fold([[network] for network in self.fold_networks], batch)

    def fit_all_folds(self, batch: SequenceBatch) -> TrainableNetwork:
        return ridge.fit_readout(self.fold_networks[0], batch, self.regularization_strength)


def search_reservoirs(
    template: TrainableNetwork,
    batch: SequenceBatch,
    augmented_inputs: SequenceBatch,
    budget: ComputeBudget,
    workers: WorkerPool,
    rng: Generator,
    progress_fraction: float,
) -> Iterator[EsnBaseline]:
    """Evaluate as many random reservoirs as `budget` covers, and yield each one that is the best so far."""
    layout, row_count = template.layout, len(batch) + len(augmented_inputs)
    reservoir_count = int(np.clip(budget.count_reservoirs(row_count), *_TUNING.reservoir_count_range))
    seeds = rng.integers(2**63, size=max(_TUNING.reservoir_count_range))

    def evaluate_seeds(template: TrainableNetwork, seeds: IntArray, fraction: float) -> Iterator[EsnBaseline]:
        tasks = [(template, batch, augmented_inputs, np.random.default_rng(seed)) for seed in seeds]
        return workers.map_tasks("searching reservoirs", fraction, _evaluate_reservoir, tasks)

    # The budget covers few large reservoirs, so small pilot reservoirs rank the seeds' hyperparameters first.
    pilot_layout = replace(layout, unit_count=_TUNING.pilot_unit_count)
    pilot_count = replace(budget, layout=pilot_layout).count_reservoirs(row_count)
    if layout.unit_count > pilot_layout.unit_count and reservoir_count < min(pilot_count, len(seeds)):
        pilot_template = TrainableNetwork.create_zero_network(
            pilot_layout,
            quadratic=template.quadratic,
            feedback=template.has_trainable_feedback,
            output_leak=template.output_leak,
        )
        progress_fraction /= 2
        pilots = evaluate_seeds(pilot_template, seeds[:pilot_count], progress_fraction)
        seeds = seeds[np.argsort([pilot.score for pilot in pilots])]
    best = None
    for baseline in evaluate_seeds(template, seeds[:reservoir_count], progress_fraction):
        if best is None or baseline.score < best.score:
            yield (best := baseline)


def _evaluate_reservoir(
    template: TrainableNetwork, batch: SequenceBatch, augmented_inputs: SequenceBatch, rng: Generator
) -> EsnBaseline:
    """Draw a reservoir and cross-validate its ridge strength."""
    low, high = _TUNING.log10_ridge_strength_range
    strengths = np.logspace(low, high, high - low + 1)
    reservoir = draw_reservoir(template, rng, len(batch))
    features = ridge.compute_features(reservoir, batch)
    readouts = np.array(  # (folds, strengths, outputs, signals)
        [ridge.solve_readouts(features, batch.mask_fold(fold), strengths) for fold in range(FOLD_COUNT)]
    )
    scores = _compute_robustness_penalties(reservoir, readouts.mean(axis=0), batch, augmented_inputs)
    for fold in range(FOLD_COUNT):
        fold_sse = [
            batch.selection_batch.compute_fold_sse(outputs)[fold]
            for outputs in features @ readouts[fold].transpose(0, 2, 1)
        ]
        scores += np.array(fold_sse) / batch.selection_batch.effective_sample_count

    def build_baseline(index: int) -> EsnBaseline:
        fold_networks = [ridge.replace_readout(reservoir, readout) for readout in readouts[:, index]]
        return EsnBaseline(fold_networks, float(strengths[index]), float(scores[index]))

    best_index = int(np.argmin(scores))
    if not template.has_trainable_feedback:
        return build_baseline(best_index)
    # The teacher-forced error does not show whether the closed loop is stable, so add the free-run error.
    baselines = [
        replace(
            baseline,
            score=baseline.score + batch.selection_batch.compute_mse(baseline.predict_out_of_fold(batch)),
        )
        for baseline in map(build_baseline, range(best_index, len(strengths), 2))
    ]
    return min(baselines, key=lambda baseline: baseline.score)


def _compute_robustness_penalties(
    reservoir: TrainableNetwork, readouts: FloatArray, batch: SequenceBatch, augmented_inputs: SequenceBatch
) -> FloatArray:
    """Return an MSE penalty for each of the (strengths, outputs, signals) `readouts`.

    Large weights that cancel on the log amplify rounding noise, and extrapolate badly to other inputs.
    """
    noise_gain = np.square(
        readouts[:, :, reservoir.layout.x] / reservoir.parameter_views.nonlinearity_gain
    ).sum(axis=(1, 2))
    max_output = _TUNING.max_output_ratio * np.abs(batch.targets_filled).max()
    outputs = ridge.compute_features(reservoir, augmented_inputs) @ readouts.transpose(0, 2, 1)
    excess = np.maximum(np.abs(outputs) - max_output, 0)
    return np.asarray(_TUNING.state_noise_variance * noise_gain + np.square(excess).mean(axis=(1, 2)))
