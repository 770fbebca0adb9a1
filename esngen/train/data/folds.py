"""Assigns each row to a cross-validation fold, and to the half of it that selects a model or grades it."""

from dataclasses import replace

import numpy as np

from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch, compute_steps_since_start
from esngen.train.hyperparameters import HYPERPARAMETERS

_TUNING = HYPERPARAMETERS.validation


def can_hold_out_recordings(batch: SequenceBatch) -> bool:
    """Return whether enough recordings have targets, and in similar numbers, to be validated whole."""
    counts = np.add.reduceat(batch.loss_mask.astype(np.int64), batch.start_indices)  # (recordings, outputs)
    return bool(
        np.count_nonzero(counts, axis=0).min() >= _TUNING.min_recording_count
        and np.all(counts.max(axis=0) <= _TUNING.max_recording_fraction * counts.sum(axis=0))
    )


def assign_folds(batch: SequenceBatch, max_block_length: int) -> SequenceBatch:
    """Assign whole recordings, or else contiguous blocks of at most `max_block_length` rows, in rotation."""
    is_in_loss = batch.loss_mask.any(axis=1)
    if can_hold_out_recordings(batch):
        lengths = batch.sequence_lengths
        blocks = np.repeat(np.cumsum(np.logical_or.reduceat(is_in_loss, batch.start_indices)) - 1, lengths)
        halves = blocks // FOLD_COUNT
        if blocks[-1] + 1 < 2 * FOLD_COUNT:  # too few for each fold to have a recording of each kind
            steps = compute_steps_since_start(batch.sequence_start_mask)
            halves = _TUNING.blocks_per_recording * steps // np.repeat(lengths, lengths)
    else:
        loss_row_count = np.count_nonzero(is_in_loss)
        block_size = min(
            loss_row_count / (2 * FOLD_COUNT), max(1, max_block_length * loss_row_count / len(batch))
        )
        blocks = (np.maximum(np.cumsum(is_in_loss) - 1, 0) / block_size).astype(np.int64)
        halves = blocks // FOLD_COUNT
    # The checkered pattern spreads both halves over the whole log.
    return replace(batch, fold_indices=blocks % FOLD_COUNT, grading_mask=(halves + blocks) % 2 == 1)
