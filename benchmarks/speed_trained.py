"""Cycles and fixed-point error of trained models, against a dense model and an equally accurate ESN.

python benchmarks/speed_trained.py DATA   # DATA holds silverbox/train.csv and test.csv, as for accuracy.py
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import Task, create_narma10_task, load_measured_task
from common import create_parser, print_table
from speed import CORES
from speed_baselines import create_dense_model

import esngen
from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.measure.resources import measure_function
from esngen.quantize.integer_reference import run_plan
from esngen.render.config import Precision
from esngen.render.manifest import Manifest

ESN_UNIT_COUNTS = (25, 50, 100, 200, 400)


def export_and_profile(
    model: esngen.Model, core: str, precision: Precision = "fixed"
) -> tuple[Manifest, float]:
    """Return the manifest and the mean cycles per step, which are NaN if the model does not fit the chip."""
    with tempfile.TemporaryDirectory() as directory:
        header = esngen.export(model, directory, "net", core, precision)
        manifest = Manifest.from_header(header)
        try:
            profile = measure_function(header, manifest, "step_q" if manifest.plan else "step", ["-O2"])
        except InputError:
            return manifest, np.nan
    return manifest, profile.cycles.mean


def fit_esn_baseline(task: Task, max_errors: FloatArray) -> esngen.Model:
    """Return the smallest ESN whose test errors are within `max_errors`, or else the largest tried."""
    for unit_count in ESN_UNIT_COUNTS:
        model = task.fit_model(units=unit_count, refine="none")
        if np.all(task.compute_errors(model.predict) <= max_errors):
            break
    return model


def describe_model(model: esngen.Model, errors: FloatArray) -> str:
    size = f"{model.units} {model.activation} units, {model.weight_count:,} weights"
    return f"{size}, error {format_errors(errors)}"


def format_errors(errors: FloatArray) -> str:
    return ", ".join(f"{error:.3g}" for error in errors)


def format_cycle_ratio(baseline_cycles: float, trained_cycles: float, decimal_count: int) -> str:
    if np.isnan(baseline_cycles):
        return "too large"
    return f"{baseline_cycles:,.0f} ({baseline_cycles / trained_cycles:.{decimal_count}f}x)"


def run_task(name: str, task: Task) -> None:
    model = task.fit_model()
    float_errors = task.compute_errors(model.predict)
    esn = fit_esn_baseline(task, float_errors)
    print(f"\n{name}, trained: {describe_model(model, float_errors)}")
    print(f"{name}, ESN baseline: {describe_model(esn, task.compute_errors(esn.predict))}")

    def measure_column(core: str) -> dict[str, str]:
        manifest, cycles = export_and_profile(model, core)
        fixed_errors = task.compute_errors(partial(run_plan, manifest.plan))
        _, dense_cycles = export_and_profile(create_dense_model(model.units, 1, 1), core)
        esn_cycles = np.fmin(
            *(export_and_profile(esn, core, precision)[1] for precision in ("fixed", "float"))
        )
        return {
            "fixed-point format": str(manifest.format_name),
            "fixed-point error": format_errors(fixed_errors),
            "error increase over float": f"{(fixed_errors / float_errors).max() - 1:.1%}",
            "cycles": f"{cycles:,.0f}",
            "dense tanh model": format_cycle_ratio(dense_cycles, cycles, 2),
            "ESN baseline": format_cycle_ratio(esn_cycles, cycles, 0),
        }

    columns = [measure_column(core) for core in CORES]
    print_table(
        [name, *CORES.values()], ([label, *(column[label] for column in columns)] for label in columns[0])
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    run_task("Silverbox", load_measured_task(parser.parse_args().data, "silverbox"))
    run_task("NARMA-10", create_narma10_task())


if __name__ == "__main__":
    main()
