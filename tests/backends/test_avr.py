"""The AVR kernel, and portable C with a 16-bit int, on simavr."""

import dataclasses
import os
import re
import shutil

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import esngen
from esngen.backends.avr.backend import AvrBackend
from esngen.common.errors import HeaderExecutionError, InputError
from esngen.ir.lowering import lower_plan
from esngen.online import blob
from esngen.quantize.format_selection import run_single_precision
from esngen.quantize.integer_reference import run_integers
from esngen.quantize.online_reference import learn_integers
from esngen.quantize.plan import FORMATS, HALF_SCALE_FORMAT_NAME, STANDARD_FORMATS
from esngen.quantize.quantizer import build_plan
from esngen.render.config import ExportConfig
from esngen.render.header import build_parameters_for_export, render_header
from esngen.render.manifest import Manifest
from esngen.verify.simavr_runner import SimavrRunner
from esngen.verify.test_vectors import generate_raw_integers, generate_stress_inputs
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import STRICT_FLAGS, require_toolchain, run_command

OPTIMIZATION_LEVELS = ["-O0", "-Os", "-O2"]
Q15_FORMATS = ["narrow", "narrow", "wide readout", "wide weights"]


@pytest.fixture(autouse=True)
def require_avr_toolchain():
    require_toolchain("avr")


def assert_step_q_exact(header, manifest, flags=()):
    runner = SimavrRunner(header, manifest, [*STRICT_FLAGS, *flags])
    inputs = generate_raw_integers(manifest.model)[:100]
    inputs[50:] >>= 4
    runner.init()
    assert np.array_equal(runner.step_q(inputs), run_integers(manifest.plan, inputs))
    return runner


def assert_exact_for_every_input(header, manifest):
    runner, inputs = SimavrRunner(header, manifest), np.arange(-32768, 32768)[:, None]
    runner.init()
    assert np.array_equal(runner.step_q(inputs), run_integers(manifest.plan, inputs))


def export_exact_format(model, directory, format_name, **options):
    """Return (header, manifest) in exactly this format, with no fallback to a wider one."""
    config = ExportConfig("net", "avr", "fixed", **options)
    plan = build_plan(model, FORMATS[format_name], build_parameters_for_export(model, config))
    manifest = Manifest(model, config, format_name, plan, "")
    (directory / "net.h").write_text(render_header(model, manifest.config, manifest.plan))
    return directory / "net.h", manifest


def write_entry_function(directory, body):
    """Write a function `entry`, and return the compiler flags that add it to the harness."""
    (directory / "entry.h").write_text(f"void entry(int32_t rows, int16_t *in, int16_t *out) {{ {body} }}\n")
    return ["-include", str(directory / "entry.h")]


@pytest.mark.parametrize("seed", range(60))
def test_the_kernel_on_random_models(seed, tmp_path):
    header, manifest = export_in_format(create_random_model(seed), tmp_path, "avr", Q15_FORMATS[seed % 4])
    assert_step_q_exact(header, manifest, [OPTIMIZATION_LEVELS[seed % 3]])


@pytest.mark.parametrize("seed", range(16))
def test_units_multiplied_in_pairs(seed, tmp_path):
    rng = np.random.default_rng(seed)
    unit_count, output_count = int(rng.integers(7, 13)), int(rng.integers(1, 4))
    model = create_dense_model(
        unit_count,
        int(rng.integers(1, 4)),
        output_count,
        seed,
        activation=["tanh", "sigmoid"][seed % 2],
        w=rng.uniform(-1, 1, (unit_count, unit_count))
        * rng.choice([0.3, 20])
        * (rng.random((unit_count, unit_count)) < 0.9),
        leak=rng.choice([1, 0.3], unit_count),
        w_fb=rng.choice([0, 0.02]),
    )
    model = dataclasses.replace(
        model, x0=rng.choice([-1.0, 1.0], unit_count), linear=np.arange(unit_count) == seed
    )
    header, manifest = export_exact_format(model, tmp_path, HALF_SCALE_FORMAT_NAME)
    assert AvrBackend().is_candidate_faster(lower_plan(manifest.plan))
    assert_step_q_exact(header, manifest)


