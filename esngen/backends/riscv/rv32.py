"""The Q15 kernel for 32-bit RISC-V cores with a multiplier.

A group of rows keeps its accumulators in registers and advances two columns at a time. A direct term takes a
load, a multiply and an add. Dense rows take two terms in four instructions, by Winograd's inner product:

    w0 x0 + w1 x1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1

All rows share the sum of the cross terms x0 x1, and each w0 w1 is folded into the bias. This is exact modulo
2^32, and the range analysis proves that the true sum fits.
"""

from collections.abc import Sequence

import numpy as np

from esngen.backends.common import (
    HALFWORD_BYTES,
    WORD_BYTES,
    Backend,
    describe_rows,
    pack_int16_pair,
    partition_evenly,
    to_uint32,
)
from esngen.backends.machine_code import AsmBlock, Kernel
from esngen.backends.q15 import Q15KernelBuilder, fits_q15_kernel
from esngen.backends.riscv.winograd_ordering import MAX_IMMEDIATE, order_winograd_rows
from esngen.common.arrays import IntArray
from esngen.ir.operations import FixedQuadratic
from esngen.ir.program import FixedStepProgram, LayerProgram, SignalRef, StepProgram
from esngen.model.model import Model
from esngen.quantize.plan import SHORT_WEIGHT_FORMATS

# a0: the state. a1: `in`. a2: `out`. a3: the constants.
# gp and tp belong to the platform, and so may s0 (frame pointer) and s2 (shadow call stack).
_CALLER_SAVED = ("a4", "a5", "a6", "a7", "t0", "t1", "t2", "t3", "t4", "t5", "t6")
_REGISTER_POOL = (*_CALLER_SAVED, "s1", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "ra")
_SIGNAL_REGISTER_COUNT = 2
# Registers for Winograd's factors; 1 allows only direct terms. The shortest of these kernels is kept.
_FACTOR_REGISTER_COUNTS = (1, 2, 4, 6)
_MAX_WEIGHTS = 1400  # about 15 KB of flash
_MAX_SIGNALS = 400  # keeps every offset within the range of a load
_STACK_ALIGNMENT = 16

_ColumnPair = tuple[int, int]
_Accumulators = dict[int, str]  # the register of each row of a group, by row index


class Rv32Backend(Backend):
    """RV32IM, for Q15 signals and 32-bit accumulators."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not fits_q15_kernel(program, _MAX_WEIGHTS, _MAX_SIGNALS):
            return None
        builders = [_Rv32Builder(program, count) for count in _FACTOR_REGISTER_COUNTS]
        return min(builders, key=_Rv32Builder.estimate_length).to_kernel("backends/riscv/rv32.c.jinja")

    def get_candidate_formats(self, model: Model) -> Sequence[str]:
        return tuple(SHORT_WEIGHT_FORMATS)

    def is_candidate_faster(self, program: FixedStepProgram) -> bool:
        """Only Winograd's product is faster with short weights."""
        weights = program.units.weights
        winograd_rows = _select_winograd_rows(weights, _pair_columns(weights)[1])
        return bool(winograd_rows) and fits_q15_kernel(program, _MAX_WEIGHTS, _MAX_SIGNALS)


def _pair_columns(weights: IntArray) -> tuple[list[int], list[_ColumnPair]]:
    """Return the unpaired column, if any, and the pairs of the other nonzero columns.

    The unpaired column is the first, which is an input and tends to have large weights.
    """
    columns = np.flatnonzero(weights.any(axis=0)).tolist()
    start = len(columns) % 2
    return columns[:start], list(zip(columns[start::2], columns[start + 1 :: 2], strict=True))


def _select_winograd_rows(weights: IntArray, pairs: Sequence[_ColumnPair]) -> set[int]:
    """Return the rows that Winograd's product shortens, if their savings exceed the cross terms' cost."""
    magnitudes = np.abs(weights[:, np.array(pairs, dtype=int).reshape(-1, 2)])
    is_full, is_empty = magnitudes.all(axis=2), ~magnitudes.any(axis=2)
    # A large weight needs a second instruction, unless a similar one directly precedes it.
    large_weight_cost = (magnitudes > MAX_IMMEDIATE).sum(axis=(1, 2)) / max(1, len(weights) / 3)
    savings = 2 * (is_full.sum(axis=1) - is_empty.sum(axis=1)) - large_weight_cost - 1
    return set(np.flatnonzero(savings > 0).tolist()) if savings.clip(0).sum() > 2 * len(pairs) else set()


