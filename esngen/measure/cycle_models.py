"""Cycle estimates for basic blocks on each 32-bit core.

The Arm timings are from the Technical Reference Manuals (Cortex-M0+: DDI 0484, Cortex-M4: DDI 0439), for
memory with no wait states. RISC-V cores differ too much to share a table, so each instruction counts
as one cycle.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import capstone


class BlockCost(NamedTuple):
    instructions: int
    cycles: int


@dataclass(frozen=True)
class CycleModel:
    """The timing of one core.

    Attributes:
        estimate_block: Returns the cost of machine code that runs from its first byte to its last.
        branch_penalty_cycles: The pipeline refill after a taken branch, which `estimate_block` excludes.
        stack_alignment_bytes: The alignment that the ABI requires of the stack pointer.
        description: Completes "Cycles are ..." in reports.
    """

    estimate_block: Callable[[bytes], BlockCost]
    branch_penalty_cycles: int
    stack_alignment_bytes: int
    description: str


class DecodedInstruction(NamedTuple):
    mnemonic: str
    operands: str

    def has_prefix(self, *prefixes: str) -> bool:
        return self.mnemonic.startswith(prefixes)

    @property
    def registers(self) -> list[str]:
        return re.findall(r"\b[a-z]\w+", self.operands)

    @property
    def address_registers(self) -> list[str]:
        """The base register and any index register."""
        return re.findall(r"\b[a-z]\w+", self.operands.partition("[")[2])[:2]

    @property
    def register_list_words(self) -> int:
        """The number of 32-bit words in a register list, such as that of PUSH."""
        registers = re.findall(r"\w+", self.operands.partition("{")[2])
        return len(registers) + sum(register.startswith("d") for register in registers)


_NO_INSTRUCTION = DecodedInstruction("", "")
_THUMB_DISASSEMBLER = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)

# By mnemonic prefix. A division takes the midpoint of the manual's range.
_M4_CYCLES = {
    **dict.fromkeys(("ldrd", "strd"), 3),
    **dict.fromkeys(("sdiv", "udiv"), 7),
    **dict.fromkeys(("tbb", "tbh", "vldr", "vstr"), 2),
    **dict.fromkeys(("vdiv", "vsqrt"), 14),
    **dict.fromkeys(("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"), 3),
}
# The next instruction stalls for one cycle if it reads the result of one of these.
_M4_FPU_LATENCY_PREFIXES = ("vadd", "vsub", "vmul", "vnm", "vml", "vf", "vdiv", "vsqrt", "vcvt")


def _count_m0_plus_cycles(current: DecodedInstruction, _previous: DecodedInstruction) -> int:
    """Assumes the single-cycle multiplier."""
    if current.register_list_words:
        return 1 + current.register_list_words + ("pc" in current.registers)
    return 2 if current.address_registers or current.mnemonic == "bl" else 1


def _count_m4_cycles(current: DecodedInstruction, previous: DecodedInstruction) -> int:
    return _count_m4_issue_cycles(current, previous) + _has_m4_fpu_stall(current, previous)


def _count_m4_issue_cycles(current: DecodedInstruction, previous: DecodedInstruction) -> int:
    if current.register_list_words:
        return 1 + current.register_list_words
    for prefix, cycles in _M4_CYCLES.items():
        if current.has_prefix(prefix):
            return cycles + (current.has_prefix("vldr", "vstr") and current.operands.startswith("d"))
    if current.has_prefix("vmov") and len(current.registers) > 2:
        return 2
    if not current.has_prefix("ldr", "str"):
        return 1
    is_buffered_store = current.has_prefix("str") and len(current.address_registers) == 1
    is_pipelined = (
        previous.has_prefix("ldr")
        and not previous.has_prefix("ldrd")
        and previous.registers[0] not in current.address_registers
    )
    return 1 if is_buffered_store or is_pipelined else 2


def _has_m4_fpu_stall(current: DecodedInstruction, previous: DecodedInstruction) -> bool:
    if not previous.has_prefix(*_M4_FPU_LATENCY_PREFIXES):
        return False
    source_registers = current.registers if current.has_prefix("vstr", "vcmp") else current.registers[1:]
    return previous.registers[0] in source_registers


def _estimate_thumb_block(
    count_cycles: Callable[[DecodedInstruction, DecodedInstruction], int], code: bytes
) -> BlockCost:
    block = [
        DecodedInstruction(mnemonic, operands)
        for _, _, mnemonic, operands in _THUMB_DISASSEMBLER.disasm_lite(code, 0)
    ]
    cycles = sum(count_cycles(current, previous) for previous, current in pairwise([_NO_INSTRUCTION, *block]))
    return BlockCost(len(block), cycles)


def _estimate_riscv_block(code: bytes) -> BlockCost:
    instruction_count = offset = 0
    while offset < len(code):
        is_compressed = code[offset] & 0b11 != 0b11
        offset += 2 if is_compressed else 4
        instruction_count += 1
    return BlockCost(instruction_count, instruction_count)


_ARM_DESCRIPTION = "estimated from Arm's timing tables for the {}, with no wait states"

# By `Toolchain.cycle_model`.
CYCLE_MODELS = {
    "Cortex-M0": CycleModel(
        partial(_estimate_thumb_block, _count_m0_plus_cycles),
        branch_penalty_cycles=1,
        stack_alignment_bytes=8,
        description=_ARM_DESCRIPTION.format("Cortex-M0+"),
    ),
    "Cortex-M4": CycleModel(
        partial(_estimate_thumb_block, _count_m4_cycles),
        branch_penalty_cycles=2,  # the manual gives 1 to 3
        stack_alignment_bytes=8,
        description=_ARM_DESCRIPTION.format("Cortex-M4"),
    ),
    "RV32IMC": CycleModel(
        _estimate_riscv_block,
        branch_penalty_cycles=0,
        stack_alignment_bytes=16,
        description="estimated as one per instruction, which most RV32 cores exceed",
    ),
}
