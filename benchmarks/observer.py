"""The observer's error on test logs, measured on the exported fixed-point C.

python benchmarks/observer.py DATA [NAME...]   # DATA has a directory per data set, as for accuracy.py
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import MEASURED_DATASETS, SKIPPED_ROW_COUNT, load_split
from common import compile_for_host, create_parser, print_table

import esngen
from esngen.common.arrays import FloatArray
from esngen.model.observer import add_last_offset, subsample_measurements
from esngen.train.observer import fit_observer
from esngen.verify.runner import Runner

HOT_START_MEASURED_ROW_COUNT, HOT_START_SKIPPED_ROW_COUNT = 5, 10


def run_observer(runner: Runner, inputs: FloatArray, measured: FloatArray) -> FloatArray:
    runner.init()
    return runner.run_function("correct_state", np.hstack([inputs, measured]))


def measure_errors(runner: Runner, data_directory: Path, name: str, interval: int) -> FloatArray:
    """Return the RMSE of a free run, of a free run plus the last measured offset, and of the observer."""
    test_data, residuals = load_split(data_directory, name, "test"), []
    for inputs, targets in zip(test_data.inputs, test_data.targets, strict=True):
        measured = subsample_measurements(targets, interval)
        free_run = run_observer(runner, inputs, targets * np.nan)
        outputs = [free_run, add_last_offset(free_run, measured), run_observer(runner, inputs, measured)]
        residuals.append((np.array(outputs) - targets)[:, SKIPPED_ROW_COUNT:])
    return np.asarray(np.sqrt(np.nanmean(np.hstack(residuals) ** 2, axis=(1, 2))))


def measure_hot_start(runner: Runner, data_directory: Path, name: str) -> list[float]:
    """Return the largest error of a free run, and of the observer with only the first rows measured."""
    log, errors = load_split(data_directory, name, "test_hot_start"), []
    for row_count in (0, HOT_START_MEASURED_ROW_COUNT):
        measured = log.targets[0].copy()
        measured[row_count:] = np.nan
        residuals = run_observer(runner, log.inputs[0], measured) - log.targets[0]
        errors.append(float(np.nanmax(np.abs(residuals[HOT_START_SKIPPED_ROW_COUNT:]))))
    return errors


def generate_rows(
    data_directory: Path, names: list[str], interval: int, model_directory: Path | None
) -> Iterator[list[str]]:
    ratios = []
    for name in names:
        training_data = load_split(data_directory, name, "train")
        if model_directory:
            model = esngen.load(model_directory / f"{name}.json")
        else:
            model = esngen.fit(training_data.inputs, training_data.targets)
        runner = compile_for_host(fit_observer(model, training_data), precision="fixed")
        errors = measure_errors(runner, data_directory, name, interval)
        ratios.append(errors[:2].min() / errors[2])
        yield [name, *(f"{error:.3g}" for error in errors), f"{ratios[-1]:.2f}"]
        if (data_directory / name / "test_hot_start.csv").exists():
            free_run, observer = measure_hot_start(runner, data_directory, name)
            yield [f"{name}: largest error of a hot start", f"{free_run:.3g}", "", f"{observer:.3g}", ""]
    yield ["geometric mean", "", "", "", f"{np.exp(np.mean(np.log(ratios))):.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--interval", type=int, default=10, help="rows between measurements")
    parser.add_argument("--models", type=Path, help="a directory with a trained NAME.json for each data set")
    arguments = parser.parse_args()
    regression_names = [
        name for name, dataset in MEASURED_DATASETS.items() if dataset.input_columns != dataset.target_columns
    ]
    rows = generate_rows(
        arguments.data, arguments.names or regression_names, arguments.interval, arguments.models
    )
    print_table(["Data set", "Free run", "Last offset", "Observer", "Better baseline / observer"], rows)


if __name__ == "__main__":
    main()
