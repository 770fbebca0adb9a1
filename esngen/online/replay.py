"""The float reference implementation of online learning. In float32 it is bit-exact with the float header."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.jit import compile_loop
from esngen.model.float_reference import FloatNetworkArrays, compute_readouts, update_state, write_outputs
from esngen.model.model import Model
from esngen.model.stages import find_invalid_steps, prepare_recording
from esngen.online.config import LearningRule, check_rule
from esngen.online.guard import (
    GuardConfig,
    GuardState,
    count_update,
    create_guard_state,
    get_saved_deltas,
    monitor_inputs,
    monitor_target,
    record_error,
)
from esngen.online.parameters import (
    EPSILON,
    INITIAL_COVARIANCE,
    MAX_FEATURE_MAGNITUDE,
    MAX_STEP,
    MEAN_ERROR_SHIFT,
    OUTLIER_RATIO,
    STEADY_STATE_RATE_SHIFT,
    OnlineParameters,
    build_online_parameters,
    count_weight_deltas,
)

_STEADY_STATE_RATE_FACTOR, _MEAN_ERROR_RATE = 2.0**-STEADY_STATE_RATE_SHIFT, 2.0**-MEAN_ERROR_SHIFT


class _OnlineState(NamedTuple):
    """The state that persists across recordings."""

    weight_deltas: FloatArray  # (L, K + N + 2)
    mean_absolute_error: FloatArray  # (L,)
    ud_factors: FloatArray  # of the RLS covariance U D Uᵀ: row j is column j of U, with D on the diagonal
    guard: GuardState


def replay(
    model: Model,
    inputs: Sequence[FloatArray],
    targets: Sequence[FloatArray],
    rule: LearningRule = "bpdc",
    rate: float | None = None,
    *,
    single_precision: bool = False,
    guard: GuardConfig | None = None,
) -> tuple[list[FloatArray], FloatArray]:
    """Run `model` over recordings, learning each row's targets after predicting that row.

    Between recordings the network's state is reset and the learned weights are kept. As in the header, rows
    with NaN or clamped inputs are not learned, and stuck inputs and targets leave no lasting change.
    With decimation, each step of the network learns the first row that has a target. In the deltas' shape,
    K includes the front end's products.

    Args:
        model: a regression model or a one-step forecaster, with K inputs, N units and L outputs.
        inputs: one array of shape (rows, K) per recording, in the data's units.
        targets: one array of shape (rows, L) per recording. A NaN target is not learned.
        rule: "bpdc" or "rls".
        rate: a constant learning rate, or None for the default dual-rate schedule.
        single_precision: whether to compute in float32, as the float header does.
        guard: the guard constants of a stored header, instead of the defaults.

    Returns:
        Each recording's outputs, and the deltas that `save` would write: (L, K + N + 2), in full scales.
    """
    check_rule(rule, rate)
    parameters = build_online_parameters(model, rule, rate, single_precision=single_precision, guard=guard)
    output_count, delta_count, dtype = len(model.outputs), count_weight_deltas(model), parameters.rate.dtype
    weight_deltas = np.zeros((output_count, delta_count), dtype)
    state = _OnlineState(
        weight_deltas=weight_deltas,
        mean_absolute_error=np.zeros(output_count, dtype),
        ud_factors=INITIAL_COVARIANCE * np.eye(delta_count - 1 if parameters.is_rls else 0, dtype=dtype),
        guard=create_guard_state(parameters.guard, len(model.network_inputs), weight_deltas),
    )
    front_end, outputs = model.front_end, []
    for u, t in zip(inputs, targets, strict=True):
        network, features = prepare_recording(model, u, single_precision=single_precision)
        with np.errstate(over="ignore"):
            step_targets = np.array(front_end.select_targets(np.asarray(t), np.isnan(t)), dtype, order="C")
        is_invalid = find_invalid_steps(model, u, dtype)
        step_outputs = _run_recording(network, parameters, state, features, is_invalid, step_targets)
        outputs.append(front_end.hold_outputs(step_outputs, len(u)))
    return outputs, get_saved_deltas(parameters.guard, state.guard, weight_deltas)


@compile_loop(inline="always")
def _clip_symmetric(value: Any, limit: Any) -> Any:
    return min(max(value, -limit), limit)


@compile_loop()
def _run_recording(
    network: FloatNetworkArrays,
    parameters: OnlineParameters,
    state: _OnlineState,
    inputs: FloatArray,
    is_invalid: BoolArray,
    targets: FloatArray,
) -> FloatArray:
    signals, sums, readouts = network.initial_signals.copy(), network.bias.copy(), network.out_bias.copy()
    first_unit, output_count, deltas = len(network.input_low), len(readouts), state.weight_deltas
    first_output, dtype = len(signals) - output_count, signals.dtype
    features = np.ones(first_output + 1, dtype)  # [v, x', 1]
    readout_features = np.zeros(output_count, dtype)  # r
    errors = np.zeros((2, output_count), dtype)  # [e⁻, e]
    last_update = np.full(output_count, -2)  # the row of each output's last error
    gamma, rates = np.zeros(output_count, dtype), np.zeros(output_count, dtype)
    rls_gain = np.zeros(first_output + 1, dtype)
    outputs = np.empty((len(inputs), output_count), dtype)
    state.guard.holdoff[0] = 0
    for t in range(len(inputs)):
        update_state(network, inputs[t], signals, sums)
        for j in range(first_unit):
            features[j] = (signals[j] - parameters.feature_offset[j]) * parameters.feature_scale[j]
        monitor_inputs(parameters.guard, state.guard, signals, is_invalid[t], deltas)
        for j in range(first_unit, first_output):
            features[j] = signals[j]
        compute_readouts(network, signals, readouts)
        for o in range(output_count):
            correction = deltas[o, first_output]
            for j in range(first_output):
                correction += deltas[o, j] * features[j]
            if parameters.has_gain:
                readout_features[o] = _clip_symmetric(readouts[o], float32(MAX_FEATURE_MAGNITUDE))
                correction += deltas[o, -1] * readout_features[o]
            readouts[o] += correction * parameters.full_scale[o]
        write_outputs(network, readouts, signals, outputs[t])
        has_target = False
        for o in range(output_count):
            errors[0, o], errors[1, o], gamma[o], rates[o] = errors[1, o], 0, 0, 0
            has_target |= not math.isnan(targets[t, o])
        if state.guard.holdoff[0] or not (has_target and parameters.rate[0] > 0):
            continue
        input_activity = count_update(parameters.guard, state.guard)
        for o in range(output_count):
            if math.isnan(targets[t, o]):
                continue
            target = (targets[t, o] - parameters.target_offset[o]) * parameters.target_gain[o]
            target, y = _clip_symmetric(target, float32(1)), signals[first_output + o]
            thresholds = parameters.drift_threshold
            is_drifting = len(thresholds) == 0 or state.mean_absolute_error[o] > thresholds[o]
            if monitor_target(parameters.guard, state.guard, o, target, is_drifting, input_activity, deltas):
                follows_gap, last_update[o] = last_update[o] < t - 1, t
                gamma[o], rates[o] = _compute_gamma_and_rate(
                    parameters, state, o, y, target, errors, follows_gap
                )
        if rates.max() > 0:
            if parameters.is_rls:
                _update_rls(state, features, gamma, rates.max(), rls_gain)
            else:
                _update_bpdc(deltas, features, readout_features, parameters.learns_gain, gamma, rates)
    return outputs


@compile_loop(forceinline=True)
def _compute_gamma_and_rate(
    parameters: OnlineParameters,
    state: _OnlineState,
    o: int,
    y: Any,
    target: Any,
    errors: FloatArray,
    follows_gap: bool,
) -> tuple[Any, Any]:
    """Record output o's error against `target`, in full scales. Return its γ / d and its learning rate."""
    one, rate = float32(1), parameters.rate[0]
    error = _clip_symmetric((y - parameters.y_offset[o]) * parameters.y_gain[o] - target, one)
    if len(parameters.drift_threshold):
        threshold, mean_error = parameters.drift_threshold[o], state.mean_absolute_error[o]
        clipped_error = _clip_symmetric(error, float32(OUTLIER_RATIO) * threshold)
        if mean_error <= threshold:
            error, rate = clipped_error, rate * float32(_STEADY_STATE_RATE_FACTOR)
        state.mean_absolute_error[o] += (abs(clipped_error) - mean_error) * float32(_MEAN_ERROR_RATE)
    record_error(parameters.guard, errors, o, error, follows_gap)
    accumulator = parameters.gamma[o, -1] * error
    for j in range(errors.shape[1]):
        accumulator += parameters.gamma[o, j] * errors[0, j]
    return _clip_symmetric(accumulator, one), rate


