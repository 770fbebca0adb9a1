"""Oversized model files and training options are rejected before memory is allocated for them."""

import json
import subprocess
import sys

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from tests.support.models import create_dense_model

LOAD_WITH_MEMORY_LIMIT = """
import resource, sys, esngen.model.model
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in sys.argv[1:]:
    try:
        esngen.load(name)
    except esngen.EsngenError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's RLIMIT_AS and /proc")
def test_oversized_model_files_are_rejected_within_a_memory_limit(tmp_path):
    valid = create_dense_model(2).to_dict()
    with (tmp_path / "sparse.json").open("wb") as file:
        file.truncate(10**10)
    (tmp_path / "values.json").write_text("[" + "{}," * 5_000_000 + "0]")
    (tmp_path / "deep.json").write_text("[" * 1_000_000)
    (tmp_path / "units.json").write_text(json.dumps({**valid, "w": [[0]] * 100_000}))
    (tmp_path / "string.json").write_text(json.dumps({**valid, "w": ["x" * 10**6, *[0] * 10**5]}))
    expected_messages = {
        "sparse.json": "100,000,000 bytes",
        "/dev/zero": "100,000,000 bytes",
        "values.json": "2,500,000 values",
        "deep.json": "is corrupt",
        "units.json": "1,000 units",
        "string.json": "real numbers",
    }
    process = subprocess.run(
        [sys.executable, "-c", LOAD_WITH_MEMORY_LIMIT, *expected_messages],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for message, expected_message in zip(
        process.stdout.splitlines(), expected_messages.values(), strict=True
    ):
        assert expected_message in message


@pytest.mark.parametrize(
    ("inputs", "outputs", "options", "expected_message"),
    [
        (1001, 1, {}, "1,000 inputs"),
        (1, 101, {}, "100 outputs"),
        (1, 1, {"units": 10**9, "refine": "none"}, "at most 1000"),
        (1000, 1, {}, "weights to refine"),
        (1, 100, {"units": 40}, "weights to refine"),
    ],
)
def test_training_beyond_a_size_limit_is_rejected(inputs, outputs, options, expected_message):
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match=expected_message):
        esngen.fit(rng.normal(size=(300, inputs)), rng.normal(size=(300, outputs)), **options)
