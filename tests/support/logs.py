"""Helpers for the tests of readers and data loading."""

import numpy as np


def write_log(directory, content, name="log.csv"):
    """Write `content`, which is bytes or text, without newline translation, and return the path."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def to_cell_dict(log):
    """Map each column name to its cells: a float for a number, a str for text, None for a missing value."""
    return {
        column.name: [
            raw_text if is_text else None if np.isnan(value) else value
            for raw_text, value, is_text in zip(
                column.cells.raw_text, column.cells.values, column.cells.is_text, strict=True
            )
        ]
        for column in log.columns
    }


def to_lists(arrays):
    return [array.tolist() for array in arrays]
