"""`esngen verify` on the host and on an emulator."""

import json
import os
import re

import pytest

import esngen
from esngen.common.errors import InputError
from esngen.render.manifest import Manifest
from esngen.verify.verification import verify_header
from tests.support.models import create_dense_model
from tests.support.tools import require_toolchain


def edit_header(header, pattern, replacement):
    text, match_count = re.subn(pattern, replacement, header.read_text(), count=1)
    assert match_count
    header.write_text(text)


@pytest.mark.parametrize(
    ("precision", "pattern", "replacement"),
    [
        ("fixed", r"(\d+) \* x3", lambda match: f"{int(match[1]) + 1} * x3"),
        ("float", r"f \* x3", "f * 1.001f * x3"),
    ],
)
def test_edited_weight_fails_verification(precision, pattern, replacement, tmp_path, esngen_cli):
    header = esngen.export(create_dense_model(), tmp_path, precision=precision)
    assert "PASSED" in esngen_cli("verify", header).stdout
    edit_header(header, pattern, replacement)
    assert re.search(
        r"FAILED.* at step \d+, output \d \('y\d'\)", esngen_cli("verify", header, status=1).stdout
    )


def test_edited_kernel_fails_on_host_and_emulator(tmp_path):
    header = esngen.export(create_dense_model(), tmp_path, target="cortex-m4", precision="fixed")
    manifest = Manifest.from_header(header)
    edit_header(header, r"#include", "/* reviewed */\n#include")
    assert verify_header(header, manifest).failures == []
    edit_header(header, r"(in order of use \*/\s+0x\w+, 0x)\w\w", r"\g<1>00")
    assert "--on emulator" in verify_header(header, manifest).failures[0]
    require_toolchain("cortex-m4")
    failures = verify_header(header, manifest, runner_kind="emulator").failures
    assert "first differs at step" in failures[0]
    assert all("tuned kernel" in failure for failure in failures)


def test_compile_error_exits_with_status_1(tmp_path, esngen_cli):
    header = esngen.export(create_dense_model(), tmp_path)
    edit_header(header, "float sum;", "")
    assert "does not compile" in esngen_cli("verify", header, status=1).stdout


def test_user_data_runs_on_emulator(tmp_path, esngen_cli):
    require_toolchain("cortex-m4")
    header = esngen.export(create_dense_model(), tmp_path, target="cortex-m4")
    (tmp_path / "log.csv").write_text("u\n" + "0.25\n-0.5\n" * 20)
    report = json.loads(
        esngen_cli("verify", header, "--data", "log.csv", "--on", "emulator", "--json").stdout
    )
    assert report["passed"]
    for checks in report["checks"].values():
        assert [check["steps"] for check in checks if check["inputs"] == "your data"] == [40, 40]


@pytest.mark.parametrize(("on", "hint"), [("host", "apt install gcc"), ("emulator", "gcc-arm-none-eabi")])
def test_only_verify_requires_compiler(on, hint, tmp_path, esngen_cli):
    create_dense_model().save(tmp_path / "m.json")
    (tmp_path / "ziglang.py").touch()  # hides the package, since the command runs in this directory
    empty_path_environment = {**os.environ, "PATH": "", "CC": ""}
    esngen_cli("export", "m.json", "-o", ".", env=empty_path_environment)
    message = esngen_cli("verify", "m.h", "--on", on, status=2, env=empty_path_environment).stderr
    assert hint in message
    assert "esngen[toolchain]" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 9}, "version 9 is unknown"),
        ({"arithmetic": "narrow"}, "disagree"),
        ({"arithmetic": []}, "corrupt"),
        ({"options": {"name": "x; y", "target": "generic", "precision": "float"}}, "not a C identifier"),
        ({"options": None}, "corrupt"),
    ],
)
def test_corrupt_manifest_error_names_cause(change, message, tmp_path):
    header, path = esngen.export(create_dense_model(), tmp_path), tmp_path / "model.esngen.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    with pytest.raises(InputError, match=message):
        Manifest.from_header(header)


def test_a_missing_function_is_a_reported_failure(tmp_path):
    header = esngen.export(create_dense_model(2), tmp_path, "net")
    header.write_text(header.read_text().replace("net_check_inputs", "net_renamed"))
    (failure,) = verify_header(header, Manifest.from_header(header)).failures
    assert "net_check_inputs" in failure
