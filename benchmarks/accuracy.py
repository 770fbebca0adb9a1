"""Accuracy of default training, measured on the exported C as the median over seeds.

python benchmarks/accuracy.py measured DATA   # DATA has a directory per data set, with train.csv and test.csv
python benchmarks/accuracy.py narma
python benchmarks/accuracy.py plants          # compared with reservoirpy at 100 units
python benchmarks/accuracy.py unseen          # likewise, on plants that no default was chosen on
python benchmarks/accuracy.py thesis          # the thesis's task, on six other training logs
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import create_parser, print_table
from plants import PLANTS
from reservoirpy_baseline import predict_with_tuned_esn
from unseen_plants import UNSEEN_PLANTS

import esngen
from esngen.common.arrays import FloatArray
from esngen.data.recordings import Recordings
from esngen.data.selection import load_training
from esngen.data.synthetic import generate_narma10, generate_thesis_narma
from esngen.papers.erhan_experiments import THESIS_TEST_NRMSE
from esngen.verify.host import run_header

SKIPPED_ROW_COUNT = 50  # at the start of each test recording
THESIS_LOG_COUNT = 6
NARMA10_REFERENCE_NRMSE = 0.118  # of a 400-unit ESN

Predictor = Callable[[FloatArray], FloatArray]


class MeasuredDataset(NamedTuple):
    input_columns: str
    target_columns: str
    # The lowest RMSE among reservoirpy, a GRU, jax-sysid, linear models and published figures, over all test
    # recordings. This script does not measure them.
    reference_rmse: float
    units: int | str | None = None


def list_columns(prefix: str, count: int) -> str:
    return ",".join(f"{prefix}{number}" for number in range(1, count + 1))


MEASURED_DATASETS = {
    "silverbox": MeasuredDataset("u", "y", 0.829e-3),
    "cascaded_tanks": MeasuredDataset("u", "y", 0.384),
    "hair_dryer": MeasuredDataset("heater_voltage", "air_temperature", 0.118),
    "hydraulic_actuator": MeasuredDataset("valve_opening", "oil_pressure", 0.579),
    "tclab": MeasuredDataset("H1,H2", "T1,T2", 3.63),
    "battery_soc": MeasuredDataset("voltage,current,temperature", "soc", 0.791),
    "emps": MeasuredDataset("voltage", "position_mm", 5.53),
    "industrial_robot": MeasuredDataset(list_columns("torque", 6), list_columns("angle", 6), 19.6, "auto"),
    "debutanizer": MeasuredDataset(list_columns("u", 7), "butane", 0.124),
    "building_thermal": MeasuredDataset(
        "heating_power,ambient_temperature", "heater_temperature,indoor_temperature", 3.26
    ),
    "guitar_pedal": MeasuredDataset("input", "output", 0.0117),
    "motor_thermal": MeasuredDataset(
        "i_d,i_q,u_d,u_q,speed,bus,coolant,ambient", "winding,tooth,magnet", 0.92
    ),
}


@dataclass(frozen=True)
class TestSet:
    name: str
    inputs: list[FloatArray]
    targets: list[FloatArray]
    reference_error: float
    error_scales: FloatArray | float = 1.0  # divides each output's error; infinity excludes the output

    def compute_error(self, predict_outputs: Predictor) -> float:
        """Return the RMS of the scaled errors, over all recordings and included outputs."""
        pairs = zip(self.inputs, self.targets, strict=True)
        return self.pool_errors(np.vstack([(predict_outputs(u) - y)[SKIPPED_ROW_COUNT:] for u, y in pairs]))

    def pool_errors(self, residuals: FloatArray) -> float:
        is_included = np.isfinite(np.broadcast_to(self.error_scales, residuals.shape[1]))
        return float(np.sqrt(np.nanmean(np.square(residuals / self.error_scales)[:, is_included])))


@dataclass(frozen=True)
class Task:
    training_data: Recordings
    test_sets: list[TestSet]
    fit_options: dict[str, Any] = field(default_factory=dict)

    def fit_model(self, **options: Any) -> esngen.Model:
        return esngen.fit(self.training_data.inputs, self.training_data.targets, **self.fit_options | options)

    def compute_errors(self, predict_outputs: Predictor) -> FloatArray:
        return np.array([test_set.compute_error(predict_outputs) for test_set in self.test_sets])


def load_split(data_directory: Path, name: str, split: str) -> Recordings:
    inputs, targets, *_ = MEASURED_DATASETS[name]
    return load_training(
        [data_directory / name / f"{split}.csv"], inputs=inputs, targets=targets, sequence=None
    )[0]


def load_measured_task(data_directory: Path, name: str) -> Task:
    dataset, test_data = MEASURED_DATASETS[name], load_split(data_directory, name, "test")
    test_set = TestSet(name, test_data.inputs, test_data.targets, dataset.reference_rmse)
    return Task(load_split(data_directory, name, "train"), [test_set], {"units": dataset.units})


def create_thesis_narma_task(log_seed: int = 0) -> Task:
    """Each output's NRMSE is compared with the thesis's."""
    u, y = generate_thesis_narma(2000 + SKIPPED_ROW_COUNT, seed=1)
    test_sets = []
    for output, reference_nrmse in enumerate(THESIS_TEST_NRMSE):
        error_scales = np.where(np.arange(y.shape[1]) == output, y.std(axis=0), np.inf)
        test_sets.append(
            TestSet(f"thesis NARMA, output {output + 1}", [u], [y], reference_nrmse, error_scales)
        )
    return Task(
        Recordings.from_arrays(*generate_thesis_narma(400, seed=log_seed)), test_sets, {"washout": 100}
    )


def create_narma10_task() -> Task:
    u, y = generate_narma10(5000, seed=1)
    test_set = TestSet("NARMA-10, 16 units", [u], [y], NARMA10_REFERENCE_NRMSE, y.std(axis=0))
    return Task(Recordings.from_arrays(*generate_narma10(5000)), [test_set], {"units": 16})


def create_plant_task(name: str, seed_count: int) -> Task:
    """The NRMSE against the noise-free output is compared with reservoirpy's median over the seeds."""
    training_log, (u, y) = (PLANTS | UNSEEN_PLANTS)[name].generate_logs(
        seed=100
    )  # the defaults were tuned on other seeds
    test_set = TestSet(name, [u], [y], np.nan, y.std(axis=0))
    baseline_errors = [
        test_set.compute_error(partial(predict_with_tuned_esn, *training_log, seed=seed))
        for seed in range(seed_count)
    ]
    test_set = replace(test_set, reference_error=float(np.median(baseline_errors)))
    return Task(Recordings.from_arrays(*training_log), [test_set])


