"""The observer's float reference and its storage, and closed-loop forecasts with stages."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen import Model
from esngen.common.errors import InputError
from esngen.model.observer import SCHEDULE_LENGTH, Observer, add_last_offset, subsample_measurements
from tests.support.models import add_random_observer, add_stages, create_dense_model

NAN = np.nan


def create_integrator(gains, disturbance_shift=0):
    """Return the model x' = x + u, y = x. `gains` to [x, y, p, q] broadcast over the schedule."""
    model = Model.from_weights(w_in=[[1]], w=[[1]], w_out=[[0, 1]], linear=True, output_range=(-4, 4))
    gains = np.broadcast_to(gains, (SCHEDULE_LENGTH, 4))[:, None]
    return dataclasses.replace(model, observer=Observer(gains, [disturbance_shift]))


def test_a_measurement_corrects_only_later_rows():
    outputs = create_integrator([0.5, 0.5, 0, 0]).predict([0.1] * 4, measured=[NAN, 0.6, NAN, NAN])
    np.testing.assert_allclose(outputs[:, 0], [0.1, 0.2, 0.5, 0.6])


def test_the_disturbance_approaches_the_constant_disturbance():
    outputs = create_integrator([0, 0, 1, 0.2], 1).predict([0] * 4, measured=[1, NAN, NAN, NAN])
    np.testing.assert_allclose(outputs[:, 0], [0, 0.6, 0.4, 0.3])


@pytest.mark.parametrize(
    ("age", "index"), [(1, 0), (2, 1), (3, 1), (4, 2), (8, 3), (15, 3), (63, 4), (64, 5), (500, 5)]
)
def test_the_gain_depends_on_the_age(age, index):
    gains = np.arange(1, SCHEDULE_LENGTH + 1) / 10
    measured = np.full(age + 2, NAN)
    measured[[0, age]] = 1, gains[-1] + 1  # both errors are 1
    outputs = create_integrator(gains[:, None] * [0, 0, 1, 1]).predict(np.zeros(age + 2), measured)
    np.testing.assert_allclose(outputs[[1, -1], 0], [gains[-1], gains[-1] + gains[index]])


def test_a_free_run_is_unchanged():
    model, inputs = add_stages(create_dense_model(output_leak=0.5)), np.linspace(-1, 1, 30)
    observed = add_random_observer(model)
    for measured in (None, np.full((30, 2), NAN)):
        np.testing.assert_allclose(observed.predict(inputs, measured), model.predict(inputs), atol=1e-12)


def test_measurements_may_be_data_frames_and_lists():
    model, inputs = add_random_observer(create_dense_model()), np.linspace(-1, 1, 9)
    measured = subsample_measurements(np.random.default_rng(0).normal(size=(9, 2)), 4)
    frame = pd.DataFrame(measured[:, ::-1], columns=["y2", "y1"])
    np.testing.assert_array_equal(model.predict([inputs], [frame])[0], model.predict(inputs, measured))


def test_invalid_measurements_are_rejected():
    model, inputs = create_dense_model(), np.zeros(5)
    with pytest.raises(InputError, match="has no observer"):
        model.predict(inputs, np.zeros((5, 2)))
    with pytest.raises(InputError, match=r"shape \(5, 2\), not \(4, 2\)"):
        add_random_observer(model).predict(inputs, np.zeros((4, 2)))
    with pytest.raises(InputError, match="list of 2 recordings"):
        add_random_observer(model).predict([inputs, inputs], [np.zeros((5, 2))])


def test_the_model_file_stores_the_observer(tmp_path):
    model = add_random_observer(create_dense_model())
    model.save(tmp_path / "model.json")
    observer = esngen.load(tmp_path / "model.json").observer
    np.testing.assert_array_equal(observer.gains, model.observer.gains)
    np.testing.assert_array_equal(observer.disturbance_shift, model.observer.disturbance_shift)


@pytest.mark.parametrize(
    "change",
    [{"gains": [[[1.0]]]}, {"gains": "x"}, {"disturbance_shift": [1]}, {"disturbance_shift": [0.5, 9]}],
)
def test_a_corrupt_observer_is_rejected(change):
    document = add_random_observer(create_dense_model()).to_dict()
    document["observer"].update(change)
    with pytest.raises(InputError, match=next(iter(change))):
        Model.from_dict(document)


def test_the_baseline_adds_the_last_earlier_error():
    outputs, measured = np.c_[[1.0, 2, 3, 4, 5]], np.c_[[NAN, 3, NAN, 2, NAN]]
    np.testing.assert_array_equal(add_last_offset(outputs, measured)[:, 0], [1, 2, 4, 5, 3])


@pytest.mark.parametrize("decimation_factor", [1, 4])
def test_closed_loop_generation_runs_the_stages(decimation_factor):
    model = add_stages(create_dense_model(outputs=1), decimation_factor)
    outputs = [dataclasses.replace(model.outputs[0], name=model.input_names[0])]
    model, rows = dataclasses.replace(model, outputs=outputs, horizon=1), np.c_[[0.5, -0.3, 0.2]]
    forecasts = model.generate(rows, 12)
    for _ in range(12):
        rows = np.vstack([rows, model.simulate(rows)[-1]])
    np.testing.assert_allclose(forecasts, rows[3:], atol=1e-12)