@pytest.mark.parametrize("seed", range(300, 316))
def test_the_kernel_optimized_for_size(seed, tmp_path):
    model = create_random_model(seed, unit_counts=(1, 3, 5))
    header, manifest = export_exact_format(model, tmp_path, "wide readout, small table", optimize="size")
    assert "net_kernel" in header.read_text()
    assert_step_q_exact(header, manifest)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_every_segment_of_the_small_table(activation, tmp_path):
    weights = {"w_in": [[20]], "w": [[0]], "bias": [0], "w_out": [[0, 1]], "out_bias": [0]}
    model = create_dense_model(1, 1, 1, activation=activation, **weights)
    assert_exact_for_every_input(
        *export_exact_format(model, tmp_path, "narrow, small table", optimize="size")
    )


@pytest.mark.parametrize("gain", [1e-3, 1, 2.1, 16, 3000])
@pytest.mark.parametrize("activation", ["tanh", "quadratic"])
def test_every_argument_of_an_activation(activation, gain, tmp_path):
    weights = {"w_in": [[gain]], "w": [[0]], "bias": [0], "w_out": [[0, 1]], "out_bias": [0]}
    assert_exact_for_every_input(
        *export_in_format(create_dense_model(1, 1, 1, activation=activation, **weights), tmp_path, "avr")
    )


@pytest.mark.parametrize(("unit_count", "density"), [(40, 0.03), (140, 0.01)])
def test_signals_beyond_the_displacement_range(unit_count, density, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"w": (unit_count, unit_count), "w_in": (unit_count, 40), "w_out": (2, unit_count + 40)}
    sparse = {key: rng.normal(0, 0.3, s) * (rng.random(s) < density) for key, s in shapes.items()}
    sparse["w_out"][0, -1] = 1
    assert_step_q_exact(*export_in_format(create_dense_model(unit_count, 40, **sparse), tmp_path, "avr"))


@pytest.mark.parametrize("seed", range(100, 115))
def test_portable_c_with_a_16_bit_int(seed, tmp_path):
    model, format_name = (
        create_random_model(seed, unit_counts=(1, 3, 8, 19)),
        [None, *STANDARD_FORMATS][seed % 5],
    )
    header, manifest = export_in_format(model, tmp_path, "avr", format_name)
    if format_name:
        assert_step_q_exact(header, manifest, ["-DNET_PORTABLE", "-Os"])
        return
    runner, inputs = (
        SimavrRunner(header, manifest, STRICT_FLAGS),
        generate_stress_inputs(model)["out of range"][:50],
    )
    runner.init()
    assert np.array_equal(runner.step(inputs), run_single_precision(model, inputs))


@pytest.mark.parametrize("seed", range(200, 212))
def test_online_learning_is_bit_exact(seed, tmp_path):
    model = create_random_model(seed, unit_counts=(2, 5, 6))  # the harness must fit 32 KB of flash
    model = dataclasses.replace(model, w_out=model.w_out * (np.arange(model.w_out.shape[1]) < 2))
    header, manifest = export_in_format(model, tmp_path, "avr", Q15_FORMATS[seed % 4], online="bpdc")
    # At -O2, the harness's unused float `learn` would inline 8 KB more.
    runner = SimavrRunner(header, manifest, [*STRICT_FLAGS, OPTIMIZATION_LEVELS[seed % 3], "-ULEARN"])
    inputs, rng = generate_raw_integers(model)[:300], np.random.default_rng(seed)
    inputs[:280] = inputs[:280] * 2 // 5  # a clamped input is not learned
    errors = (
        rng.integers(-32768, 32768, (300, len(model.outputs))) >> np.linspace(15, 0, 300, dtype=int)[:, None]
    )
    targets = (run_integers(manifest.plan, inputs) + errors).clip(-32768, 32767)
    (expected,), weight_deltas = learn_integers(manifest.plan, [inputs], [targets])
    runner.init()
    assert np.array_equal(runner.learn_q(inputs, targets), expected)
    assert np.array_equal(blob.decode_blob(model, runner.save()), weight_deltas)


