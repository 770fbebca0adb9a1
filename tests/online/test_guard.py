"""Invalid inputs and stuck signals do not damage what the exported C has learned."""

import dataclasses
import json
from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

import esngen
from esngen import Channel, Model
from esngen.common.errors import InputError
from esngen.data.csv_writer import to_csv
from esngen.online import blob
from esngen.online.parameters import build_online_parameters
from esngen.online.replay import replay
from esngen.render.manifest import Manifest, get_manifest_path
from esngen.verify.host import HostRunner
from tests.online.test_learning import PRECISIONS_AND_RULES, compute_rms
from tests.support.models import create_dense_model
from tests.support.tools import run_command

NOISE_STD, POLE = 0.02, 0.8
LEARNING_ROW_COUNT, TEST_ROW_COUNT = 4000, 2000


def generate_steps(row_count, seed, hold_time=8):
    return np.repeat(
        np.random.default_rng(seed).uniform(-1, 1, (row_count // hold_time, 2)), hold_time, axis=0
    )


def simulate_plant(u, gain=1.0, offset=0.0):
    """A first-order lag of both inputs, with measurement noise."""
    y = gain * lfilter([1 - POLE], [1, -POLE], u @ [2, 1]) + offset
    return (y + np.random.default_rng(1).normal(0, NOISE_STD, len(y)))[:, None]


@cache
def create_model():
    """The plant without drift: one linear unit for each input."""
    weights = {"w_in": np.eye(2) / 2, "w": np.zeros((2, 2)), "w_out": [0, 0, 4, 2]}
    model = Model.from_weights(**weights, leak=1 - POLE, linear=True, input_range=(-2, 2))
    return dataclasses.replace(model, outputs=[Channel("y", -20, 20)], held_back_rmse=[NOISE_STD])


@pytest.fixture(scope="module", params=PRECISIONS_AND_RULES, ids="-".join)
def header(request, tmp_path_factory):
    precision, online = request.param
    return esngen.export(
        create_model(), tmp_path_factory.mktemp("out"), "net", precision=precision, online=online
    )


@pytest.fixture(scope="module")
def compiled_runner(header):
    return HostRunner(header, Manifest.from_header(header))


@pytest.fixture
def runner(compiled_runner):
    """A header that has learned a drift in gain and offset."""
    u = generate_steps(LEARNING_ROW_COUNT, seed=0)
    compiled_runner.init()
    compiled_runner.learn(u, simulate_plant(u, 1.2, 0.3))
    return compiled_runner


def measure_error(runner, gain=1.2, offset=0.3):
    u = generate_steps(TEST_ROW_COUNT, seed=9)
    return compute_rms((runner.step(u) - simulate_plant(u, gain, offset))[100:])


@pytest.mark.parametrize("value", [np.nan, 2.5, -np.inf])
def test_invalid_input_and_its_settling_time_give_no_update(runner, value):
    u, saved = generate_steps(400, seed=2), runner.save()
    targets = simulate_plant(u, offset=5)
    u[:-10, 1] = value
    runner.learn(u, targets)
    assert runner.save() == saved
    runner.learn(generate_steps(400, seed=2), targets)
    assert runner.save() != saved


@pytest.mark.parametrize("row_count", [304, 40_000])
@pytest.mark.parametrize(
    "fault",
    ["both inputs", "one input", "noisy input", "target", "noisy target", "all signals", "no excitation"],
)
def test_stuck_signal_keeps_what_was_learned(runner, fault, row_count):
    u = generate_steps(row_count, seed=3, hold_time=row_count if fault == "no excitation" else 8)
    y, noise = simulate_plant(u, 1.2, 0.3), np.random.default_rng(4).normal(0, 0.02, row_count)
    if fault in ("both inputs", "all signals"):
        u[:] = 0.9
    if fault in ("one input", "noisy input"):
        u[:, 0] = -0.9 + noise * (fault == "noisy input")
    if fault in ("target", "noisy target", "all signals"):
        y[:, 0] = -2 + noise * (fault == "noisy target")
    runner.learn(u, y)
    saved = runner.save()
    assert measure_error(runner) < 2 * NOISE_STD
    runner.init()
    assert runner.load(saved)
    assert measure_error(runner) < 2 * NOISE_STD


def test_drift_at_a_constant_input_is_tracked(runner):
    u = np.full((6000, 2), 0.5)
    y = simulate_plant(u, 1.2, 0.3) + np.linspace(0, 1, len(u))[:, None]
    runner.learn(u, y)
    assert runner.step(u[:50])[-1, 0] == pytest.approx(1.2 * 1.5 + 0.3 + 1, abs=0.1)


def test_drift_is_learned_from_operating_points_that_last_long(runner):
    u = generate_steps(30_000, seed=5, hold_time=1000)
    runner.learn(u, simulate_plant(u, 0.8, -0.3))
    assert measure_error(runner, 0.8, -0.3) < 0.15  # 0.8 without learning


def test_loaded_weights_survive_a_stuck_input(runner):
    saved, u = runner.save(), generate_steps(1000, seed=6)
    runner.init()
    assert runner.load(saved)
    runner.learn(np.full_like(u, 0.1), simulate_plant(u, 1.2, 0.3))
    assert measure_error(runner) < 2 * NOISE_STD


def test_nan_is_recognized_under_fast_math(header, tmp_path):
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "net.h"
        /* Returns whether the weights changed. */
        static int learn(float input, float target, float rate) {
            net_state s;
            uint8_t before[NET_BLOB_BYTES], after[NET_BLOB_BYTES];
            float in[2] = {0.3f, input}, out;
            net_init(&s);
            net_set_rate(&s, rate);
            net_save(&s, before);
            net_learn(&s, &target); /* there is no step to learn from yet */
            for (int t = 0; t < 5; t++) net_step(&s, in, &out), net_learn(&s, &target);
            net_save(&s, after);
            return memcmp(before, after, sizeof before) != 0;
        }
        int main(int argc, char **argv) {
            const float nan = strtof(argv[argc - 1], 0);
            printf("%d%d%d%d", learn(0.5f, 9, 0.1f), learn(nan, 9, 0.1f),
                   learn(0.5f, nan, 0.1f), learn(0.5f, 9, nan));
        }""")
    run_command("gcc", "-O2", "-ffast-math", f"-I{header.parent}", "main.c", "-o", "program", cwd=tmp_path)
    assert run_command(tmp_path / "program", "nan") == "1000"


def test_input_that_was_constant_in_training_is_not_stuck():
    model, u = create_model(), generate_steps(LEARNING_ROW_COUNT, seed=0) * [1, 0]
    constant_input = dataclasses.replace(model.inputs[1], training_range=(0.0, 0.0))
    model, y = (
        dataclasses.replace(model, inputs=[model.inputs[0], constant_input]),
        simulate_plant(u, 1.2, 0.3),
    )
    learned = blob.apply_weight_deltas(model, replay(model, [u], [y])[1])
    assert compute_rms(learned.predict(u) - y) < 2 * NOISE_STD


@pytest.mark.parametrize("rule", ["bpdc", "rls"])
@pytest.mark.parametrize("recurrence", ["output leak", "readout feedback"])
def test_recurrent_output_is_stable_with_sparse_targets(rule, recurrence):
    leak, u = 0.01, generate_steps(200_000, seed=7, hold_time=200)
    w_out, output_leak = [2, 1, 0, 0, 0], leak
    if recurrence == "readout feedback":
        w_out, output_leak = [2 * leak, leak, 0, 0, 1 - leak], 1
    model = dataclasses.replace(create_model(), w_out=[w_out], output_leak=output_leak)
    y = model.predict(u) + 0.3
    targets = np.where(np.arange(len(u))[:, None] % 300 == 0, y, np.nan)
    assert compute_rms((replay(model, [u], [targets], rule)[0][0] - y)[-50_000:]) < 0.1


@pytest.mark.parametrize("online", ["bpdc", "rls"])
def test_learning_with_feedback_to_the_units_is_refused(online, tmp_path, esngen_cli):
    model, u = create_dense_model(outputs=1, w_fb=0.1), generate_steps(200, seed=0)[:, :1]
    with pytest.raises(InputError, match="train it without --feedback"):
        esngen.export(model, tmp_path / "out", online=online)
    with pytest.raises(InputError, match="train it without --feedback"):
        esngen.export(
            dataclasses.replace(model, held_back_rmse=[0.1]), tmp_path / "out", online=online, rate=0.01
        )
    assert not (tmp_path / "out").exists()
    model.save(tmp_path / "m.json")
    (tmp_path / "log.csv").write_text(to_csv(["u", "y"], np.hstack([u, model.predict(u)])))
    assert "--feedback" in esngen_cli("score", "m.json", "log.csv", "--online", online, status=2).stderr


@pytest.mark.filterwarnings("error")
def test_denormal_output_leak_is_refused():
    with pytest.raises(InputError, match="output leak of at least"):
        build_online_parameters(create_dense_model(output_leak=5e-324), "bpdc")


def test_float_manifest_stores_its_guard(tmp_path):
    header = esngen.export(create_model(), tmp_path, precision="float", online="bpdc")
    document = json.loads(get_manifest_path(header).read_text())
    for max_holdoff in (77, 0):
        document["learning_guard"]["max_holdoff"] = max_holdoff
        get_manifest_path(header).write_text(json.dumps(document))
        if max_holdoff:
            assert Manifest.from_header(header).learning_guard.max_holdoff == max_holdoff
    with pytest.raises(InputError, match="'max_holdoff' must be an integer"):
        Manifest.from_header(header)
