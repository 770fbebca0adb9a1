"""The forward pass and its derivatives, against finite differences and against the equivalent Model."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from esngen.data.recordings import Recordings
from esngen.model.channel import stack_channels
from esngen.train.classification.fitting import create_initial_classifier
from esngen.train.classification.loss import compute_cross_entropy, compute_cross_entropy_gradient
from esngen.train.classification.segments import Segments
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network import rtrl
from esngen.train.network.bptt import compute_vector_jacobian_product
from esngen.train.network.conversion import from_model, to_model
from esngen.train.network.forward import compute_outputs, compute_trace
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from tests.support.models import create_dense_model
from tests.support.tools import run_command

LAYOUT = ParameterLayout(2, 5, 2, start_inputs=(1,))
STEP = 1e-6


@pytest.fixture(scope="module")
def recordings():
    rng = np.random.default_rng(0)
    lengths = (rtrl.BLOCK_ROW_COUNT + 9, 1, 40)  # sensitivities cross a block boundary and sequence starts
    return Recordings.from_arrays(*([rng.normal(3, 2, (length, 2)) for length in lengths] for _ in "uy"))


@pytest.fixture(scope="module")
def batch(recordings):
    return standardize_dataset(recordings, 0).batch


@pytest.fixture(scope="module")
def whitened_batch(batch):
    """With unequal sample weights, some of them zero."""
    weights = np.random.default_rng(3).choice([0, 0.5, 1], batch.weights.shape)
    return replace(batch, weights=weights, whitening_factor=0.7)


def create_network(quadratic=False, feedback=True, output_leak=0.6):
    network = TrainableNetwork.create_zero_network(
        LAYOUT, quadratic=quadratic, feedback=feedback, output_leak=output_leak
    )
    network.theta[:] = (
        np.random.default_rng(1).normal(0, 0.3, LAYOUT.parameter_count) * network.trainable_mask
    )
    network.parameter_views.log_leak[:] = np.log([1, 0.9, 0.5, 0.2, 0.05])
    network.parameter_views.nonlinearity_gain[:] = [1.5, 0, 0.7, 0.3, 1]
    return network


def compute_displaced_outputs(network, batch, displacement):
    return compute_outputs(network.with_parameters(network.theta + displacement), batch)


def compute_jacobian(network, batch):
    blocks = rtrl.iterate_jacobian_blocks(network, batch, compute_trace(network, batch))
    return np.concatenate([block.copy() for block in blocks])


@pytest.mark.parametrize("quadratic", [False, True])
@pytest.mark.parametrize(("feedback", "output_leak"), [(False, 1.0), (False, 0.3), (True, 1.0), (True, 0.6)])
def test_jacobian_matches_finite_differences(batch, quadratic, feedback, output_leak):
    network = create_network(quadratic, feedback, output_leak)
    network.parameter_views.nonlinearity_gain[1] = 0.05
    derivatives = [
        (compute_displaced_outputs(network, batch, step) - compute_displaced_outputs(network, batch, -step))
        / (2 * STEP)
        for step in STEP * np.eye(LAYOUT.parameter_count)[network.trainable_mask]
    ]
    assert min(np.abs(derivative).max() for derivative in derivatives) > 1e-3
    expected = np.stack([derivative.ravel() for derivative in derivatives], axis=1)
    np.testing.assert_allclose(compute_jacobian(network, batch), expected, atol=5e-5, rtol=1e-4)


def test_jacobian_includes_sample_weights_and_whitening(whitened_batch):
    network, direction = create_network(), np.random.default_rng(4).normal(size=LAYOUT.parameter_count)
    network.parameter_views.nonlinearity_gain[1] = 0.05
    above, below = (
        whitened_batch.compute_residuals(compute_displaced_outputs(network, whitened_batch, step * direction))
        for step in (STEP, -STEP)
    )
    expected = (below - above)[whitened_batch.loss_mask] / (2 * STEP)
    np.testing.assert_allclose(compute_jacobian(network, whitened_batch) @ direction, expected, atol=1e-4)


@pytest.mark.parametrize("quadratic", [False, True])
def test_vector_jacobian_product_matches_the_rtrl_jacobian(whitened_batch, quadratic):
    network, batch = create_network(quadratic), whitened_batch
    residuals = batch.compute_residuals(compute_outputs(network, batch))
    product = compute_vector_jacobian_product(network, batch, compute_trace(network, batch), residuals)
    expected = residuals[batch.loss_mask] @ compute_jacobian(network, batch)
    np.testing.assert_allclose(product, expected, rtol=1e-4, atol=1e-4)


def test_freezing_parameters_does_not_change_the_other_columns(batch):
    network, mask = create_network(), np.random.default_rng(2).random(LAYOUT.parameter_count) < 0.4
    np.testing.assert_array_equal(
        compute_jacobian(replace(network, trainable_mask=mask), batch),
        compute_jacobian(network, batch)[:, mask],
    )


def test_cross_entropy_gradient_matches_finite_differences():
    rng, lengths = np.random.default_rng(0), (60, 75, 90, 64, 81, 70)
    inputs = [rng.normal(size=(length, 2)) for length in lengths]
    class_indices = [np.full(length, index % 3) for index, length in enumerate(lengths)]
    dataset = standardize_dataset(Recordings.from_arrays(inputs, inputs), 0)
    batch = Segments.from_recordings(dataset.batch, class_indices, 3, 0, rng).batch
    template = TrainableNetwork.create_zero_network(
        ParameterLayout(2, 3, 3), quadratic=False, feedback=False, output_leak=0.1
    )
    network = create_initial_classifier(template, HYPERPARAMETERS.classification.candidates[1], rng)
    network.theta[network.trainable_mask] -= 0.1 * rng.random(network.trainable_count)
    direction = rng.normal(size=len(network.theta)) * network.trainable_mask
    above, below = (
        compute_cross_entropy(compute_displaced_outputs(network, batch, step * direction), batch)
        for step in (1e-5, -1e-5)
    )
    derivative = compute_cross_entropy_gradient(network, batch) @ direction[network.trainable_mask]
    assert derivative == pytest.approx((above - below) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "quadratic"])
def test_to_model_preserves_the_outputs(recordings, activation):
    network, dataset = create_network(quadratic=activation == "quadratic"), standardize_dataset(recordings, 0)
    model = to_model(network, dataset, dataset.batch, dataset.batch, activation)
    assert model.activation == activation
    assert list(model.linear) == [False, True, False, False, False]
    expected = stack_channels(dataset.outputs).destandardize(compute_outputs(network, dataset.batch))
    np.testing.assert_allclose(np.concatenate(model.predict(recordings.inputs)), expected, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "quadratic"])
def test_from_model_preserves_the_outputs_under_another_standardization(activation):
    model = create_dense_model(
        4, 2, 2, activation=activation, leak=[1, 0.5, 0.2, 1], w_fb=0.1, output_leak=0.5
    )
    w_in = model.w_in * [[1], [1], [1], [0.1]]
    model = replace(model, linear=np.arange(4) == 3, w_in=w_in, w=model.w / 4, x0=np.full(4, 0.3))
    inputs = np.random.default_rng(0).uniform(-1, 0.5, (500, 2))
    expected = model.predict(inputs)
    dataset = standardize_dataset(Recordings.from_arrays(inputs, 3 * expected + 1), None)
    outputs = compute_outputs(from_model(model, dataset), dataset.batch)
    np.testing.assert_allclose(stack_channels(dataset.outputs).destandardize(outputs), expected, atol=1e-5)


def test_teacher_forcing_feeds_back_the_targets(batch):
    network = create_network()
    signals, preactivations = compute_trace(network, batch, teacher_forcing=True)
    expected_signals = np.concatenate([batch.inputs[7], signals[6, LAYOUT.x], batch.targets[6], [1]])
    np.testing.assert_allclose(
        preactivations[7], network.parameter_views.weights[: LAYOUT.unit_count] @ expected_signals
    )


FORWARD_PASS_SCRIPT = """
import sys, numpy as np, esngen
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
if sys.argv[1] == "predict first":
    esngen.Model.from_weights(w_in=[[1]], w=[[0.5]], w_out=[[1, 1]], activation="quadratic").predict([[0.0]])
layout, rng = ParameterLayout(1, 3, 2), np.random.default_rng(0)
theta = rng.uniform(-0.9, 0, layout.parameter_count)
network = TrainableNetwork(layout, False, theta, theta != 0)
batch = SequenceBatch(rng.normal(size=(200, 1)), np.zeros((200, 2)), np.arange(200) == 0, None, None)
print(compute_outputs(network, batch).tobytes().hex())
"""


def test_forward_pass_is_bit_exact_for_any_compilation_order(tmp_path, monkeypatch):
    outputs = set()
    for order in ("predict first", "train first"):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / order))
        outputs.add(run_command(sys.executable, "-c", FORWARD_PASS_SCRIPT, order))
    assert len(outputs) == 1
