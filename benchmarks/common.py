"""Argument parsing, table output and header compilation, shared by the benchmarks."""

import argparse
import tempfile
from collections.abc import Iterable
from typing import Any

import esngen
from esngen.render.manifest import Manifest
from esngen.verify.host import HostRunner


def create_parser(description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def print_table(headers: list[str], rows: Iterable[list[str]]) -> None:
    """Print a Markdown table, each row as soon as it is available."""
    print(f"\n| {' | '.join(headers)} |\n" + "|---" * len(headers) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def compile_for_host(model: esngen.Model, **export_options: Any) -> HostRunner:
    """Export `model`, and return a runner of the compiled header in its initial state."""
    with tempfile.TemporaryDirectory() as directory:
        header = esngen.export(model, directory, **export_options)
        runner = HostRunner(header, Manifest.from_header(header))
    runner.init()
    return runner
