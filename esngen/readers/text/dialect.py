"""Detection of the delimiter, decimal mark and unit suffixes, from a sample of a log's lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from esngen.common.text import quote
from esngen.readers.number_patterns import NUMBER_PATTERN, build_ambiguous_number_pattern
from esngen.readers.text.line_prefix import LinePrefix, detect_line_prefix

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
COMMENT_PATTERN = r"^\s*(?:#|//|%)"

_DELIMITERS = (",", "\t", ";", "|", WHITESPACE)  # in tie-breaking order
_SAMPLE_LINE_COUNT = 500
_SPREADSHEET_ERROR_PATTERN = r"^\s*#(?:N/A|[A-Z/0]+[!?])"  # a cell, although it starts like a comment
# Group 1 is the number, and group 2 its optional unit suffix.
_QUANTITY_PATTERN = re.compile(
    rf"({NUMBER_PATTERN})\s*((?:[^\W\d]|[%°*])(?:[^\W\d]|[%°/]){{0,5}}(?:\^?[23])?)?"
)
_TAG_PATTERN = r"(?:[^\W\d][\w.]*(?:\(\))?: +)?"  # the module that wrote a line, after its prefix
_ROW_START_PATTERN = r"(?![-+]\d\d:?\d\d\b(?!\.)|[-+]0\d\b)[-+.]?\d"  # the lookahead excludes a UTC offset


@dataclass(frozen=True)
class Dialect:
    """The syntax of a log's rows.

    Attributes:
        delimiter: One character; `WHITESPACE` stands for any run of spaces and tabs.
        decimal_mark: "." or ",".
        units: Each column's unit suffix, such as "C" in "26.69C"; empty where there is none.
        prefix: The timestamp that rows start with, if no delimiter follows it. It is column 1.
        hexadecimal_columns: 0-based indices of the columns of hexadecimal integers without "0x".
        ambiguity_warning: An assumption that the user should check.
    """

    delimiter: str
    decimal_mark: str
    units: tuple[str, ...]
    prefix: LinePrefix | None = None
    hexadecimal_columns: tuple[int, ...] = ()
    ambiguity_warning: str | None = None

    @property
    def column_count(self) -> int:
        return len(self.units)


def detect_dialect(lines: pl.Series) -> Dialect | None:
    """Select the delimiter that puts the most digits in numeric cells. Return None if there is no number."""
    sample = sample_data_lines(lines)
    if sample.is_empty():
        return None
    if prefix := detect_line_prefix(sample):
        row_pattern = re.compile(prefix.pattern + _TAG_PATTERN + _ROW_START_PATTERN)
        prefix = prefix if 4 * sum(bool(row_pattern.match(line)) for line in sample) > len(sample) else None
    tables = {delimiter: _split_sample(sample, delimiter, prefix) for delimiter in _DELIMITERS}
    delimiter = max(tables, key=lambda candidate: _count_digits_in_numbers(tables[candidate]))
    rows = tables[delimiter]
    if not rows:
        return None
    if delimiter == "," and _is_single_column_with_decimal_commas(lines, sample):
        warning = "read as one column with decimal commas; if it has two columns, name both in a header"
        return Dialect(";", ",", ("",), ambiguity_warning=warning)
    units, hexadecimal_columns = detect_cell_formats(list(zip(*rows, strict=True)))
    decimal_mark, ambiguity_warning = _detect_decimal_mark(rows, delimiter)
    return Dialect(delimiter, decimal_mark, units, prefix, hexadecimal_columns, ambiguity_warning)


def detect_cell_formats(columns: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the `units` and `hexadecimal_columns` of a `Dialect`, given a sample of each column."""
    indices = [index for index, column in enumerate(columns) if _has_hexadecimal_letters(column)]
    if indices:  # a zero-padded column without letters has the format of the others
        indices += [
            index
            for index, column in enumerate(columns)
            if index not in indices
            and len(set(map(len, column))) == 1
            and re.fullmatch("0[0-9A-Fa-f]+", min(column))
        ]
    units = tuple("" if index in indices else _detect_unit(column) for index, column in enumerate(columns))
    return units, tuple(sorted(indices))


