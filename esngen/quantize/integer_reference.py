"""The bit-exact reference implementation of `step_q`, as specified in docs/fixed-point.md.

Stored headers are verified against it, so it takes every tunable value from the plan.
"""

from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.model.activations import LINEAR, QUADRATIC
from esngen.quantize.affine import INTERFACE_BITS, dequantize_values, quantize_values
from esngen.quantize.lookup_tables import SLOPE_SHIFT, ActivationTable
from esngen.quantize.plan import RESIDUAL_BITS, IntegerPlan
from esngen.quantize.stages import compute_initial_signals, compute_integer_features

_EMPTY_TABLE = ActivationTable(np.zeros((0, 0), dtype=np.int64), 0, 0)


class IntegerNetworkArrays(NamedTuple):
    """A plan in a form that numba accepts. The N unit rows come first, then the L readout rows."""

    state_bits: int
    weights: IntArray  # (N + L, K + N + L)
    bias: IntArray  # (N + L,)
    shift: IntArray  # (N + L,)
    activation_codes: IntArray
    argument_bits: IntArray
    table: IntArray
    table_offset_bits: int
    table_final_shift: int
    table_center: int
    leak_multiplier: IntArray
    leak_shift: IntArray
    output_residual_bits: IntArray
    initial_signals: IntArray
    initial_residuals: IntArray  # (N + L,) half a step, so that the states are rounded


def to_network_arrays(plan: IntegerPlan) -> IntegerNetworkArrays:
    table, layers = plan.table or _EMPTY_TABLE, (plan.units, plan.readout)
    residual_bits = np.r_[np.full(len(plan.activation_codes), RESIDUAL_BITS), plan.output_residual_bits]
    return IntegerNetworkArrays(
        state_bits=plan.number_format.state_bits,
        weights=np.concatenate([layer.weights for layer in layers]),
        bias=np.concatenate([layer.bias for layer in layers]),
        shift=np.concatenate([layer.shift for layer in layers]),
        activation_codes=plan.activation_codes,
        argument_bits=plan.argument_bits,
        table=np.ascontiguousarray(table.coefficients),
        table_offset_bits=table.offset_bits,
        table_final_shift=table.final_shift,
        table_center=table.center,
        leak_multiplier=plan.leak_multiplier,
        leak_shift=plan.leak_shift,
        output_residual_bits=plan.output_residual_bits,
        initial_signals=plan.initial_signals,
        initial_residuals=1 << residual_bits >> 1,
    )


def prepare_integer_recording(plan: IntegerPlan, inputs: IntArray) -> tuple[IntegerNetworkArrays, IntArray]:
    """Return the core in its initial state, and its Q15 inputs at each step, for Q15 `inputs` (rows, K)."""
    inputs = np.asarray(inputs, dtype=np.int64)
    network = to_network_arrays(plan)._replace(initial_signals=compute_initial_signals(plan, inputs))
    features = compute_integer_features(plan.stages, inputs) if plan.stages else inputs
    return network, np.ascontiguousarray(features)


def run_integers(plan: IntegerPlan, inputs: IntArray) -> IntArray:
    """Run `step_q` from the initial state. Maps Q15 inputs (rows, K) to Q15 outputs (rows, L)."""
    return plan.front_end.hold_outputs(_run_recording(*prepare_integer_recording(plan, inputs)), len(inputs))


def run_plan(plan: IntegerPlan, inputs: FloatArray) -> FloatArray:
    """Run `step` from the initial state. Maps inputs (rows, K) to outputs (rows, L), in the data's units."""
    return dequantize_values(plan.outputs, run_integers(plan, quantize_values(plan.inputs, inputs)))


