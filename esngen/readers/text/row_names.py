"""Detection of a header that has no name for the first column, as R's `write.table` writes it."""

import re

import numpy as np

from esngen.readers.text.cell_grid import CellGrid
from esngen.readers.text.header_detection import TIME_NAME_PATTERN, HeaderRow, is_name_row, parse_names

_COUNTER_NAME_PATTERN = re.compile(r"(?i)#|[ikn]|id|idx|index|n[or]\.?|row|step|sample|seq|count(er)?")


def find_shifted_header(grid: CellGrid, line_index: int, column_count: int) -> HeaderRow | None:
    """Return the header at `line_index` if its names are evidently those of all columns but the first."""
    line = grid.lines[line_index]
    names = parse_names(line, grid.dialect, column_count - 1)
    names, extra_names = names[: column_count - 1], names[column_count - 1 :]
    if len(names) != column_count - 1 or any(extra_names) or not all(names) or not is_name_row(names):
        return None
    rows = grid.numeric_lines[grid.numeric_lines > line_index][:1000]
    is_quoted = line.startswith('"')
    if len(rows) < 2 or names[-1].endswith(("...", "!", ":")) or not (is_quoted or len(names) > 1):
        return None
    first, second = (column.select_rows(rows) for column in grid.columns[:2])
    first_row = grid.lines[int(rows[0])]
    has_time_name = TIME_NAME_PATTERN.fullmatch(names[0])
    prefix = grid.dialect.prefix
    if prefix or first.raw_text.str.contains(r"\d:\d\d|^\d+[-/]\d+[-/]\d").all():
        if not has_time_name:
            return HeaderRow(line_index, ["time", *names])
        return (
            HeaderRow(line_index, ["", *names]) if prefix and re.match(r"\[|\S+ (->|\()", first_row) else None
        )
    # R quotes row names but not numbers.
    has_quoted_names = is_quoted and first_row.startswith('"') and first_row.count('"') < 2 * column_count
    is_counter = len(rows) > 2 and bool((np.diff(first.values) == 1).all())
    may_name_counter = (has_time_name or _COUNTER_NAME_PATTERN.fullmatch(names[0])) and not (
        second.is_text.all() or (np.diff(second.values) > 0).all()
    )
    has_row_names = (
        (first.raw_text == "").all()  # a leading delimiter
        or (has_quoted_names and first.raw_text.n_unique() == len(rows))
        or (is_counter and not may_name_counter)
    )
    return HeaderRow(line_index, ["", *names], has_row_names=True) if has_row_names else None
