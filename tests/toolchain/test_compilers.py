"""The selection of the host compiler by the CC environment variable."""

import pytest

from esngen.common.errors import ToolError
from esngen.toolchain import compilers
from esngen.toolchain.compilers import find_host_compiler
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model


def create_program(path, script=""):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("name", ["gcc", r"msys64\bin\gcc.exe", r"Program Files (x86)\O'Neil\gcc.exe"])
@pytest.mark.parametrize(
    ("template", "flags"),
    [("{}", []), (" {}  -m64 '-DA=b c'", ["-m64", "-DA=b c"]), ('"{}" -m64', ["-m64"])],
)
def test_compiler_path_keeps_backslashes_and_spaces(name, template, flags, tmp_path, monkeypatch):
    path = create_program(tmp_path / name)
    monkeypatch.setenv("CC", template.format(path))
    assert find_host_compiler() == [path, *flags]


def test_flags_keep_backslashes_on_windows(tmp_path, monkeypatch):
    path = create_program(tmp_path / "ccache")
    monkeypatch.setattr(compilers, "_ESCAPE_CHARACTER", "")
    monkeypatch.setenv("CC", rf'{path} C:\bin\gcc.exe -I"C:\my headers\"')
    assert find_host_compiler() == [path, r"C:\bin\gcc.exe", "-IC:\\my headers\\"]


@pytest.mark.parametrize(
    ("value", "message"), [('"absent-gcc', "CC cannot be parsed"), ("absent-gcc -O2", "absent-gcc is not")]
)
def test_invalid_compiler_variable_is_reported(value, message, monkeypatch):
    monkeypatch.setenv("CC", value)
    with pytest.raises(ToolError, match=message):
        find_host_compiler()


def test_verify_distinguishes_compiler_failure_from_header_error(esngen_cli, tmp_path, monkeypatch):
    header, _ = export_in_format(create_dense_model(2), tmp_path, "generic", "narrow")
    header.write_text(header.read_text().replace("net_state", "renamed_state"))
    assert "does not compile" in esngen_cli("verify", header, status=1).stdout
    script = "echo 'batch.c:1:1: error: checking cache failed' >&2; exit 1"
    monkeypatch.setenv("CC", create_program(tmp_path / "my cc", script))
    assert "my cc failed: batch.c:1:1" in esngen_cli("verify", header, status=2).stderr
