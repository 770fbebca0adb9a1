"""Generated headers, compiled into user programs."""

import re

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError
from esngen.render.config import to_identifier
from esngen.verify.host import run_header
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model, rename_inputs
from tests.support.tools import STRICT_FLAGS, require_toolchain, run_command

C99, CPP11 = ("-x", "c", "-std=c99"), ("-x", "c++", "-std=c++11")


def build_caller_source(name, function="use"):
    return (
        f'#include "{name}.h"\nvoid {function}({name}_state *s, float *io);\n'
        f"void {function}({name}_state *s, float *io) {{ {name}_init(s); {name}_step(s, io, io); }}\n"
    )


def compile_for_target(target, source, *flags):
    require_toolchain(target)
    toolchain, object_file = TARGETS[target].toolchain, source.with_suffix(".o")
    run_command(
        toolchain.compiler, *toolchain.flags, "-ffreestanding", *flags, "-c", source, "-o", object_file
    )
    return object_file


def get_binutil_name(target, tool):
    return TARGETS[target].toolchain.compiler.replace("gcc", tool)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("format_name", [None, "narrow", "wide"])
@pytest.mark.parametrize("units", [5, 40])
def test_builds_cleanly_as_c_and_cpp(target, format_name, units, tmp_path):
    export_in_format(create_random_model(7, unit_counts=[units]), tmp_path, target, format_name)
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    for language in (C99, CPP11):
        if target == "generic":
            for compiler in ("gcc", "clang"):
                run_command(compiler, *language, *STRICT_FLAGS, "-fsyntax-only", source)
        else:
            compile_for_target(target, source, *language, *STRICT_FLAGS, "-Os")


def test_clang_assembles_the_cortex_m4_kernel(tmp_path):
    esngen.export(create_dense_model(20, 3, leak=0.5), tmp_path, "net", "cortex-m4", "fixed")
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    flags = ("--target=thumbv7em-none-eabi", "-mcpu=cortex-m4", "-ffreestanding", *STRICT_FLAGS, "-O2")
    assert "smlad" in run_command("clang", *flags, "-S", source, "-o", "-")


def test_models_and_states_share_a_program(tmp_path):
    model = create_dense_model(inputs=2, outputs=2)
    esngen.export(model, tmp_path, "a", precision="float")
    esngen.export(model, tmp_path, "b", precision="fixed")
    (tmp_path / "other.cpp").write_text(build_caller_source("a", "use_a") + build_caller_source("b", "use_b"))
    (tmp_path / "main.cpp").write_text("""
        #include <math.h>
        #include <stdio.h>
        #include "a.h"
        #include "b.h"
        #include "b.h"
        int main() {
            a_state a; b_state b, other;
            a_init(&a); b_init(&b); b_init(&other);
            for (int t = 0; t < 5; t++) {
                float io_a[] = {0.5f, -0.25f}, io_b[] = {0.5f, -0.25f}, noise[] = {1, 1};
                a_step(&a, io_a, io_a); b_step(&other, noise, noise); b_step(&b, io_b, io_b);
                printf("%f %f %f %f\\n", io_a[0], io_a[1], io_b[0], io_b[1]);
            }
        }""")
    run_command("g++", "-O2", "main.cpp", "other.cpp", "-o", "program", cwd=tmp_path)
    actual = np.loadtxt(run_command(tmp_path / "program").splitlines())
    expected = model.predict([[0.5, -0.25]] * 5)
    assert actual == pytest.approx(np.hstack([expected, expected]), abs=2e-3)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("my-model", "my_model"),
        ("2fast", "model_2fast"),
        ("class", "class"),
        ("température", "temperature"),
        ("温度", "model"),
        ("stdint", "model_stdint"),
        ("linux", "linux"),
        ("../up", "up"),
    ],
)
def test_any_name_becomes_an_identifier(text, name, tmp_path):
    assert to_identifier(text) == name
    header = esngen.export(create_dense_model(), tmp_path, text)
    assert header == tmp_path / f"{name}.h"
    assert run_header(header, [0.5]) == pytest.approx(create_dense_model().predict([0.5]), abs=1e-5)


