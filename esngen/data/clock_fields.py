"""Detection of a clock whose fields, from year to microsecond, are separate columns or packed digits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.readers.column_names import to_words
from esngen.readers.datetime_parser import parse_datetimes
from esngen.readers.table import Column, Log


class _Field(NamedTuple):
    """`seconds` is the field's unit, 0 where it varies. Valid values are in [minimum, limit)."""

    name_pattern: str
    seconds: float
    minimum: int
    limit: int


# From coarse to fine. Each key is the field's letter in a layout.
_FIELDS = {
    "Y": _Field("y|yy|yyyy|yr|years?", 0, 0, 2100),
    "M": _Field("m|mm|mo|mon|mth|months?", 0, 1, 13),
    "D": _Field("d|dd|dy|days?|date|doy|day of (year|month)", 86400, 1, 32),
    "h": _Field("h|hh|hrs?|hours?", 3600, 0, 25),
    "m": _Field("m|mm|mi|mn|mins?|minutes?", 60, 0, 60),
    "s": _Field("s|ss|secs?|seconds?", 1, 0, 61),
    "f": _Field("ms|msecs?|millis|millisec(ond)?s?", 1e-3, 0, 1000),
    "u": _Field("[uµμ]s|usecs?|micros|microsec(ond)?s?", 1e-6, 0, 10**6),
    "n": _Field("ns|nsecs?|nanos|nanosec(ond)?s?", 1e-9, 0, 10**9),
}
_NAME_PREFIX_PATTERN = r"(?:(?:rtc|gps|utc|tm|tv|time|(?:header )?stamp) )?"
# The orders of adjacent unnamed columns. "w" is the weekday, which RTC registers include.
_DATE_LAYOUTS = ("YMD", "DMY", "MDY")
_LAYOUTS = (
    *(date + time for date in _DATE_LAYOUTS for time in ("hmsf", "hms", "whms", "hm", "h")),
    *(time + date for date in _DATE_LAYOUTS for time in ("hms", "hm")),
    *("smhDMY", "smhwDMY", "smhDwMY", "YMD", "Dhmsf", "Dhms", "Dhm", "hmsf", "hms"),
)
_PACKED_LAYOUTS = ("YMDhms", "YMDhm", "YMDh", "YMD", "hms")
_SAMPLE_ROW_COUNT = 5000
_MAX_INVALID_FRACTION = 0.02  # of the rows or steps: corrupt reads, and resets of the clock


class SplitClock(NamedTuple):
    """`columns` ends with the finest field. `seconds` has an arbitrary origin and NaN in invalid rows."""

    columns: tuple[Column, ...]
    seconds: FloatArray


def find_split_clock(log: Log) -> SplitClock | None:
    """Return the combination of columns that forms the most uniform monotonic clock, if any."""
    candidates = []
    for columns in (_find_named_fields(log), *_enumerate_unnamed_fields(log)):
        sample = {key: _get_field_values(column, _SAMPLE_ROW_COUNT) for key, column in columns.items()}
        if len(sample) < 2 or (steps := _compute_monotonic_steps(sample)) is None:
            continue
        if all(column.is_named for column in columns.values()) or _has_clock_evidence(sample, steps):
            # A wrong order can also be monotonic, but then a coarser field changes in every row.
            candidates.append(((_compute_irregularity(steps), -len(columns), steps.mean()), columns))
    if not candidates:
        return None
    columns = min(candidates, key=lambda candidate: candidate[0])[1]
    seconds = _combine_fields({key: _get_field_values(column, None) for key, column in columns.items()})
    return SplitClock(tuple(columns[key] for key in ("w", *_FIELDS) if key in columns), seconds)


def unpack_clock_digits(values: FloatArray) -> FloatArray | None:
    """Convert numbers such as 20260407090211 or 90211.5 to seconds, if their steps become more uniform."""
    sample = values[:_SAMPLE_ROW_COUNT]
    raw_steps = np.abs(np.diff(sample[~np.isnan(sample)]))
    for layout in _PACKED_LAYOUTS:
        fields = _split_digits(sample, layout)
        has_year = "Y" in fields and bool((fields["Y"] >= 1970).any())
        if (has_year or "Y" not in fields) and (steps := _compute_monotonic_steps(fields)) is not None:
            is_more_uniform = raw_steps.any() and _compute_irregularity(steps) < (
                _compute_irregularity(raw_steps) / 1.5
            )
            if has_year or (is_more_uniform and _has_clock_evidence(fields, steps)):
                return _combine_fields(_split_digits(values, layout))
    return None


def _split_digits(values: FloatArray, layout: str) -> dict[str, FloatArray]:
    fields = {}
    for key in layout[:0:-1]:
        values, fields[key] = np.divmod(values, 100)
    return {layout[0]: values, **fields}


