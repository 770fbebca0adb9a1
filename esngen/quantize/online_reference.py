"""The bit-exact reference implementation of `learn_q`, as specified in docs/fixed-point.md.

Stored headers are verified against it, so it takes every tunable value from the plan.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.online.blob import DELTA_BITS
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
from esngen.quantize.affine import (
    FULL_SCALE,
    INTERFACE_BITS,
    NO_TARGET,
    dequantize_values,
    find_invalid_inputs,
    quantize_targets,
    quantize_values,
)
from esngen.quantize.integer_reference import (
    IntegerNetworkArrays,
    prepare_integer_recording,
    saturate_signed,
    shift_rounded,
    update_state,
    write_outputs,
)
from esngen.quantize.plan import (
    DELTA_HIGH_BITS,
    DELTA_OFFSET,
    DELTA_SHIFT,
    FEATURE_BITS,
    MANTISSA_SHIFT,
    NORM_BITS,
    RATE_BITS,
    UNIT_FEATURE_BITS,
    IntegerPlan,
    QuantizedLayer,
)


class _IntegerBpdcState(NamedTuple):
    """A QuantizedBpdc in a form that numba accepts, and the state that persists across recordings."""

    feature_rows: IntArray  # each is [weight, bias, shift]
    learns_gain: bool
    correction_fraction_bits: int
    correction_multiplier: IntArray
    correction_shift: IntArray
    gamma_rows: IntArray  # each is [weights..., bias, shift]
    drift_threshold: IntArray
    rate: int
    min_norm: int
    reciprocal_intercept: int
    step_bits: int
    outlier_ratio: int
    mean_error_shift: int
    steady_state_rate_shift: int
    weight_deltas: IntArray  # (L, K + N + 2) Q30, plus DELTA_OFFSET
    mean_absolute_error: IntArray  # (L,) Q(15 + mean_error_shift)
    guard_config: GuardConfig
    guard: GuardState


def learn_integers(
    plan: IntegerPlan, inputs: Sequence[IntArray], targets: Sequence[IntArray]
) -> tuple[list[IntArray], IntArray]:
    """Run `step_q` and `learn_q` on each row, with `reset` between recordings.

    Takes Q15 inputs (rows, K) and targets (rows, L) per recording. Returns the Q15 outputs of each
    recording, and the Q30 weight deltas that `save` would write, of shape (L, K + N + 2).
    """
    front_end, state, outputs = plan.front_end, _create_state(plan), []
    for u, t in zip(inputs, targets, strict=True):
        network, features = prepare_integer_recording(plan, u)
        is_invalid = front_end.merge_flags(np.asarray(find_invalid_inputs(plan.inputs, u).any(axis=1)))
        step_targets = np.ascontiguousarray(front_end.select_targets(t, t == NO_TARGET), np.int64)
        step_outputs = _run_recording(network, state, features, is_invalid, step_targets)
        outputs.append(front_end.hold_outputs(step_outputs, len(u)))
    return outputs, get_saved_deltas(state.guard_config, state.guard, state.weight_deltas) - DELTA_OFFSET


def learn_plan(
    plan: IntegerPlan, inputs: Sequence[FloatArray], targets: Sequence[FloatArray]
) -> tuple[list[FloatArray], IntArray]:
    """Like `learn_integers`, but through `step` and `learn`, with signals in the data's units."""
    outputs, weight_deltas = learn_integers(
        plan,
        [quantize_values(plan.inputs, recording) for recording in inputs],
        [quantize_targets(plan.outputs, recording) for recording in targets],
    )
    return [dequantize_values(plan.outputs, recording) for recording in outputs], weight_deltas


