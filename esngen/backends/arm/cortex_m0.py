"""The Q15 kernel for Arm cores that have only the 16-bit Thumb instructions.

Only low registers can multiply, but high registers can add. Groups of five rows therefore keep their
accumulators in high registers and advance column by column, while LDM loads weights into the low ones.
"""

from collections.abc import Sequence

from esngen.backends.common import (
    HALFWORD_BYTES,
    WORD_BYTES,
    Backend,
    describe_rows,
    list_terms_by_column,
    partition_evenly,
    to_uint32,
)
from esngen.backends.machine_code import AsmBlock, Kernel
from esngen.backends.q15 import BasePointer, Q15KernelBuilder, fits_q15_kernel
from esngen.ir.program import FixedStepProgram, LayerProgram, RowProgram, SignalRef, StepProgram
from esngen.ir.state_layout import Number

# r0: the state. r2: the table, or `out`. r3: the constants. Dot products also use r0 and r2 as scratch.
# r9 is never used, because some platforms reserve it even across interrupts.
_ACCUMULATORS = ("r12", "lr", "r8", "r10", "r11")
_UNSAVED_ACCUMULATOR_COUNT = 2  # r12 is caller-saved, and lr is pushed anyway
_LOW_REGISTERS = ("r1", "r2", "r4", "r5", "r6", "r7")
_BIAS_REGISTERS, _EPILOGUE_SCRATCH = ("r5", "r6", "r7"), ("r1", "r4")
_BASE_REGISTERS = {"state": "r0", "out": "r2"}
_MAX_WEIGHTS = 1400  # about 14 KB of flash
_MAX_SIGNALS = 120  # keeps the copies on the stack within the offset range of one instruction
_MAX_HALFWORD_OFFSET, _MAX_POINTER_STEP = 62, 248  # bytes


