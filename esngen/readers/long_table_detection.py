"""Detection of a long table, and of the roles of its columns.

A column holds signal names only if its groups of rows cover the same time. Labels follow one another, and
recordings that each start at zero are excluded by the name of their column.
"""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray
from esngen.readers.column_names import (
    BOOKKEEPING,
    NUMERIC_KEY,
    SIGNAL,
    SOURCE,
    STATUS,
    TIME,
    VALUE,
    is_name_of,
)
from esngen.readers.datetime_parser import parse_datetimes
from esngen.readers.log_limits import LOG_LIMITS
from esngen.readers.signal_alignment import get_median_step
from esngen.readers.table import Column, Log

_EXPORT_KEY_NAMES = ("_field", "entity_id")  # of InfluxDB and Home Assistant, which may export one signal
_MIN_CHANGE_FRACTION = 0.5  # of the changes of name that perfectly interleaved signals would have
_MAX_POLLING_FRACTION = 0.25  # of a step, within which one cycle reads all the signals
_MAX_NUMBERED_SIGNAL_COUNT = 12  # more values of an "id" that repeat in turn are a packet counter
_MIN_RESET_STEP_COUNT = 10  # a longer backward jump is a restart of the logger's clock


@dataclass(frozen=True)
class LongTable:
    """The roles of the columns of a long table.

    Attributes:
        time_columns: The time, after the date if that is separate. Empty if rows are paired by their order.
        times: Of each row, increasing across recordings; NaN where a row has none.
        key_columns: The columns that together name a row's signal.
        group_ids: The signal of each row, numbered in order of appearance.
        value_columns: The columns with samples.
        main_column: The one of them that takes the bare name of the signal, if any.
        is_held: Whether the table records only changes.
    """

    time_columns: list[Column]
    times: FloatArray
    key_columns: list[Column]
    group_ids: IntArray
    value_columns: list[Column]
    main_column: Column | None
    is_held: bool


def detect_long_table(log: Log, annotations: list[Column]) -> LongTable | None:
    """Return None for an ordinary log. `annotations` are labels and identifiers of recordings."""
    excluded_positions = {column.position for column in annotations}
    columns = [column for column in log.columns if column.position not in excluded_positions]
    candidates = [column for column in columns if _may_be_key(column)]
    if not candidates:
        return None
    time_columns, times = _find_times(log, columns)
    excluded_positions = {column.position for column in time_columns}
    columns = [column for column in columns if column.position not in excluded_positions]
    candidates = [column for column in candidates if column.position not in excluded_positions]
    candidates.sort(
        key=lambda column: (column.name not in _EXPORT_KEY_NAMES, not is_name_of(SIGNAL, column.name))
    )
    for key in candidates:
        others = [column for column in columns if column is not key and not is_name_of(TIME, column.name)]
        main_column, value_columns = _find_value_columns(others)
        group_ids = _number_groups([key])
        if not value_columns or (times is None and not (main_column and _is_named_as_key(key, main_column))):
            continue
        row_times = (
            _count_samples(group_ids)
            if times is None
            else _separate_recordings(times, group_ids, annotations)
        )
        is_export = key.name in _EXPORT_KEY_NAMES and main_column is not None
        if not (is_export or _has_concurrent_signals(key, main_column, group_ids, row_times)):
            continue
        keys = [key]
        for column in candidates:
            is_other = column is not key and column is not main_column
            if is_other and _is_key_part(column, keys, row_times):
                keys.insert(-1, column)
        value_columns = [column for column in value_columns if all(column is not other for other in keys)]
        is_held = key.name == "entity_id" and row_times is times and time_columns[-1].name.startswith("last_")
        return LongTable(
            time_columns, row_times, keys, _number_groups(keys), value_columns, main_column, is_held
        )
    return None


