"""Draws the episodes that train an observer: log segments, measurement times, wrong states and wrong models.

A model fits its training log better than any new log, so gains trained on its own residuals would be too
small. Each episode therefore perturbs the model by about its validation error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.data.recordings import Recordings
from esngen.model import activations
from esngen.model.channel import stack_channels
from esngen.model.float_reference import FloatNetworkArrays
from esngen.model.model import Model
from esngen.model.observer import FIRST_MEASUREMENT_AGE, LONG_GAP_AGE
from esngen.train.observer_gradient import trace_states


@dataclass(frozen=True)
class EpisodeTuning:
    intervals: tuple[int, int, int] = (1, 8, 300)  # in rows: the minimum, mode and maximum, on a log scale
    min_interval_count: int = 12  # an episode spans at least this many intervals, if the recording does
    transient_interval_count: int = 2  # the loss ignores these, unless the state is wrong
    step_count_range: tuple[int, int] = (100, 1500)  # of the limit on one episode's network steps
    max_multiplication_count: float = 1.5e7  # sets that limit
    max_row_count: int = 6000
    wrong_state_probability: float = 0.3
    other_row_probability: float = 0.3  # of a wrong state being another row's, and not the initial state
    burst_probability: float = 0.6  # of a wrong state being followed by a few measured rows, and no more
    max_burst_length: int = 8
    stop_probability: float = 0.15  # of the measurements stopping within an episode
    irregular_probability: float = 0.25
    subset_probability: float = 0.25
    perturbation_range: tuple[float, float] = (0.3, 10.0)  # the added error, relative to the validation error
    wrong_state_perturbation_range: tuple[float, float] = (0.3, 2.0)
    max_unit_noise: float = 0.1  # relative to the validation error; beyond it, export uses wider units
    max_perturbation: float = 0.3  # in standard deviations of an input, or relative to a gain or a leak


_TUNING = EpisodeTuning()
_PROBE_SIZE, _PROBE_COUNT = 1e-4, 4
_Q15_ROUNDING_RMS = 2**-15 / 12**0.5


class TracedRecording(NamedTuple):
    """A standardized recording, and the model's free run on it."""

    inputs: FloatArray  # (rows, K)
    targets: FloatArray  # (rows, L)
    features: FloatArray  # (steps, K + products)
    states: FloatArray  # (steps + 1, N + L): [x, y] before each step, and after the last


class Episode(NamedTuple):
    """The leading arguments of `compute_episode_gradient`."""

    network: FloatNetworkArrays
    features: FloatArray
    decimation_factor: int
    targets: FloatArray
    measured: FloatArray
    initial_state: FloatArray
    initial_age: int


