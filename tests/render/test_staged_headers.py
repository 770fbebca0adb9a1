"""Headers with a front end and an initial state: exactness, learning, the self-test and their cost."""

import dataclasses

import numpy as np
import pytest

import esngen
from esngen import Model
from esngen.measure.resources import measure_function
from esngen.model.front_end import FrontEnd
from esngen.online import blob
from esngen.online.replay import replay
from esngen.render.manifest import Manifest
from esngen.render.selftest import render_selftest
from esngen.verify.host import HostRunner, run_header
from esngen.verify.verification import open_runner, verify_header
from tests.render.test_header import CPP11, build_caller_source, compile_for_target
from tests.render.test_packages import run_self_test
from tests.support.headers import assert_bit_exact, export_in_format
from tests.support.models import add_stages, create_dense_model, create_random_staged_model
from tests.support.tools import STRICT_FLAGS, require_toolchain

UBSAN_FLAGS = [*STRICT_FLAGS, "-O1", "-fsanitize=undefined,float-cast-overflow"]
HOST_FORMATS = ["narrow", None, "wide", "narrow at half scale", None]


def create_stable_model(decimation_factor=4, **options):
    model = create_dense_model(units=6, inputs=2, output_range=(-8, 8), **options)
    return add_stages(model, decimation_factor, ((0, 0), (0, 1)))


@pytest.mark.parametrize("seed", range(15))
def test_random_models_on_the_host_under_ubsan(seed, tmp_path, capfd):
    model, format_name = create_random_staged_model(seed), HOST_FORMATS[seed % 5]
    online = [None, "bpdc", "bpdc" if format_name else "rls"][seed % 3]
    if online:  # the rule needs weak readout feedback
        w_out = model.w_out.copy()
        w_out[:, -len(w_out) :] = w_out[:, -len(w_out) :].clip(-0.3, 0.3) * (seed % 2)
        model = dataclasses.replace(model, w_out=w_out, held_back_rmse=np.full(len(w_out), 0.01))
    header, manifest = export_in_format(model, tmp_path, "generic", format_name, online=online)
    assert_bit_exact(HostRunner(header, manifest, UBSAN_FLAGS), Manifest.from_header(header))
    assert "runtime error" not in capfd.readouterr().err
    (tmp_path / "net_selftest.h").write_text(render_selftest(manifest))
    assert run_self_test(tmp_path, "gcc", "-std=c99") == 0


@pytest.mark.parametrize(
    ("target", "format_name", "options"),
    [
        ("cortex-m0", "narrow", {}),
        ("cortex-m0", None, {"optimize": "size"}),
        ("cortex-m4", "narrow", {"online": "bpdc"}),
        ("cortex-m4", "wide", {}),
        ("cortex-m4", None, {}),
        ("rv32", "narrow at half scale", {}),
        ("avr", "narrow", {"online": "bpdc"}),
    ],
)
def test_emulated_cores(target, format_name, options, tmp_path):
    require_toolchain(target)
    header, manifest = export_in_format(create_stable_model(), tmp_path, target, format_name, **options)
    assert_bit_exact(open_runner(header, manifest, "emulator"), manifest, updates=400)
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    compile_for_target(target, source, *CPP11, *STRICT_FLAGS, "-Os")


@pytest.mark.parametrize("precision", ["fixed", "float"])
def test_header_computes_the_documented_stages(precision, tmp_path):
    """The outputs are the mean square of the input, and a unit that keeps half of the first input."""
    model = Model.from_weights(w_in=[[0]], w=[[1]], w_out=np.zeros((2, 2)), linear=True, output_range=(-1, 1))
    model = dataclasses.replace(
        model, front_end=FrontEnd(2, ((0, 0),)), w_in=[[0, 0]], w_out=np.eye(5)[1:3], x0_gain=[[0.5]]
    )
    header = esngen.export(model, tmp_path, "net", precision=precision)
    outputs = run_header(header, [0.8, 0.2, -0.4, 0.6, 0.0, 0.9])
    np.testing.assert_allclose(outputs[:, 0], [0.64, 0.64, 0.1, 0.1, 0.18, 0.18], atol=1e-4)
    np.testing.assert_allclose(outputs[:, 1], 0.4, atol=1e-4)
    assert "#define NET_DECIMATION_FACTOR 2\n" in header.read_text()
    assert verify_header(header, Manifest.from_header(header)).failures == []


@pytest.mark.parametrize("precision", ["fixed", "float"])
def test_learned_weights_absorb_a_change_in_a_product(precision, tmp_path):
    model = create_stable_model()
    plant = dataclasses.replace(model, w_out=model.w_out + 0.8 * np.eye(12)[2])
    inputs = np.repeat(np.random.default_rng(0).uniform(-0.9, 0.9, (6000, 2)), 4, axis=0)[3:]
    targets = plant.simulate(inputs)
    targets[np.arange(len(targets)) % 4 != 2] = np.nan  # none directly follows an advancing step
    header = esngen.export(model, tmp_path, "net", precision=precision, online="bpdc", rate=0.3)
    runner = HostRunner(header, Manifest.from_header(header))
    runner.init()
    outputs = runner.learn(inputs, targets)
    np.testing.assert_allclose(outputs, replay(model, [inputs], [targets], rate=0.3)[0][0], atol=0.05)
    absorbed = blob.apply_weight_deltas(model, blob.decode_blob(model, runner.save()) / 2**blob.DELTA_BITS)
    initial_error, final_error = (np.nanstd(each.simulate(inputs) - targets) for each in (model, absorbed))
    assert final_error < initial_error / 10


def test_cost_reports_the_mean_and_the_worst_call(tmp_path):
    require_toolchain("cortex-m0")
    cycles = {}
    for factor in (1, 256):
        model = add_stages(create_dense_model(20), factor, has_initial_gain=False)
        header, manifest = export_in_format(model, tmp_path, "cortex-m0")
        cycles[factor] = measure_function(header, manifest, "step_q", ["-O2"]).cycles
    assert cycles[256].maximum > cycles[1].maximum
    assert cycles[1].mean / 256 < cycles[256].mean < cycles[1].mean / 10
