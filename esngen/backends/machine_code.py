"""The result of instruction selection, which a core's templates print as assembly."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Instruction:
    """A call of a macro in the core's instruction template. It expands to any number of lines."""

    macro: str
    arguments: dict[str, Any]


@dataclass
class AsmBlock:
    """Consecutive instructions under one comment."""

    comment: str
    instructions: list[Instruction] = field(default_factory=list)

    def emit(self, macro: str, **arguments: Any) -> None:
        """Append a call of `macro`."""
        self.instructions.append(Instruction(macro, arguments))


@dataclass(frozen=True)
class Kernel:
    """An assembly implementation of a `StepProgram`."""

    template: str  # defines the macros `emit_condition`, `define_kernel` and `emit_call`
    includes_readout: bool  # if False, the kernel only updates the units, and C computes the outputs
    blocks: list[AsmBlock]
    table: list[int]  # the encoded activation table
    constants: list[int]  # the encoded biases and weights
    online_template: str | None = None  # defines NAME_multiply_wide and NAME_shift_rounded for `learn_q`
