"""Trains an observer's gains for a finished model, by Adam on episodes with random measurement times."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.model.model import Model
from esngen.model.observer import (
    LONG_GAP_AGE,
    MAX_AGES,
    MAX_DISTURBANCE_SHIFT,
    SCHEDULE_INDICES,
    SCHEDULE_LENGTH,
    Observer,
)
from esngen.train.observer_episodes import EpisodeSampler
from esngen.train.observer_gradient import compute_episode_gradient, trace_states
from esngen.train.optimizers.adam import Adam


@dataclass(frozen=True)
class ObserverTuning:
    step_count: int = 400
    min_step_count: int = 100
    full_effort_multiplication_count: int = 600  # per row; a larger network gets proportionally fewer steps
    batch_size: int = 10
    learning_rate: float = 0.025
    shift_learning_rate_ratio: float = 2.0
    shift_rounding_progress: float = 0.6  # the disturbance shifts are integers from here on
    max_gradient_norm: float = 3.0  # of one episode
    gain_jitter: float = 0.1
    weight_decay: float = 0.001
    initial_disturbance_gain: float = 0.5
    initial_shift: float = 3.0
    covariance_floor: float = 0.01  # relative to each state's variance
    max_direction_count: int = 40  # of the states' principal components
    sensitivity_floor: float = 0.1  # limits corrections along directions that hardly affect the outputs
    horizon_ratio: int = 4  # the sensitivity's horizon, in measurement intervals
    max_horizon: int = 500  # in network steps
    sensitivity_segment_count: int = 4
    stability_length_ratio: int = 5  # of the stability check's steps to the longest episode's
    max_stability_row_count: int = 30_000
    max_subset_count: int = 8  # of the outputs that the stability check measures alone
    gain_margin: float = 1.25  # the stability check multiplies the gains of x and y by this
    max_error_ratio: float = 2.0  # over the error of holding the last offset; more counts as divergence
    shrink_factors: tuple[float, ...] = (0.7, 0.5, 0.3, 0.0)


_TUNING = ObserverTuning()


def fit_observer(model: Model, recordings: Recordings, *, seed: int = 0) -> Model:
    """Return `model` with an observer that is trained on `recordings`. Its free run does not change.

    Raises InputError unless `model` is a regression model and `recordings` have a target.
    """
    if model.task != "regression":
        raise InputError(f"an observer needs a regression model, not a {model.task} model")
    if not any(np.isfinite(targets).any() for targets in recordings.targets):
        raise InputError("an observer needs at least one target to train on")
    sampler = EpisodeSampler(model, recordings, np.random.default_rng(seed))
    deviations = sampler.states - sampler.states.mean(axis=0)
    covariance = deviations.T @ deviations / len(deviations)
    initial_gains = _compute_initial_gains(model, covariance, sampler.rmse)
    observer = _optimize_gains(sampler, initial_gains, _compute_bases(sampler, covariance))
    return dataclasses.replace(model, observer=stabilize_observer(sampler, observer))


def stabilize_observer(sampler: EpisodeSampler, observer: Observer) -> Observer:
    """Shrink the gains of each schedule index that diverges on a long run toward holding the last offset.

    Holding the offset cannot diverge. Each index runs at its extreme intervals, measuring all or one output.
    """
    output_count, rates = len(sampler.rmse), 0.5**observer.disturbance_shift
    gains, holding_gains = observer.gains.copy(), np.zeros_like(observer.gains)
    holding_gains[..., -2 * output_count :] = np.tile(np.eye(output_count), 2)
    margins = np.where(np.arange(gains.shape[2])[::-1] < 2 * output_count, 1, _TUNING.gain_margin)
    subsets = [slice(None), *(range(min(output_count, _TUNING.max_subset_count)) if output_count > 1 else ())]
    intervals = sorted({*MAX_AGES, *(age + 1 for age in MAX_AGES), 4 * LONG_GAP_AGE})
    row_count = _TUNING.stability_length_ratio * sampler.max_step_count * sampler.factor
    row_count = min(row_count, _TUNING.max_stability_row_count)
    for interval, outputs in itertools.product(intervals, subsets):
        episode = sampler.draw_long_episode(row_count)
        episode.measured[::interval, outputs] = episode.targets[::interval, outputs]
        episode.targets[: len(episode.targets) // 4] = np.nan  # the transient
        max_loss = compute_episode_gradient(*episode, holding_gains, rates)[0] + np.log(
            _TUNING.max_error_ratio
        )
        index = SCHEDULE_INDICES[min(interval, LONG_GAP_AGE)]
        for weight in _TUNING.shrink_factors:
            if compute_episode_gradient(*episode, margins * gains, rates)[0] <= max_loss:
                break
            gains[index] = weight * gains[index] + (1 - weight) * holding_gains[index]
    return Observer(gains, observer.disturbance_shift)


def _get_state_map(model: Model) -> FloatArray:
    """Return the matrix that completes a change of the independent states to a change of [x, y]."""
    if model.has_output_recurrence:
        return np.eye(model.units + len(model.outputs))
    readout = model.w_out[:, len(model.network_inputs) : -len(model.outputs)]
    return np.vstack([np.eye(model.units), readout])


def _compute_initial_gains(model: Model, covariance: FloatArray, rmse: FloatArray) -> FloatArray:
    """Return Kalman gains for the first measurement, and gains on the disturbances alone for the others."""
    output_count, state_map = len(model.outputs), _get_state_map(model)
    gains = np.zeros((SCHEDULE_LENGTH, output_count, len(state_map) + 2 * output_count))
    gains[:-1, :, len(state_map) :] = _TUNING.initial_disturbance_gain * np.tile(np.eye(output_count), 2)
    size = state_map.shape[1]
    covariance = state_map @ covariance[:size, :size] @ state_map.T
    for output, signal in enumerate(range(model.units, len(state_map))):
        gain = covariance[signal] / (covariance[signal, signal] + rmse[output] ** 2)
        gains[-1, output, : len(gain)] = gain
        gains[-1, output, len(gain) + output :: output_count] = 1 - gain[signal]
        covariance = covariance - np.outer(gain, covariance[signal])
    return gains


def _compute_bases(sampler: EpisodeSampler, covariance: FloatArray) -> FloatArray:
    """Return, for each schedule index, a matrix whose rows are directions in [x, y, p, q].

    They precondition Adam: each moves the coming outputs by about 1, and stays near the states of the log.
    """
    state_map, output_count = _get_state_map(sampler.model), len(sampler.rmse)
    state_count, size = state_map.shape
    covariance = covariance[:size, :size]
    variances, axes = np.linalg.eigh(covariance + _TUNING.covariance_floor * np.diag(np.diag(covariance)))
    directions = (state_map @ axes * np.sqrt(variances.clip(0))).T[-_TUNING.max_direction_count :]
    size = len(directions)
    responses = [_compute_responses(sampler, directions) for _ in range(_TUNING.sensitivity_segment_count)]
    horizons = [max(2, _TUNING.horizon_ratio * age // sampler.factor) for age in MAX_AGES]
    bases = np.zeros((SCHEDULE_LENGTH, size + 2 * output_count, state_count + 2 * output_count))
    bases[:, size:, state_count:] = np.kron([[1, 1], [0, 2]], np.eye(output_count))
    for basis, horizon in zip(bases, [*horizons, _TUNING.max_horizon, _TUNING.max_horizon], strict=True):
        samples = np.hstack([response[:, :horizon] for response in responses])
        gramian = np.tensordot(samples, samples, ([1, 2], [1, 2])) / samples.shape[1]
        sensitivities, rotation = np.linalg.eigh(gramian)
        scales = np.sqrt(sensitivities.clip(0) + _TUNING.sensitivity_floor)
        basis[:size, :state_count] = (rotation / scales).T @ directions
    return bases


def _compute_responses(sampler: EpisodeSampler, directions: FloatArray) -> FloatArray:
    """Return the outputs' derivatives along each direction of the state, shaped (directions, steps, L)."""
    (recording, steps), epsilon = sampler.draw_segment(min(_TUNING.max_horizon, sampler.max_step_count)), 1e-6
    features, states = recording.features[steps], recording.states[steps.start : steps.stop + 1]
    runs = (trace_states(sampler.network, features, states[0] + epsilon * row) for row in directions)
    return np.array([(run - states)[1:, sampler.model.units :] for run in runs]) / epsilon


