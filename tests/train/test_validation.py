"""Folds, the validation estimate, the linear model and the front end, on plants whose response is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import esngen
from esngen.data.recordings import Recordings
from esngen.model.front_end import FrontEnd
from esngen.pipeline.quantization_evaluator import PlanEvaluator
from esngen.train.config import TrainingConfig
from esngen.train.data.folds import assign_folds
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.data.subsampling import Subsampler
from esngen.train.network.conversion import from_model, to_model
from esngen.train.network.forward import compute_outputs, evaluate_mse
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.regression.decimation import apply_front_end, hold_outputs
from esngen.train.regression.feature_selection import select_features, select_start_inputs
from esngen.train.regression.initial_state import fit_initial_state
from esngen.train.regression.trainer import train_regressor
from esngen.train.validation import compute_rmse_interval


def apply_lag(u, time_constant, initial=0.0):
    pole = np.exp(-1 / time_constant)
    return lfilter([1 - pole], [1, -pole], u, zi=[pole * initial])[0]


def simulate_motor(seed, row_count=1500, initial_rise=0.0):
    """Inputs are a fast current, the coolant's temperature, and a number that only identifies the run."""
    rng = np.random.default_rng(seed)
    current = np.repeat(rng.uniform(0, 1, row_count // 50), 50) * rng.normal(size=row_count) * 1.5
    coolant = rng.uniform(0, 3) + apply_lag(np.repeat(rng.normal(0, 0.5, row_count // 250), 250), 60)
    temperature = apply_lag(coolant + current**2, 150, initial=coolant[0] + initial_rise)
    inputs = np.c_[current, coolant, np.full(row_count, rng.normal())]
    return inputs, temperature + 0.01 * rng.normal(size=row_count)


def standardize_recordings(recordings):
    return standardize_dataset(Recordings.from_arrays(*map(list, zip(*recordings, strict=True))), None)


@pytest.fixture(scope="module")
def motor_runs():
    return [simulate_motor(seed) for seed in range(6)]


@pytest.fixture(scope="module")
def motor_model(motor_runs):
    return esngen.fit(*map(list, zip(*motor_runs, strict=True)), units=4, effort="low")


@pytest.mark.parametrize("recording_count", [3, 5, 9])
def test_folds_hold_out_whole_recordings(recording_count):
    batch = standardize_recordings([simulate_motor(seed, 250) for seed in range(recording_count)]).batch
    batch = assign_folds(batch, 100)
    folds, grading_mask = (
        values.reshape(recording_count, -1) for values in (batch.fold_indices, batch.grading_mask)
    )
    assert np.all(folds == folds[:, :1])
    for fold in np.unique(folds):
        assert 0 < grading_mask[folds == fold].mean() < 1


def test_one_recording_is_split_into_contiguous_blocks():
    batch = assign_folds(standardize_recordings([simulate_motor(0)]).batch, 10_000)
    assert np.count_nonzero(np.diff(batch.fold_indices)) == 7
    assert len(set(zip(batch.fold_indices, batch.grading_mask, strict=True))) == 8


def test_windows_of_a_long_log_cover_every_fold():
    batch = standardize_recordings([simulate_motor(seed, 5000) for seed in range(4)]).batch
    windows = Subsampler(batch).get_subsample(2400, full_rate=True)
    assert windows.selection_batch.nonempty_folds == [0, 1, 2, 3]


def test_interval_covers_the_true_rmse_of_correlated_errors():
    pole = 0.9
    errors = lfilter(
        [np.sqrt(1 - pole**2)], [1, -pole], np.random.default_rng(0).normal(size=(2100, 300)), axis=0
    )
    low, high = compute_rmse_interval(errors[100:]).T
    assert 0.83 < np.mean((low < 1) & (high > 1)) < 0.96
    assert np.median(high / low) < 1.25


def test_features_are_the_square_of_the_current_without_the_run_number(motor_runs):
    assert select_features(standardize_recordings(motor_runs).batch) == (((0, 0),), (2,))


def test_a_linear_plant_gets_no_products():
    u = np.random.default_rng(0).normal(size=(3000, 3))
    y = apply_lag(u @ [1, -2, 0.5], 20) + 0.01 * np.random.default_rng(1).normal(size=3000)
    assert select_features(standardize_recordings([(u, y)]).batch) == ((), ())


def test_a_hot_start_is_excluded_from_the_loss_and_the_coolant_sets_the_others(motor_runs):
    batch = standardize_recordings([*motor_runs, simulate_motor(6, initial_rise=4)]).batch
    start_inputs, masked = select_start_inputs(batch, 600)
    assert start_inputs == (1,)
    assert masked.loss_mask.reshape(7, -1).argmax(axis=1).tolist() == [50] * 6 + [600]


def test_slow_plant_is_predicted_from_its_first_row_as_validation_promised(motor_model):
    runs = [simulate_motor(seed) for seed in range(20, 28)]
    rmse = np.sqrt(np.mean([np.square(motor_model.simulate(u).ravel() - y) for u, y in runs]))
    assert rmse < 0.05 * np.std([y for _, y in runs])
    assert 0.5 < rmse / motor_model.held_back_rmse[0] < 2
    assert motor_model.training["validation_method"] == "recordings"
    assert not motor_model.w_in[:, 2].any() and not motor_model.w_out[:, 2].any()


def test_warm_start_keeps_the_front_end(motor_model, motor_runs):
    model = esngen.refine(motor_model, *map(list, zip(*motor_runs[:4], strict=True)), effort="low")
    u, y = simulate_motor(30)
    assert model.front_end.products == ((0, 0),)
    assert np.std(model.simulate(u).ravel() - y) < 0.1


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("factor", [1, 8])
def test_network_with_stages_equals_its_model_under_any_standardization(motor_runs, factor, activation):
    products = ((0, 0), (0, 1))
    dataset, other = (
        standardize_recordings(runs).add_products(products) for runs in (motor_runs[:3], motor_runs[:2])
    )
    network = TrainableNetwork.create_zero_network(
        ParameterLayout(5, 3, 1, (1,)), quadratic=False, feedback=False
    )
    network.theta[:] = np.random.default_rng(0).normal(0, 0.1, len(network.theta)) * network.trainable_mask
    network.parameter_views.log_leak[:], network.parameter_views.nonlinearity_gain[:] = -3, [0.5, 0, 1]
    network = replace(network, decimation_factor=factor)
    batch = apply_front_end(dataset.batch, factor)
    model = to_model(network, dataset, batch, batch, activation)
    assert model.front_end == FrontEnd(factor, products)
    for source, converted in ((dataset, network), (other, from_model(model, other))):
        outputs = compute_outputs(converted, apply_front_end(source.batch, factor))
        expected = source.standardize_outputs(model.simulate(source.restore_inputs(source.batch)))
        np.testing.assert_allclose(hold_outputs(outputs, source.batch, factor), expected, atol=1e-5)


def test_initial_state_is_not_fitted_to_the_first_rows_at_the_cost_of_the_rest():
    """The network holds its initial state for ever, and the first 2,000 targets are offset."""
    y = np.r_[np.ones(2000), np.zeros(8000)]
    batch = standardize_recordings([(np.zeros(len(y)), y)]).batch
    network = TrainableNetwork.create_zero_network(ParameterLayout(1, 1, 1), quadratic=True, feedback=False)
    network.parameter_views.weights[:, network.layout.x] = 1
    assert evaluate_mse(fit_initial_state(network, batch, batch), batch) == evaluate_mse(network, batch)


def test_linear_model_reaches_the_noise_floor_of_a_resonant_plant():
    u = np.random.default_rng(0).normal(size=1200)
    y = lfilter([0, 0.1, 0.05], [1, -1.85, 0.97], u) + 0.05 * np.random.default_rng(1).normal(size=1200)
    model = esngen.fit(u, y, units=4, effort="low")
    assert model.units == 4
    assert model.training["held_back"]["linear"][0] == pytest.approx(0.05, rel=0.2)
    low, high = model.training["held_back_interval"][0]
    assert low < model.held_back_rmse[0] < high < 0.07


def test_integrator_is_kept_and_exports_in_fixed_point(tmp_path):
    def simulate_level(seed, row_count):
        flow = np.repeat(np.random.default_rng(seed).uniform(-1, 1, row_count // 10), 10)
        return flow, np.cumsum(flow) / 20

    u, y = simulate_level(0, 2000)
    model = esngen.fit(u, y + 0.01 * np.random.default_rng(1).normal(size=2000), units=3, effort="low")
    u, y = simulate_level(2, 2000)
    assert np.std(model.simulate(u).ravel() - y) < 0.05 * y.std()
    assert esngen.export(model, tmp_path, precision="fixed").exists()


@pytest.mark.parametrize("seed", range(3))
def test_drift_that_the_input_does_not_cause_is_not_reported_as_learned(seed):
    rng = np.random.default_rng(seed)
    u, drift = np.repeat(rng.uniform(-1, 1, 25), 10), np.cumsum(rng.normal(size=250))
    with pytest.warns(UserWarning, match="no better than its mean"):
        esngen.fit(u, drift, units=4, effort="low")


def test_more_units_are_advised_for_a_plant_of_higher_order():
    u = np.random.default_rng(0).normal(size=1500)
    y = sum(lfilter([0, 1], [1, -1.9 * np.cos(angle), 0.9025], u) * np.sin(angle) for angle in (0.4, 1.7))
    y += 0.05 * np.random.default_rng(1).normal(size=1500)
    result = train_regressor(
        Recordings.from_arrays(u, y), TrainingConfig(units=2, effort="low"), evaluator=PlanEvaluator()
    )
    assert "a linear model of 4 states" in result.hints[0]
