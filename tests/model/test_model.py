import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.model.affine import AffineMap
from esngen.model.channel import stack_channels
from tests.quantize.test_quantizer import ACTIVATION_FUNCTIONS
from tests.support.models import create_dense_model, create_random_model, rename_inputs


def predict_from_equations(model, u):
    """An oracle that shares no code with the reference implementation."""
    x, y, outputs = model.x0, model.y0, []
    (low, high, offset, scale), (y_low, y_high, y_offset, y_scale) = (
        np.transpose([(channel.low, channel.high, channel.offset, channel.scale) for channel in channels])
        for channels in (model.inputs, model.outputs)
    )
    for row in u:
        v = np.nan_to_num((row.clip(low, high) - offset) / scale)
        s = (model.w_in @ v + model.w @ x + model.w_fb @ y + model.bias).clip(-700, 700)
        activated = np.where(model.linear, s.clip(-1, 1), ACTIVATION_FUNCTIONS[model.activation](s))
        x = (1 - model.leak) * x + model.leak * activated
        y = (1 - model.output_leak) * y + model.output_leak * (model.w_out @ np.r_[v, x, y] + model.out_bias)
        y = y.clip((y_low - y_offset) / y_scale, (y_high - y_offset) / y_scale)
        outputs.append(y * y_scale + y_offset)
    return np.array(outputs)


@pytest.mark.parametrize("seed", range(25))
def test_predict_matches_the_equations(seed):
    model = create_random_model(seed)
    channels = stack_channels(model.inputs)
    u = channels.destandardize(3 * np.random.default_rng(seed).normal(size=(4, len(model.inputs))))
    u[2, 0] = np.nan
    errors = model.simulate(u) - predict_from_equations(model, u)
    assert abs(errors / stack_channels(model.outputs).scale).max() < 1e-6


def test_task_is_derived_from_classes_and_horizon():
    model = create_dense_model(output_range=(-9, 9))
    variants = (model, replace(model, horizon=3), replace(model, classes=("y1", "y2")))
    assert [variant.task for variant in variants] == ["regression", "forecast", "classification"]


@pytest.mark.parametrize(
    ("options", "weight_count", "has_feedback", "has_output_recurrence"),
    [
        ({}, 2, False, False),
        ({"w_fb": 0.1}, 3, True, False),
        ({"w_out": [[0, 1, 0.5]]}, 3, True, True),
        ({"output_leak": 0.5}, 2, False, True),
    ],
)
def test_structural_properties(options, weight_count, has_feedback, has_output_recurrence):
    model = esngen.Model.from_weights(**{"w_in": [[1]], "w": [[0]], "w_out": [[0, 1]], "bias": 0.1} | options)
    assert model.weight_count == weight_count
    assert (model.has_feedback, model.has_output_recurrence) == (has_feedback, has_output_recurrence)
    assert model.to_network_arrays().has_output_state == (has_feedback or has_output_recurrence)


def test_affine_map_preserves_the_function_of_a_layer():
    rng = np.random.default_rng(0)
    weights, (bias, signals, gain, offset) = rng.normal(size=(3, 3)), rng.normal(size=(4, 3))
    signal_map = AffineMap(gain, offset)
    new_weights, new_bias = signal_map.transform_rows(*signal_map.transform_columns(weights, bias))
    actual = new_weights @ signal_map.transform_values(signals) + new_bias
    assert gain * actual + offset == pytest.approx(weights @ signals + bias)


def test_each_recording_starts_from_the_initial_state():
    model, u = create_dense_model(w_fb=0.1), np.linspace(-1, 1, 20)
    first, second = model.predict([u, u])
    assert np.array_equal(first, second)
    assert np.array_equal(first, model.predict(u))


def test_data_frame_columns_are_selected_by_name():
    model, u = (
        rename_inputs(create_dense_model(inputs=2), ["volts", "amps"]),
        np.random.default_rng(0).normal(size=(9, 2)),
    )
    frame = pd.DataFrame({"AMPS": u[:, 1], "other": 7.0, "volts": u[:, 0]})
    assert np.array_equal(model.simulate(frame), model.simulate(u))
    with pytest.raises(InputError, match="no column 'volts'"):
        model.predict(frame.drop(columns="volts"))


@pytest.mark.parametrize("seed", range(5))
def test_model_round_trips_through_its_file(seed, tmp_path):
    create_random_model(seed).save(tmp_path / "m.json")
    assert esngen.load(tmp_path / "m.json").to_dict() == create_random_model(seed).to_dict()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_must_be_finite(value):
    with pytest.raises(InputError, match="bias holds NaN, infinity"):
        create_dense_model(bias=value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 9}, "version 9 is unknown"),
        ({"version": 0}, "its version is 0"),
        ({"format": "other"}, "not an esngen model"),
        ({"w": [[1, 2]]}, "shape"),
        ({"w": 3}, "w must have the shape"),
        ({"bias": ["1"] * 10}, "real numbers"),
        ({"leak": [0] * 10}, "leak"),
        ({"activation": "tanh(); system"}, "unknown activation"),
        ({"inputs": [{"name": "u"}]}, "'low' is missing"),
    ],
)
def test_corrupt_file_is_rejected_with_its_cause(change, message, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({**create_dense_model().to_dict(), **change}))
    with pytest.raises(InputError, match=message):
        esngen.load(tmp_path / "m.json")


def test_offset_that_collapses_the_range_is_rejected():
    with pytest.raises(esngen.EsngenError, match="so far from the range"):
        esngen.Channel("u", -1, 1, offset=1e30)


@pytest.mark.filterwarnings("error")
def test_smallest_leak_rate_exports_without_a_warning(tmp_path):
    model = esngen.Model.from_weights(w_in=[[1]], w=[[0]], w_out=[[1, 1]], leak=5e-324)
    assert esngen.export(model, tmp_path).exists()
