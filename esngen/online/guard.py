"""The guard, which protects learned weights from invalid inputs and from stuck inputs and targets.

The references of both precisions share it. It is bit-exact with templates/online/guard.c.jinja, and
docs/fixed-point.md specifies it. Signals are indexed [inputs, targets].

A signal is known to be stuck only some time after it sticks, so the guard keeps two checkpoints of the weight
deltas. The candidate is confirmed once every signal has changed since it was taken.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.model.channel import stack_channels
from esngen.model.float_reference import run_network
from esngen.model.model import Model

# Stored manifests rely on these four. Changing one requires a new manifest version.
TIMEOUT_RATIO = 4  # a timeout adapts to this multiple of the signal's last age
TIMEOUT_DECAY_SHIFT = 5  # it shrinks by about 1/32 per change, so that it outlasts a burst of changes
MAX_COUNT = 2**14 - 1  # counters saturate here, so that TIMEOUT_RATIO times one fits 16 bits
MIN_STEADY_COUNT = 8  # confirmations in steady state, after which a drift shortens the timeouts

CONFIRMED, CANDIDATE = 0, 1  # the checkpoints

_HOLDOFF_PER_WARMUP_STEP = 2  # an input at its limit disturbs the state more than a cold start does
_PROBE_STEP_COUNT, _PROBE_TOLERANCE = 512, 0.01  # the tolerance is a fraction of the initial disturbance
_HOLDOFF_INCREMENT = 32  # so that isolated dropouts do not stop a slow model from learning
_MIN_INPUT_TIMEOUT, _MIN_TARGET_TIMEOUT, _MIN_CANDIDATE_AGE = 32, 8, 16
# A deadband is a fraction of the standard deviation, up to a fraction of the range.
_INPUT_DEADBAND, _MAX_INPUT_DEADBAND = 1 / 2, 1 / 16
_TARGET_DEADBAND, _MAX_TARGET_DEADBAND = 1 / 4, 1 / 128
_UNSCALED_TARGET_DEADBAND = 1 / 2048  # of the range, which may be a loose bound if esngen did not train it


class GuardConfig(NamedTuple):
    """The guard's constants, for K inputs and L outputs. Manifests store them."""

    # (K + L,) A signal changes when it moves further than this. An input is not monitored if it is negative.
    # In fixed point it is Q15. In float, inputs are standardized and targets are in full scales.
    deadband: FloatArray
    holdoff_increment: int  # the steps without learning that each invalid step adds
    max_holdoff: int  # steps
    min_input_timeout: int  # updates
    min_target_timeout: int  # updates in which an input changed
    min_candidate_age: int  # updates

    @property
    def is_enabled(self) -> bool:
        return len(self.deadband) > 0


NO_GUARD = GuardConfig(np.empty(0), 0, 0, 0, 0, 0)  # of a header with a version 1 manifest


class GuardState(NamedTuple):
    """The guard's variables. All but `holdoff` persist across recordings."""

    holdoff: IntArray  # (1,) learning resumes when this reaches 0
    anchor: NDArray[Any]  # (K + L,) each signal's value at its last change
    age: IntArray  # (K + L,) the updates since then
    timeout: IntArray  # (K + L,) the age at which the signal counts as stuck
    candidate_age: IntArray  # (L,) the updates since the candidate was taken
    has_target_changed: BoolArray  # (L,) since then
    steady_countdown: IntArray  # (L,) the confirmations that remain of MIN_STEADY_COUNT since the last drift
    has_rolled_back: BoolArray  # (1,) whether a rollback discarded fast learning; RLS clears it
    checkpoints: NDArray[Any]  # (2, L, K + N + 2)
    checkpoint_step: int  # an integer checkpoint is the midpoint of an interval of this width; 0 in float


