"""Reader for LabVIEW measurement text files (.lvm).

After the file header come segments. Each has settings, a row of names that starts with X_Value, and rows.
"""

import re
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.readers.field_grid import FieldGrid, has_csv_signature, parse_setting
from esngen.readers.table import Log
from esngen.readers.waveforms import Waveform, create_waveform_log, is_sample_period, to_cells

_AXIS_NAME = "X_Value"
_ROW_PATTERN = r'(?i)^[\s",;]*[-+]?(\.?\d|nan\b|inf\b)'
_SETTING_PATTERN = r'^"?(Samples|Date|Time|Y_Unit_Label|X_Dimension|X0|Delta_X|X_Value)\b'
_MAX_CONTINUOUS_STEP_COUNT = 10  # a segment that starts later than this is a new recording

_Settings = dict[str, list[str]]


def is_lvm(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, r"LabVIEW Measurement,*\n(Writer|Reader)_Version")


def read_lvm(path: Path, data: bytes) -> Log:
    """Read every segment, with one, one per channel or no X column."""
    grid = FieldGrid(path, data, r'^"?(Writer|Reader)_Version')
    is_special = np.cumsum(grid.match_lines(r"\*Start_Special")) > np.cumsum(
        grid.match_lines(r"\*End_Special")
    )
    header_indices, segments = _parse_segment_headers(
        grid, np.flatnonzero(grid.match_lines(_SETTING_PATTERN) & ~is_special)
    )
    rows = grid.select_rows(header_indices[0], grid.match_lines(_ROW_PATTERN) & ~is_special)
    bounds = np.r_[np.searchsorted(rows, header_indices), len(rows)]
    names = segments[0][_AXIS_NAME]
    columns = grid.parse_rows(rows, len(names), allow_extra=True)  # a comment may contain the delimiter

    waveforms: list[Waveform] = []
    axis, sequence, period = columns[0], np.ones(len(rows), np.int64), None
    is_time_domain = _get_setting(segments[0], "X_Dimension", 1) in ("Time", "")
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if name == _AXIS_NAME:
            axis = cells
            continue
        if name == "Comment" and waveforms:
            waveforms.append(Waveform(name, "", cells, waveforms[0].times))
        elif cells.is_number.any():
            times, channel_sequence = _compute_times(axis.values, segments, bounds, index)
            if not waveforms:
                sequence, period = channel_sequence, _get_period(segments[0], index)
            unit = _get_setting(segments[0], "Y_Unit_Label", index)
            waveforms.append(Waveform(_unescape(name), _unescape(unit), cells, times))

    all_times = [waveform.times for waveform in waveforms]
    is_uniform = bool(period) and all(is_sample_period(period or 0, times) for times in all_times)
    has_all_times = all(times is not None for times in all_times)
    if not (is_time_domain and has_all_times) or (is_uniform and not columns[0].is_number.any()):
        waveforms = [waveform._replace(times=None) for waveform in waveforms]
    if not is_time_domain:
        waveforms, period = [Waveform(_AXIS_NAME, "", columns[0], None), *waveforms], None
    if sequence[-1] > 1:
        waveforms.append(Waveform("sequence", "", to_cells(sequence), waveforms[0].times))
    return create_waveform_log(path, waveforms, grid.line_numbers[rows], grid.diagnostics, period, _AXIS_NAME)


def _parse_segment_headers(grid: FieldGrid, setting_indices: IntArray) -> tuple[list[int], list[_Settings]]:
    """Return the index of each row of names, and the fields of the settings that apply to it, by key."""
    header_indices, segments, settings = [], list[_Settings](), _Settings()
    for index in setting_indices.tolist():
        fields = grid.get_fields(index)
        settings[fields[0]] = fields
        if fields[0] != _AXIS_NAME or index == len(grid.lines) - 1:
            continue
        if segments and fields != segments[0][_AXIS_NAME]:
            raise InputError(
                f"{grid.path}, line {grid.line_numbers[index]}: the channels change; "
                "save each set of channels as a separate file"
            )
        header_indices.append(index)
        segments.append(dict(settings))
    if not segments:
        raise ValueError(f"it has no row of names that starts with {_AXIS_NAME}")
    return header_indices, segments


def _compute_times(
    x_values: FloatArray, segments: list[_Settings], bounds: IntArray, index: int
) -> tuple[FloatArray | None, IntArray]:
    """Return the time in seconds, if known, and the 1-based recording of each row of column `index`.

    Where X restarts with a segment, the dates and times of the segments give the offset.
    """
    times, is_start, has_x_column = (
        x_values.copy(),
        np.zeros(len(x_values), bool),
        np.isfinite(x_values).any(),
    )
    previous_start, previous_clock = 0, None
    for settings, (start, end) in zip(segments, pairwise(bounds), strict=True):
        if start == end:
            continue
        step, clock = _get_period(settings, index) or np.nan, _parse_start_time(settings, index)
        if not has_x_column:
            origin = parse_setting(_get_setting(settings, "X0", index)) or 0.0
            times[start:end] = origin + np.r_[0, step * np.arange(1, end - start)]
        if start and times[start] <= times[start - 1] and clock and previous_clock:
            start_time = times[previous_start] + (clock - previous_clock).total_seconds()
            if abs(start_time - times[start - 1] - step) <= step:  # jitter of the computer's clock
                start_time = times[start - 1] + step
            if start_time > times[start - 1]:
                times[start:end] += start_time - times[start]
        if start - previous_start > 1:
            jump = times[start] - times[start - 1]
            is_start[start] = jump <= 0 or jump > _MAX_CONTINUOUS_STEP_COUNT * step
        previous_start, previous_clock = start, clock
    is_known = has_x_column or (np.isfinite(times).all() and np.ptp(times) > 0)
    return times if is_known else None, np.cumsum(is_start) + 1


def _get_setting(settings: _Settings, key: str, index: int) -> str:
    return next(iter(settings.get(key, [])[index:]), "")


def _get_period(settings: _Settings, index: int) -> float | None:
    """LabVIEW writes a Delta_X of 1 for single values, which have no period."""
    period = parse_setting(_get_setting(settings, "Delta_X", index))
    return None if period == 1 and _get_setting(settings, "Samples", index) == "1" else period


def _parse_start_time(settings: _Settings, index: int) -> datetime | None:
    with suppress(ValueError):
        date, time = (_get_setting(settings, key, index) for key in ("Date", "Time"))
        return datetime.fromisoformat(f"{date.replace('/', '-')} {time}").replace(tzinfo=None)
    return None


def _unescape(text: str) -> str:
    """Decode a backslash and two hexadecimal digits, which stand for a delimiter or a newline."""
    return re.sub(r"\\(2C|09|0A|0D|5C)", lambda match: chr(int(match[1], 16)), text)
