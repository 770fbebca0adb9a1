"""The time order of the arrays and data frames that the Python API receives."""

from typing import Any

from numpy.typing import NDArray

from esngen.common.arrays import IntArray, is_recording_list
from esngen.data.label_encoding import broadcast_labels
from esngen.model.time_index import find_index_period, find_time_order


def list_recordings(data: Any) -> list[Any]:
    """Return `data`, which is one recording or a list of them, as a list."""
    return list(data) if is_recording_list(data) else [data]


def find_target_orders(u: Any, y: Any) -> list[IntArray | slice]:
    """Return each recording's row order for the targets `y`: by their time index, or else by that of `u`."""
    pairs = zip(list_recordings(u), list_recordings(u if y is None else y), strict=True)
    return [
        find_time_order(inputs if find_index_period(targets) is None else targets)
        for inputs, targets in pairs
    ]


def order_labels(labels: Any, u: Any) -> list[NDArray[Any]]:
    """Return a label for each row of each recording of `u`, oldest first."""
    frames = list_recordings(u)
    pairs = zip(broadcast_labels(labels, list(map(len, frames))), frames, strict=True)
    return [row_labels[find_time_order(frame)] for row_labels, frame in pairs]
