"""RTRL, BPTT and the EKF: against each other, against their definitions, and through `fit` and the CLI."""

from dataclasses import replace

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.data.synthetic import generate_second_order
from esngen.train.compression.pruning import prune_within_tolerance
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.optimizers import ekf, gradient_descent
from esngen.train.optimizers.lbfgs import compute_sse_and_negative_gradient
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.regression.cross_validation import GRADIENT_OPTIMIZERS

LAYOUT = ParameterLayout(2, 4, 2)


@pytest.fixture(scope="module")
def batch():
    """Several sequences, one longer than a Jacobian block, with missing targets."""
    rng = np.random.default_rng(0)
    u, y = ([rng.normal(size=(length, 2)) for length in (530, 1, 41)] for _ in "uy")
    y[0][::7, 0] = y[2][5:9] = np.nan
    return standardize_dataset(Recordings.from_arrays(u, y), 3).batch


def create_network(quadratic=False, feedback=True):
    network = TrainableNetwork.create_zero_network(
        LAYOUT, quadratic=quadratic, feedback=feedback, output_leak=0.7
    )
    network.theta[:] = (
        np.random.default_rng(1).normal(0, 0.3, LAYOUT.parameter_count) * network.trainable_mask
    )
    network.parameter_views.log_leak[:], network.parameter_views.nonlinearity_gain[:] = (
        np.log([1, 0.9, 0.5, 0.1]),
        [1.5, 0.2, 0.7, 1],
    )
    return network


def compute_test_rmse(model):
    u, y = generate_second_order(500, seed=1)
    return np.sqrt(np.mean((model.predict(u) - y)[20:] ** 2))


@pytest.mark.parametrize("quadratic", [False, True])
@pytest.mark.parametrize("feedback", [False, True])
def test_bptt_gradient_matches_rtrl_and_finite_differences(batch, quadratic, feedback):
    network = create_network(quadratic, feedback)
    _, by_bptt = compute_sse_and_negative_gradient(network, batch)
    by_rtrl = gradient_descent.compute_negative_gradient(network, batch)
    np.testing.assert_allclose(by_rtrl, by_bptt, atol=1e-6 * np.abs(by_bptt).max())  # RTRL uses float32
    direction = 1e-6 * np.random.default_rng(2).normal(size=LAYOUT.parameter_count) * network.trainable_mask
    above, below = (
        compute_sse_and_negative_gradient(network.with_parameters(network.theta + sign * direction), batch)[0]
        for sign in (1, -1)
    )
    assert (below - above) / 4 == pytest.approx(by_bptt @ direction[network.trainable_mask], rel=1e-4)


@pytest.mark.parametrize("feedback", [False, True])
def test_per_sample_updates_at_a_small_rate_sum_to_the_batch_update(batch, feedback):
    network = create_network(feedback=feedback)
    identity = gradient_descent.AffinePreconditioner.create_identity(LAYOUT)
    per_sample_update, batch_update = (
        next(iterate_epochs(network, batch, 1e-9, identity)).theta - network.theta
        for iterate_epochs in (
            gradient_descent.iterate_per_sample_epochs,
            gradient_descent.iterate_batch_epochs,
        )
    )
    assert np.array_equal(per_sample_update != 0, network.freeze_all_but_weights().trainable_mask)
    np.testing.assert_allclose(per_sample_update, batch_update, atol=1e-4 * np.abs(batch_update).max())


def test_ekf_on_a_linear_problem_equals_ridge_regression(batch):
    network = replace(create_network(feedback=False), output_leak=1.0)
    network.parameter_views.weights[LAYOUT.unit_count :] = network.trainable_views.weights[
        : LAYOUT.unit_count
    ] = 0
    features = np.delete(compute_trace(network, batch).signals, LAYOUT.y, axis=1)
    covariance = 0.01 * np.eye(LAYOUT.weight_count)
    filtered = ekf.run_epoch(network, batch, covariance, measurement_noise=0.5, process_noise=0.0)
    for output, loss_mask in enumerate(batch.loss_mask.T):
        x, y = features[loss_mask], batch.targets[loss_mask, output]
        expected = np.linalg.solve(x.T @ x + 0.5 / 0.01 * np.eye(x.shape[1]), x.T @ y)
        actual = np.delete(filtered.parameter_views.weights[LAYOUT.unit_count + output], LAYOUT.y)
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_ekf_with_a_small_prior_variance_follows_the_gradient(batch):
    network, covariance = create_network().freeze_all_but_weights(), 1e-9 * np.eye(LAYOUT.weight_count)
    filtered = ekf.run_epoch(network, batch, covariance, measurement_noise=1.0, process_noise=0.0)
    _, expected = compute_sse_and_negative_gradient(network, batch)
    actual = (filtered.theta - network.theta)[network.trainable_mask] / 1e-9
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    ("name", "min_ratio"), [("rtrl", 1.15), ("rtrl-batch", 1.05), ("ekf", 5), ("bptt", 5)]
)
def test_fit_calls_the_selected_optimizer_which_lowers_the_error(name, min_ratio, monkeypatch):
    optimizer, rmse_ratios = GRADIENT_OPTIMIZERS[name], []

    def optimize_and_record(network, batch, epoch_count, epoch_callback):
        history = [network]
        optimizer.optimize(
            network, batch, epoch_count, lambda improved: (history.append(improved), epoch_callback(improved))
        )
        rmse_ratios.append(np.sqrt(evaluate_mse(history[0], batch) / evaluate_mse(history[-1], batch)))

    monkeypatch.setitem(GRADIENT_OPTIMIZERS, name, optimizer._replace(optimize=optimize_and_record))
    model = esngen.fit(*generate_second_order(300), units=5, refine=name, effort="low")
    assert rmse_ratios and min(rmse_ratios) > min_ratio
    assert compute_test_rmse(model) < min(2 * model.held_back_rmse[0], 0.02)


def test_cli_with_two_jobs_matches_fit_with_one(esngen_cli, tmp_path):
    u, y = generate_second_order(200)
    np.savetxt(tmp_path / "log.csv", np.c_[u, y], delimiter=",", header="u,y", comments="")
    options = ("--refine", "ekf", "--units", 4, "--effort", "low", "--jobs", 2)
    result = esngen_cli("train", "log.csv", "--targets", "y", *options, "-o", "m.json")
    assert "fine-tuning by ekf" in result.stderr
    expected = esngen.fit(u, y, units=4, refine="ekf", effort="low", jobs=1)
    assert np.array_equal(esngen.load(tmp_path / "m.json").w, expected.w)


def test_only_bptt_supports_100_units():
    with pytest.raises(InputError, match="bptt"):
        esngen.fit(*generate_second_order(300), units=100, refine="rtrl")
    model = esngen.fit(*generate_second_order(300), units=100, refine="bptt", effort="low")
    assert model.units == 100 and compute_test_rmse(model) < 0.003


def test_pruning_and_optimization_accept_a_network_with_no_trainable_parameter():
    batch = standardize_dataset(Recordings.from_arrays(np.arange(50.0), np.arange(50.0) % 2), 0).batch
    network = TrainableNetwork.create_zero_network(
        ParameterLayout(1, 2, 1), quadratic=True, feedback=False, output_leak=1.0
    )
    network.trainable_mask[:] = False
    pruned = prune_within_tolerance(
        network, batch, 1.0, lambda network: optimize_network(OptimizerState(network), batch, 1.0, 5).network
    )
    assert np.array_equal(pruned.theta, network.theta)
