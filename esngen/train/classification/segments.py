"""Splits labeled recordings into segments, which are the unit of cross-validation and of minibatches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import BoolArray, IntArray
from esngen.data.label_encoding import UNLABELED, has_one_label_per_recording
from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch, compute_steps_since_start
from esngen.train.hyperparameters import HYPERPARAMETERS

_TUNING = HYPERPARAMETERS.segmentation


@dataclass(frozen=True)
class Segments:
    """A classification dataset.

    Attributes:
        batch: One sequence per segment, with one-hot targets and stratified folds.
        training_leak: Output leak that averages the class scores within a segment.
        output_leak: Output leak for whole recordings, which may be much longer than a segment.
        one_label_per_recording: Whether recordings are labeled, rather than rows.
    """

    batch: SequenceBatch
    training_leak: float
    output_leak: float
    one_label_per_recording: bool

    @classmethod
    def from_recordings(
        cls,
        batch: SequenceBatch,
        class_indices: Sequence[IntArray],
        class_count: int,
        washout: int,
        rng: Generator,
    ) -> Self:
        """Segment the inputs of `batch`. `class_indices` has one (rows,) array per recording."""
        per_recording = has_one_label_per_recording(class_indices)
        if per_recording:
            class_indices = [
                np.full(len(indices), indices.max(initial=UNLABELED)) for indices in class_indices
            ]
        labels = np.concatenate(class_indices)
        run_starts = np.flatnonzero(batch.sequence_start_mask | (labels != np.roll(labels, 1)))
        run_length = float(np.median(np.diff(run_starts, append=len(batch))[labels[run_starts] != UNLABELED]))
        span = min(run_length, _TUNING.max_span)
        max_length = _choose_segment_length(len(batch), span)
        start_mask = np.concatenate(
            [_build_start_mask(len(indices), max_length) for indices in class_indices]
        )
        segment_indices, end_mask = np.cumsum(start_mask) - 1, np.roll(start_mask, -1)

        steps, recording_steps = (
            compute_steps_since_start(start_mask),
            compute_steps_since_start(batch.sequence_start_mask),
        )
        if per_recording:
            has_settled = steps >= span
        else:
            has_settled = (steps >= _TUNING.settling_row_count) | (steps == recording_steps)
        loss_mask = (labels != UNLABELED) & (end_mask | (has_settled & (recording_steps >= washout)))
        weights = 1.0 * loss_mask
        if per_recording:  # each segment has a total squared weight of 1, whatever its length
            weights /= np.sqrt(np.maximum(1, np.bincount(segment_indices, loss_mask))[segment_indices])

        # Stratify: sort the segments by class, in random order within a class, and assign folds in rotation.
        order = np.lexsort([rng.random(segment_indices[-1] + 1), labels[end_mask]])
        segmented = SequenceBatch(
            batch.inputs,
            (labels[:, None] == np.arange(class_count)).astype(float),
            start_mask,
            weights=np.repeat(weights[:, None], class_count, axis=1),
            fold_indices=(np.argsort(order) % FOLD_COUNT)[segment_indices],
        )
        if per_recording:
            training_leak = min(1, _TUNING.recording_leak_factor / span)
            output_leak = float(
                np.clip(_TUNING.recording_leak_factor / run_length, _TUNING.min_output_leak, 1)
            )
        else:
            training_leak = output_leak = min(1, _TUNING.row_leak_factor / span)
        return cls(segmented, training_leak, output_leak, per_recording)

    def get_training_batch(self, fold: int) -> SequenceBatch:
        return self.batch.select_rows(np.flatnonzero(self.batch.fold_indices != fold))

    def sample_validation_batch(self, fold: int, max_row_count: int, rng: Generator) -> SequenceBatch:
        """Return segments of `fold`, with unit weights. With one label per recording only last rows count."""
        batch = sample_segments(
            self.batch.select_rows(np.flatnonzero(self.batch.fold_indices == fold)), max_row_count, rng
        )
        loss_mask = batch.loss_mask
        if self.one_label_per_recording:
            loss_mask = loss_mask & np.roll(batch.sequence_start_mask, -1)[:, None]
        return replace(batch, weights=loss_mask.astype(float))


def sample_segments(batch: SequenceBatch, max_row_count: int, rng: Generator) -> SequenceBatch:
    """Return random whole segments with about `max_row_count` rows in all, or `batch` if it is shorter."""
    if len(batch) <= max_row_count:
        return batch
    starts, lengths = batch.start_indices, batch.sequence_lengths
    selected = rng.choice(len(starts), max(1, len(starts) * max_row_count // len(batch)), replace=False)
    return batch.select_rows(
        np.concatenate([starts[index] + np.arange(lengths[index]) for index in selected])
    )


def _choose_segment_length(row_count: int, span: float) -> int:
    min_length, max_length = _TUNING.segment_length_range
    min_length_for_span = max(_TUNING.min_spans_per_segment * span, min_length)
    return int(
        np.clip(row_count / (_TUNING.min_segments_per_fold * FOLD_COUNT), min_length_for_span, max_length)
    )


def _build_start_mask(row_count: int, max_length: int) -> BoolArray:
    """Mark the first rows of equally long segments of at most `max_length` rows."""
    segment_count = -(-row_count // max_length)
    return np.isin(np.arange(row_count), np.arange(segment_count) * row_count // max(1, segment_count))
