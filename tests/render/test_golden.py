"""Compares generated headers with the stored ones in golden/.

After an intended change, refresh them and review the diff:

    ESNGEN_UPDATE_GOLDEN=1 pytest tests/render/test_golden.py
"""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest

from esngen import Channel, Model
from esngen.backends.registry import TARGETS
from esngen.model.activation_tables import build_cubic_table
from esngen.quantize.plan import FORMATS, SMALL_TABLE_FORMATS
from esngen.quantize.quantizer import build_plan
from esngen.render.config import ExportConfig
from esngen.render.header import build_parameters_for_export, compute_code_digest, render_header

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
DIGESTS_FILE = "code_digests.txt"
FORMAT_NAMES = ["float", *FORMATS]


def create_model(activation, unit_count=3, density=1.0, has_feedback=False, **fields):
    """Weights are multiples of 1/64, so they do not depend on the platform's floating-point library."""
    rng = np.random.default_rng(0)

    def draw_weights(*shape):
        return rng.integers(-24, 25, shape) / 64 * (rng.random(shape) < density)

    defaults = {
        "inputs": [Channel("voltage", -2.0, 6.0, 2.0, 2.0), Channel("current", -1.0, 1.0)],
        "outputs": [Channel("speed", -30.0, 50.0, 10.0, 16.0), Channel("torque", -2.0, 2.0)],
        "activation": activation,
        "linear": np.zeros(unit_count, bool),
        "w_in": 4 * draw_weights(unit_count, 2),
        "w": draw_weights(unit_count, unit_count),
        "w_fb": draw_weights(unit_count, 2) * has_feedback,
        "bias": draw_weights(unit_count),
        "leak": np.ones(unit_count),
        "w_out": np.hstack([draw_weights(2, 2 + unit_count), draw_weights(2, 2) * has_feedback]),
        "out_bias": draw_weights(2),
        "output_leak": 1.0,
        "x0": draw_weights(unit_count),
        "y0": np.zeros(2),
    }
    return Model(**(defaults | fields))


MIXED_UNITS = {"linear": [False, True, False], "leak": [0.3, 1, 1]}
ADC_INPUTS = [Channel("adc", 0, 4095, 2048, 1024, True), Channel("ticks", 0, 200_000, 100_000, 65_536, True)]
MODELS = {
    "tanh": create_model("tanh", 6),
    "trained": create_model("quadratic", held_back_rmse=[0.5, 0.02], inputs=ADC_INPUTS, **MIXED_UNITS),
    "feedback": create_model("tanh", has_feedback=True, output_leak=0.25, **MIXED_UNITS),
    "sparse": create_model("sigmoid", 8, density=0.2),
    "linear": create_model("tanh", linear=[True] * 3),
    "classifier": create_model(
        "quadratic",
        outputs=[Channel("idle", -4, 4), Channel("running", -4, 4)],
        classes=("idle", "running"),
        output_leak=0.125,
    ),
}
MODELS["forecast"] = dataclasses.replace(create_model("quadratic"), outputs=MODELS["tanh"].inputs, horizon=1)

# (target, format, model, export options)
CASES = [
    ("generic", "float", "classifier", {}),
    ("generic", "float", "trained", {"online": "bpdc"}),
    ("generic", "wide weights, small table", "sparse", {"optimize": "size"}),
    ("cortex-m0", "float", "sparse", {"optimize": "size"}),
    ("cortex-m0", "narrow", "feedback", {}),
    ("cortex-m0", "narrow", "classifier", {}),
    ("cortex-m0", "wide weights", "linear", {}),
    ("cortex-m0", "narrow, small table", "feedback", {"optimize": "size"}),
    ("cortex-m4", "float", "feedback", {}),
    ("cortex-m4", "float", "trained", {"online": "rls", "optimize": "size"}),
    ("cortex-m4", "narrow", "trained", {}),
    ("cortex-m4", "wide readout", "feedback", {"online": "bpdc", "rate": 0.25}),
    ("cortex-m4", "wide", "trained", {}),
    ("rv32", "float", "forecast", {}),
    ("rv32", "12-bit weights", "tanh", {}),
    ("rv32", "13-bit weights", "trained", {}),
    ("rv32", "wide, small table", "trained", {"online": "bpdc", "optimize": "size"}),
    ("avr", "float", "linear", {}),
    ("avr", "narrow", "trained", {"online": "bpdc"}),
    ("avr", "narrow at half scale", "tanh", {}),
    ("avr", "wide readout, small table", "feedback", {"optimize": "size"}),
]


@pytest.fixture(autouse=True)
def round_float_activation_table(monkeypatch):
    """The last bits of its smallest coefficients depend on the BLAS kernel that fitted them."""

    def build_rounded_table(*arguments):
        table = build_cubic_table(*arguments)
        return table._replace(coefficients=table.coefficients.round(6) + 0)  # + 0 removes negative zeros

    monkeypatch.setattr("esngen.ir.lowering.build_cubic_table", build_rounded_table)


def render_case(target, format_name, model_name, options):
    model, is_float = MODELS[model_name], format_name == "float"
    config = ExportConfig("net", target, "float" if is_float else "fixed", **options)
    parameters = build_parameters_for_export(model, config)
    return render_header(
        model, config, None if is_float else build_plan(model, FORMATS[format_name], parameters)
    )


def get_file_name(case):
    target, format_name, model_name, _ = case
    return f"{target}_{format_name.replace(',', '').replace(' ', '-')}_{model_name}.h"


def assert_matches_golden(file_name, text):
    path = GOLDEN_DIRECTORY / file_name
    if os.environ.get("ESNGEN_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text.splitlines() == path.read_text().splitlines()


@pytest.mark.parametrize("case", CASES, ids=get_file_name)
def test_header_matches_golden(case):
    assert_matches_golden(get_file_name(case), render_case(*case))


def test_code_digests_match_for_every_target_and_format():
    """The full product is stored as digests, because its headers would take a megabyte."""
    lines = []
    for target in TARGETS:
        for format_name in FORMAT_NAMES:
            options = {"optimize": "size"} if format_name in SMALL_TABLE_FORMATS else {}
            digest = compute_code_digest(render_case(target, format_name, "feedback", options))
            lines.append(f"{digest[:16]} {target} {format_name}\n")
    assert_matches_golden(DIGESTS_FILE, "".join(lines))


def test_cases_cover_every_target_and_format():
    assert {case[0] for case in CASES} == set(TARGETS)
    assert {case[1] for case in CASES} == set(FORMAT_NAMES)


def test_every_golden_file_has_a_case():
    expected = [DIGESTS_FILE, *map(get_file_name, CASES)]
    assert sorted(path.name for path in GOLDEN_DIRECTORY.iterdir()) == sorted(expected)
