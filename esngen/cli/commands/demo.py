"""`esngen demo`."""

import tempfile
from pathlib import Path

import numpy as np
import typer

from esngen.cli.arguments import DemoArguments
from esngen.cli.commands.export import print_export
from esngen.cli.commands.train import print_training, train_with_progress
from esngen.cli.commands.verify import print_conclusion
from esngen.cli.output import print_json, print_table
from esngen.common.file_io import write_atomically
from esngen.common.overwrite import check_model_replaceable, check_replaceable
from esngen.data.csv_writer import to_csv
from esngen.data.recordings import Recordings
from esngen.data.synthetic import generate_thesis_narma
from esngen.papers.erhan_experiments import THESIS_TEST_NRMSE
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.export import build_export_config, write_export
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.metrics import evaluate_regression
from esngen.pipeline.table import Cell, Table
from esngen.pipeline.training import TrainingRequest
from esngen.render.manifest import Manifest
from esngen.render.overwrite import check_header_replaceable
from esngen.toolchain.compilers import find_host_compiler
from esngen.train.config import TrainingConfig
from esngen.verify.host import run_header
from esngen.verify.verification import verify_header

_WASHOUT, _TRAINING_ROW_COUNT, _TEST_ROW_COUNT = 100, 300, 2000
_INPUT_NAMES, _TARGET_NAMES = ["u"], ["d1", "d2"]


def run_command(arguments: DemoArguments) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        passed = _run_demo(arguments.output or Path(temporary_directory), arguments.as_json, arguments.force)
    if arguments.output is None and not arguments.as_json:
        print("The files were temporary; add -o DIR to keep them.")
    if not passed:
        raise typer.Exit(1)


def _run_demo(directory: Path, as_json: bool, force: bool) -> bool:
    """Return whether the header passed verification."""
    find_host_compiler()  # fails before the slow training
    inputs, targets = generate_thesis_narma(_WASHOUT + _TRAINING_ROW_COUNT, seed=0)
    test_inputs, test_targets = generate_thesis_narma(_WASHOUT + _TEST_ROW_COUNT, seed=1)
    model_file, column_names = directory / "narma.json", _INPUT_NAMES + _TARGET_NAMES
    logs = {
        directory / "narma_train.csv": to_csv(column_names, np.hstack([inputs, targets])),
        directory / "narma_test.csv": to_csv(column_names, np.hstack([test_inputs, test_targets])),
    }
    _check_demo_files_replaceable(logs, model_file, force)
    write_atomically(logs)

    head, dataset = RegressionHead(), Dataset(Recordings(_INPUT_NAMES, _TARGET_NAMES, [inputs], [targets]))
    result = train_with_progress(TrainingRequest(dataset, head, TrainingConfig(washout=_WASHOUT)))
    result.model.save(model_file, force=force)
    config = build_export_config("narma", "cortex-m4", "fixed")
    export_result = write_export(result.model, directory, config, model_file=model_file, force=force)
    header = export_result.header
    report = verify_header(header, Manifest.from_header(header), [test_inputs])
    evaluation = evaluate_regression([run_header(header, test_inputs)], [test_targets], _WASHOUT)
    test_nrmse = [metrics.nrmse for metrics in evaluation.per_output]
    if as_json:
        document = head.serialize_training(result, dataset)
        del document["held_inputs"]  # generated data has no missing values
        print_json({**document, "test_nrmse": test_nrmse, "passed": not report.failures})
    else:
        print_training(head, result, model_file)
        print_export(export_result)
        print_conclusion(header, report)
        rows: list[list[Cell]] = [["fixed-point C", *test_nrmse], ["Erhan's thesis", *THESIS_TEST_NRMSE]]
        print_table(Table(["test NRMSE", *_TARGET_NAMES], rows))
    return not report.failures


def _check_demo_files_replaceable(logs: dict[Path, str], model_file: Path, force: bool) -> None:
    """Only an earlier demo's files may be replaced. Its logs, which never vary, identify it."""
    header, kind = model_file.with_suffix(".h"), "part of the demo"
    for path in logs:
        check_replaceable(path, kind, lambda log: log.read_bytes() == logs[log].encode(), force=force)
    for path in (model_file, header):
        check_replaceable(path, kind, lambda _: all(map(Path.exists, logs)), force=force)
    check_model_replaceable(model_file, force=force)
    check_header_replaceable(header, force=force)
