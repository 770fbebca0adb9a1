"""The 32-bit kernels are bit-exact with the reference implementation in every build, and obey the ABI."""

import dataclasses
import re

import numpy as np
import pytest

import esngen
from esngen.quantize.format_selection import run_single_precision
from esngen.quantize.integer_reference import run_integers
from esngen.render.manifest import Manifest
from esngen.verify.test_vectors import generate_raw_integers, generate_stress_inputs
from tests.support.cores import CORES, AbiCheckedFirmware
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import STRICT_FLAGS, run_command

# (core, fixed-point format or None for float)
KERNELS = [("cortex-m0", "narrow"), ("cortex-m4", "narrow"), ("rv32", "narrow")]
KERNELS += [("cortex-m4", None), ("cortex-m4", "wide"), ("rv32", "12-bit weights")]
parametrize_kernels = pytest.mark.parametrize(("core", "format_name"), KERNELS)

CPP_FLAGS = ["-x", "c++", "-std=c++11", "-fno-exceptions"]
BUILDS = [
    ("gcc", ["-O2", "-std=c99"]),
    ("clang", ["-O2", "-std=c99"]),
    ("gcc", ["-O0", "-fstack-protector-all"]),
    ("clang", ["-O0", "-fstack-protector-all"]),
    ("gcc", ["-Os", *CPP_FLAGS]),
    ("clang", ["-Os", *CPP_FLAGS]),
    ("gcc", ["-O2", "-flto"]),
    ("gcc", ["-O2", "-fPIC", "-fno-omit-frame-pointer"]),
    ("clang", ["-O2", "-fPIC", "-fno-omit-frame-pointer"]),
]


