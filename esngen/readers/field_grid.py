"""Access by line and field to a text file whose layout is known from its signature."""

import csv
import re
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import BoolArray, IntArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.log_limits import check_shape
from esngen.readers.text.decoding import decode_lines

_HEAD_BYTE_COUNT = 16384
_MAX_HEADER_LINE_COUNT = 200
_DECIMAL_COMMA_PATTERN = r"^\s*([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)\s*$"

NUMERIC_LINE_PATTERN = r'^[\s",;]*[-+]?\.?\d'


def get_ascii_head(data: bytes) -> str:
    """Return the ASCII characters at the start of a text file, in any encoding, with LF line endings."""
    return re.sub(r"[\r\n]+", "\n", data[:_HEAD_BYTE_COUNT].decode("ascii", "ignore").replace("\0", ""))


def has_csv_signature(data: bytes, pattern: str) -> bool:
    """Whether `pattern` matches from the start of an early line, ignoring case, quotes and the delimiter."""
    head = re.sub(r" *[,;\t] *", ",", get_ascii_head(data).replace('"', ""))
    return bool(re.search(f"^ *(?:{pattern})", head, re.IGNORECASE | re.MULTILINE))


class FieldGrid:
    """The lines of a delimited file.

    Args:
        path, data: The file.
        header_pattern: Matches a header line in which the first comma, semicolon or tab is the delimiter.

    Attributes:
        header_index: The index of the first line that matches `header_pattern`.
        diagnostics: Messages on skipped lines.
    """

    def __init__(self, path: Path, data: bytes, header_pattern: str) -> None:
        self.path, self.diagnostics = path, list[str]()
        self.lines, self.line_numbers = decode_lines(path, data)
        header_indices = self.lines.head(_MAX_HEADER_LINE_COUNT).str.contains(header_pattern).arg_true()
        if header_indices.is_empty():
            raise ValueError("its header is incomplete")
        self.header_index: int = header_indices[0]
        self._delimiter = next(iter(re.findall("[,;\t]", self.lines[self.header_index])), ",")

    def get_fields(self, line_index: int) -> list[str]:
        """Return the fields of a line, without quotes, padding and trailing empty fields."""
        reader = csv.reader([self.lines[int(line_index)]], delimiter=self._delimiter, skipinitialspace=True)
        fields = [field.strip() for field in next(reader)]
        while fields and not fields[-1]:
            fields.pop()
        return fields

    def match_lines(self, pattern: str) -> BoolArray:
        return np.array(self.lines.str.contains(pattern).to_numpy())

    def find_numeric_line(self) -> int:
        """Return the index of the first line after `header_index` that starts with a number."""
        offsets = np.flatnonzero(self.match_lines(NUMERIC_LINE_PATTERN)[self.header_index + 1 :])
        if not len(offsets):
            raise InputError(f"{self.path} has no rows of numbers after its header; save it again")
        return self.header_index + 1 + int(offsets[0])

    def select_rows(self, start_index: int, is_row: BoolArray | bool = True) -> IntArray:
        """Return the indices of the lines from `start_index`, except blank, text and truncated ones."""
        rows = np.flatnonzero(is_row & self.match_lines(r'[^\s",;]'))
        rows = rows[rows >= start_index]
        is_message = self.match_lines(r"^\s*(#|[^\d,;\t]*$)")[rows]
        if is_message.any():
            index = int(rows[is_message][0])
            self.diagnostics.append(
                f"skipped {format_count(int(is_message.sum()), 'line')} of text, "
                f"from line {self.line_numbers[index]} {quote(self.lines[index])}"
            )
            rows = rows[~is_message]
        if len(rows) > 1 and rows[-1] == len(self.lines) - 1:  # no final newline
            # The field count and the length of the last field both show a truncation.
            *sizes, last_size = [
                (len(fields), len(fields[-1].lstrip("+-")))
                for row in rows[-100:]
                if (fields := self.get_fields(row))
            ]
            if sizes and last_size < min(sizes):
                self.diagnostics.append(
                    f"skipped 1 incomplete row: line {self.line_numbers[-1]} {quote(self.lines[-1])}"
                )
                rows = rows[:-1]
        if not len(rows):
            raise InputError(f"{self.path} has no rows of numbers after its header; save it again")
        return rows

    def split_rows(self, rows: IntArray, column_count: int, allow_extra: bool = False) -> list[pl.Series]:
        """Return `column_count` columns of text, in which numbers have decimal points.

        A row with further fields raises `InputError`, unless `allow_extra` is set.
        """
        lines, delimiter = self.lines.gather(rows), self._delimiter
        max_field_count = int(lines.str.count_matches(delimiter, literal=True).to_numpy().max()) + 1
        check_shape(self.path, len(rows), max(column_count, max_field_count))
        if lines.str.contains('"', literal=True).any():
            quoted_fields = (lines + delimiter).str.extract_all(f'(?:"[^"]*"|[^{delimiter}])*{delimiter}')
            fields = quoted_fields.list.eval(pl.element().str.strip_suffix(delimiter).str.strip_chars(' "'))
        else:
            fields = lines.str.split(delimiter)
        extra_rows = fields.list.slice(column_count).list.join("").str.contains(r"\S").arg_true()
        if len(extra_rows) and not allow_extra:
            raise InputError(
                f"{self.path}, line {self.line_numbers[rows[extra_rows[0]]]}: {quote(lines[extra_rows[0]])} "
                f"has more than the {column_count} fields of the header; correct or delete it"
            )
        return [
            fields.list.get(index, null_on_oob=True)
            .fill_null("")
            .str.replace(_DECIMAL_COMMA_PATTERN, "$1.$2")
            for index in range(column_count)
        ]

    def parse_rows(self, rows: IntArray, column_count: int, allow_extra: bool = False) -> list[ParsedColumn]:
        """Call `split_rows`, and parse each column."""
        return [ParsedColumn.from_typed(text) for text in self.split_rows(rows, column_count, allow_extra)]


def parse_setting(text: str) -> float | None:
    """Return the number at the start of a setting such as "4,0E-10s", or None."""
    match = re.match(r"\s*[-+]?\d*\.?\d+(e[-+]?\d+)?", text.replace(",", "."), re.IGNORECASE)
    return float(match[0]) if match else None
