"""Runs one fuzzer for a given time, and prints the first seed of each distinct failure."""

import argparse
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import polars as pl

from tests.support.fuzzers.registry import FUZZERS


def describe_failure(error):
    """Identify a failure by its exception type and its innermost frame outside third-party packages."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.fuzzers", description=__doc__)
    parser.add_argument("name", choices=FUZZERS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("first_seed", type=int, nargs="?", default=1000)
    arguments = parser.parse_args()
    outcome_counts, failure_counts = Counter(), Counter()
    seed, deadline = arguments.first_seed, time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as directory:
        run_case = FUZZERS[arguments.name](Path(directory))
        while time.monotonic() < deadline:
            try:
                outcome_counts[run_case(random.Random(seed))] += 1
            except (Exception, pl.exceptions.PanicException) as error:
                failure = describe_failure(error)
                if failure not in failure_counts:
                    print(f"seed {seed}: {failure}: {error!s:.400}", flush=True)
                failure_counts[failure] += 1
            seed += 1
    print(f"outcomes: {dict(outcome_counts)}\nfailures: {dict(failure_counts)}")
    return 1 if failure_counts else 0


if __name__ == "__main__":
    sys.exit(main())
