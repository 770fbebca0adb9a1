"""Diagnostics on the lines that the text reader skips, and rejection of a file of mostly such lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import IntArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.text.dialect import is_comment, sample_data_lines
from esngen.readers.text.line_prefix import detect_line_prefix

_MIN_REPEAT_COUNT = 3  # of lines that differ only in their numbers, for these to be data
_MAX_BANNER_LINES_PER_ROW = 5  # around a table without a header


@dataclass(frozen=True)
class SkippedLines:
    """The 0-based indices of the lines that are neither rows nor the header.

    Attributes:
        preamble: Titles, metadata and units before the first row.
        text: Comments, messages and repeated headers after the first row.
        truncated: Rows whose start or end is missing.
        ragged: Other rows with too few or too many cells. They are parse errors, and get no diagnostic here.
        blank: Blank lines between rows.
    """

    preamble: IntArray
    text: IntArray
    truncated: IntArray
    ragged: IntArray
    blank: IntArray

    def describe_lines(self, lines: pl.Series, line_numbers: IntArray) -> Iterator[str]:
        """Yield a diagnostic for each class of lines."""
        for indices, noun, qualifier in (
            (self.preamble, "line", " above the table"),
            (self.text, "line", " of text"),
            (self.truncated, "incomplete row", ""),
            (self.blank, "empty row", ""),
        ):
            if len(indices):
                examples = _format_examples(lines, line_numbers, indices, has_text=indices is not self.blank)
                yield f"skipped {format_count(len(indices), noun)}{qualifier}: {examples}"

    def check_coverage(
        self, path: Path, lines: pl.Series, line_numbers: IntArray, rows: IntArray, has_names: bool
    ) -> None:
        """Raise `InputError` if more content is skipped than read. `rows` indexes the lines that are read.

        Comments and repeats of one message do not count, and neither does metadata around a named table.
        """
        indices = np.sort(np.concatenate([self.preamble, self.text, self.truncated, self.ragged]))
        if len(indices) <= max(len(rows), _MIN_REPEAT_COUNT):
            return
        indices = indices[~is_comment(lines.gather(indices)).to_numpy()]
        messages = lines.gather(indices)
        if prefix := detect_line_prefix(sample_data_lines(lines)):
            messages = messages.str.replace(prefix.pattern, "")
        message = pl.col("message")
        form = message.str.replace_all(r"\s*[-+]?\b\d(?:[\w.]*\d)?(?:[0-9A-F]*\b)?", "0")
        is_data, is_distinct = (
            pl.DataFrame({"message": messages})
            .with_columns(form=form)
            .select(
                is_data=(pl.len().over("form") >= _MIN_REPEAT_COUNT) & (message.n_unique().over("form") > 1),
                is_distinct=message.is_first_distinct(),
            )
            .to_numpy()
            .T
        )
        is_lost = is_data | (is_distinct & (indices > rows[0]) & (indices < rows[-1]))
        if not has_names and is_distinct.sum() > _MAX_BANNER_LINES_PER_ROW * len(rows):
            is_lost |= is_distinct
        if is_lost.sum() > max(len(rows), _MIN_REPEAT_COUNT):
            raise InputError(
                f"{path}: most lines do not fit one table: {len(rows)} like line {line_numbers[rows[0]]} "
                f"{quote(lines[int(rows[0])])} do, but {is_lost.sum()} would be discarded "
                f"({_format_examples(lines, line_numbers, indices[is_lost], has_text=True)}); "
                "delete the lines that are not samples, or write each sample as one delimited line"
            )


def _format_examples(lines: pl.Series, line_numbers: IntArray, indices: IntArray, has_text: bool) -> str:
    return format_truncated_list(
        [
            f"line {line_numbers[index]}" + f" {quote(lines[index])}" * has_text
            for index in indices[:4].tolist()
        ]
    )
