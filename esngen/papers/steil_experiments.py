"""The experiments of Steil 2004, section IV: tables II and III, and figure 2."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.papers import steil
from esngen.papers.experiment import (
    DEFAULT_METHOD,
    SPLITS,
    TEST,
    Experiment,
    ExperimentData,
    PlotPanel,
    ReproductionConfig,
    ReproductionReport,
    TableEntry,
    compute_training_nmse,
    create_weight_rng,
)
from esngen.papers.normalization import normalize_for_steil

RUN_COUNT, DEFAULT_TRAINER_RUN_COUNT = 20, 2
_MAX_OUTLIER_COUNT = 2

_PublishedNmse = tuple[float | None, float | None]  # training, test
_UNPUBLISHED: _PublishedNmse = (None, None)


class _RunConfig(NamedTuple):
    unit_count: int
    epoch_count: int = steil.EPOCH_COUNT
    learning_rate: float = steil.LEARNING_RATE
    rate_increment: float = 0.0  # added to the learning rate after each epoch
    rule: str = "bpdc"


_TIME_STEPS = {"roessler": 0.1, "second-order": 1.0, "mackey-glass": 0.2, "tenth-order": 1.0}
_AUTONOMOUS_TASKS = ("roessler", "mackey-glass")
_MACKEY_GLASS = {row_count: Experiment("mackey-glass", 500, row_count, 500) for row_count in (200, 500, 1000)}

# Table II's columns, and then its rows by (label, rule).
_TABLE_II_UNIT_COUNTS = {
    Experiment("roessler", 200, 1000, 1000): 20,
    Experiment("second-order", 500, 500, 500): 30,
    _MACKEY_GLASS[200]: 40,
    Experiment("tenth-order", 500, 500, 500): 40,
}
_TABLE_II: dict[tuple[str, str], list[_PublishedNmse]] = {
    ("APRL all", "aprl-all"): [(0.092, 0.068), (0.017, 0.017), (0.101, 0.175), (0.340, 0.362)],
    ("APRL out", "aprl"): [(0.354, 0.440), (0.062, 0.062), (0.101, 0.182), (0.194, 0.194)],
    ("BPDC all", "bpdc-all"): [(0.123, 0.467), (0.058, 0.099), (0.094, 0.318), (0.152, 0.681)],
    ("BPDC out", "bpdc"): [(0.006, 0.094), (0.050, 0.085), (0.034, 0.408), (0.142, 0.540)],
    ("APRL all, batch", "aprl-batch-all"): [_UNPUBLISHED] * 4,
    ("APRL out, batch", "aprl-batch"): [_UNPUBLISHED] * 4,
}

_CONSTANT_RATE = [
    _RunConfig(20, 5),
    _RunConfig(50, 6),
    _RunConfig(75, 6, 0.5),
    _RunConfig(100, 10, 0.5),
    _RunConfig(150, 10, 0.5),
]
_RISING_RATE = [
    run_config._replace(learning_rate=0.2, rate_increment=increment)
    for run_config, increment in zip(_CONSTANT_RATE, (0.25, 0.2, 0.2, 0.1, 0.1), strict=True)
]
_ONE_EPOCH = [run_config._replace(epoch_count=1) for run_config in _CONSTANT_RATE]
_CONFIGS_WITHOUT_OUTLIERS = _RISING_RATE[3:]  # marked * in the paper
# Table III's lines: the training row count, and each column's configuration and errors.
_TABLE_III: list[tuple[int, list[_RunConfig], list[_PublishedNmse]]] = [
    (200, _CONSTANT_RATE, [(0.075, 0.180), (0.044, 0.376), (0.038, 0.220), (0.028, 0.221), (0.032, 0.432)]),
    (500, _CONSTANT_RATE, [(0.085, 0.357), (0.089, 0.352), (0.032, 0.265), (0.024, 0.212), (0.027, 0.397)]),
    (200, _RISING_RATE, [(0.013, 1.84), (0.016, 1.32), (0.016, 0.826), (0.009, 0.581), (0.008, 0.477)]),
    (500, _RISING_RATE, [(0.017, None), (0.011, None), (0.006, 0.732), (0.005, 0.520), (0.007, 0.384)]),
    (500, _ONE_EPOCH, [(0.033, 0.382), (0.047, 0.598), (0.071, 1.231), (0.069, 0.826), (0.071, 0.725)]),
    (1000, _ONE_EPOCH, [(0.082, 0.366), (0.079, 1.100), (0.067, 1.372), (0.061, 0.526), (0.070, 0.687)]),
]


def run_experiments(config: ReproductionConfig) -> ReproductionReport:
    """Run the experiments. Each run has new weights, and new data if the system's input is random."""
    seeds, default_seeds = (
        config.get_run_seeds(config.run_count),
        config.get_run_seeds(config.default_trainer_run_count),
    )

    def generate_run_data(experiment: Experiment, seeds: range) -> list[ExperimentData]:
        if experiment.task in _AUTONOMOUS_TASKS:
            return [experiment.generate_data(config.seed)] * len(seeds)
        return [experiment.generate_data(seed) for seed in seeds]

    def measure_nmse(table: str, experiment: Experiment, run_config: _RunConfig) -> FloatArray:
        cases = zip(generate_run_data(experiment, seeds), seeds, strict=True)
        tasks = [(run_config, data, seed) for data, seed in cases]
        results = config.workers.map_tasks(f"table {table}", 0.2 / 54, _run_rule, tasks)
        return np.array([nmse for _, nmse in results])

    default_nmse = {}
    if default_seeds:
        for experiment in (*_TABLE_II_UNIT_COUNTS, _MACKEY_GLASS[500], _MACKEY_GLASS[1000]):
            # Experiments that only table III uses get half the runs, to save time.
            run_seeds = default_seeds if experiment in _TABLE_II_UNIT_COUNTS else default_seeds[::2]
            run_data = generate_run_data(experiment, run_seeds)
            default_nmse[experiment] = config.evaluate_default_trainer(run_data, run_seeds, 0.8 / 6)[:, :, 0]

    entries = []
    for column, (experiment, unit_count) in enumerate(_TABLE_II_UNIT_COUNTS.items()):
        task = experiment.task
        for (method, rule), published_row in _TABLE_II.items():
            nmse = measure_nmse("II", experiment, _RunConfig(unit_count, rule=rule))
            entries += _build_entries("II", task, method, published_row[column], nmse)
        if default_seeds:
            entries += _build_entries("II", task, DEFAULT_METHOD, _UNPUBLISHED, default_nmse[experiment])
    for line, (row_count, run_configs, published_row) in enumerate(_TABLE_III, 1):
        task, experiment = f"mackey-glass, line {line}, {row_count} points", _MACKEY_GLASS[row_count]
        for run_config, published in zip(run_configs, published_row, strict=True):
            nmse = measure_nmse("III", experiment, run_config)
            inliers = remove_outliers(nmse) if run_config in _CONFIGS_WITHOUT_OUTLIERS else nmse
            for entry in _build_entries("III", task, _format_method(run_config), published, inliers):
                entries.append(replace(entry, outlier_count=len(nmse) - len(inliers)))
        if default_seeds:
            entries += _build_entries("III", task, DEFAULT_METHOD, _UNPUBLISHED, default_nmse[experiment])
    findings = [_describe_linear_baseline(config.seed)]
    return ReproductionReport("NMSE", entries, findings, _build_panels(seeds[0]))


