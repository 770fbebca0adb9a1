"""Reader for Excel workbooks."""

import csv
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from esngen.common.errors import InputError
from esngen.common.text import format_truncated_list, quote
from esngen.readers.column_names import TIME, VALUE, is_name_of
from esngen.readers.concatenation import concatenate_logs
from esngen.readers.log_limits import check_limit, check_shape, check_zip_size
from esngen.readers.table import Log
from esngen.readers.text.reader import read_lines

_MAX_SHEET_ROW_COUNT = 2**20  # Excel's limit

_SheetRows = list[tuple[Any, ...]]


def read_excel(path: Path, data: bytes) -> Log:
    """Read the sheet with the most numeric cells, and every sheet with the same header as a recording."""
    check_zip_size(path, data)
    sheets = _load_sheets(path, data)
    main_title = max(sheets, key=lambda title: _count_numbers(sheets[title]))
    main_log, logs = _read_sheet(path, sheets[main_title]), {}
    header = _get_header(main_log)
    for title, rows in sheets.items():
        with suppress(InputError):  # a sheet without a table
            log = main_log if title == main_title else _read_sheet(path, rows)
            if log is main_log or (
                any(column.is_named for column in log.columns) and _get_header(log) == header
            ):
                logs[title] = log
    # Sheets of a time and a "value" each hold one signal, and so form a long table.
    is_signal = len(header) == 2 and is_name_of(TIME, header[0][0]) and is_name_of(VALUE, header[1][0])
    log = concatenate_logs(list(logs.values()), list(logs), "signal" if is_signal else "sequence")
    if len(logs) > 1:
        log.diagnostics.append(f"read the sheets {format_truncated_list([*map(quote, logs)])}")
    if skipped_titles := [quote(title) for title in sheets if sheets[title] and title not in logs]:
        log.diagnostics.append(
            f"read sheet {quote(main_title)}, which has the most numbers, "
            f"and skipped {format_truncated_list(skipped_titles)}"
        )
    return log


def _read_sheet(path: Path, rows: _SheetRows) -> Log:
    """Convert a sheet to CSV for the text reader, since it can have the same titles and units rows."""
    column_count = max(map(len, rows), default=0)
    check_shape(path, len(rows), column_count)
    csv_text = io.StringIO()
    csv.writer(csv_text, lineterminator="\n").writerows(
        [*map(_normalize_cell, row), *[None] * (column_count - len(row))] for row in rows
    )
    return read_lines(path, pl.Series(csv_text.getvalue().split("\n")), np.arange(1, len(rows) + 2))


def _get_header(log: Log) -> list[tuple[str, str]]:
    return [(column.name, column.unit) for column in log.columns]


def _load_sheets(path: Path, data: bytes) -> dict[str, _SheetRows]:
    from openpyxl import load_workbook

    sheets: dict[str, _SheetRows] = {}
    # The archive size does not bound these totals: it omits empty cells and stores a repeated string once.
    cell_count = character_count = 0
    for sheet in load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # the stored dimensions include empty cells that are only formatted
        rows, column_count = sheets.setdefault(sheet.title, []), 0
        for row in sheet.iter_rows(values_only=True):
            rows.append(row)
            column_count = max(column_count, len(row))
            if len(rows) > _MAX_SHEET_ROW_COUNT:
                raise ValueError(f"a sheet has more than {_MAX_SHEET_ROW_COUNT:,} rows")
            if row:
                cell_count += len(row)
                character_count += sum(len(cell) for cell in filter(None, row) if type(cell) is str)
                check_shape(path, len(rows), column_count)
                check_limit(path, "cells", cell_count)
                check_limit(path, "bytes", character_count)
    return sheets


def _count_numbers(rows: _SheetRows) -> int:
    return sum(type(cell) in (int, float) for row in rows for cell in row)


def _normalize_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return " ".join(cell.split())
    return int(cell) if isinstance(cell, bool) else cell
