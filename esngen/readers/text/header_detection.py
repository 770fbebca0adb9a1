"""Detection of the header among the lines that precede a table."""

import re
from dataclasses import dataclass

import polars as pl

from esngen.readers.number_patterns import NUMBER_PATTERN
from esngen.readers.table import normalize_name
from esngen.readers.text.dialect import COMMENT_PATTERN, WHITESPACE, Dialect, split_cells

UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|[-1%]|[°º*].?|\w{1,4}/\w{1,3}(\^?\d)?|%?RH"
    r"|[nuµμmchkM]?(s|m|g|V|A|W|N|Pa|Hz|Nm|Wh|Ah|bar|Ω|[Oo]hms?)|[CFKGTh]|[uµμm]T|dBm?|pp[mb]|psi|dps|lu?x|rad|min"
    r"|(?i:units?|sec(ond)?s?|volts?|amp(ere)?s?|deg(rees?)? ?[CF]?|celsius"
    r"|percent|(met|lit)(er|re)s?|inch(es)?|watts?|kelvin|a\.?u\.?|counts|bytes|[rb]pm|[hdy]{2,}[-:/].*)"
)
TIME_NAME_PATTERN = re.compile(r"(?i).*(time|date|millis|micros).*|(ts?|[mu]?s|ticks?)([\W_].*)?")
_NON_NAME_PATTERN = re.compile(rf"{NUMBER_PATTERN}|[\W\d_]*|.*\d:\d\d.*")


@dataclass(frozen=True)
class HeaderRow:
    """A header line.

    Attributes:
        line_index: 0-based.
        names: One per cell, empty for an unnamed column. The count may differ from the table's column count.
        has_row_names: Whether the first column only identifies the rows, and is not part of the table.
    """

    line_index: int
    names: list[str]
    has_row_names: bool = False


def find_header(preamble: list[str], dialect: Dialect, column_count: int) -> HeaderRow | None:
    """Return the most likely line with `column_count` names, or else the last line with several names."""
    rows = (HeaderRow(index, parse_names(line, dialect, column_count)) for index, line in enumerate(preamble))
    candidates = [row for row in rows if is_name_row(row.names)]
    matches = {
        row.line_index: row for row in candidates if is_matching_header(row.names, dialect, column_count)
    }

    def rank_header(header: HeaderRow) -> tuple[bool, bool, bool, int]:
        names = [name for name in header.names if name]
        is_units_row = header.line_index - 1 in matches and _is_units_row(names)
        line = preamble[header.line_index]
        is_message = re.match(COMMENT_PATTERN, line) or names[-1].endswith(("...", "!", ":"))
        has_distinct_names = len(set(names)) >= column_count - (not header.names[0])
        return not is_units_row, not is_message, has_distinct_names, header.line_index

    if matches:
        return max(matches.values(), key=rank_header)
    return next((row for row in reversed(candidates) if sum(map(bool, row.names)) > 1), None)


def is_matching_header(names: list[str], dialect: Dialect, column_count: int) -> bool:
    """Return whether `names` has a cell for each column, and is not a title padded with empty cells."""
    if len(names) < column_count or any(names[dialect.column_count :]):
        return False
    name_count = sum(map(bool, names))
    return 2 * name_count > column_count or (name_count > 0 and not names[0]) or name_count > 1


def parse_names(line: str, dialect: Dialect, column_count: int) -> list[str]:
    """Split a line, which may be commented out, into normalized column names."""
    line = re.sub(rf"{COMMENT_PATTERN}+(?![,;\t|])", "", line.replace("\ufeff", ""))
    names = split_cells(pl.Series([line]), dialect.delimiter, dialect.prefix)[0].to_list()
    if dialect.delimiter == WHITESPACE:  # names may contain spaces, as in "Time (s)  Level (m)"
        splits = (re.split(pattern, line.strip()) for pattern in (",", r"\t+|\s{2,}", r"\s+(?![(\[])"))
        names = next((split for split in splits if len(split) == column_count and '"' not in line), names)
    if dialect.prefix and re.match(dialect.prefix.pattern, line):
        names[0] = "time"
    return [normalize_name(name) for name in names]


def is_name_row(cells: list[str]) -> bool:
    """Return whether `cells` are names, and not a separator ("---,---") or metadata ("Rate,100")."""
    name_count = sum(not _NON_NAME_PATTERN.fullmatch(cell) for cell in cells)
    if 2 * name_count > sum(map(bool, cells)):
        return True
    return name_count > 0 and not any(re.search(r"\d", cell) for cell in cells)


def _is_units_row(names: list[str]) -> bool:
    unit_count = sum(bool(UNIT_PATTERN.fullmatch(name)) for name in names)
    return unit_count == len(names) or unit_count >= max(2, len(names) / 3)