@compile_loop(inline="always")
def saturate_signed(value: int, bits: int) -> int:
    return min(max(value, -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


@compile_loop(inline="always")
def shift_rounded(value: int, shift: int) -> int:
    """Shift right, rounding to nearest with halves rounded up."""
    return (value + (1 << shift >> 1)) >> shift


@compile_loop(forceinline=True)
def _compute_row(network: IntegerNetworkArrays, row: int, signals: IntArray) -> int:
    accumulator: int = network.bias[row]
    for j in range(len(signals)):
        accumulator += network.weights[row, j] * signals[j]
    return int(accumulator >> network.shift[row])


@compile_loop(forceinline=True)
def _apply_activation(network: IntegerNetworkArrays, code: int, s: int) -> int:
    """Return f(s) in QF. The saturated argument `s` is Q(F + 1) for tanh, and QF otherwise."""
    if code == LINEAR:
        return s
    if code == QUADRATIC:
        half_magnitude = (s + 2) // 2 if s >= 0 else (1 - s) // 2
        return s + (-s * half_magnitude >> network.state_bits)
    table, offset_bits = network.table, network.table_offset_bits
    if table.shape[1] == 1:
        width = 1 << offset_bits
        segment, offset = divmod(min(abs(s), (len(table) - 1) * width - 1), width)
        left, right = table[segment, 0], table[segment + 1, 0]
        value = left + shift_rounded((right - left) * offset, offset_bits)
        return int(network.table_center + (value if s >= 0 else -value))
    segment = (s >> offset_bits) + len(table) // 2
    if table.shape[1] == 2:
        return int(table[segment, 0] + (table[segment, 1] * s >> SLOPE_SHIFT))
    offset, value = s & ((1 << offset_bits) - 1), 0
    for power in range(3, -1, -1):
        value = table[segment, power] + (value * offset >> offset_bits)
    return saturate_signed(value >> network.table_final_shift, network.state_bits)


@compile_loop(forceinline=True)
def update_state(
    network: IntegerNetworkArrays, inputs: IntArray, signals: IntArray, results: IntArray, residuals: IntArray
) -> None:
    """Update the QF inputs and units in `signals`, and store the readout rows in `results[N:]`."""
    first_unit, unit_count = len(inputs), len(network.activation_codes)
    for k in range(first_unit):
        signals[k] = inputs[k] << (network.state_bits - INTERFACE_BITS)
    for i in range(unit_count):
        results[i] = _compute_row(network, i, signals)
    for i in range(unit_count):
        argument = saturate_signed(results[i], network.argument_bits[i])
        difference = (
            _apply_activation(network, network.activation_codes[i], argument) - signals[first_unit + i]
        )
        # Q(F + RESIDUAL_BITS)
        increment = (network.leak_multiplier[i] * difference >> network.leak_shift[i]) + residuals[i]
        signals[first_unit + i] += increment >> RESIDUAL_BITS
        residuals[i] = increment & ((1 << RESIDUAL_BITS) - 1)
    for i in range(unit_count, len(results)):
        results[i] = _compute_row(network, i, signals)


@compile_loop(forceinline=True)
def write_outputs(
    network: IntegerNetworkArrays,
    signals: IntArray,
    results: IntArray,
    residuals: IntArray,
    outputs: IntArray,
) -> None:
    """Update the QF outputs in `signals` from `results[N:]`, and store them in `outputs` as Q15."""
    first_unit, unit_count = len(signals) - len(results), len(network.activation_codes)
    interface_shift = network.state_bits - INTERFACE_BITS
    for i in range(unit_count, len(results)):
        y, bits = results[i], network.output_residual_bits[i - unit_count]
        if bits:
            increment = y + residuals[i]  # Q(F + bits)
            y, residuals[i] = signals[first_unit + i] + (increment >> bits), increment & ((1 << bits) - 1)
        signals[first_unit + i] = y = saturate_signed(y, network.state_bits)
        outputs[i - unit_count] = saturate_signed(shift_rounded(y, interface_shift), INTERFACE_BITS)


@compile_loop()
def _run_recording(network: IntegerNetworkArrays, inputs: IntArray) -> IntArray:
    signals, residuals = network.initial_signals.copy(), network.initial_residuals.copy()
    results = np.empty_like(network.bias)
    outputs = np.empty((len(inputs), len(network.output_residual_bits)), dtype=np.int64)
    for t in range(len(inputs)):
        update_state(network, inputs[t], signals, results, residuals)
        write_outputs(network, signals, results, residuals, outputs[t])
    return outputs
