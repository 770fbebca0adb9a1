"""The portable C backend: turns a `StepProgram` into the plain data that the header templates print."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from esngen.backends.machine_code import Kernel
from esngen.backends.portable_c import epilogue
from esngen.backends.portable_c.epilogue import MacroCall
from esngen.backends.portable_c.layers import LayerContext, build_layer_context
from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.backends.registry import LoopConfig
from esngen.ir import operations as ops
from esngen.ir.program import FixedStepProgram, FloatStepProgram
from esngen.ir.state_layout import StateField
from esngen.model.activation_tables import LAST_SEGMENT
from esngen.quantize.affine import AffineQuantization
from esngen.quantize.lookup_tables import SEGMENT_COUNT, SLOPE_SHIFT
from esngen.quantize.plan import RESIDUAL_BITS, IntegerPlan


@dataclass(frozen=True)
class StepContext:
    """What both precisions share. Templates read it as `step`."""

    state: Sequence[StateField]
    units: LayerContext
    readout: LayerContext
    kernel: Kernel | None  # replaces the portable C where the compiler's macros allow it
    activation_table: ConstantTable | None
    # Calls to the macros of portable/PRECISION_activation.c.jinja that define the functions the units use.
    unit_functions: list[MacroCall]

    @property
    def strided_layer(self) -> LayerContext | None:
        """The first layer that calls NAME_dot_product."""
        return next((layer for layer in (self.units, self.readout) if layer.loop and layer.loop.stride), None)


@dataclass(frozen=True)
class FloatInput:
    clamp: ops.Clamp
    standardize: ops.Standardize | None  # None if it is the identity


@dataclass(frozen=True)
class FloatStepContext(StepContext):
    inputs: list[FloatInput]
    has_leak: bool


@dataclass(frozen=True)
class ChannelConversion:
    """q = clamp(round((value - real_offset) gain), low, high), and value = real_offset + resolution q."""

    real_offset: float
    gain: float
    resolution: float
    low: int
    high: int
    nan_replacement: int
    reserves_nan_value: bool


@dataclass(frozen=True)
class FixedStepContext(StepContext):
    format_description: str
    state_type: str
    state_bits: int
    product_type: str  # of the products in activations and leaks
    multiply_macro: str  # the macro of portable/operations.c.jinja that computes those products
    has_wide_accumulator: bool
    interface_shift: int  # from the Q15 inputs and outputs to the signals
    inputs: list[ChannelConversion]
    outputs: list[ChannelConversion]
    # The body of NAME_quantize_int, one call per input; empty unless every input is an integer.
    integer_conversion: list[MacroCall]


def build_float_context(
    program: FloatStepProgram, config: LoopConfig, kernel: Kernel | None
) -> FloatStepContext:
    """Translate `program`, unrolling or looping its layers according to `config`."""
    table, functions = None, []
    if program.table:
        table, segments_per_unit = (
            build_constant_table("cubic", program.table.coefficients),
            program.table.segments_per_unit,
        )
        limits = (LAST_SEGMENT / segments_per_unit, table.values[3])  # the first segment is constant
        functions = [MacroCall("define_cubic_lookup", segments_per_unit, LAST_SEGMENT + 1, *limits)]
    elif program.units.count_operations(ops.FloatQuadratic):
        functions = [MacroCall("define_quadratic")]
    return FloatStepContext(
        state=program.state,
        units=build_layer_context(program.units, program.signals, config, epilogue.translate_float_units),
        readout=build_layer_context(
            program.readout, program.signals, config, epilogue.translate_float_outputs
        ),
        kernel=kernel,
        activation_table=table,
        unit_functions=functions,
        inputs=[build_float_input(*operations) for operations in program.input_ops],
        has_leak=any(layer.count_operations(ops.FloatLeak) for layer in (program.units, program.readout)),
    )


def build_fixed_context(
    program: FixedStepProgram, plan: IntegerPlan, config: LoopConfig, kernel: Kernel | None
) -> FixedStepContext:
    """Translate `program`. `plan` supplies the conversions from and to the data's units around the step."""
    number_format, table = program.number_format, program.table
    units, readout = (
        build_layer_context(layer, program.signals, config, partial(translate, program))
        for layer, translate in (
            (program.units, epilogue.translate_fixed_units),
            (program.readout, epilogue.translate_fixed_outputs),
        )
    )
    wide_multiply_macro = "multiply_wide" if units.uses_wide_products else "multiply_int64"
    integer_inputs = plan.inputs if plan.has_integer_inputs else ()
    return FixedStepContext(
        state=program.state,
        units=units,
        readout=readout,
        kernel=kernel,
        activation_table=build_constant_table("segment", table.coefficients) if table else None,
        unit_functions=_select_fixed_unit_functions(program),
        format_description=str(number_format),
        state_type=program.state_type,
        state_bits=number_format.state_bits,
        product_type=f"int{number_format.product_bits}_t",
        multiply_macro="multiply" if number_format.product_bits == 32 else wide_multiply_macro,
        has_wide_accumulator="int64_t" in (units.accumulator_type, readout.accumulator_type),
        interface_shift=number_format.interface_shift,
        inputs=[_build_conversion(quantization) for quantization in plan.inputs],
        outputs=[_build_conversion(quantization) for quantization in plan.outputs],
        integer_conversion=[_build_integer_conversion(*item) for item in enumerate(integer_inputs)],
    )


def build_float_input(*operations: ops.InputOp) -> FloatInput:
    """Translate an input's `Clamp` and `Standardize`."""
    clamp, standardize = operations
    assert isinstance(clamp, ops.Clamp)
    assert isinstance(standardize, ops.Standardize)
    return FloatInput(clamp, None if standardize == ops.Standardize(0, 1) else standardize)


def _select_fixed_unit_functions(program: FixedStepProgram) -> list[MacroCall]:
    table, functions = program.table, []
    if table and table.is_symmetric:
        max_magnitude = ((len(table.coefficients) - 1) << table.offset_bits) - 1
        functions.append(MacroCall("define_symmetric_lookup", table.offset_bits, max_magnitude, table.center))
    elif table:
        macro, shift = (
            ("define_cubic_lookup", table.final_shift)
            if table.is_cubic
            else ("define_linear_lookup", SLOPE_SHIFT)
        )
        functions.append(MacroCall(macro, table.offset_bits, SEGMENT_COUNT // 2, shift))
    elif program.units.count_operations(ops.FixedQuadratic):
        functions.append(MacroCall("define_quadratic"))
    if program.units.count_operations(ops.FixedLeak):
        functions.append(MacroCall("define_leak", RESIDUAL_BITS))
    return functions


def _build_conversion(quantization: AffineQuantization) -> ChannelConversion:
    return ChannelConversion(
        real_offset=quantization.real_offset,
        gain=quantization.gain,
        resolution=quantization.step,
        low=quantization.low,
        high=quantization.high,
        nan_replacement=quantization.nan_value,
        reserves_nan_value=quantization.reserves_nan_value,
    )


def _build_integer_conversion(index: int, quantization: AffineQuantization) -> MacroCall:
    """The gain of an integer input is an integer or a negative power of two."""
    assert quantization.integer_input_range
    centering = (index, *quantization.integer_input_range, int(quantization.real_offset))
    if quantization.gain < 1:
        return MacroCall("quantize_by_shift", *centering, -int(math.log2(quantization.gain)))
    return MacroCall("quantize_by_gain", *centering, int(quantization.gain))
