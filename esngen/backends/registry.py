"""One record for each core that a header can be exported for.

`--help` imports this module, so the records name their backends and do not import them.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Toolchain:
    """How to compile for a core, and how to run and time the result."""

    core: str  # the name of the emulated core
    compiler: str
    flags: tuple[str, ...]
    package: str  # the Debian packages that provide the compiler
    emulator: str  # a key of the runner tables in `verify` and `measure`
    cycle_model: str | None  # a key of `measure.cycle_models`; None where the emulator counts cycles
    default_clock_mhz: float
    zig_flags: tuple[str, ...] = ()  # select the same core in `zig cc`; empty if it cannot build for it


@dataclass(frozen=True)
class LoopConfig:
    """When portable C uses loops over tables instead of unrolled rows, and their stride."""

    max_unrolled_weights: int  # nonzero weights in a layer
    max_unrolled_wide_weights: int  # the same, with 64-bit accumulators
    stride: int  # terms per iteration of a dense row's loop; 0 also disables the layer's inline assembly


@dataclass(frozen=True)
class Target:
    """A value of `--target`. Backends are "module:Class" in `esngen.backends`, and are tried in order."""

    default_precision: Literal["fixed", "float"]
    toolchain: Toolchain
    is_generic: bool = False  # specific to no core, so any board accepts it and it has no resource budget
    backends: tuple[str, ...] = ()
    size_backends: tuple[str, ...] = ()  # replace `backends` under `--optimize size`
    speed_loops: LoopConfig = LoopConfig(700, 300, stride=4)
    size_loops: LoopConfig = LoopConfig(4, 2, stride=2)

    def get_loop_config(self, optimize_for_size: bool) -> LoopConfig:
        """Return the loop limits of portable C for this optimization goal."""
        return self.size_loops if optimize_for_size else self.speed_loops


_CORTEX_M0 = Toolchain(
    core="Cortex-M0",
    compiler="arm-none-eabi-gcc",
    flags=("-mthumb", "-mcpu=cortex-m0plus"),
    package="gcc-arm-none-eabi",
    emulator="unicorn",
    cycle_model="Cortex-M0",
    default_clock_mhz=48.0,
    zig_flags=("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0plus"),
)
_CORTEX_M4 = Toolchain(
    core="Cortex-M4",
    compiler="arm-none-eabi-gcc",
    flags=("-mthumb", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"),
    package="gcc-arm-none-eabi",
    emulator="unicorn",
    cycle_model="Cortex-M4",
    default_clock_mhz=80.0,
    zig_flags=("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
)
_RV32 = Toolchain(
    core="RV32IMC",
    compiler="riscv64-unknown-elf-gcc",
    flags=("-march=rv32imc", "-mabi=ilp32"),
    package="gcc-riscv64-unknown-elf",
    emulator="unicorn",
    cycle_model="RV32IMC",
    default_clock_mhz=160.0,
    zig_flags=("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c"),
)
_AVR = Toolchain(
    core="ATmega328P",
    compiler="avr-gcc",
    flags=("-mmcu=atmega328p",),
    package="gcc-avr avr-libc",
    emulator="simavr",
    cycle_model=None,
    default_clock_mhz=16.0,
)

TARGETS = {
    "generic": Target("float", _CORTEX_M4, is_generic=True),
    "cortex-m0": Target("fixed", _CORTEX_M0, backends=("arm.cortex_m0:CortexM0Backend",)),
    "cortex-m4": Target(
        "float",
        _CORTEX_M4,
        backends=(
            "arm.cortex_m4_q15:CortexM4Q15Backend",
            "arm.cortex_m4_wide:CortexM4WideBackend",
            "arm.cortex_m4_f32:CortexM4FloatBackend",
        ),
    ),
    "rv32": Target(
        "fixed",
        _RV32,
        backends=("riscv.rv32:Rv32Backend",),
        speed_loops=LoopConfig(700, 300, stride=8),
        size_loops=LoopConfig(4, 2, stride=4),
    ),
    "avr": Target(
        "fixed",
        _AVR,
        backends=("avr.backend:AvrBackend",),
        size_backends=("avr.backend:AvrBackend",),
        speed_loops=LoopConfig(300, 8, stride=0),
        size_loops=LoopConfig(4, 2, stride=0),
    ),
}
