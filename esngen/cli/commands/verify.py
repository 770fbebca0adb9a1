"""`esngen verify`."""

from collections.abc import Mapping
from pathlib import Path

import typer

from esngen.cli.arguments import VerifyArguments
from esngen.cli.output import print_diagnostics, print_json, print_line, print_table, warn_of_clamped_rows
from esngen.cli.serializers import serialize_verification
from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.deploy.serial.verification import verify_board
from esngen.pipeline.table import Cell, Table
from esngen.render.manifest import Manifest
from esngen.verify.comparison import CheckResult
from esngen.verify.verification import VerificationReport, verify_header

_CHECK_HEADERS = ["inputs", "reference", "steps", "difference", "tolerance", "result"]


def run_command(arguments: VerifyArguments) -> None:
    if arguments.port is not None and arguments.on != "host":
        raise InputError("give either --on or --port")
    manifest = Manifest.from_header(arguments.header)
    inputs: list[FloatArray] = []
    counts: dict[str, int] = {}
    if arguments.data:
        # These import polars, which is slow.
        from esngen.pipeline.clamped_rows import find_clamped_rows
        from esngen.pipeline.log_loading import load_model_dataset

        options = arguments.reader_options
        dataset = load_model_dataset(manifest.model, [arguments.data], options, with_ground_truth=False)
        print_diagnostics(dataset.diagnostics)
        inputs, clamped_rows = dataset.recordings.inputs, find_clamped_rows(manifest.model, dataset)
        warn_of_clamped_rows(clamped_rows)
        counts["clamped_rows"] = clamped_rows.row_count
        if clamped_rows.row_count and not arguments.as_json:
            print_line(f"The log has {format_count(clamped_rows.row_count, 'row')} with a clamped input.")
    if arguments.port is None:
        report = verify_header(arguments.header, manifest, inputs, arguments.on)
    else:
        report = verify_board(arguments.header, manifest, arguments.port, inputs)
    report_verification(arguments.header, report, arguments.as_json, counts)


def report_verification(
    header: Path, report: VerificationReport, as_json: bool, extra_json: Mapping[str, int] | None = None
) -> None:
    """Print `report`, and exit with status 1 if a check failed."""
    if as_json:
        print_json({**serialize_verification(report), **(extra_json or {})})
    else:
        for runner_name, checks in report.checks.items():
            print_table(Table([runner_name, *_CHECK_HEADERS], [_get_check_cells(check) for check in checks]))
        for latency in report.latencies:
            print(
                f"{latency.function} takes {latency.microseconds:g} us: "
                f"{latency.cycles:,} cycles at {latency.core_hz / 1e6:g} MHz."
            )
        print_diagnostics(report.notes)
        print_conclusion(header, report)
    if report.failures:
        raise typer.Exit(1)


def print_conclusion(header: Path, report: VerificationReport) -> None:
    if report.failures:
        print_line(f"FAILED: {report.failures[0]}")
    else:
        print_line(f"PASSED: {header} matches Python ({'; '.join(report.checks)}).")


def _get_check_cells(check: CheckResult) -> list[Cell]:
    status = "FAILED" if check.failure else "" if check.tolerance is None else "ok"
    return [
        check.function,
        check.case_name,
        check.reference_name,
        check.step_count,
        check.difference,
        check.tolerance,
        status,
    ]
