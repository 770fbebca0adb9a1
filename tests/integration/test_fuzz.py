"""A few seeded cases of each fuzzer. The expected outcomes show that its inputs reach past validation."""

import random

import pytest

from tests.support.fuzzers.registry import FUZZERS

# fuzzer -> (case count, outcomes that must occur)
EXPECTATIONS = {
    "logs": (400, {"read", "rejected"}),
    "model_files": (80, {"exported", "rejected"}),
    "manifests": (60, {"passed", "failed", "rejected"}),
    "requests": (5, {"responsive"}),
    "replies": (4, {"failed"}),
    "blobs": (3, {"consistent"}),
}


@pytest.mark.parametrize("name", FUZZERS)
def test_corrupt_input_is_rejected_or_handled(name, tmp_path):
    run_case, (case_count, expected_outcomes) = FUZZERS[name](tmp_path), EXPECTATIONS[name]
    assert {run_case(random.Random(seed)) for seed in range(case_count)} >= expected_outcomes
