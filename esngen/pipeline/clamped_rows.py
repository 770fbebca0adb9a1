"""Finds the rows of a log in which a model clamps an input."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from esngen.common.arrays import BoolArray, IntArray
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.model.model import Model
from esngen.pipeline.dataset import Dataset

_MAX_LINE_RANGE_COUNT = 10


@dataclass(frozen=True)
class ClampedRows:
    """The rows of `dataset`'s logs that have an input outside `model`'s saturation range."""

    model: Model
    dataset: Dataset
    input_mask: BoolArray  # (log rows, inputs)

    @property
    def row_mask(self) -> BoolArray:
        """Shape (log rows,)."""
        return np.asarray(self.input_mask.any(axis=1))

    @property
    def row_count(self) -> int:
        return int(self.row_mask.sum())

    def describe_rows(self) -> str:
        """Return a clause that counts the rows, and names their inputs and their lines."""
        ranges = [
            f"{quote(channel.name)} is outside {channel.low:.6g} to {channel.high:.6g}"
            for index, channel in enumerate(self.model.inputs)
            if self.input_mask[:, index].any()
        ]
        paths, line_numbers = (values[self.row_mask] for values in self.dataset.get_row_locations())
        locations = [_format_lines(path, line_numbers[paths == path]) for path in dict.fromkeys(paths)]
        return (
            f"an input is clamped in {self.row_count} of {format_count(len(self.input_mask), 'row')} "
            f"({format_truncated_list(ranges)}): {format_truncated_list(locations)}"
        )


def find_clamped_rows(model: Model, dataset: Dataset) -> ClampedRows:
    """Compare the inputs of `dataset`, from `load_model_dataset`, with the ranges of `model`."""
    step_masks = model.find_saturated_inputs(dataset.recordings.inputs)
    return ClampedRows(model, dataset, dataset.to_log_rows(step_masks))


def _format_lines(path: Path | None, line_numbers: IntArray) -> str:
    """Return "log.csv, lines 3, 7-12 and 40 more"."""
    lines = np.unique(line_numbers)
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:_MAX_LINE_RANGE_COUNT] + 1)
    listed_runs, remainder = runs[:_MAX_LINE_RANGE_COUNT], runs[_MAX_LINE_RANGE_COUNT:]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in listed_runs)
    text += f" and {len(remainder[0])} more" if remainder else ""
    return f"{f'{path}, ' if path else ''}line{'s' if len(lines) > 1 else ''} {text}"
