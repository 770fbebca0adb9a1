"""The kernel with 32-bit weights and 64-bit accumulators, for Arm cores with the DSP extension.

Each term takes one SMLAL. The most used signals stay in registers. The others are loaded together with their
weights, because consecutive loads take one cycle each.
"""

from collections import Counter

from esngen.backends.common import (
    HALFWORD_BYTES,
    WORD_BYTES,
    Backend,
    KernelBuilder,
    pack_int16_pair,
    to_uint32,
)
from esngen.backends.machine_code import AsmBlock, Kernel
from esngen.ir import operations as ops
from esngen.ir.program import FixedStepProgram, RowProgram, SignalRef, StepProgram
from esngen.ir.state_layout import TYPE_BYTES, get_residual_name
from esngen.quantize.lookup_tables import ActivationTable

# r0: the state. r1 and r2: `in` and `out`, then each row's accumulator. r3: the constants. r9 is never used.
_SCRATCH_REGISTERS = ("r4", "r5", "r6", "r7")
_RESIDENT_REGISTERS = ("r8", "r10", "r11", "r12", "lr")
_MAX_WEIGHTS = 1500  # in both layers together; about 20 KB of flash
_MAX_SIGNALS = 300  # keeps every offset within the range of a load
_SUPPORTED_OPERATIONS = {
    *(ops.ShiftLeft, ops.ShiftRight, ops.Saturate, ops.TableLookup, ops.FixedQuadratic),
    *(ops.FixedLeak, ops.Integrate, ops.RoundToInt16, ops.StoreState, ops.StoreOutput),
}


