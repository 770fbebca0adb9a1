"""The warning for inputs that a model clamps."""

from collections.abc import Sequence

import numpy as np

from esngen.common.arrays import BoolArray
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.model.channel import Channel


class SaturationWarning(UserWarning):
    """An input was outside the model's range, so the outputs are those of the clamped input."""


def describe_saturation(channels: Sequence[Channel], masks: Sequence[BoolArray]) -> str:
    """Name each clamped input and its first rows. `masks` has a (rows, inputs) array for each recording."""
    clauses = []
    for index, channel in enumerate(channels):
        if row_count := sum(int(mask[:, index].sum()) for mask in masks):
            locations = [
                f"row {row}" + (f" of recording {recording}" if len(masks) > 1 else "")
                for recording, mask in enumerate(masks)
                for row in np.flatnonzero(mask[:, index])[:4]
            ]
            clauses.append(
                f"input {quote(channel.name)} is outside {channel.low:.6g} to {channel.high:.6g} in "
                f"{format_count(row_count, 'row')} ({format_truncated_list(locations)})"
            )
    return (
        f"{'; '.join(clauses)}. Indices start at 0. Those values are clamped, so the outputs are wrong "
        "there and until the state settles; train on data that covers them, or with input_range"
    )
