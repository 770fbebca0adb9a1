"""The constants that describe a model's data, and NAME_check_inputs."""

import dataclasses

import numpy as np
import pytest

import esngen
from esngen import Channel
from esngen.quantize.affine import find_invalid_inputs
from esngen.render.warmup import determine_warmup
from esngen.verify.host import HostRunner
from esngen.verify.verification import open_runner, verify_header
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import STRICT_FLAGS, require_toolchain, run_command

VOLTAGE = Channel("volt", -5, 15, 4.3, 3, unit="V*/", training_range=(0.1, 10))
COUNTS = Channel("adc", -2000, 6000, 2000, 900, whole=True, training_range=(0, 4095))
ROWS = [[0.1, 0], [10, 4095], [4.3, 2000], [0.09, 5], [5, 4096], [np.nan, 5], [-np.nan, -1], [np.inf, -1e9]]
EXPECTED_COUNTS = [0, 0, 0, 1, 1, 1, 2, 2]


def create_model(*channels):
    return dataclasses.replace(create_dense_model(3, len(channels)), inputs=channels)


def check_rows(runner, rows):
    """Return the results of check_inputs, and of quantize followed by check_inputs_q if there is one."""
    results = [runner.run_function("check_inputs", rows)]
    if "quantize" in runner.functions:
        results.append(runner.run_function("check_inputs_q", runner.run_function("quantize", rows)))
    return np.hstack(results).T


@pytest.mark.parametrize("format_name", [None, "narrow"])
@pytest.mark.parametrize("target", ["host", "clang", "cortex-m0", "cortex-m4", "rv32", "avr"])
def test_nan_and_untrained_inputs_under_fast_math(target, format_name, tmp_path, monkeypatch):
    model, is_host = create_model(VOLTAGE, COUNTS), target in ("host", "clang")
    if target == "clang":
        run_command("clang", "--version")
        monkeypatch.setenv("CC", "clang")
    elif not is_host:
        require_toolchain(target)
    header, manifest = export_in_format(model, tmp_path, "generic" if is_host else target, format_name)
    # A shared library that is linked with -ffast-math makes this whole process flush subnormals to zero.
    flag = "-ffinite-math-only" if is_host else "-ffast-math"
    runner = open_runner(header, manifest, "host" if is_host else "emulator", [flag])
    assert np.all(check_rows(runner, ROWS) == EXPECTED_COUNTS)
    runner.init()
    expected = model.simulate([[4.3, 2000], [15, -2000]])
    assert runner.step([[np.nan, -np.nan], [np.inf, -np.inf]]) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("high", [100, 40_000, 500_000])
def test_no_number_gets_the_code_of_nan(high, tmp_path):
    channel = Channel("adc", -high, high, 7, high, whole=True)
    header, manifest = export_in_format(create_model(channel), tmp_path)
    runner, scales = HostRunner(header, manifest), manifest.plan.inputs
    numbers = {"quantize": np.linspace(-40, 40, 100_001), "quantize_int": np.arange(-40, 41)}
    for function, values in numbers.items():
        codes = runner.run_function(function, values[:, None])
        assert not runner.run_function("check_inputs_q", codes).any()
        assert np.abs(codes[:, 0] - values * scales[0].gain).max() <= 1.51
        assert codes[len(codes) // 2] == 0
    assert find_invalid_inputs(scales, runner.run_function("quantize", [[np.nan], [2 * high]])).all()


@pytest.mark.parametrize(
    ("stored", "expected"), [([[2e-17, 0.5]], [1, 1, 0, 0, 1, 1]), ("corrupt", [1, 0, 0, 0, 0, 1])]
)
def test_a_model_without_training_ranges(stored, expected, tmp_path):
    model = create_dense_model(3).with_metadata({"input_ranges": stored})
    runner = HostRunner(*export_in_format(model, tmp_path))
    assert np.all(check_rows(runner, [[-1.1], [-0.1], [0], [0.5], [0.6], [1.1]]) == expected)


@pytest.mark.parametrize(
    ("original", "edited"), [("0.1f, 10.0f", "0.1f, 10.00001f"), ("count += qin", "count = qin")]
)
def test_verify_detects_an_edited_check(original, edited, tmp_path):
    header, manifest = export_in_format(create_model(VOLTAGE, COUNTS), tmp_path)
    header.write_text(header.read_text().replace(original, edited))
    (failure,) = verify_header(header, manifest).failures
    assert "check_inputs" in failure


def test_the_header_states_its_period_warmup_units_and_ranges(tmp_path):
    model = create_model(VOLTAGE).with_metadata({"warm_up_rows": 37})
    text = export_in_format(dataclasses.replace(model, sample_period_seconds=0.25), tmp_path)[0].read_text()
    for phrase in (
        "every 0.25 s (4 Hz)",
        "Warm-up: 37 steps",
        r'"V*\u002f", from -5 to 15, trained on 0.1 to 10',
    ):
        assert phrase in text
    export_in_format(model, tmp_path, name="no_clock")
    (tmp_path / "main.c").write_text("""
        #include "net.h"
        #include "no_clock.h"
        #if defined(NO_CLOCK_SAMPLE_PERIOD_SECONDS) || NET_MODEL_ID == NO_CLOCK_MODEL_ID
        #error
        #endif
        int main(void) { return NET_SAMPLE_PERIOD_SECONDS != 0.25f || NET_WARMUP_STEPS != 37; }""")
    run_command("gcc", *STRICT_FLAGS, "main.c", "-o", "main", cwd=tmp_path)
    run_command(tmp_path / "main")


def test_the_warmup_of_an_imported_model_follows_its_time_constant():
    def create_lag(pole):
        return esngen.Model.from_weights(w_in=[[1e-3]], w=[[pole]], w_out=[[0, 1]], linear=True)

    step_count, has_fading_memory = determine_warmup(create_lag(0.9))
    assert has_fading_memory
    assert step_count == pytest.approx(np.log(0.01) / np.log(0.9), rel=0.25)
    assert not determine_warmup(create_lag(1)).has_fading_memory
