"""A table of results, which the command line prints and the report renders as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass

Cell = str | float | None


@dataclass(frozen=True)
class Table:
    """`None` and NaN cells are shown as a dash. `title` and `footer` are lines above and below the table."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    footer: str = ""
    label_column_count: int = 1  # the leading columns that identify a row; the report aligns them left