class _Rv32Builder(Q15KernelBuilder):
    """Emits the kernel on construction."""

    quadratic_saturates = True

    def __init__(self, program: FixedStepProgram, factor_register_count: int) -> None:
        super().__init__(program)
        self.factor_register_count = factor_register_count
        self.clobbered_registers: set[str] = set()
        self.scratch: list[str] = []  # of the current layer: the signals' registers, then the factors'
        self.resident_registers: dict[SignalRef, str] = {}  # the new units that are still in registers
        self.stack_offsets: dict[SignalRef, int] = {}
        self.spill_bytes = 0
        self.constant_pointer_offset = 0  # bytes by which a3 has been advanced
        self.half_filled_index: int | None = None  # of the constant whose high half is unused

        prologue = self.begin_block("prologue")
        for layer in self.layers:
            self._emit_layer(layer)
        callee_saved = _REGISTER_POOL[len(_CALLER_SAVED) :]
        self.saved = [register for register in callee_saved if register in self.clobbered_registers]
        frame_bytes = self.spill_bytes + WORD_BYTES * len(self.saved)
        frame_bytes += -frame_bytes % _STACK_ALIGNMENT
        frame = {"saved": self.saved, "spill_bytes": self.spill_bytes, "frame_bytes": frame_bytes}
        prologue.emit("prologue", **frame)
        self.begin_block("return").emit("epilogue", **frame)

    def estimate_length(self) -> int:
        """Return the instruction count, less a constant that is the same for every register count."""
        return sum(len(block.instructions) for block in self.blocks) + 2 * len(self.saved)

    def _emit_layer(self, layer: LayerProgram) -> None:
        weights, is_readout = layer.weights, layer is self.program.readout
        unpaired_columns, pairs = _pair_columns(weights)
        winograd_rows = _select_winograd_rows(weights, pairs) if self.factor_register_count > 1 else set()
        reserved_count = _SIGNAL_REGISTER_COUNT + (self.factor_register_count + 1 if winograd_rows else 1)
        if len(self.resident_registers) + reserved_count + len(layer.rows) > len(_REGISTER_POOL):
            self.resident_registers = {}
        registers = [
            register for register in _REGISTER_POOL if register not in self.resident_registers.values()
        ]
        self.scratch, accumulator_registers = registers[:reserved_count], registers[reserved_count:]
        self.clobbered_registers.update(self.scratch)
        cross_sum = self.scratch.pop() if winograd_rows else ""
        groups = partition_evenly(layer.rows, len(accumulator_registers))
        self.stack_offsets = {}
        if len(groups) > 1:
            self._copy_signals_to_stack("vy" if is_readout else "xy")
        for rows in groups:
            accumulators = dict(zip((row.signal.index for row in rows), accumulator_registers, strict=False))
            self.clobbered_registers.update(accumulators.values())
            winograd = {i: register for i, register in accumulators.items() if i in winograd_rows}
            direct = {i: register for i, register in accumulators.items() if i not in winograd_rows}
            block = self.begin_block(f"dot products of {describe_rows(layer.name, rows)}")
            for i, register in accumulators.items():
                weight_products = sum(
                    int(weights[i, j]) * int(weights[i, k]) for j, k in pairs if i in winograd
                )
                self._load_constant(block, register, int(layer.rows[i].bias) - weight_products)
            for j in unpaired_columns:
                if weights[list(accumulators), j].any():
                    signal = self._load_signal(block, j, self.scratch[0])
                    self._emit_direct_terms(block, weights[:, j], accumulators, signal)
            for pair in pairs:
                signals = []
                for j, register in zip(pair, self.scratch, strict=False):
                    if winograd or weights[list(direct), j].any():
                        signals.append(self._load_signal(block, j, register))
                        self._emit_direct_terms(block, weights[:, j], direct, signals[-1])
                if winograd and min(winograd_rows) in winograd:  # later groups reuse the sum
                    self._emit_cross_term(block, cross_sum, signals, is_first=pair == pairs[0])
                if winograd:
                    self._emit_winograd_terms(block, weights[:, pair], winograd, signals)
            for register in winograd.values():
                block.emit("subtract", result=register, a=register, b=cross_sum)
            self._emit_epilogues(layer, accumulators, is_last_group=rows is groups[-1])

    def _copy_signals_to_stack(self, signal_groups: str) -> None:
        """Copy the signals that one group of rows may overwrite before the next has read them."""
        block, register, stack_offset = self.begin_block("copy signals"), self.scratch[0], 0
        for signal in self.program.signals:
            if signal.group not in signal_groups or signal.group not in ("v", *self.field_offsets):
                continue
            is_word_sized = signal.group != "v"  # `in` need not be word-aligned
            if is_word_sized and signal.index % 2:
                self.stack_offsets[signal] = stack_offset - HALFWORD_BYTES
                continue
            base, offset = self._get_address(signal)
            block.emit("load", register=register, base=base, offset=offset, is_word_sized=is_word_sized)
            block.emit("spill", register=register, offset=stack_offset)
            self.stack_offsets[signal] = stack_offset
            stack_offset += WORD_BYTES
        self.spill_bytes = max(self.spill_bytes, stack_offset)

    def _get_address(self, signal: SignalRef) -> tuple[str, int]:
        if signal in self.stack_offsets:
            return "sp", self.stack_offsets[signal]
        if signal.group == "v":
            return "a1", HALFWORD_BYTES * signal.index
        return "a0", self.get_state_offset(signal)

    def _load_signal(self, block: AsmBlock, column: int, register: str) -> str:
        """Return the register that holds the column's signal, loading it into `register` if none does."""
        signal = self.program.signals[column]
        if signal in self.resident_registers:
            return self.resident_registers[signal]
        base, offset = self._get_address(signal)
        block.emit("load", register=register, base=base, offset=offset, is_word_sized=False)
        return register

    def _emit_direct_terms(
        self, block: AsmBlock, column_weights: IntArray, accumulators: _Accumulators, signal: str
    ) -> None:
        product = self.scratch[-1]
        for i, accumulator in accumulators.items():
            if column_weights[i]:
                self._load_constant(block, product, int(column_weights[i]))
                block.emit("multiply", result=product, a=product, b=signal)
                block.emit("add", result=accumulator, a=accumulator, b=product)

    def _emit_cross_term(
        self, block: AsmBlock, cross_sum: str, signals: Sequence[str], is_first: bool
    ) -> None:
        product = cross_sum if is_first else self.scratch[-1]
        block.emit("multiply", result=product, a=signals[0], b=signals[1])
        if not is_first:
            block.emit("add", result=cross_sum, a=cross_sum, b=product)

    def _emit_winograd_terms(
        self, block: AsmBlock, pair_weights: IntArray, accumulators: _Accumulators, signals: Sequence[str]
    ) -> None:
        """Add (x0 + w1)(x1 + w0) to each accumulator. Row i of `pair_weights` is (w0, w1)."""
        addends = tuple((int(pair_weights[i, 1]), int(pair_weights[i, 0])) for i in accumulators)
        registers = [*signals, *self.scratch[_SIGNAL_REGISTER_COUNT:]]
        accumulator_registers = list(accumulators.values())
        for row in order_winograd_rows(addends, len(registers)):
            for destination, source, addend in row.additions:
                self._add_constant(block, registers[destination], registers[source], addend)
            product, accumulator = registers[row.product_register], accumulator_registers[row.row_index]
            first_factor, second_factor = (registers[slot] for slot in row.factor_registers)
            block.emit("multiply", result=product, a=first_factor, b=second_factor)
            block.emit("add", result=accumulator, a=accumulator, b=product)

    def _add_constant(self, block: AsmBlock, result: str, source: str, value: int) -> None:
        """`result` must differ from `source` if `value` exceeds the sum of two immediates."""
        if abs(value) <= MAX_IMMEDIATE:
            block.emit("add_immediate", result=result, source=source, value=value)
        elif abs(value) <= 2 * MAX_IMMEDIATE:
            block.emit("add_immediate", result=result, source=source, value=value // 2)
            block.emit("add_immediate", result=result, source=result, value=value - value // 2)
        else:
            self._load_constant(block, result, value)
            block.emit("add", result=result, a=result, b=source)

    def _load_constant(self, block: AsmBlock, register: str, value: int) -> None:
        if abs(value) <= MAX_IMMEDIATE:
            block.emit("add_immediate", result=register, source="zero", value=value)
            return
        is_word_sized, offset = not -(1 << 15) <= value < 1 << 15, WORD_BYTES * len(self.constants)
        if is_word_sized:
            self.constants.append(to_uint32(value))
        elif self.half_filled_index is None:
            self.half_filled_index = len(self.constants)
            self.constants.append(pack_int16_pair(value, 0))
        else:
            offset = WORD_BYTES * self.half_filled_index + HALFWORD_BYTES
            self.constants[self.half_filled_index] |= pack_int16_pair(0, value)
            self.half_filled_index = None
        if offset - self.constant_pointer_offset > MAX_IMMEDIATE - WORD_BYTES:
            distance = MAX_IMMEDIATE & -WORD_BYTES
            block.emit("add_immediate", result="a3", source="a3", value=distance)
            self.constant_pointer_offset += distance
        offset -= self.constant_pointer_offset
        block.emit("load", register=register, base="a3", offset=offset, is_word_sized=is_word_sized)

    def _emit_epilogues(self, layer: LayerProgram, accumulators: _Accumulators, is_last_group: bool) -> None:
        # Both macros write a4, which is `self.scratch[0]` while the units are computed.
        if layer is self.program.units and self.table:
            # The table ends where the constants begin, and the signed index is relative to its middle.
            offset = -self.constant_pointer_offset - WORD_BYTES * len(self.table) // 2
            self.blocks[-1].emit("load_table_address", offset=offset)
        elif layer.count_operations(FixedQuadratic):
            self.blocks[-1].emit("load_saturation_constant")
        is_reused = is_last_group and layer is not self.layers[-1]
        for i, register in accumulators.items():
            block = self.begin_block(f"{layer.name} {i}")
            self.emit_epilogue(block, layer.rows[i], register, self.scratch[1:], is_reused)
        if is_reused:
            self.resident_registers = {layer.rows[i].signal: register for i, register in accumulators.items()}