def build_guard_config(model: Model) -> GuardConfig:
    """Return the guard's constants, with float deadbands that are exact in float32."""
    inputs, outputs = stack_channels(model.network_inputs), stack_channels(model.outputs)
    input_deadband = np.minimum(
        _INPUT_DEADBAND, _MAX_INPUT_DEADBAND * (inputs.high - inputs.low) / inputs.scale
    )
    input_deadband /= np.sqrt(model.front_end.decimation_factor)  # as a mean reduces noise
    input_deadband[len(model.inputs) :] = -1  # a product is stuck only if an input is
    has_weight = np.array(np.vstack([model.unit_weights, model.w_out]).any(axis=0))
    has_weight[np.array(model.front_end.products, int)] = True
    for index, channel in enumerate(model.inputs):
        # An input that was constant in training is expected to stay so, and one that it dropped may.
        was_constant = channel.training_range and channel.training_range[0] == channel.training_range[1]
        if was_constant or (model.held_back_rmse is not None and not has_weight[index]):
            input_deadband[index] = -1
    target_deadband = np.minimum(
        _TARGET_DEADBAND * outputs.scale / (outputs.high - outputs.low),
        _UNSCALED_TARGET_DEADBAND if model.held_back_rmse is None else _MAX_TARGET_DEADBAND,
    )
    max_holdoff = min(_estimate_recovery_steps(model) + 1, MAX_COUNT)
    return GuardConfig(
        deadband=np.r_[input_deadband, 2 * target_deadband].astype(np.float32).astype(np.float64),
        holdoff_increment=min(_HOLDOFF_INCREMENT, max_holdoff),
        max_holdoff=max_holdoff,
        min_input_timeout=_MIN_INPUT_TIMEOUT,
        min_target_timeout=_MIN_TARGET_TIMEOUT,
        min_candidate_age=_MIN_CANDIDATE_AGE,
    )


