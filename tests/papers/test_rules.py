"""The papers' learning rules, compared with direct NumPy implementations of their equations."""

from typing import NamedTuple

import numpy as np
import pytest

from esngen.data.recordings import Recordings
from esngen.data.synthetic import SYNTHETIC_SYSTEMS
from esngen.model.channel import stack_channels
from esngen.papers import erhan, steil
from esngen.papers.normalization import normalize_for_erhan, normalize_for_steil
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.network.parameters import ParameterLayout

LAYOUT, WASHOUT = ParameterLayout(1, 4, 2), 5
LEARNING_RATE, EPSILON = 0.2, 0.002


@pytest.fixture(scope="module")
def narma():
    return SYNTHETIC_SYSTEMS["narma"].generate_recordings(60, 0)


@pytest.fixture
def steil_dataset(narma):
    return normalize_for_steil(standardize_dataset(narma, WASHOUT))


@pytest.fixture
def erhan_dataset(narma):
    return normalize_for_erhan(standardize_dataset(narma, WASHOUT))


class SteilEpoch(NamedTuple):
    w: np.ndarray
    f: np.ndarray  # (steps after the washout, units)
    gamma: np.ndarray
    outputs: np.ndarray


def run_steil_epoch(w, batch, time_step, compute_update):
    """Run Steil's network. `compute_update` maps the histories of f and γ to a weight update."""
    x, e, f_history, gamma_history, outputs = np.zeros(len(w)), np.zeros(2), [], [], []
    for k, (u, y) in enumerate(zip(batch.inputs, batch.targets, strict=True)):
        f = np.tanh(np.r_[x, u])
        x = (1 - time_step) * x + time_step * w @ f  # (1)
        outputs.append(x[:2])
        if k >= WASHOUT:
            propagated = ((1 - time_step) * np.eye(len(w), 2) + time_step * w[:, :2] * (1 - f[:2] ** 2)) @ e
            e = x[:2] - y
            f_history.append(f)
            gamma_history.append(propagated - np.pad(e, (0, len(w) - 2)))  # (3)
            w = w + compute_update(np.array(f_history), np.array(gamma_history))
    return SteilEpoch(w, np.array(f_history), np.array(gamma_history), np.array(outputs))


def invert_correlation(f):
    return np.linalg.inv(EPSILON * np.eye(f.shape[1]) + f.T @ f)


def compute_bpdc_update(f, gamma):
    return np.outer(gamma[-1], f[-1]) / (f[-1] @ f[-1] + EPSILON)  # (2)


def compute_batch_aprl_update(f, gamma):
    return gamma.T @ f @ invert_correlation(f)  # (9)


def compute_online_aprl_update(f, gamma):
    current, previous = invert_correlation(f), invert_correlation(f[:-1])
    return np.outer(gamma[-1], current @ f[-1]) + gamma[:-1].T @ f[:-1] @ (current - previous)  # (10)


@pytest.mark.parametrize("time_step", [1.0, 0.3])
@pytest.mark.parametrize("rule", steil.RULES)
def test_steil_rules_match_equations(steil_dataset, rule, time_step):
    initial_w = steil.initialize_weights(steil_dataset, 7, np.random.default_rng(0))
    is_trained_row = np.arange(6) < (6 if rule.endswith("all") else 2)
    step_size = LEARNING_RATE / time_step * is_trained_row[:, None]
    compute_update = compute_bpdc_update if "bpdc" in rule else compute_online_aprl_update
    expected = run_steil_epoch(
        initial_w,
        steil_dataset.batch,
        time_step,
        lambda f, gamma: 0 if "batch" in rule else step_size * compute_update(f, gamma),
    )
    w = initial_w.copy()
    outputs = steil.train_weights(w, steil_dataset.batch, steil.RULES[rule], time_step, [LEARNING_RATE])
    np.testing.assert_allclose(outputs, expected.outputs, atol=1e-9)
    if "batch" not in rule:
        np.testing.assert_allclose(w, expected.w, atol=1e-9)
    if "aprl" in rule:  # the online updates also sum to the batch update
        batch_update = step_size * compute_batch_aprl_update(expected.f, expected.gamma)
        np.testing.assert_allclose(w - initial_w, batch_update, atol=1e-9)


@pytest.mark.parametrize("time_step", [1.0, 0.3])
def test_steil_network_converts_to_equivalent_model(narma, steil_dataset, time_step):
    w = 3 * steil.initialize_weights(steil_dataset, 7, np.random.default_rng(0))
    outputs = run_steil_epoch(w, steil_dataset.batch, time_step, lambda *_: 0).outputs
    expected = stack_channels(steil_dataset.outputs).destandardize(outputs)
    model = steil.build_model(w, steil_dataset, time_step)
    np.testing.assert_allclose(model.predict(narma.inputs[0]), expected, atol=1e-12)


