"""`esngen reproduce`."""

from itertools import groupby
from pathlib import Path

from esngen.cli.arguments import ReproduceArguments
from esngen.cli.output import print_json, print_table, show_progress
from esngen.cli.serializers import serialize_table_entry
from esngen.common.errors import InputError
from esngen.common.file_io import write_atomically
from esngen.common.overwrite import (
    PLOT_SIGNATURE,
    add_checksum,
    check_replaceable,
    has_signature,
    verify_checksum,
)
from esngen.data.recordings import Recordings
from esngen.model.model import Model
from esngen.papers import erhan_experiments, steil_experiments
from esngen.papers.experiment import ReproductionConfig, ReproductionReport, TableEntry
from esngen.papers.plots import render_panels
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.table import Table
from esngen.pipeline.training import TrainingRequest, run_training
from esngen.train.config import TrainingConfig
from esngen.train.parallel import WorkerPool

_METADATA_BYTES = 2000

# By paper: the function that runs its experiments, then the defaults of --runs and --default-runs.
_PAPERS = {
    "erhan": (
        erhan_experiments.run_experiments,
        erhan_experiments.RUN_COUNT,
        erhan_experiments.DEFAULT_TRAINER_RUN_COUNT,
    ),
    "steil": (
        steil_experiments.run_experiments,
        steil_experiments.RUN_COUNT,
        steil_experiments.DEFAULT_TRAINER_RUN_COUNT,
    ),
}


def run_command(arguments: ReproduceArguments) -> None:
    if arguments.plot:
        if arguments.plot.suffix.lower() != ".svg":
            raise InputError(f"the plots are drawn as SVG, so {arguments.plot} must end in .svg")
        check_replaceable(arguments.plot, "a plot", _is_unedited_plot, force=arguments.force)
    run_experiments, run_count, default_run_count = _PAPERS[arguments.paper]
    with show_progress() as on_progress:
        config = ReproductionConfig(
            run_count=arguments.runs or run_count,
            default_trainer_run_count=default_run_count
            if arguments.default_runs is None
            else arguments.default_runs,
            seed=arguments.seed,
            workers=WorkerPool(None, on_progress),
            default_trainer=_train_regressor,
        )
        report = run_experiments(config)
    if arguments.as_json:
        print_json([serialize_table_entry(entry) for entry in report.entries])
    else:
        _print_report(report)
    if arguments.plot:
        write_atomically({arguments.plot: add_checksum(render_panels(report.panels))})


def _is_unedited_plot(path: Path) -> bool:
    return has_signature(path, PLOT_SIGNATURE, _METADATA_BYTES) and bool(verify_checksum(path.read_bytes()))


def _train_regressor(recordings: Recordings, config: TrainingConfig) -> Model:
    return run_training(TrainingRequest(Dataset(recordings), RegressionHead(), config)).model


def _print_report(report: ReproductionReport) -> None:
    for table_name, entries in groupby(report.entries, _get_table_name):
        print_table(_tabulate_entries(list(entries), f"Table {table_name}: {report.metric_name}"))
        print()
    print("Measured is the mean ± the standard deviation. A '!' marks a mean over 25 % above the paper's.")
    print("\n".join(report.format_summary() + report.findings))


def _get_table_name(entry: TableEntry) -> str:
    return entry.table


def _get_row_labels(entry: TableEntry) -> tuple[str, str]:
    return entry.task, entry.method


def _tabulate_entries(entries: list[TableEntry], title: str) -> Table:
    """Each row has one entry for each split."""
    splits = dict.fromkeys(entry.split for entry in entries)
    headers = [header for split in splits for header in (f"{split}: paper", "measured", "median")]
    rows = []
    for labels, group in groupby(entries, _get_row_labels):
        row_entries = list(group)
        cells = [cell for entry in row_entries for cell in _format_entry(entry)]
        rows.append([*labels, *cells, _format_run_count(row_entries[0])])
    return Table(["task", "method", *headers, "runs"], rows, title)


def _format_entry(entry: TableEntry) -> list[str]:
    measured = _format_error(entry.mean_error)
    if entry.standard_deviation is not None:
        measured += f" ± {_format_error(entry.standard_deviation)}"
    if entry.is_matched is False:
        measured += " !"
    return [_format_error(entry.published_error), measured, _format_error(entry.median_error)]


def _format_error(error: float | None) -> str:
    if error is None:
        return "-"
    return f"{error:.3f}" if error >= 0.0005 else f"{error:.0e}"


def _format_run_count(entry: TableEntry) -> str:
    return (
        f"{entry.run_count} of {entry.run_count + entry.outlier_count}"
        if entry.outlier_count
        else str(entry.run_count)
    )
