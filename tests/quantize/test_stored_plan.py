"""A manifest's integer plan is read back exactly, and an invalid one is rejected before it is run."""

import json
import operator
import shutil
from contextlib import suppress
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.common.size_limits import (
    MANIFEST_FILE_LIMITS,
    MAX_CHANNEL_NAME_LENGTH,
    MAX_INPUT_COUNT,
    MAX_OUTPUT_COUNT,
    MAX_UNIT_COUNT,
)
from esngen.quantize.integer_reference import run_integers, run_plan
from esngen.quantize.online_reference import learn_plan
from esngen.quantize.plan import FORMATS
from esngen.render.manifest import Manifest, get_manifest_path
from tests.support.corruption import JSON_EDGE_VALUES
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model

SAMPLES = Path(__file__).parents[1] / "samples/v2"


def replace_entry(document, path, value):
    reduce(operator.getitem, path[:-1], document)[path[-1]] = value
    return document


def load_modified_sample(directory, name, path, value):
    """Load a sample manifest with the plan's entry at `path` replaced by `value`."""
    header = Path(shutil.copy(SAMPLES / name, directory))
    document = json.loads(get_manifest_path(SAMPLES / name).read_text())
    get_manifest_path(header).write_text(json.dumps(replace_entry(document, ("plan", *path), value)))
    return Manifest.from_header(header)


def list_paths(node, prefix=()):
    """Yield the path of every entry of a JSON document, visiting only the first element of each list."""
    yield prefix
    if node and isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else [0]:
            yield from list_paths(node[key], (*prefix, key))


@pytest.mark.parametrize("format_name", FORMATS)
def test_plan_round_trips_through_the_manifest(format_name, tmp_path):
    model = create_dense_model(4, 2, input_range=[(0, 4095), (-1, 1)], w_in=[[2e-4, 0.5]] * 4, leak=0.3)
    header, exported = export_in_format(model, tmp_path, "generic", format_name)
    loaded = Manifest.from_header(header)
    assert (loaded.plan.number_format, loaded.plan.inputs) == (FORMATS[format_name], exported.plan.inputs)
    assert loaded.to_json() == exported.to_json()
    inputs = np.random.default_rng(0).integers(-32768, 32768, (100, 2))
    assert np.array_equal(run_integers(loaded.plan, inputs), run_integers(exported.plan, inputs))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("units",), {}, "'accumulator_bits' is missing"),
        (("units", "weights"), [[1]], "'weights' must have the shape"),
        (("units", "weights", 0, 0), 1.0, "only 64-bit integers"),
        (("units", "weights", 0, 0), -(2**63), "only 64-bit integers"),
        (("units", "weights", 0, 0), 2**15, "sum of a unit is out of range"),
        (("readout", "bias", 0), 2**31, "sum of a readout row is out of range"),
        (("readout", "shift", 0), -1, "shift of a readout row"),
        (("state_bits",), 8, "'state_bits' must be an integer from 16"),
        (("activations", 0), "relu", "must be one of"),
        (("argument_bits", 0), 21, "activation's argument"),
        (("table",), None, "activation's argument"),
        (("table", "coefficients"), [[0, 0]] * 255, "activation's argument"),
        (("table", "coefficients"), [[0, 0, 0]] * 256, "'coefficients' must have the shape"),
        (("table", "offset_bits"), 11, "out of range"),
        (("initial_signals", 0), 2**15, "initial state"),
        (("inputs",), [], "'inputs' must be a list of length 2"),
        (("inputs", 0, "integer_input_range"), [5, 5], "must be increasing"),
        (("outputs", 0, "gain"), 0, "'gain' must be a number"),
        (("learning",), None, "disagree"),
        (("learning", "correction_shift", 0), 2**40, "shift of the learned correction"),
        (("learning", "drift_threshold"), [1, 1, 1], "'drift_threshold' must have the shape"),
        (("learning", "step_bits"), 29, "update step"),
        (("learning", "min_norm"), -1, "minimum norm"),
    ],
)
def test_invalid_plan_is_rejected_with_its_cause(path, value, message, tmp_path):
    with pytest.raises(InputError, match=rf"narrow_bpdc\.esngen\.json.*{message}"):
        load_modified_sample(tmp_path, "narrow_bpdc.h", path, value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["narrow_bpdc.h", "small_table.h"])
def test_any_value_in_any_field_is_rejected_or_runs(name, tmp_path):
    document = json.loads(get_manifest_path(SAMPLES / name).read_text())
    for path in list_paths(document["plan"]):
        for value in (*JSON_EDGE_VALUES, 30, 2**31 - 1, 2**63 - 1, 1 - 2**63):
            try:
                plan = load_modified_sample(tmp_path, name, path, value).plan
            except InputError:
                continue
            inputs, targets = np.outer([1e30, -1e30, np.nan], [1, 1]), np.full((3, len(plan.outputs)), 1e30)
            outputs = learn_plan(plan, [inputs], [targets])[0][0] if plan.learning else run_plan(plan, inputs)
            assert np.isfinite(outputs).all()


@pytest.mark.filterwarnings("error")
def test_any_value_in_a_version_1_manifest_is_rejected_or_migrated(tmp_path):
    header = Path(shutil.copy(SAMPLES.parent / "v1/learner.h", tmp_path))
    text = (SAMPLES.parent / "v1/learner.esngen.json").read_text()
    for path in list_paths(json.loads(text)):
        for value in JSON_EDGE_VALUES if path and "training" not in path else ():
            get_manifest_path(header).write_text(json.dumps(replace_entry(json.loads(text), path, value)))
            with suppress(InputError):
                Manifest.from_header(header)


def test_manifest_limits_cover_the_largest_model():
    channel_count = MAX_INPUT_COUNT + MAX_OUTPUT_COUNT
    row_count = MAX_UNIT_COUNT + MAX_OUTPUT_COUNT
    weight_count = row_count * (channel_count + MAX_UNIT_COUNT)
    other_value_count = 50 * (row_count + channel_count) + MAX_OUTPUT_COUNT**2
    float_bytes, integer_bytes = len("-2.2250738585072014e-308, "), len("-2147483647, ")
    name_bytes = channel_count * MAX_CHANNEL_NAME_LENGTH * len(json.dumps("\U0001f600"))
    max_bytes = weight_count * (float_bytes + integer_bytes) + other_value_count * float_bytes + name_bytes
    assert 2 * weight_count + other_value_count < MANIFEST_FILE_LIMITS.max_value_count
    assert max_bytes < MANIFEST_FILE_LIMITS.max_bytes
