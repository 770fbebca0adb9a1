"""Times each command and each Python call, on synthetic logs of three sizes. Run it on an idle machine.

python benchmarks/commands.py

"Cold" is the first run after installation, with an empty numba cache. Training is at low effort;
training.py times the default.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from common import print_table
from plants import simulate_mixer

import esngen
from esngen.online.replay import replay
from esngen.verify.host import run_header

ROW_COUNTS = (1000, 100_000, 1_000_000)
COMMANDS = (
    "--help",
    "inspect log.csv",
    "train log.csv --inputs 1,2,3,4 --targets 5,6 --effort low -o m.json",
    "predict m.json log.csv -o out.csv",
    "score m.json log.csv",
    "score m.json log.csv --online bpdc",
    "report m.json log.csv -o r.html",
    "export m.json --target cortex-m0 -o .",
    "verify m.h",
    "verify m.h --data log.csv",
    "verify m.h --on emulator",
    "cost m.h",
    "flash m.h --board microbit --emulate",
)

# Runs in a small intermediate process, because a child's peak memory starts at its parent's.
TIMER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
process = subprocess.run(sys.argv[1:], capture_output=True, text=True)
peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
print(f"{time.perf_counter() - start_time:.1f} s, {peak_megabytes} MB")
sys.exit(process.stderr if process.returncode else 0)
"""


def write_log(directory: Path, row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(300)
    u, y = simulate_mixer(row_count, rng)
    log = pl.DataFrame(np.hstack([u, y + 0.02 * y.std(axis=0) * rng.normal(size=y.shape)]))
    log.write_csv(directory / "log.csv", float_precision=5)
    return log


def measure_commands(directory: Path) -> list[str]:
    """Return the wall time and peak memory of each of COMMANDS, as table cells."""
    prefix = [sys.executable, "-c", TIMER_SCRIPT, sys.executable, "-m", "esngen"]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(directory / "cache")}
    return [
        subprocess.check_output(
            [*prefix, *command.split()], cwd=directory, env=environment, text=True
        ).strip()
        for command in COMMANDS
    ]


def measure_python_calls(directory: Path, log: pl.DataFrame) -> dict[str, str]:
    """Return the shorter of two wall times of each call, as table cells."""
    u, y = log[:, :4], log[:, 4:]
    model = esngen.load(directory / "m.json")
    calls: dict[str, Callable[[], object]] = {
        "fit": lambda: esngen.fit(u, y, effort="low"),
        "load": lambda: esngen.load(directory / "m.json"),
        "Model.save": lambda: model.save(directory / "copy.json"),
        "Model.predict": lambda: model.predict(u),
        "replay": lambda: replay(model, [u.to_numpy()], [y.to_numpy()]),
        "export": lambda: esngen.export(model, directory, target="cortex-m0"),
        "run_header": lambda: run_header(directory / "m.h", u.to_numpy()),
    }
    return {
        name: f"{min(measure_seconds(call), measure_seconds(call)):.2g} s" for name, call in calls.items()
    }


def measure_seconds(call: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_log(directory, ROW_COUNTS[0])
        command_columns, call_columns = [measure_commands(directory)], []
        for row_count in ROW_COUNTS:
            log = write_log(directory, row_count)
            command_columns.append(measure_commands(directory))
            call_columns.append(measure_python_calls(directory, log))
    size_headers = [f"{row_count:,} rows" for row_count in ROW_COUNTS]
    command_rows = (
        [f"`{command}`", *cells] for command, *cells in zip(COMMANDS, *command_columns, strict=True)
    )
    call_rows = ([f"`{name}`", *(column[name] for column in call_columns)] for name in call_columns[0])
    print_table(["Command", "Cold", *size_headers], command_rows)
    print_table(["Call", *size_headers], call_rows)


if __name__ == "__main__":
    main()
