"""Regression and classification metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.data.label_encoding import UNLABELED, encode_labels, has_one_label_per_recording
from esngen.model.model import Model


@dataclass(frozen=True)
class RegressionMetrics:
    """Errors in the data's units, over the samples that have a target. NaN if there are none."""

    rmse: float
    nrmse: float  # the RMSE divided by the targets' standard deviation
    mae: float
    max_error: float
    sample_count: int


@dataclass(frozen=True)
class RegressionEvaluation:
    """Predictions compared with targets. Both have one (rows, outputs) array for each recording."""

    predictions: Sequence[FloatArray]
    targets: Sequence[FloatArray]
    skipped_row_count: int  # at the start of each recording
    pooled: RegressionMetrics
    per_output: list[RegressionMetrics]


@dataclass(frozen=True)
class ClassificationEvaluation:
    """The true and predicted class indices: per recording if each has one label, and otherwise per row."""

    true: IntArray
    predicted: IntArray
    class_count: int
    unit: Literal["recordings", "rows"]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.true == self.predicted))

    @property
    def confusion_matrix(self) -> IntArray:
        """Counts, indexed by [true class, predicted class]."""
        counts = np.bincount(self.true * self.class_count + self.predicted, minlength=self.class_count**2)
        return counts.reshape(self.class_count, self.class_count)


def evaluate_regression(
    predictions: Sequence[FloatArray], targets: Sequence[FloatArray], skipped_row_count: int = 0
) -> RegressionEvaluation:
    """Compute the errors, excluding NaN targets and the first `skipped_row_count` rows of each recording."""
    expected = np.vstack([recording[skipped_row_count:] for recording in targets])
    residuals = np.vstack([recording[skipped_row_count:] for recording in predictions]) - expected
    has_target = np.isfinite(expected)
    if not has_target.any():
        suffix = f" after skipping {skipped_row_count}" if skipped_row_count else ""
        raise InputError(f"no row with a target is left to score{suffix}")
    output_residuals = [column[mask] for column, mask in zip(residuals.T, has_target.T, strict=True)]
    output_targets = [column[mask] for column, mask in zip(expected.T, has_target.T, strict=True)]
    centered_targets = [column - (column.mean() if len(column) else 0) for column in output_targets]
    return RegressionEvaluation(
        predictions,
        targets,
        skipped_row_count,
        pooled=_compute_metrics(np.concatenate(output_residuals), np.concatenate(centered_targets)),
        per_output=list(map(_compute_metrics, output_residuals, centered_targets)),
    )


def evaluate_classification(
    model: Model, scores: Sequence[FloatArray], labels: Sequence[Any], skipped_row_count: int = 0
) -> ClassificationEvaluation:
    """Compare the highest of each recording's (rows, classes) `scores` with its (rows,) `labels`.

    A recording with one label is classified by its last row, so `skipped_row_count` does not apply to it.
    """
    class_indices = encode_labels(labels, model.classes)
    is_per_recording = has_one_label_per_recording(class_indices)
    pairs = np.vstack(
        [
            np.c_[indices.max(), recording_scores[-1].argmax()]
            if is_per_recording
            else np.c_[indices, recording_scores.argmax(axis=1)][skipped_row_count:]
            for indices, recording_scores in zip(class_indices, scores, strict=True)
        ]
    )
    true, predicted = pairs[pairs[:, 0] != UNLABELED].T
    if not len(true):
        raise InputError("no row with a label is left to score")
    return ClassificationEvaluation(
        true, predicted, len(model.classes), "recordings" if is_per_recording else "rows"
    )


def _compute_metrics(residuals: FloatArray, centered_targets: FloatArray) -> RegressionMetrics:
    if not len(residuals):
        return RegressionMetrics(np.nan, np.nan, np.nan, np.nan, 0)
    rmse, target_std = (float(np.sqrt(np.mean(values**2))) for values in (residuals, centered_targets))
    absolute_errors = np.abs(residuals)
    return RegressionMetrics(
        rmse=rmse,
        nrmse=rmse / target_std if target_std else np.nan,
        mae=float(absolute_errors.mean()),
        max_error=float(absolute_errors.max()),
        sample_count=len(residuals),
    )
