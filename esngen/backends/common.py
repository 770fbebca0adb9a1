"""The backend protocol, and the helpers that several backends use."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol, TypeVar

from esngen.backends.machine_code import AsmBlock, Kernel
from esngen.ir.program import FixedStepProgram, RowProgram, SignalRef, StepProgram
from esngen.ir.state_layout import Number, compute_field_offsets
from esngen.model.model import Model

HALFWORD_BYTES, WORD_BYTES = 2, 4
AVR_MAX_OBJECT_BYTES = 32767  # avr-gcc rejects a larger array

_Item = TypeVar("_Item")


class Backend(Protocol):
    """Instruction selection for one core and one kind of arithmetic. Subclasses inherit the defaults."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        """Return the kernel, or None to decline a program that is too large or has an unknown operation."""

    def get_candidate_formats(self, model: Model) -> Sequence[str]:
        """Return the keys of `FORMATS` that may be faster than "narrow" on this core, fastest first."""
        return ()

    def is_candidate_faster(self, program: FixedStepProgram) -> bool:
        """Return whether the kernel exploits the candidate format from which `program` was lowered."""
        return False


class KernelBuilder:
    """Collects the blocks and the 32-bit constants of one kernel."""

    def __init__(self, program: StepProgram, includes_readout: bool) -> None:
        self.includes_readout = includes_readout
        self.field_offsets = compute_field_offsets(program.state)
        self.blocks: list[AsmBlock] = []
        self.table: list[int] = []
        self.constants: list[int] = []

    def begin_block(self, comment: str) -> AsmBlock:
        """Append an empty block and return it."""
        self.blocks.append(AsmBlock(comment))
        return self.blocks[-1]

    def to_kernel(self, template: str) -> Kernel:
        """Return what has been emitted, to be printed by `template`."""
        return Kernel(template, self.includes_readout, self.blocks, self.table, self.constants)


def list_terms_by_column(rows: Sequence[RowProgram]) -> list[tuple[SignalRef, int, Number]]:
    """Return (source, index in `rows`, weight) for every term, in column-major order."""
    return sorted((source, i, weight) for i, row in enumerate(rows) for source, weight in row.terms)


def partition_evenly(items: Sequence[_Item], max_length: int) -> list[Sequence[_Item]]:
    """Split `items` into the fewest slices of at most `max_length`. No items give one empty slice."""
    slice_count = max(1, -(-len(items) // max_length))
    bounds = (len(items) * i // slice_count for i in range(slice_count + 1))
    return [items[start:stop] for start, stop in pairwise(bounds)]


def describe_rows(layer_name: str, rows: Sequence[RowProgram]) -> str:
    """Return a comment such as "units 0 to 4" for consecutive rows."""
    return f"{layer_name}s {rows[0].signal.index} to {rows[-1].signal.index}"


def to_uint32(value: Number) -> int:
    """Return the low 32 bits of an integer's two's complement."""
    return int(value) & 0xFFFFFFFF


def pack_int16_pair(low: int, high: int) -> int:
    """Return the word with these signed halves."""
    return (int(low) & 0xFFFF) | (int(high) & 0xFFFF) << 16
