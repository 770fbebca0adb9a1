"""Concatenation of the segments, groups or sheets of a file."""

from dataclasses import replace

import numpy as np
import polars as pl

from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.log_limits import check_shape
from esngen.readers.table import Column, Log


def concatenate_logs(logs: list[Log], keys: list[str], key_name: str = "sequence") -> Log:
    """Concatenate logs with equal columns, and add a column `key_name` with the key of each row's log.

    If the logs already have that column, its values are prefixed with the key.
    """
    first_log, row_counts = logs[0], [log.row_count for log in logs]
    if len(logs) == 1:
        return first_log
    check_shape(first_log.path, sum(row_counts), len(first_log.columns))
    columns = [
        replace(parts[0], cells=_concatenate_cells([part.cells for part in parts]))
        for parts in zip(*(log.columns for log in logs), strict=True)
    ]
    row_keys, index = pl.Series(keys).gather(np.arange(len(logs)).repeat(row_counts)), len(columns)
    if key_name in (names := [column.name.casefold() for column in columns]):
        index = names.index(key_name)
        row_keys = row_keys + " " + columns[index].cells.raw_text
    columns[index : index + 1] = [Column(index + 1, key_name, True, ParsedColumn.from_typed(row_keys))]
    return Log(
        first_log.path,
        columns,
        np.concatenate([log.line_numbers for log in logs]),
        list(dict.fromkeys(message for log in logs for message in log.diagnostics)),
        [message for log in logs for message in log.parse_errors],
        sample_rate=first_log.sample_rate if len({log.sample_rate for log in logs}) == 1 else None,
    )


def _concatenate_cells(parts: list[ParsedColumn]) -> ParsedColumn:
    return ParsedColumn(
        pl.concat([part.raw_text for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.is_text for part in parts]),
    )
