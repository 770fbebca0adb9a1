"""The default regression trainer, on generated plants whose true response is known."""

import os
import signal
import subprocess
import sys
import tracemalloc
from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pytest
from joblib import parallel_config
from scipy.signal import lfilter

import esngen
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.data.selection import load_training
from esngen.pipeline.quantization_evaluator import PlanEvaluator
from esngen.train import compute_budget
from esngen.train.config import TrainingConfig
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.reservoirs import draw_reservoir
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.optimizers import levenberg_marquardt
from esngen.train.optimizers.ridge import fit_readout
from esngen.train.regression.trainer import train_regressor


def generate_resonant_plant(row_count, seed):
    """A tanh followed by a lightly damped resonance, which a random reservoir of ten units cannot fit."""
    u = np.random.default_rng(seed).normal(size=row_count)
    return u, lfilter([0, 0.1], [1, -1.85, 0.97], np.tanh(u))


def compute_relative_error(model, u, y):
    return np.std((model.predict(u).ravel() - y)[100:]) / np.std(y)


@pytest.fixture(scope="module")
def noisy_log():
    u, y = generate_resonant_plant(500, 0)
    return u, y + 0.02 * y.std() * np.random.default_rng(1).normal(size=len(y))


@pytest.fixture(scope="module")
def unseen_log():
    return generate_resonant_plant(2000, 2)


@pytest.fixture(scope="module")
def small_model(noisy_log):
    return esngen.fit(*noisy_log, units=4, effort="low", jobs=1)


def test_fine_tuning_fits_a_resonance_that_the_esn_baseline_does_not(noisy_log, unseen_log, small_model):
    baseline = esngen.fit(*noisy_log, refine="none", effort="low")
    assert compute_relative_error(small_model, *unseen_log) < 0.05
    assert compute_relative_error(baseline, *unseen_log) > 0.3


def test_validation_rmse_is_close_to_the_test_rmse(noisy_log, unseen_log, small_model):
    u, y = unseen_log
    expected = np.hypot(compute_relative_error(small_model, u, y) * y.std(), 0.02 * noisy_log[1].std())
    assert 0.5 < small_model.held_back_rmse[0] / expected < 2


def test_pruning_gives_exact_zeros(small_model):
    assert np.count_nonzero(small_model.w) < 0.8 * small_model.w.size


def test_outputs_do_not_depend_on_the_initial_state_after_the_settling_time(small_model):
    u, y = generate_resonant_plant(2000, 3)
    difference = small_model.predict(u[1000:]) - small_model.predict(u)[1000:]
    assert small_model.training["forgets_its_start"]
    assert np.abs(difference[2 * small_model.training["warm_up_rows"] :]).max() < 0.05 * y.std()


@pytest.mark.parametrize(("first_output", "is_steady_state"), [(0.08, True), (0.4, False)])
def test_initial_state_is_the_mean_state_only_for_a_steady_state_start(first_output, is_steady_state):
    """The output's standard deviation is 0.1, so 0.08 is within its normal range and 0.4 is not."""
    u = np.random.default_rng(0).normal(scale=0.44, size=4000)
    y = lfilter([0, 0.1], [1, -0.9], u, zi=[first_output])[0]
    model = esngen.fit(u, y, units=2, effort="low")
    assert model.predict(u)[0, 0] == pytest.approx(y.mean() if is_steady_state else first_output, abs=0.03)


def test_one_and_two_jobs_give_identical_files(noisy_log, small_model, tmp_path):
    contents = []
    for name, model in (("one", small_model), ("two", esngen.fit(*noisy_log, units=4, effort="low", jobs=2))):
        header = esngen.export(model, tmp_path / name, "net", precision="fixed")
        model.save(tmp_path / name / "net.json")
        contents.append([header.read_bytes(), header.with_suffix(".json").read_bytes()])
    assert contents[0] == contents[1]


def test_dask_workers_run_the_fits_and_give_the_same_model(noisy_log, small_model):
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options) as client, parallel_config(backend="dask"):
        model = esngen.fit(*noisy_log, units=4, effort="low")
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(task_counts.values()) > 0
    assert np.array_equal(model.predict(noisy_log[0]), small_model.predict(noisy_log[0]))


def test_missing_targets_are_simulated_but_excluded_from_the_loss(unseen_log):
    u, y = generate_resonant_plant(1500, 0)
    y[np.random.default_rng(0).random(len(y)) < 0.5] = np.nan
    y[600:800] = np.nan
    assert compute_relative_error(esngen.fit(u, y, units=4, effort="low"), *unseen_log) < 0.05


def test_a_missing_input_is_forward_filled_and_counted(tmp_path):
    (tmp_path / "log.csv").write_text("u,y\n1,5\n,6\n3,\n4,8\n")
    data, _ = load_training([tmp_path / "log.csv"], inputs="u", targets="y", sequence=None)
    assert (data.inputs[0].ravel().tolist(), data.imputed_count) == ([1, 1, 3, 4], 1)
    assert np.isnan(data.targets[0].ravel()).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("inputs", "targets", "cause"),
    [
        ("noise", "other noise", "looks like noise"),
        ("constant", "other noise", "every input"),
        ("noise", "constant", "target is constant"),
    ],
)
def test_mean_baseline_warning_names_the_cause(inputs, targets, cause):
    noise, other_noise = np.random.default_rng(0).normal(size=(2, 400))
    columns = {"noise": noise, "other noise": other_noise, "constant": np.full(400, 7.0)}
    with pytest.warns(UserWarning, match=f"no better than its mean.*{cause}"):
        model = esngen.fit(columns[inputs], columns[targets], units=3, effort="low")
    assert np.abs(model.predict(noise) - columns[targets].mean()).max() < 1


