"""The Q15 kernel for Arm cores with the DSP extension.

Registers hold the signals in pairs. Each row loads its weights with one LDM, then takes an SMLAD per pair.
If there are more pairs than registers, a layer takes several passes and spills its accumulators between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from esngen.backends.common import (
    HALFWORD_BYTES,
    WORD_BYTES,
    Backend,
    pack_int16_pair,
    partition_evenly,
    to_uint32,
)
from esngen.backends.machine_code import AsmBlock, Kernel
from esngen.backends.q15 import Q15KernelBuilder, fits_q15_kernel
from esngen.ir.program import FixedStepProgram, LayerProgram, RowProgram, SignalRef, StepProgram

# r0: the state. r1: `in`, then each row's accumulator. r2: `out`, or the table. r3: the constants.
# r9 is never used, because some platforms reserve it even across interrupts.
_REGISTER_POOL = ("r4", "r5", "r6", "r7", "r8", "r10", "r11", "r12", "lr")
_MIN_SCRATCH_COUNT = 2
_MAX_WEIGHTS = 2600  # about 12 KB of flash
_MAX_SIGNALS = 500  # keeps every offset within the range of a load
_HALF_SUFFIXES = "bt"  # of SMLAxy: the bottom and the top half

_Pair = SignalRef  # the even-numbered signal of the two
_RegisterTerms = dict[str, list[int]]  # a row's two weights for the pair in each register


class CortexM4Q15Backend(Backend):
    """SMLAD, for Q15 signals and 32-bit accumulators."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not fits_q15_kernel(program, _MAX_WEIGHTS, _MAX_SIGNALS):
            return None
        return _CortexM4Q15Builder(program).build_kernel()


class _UnpairedWeight(NamedTuple):
    """A weight on one signal of a pair, where the weight on the other is zero."""

    weight: int
    signal_register: str
    half_suffix: str


def _find_unpaired_weights(terms: _RegisterTerms) -> list[_UnpairedWeight]:
    return [
        _UnpairedWeight(low or high, register, _HALF_SUFFIXES[low == 0])
        for register, (low, high) in terms.items()
        if not (low and high)
    ]


def _group_weights_by_pair(row: RowProgram) -> dict[_Pair, list[int]]:
    weights: dict[_Pair, list[int]] = {}
    for source, weight in row.terms:
        weights.setdefault(_Pair(source.group, source.index & ~1), [0, 0])[source.index % 2] = int(weight)
    return weights


