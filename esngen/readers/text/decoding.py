"""Conversion of a text file's bytes to lines."""

import codecs
import re
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np
import polars as pl
from bs4 import UnicodeDammit

from esngen.common.arrays import IntArray
from esngen.common.errors import InputError
from esngen.readers.log_limits import LOG_LIMITS, check_limit, check_shape

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in order of priority; a BOM overrides them
_EMPTY_FILES = (
    b"",
    codecs.BOM_UTF8,
    codecs.BOM_UTF16_LE,
    codecs.BOM_UTF16_BE,
    codecs.BOM_UTF32_LE,
    codecs.BOM_UTF32_BE,
)
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # colors in a terminal capture
_MAX_LINES_PER_CELL = 10  # a quote that stays open for more lines is treated as unmatched


def decode_lines(path: Path, data: bytes) -> tuple[pl.Series, IntArray]:
    """Return the lines of a text file, and the 1-based line number of each.

    The last line is empty if the file ends with a newline. Oversized and binary files raise `InputError`.
    """
    _check_estimated_size(path, data)
    # UnicodeDammit logs a warning on input that is empty after its BOM.
    text = "" if data in _EMPTY_FILES else UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    text = (text or "").rstrip("\0\x1a")  # padding in a file that the logger did not close
    _reject_binary_content(path, text[:4096])
    text = _ANSI_ESCAPE_PATTERN.sub("", text) if "\x1b" in text else text
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    lines = pl.Series(text.split("\n"), dtype=pl.String)
    check_limit(path, "bytes in a line", int(lines.str.len_bytes().to_numpy().max()))
    return _join_multiline_cells(lines)


def _check_estimated_size(path: Path, data: bytes) -> None:
    """Estimate the column count from the middle of the file, to reject it before it is decoded."""
    midpoint, radius = len(data) // 2, LOG_LIMITS["bytes in a line"] // 2
    window = data[max(0, midpoint - radius) : midpoint + radius]
    cell_counts = [
        max(max(map(line.count, b",;|\t")) + 1, len(line.split()))
        for line in window.splitlines()[:1000]
        if re.search(rb"\d", line)
    ]
    check_shape(path, data.count(b"\n") or data.count(b"\r"), median_low(cell_counts or [1]))
    if len(data) > LOG_LIMITS["cells"]:  # the median ignores a few very long lines
        check_limit(path, "cells", max(map(data.count, b",;|\t")))


def _reject_binary_content(path: Path, sample: str) -> None:
    control_character_count = len(re.findall(r"[\0-\x08\x0e-\x1a]", sample))
    if control_character_count > max(4, len(sample) / 25):
        raise InputError(
            f"{path} is binary, and its suffix is not that of a supported format; save it as CSV"
        )


def _join_multiline_cells(lines: pl.Series) -> tuple[pl.Series, IntArray]:
    """Join the lines that a quoted cell spans. Return the remaining lines and their line numbers."""
    is_retained = np.ones(len(lines), bool)
    joined_lines = {}
    has_unmatched_quote = lines.str.count_matches('"', literal=True) % 2 == 1
    for first, last in pairwise(has_unmatched_quote.arg_true()):
        opens_cell = re.search(r'(^|[,;\t|] ?)"([^"]|"")*$', lines[first])
        closes_cell = re.match(r'([^"]|"")*"($|[,;\t|])', lines[last])
        if is_retained[first] and last - first < _MAX_LINES_PER_CELL and opens_cell and closes_cell:
            joined_lines[first] = " ".join(lines[first : last + 1])
            is_retained[first + 1 : last + 1] = False
    if joined_lines:
        lines = lines.scatter(list(joined_lines), list(joined_lines.values())).filter(is_retained)
    return lines, np.flatnonzero(is_retained) + 1
