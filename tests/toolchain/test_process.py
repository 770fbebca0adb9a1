"""The classification of compiler errors."""

import sys

import pytest

from esngen.common.errors import HeaderExecutionError, ToolError
from esngen.toolchain.process import run_compiler


@pytest.mark.parametrize(
    ("stderr", "error_type", "message"),
    [
        (
            "In function f\nnet.h:3:1: error: expected ';'",
            HeaderExecutionError,
            "does not compile: net.h:3:1",
        ),
        ("net.h:1:10: fatal error: stdint.h: No such file", ToolError, "failed: net.h:1:10: fatal error"),
        ("batch.c:40:3: error: too few arguments", HeaderExecutionError, "batch.c:40:3"),
        ("net.h:1:1: error: unknown type name", HeaderExecutionError, "net.h:1:1"),
        ("C:\\my out\\net.h:3:1: error: expected ';'", HeaderExecutionError, "net.h:3:1"),
        ("error.h: In function 'f':\nerror.h:3:1: error: x", HeaderExecutionError, "compile: error.h:3:1"),
        ("<command-line>: error: unknown type name 'net_state'", HeaderExecutionError, "net_state"),
        ("cc1.s: Assembler messages:\ncc1.s:9: Error: bad instruction", HeaderExecutionError, "cc1.s:9"),
        ("batch.c:1:1: error: checking cache failed", ToolError, "checking cache failed"),
        ("error.h: In function 'f':\nerror.h:9:1: internal compiler error: Killed", ToolError, "Killed"),
        ("cc1.s: Fatal error: can't write: 'No space left on device'", ToolError, "No space left"),
        ("error: unable to open batch.c: AccessDenied", ToolError, "AccessDenied"),
        ("ld: cannot find -lgcc", ToolError, "failed: ld: cannot find -lgcc"),
        ("", ToolError, "failed: exit status 1"),
    ],
)
def test_compiler_error_is_attributed_to_header_or_toolchain(stderr, error_type, message):
    with pytest.raises(error_type, match=message):
        run_compiler([sys.executable, "-c", f"import sys; sys.exit({stderr!r})"])


def test_missing_compiler_raises_tool_error(tmp_path):
    with pytest.raises(ToolError, match="absent-gcc could not be run"):
        run_compiler([str(tmp_path / "absent-gcc")])
