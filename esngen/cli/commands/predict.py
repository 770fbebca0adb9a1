"""`esngen predict`."""

from dataclasses import replace

import numpy as np
import typer

from esngen.cli.arguments import PredictArguments
from esngen.cli.output import print_diagnostics, warn_of_clamped_rows
from esngen.cli.table_files import check_table_path, write_table
from esngen.common.arrays import BoolArray
from esngen.data.table_writer import OutputTable, select_wav_type
from esngen.model.model import Model, load
from esngen.pipeline.clamped_rows import find_clamped_rows
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.registry import get_head
from esngen.pipeline.log_loading import load_model_dataset

_MIN_PCM_STD = 30  # in counts; rounding then adds under 1 % of the signal


def run_command(arguments: PredictArguments) -> None:
    path, force, model = arguments.output, arguments.force, load(arguments.model_file)
    check_table_path(path, "predict", model.output_names, arguments.model_file, arguments.data, force=force)
    dataset = load_model_dataset(model, [arguments.data], arguments.reader_options, with_ground_truth=False)
    is_wav, clamped_rows = path and path.suffix.lower() == ".wav", find_clamped_rows(model, dataset)
    if is_wav and not _has_uniform_rows(dataset):
        dataset = _use_steps_as_rows(model, dataset)
    table = _predict_table(model, dataset)
    has_empty_rows = clamped_rows.row_count > 0 and not arguments.allow_saturation
    if has_empty_rows:
        table = _clear_rows(table, find_clamped_rows(model, dataset).row_mask)
    write_table(table, path, "predict", force=force)

    print_diagnostics(dataset.diagnostics)
    if is_wav:
        print_diagnostics([_describe_wav_samples(table)])
    if has_empty_rows:
        message = (
            f"{clamped_rows.describe_rows()}. Their outputs were left empty; train on a log that covers "
            "them or with --input-range, or give --allow-saturation for the values that a chip computes"
        )
        print_diagnostics([message], "error")
        raise typer.Exit(1)
    warn_of_clamped_rows(clamped_rows)


def _has_uniform_rows(dataset: Dataset) -> bool:
    """Return whether the log's rows are in time order and evenly spaced, as a WAV file's samples are."""
    intervals = np.diff(dataset.recordings.row_maps[0].step_positions)
    # The rows after the last step share its position.
    intervals = np.trim_zeros(intervals, "b")[:-1]
    return bool(np.all(intervals > 0) and np.allclose(intervals, intervals[:1], rtol=0.1))


def _use_steps_as_rows(model: Model, dataset: Dataset) -> Dataset:
    (row_map,), period = dataset.recordings.row_maps, model.sample_period_seconds
    steps, rate_hz = np.arange(row_map.step_count), 1 / period if period else row_map.row_rate_hz
    step_map = replace(row_map, line_numbers=steps + 1, step_positions=steps * 1.0, row_rate_hz=rate_hz)
    return replace(dataset, recordings=replace(dataset.recordings, row_maps=(step_map,)))


def _predict_table(model: Model, dataset: Dataset) -> OutputTable:
    outputs = dataset.to_log_rows(model.simulate(dataset.recordings.inputs))
    period = model.sample_period_seconds
    return OutputTable(
        model.output_names,
        outputs,
        get_head(model).predict_labels(model, outputs),
        sample_rate_hz=dataset.row_rate_hz or (1 / period if period else None),
        pcm_type=_select_pcm_type(model),
    )


def _select_pcm_type(model: Model) -> type[np.signedinteger] | None:
    """Integer targets give integer samples of their width, so that a player uses the same full scale."""
    if not all(channel.whole and channel.scale >= _MIN_PCM_STD for channel in model.outputs):
        return None
    bounds = np.abs([channel.training_range or (0, 0) for channel in model.outputs])
    return np.int16 if bounds.max() <= 2**15 else np.int32


def _clear_rows(table: OutputTable, row_mask: BoolArray) -> OutputTable:
    labels = table.labels and [
        None if is_cleared else label for label, is_cleared in zip(table.labels, row_mask, strict=True)
    ]
    return replace(table, rows=np.where(row_mask[:, None], np.nan, table.rows), labels=labels)


def _describe_wav_samples(table: OutputTable) -> str:
    sample_type, peak = select_wav_type(table), np.nanmax(np.abs(table.rows), initial=0)
    text = f"the samples were written as {np.dtype(sample_type).name}, without scaling"
    if table.pcm_type and sample_type is not table.pcm_type:
        text += f", because their peak of {peak:.6g} does not fit {np.dtype(table.pcm_type).name}"
    elif sample_type is np.float32 and peak > 1:
        text += f"; their peak is {peak:.6g}, and audio players clip at 1"
    if np.isnan(table.rows).any():
        text += f"; an empty output is {'NaN' if sample_type is np.float32 else 0}"
    return text
