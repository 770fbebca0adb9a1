"""The mapping from a model's steps back to the rows of a log."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class RowMap:
    """Locates the rows of one log, in file order, among the concatenated steps of its recordings.

    Attributes:
        path: The log.
        line_numbers: The 1-based line of each row, shape (row_count,).
        step_positions: The step index of each row, shape (row_count,); fractional between two steps.
        step_count: The total over the log's recordings.
        row_rate_hz: The rate of the rows, if it is known.
    """

    path: Path
    line_numbers: IntArray
    step_positions: FloatArray
    step_count: int
    row_rate_hz: float | None = None

    def to_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """Convert shape (step_count, n) to (row_count, n): by interpolation, or by OR for booleans."""
        previous_steps = np.floor(self.step_positions).astype(int)
        previous_values, next_values = (
            values[previous_steps],
            values[np.ceil(self.step_positions).astype(int)],
        )
        if values.dtype == bool:
            return np.asarray(previous_values | next_values)
        fractions = (self.step_positions - previous_steps)[:, None]
        return np.asarray(previous_values + fractions * (next_values - previous_values))
