"""The classifier trainer: selects hyperparameters by cross-validation, and then fits all the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.data.label_encoding import Label
from esngen.data.recordings import Recordings
from esngen.model.channel import Channel
from esngen.model.model import Model
from esngen.train.classification.fitting import (
    create_initial_classifier,
    freeze_reservoir,
    optimize_classifier,
)
from esngen.train.classification.loss import compute_cross_entropy
from esngen.train.classification.segments import Segments, sample_segments
from esngen.train.config import TrainingConfig
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS, ClassifierHyperparameters
from esngen.train.network.conversion import to_model
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.parallel import ProgressCallback, WorkerPool, use_training_numerics
from esngen.train.result import QuantizationEvaluator, TrainingResult

_TUNING = HYPERPARAMETERS.classification
_CROSS_VALIDATION_PROGRESS = 0.8


class _FitConfig(NamedTuple):
    hyperparameters: ClassifierHyperparameters
    trains_reservoir: bool  # False for the ESN baseline


class _FitTask(NamedTuple):
    config: _FitConfig
    training_batch: SequenceBatch
    validation_batch: SequenceBatch


@dataclass(frozen=True)
class _FoldResult:
    config: _FitConfig
    network: TrainableNetwork
    validation_batch: SequenceBatch
    validation_loss: float


def train_classifier(
    data: Recordings,
    class_indices: Sequence[IntArray],
    classes: Sequence[Label],
    config: TrainingConfig,
    *,
    evaluator: QuantizationEvaluator,
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Train a model with one score per class on the inputs of `data`.

    `class_indices` has one (rows,) array per recording, of indices into `classes` or UNLABELED. After a
    KeyboardInterrupt the result is the best model so far; the exception propagates only if there is none yet.
    """
    if config.method or config.refine not in ("lm", "bptt", "none"):
        raise InputError(f"a classifier cannot be trained by {config.method or config.refine}")
    with use_training_numerics():
        trainer, interrupted = _ClassifierTrainer(data, class_indices, classes, config, progress), False
        try:
            trainer.run_stages()
        except KeyboardInterrupt:
            if not trainer.fold_results:
                raise
            interrupted = True
        return trainer.build_result(evaluator, interrupted=interrupted)


