"""The commands in the README and the docs run, and their links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.boards import require_emulator
from tests.support.tools import require_programs

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_script(script, directory):
    """Run a shell script, with training at low effort to save time, and return its standard output."""
    require_programs("bash", "cc")
    (directory / "examples").symlink_to(ROOT / "examples")
    script = script.replace("esngen train", "esngen train --effort low")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def to_anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_readme_commands_run(tmp_path):
    # .ci/run covers the commands that set up the virtual environment.
    (commands,) = (block for block in extract_code_blocks("README.md", "sh") if ".venv" not in block)
    run_script(f"python examples/motor_log.py\n{commands}", tmp_path)
    assert (tmp_path / "out/motor.h").exists()


def test_tutorial_commands_run_and_its_c_compiles(tmp_path):
    require_emulator("uno")
    (c_snippet,) = extract_code_blocks("docs/tutorial.md", "c")
    include, body = c_snippet.split("\n", 1)
    parameters = "float volts, float amperes, int probe_attached, float probe_celsius"
    (tmp_path / "snippet.c").write_text(f"{include}\nvoid run_snippet({parameters}) {{{body}}}\n")
    commands = "".join(extract_code_blocks("docs/tutorial.md", "sh"))
    output = run_script(commands + "cc -Werror -Iout -c snippet.c", tmp_path)
    assert "EEPROM" in output and (tmp_path / "out/motor.zip").exists()


def test_python_reference_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*extract_code_blocks("docs/python.md", "python"), {})
    assert (tmp_path / "out/filter.h").exists()


def test_every_command_is_in_cli_reference(esngen_cli):
    commands = re.findall(r"^  (\w+)  ", esngen_cli("--help").stdout, re.MULTILINE)
    assert len(commands) > 10
    assert [name for name in commands if f"| `{name}" not in (ROOT / "docs/cli.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list(map(to_anchor, re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)))
