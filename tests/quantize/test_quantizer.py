"""Fixed point is within tolerance of the float model, or export reports why it is not."""

import dataclasses

import numpy as np
import pytest

import esngen
from esngen import Channel, Model
from esngen.common.errors import ExportError, RangeAnalysisError
from esngen.quantize.affine import dequantize_values, quantize_integers, quantize_values
from esngen.quantize.calibration_record import get_measured_errors, sample_windows
from esngen.quantize.format_selection import (
    check_single_precision,
    choose_plan,
    record_quantization_error,
    run_single_precision,
)
from esngen.quantize.integer_reference import run_integers, run_plan
from esngen.quantize.plan import FORMATS, STANDARD_FORMATS
from esngen.quantize.quantizer import build_plan, choose_input_quantization
from esngen.quantize.range_analysis import check_plan_ranges
from esngen.render.manifest import Manifest
from esngen.verify.host import HostRunner, run_header
from esngen.verify.verification import verify_header
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import STRICT_FLAGS, require_programs

ACTIVATION_FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": lambda s: 1 / (1 + np.exp(-s)),
    "quadratic": lambda s: s.clip(-2, 2) - s.clip(-2, 2) * abs(s.clip(-2, 2)) / 4,
}


def compute_relative_error(actual, expected):
    return (np.sqrt(np.mean((actual - expected) ** 2, axis=0)) / expected.std(axis=0)).max()


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
@pytest.mark.parametrize(("format_name", "max_error"), [("narrow", 3.5e-4), ("wide", 3.1e-5)])
def test_fixed_activation_error_is_bounded_for_every_input(activation, format_name, max_error):
    model = Model.from_weights(w_in=[[20]], w=[[0]], w_out=[[0, 1]], activation=activation)
    plan, inputs = build_plan(model, STANDARD_FORMATS[format_name]), np.arange(-32768, 32768)[:, None]
    errors = run_integers(plan, inputs) / 32768 - ACTIVATION_FUNCTIONS[activation](20 * inputs / 32768)
    assert abs(errors).max() <= max_error


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
def test_float_activation_error_is_bounded(activation):
    model = Model.from_weights(w_in=[[20]], w=[[0]], w_out=[[0, 1]], activation=activation)
    inputs = np.linspace(-1, 1, 20001)[:, None]
    assert (
        abs(run_single_precision(model, inputs) - ACTIVATION_FUNCTIONS[activation](20 * inputs)).max() < 1e-6
    )


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
@pytest.mark.parametrize("options", [{}, {"leak": 0.2}, {"w_fb": 0.03, "output_leak": 0.3}])
def test_typical_networks_use_the_narrow_format(activation, options):
    model, inputs = (
        create_dense_model(activation=activation, **options),
        np.random.default_rng(5).uniform(-1, 1, (3000, 1)),
    )
    result = choose_plan(model)
    assert result.format_name == "narrow"
    assert compute_relative_error(run_plan(result.plan, inputs), model.predict(inputs)) < 0.003


def test_small_leak_rate_tracks_a_low_amplitude_input():
    model, inputs = create_dense_model(leak=0.01), 0.05 * np.sin(np.arange(30_000) / 2000)[:, None]
    actual, expected = run_plan(choose_plan(model).plan, inputs)[3000:], model.predict(inputs)[3000:]
    assert compute_relative_error(actual, expected) < 0.02


def test_large_canceling_weights_select_the_wide_format():
    model = Model.from_weights(
        w_in=[[1], [1.0001]],
        w=np.eye(2) / 2,
        w_out=[[0, -1e4, 1e4]],
        output_range=(-2, 2),
        input_range=(-1, 1),
    )
    result, inputs = choose_plan(model), np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    assert result.format_name == "wide"
    assert compute_relative_error(run_plan(result.plan, inputs), model.predict(inputs)) < 0.005


def test_chaotic_network_is_rejected_in_fixed_point():
    model = create_dense_model(60, w=np.random.default_rng(0).normal(size=(60, 60)))
    with pytest.raises(ExportError, match="chaotic"):
        choose_plan(model)
    assert check_single_precision(model) is None


def test_excessive_output_range_is_rejected():
    with pytest.raises(ExportError, match="narrow the output range"):
        choose_plan(create_dense_model(output_range=(-1e6, 1e6)))


def create_difference_model(u):
    """A model of u's first difference, which is thousands of times smaller than u's range."""
    input_channel, output_channel = (
        Channel.from_samples("u", u, 2),
        Channel.from_samples("du", np.diff(u[:, 0]), 8),
    )
    gain = input_channel.scale / output_channel.scale / 0.2
    model = Model.from_weights(
        w_in=[[0.2], [0]],
        w=[[0, 0], [1, 0]],
        w_out=[[0, gain, -gain]],
        out_bias=-output_channel.offset / output_channel.scale,
        linear=True,
    )
    return dataclasses.replace(model, inputs=[input_channel], outputs=[output_channel], held_back_rmse=[0])


SLOW_SINE = 12_000 * np.sin(np.arange(6000) * np.pi / 3000)[:, None]


@pytest.mark.parametrize("target", ["generic", "cortex-m0", "cortex-m4", "rv32", "avr"])
def test_model_within_tolerance_on_its_training_log_exports(target, tmp_path):
    counts = np.rint(SLOW_SINE)  # integers quantize exactly, unlike the synthetic inputs
    with pytest.raises(ExportError, match="amplifies the rounding"):
        choose_plan(create_difference_model(counts))
    record_quantization_error(create_difference_model(counts), [counts]).save(tmp_path / "m.json")
    header = esngen.export(esngen.load(tmp_path / "m.json"), tmp_path, target=target, precision="fixed")
    assert compute_relative_error(run_header(header, counts)[1:], np.diff(counts, axis=0)) < 0.003
    if target == "generic":
        assert verify_header(header, Manifest.from_header(header)).failures == []


