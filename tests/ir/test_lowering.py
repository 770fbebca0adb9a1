"""Lowering gives each row the operations that it needs, and preserves the plan's semantics."""

import numpy as np
import pytest

from esngen.ir import operations as ops
from esngen.ir.lowering import lower_float_network, lower_plan
from esngen.ir.program import SignalRef
from esngen.ir.state_layout import compute_field_offsets
from esngen.online.parameters import build_online_parameters
from esngen.quantize.integer_reference import run_integers
from esngen.quantize.plan import FORMATS, HALF_SCALE_FORMAT_NAME
from esngen.quantize.quantizer import build_plan
from tests.support.models import create_dense_model


def lower_fixed(model, format_name="narrow", online=None):
    return lower_plan(build_plan(model, FORMATS[format_name], online))


def lower_float(model, online=None):
    return lower_float_network(model.to_network_arrays(single_precision=True), online)


def get_operation_types(row):
    return [type(operation) for operation in row.epilogue]


def run_linear_program(program, inputs):
    """Interpret a fixed-point program whose units are linear, asserting the ranges that it declares."""
    fields = {field.name: list(field.initial_values) for field in program.state}
    outputs = []

    def integrate(signal, delta, residual_bits):
        residuals = fields[f"{signal.group}_residual"]
        step, residuals[signal.index] = divmod(delta + residuals[signal.index], 1 << residual_bits)
        return fields[signal.group][signal.index] + step

    for sample in inputs.tolist():
        fields["v"] = [
            value << sum(op.bits for op in input_ops)
            for value, input_ops in zip(sample, program.input_ops, strict=True)
        ]
        outputs.append([])
        for layer in (program.units, program.readout):
            accumulators = [
                row.bias + sum(weight * fields[source.group][source.index] for source, weight in row.terms)
                for row in layer.rows
            ]
            for row, value in zip(layer.rows, accumulators, strict=True):
                assert row.accumulator_range.low <= value <= row.accumulator_range.high
                for operation in row.epilogue:
                    match operation:
                        case ops.ShiftRight(bits):
                            value >>= bits
                        case ops.Saturate(bits, is_required):
                            saturated = min(max(value, -(1 << bits - 1)), (1 << bits - 1) - 1)
                            assert is_required or saturated == value
                            value = saturated
                        case ops.FixedLeak(rate, shift, residual_bits):
                            delta = rate * (value - fields["x"][row.signal.index]) >> shift
                            value = integrate(row.signal, delta, residual_bits)
                        case ops.Integrate(residual_bits):
                            value = integrate(row.signal, value, residual_bits)
                        case ops.RoundToInt16(shift):
                            value = min((value + (1 << shift - 1)) >> shift, 32767)
                        case ops.StoreState():
                            fields[row.signal.group][row.signal.index] = value
                        case _:
                            assert operation == ops.StoreOutput()
                            outputs[-1].append(value)
    return np.array(outputs)


@pytest.mark.parametrize("format_name", ["narrow", "wide readout", "wide"])
@pytest.mark.parametrize("output_leak", [1, 0.3])
def test_interpreted_program_equals_the_integer_reference(format_name, output_leak):
    options = {"leak": [1, 0.3, 0.01, 1], "w_fb": 0.05, "output_leak": output_leak, "linear": True}
    plan = build_plan(create_dense_model(4, 2, 2, **options), FORMATS[format_name])
    inputs = np.random.default_rng(0).integers(-32768, 32768, (200, 2))
    assert np.array_equal(run_linear_program(lower_plan(plan), inputs), run_integers(plan, inputs))


@pytest.mark.parametrize(
    ("activation", "fixed_type", "float_type"),
    [("tanh", ops.TableLookup, ops.CubicLookup), ("quadratic", ops.FixedQuadratic, ops.FloatQuadratic)],
)
def test_each_unit_has_its_own_activation_and_leak(activation, fixed_type, float_type):
    model = create_dense_model(2, activation=activation, leak=[0.5, 1], linear=[False, True])
    assert list(map(get_operation_types, lower_fixed(model).units.rows)) == [
        [ops.ShiftRight, ops.Saturate, fixed_type, ops.FixedLeak, ops.StoreState],
        [ops.ShiftRight, ops.Saturate, ops.StoreState],
    ]
    assert list(map(get_operation_types, lower_float(model).units.rows)) == [
        [float_type, ops.FloatLeak, ops.StoreState],
        [ops.Clamp, ops.StoreState],
    ]
    assert (lower_fixed(model).table is None) == (lower_float(model).table is None) == (activation != "tanh")


def test_saturation_is_required_only_where_the_sum_can_exceed_the_argument_range():
    rows = lower_fixed(create_dense_model(2, w_in=[[0.1], [30]])).units.rows
    assert [row.get_operation(ops.Saturate).is_required for row in rows] == [False, True]


@pytest.mark.parametrize("lower", [lower_fixed, lower_float])
def test_terms_are_the_nonzero_weights_in_column_order(lower):
    program = lower(create_dense_model(2, w=[[0, 0.5], [0, 0]], w_in=[[1], [0]]))
    first_row, second_row = program.units.rows
    assert [source for source, _ in first_row.terms] == [SignalRef("v", 0), SignalRef("x", 1)]
    assert (second_row.terms, program.units.weight_count) == ((), 2)


@pytest.mark.parametrize("lower", [lower_fixed, lower_float])
@pytest.mark.parametrize("options", [{}, {"w_fb": 0.1}, {"output_leak": 0.5}])
def test_outputs_are_stored_only_if_the_next_step_reads_them(lower, options):
    program = lower(create_dense_model(3, **options))
    assert program.readout.count_operations(ops.StoreState) == (2 if options else 0)
    assert ("y" in compute_field_offsets(program.state)) == bool(options)


def test_online_correction_precedes_the_output_leak_and_the_saturation():
    model = create_dense_model(3, output_leak=0.5)
    online = build_online_parameters(model, "bpdc", None, single_precision=False)
    fixed_row = lower_fixed(model, "wide", online).readout.rows[0]
    assert get_operation_types(fixed_row) == [
        *(ops.ShiftRight, ops.AddCorrection, ops.Integrate, ops.Saturate),
        *(ops.StoreState, ops.RoundToInt16, ops.StoreLastOutput, ops.StoreOutput),
    ]
    assert fixed_row.get_operation(ops.Saturate).is_required
    assert get_operation_types(lower_float(model, online).readout.rows[0]) == [
        *(ops.AddCorrection, ops.FloatLeak, ops.Clamp, ops.StoreState),
        *(ops.StoreLastOutput, ops.Affine, ops.StoreOutput),
    ]


def test_signal_fields_are_padded_to_words():
    program = lower_fixed(create_dense_model(3, 1, 1, leak=0.5, output_leak=0.5))
    assert compute_field_offsets(program.state) == {"x": 0, "y": 8, "x_residual": 12, "y_residual": 18}


def test_half_scale_narrows_the_range_of_tanh_units_only():
    model = create_dense_model(2, 1, 1, linear=[False, True])
    input_range, tanh_range, linear_range, _ = lower_fixed(model, HALF_SCALE_FORMAT_NAME).signal_ranges
    assert input_range == linear_range == (-32768, 32767)
    assert -16384 <= tanh_range.low < -16300 and 16300 < tanh_range.high <= 16384
