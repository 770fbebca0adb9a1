"""The Q15 kernel for 8-bit AVR cores with a multiplier."""

from collections.abc import Callable, Sequence

import numpy as np

from esngen.backends.avr.assembler import WORK_REGISTERS, AvrAssembler, RegisterList
from esngen.backends.avr.dot_product import (
    LoopedDotProduct,
    RowAccumulator,
    SignalLocation,
    UnrolledDotProduct,
    count_products,
    pair_columns,
)
from esngen.backends.avr.epilogue import (
    OUT_ARGUMENT,
    OUTPUT_OPERATIONS,
    UNIT_OPERATIONS,
    EpilogueEmitter,
    encode_table,
)
from esngen.backends.common import AVR_MAX_OBJECT_BYTES, HALFWORD_BYTES, Backend
from esngen.backends.machine_code import Kernel
from esngen.ir.operations import FixedLeak, StoreState
from esngen.ir.program import FixedStepProgram, LayerProgram, StepProgram
from esngen.ir.state_layout import compute_field_offsets
from esngen.model.model import Model
from esngen.quantize.plan import HALF_SCALE_FORMAT_NAME

# The size of unrolled code is measured in products, of about 34 bytes each.
_MAX_UNROLLED_PRODUCTS, _PRODUCTS_PER_ROW, _PRODUCTS_PER_LEAK = 300, 3, 3
# Flash of the kernel's loops, relative to those of portable C.
_EXTRA_BYTES_PER_ROW, _SAVED_BYTES = 27, 500
_MAX_SIGNALS = 250  # the length of a run is one byte


class AvrBackend(Backend):
    """Unsigned 8-bit products, for Q15 signals and weights of up to 32 bits."""

    def select_instructions(self, program: StepProgram) -> Kernel | None:
        if not (
            isinstance(program, FixedStepProgram)
            and program.state_type == "int16_t"
            and program.state_update_uses_only(UNIT_OPERATIONS)
            and len(program.signals) <= _MAX_SIGNALS
        ):
            return None
        optimize_for_size = (
            program.number_format.symmetric_table
        )  # only `--optimize size` selects such a format
        if optimize_for_size and _is_portable_c_smaller(program):
            return None
        kernel = _AvrBuilder(program, optimize_for_size or _requires_loops(program)).build_kernel()
        return kernel if len(kernel.constants) <= AVR_MAX_OBJECT_BYTES else None

    def get_candidate_formats(self, model: Model) -> Sequence[str]:
        return (HALF_SCALE_FORMAT_NAME,) if model.activation == "tanh" else ()

    def is_candidate_faster(self, program: FixedStepProgram) -> bool:
        """Half scale is faster only if the kernel then multiplies units in pairs."""
        return bool(pair_columns(program.units, _locate_signals(program))) and not _requires_loops(program)


def _includes_readout(program: FixedStepProgram) -> bool:
    return program.readout.uses_only(OUTPUT_OPERATIONS)


def _is_portable_c_smaller(program: FixedStepProgram) -> bool:
    """Portable C stores 2 bytes for each weight of a dense layer, the kernel 3 for each nonzero weight."""
    weights = np.vstack([program.units.weights, program.readout.weights])
    dense_bytes = 2 * len(weights) * int(np.count_nonzero(weights.any(axis=0)))
    extra_table_bytes = max(0, 3 * int(np.count_nonzero(weights)) - dense_bytes)
    extra_code_bytes = _EXTRA_BYTES_PER_ROW * (len(weights) + program.units.count_operations(FixedLeak))
    return extra_table_bytes + extra_code_bytes > _SAVED_BYTES


def _requires_loops(program: FixedStepProgram) -> bool:
    layers = [program.units, program.readout] if _includes_readout(program) else [program.units]
    locations = _locate_signals(program)
    size = sum(count_products(layer, locations) + _PRODUCTS_PER_ROW * len(layer.rows) for layer in layers)
    return size + _PRODUCTS_PER_LEAK * program.units.count_operations(FixedLeak) > _MAX_UNROLLED_PRODUCTS


def _locate_signals(program: FixedStepProgram) -> list[SignalLocation]:
    field_offsets = compute_field_offsets(program.state)
    return [
        SignalLocation(
            signal, field_offsets.get(signal.group, 0) + HALFWORD_BYTES * signal.index, value_range
        )
        for signal, value_range in zip(program.signals, program.signal_ranges, strict=True)
    ]


class _AvrBuilder:
    def __init__(self, program: FixedStepProgram, uses_loops: bool) -> None:
        self.program, self.locations = program, _locate_signals(program)
        self.assembler = AvrAssembler(is_compact=uses_loops)

    def build_kernel(self) -> Kernel:
        program, assembler, includes_readout = self.program, self.assembler, _includes_readout(self.program)
        assembler.begin_block("push `out` and the inputs")
        if includes_readout:
            assembler.push(OUT_ARGUMENT)
        input_bytes = HALFWORD_BYTES * len(program.input_ops)
        assembler.emit("push_inputs", byte_count=input_bytes)
        assembler.stack_depth += input_bytes
        dot_product = (LoopedDotProduct if assembler.is_compact else UnrolledDotProduct)(
            assembler, self.locations
        )
        epilogues = EpilogueEmitter(assembler, compute_field_offsets(program.state))
        self._emit_layer(program.units, dot_product, epilogues.emit_unit)
        if includes_readout:
            self._emit_layer(program.readout, dot_product, epilogues.emit_output)
        return Kernel(
            template="backends/avr/wrapper.c.jinja",
            includes_readout=includes_readout,
            blocks=assembler.link_blocks(),
            table=encode_table(program.table) if program.table else [],
            constants=dot_product.weight_table,
            online_template="backends/avr/online.c.jinja",
        )

    def _emit_layer(
        self,
        layer: LayerProgram,
        dot_product: UnrolledDotProduct | LoopedDotProduct,
        emit_epilogue: Callable[[RowAccumulator], RegisterList],
    ) -> None:
        """A result stays on the stack, and is stored last, if later rows read the signal's previous value."""
        assembler, deferred_offsets = self.assembler, []
        for accumulator in dot_product.emit_rows(layer):
            result, column = emit_epilogue(accumulator), self.program.signals.index(accumulator.row.signal)
            if column in accumulator.live_columns:
                assembler.push(result)
                deferred_offsets.append(self.locations[column].offset)
            elif accumulator.row.find_operation(StoreState):
                assembler.store_state(result, self.locations[column].offset)
        assembler.begin_block(f"deferred stores of the {layer.name}s")
        for offset in reversed(deferred_offsets):
            assembler.pop(WORK_REGISTERS[:2])
            assembler.store_state(WORK_REGISTERS[:2], offset)