def split_groups(group_ids: IntArray, times: FloatArray) -> list[IntArray]:
    """Return the rows of each group in time order, without those that have no time."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[np.lexsort((times[rows], group_ids[rows]))]
    return np.split(rows, np.flatnonzero(np.diff(group_ids[rows])) + 1)


def _may_be_key(column: Column) -> bool:
    cells = column.cells
    is_identifier = is_name_of(NUMERIC_KEY, column.name) and not (cells.values[cells.is_number] % 1).any()
    if not (is_identifier or cells.is_text.mean() > 0.5) or is_name_of(STATUS, column.name):
        return False
    is_date_or_time = is_name_of(TIME, column.name) or re.match(r"\d+[-:./]\d", cells.raw_text[0])
    if is_date_or_time and not is_name_of(f"{SIGNAL}|{SOURCE}", column.name):
        return False
    max_count = min(LOG_LIMITS["columns"], len(cells.values) / 2)
    return column.name in _EXPORT_KEY_NAMES or cells.raw_text.n_unique() <= max_count


def _find_times(log: Log, columns: list[Column]) -> tuple[list[Column], FloatArray | None]:
    """Return the time columns and their values. Prefer dates, then a name, then an unnamed first column."""
    text_columns = [column for column in columns if not column.cells.is_numeric_column]
    text_columns.sort(key=lambda column: (not _has_time_of_day(column), not is_name_of(TIME, column.name)))
    for column in text_columns:
        date_columns = [
            other
            for other in text_columns
            if other.position == column.position - 1 and not _has_time_of_day(other)
            if parse_datetimes(other.cells.raw_text.head(10)) is not None
        ]
        seconds = parse_datetimes(column.cells.raw_text, *(other.cells.raw_text for other in date_columns))
        if seconds is not None:
            return [*date_columns, column], seconds
    numeric_columns = [column for column in columns if column.cells.is_numeric_column]
    clocks = [column for column in numeric_columns if is_name_of(TIME, column.name)]
    clocks.sort(key=lambda column: is_name_of("index", column.name))
    if not clocks and len(numeric_columns) > 1 and not numeric_columns[0].is_named:
        steps = np.diff(numeric_columns[0].cells.values)
        clocks = numeric_columns[:1] if (steps < 0).sum() < (steps > 0).sum() / 4 else []
    return (clocks[:1], clocks[0].cells.values.clip(-1e30, 1e30)) if clocks else ([], None)


def _has_time_of_day(column: Column) -> bool:
    return bool(column.cells.raw_text.head(10).str.contains(r"\d:\d|^\d\d?\.\d\d\.\d\d$").any())


def _find_value_columns(columns: list[Column]) -> tuple[Column | None, list[Column]]:
    numeric_columns = [column for column in columns if column.cells.is_numeric_column]
    named_columns = [
        column
        for column in columns
        if is_name_of(VALUE, column.name)
        if column.cells.is_number.any() or column.name in ("state", "_value")
    ]
    measurements = [column for column in numeric_columns if not is_name_of(BOOKKEEPING, column.name)]
    main_columns = (
        named_columns
        if any(column.cells.is_number.any() for column in named_columns) or not measurements
        else measurements
    )
    if len(main_columns) != 1:
        return None, measurements
    return main_columns[0], [
        *main_columns,
        *(column for column in measurements if column is not main_columns[0]),
    ]


def _is_named_as_key(key: Column, main_column: Column | None) -> bool:
    """Whether the header alone suggests a long table."""
    has_value_name = main_column is not None and is_name_of(VALUE, main_column.name)
    if key.cells.is_numeric_column:
        return has_value_name
    return is_name_of(SIGNAL, key.name) or (has_value_name and is_name_of(SOURCE, key.name))


def _has_concurrent_signals(
    key: Column, main_column: Column | None, group_ids: IntArray, times: FloatArray
) -> bool:
    """Whether the groups alternate in time. The less the header suggests it, the more the timing must."""
    groups = sorted(split_groups(group_ids, times), key=len, reverse=True)
    rows = np.argsort(times, kind="stable")[: sum(map(len, groups))]
    if len(groups) < 2 or not _is_interleaved(sorted_ids := group_ids[rows]):
        return False
    is_numbered, has_signal_name = key.cells.is_numeric_column, is_name_of(SIGNAL, key.name)
    if _is_named_as_key(key, main_column) and not is_numbered:
        return True
    is_counter = is_numbered and len(groups) > _MAX_NUMBERED_SIGNAL_COUNT and not has_signal_name
    if is_counter or len(groups[1]) < len(groups[0]) / 10:  # rare values are events
        return False
    steps = np.diff(times[groups[0]])
    max_delay = _MAX_POLLING_FRACTION * get_median_step(times[groups[0]]) / len(groups)
    simultaneous_count = ((np.diff(sorted_ids) != 0) & (np.diff(times[rows]) < max_delay)).sum()
    is_polled = (
        simultaneous_count >= _MIN_CHANGE_FRACTION * (len(rows) - len(groups[0]))
        and (steps == 0).mean() < 0.05
    )
    is_cyclic = (
        len(rows) > len(groups) and np.mean(sorted_ids[len(groups) :] == sorted_ids[: -len(groups)]) > 0.8
    )
    has_value_name = main_column is not None and (is_name_of(VALUE, main_column.name) or not key.is_named)
    if _is_interleaved(group_ids):
        is_identifier = has_signal_name or is_name_of(SOURCE, key.name)
        return bool(is_polled or (is_cyclic and (is_identifier or has_value_name)))
    # Other blocks are recordings, as of several machines.
    return bool((is_polled or is_cyclic) and (has_signal_name or (has_value_name and not is_numbered)))


def _is_key_part(column: Column, keys: list[Column], times: FloatArray) -> bool:
    """Whether `column` is a further part of the key, as a device is where each has the same sensors."""
    group_ids, subgroup_ids = _number_groups(keys), _number_groups([*keys, column])
    if subgroup_ids.max() == group_ids.max():
        return False
    if keys[-1].name == "_field" or is_name_of(f"{SIGNAL}|{SOURCE}", column.name):  # InfluxDB: a tag
        return True
    duplicate_counts = [
        len(times) - pl.DataFrame({"id": ids, "time": times}).n_unique() for ids in (group_ids, subgroup_ids)
    ]
    return duplicate_counts[1] < duplicate_counts[0] / 4 and duplicate_counts[0] > len(times) / 10


def _number_groups(keys: list[Column]) -> IntArray:
    frame = pl.DataFrame({str(column.position): column.cells.raw_text for column in keys})
    first_rows = pl.col("row").min().over(frame.columns)
    return (
        frame.with_row_index("row").select(first_rows.rank("dense")).to_series().to_numpy().astype(np.int64)
        - 1
    )


def _is_interleaved(group_ids: IntArray) -> bool:
    minority_count = len(group_ids) - np.bincount(group_ids).max()
    return bool(np.count_nonzero(np.diff(group_ids)) >= max(2, _MIN_CHANGE_FRACTION * minority_count))


def _count_samples(group_ids: IntArray) -> FloatArray:
    """Return times for a table without any: the row's index, or in blocks its index within the signal."""
    indices = pl.int_range(pl.len()) if _is_interleaved(group_ids) else pl.int_range(pl.len()).over("id")
    return pl.DataFrame({"id": group_ids}).select(indices).to_series().to_numpy().astype(float)


def _separate_recordings(times: FloatArray, group_ids: IntArray, annotations: list[Column]) -> FloatArray:
    """Offset the times of each recording, and those after each reset of the clock, so that none overlap."""
    recording_ids = np.zeros(len(times), np.int64)
    if annotations and (np.diff(times) < 0).any():
        # Recordings that each start at the same time overlap. Labels along one time axis do not.
        ids = _number_groups(annotations)
        starts = [times[rows[0]] for rows in split_groups(ids, times)]
        step = get_median_step(np.unique(times))
        if np.ptp(starts) <= _MIN_RESET_STEP_COUNT * step:
            recording_ids = ids
    if not recording_ids.any() and _is_interleaved(group_ids):
        step = get_median_step(np.unique(times[group_ids == 0]))
        is_reset = np.diff(times, prepend=times[0]) < -_MIN_RESET_STEP_COUNT * step
        if is_reset.sum() < len(times) / (2 * _MIN_RESET_STEP_COUNT):  # more often, the rows are unsorted
            recording_ids = np.cumsum(is_reset)
    if not recording_ids.any():
        return times
    return np.asarray(times + recording_ids * 3 * (np.nanmax(times) - np.nanmin(times)))
