"""The float reference implementation of the model. In float32 it is bit-exact with the float header."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.model import activations
from esngen.model.activation_tables import LAST_SEGMENT, MIDDLE_SEGMENT, build_cubic_table
from esngen.model.activations import RATIONAL_MAX_ARGUMENT, RATIONAL_P, RATIONAL_Q

# numba stores these tables in its cache, which only a change to this file invalidates.
_TANH_CUBICS, _SIGMOID_CUBICS = (build_cubic_table(sigmoid).coefficients for sigmoid in (False, True))
_TANH_SEGMENTS_PER_UNIT = build_cubic_table(False).segments_per_unit
_SIGMOID_SEGMENTS_PER_UNIT = build_cubic_table(True).segments_per_unit


class FloatNetworkArrays(NamedTuple):
    """A model as arrays of one float type. Both weight matrices multiply the signals [v, x, y]."""

    input_low: FloatArray
    input_high: FloatArray
    input_offset: FloatArray
    input_gain: FloatArray
    unit_columns: FloatArray  # transposed, so that one vectorized loop accumulates all units' sums
    bias: FloatArray
    leak: FloatArray
    activation_codes: IntArray
    readout: FloatArray
    out_bias: FloatArray
    output_leak: FloatArray
    output_low: FloatArray  # standardized, like y
    output_high: FloatArray
    output_offset: FloatArray
    output_scale: FloatArray
    initial_signals: FloatArray  # [v, x, y]

    @property
    def has_output_state(self) -> bool:
        """Whether a step reads the previous outputs, after the weights are rounded to this float type."""
        outputs = slice(-len(self.out_bias), None)
        has_feedback = self.unit_columns[outputs].any() or self.readout[:, outputs].any()
        return bool(has_feedback or self.output_leak[0] < 1)


# The constants are float32, so that they never promote a float32 run. All but P and Q are exact.
@compile_loop(inline="always")
def _compute_rational_tanh(s: float) -> float:
    s = min(max(s, -float32(RATIONAL_MAX_ARGUMENT)), float32(RATIONAL_MAX_ARGUMENT))  # type: ignore[assignment]
    square = s * s
    p, q = float32(RATIONAL_P[0]), float32(RATIONAL_Q[0])
    for coefficient in RATIONAL_P[1:]:
        p = p * square + float32(coefficient)
    for coefficient in RATIONAL_Q[1:]:
        q = q * square + float32(coefficient)
    return s * p / q  # type: ignore[return-value]


@compile_loop()
def apply_activation(code: int, s: float) -> float:
    """Return f(s) for any activation code other than the cubic ones."""
    one, two, half, quarter = float32(1), float32(2), float32(0.5), float32(0.25)
    if code == activations.QUADRATIC:
        clamped = min(max(s, -two), two)
        return clamped - clamped * abs(clamped) * quarter  # type: ignore
    if code == activations.LINEAR:
        return min(max(s, -one), one)  # type: ignore
    if code == activations.TANH:
        return math.tanh(s)
    if code == activations.SIGMOID:
        return half + half * math.tanh(half * s)  # type: ignore
    return _compute_rational_tanh(s)


@compile_loop(inline="always")
def _evaluate_cubic(table: FloatArray, segments_per_unit: float, s: float) -> float:
    segment = table[MIDDLE_SEGMENT + int(min(max(s * segments_per_unit, -LAST_SEGMENT), LAST_SEGMENT))]
    return ((segment[0] * s + segment[1]) * s + segment[2]) * s + segment[3]  # type: ignore[no-any-return]


@compile_loop(inline="always")
def _activate_unit(code: int, s: float) -> float:
    if code == activations.CUBIC_TANH:
        return _evaluate_cubic(_TANH_CUBICS, _TANH_SEGMENTS_PER_UNIT, s)
    if code == activations.CUBIC_SIGMOID:
        return _evaluate_cubic(_SIGMOID_CUBICS, _SIGMOID_SEGMENTS_PER_UNIT, s)
    return apply_activation(code, s)


@compile_loop(inline="always")
def _apply_leak(previous: float, target: float, rate: float) -> float:
    return target if rate == 1 else previous + rate * (target - previous)


@compile_loop(forceinline=True)
def update_state(network: FloatNetworkArrays, u: FloatArray, signals: FloatArray, sums: FloatArray) -> None:
    """Update v and x in `signals` from the inputs `u`, of shape (K,). `sums` is an (N,) scratch buffer."""
    first_unit, unit_count = len(network.input_low), len(network.bias)
    for k in range(first_unit):
        clamped = min(max(u[k], network.input_low[k]), network.input_high[k])
        signals[k] = 0 if math.isnan(u[k]) else (clamped - network.input_offset[k]) * network.input_gain[k]
    for i in range(unit_count):
        sums[i] = network.bias[i]
    for j in range(len(signals)):
        signal = signals[j]
        for i in range(unit_count):
            sums[i] += network.unit_columns[j, i] * signal
    for i in range(unit_count):
        target = _activate_unit(network.activation_codes[i], sums[i])
        signals[first_unit + i] = _apply_leak(signals[first_unit + i], target, network.leak[i])


@compile_loop(forceinline=True)
def compute_readouts(network: FloatNetworkArrays, signals: FloatArray, readouts: FloatArray) -> None:
    """Store Wout [v, x', y] + c in `readouts`, of shape (L,)."""
    for o in range(len(readouts)):
        accumulator = network.out_bias[o]
        for j in range(len(signals)):
            accumulator += network.readout[o, j] * signals[j]
        readouts[o] = accumulator


@compile_loop(forceinline=True)
def write_outputs(
    network: FloatNetworkArrays, readouts: FloatArray, signals: FloatArray, outputs: FloatArray
) -> None:
    """Update y in `signals` from `readouts`, and store it in `outputs`, in the data's units."""
    first_output = len(signals) - len(readouts)
    for o in range(len(readouts)):
        filtered = _apply_leak(signals[first_output + o], readouts[o], network.output_leak[o])
        y = min(max(filtered, network.output_low[o]), network.output_high[o])
        signals[first_output + o] = y
        outputs[o] = y * network.output_scale[o] + network.output_offset[o]


@compile_loop()
def run_network(network: FloatNetworkArrays, inputs: FloatArray, closed_loop_steps: int = 0) -> FloatArray:
    """Run one recording of shape (rows, K) from the initial state, and return the outputs.

    Then run `closed_loop_steps` more steps, each with the previous outputs as its inputs.
    """
    signals, sums, readouts = network.initial_signals.copy(), network.bias.copy(), network.out_bias.copy()
    outputs = np.empty((len(inputs) + closed_loop_steps, len(readouts)), dtype=signals.dtype)
    for t in range(len(outputs)):
        update_state(network, inputs[t] if t < len(inputs) else outputs[t - 1], signals, sums)
        compute_readouts(network, signals, readouts)
        write_outputs(network, readouts, signals, outputs[t])
    return outputs
