"""Conversion of nested dictionaries, lists and arrays to a `Log`, for JSON, MATLAB and TDMS files.

Every node is flattened to a list of fields, which are columns of any length. The longest form the table.
"""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from esngen.common.arrays import create_default_names
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.column_names import SIGNAL, TIME, VALUE, is_name_of
from esngen.readers.log_limits import check_limit, check_shape
from esngen.readers.table import Log
from esngen.readers.typed_columns import create_log_from_series, orient_matrix, to_series

_MAX_VECTOR_LENGTH = 16  # a list in a record is a vector, such as x, y and z; a longer one is a recording
_MIN_KEYED_RECORD_COUNT = 8  # of an object whose arbitrary keys identify records
_NAME_LIST_KEYS = ("columns", "names", "fields", "header", "headers", "channels", "sensors", "labels")
_SECONDS_BY_PERIOD_PATTERN = {
    r"Ts|(?i:dt|t_?interval|(sampl(e|ing)_?(time|period|interval))(_?s)?|(period|interval)_s)": 1.0,
    r"(?i)(sampl(e|ing)_?)?(interval|period|dt)_?ms": 1e-3,
}
_RATE_PATTERN = r"(?i)(fs|sr|sampl(e|ing)_?(rate|freq(uency)?))(_?hz)?|rate_?hz"
_CONTAINERS = (dict, list, np.ndarray)


class Field(NamedTuple):
    """A column. As a leaf of a tree, it attaches a unit to its values.

    Attributes:
        keys: Its location in the tree; empty for a column of a matrix that has no name yet.
        number: The 1-based index of such a column, as text; empty for a vector.
        is_sequence: Whether it numbers the recordings of a list, and so takes no prefix.
    """

    keys: tuple[str, ...]
    series: pl.Series
    unit: str = ""
    number: str = ""
    is_sequence: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.keys) or self.number


def create_log_from_tree(path: Path, tree: Any, diagnostics: list[str]) -> Log:
    """Create a log from the longest columns of `tree`. A scalar such as `fs` gives the sample rate."""
    fields = _TreeFlattener(path).flatten(tree)
    table = _select_longest(fields)
    row_count = len(table[0].series) if table else 0
    check_shape(path, row_count, len(table))
    if skipped_names := [quote(field.name) for field in fields if 1 < len(field.series) < row_count]:
        diagnostics.append(
            f"skipped {format_count(len(skipped_names), 'array')} with fewer than {row_count} rows: "
            f"{format_truncated_list(skipped_names)}"
        )
    sequences = [field for field in table if field.is_sequence]
    table = [field for field in table if not field.is_sequence]
    levels = zip(*(field.keys[:-1] for field in table), strict=False)
    prefix_length = len(list(takewhile(lambda keys: len(set(keys)) == 1, levels)))
    all_series = [field.series.alias(".".join(field.keys[prefix_length:])) for field in table]
    all_series += [field.series.alias("sequence") for field in sequences[:1]]
    log = create_log_from_series(path, all_series, diagnostics, [*(field.unit for field in table), ""])
    if row_count == 1 or any(is_name_of(TIME, column.name) for column in log.columns):
        return log
    rates = {field.name: rate for field in fields if (rate := _parse_sample_rate(field))}
    if len({f"{rate:.6g}" for rate in rates.values()}) != 1:
        return log
    diagnostics.append(f"the sample rate is from {quote(next(iter(rates)))}")
    return replace(log, sample_rate=next(iter(rates.values())))


