"""Inference of a column's role from its name and values, and validation of numeric columns."""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Literal

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.readers.column_names import to_words, to_words_without_unit
from esngen.readers.number_patterns import THOUSANDS_SEPARATOR_HINT
from esngen.readers.table import Column, Log

ColumnKind = Literal["number", "time", "sequence", "text", "empty"]

_SAMPLE_ROW_COUNT = 1000
_MIN_COUNTER_STEP_FRACTION = 0.99  # an 8-bit counter wraps around in one step of 256
_THOUSANDS_PATTERN = r"[-+]?\d{1,3}([.,\s]\d{3})+([.,]\d+)?$"


class NameHint(Enum):
    """What a column's name indicates. A name can have several hints."""

    SEQUENCE = auto()  # identifies the recording of each row
    TIME = auto()  # a time column or a row counter, whatever its values
    TIME_IF_INCREASING = auto()
    TIME_OR_TEMPERATURE = auto()
    CLOCK = auto()  # a time column that measures time, so that a jump in it is a gap
    COUNTDOWN = auto()  # a duration that decreases as time passes
    DATE = auto()


_TIME_WORDS = r"time|timestamp|datetime|date|millis|micros|index|idx|zeit|tiempo"

# For each hint: how the name is normalized, and the pattern that all of the result must match.
_NAME_PATTERNS: dict[NameHint, tuple[Callable[[str], str], str]] = {
    NameHint.SEQUENCE: (str.casefold, "sequence"),
    NameHint.TIME: (
        to_words_without_unit,
        rf"({_TIME_WORDS}|time stamp|date time|unnamed 0)( (s|ms|us|ns|sec|seconds|min|h))?",
    ),
    NameHint.TIME_IF_INCREASING: (
        to_words_without_unit,
        rf".*\b({_TIME_WORDS}|\w+time|temps|tempo|epoch|unix|elapsed|clock|ticks?"
        r"|(milli|micro|nano)?seconds?)\b.*"
        r"|(t|ts|s|ms|us|secs?|minutes?|hours?|days?|i|k|n|no|nr|id|row|record|scan|step|timestep"
        r"|sample|frame|seq|count|counter|)s?( (s|ms|us|ns|sec|min|h|no|nr|num|number|id|count))?",
    ),
    NameHint.TIME_OR_TEMPERATURE: (str, "T"),
    NameHint.CLOCK: (
        to_words,
        r".*(time|date|millis|micros|second|epoch|unix|elapsed|clock|zeit|temp[so]).*|(ts?|[mu]?s)\b.*",
    ),
    NameHint.COUNTDOWN: (to_words, r".*(remain|countdown|timeout|timer|\b(left|until|to|eta)\b|timeleft).*"),
    NameHint.DATE: (to_words, r".*\b(date(time|num)?|datum|days?)\b.*"),
}


def has_name_hint(column: Column, hint: NameHint) -> bool:
    if column.is_time:
        return hint in (NameHint.TIME, NameHint.CLOCK)
    normalize, pattern = _NAME_PATTERNS[hint]
    return bool(re.fullmatch(pattern, normalize(column.name)))


def get_column_kind(column: Column) -> ColumnKind:
    """Infer the role of a column. "time" includes row counters."""
    cells = column.cells
    if has_name_hint(column, NameHint.SEQUENCE):
        steps = np.diff(cells.values)
        monotonic_count = max((steps > 0).sum(), (steps < 0).sum())
        is_row_counter = len(steps) > 1 and monotonic_count >= _MIN_COUNTER_STEP_FRACTION * len(steps)
        return "time" if is_row_counter else "sequence"
    if _is_time_column(column):
        return "time"
    if cells.is_numeric_column:
        return "number"
    return "text" if cells.is_text.any() else "empty"


def find_row_counter(log: Log, signal_columns: Sequence[Column]) -> FloatArray | None:
    """Return the values of a column that numbers the rows, in either direction, and is not a signal."""
    for column in log.columns:
        has_name = has_name_hint(column, NameHint.TIME) or has_name_hint(column, NameHint.SEQUENCE)
        is_leading = column.position == 1 and not has_name_hint(column, NameHint.TIME_OR_TEMPERATURE)
        is_signal = any(column is signal for signal in signal_columns)
        is_candidate = (has_name or is_leading) and not is_signal and column.cells.is_number.all()
        if is_candidate and log.row_count > 1 and get_column_kind(column) == "time":
            return column.cells.values
    return None


