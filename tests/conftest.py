import subprocess
import sys

import pytest


@pytest.fixture
def esngen_cli(tmp_path):
    """A function that runs `python -m esngen` in `tmp_path`, and asserts that it exits with `status`.

    It also asserts that there is no traceback, and that an input error is reported on one line.
    """

    def run_cli(*arguments, status=0, env=None):
        command = [sys.executable, "-m", "esngen", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
        assert process.returncode == status, process.stdout + process.stderr
        assert "Traceback" not in process.stderr
        if status == 2 and not process.stderr.startswith("Usage"):
            assert len(process.stderr.splitlines()) == 1, process.stderr
        return process

    return run_cli