class CortexM4WideBackend(Backend):
    """SMLAL, for Q15 or Q27 signals and 64-bit accumulators."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not (
            isinstance(program, FixedStepProgram)
            and program.units.accumulator_type == "int64_t"
            and program.state_update_uses_only(_SUPPORTED_OPERATIONS)
            and not (program.table and program.table.is_symmetric)
            and program.units.weight_count <= _MAX_WEIGHTS
            and len(program.signals) <= _MAX_SIGNALS
        ):
            return None
        includes_readout = (
            program.readout.uses_only(_SUPPORTED_OPERATIONS)
            and program.units.weight_count + program.readout.weight_count <= _MAX_WEIGHTS
        )
        return _CortexM4WideBuilder(program, includes_readout).build_kernel()


def _encode_table(table: ActivationTable) -> list[int]:
    if table.is_cubic:
        return [to_uint32(coefficient) for coefficient in table.coefficients.ravel().tolist()]
    return [pack_int16_pair(*segment) for segment in table.coefficients]


class _CortexM4WideBuilder(KernelBuilder):
    def __init__(self, program: FixedStepProgram, includes_readout: bool) -> None:
        super().__init__(program, includes_readout)
        self.program = program
        self.table = _encode_table(program.table) if program.table else []
        self.resident_registers: dict[SignalRef, str] = {}
        self.stack_offsets: dict[SignalRef, int] = {}
        self.frame_bytes = 0

    def build_kernel(self) -> Kernel:
        prologue = self.begin_block("prologue")
        self._copy_signals(self.begin_block("copy signals"))
        prologue.emit("prologue", frame_bytes=self.frame_bytes)
        for row in self.program.units.rows:
            self._emit_row("unit", row)
        for row in self.program.units.rows:  # the copies hold the previous values
            self.resident_registers.pop(row.signal, None)
            self.stack_offsets.pop(row.signal, None)
        if self.includes_readout:
            for row in self.program.readout.rows:
                self._emit_row("output", row)
        self.begin_block("return").emit("epilogue", frame_bytes=self.frame_bytes)
        return self.to_kernel("backends/arm/cortex_m4_wide.c.jinja")

    def _get_state_address(self, signal: SignalRef) -> dict[str, int | str]:
        size = TYPE_BYTES[self.program.state_type]
        return {"base": "r0", "offset": self.field_offsets[signal.group] + size * signal.index, "size": size}

    def _copy_signals(self, block: AsmBlock) -> None:
        """Copy the signals, so that rows can overwrite the state and `out` can alias `in`."""
        use_counts = Counter(source for row in self.program.units.rows for source, _ in row.terms)
        use_counts.update(
            source for row in self.program.readout.rows for source, _ in row.terms if source.group != "x"
        )
        signals = sorted(use_counts)
        by_use_count = sorted(signals, key=lambda signal: -use_counts[signal])
        self.resident_registers = dict(zip(by_use_count, _RESIDENT_REGISTERS, strict=False))
        for signal in signals:
            register = self.resident_registers.get(signal, _SCRATCH_REGISTERS[0])
            if signal.group == "v":
                input_ops = self.program.input_ops[signal.index]
                shift = sum(op.bits for op in input_ops if isinstance(op, ops.ShiftLeft))
                block.emit("load_input", register=register, offset=HALFWORD_BYTES * signal.index, shift=shift)
            else:
                block.emit("load", register=register, **self._get_state_address(signal))
            if signal not in self.resident_registers:
                block.emit("store", register=register, base="sp", offset=self.frame_bytes, size=WORD_BYTES)
                self.stack_offsets[signal] = self.frame_bytes
                self.frame_bytes += WORD_BYTES

    def _load_signal(self, block: AsmBlock, register: str, signal: SignalRef) -> None:
        if signal in self.stack_offsets:
            block.emit(
                "load", register=register, base="sp", offset=self.stack_offsets[signal], size=WORD_BYTES
            )
        else:
            block.emit("load", register=register, **self._get_state_address(signal))

    def _emit_row(self, layer_name: str, row: RowProgram) -> None:
        block = self.begin_block(f"{layer_name} {row.signal.index}")
        self._emit_dot_product(block, row)
        self._emit_epilogue(block, row)

    def _emit_dot_product(self, block: AsmBlock, row: RowProgram) -> None:
        resident, bias = self.resident_registers, int(row.bias)
        resident_terms = [(resident[source], weight) for source, weight in row.terms if source in resident]
        memory_terms = [(source, weight) for source, weight in row.terms if source not in resident]
        # One LDM loads the bias and the first weights.
        batch = resident_terms[: len(_SCRATCH_REGISTERS)]
        del resident_terms[: len(batch)]
        block.emit("load_constants", registers=["r1", "r2", *_SCRATCH_REGISTERS[: len(batch)]])
        self.constants += map(to_uint32, [bias, bias >> 32, *(weight for _, weight in batch)])
        products = [
            (signal, register) for (signal, _), register in zip(batch, _SCRATCH_REGISTERS, strict=False)
        ]
        while products or resident_terms or memory_terms:
            for signal_register, weight_register in products:
                block.emit("multiply_accumulate", signal=signal_register, weight=weight_register)
            free_registers, products = list(_SCRATCH_REGISTERS), []
            while resident_terms or (memory_terms and len(free_registers) > 1):
                if resident_terms:
                    signal_register, weight = resident_terms.pop()
                else:
                    (source, weight), signal_register = memory_terms.pop(0), free_registers.pop()
                    self._load_signal(block, signal_register, source)
                weight_register = free_registers.pop()
                block.emit("load_constants", registers=[weight_register])
                self.constants.append(to_uint32(weight))
                products.append((signal_register, weight_register))

    def _emit_epilogue(self, block: AsmBlock, row: RowProgram) -> None:
        def emit_integration(shift: int, residual_bits: int, keeps_high_word: bool) -> None:
            """Add the accumulator, a delta, to the previous state in r4."""
            offset = (
                self.field_offsets[get_residual_name(row.signal.group)] + HALFWORD_BYTES * row.signal.index
            )
            block.emit("shift_right", bits=shift, keeps_high_word=True)
            block.emit("update_residual", offset=offset, bits=residual_bits)
            block.emit("shift_right", bits=residual_bits, keeps_high_word=keeps_high_word)
            block.emit("add_previous_state", keeps_high_word=keeps_high_word)

        remaining = list(row.epilogue)
        while remaining:
            match remaining:
                case [ops.ShiftRight(shift), ops.Saturate(bits, is_required), *remaining]:
                    block.emit("shift_right", bits=shift, keeps_high_word=is_required)
                    if is_required:
                        block.emit("saturate", bits=bits)
                case [ops.ShiftRight(shift), ops.Integrate(residual_bits), ops.Saturate(bits), *remaining]:
                    block.emit("load", register="r4", **self._get_state_address(row.signal))
                    emit_integration(shift, residual_bits, keeps_high_word=True)
                    block.emit("saturate", bits=bits)
                case [ops.TableLookup(table), *remaining]:
                    self._emit_lookup(block, table, sign_extend=row.find_operation(ops.FixedLeak) is not None)
                case [ops.FixedQuadratic(), *remaining]:
                    block.emit("apply_quadratic", state_bits=self.program.number_format.state_bits)
                case [ops.FixedLeak(rate, shift, residual_bits), *remaining]:
                    block.emit("load", register="r4", **self._get_state_address(row.signal))
                    block.emit("multiply_leak", rate=rate)
                    emit_integration(shift, residual_bits, keeps_high_word=False)
                case [ops.RoundToInt16(shift), *remaining]:
                    block.emit("round_to_int16", shift=shift)
                case [ops.StoreState(), *remaining]:
                    block.emit("store", register="r1", **self._get_state_address(row.signal))
                case [ops.StoreOutput(), *remaining]:
                    offset = HALFWORD_BYTES * row.signal.index
                    block.emit("store_output", frame_bytes=self.frame_bytes, offset=offset)
                case _:
                    raise NotImplementedError(f"no instruction pattern matches {remaining}")

    def _emit_lookup(self, block: AsmBlock, table: ActivationTable, sign_extend: bool) -> None:
        block.emit("load_table_address", offset=WORD_BYTES * (len(self.constants) + len(self.table) // 2))
        if table.is_cubic:
            state_bits = self.program.number_format.state_bits
            block.emit(
                "look_up_cubic", offset_bits=table.offset_bits, shift=table.final_shift, state_bits=state_bits
            )
        else:
            block.emit("look_up_linear", offset_bits=table.offset_bits, sign_extend=sign_extend)