def find_row_order_warnings(log: Log) -> Iterator[str]:
    """Yield a warning for each indication that the rows are not consecutive samples of one recording."""
    for column in log.columns:
        location = f"{log.path}: column {quote(column.name)}"
        kind, sample = get_column_kind(column), column.cells.raw_text.head(_SAMPLE_ROW_COUNT)
        if kind in ("time", "text"):
            is_iso_date = sample.str.contains(r"^\d{4}-\d\d-\d\d").all()
            sort_keys = sample.rank("dense").to_numpy() if is_iso_date else column.cells.values[: len(sample)]
            steps = np.diff(sort_keys.astype(float))
            if (steps < 0).sum() > 4 * (steps > 0).sum() + 1 and (is_iso_date or kind == "time"):
                yield f"{location} is in descending order; rows are used in file order, so sort them by time"
        is_interleaved = (sample[1:] != sample[:-1]).all()
        if kind == "text" and sample.n_unique() <= len(sample) / 8 and is_interleaved:
            yield f"{location} changes in every row; if it identifies sensors, use one column per sensor"


def summarize_column(column: Column) -> dict[str, float | None]:
    """Return the "first", "min" and "max" values, None where there is no number, and the "missing" count."""
    cells = column.cells
    numbers = cells.values[cells.is_number]
    return {
        "first": float(numbers[0]) if cells.is_number[0] else None,
        "min": float(numbers.min()) if len(numbers) else None,
        "max": float(numbers.max()) if len(numbers) else None,
        "missing": int((~cells.is_number & ~cells.is_text).sum()),
    }


def find_non_numeric_text(log: Log) -> list[str]:
    """Return an error message for each column that appears to be numeric but contains text."""
    return [
        message
        for column in log.columns
        if column.cells.is_number.any() or re.match(_THOUSANDS_PATTERN, column.cells.raw_text[0])
        if (message := _describe_text_cells(log, column))
    ]


def extract_matrix(log: Log, columns: list[Column]) -> FloatArray:
    """Return the values of `columns`, shape (row_count, len(columns)), with NaN for missing values.

    Raises `InputError` for a column that contains text or has no number.
    """
    matrix = np.empty((log.row_count, len(columns)))
    for index, column in enumerate(columns):
        if message := _describe_text_cells(log, column):
            raise InputError(message)
        if not column.cells.is_number.any():
            raise InputError(f"{log.path}: every value of column {quote(column.name)} is missing")
        matrix[:, index] = column.cells.values
    return matrix


def _describe_text_cells(log: Log, column: Column) -> str | None:
    text_rows = np.flatnonzero(column.cells.is_text)
    if not len(text_rows):
        return None
    cell = column.cells.raw_text[int(text_rows[0])]
    if re.match(_THOUSANDS_PATTERN, cell):
        reason = THOUSANDS_SEPARATOR_HINT
    elif column.cells.is_numeric_column:
        reason = "is not a finite number; correct it, or empty the cell to mark it as missing"
    else:
        reason = "is not a number; only a numeric column can be an input or a target"
    count_text = f" ({format_count(len(text_rows), 'such cell')} in total)" if len(text_rows) > 1 else ""
    location = f"{log.path}, line {log.line_numbers[text_rows[0]]}, column {quote(column.name)}"
    return f"{location}: {quote(cell)} {reason}{count_text}"


def _is_time_column(column: Column) -> bool:
    """Detect a time column or a row counter. If the name is ambiguous, the values decide."""
    if has_name_hint(column, NameHint.TIME):
        return True
    steps = np.diff(column.cells.values[column.cells.is_number])
    if len(steps) < 2 or not column.cells.is_numeric_column:
        return False
    increase_count, decrease_count = int((steps > 0).sum()), int((steps < 0).sum())
    is_long, is_first_column = len(steps) >= 20, column.position == 1
    median_step = np.median(steps[:_SAMPLE_ROW_COUNT])
    is_uniform = bool(
        median_step != 0 and np.mean(np.abs(steps - median_step) <= abs(median_step) / 4) >= 0.8
    )
    is_counter = is_uniform and increase_count > decrease_count
    has_compatible_name = not column.is_named or has_name_hint(column, NameHint.TIME_IF_INCREASING)
    # An increasing ramp is time under any name, which may be in any language. A decreasing one needs a hint.
    if is_uniform and is_long and (decrease_count == 0 or (increase_count == 0 and has_compatible_name)):
        return True
    if has_name_hint(column, NameHint.TIME_OR_TEMPERATURE):
        return is_counter or (is_first_column and is_long and increase_count >= 0.95 * len(steps))
    if column.is_named:  # a low-resolution clock repeats values, and a restart resets it
        is_reversed_clock = (
            increase_count < decrease_count / 20
            and has_name_hint(column, NameHint.CLOCK)
            and not has_name_hint(column, NameHint.COUNTDOWN)
        )
        return has_compatible_name and (decrease_count < increase_count / 4 or is_reversed_clock)
    if is_first_column and np.nanmin(column.cells.values) > 1e9:  # Unix time, in either order
        decrease_count, increase_count = sorted((decrease_count, increase_count))
    is_increasing = increase_count >= 10 and decrease_count <= increase_count / 20
    return is_counter or (is_long and is_increasing and (is_first_column or increase_count == len(steps)))
