"""Replacement of the outliers in training data with missing values."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.data.outliers import find_outliers

InputRanges = Mapping[str, tuple[float, float]]


def remove_glitches(
    names: tuple[Sequence[str], Sequence[str]],
    inputs: list[FloatArray],
    targets: list[FloatArray],
    input_ranges: InputRanges | None,
    describe_row: Callable[[int, int], str],
) -> tuple[list[FloatArray], list[FloatArray], list[str]]:
    """Return copies of `inputs` and `targets` with NaN for each glitch, and a message per affected column.

    Args:
        names: Those of the input columns, and those of the target columns.
        inputs: For each recording, shape (row_count, input_count); neither filled nor resampled.
        targets: Likewise, and not shifted.
        input_ranges: By input name, the (low, high) within which only a known code can be a glitch.
        describe_row: Returns the location of a row, given the index of its recording and its own.
    """
    ranges = {name.casefold(): bounds for name, bounds in (input_ranges or {}).items()}
    valid_ranges = {
        index: ranges[key] for index, name in enumerate(names[0]) if (key := name.casefold()) in ranges
    }
    cleaned, messages = [], []
    for column_names, matrices, masks in zip(
        names, (inputs, targets), find_outliers(inputs, targets, valid_ranges), strict=True
    ):
        affected = [recording for recording, mask in enumerate(masks) if mask.any()]
        for index, name in enumerate(column_names):
            if count := sum(int(masks[recording][:, index].sum()) for recording in affected):
                locations = [
                    f"{matrices[recording][row, index]:g} in {describe_row(recording, int(row))}"
                    for recording in affected
                    for row in np.flatnonzero(masks[recording][:, index])[:4]
                ]
                messages.append(
                    f"column {quote(name)} has {format_count(count, 'outlier')}, treated as missing: "
                    f"{format_truncated_list(locations)}"
                )
        pairs = zip(matrices, masks, strict=True)
        cleaned.append([np.where(mask, np.nan, matrix) if mask.any() else matrix for matrix, mask in pairs])
    return cleaned[0], cleaned[1], list(dict.fromkeys(messages))
