"""Conversion of labeled lines, such as "u:1,y:2" or one "name: value" per line, to a column per signal."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.common.text import quote
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.datetime_parser import parse_datetimes
from esngen.readers.log_limits import check_shape
from esngen.readers.table import Log, create_columns
from esngen.readers.text.dialect import describe_cell_formats, detect_cell_formats, is_comment
from esngen.readers.text.header_detection import TIME_NAME_PATTERN, UNIT_PATTERN
from esngen.readers.text.line_prefix import detect_line_prefix
from esngen.readers.text.line_templates import (
    Template,
    TemplateMatches,
    build_line_pattern,
    infer_templates,
    name_fields,
)
from esngen.readers.text.shared_labels import split_by_source, split_repeated_labels
from esngen.readers.text.skipped_lines import SkippedLines
from esngen.readers.text.truncation import REFERENCE_ROW_COUNT, is_end_truncated

_SAMPLE_BLOCK_COUNT, _SAMPLE_BLOCK_LENGTH = 3, 300
_MAX_SAMPLE_CHARACTER_COUNT = 200_000
_MAX_BURST_LINE_COUNT = 10
_LABEL_PATTERN = (
    r"""[^\W\d]\w*(?:[\[(#]\d+)?[\])"']?\s*[:=]|[^\W\d]\w*[\])]? +[-+#.]?\d|^[^\W\d][^,;\t]*[,;\t][^,;\t]+$"""
)
_DECIMAL_COMMA_PATTERN = r"(\d),(\d)"


def read_labeled_lines(path: Path, lines: pl.Series, line_numbers: IntArray) -> Log | None:
    """Read a log whose values are named in each line. Return None if `lines` are a table instead."""
    sample_indices = _select_sample(lines)
    sample = lines.gather(sample_indices)
    prefix = detect_line_prefix(sample)
    if prefix:
        sample = prefix.split_lines(sample)[1]
    has_label = sample.str.replace_all(r"\dT\d\d:", "").str.contains(_LABEL_PATTERN)
    if 4 * has_label.sum() <= sample.str.contains(r"\d").sum():
        return None
    if not (templates := infer_templates(sample.to_list())):
        return None
    timestamps, messages = prefix.split_lines(lines) if prefix else (None, lines)
    messages = messages.set(is_comment(messages), "")
    matches = _match_templates(messages, templates)
    if not matches or _has_table_header(messages, matches):
        return None
    if _has_decimal_commas(path, messages, line_numbers, matches):
        messages = messages.str.replace_all(_DECIMAL_COMMA_PATTERN, "${1}.${2}")
        matches = _match_templates(messages, infer_templates(messages.gather(sample_indices).to_list()))
    if not matches:
        return None

    times = None if timestamps is None else _parse_times(timestamps)
    matches = split_repeated_labels(split_by_source(matches, messages), len(messages), times)
    names = name_fields([match.template for match in matches])
    row_by_line = _assign_rows(matches, names, messages, times)
    truncated_lines = _find_truncated_lines(matches, row_by_line)
    row_by_line[truncated_lines] = -1
    used_lines = np.flatnonzero(row_by_line >= 0)
    row_by_line[used_lines] -= row_by_line[used_lines[0]]
    first_lines = used_lines[np.diff(row_by_line[used_lines], prepend=-1) > 0]
    is_single_signal = len(templates) == 1 and (prefix or len(templates[0]) > 1)
    if not is_single_signal and not _is_cyclic(matches, len(first_lines)):
        return None
    check_shape(path, len(first_lines), len({name for line_names in names for name in line_names}))

    is_other = (row_by_line < 0) & lines.str.contains(r"\S").to_numpy()
    is_other[truncated_lines] = False
    preamble, text = np.split(np.flatnonzero(is_other), [is_other[: used_lines[0]].sum()])
    skipped_lines = SkippedLines(preamble, text, truncated_lines, ragged=text[:0], blank=text[:0])
    skipped_lines.check_coverage(path, lines, line_numbers, used_lines, has_names=len(first_lines) > 1)

    cells_by_name, units_by_name = _collect_cells(matches, names, row_by_line)
    samples = [cells.drop_nulls().head(_SAMPLE_BLOCK_LENGTH).to_list() for cells in cells_by_name.values()]
    units, hexadecimal_columns = detect_cell_formats(samples)
    units = tuple(units_by_name[name] or unit for name, unit in zip(cells_by_name, units, strict=True))
    parsed_columns = [
        ParsedColumn.from_text(cells, ".", units[index], index in hexadecimal_columns)
        for index, cells in enumerate(cells_by_name.values())
    ]
    column_names = list(cells_by_name)
    if prefix and timestamps is not None:
        column_names.insert(0, "timestamp" if "time" in map(str.casefold, column_names) else "time")
        parsed_columns.insert(0, ParsedColumn.from_text(timestamps.gather(first_lines), ".", ""))
        units, hexadecimal_columns = ("", *units), tuple(index + 1 for index in hexadecimal_columns)
    diagnostics = [
        *skipped_lines.describe_lines(lines, line_numbers),
        *describe_cell_formats(units, hexadecimal_columns),
    ]
    if slow_names := [name for name, cells in cells_by_name.items() if cells.null_count() > 0.4 * len(cells)]:
        diagnostics.append(
            f"{quote(slow_names[0])} is absent from many rows, because each repeat of another label "
            "starts a row; if several sensors share that label, give each its own"
        )
    columns = create_columns(column_names, parsed_columns, diagnostics, units)
    if prefix:
        columns[0] = replace(columns[0], unit=prefix.unit)
    return Log(path, columns, line_numbers[first_lines], diagnostics)


def _select_sample(lines: pl.Series) -> IntArray:
    """Return the indices of a few blocks of lines, without comments. Blocks preserve the order of labels."""
    starts = np.linspace(0, max(0, len(lines) - _SAMPLE_BLOCK_LENGTH), _SAMPLE_BLOCK_COUNT).astype(np.int64)
    indices = np.unique(starts[:, None] + np.arange(min(len(lines), _SAMPLE_BLOCK_LENGTH)))
    sample = lines.gather(indices)
    is_selected = ~is_comment(sample) & (
        sample.str.len_bytes().cum_sum().shift(1, fill_value=0) < _MAX_SAMPLE_CHARACTER_COUNT
    )
    return np.compress(is_selected.to_numpy(), indices)


def _parse_times(timestamps: pl.Series) -> FloatArray:
    """Return the time of each line in any unit, or NaN where its timestamp is null."""
    text, times = timestamps.drop_nulls(), np.full(len(timestamps), np.nan)
    seconds = parse_datetimes(text)
    times[timestamps.is_not_null().to_numpy()] = (
        ParsedColumn.from_text(text, ".", "").values if seconds is None else seconds
    )
    return times


def _match_templates(messages: pl.Series, templates: list[Template]) -> list[TemplateMatches]:
    """Assign each line to the longest template that it fits. The result is ordered by first line."""
    matches = []
    is_available = np.ones(len(messages), bool)
    patterns = {template: build_line_pattern(template) for template in templates}
    for template in sorted(templates, key=lambda item: (-len(item), -len(patterns[item]))):
        # Without `strict`, a pattern that is too large to compile matches nothing.
        is_match = messages.str.contains(patterns[template], strict=False).fill_null(False)
        indices = np.flatnonzero(is_available & is_match.to_numpy())
        if len(indices):
            is_available[indices] = False
            groups = messages.gather(indices).str.extract_groups(patterns[template]).struct.unnest()
            matches.append(
                TemplateMatches(template, indices, [cells.str.strip_chars_end(".!") for cells in groups])
            )
    if not matches:
        return []
    # Lines that occur only in one or two short bursts, as at start-up, are messages.
    fastest = max(matches, key=lambda match: len(match.indices)).indices
    min_burst_count = min(3, len(fastest) - 1)
    signals = [
        match
        for match in matches
        if len(match.indices) > min(len(fastest) / 2, _MAX_BURST_LINE_COUNT)
        or np.count_nonzero(np.diff(fastest.searchsorted(match.indices), prepend=-1)) >= min_burst_count
    ]
    return sorted(signals, key=lambda match: int(match.indices[0]))


def _has_table_header(messages: pl.Series, matches: list[TemplateMatches]) -> bool:
    """Detect a line of names above rows such as "0,mode=1,3.5" or "walk 1.5", which are then a table."""
    template, first_index = matches[0].template, int(matches[0].indices[0])
    has_assignment = any(item.has_assignment for item in template)
    is_self_describing = all(item.label for item in template) and (has_assignment or len(template) > 1)
    if first_index == 0 or (is_self_describing and has_assignment):
        return False
    header, row = messages[first_index - 1], messages[first_index]
    if re.search(r"\b\d|[.!:]\s*$", header):
        return False
    has_same_delimiters = any(header.count(delimiter) == row.count(delimiter) > 0 for delimiter in ",;\t")
    word_count = len(header.split()) - len(row.split())
    return has_same_delimiters or (not has_assignment and len(matches) == 1 and word_count in (0, 1))


def _has_decimal_commas(
    path: Path, messages: pl.Series, line_numbers: IntArray, matches: list[TemplateMatches]
) -> bool:
    """Decide whether "x: 21,5" is one number or two. Raise `InputError` if nothing in the sample does."""
    indices = np.concatenate([match.indices[:_SAMPLE_BLOCK_LENGTH] for match in matches])
    sample = messages.gather(indices)
    has_pair = sample.str.contains(_DECIMAL_COMMA_PATTERN)
    if not has_pair.any() or sample.str.contains(r"\d\.\d|\d,\d+,\d|\d,-\d|[(\[]-?\d+,\d|0x").any():
        return False
    suffixes = sample.str.extract(r"\d,\d+ ?([^\s\d,;|]+)").drop_nulls()
    if sample.str.contains(r"\d,0\d").any() or any(map(UNIT_PATTERN.fullmatch, suffixes)):
        return True
    index = int(indices[has_pair.arg_true()[0]])
    raise InputError(
        f"{path}, line {line_numbers[index]}: a comma in {quote(messages[index])} may be a decimal mark or "
        "separate two values; write decimal points, or a space after each comma between values"
    )


def _assign_rows(
    matches: list[TemplateMatches], names: list[list[str]], messages: pl.Series, times: FloatArray | None
) -> IntArray:
    """Return the row of each line, or -1. A row is one pass through the cycle of templates.

    Templates with a common signal are alternatives for one slot of the cycle. A slot that occurs in at most
    half of the cycles may be printed at any point, so it starts a row only where it repeats.
    """
    slot_by_line = np.full(len(messages), -1)
    signals = [{name for name in line if name and not TIME_NAME_PATTERN.fullmatch(name)} for line in names]
    slots: list[int] = []
    for index, match in enumerate(matches):
        slots.append(next((slots[other] for other in range(index) if signals[other] & signals[index]), index))
        slot_by_line[match.indices] = slots[-1]
    counts = np.bincount(slot_by_line[slot_by_line >= 0])
    regular_slots = np.flatnonzero(2 * counts > counts.max())
    regular_lines = np.flatnonzero(np.isin(slot_by_line, regular_slots))
    sequence = slot_by_line[regular_lines]
    ranks = np.zeros(len(counts))
    if len(regular_slots) > 1:
        head = regular_lines[: _SAMPLE_BLOCK_LENGTH * len(regular_slots)]
        first_slot = _find_first_slot(sequence[: len(head)], head, messages, times)
        positions = np.arange(len(head))
        offsets = positions - np.maximum.accumulate(
            np.where(sequence[: len(head)] == first_slot, positions, 0)
        )
        for slot in np.unique(sequence[: len(head)]):
            ranks[slot] = np.quantile(offsets[sequence[: len(head)] == slot], 0.75, method="higher")
    is_row_start = np.zeros(len(messages), bool)
    is_row_start[regular_lines] = np.diff(ranks[sequence], prepend=np.inf) <= 0
    cycles = np.cumsum(is_row_start)
    for slot in np.setdiff1d(slots, regular_slots):
        slot_lines = np.flatnonzero(slot_by_line == slot)
        is_row_start[slot_lines] = np.diff(cycles[slot_lines], prepend=0) == 0
    return np.where(slot_by_line >= 0, np.cumsum(is_row_start) - 1, -1)


def _find_first_slot(
    sequence: IntArray, line_indices: IntArray, messages: pl.Series, times: FloatArray | None
) -> int:
    """A capture may start inside a cycle. Its true start follows the longest pause, or a separator line."""
    is_separator = messages.head(int(line_indices[-1]) + 1).str.contains(r"^\W*$").to_numpy()
    pauses = np.nan_to_num(np.diff((np.cumsum(is_separator) if times is None else times)[line_indices]))
    medians = {int(slot): float(np.median(pauses[sequence[1:] == slot])) for slot in np.unique(sequence[1:])}
    slot = max(medians, key=medians.__getitem__)
    return slot if medians[slot] > 1.5 * medians.get(int(sequence[0]), 0) else int(sequence[0])


def _find_truncated_lines(matches: list[TemplateMatches], row_by_line: IntArray) -> IntArray:
    """Return the lines of a first or last row that is incomplete, or ends in a cut number."""
    last_row = int(row_by_line.max())
    if last_row < 2:
        return np.empty(0, np.int64)
    truncated_rows = set()
    for match in matches:
        rows = row_by_line[match.indices]
        if len(rows) >= max(last_row - 1, 0.9 * last_row):
            truncated_rows |= {0, last_row} - {int(rows[0]), int(rows[-1])}
        *previous_cells, last_cell = match.cells[-1].tail(REFERENCE_ROW_COUNT)
        if match.indices[-1] == len(row_by_line) - 1 and is_end_truncated(last_cell, previous_cells):
            truncated_rows.add(last_row)
    return np.flatnonzero(np.isin(row_by_line, list(truncated_rows)))


def _is_cyclic(matches: list[TemplateMatches], row_count: int) -> bool:
    """Runs of "walk 1.5" and then of "run 2.5" are a table with a label column, not two signals."""
    if any(item.has_assignment for match in matches for item in match.template):
        return True
    return sum(len(match.indices) >= 0.8 * row_count for match in matches) > 1


def _collect_cells(
    matches: list[TemplateMatches], names: list[list[str]], row_by_line: IntArray
) -> tuple[dict[str, pl.Series], dict[str, str]]:
    """Return the cells of each signal, one per row and null where it is absent, and its unit."""
    row_count = int(row_by_line.max()) + 1
    cells_by_name: dict[str, pl.Series] = {}
    units_by_name: dict[str, str] = {}
    for match, line_names in zip(matches, names, strict=True):
        sources = np.full(row_count + 1, len(match.indices))  # the last element receives the unused lines
        sources[row_by_line[match.indices]] = np.arange(len(match.indices))
        for item, name, cells in zip(match.template, line_names, match.cells, strict=True):
            column = cells.extend_constant(None, 1).gather(sources[:-1])
            cells_by_name[name] = cells_by_name[name].fill_null(column) if name in cells_by_name else column
            units_by_name[name] = units_by_name.get(name) or item.unit
    return cells_by_name, units_by_name