def _create_state(plan: IntegerPlan) -> _IntegerBpdcState:
    learning, output_count = plan.learning, len(plan.outputs)
    assert learning
    delta_count = plan.feature_count + len(plan.activation_codes) + 2
    weight_deltas = np.full((output_count, delta_count), DELTA_OFFSET, dtype=np.int64)
    return _IntegerBpdcState(
        feature_rows=_pack_rows(learning.features),
        learns_gain=learning.learns_gain,
        correction_fraction_bits=learning.correction_fraction_bits,
        correction_multiplier=learning.correction_multiplier,
        correction_shift=learning.correction_shift,
        gamma_rows=_pack_rows(learning.gamma),
        drift_threshold=learning.drift_threshold,
        rate=learning.rate,
        min_norm=learning.min_norm,
        reciprocal_intercept=learning.reciprocal_intercept,
        step_bits=learning.step_bits,
        outlier_ratio=learning.outlier_ratio,
        mean_error_shift=learning.mean_error_shift,
        steady_state_rate_shift=learning.steady_state_rate_shift,
        weight_deltas=weight_deltas,
        mean_absolute_error=np.zeros(output_count, dtype=np.int64),
        guard_config=learning.guard,
        guard=create_guard_state(learning.guard, plan.feature_count, weight_deltas, 1 << DELTA_SHIFT),
    )


def _pack_rows(layer: QuantizedLayer) -> IntArray:
    return np.column_stack([layer.weights, layer.bias, layer.shift])


@compile_loop()
def _run_recording(
    network: IntegerNetworkArrays,
    state: _IntegerBpdcState,
    inputs: IntArray,
    is_invalid: BoolArray,
    targets: IntArray,
) -> IntArray:
    signals, residuals = network.initial_signals.copy(), network.initial_residuals.copy()
    results, interface_shift = np.empty_like(network.bias), network.state_bits - INTERFACE_BITS
    first_unit, unit_count = inputs.shape[1], len(network.activation_codes)
    bias_index, output_count = first_unit + unit_count, len(results) - unit_count
    features = np.zeros(bias_index + 2, np.int64)  # φ = [v, x', 1, r]
    feature_bits = np.full(bias_index + 2, FEATURE_BITS, np.int64)
    features[bias_index], feature_bits[first_unit:bias_index] = 1 << FEATURE_BITS, UNIT_FEATURE_BITS
    readout_features = np.zeros(output_count, np.int64)  # r
    errors = np.zeros((2, output_count), np.int64)  # [e⁻, e]
    last_update = np.full(output_count, -2)  # the row of each output's last error
    outputs = np.empty((len(inputs), output_count), dtype=np.int64)
    config, guard, deltas = state.guard_config, state.guard, state.weight_deltas
    guard.holdoff[0] = 0
    for t in range(len(inputs)):
        update_state(network, inputs[t], signals, results, residuals)
        monitor_inputs(config, guard, inputs[t], is_invalid[t], deltas)
        for j in range(first_unit, bias_index):
            features[j] = signals[j] >> interface_shift
        for j in range(first_unit):
            features[j] = _compute_feature(state.feature_rows[j], inputs[t, j])
        for o in range(output_count):
            if len(state.feature_rows) > first_unit:
                readout = saturate_signed(results[unit_count + o] >> interface_shift, INTERFACE_BITS)
                readout_features[o] = _compute_feature(state.feature_rows[first_unit + o], readout)
            features[-1] = readout_features[o]
            results[unit_count + o] += _compute_correction(state, o, features, feature_bits)
            errors[0, o], errors[1, o] = errors[1, o], 0
        write_outputs(network, signals, results, residuals, outputs[t])
        if guard.holdoff[0] or not state.rate or np.all(targets[t] == NO_TARGET):
            continue
        input_activity = count_update(config, guard)
        for o in range(output_count):
            target = targets[t, o]
            if target == NO_TARGET:
                continue
            if monitor_target(config, guard, o, target, _is_drifting(state, o), input_activity, deltas):
                follows_gap, last_update[o] = last_update[o] < t - 1, t
                features[-1] = readout_features[o] * state.learns_gain
                error = saturate_signed(outputs[t, o] - target, INTERFACE_BITS)
                gamma, rate_shift = _compute_gamma_and_rate_shift(state, o, error, errors, follows_gap)
                _update_weights(state, o, gamma, rate_shift, features, feature_bits)
    return outputs


