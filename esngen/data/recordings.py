"""`Recordings`, the dataset type of training and scoring."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from esngen.common.arrays import (
    BoolArray,
    FloatArray,
    create_default_names,
    get_column_names,
    is_recording_list,
    to_matrix,
)
from esngen.common.errors import InputError
from esngen.common.size_limits import check_model_size
from esngen.data.row_map import RowMap
from esngen.model.data_terms import DataTerms


@dataclass(frozen=True)
class Recordings:
    """Independent time series of named inputs and targets. Each starts from the model's initial state.

    Attributes:
        input_names: One per input column.
        target_names: One per target column.
        inputs: For each recording, shape (row_count, input_count). NaN only before an input's first value.
        targets: For each recording, shape (row_count, target_count). NaN is excluded from losses and metrics.
        imputed_count: The number of missing input values that were forward-filled.
        row_maps: One for each log that the recordings were read from.
        filled_steps: For each recording of a log, shape (row_count,): true where the log had no row.
        units: By column name, where the logs state one.
        integer_input_names: The inputs that were integers before any resampling.
        sample_period_seconds, data_terms: As in `Model`.
    """

    input_names: list[str]
    target_names: list[str]
    inputs: list[FloatArray]
    targets: list[FloatArray]
    imputed_count: int = 0
    row_maps: tuple[RowMap, ...] = ()
    filled_steps: tuple[BoolArray, ...] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    integer_input_names: frozenset[str] = frozenset()
    sample_period_seconds: float | None = None
    data_terms: DataTerms = field(default_factory=DataTerms)

    def __post_init__(self) -> None:
        check_model_size(inputs=len(self.input_names) or 1, outputs=len(self.target_names) or 1)

    @classmethod
    def create_with_forward_fill(
        cls,
        input_names: list[str],
        target_names: list[str],
        inputs: list[FloatArray],
        targets: list[FloatArray],
    ) -> Self:
        """Replace each NaN input with the previous value of that input in the same recording."""
        filled_inputs = [_fill_forward(matrix) for matrix in inputs]
        imputed_count = count_missing(inputs) - count_missing(filled_inputs)
        return cls(input_names, target_names, filled_inputs, targets, imputed_count)

    @classmethod
    def from_arrays(cls, u: Any, y: Any) -> Self:
        """Convert inputs `u` and targets `y`: each an array, a data frame, or a list of them."""
        return cls.create_with_forward_fill(*convert_arrays(u, y))

    def shift_targets(self, horizon: int) -> Self:
        """Pair each row with the targets `horizon` rows later. A recording's last `horizon` rows get NaN."""
        shifted_targets = [np.vstack([y[horizon:], np.full_like(y[:horizon], np.nan)]) for y in self.targets]
        # An interpolated input is computed from a later row, which may be the target.
        for targets, is_filled in zip(shifted_targets, self.filled_steps, strict=False):
            targets[is_filled] = np.nan
        return replace(self, targets=shifted_targets)

    @property
    def row_count(self) -> int:
        """The total over all recordings."""
        return sum(map(len, self.inputs))


def convert_arrays(u: Any, y: Any) -> tuple[list[str], list[str], list[FloatArray], list[FloatArray]]:
    """Return the first four fields of `Recordings`, with no forward fill. See `Recordings.from_arrays`."""
    input_names, inputs = _to_named_matrices(u, "the inputs", "u")
    target_names, targets = _to_named_matrices(y, "the targets", "y")
    if len(inputs) != len(targets):
        raise InputError(f"there are {len(inputs)} recordings of inputs but {len(targets)} of targets")
    for number, (input_rows, target_rows) in enumerate(zip(inputs, targets, strict=True), 1):
        if len(input_rows) != len(target_rows):
            raise InputError(
                f"recording {number} has {len(input_rows)} rows of inputs but {len(target_rows)} of targets"
            )
    return input_names, target_names, inputs, targets


def count_missing(matrices: list[FloatArray]) -> int:
    """Count the NaN values in all of `matrices`."""
    return sum(int(np.isnan(matrix).sum()) for matrix in matrices)


def _to_named_matrices(data: Any, description: str, prefix: str) -> tuple[list[str], list[FloatArray]]:
    recordings = data if is_recording_list(data) else [data]
    names = get_column_names(recordings[0])
    matrices = [to_matrix(recording, description, names) for recording in recordings]
    column_counts = {matrix.shape[1] for matrix in matrices}
    if len(column_counts) > 1 or 0 in column_counts:
        raise InputError(f"{description} must have the same columns, at least one, in every recording")
    return names or create_default_names(prefix, column_counts.pop()), matrices


def _fill_forward(matrix: FloatArray) -> FloatArray:
    is_missing = np.isnan(matrix)
    if not is_missing.any():
        return matrix
    last_valid_rows = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(matrix))[:, None]), axis=0)
    return np.take_along_axis(matrix, last_valid_rows, axis=0)
