"""The harness function table, row batching, and the lookup of runners by target."""

import dataclasses
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

from esngen.backends.registry import TARGETS
from esngen.toolchain.sources import get_resource_path
from esngen.verify.emulated_runner import EmulatedRunner
from esngen.verify.host import HostRunner
from esngen.verify.runner import list_harness_functions
from esngen.verify.unicorn_runner import UNICORN_CPUS, UnicornRunner
from esngen.verify.verification import EMULATED_RUNNERS
from tests.support.headers import export_in_format
from tests.support.models import add_random_observer, create_dense_model


@pytest.mark.parametrize("target", TARGETS)
def test_target_resolves_to_emulated_runner(target):
    toolchain = TARGETS[target].toolchain
    runner_class = pkgutil.resolve_name(EMULATED_RUNNERS[toolchain.emulator])
    assert issubclass(runner_class, EmulatedRunner)
    assert runner_class is not UnicornRunner or toolchain.core in UNICORN_CPUS


def test_table_matches_harness_source_and_keeps_command_order(tmp_path):
    model = create_dense_model(2)
    adc_input = dataclasses.replace(model.inputs[0], whole=True, low=-100.0, high=100.0)
    _, manifest = export_in_format(dataclasses.replace(model, inputs=(adc_input,)), tmp_path, online="bpdc")
    functions = list_harness_functions(manifest)
    source = Path(get_resource_path("host_sim", "batch.c")).read_text()
    # A header has either online learning or an observer.
    _, observer_manifest = export_in_format(add_random_observer(model), tmp_path, name="observer")
    symbols = [function.symbol for function in (*functions, *list_harness_functions(observer_manifest))]
    assert list(dict.fromkeys(symbols)) == re.findall(r"^void (\w+)\(", source, re.MULTILINE)
    released_order = "init step step_q quantize quantize_int learn reset save load learn_q"
    assert " ".join(function.name for function in functions).startswith(released_order)


def test_batch_size_does_not_change_outputs(tmp_path, monkeypatch):
    runner = HostRunner(*export_in_format(create_dense_model(3), tmp_path))
    inputs = np.sin(np.arange(20))[:, None]
    runner.init()
    expected = runner.step(inputs)
    monkeypatch.setattr(runner, "_get_batch_size", lambda _: 7)
    runner.init()
    assert np.array_equal(runner.step(inputs), expected)