class _CortexM4Q15Builder(Q15KernelBuilder):
    def __init__(self, program: FixedStepProgram) -> None:
        super().__init__(program)
        self.register_assignments: dict[str, _Pair] = {}
        self.scratch_registers: list[str] = []
        self.prefetch_register: str | None = None  # its top half is the next row's first unpaired weight
        self.clobbered_registers: set[str] = set()
        self.reloaded_arguments: set[str] = set()  # the argument registers that the prologue must push
        self.spill_slot_count = 0

    def build_kernel(self) -> Kernel:
        for layer in self.layers:
            self._emit_layer(layer)
            # The registers hold the units' previous values.
            self.register_assignments = {
                register: pair for register, pair in self.register_assignments.items() if pair.group != "x"
            }
        self._emit_stack_frame()
        return self.to_kernel("backends/arm/cortex_m4_q15.c.jinja")

    def _emit_stack_frame(self) -> None:
        saved = [
            register for register in _REGISTER_POOL if register in self.clobbered_registers - {"r12", "lr"}
        ]
        arguments, spill_bytes = sorted(self.reloaded_arguments), WORD_BYTES * self.spill_slot_count
        for block in self.blocks:
            for instruction in block.instructions:
                if instruction.macro == "reload_argument":
                    slot = arguments.index(instruction.arguments["register"])
                    instruction.arguments["offset"] = spill_bytes + WORD_BYTES * slot
        prologue = AsmBlock("prologue")
        prologue.emit(
            "prologue", saved=arguments + saved, spill_bytes=spill_bytes, has_table=bool(self.table)
        )
        self.blocks.insert(0, prologue)
        frame_bytes = spill_bytes + WORD_BYTES * len(arguments)
        self.begin_block("return").emit("epilogue", saved=saved, frame_bytes=frame_bytes)

    def _emit_layer(self, layer: LayerProgram) -> None:
        row_weights = [_group_weights_by_pair(row) for row in layer.rows]
        pairs = sorted({pair for weights in row_weights for pair in weights})
        passes = partition_evenly(pairs, len(_REGISTER_POOL) - _MIN_SCRATCH_COUNT)
        spilled_rows: set[int] = set()
        for pass_pairs in passes:
            is_last_pass = pass_pairs is passes[-1]
            block = self._load_pairs(pass_pairs)
            if is_last_pass and layer is self.program.readout and self.table:
                self._reload_argument(block, "r2")
            row_terms = [
                {
                    register: weights[pair]
                    for register, pair in self.register_assignments.items()
                    if pair in weights
                }
                for weights in row_weights
            ]
            for i, (terms, next_terms) in enumerate(zip(row_terms, [*row_terms[1:], {}], strict=True)):
                if not (terms or is_last_pass):
                    continue
                block, row = self.begin_block(f"{layer.name} {i}"), layer.rows[i]
                if i in spilled_rows:
                    block.emit("reload_accumulator", offset=WORD_BYTES * i)
                self._emit_dot_product(block, terms, None if i in spilled_rows else int(row.bias), next_terms)
                if is_last_pass:
                    self.emit_epilogue(block, row, "r1", self._allocate_scratch(_MIN_SCRATCH_COUNT))
                else:
                    block.emit("spill_accumulator", offset=WORD_BYTES * i)
                    spilled_rows.add(i)
                    self.spill_slot_count = max(self.spill_slot_count, i + 1)

    def _load_pairs(self, pairs: Sequence[_Pair]) -> AsmBlock:
        """Emit a block that brings `pairs` into registers. All other registers become scratch."""
        assignments = {
            register: pair for register, pair in self.register_assignments.items() if pair in pairs
        }
        self.register_assignments = assignments
        missing_pairs = [pair for pair in pairs if pair not in assignments.values()]
        is_r1_overwritten, block = bool(self.blocks), self.begin_block("load signals")
        if is_r1_overwritten and any(pair.group == "v" for pair in missing_pairs):
            self._reload_argument(block, "r1")
        free_registers = [register for register in _REGISTER_POOL if register not in assignments]
        self.scratch_registers = free_registers[len(missing_pairs) :][::-1]  # lr and r12 need no saving
        for register, pair in zip(free_registers, missing_pairs, strict=False):
            if pair.group == "v":
                block.emit(
                    "load_input_pair",
                    register=register,
                    offset=HALFWORD_BYTES * pair.index,
                    has_second=pair.index + 1 < len(self.program.input_ops),
                    scratch=self._allocate_scratch(1)[0],
                )
            else:
                block.emit("load_state_pair", register=register, offset=self.get_state_offset(pair))
            assignments[register] = pair
            self.clobbered_registers.add(register)
        return block

    def _reload_argument(self, block: AsmBlock, register: str) -> None:
        self.reloaded_arguments.add(register)
        block.emit("reload_argument", register=register)  # `_emit_stack_frame` fills in the offset

    def _allocate_scratch(self, max_count: int) -> list[str]:
        """Return up to `max_count` scratch registers, in the order in which LDM fills them."""
        available = [register for register in self.scratch_registers if register != self.prefetch_register]
        self.clobbered_registers.update(available[:max_count])
        return available[:max_count][::-1]

    def _emit_dot_product(
        self, block: AsmBlock, terms: _RegisterTerms, bias: int | None, next_terms: _RegisterTerms
    ) -> None:
        """Add `terms` to r1, which starts at `bias` unless that is None."""
        # Each word of weights, with its operands as (signal register, half suffix or "" for both halves).
        words = [(pack_int16_pair(*pair), [(register, "")]) for register, pair in terms.items() if all(pair)]
        # Unpaired weights share words, and an odd one shares its word with the next row.
        unpaired = _find_unpaired_weights(terms)
        prefetched = unpaired.pop(0) if self.prefetch_register else None
        can_prefetch = len(unpaired) % 2 and len(self.scratch_registers) > _MIN_SCRATCH_COUNT
        to_prefetch = _find_unpaired_weights(next_terms)[:1] if can_prefetch else []
        weights = [term.weight for term in unpaired + to_prefetch] + [0]
        for start in range(0, len(unpaired), 2):
            operands = [(term.signal_register, term.half_suffix) for term in unpaired[start : start + 2]]
            words.append((pack_int16_pair(*weights[start : start + 2]), operands))
        while words or prefetched or bias is not None:
            registers = self._allocate_scratch(len(words))
            batch, words = words[: len(registers)], words[len(registers) :]
            if bias is not None:
                block.emit("load_constants", registers=["r1", *registers])
                self.constants.append(to_uint32(bias))
            elif registers:
                block.emit("load_constants", registers=registers)
            self.constants += [word for word, _ in batch]
            if prefetched:
                signal, suffix = prefetched.signal_register, prefetched.half_suffix + "t"
                block.emit(
                    "multiply_accumulate", signal=signal, weights=self.prefetch_register, suffix=suffix
                )
            bias = prefetched = self.prefetch_register = None
            for register, (_, operands) in zip(registers, batch, strict=True):
                for weight_half, (signal, signal_half) in zip(_HALF_SUFFIXES, operands, strict=False):
                    suffix = signal_half + weight_half if signal_half else "d"
                    block.emit("multiply_accumulate", signal=signal, weights=register, suffix=suffix)
        if to_prefetch:
            self.prefetch_register = registers[-1]
