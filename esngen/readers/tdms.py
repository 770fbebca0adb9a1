"""Reader for LabVIEW's binary TDMS files."""

import io
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from esngen.readers.cell_parser import ParsedColumn
from esngen.readers.column_names import TIME, is_name_of
from esngen.readers.concatenation import concatenate_logs
from esngen.readers.log_limits import check_limit, check_shape
from esngen.readers.nested_data import Field, create_log_from_tree
from esngen.readers.table import Log
from esngen.readers.typed_columns import to_series
from esngen.readers.waveforms import Waveform, create_waveform_log


def read_tdms(path: Path, data: bytes) -> Log:
    """Read the scaled channels. Groups with the same channels are recordings, unless they start together."""
    from nptdms import TdmsFile
    from nptdms.log import log_manager

    log_manager.set_level(logging.ERROR)  # it prints its warnings to standard error
    lengths = [
        len(channel)
        for group in TdmsFile.read_metadata(io.BytesIO(data)).groups()
        for channel in group.channels()
    ]
    check_limit(path, "rows", max(lengths, default=0))
    check_limit(path, "cells", sum(lengths))
    file = TdmsFile.read(io.BytesIO(data))
    diagnostics = []
    if is_truncated := file.file_status.incomplete_final_segment:
        diagnostics.append("the file is truncated; its last segment is incomplete")
    groups = {
        group.name: channels
        for group in file.groups()
        if (channels := [channel for channel in group.channels() if len(channel) > 1])
    }
    if not groups:
        raise ValueError("it is truncated" if is_truncated else "it has no channel with samples")
    all_channels = [channel for channels in groups.values() for channel in channels]
    layouts = {tuple(channel.name for channel in channels) for channels in groups.values()}
    start_times = [_get_start_time(channels[0]) for channels in groups.values()]
    is_simultaneous = start_times[0] is not None and len(set(start_times)) == 1
    if len(layouts) > 1 or is_simultaneous:
        groups = {"": all_channels}
    has_one_period = len({_get_period(channel) for channel in all_channels}) == 1
    logs = [
        _read_channels(path, channels, diagnostics, has_one_period, is_truncated)
        for channels in groups.values()
    ]
    return concatenate_logs(logs, list(groups))


def _read_channels(
    path: Path, channels: list[Any], diagnostics: list[str], has_one_period: bool, is_truncated: bool
) -> Log:
    name_counts, row_count = Counter(channel.name for channel in channels), max(map(len, channels))
    fields = [
        Field(
            (),
            to_series("", channel[:]) if channel.dtype != object else to_series("", channel[:].astype(str)),
            str(channel.properties.get("unit_string", "")),
        )
        for channel in channels
    ]
    longest_channel = max(channels, key=len)
    # A channel without timing shares that of the longest, if it has as many samples.
    clocks = [
        longest_channel if not _get_period(channel) and len(channel) == row_count else channel
        for channel in channels
    ]
    if not all(map(_get_period, clocks)) or any(is_name_of(TIME, name) for name in name_counts):
        tree: dict[str, dict[str, Field]] = {}
        for channel, field in zip(channels, fields, strict=True):
            if is_truncated or len(channel) == row_count - 1:  # the writer stopped between two channels
                field = field._replace(series=field.series.extend_constant(None, row_count - len(channel)))
            group_name = channel.group_name if max(name_counts.values()) > 1 else ""
            tree.setdefault(group_name, {})[channel.name] = field
        log = create_log_from_tree(path, tree, diagnostics)
        has_clock = _get_period(longest_channel) and not any(is_name_of(TIME, name) for name in name_counts)
        return replace(log, sample_rate=1 / _get_period(longest_channel)) if has_clock else log

    check_shape(path, row_count, len(channels))
    start_times = [_get_start_time(clock) for clock in clocks]
    waveforms = []
    for channel, field, clock, start_time in zip(channels, fields, clocks, start_times, strict=True):
        offset = float(clock.properties.get("wf_start_offset", 0))
        if start_time is not None and start_times[0] is not None:
            offset += (start_time - start_times[0]) / np.timedelta64(1, "s")
        name = f"{channel.group_name}.{channel.name}" if name_counts[channel.name] > 1 else channel.name
        times = offset + _get_period(clock) * np.arange(len(channel))
        waveforms.append(Waveform(name, field.unit, ParsedColumn.from_typed(field.series), times))
    period = _get_period(longest_channel) if has_one_period else None
    return create_waveform_log(path, waveforms, np.arange(1, row_count + 1), diagnostics, period)


def _get_period(channel: Any) -> float:
    """Return the period in seconds, or 0 if the channel is not a waveform."""
    period = float(channel.properties.get("wf_increment", 0))
    return period if 1e-18 < period < 1e18 else 0.0


def _get_start_time(channel: Any) -> Any:
    """Return the `datetime64` of the first sample, or None. LabVIEW writes its epoch, 1904, for "unset"."""
    start_time = channel.properties.get("wf_start_time")
    return (
        start_time if isinstance(start_time, np.datetime64) and start_time > np.datetime64("1905") else None
    )
