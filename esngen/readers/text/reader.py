"""Conversion of delimited text to a `Log`, with a diagnostic for every skipped line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import IntArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.datetime_parser import normalize_named_dates
from esngen.readers.log_limits import check_shape
from esngen.readers.number_patterns import THOUSANDS_SEPARATOR_HINT
from esngen.readers.table import Log, create_columns
from esngen.readers.text.cell_grid import CellGrid
from esngen.readers.text.decoding import decode_lines
from esngen.readers.text.dialect import WHITESPACE, describe_cell_formats, detect_dialect
from esngen.readers.text.empty_rows import are_missing_samples, has_index_column
from esngen.readers.text.header_detection import is_matching_header, parse_names
from esngen.readers.text.labeled_lines import read_labeled_lines
from esngen.readers.text.line_classifier import LineClassification, classify_lines

_MAX_HEADER_CANDIDATE_COUNT = 1000  # distinct text lines that are checked for a changed header


def read_delimited_text(path: Path, data: bytes) -> Log:
    """Read a text file, detecting its encoding, dialect and header."""
    lines, line_numbers = decode_lines(path, data)
    lines = normalize_named_dates(lines)  # their words would be read as labels or as columns
    return read_labeled_lines(path, lines, line_numbers) or read_lines(path, lines, line_numbers)


def read_lines(path: Path, lines: pl.Series, line_numbers: IntArray) -> Log:
    """Read a table from `lines`. `line_numbers` gives the 1-based number of each, for messages.

    The last line must be empty if the file ends with a newline.
    """
    dialect = detect_dialect(lines)
    check_shape(path, len(lines) - 1, dialect.column_count if dialect else 1)
    if dialect and len((grid := CellGrid(lines, dialect)).numeric_lines):
        classification = classify_lines(grid)
        if len(classification.rows):
            return _TextTable(grid, classification, line_numbers).to_log(path)
    raise InputError(_describe_missing_table(path, lines, line_numbers))


def _describe_missing_table(path: Path, lines: pl.Series, line_numbers: IntArray) -> str:
    non_blank_lines = lines.str.contains(r"\S").arg_true()
    if non_blank_lines.is_empty():
        return f"{path} is empty"
    last_line, line_number = lines[non_blank_lines[-1]], line_numbers[non_blank_lines[-1]]
    hint = "a log has one line of numbers per time step, delimited by commas, semicolons, tabs or spaces"
    if re.search(r"\d[.,]\d{3}\b", last_line) and re.fullmatch(r'[-+\d.,;"\s]*', last_line):
        hint = f"its numbers {THOUSANDS_SEPARATOR_HINT}"
    return f"{path} has no rows of numbers (line {line_number} is {quote(last_line)}); {hint}"


@dataclass(frozen=True)
class _TextTable:
    """Classified lines with at least one data row."""

    grid: CellGrid
    classification: LineClassification
    line_numbers: IntArray

    def to_log(self, path: Path) -> Log:
        rows, column_count = self.classification.rows, self.classification.column_count
        header, skipped, lines = self.classification.header, self.classification.skipped, self.grid.lines
        skipped.check_coverage(path, lines, self.line_numbers, rows, has_names=any(self._names))
        kept = slice(int(bool(header and header.has_row_names)), column_count)
        missing_samples, empty_row_diagnostics = self._find_missing_samples()
        rows = np.insert(rows, rows.searchsorted(missing_samples), missing_samples)
        skipped = replace(skipped, blank=np.setdiff1d(skipped.blank, missing_samples))
        diagnostics = [
            *skipped.describe_lines(lines, self.line_numbers),
            *empty_row_diagnostics,
            *self._describe_assumptions(kept.start),
        ]
        parsed_columns = [column.select_rows(rows) for column in self.grid.columns[kept]]
        names, units = self._names[kept], list(self._get_units()[kept])
        if (prefix := self.grid.dialect.prefix) and re.fullmatch(r"[\d.]+", parsed_columns[0].raw_text[-1]):
            parsed_columns[0] = ParsedColumn.from_text(parsed_columns[0].raw_text, ".", "")
            names[0], units[0] = names[0] or "time", prefix.unit
        columns = create_columns(names, parsed_columns, diagnostics, units)
        parse_errors = [f"{path}, {message}" for message in self._describe_parse_errors()]
        if header_error := self._describe_header_error():
            diagnostics.append(f"{header_error}; select columns by position, 1 to {column_count}")
        log = Log(path, columns, self.line_numbers[rows], diagnostics, parse_errors, header_error)
        return replace(log, repeated_header_lines=self._find_repeated_headers())

    def _find_missing_samples(self) -> tuple[IntArray, list[str]]:
        """Return the indices of the empty rows that are time steps, and a diagnostic on that decision."""
        rows, column_count = self.classification.rows, self.classification.column_count
        blank_lines = self.classification.skipped.blank
        empty_rows = blank_lines[self.grid.cell_counts[blank_lines] >= column_count]
        if not len(empty_rows):
            return empty_rows, []
        columns = [column.select_rows(rows) for column in self.grid.columns[:column_count]]
        if has_index_column(columns) or "sequence" in map(str.casefold, self._names):
            return empty_rows[:0], []
        if are_missing_samples(columns, rows.searchsorted(empty_rows)):
            count_text = format_count(len(empty_rows), "empty row")
            return empty_rows, [f"read {count_text} as missing samples, because the signals jump there"]
        return empty_rows[:0], ["if an empty row is a sample with no values, write NaN in it"]

    def _find_repeated_headers(self) -> list[int]:
        """Return their 1-based line numbers."""
        header, text_lines = self.classification.header, self.classification.skipped.text
        if header is None or not any(self._names):
            return []
        text = self.grid.lines.gather(np.r_[header.line_index, text_lines])
        if prefix := self.grid.dialect.prefix:
            text = prefix.split_lines(text)[1]
        text = text.str.strip_chars(" \t\ufeff").str.to_lowercase()
        return list(self.line_numbers[text_lines[(text[1:] == text[0]).to_numpy()]])

    @cached_property
    def _names(self) -> list[str]:
        """One name per column; all empty if there is no usable header."""
        header, column_count = self.classification.header, self.classification.column_count
        if header and is_matching_header(header.names, self.grid.dialect, column_count):
            return header.names[:column_count]
        return [""] * column_count

    def _parse_names(self, line_index: int) -> list[str]:
        return parse_names(self.grid.lines[line_index], self.grid.dialect, self.classification.column_count)

    def _get_units(self) -> tuple[str, ...]:
        """A units row directly after the header takes precedence over the unit suffixes."""
        header = self.classification.header
        if header and header.line_index + 1 in self.classification.skipped.preamble:
            units = self._parse_names(header.line_index + 1)
            if len(units) >= self.classification.column_count:
                return tuple(units)
        return self.grid.dialect.units

    def _describe_assumptions(self, first_column: int) -> Iterator[str]:
        header, dialect = self.classification.header, self.grid.dialect
        if header and header.line_index in self.grid.numeric_lines:
            line_number = self.line_numbers[header.line_index]
            yield f"line {line_number} was read as the header, although it contains numbers"
        hexadecimal_columns = [index - first_column for index in dialect.hexadecimal_columns]
        yield from describe_cell_formats(dialect.units[first_column:], hexadecimal_columns)
        if dialect.ambiguity_warning:
            yield dialect.ambiguity_warning

    def _describe_header_error(self) -> str | None:
        header, column_count = self.classification.header, self.classification.column_count
        if header is None or any(self._names):
            return None
        name_count = sum(map(bool, header.names))
        first_rows = self.grid.lines.gather(self.classification.rows[:100])
        may_have_decimal_commas = (
            self.grid.dialect.delimiter == ","
            and name_count < column_count <= 2 * name_count
            and not first_rows.str.contains(".", literal=True).any()
        )
        hint = " (if the numbers have decimal commas, save the file with semicolons)"
        return (
            f"the names are ambiguous: line {self.line_numbers[header.line_index]} has "
            f"{format_count(name_count, 'name')} for {format_count(column_count, 'column')}"
            f"{hint if may_have_decimal_commas else ''}"
        )

    def _describe_parse_errors(self) -> Iterator[str]:
        if len(ragged_rows := self.classification.skipped.ragged):
            index, other_count = int(ragged_rows[0]), len(ragged_rows) - 1
            yield (
                f"line {self.line_numbers[index]}: {quote(self.grid.lines[index])} has "
                f"{format_count(int(self.grid.cell_counts[index]), 'cell')} "
                f"where the table has {self.classification.column_count}; "
                f"correct or delete it{f' and {other_count} more like it' if other_count else ''}"
            )
        if (header_index := self._find_changed_header()) is not None:
            yield (
                f"line {self.line_numbers[header_index]}: the header changes to "
                f"{quote(self.grid.lines[header_index])}; save each table as a separate file"
            )

    def _find_changed_header(self) -> int | None:
        """Find a different header among the rows: it shares names with the first, or follows a blank line."""
        grid, classification, column_count = self.grid, self.classification, self.classification.column_count
        names = [name.casefold() for name in self._names]
        candidates = classification.skipped.text[classification.skipped.text < classification.rows[-1]]
        candidates = candidates[grid.cell_counts[candidates] >= column_count]
        candidates = candidates[grid.lines.gather(candidates).arg_unique().to_numpy()]
        for index in map(int, candidates[:_MAX_HEADER_CANDIDATE_COUNT]):
            new_names = [name.casefold() for name in self._parse_names(index)]
            has_common_names = set(new_names) & set(names) - {""} and all(new_names[1:column_count])
            starts_table = (
                any(names)
                and column_count > 1
                and grid.dialect.delimiter != WHITESPACE  # else any two-word message would match
                and grid.is_blank[index - 1]
                and grid.is_header_candidate(index, column_count)
            )
            is_repeated = (
                new_names[:column_count] == names
                or grid.lines[index] in grid.lines[classification.skipped.preamble]
            )
            if not is_repeated and (has_common_names or starts_table):
                return index
        return None
