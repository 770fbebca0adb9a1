"""Back-propagation through time for one episode of an observer, in standardized units."""

import math

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.jit import compile_loop
from esngen.model import activations
from esngen.model.float_reference import (
    FloatNetworkArrays,
    apply_activation,
    compute_readouts,
    update_state,
    write_outputs,
)
from esngen.model.observer import LONG_GAP_AGE, SCHEDULE_INDICES

_MSE_FLOOR = 1e-12


@compile_loop(inline="always")
def _compute_slope(code: int, s: float) -> float:
    if code == activations.LINEAR:
        return 1.0 if abs(s) < 1 else 0.0
    if code == activations.QUADRATIC:
        return max(1 - abs(s) / 2, 0.0)
    value = apply_activation(code, s)
    return value * (1 - value) if code == activations.SIGMOID else 1 - value * value


@compile_loop()
def trace_states(network: FloatNetworkArrays, features: FloatArray, state: FloatArray) -> FloatArray:
    """Run from `state`, which is [x, y]. Row i of the result is the state after i rows of `features`."""
    signals, sums, readouts = network.initial_signals.copy(), network.bias.copy(), network.out_bias.copy()
    states = np.empty((len(features) + 1, len(state)))
    states[0] = signals[-len(state) :] = state
    for t in range(len(features)):
        update_state(network, features[t], signals, sums)
        compute_readouts(network, signals, readouts)
        write_outputs(network, readouts, signals, readouts)
        for j in range(len(state)):
            states[t + 1, j] = signals[features.shape[1] + j]
    return states


@compile_loop(fastmath={"reassoc", "contract"})
def compute_episode_gradient(
    network: FloatNetworkArrays,
    features: FloatArray,
    decimation_factor: int,
    targets: FloatArray,
    measured: FloatArray,
    initial_state: FloatArray,
    initial_age: int,
    gains: FloatArray,
    rates: FloatArray,
) -> tuple[float, FloatArray, FloatArray]:
    """Return the sum of the outputs' log RMSE, and its gradients for `gains` and `rates`.

    The gradient passes through the clamps of a correction and of the outputs as if they were absent.

    Args:
        network: The network, which reads one row of `features` every `decimation_factor` rows.
        targets: (rows, L), with NaN where the loss ignores an output.
        measured: (rows, L), with NaN where an output is not measured.
        initial_state: [x, y] before the first row.
        initial_age: Every output's age before the first row.
        gains: As in `Observer`.
        rates: (L,) the rates at which p approaches q.
    """
    (row_count, output_count), feature_count, unit_count = targets.shape, features.shape[1], len(network.bias)
    y, p, q = unit_count, unit_count + output_count, unit_count + 2 * output_count  # offsets in `state`
    values = np.zeros(feature_count + q + output_count)
    signals, state = values[: feature_count + p], values[feature_count:]
    state[:p] = initial_state
    sums, readouts, ages = (
        network.bias.copy(),
        network.out_bias.copy(),
        np.full(output_count, initial_age),
    )
    slopes = np.empty((len(features), unit_count))
    residuals, gaps, errors = np.zeros(targets.shape), np.empty(targets.shape), np.empty(targets.shape)
    indices, sse = np.empty(targets.shape, np.int64), np.full(output_count, _MSE_FLOOR * row_count)
    for t in range(row_count):
        if t % decimation_factor == 0:
            update_state(network, features[t // decimation_factor], signals, sums)
            compute_readouts(network, signals, readouts)
            write_outputs(network, readouts, signals, readouts)
            for i in range(unit_count):
                slopes[t // decimation_factor, i] = _compute_slope(network.activation_codes[i], sums[i])
        for o in range(output_count):
            gaps[t, o] = state[q + o] - state[p + o]
            state[p + o] += rates[o] * gaps[t, o]
            ages[o] += ages[o] < LONG_GAP_AGE
            if not math.isnan(targets[t, o]):
                residuals[t, o] = state[y + o] + state[p + o] - targets[t, o]
                sse[o] += residuals[t, o] ** 2
        for o in range(output_count):
            if not math.isnan(measured[t, o]):
                index, error = SCHEDULE_INDICES[ages[o]], measured[t, o] - state[y + o] - state[p + o]
                indices[t, o], errors[t, o], ages[o] = index, error, 0
                for j in range(len(state)):
                    limit = 1.0 if j < unit_count else 100.0  # keeps a divergent episode finite
                    state[j] = min(max(state[j] + gains[index, o, j] * error, -limit), limit)

    gain_gradient, rate_gradient = np.zeros_like(gains), np.zeros_like(rates)
    adjoint, unit_columns, readout = np.zeros(len(state)), network.unit_columns, network.readout
    for t in range(row_count - 1, -1, -1):
        for o in range(output_count - 1, -1, -1):
            if not math.isnan(measured[t, o]):
                error_adjoint = 0.0
                for j in range(len(state)):
                    gain_gradient[indices[t, o], o, j] += adjoint[j] * errors[t, o]
                    error_adjoint += adjoint[j] * gains[indices[t, o], o, j]
                adjoint[y + o] -= error_adjoint
                adjoint[p + o] -= error_adjoint
        for o in range(output_count):
            adjoint[y + o] += residuals[t, o] / sse[o]
            adjoint[p + o] += residuals[t, o] / sse[o]
            rate_gradient[o] += adjoint[p + o] * gaps[t, o]
            adjoint[q + o] += rates[o] * adjoint[p + o]
            adjoint[p + o] *= 1 - rates[o]
        if t % decimation_factor == 0:
            for o in range(output_count):
                readouts[o] = network.output_leak[o] * adjoint[y + o]
                adjoint[y + o] -= readouts[o]
            for o in range(output_count):
                for j in range(p):
                    adjoint[j] += readout[o, feature_count + j] * readouts[o]
            for i in range(unit_count):
                sums[i] = network.leak[i] * adjoint[i] * slopes[t // decimation_factor, i]
                adjoint[i] *= 1 - network.leak[i]
            for j in range(p):
                total = 0.0
                for i in range(unit_count):
                    total += unit_columns[feature_count + j, i] * sums[i]
                adjoint[j] += total
    return np.log(sse / row_count).sum() / 2, gain_gradient, rate_gradient
