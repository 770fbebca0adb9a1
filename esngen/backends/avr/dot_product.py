"""A layer's dot products on AVR, unrolled or as loops over a table.

Unsigned products are the fastest, so signals are offset to be positive, and the bias cancels the offsets.
An accumulator may wrap around, but its final value is exact, because the range analysis proves that it fits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from esngen.backends.avr.assembler import (
    ACCUMULATOR_REGISTERS,
    WORK_REGISTERS,
    Z_REGISTERS,
    AvrAssembler,
    RegisterList,
    to_bytes,
)
from esngen.backends.common import describe_rows
from esngen.common.arrays import IntArray
from esngen.ir.program import Interval, LayerProgram, RowProgram, SignalRef
from esngen.quantize.plan import RESIDUAL_BITS

_UNSIGNED_OFFSET = 1 << 15  # maps int16 to uint16
_DIGIT_BASE = 1 << 16  # a 32-bit weight is multiplied as two 16-bit digits
_FIRST_FACTOR, _SECOND_FACTOR = WORK_REGISTERS[:2], WORK_REGISTERS[2:]
_PRODUCT_CYCLES, _PAIR_CYCLES, _PAIRING_CYCLES_PER_ROW = 21, 23, 4

# The registers of the loops. Their accumulator is at the top of ACCUMULATOR_REGISTERS.
_COUNTER, _WEIGHT, _HIGH_PRODUCT = [3], [6, 7], [8, 9]
_ROW_POINTER, _STATE_POINTER, _INPUT_POINTER = [10, 11], [12, 13], [14, 15]
_SIGNAL_POINTER = WORK_REGISTERS[2:]  # X
_MAX_GAP_BYTES = 254

_ColumnPair = tuple[int, int]
_RowGroup = list[tuple[RegisterList, IntArray]]  # each row's accumulator and weights


@dataclass(frozen=True)
class SignalLocation:
    """The address and the Q15 range of a column's signal."""

    signal: SignalRef
    offset: int  # bytes from the start of the state, or for an input, from the first input on the stack
    value_range: Interval


@dataclass(frozen=True)
class RowAccumulator:
    """A row's completed dot product, bias included."""

    row: RowProgram
    value: RegisterList
    scratch: RegisterList  # four registers that are free once `value` is in WORK_REGISTERS
    live_columns: IntArray  # those that later rows of the layer load


