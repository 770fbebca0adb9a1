"""Accumulation of the selected columns of several logs into one `Recordings`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.data.column_lookup import find_column, find_columns, format_column_list, select_column
from esngen.data.glitches import InputRanges, remove_glitches
from esngen.data.recordings import Recordings, count_missing
from esngen.data.segmentation import SegmentedLog
from esngen.data.step_alignment import AlignedLog, StepAligner
from esngen.data.timeline import Timeline
from esngen.data.units import find_comparable_units, find_prefix_exponent, get_stated_unit, is_same_quantity
from esngen.model.channel import Channel
from esngen.model.data_terms import DataTerms
from esngen.model.model import Model
from esngen.readers.dispatch import read_valid_log
from esngen.readers.table import Column, Log


class _ColumnSelection(NamedTuple):
    path: Path
    inputs: list[Column]
    targets: list[Column]


class _Signal(NamedTuple):
    """The name and unit to which a column of every log is converted. `owner` is their source."""

    name: str
    unit: str | None
    owner: str


class RecordingsBuilder:
    """Collects recordings from logs, at one period and in one set of units.

    Args:
        model: The model that will run on the logs, or from which training starts. Its terms apply.
        is_training: Whether to remove outliers, and to take from the logs any terms that `model` lacks.
        sequence, missing, time, resample, input_ranges: As for `load_training`.

    Attributes:
        diagnostics: Messages for the user.
        labels: After `build_recordings`, the labels of each recording's steps, if the logs have any.
    """

    def __init__(
        self,
        model: Model | None,
        *,
        is_training: bool,
        sequence: str | None,
        missing: float | None,
        time: str | None,
        resample: str | None,
        input_ranges: InputRanges | None = None,
    ) -> None:
        self.diagnostics: list[str] = []
        self.labels: list[NDArray[np.str_]] = []
        self._model, self._is_training, self._input_ranges = model, is_training, input_ranges
        self._sequence, self._time, self._resample = sequence, time, resample
        terms = model.data_terms if model else DataTerms()
        markers = [
            *terms.missing_markers,
            *([missing] if missing is not None and math.isfinite(missing) else []),
        ]
        self._terms = replace(
            terms, missing_markers=tuple(dict.fromkeys(markers)), resample=resample or terms.resample
        )
        self._first_selection: _ColumnSelection | None = None
        self._input_signals: list[_Signal] = []
        self._target_signals: list[_Signal] = []
        # One item for each log, with its rows in time order.
        self._timelines: list[Timeline] = []
        self._inputs: list[FloatArray] = []
        self._targets: list[FloatArray] = []
        self._row_labels: list[NDArray[np.str_]] = []

    def read_log(self, path: Path, label: str | None = None) -> Log:
        """Read `path`, with the model's missing-value markers and the user's. `label` selects a column."""
        reserved_names = [label, self._sequence or self._terms.sequence_column]
        return read_valid_log(path, self._terms.missing_markers, reserved_names)

    def segment_log(self, log: Log, signal_columns: Sequence[Column]) -> SegmentedLog:
        """Split `log` by the user's time and sequence columns, or else by the model's if `log` has them."""
        time, sequence = self._time, self._sequence
        if time is not None:
            name = "none" if time.casefold() == "none" else select_column(log, time, "--time").name
            self._terms = replace(self._terms, time_column=name)
        elif (stored := self._terms.time_column) == "none":
            time = stored if self._resample is None else None
        elif stored and find_column(log, stored):
            time = stored
        if sequence is not None:
            self._terms = replace(
                self._terms, sequence_column=select_column(log, sequence, "--sequence").name
            )
        elif (stored := self._terms.sequence_column) and find_column(log, stored):
            sequence = stored
        return SegmentedLog(log, self.diagnostics, sequence, time, signal_columns, self._resample is not None)

    def find_previous_inputs(self, source: SegmentedLog) -> list[Column] | None:
        """Return the columns with the names of the first log's inputs, if `source` has all of them."""
        if self._first_selection is None:
            return None
        return find_columns(source.log, [column.name for column in self._first_selection.inputs])

    def add_log(
        self,
        source: SegmentedLog,
        inputs: list[Column],
        targets: list[Column],
        allow_overlap: bool = False,
        labels: NDArray[np.str_] | None = None,
    ) -> None:
        """Append the rows of `source`, and their `labels` in file order.

        With `allow_overlap`, a column may be an input and a target.
        """
        selection, model = _ColumnSelection(source.log.path, inputs, targets), self._model
        if self._first_selection is None:
            self._first_selection = selection
            self._input_signals = self._create_signals(source, inputs, model.inputs if model else ())
            self._target_signals = self._create_signals(source, targets, model.outputs if model else ())
        if self._is_training:
            _check_same_columns(selection, self._first_selection)
        source.check_distinct_roles({"an input": inputs, "a target": [] if allow_overlap else targets})
        source.check_distinct_roles({"a target": targets})
        self._inputs.append(_extract_in_units(source, inputs, self._input_signals))
        self._targets.append(_extract_in_units(source, targets, self._target_signals))
        if labels is not None:
            self._row_labels.append(labels[source.timeline.order.rows])
        if self._is_training:
            self._report_sample_rate(source)
        self._timelines.append(source.timeline)

    def build_recordings(
        self, input_names: list[str] | None = None, target_names: list[str] | None = None
    ) -> Recordings:
        """Convert the rows to steps, and report missing values. The names default to the first log's."""
        if not self._timelines:
            raise InputError("there is no log to read; pass at least one file")
        input_names = input_names or [signal.name for signal in self._input_signals]
        target_names = target_names or [signal.name for signal in self._target_signals]
        if self._is_training:
            self._remove_glitches(input_names, target_names)
        aligner = StepAligner(self._timelines, self._model, self._resample, self._is_training)
        logs = [self._align_log(aligner, timeline) for timeline in self._timelines]
        inputs, targets, filled_steps = [], [], []
        for index, log in enumerate(logs):
            boundaries = [0, *log.timeline.start_indices, None]
            for resampler, rows in zip(log.resamplers, map(slice, boundaries, boundaries[1:]), strict=True):
                is_filled = resampler.find_filled_steps() & (not log.keeps_interpolated_targets)
                inputs.append(resampler.resample_matrix(self._inputs[index][rows]))
                targets.append(resampler.resample_matrix(self._targets[index][rows]))
                targets[-1][is_filled] = np.nan
                filled_steps.append(is_filled)
                if self._row_labels:
                    self.labels.append(
                        np.where(is_filled, "", self._row_labels[index][rows][resampler.nearest_rows])
                    )
        signals = zip(input_names + target_names, self._input_signals + self._target_signals, strict=True)
        is_integer = np.all(
            [np.all((rows == np.rint(rows)) | np.isnan(rows), axis=0) for rows in self._inputs], axis=0
        )
        seconds, time_step = aligner.period or (None, None)
        recordings = replace(
            Recordings.create_with_forward_fill(input_names, target_names, inputs, targets),
            row_maps=tuple(log.row_map for log in logs),
            filled_steps=tuple(filled_steps),
            units={name: signal.unit for name, signal in signals if signal.unit},
            integer_input_names=frozenset(np.array(input_names)[is_integer].tolist()),
            sample_period_seconds=seconds,
            data_terms=replace(self._terms, time_step=time_step, upsampling_factor=aligner.upsampling_factor),
        )
        self._report_missing_values(recordings)
        return recordings

    def _create_signals(
        self, source: SegmentedLog, columns: list[Column], channels: Sequence[Channel]
    ) -> list[_Signal]:
        """A trained model's columns are in its order. Those of a warm start match by name, then by index."""
        signals = []
        for index, column in enumerate(columns):
            matches = [channel for channel in channels if channel.name == column.name] or [
                channel for channel in channels if is_same_quantity(channel.name, column.name)
            ]
            if self._is_training and matches:
                signals.append(_Signal(matches[0].name, matches[0].unit, "the model"))
            elif not self._is_training and channels:
                signals.append(_Signal(channels[index].name, channels[index].unit, "the model"))
            elif len(channels) == len(columns) and channels[index].unit:
                is_converted = get_stated_unit(column.name, column.unit) not in (None, channels[index].unit)
                name = channels[index].name if is_converted else column.name
                signals.append(_Signal(name, channels[index].unit, "the model"))
            else:
                signals.append(_Signal(column.name, None, str(source.log.path)))
        return signals

    def _remove_glitches(self, input_names: list[str], target_names: list[str]) -> None:
        inputs, targets, locations = [], [], []
        for timeline, log_inputs, log_targets in zip(
            self._timelines, self._inputs, self._targets, strict=True
        ):
            inputs += np.split(log_inputs, timeline.start_indices)
            targets += np.split(log_targets, timeline.start_indices)
            line_numbers = np.split(timeline.line_numbers[timeline.order.rows], timeline.start_indices)
            locations += [(timeline.path, lines) for lines in line_numbers]
        cleaned_inputs, cleaned_targets, messages = remove_glitches(
            (input_names, target_names),
            inputs,
            targets,
            self._input_ranges,
            lambda recording, row: f"{locations[recording][0]} line {locations[recording][1][row]}",
        )
        # The segments are views of each log's matrices.
        for segment, cleaned in zip(inputs + targets, cleaned_inputs + cleaned_targets, strict=True):
            segment[:] = cleaned
        self.diagnostics += messages

    def _align_log(self, aligner: StepAligner, timeline: Timeline) -> AlignedLog:
        def add_diagnostic(message: str) -> None:
            self.diagnostics.append(f"{timeline.path}: {message}")

        if aligner.period and not timeline.sampling and self._terms.time_column != "none":
            seconds, time_step = aligner.period
            period = f"{seconds:.5g} s" if seconds else f"{time_step:.5g}"
            add_diagnostic(f"no time column, so its rows are assumed to have the model's period of {period}")
        return aligner.align_log(timeline, add_diagnostic)

    def _report_sample_rate(self, source: SegmentedLog) -> None:
        """Report the first log's rate. Any other is reported when its log is resampled."""
        if source.timeline.sampling and not any(timeline.sampling for timeline in self._timelines):
            source.add_diagnostic(source.timeline.sampling.describe_rate())

    def _report_missing_values(self, recordings: Recordings) -> None:
        filled_target_count = sum(map(np.count_nonzero, recordings.filled_steps)) * len(
            recordings.target_names
        )
        for count, noun, handling in (
            (recordings.imputed_count, "missing input value", "forward-filled"),
            (count_missing(recordings.inputs), "missing input value", "with no previous value to fill from"),
            (
                count_missing(recordings.targets) - int(filled_target_count),
                "missing target value",
                "excluded from the loss and metrics",
            ),
        ):
            if count:
                self.diagnostics.append(f"{format_count(count, noun)} {handling}")


