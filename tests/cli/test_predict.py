"""Clamped rows in each command, the formats of `predict -o`, and `train --input-range`."""

import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.io import wavfile

import esngen
from esngen import Channel, Model
from esngen.common.errors import InputError
from tests.cli.support import invoke_command

INPUTS = [0.5, 3.0, -0.25, -2.0, -2.0, 1.0]  # the model's range is -1 to 1
TRAIN = "train log.csv --inputs u --targets y --units 2 --refine none --effort low --jobs 1 -o new.json"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_gain_model(Channel("u", -1, 1), Channel("y", -4, 4))
    Path("log.csv").write_text("# a comment\nu,y\n" + "".join(f"{u},{2 * u}\n" for u in INPUTS))


def save_gain_model(input_channel, output_channel):
    """Write m.json, which doubles its standardized input."""
    model = Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[2, 0]])
    dataclasses.replace(model, inputs=[input_channel], outputs=[output_channel]).save("m.json")


def read_csv(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_clamped_rows_are_empty_and_named():
    result = invoke_command("predict", "m.json", "log.csv", "-o", "out.csv", status=1)
    assert read_csv("out.csv") == [["y"], ["1.0"], [""], ["-0.5"], [""], [""], ["2.0"]]
    assert "3 of 6 rows ('u' is outside -1 to 1): log.csv, lines 4, 6-7" in result.stderr


def test_allow_saturation_gives_the_clamped_values():
    result = invoke_command("predict", "m.json", "log.csv", "--allow-saturation")
    assert list(map(float, result.stdout.split()[1:])) == [1, 2, -0.5, -2, -2, 2]
    assert "3 of 6 rows" in result.stderr


def test_clamped_row_of_a_classifier_has_no_label():
    model = Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[1, 0], [-1, 0]])
    dataclasses.replace(model, inputs=[Channel("u", -1, 1)], classes=model.output_names).save("m.json")
    invoke_command("predict", "m.json", "log.csv", "-o", "out.csv", status=1)
    assert read_csv("out.csv")[1:4] == [["0.5", "-0.5", "y1"], ["", "", ""], ["-0.25", "0.25", "y2"]]


def test_long_list_of_lines_is_truncated():
    Path("log.csv").write_text("u\n" + "0\n5\n" * 50)
    assert "19, 21 and 40 more" in invoke_command("predict", "m.json", "log.csv", status=1).stderr


def test_score_verify_and_report_count_clamped_rows():
    invoke_command("export", "m.json", "-o", ".")
    for command in ("score m.json log.csv", "verify m.h --data log.csv"):
        assert json.loads(invoke_command(*command.split(), "--json").stdout)["clamped_rows"] == 3
        assert "3 rows with a clamped input" in invoke_command(*command.split()).stdout
    invoke_command("report", "m.json", "log.csv", "--no-cost", "-o", "report.html")
    assert "3 rows with a clamped input" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("peak", "output_scale", "sample_type"),
    [(16000, 100, np.int16), (30000, 100, np.int32), (9, 1, np.float32)],
)
def test_wav_has_the_rate_of_the_log_and_never_clips(peak, output_scale, sample_type):
    samples = np.array([0, peak, -peak, 7], np.int16)
    wavfile.write("in.wav", 22050, samples)
    save_gain_model(
        Channel("u1", -4e4, 4e4, scale=output_scale), Channel("y", -1e5, 1e5, scale=output_scale, whole=True)
    )
    result = invoke_command("predict", "m.json", "in.wav", "--inputs", 1, "-o", "OUT.WAV")
    rate, outputs = wavfile.read("OUT.WAV")
    assert (rate, outputs.dtype, outputs.tolist()) == (22050, sample_type, [0, 2 * peak, -2 * peak, 14])
    assert ("does not fit" in result.stderr) == (sample_type is np.int32)


@pytest.mark.parametrize(
    ("times", "rate", "sample_count"),
    [(np.delete(np.arange(100), [40, 41])[::-1] / 10, 10, 100), (np.arange(200) / 20, 20, 200)],
)
def test_wav_samples_are_evenly_spaced_in_time_order(times, rate, sample_count):
    dataclasses.replace(esngen.load("m.json"), sample_period_seconds=0.1).save("m.json")
    Path("log.csv").write_text("time_s,u\n" + "".join(f"{time},{time / 10}\n" for time in times))
    invoke_command("predict", "m.json", "log.csv", "-o", "out.wav")
    actual_rate, outputs = wavfile.read("out.wav")
    assert actual_rate == rate
    assert outputs == pytest.approx(0.2 * np.arange(sample_count) / rate, abs=0.045)


@pytest.mark.parametrize(
    ("name", "read_values"),
    [
        ("out.npy", np.load),
        ("out.parquet", pl.read_parquet),
        ("out.json", pl.read_json),
        ("out.jsonl", pl.read_ndjson),
        ("out.csv.gz", lambda path: pd.read_csv(path, compression="gzip")),
    ],
)
def test_suffix_selects_the_format(name, read_values):
    invoke_command("predict", "m.json", "log.csv", "-o", name, status=1)
    np.testing.assert_equal(np.ravel(read_values(name)), [1, np.nan, -0.5, np.nan, np.nan, 2])


@pytest.mark.parametrize(("name", "message"), [("out.xlsx", "only reads"), ("out.wav", "sample rate")])
def test_format_that_cannot_be_written_is_refused(name, message):
    for command in ("predict m.json log.csv", "task narma"):
        with pytest.raises(InputError, match=message):
            invoke_command(*command.split(), "-o", name)
    assert not Path(name).exists()


def test_train_takes_an_input_range_and_shows_the_period():
    rows = [f"{i / 20},{np.sin(i / 3)},{np.sin(i / 3 - 1)}\n" for i in range(200)]
    Path("log.csv").write_text("time_s,u,y\n" + "".join(rows))
    assert "0.05 s (20 Hz)" in invoke_command(*TRAIN.split(), "--input-range", "u=-5:1e1").stdout
    (channel,) = esngen.load("new.json").inputs
    assert channel.low <= -5 < 10 <= channel.high
    invoke_command("report", "new.json", "log.csv", "--no-cost", "-o", "report.html")
    assert "sample period is 0.05 s" in Path("report.html").read_text()


@pytest.mark.parametrize("values", ["u", "u=1", "=0:1", "u=a:b", "u=0:1:2", "u=0:1 U=0:2"])
def test_invalid_input_range_is_rejected(values):
    with pytest.raises(InputError, match="--input-range"):
        invoke_command(*TRAIN.split(), *(f"--input-range={value}" for value in values.split()))