def test_steil_rules_reset_state_per_recording_and_skip_missing_targets(narma):
    u, y, rule = narma.inputs[0], narma.targets[0], steil.RULES["bpdc-all"]
    recordings = Recordings.from_arrays([u, u, u], [y, y * np.nan, y])
    dataset = normalize_for_steil(standardize_dataset(recordings, WASHOUT))
    w = steil.initialize_weights(dataset, 7, np.random.default_rng(0))
    expected_w = w.copy()
    steil.train_weights(w, dataset.batch, rule, 0.5, [LEARNING_RATE])
    steil.train_weights(expected_w, dataset.batch.select_rows(slice(len(u))), rule, 0.5, [LEARNING_RATE] * 2)
    np.testing.assert_allclose(w, expected_w, atol=1e-12)


def run_williams_zipser_epoch(w, recordings, learning_rate, batch_updates):
    """Return the merged matrix after one epoch of RTRL on sigmoid units, with the timing of (2.1), (2.2)."""
    n, w, accumulated_update = LAYOUT.unit_count, w.copy(), 0
    z, p = np.r_[0, np.full(n, 0.5), 0, 0, 1], np.zeros((len(w), *w.shape))
    for t, (u, d) in enumerate(zip(recordings.inputs[0], recordings.targets[0], strict=True)):
        z[0] = u[0]
        for layer, is_sigmoid in ((np.arange(n), True), (np.arange(n, len(w)), False)):
            y = 1 / (1 + np.exp(-w[layer] @ z)) if is_sigmoid else w[layer] @ z
            derivative = y * (1 - y) if is_sigmoid else np.ones(len(layer))
            direct_term = np.eye(len(w))[layer, :, None] * z
            recurrent_term = np.tensordot(w[layer, 1:-1], p, 1)
            p[layer] = derivative[:, None, None] * (recurrent_term + direct_term)  # (2.15)
            z[1 + layer] = y
        update = learning_rate * np.tensordot(d - z[n + 1 : -1], p[n:], 1) * (t >= WASHOUT)  # (2.16)
        if batch_updates:
            accumulated_update += update
        else:
            w += update
    return w + accumulated_update / (len(recordings.inputs[0]) - WASHOUT)


def get_merged_matrix(model):
    return np.vstack([np.c_[model.unit_weights, model.bias], np.c_[model.w_out, model.out_bias]])


@pytest.mark.parametrize("batch_updates", [False, True])
def test_erhan_rtrl_matches_williams_zipser(narma, erhan_dataset, batch_updates):
    expected = initial_w = np.random.default_rng(0).uniform(
        -0.5, 0.5, (LAYOUT.state_count, LAYOUT.signal_count)
    )
    for _ in range(3):
        expected = run_williams_zipser_epoch(expected, narma, 0.03, batch_updates)
    network, learning_rate = erhan.train_rtrl(
        erhan.from_merged_matrix(LAYOUT, initial_w), erhan_dataset.batch, 3, batch_updates=batch_updates
    )
    assert learning_rate == 0.03 and np.abs(expected - initial_w).max() > 0.01
    np.testing.assert_allclose(
        get_merged_matrix(erhan.build_model(network, erhan_dataset)), expected, atol=2e-6
    )


def test_erhan_esn_is_regression_on_teacher_forced_sigmoid_states(narma, erhan_dataset):
    batch, rng = erhan_dataset.batch, np.random.default_rng(1)
    network = erhan.initialize_from_esn(LAYOUT, batch, rng, erhan.LEAST_SQUARES_PENALTY)
    model = erhan.build_model(network, erhan_dataset)
    x, y, feature_rows = np.full(LAYOUT.unit_count, 0.5), np.zeros(2), []
    for u, d in zip(narma.inputs[0], narma.targets[0], strict=True):
        x, y = 1 / (1 + np.exp(-(model.w_in @ u + model.w @ x + model.w_fb @ y + model.bias))), d  # (2.4)
        feature_rows.append(np.r_[u, x, 1])
    features = np.array(feature_rows)
    readout = np.linalg.lstsq(features[WASHOUT:], narma.targets[0][WASHOUT:], rcond=None)[0]  # (2.5)
    np.testing.assert_allclose(erhan.predict_teacher_forced(network, batch), features @ readout, atol=1e-3)
    assert model.activation == "sigmoid" and not model.w_out[:, -2:].any()


@pytest.mark.parametrize("unit_count", [1, 2, 10])
def test_reservoirs_have_specified_spectral_radius(erhan_dataset, unit_count):
    for rng in map(np.random.default_rng, range(100)):
        w = erhan.build_model(erhan.create_reservoir(ParameterLayout(1, unit_count, 2), rng), erhan_dataset).w
        assert np.abs(np.linalg.eigvals(w)).max() == pytest.approx(0.8, abs=1e-4)


def test_diverging_rtrl_restarts_at_lower_rate(erhan_dataset):
    initial_network = erhan.initialize_randomly(LAYOUT, np.random.default_rng(0))
    network, learning_rate = erhan.train_rtrl(initial_network, erhan_dataset.batch, 5, learning_rate=64)
    assert learning_rate < 2 and np.isfinite(network.theta).all()
