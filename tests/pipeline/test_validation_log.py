"""`--validation`, the refusal of a model that is no better than the mean, and `--observer`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.common.errors import InputError
from tests.cli.support import invoke_command

FAST_OPTIONS = {"units": 2, "refine": "none", "effort": "low", "jobs": 1}


def generate_log(seed, noise_std):
    rng = np.random.default_rng(seed)
    drive = rng.uniform(-1, 1, 300)
    level = np.convolve(drive, [0.5, 0.25, 0.25])[:300] + noise_std * rng.normal(size=300)
    labels = np.where(drive > -0.3, "high", "low")
    return pd.DataFrame({"drive [V]": drive, "level": level, "noise": rng.normal(size=300), "label": labels})


TRAINING_LOG, VALIDATION_LOG = generate_log(0, 0.01), generate_log(1, 0.1)


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAINING_LOG.to_csv("train.csv", index=False)
    VALIDATION_LOG.to_csv("valid.csv", index=False)


def run_train(flags, status=0):
    fast_flags = [f"--{name}={value}" for name, value in FAST_OPTIONS.items()]
    return invoke_command(
        "train", "train.csv", "--inputs=1", *flags.split(), *fast_flags, "-o", "m.json", status=status
    )


def compute_rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_the_log_grades_the_model_under_its_terms_and_selects_nothing():
    run_train("--targets level")
    expected_outputs = esngen.load("m.json").predict(VALIDATION_LOG)[:, 0]
    targets = VALIDATION_LOG["level"]
    pd.DataFrame({"level": targets, "drive [mV]": 1000 * VALIDATION_LOG["drive [V]"]}).to_csv(
        "valid.csv", index=False
    )
    output = run_train("--targets level --validation valid.csv").stdout
    model, rmse = esngen.load("m.json"), compute_rmse(expected_outputs - targets)
    assert np.array_equal(model.predict(VALIDATION_LOG)[:, 0], expected_outputs)
    assert model.held_back_rmse == pytest.approx([rmse])
    stored = model.training["held_back"]
    assert stored["mean"] == pytest.approx([compute_rmse(targets - TRAINING_LOG["level"].mean())])
    assert stored["fixed"] == pytest.approx([rmse], rel=0.02)
    ((low, high),) = model.training["held_back_interval"]
    assert 0.7 * rmse < low < rmse < high < 1.4 * rmse
    (chosen_row,) = (line for line in output.splitlines() if "chosen" in line)
    assert f"{rmse:.6g}" in chosen_row
    assert "separate log" in output and f"{low:.3g} to {high:.3g}" in output


def test_a_forecaster_is_graded_on_shifted_targets():
    series = np.sin(np.arange(500) / 4)
    model = esngen.fit(series[:300], forecast=2, washout=10, validation=(series[300:], None), **FAST_OPTIONS)
    errors = model.predict(series[300:])[10:-2, 0] - series[312:]
    assert model.held_back_rmse == pytest.approx([compute_rmse(errors)])


def test_a_classifier_is_graded_against_the_majority_class_of_training():
    document = json.loads(run_train("--label label --validation valid.csv --json").stdout)
    labels, accuracies = VALIDATION_LOG["label"], document["held_back_accuracy"]
    assert accuracies["commonest"] == np.mean(labels == "high")
    assert accuracies["plain"] == np.mean(esngen.load("m.json").classify(VALIDATION_LOG) == labels)

    VALIDATION_LOG.assign(label=labels.map({"high": "low", "low": "high"})).to_csv("valid.csv", index=False)
    assert "majority class" in run_train("--label label --validation valid.csv").stderr


@pytest.mark.parametrize(
    ("flags", "log", "message"),
    [
        ("--targets level", VALIDATION_LOG.drop(columns="level"), "no column 'level'"),
        ("--targets level --washout 300", VALIDATION_LOG, "no row with a target"),
        ("--label label", VALIDATION_LOG.assign(label="other"), "not one of the model's classes"),
    ],
)
def test_an_invalid_log_is_rejected_before_training(flags, log, message, monkeypatch):
    monkeypatch.setattr("esngen.cli.commands.train.run_training", None)
    log.to_csv("valid.csv", index=False)
    with pytest.raises(InputError, match=f"in the validation data: .*{message}"):
        run_train(f"{flags} --validation valid.csv")


@pytest.mark.parametrize(
    "validation", [np.ones(9), (np.ones(9), np.ones(8)), (np.ones(9), None), (np.ones(9), np.ones((9, 2)))]
)
def test_invalid_validation_arrays_are_rejected(validation):
    with pytest.raises(InputError, match="validation"):
        esngen.fit(np.arange(50.0), np.arange(50.0), validation=validation)


def test_a_model_no_better_than_the_mean_needs_force():
    result = run_train("--targets noise --json", status=1)
    assert json.loads(result.stdout)["model"] is None and not Path("m.json").exists()
    assert "'noise'" in result.stderr.splitlines()[-1] and "--force" in result.stderr
    run_train("--targets noise --force")
    assert esngen.load("m.json").output_names == ["noise"]


def test_one_predictable_output_is_enough():
    assert "no better than" in run_train("--targets level,noise").stderr


def test_fit_warns_of_a_poor_validation_result():
    u, y = TRAINING_LOG["drive [V]"], TRAINING_LOG["level"]
    with pytest.warns(UserWarning, match="on the validation data, the RMSE of 'level'"):
        esngen.fit(u, y, validation=(u, -y), **FAST_OPTIONS)


def test_an_observer_is_added_to_a_regression_only():
    assert "correct_state" in run_train("--targets level --observer").stdout
    assert esngen.load("m.json").observer is not None
    for flags in ("--label label", "--targets level --forecast 1"):
        with pytest.raises(InputError, match="only to regression"):
            run_train(f"{flags} --observer")
