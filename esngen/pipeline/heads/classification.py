"""The classification head: the outputs are one score per class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.data.glitches import InputRanges
from esngen.data.label_encoding import encode_labels, find_classes
from esngen.data.labeled_logs import load_labeled_logs
from esngen.model.model import Model
from esngen.model.training_metadata import TradeOffPoint
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.base import NETWORK_VARIANT_TITLES, TaskHead, get_written_metric
from esngen.pipeline.metadata import parse_finite_array
from esngen.pipeline.metrics import ClassificationEvaluation, evaluate_classification
from esngen.pipeline.quantization_evaluator import PlanEvaluator
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.table import Cell, Table
from esngen.train.config import TrainingConfig
from esngen.train.result import TrainingResult

if TYPE_CHECKING:
    from esngen.train.parallel import ProgressCallback

_DEFAULT_LABEL_COLUMN = "label"


@dataclass(frozen=True)
class ClassificationHead(TaskHead[ClassificationEvaluation]):
    """`label_column` is the column of a log that holds the labels; None takes them from the file names."""

    label_column: str | None = _DEFAULT_LABEL_COLUMN
    variant_titles: ClassVar[Mapping[str, str]] = {
        "commonest": "majority-class baseline",
        **NETWORK_VARIANT_TITLES,
    }
    baseline_variant = "commonest"
    settling_hint = "Its scores are long averages, so call init at the start of each recording."

    @classmethod
    def from_model(cls, model: Model) -> Self:
        if model.metadata.get("label_from_names"):
            return cls(None)
        return cls(str(model.metadata.get("label") or _DEFAULT_LABEL_COLUMN))

    def load_training_dataset(
        self,
        paths: list[Path],
        options: ReaderOptions,
        start_model: Model | None = None,
        input_ranges: InputRanges | None = None,
    ) -> Dataset:
        return self._load_dataset(paths, options, None, input_ranges)

    def load_evaluation_dataset(self, model: Model, paths: list[Path], options: ReaderOptions) -> Dataset:
        if options.targets is not None:
            raise InputError("this model is a classifier; name its column with --label, not --targets")
        return self._load_dataset(paths, options, model, None)

    def _load_dataset(
        self, paths: list[Path], options: ReaderOptions, model: Model | None, input_ranges: InputRanges | None
    ) -> Dataset:
        recordings, labels, diagnostics = load_labeled_logs(
            paths,
            inputs=options.inputs,
            label=self.label_column if options.label is None else options.label,
            sequence=options.sequence,
            missing=options.missing,
            time=options.time,
            resample=options.resample,
            input_names=model.input_names if model else None,
            model=model,
            input_ranges=input_ranges,
        )
        return Dataset(recordings, labels, diagnostics)

    def train_model(
        self,
        dataset: Dataset,
        config: TrainingConfig,
        on_progress: "ProgressCallback | None",
        start_model: Model | None = None,
    ) -> TrainingResult:
        from esngen.train.classification.trainer import train_classifier

        classes = find_classes(dataset.labels)
        class_indices = encode_labels(dataset.labels, classes)
        return train_classifier(
            dataset.recordings,
            class_indices,
            classes,
            config,
            evaluator=PlanEvaluator(),
            progress=on_progress,
        )

    def finalize_model(self, model: Model, dataset: Dataset) -> Model:
        """Store the source of the labels, which `score` and `report` then use by default."""
        return model.with_metadata(
            {"label": self.label_column, "label_from_names": self.label_column is None}
        )

    def add_validation_metric(self, point: TradeOffPoint, result: TrainingResult) -> TradeOffPoint:
        return {**point, "held_back_accuracy": get_written_metric(result)}

    def compute_pooled_error(self, result: TrainingResult) -> float:
        return float(1 - get_written_metric(result))

    def describe_baseline_failures(self, result: TrainingResult) -> list[str]:
        accuracy, baseline = get_written_metric(result), result.validation_metrics[self.baseline_variant]
        if accuracy > baseline or accuracy == 1:
            return []
        return [f"the accuracy of {accuracy:.1%} is no better than the majority class's {baseline:.1%}"]

    def is_acceptable(self, result: TrainingResult) -> bool:
        """Always true: a useful detector of a rare class can be less accurate than the majority class."""
        return True

    def get_task_fields(self, dataset: Dataset) -> dict[str, Any]:
        return {"classes": tuple(find_classes(dataset.labels))}

    def compute_constant_outputs(self, model: Model, training_set: Dataset) -> FloatArray:
        """Each class's score is its frequency in training."""
        scores = [np.zeros((len(labels), 1)) for labels in training_set.labels]
        return np.asarray(
            self.evaluate_outputs(model, scores, training_set).confusion_matrix.sum(axis=1), float
        )

    def compute_validation_metric(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int
    ) -> float:
        return self.evaluate_outputs(model, outputs, dataset, skipped_row_count).accuracy

    def evaluate_outputs(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int = 0
    ) -> ClassificationEvaluation:
        return evaluate_classification(model, outputs, dataset.labels, skipped_row_count)

    def predict_labels(self, model: Model, outputs: FloatArray) -> list[str]:
        labels: list[str] = np.take(model.output_names, outputs.argmax(axis=1)).tolist()
        return labels

    def serialize_training(self, result: TrainingResult, dataset: Dataset) -> dict[str, Any]:
        return {
            "classes": result.model.classes,
            "held_back_accuracy": {
                variant: result.validation_metrics[variant] for variant in self.variant_titles
            },
            "warnings": result.warnings,
            "budget": result.model.metadata.get("budget"),
        }

    def tabulate_validation(self, result: TrainingResult) -> Table:
        rows = [
            [
                title,
                None
                if (accuracy := result.validation_metrics[variant]) is None
                else round(100 * accuracy, 1),
                mark,
            ]
            for variant, title, mark in self._list_variants(result)
        ]
        return Table(["validation accuracy", "%", ""], rows)

    def summarize_model(self, model: Model) -> list[str]:
        return [f"{len(model.classes)} classes"]

    def tabulate_trade_off_metrics(self, model: Model, points: Sequence[TradeOffPoint]) -> Table:
        return Table(["accuracy"], [[point.get("held_back_accuracy")] for point in points])

    def serialize_evaluation(self, model: Model, evaluation: ClassificationEvaluation) -> dict[str, Any]:
        matrix = evaluation.confusion_matrix
        return {
            "accuracy": evaluation.accuracy,
            "correct": int(matrix.trace()),
            "scored": int(matrix.sum()),
            "unit": evaluation.unit,
            "classes": model.classes,
            "confusion": matrix.tolist(),
        }

    def tabulate_evaluation(self, model: Model, evaluation: ClassificationEvaluation, name: str) -> Table:
        matrix, accuracy = evaluation.confusion_matrix, evaluation.accuracy
        return Table(
            ["true \\ predicted", *model.output_names],
            [[label, *counts] for label, counts in zip(model.output_names, matrix.tolist(), strict=True)],
            footer=f"accuracy: {accuracy:.1%}, {matrix.trace()} of {matrix.sum()} {evaluation.unit}",
        )

    def describe_task(self, model: Model) -> tuple[str, str]:
        return "distinguishing", "by"

    def tabulate_comparison(self, model: Model, evaluations: Mapping[str, ClassificationEvaluation]) -> Table:
        """Each class's recall, then the overall accuracy."""
        matrices = [evaluation.confusion_matrix for evaluation in evaluations.values()]
        class_sizes = matrices[0].sum(axis=1).tolist()
        # Models with different sample periods have different row counts.
        recalls = [
            [
                f"{counts[index] / counts.sum():.1%}" if counts.any() else None
                for index, counts in enumerate(matrix)
            ]
            for matrix in matrices
        ]
        rows: list[list[Cell]] = list(map(list, zip(model.output_names, class_sizes, *recalls, strict=True)))
        accuracies = [f"{evaluation.accuracy:.1%}" for evaluation in evaluations.values()]
        rows.append(["all classes", sum(class_sizes), *accuracies])
        unit = next(iter(evaluations.values())).unit
        return Table(["class", unit, *(f"correct in {title}" for title in evaluations)], rows)

    def tabulate_stored_validation(self, model: Model) -> Table | None:
        columns = self._parse_stored_validation(model, ())
        if not columns:  # older model files from `esngen.fit` store only the final accuracy
            if (accuracy := parse_finite_array(model.metadata.get("held_back_accuracy"), ())) is None:
                return None
            columns = {"this model": accuracy}
        return Table(["", *columns], [["accuracy", *(f"{accuracy:.1%}" for accuracy in columns.values())]])
