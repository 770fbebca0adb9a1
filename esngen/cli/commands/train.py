"""`esngen train`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from esngen.backends.registry import TARGETS
from esngen.cli.arguments import TrainArguments
from esngen.cli.output import (
    check_plot_path,
    print_diagnostics,
    print_json,
    print_line,
    print_table,
    save_plot,
    show_progress,
)
from esngen.common.arrays import create_default_names
from esngen.common.errors import InputError
from esngen.common.overwrite import check_model_replaceable
from esngen.common.text import format_truncated_list
from esngen.model.model import Model, load
from esngen.model.training_metadata import BudgetMetadata
from esngen.pipeline.heads.base import TaskHead, get_written_variant
from esngen.pipeline.heads.classification import ClassificationHead
from esngen.pipeline.heads.forecast import ForecastHead
from esngen.pipeline.heads.registry import get_warm_start_head
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.model_description import (
    describe_size,
    describe_structure,
    describe_validation,
    find_unused_inputs,
)
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.table import Cell, Table
from esngen.pipeline.training import TrainingRequest, parse_training_options, run_training
from esngen.pipeline.wav_pair import are_two_wav_files, resolve_log_paths
from esngen.train.result import TrainingResult

_INTERRUPTED_EXIT_STATUS = 130


def run_command(arguments: TrainArguments) -> None:
    paths, options = _resolve_training_logs(arguments)
    input_paths = [*paths, *(arguments.validation or []), *filter(None, [arguments.start])]
    check_model_replaceable(arguments.output, *input_paths, force=arguments.force)
    check_plot_path(arguments.plot, arguments.output, *input_paths, force=arguments.force)
    request = _build_request(arguments, paths, options)
    head, result = request.head, train_with_progress(request)
    model_file = arguments.output if arguments.force or head.is_acceptable(result) else None
    if model_file:
        result.model.save(model_file, force=arguments.force)
        if result.interrupted:
            print_diagnostics(["interrupted; the best model so far was saved"])
    if arguments.as_json:
        print_json(_serialize_training(request, result, model_file))
    else:
        print_training(head, result, model_file)
    if model_file is None:
        cause = format_truncated_list(head.describe_baseline_failures(result))
        remedy = "--force writes it"
        print_diagnostics([f"{arguments.output} was not written, because {cause}; {remedy}"], "error")
        raise typer.Exit(_INTERRUPTED_EXIT_STATUS if result.interrupted else 1)
    if arguments.plot:
        evaluation = head.evaluate_training_set(result.model, request.dataset)
        save_plot(
            arguments.plot, result.model, evaluation, "On the training log, so the metrics are optimistic"
        )
    if result.interrupted:
        raise typer.Exit(_INTERRUPTED_EXIT_STATUS)


def _resolve_training_logs(arguments: TrainArguments) -> tuple[list[Path], ReaderOptions]:
    """Two WAV files are a pair, unless an option selects columns or labels from each."""
    paths, options = resolve_log_paths(arguments.data, arguments.reader_options)
    selectors = options.inputs, options.targets, options.label, arguments.label_from_names
    return paths, replace(
        options, is_wav_pair=options.is_wav_pair or (are_two_wav_files(paths) and not any(selectors))
    )


def _build_request(arguments: TrainArguments, paths: list[Path], options: ReaderOptions) -> TrainingRequest:
    config, budget = parse_training_options(
        units=_parse_unit_count(arguments.units),
        washout=arguments.washout,
        refine=arguments.refine,
        activation=arguments.activation,
        feedback=arguments.feedback,
        output_leak=arguments.output_leak,
        effort=arguments.effort,
        seed=arguments.seed,
        jobs=arguments.jobs,
        method=arguments.method,
        epochs=arguments.epochs,
        rate=arguments.rate,
        target=arguments.target,
        precision=arguments.precision,
        optimize=arguments.optimize,
        max_cycles=arguments.max_cycles,
        max_flash=arguments.max_flash,
        input_ranges=_parse_input_ranges(arguments.input_ranges or []),
    )
    start_model = load(arguments.start) if arguments.start else None
    head = _select_head(arguments, options, start_model)
    options = _apply_default_inputs(options, start_model)
    dataset = head.load_training_dataset(paths, options, start_model, config.input_ranges)
    request = TrainingRequest(
        dataset,
        head,
        config,
        budget,
        start_model,
        selects_unit_count=arguments.units == "auto",
        fits_observer=arguments.observer,
    )
    if not (validation_paths := arguments.validation):
        return request
    request = request.with_validation(
        lambda model: head.load_evaluation_dataset(model, validation_paths, ReaderOptions())
    )
    dataset.diagnostics.extend(
        f"{path} is also a training log, so the validation metrics are optimistic"
        for path in validation_paths
        if any(map(path.samefile, paths))
    )
    return request


def _parse_unit_count(text: str | None) -> Any:
    """Text that is not an integer is left to `parse_training_options`."""
    return int(text) if text and re.fullmatch(r"[-+]?[0-9]{1,18}", text) else text


def _parse_input_ranges(values: list[str]) -> dict[str, tuple[float, float]] | None:
    ranges: dict[str, tuple[float, float]] = {}
    for value in values:
        name, _, bounds = value.rpartition("=")  # a column name may contain "=" and ":"
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--input-range takes NAME=LOW:HIGH, such as volt=0:3.3, not {value!r}")
        if name.casefold() in map(str.casefold, ranges):
            raise InputError(f"--input-range is given twice for {name!r}; give one range for each input")
        ranges[name] = low, high
    return ranges or None


def _select_head(
    arguments: TrainArguments, options: ReaderOptions, start_model: Model | None
) -> TaskHead[Any]:
    has_targets, label = options.targets is not None or options.is_wav_pair, options.label
    if has_targets + (label is not None) + arguments.label_from_names != 1:
        raise InputError("give exactly one of --targets, --label and --label-from-names")
    if not has_targets:
        if arguments.forecast or start_model:
            raise InputError("--forecast and --start require --targets, not labels")
        return ClassificationHead(label)
    default_head = get_warm_start_head(start_model) if start_model else RegressionHead()
    return ForecastHead(arguments.forecast) if arguments.forecast else default_head


def _apply_default_inputs(options: ReaderOptions, start_model: Model | None) -> ReaderOptions:
    """Without --inputs, a warm start reads the starting model's inputs, unless they have default names."""
    if start_model is None or options.inputs is not None:
        return options
    names = start_model.input_names
    return (
        options
        if names == create_default_names("u", len(names))
        else replace(options, inputs=",".join(names))
    )


