"""The AVR kernel's registers, and instruction sequences for multi-byte values.

A value is a list of register numbers, least significant byte first. Only r16 and above take immediates.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from esngen.backends.machine_code import AsmBlock, Instruction

RegisterList = list[int]

# r0 and r1 receive each product. r2 holds zero.
ACCUMULATOR_REGISTERS = list(range(4, 24))
WORK_REGISTERS = list(range(24, 28))  # a product's two factors, then the value in a row's epilogue
Y_REGISTERS = [28, 29]  # the state pointer
Z_REGISTERS = [30, 31]  # scratch
_CALLEE_SAVED = {*range(2, 18), *Y_REGISTERS}
_MAX_DISPLACEMENT = 62  # of a 16-bit load from a pointer
_FIRST_SUBROUTINE_LABEL = 100  # labels are numeric, so that the linker can merge two copies of a header


def to_bytes(number: int, byte_count: int) -> list[int]:
    """Return the low bytes of the two's complement of `number`, least significant first."""
    return list((int(number) % 256**byte_count).to_bytes(byte_count, "little"))


class AvrAssembler:
    """Collects instructions, and tracks the stack depth and the state pointer.

    If `is_compact`, code emitted in `outline_subroutine` is deduplicated.
    """

    def __init__(self, is_compact: bool) -> None:
        self.is_compact = is_compact
        self.stack_depth = 0  # bytes pushed since the prologue
        self._blocks: list[AsmBlock] = []
        self._subroutines: list[AsmBlock] = []
        self._clobbered_registers = {2, *Y_REGISTERS}
        self._state_pointer_offset = 0

    def begin_block(self, comment: str) -> None:
        """Start the block to which later instructions are appended."""
        self._blocks.append(AsmBlock(comment))

    def emit(self, macro: str, **arguments: Any) -> None:
        """Append a call of `macro` to the current block."""
        self._blocks[-1].emit(macro, **arguments)

    def mark_clobbered(self, registers: RegisterList) -> RegisterList:
        """Have the prologue save `registers` where the ABI requires it, and return them."""
        self._clobbered_registers.update(registers)
        return registers

    def link_blocks(self) -> list[AsmBlock]:
        """Return the whole function: the prologue, the emitted blocks, the epilogue, the subroutines."""
        saved = sorted(self._clobbered_registers & _CALLEE_SAVED)
        prologue, epilogue = AsmBlock("prologue"), AsmBlock("epilogue")
        prologue.emit("prologue", saved=saved)
        epilogue.emit("epilogue", saved=saved, frame_bytes=self.stack_depth)
        subroutines = []
        for label, body in enumerate(self._subroutines, _FIRST_SUBROUTINE_LABEL):
            subroutine = AsmBlock(
                body.comment, [Instruction("begin_subroutine", {"label": label}), *body.instructions]
            )
            subroutine.emit("end_subroutine")
            subroutines.append(subroutine)
        return [prologue, *self._blocks, epilogue, *subroutines[::-1]]  # reversed, so every call goes forward

    @contextmanager
    def outline_subroutine(self, comment: str) -> Iterator[None]:
        """In compact code, replace the code emitted in this context by a call. Equal bodies are merged."""
        if not self.is_compact:
            yield
            return
        self.begin_block(comment)
        yield
        subroutine = self._blocks.pop()
        if subroutine.instructions:
            if subroutine not in self._subroutines:
                self._subroutines.append(subroutine)
            self.emit("call", label=_FIRST_SUBROUTINE_LABEL + self._subroutines.index(subroutine))

    def load_state(self, value: RegisterList, offset: int) -> None:
        """Load `value` from byte `offset` of the state."""
        self.emit("load", value=value, pointer="Y", offset=self._resolve_state_offset(offset))

    def store_state(self, value: RegisterList, offset: int) -> None:
        """Store `value` at byte `offset` of the state."""
        self.emit("store", value=value, pointer="Y", offset=self._resolve_state_offset(offset))

    def _resolve_state_offset(self, offset: int) -> int:
        if not 0 <= offset - self._state_pointer_offset <= _MAX_DISPLACEMENT:
            pointer_offset = max(0, offset - _MAX_DISPLACEMENT // 2)
            self.add_constant(Y_REGISTERS, pointer_offset - self._state_pointer_offset)
            self._state_pointer_offset = pointer_offset
        return offset - self._state_pointer_offset

    def resolve_z_offset(self, offset: int) -> int:
        """Return the displacement that addresses Z + `offset`, advancing Z first if necessary."""
        if offset <= _MAX_DISPLACEMENT:
            return offset
        self.add_constant(Z_REGISTERS, offset)
        return 0

    def push(self, value: RegisterList) -> None:
        self.emit("push", value=value)
        self.stack_depth += len(value)

    def pop(self, value: RegisterList) -> None:
        self.emit("pop", value=value)
        self.stack_depth -= len(value)

    def load_from_stack(self, value: RegisterList, stack_depth: int) -> None:
        """Load the two bytes whose push brought the stack to `stack_depth`. Clobbers Z."""
        self.emit("read_stack_pointer", value=Z_REGISTERS)
        offset = self.resolve_z_offset(self.stack_depth - stack_depth + 1)
        self.emit("load", value=value, pointer="Z", offset=offset)

    def move(self, destination: RegisterList, source: Sequence[int]) -> None:
        if destination != source:
            self.emit("move", destination=destination, source=source)

    def add_constant(self, value: RegisterList, constant: int) -> None:
        """Subtract the negated constant, because AVR has no add-immediate. Low zero bytes are skipped."""
        negated = to_bytes(-constant, len(value))
        if any(negated):
            start = next(i for i, byte in enumerate(negated) if byte)
            self.emit("subtract_constant", value=value[start:], constant=negated[start:])

    def saturate(self, value: RegisterList, bits: int, shift: int) -> None:
        """Clamp `value` so that `value >> shift` fits a signed integer of `bits` bits."""
        if bits + shift < 8 * len(value):
            limit = 1 << (bits + shift - 1)
            # Lower bytes do not affect the comparison, or are discarded by the shift.
            first_compared, first_written = (bits + shift - 1) // 8, shift // 8
            self.emit(
                "clamp",
                compared=value[first_compared:],
                upper_limit=to_bytes(limit, len(value))[first_compared:],
                lower_limit=to_bytes(-limit, len(value))[first_compared:],
                value=value[first_written:],
                maximum=to_bytes(limit - 1, len(value))[first_written:],
                minimum=to_bytes(-limit, len(value))[first_written:],
            )

    def shift_right(self, value: RegisterList, shift: int, byte_count: int) -> RegisterList:
        """Shift arithmetically, and return those registers of `value` that hold the result's low bytes.

        Shifting by a multiple of 8 bits only selects other registers.
        """
        byte_shift, bit_shift = divmod(min(shift, 8 * len(value) - 1), 8)
        result = value[byte_shift : byte_shift + byte_count + (bit_shift > 0)]
        if bit_shift > 4 and len(result) > byte_count:
            self.emit("shift_left", value=result, bits=8 - bit_shift)
            return result[1:]
        if bit_shift:
            self.emit("shift_right", value=result, bits=bit_shift)
        if extension := value[: max(0, byte_count - len(result))]:
            self.emit("sign_extend", top_byte=result[-1], extension=extension)
        return result[:byte_count] + extension
