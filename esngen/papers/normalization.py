"""Each paper's normalization of the data, which replaces the default trainer's standardization."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.channel import Channel
from esngen.train.data.preprocessing import StandardizedDataset

_MAX_UNSCALED_MAGNITUDE, _MIN_UNSCALED_SPAN = 8.0, 0.25

# Maps a column's finite values, in the data's units, to (offset, scale).
_ScalingRule = Callable[[FloatArray], tuple[float, float]]


def normalize_for_erhan(dataset: StandardizedDataset) -> StandardizedDataset:
    """Leave columns unscaled, as the thesis does (section 3.3); map very large or narrow ones onto [0, 1]."""

    def choose_scaling(values: FloatArray) -> tuple[float, float]:
        if np.abs(values).max() <= _MAX_UNSCALED_MAGNITUDE and np.ptp(values) >= _MIN_UNSCALED_SPAN:
            return 0.0, 1.0
        return float(values.min()), float(np.ptp(values))

    return _rescale_dataset(dataset, choose_scaling)


def normalize_for_steil(dataset: StandardizedDataset) -> StandardizedDataset:
    """Center columns, as the paper does; map those that are then very narrow or exceed ±1 onto ±1."""

    def choose_scaling(values: FloatArray) -> tuple[float, float]:
        peak = float(np.abs(values - values.mean()).max())
        return values.mean(), 1.0 if peak <= 1 and np.ptp(values) >= _MIN_UNSCALED_SPAN else peak

    return _rescale_dataset(dataset, choose_scaling)


def _rescale_dataset(dataset: StandardizedDataset, choose_scaling: _ScalingRule) -> StandardizedDataset:
    input_channels, inputs = _rescale_columns(dataset.inputs, dataset.batch.inputs, choose_scaling)
    output_channels, targets = _rescale_columns(dataset.outputs, dataset.batch.targets, choose_scaling)
    batch = replace(dataset.batch, inputs=inputs, targets=targets)
    return replace(dataset, inputs=input_channels, outputs=output_channels, batch=batch)


def _rescale_columns(
    channels: tuple[Channel, ...], standardized: FloatArray, choose_scaling: _ScalingRule
) -> tuple[tuple[Channel, ...], FloatArray]:
    rescaled, rescaled_channels = np.empty_like(standardized), []
    for index, channel in enumerate(channels):
        column = standardized[:, index] * channel.scale + channel.offset
        values = column[~np.isnan(column)]
        offset, scale = choose_scaling(values) if np.ptp(values) > 0 else (channel.offset, channel.scale)
        rescaled[:, index] = (column - offset) / scale
        rescaled_channels.append(replace(channel, offset=offset, scale=scale))
    return tuple(rescaled_channels), rescaled
