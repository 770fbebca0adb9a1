"""The fixed-point and float32 references of the front end and the initial state, and integrators."""

import dataclasses
import json

import numpy as np
import pytest

from esngen import Channel, Model
from esngen.common.errors import RangeAnalysisError
from esngen.model.front_end import FrontEnd
from esngen.online.guard import build_guard_config
from esngen.quantize.calibration_inputs import generate_calibration_inputs
from esngen.quantize.calibration_record import get_measured_errors, sample_windows
from esngen.quantize.format_selection import choose_plan, record_quantization_error, run_single_precision
from esngen.quantize.integer_reference import run_integers, run_plan
from esngen.quantize.plan import FORMATS
from esngen.quantize.plan_serialization import deserialize_plan, serialize_plan
from esngen.quantize.quantizer import build_plan
from esngen.quantize.stages import compute_integer_features
from esngen.render.identity import compute_model_id
from esngen.render.warmup import determine_warmup
from tests.support.models import add_stages, create_dense_model

PRODUCTS = ((0, 0), (0, 1), (1, 1))


def create_staged_model(decimation_factor=4):
    """The second input's mean is at the edge of its range, so that its operand needs a shift."""
    model = create_dense_model(units=6, inputs=2, output_range=(-16, 16))
    inputs = (Channel("a", -3, 5, 0.7, 2.0), Channel("b", 0, 4095, 100.3, 2000.0, whole=True))
    return add_stages(dataclasses.replace(model, inputs=inputs), decimation_factor, PRODUCTS)


def create_integrator(leak=2.0**-10, gain=0.0137):
    """A linear integrator of its first input, beside a dead unit and an input that has no weight."""
    model = Model.from_weights(
        w_in=[[gain, 0], [0, 0]],
        w=[[1, 0], [0, 0]],
        w_out=[0, 0, 1, 0],
        leak=[leak, 1],
        linear=True,
        output_range=(-1, 1),
    )
    inputs = (Channel("force", -7, 11, 0.3, 1.0, training_range=(-2.5, 6.5)), Channel("unused", 0, 1))
    return dataclasses.replace(model, inputs=inputs)


@pytest.mark.parametrize("decimation_factor", [1, 2, 32])
@pytest.mark.parametrize("row_count", [0, 1, 2, 33, 500])
def test_references_follow_the_model(decimation_factor, row_count):
    model = create_staged_model(decimation_factor)
    inputs = np.random.default_rng(0).uniform((-3.2, -9), (5.2, 4200), (row_count, 2)).round(2)
    inputs[5::17, 0] = np.nan
    expected = model.simulate(inputs) if row_count else np.empty((0, 2))
    np.testing.assert_allclose(run_single_precision(model, inputs), expected, atol=2e-5)
    for name, tolerance in {"narrow": 6e-3, "narrow at half scale": 6e-3, "wide": 2e-3}.items():
        np.testing.assert_allclose(
            run_plan(build_plan(model, FORMATS[name]), inputs), expected, atol=tolerance
        )


def test_means_have_no_rounding_bias():
    stages = build_plan(create_staged_model(2), FORMATS["narrow"]).stages
    inputs = np.tile([[0, 32767], [1, 32767]], (501, 1))[:1001]
    means = compute_integer_features(stages, inputs)[1:]
    assert means[:, 0].sum() == 250
    assert set(means[:, 1]) == {32767}


def test_stored_plan_round_trips_and_is_validated():
    model = create_staged_model()
    plan = build_plan(model, FORMATS["narrow"])
    text, inputs = json.dumps(serialize_plan(plan)), np.random.default_rng(0).integers(-32768, 32768, (99, 2))
    loaded = deserialize_plan(json.loads(text), model)
    np.testing.assert_array_equal(run_integers(loaded, inputs), run_integers(plan, inputs))
    for key, value in {
        "shift": 3,
        "bias": 2**31 - 1,
        "operand_shifts": [0, 0],
        "centers": [2**40, 0],
    }.items():
        document = json.loads(text)
        document["stages"]["products"][2][key] = value
        with pytest.raises(RangeAnalysisError, match="product"):
            deserialize_plan(document, model)
    document = json.loads(text)
    document["stages"]["initial_state"]["bias"][0] = 2**31 - 1
    with pytest.raises(RangeAnalysisError, match="initial unit"):
        deserialize_plan(document, model)


def test_stages_change_the_model_id_and_invalidate_measured_errors():
    model = create_staged_model()
    model = record_quantization_error(model, generate_calibration_inputs(model)[:1])
    assert get_measured_errors(model)
    for change in ({"front_end": FrontEnd(8, PRODUCTS)}, {"x0_gain": model.x0_gain / 2}):
        changed = dataclasses.replace(model, **change)
        assert compute_model_id(changed) != compute_model_id(model)
        assert not get_measured_errors(changed)


def test_warmup_counts_calls():
    core = Model.from_weights(w_in=[[0.5]], w=[[0]], w_out=[0, 1], leak=0.25, linear=True)
    step_count = determine_warmup(core).step_count
    warmup = determine_warmup(dataclasses.replace(core, front_end=FrontEnd(16)))
    assert warmup.has_fading_memory
    assert 10 * step_count < warmup.step_count < 24 * step_count


@pytest.mark.parametrize("decimation_factor", [1, 2])
@pytest.mark.parametrize("format_name", ["narrow", "12-bit weights", "wide"])
def test_integrator_does_not_drift(format_name, decimation_factor):
    model = dataclasses.replace(create_integrator(), x0=[0.5, 0], front_end=FrontEnd(decimation_factor))
    plan = build_plan(model, FORMATS[format_name])
    assert plan.units.weights[0, 2] == 1 << plan.units.shift[0]
    noise = np.random.default_rng(0).normal(size=(200_000, 2))
    inputs = noise - noise.mean(axis=0) + 0.3
    assert abs(run_plan(plan, inputs) - model.simulate(inputs)).max() < 2 * 2**-15


def test_error_on_the_log_decides_for_an_integrator():
    model = create_integrator(leak=2.0**-4, gain=0.02)
    model = dataclasses.replace(model, held_back_rmse=[0.02])
    log = np.column_stack([0.3 + np.sin(np.arange(30_000) / 20), np.zeros(30_000)])
    assert [len(window) for window in sample_windows(model, [log[:50], log])] == [24_000]
    result = choose_plan(record_quantization_error(model, [log]))
    assert result.format_name == "narrow"
    np.testing.assert_array_equal(result.calibration_error, result.rms_error)
    inputs = np.vstack(generate_calibration_inputs(model))
    assert -2.5 <= inputs[:, 0].min() < inputs[:, 0].max() <= 6.5


def test_guard_exempts_products_and_inputs_without_weight():
    model = dataclasses.replace(create_integrator(), held_back_rmse=[0.02])
    assert build_guard_config(model).deadband[:2].tolist() == [0.5, -1]
    deadband = build_guard_config(add_stages(model, 16, ((0, 1),))).deadband
    assert deadband[:3].tolist() == [0.5 / 4, 1 / 16 / 4, -1]
