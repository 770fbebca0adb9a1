"""Include guards, and file names that would shadow a system header."""

import dataclasses
import subprocess
from pathlib import Path

import pytest

import esngen
from esngen.render.config import ExportConfig
from esngen.render.identity import compute_model_id
from esngen.verify.host import run_header
from tests.support.models import create_dense_model
from tests.support.tools import require_programs, run_command


@pytest.mark.parametrize("suffix", [".h", "_selftest.h"])
@pytest.mark.parametrize(
    ("seed", "name", "precision", "is_same"),
    [
        (0, "net", "float", True),
        (1, "net", "float", False),
        (1, "Net", "float", False),
        (0, "net", "fixed", False),
    ],
)
def test_only_identical_exports_share_an_include_guard(seed, name, precision, is_same, suffix, tmp_path):
    require_programs("gcc")
    esngen.export(create_dense_model(2), tmp_path / "a", "net", self_test=True)
    esngen.export(create_dense_model(2, seed=seed), tmp_path / "b", name, precision=precision, self_test=True)
    (tmp_path / "main.c").write_text(f'#include "a/net{suffix}"\n#include "b/{name}{suffix}"\n')
    process = subprocess.run(["gcc", "-fsyntax-only", tmp_path / "main.c"], capture_output=True, text=True)
    assert (process.returncode == 0) == is_same
    assert is_same or "another --name" in process.stderr


def test_the_model_id_depends_on_the_network_and_survives_saving(tmp_path):
    model = create_dense_model(2)
    model.with_metadata({"seed": 5}).save(tmp_path / "model.json")
    assert compute_model_id(esngen.load(tmp_path / "model.json")) == compute_model_id(model)
    assert compute_model_id(dataclasses.replace(model, bias=model.bias + 1e-6)) != compute_model_id(model)


@pytest.mark.parametrize("compiler", ["g++", "avr-g++"])
def test_every_header_that_the_standard_headers_include_is_reserved(compiler, tmp_path):
    names = "assert ctype errno inttypes limits math setjmp signal stdio stdlib string time unistd"
    (tmp_path / "main.c").write_text("".join(f"#include <{name}.h>\n" for name in names.split()))
    flags = ["-mmcu=atmega328p"] if compiler == "avr-g++" else []
    paths = map(Path, run_command(compiler, *flags, "-M", "main.c", cwd=tmp_path).split())
    stems = {path.stem for path in paths if path.parent.name == "include" and path.stem.isalnum()}
    assert len(stems) >= 12
    assert {
        stem for stem in stems - {"stdint"} if ExportConfig(stem, "avr", "fixed").file_stem == stem
    } == set()


@pytest.mark.parametrize("name", ["time", "Math", "WIRE", "arduino"])
def test_a_system_headers_name_changes_the_files_and_keeps_the_symbols(name, tmp_path):
    model = create_dense_model(2)
    header = esngen.export(model, tmp_path, name, format="arduino", self_test=True)
    assert header.name == f"model_{name}.h"
    assert not list(tmp_path.rglob(f"{name}.h"))
    assert f"#include <model_{name}.h>" in next(tmp_path.rglob("Inference.ino")).read_text()
    assert run_header(header, [0.5]) == pytest.approx(model.predict([0.5]), abs=1e-5)
    (tmp_path / "main.c").write_text(
        f"#include <math.h>\n#include <time.h>\n#include <{name}_selftest.h>\n"
        f"int main(void) {{ {name}_state s; {name}_init(&s); return time(0) < 0 || {name}_selftest(); }}\n"
    )
    run_command("gcc", "-Werror", f"-Imodel_{name}/src", "main.c", "-o", "main", cwd=tmp_path)
    run_command(tmp_path / "main")
