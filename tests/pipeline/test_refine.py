"""Warm starts: fine-tuning an existing model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.train.regression import multistart
from tests.support.models import create_dense_model, rename_inputs

INPUTS = np.random.default_rng(0).uniform(-1, 0.5, (500, 2))
FAST_OPTIONS = {"effort": "low", "jobs": 1}


def compute_rmse(model, u, y):
    return np.sqrt(np.mean((model.predict(u) - y)[20:] ** 2))


def test_an_imported_model_improves_on_unseen_rows(monkeypatch):
    rpy = pytest.importorskip("reservoirpy")
    monkeypatch.delattr(multistart, "draw_initial_network")  # no initialization may be random
    y = create_dense_model(3, 2, 1).predict(INPUTS)
    source = rpy.ESN(units=5, ridge=1e-8, input_connectivity=1.0, rc_connectivity=1.0, sr=0.5, seed=0)
    start = esngen.from_reservoirpy(source.fit(INPUTS[:300], y[:300], warmup=20), INPUTS)
    refined = esngen.refine(start, INPUTS[:300], y[:300], **FAST_OPTIONS)
    assert (refined.units, refined.activation) == (5, "tanh")
    assert compute_rmse(refined, INPUTS[300:], y[300:]) < compute_rmse(start, INPUTS[300:], y[300:]) / 3


def test_the_command_matches_inputs_by_name_and_keeps_the_start_file(esngen_cli, tmp_path):
    start = rename_inputs(create_dense_model(3, 2, 1), ["a", "b"])
    start.save(tmp_path / "old.json")
    y = 1.5 * start.predict(INPUTS)
    pd.DataFrame({"B": INPUTS[:, 1], "A": INPUTS[:, 0], "level": y[:, 0]}).to_csv(
        tmp_path / "log.csv", index=False
    )
    command = [
        "train",
        "log.csv",
        "--targets",
        "level",
        "--start",
        "old.json",
        "--effort",
        "low",
        "--jobs",
        1,
    ]
    assert "also an input" in esngen_cli(*command, "-o", "old.json", status=2).stderr
    esngen_cli(*command, "-o", "new.json")
    refined = esngen.load(tmp_path / "new.json")
    assert (refined.input_names, refined.output_names, refined.units) == (["a", "b"], ["level"], 3)
    assert compute_rmse(refined, INPUTS, y) < 0.02 * y.std()


def test_a_forecaster_keeps_its_horizon():
    wave = np.sin(np.arange(200) / 3)[:, None]
    refined = esngen.refine(replace(create_dense_model(3, 1, 1), horizon=4), wave, wave, **FAST_OPTIONS)
    assert refined.horizon == 4
    assert compute_rmse(refined, wave[:-4], wave[4:]) < 0.02


def test_a_more_accurate_start_model_gives_a_warning():
    start = create_dense_model(3, 2, 1)
    with pytest.warns(UserWarning, match="starting model's error is 0% of"):
        esngen.refine(start, INPUTS[:100], start.predict(INPUTS[:100]), **FAST_OPTIONS)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (create_dense_model(41, 2, 1), {}, "at most 40 units"),
        (create_dense_model(3, 1, 1), {}, "starting model's inputs are"),
        (create_dense_model(3, 2, 1), {"units": 5}, "units cannot be chosen"),
        (create_dense_model(3, 2, 1), {"target": "avr", "max_cycles": 900}, "a budget selects the"),
        (
            replace(create_dense_model(3, 2, 2, output_range=(-9, 9)), classes=("y1", "y2")),
            {},
            "cannot start from a classification",
        ),
        ("model.json", {}, "import or load it"),
    ],
)
def test_invalid_warm_starts_are_rejected(model, settings, message):
    with pytest.raises(InputError, match=message):
        esngen.refine(model, INPUTS, INPUTS[:, 0], **settings)
