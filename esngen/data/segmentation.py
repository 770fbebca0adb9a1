"""Segmentation of a log into recordings, at changes of its sequence column, restarts and time gaps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.data.column_lookup import find_column, select_column
from esngen.data.column_roles import (
    extract_matrix,
    find_row_counter,
    find_row_order_warnings,
    get_column_kind,
)
from esngen.data.restarts import find_restart_rows
from esngen.data.row_order import RowOrder, sort_by_time
from esngen.data.sampling import SamplingInfo
from esngen.data.timeline import Timeline
from esngen.data.timestamps import find_timestamps
from esngen.readers.table import Column, Log


class SegmentedLog:
    """A log split into recordings, each in time order.

    Args:
        log: The log to split.
        diagnostics: A list to which the diagnostics of the log and of its segmentation are appended.
        sequence, time: As for `load_training`.
        signal_columns: The inputs and targets, where known. A ramp or a countdown among them is no clock.
        needs_clock: Whether to accept any increasing ramp as the clock.

    Attributes:
        sequence_column: The column that identifies the recordings, if any.
        start_indices: The first row of each recording except the first, in time order.
        sampling: None if the log has no increasing time column.
        timeline: The same for resampling, which ignores a time column that may not be a clock.
    """

    def __init__(
        self,
        log: Log,
        diagnostics: list[str],
        sequence: str | None,
        time: str | None,
        signal_columns: Sequence[Column] = (),
        needs_clock: bool = False,
    ) -> None:
        self.log, self._diagnostics = log, diagnostics
        diagnostics += log.diagnostics
        self.sequence_column = self._find_sequence_column(sequence)
        order, self.start_indices = self._group_by_sequence()
        timestamps = find_timestamps(log, time)
        self._time_columns = [timestamps.column, *timestamps.field_columns] if timestamps else []
        self.sampling, has_clock = None, False
        if timestamps:
            self._split_at_restarts(timestamps.values)
            column = timestamps.column
            is_signal = time is None and any(column is signal for signal in signal_columns)
            is_leading_ramp = column is not None and column.position == 1 and not is_signal
            if (timestamps.is_confirmed_clock and not is_signal) or (
                is_leading_ramp and column and not column.is_named
            ):
                order = self._sort_rows(order, timestamps.values)
            timestamps = replace(timestamps, values=timestamps.values[order.rows])
            self.sampling = SamplingInfo.from_timestamps(timestamps, self.start_indices)
            if time is not None and column and not self.sampling:
                raise InputError(
                    f"{log.path}: column {quote(column.name)} does not increase, "
                    "so it cannot be the time column"
                )
            if self.sampling and is_leading_ramp and self.sampling.is_uniform:
                self.sampling = replace(
                    self.sampling, timestamps=replace(timestamps, is_confirmed_clock=True)
                )
        elif time is None:
            counter = find_row_counter(log, signal_columns)
            self._split_at_restarts(counter)
            if counter is not None and np.mean(np.diff(counter) < 0) > 0.8:
                order = self._sort_rows(order, counter)
        diagnostics += find_row_order_warnings(log if order.is_identity else _select_rows(log, order.rows))
        if self.sampling:
            for message in self.sampling.describe_gaps(log.line_numbers[order.rows]):
                self.add_diagnostic(message)
            if has_clock := self.sampling.timestamps.is_confirmed_clock or needs_clock:
                self.start_indices = np.union1d(self.start_indices, self.sampling.gap_rows)
        self.timeline = Timeline(
            log.path, log.line_numbers, order, self.start_indices, self.sampling if has_clock else None
        )

    def find_signal_columns(self, reserved_columns: Sequence[Column]) -> list[Column]:
        """Return the numeric columns other than `reserved_columns`, the sequence, time and row counters."""
        excluded_columns = (*reserved_columns, self.sequence_column, *self._time_columns)
        excluded_positions = {column.position for column in excluded_columns if column}
        return [
            column
            for column in self.log.columns
            if column.position not in excluded_positions and get_column_kind(column) == "number"
        ]

    def extract_matrix(self, columns: list[Column]) -> FloatArray:
        """Return the values of `columns` in time order, shape (row_count, len(columns))."""
        return extract_matrix(self.log, columns)[self.timeline.order.rows]

    def check_distinct_roles(self, columns_by_role: dict[str, list[Column]]) -> None:
        """Raise `InputError` if a column occurs twice in `columns_by_role`, or is the sequence column."""
        roles_by_position = {self.sequence_column.position: "the sequence"} if self.sequence_column else {}
        for role, columns in columns_by_role.items():
            for column in columns:
                if other := roles_by_position.get(column.position):
                    conflict = f"selected twice as {role}" if other == role else f"both {other} and {role}"
                    raise InputError(
                        f"{self.log.path}: column {quote(column.name)} is {conflict}; use it once"
                    )
                roles_by_position[column.position] = role

    def add_diagnostic(self, message: str) -> None:
        """Append `message` to the diagnostics, prefixed with the log's path."""
        self._diagnostics.append(f"{self.log.path}: {message}")

    def _find_sequence_column(self, selector: str | None) -> Column | None:
        if selector is not None:
            return select_column(self.log, selector, "--sequence")
        column = find_column(self.log, "sequence")
        if column and get_column_kind(column) != "sequence":
            self.add_diagnostic(
                f"column {quote(column.name)} is a row counter, so it does not split recordings"
            )
            return None
        return column

    def _group_by_sequence(self) -> tuple[RowOrder, IntArray]:
        """Return the order of the rows, and the start indices of the recordings in that order."""
        file_order = RowOrder.from_permutation(np.arange(self.log.row_count))
        if self.sequence_column is None:
            return file_order, np.empty(0, np.int64)
        name, identifiers = quote(self.sequence_column.name), self.sequence_column.cells.raw_text
        if len(empty_rows := (identifiers == "").arg_true()):
            raise InputError(
                f"{self.log.path}, line {self.log.line_numbers[empty_rows[0]]}: "
                f"column {name} is empty; every row needs the identifier of its recording"
            )
        start_indices = np.flatnonzero((identifiers[1:] != identifiers[:-1]).to_numpy()) + 1
        if len(start_indices) > max(self.log.row_count / 2, 2 * identifiers.n_unique()):
            self.add_diagnostic(f"the values of column {name} are interleaved; each value is one recording")
            keys = identifiers.rank("dense").to_numpy()
            rows = np.argsort(keys, kind="stable")
            return RowOrder.from_permutation(rows), np.flatnonzero(np.diff(keys[rows])) + 1
        if len(start_indices) >= identifiers.n_unique():
            self.add_diagnostic(
                f"equal values of column {name} are not contiguous; "
                f"each of the {len(start_indices) + 1} runs of equal values is a separate recording"
            )
        return file_order, start_indices

    def _split_at_restarts(self, times: FloatArray | None) -> None:
        if self.sequence_column is None and len(rows := find_restart_rows(self.log, times)):
            self.start_indices = rows
            lines = format_truncated_list([f"line {line}" for line in self.log.line_numbers[rows[:4]]])
            self.add_diagnostic(
                f"the header is repeated before {lines}; "
                "a new recording starts there, unless you pass --time none"
            )

    def _sort_rows(self, order: RowOrder, times: FloatArray) -> RowOrder:
        signals = [column.cells.values for column in self.find_signal_columns([])]
        sorted_order, self.start_indices = sort_by_time(order, times, self.start_indices, signals)
        if duplicate_count := len(order.rows) - len(sorted_order.rows):
            self.add_diagnostic(f"ignored {format_count(duplicate_count, 'duplicate row')}")
        elif not np.array_equal(order.rows, sorted_order.rows):
            self.add_diagnostic("the rows are not oldest first, so they were put in time order")
        return sorted_order


def _select_rows(log: Log, rows: IntArray) -> Log:
    columns = [replace(column, cells=column.cells.select_rows(rows)) for column in log.columns]
    return replace(log, columns=columns, line_numbers=log.line_numbers[rows])