def _find_named_fields(log: Log) -> dict[str, Column]:
    """Return the longest run of consecutive fields that have a column of their name."""
    names = [re.sub(f"^{_NAME_PREFIX_PATTERN}", "", to_words(column.name)) for column in log.columns]
    runs: list[dict[str, Column]] = [{}]
    for key, field in _FIELDS.items():
        used_positions = [column.position for column in runs[-1].values()]
        matches = (
            column
            for name, column in zip(names, log.columns, strict=True)
            if re.fullmatch(field.name_pattern, name) and column.position not in used_positions
            if key == "D" or column.cells.is_numeric_column
        )
        if column := next(matches, None):
            runs[-1][key] = column
        elif field.seconds >= 1 or not field.seconds:  # a fraction of a second may be in any unit
            runs.append({})
    return max(runs, key=lambda run: len(run) * (not run.keys() <= {"Y", "M"}))


def _enumerate_unnamed_fields(log: Log) -> Iterator[dict[str, Column]]:
    """Yield each layout at the start of a row, after at most two other columns, and at its end."""
    for layout in _LAYOUTS:
        for start in sorted({0, 1, 2, max(0, len(log.columns) - len(layout))}):
            window = log.columns[start : start + len(layout)]
            if len(window) == len(layout) and all(
                # A day without a month is a column of dates.
                not column.is_named and column.cells.is_text[:2].all() == (key == "D" and "M" not in layout)
                for key, column in zip(layout, window, strict=True)
            ):
                yield dict(zip(layout, window, strict=True))


def _get_field_values(column: Column, row_count: int | None) -> FloatArray:
    """Return the numbers of `column`, or days since the first row if it contains dates."""
    if column.cells.is_text[:2].all():
        seconds = parse_datetimes(column.cells.raw_text[:row_count])
        if seconds is not None:
            return seconds / 86400
    return column.cells.values[:row_count]


def _combine_fields(fields: dict[str, FloatArray]) -> FloatArray:
    """Return seconds; NaN where a field is out of range. Without a month, the coarsest field is unbounded."""
    keys = [key for key in _FIELDS if key in fields]
    is_valid = np.ones(len(fields[keys[0]]), bool)
    for key in keys:
        values, field = fields[key], _FIELDS[key]
        is_unbounded = key == keys[0] and key in "Ds"
        is_valid &= (
            np.abs(values) < 1e12 if is_unbounded else (values >= field.minimum) & (values < field.limit)
        )
        is_valid &= (values % 1 == 0) | (key == keys[-1] == "s")
    # The origin is removed from each field, since Unix seconds leave too few digits for nanoseconds.
    first_row = is_valid.argmax()
    seconds = np.zeros(len(is_valid))
    for key in keys:
        seconds += (fields[key] - fields[key][first_row]) * _FIELDS[key].seconds
    if "Y" in fields or "M" in fields:
        years = np.where(is_valid, fields.get("Y", 2001), 0)
        months = 12 * (years + 2000 * (years < 100) - 1970) + np.where(is_valid, fields.get("M", 1), 1) - 1
        days = months.astype(np.int64).astype("M8[M]").astype("M8[D]").astype(np.int64)
        seconds += (days - days[first_row]) * 86400
    return np.where(is_valid, seconds, np.nan)


def _compute_monotonic_steps(fields: dict[str, FloatArray]) -> FloatArray | None:
    """Return the absolute steps in seconds, or None unless the fields form a clock that runs one way."""
    seconds = _combine_fields(fields)
    if len(seconds) < 2 or np.isnan(seconds).mean() > _MAX_INVALID_FRACTION:
        return None
    steps = np.nan_to_num(np.diff(seconds))
    if "h" in fields and "D" not in fields:
        steps = (steps + 43200) % 86400 - 43200  # midnight
    minority_count, majority_count = sorted([(steps < 0).sum(), (steps > 0).sum()])
    is_monotonic = majority_count and minority_count <= _MAX_INVALID_FRACTION * majority_count
    return np.abs(steps) if is_monotonic else None


def _has_clock_evidence(fields: dict[str, FloatArray], steps: FloatArray) -> bool:
    """Unnamed fields need a full year or a date, or else regular steps over several minutes."""
    if np.ptp(fields.get("f", [0, 1])) == 0 or np.any(fields.get("w", 0) > np.float64(7)):
        return False
    if "Y" in fields and (np.nanmedian(fields["Y"]) >= 1970 or ("s" in fields and np.ptp(fields["s"]) > 0)):
        return True
    if "D" in fields and "M" not in fields:
        return True
    # A counter next to a signal looks like minutes and seconds, but changes in every row and never carries.
    minute_steps = np.diff(fields.get("m", [0, 0]))
    has_minute_change = minute_steps.any() and (not minute_steps.all() or np.ptp(fields["h"]) != 0)
    has_resolution = np.ptp(fields["s"]) != 0 if "s" in fields else steps.all()
    is_regular = np.quantile(steps, 1 - _MAX_INVALID_FRACTION) <= 1.5 * np.median(steps[steps > 0])
    return bool(has_minute_change and has_resolution and is_regular)


def _compute_irregularity(steps: FloatArray) -> float:
    """Return the mean deviation of `steps` from their median, relative to their mean: 0 to 1."""
    return round(float(np.abs(steps - np.median(steps)).mean() / steps.mean()), 5)
