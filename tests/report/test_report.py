"""The HTML report and the PNG plots."""

import dataclasses
import os
from typing import get_args

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

import esngen
from esngen.data.recordings import Recordings
from esngen.model.front_end import FrontEnd
from esngen.model.model import Task
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.registry import HEADS
from esngen.report.page import render_report
from esngen.report.prediction_plots import MAIN_PLOTS
from esngen.report.settling import measure_settling
from esngen.report.weight_plot import plot_weights
from tests.support.models import create_dense_model, rename_inputs
from tests.support.tools import require_toolchain

MARKUP_NAME = "<script>alert(1)</script> $\\frac{$ &amp;"


def render_page(model, inputs, targets=(), labels=()):
    dataset = Dataset(Recordings(model.input_names, model.output_names, inputs, targets), labels)
    text = render_report(model, dataset, model_name="m", log_names=["log.csv"], with_resources=False)
    return BeautifulSoup(text, "html.parser")


def parse_table(page, table_id):
    headers, *rows = ([cell.text for cell in row.select("th, td")] for row in page.select(f"#{table_id} tr"))
    return [dict(zip(headers, row, strict=True)) for row in rows]


def test_every_task_has_a_head_and_a_plot():
    assert set(HEADS) == set(MAIN_PLOTS) == set(get_args(Task))


@pytest.fixture
def model_and_log(tmp_path):
    """The log's targets are the model's outputs plus 0.25, and 3 of its inputs are out of range."""
    model, u = create_dense_model(4, outputs=1), np.sin(np.arange(200) / 3)
    u[[20, 90, 150]] = 5
    model.save(tmp_path / "m.json")
    header = ",".join(model.input_names + model.output_names)
    np.savetxt(
        tmp_path / "log.csv", np.c_[u, model.simulate(u) + 0.25], delimiter=",", header=header, comments=""
    )


def test_the_page_has_metrics_input_ranges_and_resources(model_and_log, esngen_cli, tmp_path):
    for target in ("cortex-m0", "rv32", "avr"):
        require_toolchain(target)
    esngen_cli("report", "m.json", tmp_path / "log.csv", "-o", "r.html")
    text = (tmp_path / "r.html").read_text()
    page = BeautifulSoup(text, "html.parser")
    assert [float(row["RMSE"]) for row in parse_table(page, "metrics")] == pytest.approx(
        [0.25, 0.25], abs=1e-3
    )
    assert any(cell.startswith("3") for cell in parse_table(page, "ranges")[0].values())
    assert "outside the range" in page.select_one(".warning").text
    assert len(parse_table(page, "resources")) == 4
    assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
    assert str(tmp_path) not in text


def test_the_page_names_the_cores_without_a_compiler(model_and_log, esngen_cli, tmp_path):
    esngen_cli("report", "m.json", "log.csv", "-o", "r.html", env={**os.environ, "PATH": ""})
    assert "Not measured on ATmega328P" in (tmp_path / "r.html").read_text()


def test_column_names_are_escaped():
    model, u = (
        rename_inputs(create_dense_model(3, outputs=1), [MARKUP_NAME]),
        np.sin(np.arange(60.0))[:, None],
    )
    model = dataclasses.replace(
        model, outputs=[dataclasses.replace(model.outputs[0], name=MARKUP_NAME + "!")]
    )
    page = render_page(model, [u], [model.predict(u)])
    assert not page.select("script")
    assert MARKUP_NAME in page.select_one("#summary").text


def test_a_forecaster_is_compared_with_its_baselines():
    series = np.sin(np.arange(300) / 4)[:, None]
    model = esngen.fit(series, forecast=1, units=3, effort="low")
    page = render_page(model, [series[:-1]], [series[1:]])
    assert all(
        title in page.select_one("#validation").text
        for title in ("ESN baseline", "fine-tuned", "fixed point")
    )
    assert "Closed loop" in page.text and "persistence baseline" in page.text


def test_a_classifier_page_shows_its_accuracy():
    model = esngen.Model.from_weights(w_in=[[1.0]], w=[[0.0]], w_out=[[0, -1.0], [0, 1.0]])
    model = dataclasses.replace(model, classes=tuple(model.output_names))
    low, high = model.classes
    inputs = [np.full((10, 1), value) for value in (-0.5, 0.5, 0.5, 0.5)]
    page = render_page(model, inputs, labels=[np.array([label] * 10) for label in (low, high, high, low)])
    assert "75" in page.select_one("#metrics").text


def test_the_settling_time_of_a_first_order_lag():
    """A difference of one standard deviation decays to 2 % in log(0.02) / log(0.9) = 37 rows."""
    model = esngen.Model.from_weights(w_in=[[1.0]], w=[[0.0]], w_out=[[0, 1.0]], leak=0.1, linear=True)
    u = 0.5 * np.sign(np.sin(np.arange(20_000) / 300))[:, None]
    assert measure_settling(model, [u], [model.predict(u)]).settling_row_count == pytest.approx(37, abs=1)


def test_train_and_score_draw_the_main_plot(model_and_log, esngen_cli, tmp_path):
    esngen_cli("score", "m.json", "log.csv", "--plot", "score.png")
    options = ("--refine", "none", "--effort", "low", "-o", "new.json")
    esngen_cli("train", "log.csv", "--inputs", 1, "--targets", 2, *options, "--plot", "train.png")
    for name in ("score.png", "train.png"):
        image = imread(tmp_path / name)
        assert image.shape[1] > 500 and np.ptp(image[..., :3], axis=2).max() > 0.3  # has colored lines


def create_front_end_model():
    """Input 'a' is used directly, 'b' only in a product, 'c' only by x0_gain, and 'd' not at all."""
    core, is_used = create_dense_model(3, inputs=6, outputs=1), np.array([1, 0, 0, 0, 1, 0])
    return dataclasses.replace(
        core,
        inputs=[esngen.Channel(name, -1, 1) for name in "abcd"],
        front_end=FrontEnd(4, ((0, 1), (3, 3))),
        w_in=core.w_in * is_used,
        w_out=core.w_out * np.r_[is_used, np.ones(4)],
        x0_gain=np.tile([0, 0, 0.5, 0], (3, 1)),
        held_back_rmse=np.array([0.5]),
        training={
            "held_back": {"mean": [2.0], "linear": [0.5], "plain": [0.7]},
            "held_back_interval": [[0.4, 0.6]],
            "variant": "linear",
            "validation_method": "recordings",
        },
    )


def test_the_page_describes_the_front_end_and_the_validation():
    model, u = create_front_end_model(), np.random.default_rng(0).uniform(-1, 1, (803, 4))
    page = render_page(model, [u], [model.simulate(u)])
    structure = page.select_one("#structure").text
    for text in ("decimates by 4", "'a * b'", "the first row of 'c'.", "keep their index: 'd'."):
        assert text in structure
    assert parse_table(page, "validation")[0]["linear model (this model)"] == "0.5"
    method = page.select_one("#validation-method").text
    assert "whole recordings" in method and "0.4 to 0.6" in method
    assert "converges" in page.select_one("#settling").text
    labels = [label.get_text() for label in plot_weights(model).axes[1].get_xticklabels()]
    assert labels[:7] == ["a", "b", "c", "d", "a * b", "d * d", "x1"]
