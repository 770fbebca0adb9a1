"""Readers for the CSV exports of InfluxDB and Home Assistant, in which a row need not contain a number."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from esngen.readers.column_names import SIGNAL, TIME, VALUE, is_name_of
from esngen.readers.field_grid import FieldGrid, get_ascii_head, has_csv_signature
from esngen.readers.log_limits import check_shape
from esngen.readers.table import Log
from esngen.readers.typed_columns import create_log_from_series

_INFLUXDB_HEADER_PATTERN = r'^[\s",;]*result[\s",;]+table[\s",;]'
_INFLUXDB_QUERY_COLUMNS = ("", "result", "table", "_start", "_stop")


def is_influxdb_csv(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, r",?result,table,(.*,)?_time\b")


def read_influxdb_csv(path: Path, data: bytes) -> Log:
    """Read every table of an annotated CSV, without the columns that describe the query."""
    grid = FieldGrid(path, data, _INFLUXDB_HEADER_PATTERN)
    is_header = grid.match_lines(_INFLUXDB_HEADER_PATTERN)
    rows = grid.select_rows(grid.header_index, ~is_header & ~grid.match_lines('^"?#'))
    # The header is repeated wherever the columns or their types change.
    row_headers = grid.lines.filter(is_header).gather(np.cumsum(is_header)[rows] - 1)
    frames, all_names = [], set[str]()
    for header in row_headers.unique(maintain_order=True):
        names = grid.get_fields((grid.lines == header).arg_true()[0])
        all_names.update(names)
        check_shape(path, len(rows), len(all_names))
        table_rows = rows[(row_headers == header).to_numpy()]
        frame = pl.DataFrame(dict(zip(names, grid.split_rows(table_rows, len(names)), strict=True)))
        frames.append(frame.with_columns(table=grid.line_numbers[table_rows]))
    frame = pl.concat(frames, how="diagonal")
    all_series = frame.drop(_INFLUXDB_QUERY_COLUMNS, strict=False).get_columns()
    log = create_log_from_series(path, all_series, grid.diagnostics)
    return replace(log, line_numbers=frame["table"].to_numpy())


def is_state_history(_path: Path, data: bytes) -> bool:
    """Detect Home Assistant's download, or another long table with states that resemble a header."""
    header, _, body = get_ascii_head(data).lstrip().partition("\n")
    names = re.split("[,;\t]", header)
    has_roles = len(names) >= 3 and all(
        any(is_name_of(pattern, name) for name in names) for pattern in (TIME, f"{SIGNAL}|name", VALUE)
    )
    has_states = has_roles and re.search(r"(?i)\b(unavailable|unknown|on|off|true|false)\b", body)
    return bool(has_states) or _is_home_assistant_csv(data)


def _is_home_assistant_csv(data: bytes) -> bool:
    return has_csv_signature(data, r"entity_id,state,last_changed\b")


def read_state_history(path: Path, data: bytes) -> Log:
    """Read every line below the header. A row has only the attributes of its entity, so it may be short."""
    grid = FieldGrid(path, data, "(?i)entity_id.+last_changed" if _is_home_assistant_csv(data) else r"\S")
    names = grid.get_fields(grid.header_index)
    rows = grid.select_rows(grid.header_index, (grid.lines != grid.lines[grid.header_index]).to_numpy())
    columns = grid.split_rows(rows, len(names))
    all_series = [text.alias(name) for name, text in zip(names, columns, strict=True)]
    log = create_log_from_series(path, all_series, grid.diagnostics)
    return replace(log, line_numbers=grid.line_numbers[rows])
