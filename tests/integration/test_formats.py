"""Every release must read the files of every earlier one. Never regenerate a stored sample."""

import ast
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import esngen
from esngen.model.data_terms import DataTerms
from esngen.quantize import online_quantizer, quantizer
from esngen.quantize.plan import FORMATS
from esngen.render.manifest import Manifest, get_manifest_path
from esngen.verify.host import HostRunner
from esngen.verify.verification import verify_header
from tests.support.headers import export_in_format
from tests.support.tools import require_programs

SAMPLES = Path(__file__).parents[1] / "samples"
V1_SAMPLES = SAMPLES / "v1"
STORED_HEADERS = sorted(SAMPLES.rglob("*.h"))
INPUTS = 0.25 + 0.2 * np.sin(np.arange(20))[:, None]
LAST_OUTPUTS = json.loads((V1_SAMPLES / "last_outputs.json").read_text())

PACKAGE = Path(esngen.__file__).parent
QUANTIZER_FILES = {str(path) for path in PACKAGE.glob("quantize/*quantizer.py")}


def read_manifest_document(header):
    return json.loads(get_manifest_path(header).read_text())


def list_imported_modules(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {module for module in modules if module.startswith("esngen")}


@pytest.mark.parametrize("name", ["model.json", "model_classifier.json", "model_forecaster.json"])
def test_stored_model_predicts_as_before_and_keeps_every_value_when_saved(name, tmp_path):
    model = esngen.load(V1_SAMPLES / name)
    assert model.predict(INPUTS)[-1] == pytest.approx(LAST_OUTPUTS[name], rel=1e-9)
    model.save(tmp_path / name)
    stored, saved = (json.loads((directory / name).read_text()) for directory in (V1_SAMPLES, tmp_path))
    for channel in (*saved["inputs"], *saved["outputs"]):
        assert (channel.pop("unit"), channel.pop("training_range")) == (None, None)
    assert {key: saved[key] for key in stored} == stored | {"version": 2}
    assert (model.sample_period_seconds, model.data_terms) == (None, DataTerms())


def test_version_2_model_keeps_its_terms_and_saves_identical_bytes(tmp_path):
    model = esngen.load(SAMPLES / "v2/model.json")
    assert (model.sample_period_seconds, model.data_terms.resample) == (0.2, "5Hz")
    assert (model.data_terms.missing_markers, model.inputs[0].unit, model.inputs[0].whole) == (
        (-127,),
        "mV",
        True,
    )
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_bytes() == (SAMPLES / "v2/model.json").read_bytes()


@pytest.mark.parametrize("header", STORED_HEADERS, ids=lambda path: path.relative_to(SAMPLES).as_posix())
def test_stored_header_verifies(header):
    require_programs("cc")
    report = verify_header(header, Manifest.from_header(header))
    assert report.checks and not report.failures


def test_version_1_samples_cover_all_11_formats_and_float_with_and_without_learning():
    documents = map(read_manifest_document, V1_SAMPLES.glob("formats/*.h"))
    cases = {
        (document["version"], document["arithmetic"], document["options"]["online"]) for document in documents
    }
    format_names = {format_name for _, format_name, _ in cases}
    assert len(format_names) == 12
    assert cases == {(1, name, rule) for name in format_names for rule in (None, "bpdc")} | {(1, None, "rls")}


@pytest.mark.parametrize("header", sorted(SAMPLES.glob("v2/*.h")), ids=lambda path: path.name)
def test_version_2_manifest_serializes_to_identical_text(header):
    assert Manifest.from_header(header).to_json() == get_manifest_path(header).read_text()


def test_loading_a_manifest_calls_no_quantizer_code():
    called_files = set()
    sys.setprofile(lambda frame, *_: called_files.add(frame.f_code.co_filename))
    try:
        for header in STORED_HEADERS:
            Manifest.from_header(header)
    finally:
        sys.setprofile(None)
    assert len(QUANTIZER_FILES) >= 4 and str(PACKAGE / "render/manifest_v1.py") in called_files
    assert not called_files & {*QUANTIZER_FILES, str(PACKAGE / "online/parameters.py")}


def test_version_1_migration_imports_only_the_model_types():
    allowed = {"esngen.common.arrays", "esngen.model.channel", "esngen.model.model"}
    assert list_imported_modules(PACKAGE / "render/manifest_v1.py") <= allowed


@pytest.mark.parametrize(
    "name", ["integer_reference", "online_reference", "plan_serialization", "range_analysis"]
)
def test_stored_plans_are_interpreted_without_tunable_constants(name):
    modules = list_imported_modules(PACKAGE / f"quantize/{name}.py")
    assert not [module for module in modules if module.endswith(("quantizer", "online.parameters"))]


@pytest.mark.parametrize("name", ["v1/formats/net_narrow_bpdc.h", "v2/narrow_bpdc.h"])
def test_stored_header_verifies_after_the_quantizer_changes(name, monkeypatch, tmp_path):
    require_programs("cc")
    quantize_row, build_table = quantizer.quantize_row, quantizer.build_table
    choose_input_quantization = quantizer.choose_input_quantization
    monkeypatch.setattr(
        quantizer, "quantize_row", lambda weights, *rest: quantize_row(weights * 1.0002, *rest)
    )
    monkeypatch.setattr(
        quantizer, "build_table", lambda **options: build_table(**options | {"symmetric": True})
    )
    monkeypatch.setattr(
        quantizer,
        "choose_input_quantization",
        lambda channel: choose_input_quantization(replace(channel, whole=False)),
    )
    monkeypatch.setattr(online_quantizer, "EPSILON", 0.01)
    monkeypatch.setattr(online_quantizer, "OUTLIER_RATIO", 3)
    monkeypatch.setitem(FORMATS, "narrow", FORMATS["wide"])

    manifest = Manifest.from_header(SAMPLES / name)
    assert not verify_header(SAMPLES / name, manifest).failures

    model = replace(
        manifest.model, held_back_rmse=None
    )  # with a rate, it may then learn despite its feedback
    new_header = esngen.export(model, tmp_path, precision="fixed", online="bpdc", rate=0.1)
    old_plan, new_plan = json.loads(manifest.to_json())["plan"], read_manifest_document(new_header)["plan"]
    assert all(new_plan[key] != old_plan[key] for key in ("inputs", "units", "table", "learning"))
    assert not verify_header(new_header, Manifest.from_header(new_header)).failures


def test_stored_weights_load_into_a_new_export_and_into_a_model(esngen_cli, tmp_path):
    require_programs("cc")
    runner = HostRunner(*export_in_format(esngen.load(V1_SAMPLES / "model.json"), tmp_path, online="bpdc"))
    runner.init()
    assert runner.load((V1_SAMPLES / "learned.bin").read_bytes())
    esngen_cli("absorb", V1_SAMPLES / "model.json", V1_SAMPLES / "learned.bin", "-o", "new.json")
    for outputs in (runner.step(INPUTS), esngen.load(tmp_path / "new.json").predict(INPUTS)):
        assert outputs[-1] == pytest.approx(LAST_OUTPUTS["learned.bin"], abs=2e-3)
    assert pytest.approx(LAST_OUTPUTS["model.json"], abs=0.05) != LAST_OUTPUTS["learned.bin"]


@pytest.mark.parametrize(
    ("name", "old", "new", "command"),
    [
        ("model.json", b'"version": 1', b'"version": 9', ("export", "model.json", "-o", "out")),
        ("learner.esngen.json", b'"version": 1', b'"version": 9', ("verify", "learner.h")),
        ("learned.bin", b"ESN\1", b"ESN\x09", ("absorb", "model.json", "learned.bin", "-o", "new.json")),
    ],
)
def test_newer_version_is_rejected_with_its_number(name, old, new, command, esngen_cli, tmp_path):
    shutil.copytree(V1_SAMPLES, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((V1_SAMPLES / name).read_bytes().replace(old, new, 1))
    message = esngen_cli(*command, status=2).stderr
    assert name in message and "version 9" in message and "upgrade esngen" in message
