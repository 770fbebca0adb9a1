"""Fuzzers for the JSON documents: model files and manifests."""

import json
from pathlib import Path

import numpy as np

import esngen
from esngen.backends.registry import TARGETS
from esngen.quantize.plan import FORMATS
from esngen.render.manifest import Manifest, get_manifest_path
from esngen.verify.verification import verify_header
from tests.support.corruption import JSON_EDGE_VALUES, mutate_bytes, mutate_json
from tests.support.fuzzers.rejection import try_call
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import run_command

_SAMPLE_DIRECTORY = Path(__file__).parents[2] / "samples"


def create_model_file_fuzzer(directory):
    """A model that loads must round-trip, predict finite values, and export valid C or be rejected."""
    documents = [json.loads(json.dumps(create_random_model(seed, [1, 2, 3]).to_dict())) for seed in range(12)]
    documents += [json.loads(path.read_text()) for path in sorted(_SAMPLE_DIRECTORY.glob("*/model*.json"))]
    mutated_path, saved_path = directory / "mutated.json", directory / "saved.json"

    def run_case(rng):
        _write_mutated_document(rng, rng.choice(documents), mutated_path, JSON_EDGE_VALUES)
        if (model := try_call(esngen.load, mutated_path)) is None:
            return "rejected"
        model.save(saved_path)
        assert esngen.load(saved_path).to_dict() == model.to_dict()
        assert np.isfinite(try_call(model.predict, np.ones((5, len(model.inputs))))).all()
        precision, online = rng.choice(["float", "fixed"]), rng.choice([None, None, "bpdc"])
        options = {
            "target": rng.choice(list(TARGETS)),
            "precision": precision,
            "online": online,
            "force": True,
        }
        if try_call(esngen.export, model, directory, **options, self_test=True) is None:
            return "not exported"
        run_command("gcc", "-Wall", "-Werror", "-fsyntax-only", "-x", "c", directory / "model_selftest.h")
        return "exported"

    return run_case


def create_manifest_fuzzer(directory):
    """A valid header is verified against a mutated manifest."""
    exports = [
        export_in_format(create_dense_model(3), directory, "generic", format_name, name, **options)
        for name, format_name, options in [
            ("a", "narrow", {}),
            ("b", "narrow", {"online": "bpdc", "rate": 0.5}),
            ("c", None, {"online": "rls"}),
        ]
    ]
    replacements = [
        *JSON_EDGE_VALUES,
        *FORMATS,
        *TARGETS,
        "float",
        "fixed",
        "bpdc",
        "rls",
        "size",
        "a",
        "-o x",
    ]

    def run_case(rng):
        header, valid_manifest = rng.choice(exports)
        document = json.loads(valid_manifest.to_json())
        if rng.random() < 0.1:  # a valid model of another shape
            document["model"] = create_dense_model(3, rng.randint(1, 3), rng.randint(1, 3)).to_dict()
            get_manifest_path(header).write_text(json.dumps(document))
        else:
            _write_mutated_document(rng, document, get_manifest_path(header), replacements)
        if (manifest := try_call(Manifest.from_header, header)) is None:
            return "rejected"
        report = try_call(verify_header, header, manifest)
        return "passed" if report and not report.failures else "failed"

    return run_case


def _write_mutated_document(rng, document, path, replacements):
    for _ in range(rng.choice([1, 1, 2])):
        document = mutate_json(rng, document, replacements)
    data = json.dumps(document).encode()
    path.write_bytes(mutate_bytes(rng, data) if rng.random() < 0.1 else data)