def test_half_scale_is_selected_only_if_faster(tmp_path):
    def export_with_manifest(model, target="avr"):
        header = esngen.export(model, tmp_path, target=target, precision="fixed")
        return header, Manifest.from_header(header)

    dense = create_dense_model()
    assert export_with_manifest(dense, "cortex-m4")[1].format_name == "narrow"
    assert (
        export_with_manifest(dataclasses.replace(dense, w=np.diag(np.diag(dense.w))))[1].format_name
        == "narrow"
    )
    assert export_with_manifest(dense)[1].format_name == HALF_SCALE_FORMAT_NAME
    half_scale_cycles = assert_step_q_exact(*export_with_manifest(dense)).cycles
    assert half_scale_cycles < 0.8 * assert_step_q_exact(*export_in_format(dense, tmp_path, "avr")).cycles


@pytest.mark.parametrize("unit_count", [10, 20])
def test_out_may_alias_in_and_saved_registers_are_restored(unit_count, tmp_path):
    header, manifest = export_in_format(create_dense_model(unit_count, 6, 6, w_fb=0.01), tmp_path, "avr")
    body = "static net_state s; net_init(&s); memcpy(out, in, 12); net_step_q(&s, out, out);"
    runner = SimavrRunner(header, manifest, ["-include", "string.h", *write_entry_function(tmp_path, body)])
    inputs = generate_raw_integers(manifest.model)[:1]
    assert np.array_equal(
        runner.run_symbol("entry", inputs, np.int16, 6, np.int16), run_integers(manifest.plan, inputs)
    )


@pytest.mark.parametrize("optimization_level", OPTIMIZATION_LEVELS)
def test_two_models_and_two_copies_link_as_arduino_links_them(optimization_level, tmp_path):
    models = {
        "net": create_dense_model(6),
        "large": create_dense_model(18),
        "same_shape": create_dense_model(6, seed=1),
    }
    exports = {name: export_in_format(model, tmp_path, "avr", name=name) for name, model in models.items()}
    includes = "".join(f'#include "{name}.h"\n' for name in models)
    steps = "".join(
        f"{{ {name}_state s; {name}_init(&s); {name}_step_q(&s, in, out); out += 2; }}" for name in models
    )
    function = "void {}(int32_t, int16_t *in, int16_t *out) {{ {} }}\n"
    (tmp_path / "a.cpp").write_text(includes + function.format("other", steps))
    (tmp_path / "b.cpp").write_text(
        f'{includes}void other(int32_t, int16_t *, int16_t *);\nextern "C" __attribute__((used)) '
        + function.format("entry", steps + "other(1, in, out);")
    )
    flags = [
        "-mmcu=atmega328p",
        "-std=gnu++11",
        "-flto",
        optimization_level,
        *STRICT_FLAGS,
        "-nostartfiles",
        "-Wl,-u,entry",
    ]
    run_command("avr-g++", *flags, "a.cpp", "b.cpp", "-o", "both.elf", cwd=tmp_path)
    runner = SimavrRunner(*exports["net"])
    runner.load_program(tmp_path / "both.elf")
    expected = [run_integers(manifest.plan, np.array([[12345]])) for _, manifest in exports.values()]
    assert np.array_equal(
        runner.run_symbol("entry", [[12345]], np.int16, 12, np.int16), np.hstack(expected * 2)
    )


