"""The `--json` form of other packages' results.

Scripts read these keys, so each is written out here: renaming a field must not change the output.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from esngen.deploy.firmware import FirmwareImage
    from esngen.deploy.tool_status import BoardToolStatus
    from esngen.measure.resources import ResourceReport
    from esngen.papers.experiment import TableEntry
    from esngen.pipeline.export import ExportResult
    from esngen.verify.verification import VerificationReport


def serialize_board_status(status: BoardToolStatus) -> dict[str, Any]:
    return {
        "board": status.board,
        "title": status.title,
        "target": status.target,
        "serial": status.serial_link,
        "flash_bytes": status.flash_bytes,
        "ram_bytes": status.ram_bytes,
        "ports": status.ports,
        "missing": status.missing_tools,
    }


def serialize_export(result: ExportResult) -> dict[str, Any]:
    config = result.config
    return {
        "name": config.name,
        "target": config.target,
        "precision": config.precision,
        "online": config.online,
        "rate": config.rate,
        "optimize": config.optimize,
        "header": str(result.header),
        "arithmetic": result.format_description,
        "deviation": None if result.rms_error is None else result.rms_error.tolist(),
        "companions": [str(path) for path in result.additional_files],
    }


def serialize_firmware(firmware: FirmwareImage) -> dict[str, Any]:
    return {
        "elf": str(firmware.elf),
        "image": str(firmware.image),
        "flash_bytes": firmware.flash_bytes,
        "ram_bytes": firmware.ram_bytes,
        "stack_bytes": firmware.stack_bytes,
    }


def serialize_resources(report: ResourceReport, clock_mhz: float) -> dict[str, Any]:
    return {
        "core": report.core,
        "compiler": report.compiler,
        "cycles_estimated": report.cycles_estimated,
        "cycles_basis": report.cycles_basis,
        "functions": {
            name: {
                "flash": profile.flash_bytes,
                "ram": profile.ram_bytes,
                "stack": profile.stack_bytes,
                "instructions": {"mean": profile.instructions.mean, "worst": profile.instructions.maximum},
                "cycles": {"mean": profile.cycles.mean, "worst": profile.cycles.maximum},
                "sample_rate_hz": report.compute_sample_rate(name, clock_mhz),
            }
            for name, profile in report.functions.items()
        },
        "clock_mhz": clock_mhz,
    }


def serialize_table_entry(entry: TableEntry) -> dict[str, Any]:
    return {
        "table": entry.table,
        "task": entry.task,
        "method": entry.method,
        "split": entry.split,
        "paper": entry.published_error,
        "measured": entry.mean_error,
        "spread": entry.standard_deviation,
        "median": entry.median_error,
        "runs": entry.run_count,
        "outliers": entry.outlier_count,
    }


def serialize_verification(report: VerificationReport) -> dict[str, Any]:
    return {
        "passed": not report.failures,
        "checks": {
            runner_name: [
                {
                    "function": check.function,
                    "inputs": check.case_name,
                    "against": check.reference_name,
                    "steps": check.step_count,
                    "difference": check.difference,
                    "allowed": check.tolerance,
                    "failure": check.failure,
                }
                for check in checks
            ]
            for runner_name, checks in report.checks.items()
        },
        "failures": report.failures,
        "notes": report.notes,
        "timings": [
            {
                "function": latency.function,
                "cycles": latency.cycles,
                "microseconds": latency.microseconds,
                "core_hz": latency.core_hz,
            }
            for latency in report.latencies
        ],
    }
