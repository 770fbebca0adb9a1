"""Row epilogues on AVR: from an accumulator to a Q15 unit or output."""

import numpy as np

from esngen.backends.avr.assembler import WORK_REGISTERS, Z_REGISTERS, AvrAssembler, RegisterList, to_bytes
from esngen.backends.avr.dot_product import RowAccumulator
from esngen.backends.common import HALFWORD_BYTES
from esngen.ir import operations as ops
from esngen.ir.program import SignalRef
from esngen.ir.state_layout import get_residual_name
from esngen.quantize.lookup_tables import SEGMENT_COUNT, SLOPE_SHIFT, ActivationTable, get_segment_bounds

UNIT_OPERATIONS = {
    ops.ShiftRight,
    ops.Saturate,
    ops.TableLookup,
    ops.FixedQuadratic,
    ops.FixedLeak,
    ops.StoreState,
}
OUTPUT_OPERATIONS = {ops.ShiftRight, ops.Integrate, ops.Saturate, ops.StoreState, ops.StoreOutput}
OUT_ARGUMENT = [20, 21]  # the kernel pushes it first

_TABLE_ARGUMENT_SHIFT = 4  # left-aligns the 20-bit argument in three bytes, so the top byte is the segment


def encode_table(table: ActivationTable) -> list[int]:
    """Return the uint16 entries that the macros `look_up` and `look_up_symmetric` read.

    For `look_up` they are each segment's slope and intercept, for the argument's low 16 bits, in the order of
    an unsigned index.
    """
    entries = table.coefficients
    if not table.is_symmetric:
        intercept, slope = entries.T
        intercept = intercept + slope * (get_segment_bounds(table.offset_bits)[:, 0] >> SLOPE_SHIFT)
        entries = np.roll(np.column_stack([slope, intercept & 0xFFFF]), SEGMENT_COUNT // 2, axis=0)
    return list(entries.ravel().tolist())


class EpilogueEmitter:
    """Emits every operation but `StoreState`, which the caller delays while later rows read the old value."""

    def __init__(self, assembler: AvrAssembler, field_offsets: dict[str, int]) -> None:
        self.assembler, self.field_offsets = assembler, field_offsets

    def emit_unit(self, accumulator: RowAccumulator) -> RegisterList:
        """Emit a unit's epilogue, and return the two registers that hold its result."""
        assembler, row, value = self.assembler, accumulator.row, accumulator.value
        result, scratch = accumulator.scratch[:2], accumulator.scratch[2:]
        shift, saturate = row.get_operation(ops.ShiftRight).bits, row.get_operation(ops.Saturate)
        activation = row.find_operation(ops.TableLookup) or row.find_operation(ops.FixedQuadratic)
        with assembler.outline_subroutine("saturate and shift"):
            if saturate.is_required:
                assembler.saturate(value, saturate.bits, shift)
            if isinstance(activation, ops.FixedQuadratic):
                assembler.emit("save_sign", top_byte=value[-1])
            if isinstance(activation, ops.TableLookup):
                argument = self._align_table_argument(value, shift)
            else:
                argument = assembler.shift_right(value, shift, 2)
            if value != WORK_REGISTERS:
                assembler.move(WORK_REGISTERS[: len(argument)], argument)
                argument = WORK_REGISTERS[: len(argument)]
        with assembler.outline_subroutine("activation"):
            fraction = next(register for register in WORK_REGISTERS if register not in argument)
            registers = {"result": result, "s": argument, "fraction": fraction}
            match activation:
                case ops.TableLookup(table) if table.is_symmetric:
                    shape = {"segment_count": len(table.coefficients) - 1, "center": table.center}
                    assembler.emit("look_up_symmetric", slope=scratch, **shape, **registers)
                case ops.TableLookup():
                    assembler.emit("look_up", slope=scratch, **registers)
                case ops.FixedQuadratic():
                    assembler.emit("apply_quadratic", factor=scratch, **registers)
                case None:
                    assembler.move(result, argument)
        leak = row.find_operation(ops.FixedLeak)
        return self._emit_leak(leak, row.signal, result, scratch) if leak else result

    def emit_output(self, accumulator: RowAccumulator) -> RegisterList:
        """Emit an output's epilogue, and return the two registers that hold its result."""
        assembler, row, value = self.assembler, accumulator.row, accumulator.value
        shift, integrate = row.get_operation(ops.ShiftRight).bits, row.find_operation(ops.Integrate)
        if integrate:
            with assembler.outline_subroutine("shift"):
                value = assembler.shift_right(value, shift, len(value))
            self._update_residual(value, row.signal, integrate.residual_bits)
            assembler.load_state(Z_REGISTERS, self._get_offset(row.signal.group, row.signal.index))
        with assembler.outline_subroutine("saturate an output"):
            if integrate:
                value, shift = assembler.shift_right(value, integrate.residual_bits, len(value)), 0
                assembler.emit("add_signed", value=value, operand=Z_REGISTERS)
            assembler.saturate(value, row.get_operation(ops.Saturate).bits, shift)
            result = assembler.shift_right(value, shift, 2)
        # The load of `out` addresses the stack through Z, so its low byte goes through r0.
        assembler.load_from_stack([0, Z_REGISTERS[1]], len(OUT_ARGUMENT))
        assembler.move(Z_REGISTERS[:1], [0])
        offset = assembler.resolve_z_offset(HALFWORD_BYTES * row.signal.index)
        assembler.emit("store", value=result, pointer="Z", offset=offset)
        return result

    def _get_offset(self, field_name: str, index: int) -> int:
        return self.field_offsets[field_name] + HALFWORD_BYTES * index

    def _align_table_argument(self, value: RegisterList, shift: int) -> RegisterList:
        if shift < _TABLE_ARGUMENT_SHIFT:  # shift left by one byte first
            self.assembler.emit("clear", value=value[-1:])
            value, shift = value[-1:] + value[:-1], shift + 8
        return self.assembler.shift_right(value, shift - _TABLE_ARGUMENT_SHIFT, 3)

    def _emit_leak(
        self, leak: ops.FixedLeak, signal: SignalRef, target: RegisterList, state: RegisterList
    ) -> RegisterList:
        assembler = self.assembler
        assembler.load_state(state, self._get_offset(signal.group, signal.index))
        assembler.emit("load_immediate", value=Z_REGISTERS, constant=to_bytes(leak.rate, 2))
        with assembler.outline_subroutine("leak delta"):
            assembler.emit(
                "multiply_leak", product=WORK_REGISTERS, target=target, state=state, rate=Z_REGISTERS
            )
            delta = assembler.shift_right(WORK_REGISTERS, leak.shift, 4)
        self._update_residual(delta, signal, leak.residual_bits)
        assembler.emit("add", value=state, operand=assembler.shift_right(delta, leak.residual_bits, 2))
        return state

    def _update_residual(self, value: RegisterList, signal: SignalRef, residual_bits: int) -> None:
        """Add the signal's residual to `value`, and store the sum's low bits as the next residual."""
        assembler, offset = self.assembler, self._get_offset(get_residual_name(signal.group), signal.index)
        assembler.load_state(Z_REGISTERS, offset)
        with assembler.outline_subroutine("residual"):
            assembler.emit("add", value=value, operand=Z_REGISTERS)
            mask = to_bytes((1 << residual_bits) - 1, 2)
            assembler.emit("apply_mask", destination=Z_REGISTERS, source=value[:2], mask=mask)
        assembler.store_state(Z_REGISTERS, offset)