def _extract_in_units(source: SegmentedLog, columns: list[Column], signals: list[_Signal]) -> FloatArray:
    """Return `columns` in the units of `signals`. A signal with no unit takes its column's, in place."""
    matrix = source.extract_matrix(columns)
    for index, (column, signal) in enumerate(zip(columns, signals, strict=True)):
        units = find_comparable_units(column.name, column.unit, signal.name, signal.unit)
        exponent = find_prefix_exponent(*units) if units else 0
        if units and exponent is None:
            raise InputError(
                f"{source.log.path}: column {quote(column.name)} is in {quote(units[0])}, but {signal.owner} "
                f"has {quote(signal.name)} in {quote(units[1])}; only SI prefixes are converted, "
                "so convert the column"
            )
        if units and exponent:
            # Dividing by 1000 rounds correctly; multiplying by 0.001 does not.
            matrix[:, index] = matrix[:, index] * 10.0 ** max(exponent, 0) / 10.0 ** max(-exponent, 0)
            source.add_diagnostic(f"converted column {quote(column.name)} from {units[0]} to {units[1]}")
        if signal.unit is None:
            unit = units[1] if units and exponent else get_stated_unit(column.name, column.unit)
            signals[index] = signal._replace(unit=unit or get_stated_unit(signal.name, None))
    return matrix


def _check_same_columns(selection: _ColumnSelection, reference: _ColumnSelection) -> None:
    """Selection by position or by default must not pick different quantities from different files."""
    actual, expected = selection.inputs + selection.targets, reference.inputs + reference.targets
    if len(actual) != len(expected) or any(
        column.is_named and other.is_named and not is_same_quantity(column.name, other.name)
        for column, other in zip(actual, expected, strict=True)
    ):
        raise InputError(
            f"{selection.path} provides columns {format_column_list(actual)}, "
            f"but {reference.path} provides {format_column_list(expected)}; "
            "use the same names in every file, and select the columns by name"
        )