def _estimate_recovery_steps(model: Model) -> int:
    """Return how many steps of the core the state needs to recover from clamped inputs."""
    warmup_steps = model.metadata.get("warm_up_rows")
    if type(warmup_steps) is int and warmup_steps >= 0:
        return _HOLDOFF_PER_WARMUP_STEP * -(-warmup_steps // model.front_end.decimation_factor)
    inputs, network = stack_channels(model.core.inputs), model.core.to_network_arrays()
    noise = np.random.default_rng(0).uniform(0.25, 0.75, (_PROBE_STEP_COUNT, len(inputs.low)))
    after_low, after_high = (
        run_network(
            network, inputs.low + (inputs.high - inputs.low) * np.vstack([np.full_like(noise, limit), noise])
        )
        for limit in (0, 1)
    )
    difference = np.abs(after_high - after_low)
    differs = (difference > _PROBE_TOLERANCE * difference.max(axis=0)).any(axis=1)
    return int(np.flatnonzero(differs[_PROBE_STEP_COUNT:]).max(initial=-1)) + 1


def create_guard_state(
    config: GuardConfig, input_count: int, weight_deltas: NDArray[Any], checkpoint_step: int = 0
) -> GuardState:
    """Return the initial state. `weight_deltas`, of shape (L, K + N + 2), gives the signals' type too."""
    output_count = len(weight_deltas)
    return GuardState(
        holdoff=np.zeros(1, np.int64),
        anchor=np.zeros(input_count + output_count, weight_deltas.dtype),
        age=np.zeros(input_count + output_count, np.int64),
        timeout=np.repeat([config.min_input_timeout, config.min_target_timeout], [input_count, output_count]),
        candidate_age=np.zeros(output_count, np.int64),
        has_target_changed=np.zeros(output_count, bool),
        steady_countdown=np.zeros(output_count, np.int64),
        has_rolled_back=np.zeros(1, bool),
        checkpoints=np.stack([weight_deltas, weight_deltas]),
        checkpoint_step=checkpoint_step,
    )


def get_saved_deltas(config: GuardConfig, state: GuardState, weight_deltas: NDArray[Any]) -> NDArray[Any]:
    """Return the deltas that `save` writes: the confirmed checkpoint while an input is stuck."""
    has_stuck_input = config.is_enabled and (state.age >= state.timeout)[: -len(weight_deltas)].any()
    return state.checkpoints[CONFIRMED] if has_stuck_input else weight_deltas


@compile_loop(forceinline=True)
def monitor_inputs(
    config: GuardConfig, state: GuardState, inputs: NDArray[Any], is_invalid: bool, deltas: NDArray[Any]
) -> None:
    """Run once per step, before the readout. Discards what was learned while an input was stuck."""
    if not len(config.deadband):
        return
    if is_invalid:
        state.holdoff[0] = min(state.holdoff[0] + config.holdoff_increment, config.max_holdoff)
    elif state.holdoff[0]:
        state.holdoff[0] -= 1
    for k in range(len(state.age) - len(deltas)):
        has_changed = 0 <= config.deadband[k] < abs(inputs[k] - state.anchor[k])
        if has_changed and _record_change(state, k, inputs[k], config.min_input_timeout):
            state.holdoff[0] = config.max_holdoff
            for o in range(len(deltas)):
                _roll_back(state, o, deltas)


@compile_loop(forceinline=True)
def count_update(config: GuardConfig, state: GuardState) -> tuple[int, bool, bool]:
    """Age the inputs by one update.

    Returns their maximum age, whether any changed since the last update, and whether any is overdue: past
    half of its timeout, but not yet stuck. Updates pause then, since a change would not roll them back.
    """
    max_age, has_input_changed, is_input_overdue = 0, False, False
    for k in range(len(config.deadband) - len(state.candidate_age)):
        if config.deadband[k] >= 0:
            has_input_changed |= state.age[k] == 0
            state.age[k] = min(state.age[k] + 1, MAX_COUNT)
            max_age = max(max_age, state.age[k])
            is_input_overdue |= state.timeout[k] >> 1 < state.age[k] < state.timeout[k]
    return max_age, has_input_changed, is_input_overdue


@compile_loop(forceinline=True)
def monitor_target(
    config: GuardConfig,
    state: GuardState,
    o: int,
    target: Any,
    is_drifting: bool,
    input_activity: tuple[int, bool, bool],
    deltas: NDArray[Any],
) -> bool:
    """Run before output o's update, with the result of `count_update`. Return whether to apply the update.

    `is_drifting` is whether the output learns at the full rate, as it always does with a constant rate.
    """
    if not len(config.deadband):
        return True
    index = len(state.age) - len(deltas) + o
    max_input_age, has_input_changed, is_input_overdue = input_activity
    was_stuck = state.age[index] >= state.timeout[index]
    if is_drifting:
        if not state.steady_countdown[o]:  # a stuck signal is the likeliest cause of a sudden error
            state.timeout[: index - o], state.timeout[index] = (
                config.min_input_timeout,
                config.min_target_timeout,
            )
        state.steady_countdown[o] = MIN_STEADY_COUNT
    if abs(target - state.anchor[index]) > config.deadband[index]:
        _record_change(state, index, target, config.min_target_timeout)
        state.has_target_changed[o] = True
    elif has_input_changed:
        state.age[index] = min(state.age[index] + 1, MAX_COUNT)
    if state.age[index] >= state.timeout[index]:
        if not was_stuck:
            _roll_back(state, o, deltas)
        return False
    age = state.candidate_age[o] = min(state.candidate_age[o] + 1, MAX_COUNT)
    if state.has_target_changed[o] and age > max(max_input_age, config.min_candidate_age):
        step = state.checkpoint_step
        for j in range(deltas.shape[1]):
            state.checkpoints[CONFIRMED, o, j] = state.checkpoints[CANDIDATE, o, j]
            state.checkpoints[CANDIDATE, o, j] = (
                deltas[o, j] // step * step + step // 2 if step else deltas[o, j]
            )
        state.candidate_age[o], state.has_target_changed[o] = 1, False
        state.steady_countdown[o] = max(state.steady_countdown[o] - 1, 0)
    return not is_input_overdue and bool(state.age[index] <= state.timeout[index] >> 1)


@compile_loop(forceinline=True)
def record_error(config: GuardConfig, errors: NDArray[Any], o: int, error: Any, follows_gap: bool) -> None:
    """Store output o's error in `errors`, [e⁻, e]. With `follows_gap`, e⁻ is unknown and is taken to equal e.

    Zero would attribute the whole error to one step of a recurrent output, and overcorrect by up to 1 / d.
    """
    errors[1, o] = error
    if follows_gap and len(config.deadband):
        errors[0, o] = error


@compile_loop(forceinline=True)
def _record_change(state: GuardState, index: int, value: Any, min_timeout: int) -> bool:
    """Restart a signal's age and adapt its timeout. Return whether the signal was stuck."""
    age, timeout = state.age[index], state.timeout[index]
    state.anchor[index], state.age[index] = value, 0
    if age:
        adapted = TIMEOUT_RATIO * min(age, TIMEOUT_RATIO * timeout)
        state.timeout[index] = min(
            max(adapted, timeout - (timeout >> TIMEOUT_DECAY_SHIFT) - 1, min_timeout), MAX_COUNT
        )
    return bool(age >= timeout)


@compile_loop(forceinline=True)
def _roll_back(state: GuardState, o: int, deltas: NDArray[Any]) -> None:
    state.has_rolled_back[0] |= state.steady_countdown[o] > 0
    for j in range(deltas.shape[1]):
        deltas[o, j] = state.checkpoints[CANDIDATE, o, j] = state.checkpoints[CONFIRMED, o, j]
