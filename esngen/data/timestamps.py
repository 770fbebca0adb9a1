"""Selection of a log's time column, and conversion of its cells to numeric timestamps."""

import re
from dataclasses import dataclass

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE
from esngen.common.text import quote
from esngen.data.clock_fields import find_split_clock, unpack_clock_digits
from esngen.data.column_lookup import select_column
from esngen.data.column_roles import NameHint, get_column_kind, has_name_hint
from esngen.readers.column_names import to_words
from esngen.readers.datetime_parser import parse_datetimes
from esngen.readers.table import Column, Log

_SECONDS_BY_UNIT_PATTERN = {
    "ns|nsecs?|nanos|nanoseconds?": 1e-9,
    "[uµμ]s|usecs?|micros|microseconds?": 1e-6,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "s|secs?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": 86400.0,
}
# Day counts of spreadsheets (and modified Julian dates), of MATLAB, and Julian dates.
_SERIAL_DATE_RANGES = ((25_569, 73_050), (719_529, 767_011), (2_440_587, 2_488_070))
# In seconds. As fractions of a day, none is close to a round decimal.
_COMMON_PERIODS = np.array(
    [1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, 3600, 7200, 14400]
)


@dataclass(frozen=True)
class Timestamps:
    """The time of each row of a log.

    Attributes:
        column: The time column; None if the format stores a sample rate instead.
        values: Relative to the first timestamp, shape (row_count,); NaN where a row has none.
            They decrease in a log that is sorted newest first.
        unit_seconds: The unit of `values` in seconds; None if the log does not specify it.
        is_confirmed_clock: False if monotonic values are the only evidence that the column is time.
        field_columns: All columns of a clock that is split into fields; `column` is the finest of them.
    """

    column: Column | None
    values: FloatArray
    unit_seconds: float | None
    is_confirmed_clock: bool
    field_columns: tuple[Column, ...] = ()


def find_timestamps(log: Log, selector: str | None) -> Timestamps | None:
    """Parse the column that `selector` selects, or detect one if it is None. "none" disables timestamps."""
    if selector is not None:
        if selector.casefold() == "none":
            return None
        column = select_column(log, selector, "--time")
        split_clock = _parse_split_clock(log)
        if split_clock and any(field is column for field in split_clock.field_columns):
            return split_clock
        if timestamps := _parse_timestamps(log, column, is_confirmed_clock=True):
            return timestamps
        raise InputError(f"{log.path}: column {quote(column.name)} contains neither numbers nor timestamps")
    if log.sample_rate:
        return Timestamps(None, np.arange(log.row_count) / log.sample_rate, 1.0, is_confirmed_clock=True)
    split_clock = _parse_split_clock(log)
    field_positions = {column.position for column in split_clock.field_columns} if split_clock else set()
    candidates = [
        timestamps
        for column in log.columns
        if column.position not in field_positions and get_column_kind(column) in ("time", "text")
        if (timestamps := _parse_timestamps(log, column, _has_clock_name(column)))
        if timestamps.is_confirmed_clock or not _is_row_counter(timestamps)
    ]
    return max(filter(None, [*candidates, split_clock]), key=_rank_timestamps, default=None)


def parse_time_unit(unit: str) -> float | None:
    """Return the length in seconds of a lowercase unit such as "ms", or None if it is not a time unit."""
    matches = (
        seconds for pattern, seconds in _SECONDS_BY_UNIT_PATTERN.items() if re.fullmatch(pattern, unit)
    )
    return next(matches, None)


def _has_clock_name(column: Column) -> bool:
    """A countdown or a falling temperature "T" must not be mistaken for a log sorted newest first."""
    may_decrease = has_name_hint(column, NameHint.COUNTDOWN) or has_name_hint(
        column, NameHint.TIME_OR_TEMPERATURE
    )
    return has_name_hint(column, NameHint.CLOCK) and not (
        may_decrease and _is_descending(column.cells.values)
    )


def _is_descending(values: FloatArray) -> bool:
    steps = np.diff(values[:1000])
    return bool((steps < 0).sum() > (steps > 0).sum())