def compute_accumulator_bytes(layer: LayerProgram) -> int:
    """Return the even byte count that holds any row's sum, plus a residual and a previous output."""
    bound = max(row.accumulator_range.high for row in layer.rows if row.accumulator_range)
    return max(4, 2 * ((bound + (1 << RESIDUAL_BITS) + _DIGIT_BASE).bit_length() // 16 + 1))


def pair_columns(layer: LayerProgram, locations: list[SignalLocation]) -> list[_ColumnPair]:
    """Return the column pairs for which Winograd's inner product is faster.

    w0 x0 + w1 x1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1. All rows share x0 x1, and w0 w1 is folded into the
    bias. The factors must fit 16 bits, so only signals whose range leaves room for a weight qualify.
    """
    row_count, nonzero_counts = len(layer.rows), np.count_nonzero(layer.weights, axis=0)
    weight_spans = layer.weights.max(axis=0, initial=0) - layer.weights.min(axis=0, initial=0)
    signal_spans = np.array([location.value_range.high - location.value_range.low for location in locations])
    columns = np.flatnonzero((signal_spans <= _UNSIGNED_OFFSET) & (weight_spans < _UNSIGNED_OFFSET)).tolist()
    columns.sort(key=lambda j: -nonzero_counts[j])
    saved_cycles = {
        (j, k): _PRODUCT_CYCLES * (nonzero_counts[j] + nonzero_counts[k]) - _PAIR_CYCLES * (row_count + 1)
        for j, k in zip(columns[::2], columns[1::2], strict=False)
    }
    pairs = [pair for pair, cycles in saved_cycles.items() if cycles > 0]
    is_faster = sum(saved_cycles[pair] for pair in pairs) > _PAIRING_CYCLES_PER_ROW * row_count
    return pairs if is_faster and compute_accumulator_bytes(layer) == 4 else []


def count_products(layer: LayerProgram, locations: list[SignalLocation]) -> int:
    """Count the 16 by 16 bit products of the unrolled layer."""
    pairs = pair_columns(layer, locations)
    unpaired = np.abs(np.delete(layer.weights, [j for pair in pairs for j in pair], axis=1))
    digit_count = np.count_nonzero(unpaired % _DIGIT_BASE) + np.count_nonzero(unpaired // _DIGIT_BASE)
    return int(digit_count) + len(pairs) * (len(layer.rows) + 1)


class UnrolledDotProduct:
    """Advances column by column through as many rows as have registers, so that they share each load.

    Create it directly after the inputs are pushed.
    """

    def __init__(self, assembler: AvrAssembler, locations: list[SignalLocation]) -> None:
        self.assembler, self.locations = assembler, locations
        self.weight_table: list[int] = []  # stays empty: the weights are immediates
        self._input_stack_depth = assembler.stack_depth
        self._initialized_accumulators: set[int] = set()  # by their lowest register

    def emit_rows(self, layer: LayerProgram) -> Iterator[RowAccumulator]:
        """Emit the dot products, yielding each row at the point where its epilogue belongs."""
        assembler, weights = self.assembler, layer.weights
        byte_count, pairs = compute_accumulator_bytes(layer), pair_columns(layer, self.locations)
        paired_columns = [j for pair in pairs for j in pair]
        register_ends = range(len(ACCUMULATOR_REGISTERS), byte_count - 1, -byte_count)
        accumulators = [ACCUMULATOR_REGISTERS[end - byte_count : end] for end in register_ends]
        cross_sum = assembler.mark_clobbered(accumulators.pop(0)) if pairs else []  # of the x0 x1
        for stop in range(len(layer.rows), 0, -len(accumulators))[::-1]:
            start = max(0, stop - len(accumulators))
            rows, group_weights = layer.rows[start:stop], weights[start:stop]
            group = list(
                zip(map(assembler.mark_clobbered, accumulators[: len(rows)]), group_weights, strict=True)
            )
            self._initialized_accumulators.clear()
            bias_corrections = np.zeros(len(rows), dtype=object)
            for pair in pairs:
                self._begin_column_block(describe_rows(layer.name, rows), *pair)
                offsets = self._compute_pair_offsets(weights, pair)
                # The first group computes the cross sum, as a row of zero weights.
                self._emit_pair(pair, offsets, group if start else [(cross_sum, 0 * weights[0]), *group])
                w0, w1 = group_weights[:, pair].T
                bias_corrections += w0 * offsets[0] + w1 * offsets[1] + w0 * w1
            for j in np.setdiff1d(np.flatnonzero(group_weights.any(axis=0)), paired_columns).tolist():
                self._begin_column_block(describe_rows(layer.name, rows), j)
                self._emit_column(j, group)
                bias_corrections += group_weights[:, j] * _UNSIGNED_OFFSET
            later_columns = np.flatnonzero(weights[stop:].any(axis=0))
            live_columns = np.union1d(later_columns, paired_columns if stop < len(weights) else [])
            for row, (accumulator, _), correction in zip(rows, group, bias_corrections, strict=True):
                assembler.begin_block(f"{layer.name} {row.signal.index}")
                self._clear_if_uninitialized(accumulator)
                value = WORK_REGISTERS if byte_count == 4 else accumulator
                assembler.move(value, accumulator)
                if cross_sum:
                    assembler.emit("subtract", value=value, operand=cross_sum)
                assembler.add_constant(value, int(row.bias) - correction)
                yield RowAccumulator(row, value, accumulator[:4], live_columns)

    def _begin_column_block(self, row_description: str, *columns: int) -> None:
        signal_names = " and ".join(str(self.locations[j].signal) for j in columns)
        self.assembler.begin_block(f"{row_description}: {signal_names}")

    def _compute_pair_offsets(self, weights: IntArray, pair: _ColumnPair) -> list[int]:
        """Return offsets that keep each signal, plus any weight of the other column, nonnegative."""
        return [
            -self.locations[j].value_range.low - int(weights[:, k].min(initial=0))
            for j, k in (pair, pair[::-1])
        ]

    def _emit_pair(self, pair: _ColumnPair, offsets: list[int], group: _RowGroup) -> None:
        self._load_signal(_FIRST_FACTOR, pair[0])
        self._load_signal(_SECOND_FACTOR, pair[1])
        previous_addends = [0, 0]
        for accumulator, weights in group:
            addends = [offsets[0] + int(weights[pair[1]]), offsets[1] + int(weights[pair[0]])]
            self.assembler.add_constant(_FIRST_FACTOR, addends[0] - previous_addends[0])
            self.assembler.add_constant(_SECOND_FACTOR, addends[1] - previous_addends[1])
            previous_addends = addends
            self._accumulate_product(accumulator, 0, is_negative=False)

    def _emit_column(self, column: int, group: _RowGroup) -> None:
        self._load_signal(_FIRST_FACTOR, column)
        self.assembler.add_constant(_FIRST_FACTOR, _UNSIGNED_OFFSET)
        for accumulator, weights in group:
            weight = int(weights[column])
            for digit_index, digit in enumerate(divmod(abs(weight), _DIGIT_BASE)[::-1]):
                if digit:
                    self.assembler.emit("load_immediate", value=_SECOND_FACTOR, constant=to_bytes(digit, 2))
                    self._accumulate_product(accumulator, 2 * digit_index, is_negative=weight < 0)

    def _accumulate_product(self, accumulator: RegisterList, first_byte: int, *, is_negative: bool) -> None:
        factors = {"a": _FIRST_FACTOR, "b": _SECOND_FACTOR}
        if accumulator[0] not in self._initialized_accumulators and len(accumulator) == 4 and not is_negative:
            self._initialized_accumulators.add(accumulator[0])
            self.assembler.emit("multiply", product=accumulator, **factors)
            return
        self._clear_if_uninitialized(accumulator)
        self.assembler.emit(
            "multiply_accumulate",
            accumulator=accumulator[first_byte:],
            scratch=Z_REGISTERS,
            is_negative=is_negative,
            **factors,
        )

    def _clear_if_uninitialized(self, accumulator: RegisterList) -> None:
        if accumulator[0] not in self._initialized_accumulators:
            self._initialized_accumulators.add(accumulator[0])
            self.assembler.emit("clear", value=accumulator)

    def _load_signal(self, value: RegisterList, column: int) -> None:
        location = self.locations[column]
        if location.signal.group == "v":
            self.assembler.load_from_stack(value, self._input_stack_depth - location.offset)
        else:
            self.assembler.load_state(value, location.offset)


class LoopedDotProduct:
    """Reads each row from `weight_table`, in flash. Create it directly after the inputs are pushed.

    A row is its bias and four runs: the positive weights of the inputs, their negative weights, and the same
    for the state. A run is its length plus one, then for each weight the bytes to skip and its magnitude.
    """

    def __init__(self, assembler: AvrAssembler, locations: list[SignalLocation]) -> None:
        self.assembler, self.locations = assembler, locations
        self.weight_table: list[int] = []  # bytes
        assembler.mark_clobbered(
            _COUNTER + _WEIGHT + _HIGH_PRODUCT + _ROW_POINTER + _STATE_POINTER + _INPUT_POINTER
        )
        assembler.emit(
            "init_loop_pointers",
            row_pointer=_ROW_POINTER,
            state_pointer=_STATE_POINTER,
            input_pointer=_INPUT_POINTER,
        )

    def emit_rows(self, layer: LayerProgram) -> Iterator[RowAccumulator]:
        """Emit the dot products, yielding each row at the point where its epilogue belongs."""
        assembler, byte_count = self.assembler, compute_accumulator_bytes(layer)
        accumulator = assembler.mark_clobbered(ACCUMULATOR_REGISTERS[-byte_count:])
        value = WORK_REGISTERS if byte_count == 4 else accumulator
        digit_count = 1 + int(np.abs(layer.weights).max() >= _DIGIT_BASE)
        is_input = np.array([location.signal.group == "v" for location in self.locations])
        for i, (row, weights) in enumerate(zip(layer.rows, layer.weights, strict=True)):
            assembler.begin_block(f"{layer.name} {i}")
            self.weight_table += to_bytes(int(row.bias) - _UNSIGNED_OFFSET * int(weights.sum()), byte_count)
            with assembler.outline_subroutine("dot product of the next row"):
                assembler.move(Z_REGISTERS, _ROW_POINTER)
                assembler.emit("load_weight_bytes", value=accumulator)
                for pointer, column_mask in ((_INPUT_POINTER, is_input), (_STATE_POINTER, ~is_input)):
                    for sign in (1, -1):
                        assembler.move(_SIGNAL_POINTER, pointer)
                        magnitudes = np.maximum(sign * weights, 0) * column_mask
                        self._emit_run(accumulator, magnitudes, digit_count, is_negative=sign < 0)
                assembler.move(_ROW_POINTER, Z_REGISTERS)
                assembler.move(value, accumulator)
            yield RowAccumulator(
                row, value, accumulator[:4], np.flatnonzero(layer.weights[i + 1 :].any(axis=0))
            )

    def _emit_run(
        self, accumulator: RegisterList, magnitudes: IntArray, digit_count: int, *, is_negative: bool
    ) -> None:
        entries, pointer_offset = [], 0
        for j in np.flatnonzero(magnitudes).tolist():
            offset = self.locations[j].offset
            while offset - pointer_offset > _MAX_GAP_BYTES:  # bridge a longer gap with a zero weight
                entries.append([_MAX_GAP_BYTES, *to_bytes(0, 2 * digit_count)])
                pointer_offset += _MAX_GAP_BYTES + 2
            entries.append([offset - pointer_offset, *to_bytes(magnitudes[j], 2 * digit_count)])
            pointer_offset = offset + 2
        self.weight_table += [len(entries) + 1, *(byte for entry in entries for byte in entry)]
        with self.assembler.outline_subroutine(f"run of {'negative' if is_negative else 'positive'} weights"):
            self.assembler.emit(
                "accumulate_run",
                accumulator=accumulator,
                counter=_COUNTER[0],
                signal=_FIRST_FACTOR,
                weight=_WEIGHT,
                scratch=_HIGH_PRODUCT,
                digit_count=digit_count,
                is_negative=is_negative,
            )