def test_column_names_cannot_escape_the_comment(tmp_path):
    names = ["a*/b", "end\\", "/*/", "what??/", "x\n#error", "*\\\n/", "{{ 7 }}", "\u202e°C"]
    header = esngen.export(rename_inputs(create_dense_model(inputs=8), names), tmp_path, "net")
    baseline = esngen.export(create_dense_model(inputs=8), tmp_path / "baseline", "net")
    assert header.read_text().isascii()
    assert (
        len({run_command("gcc", *C99, *STRICT_FLAGS, "-E", "-P", path) for path in (header, baseline)}) == 1
    )


def test_tiny_and_negative_zero_weights_are_exact(tmp_path):
    model = esngen.Model.from_weights(w_in=[[1]], w=[[-0.0]], w_out=[[1e-9, 0]])
    assert run_header(esngen.export(model, tmp_path), [1.0])[0, 0] == np.float32(1e-9)


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_out_of_range_inputs_saturate_and_nan_is_replaced(precision, tmp_path):
    header = esngen.export(create_dense_model(), tmp_path, precision=precision)
    outputs = run_header(header, [1e6, -1e6, np.inf, -np.inf, np.nan, 0.5])
    expected = run_header(header, [1, -1, 1, -1, 0, 0.5])
    assert np.array_equal(outputs[:4], expected[:4])
    # In fixed point, NaN's code is next to the mean's.
    assert outputs[4:] == pytest.approx(expected[4:], abs=1e-3 if precision == "fixed" else 0)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "avr"])
def test_the_integer_interface_links_no_float_routine(target, tmp_path):
    esngen.export(
        create_dense_model(input_range=(0, 4095), w_in=[1e-4] * 10), tmp_path, "net", target, "fixed"
    )
    (source := tmp_path / "use.c").write_text(
        '#include "net.h"\nvoid use(net_state *s, const int32_t *counts, int16_t *q)\n'
        "{ net_init(s); net_quantize_int(counts, q); net_step_q(s, q, q); }\n"
    )
    listing = run_command(
        get_binutil_name(target, "objdump"), "-dr", compile_for_target(target, source, "-O2")
    )
    assert "<use>:" in listing
    assert not re.search(r"__aeabi_\w*[fd]\w*2|__aeabi_[fd]|__\w+[sd]f\d|\.f32", listing)


def test_the_float_header_never_uses_double(tmp_path):
    esngen.export(create_dense_model(activation="sigmoid", leak=0.5), tmp_path, "net", "cortex-m4")
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    assert "__aeabi" not in run_command(
        "arm-none-eabi-nm", "-u", compile_for_target("cortex-m4", source, "-O0")
    )


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_no_constant_takes_ram_on_avr(precision, tmp_path):
    esngen.export(create_dense_model(40, leak=np.linspace(0.1, 1, 40)), tmp_path, "net", "avr", precision)
    (source := tmp_path / "use.c").write_text(build_caller_source("net"))
    sections = re.findall(
        r"^(\.\S+) +(\d+)", run_command("avr-size", "-A", compile_for_target("avr", source, "-Os")), re.M
    )
    assert {name.split(".")[1] for name, size in sections if int(size)} == {"text", "progmem", "comment"}


def test_zero_weights_generate_no_code(tmp_path):
    text = esngen.export(create_dense_model(w=np.eye(10, k=1) / 2), tmp_path, precision="fixed").read_text()
    assert len(re.findall(r"\d \* [vxy]\d", text)) == 10 + 9 + 22
    assert "No input can overflow it" in text


@pytest.mark.parametrize("name", ["net.h", "net.esngen.json"])
def test_only_generated_files_are_replaced(name, tmp_path):
    first = esngen.export(create_dense_model(), tmp_path, "net").read_bytes()
    assert esngen.export(create_dense_model(), tmp_path, "net").read_bytes() == first
    (tmp_path / name).write_text("user content")
    with pytest.raises(InputError, match="esngen did not write it"):
        esngen.export(create_dense_model(seed=1), tmp_path, "net")
    assert (tmp_path / name).read_text() == "user content"


def test_run_header_reads_a_data_frame_by_name(tmp_path):
    model = rename_inputs(create_dense_model(3, inputs=2), ["a", "b"])
    actual = run_header(esngen.export(model, tmp_path), pd.DataFrame({"b": [0.5], "a": [-0.25]}))
    assert actual == pytest.approx(model.predict([[-0.25, 0.5]]), abs=1e-5)
