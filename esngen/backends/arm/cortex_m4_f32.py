"""The float kernel for Arm cores with an FPU.

A group of rows keeps its accumulators in registers and advances column by column, while VLDM loads the
weights. Each row adds its terms in the order of portable C, by VMUL and VADD, so the result is bit-exact.
No instruction directly follows the one whose result it reads, because that would stall the pipeline.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from esngen.backends.common import (
    WORD_BYTES,
    Backend,
    KernelBuilder,
    describe_rows,
    list_terms_by_column,
    partition_evenly,
)
from esngen.backends.machine_code import AsmBlock, Instruction, Kernel
from esngen.ir import operations as ops
from esngen.ir.program import FloatStepProgram, LayerProgram, RowProgram, SignalRef, StepProgram
from esngen.model.activation_tables import INDEX_BITS, PiecewiseCubicTable

# r0: the state. r1: `in`, then scratch. r2: `out`. r3: the constants. r12: the table.
# Float registers are identified by their numbers.
_CALLER_SAVED_COUNT = 16  # s0 to s15
_REGISTER_COUNTS = (16, 22, 32)  # a kernel is built for each, and the fastest is kept
_MIN_SCRATCH_COUNT = 5  # a cubic's coefficients, and the next unit's segment index
_MAX_WEIGHTS = 1400  # in each layer; about 18 KB of flash
_MAX_SIGNALS = 250  # keeps every offset within the range of a load
_MIN_FAST_PATH_FRACTION = 0.25  # of a clamp's range, on each side of zero, for an exponent check to pay off
_MANTISSA_BITS = 23
_QUADRATIC_LIMIT = 2.0
_UNIT_OPERATIONS = {ops.Clamp, ops.CubicLookup, ops.FloatQuadratic, ops.FloatLeak, ops.StoreState}
_INPUT_OPERATIONS = {ops.Clamp, ops.Standardize}
_OUTPUT_OPERATIONS = {ops.FloatLeak, ops.Clamp, ops.StoreState, ops.Affine, ops.StoreOutput}

_Item = TypeVar("_Item")


class CortexM4FloatBackend(Backend):
    """VFP, in single precision. A kernel without the readout takes inputs that C has standardized."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not (
            isinstance(program, FloatStepProgram)
            and program.state_update_uses_only(_INPUT_OPERATIONS | _UNIT_OPERATIONS)
            and program.units.weight_count <= _MAX_WEIGHTS
            and len(program.signals) <= _MAX_SIGNALS
        ):
            return None
        readout = program.readout
        includes_readout = readout.uses_only(_OUTPUT_OPERATIONS) and readout.weight_count <= _MAX_WEIGHTS
        builders = [_CortexM4FloatBuilder(program, includes_readout, count) for count in _REGISTER_COUNTS]
        fastest = min(builders, key=lambda builder: builder.overhead_cycles)
        return fastest.to_kernel("backends/arm/cortex_m4_f32.c.jinja")


def _to_float_bits(values: Sequence[float]) -> list[int]:
    words: list[int] = np.array(values, np.float32).view(np.uint32).tolist()
    return words


def _split_into_batches(items: Sequence[_Item], batch_size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + batch_size] for start in range(0, len(items), batch_size))


