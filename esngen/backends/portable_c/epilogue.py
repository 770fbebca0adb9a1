"""Translates the rows' epilogues into C statements, as calls to the macros of portable/operations.c.jinja."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.ir import operations as ops
from esngen.ir.program import FixedStepProgram, LayerProgram
from esngen.ir.state_layout import Number
from esngen.quantize.plan import RESIDUAL_BITS
from esngen.quantize.range_analysis import get_signed_max

_Op = TypeVar("_Op")


class MacroCall:
    """A C statement or expression: a template macro and its arguments, which may be nested calls."""

    def __init__(self, macro: str, *arguments: "Operand") -> None:
        self.macro, self.arguments = macro, arguments


Operand = MacroCall | Number | str

_SUM, _LOOP_INDEX = "sum", "i"  # the variables that portable/layers.c.jinja declares
_INT16_RANGE = (-32768, 32767)

# The operations that the functions below translate. Any other would be dropped, so layers are checked first.
SUPPORTED_OPERATIONS = (
    *(ops.ShiftRight, ops.Saturate, ops.TableLookup, ops.FixedQuadratic, ops.FixedLeak, ops.Integrate),
    *(ops.RoundToInt16, ops.Clamp, ops.CubicLookup, ops.FloatQuadratic, ops.FloatLeak, ops.Affine),
    *(ops.AddCorrection, ops.StoreState, ops.StoreLastOutput, ops.StoreOutput),
)


class RowGroup:
    """The rows that share a copy of the epilogue: row `row_index`, or with None all rows, in a loop."""

    def __init__(self, layer: LayerProgram, row_index: int | None) -> None:
        self.layer = layer
        self.rows = layer.rows if row_index is None else (layer.rows[row_index],)
        self.index: int | str = _LOOP_INDEX if row_index is None else row_index
        self.tables: list[ConstantTable] = []

    def find_operations(self, operation_type: type[_Op], default: _Op | None = None) -> list[_Op]:
        """Return each row's operation of this type, or [] if no row has one.

        `default` is the identity operation, for the rows of a loop that have none.
        """
        operations = [row.find_operation(operation_type) for row in self.rows]
        if not any(operations):
            return []
        filled = [op for op in (operation or default for operation in operations) if op]
        assert len(filled) == len(self.rows)
        return filled

    def add_constant(self, name: str, values: Sequence[Number]) -> Operand:
        """Return the operand for one value per row: a literal if they are equal, otherwise a table entry."""
        if len(set(values)) == 1:
            return values[0]
        self.tables.append(build_constant_table(f"{self.layer.name}_{name}", values))
        return MacroCall("read_table", self.tables[-1].name, self.index)


def translate_fixed_units(program: FixedStepProgram, group: RowGroup) -> Iterator[MacroCall]:
    """Yield the statements that shift, saturate, activate, leak and store a unit's accumulator."""
    is_wide, fraction_bits = group.layer.accumulator_type == "int64_t", program.number_format.fraction_bits
    is_quadratic = [bool(row.find_operation(ops.FixedQuadratic)) for row in group.rows]
    has_lookup = [bool(row.find_operation(ops.TableLookup)) for row in group.rows]
    is_linear = group.add_constant(
        "is_linear", [not (a or b) for a, b in zip(is_quadratic, has_lookup, strict=True)]
    )
    # The symmetric table's lookup clamps its own argument, provided that this fits 32 bits.
    lookup_clamps = program.table is not None and program.table.is_symmetric and not is_wide
    saturations, bounds, leak = group.find_operations(ops.Saturate), [], []
    if any(
        op.is_required and not (lookup_clamps and lookup)
        for op, lookup in zip(saturations, has_lookup, strict=True)
    ):
        highs = [get_signed_max(op.bits) for op in saturations]
        # The quadratic takes |s|, so its range is symmetric.
        lows = [
            -high if quadratic else -high - 1 for high, quadratic in zip(highs, is_quadratic, strict=True)
        ]
        bounds = [group.add_constant("low", lows), group.add_constant("high", highs)]
    no_leak = ops.FixedLeak(1 << fraction_bits, fraction_bits - RESIDUAL_BITS, RESIDUAL_BITS)
    if leaks := group.find_operations(ops.FixedLeak, no_leak):
        leak.append(group.add_constant("leak_rate", [op.rate for op in leaks]))
        leak.append(group.add_constant("leak_shift", [op.shift for op in leaks]))

    value: Operand = MacroCall("shift_right", _SUM, _add_shift_constant(group))
    cast_operand: Operand = MacroCall("parenthesize", value)
    if bounds:
        yield MacroCall("assign", _SUM, _build_clamp(group, value, *bounds))
        value = cast_operand = _SUM
    argument = MacroCall("cast", "int32_t", cast_operand) if is_wide else value
    value = _select_activation(is_linear, MacroCall("cast", program.state_type, cast_operand), argument)
    if leak:
        yield MacroCall("leak_and_store_unit", group.index, value, *leak)
    else:
        yield MacroCall("store_state", "x", group.index, value)


