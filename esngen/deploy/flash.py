"""Builds the test firmware, flashes it and verifies the header on the board."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from esngen.common.errors import InputError, ToolError
from esngen.common.file_io import write_atomically
from esngen.common.overwrite import check_replaceable, has_content
from esngen.deploy import discovery
from esngen.deploy.boards import Board
from esngen.deploy.emulators import run_emulator
from esngen.deploy.firmware import (
    FirmwareImage,
    build_firmware,
    check_target,
    create_image,
    get_output_paths,
    plan_build,
)
from esngen.deploy.flashers import FlashConnection
from esngen.deploy.serial.protocol import open_port
from esngen.deploy.serial.verification import verify_board
from esngen.render.manifest import Manifest
from esngen.toolchain.process import run_tool
from esngen.verify.verification import VerificationReport

_MAX_TIMEOUT_SECONDS = 86_400
_HARNESS_SYMBOL = b"\0step_rows\0"  # in the string table of the firmware of every release

ProgressCallback = Callable[[str], None]


@dataclass(frozen=True)
class FlashRequest:
    """The options of `esngen flash`, validated on construction.

    Attributes:
        header: The header file.
        manifest: Its manifest.
        board: The board to build for.
        emulate: Use the board's emulator instead of hardware.
        port: The serial port; by default it is discovered.
        probe: The debug probe's serial number; by default it is discovered.
        drive: The mount point of the boot loader's drive; by default it is discovered.
        upload_baud: The boot loader's baud rate; by default the flasher's.
        eeprom: Also check that learned weights survive a reset in EEPROM.
        timeout_seconds: The flasher's timeout.
    """

    header: Path
    manifest: Manifest
    board: Board
    emulate: bool = False
    port: str | None = None
    probe: str | None = None
    drive: Path | None = None
    upload_baud: int | None = None
    eeprom: bool = False
    timeout_seconds: float = 120.0

    def __post_init__(self) -> None:
        check_target(self.header, self.manifest, self.board)
        values = {
            "--port": self.port,
            "--probe": self.probe,
            "--drive": self.drive,
            "--upload-baud": self.upload_baud,
        }
        valid_options = () if self.emulate else ("--port", self.board.flasher.cli_option)
        for option, value in values.items():
            if value is not None and option not in valid_options:
                conflicting_option = "--emulate" if self.emulate else f"--board {self.board.name}"
                raise InputError(f"{option} cannot be combined with {conflicting_option}")
        if self.eeprom and not self.supports_eeprom:
            raise InputError(
                "--eeprom needs a board with an EEPROM, and a header that was exported with --online"
            )
        if not 0 < self.timeout_seconds <= _MAX_TIMEOUT_SECONDS:
            raise InputError(f"--timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS:,} seconds")

    @property
    def supports_eeprom(self) -> bool:
        return bool(self.board.eeprom_bytes and self.manifest.config.online)


def flash_board(
    request: FlashRequest, report_progress: ProgressCallback = lambda _: None
) -> tuple[FirmwareImage, VerificationReport]:
    """Build, flash and verify, passing `report_progress` a message for each stage.

    The firmware's files are temporary, and no longer exist on return.
    """
    with tempfile.TemporaryDirectory() as directory:
        firmware = build_firmware(request.header, request.manifest, request.board, Path(directory))
        report_progress(describe_firmware(firmware, request.board))
        run_firmware = _run_on_emulator if request.emulate else _run_on_hardware
        return firmware, run_firmware(request, firmware.image, report_progress)


def build_without_flashing(
    request: FlashRequest, output_directory: Path, *, force: bool = False
) -> FirmwareImage:
    """Write the ELF file and the image. Without `force`, only an earlier build's files are replaced."""
    board = request.board
    elf, image = get_output_paths(request.manifest, board, output_directory)
    check_replaceable(elf, "test firmware", lambda path: _HARNESS_SYMBOL in path.read_bytes(), force=force)
    check_replaceable(
        image,
        "test firmware",
        lambda path: has_content(elf) and path.read_bytes() == create_image(elf, board),
        force=force,
    )
    with tempfile.TemporaryDirectory() as directory:
        firmware = build_firmware(request.header, request.manifest, board, Path(directory))
        write_atomically({elf: firmware.elf.read_bytes(), image: firmware.image.read_bytes()})
    return replace(firmware, elf=elf, image=image)


def list_flash_commands(request: FlashRequest) -> list[Sequence[str]]:
    """Return the build and flash commands, with PORT and DRIVE as placeholders for absent devices."""
    board = request.board
    build_commands = plan_build(request.header, request.manifest, board, Path()).list_commands()
    try:
        connection = _resolve_connection(request)
    except ToolError:
        port, drive = request.port or "PORT", request.drive or Path("DRIVE")
        connection = FlashConnection(port, request.upload_baud, request.probe, drive)
    _, image = get_output_paths(request.manifest, board, Path())
    return [*build_commands, board.flasher.build_invocation(image.name, connection).command]


def describe_firmware(firmware: FirmwareImage, board: Board) -> str:
    return (
        f"The firmware uses {firmware.flash_bytes:,} of the {board.name}'s {board.flash.size:,} bytes of "
        f"flash, and about {firmware.ram_bytes:,} of its {board.ram.size:,} bytes of RAM."
    )


def _run_on_hardware(
    request: FlashRequest, image: Path, report_progress: ProgressCallback
) -> VerificationReport:
    request.board.flasher.require_tools()
    connection = _resolve_connection(request)
    open_port(connection.port).close()  # detects a wrong port before the board is overwritten
    report_progress(f"Flashing the {request.board.name}.")
    _upload_image(request, image, connection)
    report_progress(f"Verifying on {connection.port}.")
    return verify_board(request.header, request.manifest, connection.port, eeprom=request.eeprom)


def _run_on_emulator(
    request: FlashRequest, image: Path, report_progress: ProgressCallback
) -> VerificationReport:
    emulator = request.board.require_emulator()
    with run_emulator(emulator.create_launcher(image, image.parent)) as port:
        if emulator.boot_loader_baud:
            request.board.flasher.require_tools()
            report_progress(f"Flashing the emulated {request.board.name}.")
            _upload_image(request, image, FlashConnection(port, emulator.boot_loader_baud))
        report_progress(f"Verifying on {emulator.name}.")
        report = verify_board(
            request.header, request.manifest, port, emulated=True, eeprom=request.supports_eeprom
        )
    latencies = report.latencies if emulator.has_cycle_counter else []
    return replace(report, latencies=latencies, notes=[*report.notes, emulator.latency_note])


def _upload_image(request: FlashRequest, image: Path, connection: FlashConnection) -> None:
    run_tool(
        request.board.flasher.build_invocation(image.name, connection), image.parent, request.timeout_seconds
    )


def _resolve_connection(request: FlashRequest) -> FlashConnection:
    port = request.port or discovery.find_port(request.board)
    port = port if os.name == "nt" else str(Path(port).absolute())  # the flasher runs in another directory
    discovery.check_port(request.board, port)
    connection = FlashConnection(port, request.upload_baud, request.probe, request.drive)
    return request.board.flasher.resolve_connection(connection)
