"""Row epilogues for the 32-bit cores' kernels with Q15 signals and 32-bit accumulators.

Each core's instruction template defines these macros, where `scratch` is a pair of free registers:

    shift_saturate(accumulator, scratch, shift, bits, is_required)
    look_up(accumulator, scratch, offset_bits, sign_extend)
    apply_quadratic(accumulator, scratch, sign_extend)
    load_previous_state(register, offset)
    apply_leak(accumulator, scratch, residual_offset, rate, shift, residual_bits)
    store_halfword(register, base, offset)
"""

from collections.abc import Sequence
from typing import Literal, TypeGuard

from esngen.backends.common import HALFWORD_BYTES, KernelBuilder, pack_int16_pair
from esngen.backends.machine_code import AsmBlock
from esngen.ir import operations as ops
from esngen.ir.program import FixedStepProgram, RowProgram, SignalRef, StepProgram
from esngen.ir.state_layout import get_residual_name

BasePointer = Literal["state", "out"]

_MAX_READOUT_WEIGHTS = 800
_SUPPORTED_OPERATIONS = {
    *(ops.ShiftRight, ops.Saturate, ops.TableLookup, ops.FixedQuadratic),
    *(ops.FixedLeak, ops.Integrate, ops.StoreState, ops.StoreOutput),
}


def fits_q15_kernel(program: StepProgram, max_weights: int, max_signals: int) -> TypeGuard[FixedStepProgram]:
    """Return whether a `Q15KernelBuilder` can update the units, within a core's size limits."""
    return (
        isinstance(program, FixedStepProgram)
        and program.units.accumulator_type == "int32_t"
        and program.state_update_uses_only(_SUPPORTED_OPERATIONS)
        and not (program.table and program.table.is_symmetric)
        and program.units.weight_count <= max_weights
        and len(program.signals) <= max_signals
    )


class Q15KernelBuilder(KernelBuilder):
    """A core's subclass emits the dot products, and passes each accumulator to `emit_epilogue`."""

    quadratic_saturates = False  # whether the core's `apply_quadratic` accepts any int32 argument

    def __init__(self, program: FixedStepProgram) -> None:
        includes_readout = (
            program.readout.accumulator_type == "int32_t"
            and program.readout.weight_count <= _MAX_READOUT_WEIGHTS
            and program.readout.uses_only(_SUPPORTED_OPERATIONS)
        )
        super().__init__(program, includes_readout)
        self.program = program
        self.layers = [program.units, program.readout] if includes_readout else [program.units]
        if program.table:
            self.table = [pack_int16_pair(*segment) for segment in program.table.coefficients]

    def get_state_offset(self, signal: SignalRef) -> int:
        """Return the byte offset of a unit or an output in the state struct."""
        return self.field_offsets[signal.group] + HALFWORD_BYTES * signal.index

    def resolve_offset(self, block: AsmBlock, base: BasePointer, offset: int) -> int:
        """Return the displacement with which an instruction addresses byte `offset` of `base`.

        A core with short displacements overrides this to move the pointer first.
        """
        return offset

    def emit_epilogue(
        self,
        block: AsmBlock,
        row: RowProgram,
        accumulator: str,
        scratch: Sequence[str],
        is_reused: bool = False,
    ) -> None:
        """Emit the row's epilogue on the register `accumulator`, using two `scratch` registers.

        An activation may leave the high half of `accumulator` undefined, unless the row leaks or the caller
        reads the register afterwards (`is_reused`).
        """
        registers = {"accumulator": accumulator, "scratch": scratch[:2]}
        sign_extend = is_reused or row.find_operation(ops.FixedLeak) is not None

        def emit_leak(rate: int | None, shift: int, residual_bits: int) -> None:
            offset = self.resolve_offset(block, "state", self.get_state_offset(row.signal))
            block.emit("load_previous_state", register=scratch[0], offset=offset)
            offset = (
                self.field_offsets[get_residual_name(row.signal.group)] + HALFWORD_BYTES * row.signal.index
            )
            offset = self.resolve_offset(block, "state", offset)
            leak = {"rate": rate, "shift": shift, "residual_bits": residual_bits}
            block.emit("apply_leak", residual_offset=offset, **leak, **registers)

        def emit_store(base: BasePointer, offset: int) -> None:
            offset = self.resolve_offset(block, base, offset)
            block.emit("store_halfword", register=accumulator, base=base, offset=offset)

        remaining = list(row.epilogue)
        while remaining:
            match remaining:
                case [ops.ShiftRight(shift), ops.Saturate(bits, is_required), *remaining]:
                    is_required &= not (self.quadratic_saturates and ops.FixedQuadratic() in remaining[:1])
                    block.emit("shift_saturate", shift=shift, bits=bits, is_required=is_required, **registers)
                case [ops.Saturate(bits, is_required), *remaining]:
                    block.emit("shift_saturate", shift=0, bits=bits, is_required=is_required, **registers)
                case [ops.TableLookup(table), *remaining]:
                    block.emit("look_up", offset_bits=table.offset_bits, sign_extend=sign_extend, **registers)
                case [ops.FixedQuadratic(), *remaining]:
                    block.emit("apply_quadratic", sign_extend=sign_extend, **registers)
                case [ops.FixedLeak(rate, shift, residual_bits), *remaining]:
                    emit_leak(rate, shift, residual_bits)
                case [ops.ShiftRight(shift), ops.Integrate(residual_bits), *remaining]:
                    emit_leak(None, shift, residual_bits)
                case [ops.StoreState(), ops.StoreOutput(), *remaining]:
                    emit_store("out", HALFWORD_BYTES * row.signal.index)
                    emit_store("state", self.get_state_offset(row.signal))
                case [ops.StoreState(), *remaining]:
                    emit_store("state", self.get_state_offset(row.signal))
                case [ops.StoreOutput(), *remaining]:
                    emit_store("out", HALFWORD_BYTES * row.signal.index)
                case _:
                    raise NotImplementedError(f"no instruction pattern matches {remaining}")
