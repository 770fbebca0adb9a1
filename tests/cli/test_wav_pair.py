"""Two WAV files as the input and the target."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import esngen
from esngen.common.errors import InputError
from tests.cli.support import invoke_command

INPUTS = np.random.default_rng(0).integers(-9000, 9000, 300).astype(np.int16)
TARGETS = (np.convolve(INPUTS, [0.6, 0.3])[:300] / 32768).astype(np.float32)
FAST_FLAGS = "--units 2 --refine none --effort low --jobs 1"


def run_command(command):
    return invoke_command(*command.split())


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wavfile.write("in.wav", 8000, INPUTS)
    wavfile.write("out.wav", 8000, TARGETS)
    wavfile.write("both.wav", 8000, np.c_[INPUTS, TARGETS])
    wavfile.write("slow.wav", 4000, TARGETS)
    wavfile.write("short.wav", 8000, TARGETS[:-1])


@pytest.mark.parametrize("data", ["in.wav out.wav", "--inputs in.wav --targets out.wav"])
def test_every_command_reads_a_pair(data):
    run_command(f"train {data} --validation in.wav --validation out.wav {FAST_FLAGS} -o m.json")
    model = esngen.load("m.json")
    assert (model.input_names, model.output_names, model.sample_period_seconds) == (["u"], ["y"], 1 / 8000)
    expected = np.sqrt(np.mean((model.predict(INPUTS)[:, 0] - TARGETS) ** 2))
    assert model.held_back_rmse == pytest.approx([expected])
    assert json.loads(run_command(f"score m.json {data} --json").stdout)["rmse"] == pytest.approx(expected)
    assert len(run_command("predict m.json in.wav").stdout.splitlines()) == 301
    run_command(f"report m.json {data} --no-cost -o r.html")
    assert "out.wav" in Path("r.html").read_text()


def test_two_complete_files_are_two_recordings():
    esngen.Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[0, 0]]).save("m.json")
    assert json.loads(run_command("score m.json both.wav both.wav --json").stdout)["scored"] == 600
    with pytest.raises(InputError, match=r"both\.wav has 2 channels, but the model has 1 output"):
        run_command("score m.json in.wav both.wav")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.wav slow.wav", "in.wav is sampled at 8000 Hz, but slow.wav at 4000 Hz"),
        ("in.wav short.wav", "in.wav has 300 samples, but short.wav has 299"),
        ("in.wav in.wav", "both the input and the target"),
        ("--inputs in.wav --targets y", "DATA is missing"),
        ("in.wav out.wav --forecast 1", "forecaster"),
    ],
)
def test_an_invalid_pair_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        run_command(f"train {arguments} -o m.json")


def test_force_does_not_replace_a_file_of_the_pair():
    with pytest.raises(InputError, match=r"out\.wav"):
        run_command("train --inputs in.wav --targets out.wav --force -o out.wav")
    assert np.array_equal(wavfile.read("out.wav")[1], TARGETS)
