"""The forward pass of the equations in parameters.py, and the helpers that RTRL and BPTT share with it."""

import math
from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.model import activations
from esngen.model.float_reference import apply_activation
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork

MAX_ABS_SIGNAL = 1e3  # signals of a diverged network are clipped to this


class ForwardArrays(NamedTuple):
    """A network in the form that the compiled loops take."""

    weights: FloatArray  # (states, signals); a view of the network's parameter vector
    leak: FloatArray  # (units,) a
    gain: FloatArray  # (units,) g
    initial_signals: FloatArray  # (signals,) [v, x, y, 1] before the first row
    output_leak: float  # d, per step
    quadratic: bool
    initial_gain: FloatArray  # (units, start inputs)
    start_inputs: IntArray

    @classmethod
    def from_network(cls, network: TrainableNetwork) -> Self:
        weights, log_leak, gain, initial_state, initial_gain = network.parameter_views
        initial_signals = np.concatenate([np.zeros(network.layout.input_count), initial_state, [1.0]])
        return cls(
            weights,
            np.exp(log_leak),
            gain,
            initial_signals,
            network.output_leak_per_step,
            network.quadratic,
            initial_gain,
            np.array(network.layout.start_inputs, dtype=np.int64),
        )


class ForwardTrace(NamedTuple):
    """The values of a forward pass at every row."""

    signals: FloatArray  # (rows, signals) [v, x', y', 1]
    preactivations: FloatArray  # (rows, units) s

    @classmethod
    def allocate_rows(cls, layout: ParameterLayout, row_count: int) -> Self:
        return cls(np.empty((row_count, layout.signal_count)), np.empty((row_count, layout.unit_count)))


def compute_trace(
    network: TrainableNetwork, batch: SequenceBatch, *, teacher_forcing: bool = False
) -> ForwardTrace:
    """Simulate `network` on `batch`. With `teacher_forcing`, each known target replaces its output."""
    trace = ForwardTrace.allocate_rows(network.layout, len(batch))
    arrays = ForwardArrays.from_network(network)
    simulate_rows(arrays, teacher_forcing, batch.inputs, batch.targets, batch.sequence_start_mask, trace)
    return trace


def compute_outputs(network: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return the (rows, outputs) of a free-run simulation. They are finite even if the network diverges."""
    outputs = compute_trace(network, batch).signals[:, network.layout.y]
    return np.fmax(np.fmin(outputs, MAX_ABS_SIGNAL), -MAX_ABS_SIGNAL)


def evaluate_mse(network: TrainableNetwork, batch: SequenceBatch) -> float:
    """Return the weighted MSE of a free-run simulation."""
    return batch.compute_mse(compute_outputs(network, batch))


@compile_loop(inline="always")
def apply_scaled_activation(quadratic: bool, g: float, s: float) -> float:
    """Return f(g s) / g, or its limit s at g = 0."""
    if quadratic and abs(g * s) <= 2:
        return s - s * abs(g * s) * 0.25
    if g == 0:
        return s
    return apply_activation(activations.QUADRATIC if quadratic else activations.RATIONAL_TANH, g * s) / g


@compile_loop(inline="always")
def compute_activation_derivatives(quadratic: bool, g: float, s: float) -> tuple[float, float]:
    """Return the partial derivatives of f(g s) / g with respect to s and to g."""
    if quadratic and abs(g * s) <= 2:
        return 1 - abs(g * s) * 0.5, -s * abs(s) * 0.25
    f = apply_scaled_activation(quadratic, g, s)
    df_ds = 0.0 if quadratic else 1 - (g * f) * (g * f)
    return df_ds, 0.0 if g == 0 else (s * df_ds - f) / g


@compile_loop(inline="always")
def gather_signals(
    z: FloatArray,
    initial_signals: FloatArray,
    start_mask: BoolArray,
    signals: FloatArray,
    t: int,
    updated_count: int,
) -> None:
    """Fill `z` with the first `updated_count` signals of row `t`, and the previous values of the rest."""
    for j in range(len(z)):
        z[j] = (
            signals[t, j] if j < updated_count else initial_signals[j] if start_mask[t] else signals[t - 1, j]
        )


@compile_loop(inline="always")
def add_initial_gain(
    z: FloatArray, first_unit: int, initial_gain: FloatArray, start_inputs: IntArray
) -> None:
    """Add to the units in `z`, which holds a sequence's first inputs, the part that depends on them."""
    for i in range(len(initial_gain)):
        for k in range(len(start_inputs)):
            z[first_unit + i] += initial_gain[i, k] * z[start_inputs[k]]


@compile_loop(fastmath={"contract", "reassoc"})
def simulate_rows(
    arrays: ForwardArrays,
    teacher_forcing: bool,
    inputs: FloatArray,
    targets: FloatArray,
    start_mask: BoolArray,
    trace: ForwardTrace,
) -> None:
    """Fill `trace`. `start_mask[0]` must be True."""
    weights, leak, gain, initial_signals, output_leak, quadratic, initial_gain, start_inputs = arrays
    signals, preactivations = trace
    input_count, unit_count, signal_count = inputs.shape[1], len(leak), len(initial_signals)
    first_output, output_count = input_count + unit_count, len(weights) - unit_count
    z = np.empty(signal_count)
    x, y = z[input_count:], z[first_output:]
    for t in range(len(inputs)):
        if start_mask[t]:
            for j in range(signal_count):
                z[j] = initial_signals[j]
        for k in range(input_count):
            z[k] = inputs[t, k]
        if start_mask[t]:
            add_initial_gain(z, input_count, initial_gain, start_inputs)
        for i in range(unit_count):
            accumulator = 0.0
            for j in range(signal_count):
                accumulator += weights[i, j] * z[j]
            preactivations[t, i] = accumulator
        for i in range(unit_count):
            x[i] += leak[i] * (apply_scaled_activation(quadratic, gain[i], preactivations[t, i]) - x[i])
        for j in range(signal_count):
            signals[t, j] = z[j]
        for o in range(output_count):
            accumulator = 0.0
            for j in range(signal_count):
                accumulator += weights[unit_count + o, j] * signals[t, j]
            y[o] += output_leak * (accumulator - y[o])
        for o in range(output_count):
            if teacher_forcing and not math.isnan(targets[t, o]):
                y[o] = targets[t, o]
            signals[t, first_output + o] = y[o]