def translate_fixed_outputs(program: FixedStepProgram, group: RowGroup) -> Iterator[MacroCall]:
    """Yield the statements that take a readout accumulator to the Q15 output."""
    integrations, roundings = group.find_operations(ops.Integrate), group.find_operations(ops.RoundToInt16)
    residual_bits = group.add_constant("residual_bits", [op.residual_bits for op in integrations] or [0])
    correction = _build_fixed_correction(group, roundings[0].shift if roundings else 0)
    if shift := _add_shift_constant(group):
        yield MacroCall("shift_sum", shift)
    if correction:
        yield MacroCall("add_to_sum", correction)
    if integrations:
        yield MacroCall("integrate_output", group.index, residual_bits)
    # Outputs are clamped even if the range analysis shows that they fit.
    high = get_signed_max(group.find_operations(ops.Saturate)[0].bits)
    yield MacroCall("assign", _SUM, _build_clamp(group, _SUM, -high - 1, high))
    if group.find_operations(ops.StoreState):
        yield MacroCall("store_state", "y", group.index, MacroCall("cast", program.state_type, _SUM))
    if roundings:
        rounded = MacroCall("shift_right_rounded", _SUM, roundings[0].shift)
        yield MacroCall("assign", _SUM, _build_clamp(group, rounded, *_INT16_RANGE))
    output = MacroCall("cast", "int16_t", _SUM)
    if group.find_operations(ops.StoreLastOutput):
        yield MacroCall("store_state", "last_outputs", group.index, output)
    yield MacroCall("store_output", group.index, output)


def translate_float_units(group: RowGroup) -> Iterator[MacroCall]:
    """Yield the statement that activates, leaks and stores a unit's accumulator."""
    clamps = [row.find_operation(ops.Clamp) for row in group.rows]  # the linear activation
    is_linear = group.add_constant("is_linear", [clamp is not None for clamp in clamps])
    linear = next((_build_clamp(group, _SUM, clamp.low, clamp.high) for clamp in clamps if clamp), _SUM)
    value = _select_activation(is_linear, linear, _SUM)
    if leaks := group.find_operations(ops.FloatLeak, ops.FloatLeak(1.0)):
        rate = group.add_constant("leak_rate", [op.rate for op in leaks])
        value = MacroCall("leak", "x", group.index, value, rate)
    yield MacroCall("store_state", "x", group.index, value)


def translate_float_outputs(group: RowGroup) -> Iterator[MacroCall]:
    """Yield the statements that take a readout accumulator to the output, in the data's units."""
    if corrections := group.find_operations(ops.AddCorrection):
        readout = [_SUM] if corrections[0].reads_readout else []
        yield MacroCall("add_to_sum", MacroCall("compute_correction", group.index, *readout))
    if leaks := group.find_operations(ops.FloatLeak):
        rate = group.add_constant("leak_rate", [op.rate for op in leaks])
        yield MacroCall("assign", _SUM, MacroCall("leak", "y", group.index, _SUM, rate))
    clamps, affine_maps = group.find_operations(ops.Clamp), group.find_operations(ops.Affine)
    low = group.add_constant("low", [op.low for op in clamps])
    high = group.add_constant("high", [op.high for op in clamps])
    yield MacroCall("assign", _SUM, _build_clamp(group, _SUM, low, high))
    if group.find_operations(ops.StoreState):
        yield MacroCall("store_state", "y", group.index, _SUM)
    if group.find_operations(ops.StoreLastOutput):
        yield MacroCall("store_state", "last_outputs", group.index, _SUM)
    value = _build_product(_SUM, group.add_constant("scale", [op.scale for op in affine_maps]))
    if offset := group.add_constant("offset", [op.offset for op in affine_maps]):
        value = MacroCall("add", value, offset)
    yield MacroCall("store_output", group.index, value)


def _build_fixed_correction(group: RowGroup, interface_shift: int) -> MacroCall | None:
    """The learned correction, rescaled to the Q format of the shifted accumulator."""
    corrections, accumulator_type = group.find_operations(ops.AddCorrection), group.layer.accumulator_type
    if not corrections:
        return None
    gain = group.add_constant("correction_gain", [op.gain for op in corrections])
    shift = group.add_constant("correction_shift", [op.shift for op in corrections])
    readout_q15 = MacroCall("shift_right", _SUM, interface_shift) if interface_shift else _SUM
    readout = [_build_clamp(group, readout_q15, *_INT16_RANGE)] if corrections[0].reads_readout else []
    correction = MacroCall("cast", accumulator_type, MacroCall("compute_correction", group.index, *readout))
    rounding_bias = (
        MacroCall("compute_rounding_bias", accumulator_type, shift)
        if group.index == _LOOP_INDEX
        else 1 << corrections[0].shift >> 1
    )
    return MacroCall("add_and_shift_right", _build_product(correction, gain), rounding_bias, shift)


def _add_shift_constant(group: RowGroup) -> Operand:
    return group.add_constant("shift", [op.bits for op in group.find_operations(ops.ShiftRight)])


def _build_clamp(group: RowGroup, value: Operand, *bounds: Operand) -> MacroCall:
    return MacroCall("clamp_wide" if group.layer.accumulator_type == "int64_t" else "clamp", value, *bounds)


def _build_product(value: Operand, factor: Operand) -> Operand:
    return value if factor == 1 else MacroCall("multiply", value, factor)


def _select_activation(is_linear: Operand, linear_value: Operand, argument: Operand) -> Operand:
    """Select at run time if `is_linear` is a table entry, and here if it is a literal."""
    activated = MacroCall("activate", argument)
    if isinstance(is_linear, MacroCall):
        return MacroCall("select", is_linear, linear_value, activated)
    return linear_value if is_linear else activated
