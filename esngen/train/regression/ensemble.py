"""Ranks fitted networks and combines the best in a median ensemble.

Each network is fitted with one fold excluded. The median reduces variance, especially on short logs, and the
members' disagreement indicates inputs on which the log constrains the model poorly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState
from esngen.train.validation import RestartTest, predict_out_of_fold

_TUNING = HYPERPARAMETERS.ensemble


class CandidateConfig(NamedTuple):
    """The loss to which a candidate is fitted."""

    validation_fold: int  # excluded from the loss
    regularization_strength: float = 0.0
    whitening_factor: float = 0.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted network and the measurements by which it is ranked."""

    state: OptimizerState
    config: CandidateConfig
    fold_sse: FloatArray  # (folds,) sum of squared residuals on the selection rows
    all_rows_fold_sse: (
        FloatArray  # the same with the grading rows, to choose what is distilled and not graded
    )
    augmented_predictions: FloatArray  # (rows, outputs) on the augmented inputs

    @property
    def network(self) -> TrainableNetwork:
        return self.state.network


def evaluate_candidate(
    state: OptimizerState,
    config: CandidateConfig,
    batch: SequenceBatch,
    augmented_inputs: SequenceBatch,
    restart_test: RestartTest | None = None,
) -> Candidate:
    """Measure a fitted network. Only candidates that were evaluated on the same batches are comparable."""
    outputs = compute_outputs(state.network, batch)
    extra_mse = _TUNING.mse_floor
    if restart_test:
        extra_mse += float(restart_test.measure_excess(state.network, batch, outputs).mean())
    fold_sse, all_rows_fold_sse = (
        rows.compute_fold_sse(outputs) + extra_mse * rows.effective_sample_count / len(batch.nonempty_folds)
        for rows in (batch.selection_batch, batch)
    )
    return Candidate(
        state, config, fold_sse, all_rows_fold_sse, compute_outputs(state.network, augmented_inputs)
    )


def compute_selection_scores(candidates: Sequence[Candidate]) -> FloatArray:
    """Return one score per candidate. Lower is better, and scores are comparable across validation folds.

    The score is the relative error times a power of the disagreement. The relative error is the largest
    ratio, over the folds, of the candidate's RMSE to the best validation RMSE on that fold. The disagreement
    is the RMS distance, on augmented inputs, from the median prediction of the most accurate candidates.
    """
    fold_sse = np.array([candidate.fold_sse for candidate in candidates])
    validation_folds = np.array([candidate.config.validation_fold for candidate in candidates])
    validation_sse = np.where(validation_folds[:, None] == np.arange(FOLD_COUNT), fold_sse, np.inf)
    relative_error = np.sqrt(fold_sse / validation_sse.min(axis=0)).max(axis=1)

    accurate_count = np.count_nonzero(
        relative_error < _TUNING.max_reference_error_ratio * relative_error.min()
    )
    reference_count = min(len(candidates) // _TUNING.reference_divisor, accurate_count)
    reference = np.argsort(relative_error, kind="stable")[: max(_TUNING.min_reference_count, reference_count)]
    predictions = np.array([candidate.augmented_predictions for candidate in candidates])
    disagreement = np.sqrt(
        np.square(predictions - np.median(predictions[reference], axis=0)).mean(axis=(1, 2))
    )
    floor = np.median(disagreement[reference]) * _TUNING.disagreement_floor_ratio + 1e-6
    return np.asarray(relative_error * np.maximum(disagreement, floor) ** _TUNING.disagreement_exponent)


def group_by_fold(candidates: Sequence[Candidate]) -> list[list[TrainableNetwork]]:
    """Return, for each fold, the networks that were fitted without it."""
    return [
        [candidate.network for candidate in candidates if candidate.config.validation_fold == fold]
        for fold in range(FOLD_COUNT)
    ]


def select_grading_networks(candidates: Sequence[Candidate]) -> list[list[TrainableNetwork]]:
    """Return, by fold, the ensemble's members that excluded it, or else the best other candidate that did."""
    scores = np.sort(compute_selection_scores(candidates))
    count = np.count_nonzero(scores <= HYPERPARAMETERS.validation.max_candidate_score_ratio * scores[0])
    members = group_by_fold(Ensemble.select_members(candidates).members)
    others = group_by_fold(rank_candidates(candidates)[:count])
    return [networks or substitutes[:1] for networks, substitutes in zip(members, others, strict=True)]


def rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates sorted by selection score, best first."""
    return [candidates[index] for index in np.argsort(compute_selection_scores(candidates), kind="stable")]


@dataclass(frozen=True)
class Ensemble:
    members: list[Candidate]  # best first
    extra_members: list[Candidate]  # used only to estimate the spread of a small ensemble

    @classmethod
    def select_members(cls, candidates: Sequence[Candidate]) -> Self:
        """Return the ensemble of the candidates whose scores are close to the best."""
        scores, ranked = np.sort(compute_selection_scores(candidates)), rank_candidates(candidates)
        member_count = min(
            _TUNING.max_size, int(np.count_nonzero(scores <= _TUNING.max_score_ratio * scores[0]))
        )
        return cls(ranked[:member_count], ranked[member_count : _TUNING.min_spread_size])

    @property
    def networks(self) -> list[TrainableNetwork]:
        return [member.network for member in self.members]

    def predict_median(self, batch: SequenceBatch) -> tuple[FloatArray, FloatArray]:
        """Return the members' median and the spread about it, both of shape (rows, outputs)."""
        outputs = np.array(
            [compute_outputs(member.network, batch) for member in self.members + self.extra_members]
        )
        median = np.median(outputs[: len(self.members)], axis=0)
        return median, np.quantile(np.abs(outputs - median), _TUNING.spread_quantile, axis=0)

    def predict_out_of_fold(self, batch: SequenceBatch) -> FloatArray:
        """Predict each fold by the median of the members that excluded it; NaN if there are none."""
        return predict_out_of_fold(group_by_fold(self.members), batch)
