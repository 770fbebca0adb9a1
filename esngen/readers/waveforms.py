"""Conversion of an instrument's channels to a `Log`."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.common.text import quote
from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.signal_alignment import align_samples, gather_cells
from esngen.readers.table import Log, create_columns, normalize_name

_SYMBOL_BY_UNIT_NAME = {"volt": "V", "amp": "A", "ampere": "A", "watt": "W", "second": "s", "unknown": ""}


class Waveform(NamedTuple):
    """One channel. `times` has one value per cell, in seconds, or is None if the file has no time column."""

    name: str
    unit: str
    cells: ParsedColumn
    times: FloatArray | None


def create_waveform_log(
    path: Path,
    waveforms: list[Waveform],
    line_numbers: IntArray,
    diagnostics: list[str],
    period: float | None,
    time_name: str = "time",
) -> Log:
    """Create a log with one time column, named `time_name`, if the waveforms have times.

    `period`, in seconds, is the header's. It becomes the sample rate unless the times contradict it.
    """
    waveforms = [waveform for waveform in waveforms if (waveform.cells.raw_text != "").any()]
    if not any(waveform.cells.is_number.any() for waveform in waveforms):
        raise InputError(f"{path} has no rows of numbers")
    all_times = [waveform.times for waveform in waveforms if waveform.times is not None]
    if not all(np.array_equal(times, all_times[0], equal_nan=True) for times in all_times):
        waveforms, line_numbers = _align_waveforms(path, waveforms, line_numbers)
        diagnostics.append("the channels have different time axes; each sample is in the nearest row")
    if (times := waveforms[0].times) is not None:
        waveforms = [Waveform(time_name, "s", to_cells(times), times), *waveforms]
    columns = create_columns(
        [normalize_name(waveform.name) for waveform in waveforms],
        [waveform.cells for waveform in waveforms],
        diagnostics,
        [_to_unit_symbol(waveform.unit) for waveform in waveforms],
    )
    columns[0] = replace(columns[0], is_time=times is not None)
    sample_rate = 1 / period if period and is_sample_period(period, times) else None
    return Log(path, columns, line_numbers, diagnostics, sample_rate=sample_rate)


def to_cells(values: FloatArray | IntArray) -> ParsedColumn:
    return ParsedColumn.from_typed(pl.Series(values, nan_to_null=True))


def is_sample_period(period: float, times: FloatArray | None) -> bool:
    """Whether `period` is valid and agrees with `times`, which may be rounded so much that they repeat."""
    if not 1e-18 < period < 1e18:
        return False
    if times is None or len(times) < 2:
        return True
    steps = np.diff(times)
    tolerance = period / 2 if steps.min() else steps.max() or np.inf
    return bool(np.abs(times - times[0] - period * np.arange(len(times))).max() <= tolerance)


def describe_missing_samples(row_count: int, declared_count: float | None) -> list[str]:
    """Return a diagnostic if the file has fewer rows than its header declares."""
    if declared_count is None or row_count >= declared_count:
        return []
    return [f"the file is truncated: it has {row_count} of the {declared_count:.0f} samples in its header"]


def _to_unit_symbol(unit: str) -> str:
    return _SYMBOL_BY_UNIT_NAME.get(unit.casefold().removesuffix("s"), normalize_name(unit))


def _align_waveforms(
    path: Path, waveforms: list[Waveform], line_numbers: IntArray
) -> tuple[list[Waveform], IntArray]:
    all_rows, all_times = [], []
    for name, _, cells, times in waveforms:
        assert times is not None
        rows = np.flatnonzero(np.isfinite(times) & (cells.raw_text != "").to_numpy())
        if not len(rows) or (np.diff(times[rows]) < 0).any():
            raise InputError(
                f"{path}: channel {quote(name)} has its own time axis, which does not increase; "
                "save each recording as a separate file"
            )
        unique_times, first_indices = np.unique(times[rows], return_index=True)
        all_rows.append(rows[first_indices])
        all_times.append(unique_times)
    row_times, all_indices = align_samples(path, all_times)
    source_rows = [np.r_[rows, -1][indices] for rows, indices in zip(all_rows, all_indices, strict=True)]
    aligned_waveforms = [
        waveform._replace(cells=gather_cells(waveform.cells, rows), times=row_times)
        for waveform, rows in zip(waveforms, source_rows, strict=True)
    ]
    return aligned_waveforms, line_numbers[np.max(source_rows, axis=0)]
