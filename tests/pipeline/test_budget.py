"""Training within a budget: the export must meet it when measured independently."""

import json

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.data.synthetic import generate_thesis_narma
from esngen.measure.resources import measure_function
from esngen.render.manifest import Manifest
from tests.support.tools import require_toolchain


def test_the_export_meets_the_budget_and_the_trade_off_is_printed(esngen_cli, tmp_path):
    require_toolchain("cortex-m0")
    esngen_cli("task", "second-order", "--rows", 400, "-o", "log.csv")
    budget = ("--target", "cortex-m0", "--max-cycles", 140, "--units", 4, "--effort", "low")
    stdout = esngen_cli("train", "log.csv", "--inputs", "u", "--targets", "y", *budget, "-o", "m.json").stdout
    assert "\nValidation metrics against the maximum observed cost of step_q" in stdout and "chosen" in stdout
    points = json.loads((tmp_path / "m.json").read_text())["training"]["budget"]["trade_off"]
    (chosen,) = (point for point in points if point["chosen"])
    assert max(point["cycles"] for point in points) > 140
    feasible_errors = [point["held_back_rmse"][0] for point in points if point["cycles"] <= 140]
    assert chosen["held_back_rmse"][0] <= 1.01 * min(feasible_errors)
    assert (
        chosen["held_back_rmse"][0]
        < 0.3 * np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1)[:, 1].std()
    )

    esngen_cli("export", "m.json", "--target", "cortex-m0", "-o", "out")
    header = tmp_path / "out/m.h"
    profile = measure_function(header, Manifest.from_header(header), "step_q", ["-O2"])
    assert profile.cycles.maximum == chosen["cycles"] <= 140


def test_an_esn_baseline_meets_a_flash_budget_with_fewer_units(tmp_path):
    require_toolchain("rv32")
    budget = {"target": "rv32", "max_flash": 700}
    model = esngen.fit(
        *generate_thesis_narma(400), refine="none", activation="quadratic", effort="low", **budget
    )
    header = esngen.export(model, tmp_path, target="rv32")
    assert 1 <= model.units < 10
    assert measure_function(header, Manifest.from_header(header), "step_q", ["-O2"]).flash_bytes <= 700


@pytest.mark.parametrize(
    ("budget", "expected_message"),
    [
        (
            {"target": "cortex-m0", "max_cycles": 5},
            r"no model fits 5 cycles .* the smallest takes \d+ cycles",
        ),
        ({"max_cycles": 500}, "needs the core"),
        ({"target": "generic", "max_cycles": 500}, "needs the core"),
        ({"target": "cortex-m0"}, "give max-cycles or max-flash"),
        ({"target": "cortex-m0", "max_flash": 0}, "at least 1"),
    ],
)
def test_an_invalid_or_infeasible_budget_is_rejected(budget, expected_message):
    require_toolchain("cortex-m0")
    with pytest.raises(InputError, match=expected_message):
        esngen.fit(*generate_thesis_narma(400), **budget)
