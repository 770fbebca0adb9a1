"""Loading of recordings from log files, with selection of the input and target columns."""

from pathlib import Path

from esngen.common.arrays import create_default_names
from esngen.common.errors import InputError
from esngen.common.text import format_count, quote
from esngen.data.column_lookup import (
    describe_columns,
    find_column,
    find_columns,
    format_column_list,
    select_columns,
)
from esngen.data.glitches import InputRanges
from esngen.data.recordings import Recordings
from esngen.data.recordings_builder import RecordingsBuilder
from esngen.data.segmentation import SegmentedLog
from esngen.model.model import Model
from esngen.readers.table import Column, Log


def load_training(
    paths: list[Path],
    *,
    inputs: str | None,
    targets: str,
    sequence: str | None,
    missing: float | None = None,
    time: str | None = None,
    resample: str | None = None,
    forecast: bool = False,
    start_model: Model | None = None,
    input_ranges: InputRanges | None = None,
) -> tuple[Recordings, list[str]]:
    """Load training data. Columns are selected by comma-separated names or 1-based positions.

    Args:
        paths: The log files. Each provides at least one recording.
        inputs: The input columns. If None, the only signal column that is not a target.
        targets: The target columns.
        sequence: The column that identifies recordings. If None, the column named "sequence", if any.
        missing: A number that marks a missing value.
        time: The time column, or "none" to ignore time. If None, it is detected.
        resample: A rate ("100Hz"), a step ("10ms") or "auto". If None, the logs' most common period.
        forecast: The inputs default to the targets, and may include them. The targets are not shifted.
        start_model: The model from which training starts. The logs are read under its terms.
        input_ranges: By input name, the (low, high) within which no value is an outlier.

    Returns:
        The recordings of all files, and diagnostics for the user.
    """
    builder = RecordingsBuilder(
        start_model,
        is_training=True,
        sequence=sequence,
        missing=missing,
        time=time,
        resample=resample,
        input_ranges=input_ranges,
    )
    for path in paths:
        log = builder.read_log(path)
        target_columns = select_columns(log, targets, "--targets")
        input_columns = [] if inputs is None else select_columns(log, inputs, "--inputs")
        source = builder.segment_log(log, input_columns + target_columns)
        if not input_columns and forecast:
            input_columns = target_columns
        elif not input_columns:
            input_columns = builder.find_previous_inputs(source) or [
                _select_only_input(source, target_columns)
            ]
        builder.add_log(source, input_columns, target_columns, allow_overlap=forecast)
    return builder.build_recordings(), builder.diagnostics


def load_for_model(
    paths: Path | list[Path],
    input_names: list[str],
    target_names: list[str],
    *,
    inputs: str | None = None,
    targets: str | None = None,
    sequence: str | None = None,
    missing: float | None = None,
    time: str | None = None,
    resample: str | None = None,
    ignored_target_count: int = 0,
    forecast: bool = False,
    model: Model | None = None,
) -> tuple[Recordings, list[str]]:
    """Load the columns that a trained model needs. The other parameters are those of `load_training`.

    Args:
        input_names: The model's inputs. They are looked up in the log unless `inputs` selects the columns.
        target_names: Likewise for `targets`. If empty, no targets are loaded.
        ignored_target_count: With no `target_names`, the number of target columns that may follow inputs
            that are matched by position.
        forecast: A column that is both an input and a target of the model needs to be selected only once.
        model: The model, whose period, units and missing-value markers apply.

    Returns:
        The recordings, with the model's names and one row per step, and diagnostics for the user.
    """
    builder = RecordingsBuilder(
        model, is_training=False, sequence=sequence, missing=missing, time=time, resample=resample
    )
    for path in paths if isinstance(paths, list) else [paths]:
        _add_model_columns(
            builder, path, input_names, target_names, inputs, targets, ignored_target_count, forecast
        )
    return builder.build_recordings(input_names, target_names), builder.diagnostics