def test_model_out_of_tolerance_on_its_training_log_is_rejected():
    with pytest.raises(ExportError, match="amplifies the rounding"):
        choose_plan(record_quantization_error(create_difference_model(SLOW_SINE), [SLOW_SINE]))


def test_error_on_the_training_log_overrides_the_calibration_set():
    """The log holds a bistable unit at its unstable equilibrium, where it is sensitive to rounding."""
    model = Model.from_weights(w_in=[[0.01]], w=[[2]], w_out=[[0, 1]])
    log = np.full((200, 1), 1e-7)
    assert compute_relative_error(run_plan(choose_plan(model).plan, log), model.predict(log)) > 0.1
    with pytest.raises(ExportError, match="amplifies the rounding"):
        choose_plan(record_quantization_error(model, [log]))


def test_measured_errors_are_invalidated_by_any_change():
    model = record_quantization_error(create_dense_model(), [np.zeros((5, 1))])
    assert set(get_measured_errors(model)) >= {"float", *STANDARD_FORMATS}
    assert not get_measured_errors(dataclasses.replace(model, bias=model.bias + 1e-9))
    assert not get_measured_errors(dataclasses.replace(model, inputs=[Channel("u", -2, 2)]))
    model.training["deviation_on_the_log"]["rms"]["narrow"] = "none"
    assert not get_measured_errors(model)


def test_sampled_windows_span_a_long_log():
    windows = sample_windows(create_dense_model(), [np.arange(1e6)[:, None]])
    assert sum(map(len, windows)) < 40_000
    assert (windows[0][0], windows[-1][-1]) == (0, 999_999)


@pytest.mark.parametrize(
    "format_name",
    [name for name, number_format in FORMATS.items() if number_format.units.accumulator_bits == 32],
)
@pytest.mark.parametrize("seed", range(2))
def test_worst_case_signals_overflow_no_32_bit_accumulator_in_c(format_name, seed, tmp_path, capfd):
    """Each weight has the sign signs[row] * signs[column], so saturated signals maximize every sum."""
    require_programs("cc")
    rng, input_count, unit_count = np.random.default_rng(seed), 12, 24
    signs = rng.choice([-1, 1], input_count + unit_count + 1)
    weights = np.outer(signs[input_count:], signs) * rng.uniform(0.8, 1, (unit_count + 1, len(signs)))
    weights *= 31.9 / abs(weights).sum(axis=1, keepdims=True)  # just below a power of two
    model = Model.from_weights(
        w_in=weights[:-1, :input_count],
        w=weights[:-1, input_count:-1],
        w_fb=weights[:-1, -1:],
        w_out=weights[-1:],
        linear=True,
        output_range=(-1, 1),
    )
    header, manifest = export_in_format(model, tmp_path, "generic", format_name)
    plan = manifest.plan
    assert plan.number_format == FORMATS[format_name]
    if plan.units.widths.weight_bits == 16:
        assert (abs(plan.units.weights).sum(axis=1) << 15).min() > 0.99 * 2**31
    runner = HostRunner(header, manifest, [*STRICT_FLAGS, "-O1", "-fsanitize=undefined"])
    for direction in (1, -1):
        inputs = np.tile(np.where(direction * signs[:input_count] > 0, 32767, -32768), (5, 1))
        runner.init()
        outputs = runner.step_q(inputs)
        assert np.array_equal(outputs, run_integers(plan, inputs))
        assert direction * signs[-1] * int(outputs[-1, 0]) >= 32767
    assert "runtime error" not in capfd.readouterr().err


def test_range_analysis_rejects_weights_that_can_overflow():
    plan = build_plan(create_dense_model(), STANDARD_FORMATS["narrow"])
    doubled = dataclasses.replace(plan.units, weights=2 * plan.units.weights)
    with pytest.raises(RangeAnalysisError, match="sum"):
        check_plan_ranges(dataclasses.replace(plan, units=doubled))


@pytest.mark.parametrize(
    "samples", [(101275.5, 101375.5), (0.9e-4, 1.1e-4), (3.3, 3.3), (0, 4095), (-8e6, 8e6)]
)
def test_quantization_round_trips_within_one_step(samples):
    channel = Channel.from_samples("u", np.array(samples), 2)
    scales, values = (
        [choose_input_quantization(channel)],
        np.linspace(channel.low, channel.high, 1001)[:, None],
    )
    tolerance = (channel.high - channel.low) / 2**15 + np.spacing(np.float32(channel.high))
    assert abs(dequantize_values(scales, quantize_values(scales, values)) - values).max() <= tolerance


def test_adc_counts_quantize_losslessly():
    scales, counts = (
        [choose_input_quantization(Channel.from_samples("adc", np.array([0.0, 4095]), 2))],
        np.c_[:4096],
    )
    integers = quantize_integers(scales, counts)
    assert len(np.unique(integers)) == 4096
    assert np.array_equal(integers, quantize_values(scales, counts))


def test_asymmetric_ranges_keep_their_offsets():
    model = create_dense_model(4, input_range=(0, 2), output_range=(-4, 12), w_fb=0.05)
    u = np.random.default_rng(0).uniform(0, 2, (200, 1))
    assert run_plan(build_plan(model, STANDARD_FORMATS["narrow"]), u) == pytest.approx(
        model.predict(u), abs=3e-3
    )