class _CortexM4FloatBuilder(KernelBuilder):
    """Emits the kernel on construction, using the float registers below `register_count`."""

    def __init__(self, program: FloatStepProgram, includes_readout: bool, register_count: int) -> None:
        super().__init__(program, includes_readout)
        self.register_count = register_count
        # Counts only the cycles that depend on `register_count`.
        self.overhead_cycles = 2 * (register_count - _CALLER_SAVED_COUNT)
        # The base register and byte offset from which dot products load each signal group.
        self.memory_locations = {group: ("r0", offset) for group, offset in self.field_offsets.items()}
        self.memory_locations["v"] = ("sp", 0) if includes_readout else ("r2", 0)
        self.frame_bytes = 0
        self.resident_registers: dict[SignalRef, int] = {}  # the new units that are still in registers
        self.uses_lr = False
        self.slow_paths: list[AsmBlock] = []

        prologue = self.begin_block("prologue")
        if includes_readout:
            for index, input_ops in enumerate(program.input_ops):
                self._emit_input(index, input_ops)
        if program.table:
            self.table = _to_float_bits(program.table.coefficients.ravel().tolist())
            offset = WORD_BYTES * (len(self.constants) + len(self.table) // 2)
            self.begin_block("table address").emit("load_table_address", offset=offset)
        self._emit_units(program.units, program.table)
        if includes_readout:
            self._emit_readout(program.readout)
        saved = range(_CALLER_SAVED_COUNT, register_count)
        frame = {"saved": saved, "frame_bytes": self.frame_bytes, "uses_lr": self.uses_lr}
        prologue.emit("prologue", has_standardized_inputs=not includes_readout, **frame)
        self.begin_block("return").emit("epilogue", **frame)
        self.blocks += self.slow_paths

    def _get_state_offset(self, signal: SignalRef) -> int:
        return self.field_offsets[signal.group] + WORD_BYTES * signal.index

    def _load_constants(self, block: AsmBlock, first_register: int, values: Sequence[float]) -> None:
        block.emit("load_constants", registers=range(first_register, first_register + len(values)))
        self.constants += _to_float_bits(values)
        self.overhead_cycles += 1

    def _emit_input(self, index: int, input_ops: Sequence[ops.InputOp]) -> None:
        block = self.begin_block(f"input {index}")
        block.emit("load", register=0, base="r1", offset=WORD_BYTES * index)
        for operation in input_ops:
            match operation:
                case ops.Clamp():  # r1 still holds `in`, and r12 does not hold the table yet
                    self._emit_clamp(block, operation, register=0, scratch=1, core_register="r12")
                case ops.Standardize(offset, gain):
                    self._emit_arithmetic(block, 0, 1, [("subtract", offset), ("multiply", gain)])
        block.emit("store", register=0, base="sp", offset=self.frame_bytes)
        self.frame_bytes += WORD_BYTES

    def _emit_clamp(
        self, block: AsmBlock, clamp: ops.Clamp, register: int, scratch: int, core_register: str
    ) -> None:
        registers = {"register": register, "core_register": core_register}
        low_bits, high_bits, nan_bits = _to_float_bits([clamp.low, clamp.high, clamp.nan_replacement or 0])
        arguments = {"scratch": scratch, "low": low_bits, "high": high_bits, **registers}
        arguments["nan_replacement"] = None if clamp.nan_replacement is None else nan_bits
        radius = min(-clamp.low, clamp.high)
        if radius < _MIN_FAST_PATH_FRACTION * (np.float32(clamp.high) - np.float32(clamp.low)):
            block.emit("clamp", **arguments)
            return
        # A value whose exponent is below that of `radius` is within the range.
        label = len(self.slow_paths)
        exponent = _to_float_bits([radius])[0] >> _MANTISSA_BITS
        block.emit("check_exponent", exponent=exponent, label=label, **registers)
        self.slow_paths.append(AsmBlock("slow path of a clamp"))
        self.slow_paths[-1].emit("clamp_slow_path", label=label, **arguments)

    def _emit_arithmetic(
        self, block: AsmBlock, register: int, first_scratch: int, steps: Sequence[tuple[str, float]]
    ) -> None:
        """Apply each (macro, constant operand) to `register`, omitting identities."""
        steps = [(macro, operand) for macro, operand in steps if operand != (1 if macro == "multiply" else 0)]
        if steps:
            self._load_constants(block, first_scratch, [operand for _, operand in steps])
        for operand_register, (macro, _) in enumerate(steps, first_scratch):
            block.emit(macro, result=register, a=register, b=operand_register)

    def _partition_rows(self, layer: LayerProgram) -> list[Sequence[RowProgram]]:
        """Split the rows into groups that fit the registers, and copy signals that a group overwrites."""
        free_registers = range(len(self.resident_registers), self.register_count)
        groups = partition_evenly(layer.rows, len(free_registers) - _MIN_SCRATCH_COUNT)
        signal_group = layer.rows[0].signal.group
        if len(groups) > 1 and signal_group in self.field_offsets:
            block = self.begin_block("copy signals")
            self.memory_locations[signal_group] = ("sp", self.frame_bytes)
            for rows in partition_evenly(layer.rows, len(free_registers)):
                registers, offset = free_registers[: len(rows)], self._get_state_offset(rows[0].signal)
                block.emit("load_multiple", registers=registers, base="r0", offset=offset)
                block.emit("store_multiple", registers=registers, base="sp", offset=self.frame_bytes)
                self.frame_bytes += WORD_BYTES * len(rows)
            self.overhead_cycles += 2 * len(layer.rows)
        return groups

    def _emit_dot_products(self, layer_name: str, rows: Sequence[RowProgram]) -> tuple[range, range]:
        """Return the registers of the rows' accumulators, and the scratch registers."""
        block, resident = (
            self.begin_block(f"dot products of {describe_rows(layer_name, rows)}"),
            self.resident_registers,
        )
        accumulators = range(len(resident), len(resident) + len(rows))
        scratch = range(accumulators.stop, self.register_count)
        terms = list_terms_by_column(rows)
        needs_signal_register = any(source not in resident for source, _, _ in terms)
        biases, loaded_signal = [row.bias for row in rows], None
        for batch in partition_evenly(terms, len(scratch) - needs_signal_register):
            # The first VLDM also initializes the accumulators, which precede the scratch registers.
            self._load_constants(block, scratch[0] - len(biases), biases + [weight for _, _, weight in batch])
            biases = []
            delayed_add: list[Instruction] = []
            for register, (source, i, _) in zip(scratch, batch, strict=False):
                if source not in resident and source != loaded_signal:
                    base, offset = self.memory_locations[source.group]
                    block.emit(
                        "load", register=scratch[-1], base=base, offset=offset + WORD_BYTES * source.index
                    )
                    loaded_signal = source
                    self.overhead_cycles += 2
                block.emit("multiply", result=register, a=register, b=resident.get(source, scratch[-1]))
                block.instructions += delayed_add
                delayed_add = [
                    Instruction("add", {"result": accumulators[i], "a": accumulators[i], "b": register})
                ]
            block.instructions += delayed_add
        return accumulators, scratch

    def _emit_units(self, layer: LayerProgram, table: PiecewiseCubicTable | None) -> None:
        """Emit each operation for a whole group of rows, so that their instructions interleave."""
        groups = self._partition_rows(layer)
        for rows in groups:
            accumulators, scratch = self._emit_dot_products(layer.name, rows)
            block = self.begin_block(describe_rows(layer.name, rows))
            cubic_registers, quadratic_registers = [], []
            for register, row in zip(accumulators, rows, strict=True):
                match row.epilogue[0]:
                    case ops.Clamp(low, high) if low == -high:
                        self._emit_magnitude_clamp(block, register, high)
                    case ops.FloatQuadratic():
                        self._emit_magnitude_clamp(block, register, _QUADRATIC_LIMIT)
                        quadratic_registers.append(register)
                    case ops.CubicLookup():
                        cubic_registers.append(register)
                    case activation:
                        raise NotImplementedError(f"no instruction pattern matches {activation}")
            if table:
                self._emit_cubics(block, table, cubic_registers, scratch)
            self._emit_quadratics(block, quadratic_registers, scratch)
            self._emit_leaks(block, rows, accumulators, scratch)
            offset = self._get_state_offset(rows[0].signal)
            block.emit("store_multiple", registers=accumulators, base="r0", offset=offset)
        self.memory_locations["x"] = ("r0", self.field_offsets["x"])
        if len(groups) == 1 and len(accumulators) + _MIN_SCRATCH_COUNT < self.register_count:
            self.resident_registers = dict(zip((row.signal for row in layer.rows), accumulators, strict=True))

    def _emit_magnitude_clamp(self, block: AsmBlock, register: int, limit: float) -> None:
        core_register = "lr" if self.table else "r12"
        self.uses_lr |= core_register == "lr"
        block.emit(
            "clamp_magnitude",
            register=register,
            limit=_to_float_bits([limit])[0],
            core_register=core_register,
        )

    def _emit_cubics(
        self, block: AsmBlock, table: PiecewiseCubicTable, registers: Sequence[int], scratch: range
    ) -> None:
        """Interleave each unit's segment lookup with the previous unit's Horner evaluation."""
        value, *coefficients, index = scratch[:_MIN_SCRATCH_COUNT]
        horner = AsmBlock("")
        for register in registers:
            lookup = AsmBlock("")
            lookup.emit("copy", result=index, a=register)
            lookup.emit("convert_to_fixed", register=index, fraction_bits=table.fraction_bits)
            lookup.emit("move_to_core", register=index)
            lookup.emit("saturate_index", bits=INDEX_BITS)
            lookup.emit("compute_segment_address")
            for pair in zip_longest(horner.instructions, lookup.instructions):
                block.instructions += filter(None, pair)
            block.emit("load_multiple", registers=[value, *coefficients], base="r1", offset=0)
            horner = AsmBlock("")
            for coefficient in coefficients:
                horner.emit("multiply", result=value, a=value, b=register)
                result = register if coefficient == coefficients[-1] else value
                horner.emit("add", result=result, a=value, b=coefficient)
        block.instructions += horner.instructions

    def _emit_quadratics(self, block: AsmBlock, registers: Sequence[int], scratch: range) -> None:
        quarter, *temporaries = scratch
        if registers:
            block.emit("load_quarter", register=quarter)
        for batch in _split_into_batches(registers, len(temporaries)):
            lanes = list(zip(batch, temporaries, strict=False))
            for register, temporary in lanes:
                block.emit("absolute", result=temporary, a=register)
            for register, temporary in lanes:
                block.emit("multiply", result=temporary, a=temporary, b=register)
            for _, temporary in lanes:
                block.emit("multiply", result=temporary, a=temporary, b=quarter)
            for register, temporary in lanes:
                block.emit("subtract", result=register, a=register, b=temporary)

    def _emit_leaks(
        self, block: AsmBlock, rows: Sequence[RowProgram], accumulators: range, scratch: range
    ) -> None:
        leaks = [
            (register, row.signal, leak.rate)
            for register, row in zip(accumulators, rows, strict=True)
            if (leak := row.find_operation(ops.FloatLeak))
        ]
        for batch in _split_into_batches(leaks, len(scratch) // 2):
            registers, signals, rates = zip(*batch, strict=True)
            self._load_constants(block, scratch[0], rates)
            rate_registers, state_registers = scratch[: len(batch)], scratch[len(batch) : 2 * len(batch)]
            for register, signal in zip(state_registers, signals, strict=True):
                block.emit("load", register=register, base="r0", offset=self._get_state_offset(signal))
            steps = (("subtract", state_registers), ("multiply", rate_registers), ("add", state_registers))
            for macro, operands in steps:
                for register, operand in zip(registers, operands, strict=True):
                    block.emit(macro, result=register, a=register, b=operand)

    def _emit_readout(self, layer: LayerProgram) -> None:
        """Emit the leaks and the stores to `out` for a whole group of rows, and the rest row by row."""
        for rows in self._partition_rows(layer):
            accumulators, scratch = self._emit_dot_products(layer.name, rows)
            self._emit_leaks(self.blocks[-1], rows, accumulators, scratch)
            for register, row in zip(accumulators, rows, strict=True):
                block = self.begin_block(f"{layer.name} {row.signal.index}")
                for operation in row.epilogue:
                    match operation:
                        case ops.Clamp():
                            self._emit_clamp(block, operation, register, scratch[0], core_register="r1")
                        case ops.StoreState():
                            block.emit(
                                "store",
                                register=register,
                                base="r0",
                                offset=self._get_state_offset(row.signal),
                            )
                        case ops.Affine(scale, offset):
                            self._emit_arithmetic(
                                block, register, scratch[0], [("multiply", scale), ("add", offset)]
                            )
            block.emit(
                "store_multiple", registers=accumulators, base="r2", offset=WORD_BYTES * rows[0].signal.index
            )