def assert_firmware_exact(
    model, directory, core, format_name, build=BUILDS[0], row_count=200, simulate_interrupts=False, **options
):
    """Build the firmware, assert that it equals the reference on stress inputs, and return it."""
    header, manifest = export_in_format(model, directory, core, format_name, **options)
    firmware = AbiCheckedFirmware(header, core, format_name is not None, *build)
    row_count = min(row_count, 100_000 // model.unit_weights.size)
    if manifest.plan:
        inputs = generate_raw_integers(model)[:row_count]
        inputs[row_count // 2 :] //= 50
        expected = run_integers(manifest.plan, inputs)
    else:
        inputs = np.vstack([case[: -(-row_count // 4)] for case in generate_stress_inputs(model).values()])
        expected = run_single_precision(model, inputs)
    np.testing.assert_array_equal(firmware.run(inputs, len(model.outputs), simulate_interrupts), expected)
    return firmware


def create_stress_model(unit_count=13, input_count=3, output_count=2, seed=0, **options):
    """A model with leaks, feedback, a linear unit, and weights large enough to trigger every clamp."""
    rng = np.random.default_rng(seed)
    leak = np.where(np.arange(unit_count) % 3, rng.uniform(0.001, 1, unit_count), 1)
    output_leak = 0.3 if output_count % 2 else 1
    model = create_dense_model(
        unit_count, input_count, output_count, seed, leak=leak, w_fb=0.1, output_leak=output_leak, **options
    )
    w_out = 4 * model.w_out + 0.01
    return dataclasses.replace(model, w_in=5 * model.w_in, w_out=w_out, linear=np.arange(unit_count) == 1)


@parametrize_kernels
@pytest.mark.parametrize("seed", range(100, 118))
def test_random_models(core, format_name, seed, tmp_path):
    assert_firmware_exact(create_random_model(seed), tmp_path, core, format_name, BUILDS[seed % len(BUILDS)])


@parametrize_kernels
@pytest.mark.parametrize("build", BUILDS, ids=lambda build: " ".join([build[0], *build[1]]))
def test_every_build_uses_the_kernel(core, format_name, build, tmp_path):
    assert assert_firmware_exact(create_stress_model(6), tmp_path, core, format_name, build).has_kernel


@parametrize_kernels
@pytest.mark.parametrize(
    ("unit_count", "input_count", "output_count", "activation"),
    [
        *((1, 1, 1, "tanh"), (10, 1, 2, "quadratic"), (11, 2, 1, "sigmoid")),
        *((32, 6, 3, "tanh"), (7, 20, 25, "quadratic"), (19, 1, 12, "tanh")),
    ],
)
def test_dense_shapes_under_interrupts(
    core, format_name, unit_count, input_count, output_count, activation, tmp_path
):
    model = create_stress_model(unit_count, input_count, output_count, activation=activation)
    firmware = assert_firmware_exact(model, tmp_path, core, format_name)
    assert firmware.has_kernel
    interrupted_outputs = firmware.run(np.ones((2, input_count)), output_count, simulate_interrupts=True)
    np.testing.assert_array_equal(interrupted_outputs, firmware.run(np.ones((2, input_count)), output_count))
    assert not re.search(r'"[^"\n]*\b(r9|gp|tp)\b', (tmp_path / "net.h").read_text())


@parametrize_kernels
def test_many_sparse_units_do_not_overflow_load_offsets(core, format_name, tmp_path):
    model = create_stress_model(110, 2, 2)
    weight_mask = np.random.default_rng(1).random(model.w.shape) < 0.05
    assert assert_firmware_exact(
        dataclasses.replace(model, w=4 * model.w * weight_mask), tmp_path, core, format_name
    ).has_kernel


@parametrize_kernels
def test_online_learning_keeps_the_kernel_for_the_units(core, format_name, tmp_path):
    assert assert_firmware_exact(create_stress_model(), tmp_path, core, format_name, online="bpdc").has_kernel


@parametrize_kernels
def test_zero_weights_emit_no_instructions(core, format_name, tmp_path):
    dense = create_dense_model(12)
    instruction_counts = [
        assert_firmware_exact(
            model, tmp_path, core, format_name, row_count=8, simulate_interrupts=True
        ).instruction_count
        for model in (dense, dataclasses.replace(dense, w=np.diag(np.diag(dense.w))))
    ]
    # At least one instruction for every two weights.
    assert instruction_counts[0] - instruction_counts[1] > 8 * 11 * 12 / 2


@pytest.mark.parametrize(
    ("target", "format_name", "core", "flags", "has_kernel"),
    [
        ("cortex-m0", "narrow", "cortex-m0", ["-mcpu=cortex-m23"], True),
        ("cortex-m0", "narrow", "cortex-m0", ["-mcpu=cortex-m3"], False),
        ("cortex-m0", "narrow", "cortex-m0", ["-mbig-endian"], False),
        ("cortex-m0", "narrow", "cortex-m0", ["-DNET_PORTABLE"], False),
        ("cortex-m4", "narrow", "cortex-m0", ["-mcpu=cortex-m33"], True),
        ("cortex-m4", "narrow", "cortex-m0", ["-mcpu=cortex-m7"], True),
        ("cortex-m4", "narrow", "cortex-m0", ["-mcpu=cortex-m3"], False),
        ("cortex-m4", "narrow", "rv32", [], False),
        ("cortex-m4", None, "cortex-m4", ["-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=softfp"], True),
        ("cortex-m4", None, "cortex-m4", ["-mfloat-abi=soft"], False),
        ("rv32", "narrow", "rv32", ["-march=rv32im"], True),
        ("rv32", "narrow", "rv32", ["-march=rv32ic"], False),
        ("rv32", "narrow", "rv32", ["-march=rv32emc", "-mabi=ilp32e"], False),
        ("rv32", "narrow", "rv32", ["-march=rv64imc", "-mabi=lp64"], False),
    ],
)
def test_predefined_macros_select_the_kernel(target, format_name, core, flags, has_kernel, tmp_path):
    header, _ = export_in_format(create_stress_model(5), tmp_path, target, format_name)
    gcc, _, machine_flags = CORES[core]
    options = [*machine_flags, *flags, *STRICT_FLAGS, "-ffreestanding", "-fkeep-inline-functions"]
    run_command(*gcc, *options, "-x", "c", "-c", header, "-o", tmp_path / "net.o")
    assert (b"net_kernel" in (tmp_path / "net.o").read_bytes()) == has_kernel


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("seed", range(300, 309))
def test_64_bit_accumulators(core, seed, tmp_path):
    format_name = ["wide readout", "wide weights", "wide"][seed % 3]
    assert_firmware_exact(
        create_random_model(seed), tmp_path, core, format_name, BUILDS[seed // 2 % len(BUILDS)], row_count=60
    )


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("format_name", [None, "narrow"])
@pytest.mark.parametrize("build", BUILDS[1:4], ids=["clang", "gcc -O0", "clang -O0"])
def test_large_networks_use_loops(core, format_name, build, tmp_path):
    firmware = assert_firmware_exact(create_stress_model(55), tmp_path, core, format_name, build, row_count=8)
    assert not firmware.has_kernel
    assert "net_dot_product(sum, row" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("seed", range(400, 412))
def test_random_models_for_size(core, seed, tmp_path):
    format_name = [None, "narrow, small table", "narrow, small table", "wide weights, small table"][seed % 4]
    build = BUILDS[seed % len(BUILDS)]
    assert not assert_firmware_exact(
        create_random_model(seed), tmp_path, core, format_name, build, 60, optimize="size"
    ).has_kernel


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_ten_units_fit_a_kilobyte(core, tmp_path):
    model = create_dense_model(leak=np.linspace(0.2, 1, 10))
    header = esngen.export(model, tmp_path, "net", core, "fixed", optimize="size")
    assert Manifest.from_header(header).config.optimize == "size"
    driver_bytes = 40
    assert AbiCheckedFirmware(header, core, flags=["-Os"]).flash_bytes - driver_bytes < 1024


@pytest.mark.parametrize(
    ("activation", "function"), [("tanh", np.tanh), ("sigmoid", lambda s: 1 / (1 + np.exp(-s)))]
)
def test_the_small_table_is_as_accurate_as_the_large_table(activation, function, tmp_path):
    weights = {"w_in": [[15]], "w": [[0]], "w_out": [[0, 1]], "bias": 0, "out_bias": 0}
    model, inputs = (
        esngen.Model.from_weights(**weights, activation=activation),
        np.arange(-32768, 32768)[:, None],
    )
    errors = []
    for format_name in ("narrow", "narrow, small table"):
        plan = export_in_format(model, tmp_path, "generic", format_name)[1].plan
        errors.append(np.std(run_integers(plan, inputs) / 32768 - function(15 * inputs / 32768)))
    assert errors[1] < min(1e-4, 1.3 * errors[0])


def test_short_weights_are_selected_only_if_faster_and_accurate(tmp_path):
    def get_exported_format(model, target="rv32"):
        return Manifest.from_header(esngen.export(model, tmp_path, target=target, force=True)).format_name

    model = create_dense_model()
    assert (get_exported_format(model), get_exported_format(model, "cortex-m0")) == (
        "12-bit weights",
        "narrow",
    )
    # Short weights are not faster for a diagonal matrix.
    assert get_exported_format(dataclasses.replace(model, w=np.diag(np.diag(model.w)))) == "narrow"
    w_in, w = np.tile(model.w_in[:5], (2, 1)), np.tile(model.w[:5], (2, 1))
    w[5:] *= 1.2
    cancelling_model = create_dense_model(
        w_in=w_in, w=w / 2, bias=0, w_out=np.r_[0, np.ones(5), -np.ones(5)][None], out_bias=0
    )
    # The output is a small difference of large terms.
    assert get_exported_format(cancelling_model) not in (
        "12-bit weights",
        "13-bit weights",
    )


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "quadratic"])
@pytest.mark.parametrize("output_count", [1, 2])
def test_wide_weights_on_a_16_bit_state_use_the_kernel(activation, output_count, tmp_path):
    model = create_stress_model(output_count=output_count, activation=activation)
    assert assert_firmware_exact(model, tmp_path, "cortex-m4", "wide weights").has_kernel
