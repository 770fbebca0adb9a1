"""Separation of the sensors that share a label, whose lines would otherwise be read as one signal."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.readers.text.line_templates import TemplateMatches

_SAMPLE_LINE_COUNT = 300
_MAX_REPEAT_COUNT = 8  # of a label in one cycle
_MIN_ALTERNATION_RATIO, _MIN_PAUSE_RATIO = 2, 3
_SOURCE_NAME_PATTERN = re.compile(r"(?i)(.*[ _])?(id|name|addr(ess)?|ch(annel)?|sensor|probe|node|dev(ice)?)")
_STATE_PATTERN = r"(?i)\b(on|off|high|low|open|closed)\b"


def split_by_source(matches: list[TemplateMatches], messages: pl.Series) -> list[TemplateMatches]:
    """Split the lines of a template that several named sensors share in turn.

    The sensor is named by a heading above its lines, such as "Gyroscope:", or by a first field, as in "id=2".
    """
    is_heading = messages.str.contains(r"[^\W\d]").to_numpy(writable=True)
    for match in matches:
        is_heading[match.indices] &= not any(item.has_assignment for item in match.template)
    heading_indices = np.maximum.accumulate(np.where(is_heading, np.arange(len(messages)), 0))
    is_used_heading = np.zeros(len(messages), bool)
    split_matches = []
    for match in matches:
        template, first_cells = match.template, match.cells[0]
        first_name = template[0].split_label()[1]
        if len(template) > 1 and _SOURCE_NAME_PATTERN.fullmatch(first_name) and _find_cycle(first_cells):
            sources, template = f"{first_name} " + first_cells, template[1:]
        else:
            sources = messages.gather(heading_indices[match.indices])
            if is_heading[match.indices[0]] or not _find_cycle(sources):
                split_matches.append(match)
                continue
            is_used_heading[heading_indices[match.indices]] = True
        for source in _find_cycle(sources):
            first_field = replace(template[0], label=f"{source.strip(' -=*:[]')}: {template[0].label}")
            split_matches.append(
                match.select_lines((sources == source).to_numpy(), (first_field, *template[1:]))
            )
    signals = [match for match in split_matches if not is_used_heading[match.indices].any()]
    return sorted(signals, key=lambda match: int(match.indices[0]))


def _find_cycle(values: pl.Series) -> list[str]:
    """Return the two or more distinct values that recur in a fixed order, or none. States are not sensors."""
    sample = values.head(_SAMPLE_LINE_COUNT)
    cycle = sample.filter(sample.is_duplicated()).unique(maintain_order=True)
    period = len(cycle)
    if period < 2 or len(sample) < 3 * period or cycle.str.contains(_STATE_PATTERN).any():
        return []
    return (
        cycle.to_list() if (sample[period:] == sample[:-period]).sum() >= 0.8 * (len(sample) - period) else []
    )


def split_repeated_labels(
    matches: list[TemplateMatches], line_count: int, times: FloatArray | None
) -> list[TemplateMatches]:
    """Split a template that each cycle prints for several unnamed sensors, and number its labels.

    `times` has shape (line_count,) and any unit; it is None if the lines have no timestamps.
    """
    is_unmatched = np.ones(line_count, bool)
    for match in matches:
        is_unmatched[match.indices] = False
    cycle_markers = [np.flatnonzero(is_unmatched), *(match.indices for match in matches)]
    split_matches = []
    for match in matches:
        if not (masks := _group_by_unit(match) or _group_by_position(match, cycle_markers, times)):
            split_matches.append(match)
        for number, mask in enumerate(masks, 1):
            template = tuple(
                replace(item, label=re.sub(r" ?([:=]?)$", rf"_{number}\1", item.label, count=1), unit="")
                if item.label
                else item
                for item in match.template
            )
            split_matches.append(match.select_lines(mask, template))
    return sorted(split_matches, key=lambda match: int(match.indices[0]))


def _group_by_unit(match: TemplateMatches) -> list[BoolArray]:
    """Return a mask of the lines for each unit, if units alternate as in "T: 20 C" and "T: 68 F"."""
    unit_pattern = r"\d (\D+)$"
    units = _find_cycle(match.cells[0].head(_SAMPLE_LINE_COUNT).str.extract(unit_pattern).fill_null(""))
    return [(match.cells[0].str.extract(unit_pattern).fill_null("") == unit).to_numpy() for unit in units]


def _group_by_position(
    match: TemplateMatches, cycle_markers: list[IntArray], times: FloatArray | None
) -> list[BoolArray]:
    """Return a mask of the lines for each position in the cycle, unless they may be one faster signal.

    Each of `cycle_markers` has the indices of other lines, which may occur once per cycle.
    """
    sample = match.indices[:_SAMPLE_LINE_COUNT]
    values = (
        match.cells[0].head(len(sample)).str.extract(r"^[-+]?[\d.]+", 0).cast(float, strict=False).to_numpy()
    )
    # The marker that first occurs last is the most likely to end the cycle.
    for markers in sorted(cycle_markers, key=lambda indices: -indices[:1].sum()):
        counts = np.unique(markers.searchsorted(sample), return_counts=True)[1]
        count = int(np.median(counts))
        if len(counts) < 5 or not 2 <= count <= _MAX_REPEAT_COUNT or np.mean(counts == count) < 0.8:
            continue
        # Different sensors differ more from each other than from their own previous values.
        next_change, own_change = (
            np.median(np.nan_to_num(np.abs(values[lag:] - values[:-lag]))) for lag in (1, count)
        )
        is_burst = False
        if times is not None:
            short_pause, long_pause = np.quantile(
                np.nan_to_num(np.diff(times[sample])), [0.25, 1 - 0.5 / count]
            )
            is_burst = long_pause > _MIN_PAUSE_RATIO * short_pause > 0
        if is_burst or next_change > _MIN_ALTERNATION_RATIO * own_change:
            cycles = markers.searchsorted(match.indices)
            positions = np.arange(len(cycles)) - cycles.searchsorted(cycles)
            positions[cycles == cycles[0]] += max(0, count - counts[0])  # the capture started inside a cycle
            return [positions % count == position for position in range(count)]
    return []
