"""Parsing of a column's cells into numbers, missing values and text."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.readers.number_patterns import GROUPED_NUMBER_PATTERN, build_ambiguous_number_pattern

# Firmware prints "inf" after a division by zero, and Arduino prints "ovf" for a number above 2**32.
_MISSING_VALUE_PATTERN = r"(?i)^(?:|[-+]?(?:nan(?:\(ind\))?|inf(?:inity)?|ovf)|n/?a|#n/a|<na>|null|none)$"


@dataclass(frozen=True)
class ParsedColumn:
    """The cells of one column. Every field has the shape (row_count,).

    Attributes:
        raw_text: Each cell as in the file, without padding and quotes.
        values: NaN where a cell is missing or is text.
        is_text: Where a cell is neither a finite number nor a missing value.
    """

    raw_text: pl.Series
    values: FloatArray
    is_text: BoolArray

    @classmethod
    def from_text(
        cls, padded_cells: pl.Series, decimal_mark: str, unit: str, is_hexadecimal: bool = False
    ) -> Self:
        """Parse string cells. `decimal_mark` is "." or ","; `unit` is a suffix to strip, or empty.

        A cell that starts with 0x is hexadecimal. If `is_hexadecimal`, so are the others.
        """
        raw_text = padded_cells.fill_null("").str.strip_chars()
        unitless_text = raw_text.str.strip_suffix(unit).str.strip_chars_end() if unit else raw_text
        values = _parse_hexadecimal(unitless_text) if is_hexadecimal else _to_finite_floats(unitless_text)
        if decimal_mark == ",":
            values[unitless_text.str.contains(build_ambiguous_number_pattern(".")).to_numpy()] = np.nan
        # Only the cells that the direct cast rejects take the slower regex path.
        unparsed_rows = np.flatnonzero(np.isnan(values))
        unparsed_text = unitless_text.gather(unparsed_rows)
        if (has_prefix := unparsed_text.str.contains("^[-+]?0[xX]")).any():
            values[unparsed_rows[has_prefix.to_numpy()]] = _parse_hexadecimal(
                unparsed_text.filter(has_prefix)
            )
            unparsed_rows, unparsed_text = (
                unparsed_rows[~has_prefix.to_numpy()],
                unparsed_text.filter(~has_prefix),
            )
        values[unparsed_rows] = _to_finite_floats(_normalize_numbers(unparsed_text, decimal_mark))
        is_text = np.isnan(values)
        is_text[unparsed_rows] &= ~unparsed_text.str.contains(_MISSING_VALUE_PATTERN).to_numpy()
        return cls(raw_text, values, is_text)

    @classmethod
    def from_typed(cls, series: pl.Series) -> Self:
        """Convert a series of any scalar type. Durations become seconds, and dates become ISO 8601 text."""
        if isinstance(series.dtype, pl.Duration):
            series = series.dt.total_nanoseconds() / 1e9
        if series.dtype == pl.Boolean:
            series = series.cast(pl.UInt8)
        if not series.dtype.is_numeric():
            return cls.from_text(series.cast(pl.String), ".", "")
        is_infinite = series.cast(pl.Float64).is_infinite().fill_null(False).to_numpy()
        return cls(series.cast(pl.String).fill_null(""), _to_finite_floats(series), is_infinite)

    @property
    def is_number(self) -> BoolArray:
        return ~np.isnan(self.values)

    @property
    def is_numeric_column(self) -> bool:
        """Whether the column has a number, and at least as many numbers as text cells."""
        return bool(self.is_number.sum() >= max(1, self.is_text.sum()))

    def select_rows(self, row_indices: IntArray) -> Self:
        return type(self)(
            self.raw_text.gather(row_indices), self.values[row_indices], self.is_text[row_indices]
        )


def _normalize_numbers(cells: pl.Series, decimal_mark: str) -> pl.Series:
    """Use decimal points, ASCII minus signs and no thousands separators. Ambiguous numbers become empty."""
    cells = cells.str.replace("\u2212", "-", literal=True)
    thousands_separator = "." if decimal_mark == "," else ","
    cells = cells.set(cells.str.contains(build_ambiguous_number_pattern(thousands_separator)), "")
    normalized = cells.str.replace_all(",", ".", literal=True)
    grouped_rows = cells.str.contains(f"^[-+]?{GROUPED_NUMBER_PATTERN}$").arg_true()
    if grouped_rows.is_empty():
        return normalized
    # "_" stands in for the decimal point while the other separators are removed.
    digits = normalized.gather(grouped_rows).str.replace(r"\.(\d+)$", "_$1").str.replace_all(r"[^-\d_]", "")
    return normalized.scatter(grouped_rows, digits.str.replace("_", ".", literal=True))


def _parse_hexadecimal(cells: pl.Series) -> FloatArray:
    digits = cells.str.replace("^([-+]?)0[xX]", "${1}")
    return _to_finite_floats(digits.str.to_integer(base=16, strict=False))


def _to_finite_floats(cells: pl.Series) -> FloatArray:
    values = cells.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)
