"""Finds the channels whose variation a 32-bit float cannot resolve, because of their offset."""

import math
from dataclasses import replace

import numpy as np

from esngen.model.channel import Channel
from esngen.model.model import Model

_MIN_OFFSET_TO_SPAN_RATIO = 16  # subtracting such an offset gains at least 5 bits


def subtract_large_offsets(model: Model) -> Model:
    """Return the equivalent model for data from which each large offset has been subtracted."""
    inputs, outputs = (tuple(map(_subtract_offset, channels)) for channels in (model.inputs, model.outputs))
    return replace(model, inputs=inputs, outputs=outputs)


def describe_large_offsets(model: Model) -> str | None:
    """Return the cause and the remedy for an error message, or None if no channel has a large offset."""
    channels = {channel.name: channel for channel in (*model.inputs, *model.outputs)}
    origins = {name: origin for name, channel in channels.items() if (origin := _choose_origin(channel))}
    if not origins:
        return None
    name, origin = next(iter(origins.items()))
    subtractions = ", ".join(f"{origin:.15g} from {name!r}" for name, origin in origins.items())
    step = np.spacing(np.float32(abs(origin)))
    return (
        f"near {origin:.15g}, a 32-bit float has steps of {step:.3g}, which is "
        f"too coarse for {name!r}; subtract {subtractions} in the log and train again, and apply the same "
        "offset in firmware, in integer or double arithmetic"
    )


def _choose_origin(channel: Channel) -> float:
    """Return a round number near the channel's range, or 0 if its offset is not large."""
    midpoint, span = (channel.low + channel.high) / 2, channel.high - channel.low
    if abs(midpoint) < _MIN_OFFSET_TO_SPAN_RATIO * span:
        return 0.0
    return round(midpoint, -math.floor(math.log10(span)))


def _subtract_offset(channel: Channel) -> Channel:
    origin = _choose_origin(channel)
    low, high, offset = (value - origin for value in (channel.low, channel.high, channel.offset))
    return replace(channel, low=low, high=high, offset=offset, training_range=None)
