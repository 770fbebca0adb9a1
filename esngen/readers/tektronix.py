"""Readers for the two layouts of Tektronix oscilloscope CSV."""

from itertools import pairwise
from pathlib import Path

from esngen.readers.field_grid import FieldGrid, has_csv_signature, parse_setting
from esngen.readers.table import Log
from esngen.readers.waveforms import Waveform, create_waveform_log, describe_missing_samples

_MAX_SETTING_COUNT = 40
_TIME_OFFSET = 3  # a block's fields are a setting's name, value and unit, then the time and the samples


def is_tektronix_with_side_settings(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, r"Record Length,[-+.,\de]+,(Points)?,[-+]?\d.*\nSample Interval,")


def read_tektronix_with_side_settings(path: Path, data: bytes) -> Log:
    """Read blocks of settings beside samples, as the TDS, TBS1000 and DPO7000 series save them."""
    grid = FieldGrid(path, data, r'(?i)^[\s"]*Record Length')
    first_fields, rows = grid.get_fields(grid.header_index), grid.select_rows(grid.header_index)
    columns = grid.parse_rows(rows, len(first_fields))
    starts = [index for index, field in enumerate(first_fields) if field.casefold() == "record length"]
    waveforms, settings = [], dict[str, str]()
    for start, end in pairwise([*starts, len(first_fields)]):
        keys, values = (cells.raw_text.head(_MAX_SETTING_COUNT) for cells in columns[start : start + 2])
        settings = dict(zip(keys.str.to_lowercase(), values, strict=True))
        name, unit = settings.get("source", "value"), settings.get("vertical units", "")
        times, *channels = columns[start + _TIME_OFFSET : end]
        waveforms += [Waveform(name, unit, cells, times.values) for cells in channels]
    period = parse_setting(settings.get("sample interval", ""))
    diagnostics = grid.diagnostics + describe_missing_samples(len(rows), parse_setting(first_fields[1]))
    return create_waveform_log(path, waveforms, grid.line_numbers[rows], diagnostics, period)


def is_tektronix_with_top_settings(_path: Path, data: bytes) -> bool:
    return has_csv_signature(data, r"Sample Interval,.*\n(.*\n){0,40}TIME,(CH|MATH|REF|D)_?\d?\b")


def read_tektronix_with_top_settings(path: Path, data: bytes) -> Log:
    """Read settings above a `TIME,CH1` table, as the DPO, MDO, MSO and TBS2000 series save them."""
    grid = FieldGrid(path, data, r'(?i)^[\s"]*TIME"?[,;\t][\s"]*(CH|MATH|REF|D)_?\d?\b')
    names, rows = grid.get_fields(grid.header_index), grid.select_rows(grid.header_index + 1)
    settings = {
        fields[0].casefold(): [*fields, *[""] * len(names)]
        for fields in map(grid.get_fields, range(grid.header_index))
        if fields
    }
    absent = [""] * len(names)
    units, columns = settings.get("vertical units", absent), grid.parse_rows(rows, len(names))
    waveforms, times = [], None
    for name, unit, cells in zip(names, units, columns, strict=False):
        if name.casefold() == "time":
            times = cells.values
        else:
            waveforms.append(Waveform(name, unit, cells, times))
    period, sample_count = (
        parse_setting(settings.get(key, absent)[1]) for key in ("sample interval", "record length")
    )
    diagnostics = grid.diagnostics + describe_missing_samples(len(rows), sample_count)
    return create_waveform_log(path, waveforms, grid.line_numbers[rows], diagnostics, period, names[0])
