"""Reader for oscilloscope CSV with a row of channel names and a row of units: Rigol, Keysight InfiniiVision.

X,CH1,Start,Increment,      CH1V,t0 = -2e-3, tInc = 2e-6,      X(CH1),CH1,X(CH2),CH2      x-axis,1,2
Sequence,Volt,-2e-3,2e-6                                       Second,Volt,Second,Volt    second,Volt,Volt
"""

import re
from dataclasses import replace
from pathlib import Path

from esngen.readers.field_grid import FieldGrid, has_csv_signature, parse_setting
from esngen.readers.table import Log
from esngen.readers.waveforms import Waveform, create_waveform_log

_SIGNATURE = (
    r"(.*,)?(CH ?\d|MATH|D\d).*,(Start,Increment\b|t0 ?=.*,tInc ?=)"
    r"|(X|Source|Time|X\(CH\d\)|),(X\()?(CH ?\d|MATH).*\nSecond,"
    r"|X,CH ?\d ?\(V\)|x-axis,(\d\b|.*\nsecond,)"
)
_HEADER_PATTERN = r'(?i)^[\s"]*x-axis\b|[,;\t][\s"]*(X\()?(CH ?\d|MATH|Increment|tInc)'
_TIME_NAME_PATTERN = r"(?i)x|x-axis|source|time ?(\(s\))?|"
_UNIT_SUFFIX_PATTERN = r"CH ?\d ?\(?([VAW])\)?"


def is_channel_csv(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, _SIGNATURE)


def read_channel_csv(path: Path, data: bytes) -> Log:
    """Read the channels with their units, and the period from the header or the time column."""
    grid = FieldGrid(path, data, _HEADER_PATTERN)
    start_index, names = grid.find_numeric_line(), grid.get_fields(grid.header_index)
    header_rows = filter(None, map(grid.get_fields, range(grid.header_index + 1, start_index)))
    units = [*next(header_rows, []), *[""] * len(names)]
    channel_count, period = len(names), None
    for index, name in enumerate(names):
        key, _, inline_value = name.casefold().replace(" ", "").partition("=")
        if key == "start" or (key == "t0" and inline_value):
            channel_count = index
        elif key in ("increment", "tinc"):
            period = parse_setting(inline_value or units[index])
    rows = grid.select_rows(start_index)
    columns = grid.parse_rows(rows, len(names))[:channel_count]
    has_counter = bool(period) and names[0].casefold() == "x" and units[0].casefold() != "second"
    waveforms, times = [], None
    for index, (name, unit, cells) in enumerate(zip(names, units, columns, strict=False)):
        is_first_axis = index == 0 and re.fullmatch(_TIME_NAME_PATTERN, name) and unit.casefold() != "hertz"
        if not has_counter and (is_first_axis or unit.casefold() == "second"):
            times = cells.values
        else:
            suffix = re.fullmatch(_UNIT_SUFFIX_PATTERN, name)
            waveforms.append(Waveform(name, suffix[1] if suffix else unit, cells, times))
    log = create_waveform_log(
        path, waveforms, grid.line_numbers[rows], grid.diagnostics, period, names[0] or "time"
    )
    if has_counter:
        log.columns[0] = replace(log.columns[0], is_time=True, unit="")
    return log
