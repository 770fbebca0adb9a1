"""Input augmentation for classifiers: noise on each row, and a constant offset on each segment."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.train.data.sequence_batch import SequenceBatch


def compute_offset_factor(batch: SequenceBatch) -> FloatArray:
    """Return a square F such that FᵀF is the within-class covariance of the segments' mean inputs."""
    class_means = batch.targets.T @ batch.inputs / np.maximum(1, batch.targets.sum(axis=0))[:, None]
    offsets = np.add.reduceat(batch.inputs - batch.targets @ class_means, batch.start_indices)
    offsets /= batch.sequence_lengths[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    return np.asarray((eigenvectors * np.sqrt(np.abs(eigenvalues))).T)


def perturb_inputs(
    batch: SequenceBatch, offset_factor: FloatArray, noise_std: float, rng: Generator
) -> SequenceBatch:
    """Add Gaussian noise to each row, and an offset to each segment, drawn as N(0, I) @ `offset_factor`."""
    segment_indices = np.cumsum(batch.sequence_start_mask) - 1
    offsets = rng.standard_normal((segment_indices[-1] + 1, len(offset_factor))) @ offset_factor
    noise = noise_std * rng.standard_normal(batch.inputs.shape)
    return replace(batch, inputs=batch.inputs + offsets[segment_indices] + noise)