class CortexM0Backend(Backend):
    """Thumb-1, for Q15 signals and 32-bit accumulators."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not fits_q15_kernel(program, _MAX_WEIGHTS, _MAX_SIGNALS):
            return None
        return _CortexM0Builder(program).build_kernel()


def _align_to_word(signal: SignalRef) -> SignalRef:
    """Return the first signal of the word that holds `signal`. Each input has a word of its own."""
    return signal if signal.group == "v" else SignalRef(signal.group, signal.index & ~1)


class _CortexM0Builder(Q15KernelBuilder):
    def __init__(self, program: FixedStepProgram) -> None:
        super().__init__(program)
        self.stack_slots: list[SignalRef | str] = []  # one for each word, from the top of the stack
        self.pointer_offsets = {"state": 0, "out": 0}  # bytes by which each base register has been advanced

    def build_kernel(self) -> Kernel:
        groups = [
            (layer, rows)
            for layer in self.layers
            for rows in partition_evenly(layer.rows, len(_ACCUMULATORS))
        ]
        saved = _ACCUMULATORS[_UNSAVED_ACCUMULATOR_COUNT : max(len(rows) for _, rows in groups)]
        block = self.begin_block("prologue")
        block.emit("prologue", saved=saved, has_table=bool(self.table))
        self.stack_slots = ["state", "table", "out"] if self.table else ["state", "out"]
        self._copy_signals_to_stack(block)
        for layer, rows in groups:
            self._emit_dot_products(layer, rows)
            self._emit_epilogues(layer, rows)
        frame_bytes = WORD_BYTES * len(self.stack_slots)
        self.begin_block("return").emit("epilogue", saved=saved, frame_bytes=frame_bytes)
        return self.to_kernel("backends/arm/cortex_m0.c.jinja")

    def resolve_offset(self, block: AsmBlock, base: BasePointer, offset: int) -> int:
        while not 0 <= offset - self.pointer_offsets[base] <= _MAX_HALFWORD_OFFSET:
            distance = (offset & -WORD_BYTES) - self.pointer_offsets[base]
            distance = max(-_MAX_POINTER_STEP, min(distance, _MAX_POINTER_STEP))
            block.emit("advance_pointer", register=_BASE_REGISTERS[base], distance=distance)
            self.pointer_offsets[base] += distance
        return offset - self.pointer_offsets[base]

    def _copy_signals_to_stack(self, block: AsmBlock) -> None:
        """Copy the signals, so that rows can overwrite the state and `out` can alias `in`."""
        sources = {source for layer in self.layers for row in layer.rows for source, _ in row.terms}
        inputs = sorted(source for source in sources if source.group == "v")
        input_registers = _LOW_REGISTERS[1:]  # r1 holds `in`
        for batch in partition_evenly(inputs, len(input_registers)) if inputs else ():
            for register, signal in zip(input_registers, batch, strict=False):
                block.emit("load_input", register=register, offset=HALFWORD_BYTES * signal.index)
            self._push(block, input_registers, batch)
        stored = [signal for signal in self.program.signals if signal.group in self.field_offsets]
        words = sorted({_align_to_word(signal) for signal in stored})  # in the order of the struct
        for batch in partition_evenly(words, len(_LOW_REGISTERS)):
            block.emit("load_multiple", base="r0", registers=_LOW_REGISTERS[: len(batch)])
            self._push(block, _LOW_REGISTERS, batch)
        self.pointer_offsets["state"] = WORD_BYTES * len(words)

    def _push(self, block: AsmBlock, registers: Sequence[str], signals: Sequence[SignalRef]) -> None:
        block.emit("push", registers=registers[: len(signals)])
        self.stack_slots[:0] = signals

    def _load_stack_slot(self, block: AsmBlock, register: str, slot: SignalRef | str) -> None:
        block.emit(
            "load_word", register=register, base="sp", offset=WORD_BYTES * self.stack_slots.index(slot)
        )

    def _load_constants(self, block: AsmBlock, registers: Sequence[str], values: Sequence[Number]) -> None:
        block.emit("load_multiple", base="r3", registers=registers[: len(values)])
        self.constants += map(to_uint32, values)

    def _emit_dot_products(self, layer: LayerProgram, rows: Sequence[RowProgram]) -> None:
        block = self.begin_block(f"dot products of {describe_rows(layer.name, rows)}")
        # The readout loads the new units from the state, so there r0 must keep the pointer.
        is_readout = layer is self.program.readout
        pair_register, signal_register, *weight_registers = (
            _LOW_REGISTERS if is_readout else ("r0", *_LOW_REGISTERS)
        )
        terms = list_terms_by_column(rows)
        initialized_accumulators: set[int] = set()
        loaded_signal: SignalRef | None = None
        for start in range(0, len(terms), len(weight_registers)):
            batch = terms[start : start + len(weight_registers)]
            self._load_constants(block, weight_registers, [weight for _, _, weight in batch])
            for weight_register, (signal, i, _) in zip(weight_registers, batch, strict=False):
                word, is_input = _align_to_word(signal), signal.group == "v"
                if loaded_signal is None or _align_to_word(loaded_signal) != word:
                    if is_readout and signal.group == "x":
                        offset = self.resolve_offset(block, "state", self.get_state_offset(word))
                        block.emit("load_word", register=pair_register, base="r0", offset=offset)
                    else:
                        self._load_stack_slot(block, signal_register if is_input else pair_register, word)
                if loaded_signal != signal and not is_input:
                    block.emit("unpack", register=signal_register, pair=pair_register, is_high=signal != word)
                block.emit(
                    "multiply_accumulate",
                    accumulator=_ACCUMULATORS[i],
                    weight=weight_register,
                    signal=signal_register,
                    is_initialized=i in initialized_accumulators,
                )
                loaded_signal = signal
                initialized_accumulators.add(i)

    def _emit_epilogues(self, layer: LayerProgram, rows: Sequence[RowProgram]) -> None:
        block = self.blocks[-1]
        base = "out" if layer is self.program.readout else "state"
        self._load_stack_slot(block, _BASE_REGISTERS[base], base)
        self.pointer_offsets[base] = 0
        if base == "state" and self.table:
            self._load_stack_slot(block, "r2", "table")
        for i, row in enumerate(rows):
            block = self.begin_block(f"{layer.name} {row.signal.index}")
            register = _BIAS_REGISTERS[i % len(_BIAS_REGISTERS)]
            if register == _BIAS_REGISTERS[0]:
                biases = [next_row.bias for next_row in rows[i : i + len(_BIAS_REGISTERS)]]
                self._load_constants(block, _BIAS_REGISTERS, biases)
            if row.terms:
                block.emit("add", accumulator=register, addend=_ACCUMULATORS[i])
            self.emit_epilogue(block, row, register, _EPILOGUE_SCRATCH)
