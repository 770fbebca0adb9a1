"""The classification head, from training to the C header."""

import dataclasses
import json

import numpy as np
import pytest

import esngen
from esngen import Channel
from esngen.common.errors import InputError
from esngen.data.csv_writer import to_csv
from esngen.data.label_encoding import encode_labels, find_classes
from tests.support.models import create_dense_model
from tests.support.tools import STRICT_FLAGS, run_command

PERIODS = {"fast": 5, "slow": 23, "still": np.inf}


def generate_gesture(label, rng, row_count=None):
    """The classes have the same mean, so only the dynamics distinguish them."""
    phase = 2 * np.pi * np.arange(row_count or rng.integers(30, 50)) / PERIODS[label]
    oscillation = np.sin(phase + rng.uniform(0, 7)) * (label != "still")
    return oscillation[:, None] + 0.1 * rng.normal(size=(len(phase), 2))


def generate_gestures(count_per_class, seed):
    rng, labels = np.random.default_rng(seed), list(PERIODS) * count_per_class
    return [generate_gesture(label, rng) for label in labels], labels


def create_classifier(labels):
    outputs = [Channel(str(label), -9, 9) for label in labels]
    return dataclasses.replace(create_dense_model(outputs=len(labels)), outputs=outputs, classes=labels)


def test_one_label_per_recording():
    inputs, names = generate_gestures(15, seed=0)
    model, (test_inputs, test_labels) = (
        esngen.fit(inputs, labels=names, units=6),
        generate_gestures(20, seed=1),
    )
    assert model.classes == ("fast", "slow", "still")
    assert np.mean([labels[-1] for labels in model.classify(test_inputs)] == np.array(test_labels)) >= 0.95


def test_one_label_per_row_from_the_command_line(tmp_path, esngen_cli):
    rng = np.random.default_rng(0)
    for file in ("train.csv", "test.csv"):
        names = rng.permutation(["fast", "still"] * 6)
        rows = np.vstack([generate_gesture(name, rng, 150) for name in names])
        (tmp_path / file).write_text(to_csv(["a", "b"], rows, np.repeat(names, 150).tolist()))
    table = esngen_cli("train", "train.csv", "--label", "label", "--effort", "low", "-o", "m.json").stdout
    assert "fixed point" in table
    report = json.loads(esngen_cli("score", "m.json", "test.csv", "--json").stdout)
    assert (report["unit"], np.sum(report["confusion"], axis=1).tolist()) == ("rows", [900, 900])
    assert report["accuracy"] > 0.85
    predicted = [
        line.split(",")[-1] for line in esngen_cli("predict", "m.json", "test.csv").stdout.splitlines()
    ]
    assert np.sum(np.array(predicted[1:]) == np.repeat(names, 150)) == report["correct"]
    esngen_cli("export", "m.json", "--precision", "fixed", "-o", ".")
    assert "PASSED" in esngen_cli("verify", "m.h", "--data", "test.csv").stdout
    assert "cannot learn" in esngen_cli("export", "m.json", "--online", "bpdc", "-o", ".", status=2).stderr


def test_labels_from_file_names(tmp_path, esngen_cli):
    rng, files = np.random.default_rng(0), ["fast_1.csv", "still_1.csv", "fast_2.csv", "still_2.csv"]
    for file in files:
        (tmp_path / file).write_text(to_csv(["a", "b"], generate_gesture(file[:-6], rng, 1500)))
    esngen_cli("train", *files[:2], "--label-from-names", "--effort", "low", "-o", "m.json")
    assert "100.0%, 2 of 2 recordings" in esngen_cli("score", "m.json", *files[2:]).stdout


def test_numeric_classes_are_sorted_numerically():
    assert find_classes([np.array(["10", "9", "9.0", "", "-1"])]) == [-1, 9, 10]
    assert find_classes([np.array(["b", 10, None, "a", 9], dtype=object)]) == [10, 9, "a", "b"]
    with pytest.raises(InputError, match="use --targets"):
        find_classes([np.arange(500)])
    with pytest.raises(InputError, match="'c' is not one of the model's"):
        encode_labels([np.array(["a", "c"])], ["a", "b"])


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_the_header_returns_the_predicted_class_name(precision, tmp_path):
    model = create_classifier(('a"); x("', "b\\??/*/", "drehen°1"))
    esngen.export(model, tmp_path, "net", precision=precision)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            net_state s;
            float in = 0.5f, out[NET_OUTPUTS];
            net_init(&s);
            net_step(&s, &in, out);
            for (int i = 0; i <= NET_OUTPUTS; i++) puts(net_class_name(i));
            return puts(net_class_name(net_class(out))) < 0;
        }""")
    run_command("gcc", "-std=c99", *STRICT_FLAGS, "main.c", "-o", "program", cwd=tmp_path)
    assert run_command(tmp_path / "program").splitlines() == [*model.classes, "", model.classify([0.5])[0]]
