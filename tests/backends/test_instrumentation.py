"""Compiler instrumentation must not change a naked kernel, and must not break the AVR kernel."""

import re

import pytest

from tests.backends.test_avr import assert_step_q_exact
from tests.support.cores import CORES
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import require_toolchain, run_command

COMMON_FLAGS = [
    "--coverage",
    "-pg",
    "-finstrument-functions",
    "-fstack-protector-all",
    "-fsanitize=undefined",
]
FLAGS_BY_COMPILER = {
    "gcc": [
        [*COMMON_FLAGS, "-fsanitize-coverage=trace-pc,trace-cmp", "-fsanitize=kernel-address"],
        ["-fprofile-generate", "-fzero-call-used-regs=all", "-fharden-compares"],
        ["-fsanitize=thread", "-ftrivial-auto-var-init=pattern"],
    ],
    "clang": [
        [*COMMON_FLAGS, "-fsanitize-coverage=trace-pc-guard,inline-8bit-counters,stack-depth"],
        ["-fprofile-instr-generate", "-fcoverage-mapping", "-finstrument-functions-after-inlining"],
        ["-fprofile-generate", "-fsanitize-coverage=trace-pc", "-Xclang", "-fsanitize=kernel-address"],
    ],
}


def compile_kernel(command, directory):
    """Return the instructions of net_kernel."""
    listing = run_command(*command, "-ffreestanding", "-w", "-S", "use.c", "-o", "-", cwd=directory)
    body = re.search(r"^net_kernel\S*:(.*?)\.size\s+net_kernel", listing, re.DOTALL | re.MULTILINE)[1]
    return [re.sub(r"\.L\w+", "", line) for line in re.findall(r"^\s*([a-z]+\b[^:\n]*)$", body, re.MULTILINE)]


@pytest.mark.parametrize("compiler", FLAGS_BY_COMPILER)
@pytest.mark.parametrize("core", CORES)
def test_instrumentation_adds_nothing_to_a_naked_kernel(core, compiler, tmp_path):
    export_in_format(create_dense_model(2), tmp_path, core)
    (tmp_path / "use.c").write_text(
        '#include "net.h"\nvoid use(net_state *s, int16_t *io) { net_step_q(s, io, io); }\n'
    )
    gcc, clang_flags, machine_flags = CORES[core]
    for level in ("-O0", "-O2"):
        command = [*(gcc if compiler == "gcc" else ["clang", *clang_flags]), *machine_flags, level]
        expected = compile_kernel(command, tmp_path)
        length = 1 + max(i for i, line in enumerate(expected) if re.match(r"pop.*pc|bx\s+lr|ret", line))
        for flags in FLAGS_BY_COMPILER[compiler]:
            # Instructions after the kernel's own return are never executed.
            assert compile_kernel([*command, *flags], tmp_path)[:length] == expected[:length], flags


@pytest.mark.parametrize(("unit_count", "level"), [(3, "-O0"), (3, "-Os"), (18, "-O2")])
def test_the_avr_kernel_runs_with_coverage(unit_count, level, tmp_path):
    require_toolchain("avr")
    header, manifest = export_in_format(create_dense_model(unit_count), tmp_path, "avr")
    assert_step_q_exact(header, manifest, [level, "-fprofile-arcs"])
