"""The cells of every line of a text log, before the lines are classified."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from esngen.common.arrays import BoolArray, IntArray
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.text.dialect import Dialect, is_comment, split_cells
from esngen.readers.text.header_detection import is_matching_header, is_name_row, parse_names

_MAX_SAMPLE_ROW_COUNT = 2000


class CellGrid:
    """Every line split into parsed cells, whether or not it is a row of the table.

    Attributes:
        columns: One per column of `dialect`, each with one cell per line.
        cell_counts, is_comment, is_blank: One value per line.
        has_extra_cells: Where a line has a non-empty cell after the last column.
        numeric_lines: Indices of the lines that have a cell for each column, and at least one number.
    """

    def __init__(self, lines: pl.Series, dialect: Dialect) -> None:
        self.lines, self.dialect = lines, dialect
        cells = split_cells(lines, dialect.delimiter, dialect.prefix)
        self.columns = [
            ParsedColumn.from_text(
                cells.list.get(index, null_on_oob=True),
                dialect.decimal_mark,
                unit,
                index in dialect.hexadecimal_columns,
            )
            for index, unit in enumerate(dialect.units)
        ]
        if dialect.prefix:  # a numeric timestamp must not make a message look like a row
            text = self.columns[0].raw_text
            self.columns[0] = ParsedColumn(text, np.full(len(text), np.nan), (text != "").to_numpy())
        self.cell_counts: IntArray = cells.list.len().to_numpy().astype(np.int64)
        self.is_comment: BoolArray = is_comment(lines).to_numpy()
        self.is_blank: BoolArray = lines.str.contains(r'^\s*(?:"*[,;|\t][\s,;|"]*)?$').to_numpy()
        long_lines = np.flatnonzero(self.cell_counts > dialect.column_count)
        extra_text = cells.gather(long_lines).list.slice(dialect.column_count).list.join("")
        self.has_extra_cells = np.zeros(len(lines), bool)
        self.has_extra_cells[long_lines] = extra_text.str.contains(r"\S").to_numpy()
        has_number = np.any([column.is_number for column in self.columns], axis=0)
        self.numeric_lines = np.flatnonzero(self.has_row_shape(dialect.column_count) & has_number)

    @cached_property
    def sampled_columns(self) -> list[ParsedColumn]:
        """`columns`, restricted to evenly spaced `numeric_lines`."""
        sample = self.numeric_lines[:: len(self.numeric_lines) // _MAX_SAMPLE_ROW_COUNT + 1]
        return [column.select_rows(sample) for column in self.columns]

    def has_row_shape(self, column_count: int) -> BoolArray:
        """Return a mask of the lines, other than comments and blanks, with a cell for each column."""
        return (self.cell_counts >= column_count) & ~self.has_extra_cells & ~self.is_comment & ~self.is_blank

    def match_row_text(self, column_index: int, line_indices: IntArray) -> BoolArray:
        """Return which of the lines have text that, ignoring digits, also occurs in this column of the rows.

        Such text is data, for example a date or the name of a run. The mask is false for a numeric column.
        """
        cells = self.columns[column_index].select_rows(line_indices)
        sample = self.sampled_columns[column_index]
        templates = sample.raw_text.str.replace_all(r"\d+", "0").unique().to_list()
        is_match: BoolArray = cells.raw_text.str.replace_all(r"\d+", "0").is_in(templates).to_numpy()
        return is_match & cells.is_text & (not sample.is_numeric_column)

    def is_row_tail(self, line_index: int) -> bool:
        """Return whether the line is the end of a row with unit suffixes, such as ".4V, 0.21A, inf"."""
        if not any(self.dialect.units) or not 1 < self.cell_counts[line_index] <= self.dialect.column_count:
            return False
        line = self.lines[line_index : line_index + 1]
        first_cell, *cells = split_cells(line, self.dialect.delimiter, self.dialect.prefix)[0]
        first_unit, *units = self.dialect.units[-len(cells) - 1 :]
        return first_unit.endswith(re.sub(r"^[-+\d.,\s]*", "", first_cell).strip()) and not any(
            ParsedColumn.from_text(pl.Series([cell]), self.dialect.decimal_mark, unit).is_text[0]
            for cell, unit in zip(cells, units, strict=True)
        )

    def is_header_candidate(self, line_index: int, column_count: int) -> bool:
        if self.is_comment[line_index] or self.match_row_text(0, np.array([line_index]))[0]:
            return False
        names = parse_names(self.lines[line_index], self.dialect, column_count)
        return (
            is_matching_header(names, self.dialect, column_count)
            and is_name_row(names)
            and len(set(names)) >= min(column_count, 2)
        )
