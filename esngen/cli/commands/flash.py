"""`esngen flash`."""

import shlex
import signal
import sys

from esngen.cli.arguments import FlashArguments
from esngen.cli.commands.verify import report_verification
from esngen.cli.output import print_json, print_line
from esngen.cli.serializers import serialize_firmware
from esngen.common.errors import HeaderExecutionError, InputError
from esngen.common.text import escape_control_characters
from esngen.deploy.boards import find_board
from esngen.deploy.flash import (
    FlashRequest,
    build_without_flashing,
    describe_firmware,
    flash_board,
    list_flash_commands,
)
from esngen.render.manifest import Manifest
from esngen.verify.verification import VerificationReport


def run_command(arguments: FlashArguments) -> None:
    if arguments.emulate + arguments.build_only + arguments.dry_run > 1:
        raise InputError("give only one of --emulate, --build-only and --dry-run")
    if arguments.output and not arguments.build_only:
        raise InputError("-o requires --build-only")
    header, board, as_json = arguments.header, find_board(arguments.board), arguments.as_json
    request = FlashRequest(
        header,
        Manifest.from_header(header),
        board,
        arguments.emulate,
        arguments.port,
        arguments.probe,
        arguments.drive,
        arguments.upload_baud,
        arguments.eeprom,
        arguments.timeout,
    )
    # Exiting by an exception lets the context managers stop an emulator.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        if arguments.dry_run:
            commands = list_flash_commands(request)
            _print_result({"commands": commands}, [shlex.join(command) for command in commands], as_json)
        elif arguments.build_only:
            firmware = build_without_flashing(
                request, arguments.output or header.parent, force=arguments.force
            )
            lines = [f"Wrote {firmware.elf} and {firmware.image}.", describe_firmware(firmware, board)]
            _print_result(serialize_firmware(firmware), lines, as_json)
        else:
            firmware, report = flash_board(request, _report_progress)
            sizes = {"flash_bytes": firmware.flash_bytes, "ram_bytes": firmware.ram_bytes}
            report_verification(header, report, as_json, sizes)
    except HeaderExecutionError as error:
        report_verification(header, VerificationReport({}, [str(error)], []), as_json)


def _print_result(document: object, lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        for line in lines:
            print_line(line)


def _report_progress(stage: str) -> None:
    """Print only to a terminal, so that in a pipe an error message is the only line."""
    if sys.stderr.isatty():
        print(escape_control_characters(stage), file=sys.stderr)