def train_with_progress(request: TrainingRequest) -> TrainingResult:
    """Train with a progress display, and print any warnings and hints."""
    validation_diagnostics = request.validation_set.diagnostics if request.validation_set else []
    diagnostics = request.dataset.diagnostics + [
        f"validation: {message}" for message in validation_diagnostics
    ]
    with show_progress(diagnostics) as on_progress:
        result = run_training(request, on_progress)
    print_diagnostics(result.warnings, "warning")
    print_diagnostics(result.hints)
    return result


def _serialize_training(
    request: TrainingRequest, result: TrainingResult, model_file: Path | None
) -> dict[str, Any]:
    return {
        "model": model_file and str(model_file),
        **request.head.serialize_training(result, request.dataset),
        "variant": get_written_variant(result),
        "held_back_interval": result.model.metadata.get("held_back_interval"),
        "validation_method": result.model.metadata.get("validation_method"),
        "units": result.model.units,
        "unused_inputs": find_unused_inputs(result.model),
        "hints": result.hints,
    }


def print_training(head: TaskHead[Any], result: TrainingResult, model_file: Path | None) -> None:
    """Print the validation metrics, and describe the model if it was written to `model_file`."""
    model = result.model
    print_table(head.tabulate_validation(result))
    for line in describe_validation(model):
        print_line(line)
    if model_file is None:
        return
    summary, *further_lines = head.summarize_model(model)
    print_line(f"Wrote {model_file}: {describe_size(model)}, {summary}.")
    for line in (*further_lines, *describe_structure(model)):
        print_line(line)
    if period := model.sample_period_seconds:
        print_line(f"Step it once every {period:.6g} s ({1 / period:.6g} Hz).")
    if budget := model.metadata.get("budget"):
        print()
        print_table(_tabulate_trade_off(head, model, budget, model_file))


def _tabulate_trade_off(head: TaskHead[Any], model: Model, budget: BudgetMetadata, model_file: Path) -> Table:
    metrics = head.tabulate_trade_off_metrics(model, budget["trade_off"])
    rows: list[list[Cell]] = []
    for point, metric_cells in zip(budget["trade_off"], metrics.rows, strict=True):
        cost_cells = [point["units"], point["weights"], point["cycles"], point["flash"]]
        rows.append([*cost_cells, *metric_cells, "chosen" if point["chosen"] else ""])
    cycles_header = "est. cycles" if TARGETS[budget["target"]].toolchain.cycle_model else "cycles"
    flags = f"--target {budget['target']} --precision {budget['precision']} --optimize {budget['optimize']}"
    return Table(
        ["units", "weights", cycles_header, "flash", *metrics.headers, ""],
        rows,
        title=f"Validation metrics against the maximum observed cost of {budget['function']}:",
        footer=f"The budget holds for: esngen export {model_file} {flags} -o DIR",
    )
