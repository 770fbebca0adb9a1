"""Verifies a header file on the host or on an emulator."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from esngen.backends.registry import TARGETS
from esngen.common.arrays import FloatArray
from esngen.common.errors import HeaderExecutionError
from esngen.render.header import compute_code_digest
from esngen.render.manifest import Manifest
from esngen.verify.comparison import CheckResult
from esngen.verify.emulated_runner import RunnerFactory
from esngen.verify.host import HostRunner
from esngen.verify.inference_checks import Verifier
from esngen.verify.runner import Runner

RunnerKind = Literal["host", "emulator"]

# By `Toolchain.emulator`. Imported on demand, so that verifying on the host loads no emulator.
EMULATED_RUNNERS = {
    "simavr": "esngen.verify.simavr_runner:SimavrRunner",
    "unicorn": "esngen.verify.unicorn_runner:UnicornRunner",
}


@dataclass(frozen=True)
class MeasuredLatency:
    """The mean time of one call, measured by a board's own timer."""

    function: str
    cycles: int
    microseconds: float
    core_hz: int


@dataclass(frozen=True)
class VerificationReport:
    """The header passed if `failures` is empty. `checks` is keyed by runner name."""

    checks: dict[str, list[CheckResult]]
    failures: list[str]
    notes: list[str]
    latencies: list[MeasuredLatency] = field(default_factory=list)


def verify_header(
    header: Path, manifest: Manifest, recordings: Sequence[FloatArray] = (), runner_kind: RunnerKind = "host"
) -> VerificationReport:
    """Compile `header` as it is on disk, and run every check.

    Args:
        header: The header file.
        manifest: Its manifest.
        recordings: Inputs to run in addition to the generated ones, each of shape (rows, inputs).
        on: "emulator" checks both the assembly kernel and the portable C; "host" only the portable C.

    Raises:
        ToolError: A compiler or emulator is missing. A header that does not compile is a reported failure.
    """
    text, portable_macro = header.read_text(errors="replace"), f"{manifest.config.name.upper()}_PORTABLE"
    has_kernel, is_edited = portable_macro in text, compute_code_digest(text) != manifest.code_digest
    flags_by_suffix: dict[str, list[str]] = {"": []}
    if runner_kind == "emulator" and has_kernel:
        flags_by_suffix = {", tuned kernel": [], ", portable C": [f"-D{portable_macro}"]}  # in --json's keys
    checks, failures, notes = {}, [], []
    try:
        runners = {
            suffix: open_runner(header, manifest, runner_kind, flags)
            for suffix, flags in flags_by_suffix.items()
        }
        verifier = Verifier(manifest, recordings)
        for suffix, runner in runners.items():
            name = runner.name + suffix
            checks[name] = list(verifier.run_checks(runner))
            failures += [f"{name}: {check.failure}" for check in checks[name] if check.failure]
    except HeaderExecutionError as error:
        failures.append(str(error))
    if runner_kind == "host" and has_kernel and is_edited:
        failures.append(
            "the code was edited after export, and the host cannot run its assembly kernel; use --on emulator"
        )
    elif runner_kind == "host" and has_kernel:
        notes.append("the host ran the portable C; --on emulator also runs the assembly kernel")
    elif is_edited:
        notes.append("the header's code was edited after export")
    return VerificationReport(checks, failures, notes)


def open_runner(
    header: Path, manifest: Manifest, runner_kind: RunnerKind, flags: Sequence[str] = ()
) -> Runner:
    """Compile `header` with the extra compiler `flags`, for the host or for the emulator of its target."""
    if runner_kind == "host":
        return HostRunner(header, manifest, flags)
    emulator = TARGETS[manifest.config.target].toolchain.emulator
    create_runner: RunnerFactory = pkgutil.resolve_name(EMULATED_RUNNERS[emulator])
    return create_runner(header, manifest, flags, "batch.c")