def remove_outliers(nmse: FloatArray) -> FloatArray:
    """Sort `nmse`, (runs, splits), by test error, and drop up to two runs above Tukey's upper fence."""
    test_nmse = nmse[:, TEST]
    q1, q3 = np.quantile(test_nmse, [0.25, 0.75])
    outlier_count = min(_MAX_OUTLIER_COUNT, int(np.count_nonzero(test_nmse > q3 + 1.5 * (q3 - q1))))
    return nmse[np.argsort(test_nmse)[: len(nmse) - outlier_count]]


def _run_rule(run_config: _RunConfig, data: ExperimentData, seed: int) -> tuple[Model, FloatArray]:
    """Return the model, and its NMSE while learning in the last epoch and, frozen, on the test rows."""
    dataset, time_step = normalize_for_steil(data.training_dataset), _TIME_STEPS[data.experiment.task]
    w = steil.initialize_weights(dataset, run_config.unit_count, create_weight_rng(seed))
    learning_rates = run_config.learning_rate + run_config.rate_increment * np.arange(run_config.epoch_count)
    outputs = steil.train_weights(w, dataset.batch, steil.RULES[run_config.rule], time_step, learning_rates)
    model = steil.build_model(w, dataset, time_step)
    return model, np.array([compute_training_nmse(outputs, dataset)[0], data.compute_nmse(model)[TEST, 0]])


def _format_method(run_config: _RunConfig) -> str:
    """Return the paper's column heading: units/epochs/rate/increment."""
    unit_count, epoch_count, learning_rate, rate_increment, _ = run_config
    increment = f"+{rate_increment}" if rate_increment else "-"
    suffix = "*" if run_config in _CONFIGS_WITHOUT_OUTLIERS else ""
    return f"BPDC {unit_count}/{epoch_count}/{learning_rate}/{increment}{suffix}"


def _build_entries(
    table: str, task: str, method: str, published: _PublishedNmse, nmse: FloatArray
) -> list[TableEntry]:
    return [
        TableEntry.from_errors(table, task, method, split, published[index], nmse[:, index])
        for index, split in enumerate(SPLITS)
    ]


def _describe_linear_baseline(seed: int) -> str:
    """Measure how much a Mackey-Glass error depends on the segment of the series."""
    experiment, nmse = _MACKEY_GLASS[200], []
    training_rows, test_rows = experiment.training_rows, experiment.test_rows
    for data in map(experiment.generate_data, range(seed, seed + RUN_COUNT)):
        regressors = np.pad(data.inputs, [(0, 0), (0, 1)], constant_values=1)
        weights = np.linalg.lstsq(regressors[training_rows], data.targets[training_rows], rcond=None)[0]
        residuals = regressors[test_rows] @ weights - data.targets[test_rows]
        nmse.append(np.mean(residuals**2) / data.targets[test_rows].var())
    return (
        f"A linear fit to the four inputs has a test NMSE of {nmse[0]:.3f} on table II's Mackey-Glass "
        f"data, and from {min(nmse):.3f} to {max(nmse):.3f} over {RUN_COUNT} segments of the series."
    )


def _build_panels(seed: int) -> list[PlotPanel]:
    panels = []
    for task, unit_count, test_row_count in (("mackey-glass", 40, 200), ("second-order", 30, 60)):
        data = Experiment(task, 500, 500, test_row_count).generate_data(seed)
        model, _ = _run_rule(_RunConfig(unit_count, epoch_count=1), data, seed)
        panels.append(data.create_test_panel(f"Figure 2: {task} after one epoch of BPDC", model))
    return panels