def _add_model_columns(
    builder: RecordingsBuilder,
    path: Path,
    input_names: list[str],
    target_names: list[str],
    inputs: str | None,
    targets: str | None,
    ignored_target_count: int,
    forecast: bool,
) -> None:
    log = builder.read_log(path)
    target_columns = resolve_model_columns(log, target_names, targets, "--targets")
    named_inputs = resolve_model_columns(log, input_names, inputs, "--inputs")
    source = builder.segment_log(log, (named_inputs or []) + (target_columns or []))
    default_names = create_default_names("u", len(input_names)), create_default_names("y", len(input_names))
    is_autoregressive = forecast and (
        input_names == target_names or (input_names, target_names) == default_names
    )
    if is_autoregressive and inputs is None and target_columns and targets is not None:
        input_columns = target_columns
    else:
        trailing_count = len(target_names) if target_columns is None else ignored_target_count
        input_columns = select_model_inputs(source, input_names, inputs, target_columns or [], trailing_count)
    if target_columns is None:
        unused_columns = source.find_signal_columns(input_columns)
        if _should_match_by_position(source.log, target_names, "y") and len(unused_columns) == len(
            target_names
        ):
            target_columns = unused_columns
            source.add_diagnostic(
                f"matched the model's targets by position: {format_column_list(target_columns)}"
            )
        elif is_autoregressive:
            target_columns = input_columns
        else:
            raise _create_missing_column_error(source.log, target_names, "--targets")
    builder.add_log(source, input_columns, target_columns, allow_overlap=forecast)


def select_model_inputs(
    source: SegmentedLog,
    names: list[str],
    selector: str | None,
    reserved_columns: list[Column],
    trailing_count: int = 0,
) -> list[Column]:
    """Return the columns for the model inputs `names`: by `selector`, else by name, else by position.

    Matching by position applies only to a model with default names. It skips `reserved_columns`, and requires
    that either no signal column or exactly `trailing_count` follow the inputs.
    """
    if columns := resolve_model_columns(source.log, names, selector, "--inputs"):
        return columns
    unused_columns = source.find_signal_columns(reserved_columns)
    extra_count = len(unused_columns) - len(names)
    if not _should_match_by_position(source.log, names, "u") or extra_count not in (0, trailing_count):
        raise _create_missing_column_error(source.log, names, "--inputs")
    columns = unused_columns[: len(names)]
    source.add_diagnostic(f"matched the model's inputs by position: {format_column_list(columns)}")
    return columns


def select_default_inputs(source: SegmentedLog, reserved_columns: list[Column]) -> list[Column]:
    """Return every signal column that is not in `reserved_columns`. There must be at least one."""
    log, signal_columns = source.log, source.find_signal_columns(reserved_columns)
    if not signal_columns:
        raise InputError(
            f"{log.path} has no numeric column other than targets and time to use as the input; "
            f"select one with --inputs: {describe_columns(log)}"
        )
    if len(log.columns) > len(signal_columns) + len(reserved_columns) + bool(source.sequence_column):
        subject = "the input is column" if len(signal_columns) == 1 else "the inputs are columns"
        source.add_diagnostic(f"{subject} {format_column_list(signal_columns)}; --inputs selects others")
    return signal_columns


def _select_only_input(source: SegmentedLog, target_columns: list[Column]) -> Column:
    candidates = select_default_inputs(source, target_columns)
    if len(candidates) > 1:
        raise InputError(
            f"{source.log.path}: any of the columns {format_column_list(candidates)} "
            "could be an input or another target; select the inputs with --inputs"
        )
    return candidates[0]


def resolve_model_columns(
    log: Log, names: list[str], selector: str | None, option: str
) -> list[Column] | None:
    """Return the columns that `selector` selects, or else those with `names`, or None if one is missing."""
    if selector is None or not names:
        return find_columns(log, names)
    columns = select_columns(log, selector, option)
    if len(columns) != len(names):
        raise InputError(
            f"{option} selects {format_count(len(columns), 'column')}, "
            f"but the model needs {len(names)}: {', '.join(map(quote, names))}"
        )
    return columns


def _should_match_by_position(log: Log, names: list[str], prefix: str) -> bool:
    """A model fitted on arrays has default names, such as u1 and u2, which a log need not contain."""
    has_default_names = names == create_default_names(prefix, len(names))
    return has_default_names and not any(find_column(log, name) for name in names)


def _create_missing_column_error(log: Log, names: list[str], option: str) -> InputError:
    missing_names = ", ".join(quote(name) for name in names if not find_column(log, name))
    return InputError(
        f"{log.path} has no column {missing_names}, which the model needs; "
        f"select {format_count(len(names), 'column')} with {option}: {describe_columns(log)}"
    )
