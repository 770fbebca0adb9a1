"""Headers with an observer: exactness, the calling contract, prediction from a copied state, and cost."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.measure.resources import measure_resources
from esngen.model.observer import Observer, subsample_measurements
from esngen.render.identity import compute_model_id
from esngen.render.manifest import Manifest, get_manifest_path
from esngen.verify.host import HostRunner
from esngen.verify.verification import open_runner, verify_header
from tests.render.test_header import CPP11, build_caller_source, compile_for_target
from tests.render.test_staged_headers import HOST_FORMATS, UBSAN_FLAGS, create_stable_model
from tests.support.headers import assert_bit_exact, export_in_format
from tests.support.models import (
    add_random_observer,
    create_dense_model,
    create_random_model,
    create_random_staged_model,
)
from tests.support.tools import STRICT_FLAGS, require_toolchain, run_command

DOCS_PAGE = Path(__file__).parents[2] / "docs" / "observer.md"


def create_observed_model(model=None):
    """Return a model whose observer is stable: small random gains, plus half of the error as an offset."""
    model = add_random_observer(model or create_stable_model(leak=0.3), scale=0.02)
    gains = model.observer.gains.copy()
    gains[..., -4:] += 0.5 * np.tile(np.eye(2), 2)
    return dataclasses.replace(model, observer=Observer(gains, [2, 5]))


def run_program(directory, source):
    (directory / "main.c").write_text(source)
    run_command("gcc", "-std=c99", *STRICT_FLAGS, directory / "main.c", "-o", directory / "main")
    return np.array(run_command(directory / "main").split(), dtype=float)


@pytest.mark.parametrize("seed", range(10))
def test_random_models_on_the_host_under_ubsan(seed, tmp_path, capfd):
    model = create_random_staged_model(seed) if seed % 2 else create_random_model(seed, (1, 3, 8, 13))
    model = add_random_observer(model, seed, scale=[0.2, 1e4, 1e-6][seed % 3])
    header, manifest = export_in_format(model, tmp_path, "generic", HOST_FORMATS[seed % 5])
    assert_bit_exact(HostRunner(header, manifest, UBSAN_FLAGS), Manifest.from_header(header))
    assert "runtime error" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("target", "format_name", "options"),
    [
        ("cortex-m0", "narrow", {"optimize": "size"}),
        ("cortex-m4", "wide", {}),
        ("cortex-m4", None, {}),
        ("rv32", "narrow at half scale", {}),
        ("avr", "narrow", {}),
    ],
)
def test_emulated_cores(target, format_name, options, tmp_path):
    require_toolchain(target)
    model = add_random_observer(create_stable_model(2, leak=0.5, w_fb=0.02), scale=1)
    header, manifest = export_in_format(model, tmp_path, target, format_name, **options)
    assert_bit_exact(open_runner(header, manifest, "emulator"), manifest, updates=400)
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    compile_for_target(target, source, *CPP11, *STRICT_FLAGS, "-Os")


@pytest.mark.parametrize("format_name", ["narrow", "narrow at half scale", "wide", None])
def test_header_follows_the_model(format_name, tmp_path):
    model = create_observed_model(create_stable_model(leak=0.3, output_leak=0.5))
    scaled_outputs = [
        dataclasses.replace(channel, low=100 - 8 * scale, high=100 + 8 * scale, offset=100, scale=scale)
        for channel, scale in zip(model.outputs, (1, 30), strict=True)
    ]
    model = dataclasses.replace(model, outputs=scaled_outputs)
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (300, 2))
    measured = model.simulate(inputs) + [1, 30] * rng.normal(size=(300, 2))
    measured[rng.random((300, 2)) < 0.7] = np.nan
    runner = HostRunner(*export_in_format(model, tmp_path, "generic", format_name))
    runner.init()
    outputs = runner.run_function("correct_state", np.hstack([inputs, measured]))
    assert np.abs((outputs - model.simulate(inputs, measured)) / [1, 30]).max() < 0.004
    assert np.abs((outputs - model.simulate(inputs)) / [1, 30]).max() > 0.5


@pytest.mark.parametrize("precision", ["fixed", "float"])
def test_early_and_repeated_measurements_are_ignored(precision, tmp_path):
    model = create_observed_model()
    esngen.export(model, tmp_path, "net", precision=precision)
    source = """
        #include <math.h>
        #include <stdio.h>
        #include "net.h"
        int main(void)
        {
            const float in[2] = {0.5f, -0.25f}, first[2] = {1, NAN}, second[2] = {5, 2};
            float out[2];
            net_state s;
            net_init(&s);
            net_correct_state(&s, second);
            net_step(&s, in, out);
            net_correct_state(&s, first);
            net_correct_state(&s, second);
            net_step(&s, in, out);
            printf("%f %f", (double)out[0], (double)out[1]);
            return 0;
        }
    """
    expected = model.simulate([[0.5, -0.25]] * 2, [[1, 2], [np.nan, np.nan]])[1]
    np.testing.assert_allclose(run_program(tmp_path, source), expected, atol=2e-3)


def test_documented_prediction_leaves_the_state_unchanged(tmp_path):
    model = create_observed_model()
    esngen.export(model, tmp_path, "motor", precision="fixed")
    (function,) = [
        code for code in re.findall(r"```c\n(.*?)```", DOCS_PAGE.read_text(), re.S) if "peak" in code
    ]
    source = f"""
        #include <stdio.h>
        #include "motor.h"
        {function}
        int main(void)
        {{
            const float in[2] = {{0.5f, -0.25f}}, planned[2] = {{-0.5f, 0.75f}}, measured[2] = {{1, 2}};
            float out[2];
            motor_state s;
            motor_init(&s);
            motor_step(&s, in, out);
            motor_correct_state(&s, measured);
            printf("%f ", (double)predict_peak(&s, planned, 40));
            motor_step(&s, in, out);
            printf("%f", (double)out[0]);
            return 0;
        }}
    """
    measured = subsample_measurements(np.tile([1.0, 2.0], (41, 1)), 41)
    planned_outputs = model.simulate([[0.5, -0.25]] + [[-0.5, 0.75]] * 40, measured)[1:, 0]
    expected = [planned_outputs.max(), model.simulate([[0.5, -0.25]] * 41, measured)[1, 0]]
    np.testing.assert_allclose(run_program(tmp_path, source), expected, atol=2e-3)


def test_verify_detects_an_edited_schedule(tmp_path):
    header = esngen.export(create_observed_model(), tmp_path, "net", precision="fixed")
    manifest = Manifest.from_header(header)
    assert verify_header(header, manifest).failures == []
    header.write_text(header.read_text().replace("(age > 63)", "(age > 62)"))
    failures = verify_header(header, manifest).failures
    assert len(failures) == 2 and all("correct_state" in failure for failure in failures)


@pytest.mark.parametrize(("key", "value"), [("shift", 31), ("shift", -31), ("disturbance_shift", 9)])
def test_stored_plan_is_checked(key, value, tmp_path):
    header = esngen.export(create_observed_model(), tmp_path, "net", precision="fixed")
    document = json.loads(get_manifest_path(header).read_text())
    document["plan"]["observer"][key][0] = value
    get_manifest_path(header).write_text(json.dumps(document))
    with pytest.raises(InputError, match="shift"):
        Manifest.from_header(header)


def test_online_learning_is_refused(tmp_path):
    with pytest.raises(InputError, match="observer cannot learn online"):
        esngen.export(create_observed_model(), tmp_path, online="bpdc")
    assert not list(tmp_path.iterdir())


def test_model_id_depends_on_the_gains():
    model = create_dense_model()
    models = [model, add_random_observer(model, 0), add_random_observer(model, 1)]
    assert len(set(map(compute_model_id, models))) == 3


def test_cost_reports_the_correction(tmp_path):
    require_toolchain("cortex-m0")
    header = esngen.export(create_observed_model(), tmp_path, "net", target="cortex-m0")
    functions = measure_resources(header).functions
    assert list(functions) == ["step_q", "step", "correct_state_q", "correct_state"]
    gain_bytes = 2 * 7 * 2 * (6 + 3 * 2)
    assert functions["correct_state_q"].flash_bytes > functions["step_q"].flash_bytes + gain_bytes
    assert functions["correct_state_q"].cycles.mean > 2 * 12 * 10  # 2 outputs correct 12 values each
