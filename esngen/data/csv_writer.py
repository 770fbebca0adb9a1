"""CSV output."""

from collections.abc import Sequence

import polars as pl

from esngen.common.arrays import FloatArray


def to_csv(names: Sequence[str], rows: FloatArray, labels: Sequence[str | None] | None = None) -> str:
    """Format `rows`, of shape (row_count, len(names)), as CSV with a header and at full precision.

    `labels`, one per row, become a last column named "label". NaN and None become empty cells.
    """
    header, table = list(names), pl.from_numpy(rows, orient="row").fill_nan(None)
    if labels is not None:
        header, table = [*header, "label"], table.with_columns(label=_escape_formulas(labels))
    frames = (_escape_formulas(header).to_frame().transpose(), table)
    null_value = '""' if len(header) == 1 else ""  # CSV readers skip an empty line
    return "".join(frame.write_csv(include_header=False, null_value=null_value) for frame in frames)


def _escape_formulas(cells: Sequence[str | None]) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula."""
    series = pl.Series(cells, dtype=pl.String)
    is_formula = series.str.contains(r"^\s*[-=+@]") & series.cast(pl.Float64, strict=False).is_null()
    return ("'" + series).zip_with(is_formula, series)
