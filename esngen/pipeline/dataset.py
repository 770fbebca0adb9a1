"""The data that a task head trains on or evaluates against."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import IntArray, create_default_names
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.model.model import Model


@dataclass(frozen=True)
class Dataset:
    """Recordings with their ground truth.

    Attributes:
        recordings: The inputs, and the targets if the task has any.
        labels: For classification, an array of shape (rows,) for each recording.
        diagnostics: Messages for the user about how the logs were read.
    """

    recordings: Recordings
    labels: list[NDArray[Any]] = field(default_factory=list)
    diagnostics: list[str] = field(default_factory=list)

    def to_log_rows(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Convert a (steps, n) array for each recording to one row per row of the logs, in file order.

        A row between two steps gets their linear interpolation, or their OR if `values` are booleans.
        """
        steps, row_maps = np.vstack(values), self.recordings.row_maps
        if not row_maps:
            return steps
        blocks = np.split(steps, np.cumsum([row_map.step_count for row_map in row_maps[:-1]], dtype=int))
        return np.vstack([row_map.to_rows(block) for row_map, block in zip(row_maps, blocks, strict=True)])

    def get_row_locations(self) -> tuple[NDArray[np.object_], IntArray]:
        """Return the path and the 1-based line of each row of `to_log_rows`. Arrays have the path None."""
        if not (row_maps := self.recordings.row_maps):
            return np.full(self.recordings.row_count, None), np.arange(self.recordings.row_count) + 1
        paths = [np.full(len(row_map.line_numbers), row_map.path) for row_map in row_maps]
        return np.concatenate(paths), np.concatenate([row_map.line_numbers for row_map in row_maps])

    @property
    def row_rate_hz(self) -> float | None:
        """The rate of the rows of the first log, if it is known."""
        return self.recordings.row_maps[0].row_rate_hz if self.recordings.row_maps else None


def align_columns(model: Model, recordings: Recordings) -> Recordings:
    """Reorder the inputs and targets of `recordings` to match the channels of `model`."""
    input_names, input_indices = _match_columns(model.input_names, recordings.input_names, "u", "inputs")
    target_names, target_indices = _match_columns(model.output_names, recordings.target_names, "y", "targets")
    old_names = [recordings.input_names[index] for index in input_indices]
    old_names += [recordings.target_names[index] for index in target_indices]
    renamed = list(zip(old_names, input_names + target_names, strict=True))
    return replace(
        recordings,
        units={new: recordings.units[old] for old, new in renamed if old in recordings.units},
        integer_input_names=frozenset(new for old, new in renamed if old in recordings.integer_input_names),
        input_names=input_names,
        target_names=target_names,
        inputs=[inputs[:, input_indices] for inputs in recordings.inputs],
        targets=[targets[:, target_indices] for targets in recordings.targets],
    )


def _match_columns(
    model_names: list[str], data_names: list[str], default_prefix: str, role: str
) -> tuple[list[str], list[int]]:
    """Return each channel's name and its column index in the data. Default names match by position."""
    model_keys, data_keys = ([name.casefold() for name in names] for names in (model_names, data_names))
    default_names = create_default_names(default_prefix, len(model_names))
    if sorted(model_keys) == sorted(data_keys) and len(set(model_keys)) == len(model_keys):
        return model_names, [data_keys.index(key) for key in model_keys]
    is_partial_match = default_names not in (model_names, data_names) and set(model_keys) & set(data_keys)
    if len(data_names) != len(model_names) or is_partial_match:
        raise InputError(f"the starting model's {role} are {model_names}, but the data's are {data_names}")
    return model_names if data_names == default_names else data_names, list(range(len(model_names)))