def _optimize_gains(sampler: EpisodeSampler, initial_gains: FloatArray, bases: FloatArray) -> Observer:
    output_count = initial_gains.shape[1]
    coefficients = np.zeros((*initial_gains.shape[:2], bases.shape[1]))
    shifts = np.full(output_count, _TUNING.initial_shift)
    effort = min(1, _TUNING.full_effort_multiplication_count / sampler.multiplication_count)
    step_count = max(_TUNING.min_step_count, round(effort * _TUNING.step_count))
    adam = Adam(coefficients.size + output_count, 0.9, 0.99)
    for progress in np.arange(step_count) / step_count:
        gains, rates = initial_gains + coefficients @ bases, 0.5**shifts
        gradient = np.r_[_TUNING.weight_decay * coefficients.ravel(), np.zeros(output_count)]
        for _ in range(_TUNING.batch_size):
            # A random factor gives a stability margin to the gains of x and y that apply repeatedly.
            factors = np.ones(gains.shape)
            factors[:-1, :, : -2 * output_count] = sampler.rng.lognormal(0, _TUNING.gain_jitter)
            episode = sampler.draw_episode()
            _, gain_gradient, rate_gradient = compute_episode_gradient(*episode, factors * gains, rates)
            terms = np.append(
                factors * gain_gradient @ bases.transpose(0, 2, 1), -np.log(2) * rates * rate_gradient
            )
            with np.errstate(over="ignore", invalid="ignore"):  # in a divergent episode
                norm = np.linalg.norm(terms)
            if np.isfinite(norm):
                gradient += terms / max(1, norm / _TUNING.max_gradient_norm) / _TUNING.batch_size
        step = adam.compute_step(gradient, _TUNING.learning_rate * (1 - progress))
        coefficients += step[:-output_count].reshape(coefficients.shape)
        if progress < _TUNING.shift_rounding_progress:
            shifts += _TUNING.shift_learning_rate_ratio * step[-output_count:]
            shifts = shifts.clip(0, MAX_DISTURBANCE_SHIFT)
        else:
            shifts = np.rint(shifts)
    return Observer(initial_gains + coefficients @ bases, shifts.astype(np.int64))
