"""Validates recordings and converts them to channels and a standardized batch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE, check_model_size
from esngen.data.recordings import Recordings
from esngen.model.channel import INPUT_HEADROOM, OUTPUT_HEADROOM, Channel, stack_channels
from esngen.model.front_end import Products, append_products
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS

_TUNING = HYPERPARAMETERS.data

MIN_ROW_COUNT = 30  # per target, with a value and after the washout
_MAX_ABS_SAMPLE = MAX_ABS_VALUE / (2 * OUTPUT_HEADROOM)
# Saturation lies this fraction of a declared range beyond it, because in fixed point a value at the
# saturation limit counts as clamped. It also covers the dither that a forecaster's inputs get.
_DECLARED_RANGE_MARGIN = 0.0025


@dataclass(frozen=True)
class StandardizedDataset:
    """A whole log as one batch, with the channels that relate it to the data's units."""

    inputs: tuple[Channel, ...]
    outputs: tuple[Channel, ...]
    batch: SequenceBatch
    washout: int  # rows at the start of each sequence that are excluded from the loss

    @property
    def output_scale(self) -> FloatArray:
        """(outputs,) factors that convert a standardized error to the data's units."""
        return stack_channels(self.outputs).scale

    def add_products(self, products: Products) -> "StandardizedDataset":
        """Return the dataset whose batch has a column for each of `products`."""
        inputs = append_products(self.batch.base_inputs, products)
        return replace(self, batch=replace(self.batch, inputs=inputs, products=products))

    def restore_inputs(self, batch: SequenceBatch) -> list[FloatArray]:
        """Return the inputs of each sequence of `batch`, in the data's units."""
        return np.split(stack_channels(self.inputs).destandardize(batch.base_inputs), batch.start_indices[1:])

    def standardize_outputs(self, outputs: list[FloatArray]) -> FloatArray:
        """Concatenate per-sequence outputs, which are in the data's units, and standardize them."""
        return stack_channels(self.outputs).standardize(np.concatenate(outputs))


def standardize_dataset(
    data: Recordings, washout: int | None, input_ranges: Mapping[str, tuple[float, float]] | None = None
) -> StandardizedDataset:
    """Scale every column to zero mean and unit variance. A `washout` of None selects the default.

    `input_ranges` is `TrainingConfig.input_ranges`. It does not affect the batch.
    Raises InputError for too few rows, an empty column or a value that is out of range.
    """
    if data.row_count < MIN_ROW_COUNT:
        raise InputError(
            f"too few rows: training needs at least {MIN_ROW_COUNT}, and there are {data.row_count}"
        )
    check_model_size(inputs=len(data.input_names), outputs=max(1, len(data.target_names)))
    lengths = [len(recording) for recording in data.inputs if len(recording)]
    if washout is None:
        washout = min(_TUNING.max_default_washout, int(np.median(lengths)) // _TUNING.washout_divisor)
    input_channels, inputs = _standardize_columns("input", data.input_names, data.inputs, INPUT_HEADROOM)
    input_channels = _apply_declared_ranges(input_channels, input_ranges or {})
    output_channels, targets = _standardize_columns(
        "target", data.target_names, data.targets, OUTPUT_HEADROOM
    )
    steps = np.concatenate([np.arange(length) for length in lengths])
    loss_mask = ~np.isnan(targets) & (steps >= washout)[:, None]
    for name, sample_count in zip(data.target_names, loss_mask.sum(axis=0), strict=True):
        if sample_count < MIN_ROW_COUNT:
            raise InputError(
                f"too few rows: target {name!r} has {sample_count} values after a washout of {washout} rows, "
                f"and training needs at least {MIN_ROW_COUNT}"
            )
    batch = SequenceBatch(
        np.nan_to_num(inputs, copy=False), targets, steps == 0, loss_mask.astype(float), np.zeros_like(steps)
    )
    return StandardizedDataset(input_channels, output_channels, batch, washout)


def _apply_declared_ranges(
    channels: tuple[Channel, ...], input_ranges: Mapping[str, tuple[float, float]]
) -> tuple[Channel, ...]:
    names = [channel.name for channel in channels]
    declared: dict[int, Channel] = {}
    for name, (low, high) in input_ranges.items():
        indices = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
        if name not in names and len(indices) != 1:
            raise InputError(
                f"a range is declared for {name!r}, which is not an input; "
                f"the inputs are {', '.join(map(repr, names))}"
            )
        index = names.index(name) if name in names else indices[0]
        if index in declared:
            raise InputError(f"the range of input {names[index]!r} is declared twice; remove one")
        declared[index] = _declare_range(channels[index], low, high)
    return tuple(declared.get(index, channel) for index, channel in enumerate(channels))


def _declare_range(channel: Channel, low: float, high: float) -> Channel:
    assert channel.training_range is not None
    minimum, maximum = channel.training_range
    margin = _DECLARED_RANGE_MARGIN * (high - low)
    limits = (low - margin, high + margin)
    if minimum <= limits[0] or maximum >= limits[1]:
        raise InputError(
            f"input {channel.name!r} spans {minimum:g}:{maximum:g} in the training data, outside its "
            f"declared range {low:g}:{high:g}; widen the range, or mark those values as missing"
        )
    # Fractional bounds show that the sensor is not limited to the integers that the log happens to hold.
    is_integer = channel.whole and low == round(low) and high == round(high)
    if is_integer:
        limits = (math.floor(limits[0]), math.ceil(limits[1]))
    return replace(channel, low=limits[0], high=limits[1], whole=is_integer, training_range=(low, high))


def _standardize_columns(
    role: str, names: list[str], recordings: list[FloatArray], headroom: float
) -> tuple[tuple[Channel, ...], FloatArray]:
    values = np.ascontiguousarray(np.concatenate(recordings, dtype=np.float64))
    channels = []
    for name, column in zip(names, values.T, strict=True):
        if np.isnan(column).all():
            raise InputError(f"{role} {name!r} has no values: every row is missing")
        if (is_out_of_range := np.abs(column) > _MAX_ABS_SAMPLE).any():
            row = int(is_out_of_range.argmax())
            raise InputError(
                f"{role} {name!r} is {column[row]:g} in data row {row + 1}; "
                f"values must be finite and within ±{_MAX_ABS_SAMPLE:.0e}, so remove it or mark it as missing"
            )
        channel = Channel.from_samples(name, column, headroom)
        column -= channel.offset  # in place, since the log may be large
        column /= channel.scale
        channels.append(channel)
    return tuple(channels), values