@compile_loop(forceinline=True)
def _update_bpdc(
    deltas: FloatArray,
    features: FloatArray,
    readout_features: FloatArray,
    learns_gain: bool,
    gamma: FloatArray,
    rates: FloatArray,
) -> None:
    """Steil's equations 2 and 4: Δw = (η / d) γ φ / (φ·φ + ε)."""
    shared_norm, one = float32(EPSILON), float32(1)
    for j in range(len(features)):
        shared_norm += features[j] * features[j]
    for o in range(len(gamma)):
        norm = shared_norm + readout_features[o] * readout_features[o] if learns_gain else shared_norm
        step = _clip_symmetric(rates[o] * gamma[o] / norm, float32(MAX_STEP))
        for j in range(len(features)):
            deltas[o, j] = _clip_symmetric(deltas[o, j] + step * features[j], one)
        if learns_gain:
            deltas[o, -1] = _clip_symmetric(deltas[o, -1] + step * readout_features[o], one)


@compile_loop(forceinline=True)
def _update_rls(
    state: _OnlineState, features: FloatArray, gamma: FloatArray, rate: Any, gain: FloatArray
) -> None:
    """Bierman's UD update, which keeps the covariance positive definite. `gain` is a scratch buffer."""
    factors, deltas, one = state.ud_factors, state.weight_deltas, float32(1)
    if state.guard.has_rolled_back[0]:  # the covariance must not count the discarded updates
        factors[:] = INITIAL_COVARIANCE * np.eye(len(gain))
        state.guard.has_rolled_back[0] = False
    alpha = forgetting_factor = one - rate
    for j in range(len(gain)):
        f = features[j]  # element j of Uᵀ φ
        for i in range(j):
            f += factors[j, i] * features[i]
        gain[j] = factors[j, j] * f
        previous_alpha, alpha = alpha, alpha + gain[j] * f
        multiplier, squared_norm = f / previous_alpha, one
        for i in range(j):
            previous_factor = factors[j, i]
            factors[j, i] = previous_factor - gain[i] * multiplier
            gain[i] += previous_factor * gain[j]
            squared_norm += factors[j, i] * factors[j, i]
        # Limiting each column's contribution to the covariance prevents wind-up where φ is constant.
        max_diagonal = float32(INITIAL_COVARIANCE) / squared_norm
        factors[j, j] = min(factors[j, j] * previous_alpha / (alpha * forgetting_factor), max_diagonal)
    for o in range(len(gamma)):
        step = gamma[o] / alpha
        for j in range(len(gain)):
            deltas[o, j] = _clip_symmetric(deltas[o, j] + step * gain[j], one)
