"""Concatenated sequences with sample weights, and the weighted squared-error loss on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.model.front_end import Products
from esngen.train.hyperparameters import HYPERPARAMETERS

FOLD_COUNT = HYPERPARAMETERS.data.fold_count


def compute_steps_since_start(sequence_start_mask: BoolArray) -> IntArray:
    """Return each row's index within its sequence."""
    row_indices = np.arange(len(sequence_start_mask))
    return row_indices - np.maximum.accumulate(row_indices * sequence_start_mask)


@dataclass(frozen=True, eq=False)
class SequenceBatch:
    """Standardized sequences, concatenated along the row axis.

    Attributes:
        inputs: (rows, inputs + products).
        targets: (rows, outputs); NaN where missing.
        sequence_start_mask: (rows,); True where the network is reset to its initial state before the row.
        weights: (rows, outputs) factors on the residuals; 0 for samples that are excluded from the loss.
        fold_indices: (rows,) cross-validation fold of each row.
        decimation_factor: Number of the log's rows that were averaged into each row.
        whitening_factor: Fraction of the previous row's residual that is subtracted from each residual.
        products: The pairs of inputs whose products are the last columns of `inputs`.
        grading_mask: (rows,); True for the rows that grade the selected model, and so must not select it.
        window_washout: If the sequences are windows of longer recordings, their rows before the loss.
    """

    inputs: FloatArray
    targets: FloatArray
    sequence_start_mask: BoolArray
    weights: FloatArray
    fold_indices: IntArray
    decimation_factor: int = 1
    whitening_factor: float = 0.0
    products: Products = ()
    grading_mask: BoolArray | None = None
    window_washout: int | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def loss_mask(self) -> BoolArray:
        """(rows, outputs); True for the samples that are included in the loss."""
        return self.weights > 0

    @cached_property
    def effective_sample_count(self) -> float:
        """The sum of squared weights, and at least 1. It is the divisor of the MSE."""
        return max(1.0, float(np.vdot(self.weights, self.weights)))

    @cached_property
    def whitening_coefficients(self) -> tuple[FloatArray, FloatArray]:
        """The (rows, outputs) factors on the current and the previous error (Prais-Winsten transform)."""
        has_previous = (
            self.loss_mask & np.roll(self.loss_mask, 1, axis=0) & ~self.sequence_start_mask[:, None]
        )
        current = np.where(has_previous, 1, np.sqrt(1 - self.whitening_factor**2))
        return self.weights * current, self.weights * has_previous * self.whitening_factor

    @cached_property
    def targets_filled(self) -> FloatArray:
        """The targets, with 0 for missing values."""
        return np.nan_to_num(self.targets)

    @cached_property
    def selection_batch(self) -> Self:
        """The same rows, with the grading rows excluded from the loss."""
        return self if self.grading_mask is None else self.mask_samples(~self.grading_mask)

    @property
    def base_inputs(self) -> FloatArray:
        """The inputs without their products."""
        return self.inputs[:, : self.inputs.shape[1] - len(self.products)]

    @property
    def start_indices(self) -> IntArray:
        return np.flatnonzero(self.sequence_start_mask)

    @property
    def sequence_lengths(self) -> IntArray:
        return np.diff(self.start_indices, append=len(self))

    @property
    def nonempty_folds(self) -> list[int]:
        """The folds that have a sample in the loss."""
        return [fold for fold in range(FOLD_COUNT) if self.loss_mask[self.fold_indices == fold].any()]

    def mask_samples(self, included_rows: BoolArray) -> Self:
        """Return a batch with the same rows, of which only `included_rows` contribute to the loss."""
        return replace(self, weights=self.weights * included_rows[:, None])

    def mask_fold(self, fold: int) -> Self:
        """Return a batch with the same rows, with `fold` excluded from the loss."""
        return self.mask_samples(self.fold_indices != fold)

    def with_sequence_starts(self, sequence_start_mask: BoolArray) -> Self:
        return replace(self, sequence_start_mask=sequence_start_mask)

    def select_rows(self, row_indices: IntArray | slice) -> Self:
        return type(self)(
            self.inputs[row_indices],
            self.targets[row_indices],
            self.sequence_start_mask[row_indices],
            self.weights[row_indices],
            self.fold_indices[row_indices],
            self.decimation_factor,
            self.whitening_factor,
            self.products,
            None if self.grading_mask is None else self.grading_mask[row_indices],
        )

    def concatenate(self, other: Self) -> Self:
        return type(self)(
            np.concatenate([self.inputs, other.inputs]),
            np.concatenate([self.targets, other.targets]),
            np.concatenate([self.sequence_start_mask, other.sequence_start_mask]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.fold_indices, other.fold_indices]),
            self.decimation_factor,
            self.whitening_factor,
            self.products,
        )

    def compute_residuals(self, outputs: FloatArray) -> FloatArray:
        """Return the weighted and whitened `targets - outputs`, of shape (rows, outputs)."""
        current, previous = self.whitening_coefficients
        errors = self.targets_filled - outputs
        residuals = current * errors
        if self.whitening_factor:
            residuals[1:] -= previous[1:] * errors[:-1]
        return residuals

    def compute_output_gradient(self, residuals: FloatArray) -> FloatArray:
        """Apply the transposed weighting and whitening: the result is -∂(½ |residuals|²)/∂outputs."""
        current, previous = self.whitening_coefficients
        gradient = current * residuals
        if self.whitening_factor:
            gradient[:-1] -= previous[1:] * residuals[1:]
        return gradient

    def compute_mse(self, outputs: FloatArray) -> float:
        """Return the weighted MSE over all outputs, or infinity if it is not finite."""
        residuals = self.compute_residuals(outputs)
        mse = float(np.vdot(residuals, residuals)) / self.effective_sample_count
        return mse if np.isfinite(mse) else np.inf

    def compute_rmse(self, outputs: FloatArray) -> FloatArray:
        """Return the weighted RMSE of each output; NaN for an output with no sample in the loss."""
        squared_errors = np.square(self.compute_residuals(outputs)).sum(axis=0)
        sample_counts = np.square(self.weights).sum(axis=0)
        return np.asarray(np.sqrt(squared_errors / np.where(sample_counts > 0, sample_counts, np.nan)))

    def compute_fold_sse(self, outputs: FloatArray) -> FloatArray:
        """Return the sum of squared residuals in each fold."""
        row_sse = np.square(self.compute_residuals(outputs)).sum(axis=1)
        return np.bincount(self.fold_indices, row_sse, FOLD_COUNT).astype(float)