class EpisodeSampler:
    """Draws episodes from `recordings`, of which at least one must have a target."""

    def __init__(self, model: Model, recordings: Recordings, rng: np.random.Generator) -> None:
        self.model, self.rng, self.factor = model, rng, model.front_end.decimation_factor
        network, feature_count = model.core.to_network_arrays(), len(model.network_inputs)
        codes = network.activation_codes
        self.network = network._replace(  # reads standardized features
            input_low=np.full(feature_count, -np.inf),
            input_high=np.full(feature_count, np.inf),
            input_offset=np.zeros(feature_count),
            input_gain=np.ones(feature_count),
            activation_codes=np.where(codes == activations.TANH, activations.RATIONAL_TANH, codes),
        )
        output_count = len(model.outputs)
        self.multiplication_count = network.unit_columns.size + output_count * (
            model.units + 3 * output_count
        )
        max_step_count = _TUNING.max_multiplication_count / self.multiplication_count
        self.max_step_count = int(np.clip(max_step_count, *_TUNING.step_count_range))
        pairs = zip(recordings.inputs, recordings.targets, strict=True)
        self.recordings = [self._trace_recording(u, y) for u, y in pairs if np.isfinite(y).any()]
        self.states = np.vstack([recording.states[1:] for recording in self.recordings])
        self._row_ends = np.cumsum([len(recording.targets) for recording in self.recordings])
        self.rmse = self._estimate_rmse()
        self._rounding_noise = self._estimate_rounding_noise()
        self._perturbation_scales = np.array([self._calibrate_perturbation(kind) for kind in np.eye(3)])

    def draw_segment(self, step_count: int) -> tuple[TracedRecording, slice]:
        """Return a recording, drawn by its length, and a slice of at most `step_count` of its steps."""
        index = np.searchsorted(self._row_ends, self.rng.integers(self._row_ends[-1]), side="right")
        recording = self.recordings[index]
        step_count = min(step_count, max(1, len(recording.features) * 3 // 4))
        start = self.rng.integers(len(recording.features) - step_count + 1)
        return recording, slice(start, start + step_count)

    def draw_episode(self) -> Episode:
        """Return an episode with a random length, schedule of measurements and initial state."""
        rng = self.rng
        interval = int(np.exp(rng.triangular(*np.log(_TUNING.intervals))))
        has_wrong_state = rng.random() < _TUNING.wrong_state_probability
        is_burst = has_wrong_state and rng.random() < _TUNING.burst_probability
        max_rows = min(self.max_step_count * self.factor, _TUNING.max_row_count)
        min_rows = min(max(interval, self.factor, 8) * _TUNING.min_interval_count, max_rows)
        row_count = max_rows if is_burst else int(self._draw_log_uniform(min_rows, max_rows))
        episode = self._draw_unmeasured_episode(row_count, has_wrong_state=has_wrong_state)
        targets, measured = episode.targets, episode.measured
        if is_burst:
            rows = np.arange(rng.integers(_TUNING.max_burst_length) + 1)[: len(targets)]
        else:
            rows = self._draw_measured_rows(len(targets), interval)
        target_rows = np.flatnonzero(np.isfinite(targets).any(axis=1))  # a log may have few targets
        positions = np.searchsorted(target_rows, rows)
        rows = target_rows[positions[positions < len(target_rows)]]
        measured[rows] = targets[rows]
        if rng.random() < _TUNING.subset_probability:
            measured[:, rng.permutation(len(self.rmse))[: rng.integers(len(self.rmse))]] = np.nan
        targets[: rows[0] + 1 if len(rows) else None] = np.nan  # no gain affects these
        if not has_wrong_state:  # the first errors would hide those of the steady state
            targets[: min(_TUNING.transient_interval_count * interval + 1, len(targets) // 4)] = np.nan
        return episode

    def _draw_unmeasured_episode(self, row_count: int, *, has_wrong_state: bool = False) -> Episode:
        """Return a perturbed model on a segment of about `row_count` rows, with no measurements."""
        rng, (recording, steps) = self.rng, self.draw_segment(-(-row_count // self.factor))
        rows = slice(steps.start * self.factor, steps.stop * self.factor)
        size = self._draw_log_uniform(
            *(_TUNING.wrong_state_perturbation_range if has_wrong_state else _TUNING.perturbation_range)
        )
        network = self._perturb_network((size * self._perturbation_scales).clip(max=_TUNING.max_perturbation))
        targets = recording.targets[rows] + size * self.rmse / 2 * rng.normal(size=len(self.rmse))
        targets += self._rounding_noise * rng.standard_normal(targets.shape)
        if not has_wrong_state:
            state = recording.states[steps.start]
        elif rng.random() < _TUNING.other_row_probability:
            state = self.states[rng.integers(len(self.states))]
        else:
            state = self._get_initial_state(recording.inputs[rows.start])
        measured = np.full(targets.shape, np.nan)
        age = FIRST_MEASUREMENT_AGE if has_wrong_state else LONG_GAP_AGE
        return Episode(network, recording.features[steps], self.factor, targets, measured, state, age)

    def draw_long_episode(self, row_count: int) -> Episode:
        """Return an unmeasured episode of `row_count` rows, even if no recording is that long.

        A short segment's inputs and residuals repeat, mirrored. The unperturbed model acts as the plant.
        """
        episode = self._draw_unmeasured_episode(row_count)
        step_count = -(-row_count // self.factor)
        features = np.pad(episode.features, ((0, step_count - len(episode.features)), (0, 0)), "symmetric")
        states = trace_states(self.network, features, episode.initial_state)
        outputs = self.model.front_end.hold_outputs(states[1:, self.model.units :], step_count * self.factor)
        residuals = episode.targets - outputs[: len(episode.targets)]
        targets = outputs + np.pad(residuals, ((0, len(outputs) - len(residuals)), (0, 0)), "symmetric")
        return episode._replace(features=features, targets=targets, measured=np.full(targets.shape, np.nan))

    def _draw_measured_rows(self, row_count: int, interval: int) -> IntArray:
        if self.rng.random() < _TUNING.stop_probability:
            row_count = int(self.rng.integers(row_count)) + 1
        if self.rng.random() < _TUNING.irregular_probability:
            return np.flatnonzero(np.r_[True, self.rng.random(row_count - 1) < 1 / interval])
        return np.arange(0, row_count, interval)

    def _draw_log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def _get_initial_state(self, first_inputs: FloatArray) -> FloatArray:
        return np.concatenate([self.model.compute_initial_units(first_inputs), self.model.y0])

    def _trace_recording(self, inputs: FloatArray, targets: FloatArray) -> TracedRecording:
        v = self.model.standardize_inputs(inputs)
        features = np.ascontiguousarray(self.model.front_end.compute_features(v))
        states = trace_states(self.network, features, self._get_initial_state(v[0]))
        targets = np.ascontiguousarray(stack_channels(self.model.outputs).standardize(targets))
        return TracedRecording(v, targets, features, states)

    def _estimate_rmse(self) -> FloatArray:
        """Return each output's standardized error on a new log: its validation or training error."""
        residuals = np.vstack(
            [
                np.repeat(states[1:, self.model.units :], self.factor, axis=0)[: len(targets)] - targets
                for _, targets, _, states in self.recordings
            ]
        )
        rmse = np.sqrt(np.nansum(residuals**2, axis=0) / np.isfinite(residuals).sum(axis=0).clip(1))
        if self.model.held_back_rmse is not None:
            rmse = np.maximum(rmse, self.model.held_back_rmse / stack_channels(self.model.outputs).scale)
        return np.asarray(rmse.clip(1e-5))

    def _estimate_rounding_noise(self) -> FloatArray:
        """Return the standardized RMS noise of each output's error, from rounding to 16 bits."""
        low, high = stack_channels(self.model.outputs).standard_range
        readout = self.model.w_out[:, len(self.model.network_inputs) : -len(low)]
        output_noise = (high - low) / 2 * _Q15_ROUNDING_RMS
        unit_noise = self.model.output_leak * np.linalg.norm(readout, axis=1) * _Q15_ROUNDING_RMS
        unit_noise = np.minimum(unit_noise, _TUNING.max_unit_noise * self.rmse)
        return np.asarray(np.sqrt(2 * output_noise**2 + unit_noise**2))

    def _perturb_network(self, scales: FloatArray) -> FloatNetworkArrays:
        """Add random errors to the inputs' offsets, their gains and the leaks, with these deviations."""
        network = self.network
        offset, gain = scales[:2, None] * self.rng.normal(size=(2, len(network.input_gain)))
        leak = network.leak * np.exp(scales[2] * self.rng.normal(size=len(network.leak)))
        return network._replace(input_offset=offset, input_gain=1 + gain, leak=np.minimum(leak, 1))

    def _calibrate_perturbation(self, kind: FloatArray) -> float:
        """Return the deviation at which one kind of perturbation changes the outputs by half their RMSE."""
        changes = []
        for _ in range(_PROBE_COUNT):
            recording, steps = self.draw_segment(self.max_step_count)
            network = self._perturb_network(_PROBE_SIZE * kind)
            states = trace_states(network, recording.features[steps], recording.states[steps.start])
            difference = (states - recording.states[steps.start : steps.stop + 1])[:, self.model.units :]
            changes.append(np.mean((difference / self.rmse) ** 2))
        return float(_PROBE_SIZE / 2 / np.sqrt(np.mean(changes) + 1e-30))
