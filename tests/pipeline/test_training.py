"""The command line, the Python API and the estimators share one training entry point."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import esngen
from tests.cli.support import invoke_command
from tests.support.models import create_dense_model, rename_inputs

# Multiples of 1/64 are the same in the CSV file and in memory.
DRIVE = np.random.default_rng(0).integers(-64, 64, 300) / 64
LEVEL = np.convolve(DRIVE, [0.5, 0.25, 0.25])[:300]
LOG = pd.DataFrame({"drive": DRIVE, "level": LEVEL, "label": np.where(LEVEL > 0, "high", "low")})
INPUTS, TARGETS = LOG[["drive"]], LOG[["level"]]
FAST_OPTIONS = {"units": 3, "effort": "low", "jobs": 1}


@pytest.fixture
def train_by_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)

    def train_model(flags):
        fast_flags = [f"--{name}={value}" for name, value in FAST_OPTIONS.items()]
        invoke_command("train", "log.csv", *flags.split(), *fast_flags, "-o", "m.json")
        return esngen.load("m.json")

    return train_model


@pytest.mark.parametrize(
    ("task", "flags", "arguments"),
    [
        ("regression", "--inputs drive --targets level", {"u": INPUTS, "y": TARGETS}),
        (
            "regression",
            "--inputs drive --targets level --forecast 0",
            {"u": INPUTS, "y": TARGETS, "forecast": 0},
        ),
        ("forecast", "--targets level --forecast 1", {"u": TARGETS, "forecast": 1}),
        ("classification", "--inputs drive --label label", {"u": INPUTS, "labels": LOG["label"].to_numpy()}),
    ],
)
def test_train_and_fit_give_the_same_model(task, flags, arguments, train_by_command):
    model = train_by_command(flags)
    assert model.task == task
    assert "held_back" in model.training
    assert esngen.fit(**arguments, **FAST_OPTIONS).to_dict() == model.to_dict()


def test_train_and_refine_give_the_same_model(train_by_command):
    start_model = replace(rename_inputs(create_dense_model(3, 1, 1), ["drive"]), horizon=1)
    start_model.save("start.json")
    model = train_by_command("--targets level --start start.json")
    assert model.horizon == 1
    assert esngen.refine(start_model, INPUTS, TARGETS, **FAST_OPTIONS).to_dict() == model.to_dict()


def test_the_regressor_and_fit_give_the_same_model():
    pytest.importorskip("sklearn")
    options = {"units": 3, "effort": "low", "refine": "none"}
    estimator = esngen.ESNRegressor(**options).fit(INPUTS, LEVEL)
    assert estimator.model_.to_dict() == esngen.fit(INPUTS, LEVEL, **options).to_dict()