class _TreeFlattener:
    """Flattens a tree, and checks the limits before each table is allocated."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def flatten(self, node: Any) -> list[Field]:
        if isinstance(node, Field):
            return [node]
        if isinstance(node, dict):
            return self._flatten_object(node)
        if isinstance(node, np.ndarray):
            return self._flatten_array(node)
        return self._flatten_list(node if isinstance(node, list) else [node])

    def _flatten_array(self, array: NDArray[Any]) -> list[Field]:
        array = np.atleast_1d(array.squeeze())
        if array.ndim > 2 or array.dtype.kind not in "biufUM" or not array.size:
            return []
        matrix = orient_matrix(array.reshape(len(array), -1))
        check_shape(self._path, *matrix.shape)
        return _number_columns([to_series("", values) for values in matrix.T])

    def _flatten_list(self, items: list[Any]) -> list[Field]:
        check_limit(self._path, "rows", len(items))
        containers: list[Any] = [item for item in items if isinstance(item, _CONTAINERS)]
        if not containers:
            return [Field((), _to_series(items))] if items else []
        if all(map(_is_scalar_list, containers)):
            return self._flatten_rows(containers)
        if all(isinstance(item, dict) and _is_record(item) for item in containers):
            return self._flatten_records(containers)
        return self._concatenate([self.flatten(item) for item in containers])

    def _flatten_rows(self, rows: list[list[Any]]) -> list[Field]:
        width = max(map(len, rows))
        if width > _MAX_VECTOR_LENGTH and width > 4 * len(rows) and not isinstance(rows[0][-1], str):
            if len(set(map(len, rows))) > 1:
                return self._concatenate([self.flatten(row) for row in rows])
            return _number_columns([_to_series(row) for row in rows])  # one list per channel
        check_shape(self._path, len(rows), width)
        header = rows[0] if len(rows[0]) == width and all(map(_is_name, rows[0])) and rows[1:] else []
        columns = [
            _to_series([row[index] if index < len(row) else None for row in rows[bool(header) :]])
            for index in range(width)
        ]
        if header:
            return [Field((name,), series) for name, series in zip(header, columns, strict=True)]
        return _number_columns(columns)

    def _flatten_records(self, records: list[dict[str, Any]]) -> list[Field]:
        rows = [_flatten_record(record, ()) for record in records]
        metadata = {}
        if len(rows) > 2 and all(rows[0].keys().isdisjoint(row) for row in rows[1:]):
            metadata = rows.pop(0)
        rows = _merge_partial_rows(rows)
        all_keys = dict.fromkeys(keys for row in rows for keys in row)
        check_shape(self._path, len(rows), len(all_keys))
        return [
            *(Field(keys, _to_series([row.get(keys) for row in rows])) for keys in all_keys),
            *(Field(keys, _to_series([value])) for keys, value in metadata.items()),
        ]

    def _flatten_object(self, node: dict[str, Any]) -> list[Field]:
        if _is_indexed_object(node):
            index = pl.Series(list(node))
            fields = self._flatten_list(list(node.values()))
            is_counter = (index.cast(pl.Int64, strict=False).fill_null(-1) == np.arange(len(node))).all()
            if is_counter or not index.str.contains(r"^\d[-\d.:TZ+ ]*$").all() or _find_time_field(fields):
                return fields
            return [Field(("time" if len(index[0]) > 8 else "index",), index), *fields]
        children = {key: self.flatten(child) for key, child in node.items()}
        check_limit(
            self._path, "cells", sum(len(field.series) for child in children.values() for field in child)
        )
        fields = [*self._apply_name_list(node, children), *self._join_timed_tables(children)]
        return [field for key, child in children.items() for field in _add_prefix(key, child)] + fields

    def _apply_name_list(self, node: dict[str, Any], children: dict[str, list[Field]]) -> list[Field]:
        """Name a matrix by a list beside it, such as "columns". Both are removed from `children`."""
        for list_key in (key for key in _NAME_LIST_KEYS if isinstance(node.get(key), list | np.ndarray)):
            entries = [entry if isinstance(entry, dict) else {"name": entry} for entry in node[list_key]]
            if not all(isinstance(entry.get("name"), str | int) for entry in entries):
                continue
            keys = [
                key
                for key, child in children.items()
                if key not in (list_key, "index") and len(child) == len(entries) > 0
                if not any(field.keys for field in child)
            ]
            if keys:
                matrix = children.pop(max(keys, key=lambda key: len(children[key][0].series)))
                del children[list_key]
                return [
                    Field((str(entry["name"]).strip(),), field.series, _get_unit(entry))
                    for entry, field in zip(entries, matrix, strict=True)
                ]
        return []

    def _join_timed_tables(self, children: dict[str, list[Field]]) -> list[Field]:
        """Join the children that each have a time column, and remove them from `children`.

        If their times differ, the result is a long table, which `long_table` aligns.
        """
        tables = {key: _select_longest(child) for key, child in children.items()}
        clocks = {
            key: clock
            for key, table in tables.items()
            if len(table) > 1 and (clock := _find_time_field(table)) and len(clock.series) > 1
        }
        if len(clocks) < 2:
            return []
        first_clock, signals = next(iter(clocks.values())), {}
        for key, clock in clocks.items():
            children[key] = [field for field in children[key] if len(field.series) < len(clock.series)]
            signals[key] = [field for field in tables[key] if field is not clock]
            if len(signals[key]) == 1 and is_name_of(f"{VALUE}|", signals[key][0].name):
                signals[key] = [signals[key][0]._replace(keys=())]
        if all(clock.series.equals(first_clock.series) for clock in clocks.values()):
            return [first_clock, *(field for key in signals for field in _add_prefix(key, signals[key]))]
        return self._concatenate(
            [
                [
                    Field(first_clock.keys, clocks[key].series),
                    Field(("signal",), pl.Series([field.name])),
                    Field(("value",), field.series),
                    Field(("unit",), pl.Series([field.unit])),
                ]
                for key in signals
                for field in _add_prefix(key, signals[key])
            ]
        )

    def _concatenate(self, parts: list[list[Field]]) -> list[Field]:
        """Concatenate tables, repeating their scalars. They are recordings, unless each names a signal."""
        frames, row_count, fields_by_name = [], 0, dict[str, Field]()
        for part in filter(None, parts):
            table = _select_longest(part)
            length = len(table[0].series)
            fields = [field for field in part if len(field.series) in (1, length)]
            fields_by_name.update((field.name, field) for field in fields)
            row_count += length
            check_shape(self._path, row_count, len(fields_by_name))
            frames.append(
                pl.DataFrame({field.name: _broadcast_series(field.series, length) for field in fields})
            )
        if len(parts) == 1 or not frames:
            return parts[0]
        frame = pl.concat(frames, how="diagonal_relaxed")
        fields = [field._replace(series=frame[name]) for name, field in fields_by_name.items()]
        is_long_table = all(
            any(is_name_of(pattern, name) for name in fields_by_name) for pattern in (f"{SIGNAL}|name", VALUE)
        )
        if is_long_table or len(frame) == len(frames):
            return fields
        sequence = pl.Series(np.arange(len(frames)).repeat([len(part) for part in frames]) + 1)
        if "sequence" in fields_by_name:
            sequence = sequence.cast(pl.String) + " " + frame["sequence"].cast(pl.String).fill_null("")
        fields = [field for field in fields if field.name != "sequence"]
        return [*fields, Field(("sequence",), sequence, is_sequence=True)]


def _number_columns(columns: list[pl.Series]) -> list[Field]:
    numbers = create_default_names("", len(columns))
    return [Field((), series, number=number) for number, series in zip(numbers, columns, strict=True)]


def _add_prefix(key: str, fields: list[Field]) -> list[Field]:
    return [
        field
        if field.is_sequence
        else Field((key, *field.keys) if field.keys else (key + field.number,), field.series, field.unit)
        for field in fields
    ]


def _select_longest(fields: list[Field]) -> list[Field]:
    row_count = max((len(field.series) for field in fields), default=0)
    return [field for field in fields if len(field.series) == row_count]


def _find_time_field(fields: list[Field]) -> Field | None:
    return next((field for field in fields if is_name_of(TIME, field.name)), None)


def _broadcast_series(series: pl.Series, length: int) -> pl.Series:
    return series if len(series) == length else series.new_from_index(0, length)


def _to_series(values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types <= {float}:
        return pl.Series(values, dtype=pl.Float64)
    # Through text, which keeps every digit of a timestamp and allows mixed types.
    return pl.Series(
        [None if value is None else str(int(value) if type(value) is bool else value) for value in values],
        dtype=pl.String,
    )


def _get_unit(entry: dict[str, Any]) -> str:
    unit = str(entry.get("units") or entry.get("unit") or "")
    return "" if unit == "N/A" else unit


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and not re.match(r"[-+.]?\d", value)


def _is_scalar_list(node: Any) -> bool:
    return isinstance(node, list) and not any(isinstance(item, _CONTAINERS) for item in node)


def _is_record(node: Any) -> bool:
    """Whether `node` holds one time step: scalars, short vectors and objects of these."""
    if isinstance(node, dict):
        has_time_list = any(
            isinstance(child, list | np.ndarray) and is_name_of(TIME, key) for key, child in node.items()
        )
        return not has_time_list and all(map(_is_record, node.values()))
    if isinstance(node, np.ndarray):
        return node.ndim == 1 and len(node) <= _MAX_VECTOR_LENGTH
    return not isinstance(node, list) or (len(node) <= _MAX_VECTOR_LENGTH and _is_scalar_list(node))


def _is_indexed_object(node: dict[str, Any]) -> bool:
    """Whether the keys identify rows, as from pandas or Firebase, and not columns."""
    values = list(node.values())
    if len(values) < 2 or any(isinstance(value, list | np.ndarray | Field) for value in values):
        return False
    if all(re.fullmatch(r"\d[-\d.:TZ+ ]*", key) for key in node):
        return True
    return len(values) >= _MIN_KEYED_RECORD_COUNT and all(
        isinstance(value, dict) and _is_record(value) and not _is_indexed_object(value) for value in values
    )


def _flatten_record(record: dict[str, Any], prefix: tuple[str, ...]) -> dict[tuple[str, ...], Any]:
    row = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row.update(_flatten_record(value, (*prefix, key)))
        elif isinstance(value, list | np.ndarray):
            names = create_default_names(key, len(value))
            row.update({(*prefix, name): item for name, item in zip(names, value, strict=True)})
        else:
            row[*prefix, key] = value
    return row


def _merge_partial_rows(rows: list[dict[tuple[str, ...], Any]]) -> list[dict[tuple[str, ...], Any]]:
    """Merge consecutive records that have different keys, apart from an equal time."""
    merged_rows = rows[:1]
    for row in rows[1:]:
        previous = merged_rows[-1]
        if row.keys() <= previous.keys() or not all(
            previous[keys] == row[keys] and is_name_of(TIME, keys[-1])
            for keys in row.keys() & previous.keys()
        ):
            merged_rows.append(row)
        else:
            previous.update(row)
    return merged_rows


def _parse_sample_rate(field: Field) -> float | None:
    """Return the rate in hertz if `field` is a scalar whose name denotes a sample rate or a period."""
    if len(field.series) != 1 or not field.keys:
        return None
    value = field.series.cast(pl.Float64, strict=False)[0]
    if value is None or not 1e-18 < value < 1e18:
        return None
    if re.fullmatch(_RATE_PATTERN, field.keys[-1]):
        return float(value)
    patterns = _SECONDS_BY_PERIOD_PATTERN.items()
    return next(
        (1 / (value * unit) for pattern, unit in patterns if re.fullmatch(pattern, field.keys[-1])), None
    )
