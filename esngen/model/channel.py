"""One input or output of a model: its name, its scaling and the range at which it saturates."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import FloatArray, validate_array
from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE, MAX_CHANNEL_NAME_LENGTH

# Ranges, as multiples of the training amplitude. Outputs have more headroom, to allow for drift.
INPUT_HEADROOM = 2.0
OUTPUT_HEADROOM = 8.0


@dataclass(frozen=True)
class Channel:
    """The standardized signal is (clamp(value, low, high) - offset) / scale, all in the data's units."""

    name: str
    low: float
    high: float
    offset: float = 0.0
    scale: float = 1.0
    whole: bool = False  # whether its values are integers, such as ADC counts
    unit: str | None = None  # as the training log stated it
    # (minimum, maximum) in the training log, or as the user declared; None if unknown.
    training_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.whole, bool):
            raise InputError(f"channel {self.name!r:.50}: the name must be a string, and 'whole' a boolean")
        if len(self.name) > MAX_CHANNEL_NAME_LENGTH or re.search("[\ud800-\udfff]", self.name):
            raise InputError(
                f"the name {self.name!r:.50} must be UTF-8 of at most {MAX_CHANNEL_NAME_LENGTH} characters"
            )
        for field in ("low", "high", "offset", "scale"):
            object.__setattr__(self, field, float(getattr(self, field)))
            if not abs(getattr(self, field)) <= MAX_ABS_VALUE:
                raise InputError(f"{self.name!r}: {field} must be a number within ±{MAX_ABS_VALUE:g}")
        if not min(self.high - self.low, self.scale) >= 1 / MAX_ABS_VALUE:
            raise InputError(f"{self.name!r}: low must be below high, and scale must be positive")
        if self.unit is not None and not (
            isinstance(self.unit, str)
            and self.unit.isprintable()
            and len(self.unit) <= MAX_CHANNEL_NAME_LENGTH
        ):
            raise InputError(
                f"{self.name!r}: unit must be printable text of at most {MAX_CHANNEL_NAME_LENGTH} characters"
            )
        if self.training_range is not None:
            minimum, maximum = validate_array(f"{self.name!r}: training_range", self.training_range, (2,))
            if minimum > maximum:
                raise InputError(f"{self.name!r}: the minimum of training_range exceeds its maximum")
            object.__setattr__(self, "training_range", (float(minimum), float(maximum)))
        if self.standard_range[0] == self.standard_range[1]:
            raise InputError(
                f"{self.name!r}: the offset is so far from the range that its bounds round to one value"
            )

    @classmethod
    def from_samples(cls, name: str, samples: FloatArray, headroom: float) -> Self:
        """Return a channel that standardizes the finite `samples`, with `headroom` times their range."""
        samples = samples[np.isfinite(samples)]
        minimum, maximum = float(samples.min()), float(samples.max())
        midpoint, amplitude = (minimum + maximum) / 2, (maximum - minimum) / 2
        offset, scale = float(samples.mean()), float(samples.std())
        if amplitude == 0:
            offset = midpoint
            amplitude = scale = abs(midpoint) or 1.0
        low, high = midpoint - headroom * amplitude, midpoint + headroom * amplitude
        is_integer = bool(np.all(samples == np.rint(samples)))
        if is_integer:
            low, high = math.floor(low), math.ceil(high)
        return cls(name, low, high, offset, scale, is_integer, training_range=(minimum, maximum))

    @property
    def standard_range(self) -> tuple[float, float]:
        """(low, high) after standardization."""
        return (self.low - self.offset) / self.scale, (self.high - self.offset) / self.scale


class ChannelArrays(NamedTuple):
    """The numeric fields of several channels, each as a float64 array of shape (channels,)."""

    low: FloatArray
    high: FloatArray
    offset: FloatArray
    scale: FloatArray

    @property
    def standard_range(self) -> tuple[FloatArray, FloatArray]:
        """(low, high) after standardization."""
        return self.standardize(self.low), self.standardize(self.high)

    def standardize(self, values: FloatArray) -> FloatArray:
        """Convert `values`, of shape (..., channels), from the data's units. Does not clamp."""
        return (values - self.offset) / self.scale

    def destandardize(self, values: FloatArray) -> FloatArray:
        """Convert standardized `values`, of shape (..., channels), to the data's units."""
        return values * self.scale + self.offset


def stack_channels(channels: Sequence[Channel]) -> ChannelArrays:
    """Return an array view of one or more channels."""
    fields = [(channel.low, channel.high, channel.offset, channel.scale) for channel in channels]
    return ChannelArrays(*np.array(fields).T.copy())
