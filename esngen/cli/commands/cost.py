"""`esngen cost`."""

import math

from esngen.backends.registry import TARGETS
from esngen.cli.arguments import CostArguments
from esngen.cli.output import print_json, print_table
from esngen.cli.serializers import serialize_resources
from esngen.common.errors import InputError
from esngen.measure.resources import ResourceReport, measure_resources
from esngen.pipeline.table import Cell, Table
from esngen.render.manifest import Manifest


def run_command(arguments: CostArguments) -> None:
    clock_mhz = arguments.clock
    if clock_mhz is None:
        clock_mhz = TARGETS[Manifest.from_header(arguments.header).config.target].toolchain.default_clock_mhz
    if not 0 < clock_mhz < math.inf:
        raise InputError(f"--clock must be a number of megahertz above 0, not {clock_mhz:g}")
    report = measure_resources(arguments.header, arguments.optimization_level)
    if arguments.as_json:
        print_json(serialize_resources(report, clock_mhz))
    else:
        _print_resources(report, clock_mhz)


def _print_resources(report: ResourceReport, clock_mhz: float) -> None:
    rows: list[list[Cell]] = []
    for name, profile in report.functions.items():
        rate_hz = report.compute_sample_rate(name, clock_mhz)
        sizes = [profile.flash_bytes, profile.ram_bytes, profile.stack_bytes]
        instructions = [round(profile.instructions.mean), profile.instructions.maximum]
        cycles = [round(profile.cycles.mean), profile.cycles.maximum]
        rows.append([name, *sizes, *instructions, *cycles, int(rate_hz) or rate_hz])
    cycles_header = "est. cycles" if report.cycles_estimated else "cycles"
    headers = ["function", "flash", "RAM", "stack", "instructions", "max", cycles_header, "max", "samples/s"]
    title = f"On an emulated {report.core}, built by {report.compiler}. Sizes are in bytes."
    print_table(Table(headers, rows, title, footer=f"Cycles are {report.cycles_basis}."))
    print(f"Rates are for the maximum observed cycles, at {clock_mhz:g} MHz with nothing else running.")
    if "learn" in report.functions:
        print("The flash and rate of a learning function include its step function.")
    if "correct_state" in report.functions:
        print("The flash and rate of correct_state include its step function.")
