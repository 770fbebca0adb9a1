"""Generated C is bit-exact with the reference implementation, on the host and on emulated cores."""

import numpy as np
import pytest

from esngen.backends.registry import TARGETS
from esngen.quantize.integer_reference import run_integers
from esngen.quantize.plan import FORMATS, STANDARD_FORMATS
from esngen.verify.host import HostRunner
from esngen.verify.verification import open_runner
from tests.support.headers import assert_bit_exact, export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import STRICT_FLAGS, require_programs, require_toolchain

SAMPLED_FORMATS = [None, "narrow", *STANDARD_FORMATS]  # None is float; the usual format has twice the weight
CORE_TARGETS = [name for name, target in TARGETS.items() if not target.is_generic]


@pytest.mark.parametrize("seed", range(72))
def test_random_models_on_the_host_under_ubsan(seed, tmp_path, capfd):
    header, manifest = export_in_format(
        create_random_model(seed), tmp_path, format_name=SAMPLED_FORMATS[seed % len(SAMPLED_FORMATS)]
    )
    flags = [*STRICT_FLAGS, "-O1", "-fsanitize=undefined,float-cast-overflow"]
    assert_bit_exact(HostRunner(header, manifest, flags), manifest)
    assert "runtime error" not in capfd.readouterr().err


@pytest.mark.parametrize("target", CORE_TARGETS)
@pytest.mark.parametrize("format_name", [None, *FORMATS])
def test_every_format_on_every_core(target, format_name, tmp_path):
    require_toolchain(target)
    model = create_dense_model(5, 2, 2, leak=[1, 0.3, 1, 0.01, 1], w_fb=0.01, output_leak=0.5)
    header, manifest = export_in_format(model, tmp_path, target, format_name)
    assert manifest.format_name == format_name
    assert_bit_exact(open_runner(header, manifest, "emulator", STRICT_FLAGS), manifest)


@pytest.mark.parametrize("seed", range(200, 206))
def test_random_models_on_the_host_with_clang(seed, tmp_path, monkeypatch):
    require_programs("clang")
    monkeypatch.setenv("CC", "clang")
    header, manifest = export_in_format(
        create_random_model(seed), tmp_path, format_name=SAMPLED_FORMATS[seed % len(SAMPLED_FORMATS)]
    )
    assert_bit_exact(HostRunner(header, manifest, STRICT_FLAGS), manifest)


def test_a_million_steps_in_uneven_batches_are_bit_exact(tmp_path):
    header, manifest = export_in_format(create_dense_model(leak=0.3, w_fb=0.02, output_leak=0.5), tmp_path)
    inputs = np.random.default_rng(0).integers(-32768, 32768, (1_000_000, 1))
    runner = HostRunner(header, manifest)
    runner.init()
    actual = np.vstack([runner.step_q(batch) for batch in np.split(inputs, [37, 100])])
    assert np.array_equal(actual, run_integers(manifest.plan, inputs))