@compile_loop(forceinline=True)
def _compute_feature(row: IntArray, value: int) -> int:
    """Map a Q15 value to a Q12 feature. -2^15 is excluded, so that a weight update stays below 2^30."""
    return max(saturate_signed((row[0] * value + row[1]) >> row[2], INTERFACE_BITS), 1 - FULL_SCALE)


@compile_loop(forceinline=True)
def _compute_correction(state: _IntegerBpdcState, o: int, features: IntArray, feature_bits: IntArray) -> int:
    """Return output o's weight deltas times the features, in the Q format of its readout row."""
    accumulator = 0
    for j in range(len(features)):
        product = (state.weight_deltas[o, j] >> DELTA_SHIFT) * features[j]
        accumulator += product >> (DELTA_HIGH_BITS + feature_bits[j] - state.correction_fraction_bits)
    return shift_rounded(accumulator * state.correction_multiplier[o], state.correction_shift[o])


@compile_loop(forceinline=True)
def _is_drifting(state: _IntegerBpdcState, o: int) -> bool:
    thresholds = state.drift_threshold
    return len(thresholds) == 0 or state.mean_absolute_error[o] > thresholds[o] << state.mean_error_shift


@compile_loop(forceinline=True)
def _compute_gamma_and_rate_shift(
    state: _IntegerBpdcState, o: int, error: int, errors: IntArray, follows_gap: bool
) -> tuple[int, int]:
    """Record output o's Q15 error. Return its γ / d in Q15, and the dual-rate schedule's shift."""
    rate_shift = 0
    if len(state.drift_threshold):
        threshold, mean_error = state.drift_threshold[o], state.mean_absolute_error[o]
        clipped_error = min(max(error, -state.outlier_ratio * threshold), state.outlier_ratio * threshold)
        if not _is_drifting(state, o):
            error, rate_shift = clipped_error, state.steady_state_rate_shift
        state.mean_absolute_error[o] += abs(clipped_error) - (mean_error >> state.mean_error_shift)
    record_error(state.guard_config, errors, o, error, follows_gap)
    row = state.gamma_rows[o]
    accumulator = row[-2] + row[-3] * error
    for j in range(errors.shape[1]):
        accumulator += row[j] * errors[0, j]
    return saturate_signed(accumulator >> row[-1], INTERFACE_BITS), rate_shift


@compile_loop(forceinline=True)
def _update_weights(
    state: _IntegerBpdcState, o: int, gamma: int, rate_shift: int, features: IntArray, feature_bits: IntArray
) -> None:
    """Steil's equations 2 and 4: Δw = (η / d) γ φ / (φ·φ + ε)."""
    norm = state.min_norm  # Q14
    for j in range(len(features)):
        norm += features[j] * features[j] >> (2 * feature_bits[j] - NORM_BITS)
    while norm >= 2 << NORM_BITS:
        norm, rate_shift = norm >> 1, rate_shift + 1
    normalized_rate = state.rate * (state.reciprocal_intercept - norm) >> RATE_BITS  # Q15
    step = saturate_signed(shift_rounded(gamma * normalized_rate, rate_shift), state.step_bits)  # Q30
    exponent = 0
    while step != saturate_signed(step, INTERFACE_BITS):
        step, exponent = step >> MANTISSA_SHIFT, exponent + MANTISSA_SHIFT
    deltas = state.weight_deltas[o]
    for j in range(len(deltas)):
        update = shift_rounded(step * features[j], feature_bits[j] - exponent)
        deltas[j] = saturate_signed(deltas[j] + update, DELTA_BITS + 1)
