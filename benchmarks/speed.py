"""Cycles of exported headers against hand-written C, on emulated cores. Counts do not depend on the host.

python benchmarks/speed.py                 # every table
python benchmarks/speed.py shapes size     # only these
"""

from collections.abc import Iterator

import numpy as np
from common import create_parser, print_table
from speed_baselines import Comparison, compare_with_baseline, create_dense_model

from esngen.common.errors import InputError

CORES = {"cortex-m0": "Cortex-M0+", "cortex-m4": "Cortex-M4F", "rv32": "RV32IMC", "avr": "ATmega328P"}
SHAPES = (  # (units, inputs, outputs)
    *((5, 1, 1), (5, 6, 3), (7, 2, 1), (10, 1, 2), (13, 3, 2), (16, 1, 1)),
    *((21, 4, 3), (25, 1, 1), (32, 1, 1), (32, 6, 3)),
)
LARGE_SHAPES = ((64, 1, 1), (100, 1, 1))

TableRows = Iterator[list[str]]


def format_speedup(baseline_cycles: float, generated_cycles: float) -> str:
    return f"{generated_cycles:,.0f} ({baseline_cycles / generated_cycles:.2f}x)"


def format_step_speedup(comparison: Comparison) -> str:
    return format_speedup(comparison.baseline.step_cycles, comparison.generated.step_cycles)


def format_flash_sizes(comparison: Comparison) -> str:
    return f"{comparison.baseline.flash_bytes:,}, {comparison.generated.flash_bytes:,}"


def generate_headline_rows() -> TableRows:
    for precision in ("fixed", "float"):
        comparisons = [
            compare_with_baseline(create_dense_model(), core, precision=precision) for core in CORES
        ]
        yield [f"{precision}, baseline", *(f"{baseline.step_cycles:,.0f}" for baseline, _ in comparisons)]
        yield [f"{precision}, esngen", *map(format_step_speedup, comparisons)]
        yield [f"{precision}, flash: baseline, esngen", *map(format_flash_sizes, comparisons)]


def generate_shape_rows() -> TableRows:
    def measure_cell(shape: tuple[int, int, int], core: str) -> str:
        try:
            return format_step_speedup(
                compare_with_baseline(create_dense_model(*shape), core, precision="fixed")
            )
        except InputError:
            return "too large"

    for shape in SHAPES + LARGE_SHAPES:
        yield [", ".join(map(str, shape)), *(measure_cell(shape, core) for core in CORES)]


def generate_float_rows() -> TableRows:
    for shape in SHAPES:
        comparison = compare_with_baseline(create_dense_model(*shape), "cortex-m4", precision="float")
        yield [", ".join(map(str, shape)), format_step_speedup(comparison)]


def generate_feature_rows() -> TableRows:
    for label, model, format_name in (
        ("leaky units", create_dense_model(leak=np.linspace(0.3, 0.9, 10)), None),
        ("feedback", create_dense_model(w_fb=0.02), None),
        ("quadratic", create_dense_model(activation="quadratic"), None),
        ("wide weights", create_dense_model(), "wide weights"),
        ("wide", create_dense_model(), "wide"),
        ("wide, quadratic", create_dense_model(activation="quadratic"), "wide"),
    ):
        comparisons = (compare_with_baseline(model, core, format_name, precision="fixed") for core in CORES)
        yield [label, *map(format_step_speedup, comparisons)]


def generate_learning_rows() -> TableRows:
    model = create_dense_model(output_count=1)
    comparisons = [compare_with_baseline(model, core, precision="fixed", online="bpdc") for core in CORES]
    yield ["`step_q`", *map(format_step_speedup, comparisons)]
    yield ["`learn_q`", *(format_speedup(*(cost.learn_cycles for cost in costs)) for costs in comparisons)]
    yield ["both", *(format_speedup(*(cost.total_cycles for cost in costs)) for costs in comparisons)]


def generate_size_rows() -> TableRows:
    model = create_dense_model()
    comparisons = [compare_with_baseline(model, core, precision="fixed", optimize="size") for core in CORES]
    yield ["cycles", *map(format_step_speedup, comparisons)]
    yield ["flash: baseline, esngen", *map(format_flash_sizes, comparisons)]


TABLES = {
    "headline": (["10 units, 1 input, 2 outputs", *CORES.values()], generate_headline_rows),
    "shapes": (["Units, inputs, outputs", *CORES.values()], generate_shape_rows),
    "floats": (["Units, inputs, outputs", "Cortex-M4F, float"], generate_float_rows),
    "features": (["10 units with", *CORES.values()], generate_feature_rows),
    "learning": (["`--online bpdc`", *CORES.values()], generate_learning_rows),
    "size": (["`--optimize size`, at -Os", *CORES.values()], generate_size_rows),
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    names = parser.parse_args().tables
    if unknown_names := set(names) - set(TABLES):
        parser.error(f"unknown table {unknown_names.pop()!r}; choose from {', '.join(TABLES)}")
    for name in names:
        headers, generate_rows = TABLES[name]
        print_table(headers, generate_rows())


if __name__ == "__main__":
    main()
