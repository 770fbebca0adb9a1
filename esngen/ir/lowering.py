"""Lowers an integer plan or a float network to a `StepProgram`.

This is the only module that decides which operations a row has and which fields the state has.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from esngen.ir import operations as ops
from esngen.ir.program import (
    FixedStepProgram,
    FloatStepProgram,
    Interval,
    LayerProgram,
    RowProgram,
    ScalarType,
    SignalRef,
)
from esngen.ir.state_layout import Number, StateField, get_residual_name, pad_to_even_length
from esngen.model.activation_tables import PiecewiseCubicTable, build_cubic_table
from esngen.model.activations import CUBIC_SIGMOID, CUBIC_TANH, LINEAR, QUADRATIC
from esngen.model.float_reference import FloatNetworkArrays
from esngen.online.parameters import OnlineParameters
from esngen.quantize.lookup_tables import SLOPE_SHIFT, get_segment_bounds
from esngen.quantize.plan import RESIDUAL_BITS, IntegerPlan, QuantizedLayer
from esngen.quantize.range_analysis import compute_accumulator_bound, needs_saturation

_Epilogue = Iterator[ops.EpilogueOp]
_LayerName = Literal["unit", "output"]


def lower_plan(plan: IntegerPlan) -> FixedStepProgram:
    """Lower a plan that has passed the range analysis."""
    signals = _list_signals(plan.feature_count, len(plan.activation_codes), len(plan.outputs))
    input_shift, leaky_units = plan.number_format.interface_shift, set(plan.leaky_units)

    def lower_layer(name: _LayerName, layer: QuantizedLayer, epilogues: list[_Epilogue]) -> LayerProgram:
        accumulator_type: ScalarType = "int32_t" if layer.widths.accumulator_bits <= 32 else "int64_t"
        bounds = [
            compute_accumulator_bound(weights, bias, plan.number_format.fraction_bits)
            for weights, bias in zip(layer.weights, layer.bias, strict=True)
        ]
        return _build_layer(name, signals, layer.weights, layer.bias, epilogues, accumulator_type, bounds)

    unit_epilogues = [_lower_fixed_unit(plan, i, i in leaky_units) for i in range(len(plan.activation_codes))]
    output_epilogues = [_lower_fixed_output(plan, i) for i in range(len(plan.outputs))]
    return FixedStepProgram(
        state=tuple(_build_fixed_state(plan)),
        signals=signals,
        input_ops=((ops.ShiftLeft(input_shift),) if input_shift else (),) * plan.feature_count,
        units=lower_layer("unit", plan.units, unit_epilogues),
        readout=lower_layer("output", plan.readout, output_epilogues),
        number_format=plan.number_format,
        table=plan.table,
        signal_ranges=tuple(_compute_signal_ranges(plan, signals)),
    )


def lower_float_network(
    network: FloatNetworkArrays, online: OnlineParameters | None = None
) -> FloatStepProgram:
    """Lower a single-precision network. With `online`, each readout row adds the learned correction."""
    input_count, unit_count, output_count = len(network.input_low), len(network.bias), len(network.out_bias)
    signals = _list_signals(input_count, unit_count, output_count)
    first_output = input_count + unit_count
    state = [
        StateField("x", "float", network.initial_signals[input_count:first_output].tolist(), "unit states")
    ]
    if network.has_output_state:
        initial_outputs = network.initial_signals[first_output:].tolist()
        state.append(StateField("y", "float", initial_outputs, "previous outputs, standardized"))
    table = None
    if np.isin(network.activation_codes, (CUBIC_TANH, CUBIC_SIGMOID)).any():
        table = build_cubic_table(CUBIC_SIGMOID in network.activation_codes)
    input_columns = [network.input_low, network.input_high, network.input_offset, network.input_gain]
    unit_epilogues = [_lower_float_unit(network, i, table) for i in range(unit_count)]
    output_epilogues = [_lower_float_output(network, i, online) for i in range(output_count)]
    return FloatStepProgram(
        state=tuple(state),
        signals=signals,
        input_ops=tuple(
            (ops.Clamp(low, high, nan_replacement=offset), ops.Standardize(offset, gain))
            for low, high, offset, gain in np.transpose(input_columns).tolist()
        ),
        units=_build_layer("unit", signals, network.unit_columns.T, network.bias, unit_epilogues),
        readout=_build_layer("output", signals, network.readout, network.out_bias, output_epilogues),
        table=table,
    )


def _list_signals(input_count: int, unit_count: int, output_count: int) -> tuple[SignalRef, ...]:
    counts = {"v": input_count, "x": unit_count, "y": output_count}
    return tuple(SignalRef(group, index) for group, count in counts.items() for index in range(count))


def _build_layer(
    name: _LayerName,
    signals: Sequence[SignalRef],
    weights: NDArray[Any],
    biases: NDArray[Any],
    epilogues: Sequence[_Epilogue],
    accumulator_type: ScalarType = "float",
    accumulator_bounds: Sequence[int] = (),
) -> LayerProgram:
    rows = []
    for index, (row_weights, bias) in enumerate(zip(weights.tolist(), biases.tolist(), strict=True)):
        bound = accumulator_bounds[index] if accumulator_bounds else None
        row = RowProgram(
            signal=SignalRef("x" if name == "unit" else "y", index),
            terms=tuple(term for term in zip(signals, row_weights, strict=True) if term[1]),
            bias=bias,
            accumulator_range=None if bound is None else Interval(-bound, bound),
            epilogue=tuple(epilogues[index]),
        )
        rows.append(row)
    return LayerProgram(name, accumulator_type, tuple(rows), weights)


def _lower_fixed_unit(plan: IntegerPlan, index: int, is_leaky: bool) -> _Epilogue:
    bits = int(plan.argument_bits[index])
    yield ops.ShiftRight(int(plan.units.shift[index]))
    yield ops.Saturate(bits, needs_saturation(plan.units, index, plan.number_format.fraction_bits, bits))
    if plan.activation_codes[index] == QUADRATIC:
        yield ops.FixedQuadratic()
    elif plan.activation_codes[index] != LINEAR:
        assert plan.table
        yield ops.TableLookup(plan.table)
    if is_leaky:
        yield ops.FixedLeak(int(plan.leak_multiplier[index]), int(plan.leak_shift[index]), RESIDUAL_BITS)
    yield ops.StoreState()


def _lower_fixed_output(plan: IntegerPlan, index: int) -> _Epilogue:
    number_format, online = plan.number_format, plan.learning
    residual_bits = int(plan.output_residual_bits[index])
    yield ops.ShiftRight(int(plan.readout.shift[index]))
    if online:
        reads_readout = len(online.features.bias) > plan.feature_count
        yield ops.AddCorrection(
            reads_readout, int(online.correction_multiplier[index]), int(online.correction_shift[index])
        )
    if residual_bits:
        yield ops.Integrate(residual_bits)
    can_overflow = needs_saturation(
        plan.readout, index, number_format.fraction_bits, number_format.state_bits
    )
    yield ops.Saturate(number_format.state_bits, can_overflow or bool(online or residual_bits))
    if plan.has_output_state:
        yield ops.StoreState()
    if number_format.interface_shift:
        yield ops.RoundToInt16(number_format.interface_shift)
    if online:
        yield ops.StoreLastOutput()
    yield ops.StoreOutput()


def _build_fixed_state(plan: IntegerPlan) -> Iterator[StateField]:
    ctype = "int16_t" if plan.number_format.state_bits <= 16 else "int32_t"
    _, units, outputs = np.split(plan.initial_signals, [plan.feature_count, -len(plan.outputs)])
    yield StateField("x", ctype, pad_to_even_length(units.tolist()), "unit states")
    if plan.has_output_state:
        yield StateField("y", ctype, pad_to_even_length(outputs.tolist()), "previous outputs")
    # Residuals start at half a least significant bit, so that the leak rounds to nearest.
    if plan.leaky_units:
        residuals: list[Number] = [1 << RESIDUAL_BITS >> 1] * len(units)
        yield StateField(get_residual_name("x"), "int16_t", residuals, "fraction bits below those of x")
    if plan.output_residual_bits.any():
        residuals = (1 << plan.output_residual_bits >> 1).tolist()
        yield StateField(get_residual_name("y"), "int16_t", residuals, "fraction bits below those of y")


def _compute_signal_ranges(plan: IntegerPlan, signals: Sequence[SignalRef]) -> Iterator[Interval]:
    """Every signal is within full scale. A piecewise-linear table bounds its units more tightly."""
    full_scale, table, table_values = 1 << plan.number_format.fraction_bits, plan.table, None
    if table and not table.is_symmetric and not table.is_cubic:
        intercept, slope = table.coefficients.T[:, :, None]
        table_values = intercept + (slope * get_segment_bounds(table.offset_bits) >> SLOPE_SHIFT)
    unit_limits = 1 << (plan.unit_bits - 1)
    for signal, initial in zip(signals, plan.initial_signals.tolist(), strict=True):
        if table_values is not None and signal.group == "x" and plan.activation_codes[signal.index] != LINEAR:
            # A leak only moves a unit from its initial value toward the table's values.
            values = [initial, int(table_values.min()), int(table_values.max())]
            if plan.observer or (plan.stages and plan.stages.initial_state):
                values += [-int(unit_limits[signal.index]), int(unit_limits[signal.index]) - 1]
            yield Interval(min(values), max(values))
        else:
            yield Interval(-full_scale, full_scale - 1)


def _lower_float_unit(
    network: FloatNetworkArrays, index: int, table: PiecewiseCubicTable | None
) -> _Epilogue:
    if network.activation_codes[index] == LINEAR:
        yield ops.Clamp(-1.0, 1.0)
    elif network.activation_codes[index] == QUADRATIC:
        yield ops.FloatQuadratic()
    else:
        assert table
        yield ops.CubicLookup(table)
    if network.leak[index] < 1:
        yield ops.FloatLeak(float(network.leak[index]))
    yield ops.StoreState()


def _lower_float_output(
    network: FloatNetworkArrays, index: int, online: OnlineParameters | None
) -> _Epilogue:
    if online is not None:
        yield ops.AddCorrection(reads_readout=bool(online.has_gain))
    if network.output_leak[index] < 1:
        yield ops.FloatLeak(float(network.output_leak[index]))
    yield ops.Clamp(float(network.output_low[index]), float(network.output_high[index]))
    if network.has_output_state:
        yield ops.StoreState()
    if online is not None:
        yield ops.StoreLastOutput()
    yield ops.Affine(float(network.output_scale[index]), float(network.output_offset[index]))
    yield ops.StoreOutput()
