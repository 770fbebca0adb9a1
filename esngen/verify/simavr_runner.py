"""Cross-compiles a header and runs it on an ATmega328P, under simavr."""

import struct
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cffi

from esngen.common.errors import HeaderExecutionError, InputError, ToolError
from esngen.render.manifest import Manifest
from esngen.toolchain.build import AVR_LINK_FLAGS, ProgramBuild
from esngen.toolchain.compilers import find_cross_compiler, find_host_compiler
from esngen.toolchain.elf import read_elf
from esngen.toolchain.sources import get_resource_path
from esngen.verify.emulated_runner import EmulatedRunner
from esngen.verify.host import load_library
from esngen.verify.runner import build_harness_arguments, count_weight_bytes

_FLASH_BYTES, _RAM_BYTES = 32 * 1024, 2 * 1024
_ELF_DATA_OFFSET = 0x80_0000  # the address of the data space in an AVR's ELF file
# The buffers lie beyond the chip's RAM, so they use none of it.
_INPUT_BUFFER, _OUTPUT_BUFFER, _BUFFER_BYTES = 0x4000, 0x6000, 0x2000
_ARGUMENT_REGISTERS = slice(18, 26)  # out, in, row_count
# Each holds its number minus 1 during a call, because the ABI requires r1 to be 0.
_CALLEE_SAVED_REGISTERS = (1, *range(2, 18), 28, 29)
_MAX_CYCLES_PER_ROW = 20_000_000
_STATUS_DESCRIPTIONS = {1: "crashed", 2: "never returned on"}  # by the result of core_call
_DECLARATIONS = """
    struct call_profile { uint64_t cycles, instructions, stack_bytes; };
    void *core_open(void);
    void core_close(void *);
    uint8_t *core_get_flash(void *);
    uint8_t *core_get_data(void *);
    int core_call(void *, uint32_t, uint64_t, struct call_profile *);
"""


class SimavrRunner(EmulatedRunner):
    """Counts cycles exactly. Compiles with -Os, as Arduino does, unless `flags` set another level.

    Raises InputError if the program exceeds the chip's flash or RAM.
    """

    def __init__(
        self, header: Path, manifest: Manifest, flags: Sequence[str] = (), harness: str = "batch.c"
    ) -> None:
        super().__init__(manifest)
        compiler = find_cross_compiler(self.toolchain)
        self._ffi, self._simavr = _load_simavr()
        self._core = self._ffi.gc(self._simavr.core_open(), self._simavr.core_close)
        self._data = self._ffi.buffer(self._simavr.core_get_data(self._core), 1 << 16)
        buffer_flags = (
            f"-Wl,--defsym=rows_in={_ELF_DATA_OFFSET + _INPUT_BUFFER}",
            f"-Wl,--defsym=rows_out={_ELF_DATA_OFFSET + _OUTPUT_BUFFER}",
        )
        arguments = [*build_harness_arguments(header, manifest, harness), "-Os", *flags]
        with tempfile.TemporaryDirectory() as directory:
            build = ProgramBuild(
                compiler.command,
                objects={Path(directory, "harness.o"): arguments},
                link_flags=("-nostartfiles", *AVR_LINK_FLAGS, *buffer_flags, *flags),
                executable=Path(directory, "harness.elf"),
            )
            build.run_commands(count_weight_bytes(manifest), self._require_flash)
            self.load_program(build.executable)

    def load_program(self, executable: Path) -> None:
        """Load an ELF file into the core's flash and RAM."""
        program = read_elf(executable)
        self._require_flash(program.flash_bytes)
        self.flash_bytes, self.ram_bytes, self._symbols = (
            program.flash_bytes,
            program.ram_bytes,
            program.symbols,
        )
        flash = self._ffi.buffer(self._simavr.core_get_flash(self._core), _FLASH_BYTES)
        for section in program.sections.values():
            is_in_ram, start = divmod(section.address, _ELF_DATA_OFFSET)
            (self._data if is_in_ram else flash)[start : start + len(section.data)] = section.data

    def _get_batch_size(self, row_bytes: int) -> int:
        return _BUFFER_BYTES // row_bytes

    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        self._data[_INPUT_BUFFER : _INPUT_BUFFER + len(input_data)] = input_data
        self._data[_ARGUMENT_REGISTERS] = struct.pack("<HHi", _OUTPUT_BUFFER, _INPUT_BUFFER, row_count)
        for register in _CALLEE_SAVED_REGISTERS:
            self._data[register] = bytes([register - 1])
        profile = self._ffi.new("struct call_profile *")
        max_cycles = _MAX_CYCLES_PER_ROW * min(row_count, 100)
        if status := self._simavr.core_call(self._core, self._symbols[symbol], max_cycles, profile):
            raise HeaderExecutionError(f"the header {_STATUS_DESCRIPTIONS[status]} the {self.name}")
        if clobbered := [f"r{r}" for r in _CALLEE_SAVED_REGISTERS if self._data[r] != bytes([r - 1])]:
            raise HeaderExecutionError(
                f"the header does not restore {', '.join(clobbered)} on the {self.name}"
            )
        self.cycles, self.instructions, self.stack_bytes = (
            profile.cycles,
            profile.instructions,
            profile.stack_bytes,
        )
        self._require_memory("RAM with its stack", self.ram_bytes + self.stack_bytes, _RAM_BYTES)
        return bytes(self._data[_OUTPUT_BUFFER : _OUTPUT_BUFFER + output_size])

    def _require_flash(self, required_bytes: int) -> None:
        self._require_memory("flash", required_bytes, _FLASH_BYTES)

    def _require_memory(self, memory: str, required_bytes: int, available_bytes: int) -> None:
        if required_bytes > available_bytes:
            raise InputError(
                f"the model and its test harness need at least {required_bytes:,} bytes of {memory}, and the "
                f"{self.toolchain.core} has {available_bytes:,}; train a smaller model, or for a larger chip "
                "use --on host"
            ) from None


@cache
def _load_simavr() -> tuple[Any, Any]:
    """Return the FFI instance and the library built from host_sim/avr_core.c."""
    find_host_compiler()  # a missing compiler must not be reported as a missing libsimavr
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    try:
        return ffi, load_library(
            ffi, ["-O2", get_resource_path("host_sim", "avr_core.c"), "-lsimavr", "-lelf"]
        )
    except (HeaderExecutionError, ToolError, OSError) as error:
        raise ToolError(
            f"emulating an AVR needs libsimavr; install it (Debian: apt install libsimavr-dev "
            f"libelf-dev), or use --on host ({error})"
        ) from None
