"""Conversion of a long table, which has a row for each sample of each signal, to one column per signal."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.column_names import ANNOTATION, BOOKKEEPING, UNIT, is_name_of
from esngen.readers.log_limits import check_limit
from esngen.readers.long_table_detection import LongTable, detect_long_table, split_groups
from esngen.readers.signal_alignment import align_samples, gather_cells, hold_samples
from esngen.readers.table import Column, Log, create_columns, normalize_name

_MISSING_STATES = ["unavailable", "unknown"]
_NUMBER_BY_STATE = {"off": "0", "on": "1", "false": "0", "true": "1"}
_MIN_REPEATED_TIME_FRACTION = 0.25  # above it, the clock has a low resolution; below it, rows are duplicates


def pivot_long_table(log: Log, reserved_names: Collection[str | None] = ()) -> Log:
    """Return `log` with one column per signal if it is a long table, and otherwise unchanged.

    `reserved_names` are the names or 1-based positions of columns that do not identify signals.
    """
    selectors = {normalize_name(name).casefold() for name in reserved_names if name}
    annotations = [
        column
        for column in log.columns
        if is_name_of(ANNOTATION, column.name) or selectors & {column.name.casefold(), str(column.position)}
    ]
    if (table := detect_long_table(log, annotations)) is None:
        return log
    diagnostics = list(log.diagnostics)
    if len(untimed_rows := np.flatnonzero(np.isnan(table.times))):
        count_text = format_count(len(untimed_rows), "row")
        diagnostics.append(
            f"skipped {count_text} without a time, from line {log.line_numbers[untimed_rows[0]]}"
        )
    groups = [_sort_samples(table, rows) for rows in split_groups(table.group_ids, table.times)]
    check_limit(log.path, "columns", len(groups))
    align = hold_samples if table.is_held else align_samples
    row_times, all_indices = align(log.path, [times for _, times in groups])
    group_rows = [np.r_[rows, -1][indices] for (rows, _), indices in zip(groups, all_indices, strict=True)]
    # The time, the annotations and the line of a row are those of its first sample.
    all_rows, all_times = (np.concatenate(parts) for parts in zip(*groups, strict=True))
    order = np.lexsort((all_rows, all_times))
    source_rows = all_rows[order][np.searchsorted(all_times[order], row_times).clip(max=len(order) - 1)]

    columns = [replace(column, cells=column.cells.select_rows(source_rows)) for column in table.time_columns]
    if table.is_held:
        columns[-1] = _create_time_column(table, row_times)
    signal_names = []
    for (rows, _), aligned_rows in zip(groups, group_rows, strict=True):
        signals = _create_signal_columns(log, table, rows, aligned_rows)
        signal_names += [quote(column.name) for column in signals]
        columns += signals
        check_limit(log.path, "cells", len(columns) * len(row_times))
    columns += [replace(column, cells=column.cells.select_rows(source_rows)) for column in annotations]
    if not any(column.cells.is_number.any() for column in columns[len(table.time_columns) :]):
        raise InputError(f"{log.path} has no rows of numbers; none of its signals is numeric")

    key_text = " and ".join(quote(column.name) for column in table.key_columns)
    method = "each value is held until it changes" if table.is_held else "each sample is in the nearest row"
    diagnostics.append(
        f"read as a long table of {format_count(len(signal_names), 'signal')}, named by {key_text}: "
        f"{format_truncated_list(signal_names)}; {method}"
    )
    names, cells, units = ([getattr(column, key) for column in columns] for key in ("name", "cells", "unit"))
    columns = create_columns(names, cells, diagnostics, units)
    if table.time_columns:
        index = len(table.time_columns) - 1
        columns[index] = replace(columns[index], is_time=True)
    return Log(log.path, columns, log.line_numbers[source_rows], diagnostics, log.parse_errors)


def _sort_samples(table: LongTable, rows: IntArray) -> tuple[IntArray, FloatArray]:
    """Return the rows of one signal, which are in time order, with strictly increasing times."""
    times = table.times[rows]
    unique_times, first_indices, counts = np.unique(times, return_index=True, return_counts=True)
    is_low_resolution = len(unique_times) < (1 - _MIN_REPEATED_TIME_FRACTION) * len(times)
    if is_low_resolution and len(unique_times) > 1 and not table.is_held:
        rank = np.arange(len(times)) - first_indices.repeat(counts)
        return rows, times + np.diff(unique_times).min() * rank / counts.repeat(counts)
    return rows[first_indices + counts - 1], unique_times


def _create_signal_columns(
    log: Log, table: LongTable, rows: IntArray, aligned_rows: IntArray
) -> list[Column]:
    """Create a column for each value column that has a cell in `rows`, which belong to one signal."""
    first_row = int(rows[0])
    key_parts = [
        f"{column.name}_{text}" if column.cells.is_number[first_row] else text
        for column in table.key_columns
        if (text := column.cells.raw_text[first_row])
    ]
    unit_cells = (column.cells.raw_text[first_row] for column in log.columns if is_name_of(UNIT, column.name))
    unit, columns = next(unit_cells, ""), []
    for column in table.value_columns:
        cells = _convert_states(gather_cells(column.cells, aligned_rows))
        is_main = column is table.main_column
        if is_main or (cells.is_number.any() and not is_name_of(BOOKKEEPING, column.name)):
            name = normalize_name(".".join(key_parts if is_main else [*key_parts, column.name]))
            columns.append(Column(0, name, True, cells, (is_main and unit) or column.unit))
    return columns


def _convert_states(cells: ParsedColumn) -> ParsedColumn:
    """Make "unavailable" a missing value, and convert a signal that is only on or off to 1 and 0."""
    if not cells.is_text.any():
        return cells
    states = cells.raw_text.str.to_lowercase()
    is_text = cells.is_text & ~states.is_in(_MISSING_STATES).to_numpy()
    values = cells.values
    if states.filter(is_text).is_in(list(_NUMBER_BY_STATE)).all():
        numbers = states.replace(_NUMBER_BY_STATE).cast(pl.Float64, strict=False).to_numpy()
        values, is_text = np.where(is_text, numbers, values), np.zeros_like(is_text)
    return ParsedColumn(cells.raw_text.set(states.is_in(_MISSING_STATES), ""), values, is_text)


def _create_time_column(table: LongTable, times: FloatArray) -> Column:
    """Write `times` as ISO 8601 text if the table does, and otherwise in seconds."""
    column, row = table.time_columns[-1], int(np.nanargmin(table.times))
    try:
        start = datetime.fromisoformat(column.cells.raw_text[row])
    except ValueError:
        return replace(column, cells=ParsedColumn.from_typed(pl.Series(times)), unit="s")
    offsets = pl.Series(np.round((times - table.times[row]) * 1e6).astype("timedelta64[us]"))
    return replace(column, cells=ParsedColumn.from_typed(pl.Series([start]) + offsets))
