"""Synthetic input sequences, spliced from reordered, reversed, negated and rescaled segments of the log."""

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.model.front_end import append_products
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.reservoirs import draw_log_uniform

_TUNING = HYPERPARAMETERS.augmentation


def generate_augmented_inputs(batch: SequenceBatch, row_count: int, rng: Generator) -> SequenceBatch:
    """Return about `row_count` rows derived from the inputs of `batch`, with no targets and zero weights."""
    max_length = _TUNING.max_length_ratio * int(batch.sequence_lengths.max())
    length = max(1, min(row_count // _TUNING.min_sequence_count, max_length))
    sequences = []
    for index in range(row_count // length):
        # Every second sequence splices each input independently, which breaks their correlation in the log.
        column_groups = np.hsplit(batch.base_inputs, batch.base_inputs.shape[1] if index % 2 else 1)
        sequences.append(np.hstack([_splice_random_segments(group, length, rng) for group in column_groups]))
    inputs = append_products(np.concatenate(sequences), batch.products)
    shape = (len(inputs), batch.targets.shape[1])
    steps = np.arange(len(inputs)) % length
    return SequenceBatch(
        inputs,
        np.full(shape, np.nan),
        steps == 0,
        np.zeros(shape),
        np.zeros_like(steps),
        batch.decimation_factor,
        products=batch.products,
    )


def _splice_random_segments(inputs: FloatArray, length: int, rng: Generator) -> FloatArray:
    span = max(_TUNING.min_span, min(len(inputs), 2 * length))
    min_length, max_length = (span / divisor for divisor in _TUNING.segment_divisors)
    segments: list[FloatArray] = []
    while sum(map(len, segments)) < length:
        segment_length = int(draw_log_uniform(rng, max(_TUNING.min_segment_length, min_length), max_length))
        start = int(rng.integers(-(segment_length // 2), len(inputs) - segment_length // 2))
        direction = -1 if rng.random() < _TUNING.reversal_probability else 1
        gain = np.exp(_TUNING.log_gain_std * rng.normal())
        sign = -1 if rng.random() < _TUNING.negation_probability else 1
        segments.append(inputs[max(start, 0) : start + segment_length][::direction] * gain * sign)
    return np.concatenate(segments)[:length]
