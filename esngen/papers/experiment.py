"""Experiment definitions, error metrics and result types shared by both papers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.data.recordings import Recordings
from esngen.data.synthetic import SYNTHETIC_SYSTEMS
from esngen.model.model import Model
from esngen.train.config import TrainingConfig
from esngen.train.data.preprocessing import StandardizedDataset, standardize_dataset
from esngen.train.parallel import WorkerPool

DEFAULT_METHOD = "esngen's defaults"
SPLITS = ("train", "test")
TRAIN, TEST = range(2)  # indices along a split axis
_MAX_MATCHING_RATIO = 1.25


@dataclass(frozen=True)
class TableEntry:
    """The error of one method on one task and split, as published and as measured."""

    table: str
    task: str
    method: str
    split: str
    published_error: float | None  # None if the paper reports no value
    mean_error: float  # mean over the runs
    standard_deviation: float | None  # sample standard deviation; None for a single run
    median_error: float
    run_count: int  # excluding outliers
    outlier_count: int = 0

    @classmethod
    def from_errors(
        cls, table: str, task: str, method: str, split: str, published_error: float | None, errors: FloatArray
    ) -> Self:
        """Summarize `errors`, which has one value per run."""
        standard_deviation = float(errors.std(ddof=1)) if len(errors) > 1 else None
        statistics = float(errors.mean()), standard_deviation, float(np.median(errors)), len(errors)
        return cls(table, task, method, split, published_error, *statistics)

    @property
    def is_matched(self) -> bool | None:
        """Whether the mean error is at most 25 % above the published one; None if none is published."""
        return (
            None
            if self.published_error is None
            else self.mean_error <= _MAX_MATCHING_RATIO * self.published_error
        )


@dataclass(frozen=True)
class PlotPanel:
    """One plot of up to two curves, keyed by legend label."""

    title: str
    x_label: str
    curves: dict[str, FloatArray]


@dataclass(frozen=True)
class ReproductionReport:
    """The tables, findings and plots of one paper."""

    metric_name: str  # the error metric: "NRMSE" or "NMSE"
    entries: list[TableEntry]
    findings: list[str]
    panels: list[PlotPanel]

    def format_summary(self) -> list[str]:
        """Return lines that compare the measured test errors with the published ones, excluding table III."""
        entries = [entry for entry in self.entries if entry.split == "test" and entry.table != "III"]
        matches = [entry.is_matched for entry in entries if entry.published_error is not None]
        exclusion = ", excluding table III" if any(entry.table == "III" for entry in self.entries) else ""
        lines = [
            f"{matches.count(True)} of {len(matches)} test errors are matched or improved on{exclusion}."
        ]
        for task in dict.fromkeys(entry.task for entry in entries if entry.method == DEFAULT_METHOD):
            task_entries = [entry for entry in entries if entry.task == task]
            published = min(
                entry.published_error for entry in task_entries if entry.published_error is not None
            )
            measured = max(entry.mean_error for entry in task_entries if entry.method == DEFAULT_METHOD)
            relation = "improve" if measured < published else "do not improve"
            lines.append(
                f"{task}: the defaults {relation} on the lowest published error, "
                f"with {measured:.3g} against {published:g}."
            )
        return lines


@dataclass(frozen=True)
class Experiment:
    """A synthetic system, and the lengths of the three consecutive parts of its recording."""

    task: str  # a key of SYNTHETIC_SYSTEMS
    washout_row_count: int
    training_row_count: int
    test_row_count: int

    @property
    def training_rows(self) -> slice:
        return slice(self.washout_row_count, self.washout_row_count + self.training_row_count)

    @property
    def test_rows(self) -> slice:
        return slice(self.training_rows.stop, self.training_rows.stop + self.test_row_count)

    def generate_data(self, seed: int) -> "ExperimentData":
        return ExperimentData(
            self, SYNTHETIC_SYSTEMS[self.task].generate_recordings(self.test_rows.stop, seed)
        )


@dataclass(frozen=True)
class ExperimentData:
    """One generated recording of an experiment."""

    experiment: Experiment
    recordings: Recordings

    @property
    def inputs(self) -> FloatArray:
        return self.recordings.inputs[0]

    @property
    def targets(self) -> FloatArray:
        return self.recordings.targets[0]

    @property
    def training_recordings(self) -> Recordings:
        """The washout and training rows."""
        end = self.experiment.training_rows.stop
        return replace(self.recordings, inputs=[self.inputs[:end]], targets=[self.targets[:end]])

    @property
    def training_dataset(self) -> StandardizedDataset:
        return standardize_dataset(self.training_recordings, self.experiment.washout_row_count)

    def compute_nmse(self, model: Model) -> FloatArray:
        """Return the NMSE, (splits, outputs), of a free-run simulation of the whole recording."""
        squared_errors = np.square(model.simulate(self.inputs) - self.targets)
        splits = self.experiment.training_rows, self.experiment.test_rows
        return np.array(
            [squared_errors[rows].mean(axis=0) / self.targets[rows].var(axis=0) for rows in splits]
        )

    def create_test_panel(self, title: str, model: Model) -> PlotPanel:
        """Plot the first output of the system and of `model` on the test rows."""
        rows = self.experiment.test_rows
        curves = {
            "system": self.targets[rows, 0],
            "network": np.asarray(model.simulate(self.inputs))[rows, 0],
        }
        return PlotPanel(title, "test row", curves)


@dataclass(frozen=True)
class ReproductionConfig:
    """How to run a paper's experiments."""

    run_count: int  # per table entry, for the paper's methods
    default_trainer_run_count: int  # per table entry, for the default trainer; 0 omits it
    seed: int
    workers: WorkerPool
    default_trainer: Callable[[Recordings, TrainingConfig], Model]  # injected from a higher layer

    def get_run_seeds(self, run_count: int) -> range:
        """Return a seed per run. Up to 1000 runs, the ranges of different values of `seed` are disjoint."""
        return range(1000 * self.seed, 1000 * self.seed + run_count)

    def evaluate_default_trainer(
        self, run_data: Sequence[ExperimentData], seeds: Sequence[int], progress_fraction: float
    ) -> FloatArray:
        """Train once per pair of data and seed, and return the NMSE, (runs, splits, outputs)."""
        errors = []
        for data, seed in zip(run_data, seeds, strict=True):
            self.workers.report_progress(DEFAULT_METHOD)
            recordings = data.training_recordings
            targets = recordings.targets[0].copy()
            targets[: data.experiment.washout_row_count] = np.nan  # train on the same rows as the paper
            model = self.default_trainer(replace(recordings, targets=[targets]), TrainingConfig(seed=seed))
            errors.append(data.compute_nmse(model))
            self.workers.completed_fraction += progress_fraction / len(run_data)
        return np.array(errors)


def compute_training_nmse(outputs: FloatArray, dataset: StandardizedDataset) -> FloatArray:
    """Return the NMSE per output after the washout. `outputs` is (rows, outputs), normalized as `dataset`."""
    return np.asarray(
        dataset.batch.compute_rmse(outputs) ** 2 / dataset.batch.targets[dataset.washout :].var(axis=0)
    )


def create_weight_rng(seed: int) -> np.random.Generator:
    """Return a generator that is independent of the one that generates the data from the same `seed`."""
    return np.random.default_rng(seed).spawn(1)[0]
