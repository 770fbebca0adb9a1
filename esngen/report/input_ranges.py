"""Compares a log's inputs with the model's training range and saturation range."""

from collections.abc import Sequence

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.channel import INPUT_HEADROOM
from esngen.model.model import Model
from esngen.pipeline.clamped_rows import ClampedRows
from esngen.pipeline.metadata import parse_finite_array
from esngen.pipeline.table import Cell, Table

_HEADERS = ["input", "in this log", "in training", "rows outside", "saturates at", "rows saturated"]
_RANGE_TOLERANCE = 0.01  # a sample is outside the training range if beyond it by this fraction of it


def tabulate_input_ranges(clamped_rows: ClampedRows) -> tuple[Table, list[str]]:
    """Return a row for each input, and the names of those that leave either range."""
    model, dataset = clamped_rows.model, clamped_rows.dataset
    inputs = dataset.to_log_rows(dataset.recordings.inputs)
    saturated_counts = clamped_rows.input_mask.sum(axis=0).tolist()
    rows: list[list[Cell]] = []
    out_of_range_names = []
    columns = zip(model.inputs, inputs.T, _get_training_ranges(model), saturated_counts, strict=True)
    for channel, samples, training_range, saturated_count in columns:
        outside_count = training_text = None
        if training_range is not None:
            low, high = training_range
            margin = _RANGE_TOLERANCE * (high - low) + 1e-9 * channel.scale
            outside_count = _count_outside(samples, low - margin, high + margin)
            training_text = _format_range(low, high)
        observed_text = _format_range(np.fmin.reduce(samples), np.fmax.reduce(samples))
        saturation_text = _format_range(channel.low, channel.high)
        rows.append(
            [channel.name, observed_text, training_text, outside_count, saturation_text, saturated_count]
        )
        if outside_count or saturated_count:
            out_of_range_names.append(channel.name)
    return Table(_HEADERS, rows), out_of_range_names


def _count_outside(samples: FloatArray, low: float, high: float) -> int:
    return int(np.sum((samples < low) | (samples > high)))


def _get_training_ranges(model: Model) -> Sequence[FloatArray | None]:
    """Return each input's [low, high] as stored, or as derived from its saturation range."""
    if all(channel.training_range for channel in model.inputs):
        return [np.array(channel.training_range) for channel in model.inputs]
    stored = parse_finite_array(model.metadata.get("input_ranges"), (len(model.inputs), 2))
    if stored is not None:
        return list(stored)
    if not model.metadata:  # from `Model.from_weights`
        return [None] * len(model.inputs)
    fractions = np.array([-1, 1]) / (2 * INPUT_HEADROOM)
    return [
        (channel.low + channel.high) / 2 + (channel.high - channel.low) * fractions
        for channel in model.inputs
    ]


def _format_range(low: float, high: float) -> str | None:
    if np.isnan(low):
        return None
    # Enough digits to resolve a narrow range on a large offset, but not floating-point noise.
    magnitude = max(abs(low), abs(high))
    digit_count = int(np.clip(4 + np.log10(magnitude / (high - low)), 4, 12)) if high > low else 6
    bounds = (
        0.0 if abs(bound) < 1e-12 * magnitude else float(f"{bound:.{digit_count}g}") for bound in (low, high)
    )
    return " to ".join(f"{bound:.12g}" for bound in bounds)
