"""One class for each board emulator. A pseudo-terminal serves as the emulated board's serial port."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from esngen.common.errors import HeaderExecutionError, ToolError
from esngen.toolchain.compilers import find_host_compiler
from esngen.toolchain.process import (
    ToolInvocation,
    find_executable,
    run_compiler,
    run_in_background,
    run_tool,
)
from esngen.toolchain.sources import get_resource_path

_NPM_TIMEOUT_SECONDS = 60

# Maps a pseudo-terminal's name and its master descriptor to the emulator's command.
Launcher = Callable[[str, int], Sequence[str]]


@dataclass(frozen=True)
class BoardEmulator(ABC):
    """Runs a firmware image.

    Attributes:
        name: For progress messages.
        has_cycle_counter: False if the latencies that the firmware reports are meaningless.
        latency_note: Tells the user what the latencies are based on.
        boot_loader_baud: If set, the emulator starts with only a boot loader, through which the board's
            flasher uploads the image at this rate. Otherwise it starts with the image in flash.
    """

    name: ClassVar[str]
    has_cycle_counter: ClassVar[bool] = True
    latency_note: ClassVar[str]
    boot_loader_baud: int | None = field(default=None, kw_only=True)

    def create_launcher(self, image: Path, build_directory: Path) -> Launcher:
        """Return a launcher for `image`, which need not exist yet. Raises ToolError for a missing tool."""
        if sys.platform != "linux":
            raise ToolError("--emulate needs Linux or WSL; elsewhere use 'esngen verify --on emulator'")
        return self._create_launcher(image, build_directory)

    @abstractmethod
    def _create_launcher(self, image: Path, build_directory: Path) -> Launcher: ...


@dataclass(frozen=True)
class QemuEmulator(BoardEmulator):
    name = "qemu"
    has_cycle_counter = False
    latency_note = "QEMU does not count cycles, so there is no time per step"
    program: str
    debian_package: str
    machine_options: tuple[
        str, ...
    ]  # with "-serial null" for each UART before the one that the firmware uses

    def _create_launcher(self, image: Path, build_directory: Path) -> Launcher:
        command = [find_executable(self.program, self.debian_package), *self.machine_options]
        command += ["-nodefaults", "-display", "none"]
        command += ["-chardev", "serial,id=uart,path=/dev/fdset/1", "-serial", "chardev:uart"]
        command += ["-device", "loader,file=" + str(image).replace(",", ",,")]
        return lambda _port, master: [*command, "-add-fd", f"fd={master},set=1"]


@dataclass(frozen=True)
class Rp2040jsEmulator(BoardEmulator):
    """Runs host_sim/pico.js."""

    name = "rp2040js"
    latency_note = "the times are rp2040js's estimate, which excludes flash wait states"

    def _create_launcher(self, image: Path, build_directory: Path) -> Launcher:
        node = find_executable("node", "nodejs")
        query = ToolInvocation(
            [find_executable("npm", "npm"), "root", "-g"], "check your Node.js installation"
        )
        package = Path(run_tool(query, Path.home(), _NPM_TIMEOUT_SECONDS).strip(), "rp2040js")
        if not package.is_dir():
            raise ToolError("rp2040js was not found; install it (npm install -g rp2040js)")
        command = [node, get_resource_path("host_sim", "pico.js"), str(package), str(image)]
        return lambda _port, master: [*command, str(master)]


@dataclass(frozen=True)
class SimavrEmulator(BoardEmulator):
    """Runs host_sim/uno.c, an ATmega328P at 16 MHz."""

    name = "simavr"
    latency_note = "the times are from simavr's cycle count"
    boot_loader: str  # a HEX file, relative to the Arduino AVR core

    def _create_launcher(self, image: Path, build_directory: Path) -> Launcher:
        return build_uno_launcher(self._find_boot_loader(), build_directory)

    def _find_boot_loader(self) -> Path:
        user_cores = Path.home().glob(".arduino15/packages/arduino/hardware/avr/*")
        for core in (Path("/usr/share/arduino/hardware/arduino/avr"), *user_cores):
            if (core / self.boot_loader).is_file():
                return core / self.boot_loader
        raise ToolError(
            "Arduino's boot loader was not found; install it (Debian: apt install arduino-core-avr)"
        )


def build_uno_launcher(hex_file: Path, build_directory: Path) -> Launcher:
    """Compile host_sim/uno.c into `build_directory`. The chip starts with `hex_file` in its flash."""
    simulator, source = str(build_directory / "uno"), get_resource_path("host_sim", "uno.c")
    try:
        run_compiler([*find_host_compiler(), "-O2", source, "-lsimavr", "-lelf", "-o", simulator])
    except (HeaderExecutionError, ToolError) as error:
        raise ToolError(
            "emulating a Uno needs libsimavr; "
            f"install it (Debian: apt install libsimavr-dev libelf-dev): {error}"
        ) from None
    return lambda port, master: [simulator, str(hex_file), port, str(master)]


@contextmanager
def run_emulator(launcher: Launcher) -> Iterator[str]:
    """Run an emulator until the block exits, and yield the name of its serial port."""
    import tty  # not available on Windows

    master, slave = os.openpty()
    try:  # the slave stays open here, so that the emulator sees no hangup between clients
        tty.setraw(slave)
        os.set_blocking(master, False)
        port = os.ttyname(slave)
        with run_in_background(launcher(port, master), "the emulator", master):
            yield port
    finally:
        os.close(slave)
