"""`esngen score` with --compare, --max-rmse and --measurement-interval, and `esngen.score`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.model.observer import SCHEDULE_LENGTH, Observer
from tests.cli.support import invoke_command

U = np.sin(np.arange(100) / 3)
LOG = pd.DataFrame({"time [s]": np.arange(100) / 10, "u": U, "y": 2 * U + 0.25})


def create_gain_model(offset=0.0):
    """The output is 2 u + `offset`."""
    return esngen.Model.from_weights(
        w_in=[[0]], w=[[0]], w_out=[[2, 0]], out_bias=offset, output_range=(-9, 9)
    )


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    create_gain_model().save("a.json")
    create_gain_model(1).save("b.json")


def run_score(flags, status=0):
    return invoke_command("score", *flags.split(), status=status)


def test_compare_prints_both_models():
    rows = [line.split() for line in run_score("a.json log.csv --compare b.json").stdout.splitlines()]
    assert [row[:3] for row in rows[2:]] == [["y", "a.json", "0.25"], ["y", "b.json", "0.75"]]


def test_compare_reads_the_log_under_each_models_terms():
    model = create_gain_model()
    marker = LOG["y"][0]
    replace(model, data_terms=replace(model.data_terms, missing_markers=(marker,))).save("b.json")
    document = json.loads(run_score("a.json log.csv --compare b.json --json").stdout)
    assert (document["scored"], document["compare"]["scored"]) == (100, 99)


def test_models_of_different_tasks_get_separate_tables():
    replace(create_gain_model(), horizon=2).save("b.json")
    output = run_score("a.json log.csv --compare b.json").stdout
    assert "a.json:\n" in output and "b.json:\n" in output


def test_max_rmse_sets_the_exit_status():
    run_score("a.json log.csv --max-rmse Y=0.26 --compare b.json")
    result = run_score("a.json log.csv --max-rmse y=0.24 --json", status=1)
    assert json.loads(result.stdout)["passed"] is False
    assert "the RMSE of 'y' is 0.25, above its limit of 0.24" in result.stderr


def test_an_output_without_targets_fails_its_limit():
    model = esngen.Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[1, 0], [1, 0]])
    assert not esngen.score(model, U, np.c_[U, U * np.nan], max_rmse={"y2": 1})["passed"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-rmse 3", "NAME=VALUE"),
        ("--max-rmse y=nan", "at least 0"),
        ("--max-rmse z=1", "not an output"),
        ("--max-rmse y=1 --max-rmse y=2", "twice"),
        ("--measurement-interval 0", "at least 1"),
        ("--measurement-interval 5", "--observer"),
        ("--measurement-interval 5 --online rls", "cannot be combined"),
    ],
)
def test_invalid_options_are_rejected_before_the_log_is_read(flags, message):
    with pytest.raises(InputError, match=message):
        run_score(f"a.json absent.csv {flags}")


def test_measurement_interval_shows_the_observer_and_the_free_run():
    gains = np.zeros((SCHEDULE_LENGTH, 1, 4))
    gains[..., 2:] = 1  # the first measurement removes the whole offset
    replace(create_gain_model(), observer=Observer(gains, np.array([0]))).save("o.json")
    document = json.loads(run_score("o.json log.csv --measurement-interval 10 --json").stdout)
    assert document["free_run"]["rmse"] == pytest.approx(0.25)
    assert document["rmse"] == pytest.approx(0.25 / np.sqrt(100))  # only the first row has an error
    output = run_score("o.json log.csv --measurement-interval 10 --compare a.json").stdout
    assert "o.json, free run" in output and "o.json, observer" in output


def test_the_function_returns_the_commands_document():
    expected = json.loads(run_score("a.json log.csv --compare b.json --max-rmse y=1 --skip 3 --json").stdout)
    options = {"skip": 3, "compare": create_gain_model(1), "max_rmse": {"y": 1}}
    assert esngen.score(create_gain_model(), LOG, LOG, **options) == expected


def test_the_function_shifts_a_forecasters_targets():
    document = esngen.score(replace(create_gain_model(), horizon=3), U)
    assert document["rmse"] == pytest.approx(np.sqrt(np.mean((2 * U[:-3] - U[3:]) ** 2)))
