"""The behavior of online learning in the exported C."""

import dataclasses
import json
from functools import cache

import numpy as np
import pytest

import esngen
from esngen import Channel, Model
from esngen.common.errors import InputError
from esngen.data.csv_writer import to_csv
from esngen.data.synthetic import generate_roessler
from esngen.online import blob
from esngen.online.replay import replay
from esngen.render.manifest import Manifest
from esngen.verify.host import HostRunner
from tests.support.models import create_dense_model
from tests.support.tools import run_command

PRECISIONS_AND_RULES = [("float", "bpdc"), ("fixed", "bpdc"), ("float", "rls")]
NOISE_STD = 0.02


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def generate_inputs(rows, seed=0):
    return np.repeat(np.random.default_rng(seed).uniform(-1.5, 1.5, rows // 10), 10)[:, None]


@cache
def create_trained_model():
    """A model that equals its plant, with the ranges and validation RMSE that training would store."""
    network, u = create_dense_model(outputs=1, input_range=(-3, 3), leak=0.3), generate_inputs(5000)
    y = network.predict(u)
    scaled = {"w_out": network.w_out / y.std(), "out_bias": (network.out_bias - y.mean()) / y.std()}
    output = Channel.from_samples("y", (y - y.mean()) / y.std(), 8)
    return dataclasses.replace(network, **scaled, outputs=[output], held_back_rmse=[NOISE_STD])


def simulate_measurements(u, gain=1.0, offset=0.0):
    """The plant's outputs plus low-frequency noise, which an online rule tends to overfit."""
    noise = np.convolve(np.random.default_rng(1).normal(size=len(u) + 19), np.ones(20) / 20**0.5, "valid")
    return gain * create_trained_model().predict(u) + offset + NOISE_STD * noise[:, None]


def start_runner(directory, precision, online, model=None, **options):
    header = esngen.export(
        model or create_trained_model(), directory, precision=precision, online=online, **options
    )
    runner = HostRunner(header, Manifest.from_header(header))
    runner.init()
    return runner


def learn_from_equations(model, u, targets, eta, back_propagated=True):
    """Steil's equations 2 to 4, on all readout weights except those on the previous outputs."""
    output_count, d = len(model.outputs), model.output_leak
    w_out, c, x, y = model.w_out.copy(), model.out_bias.copy(), model.x0, model.y0
    previous_errors, result = np.full(output_count, np.nan), []
    for v, t in zip(u, targets, strict=True):
        x = np.tanh(model.w_in @ v + model.w @ x + model.w_fb @ y + model.bias)
        y = (1 - d) * y + d * (w_out @ np.r_[v, x, y] + c)
        phi, e, gamma = np.r_[v, x, 1], y - t, np.zeros(output_count)
        jacobian = back_propagated * ((1 - d) * np.eye(output_count) + d * w_out[:, -output_count:])
        for o in np.flatnonzero(~np.isnan(t)):
            if np.isnan(previous_errors[o]):
                previous_errors[o] = e[o]
            gamma[o] = jacobian[o] @ np.nan_to_num(previous_errors) - e[o]
        delta = eta / d * np.outer(gamma, phi) / (phi @ phi + 0.002)
        w_out[:, :-output_count] += delta[:, :-1]
        c, previous_errors = c + delta[:, -1], e
        result.append(y)
    return np.array(result)


@pytest.mark.parametrize(("precision", "tolerance"), [("float", 1e-4), ("fixed", 0.005)])
@pytest.mark.parametrize("output_leak", [0.2, 1])
def test_bpdc_matches_the_published_equations(precision, tolerance, output_leak, tmp_path):
    w_out = np.hstack([create_dense_model().w_out[:, :-2], [[0.5, 0.3], [-0.2, 0.4]]])
    model = create_dense_model(
        w_out=w_out, w_fb=0.03, output_leak=output_leak, output_range=[(-20, 20), (-30, 30)]
    )
    u = np.repeat(np.random.default_rng(0).uniform(-0.95, 0.95, (300, 1)), 2, axis=0)
    targets = 1.2 * model.predict(u) + 0.5
    targets[3::7], targets[::11, 0] = np.nan, np.nan
    expected, expected_without_term = (
        learn_from_equations(model, u, targets, 0.2, term) for term in (True, False)
    )
    actual = start_runner(tmp_path, precision, "bpdc", model, rate=0.2).learn(u, targets)
    assert compute_rms(actual - expected) < tolerance < compute_rms(expected_without_term - expected) / 4
    assert replay(model, [u], [targets], rate=0.2)[0][0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_roessler_error_is_at_most_the_published_error(precision, tmp_path):
    u, y = (series / 10 for series in generate_roessler(2200))
    scores = []
    for seed in range(3):
        w = np.random.default_rng(seed).uniform(-0.2, 0.2, (21, 23))
        weights = {"w_in": w[:20, :2], "w": w[:20, 2:22], "w_out": w[20, :22]}
        model = Model.from_weights(
            **weights, leak=0.1, output_leak=0.1, input_range=(-3, 3), output_range=(-4, 4)
        )
        runner = start_runner(tmp_path, precision, "bpdc", model, rate=0.2)
        for _ in range(10):
            runner.reset()
            runner.learn(u[:1200], y[:1200])
        scores.append(np.mean((runner.step(u[1200:]) - y[1200:]) ** 2) / y[1200:].var())
    assert np.mean(scores) <= 0.094


def test_rls_without_forgetting_is_least_squares():
    model, u = (
        create_dense_model(3, outputs=1, w_out=[[0, 0, 0, 0]], out_bias=0, output_range=(-9, 9)),
        np.random.default_rng(0).uniform(-1, 1, (300, 1)),
    )
    states = create_dense_model(3, w_out=np.eye(4), out_bias=0).predict(u)
    phi, target = np.c_[states, np.ones(300)], np.sin(3 * u)
    learned = blob.apply_weight_deltas(model, replay(model, [u], [target], "rls", 1e-12)[1])
    expected = np.linalg.solve(phi.T @ phi + np.eye(5) / 16, phi.T @ target)
    assert learned.predict(u) == pytest.approx(phi @ expected, abs=1e-6)


@pytest.mark.parametrize(("precision", "online"), PRECISIONS_AND_RULES)
def test_gain_and_offset_drift_is_learned(precision, online, tmp_path):
    runner, u = start_runner(tmp_path, precision, online), generate_inputs(4000, seed=2)
    y = simulate_measurements(u, gain=1.3, offset=0.4)
    runner.learn(u[:2000], y[:2000])
    assert (
        compute_rms(runner.step(u[2000:]) - y[2000:])
        < compute_rms((create_trained_model().predict(u) - y)[2000:]) / 10
    )


@pytest.mark.parametrize(("precision", "online"), PRECISIONS_AND_RULES)
def test_error_on_a_stationary_plant_does_not_grow_in_a_million_steps(precision, online, tmp_path):
    runner, u = start_runner(tmp_path, precision, online), generate_inputs(1_200_000, seed=3)
    y, has_no_target = simulate_measurements(u), np.arange(len(u)) % 6000 >= 5000
    actual = runner.learn(u, np.where(has_no_target[:, None], np.nan, y))
    assert compute_rms((actual - y)[has_no_target]) < 1.1 * compute_rms(
        (create_trained_model().predict(u) - y)[has_no_target]
    )


@pytest.mark.parametrize(("precision", "online"), PRECISIONS_AND_RULES)
@pytest.mark.parametrize("disturbance", ["nan", "outlier", "zero input", "outlier burst"])
def test_learning_recovers_from_a_disturbance(precision, online, disturbance, tmp_path):
    runner, u = start_runner(tmp_path, precision, online), generate_inputs(8000, seed=4)
    y = simulate_measurements(u)
    inputs, targets = {
        "nan": ([[np.nan]], [[np.nan]]),
        "outlier": ([[0]], [[1e30]]),
        "zero input": (np.zeros((200_000, 1)), simulate_measurements(np.zeros((200_000, 1)))),
        "outlier burst": (u[:20], np.full((20, 1), np.inf)),
    }[disturbance]
    assert np.isfinite(runner.learn(inputs, targets)).all()
    runner.reset()
    runner.learn(u[:6000], y[:6000])
    assert (
        compute_rms(runner.step(u[6000:]) - y[6000:])
        < (6 if disturbance == "outlier burst" else 1.3) * NOISE_STD
    )


@pytest.mark.parametrize(("precision", "online"), PRECISIONS_AND_RULES)
def test_set_rate_changes_the_rate_and_clamps_invalid_values(precision, online, tmp_path):
    esngen.export(create_trained_model(), tmp_path, "net", precision=precision, online=online)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        static net_state s;
        static void track_target(float rate) {
            float in = 0.5f, out = 0, target = 2;
            net_set_rate(&s, rate);
            for (int t = 0; t < 3000; t++) net_step(&s, &in, &out), net_learn(&s, &target);
            printf("%f ", out);
        }
        int main(void) {
            net_init(&s); track_target(0); track_target(12.5f);
            net_reset(&s); track_target(0);
            net_init(&s); track_target(-1);
            printf("%d", (int)sizeof s);
        }""")
    run_command("gcc", "main.c", "-o", "program", cwd=tmp_path)
    *outputs, size = map(float, run_command(tmp_path / "program").split())
    frozen = create_trained_model().predict([0.5] * 3000)[-1, 0]
    assert outputs == pytest.approx([frozen, 2, 2, frozen], abs=0.01)
    assert size <= 192 or precision == "float"


def test_pruned_readout_weights_can_learn(tmp_path):
    model, u = (
        create_dense_model(outputs=1, w_out=np.zeros((1, 11)), output_range=(-4, 4)),
        generate_inputs(5000) / 1.6,
    )
    runner = start_runner(tmp_path, "fixed", "bpdc", model)
    runner.learn(u, u)
    assert compute_rms(runner.step(u) - u) < 0.05


def test_blob_loads_into_another_precision_and_into_a_model(tmp_path, esngen_cli):
    fixed_runner, float_runner, u = (
        start_runner(tmp_path, "fixed", "bpdc"),
        start_runner(tmp_path, "float", "rls"),
        generate_inputs(2000),
    )
    fixed_runner.learn(u, simulate_measurements(u, gain=0.7, offset=-1))
    fixed_runner.reset()
    saved, expected = fixed_runner.save(), fixed_runner.step(u)
    assert float_runner.load(saved)
    assert float_runner.step(u) == pytest.approx(expected, abs=0.01)
    create_trained_model().save(tmp_path / "m.json")
    (tmp_path / "eeprom.bin").write_bytes(saved + b"\xff" * 900)
    esngen_cli("absorb", "m.json", "eeprom.bin", "-o", "new.json")
    assert esngen.load(tmp_path / "new.json").predict(u) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_corrupt_or_mismatched_blob_leaves_the_state_unchanged(precision, tmp_path):
    runner, u = start_runner(tmp_path, precision, "bpdc"), generate_inputs(500)
    runner.learn(u, simulate_measurements(u, offset=1))
    saved, weight_deltas = runner.save(), np.ones((1, 13), dtype=int)
    valid, other_model = (
        blob.encode_blob(create_trained_model(), weight_deltas),
        dataclasses.replace(create_trained_model(), out_bias=[0.5]),
    )
    flipped = [valid[:i] + bytes([valid[i] ^ 1 << i % 8]) + valid[i + 1 :] for i in range(len(valid))]
    for invalid in (*flipped, valid[:-1], b"", blob.encode_blob(other_model, weight_deltas)):
        assert not runner.load(invalid)
        with pytest.raises(InputError):
            blob.decode_blob(create_trained_model(), invalid)
    assert runner.save() == saved
    assert runner.load(valid)


def test_score_reports_errors_with_and_without_learning(tmp_path, esngen_cli):
    u = generate_inputs(7000)
    create_trained_model().save(tmp_path / "m.json")
    (tmp_path / "log.csv").write_text(to_csv(["u", "y"], np.hstack([u, simulate_measurements(u, offset=1)])))
    arguments = ("score", "m.json", "log.csv", "--online", "bpdc", "--learn-on")
    report = json.loads(esngen_cli(*arguments, "100/700", "--json").stdout)
    assert (report["scored"], report["frozen"]["mae"]) == (6000, pytest.approx(1, abs=0.01))
    assert report["mae"] < 0.15
    assert "N/M" in esngen_cli(*arguments, "7/7", status=2).stderr


def test_rls_is_float_only(tmp_path):
    assert (
        "32-bit float"
        in esngen.export(create_trained_model(), tmp_path, target="avr", online="rls").read_text()
    )
    with pytest.raises(InputError, match="rls needs --precision float"):
        esngen.export(create_trained_model(), tmp_path, precision="fixed", online="rls")