def describe_cell_formats(units: Sequence[str], hexadecimal_columns: Sequence[int]) -> Iterator[str]:
    """Yield diagnostics on the result of `detect_cell_formats`."""
    for unit in sorted(set(units) - {""}):
        positions = [str(position) for position, suffix in enumerate(units, 1) if suffix == unit]
        yield f"removed the unit suffix {quote(unit)} from column {', '.join(positions)}"
    if hexadecimal_columns:
        yield f"read column {', '.join(str(index + 1) for index in hexadecimal_columns)} as hexadecimal"


def split_cells(lines: pl.Series, delimiter: str, prefix: LinePrefix | None) -> pl.Series:
    """Return a list of cells per line, possibly padded. An unmatched quote affects only its own line."""
    if prefix:
        lines = lines.str.replace(prefix.pattern + _TAG_PATTERN, prefix.timestamp_template + delimiter)
    if not lines.str.contains('"', literal=True).any():
        return lines.str.extract_all(r"[^ \t]+") if delimiter == WHITESPACE else lines.str.split(delimiter)
    quoted_cell = '"(?:[^"]|"")*"'
    if delimiter == WHITESPACE:
        cells, cell = lines.str.extract_all(rf"{quoted_cell}|[^ \t]+"), pl.element()
    else:
        cells = (lines + delimiter).str.extract_all(f"(?: *{quoted_cell} *|[^{delimiter}]*)[{delimiter}]")
        cell = pl.element().str.strip_suffix(delimiter).str.strip_chars()
    return cells.list.eval(cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"'))


def sample_data_lines(lines: pl.Series) -> pl.Series:
    """Return a deterministic sample of the lines that contain a digit and are not comments."""
    # A fixed stride could select only the blank or text line that follows each row.
    indices = np.random.default_rng(0).choice(len(lines), min(len(lines), _SAMPLE_LINE_COUNT), replace=False)
    sample = lines.gather(indices)
    return sample.filter(~is_comment(sample) & sample.str.contains(r"\d"))


def is_comment(lines: pl.Series) -> pl.Series:
    return lines.str.contains(COMMENT_PATTERN) & ~lines.str.contains(_SPREADSHEET_ERROR_PATTERN)


def _split_sample(sample: pl.Series, delimiter: str, prefix: LinePrefix | None) -> list[list[str]]:
    """Split the lines that contain numbers, and return those with the dominant cell count."""
    rows_by_length: dict[int, list[list[str]]] = defaultdict(list)
    scores: dict[int, float] = defaultdict(float)
    split_lines = split_cells(sample, delimiter, prefix).to_list()
    messages = sample.str.replace(prefix.pattern + _TAG_PATTERN, "") if prefix else sample
    for line, padded_cells in zip(messages, split_lines, strict=True):
        cells = [cell.strip() for cell in padded_cells]
        number_count = sum(bool(_QUANTITY_PATTERN.fullmatch(cell)) for cell in cells[bool(prefix) :])
        if not number_count or (delimiter != "," and len(cells) == 1 + bool(prefix) and "," in line):
            continue
        if delimiter == WHITESPACE and _has_spaces_inside_cells(line, cells[bool(prefix) :]):
            continue
        rows_by_length[len(cells)].append(cells)
        # Metadata lines such as "Rate,100" must not outweigh a short table.
        scores[len(cells)] += min(number_count, 8) / (4 if cells[0][:1].isalpha() else 1)
    return rows_by_length[max(scores, key=scores.__getitem__)] if scores else []


def _has_spaces_inside_cells(line: str, cells: list[str]) -> bool:
    """Detect lines such as "10 Mar 2024,1.5": there is another delimiter, and spaces leave text fragments."""
    fragments = [cell for cell in cells if not _QUANTITY_PATTERN.fullmatch(cell) and cell.lower() != "nan"]
    if not fragments or not re.search("[,;|\t]", line):
        return False
    return line.count(",") == 1 or any(re.search(r"[,;|]|[^\W\d]", fragment) for fragment in fragments)


def _extract_numbers(rows: list[list[str]]) -> list[str]:
    return [match[1] for row in rows for cell in row if (match := _QUANTITY_PATTERN.fullmatch(cell))]


def _count_digits_in_numbers(rows: list[list[str]]) -> int:
    return sum(map(str.isdigit, "".join(_extract_numbers(rows))))


def _is_single_column_with_decimal_commas(lines: pl.Series, sample: pl.Series) -> bool:
    """Lines such as "12,5" are two columns, unless the header has one name or many lines have no comma."""
    number_pattern = r"^\s*-?\d+(?:,\d+)?\s*$"
    numbers = sample.filter(sample.str.contains(number_pattern))
    comma_count = int(numbers.str.contains(",").sum())
    if not comma_count or 2 * len(numbers) <= len(sample):
        return False
    preamble = [line.strip() for line in lines.head(lines.str.contains(number_pattern).arg_max() or 0)]
    if any(re.fullmatch("[^,]+,[^,]+", line) for line in preamble):
        return False
    has_single_name = any(re.fullmatch(r'"?\w+ ?([(\[].*[)\]])?"?', line) for line in preamble)
    return has_single_name or len(numbers) - comma_count > max(2, len(numbers) / 20)


def _detect_decimal_mark(rows: list[list[str]], delimiter: str) -> tuple[str, str | None]:
    """Return the decimal mark, and a warning if it is ambiguous."""
    numbers = _extract_numbers(rows)
    comma_numbers = [number for number in numbers if number.rfind(",") > number.rfind(".")]
    point_numbers = [number for number in numbers if number.rfind(".") > number.rfind(",")]
    decimal_comma_count = sum(not _is_ambiguous_number(number) for number in comma_numbers)
    decimal_point_count = sum(not _is_ambiguous_number(number) for number in point_numbers)
    if decimal_comma_count or decimal_point_count:
        return "," if decimal_comma_count > decimal_point_count else ".", None
    if delimiter == "," or not (comma_numbers or point_numbers):
        return ".", None
    # Three digits follow every separator. With the other decimal mark, the cell parser rejects these numbers.
    separator, other_separator = (".", ",") if point_numbers else (",", ".")
    if any(_has_values_around_thousand(column) for column in zip(*rows, strict=True)):
        return other_separator, None
    if delimiter == ";":
        example = (point_numbers or comma_numbers)[0]
        return separator, f"{separator!r} in numbers such as {example} was read as the decimal mark"
    return ".", None


def _is_ambiguous_number(text: str) -> bool:
    return bool(re.match(build_ambiguous_number_pattern(".,"), text))


def _has_values_around_thousand(column: tuple[str, ...]) -> bool:
    """Detect columns such as 998, 999, 1.000, 1.001."""
    return any(re.match(r"[-+]?\d{3}$", cell) for cell in column) and any(map(_is_ambiguous_number, column))


def _has_hexadecimal_letters(column: Sequence[str]) -> bool:
    """Detect 1F, A0, 93, but not a unit (12A), an exponent (1E3) or identifiers (A1, B2, C3)."""
    cells = [cell.upper() for cell in column if re.fullmatch("[0-9A-Fa-f]{1,15}", cell)]
    letter_count = len(set("".join(cells)) - set("0123456789"))
    has_leading_digit = any(cell[0].isdigit() and len(cell) > 1 for cell in cells)
    return len(cells) >= 0.9 * len(column) and letter_count >= 3 and has_leading_digit


def _detect_unit(column: Sequence[str]) -> str:
    units = [match[2] or "" for cell in column if (match := _QUANTITY_PATTERN.fullmatch(cell))]
    unit = max(sorted(set(units)), key=units.count, default="")
    is_si_prefix = unit in ("k", "M", "u", "µ", "n")  # stripping it would make 5k less than 700
    finite_count = sum(not re.match("(?i)[-+]?(nan|inf|ovf)", cell) for cell in column)
    return unit if 2 * units.count(unit) > finite_count and not is_si_prefix else ""
