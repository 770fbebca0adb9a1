"""Online learning in the generated C is bit-exact with the reference implementation, for any model."""

import dataclasses

import numpy as np
import pytest

from esngen.backends.registry import TARGETS
from esngen.quantize.online_reference import learn_integers
from esngen.verify.host import HostRunner
from esngen.verify.inference_checks import Verifier
from esngen.verify.verification import open_runner
from tests.support.headers import assert_bit_exact, export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import STRICT_FLAGS, require_toolchain

FORMATS_AND_RULES = [(None, "bpdc"), (None, "rls"), ("narrow", "bpdc"), ("narrow", "bpdc"), ("wide", "bpdc")]
UBSAN_FLAGS = [*STRICT_FLAGS, "-O1", "-fsanitize=undefined,float-cast-overflow"]


def create_learning_model(seed, **options):
    """A random model with weak readout feedback. Odd seeds also have a validation RMSE."""
    model = create_random_model(seed, **options)
    output_count, w_out = len(model.outputs), model.w_out.copy()
    w_out[:, -output_count:] = w_out[:, -output_count:].clip(-0.3, 0.3)
    if seed % 4 == 1:
        w_out[:, -output_count:], model = 0, dataclasses.replace(model, output_leak=1)
    rmse = [0.1 * channel.scale for channel in model.outputs] if seed % 2 else None
    return dataclasses.replace(model, w_out=w_out, held_back_rmse=rmse)


@pytest.mark.parametrize("seed", range(300, 335))
def test_random_models_are_bit_exact_on_the_host_under_ubsan(seed, tmp_path, capfd):
    format_name, online = FORMATS_AND_RULES[seed % 5]
    header, manifest = export_in_format(
        create_learning_model(seed), tmp_path, "generic", format_name, online=online
    )
    assert_bit_exact(HostRunner(header, manifest, UBSAN_FLAGS), manifest)
    assert "runtime error" not in capfd.readouterr().err


@pytest.mark.parametrize("target", sorted(TARGETS.keys() - {"generic"}))
@pytest.mark.parametrize("seed", range(400, 405))
def test_random_models_are_bit_exact_on_every_core(target, seed, tmp_path):
    require_toolchain(target)
    (format_name, online), model = (
        FORMATS_AND_RULES[seed % 5],
        create_learning_model(seed, unit_counts=(2, 3, 5)),
    )
    header, manifest = export_in_format(model, tmp_path, target, format_name, online=online)
    assert_bit_exact(open_runner(header, manifest, "emulator", [*STRICT_FLAGS, "-Os"]), manifest, updates=300)


@pytest.mark.parametrize("output_leak", [1, 0.01])
def test_saturated_weight_deltas_do_not_overflow(output_leak, tmp_path, capfd):
    model = create_dense_model(6, 3, input_range=(-50, 50), output_leak=output_leak)
    header, manifest = export_in_format(model, tmp_path, online="bpdc", rate=1.0)
    rng = np.random.default_rng(0)
    inputs = rng.choice([-32767, 32766, 1, 300], (200_000, 3))
    targets = np.where(inputs[:, :2] > 0, 32767, -32767) * np.repeat([1, -1], 100_000)[:, None]
    runner = HostRunner(header, manifest, UBSAN_FLAGS)
    runner.init()
    assert np.array_equal(
        runner.learn_q(inputs, targets), learn_integers(manifest.plan, [inputs], [targets])[0][0]
    )
    assert "runtime error" not in capfd.readouterr().err


def test_verify_runs_100_000_updates_and_detects_a_wrong_constant(tmp_path):
    header, manifest = export_in_format(create_dense_model(output_leak=0.5), tmp_path, online="bpdc")
    checks = {
        check.function: check for check in Verifier(manifest, []).run_checks(HostRunner(header, manifest))
    }
    assert checks["learn_q"].step_count * 7 / 8 >= 100_000
    assert not any(check.failure for check in checks.values())
    header.write_text(header.read_text().replace("48000", "48100"))
    checks = Verifier(manifest, []).run_checks(HostRunner(header, manifest))
    assert {check.function for check in checks if check.failure} == {"learn", "learn_q", "save"}
