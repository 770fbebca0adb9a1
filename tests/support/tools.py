"""External programs that tests need."""

import os
import shutil
import subprocess

import pytest

from esngen.backends.registry import TARGETS

STRICT_FLAGS = ["-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-pedantic", "-Werror"]


def require_programs(*programs):
    """Skip the test if a program is not installed; in CI, fail it."""
    for program in programs:
        if shutil.which(program) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def require_toolchain(target):
    require_programs(TARGETS[target].toolchain.compiler)


def run_command(*command, cwd=None):
    """Run `command`, assert that it succeeds, and return its standard output."""
    require_programs(str(command[0]))
    process = subprocess.run([str(argument) for argument in command], capture_output=True, text=True, cwd=cwd)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
