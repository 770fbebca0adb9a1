"""A model's sample period, and its comparison with a log's when a time unit may be unknown."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from esngen.data.sampling import SamplingInfo

RATE_TOLERANCE = 0.02  # relative; covers the error of an RC oscillator
_DECIMAL_UNITS_SECONDS, _OTHER_UNITS_SECONDS = (1.0, 1e-3, 1e-6, 1e-9), (60.0, 3600.0, 86400.0)
_MAX_INFERRED_RATIO = 8  # far below the 1000 between two decimal units


class SamplePeriod(NamedTuple):
    """`time_step` is in the unit of a time column that states none. At least one field is set."""

    seconds: float | None
    time_step: float | None

    @classmethod
    def from_step(cls, step: float, sampling: SamplingInfo, assumes_seconds: bool = False) -> Self:
        """`step` is in the unit of the time column. With `assumes_seconds`, an unknown unit is seconds."""
        unit_seconds = sampling.timestamps.unit_seconds
        value = float(f"{step * (unit_seconds or 1):.12g}")  # 0.1, not 0.10000000000000002
        return cls(value if unit_seconds or assumes_seconds else None, None if unit_seconds else value)

    def to_step(self, sampling: SamplingInfo) -> float:
        """Return the period in the unit of the log's time column.

        If only one side states a unit, the other's is the one that makes the periods similar, or seconds.
        """
        unit_seconds = sampling.timestamps.unit_seconds
        if unit_seconds and self.seconds:
            return self.seconds / unit_seconds
        if not unit_seconds and self.time_step:
            return self.time_step

        def assume_unit(seconds: float) -> float:
            if unit_seconds:
                return (self.time_step or 0) * seconds / unit_seconds
            return (self.seconds or 0) / seconds

        for units, max_ratio in (
            (_OTHER_UNITS_SECONDS, 1 + RATE_TOLERANCE),
            (_DECIMAL_UNITS_SECONDS, _MAX_INFERRED_RATIO),
        ):
            for step in map(assume_unit, units):
                if 1 / max_ratio <= step / sampling.period <= max_ratio:
                    return step
        return assume_unit(1)


def is_same_period(period: float, other_period: float) -> bool:
    return math.isclose(period, other_period, rel_tol=RATE_TOLERANCE)


def choose_period(samplings: Sequence[SamplingInfo]) -> SamplePeriod:
    """Return the period that the most rows have. Of two that are equally common, return the shorter."""
    reference = max(samplings, key=lambda sampling: sampling.sample_rate is not None)
    reference_period = SamplePeriod.from_step(reference.period, reference)
    ratios = [sampling.period / reference_period.to_step(sampling) for sampling in samplings]

    def rank_log(index: int) -> tuple[int, bool, float]:
        row_count = sum(
            len(sampling.elapsed_times)
            for sampling, ratio in zip(samplings, ratios, strict=True)
            if is_same_period(ratio, ratios[index])
        )
        return row_count, samplings[index].sample_rate is not None, -ratios[index]

    chosen = samplings[max(range(len(samplings)), key=rank_log)]
    return SamplePeriod.from_step(chosen.period, chosen)
