"""The forecast head, in open and closed loop."""

import dataclasses
import json

import numpy as np
import pytest

import esngen
from esngen import Channel, Model
from esngen.common.errors import InputError
from esngen.data.csv_writer import to_csv
from esngen.data.recordings import Recordings
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.forecast import ForecastHead
from esngen.render.manifest import Manifest
from esngen.train.result import TrainingResult
from esngen.verify.host import HostRunner

WAVE = (20 + np.sin(0.3 * np.arange(900)) + 0.4 * np.sin(0.6 * np.arange(900)))[:, None]


def test_the_closed_loop_continues_a_periodic_series_in_python_and_in_c(tmp_path):
    model = esngen.fit(WAVE[:600], forecast=1, units=6, effort="low")
    assert model.generate(WAVE[:600], 300) == pytest.approx(WAVE[600:], abs=0.1)
    header = esngen.export(model, tmp_path, precision="fixed")
    runner = HostRunner(header, Manifest.from_header(header))
    runner.init()
    forecasts = [runner.step(WAVE[:600])[-1:]]
    while len(forecasts) < 300:
        forecasts.append(runner.step(forecasts[-1]))
    assert np.vstack(forecasts) == pytest.approx(WAVE[600:], abs=0.15)


def test_row_t_predicts_row_t_plus_h(tmp_path, esngen_cli):
    (tmp_path / "log.csv").write_text(to_csv(["level"], WAVE))
    options = ("--units", "4", "--effort", "low")
    esngen_cli("train", "log.csv", "--targets", "level", "--forecast", "5", *options, "-o", "m.json")
    predicted = np.array(esngen_cli("predict", "m.json", "log.csv").stdout.split()[1:], dtype=float)
    assert predicted[50:-5] == pytest.approx(WAVE[55:, 0], abs=0.05)
    report = json.loads(esngen_cli("score", "m.json", "log.csv", "--skip", "50", "--json").stdout)
    assert (report["scored"], report["rmse"] < 0.02) == (845, True)
    assert (
        "targets are delayed"
        in esngen_cli("export", "m.json", "--online", "bpdc", "-o", ".", status=2).stderr
    )
    with pytest.raises(InputError, match="closed loop"):
        esngen.load(tmp_path / "m.json").generate(WAVE, 1)


def test_targets_never_cross_recordings():
    recordings = Recordings(["u"], ["y"], [], [np.c_[[1.0, 2, 3]], np.c_[[4.0]]]).shift_targets(2)
    assert np.array_equal(np.vstack(recordings.targets)[:, 0], [3, np.nan, np.nan, np.nan], equal_nan=True)


@pytest.mark.parametrize(
    ("series", "expected_max"), [(np.sin(np.arange(300.0)), 1.02), (np.linspace(-1, 1, 300), 8)]
)
def test_only_an_oscillatory_series_is_clamped_to_its_range(series, expected_max):
    unstable_model = Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[2, 0]], input_range=(-8, 8))
    unstable_model = dataclasses.replace(unstable_model, outputs=[Channel("u", -8, 8)])
    dataset = Dataset(Recordings(["u"], ["u"], [series[:, None]], [series[:, None]]))
    result = ForecastHead(1).finalize_result(TrainingResult(unstable_model, False, [], {}), dataset)
    assert result.model.generate([0.5], 20).max() == pytest.approx(expected_max, abs=0.001)
    assert len(result.warnings) == (expected_max < 8)
