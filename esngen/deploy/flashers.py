"""One class for each method of writing firmware to a board."""

import re
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from esngen.backends.registry import Toolchain
from esngen.common.errors import InputError, ToolError
from esngen.deploy import discovery
from esngen.deploy.discovery import UsbId
from esngen.deploy.images import BootChecksum, encode_uf2
from esngen.toolchain.elf import convert_elf
from esngen.toolchain.process import ToolInvocation, find_executable

# avrdude 6 and 7 print "0x1e9516", and avrdude 8 prints "1E 95 16".
_DEVICE_SIGNATURE = re.compile(r"device signature = (?:0x)?((?:[0-9a-f]{2} ?){3})", re.IGNORECASE)


@dataclass(frozen=True)
class FlashConnection:
    """How to reach a board. Each flasher reads the fields that apply to it."""

    port: str
    upload_baud: int | None = None
    probe: str | None = None  # the debug probe's serial number
    drive: Path | None = None


@dataclass(frozen=True)
class Flasher(ABC):
    """Converts an ELF file to an image, and gives the command that writes the image to a board.

    Attributes:
        cli_option: The option of `esngen flash` that applies only to this kind of flasher.
        image_suffix: The file name extension of the image.
        boot_checksum: The checksum that the chip's boot ROM requires, if any.
    """

    cli_option: ClassVar[str]
    image_suffix: ClassVar[str] = ".hex"
    boot_checksum: BootChecksum | None = field(default=None, kw_only=True)

    def create_image(self, elf: Path, toolchain: Toolchain, flash_start: int) -> bytes:
        return convert_elf(elf, toolchain, "ihex")

    def resolve_connection(self, connection: FlashConnection) -> FlashConnection:
        """Validate the user's settings and discover the others. Raises ToolError if no board is found."""
        return connection

    @abstractmethod
    def require_tools(self) -> None:
        """Raise ToolError if a required program is not installed."""

    @abstractmethod
    def build_invocation(self, image_name: str, connection: FlashConnection) -> ToolInvocation:
        """Return the command that flashes the file `image_name` in the working directory."""


@dataclass(frozen=True)
class AvrdudeFlasher(Flasher):
    """Uploads through an Arduino boot loader.

    Attributes:
        parts: avrdude's name and the signature of each chip that runs the firmware. The first is the default.
        hint: Shown if avrdude fails.
        default_baud: The boot loader's baud rate.
    """

    cli_option = "--upload-baud"
    parts: tuple[tuple[str, int], ...]
    hint: str
    default_baud: int = 115_200

    def require_tools(self) -> None:
        find_executable("avrdude", "avrdude")

    def build_invocation(self, image_name: str, connection: FlashConnection) -> ToolInvocation:
        # -D skips the chip erase, which the boot loader cannot do.
        command = ["avrdude", "-p", self.parts[0][0], "-c", "arduino", "-D", "-q"]
        command += ["-P", connection.port, "-b", str(connection.upload_baud or self.default_baud)]
        command += ["-U", f"flash:w:{image_name}:i"]
        return ToolInvocation(command, self.hint, partial(self._build_retry, image_name, connection))

    def _build_retry(
        self, image_name: str, connection: FlashConnection, output: str
    ) -> ToolInvocation | None:
        """Select the part by the signature in `output`. avrdude writes nothing after a mismatch."""
        match = _DEVICE_SIGNATURE.search(output)
        if not match or (signature := int(match[1].replace(" ", ""), 16)) == self.parts[0][1]:
            return None
        if matching_parts := tuple(part for part in self.parts if part[1] == signature):
            return replace(self, parts=matching_parts).build_invocation(image_name, connection)
        raise ToolError(
            f"the chip on {connection.port} has the signature 0x{signature:06x}, but the firmware needs one "
            f"of {', '.join(name for name, _ in self.parts)}; check --board and --port"
        )