class _ClassifierTrainer:
    """Stores each fit as it arrives, so that `build_result` works after an interruption."""

    def __init__(
        self,
        data: Recordings,
        class_indices: Sequence[IntArray],
        classes: Sequence[Label],
        config: TrainingConfig,
        progress: ProgressCallback | None,
    ) -> None:
        self.classes, self.config, self.workers = classes, config, WorkerPool(config.jobs, progress)
        self.rng = np.random.default_rng(config.seed)
        # Only the inputs of this dataset are used; the class indices are placeholder targets.
        targets = [indices[:, None].astype(float) for indices in class_indices]
        self.dataset = standardize_dataset(
            replace(data, target_names=["label"], targets=targets),
            washout=0,
            input_ranges=config.input_ranges,
        )
        self.segments = Segments.from_recordings(
            self.dataset.batch, class_indices, len(classes), config.washout or 0, self.rng
        )
        self.output_leak = training_leak = config.output_leak
        if config.output_leak == 1:
            self.output_leak = self.segments.output_leak
            training_leak = max(self.output_leak, self.segments.training_leak)
        self.template = TrainableNetwork.create_zero_network(
            ParameterLayout(len(self.dataset.inputs), config.units, len(classes)),
            quadratic=config.activation in (None, "quadratic"),
            feedback=bool(config.feedback),
            output_leak=training_leak,
        )
        batch_ratio = np.clip(
            len(self.dataset.batch) / _TUNING.minibatch_row_count, 1, _TUNING.max_batch_ratio
        )
        self.step_count = int(_TUNING.step_counts[config.effort] * batch_ratio**0.5)
        self.fold_results: list[_FoldResult] = []
        self.final_network: TrainableNetwork | None = None

    def run_stages(self) -> None:
        self._run_cross_validation()
        batch, best_config = self.segments.batch, _select_best_folds(self.fold_results)[0].config
        task = _FitTask(
            best_config, batch, sample_segments(batch, _TUNING.max_evaluation_row_count, self.rng)
        )
        results = self._run_fits(
            "fine-tuning", 1 - _CROSS_VALIDATION_PROGRESS, [task] * _TUNING.final_fit_count
        )
        self.final_network = min(results, key=lambda result: result.validation_loss).network

    def build_result(self, evaluator: QuantizationEvaluator, *, interrupted: bool) -> TrainingResult:
        best_folds = _select_best_folds(self.fold_results)
        baseline_results = [result for result in self.fold_results if not result.config.trains_reservoir]
        accuracy, majority_accuracy = _compute_accuracy(best_folds), _compute_majority_accuracy(best_folds)
        metrics = {
            "commonest": majority_accuracy,
            "plain": _compute_accuracy(_select_best_folds(baseline_results)) if baseline_results else None,
            "refined": accuracy if self.config.refine != "none" else None,
            "fixed": self._compute_fixed_accuracy(best_folds, evaluator),
        }
        warnings = []
        if accuracy <= majority_accuracy:
            warnings.append(
                "this is no better than the majority-class baseline: the inputs may not separate the classes"
            )
        model = self._build_model(self.final_network or best_folds[0].network)
        model = replace(model, output_leak=self.output_leak, training=self.config.to_metadata())
        model = model.with_metadata({"rows": len(self.dataset.batch), "held_back": dict(metrics)})
        return TrainingResult(model, interrupted, warnings, metrics)

    def _run_cross_validation(self) -> None:
        segments, folds = self.segments, self.segments.batch.nonempty_folds
        if len(folds) < 2:
            raise InputError("too few rows: a classifier needs labeled rows for both training and validation")
        trains_reservoir = self.config.refine != "none"
        configs = [_FitConfig(hyperparameters, trains_reservoir) for hyperparameters in _TUNING.candidates]
        if trains_reservoir:
            configs.append(_FitConfig(_TUNING.candidates[_TUNING.baseline_candidate_index], False))
        splits = [
            (
                segments.get_training_batch(fold),
                segments.sample_validation_batch(fold, _TUNING.max_evaluation_row_count, self.rng),
            )
            for fold in folds
        ]
        tasks = [_FitTask(config, *split) for config in configs for split in splits]
        for result in self._run_fits("cross-validating", _CROSS_VALIDATION_PROGRESS, tasks):
            self.fold_results.append(result)

    def _run_fits(self, stage: str, progress_fraction: float, tasks: list[_FitTask]) -> Iterator[_FoldResult]:
        arguments = [
            (self.template, task, self.step_count, rng)
            for task, rng in zip(tasks, self.rng.spawn(len(tasks)), strict=True)
        ]
        return self.workers.map_tasks(stage, progress_fraction, _fit_fold, arguments)

    def _build_model(self, network: TrainableNetwork) -> Model:
        batch = sample_segments(
            self.segments.batch, _TUNING.max_evaluation_row_count, np.random.default_rng(0)
        )
        max_score = float(np.ceil(_TUNING.score_headroom * np.abs(compute_outputs(network, batch)).max() + 1))
        outputs = tuple(Channel(str(label), -max_score, max_score) for label in self.classes)
        model = to_model(
            network, replace(self.dataset, outputs=outputs), batch, batch, self.config.activation
        )
        return replace(model, classes=tuple(self.classes))

    def _compute_fixed_accuracy(
        self, results: list[_FoldResult], evaluator: QuantizationEvaluator
    ) -> float | None:
        scores = []
        for result in results:
            inputs = self.dataset.restore_inputs(result.validation_batch)
            if (outputs := evaluator.predict_fixed(self._build_model(result.network), inputs)) is None:
                return None
            scores.append(np.concatenate(outputs))
        return _compute_accuracy(results, scores)


def _fit_fold(template: TrainableNetwork, task: _FitTask, step_count: int, rng: Generator) -> _FoldResult:
    config, training_batch, validation_batch = task
    network = create_initial_classifier(template, config.hyperparameters, rng)
    if not config.trains_reservoir:
        network = freeze_reservoir(network)
    network = optimize_classifier(network, training_batch, config.hyperparameters, step_count, rng)
    loss = compute_cross_entropy(compute_outputs(network, validation_batch), validation_batch)
    return _FoldResult(config, network, validation_batch, loss)


def _select_best_folds(results: list[_FoldResult]) -> list[_FoldResult]:
    """Return the folds of the lowest-loss configuration, among those with the most folds completed."""
    groups: dict[_FitConfig, list[_FoldResult]] = {}
    for result in results:
        groups.setdefault(result.config, []).append(result)
    return min(
        groups.values(), key=lambda group: (-len(group), sum(result.validation_loss for result in group))
    )


def _compute_accuracy(results: list[_FoldResult], scores: list[FloatArray] | None = None) -> float:
    """Pool the validation accuracy over `results`. `scores` replaces the networks' own outputs."""
    scores = scores or [compute_outputs(result.network, result.validation_batch) for result in results]
    is_correct = []
    for fold_scores, result in zip(scores, results, strict=True):
        batch = result.validation_batch
        is_correct.append((fold_scores.argmax(axis=1) == batch.targets.argmax(axis=1))[batch.loss_mask[:, 0]])
    return float(np.concatenate(is_correct).mean())


def _compute_majority_accuracy(results: list[_FoldResult]) -> float:
    batches = [result.validation_batch for result in results]
    class_counts = sum(batch.targets[batch.loss_mask[:, 0]].sum(axis=0) for batch in batches)
    return float(np.max(class_counts) / np.sum(class_counts))
