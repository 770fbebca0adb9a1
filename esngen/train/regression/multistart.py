"""Multi-start search with successive halving: each round trains the best candidates further, on more rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from esngen.train.compute_budget import ComputeBudget
from esngen.train.data.augmentation import generate_augmented_inputs
from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch
from esngen.train.data.subsampling import MIN_SUBSAMPLE_ROW_COUNT, Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.initial_networks import draw_initial_network, reinitialize_idle_units
from esngen.train.initializers.reservoirs import draw_log_uniform
from esngen.train.initializers.subspace import LinearSystem, identify_linear_systems
from esngen.train.initializers.warm_start import draw_warm_start
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.parallel import WorkerPool
from esngen.train.regression.ensemble import (
    Candidate,
    CandidateConfig,
    compute_selection_scores,
    evaluate_candidate,
    rank_candidates,
)
from esngen.train.regression.linear_model import embed_linear_network
from esngen.train.validation import RestartTest

_TUNING = HYPERPARAMETERS.multistart


class _RoundData(NamedTuple):
    batch: SequenceBatch
    augmented_inputs: SequenceBatch
    restart_test: RestartTest | None


@dataclass
class MultiStartSearch:
    """Fits many initial networks by Levenberg-Marquardt, each with one fold excluded.

    Attributes:
        templates: One zero network for each permitted activation.
        warm_start_network: If given, every initial network derives from it.
        linear_networks: By fold, the linear model that was fitted without it. Some starts derive from it.
        restart_test: Adds to a candidate's error its excess dependence on the initial state.
        candidates: The result. It is valid after every fit, so it can be used after an interruption.
    """

    templates: Sequence[TrainableNetwork]
    subsampler: Subsampler
    budget: ComputeBudget
    workers: WorkerPool
    rng: Generator
    warm_start_network: TrainableNetwork | None = None
    linear_networks: Mapping[int, TrainableNetwork] = field(default_factory=dict)
    restart_test: RestartTest | None = None
    candidates: list[Candidate] = field(default_factory=list)

    def run_rounds(self) -> None:
        """Fill `candidates`. The row count grows geometrically, and the last round is at the finest rate."""
        first_fraction, *later_fractions = _TUNING.round_fractions
        data = self._prepare_round(self.subsampler.get_subsample(MIN_SUBSAMPLE_ROW_COUNT))
        self._run_first_round(data, first_fraction)
        final_row_count = count_final_rows(self.budget, len(self.subsampler.batch))
        for index, fraction in enumerate(later_fractions):
            growth = index / (len(later_fractions) - 1)
            if growth == 1:
                batch = self.subsampler.get_finest_subsample(final_row_count)
            else:
                row_ratio = (final_row_count / MIN_SUBSAMPLE_ROW_COUNT) ** growth
                batch = self.subsampler.get_subsample(int(MIN_SUBSAMPLE_ROW_COUNT * row_ratio))
            has_new_data = (
                len(batch) != len(data.batch) or batch.decimation_factor != data.batch.decimation_factor
            )
            if has_new_data:
                data = self._prepare_round(batch)
            parents = rank_candidates(self.candidates)
            children = self._run_later_round(parents, data, fraction)
            # Scores from different batches are not comparable.
            self.candidates = children if has_new_data else _merge_generations(parents, children)

    def _prepare_round(self, batch: SequenceBatch) -> _RoundData:
        return _RoundData(
            batch, generate_augmented_inputs(batch, _TUNING.augmented_row_count, self.rng), self.restart_test
        )

    def _run_first_round(self, data: _RoundData, fraction: float) -> None:
        batch = data.batch
        total_iteration_count = self.budget.take_fraction(fraction).count_iterations(len(batch))
        start_count = total_iteration_count // _TUNING.first_round_iteration_count
        start_count = int(
            np.clip(start_count, _TUNING.min_starts_per_fold * FOLD_COUNT, _TUNING.max_start_count)
        )
        iteration_count = max(_TUNING.min_iteration_count, total_iteration_count // start_count)
        folds, max_order = (
            batch.nonempty_folds,
            min(self.budget.layout.unit_count, HYPERPARAMETERS.subspace.max_order),
        )
        systems = {fold: identify_linear_systems(batch.mask_fold(fold), max_order) for fold in folds}
        tasks = []
        for index, rng in enumerate(self.rng.spawn(start_count)):
            fold, template = folds[index % len(folds)], self.templates[int(rng.integers(len(self.templates)))]
            template = replace(template, decimation_factor=batch.decimation_factor)
            source = self.warm_start_network
            if fold in self.linear_networks and index // len(folds) % _TUNING.linear_start_interval == 0:
                source = embed_linear_network(self.linear_networks[fold], template)
            tasks.append((template, source, systems[fold], fold, data, iteration_count, rng))
        progress_fraction = _TUNING.work_fraction * fraction
        for candidate in self.workers.map_tasks(
            "multi-start search", progress_fraction, _start_candidate, tasks
        ):
            self.candidates.append(candidate)

    def _run_later_round(self, ranked: list[Candidate], data: _RoundData, fraction: float) -> list[Candidate]:
        """Continue as many of the leading candidates as the round's budget covers."""
        total_iteration_count = self.budget.take_fraction(fraction).count_iterations(len(data.batch))
        survivors = ranked[
            : max(_TUNING.min_survivor_count, total_iteration_count // _TUNING.iteration_count)
        ]
        iteration_count = max(_TUNING.min_iteration_count, total_iteration_count // len(survivors))
        tasks = [
            (candidate, self.templates[0], data, iteration_count, rng)
            for candidate, rng in zip(survivors, self.rng.spawn(len(survivors)), strict=True)
        ]
        return list(
            self.workers.map_tasks(
                "fine-tuning", _TUNING.work_fraction * fraction, _continue_candidate, tasks
            )
        )


def count_final_rows(search_budget: ComputeBudget, log_row_count: int) -> int:
    """Return the row count of the search's last round."""
    budget = search_budget.take_fraction(_TUNING.round_fractions[-1])
    row_count = budget.count_rows(_TUNING.min_survivor_count * _TUNING.iteration_count)
    return max(MIN_SUBSAMPLE_ROW_COUNT, min(log_row_count, _TUNING.final_row_count_factor * row_count))


def _merge_generations(parents: list[Candidate], children: list[Candidate]) -> list[Candidate]:
    """Replace parent i by child i if the child scores better. Otherwise mark the parent as converged."""
    scores, merged = compute_selection_scores(parents + children), list(parents)
    for index, (parent, child) in enumerate(zip(parents, children, strict=False)):
        has_improved = scores[len(parents) + index] < scores[index]
        merged[index] = (
            child if has_improved else replace(parent, state=replace(parent.state, has_converged=True))
        )
    return merged


def _start_candidate(
    template: TrainableNetwork,
    warm_start_network: TrainableNetwork | None,
    systems: list[LinearSystem],
    fold: int,
    data: _RoundData,
    iteration_count: int,
    rng: Generator,
) -> Candidate:
    training_batch = data.batch.mask_fold(fold)
    if warm_start_network:
        network = draw_warm_start(warm_start_network, template, training_batch, rng)
    else:
        network = draw_initial_network(template, training_batch, systems, rng)
    config = CandidateConfig(
        validation_fold=fold,
        regularization_strength=draw_log_uniform(rng, *_TUNING.regularization_range),
        whitening_factor=float(rng.choice(_TUNING.whitening_factors)),
    )
    return _fit_candidate(OptimizerState(network), config, data, iteration_count)


def _continue_candidate(
    candidate: Candidate, template: TrainableNetwork, data: _RoundData, iteration_count: int, rng: Generator
) -> Candidate:
    """Train further. After convergence, and otherwise at random, first mutate the loss and the idle units."""
    state, (fold, strength, whitening_factor) = candidate.state, candidate.config
    if state.network.decimation_factor != data.batch.decimation_factor:
        state = OptimizerState(state.network.rescale_time_step(data.batch.decimation_factor))
    elif state.has_converged or rng.random() < _TUNING.mutation_probability:
        strength *= draw_log_uniform(rng, *_TUNING.regularization_mutation_range)
        if rng.random() < _TUNING.whitening_mutation_probability:
            whitening_factor = float(rng.choice(_TUNING.whitening_factors))
        if rng.random() < _TUNING.reinitialization_probability:
            network = reinitialize_idle_units(
                state.network, template, data.batch, rng, include_least_used=True
            )
            state = OptimizerState(network)
    return _fit_candidate(state, CandidateConfig(fold, strength, whitening_factor), data, iteration_count)


def _fit_candidate(
    state: OptimizerState, config: CandidateConfig, data: _RoundData, iteration_count: int
) -> Candidate:
    batch = replace(data.batch.mask_fold(config.validation_fold), whitening_factor=config.whitening_factor)
    state = optimize_network(state, batch, config.regularization_strength, iteration_count, _TUNING.tolerance)
    return evaluate_candidate(state, config, *data)