@pytest.mark.parametrize(
    ("chip", "has_kernel"),
    [("atmega8", True), ("atmega2560", True), ("atxmega128a1", True), ("attiny85", False)],
)
def test_other_chips_build_with_no_constant_in_ram(chip, has_kernel, tmp_path):
    export_in_format(create_dense_model(18, leak=0.5), tmp_path, "avr")
    (tmp_path / "main.c").write_text(
        '#include "net.h"\nint16_t io[2];\n'
        "int main(void) { net_state s; net_init(&s); for (;;) net_step_q(&s, io, io); }\n"
    )
    run_command(
        "avr-gcc", f"-mmcu={chip}", "-std=c99", "-Os", *STRICT_FLAGS, "main.c", "-o", "main.elf", cwd=tmp_path
    )
    with (tmp_path / "main.elf").open("rb") as file:
        elf = ELFFile(file)
        assert elf.get_section_by_name(".data").data_size == 0
        assert bool(elf.get_section_by_name(".symtab").get_symbol_by_name("net_kernel")) == has_kernel


def test_cycle_counts_match_the_instruction_set_manual(tmp_path):
    # Between the two OUTs the stack pointer is 256 too low, which must not count as stack use.
    allocate_frame = (
        "in r30,0x3d; in r31,0x3e; subi r30,lo8(300); sbci r31,hi8(300); out 0x3e,r31; out 0x3d,r30"
    )
    release_frame = "subi r30,lo8(-300); sbci r31,hi8(-300); out 0x3e,r31; out 0x3d,r30"
    code = f"{allocate_frame}; {release_frame}; mul r24,r24; clr r1; lpm".replace(";", "\\n")
    runner = SimavrRunner(
        *export_in_format(create_dense_model(2), tmp_path, "avr"),
        write_entry_function(tmp_path, f'__asm__("{code}");'),
    )
    runner.run_symbol("entry", [[0]], np.int16, 1, np.int16)
    assert (runner.instructions, runner.cycles, runner.stack_bytes) == (14, 10 + 2 + 1 + 3 + 4, 302)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ('__asm__("inc r1\\ninc r9");', HeaderExecutionError, "does not restore r1, r9"),
        ("for (;;);", HeaderExecutionError, "never returned"),
        ("volatile char big[2100]; big[0] = 1;", InputError, r"2,1\d\d bytes of RAM with its stack.* 2,048"),
    ],
)
def test_faults_on_the_core_are_reported(body, error, message, tmp_path):
    runner = SimavrRunner(
        *export_in_format(create_dense_model(2), tmp_path, "avr"), write_entry_function(tmp_path, body)
    )
    with pytest.raises(error, match=message):
        runner.run_symbol("entry", [[0]], np.int16, 1, np.int16)


@pytest.mark.parametrize(
    ("unit_count", "format_name"), [(105, "narrow"), (160, "narrow"), (88, None), (120, None)]
)
def test_flash_overflow_reports_the_required_size(unit_count, format_name, tmp_path):
    with pytest.raises(InputError, match=r"bytes of flash.* 32,768") as exception_info:
        SimavrRunner(*export_in_format(create_dense_model(unit_count), tmp_path, "avr", format_name))
    required_bytes = int(re.search(r"least ([\d,]+)", str(exception_info.value))[1].replace(",", ""))
    assert 2 * unit_count**2 < required_bytes < 6 * unit_count**2


def test_verify_runs_both_builds_and_reports_missing_tools(tmp_path, esngen_cli):
    header = esngen.export(create_dense_model(3), tmp_path, target="avr")
    verify = ("verify", header, "--on", "emulator")
    assert "ATmega328P, tuned kernel; emulated ATmega328P, portable C" in esngen_cli(*verify).stdout
    assert "apt install gcc-avr" in esngen_cli(*verify, status=2, env={**os.environ, "PATH": ""}).stderr
    without_headers = {**os.environ, "CC": f"{shutil.which('cc')} -nostdinc"}
    assert "apt install libsimavr-dev" in esngen_cli(*verify, status=2, env=without_headers).stderr
