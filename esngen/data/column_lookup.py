"""Lookup of a log's columns by name or position."""

import re

from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.data.units import find_comparable_units, find_prefix_exponent, is_same_quantity
from esngen.readers.table import Column, Log, normalize_name

_MAX_LISTED_COLUMN_COUNT = 30


def find_column(log: Log, name: str) -> Column | None:
    """Return the column with exactly this name, or else the only one that differs in case or unit."""
    name = normalize_name(name)
    matches = [column for column in log.columns if column.name.casefold() == name.casefold()]
    matches = [column for column in matches if column.name == name] or matches
    if not matches and not name.isdigit():
        matches = [column for column in log.columns if is_same_quantity(column.name, name)]
        matches = [column for column in matches if _is_convertible(column, name)] or matches
    if len(matches) > 1:
        raise InputError(
            f"{log.path}: {quote(name)} could be {format_column_list(matches)}; select it by position"
        )
    return matches[0] if matches else None


def find_columns(log: Log, names: list[str]) -> list[Column] | None:
    """Return the column for each of `names`, or None if any is missing."""
    columns = [column for name in names if (column := find_column(log, name))]
    return columns if len(columns) == len(names) else None


def select_columns(log: Log, selector: str, option: str) -> list[Column]:
    """Resolve `selector`, a comma-separated list of names and 1-based positions.

    `option` is the command-line option that error messages name.
    """
    tokens, columns = selector.split(","), []
    while tokens:
        # Try the longest match first, because a name may contain commas.
        matches = ((count, find_column(log, ",".join(tokens[:count]))) for count in range(len(tokens), 0, -1))
        token_count, column = next(((count, column) for count, column in matches if column), (1, None))
        columns.append(column or _get_column_at_position(log, tokens[0].strip(), option))
        tokens = tokens[token_count:]
    return columns


def select_column(log: Log, selector: str, option: str) -> Column:
    """Call `select_columns` for an option that takes exactly one column."""
    columns = select_columns(log, selector, option)
    if len(columns) > 1:
        raise InputError(f"{option} takes one column, not {len(columns)}")
    return columns[0]


def format_column_list(columns: list[Column]) -> str:
    """Format columns for a message, as in "1 'time', 2 'flow'"."""
    items = [f"{column.position} {quote(column.name)}" for column in columns[:_MAX_LISTED_COLUMN_COUNT]]
    omitted_count = len(columns) - len(items)
    return ", ".join(items) + (f" and {omitted_count} more" if omitted_count else "")


def describe_columns(log: Log) -> str:
    """Return a hint on how the columns of `log` can be selected."""
    if any(column.is_named for column in log.columns):
        return f"its columns are {format_column_list(log.columns)}"
    reason = log.header_error or f"no header names its {format_count(len(log.columns), 'column')}"
    return f"{reason}, so select columns by position, starting at 1"


def _is_convertible(column: Column, name: str) -> bool:
    units = find_comparable_units(column.name, column.unit, name, None)
    return units is not None and find_prefix_exponent(*units) is not None


def _get_column_at_position(log: Log, token: str, option: str) -> Column:
    if re.fullmatch("[0-9]{1,9}", token) and 1 <= int(token) <= len(log.columns):
        return log.columns[int(token) - 1]
    raise InputError(f"{log.path} has no column {quote(token)} for {option}; {describe_columns(log)}")
