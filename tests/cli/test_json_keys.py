"""Scripts read the keys of `--json`. released_json_keys.json lists them by command, and none may change."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import esngen
from esngen.cli.serializers import serialize_table_entry
from esngen.papers.experiment import TableEntry
from tests.cli.support import invoke_command
from tests.support.boards import require_emulator
from tests.support.tools import require_toolchain

RELEASED_KEYS = json.loads(Path(__file__).with_name("released_json_keys.json").read_text())
SAMPLES = Path(__file__).parents[1] / "samples/v1"
ADDED_KEYS = {
    "clamped_rows",
    "held_back_interval",
    "held_back_rmse.linear",
    "hints",
    "units",
    "unused_inputs",
    "validation_method",
    "variant",
}
MACHINE_DEPENDENT_MAPPINGS = ("checks", "usb_ports")  # keyed by compiler and by device


def list_key_paths(value, prefix=""):
    """Return the dotted path of every key, in order. List indices are omitted."""
    if isinstance(value, list):
        return list(dict.fromkeys(path for item in value for path in list_key_paths(item, prefix)))
    if not isinstance(value, dict):
        return []
    paths = []
    for key, item in value.items():
        children = list(item.values()) if key in MACHINE_DEPENDENT_MAPPINGS else item
        paths += [prefix + key, *list_key_paths(children, f"{prefix}{key}.")]
    return paths


def write_input_files():
    model = esngen.load(SAMPLES / "model.json")
    replace(model, w_fb=0 * model.w_fb).save("model.json")  # online learning refuses feedback to the units
    shutil.copy(SAMPLES / "model_classifier.json", "classifier.json")
    classifier = json.loads(Path("classifier.json").read_text())
    signal = np.sin(np.arange(200) / 3)
    rows = [f"{u},{u * u},{-u},{classifier['classes'][int(u > 0)]}\n" for u in signal]
    Path("log.csv").write_text("u,y1,y2,label\n" + "".join(rows))


@pytest.mark.parametrize("command", RELEASED_KEYS)
def test_json_keys_are_the_released_ones(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()
    if command.startswith("cost") or "--board" in command or "--max-" in command:
        require_toolchain("avr")
    if "--emulate" in command:
        require_emulator("uno")
    if "model.h" in command:
        invoke_command("export", "model.json", "--target", "avr", "-o", ".")
    document = json.loads(invoke_command(*command.split(), "--json").stdout)
    assert [path for path in list_key_paths(document) if path not in ADDED_KEYS] == RELEASED_KEYS[
        command
    ].split()


def test_reproduce_keys_are_the_released_ones():
    """The command takes minutes, so only its serializer is tested."""
    keys = ["table", "task", "method", "split", "paper", "measured", "spread", "median", "runs", "outliers"]
    assert list(serialize_table_entry(TableEntry(*keys)).items()) == [(key, key) for key in keys]