@pytest.mark.parametrize(
    ("interrupted_stage", "max_error"),
    [("multi-start search", 1.1), ("fine-tuning", 0.3), ("distilling", 0.3)],
)
def test_an_interruption_returns_the_best_model_so_far(interrupted_stage, max_error, noisy_log, unseen_log):
    def raise_at_stage(stage, _completed_fraction):
        if stage == interrupted_stage:
            raise KeyboardInterrupt

    data, config = Recordings.from_arrays(*noisy_log), TrainingConfig(units=4, effort="low")
    result = train_regressor(data, config, evaluator=PlanEvaluator(), progress=raise_at_stage)
    assert result.interrupted
    assert compute_relative_error(result.model, *unseen_log) < max_error


def test_sigint_saves_a_model(noisy_log, tmp_path):
    np.savetxt(tmp_path / "log.csv", np.transpose(noisy_log), delimiter=",", header="u,y", comments="")
    command = [sys.executable, "-m", "esngen", "train", "log.csv", "--targets", "y", "-o", "net.json"]
    with subprocess.Popen(
        [*command, "--effort", "high"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    ) as process:
        next(line for line in process.stderr if "multi-start search" in line)
        os.kill(process.pid, signal.SIGINT)
        stderr = process.stderr.read()
    assert (process.returncode, "best model so far was saved" in stderr) == (130, True), stderr
    assert "Traceback" not in stderr
    assert np.isfinite(esngen.load(tmp_path / "net.json").predict(noisy_log[0])).all()


@pytest.mark.parametrize("unit_count", [1, 2, 10])
def test_no_seed_gives_a_degenerate_reservoir(unit_count):
    u = np.random.default_rng(0).normal(size=300)
    batch = standardize_dataset(Recordings.from_arrays(u, lfilter([0.5, 0.5], [1, -0.5], u)), None).batch
    template = TrainableNetwork.create_zero_network(
        ParameterLayout(1, unit_count, 1), quadratic=True, feedback=False
    )
    for seed in range(100):
        network = fit_readout(draw_reservoir(template, np.random.default_rng(seed), len(batch)), batch, 1e-2)
        states = compute_trace(network, batch).signals[:, network.layout.x]
        assert np.abs(network.theta).max() < 1e3
        assert states.std(axis=0).max() > 1e-3
        assert evaluate_mse(network, batch) < 0.9


def test_normal_equations_do_not_store_the_full_jacobian():
    batch = standardize_dataset(Recordings.from_arrays(*generate_resonant_plant(40_000, 0)), None).batch
    template = TrainableNetwork.create_zero_network(ParameterLayout(1, 10, 1), quadratic=True, feedback=False)
    network = draw_reservoir(template, np.random.default_rng(0), 300)
    trace = compute_trace(network, batch)
    levenberg_marquardt.compute_normal_equations(network, batch, trace, batch.targets)  # compiles the loops
    tracemalloc.start()
    levenberg_marquardt.compute_normal_equations(network, batch, trace, batch.targets)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.1 * len(batch) * network.trainable_count * 4


def test_effort_scales_the_iteration_count_of_a_fit(noisy_log, monkeypatch):
    """The budget is reduced for speed, but still covers the minimum iteration counts at low effort.

    Only the network's fits are counted: a linear fit stops at convergence, whatever the effort.
    """
    monkeypatch.setattr(compute_budget, "_TUNING", replace(HYPERPARAMETERS.budget, work_knots=(2e6,) * 4))
    compute_normal_equations, iteration_counts = levenberg_marquardt.compute_normal_equations, Counter()

    def count_iteration(network, *arguments):
        iteration_counts[effort] += bool(network.trainable_views.log_leak.any())
        return compute_normal_equations(network, *arguments)

    monkeypatch.setattr(levenberg_marquardt, "compute_normal_equations", count_iteration)
    for effort in ("low", "normal", "high"):
        esngen.fit(*noisy_log, units=4, effort=effort, jobs=1)
    assert 0 < 3 * iteration_counts["low"] < iteration_counts["normal"] < iteration_counts["high"] / 3


def test_metadata_has_every_option_except_jobs_and_input_ranges():
    option_names = [
        field.name for field in fields(TrainingConfig) if field.name not in ("jobs", "input_ranges")
    ]
    config = TrainingConfig(units=3, washout=4, seed=5, method="bpdc", epochs=6, rate=0.5, output_leak=0.25)
    assert config.to_metadata() == {name: getattr(config, name) for name in option_names}


def test_unit_limit_error_names_the_limit(noisy_log):
    with pytest.raises(InputError, match="at most 40 units"):
        esngen.fit(*noisy_log, units=41)
