"""The commands, from a log to a verified header."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from esngen.data.csv_writer import to_csv
from esngen.papers.erhan_experiments import THESIS_TEST_NRMSE
from esngen.verify.host import run_header
from tests.support.models import create_dense_model, rename_inputs

FAST_OPTIONS = ("--units", "4", "--effort", "low")
DEMO_JSON_KEYS = ["outputs", "held_back_rmse", "warm_up_rows", "warnings", "budget", "test_nrmse", "passed"]


def simulate_heater(row_count, seed):
    """ADC counts drive a first-order lag, read as a pressure."""
    counts = np.repeat(np.random.default_rng(seed).integers(0, 4096, row_count // 5), 5)
    state, pressure = 0.0, []
    for count in counts:
        state += 0.2 * (np.tanh(count / 2048 - 1) - state)
        pressure.append(101325 + 50 * state)
    return np.c_[counts, pressure]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(to_csv(["drive", "pressure"], simulate_heater(600, 0)))
    return tmp_path / "log.csv"


def test_from_log_to_verified_header(log, tmp_path, esngen_cli):
    table = esngen_cli("train", log, "--targets", "pressure", *FAST_OPTIONS, "-o", "my-heater.json").stdout
    assert all(label in table for label in ("validation RMSE", "ESN baseline", "fine-tuned", "fixed point"))
    test_data = simulate_heater(500, 1)
    (tmp_path / "test.csv").write_text(to_csv(["DRIVE", "Pressure"], test_data))
    esngen_cli("predict", "my-heater.json", "test.csv", "-o", "out.csv")
    predicted = np.loadtxt(tmp_path / "out.csv", skiprows=1)
    rmse = np.sqrt(np.mean((predicted - test_data[:, 1])[50:] ** 2))
    assert rmse < 0.02 * test_data[:, 1].std()
    metrics = json.loads(esngen_cli("score", "my-heater.json", "test.csv", "--skip", "50", "--json").stdout)
    assert (metrics["rmse"], metrics["scored"]) == (pytest.approx(rmse), 450)
    for target, format_name in (("generic", "float"), ("avr", "bit state")):
        assert format_name in esngen_cli("export", "my-heater.json", "--target", target, "-o", "c").stdout
        assert "PASSED" in esngen_cli("verify", "c/my_heater.h", "--data", "test.csv").stdout
        assert run_header(tmp_path / "c/my_heater.h", test_data[:, 0])[:, 0] == pytest.approx(
            predicted, abs=0.3
        )
    assert "my_heater_quantize_int" in (tmp_path / "c/my_heater.h").read_text()


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "esngen", "train", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split()[-1] for line in import_log.splitlines()}
    assert "typer" in modules
    assert not modules & {"numpy", "numba", "polars", "matplotlib"}


def test_the_demo_has_a_lower_error_than_the_thesis(tmp_path, esngen_cli):
    report = json.loads(esngen_cli("demo", "-o", "demo", "--json").stdout)
    assert list(report) == DEMO_JSON_KEYS
    assert report["passed"]
    assert np.all(np.less(report["test_nrmse"], THESIS_TEST_NRMSE))
    assert (tmp_path / "demo/narma.h").exists()


def test_the_demo_does_not_overwrite_user_files(tmp_path, esngen_cli):
    (tmp_path / "narma.json").write_text("mine")
    assert "esngen did not write it" in esngen_cli("demo", "-o", ".", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["narma.json"]


@pytest.mark.parametrize(
    ("edit_lines", "targets", "expected_message"),
    [
        (lambda lines: lines, "flow", "no column 'flow'"),
        (lambda lines: [*lines[:9], "12,oops", *lines[9:]], "pressure", "line 10"),
        (lambda lines: lines[:5], "pressure", "rows"),
    ],
)
def test_an_invalid_log_gives_a_one_line_error(
    edit_lines, targets, expected_message, log, tmp_path, esngen_cli
):
    log.write_text("\n".join(edit_lines(log.read_text().splitlines())) + "\n")
    assert expected_message in esngen_cli("train", log, "--targets", targets, "-o", "m.json", status=2).stderr
    assert not (tmp_path / "m.json").exists()


@pytest.mark.parametrize("command", [("predict", "log.csv"), ("score", "log.csv"), ("export", "-o", "c")])
def test_a_corrupt_model_gives_a_one_line_error(command, log, tmp_path, esngen_cli):
    (tmp_path / "m.json").write_text(json.dumps(create_dense_model().to_dict())[:300])
    assert "m.json is corrupt" in esngen_cli(command[0], "m.json", *command[1:], status=2).stderr


def test_no_command_overwrites_its_input(log, tmp_path, esngen_cli):
    original_bytes = log.read_bytes()
    rename_inputs(create_dense_model(), ["drive"]).save(tmp_path / "m.json")
    assert "also an input" in esngen_cli("train", log, "--targets", "2", "-o", log, status=2).stderr
    assert "also an input" in esngen_cli("predict", "m.json", log, "-o", log, status=2).stderr
    assert log.read_bytes() == original_bytes


def test_csv_column_names_are_escaped():
    text = to_csv(["=1+1", 'a,"b"', "c\rd"], np.array([[0.1, 1e-300, 3.0]]))
    header, row = csv.reader(text.splitlines(keepends=True))
    assert (header, list(map(float, row))) == (["'=1+1", 'a,"b"', "c\rd"], [0.1, 1e-300, 3.0])