def measure_header_errors(task: Task, **options: Any) -> FloatArray:
    """Return the errors, (test sets, 3), of the float and the fixed-point header, and in validation."""
    model = task.fit_model(**options)
    with tempfile.TemporaryDirectory() as directory:
        headers = [
            esngen.export(model, directory, f"as_{name}", precision=name) for name in ("float", "fixed")
        ]
        errors = [task.compute_errors(partial(run_header, header)) for header in headers]
    validation = [test_set.pool_errors(model.held_back_rmse[None]) for test_set in task.test_sets]
    return np.column_stack([*errors, validation])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("suite", choices=["measured", "narma", "thesis", "plants", "unseen"])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only these data sets or plants")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    if arguments.suite == "measured" and arguments.data is None:
        parser.error("the measured suite needs the data directory")
    tasks = {
        "measured": (
            load_measured_task(arguments.data, name) for name in arguments.only or MEASURED_DATASETS
        ),
        "narma": (create_task() for create_task in (create_thesis_narma_task, create_narma10_task)),
        "plants": (create_plant_task(name, arguments.seeds) for name in arguments.only or PLANTS),
        "unseen": (create_plant_task(name, arguments.seeds) for name in arguments.only or UNSEEN_PLANTS),
        "thesis": (create_thesis_narma_task(200 + seed) for seed in range(THESIS_LOG_COUNT)),
    }[arguments.suite]
    error_ratios = []

    def generate_rows() -> Iterator[list[str]]:
        for task in tasks:
            errors = [
                measure_header_errors(task, seed=seed, effort=arguments.effort, jobs=arguments.jobs)
                for seed in range(arguments.seeds)
            ]
            for test_set, seed_errors in zip(task.test_sets, np.stack(errors, axis=1), strict=True):
                float_error, fixed_error, validation_error = np.median(seed_errors, axis=0)
                error_ratios.append(test_set.reference_error / fixed_error)
                yield [
                    test_set.name,
                    f"{validation_error:.3g}",
                    f"{float_error:.3g}",
                    f"{fixed_error:.3g}",
                    ", ".join(f"{error:.3g}" for error in seed_errors[:, 1]),
                    f"{test_set.reference_error:.3g}",
                    f"{error_ratios[-1]:.2f}",
                ]

    print_table(
        ["Task", "Validation", "Float", "Fixed", "Fixed, each seed", "Reference", "Error ratio"],
        generate_rows(),
    )
    geometric_mean = np.exp(np.log(error_ratios).mean())
    print(f"\nError ratio: geometric mean {geometric_mean:.2f}, minimum {min(error_ratios):.2f}")


if __name__ == "__main__":
    main()
