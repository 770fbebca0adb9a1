"""`Log`, the table of named columns that every reader returns."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from esngen.common.arrays import IntArray
from esngen.common.text import format_count, quote
from esngen.readers.cell_parser import ParsedColumn


@dataclass(frozen=True)
class Column:
    """One column of a log.

    Attributes:
        position: 1-based index in the log.
        name: Unique within the log.
        is_named: Whether the file names the column. If not, `name` is generated from `position`.
        cells: One cell per row.
        unit: From a units row or a suffix on the numbers; empty if unknown.
        is_time: Whether the format defines the column as time, whatever its name.
    """

    position: int
    name: str
    is_named: bool
    cells: ParsedColumn
    unit: str = ""
    is_time: bool = False


@dataclass(frozen=True)
class Log:
    """The content of a log file, independent of its format.

    Attributes:
        path: The source file.
        columns: In file order, all of the same length.
        line_numbers: The 1-based line of each row in the file, shape (row_count,).
        diagnostics: Messages on what the reader skipped or assumed.
        parse_errors: Errors that allow the log to be inspected, but not to be used as data.
        header_error: Why the names in the header were ignored, if they were.
        sample_rate: In hertz, if the format stores it.
        repeated_header_lines: The 1-based lines among the rows that repeat the header.
    """

    path: Path
    columns: list[Column]
    line_numbers: IntArray
    diagnostics: list[str]
    parse_errors: Sequence[str] = ()
    header_error: str | None = None
    sample_rate: float | None = None
    repeated_header_lines: Sequence[int] = ()

    @property
    def row_count(self) -> int:
        return len(self.line_numbers)


def create_columns(
    names: list[str], parsed_columns: list[ParsedColumn], diagnostics: list[str], units: Sequence[str] = ()
) -> list[Column]:
    """Create uniquely named columns: an empty or duplicate name is extended with the column's position.

    Appends a message to `diagnostics` for each duplicate name.
    """
    name_counts, columns = Counter(names), []
    for position, (name, cells) in enumerate(zip(names, parsed_columns, strict=True), 1):
        unique_name = name
        if not name or name_counts[name] > 1:
            unique_name = f"{name}_{position}" if name else f"column{position}"
            while unique_name in name_counts:
                unique_name += "_"
        columns.append(Column(position, unique_name, bool(name), cells, units[position - 1] if units else ""))
    diagnostics += [
        f"{format_count(count, 'column')} are named {quote(name)}; each has its position appended to its name"
        for name, count in name_counts.items()
        if name and count > 1
    ]
    return columns


def normalize_name(name: str) -> str:
    """Convert a column name to NFC, and collapse whitespace and unprintable characters to single spaces."""
    printable_name = "".join(character if character.isprintable() else " " for character in name)
    return " ".join(unicodedata.normalize("NFC", printable_name).split())
