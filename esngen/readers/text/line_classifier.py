"""Classification of a text log's lines as header, data rows, or lines to skip."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from esngen.common.arrays import BoolArray, IntArray
from esngen.readers.text.cell_grid import CellGrid
from esngen.readers.text.dialect import WHITESPACE
from esngen.readers.text.header_detection import HeaderRow, find_header, is_matching_header, parse_names
from esngen.readers.text.row_names import find_shifted_header
from esngen.readers.text.skipped_lines import SkippedLines
from esngen.readers.text.truncation import REFERENCE_ROW_COUNT, is_end_truncated, is_start_truncated

_SUMMARY_LABEL_PATTERN = re.compile(
    r"(?i)(grand )?(totals?|sum|mean|average|avg|median|min|max|std|stdev)\W*"
)
_LEADING_DIGIT_PATTERN = r"^[-+.]?\d"
_MIN_SUMMED_ROW_COUNT = 6
_MAX_PREAMBLE_LINE_COUNT = 200  # lines searched for a header


@dataclass(frozen=True)
class LineClassification:
    """The 0-based line indices of each class. Every non-blank line is in exactly one class.

    Attributes:
        header: None if the table has no header.
        column_count: Excludes the empty columns that trailing delimiters produce.
        rows: The data rows.
        skipped: All other lines.
    """

    header: HeaderRow | None
    column_count: int
    rows: IntArray
    skipped: SkippedLines


def classify_lines(grid: CellGrid) -> LineClassification:
    """Classify every line of `grid`, whose `numeric_lines` must not be empty."""
    header, column_count, table_start = _locate_table(grid)
    is_row, is_ragged = _find_rows_and_ragged_rows(grid, column_count)
    if header is None:
        is_ragged[:table_start] = False
        is_row[grid.numeric_lines[grid.numeric_lines < table_start]] = False
    header_end = header.line_index + 1 if header else 0
    is_row[:header_end] = is_ragged[:header_end] = False
    _remove_summary_rows(grid, is_row)
    _remove_unlabeled_summary_row(grid, is_row)
    is_row[_find_error_code_rows(grid, is_row, column_count)] = True

    # Logging can start or stop in the middle of a line, but only at either end of a block of rows.
    is_truncated = is_ragged & ~grid.has_extra_cells & ~_is_inside_block(is_row | is_ragged, grid.is_blank)
    for index in _find_cut_rows(grid, is_row, column_count, has_header=header is not None):
        is_row[index], is_truncated[index] = False, True

    rows = np.flatnonzero(is_row)
    first_row, last_row = (rows[0], rows[-1]) if len(rows) else (0, 0)
    text_lines = np.flatnonzero(~(is_row | is_ragged | is_truncated | grid.is_blank))
    blank_lines = np.flatnonzero(grid.is_blank)
    skipped = SkippedLines(
        preamble=text_lines[(text_lines < first_row) & (text_lines != header_end - 1)],
        text=text_lines[text_lines > first_row],
        truncated=np.flatnonzero(is_truncated),
        ragged=np.flatnonzero(is_ragged & ~is_truncated),
        blank=blank_lines[(blank_lines > first_row) & (blank_lines < last_row)],
    )
    return LineClassification(header, column_count, rows, skipped)


def _find_cut_rows(grid: CellGrid, is_row: BoolArray, column_count: int, has_header: bool) -> Iterator[int]:
    """Yield the first and the last line of a capture, if they have the shape of a row but lack characters."""
    rows = np.flatnonzero(is_row)
    if not len(rows):
        return
    if not has_header:
        first_row = int(rows[0])
        first_cell, *following_cells = (
            grid.columns[0]
            .raw_text.gather(rows[:REFERENCE_ROW_COUNT])
            .str.strip_suffix(grid.dialect.units[0])
        )
        # Only a terminal's banner can precede the point at which a capture starts.
        starts_capture = first_row == 0 or "PuTTY log" in grid.lines[first_row - 1]
        is_unit_only = grid.columns[0].raw_text[first_row] == grid.dialect.units[0] != ""
        if starts_capture and (is_unit_only or is_start_truncated(first_cell, following_cells)):
            yield first_row
        if first_row and not is_row[first_row - 1] and grid.is_row_tail(first_row - 1):
            yield first_row - 1
    if is_row[-1] and grid.lines[-1].strip():  # the file ends in a row, without a newline
        *previous_cells, last_cell = grid.columns[column_count - 1].raw_text.gather(
            rows[-REFERENCE_ROW_COUNT:]
        )
        if is_end_truncated(last_cell, previous_cells):
            yield len(is_row) - 1


def _locate_table(grid: CellGrid) -> tuple[HeaderRow | None, int, int]:
    """Return the header, the column count, and the index of the first numeric line of the table."""
    start = _find_first_row(grid)
    if _is_default_frame_header(grid, start):
        start += 1
    header, column_count = _find_header_and_column_count(grid, start)
    if header is None and _is_stale_row(grid, start):
        start = int(grid.numeric_lines[1])
        header, column_count = _find_header_and_column_count(grid, start)
    if (
        start
        and column_count > 1
        and not (header and is_matching_header(header.names, grid.dialect, column_count))
    ):
        header = find_shifted_header(grid, header.line_index if header else start - 1, column_count) or header
    if header is None and not grid.is_row_tail(start) and _is_header_with_numbers(grid, start):
        header = HeaderRow(start, parse_names(grid.lines[start], grid.dialect, column_count))
    return header, column_count, start


def _find_first_row(grid: CellGrid) -> int:
    """Skip metadata lines such as "Rate,100", which have distinct keys and are followed by a header."""
    first_line, column_count = int(grid.numeric_lines[0]), grid.dialect.column_count
    metadata_keys: list[str] = []
    follows_header = False
    rows_start_with_digit = bool(re.match(_LEADING_DIGIT_PATTERN, grid.sampled_columns[0].raw_text[-1]))
    for index in range(first_line, min(len(grid.lines), first_line + _MAX_PREAMBLE_LINE_COUNT)):
        if index not in grid.numeric_lines[:_MAX_PREAMBLE_LINE_COUNT]:
            follows_header |= (
                grid.is_header_candidate(index, column_count)
                and grid.lines[index] not in grid.lines[:first_line]
            )
            continue
        key = re.sub(r"\d+", "0", grid.columns[0].raw_text[index])
        is_word = key[:1].isalpha() and grid.columns[0].is_text[index]
        is_metadata = is_word and (rows_start_with_digit or key not in metadata_keys)
        if follows_header and not (is_word and rows_start_with_digit):
            return index
        if not is_metadata:
            break
        metadata_keys.append(key)
    return first_line


def _is_stale_row(grid: CellGrid, start: int) -> bool:
    """Detect a single numeric line before the header: stale serial buffer content, or logger metadata."""
    column_count = grid.dialect.column_count
    if column_count == 1 or len(grid.numeric_lines) < 2 or start != grid.numeric_lines[0]:
        return False
    following_lines = range(start + 1, grid.numeric_lines[1])[-_MAX_PREAMBLE_LINE_COUNT:]
    return grid.dialect.delimiter != WHITESPACE and any(
        grid.is_header_candidate(index, column_count) for index in following_lines
    )


def _is_default_frame_header(grid: CellGrid, start: int) -> bool:
    """Detect the header "0,1,2" of a data frame without names, followed by rows of non-integers."""
    has_index_column = grid.columns[0].raw_text[start] == ""
    following_rows = grid.numeric_lines[grid.numeric_lines > start][:REFERENCE_ROW_COUNT]
    return len(following_rows) > 1 and all(
        column.raw_text[start] == str(index)
        and 2 * column.raw_text.gather(following_rows).str.contains("[.,]").sum() > len(following_rows)
        for index, column in enumerate(grid.columns[has_index_column:])
    )


def _find_header_and_column_count(grid: CellGrid, start: int) -> tuple[HeaderRow | None, int]:
    column_count = grid.dialect.column_count
    while (grid.columns[column_count - 1].raw_text.gather(grid.numeric_lines) == "").all():
        column_count -= 1
    offset = max(0, start - _MAX_PREAMBLE_LINE_COUNT)
    preamble = np.arange(offset, start)
    is_candidate = np.zeros(len(preamble), bool)  # stays false for a row whose values are all missing
    for column_index, column in enumerate(grid.columns):
        is_candidate |= column.is_text[preamble] & ~grid.match_row_text(column_index, preamble)
    if start and grid.is_row_tail(start - 1):
        is_candidate[-1] = False
    candidate_lines = np.where(is_candidate, grid.lines[preamble].to_list(), "").tolist()
    header = find_header(candidate_lines, grid.dialect, column_count)
    if header is None:
        return None, column_count
    if is_matching_header(header.names, grid.dialect, column_count):
        named_positions = [position for position, name in enumerate(header.names, 1) if name]
        column_count = max(column_count, *named_positions)
    return HeaderRow(header.line_index + offset, header.names), column_count


def _is_header_with_numbers(grid: CellGrid, start: int) -> bool:
    """Detect a header such as "time,400,410", followed by rows that all start with a digit."""
    first_column = grid.columns[0]
    following_cells = first_column.raw_text.gather(grid.numeric_lines[1:_MAX_PREAMBLE_LINE_COUNT])
    is_word = first_column.is_text[start] and first_column.raw_text[start][0].isalpha()
    return bool(
        is_word and len(following_cells) and following_cells.str.contains(_LEADING_DIGIT_PATTERN).all()
    )


def _find_rows_and_ragged_rows(grid: CellGrid, column_count: int) -> tuple[BoolArray, BoolArray]:
    is_row = np.zeros(len(grid.lines), bool)
    is_row[grid.numeric_lines] = True
    other_lines = np.flatnonzero(~is_row & ~grid.is_blank & ~grid.is_comment)

    number_counts, text_counts, unexpected_text_counts, row_text_counts = np.zeros((4, len(other_lines)), int)
    for column_index, column in enumerate(grid.columns):
        number_counts += column.is_number[other_lines]
        text_counts += column.is_text[other_lines]
        if grid.sampled_columns[column_index].is_numeric_column:
            unexpected_text_counts += column.is_text[other_lines]
        elif column_index or not grid.dialect.prefix:
            row_text_counts += grid.match_row_text(column_index, other_lines)
    has_row_content = (number_counts > 0) | (row_text_counts > 0) | (text_counts == 0)
    is_row[other_lines] = grid.has_row_shape(column_count)[other_lines] & has_row_content

    is_message = grid.columns[0].is_text[other_lines] & ~grid.match_row_text(0, other_lines)
    is_ragged = np.zeros_like(is_row)
    is_ragged[other_lines] = ~is_row[other_lines] & (number_counts > unexpected_text_counts) & ~is_message
    return is_row, is_ragged


def _find_error_code_rows(grid: CellGrid, is_row: BoolArray, column_count: int) -> IntArray:
    """Find lines with the same word in every cell, such as "ovf,ovf": failed samples, not messages."""
    is_within_table = np.logical_or.accumulate(is_row) & np.logical_or.accumulate(is_row[::-1])[::-1]
    candidates = np.flatnonzero(is_within_table & ~is_row & grid.has_row_shape(column_count))
    first_column, *other_columns = (
        column.raw_text.gather(candidates) for column in grid.columns[:column_count]
    )
    is_error_code = first_column.str.contains(r"^\S*\w\S*$")
    is_error_code &= ~grid.lines.gather(candidates).is_in(grid.lines.head(int(is_row.argmax())).to_list())
    for cells in other_columns:
        is_error_code &= cells == first_column
    return np.compress(is_error_code.to_numpy(), candidates)


def _remove_summary_rows(grid: CellGrid, is_row: BoolArray) -> None:
    """Clear `is_row` for the labeled totals and means at the end of a spreadsheet."""
    for index in map(int, np.flatnonzero(is_row)[::-1]):
        label = next((column.raw_text[index] for column in grid.columns if column.is_text[index]), "")
        if not _SUMMARY_LABEL_PATTERN.fullmatch(label):
            return
        if sum((column.raw_text == label).sum() for column in grid.columns) > 1:
            return
        is_row[index] = False


def _remove_unlabeled_summary_row(grid: CellGrid, is_row: BoolArray) -> None:
    """Clear `is_row` for a last row of the columns' sums, or of their means if a blank line precedes it."""
    rows = np.flatnonzero(is_row)
    if len(rows) < _MIN_SUMMED_ROW_COUNT:
        return
    columns = [column.values for column in grid.columns if column.is_number[rows[-1]]]
    last_values = np.array([values[rows[-1]] for values in columns])
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.array([np.nansum(values[rows[:-1]]) for values in columns])
    # A counter of events or a zero-mean signal can equal its sum by chance, but is then within its range.
    is_sum = np.allclose(last_values, sums, rtol=1e-6, atol=0) and any(
        abs(values[rows[-1]]) > 2 * np.abs(np.nan_to_num(values[rows[:-1]])).max() for values in columns
    )
    is_set_apart = grid.is_blank[rows[-1] - 1] and not grid.is_blank[rows[-2] - 1]
    if is_sum or (
        is_set_apart and len(columns) and np.allclose(last_values, sums / (len(rows) - 1), rtol=1e-4)
    ):
        is_row[rows[-1]] = False


def _is_inside_block(is_data: BoolArray, is_blank: BoolArray) -> BoolArray:
    """Return a mask of the lines whose previous and next non-blank lines are both data."""
    padded = np.pad(is_data[~is_blank], 1)
    is_inside = np.zeros_like(is_data)
    is_inside[~is_blank] = padded[:-2] & padded[2:]
    return is_inside
