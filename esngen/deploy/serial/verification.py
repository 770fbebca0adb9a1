"""Verifies a header on a board, over its serial link."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import HeaderExecutionError
from esngen.deploy.serial.protocol import Command, SerialClient
from esngen.deploy.serial.runner import SerialRunner
from esngen.render.manifest import Manifest
from esngen.verify.comparison import CheckResult
from esngen.verify.inference_checks import NOMINAL_CASE, USER_CASE, Verifier
from esngen.verify.runner import SampleArray
from esngen.verify.verification import MeasuredLatency, VerificationReport

# The budgets of one generated test case. A Uno takes about half a second for each.
_BYTES_PER_CASE, _MULTIPLICATIONS_PER_CASE = 5000, 30_000
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 16, 200


class SerialVerifier(Verifier):
    """Shortens the generated test cases. The user's recordings run in full."""

    def __init__(self, manifest: Manifest, recordings: Sequence[FloatArray]) -> None:
        model = manifest.model
        transfer_limit = _BYTES_PER_CASE / (4 * (len(model.inputs) + len(model.outputs)))
        compute_limit = _MULTIPLICATIONS_PER_CASE / max(1, int(np.count_nonzero(model.unit_weights)))
        row_count = int(np.clip(min(transfer_limit, compute_limit), _MIN_ROW_COUNT, _MAX_ROW_COUNT))
        row_count = max(row_count, 2 * model.front_end.decimation_factor + 2)  # the network must advance
        super().__init__(manifest, recordings, max_update_count=2 * row_count)
        for case_name, inputs in self._stress_cases.items():
            self._stress_cases[case_name] = inputs[:: max(1, len(inputs) // row_count)][:row_count]
        self._in_range_cases[NOMINAL_CASE] = [inputs[: row_count // 2] for inputs in self._calibration.inputs]

    def _check_model_error(self, outputs: Mapping[str, list[SampleArray]]) -> Iterator[CheckResult]:
        """The shortened cases are too small for an RMS error, which export has checked with the same bits."""
        return (check for check in super()._check_model_error(outputs) if check.case_name == USER_CASE)


def verify_board(
    header: Path,
    manifest: Manifest,
    port: str,
    recordings: Sequence[FloatArray] = (),
    *,
    emulated: bool = False,
    eeprom: bool = False,
) -> VerificationReport:
    """Run the checks on a board that has been flashed with the test firmware for `header`.

    Args:
        header: The header file, which must match the firmware's build ID.
        manifest: Its manifest.
        port: The board's serial port.
        recordings: Inputs to run in addition to the generated ones, each of shape (rows, inputs).
        emulated: Label the board as emulated in the report.
        eeprom: Also check that the learned weights survive a reset in EEPROM, which this overwrites.

    Raises:
        ToolError: The port cannot be opened, or no firmware replies.
    """
    checks: list[CheckResult] = []
    errors: list[str] = []
    notes: list[str] = []
    runner = None
    with SerialClient(port) as client:
        try:
            runner = SerialRunner(header, manifest, client, emulated=emulated)
            checks.extend(SerialVerifier(manifest, recordings).run_checks(runner))
            if eeprom and (problem := _check_eeprom_size(runner)):
                # An emulated board's EEPROM is checked without the user's request.
                (notes if emulated else errors).append(problem)
            elif eeprom:
                checks.append(_check_eeprom(runner))
        except HeaderExecutionError as error:
            errors.append(str(error))
        if client.retry_count and not errors:
            notes.append(f"requests retried because their reply was late or lost: {client.retry_count}")
    if runner is None:
        return VerificationReport({}, errors, notes)
    failures = [f"{runner.name}: {check.failure}" for check in checks if check.failure] + errors
    return VerificationReport({runner.name: checks}, failures, notes, _list_latencies(runner))


def _list_latencies(runner: SerialRunner) -> list[MeasuredLatency]:
    core_hz = runner.hello_reply.core_hz
    return [
        MeasuredLatency(function.latency_label, round(cycles), round(1e6 * cycles / core_hz, 2), core_hz)
        for function in runner.functions.values()
        if function.latency_label and core_hz and (cycles := runner.get_mean_cycles(function.name))
    ]


def _check_eeprom_size(runner: SerialRunner) -> str | None:
    """Return a message if the learned weights do not fit in the board's EEPROM."""
    blob_bytes, eeprom_bytes = runner.functions["save"].output_row_bytes, runner.hello_reply.eeprom_bytes
    if blob_bytes <= eeprom_bytes:
        return None
    return f"the learned weights take {blob_bytes} bytes, which exceeds the EEPROM's size of {eeprom_bytes}"


def _check_eeprom(runner: SerialRunner) -> CheckResult:
    saved, client, failure = runner.save(), runner.client, None
    client.send_request(Command.STORE, payload=saved)
    client.reopen_port()
    if client.send_hello().request_count:
        failure = "opening the port did not reset the board, so its EEPROM could not be tested"
    else:
        runner.init()
        recalled = client.send_request(Command.RECALL, len(saved)).payload
        if recalled != saved or not runner.load(recalled) or runner.save() != saved:
            failure = "the learned weights did not survive a reset in EEPROM"
    return CheckResult.from_load_check("EEPROM, after a reset", 1, failure)
