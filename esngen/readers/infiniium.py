"""Reader for the CSV of Keysight Infiniium oscilloscopes, which has a `Key:,value` line for each setting."""

import re
from pathlib import Path

from esngen.readers.concatenation import concatenate_logs
from esngen.readers.field_grid import FieldGrid, has_csv_signature, parse_setting
from esngen.readers.table import Log
from esngen.readers.waveforms import Waveform, create_waveform_log, describe_missing_samples


def is_infiniium_csv(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, r"XInc:.*\nXOrg:")


def read_infiniium_csv(path: Path, data: bytes) -> Log:
    """Read Y values, a time column and Y values, or XY pairs. Segments of a channel become recordings."""
    grid = FieldGrid(path, data, r'(?i)^[\s"]*XInc:')
    rows = grid.select_rows(grid.find_numeric_line())
    settings: dict[str, list[str]] = {}
    for fields in filter(None, map(grid.get_fields, range(rows[0]))):
        key, _, inline_value = fields[0].partition(":")
        # Of two "Units" lines, the second is that of the Y axis.
        key = re.sub("^y ?units$", "units", key.casefold())
        settings[key] = fields[1:] or [inline_value.strip()]
    channel_count = len(settings["xinc"])
    names, units = (settings.get(key, []) + [""] * channel_count for key in ("", "units"))
    columns = grid.parse_rows(rows, max(channel_count, len(grid.get_fields(rows[0]))))
    if len(columns) == 2 * channel_count:
        axes, channels = columns[::2], columns[1::2]
    else:
        axes, channels = columns[:-channel_count] * channel_count, columns[-channel_count:]
    waveforms = [
        Waveform(
            name or "value", unit, cells, axes[index].values if axes and axes[0].is_number.any() else None
        )
        for index, (name, unit, cells) in enumerate(zip(names, units, channels, strict=False))
    ]
    period, sample_count = (parse_setting(settings.get(key, [""])[0]) for key in ("xinc", "points"))
    diagnostics = grid.diagnostics + describe_missing_samples(len(rows), sample_count)
    is_segmented = bool(names[0]) and len(set(names[:channel_count])) == 1
    segments = [[waveform] for waveform in waveforms] if is_segmented else [waveforms]
    logs = [
        create_waveform_log(path, segment, grid.line_numbers[rows], diagnostics, period)
        for segment in segments
    ]
    return concatenate_logs(logs, [str(index + 1) for index in range(len(logs))])