def _is_row_counter(timestamps: Timestamps) -> bool:
    return bool(abs(np.median(np.diff(timestamps.values[:100], prepend=0))) == 1)


def _rank_timestamps(timestamps: Timestamps) -> tuple[bool, bool, int]:
    """Prefer a confirmed clock, then an ascending one unless the unit is known, and then high resolution."""
    is_plausible = timestamps.unit_seconds is not None or not _is_descending(timestamps.values)
    return timestamps.is_confirmed_clock, is_plausible, len(np.unique(timestamps.values[:1000]))


def _parse_split_clock(log: Log) -> Timestamps | None:
    clock = find_split_clock(log)
    return Timestamps(clock.columns[-1], clock.seconds, 1.0, True, clock.columns) if clock else None


def _parse_timestamps(log: Log, column: Column, is_confirmed_clock: bool) -> Timestamps | None:
    cells = column.cells
    if not cells.is_numeric_column:
        preceding_text = log.columns[column.position - 2].cells.raw_text if column.position > 1 else None
        seconds = parse_datetimes(cells.raw_text, preceding_text)
        return None if seconds is None else Timestamps(column, seconds, 1.0, is_confirmed_clock=True)
    values = cells.values.clip(-MAX_ABS_VALUE, MAX_ABS_VALUE)
    first_value = values[cells.is_number][0]
    named_units = [parse_time_unit(word) for word in to_words(f"{column.name} {column.unit}").split()]
    unit_seconds = next(filter(None, reversed(named_units)), None)
    if is_confirmed_clock or not column.is_named:
        if unit_seconds in (None, 86400) and _is_serial_date(column, first_value):
            # Rounding to milliseconds removes the error of a day count with 10 decimals.
            return Timestamps(column, ((values - first_value) * 86400).round(3), 1.0, is_confirmed_clock=True)
        if unit_seconds is None and (seconds := unpack_clock_digits(values)) is not None:
            return Timestamps(column, seconds, 1.0, is_confirmed_clock=True)
    if unit_seconds is None and (unit_seconds := _detect_unix_time_unit(column, first_value)):
        is_confirmed_clock |= not column.is_named
    return Timestamps(column, values - first_value, unit_seconds, is_confirmed_clock)


def _estimate_step(column: Column) -> float:
    """Return the mean absolute step among the first rows, without gaps and repeats; 0 if there is none."""
    steps = np.abs(np.diff(column.cells.values[:1000].clip(-MAX_ABS_VALUE, MAX_ABS_VALUE)))
    steps = steps[steps > 0]
    return float(steps[steps < 2.5 * np.median(steps)].mean()) if len(steps) else 0.0


def _detect_unix_time_unit(column: Column, first_value: float) -> float | None:
    unit = next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 < first_value * unit < 4e9), None)
    # A microsecond counter has the magnitude of Unix seconds after 17 minutes, but steps of 1000 or more.
    step = _estimate_step(column)
    is_microsecond_counter = unit == 1 and step > 950 and abs((step + 150) % 300 - 150) > 15
    return None if is_microsecond_counter else unit


def _is_serial_date(column: Column, first_value: float) -> bool:
    """Detect a count of days. Seconds since midnight have the same magnitude, so the step decides."""
    step = _estimate_step(column)
    is_common_period = np.abs(step * 86400 / _COMMON_PERIODS - 1) < 0.003
    if 0.01 < first_value < 1:  # a time of day; longer periods coincide with sample rates such as 24 Hz
        return bool(is_common_period[_COMMON_PERIODS <= 60].any())
    if not step or not any(low <= first_value < high for low, high in _SERIAL_DATE_RANGES):
        return False
    # As seconds, such a step would be above 1 kHz after 7 hours, and at a rate that is not a round number.
    is_irregular_short_step = step < 1e-3 and abs(float(f"{1 / step:.2g}") * step - 1) > 1e-4
    return bool(is_common_period.any() or is_irregular_short_step or has_name_hint(column, NameHint.DATE))
