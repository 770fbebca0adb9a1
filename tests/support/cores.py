"""Builds a header for a 32-bit core with GCC or Clang, and runs it under unicorn with ABI checks."""

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const, riscv_const

from esngen.toolchain.sources import get_resource_path
from tests.support.tools import STRICT_FLAGS, require_programs, run_command

FLASH_START, RAM_START, ROW_BUFFER, REGION_BYTES = 0x0800_0000, 0x2000_0000, 0x3000_0000, 1 << 20
STACK_TOP, RETURN_ADDRESS = RAM_START + REGION_BYTES - 64, FLASH_START + REGION_BYTES - 16

_ARM = ["arm-none-eabi-gcc", "-mthumb"], ["--target=arm-none-eabi", "-mthumb"]
_RISCV = ["riscv64-unknown-elf-gcc"], ["--target=riscv32", "-mno-relax"]
# By target: (the GCC command, Clang's flags for the architecture, both compilers' flags for the core).
CORES = {
    "cortex-m0": (*_ARM, ["-mcpu=cortex-m0"]),
    "cortex-m4": (*_ARM, ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]),
    "rv32": (*_RISCV, ["-march=rv32imc", "-mabi=ilp32"]),
}

# Each step works in place, on a buffer that has only the alignment of its element type.
_DRIVER = """
#include "net.h"
#ifdef __cplusplus
extern "C" {
#endif
uintptr_t __stack_chk_guard;
__attribute__((used, noreturn)) void __stack_chk_fail(void) { __builtin_trap(); }
__attribute__((used)) void run_rows(int32_t row_count, SIGNAL *row, int32_t width)
{
    static net_state state;
    net_init(&state);
    for (; row_count > 0; row_count--, row += width) STEP(&state, row, row);
}
#ifdef __cplusplus
}
#endif
"""


class AbiCheckedFirmware:
    """A header linked with the driver. `flags` go to `compiler`, "gcc" or "clang"; GCC always links."""

    def __init__(self, header, core, is_fixed=True, compiler="gcc", flags=("-O2",)):
        gcc, clang_flags, machine_flags = CORES[core]
        require_programs(gcc[0])
        self.is_arm, self.dtype = gcc == _ARM[0], np.int16 if is_fixed else np.float32
        source, object_file, executable = (
            header.with_name(f"driver.{suffix}") for suffix in ("c", "o", "elf")
        )
        source.write_text(_DRIVER)
        defines = (
            ["-DSIGNAL=int16_t", "-DSTEP=net_step_q"] if is_fixed else ["-DSIGNAL=float", "-DSTEP=net_step"]
        )
        compiler_command = gcc if compiler == "gcc" else ["clang", *clang_flags]
        common_flags = [*machine_flags, "-ffreestanding", "-ffp-contract=off"]
        run_command(
            *compiler_command, *common_flags, *STRICT_FLAGS, *defines, *flags, "-c", source, "-o", object_file
        )
        link_flags = ["-nostdlib", "-ffunction-sections", "-Wl,--gc-sections,--entry=run_rows"]
        link_flags += ["-T", get_resource_path("firmware", "emulator.ld")]
        link_inputs = [get_resource_path("firmware", "memory.c"), object_file, "-lgcc"]
        run_command(*gcc, *common_flags, *link_flags, *link_inputs, "-o", executable)
        with executable.open("rb") as file:
            elf = ELFFile(file)
            self.symbols = {s.name: s["st_value"] for s in elf.get_section_by_name(".symtab").iter_symbols()}
            self.sections = [
                (s["sh_addr"], s.data()) for s in elf.iter_sections("SHT_PROGBITS") if s["sh_addr"]
            ]

    @property
    def has_kernel(self):
        return any("net_kernel" in name for name in self.symbols)

    @property
    def flash_bytes(self):
        return sum(len(data) for _, data in self.sections)

    def run(self, inputs, output_count, simulate_interrupts=False):
        """Return each row's outputs. Simulating interrupts also counts the executed instructions."""
        rows = np.zeros((len(inputs), max(inputs.shape[1], output_count) | 1), self.dtype)
        rows[:, : inputs.shape[1]] = inputs
        machine = self._create_machine()
        machine.mem_write(ROW_BUFFER, rows.tobytes())
        if self.is_arm:
            call_registers = ["r0", "r1", "r2", "lr"]
            callee_saved = [*(f"r{i}" for i in range(4, 12)), *(f"s{i}" for i in range(16, 32))]
        else:
            call_registers = ["a0", "a1", "a2", "ra"]
            callee_saved = ["tp", *(f"s{i}" for i in range(12))]
            machine.reg_write(self._get_register_id("gp"), self.symbols.get("__global_pointer$", 0))
        call_values = (len(rows), ROW_BUFFER, rows.shape[1], RETURN_ADDRESS | self.is_arm)
        preserved = {name: 0x5A5A_0000 + i for i, name in enumerate(callee_saved)} | {"sp": STACK_TOP}
        for name, value in (*preserved.items(), *zip(call_registers, call_values, strict=True)):
            machine.reg_write(self._get_register_id(name), value)
        self.instruction_count = 0
        if simulate_interrupts:
            machine.hook_add(unicorn.UC_HOOK_CODE, self._simulate_interrupt)
        machine.emu_start(self.symbols["run_rows"] | self.is_arm, RETURN_ADDRESS, timeout=60_000_000)
        assert machine.reg_read(self._get_register_id("pc")) == RETURN_ADDRESS, "run_rows did not return"
        assert {name: machine.reg_read(self._get_register_id(name)) for name in preserved} == preserved
        results = np.frombuffer(machine.mem_read(ROW_BUFFER, rows.nbytes), self.dtype)
        return results.reshape(rows.shape)[:, :output_count]

    def _simulate_interrupt(self, machine, *_):
        """Overwrite the memory below the stack pointer, as an interrupt may before any instruction."""
        stack_pointer = machine.reg_read(self._get_register_id("sp"))
        assert stack_pointer % (4 if self.is_arm else 16) == 0
        machine.mem_write(stack_pointer - 256, b"\xa5" * 256)
        self.instruction_count += 1

    def _get_register_id(self, name):
        module, prefix = (arm_const, "UC_ARM_REG_") if self.is_arm else (riscv_const, "UC_RISCV_REG_")
        return getattr(module, prefix + name.upper())

    def _create_machine(self):
        if self.is_arm:
            machine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            machine.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        else:
            machine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        machine.mem_map(FLASH_START, REGION_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        for address in (RAM_START, ROW_BUFFER):
            machine.mem_map(address, REGION_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        for address, data in self.sections:
            machine.mem_write(address, data)
        return machine
