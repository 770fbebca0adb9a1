"""Encoding of class labels as indices into a sorted list of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from esngen.common.arrays import IntArray, is_recording_list
from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_OUTPUT_COUNT

Label = int | float | str

UNLABELED = -1  # the class index of a row without a label


def broadcast_labels(labels: Any, lengths: Sequence[int]) -> list[Any]:
    """Return a label array of shape (lengths[i],) for each recording i.

    For each recording, `labels` has either one label or one label per row.
    """
    if not is_recording_list(labels) and len(lengths) == 1:
        labels = [labels]
    if not hasattr(labels, "__len__") or len(labels) != len(lengths):
        raise InputError(f"pass one label, or one array of labels, for each of the {len(lengths)} recordings")
    try:
        return [
            np.broadcast_to(np.ravel(recording_labels), row_count)
            for recording_labels, row_count in zip(labels, lengths, strict=True)
        ]
    except ValueError:
        raise InputError("a recording needs one label, or one for each of its rows") from None


def find_classes(labels: Sequence[Any]) -> list[Label]:
    """Return the distinct labels in one array per recording, sorted as numbers if all are, else as text."""
    classes = {_normalize_label(label) for array in labels for label in dict.fromkeys(array.tolist())} - {""}
    if not 2 <= len(classes) <= MAX_OUTPUT_COUNT:
        hint = "; to predict a quantity, use --targets" if len(classes) > MAX_OUTPUT_COUNT else ""
        raise InputError(f"a classifier needs from 2 to {MAX_OUTPUT_COUNT} labels, not {len(classes)}{hint}")
    return sorted(classes, key=str) if any(isinstance(label, str) for label in classes) else sorted(classes)


def encode_labels(labels: Sequence[Any], classes: Sequence[Label]) -> list[IntArray]:
    """Convert one label array per recording to indices into `classes`, or `UNLABELED`."""
    class_indices = {label: index for index, label in enumerate(classes)} | {"": UNLABELED}
    encoded = []
    for array in labels:
        values = array.tolist()
        indices = {value: class_indices.get(_normalize_label(value)) for value in dict.fromkeys(values)}
        if unknown_labels := [value for value, index in indices.items() if index is None]:
            raise InputError(
                f"the label {unknown_labels[0]!r} is not one of the model's classes: "
                f"{', '.join(map(repr, classes))}"
            )
        encoded.append(np.array([indices[value] for value in values], dtype=np.int64))
    return encoded


def has_one_label_per_recording(class_indices: Sequence[IntArray]) -> bool:
    """Return whether the labeled rows of each recording all have the same class."""
    return all(len(np.unique(indices[indices != UNLABELED])) <= 1 for indices in class_indices)


def _normalize_label(label: Any) -> Label:
    """Map 1, 1.0 and "1" to the same label, and None and NaN to "" (no label)."""
    if label is None or isinstance(label, bool):
        return "" if label is None else label
    try:
        number = float(label)
    except (TypeError, ValueError):
        return "" if type(label).__name__ in ("NAType", "NaTType") else str(label)  # pandas is optional
    if np.isfinite(number):
        return int(number) if number.is_integer() else number
    return "" if np.isnan(number) else str(label)
