"""Cross-compiles a header and runs it on an emulated Arm or RISC-V core, under unicorn."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import unicorn
from unicorn import arm_const as arm
from unicorn import riscv_const as riscv

from esngen.common.errors import HeaderExecutionError
from esngen.render.manifest import Manifest
from esngen.toolchain.compilers import find_cross_compiler
from esngen.toolchain.elf import ElfProgram, read_elf
from esngen.toolchain.process import run_compiler
from esngen.toolchain.sources import get_resource_path
from esngen.verify.emulated_runner import EmulatedRunner
from esngen.verify.runner import build_harness_arguments

# The memory map of firmware/emulator.ld.
_FLASH_START, _FLASH_BYTES = 0x0800_0000, 16 << 20
_RAM_START, _RAM_BYTES = 0x2000_0000, 1 << 20
_INPUT_BUFFER, _OUTPUT_BUFFER, _BUFFER_BYTES = 0x3000_0000, 0x3100_0000, 1 << 16
STACK_TOP = _RAM_START + _RAM_BYTES
_RETURN_ADDRESS = _FLASH_START + _FLASH_BYTES - 16
_TIMEOUT_MICROSECONDS = 300_000_000


@dataclass(frozen=True)
class _UnicornCpu:
    architecture: int
    mode: int
    model: int
    call_registers: tuple[int, ...]  # three arguments, the stack pointer, the return address
    program_counter: int
    thumb_bit: int  # set in code addresses


def _describe_cortex_m(model: int) -> _UnicornCpu:
    registers = tuple(getattr(arm, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "SP", "LR"))
    return _UnicornCpu(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, model, registers, arm.UC_ARM_REG_PC, 1)


# By `Toolchain.core`.
UNICORN_CPUS = {
    "Cortex-M0": _describe_cortex_m(arm.UC_CPU_ARM_CORTEX_M0),
    "Cortex-M4": _describe_cortex_m(arm.UC_CPU_ARM_CORTEX_M4),
    "RV32IMC": _UnicornCpu(
        unicorn.UC_ARCH_RISCV,
        unicorn.UC_MODE_RISCV32,
        riscv.UC_CPU_RISCV32_SIFIVE_E31,
        tuple(getattr(riscv, f"UC_RISCV_REG_{name}") for name in ("A0", "A1", "A2", "SP", "RA")),
        riscv.UC_RISCV_REG_PC,
        thumb_bit=0,
    ),
}


class UnicornRunner(EmulatedRunner):
    """Counts no cycles; `esngen.measure.profiler.ProfilingRunner` does."""

    def __init__(
        self, header: Path, manifest: Manifest, flags: Sequence[str] = (), harness: str = "batch.c"
    ) -> None:
        super().__init__(manifest)
        program = self._build_program(build_harness_arguments(header, manifest, harness), flags)
        self.flash_bytes, self.ram_bytes, self._symbols = (
            program.flash_bytes,
            program.ram_bytes,
            program.symbols,
        )
        self._cpu = UNICORN_CPUS[self.toolchain.core]
        self._machine = unicorn.Uc(self._cpu.architecture, self._cpu.mode)
        self._machine.ctl_set_cpu_model(self._cpu.model)
        self._machine.mem_map(_FLASH_START, _FLASH_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        writable = {_RAM_START: _RAM_BYTES, _INPUT_BUFFER: _BUFFER_BYTES, _OUTPUT_BUFFER: _BUFFER_BYTES}
        for address, size in writable.items():
            self._machine.mem_map(address, size, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        for section in program.sections.values():
            self._machine.mem_write(section.address, section.data)

    def _build_program(self, harness_arguments: Sequence[str], flags: Sequence[str]) -> ElfProgram:
        command = [
            *find_cross_compiler(self.toolchain).command,
            *("-ffreestanding", "-nostdlib", "-T", get_resource_path("firmware", "emulator.ld")),
            *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
            *(*harness_arguments, get_resource_path("firmware", "memory.c"), *flags, "-lgcc"),
        ]
        with tempfile.TemporaryDirectory() as directory:
            executable = Path(directory, "harness.elf")
            run_compiler([*command, "-o", str(executable)])
            return read_elf(executable)

    def _get_batch_size(self, row_bytes: int) -> int:
        return _BUFFER_BYTES // row_bytes

    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        cpu, machine = self._cpu, self._machine
        machine.mem_write(_INPUT_BUFFER, input_data)
        values = (row_count, _INPUT_BUFFER, _OUTPUT_BUFFER, STACK_TOP, _RETURN_ADDRESS | cpu.thumb_bit)
        for register, value in zip(cpu.call_registers, values, strict=True):
            machine.reg_write(register, value)
        try:
            machine.emu_start(self._symbols[symbol] | cpu.thumb_bit, _RETURN_ADDRESS, _TIMEOUT_MICROSECONDS)
        except unicorn.UcError as error:
            raise HeaderExecutionError(f"the header crashed the {self.name}: {error}") from None
        if machine.reg_read(cpu.program_counter) != _RETURN_ADDRESS:
            raise HeaderExecutionError(f"the header never returned on the {self.name}")
        return bytes(machine.mem_read(_OUTPUT_BUFFER, output_size))
