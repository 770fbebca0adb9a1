"""Reads two WAV files as one log: the first has the inputs, and the second the targets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from esngen.common.arrays import create_default_names
from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.data.glitches import InputRanges
from esngen.data.recordings_builder import RecordingsBuilder
from esngen.model.model import Model
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.reader_options import ReaderOptions
from esngen.readers.dispatch import read_valid_log
from esngen.readers.table import Log


def are_two_wav_files(paths: Sequence[Path]) -> bool:
    return len(paths) == 2 and all(path.name.lower().endswith((".wav", ".wav.gz")) for path in paths)


def resolve_log_paths(paths: list[Path] | None, options: ReaderOptions) -> tuple[list[Path], ReaderOptions]:
    """Return a command's logs and options. Without `paths`, --inputs and --targets must name a WAV pair."""
    if paths:
        return paths, options
    paths = [Path(selector) for selector in (options.inputs, options.targets) if selector]
    if not are_two_wav_files(paths):
        raise InputError("DATA is missing; give a log, or two WAV files as --inputs IN.wav --targets OUT.wav")
    return paths, replace(options, inputs=None, targets=None, is_wav_pair=True)


def is_wav_pair_for(model: Model, paths: Sequence[Path], options: ReaderOptions) -> bool:
    """Return whether `paths` are a pair, and not two logs that each have all the channels of `model`."""
    return (
        are_two_wav_files(paths)
        and options.inputs is None
        and options.targets is None
        and len(read_valid_log(paths[0], None).columns) < len(model.inputs) + len(model.outputs)
    )


def load_wav_pair(
    paths: Sequence[Path],
    options: ReaderOptions,
    model: Model | None,
    *,
    is_training: bool,
    input_ranges: InputRanges | None = None,
) -> Dataset:
    """Read the input file and the target file, under the terms and with the channel names of `model`.

    Without a model the channels get the default names, so that other logs match them by position.
    """
    builder = RecordingsBuilder(
        model,
        is_training=is_training,
        sequence=options.sequence,
        missing=options.missing,
        time=options.time,
        resample=options.resample,
        input_ranges=input_ranges,
    )
    input_log, target_log = map(builder.read_log, paths)
    _check_pair(input_log, target_log, model)
    input_count = len(input_log.columns)
    input_names = model.input_names if model else create_default_names("u", input_count)
    target_names = model.output_names if model else create_default_names("y", len(target_log.columns))
    named_columns = zip(input_names + target_names, input_log.columns + target_log.columns, strict=True)
    columns = [
        replace(column, position=position, name=name, is_named=True)
        for position, (name, column) in enumerate(named_columns, 1)
    ]
    log = replace(input_log, columns=columns, diagnostics=input_log.diagnostics + target_log.diagnostics)
    builder.diagnostics.append(f"{input_log.path} has the inputs, and {target_log.path} the targets")
    builder.add_log(builder.segment_log(log, columns), columns[:input_count], columns[input_count:])
    return Dataset(builder.build_recordings(), diagnostics=builder.diagnostics)


def _check_pair(input_log: Log, target_log: Log, model: Model | None) -> None:
    if input_log.path.samefile(target_log.path):
        raise InputError(f"{input_log.path} is both the input and the target; give two different files")
    if input_log.sample_rate != target_log.sample_rate:
        raise InputError(
            f"{input_log.path} is sampled at {input_log.sample_rate or 0:.10g} Hz, but {target_log.path} at "
            f"{target_log.sample_rate or 0:.10g} Hz; convert them to one sample rate"
        )
    if input_log.row_count != target_log.row_count:
        raise InputError(
            f"{input_log.path} has {format_count(input_log.row_count, 'sample')}, but {target_log.path} has "
            f"{target_log.row_count}; align them, and trim them to one length"
        )
    if model is None:
        return
    for log, channels, role in ((input_log, model.inputs, "input"), (target_log, model.outputs, "output")):
        if len(log.columns) != len(channels):
            raise InputError(
                f"{log.path} has {format_count(len(log.columns), 'channel')}, but the model has "
                f"{format_count(len(channels), role)}; give the input file first, then the target file"
            )
