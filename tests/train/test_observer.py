"""Training an observer: its gradient, its accuracy, its stability and its limit cases."""

import dataclasses
import itertools

import numpy as np
import pytest

from esngen import Model
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.model.front_end import FrontEnd
from esngen.model.observer import FIRST_MEASUREMENT_AGE, Observer, add_last_offset, subsample_measurements
from esngen.train import observer as training
from esngen.train.observer import fit_observer, stabilize_observer
from esngen.train.observer_episodes import Episode, EpisodeSampler
from esngen.train.observer_gradient import compute_episode_gradient
from tests.support.models import (
    add_random_observer,
    add_stages,
    create_dense_model,
    create_random_staged_model,
)


def create_thermal_model(input_gain=0.8):
    """Return a fast heater and a slow body, both measured, whose network advances every 8 rows."""
    model = Model.from_weights(
        w_in=[[input_gain], [0]], w=[[0, 0.2], [0.9, 0]], w_out=np.eye(3)[1:], leak=[0.2, 0.02], linear=True
    )
    return dataclasses.replace(model, front_end=FrontEnd(8), held_back_rmse=[0.01, 0.01])


def generate_log(plant, seed, row_count=6000):
    rng = np.random.default_rng(seed)
    inputs = np.repeat(rng.uniform(-1, 1, row_count // 500), 500)
    return inputs, plant.simulate(inputs) + 0.0005 * rng.normal(size=(row_count, 2))


def compute_rmse(outputs, targets):
    return np.sqrt(np.mean((outputs - targets) ** 2))


@pytest.fixture(scope="module")
def thermal_model():
    model = create_thermal_model()
    return fit_observer(model, Recordings.from_arrays(*generate_log(model, 0)))


@pytest.fixture
def short_training(monkeypatch):
    tuning = dataclasses.replace(
        training._TUNING, step_count=5, min_step_count=5, max_stability_row_count=500
    )
    monkeypatch.setattr(training, "_TUNING", tuning)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "quadratic"])
def test_gradient_matches_finite_differences_of_the_model(activation):
    options = {"leak": 0.3, "w_fb": 0.05, "output_leak": 0.6, "linear": [True, False, False, False]}
    model = create_dense_model(4, activation=activation, output_range=(-50, 50), **options)
    model, rng = add_random_observer(add_stages(model, 2, (), False), scale=0.03), np.random.default_rng(0)
    inputs, targets = rng.uniform(-0.5, 0.5, (120, 1)), rng.normal(0, 0.3, (120, 2))
    measured = np.where(rng.random((120, 2)) < 0.25, targets, np.nan)
    sampler = EpisodeSampler(model, Recordings.from_arrays(inputs, targets), rng)
    recording, gains, shifts = sampler.recordings[0], model.observer.gains, model.observer.disturbance_shift
    episode = Episode(
        sampler.network, recording.features, 2, targets, measured, recording.states[0], FIRST_MEASUREMENT_AGE
    )
    loss, gain_gradient, rate_gradient = compute_episode_gradient(*episode, gains, 0.5**shifts)

    def compute_loss(gains):
        outputs = dataclasses.replace(model, observer=Observer(gains, shifts)).simulate(inputs, measured)
        return np.log(np.mean((outputs - targets) ** 2, axis=0)).sum() / 2

    step = 1e-6 * rng.normal(size=gains.shape)
    assert loss == pytest.approx(compute_loss(gains), abs=1e-5)
    expected = (compute_loss(gains + step) - compute_loss(gains - step)) / 2
    assert np.vdot(gain_gradient, step) == pytest.approx(expected, rel=1e-3)
    changed_loss = compute_episode_gradient(*episode, gains, 0.5**shifts + 1e-8)[0]
    assert rate_gradient.sum() == pytest.approx((changed_loss - loss) / 1e-8, rel=1e-3)


def test_five_rows_within_one_decimation_block_correct_a_hot_start(thermal_model):
    inputs, targets = generate_log(dataclasses.replace(create_thermal_model(), x0=[0.5, 0.3]), 1)
    measured = np.where(np.arange(len(targets))[:, None] < 5, targets, np.nan)
    assert np.abs(thermal_model.simulate(inputs) - targets)[10:].max() > 0.3
    assert np.abs(thermal_model.simulate(inputs, measured) - targets)[10:].max() < 0.03


def test_observer_beats_the_last_offset_on_a_changed_plant(thermal_model):
    inputs, targets = generate_log(create_thermal_model(input_gain=0.7), 2)
    measured = subsample_measurements(targets, 40)
    baseline = compute_rmse(add_last_offset(thermal_model.simulate(inputs), measured), targets)
    assert compute_rmse(thermal_model.simulate(inputs, measured), targets) < baseline / 1.05


def test_every_interval_and_subset_is_stable(thermal_model):
    inputs, targets = generate_log(create_thermal_model(input_gain=0.7), 3, 30_000)
    free_run_rmse = compute_rmse(thermal_model.simulate(inputs), targets)
    for interval, unmeasured in itertools.product([1, 2, 5, 8, 13, 16, 64, 300, 30_000], [[], [0], [1]]):
        measured = subsample_measurements(targets, interval)
        measured[:, unmeasured] = np.nan
        assert compute_rmse(thermal_model.simulate(inputs, measured), targets) < 1.5 * free_run_rmse


def test_divergent_gains_are_shrunk(thermal_model):
    inputs, targets = generate_log(create_thermal_model(), 4, 500)
    gains = np.zeros_like(thermal_model.observer.gains)
    gains[0, 1, [1, 3]] = -0.3  # moves the slow unit and its output away from their measurement
    divergent = Observer(gains, thermal_model.observer.disturbance_shift)
    sampler = EpisodeSampler(thermal_model, Recordings.from_arrays(inputs, targets), np.random.default_rng(0))
    inputs, targets = generate_log(create_thermal_model(), 5)
    before, after = (
        compute_rmse(dataclasses.replace(thermal_model, observer=each).simulate(inputs, targets), targets)
        for each in (divergent, stabilize_observer(sampler, divergent))
    )
    assert after < 0.002 and before > 0.02


@pytest.mark.parametrize("seed", range(8))
def test_arbitrary_models_and_sparse_short_logs_give_a_deterministic_observer(seed, short_training):
    model, rng = create_random_staged_model(seed), np.random.default_rng(seed)
    row_counts = [[1], [2, 3], [200, 0, 40], [70]][seed % 4]
    inputs = [rng.normal(size=(count, len(model.inputs))) for count in row_counts]
    targets = [subsample_measurements(outputs + 0.1, 1 + seed) for outputs in model.simulate(inputs)]
    for values in targets:
        values[:, 1:2] = np.nan  # an output that has no target
    recordings = Recordings.from_arrays(inputs, targets)
    first, second = (fit_observer(model, recordings).observer for _ in range(2))
    np.testing.assert_array_equal(first.gains, second.gains)


def test_unsuitable_models_and_logs_are_rejected():
    model, inputs = create_dense_model(outputs=1), np.zeros(5)
    with pytest.raises(InputError, match="regression model"):
        fit_observer(dataclasses.replace(model, horizon=1), Recordings.from_arrays(inputs, inputs))
    with pytest.raises(InputError, match="at least one target"):
        fit_observer(model, Recordings.from_arrays(inputs, inputs * np.nan))