@dataclass(frozen=True)
class OpenOcdFlasher(Flasher):
    """Programs the chip through a debug probe.

    Attributes:
        scripts: OpenOCD's configuration files for the probe and the chip.
        probe_ids: The USB IDs of the probes that have a serial port, by which they are discovered.
        has_lowercase_serial_number: OpenOCD matches the case exactly, and Windows reports upper case.
    """

    cli_option = "--probe"
    scripts: tuple[str, ...]
    probe_ids: tuple[UsbId, ...] = ()
    has_lowercase_serial_number: bool = False

    def resolve_connection(self, connection: FlashConnection) -> FlashConnection:
        probe = connection.probe or self._find_probe(connection.port)
        if probe and not (probe.isascii() and probe.isalnum()):  # it becomes part of a Tcl command
            raise InputError(f"a probe's serial number may contain only letters and digits, not {probe!r}")
        return replace(connection, probe=probe)

    def require_tools(self) -> None:
        find_executable("openocd", "openocd")

    def build_invocation(self, image_name: str, connection: FlashConnection) -> ToolInvocation:
        settings = [f"{server}_port disabled" for server in ("gdb", "telnet", "tcl")]
        settings += [f"adapter serial {connection.probe}"] if connection.probe else []
        command = ["openocd", "-c", "; ".join(settings)]
        command += [argument for script in self.scripts for argument in ("-f", script)]
        command += ["-c", f"program {image_name} verify reset exit"]
        return ToolInvocation(
            command, "check that the board has power, and that its debug probe is connected"
        )

    def _find_probe(self, port: str) -> str | None:
        """Return the serial number of the probe that owns `port`. Without it OpenOCD may use any probe."""
        if serial_number := discovery.find_serial_number(port, self.probe_ids):
            return serial_number.lower() if self.has_lowercase_serial_number else serial_number
        if len(probes := discovery.find_usb_devices(self.probe_ids)) > 1:
            names = ", ".join(probe.serial_number or probe.device for probe in probes)
            raise InputError(f"several debug probes are connected ({names}); select one with --probe")
        return None


@dataclass(frozen=True)
class Uf2Flasher(Flasher):
    """Copies a UF2 file to the drive that a boot loader presents over USB.

    Attributes:
        family_id: The chip's UF2 family ID.
        drive_name: Text in the drive's INFO_UF2.TXT that identifies the board.
        device_name: The board's name in messages.
        hint: Tells the user how to enter the boot loader.
    """

    cli_option = "--drive"
    image_suffix = ".uf2"
    family_id: int
    drive_name: str
    device_name: str
    hint: str

    def create_image(self, elf: Path, toolchain: Toolchain, flash_start: int) -> bytes:
        return encode_uf2(convert_elf(elf, toolchain, "binary"), flash_start, self.family_id)

    def resolve_connection(self, connection: FlashConnection) -> FlashConnection:
        drive = connection.drive or self._find_drive()
        if not self._is_board_drive(drive):
            raise InputError(
                f"{drive} is not a {self.device_name}'s drive: "
                f"it has no INFO_UF2.TXT that names {self.drive_name}"
            )
        return replace(connection, drive=drive.absolute())

    def require_tools(self) -> None:
        """Copying needs only Python."""

    def build_invocation(self, image_name: str, connection: FlashConnection) -> ToolInvocation:
        assert connection.drive
        command = [
            sys.executable,
            "-m",
            "esngen.deploy.uf2_copy",
            image_name,
            str(connection.drive / image_name),
        ]
        return ToolInvocation(command, self.hint)

    def _find_drive(self) -> Path:
        drives = [drive for drive in discovery.list_fat_drives() if self._is_board_drive(drive)]
        if not drives:
            raise ToolError(f"no {self.drive_name} drive is mounted; {self.hint}, or give --drive")
        if len(drives) > 1:
            names = ", ".join(map(str, drives))
            raise InputError(f"several {self.device_name}s are connected ({names}); select one with --drive")
        return drives[0]

    def _is_board_drive(self, drive: Path) -> bool:
        try:
            return self.drive_name.encode() in (drive / "INFO_UF2.TXT").read_bytes()
        except OSError:
            return False
