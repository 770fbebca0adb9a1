"""The experiments of Erhan 2004, section 4, on its two-output NARMA system."""

from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.papers import erhan
from esngen.papers.experiment import (
    DEFAULT_METHOD,
    SPLITS,
    TEST,
    TRAIN,
    Experiment,
    ExperimentData,
    PlotPanel,
    ReproductionConfig,
    ReproductionReport,
    TableEntry,
    compute_training_nmse,
    create_weight_rng,
)
from esngen.papers.normalization import normalize_for_erhan
from esngen.train.network import forward
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork

RUN_COUNT, DEFAULT_TRAINER_RUN_COUNT = 10, 3
THESIS_TEST_NRMSE = (0.639, 0.526)  # table 1.2: ESN + RTRL with 10 units, outputs 1 and 2

_ESN, _ESN_RTRL, _LARGE_ESN = "ESN", "ESN + RTRL", "ESN, 30 units"
_RANDOM_RTRL = "RTRL from random weights"
_RANDOM_WEIGHT_BOUNDS = {
    _RANDOM_RTRL: erhan.RANDOM_WEIGHT_BOUND,
    f"{_RANDOM_RTRL} within ±0.1": 0.1,
    f"{_RANDOM_RTRL} within ±1": 1.0,
}
_EXPERIMENT = Experiment("narma", washout_row_count=100, training_row_count=300, test_row_count=50)
_OUTPUT_COUNT = 2
_LAYOUT, _LARGE_LAYOUT = ParameterLayout(1, 10, _OUTPUT_COUNT), ParameterLayout(1, 30, _OUTPUT_COUNT)
_UNSTABLE_NRMSE = 2

# (table or section, method, split) -> NRMSE of outputs 1 and 2
_PUBLISHED_NRMSE = {
    ("1.1", _ESN, "train"): (0.663, 0.524),
    ("1.1", _ESN_RTRL, "train"): (0.543, 0.432),
    ("1.2", _ESN, "test"): (0.891, 0.800),
    ("1.2", _ESN_RTRL, "test"): THESIS_TEST_NRMSE,
    ("1.3", _ESN, "train"): (0.640, 0.627),
    ("1.3", _ESN_RTRL, "train"): (0.614, 0.518),
    ("1.4", _ESN, "test"): (1.132, 1.083),
    ("1.4", _ESN_RTRL, "test"): (0.712, 0.545),
    ("4.3", _LARGE_ESN, "train"): (0.481, 0.483),
    ("4.3", _LARGE_ESN, "test"): (0.592, 0.439),
}


class _RunResult(NamedTuple):
    model: Model
    nrmse: FloatArray  # (splits, outputs)
    learning_curve: FloatArray  # training NRMSE, (epochs, outputs); RTRL only
    was_unstable: bool  # RTRL needed a lower rate, or the ESN's least-squares readout diverged in free run


_RunsByMethod = dict[str, list[_RunResult]]


def run_experiments(config: ReproductionConfig) -> ReproductionReport:
    """Run the experiments: once with new weights in each run, and once with new data in each run."""
    seeds = config.get_run_seeds(config.run_count)
    shared_data = _EXPERIMENT.generate_data(seeds[0])
    new_weight_cases = [(shared_data, seed) for seed in seeds]
    new_data_cases = [(_EXPERIMENT.generate_data(seed), seeds[0]) for seed in seeds]

    def run_cases(method: str, cases: list[tuple[ExperimentData, int]]) -> list[_RunResult]:
        progress_fraction = 0.06 if "RTRL" in method else 0
        tasks = [(method, *case) for case in cases]
        return list(config.workers.map_tasks(method, progress_fraction, _run_method, tasks))

    methods = (_ESN, _ESN_RTRL, *_RANDOM_WEIGHT_BOUNDS, _LARGE_ESN)
    new_weight_runs = {method: run_cases(method, new_weight_cases) for method in methods}
    new_data_runs = {method: run_cases(method, new_data_cases) for method in (_ESN, _ESN_RTRL)}
    new_weight_nrmse, new_data_nrmse = _stack_nrmse(new_weight_runs), _stack_nrmse(new_data_runs)
    if run_count := config.default_trainer_run_count:
        # The run with the first data and the first seed belongs to both series, so it is trained only once.
        first_seed, *other_seeds = config.get_run_seeds(run_count)
        run_data = [*map(_EXPERIMENT.generate_data, other_seeds), *[shared_data] * run_count]
        nmse = config.evaluate_default_trainer(run_data, [first_seed] * run_count + other_seeds, 0.7)
        new_data_nrmse[DEFAULT_METHOD] = np.sqrt(nmse[:run_count])
        new_weight_nrmse[DEFAULT_METHOD] = np.sqrt(nmse[-run_count:])

    entries = [
        *_build_entries("1.1", new_weight_nrmse, (_ESN, _ESN_RTRL), ("train",)),
        *_build_entries("1.2", new_weight_nrmse, (_ESN, _ESN_RTRL), ("test",)),
        *_build_entries("1.3", new_data_nrmse, (_ESN, _ESN_RTRL), ("train",)),
        *_build_entries("1.4", new_data_nrmse, (_ESN, _ESN_RTRL), ("test",)),
        *_build_entries("4.2", new_weight_nrmse, (*_RANDOM_WEIGHT_BOUNDS, _ESN_RTRL), SPLITS),
        *_build_entries("4.3", new_weight_nrmse, (_LARGE_ESN, _ESN_RTRL), SPLITS),
    ]
    findings = _describe_findings(new_weight_runs, new_data_runs, shared_data, seeds)
    return ReproductionReport("NRMSE", entries, findings, _build_panels(new_weight_runs, shared_data))


def _run_method(method: str, data: ExperimentData, seed: int) -> _RunResult:
    dataset = normalize_for_erhan(data.training_dataset)
    batch, rng = dataset.batch, create_weight_rng(seed)
    is_esn = method in (_ESN, _LARGE_ESN)
    learning_curve = np.empty((erhan.EPOCH_COUNT, _OUTPUT_COUNT))

    def compute_nrmse(network: TrainableNetwork) -> FloatArray:
        return np.sqrt(compute_training_nmse(forward.compute_outputs(network, batch), dataset))

    def record_epoch(epoch: int, network: TrainableNetwork) -> None:
        learning_curve[epoch - 1] = compute_nrmse(network)

    if is_esn:
        reservoir = erhan.create_reservoir(_LARGE_LAYOUT if method == _LARGE_ESN else _LAYOUT, rng)
        network = erhan.train_esn(reservoir, batch)
        least_squares_network = erhan.fit_readout(reservoir, batch, erhan.LEAST_SQUARES_PENALTY)
        was_unstable = compute_nrmse(least_squares_network).max() > _UNSTABLE_NRMSE
    else:
        if method == _ESN_RTRL:
            initial_network = erhan.initialize_from_esn(_LAYOUT, batch, rng)
        else:
            initial_network = erhan.initialize_randomly(_LAYOUT, rng, _RANDOM_WEIGHT_BOUNDS[method])
        network, learning_rate = erhan.train_rtrl(initial_network, batch, epoch_callback=record_epoch)
        was_unstable = learning_rate < erhan.LEARNING_RATE
    model = erhan.build_model(network, dataset)
    nmse = data.compute_nmse(model)
    if is_esn:  # the thesis reports the teacher-forced training error (2.5)
        nmse[TRAIN] = compute_training_nmse(erhan.predict_teacher_forced(network, batch), dataset)
    return _RunResult(model, np.sqrt(nmse), learning_curve, bool(was_unstable))


def _stack_nrmse(runs_by_method: _RunsByMethod) -> dict[str, FloatArray]:
    """Return each method's NRMSE, (runs, splits, outputs)."""
    return {method: np.array([run.nrmse for run in runs]) for method, runs in runs_by_method.items()}


def _build_entries(
    table: str, nrmse: dict[str, FloatArray], methods: tuple[str, ...], splits: tuple[str, ...]
) -> list[TableEntry]:
    return [
        TableEntry.from_errors(
            table,
            f"narma, output {output + 1}",
            method,
            split,
            _PUBLISHED_NRMSE.get((table, method, split), (None, None))[output],
            nrmse[method][:, SPLITS.index(split), output],
        )
        for output in range(_OUTPUT_COUNT)
        for method in (*methods, DEFAULT_METHOD)
        for split in splits
        if method in nrmse
    ]


def _describe_findings(
    runs: _RunsByMethod, new_data_runs: _RunsByMethod, data: ExperimentData, seeds: range
) -> list[str]:
    """Test the thesis's qualitative claims. `runs` share `data`, and have one weight seed each."""

    def format_run_count(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)} runs"

    def format_lower_count(method_runs: list[_RunResult], baseline_runs: list[_RunResult]) -> str:
        pairs = zip(method_runs, baseline_runs, strict=True)
        return format_run_count([a.nrmse[TEST].mean() < b.nrmse[TEST].mean() for a, b in pairs])

    def format_unstable_count(method_runs: list[_RunResult]) -> str:
        return format_run_count([run.was_unstable for run in method_runs])

    all_rtrl_runs, all_esn_runs = (runs[method] + new_data_runs[method] for method in (_ESN_RTRL, _ESN))
    findings = [
        "ESN + RTRL has a lower test error than the ESN in "
        f"{format_lower_count(all_rtrl_runs, all_esn_runs)}, "
        f"and than the 30-unit ESN in {format_lower_count(runs[_ESN_RTRL], runs[_LARGE_ESN])}."
    ]
    for method, weight_bound in _RANDOM_WEIGHT_BOUNDS.items():
        epoch_fraction = np.mean(_average_curves(runs[_ESN_RTRL]) < _average_curves(runs[method]))
        findings.append(
            f"Against RTRL from random weights within ±{weight_bound:g}, its test error is lower in "
            f"{format_lower_count(runs[_ESN_RTRL], runs[method])}, "
            f"and its mean training error in {epoch_fraction:.0%} of the epochs."
        )
    batch = normalize_for_erhan(data.training_dataset).batch
    least_squares_networks = [
        erhan.initialize_from_esn(_LAYOUT, batch, create_weight_rng(seed), erhan.LEAST_SQUARES_PENALTY)
        for seed in seeds
    ]
    is_divergent = [erhan.is_divergent_in_first_epoch(network, batch) for network in least_squares_networks]
    return [
        *findings,
        f"RTRL needed a lower rate in {format_unstable_count(all_rtrl_runs)} from the ESN, "
        f"and {format_unstable_count(runs[_RANDOM_RTRL])} from random weights.",
        f"With no ridge penalty, RTRL diverges in its first epoch in {format_run_count(is_divergent)}, "
        f"and the ESN is unstable in free-run simulation in {format_unstable_count(all_esn_runs)} "
        f"at 10 units and {format_unstable_count(runs[_LARGE_ESN])} at 30.",
    ]


def _average_curves(runs: list[_RunResult]) -> FloatArray:
    """Return the training NRMSE per epoch, averaged over runs and outputs."""
    return np.asarray(np.mean([run.learning_curve for run in runs], axis=(0, 2)))


def _build_panels(runs: _RunsByMethod, data: ExperimentData) -> list[PlotPanel]:
    panels = [
        PlotPanel(f"Figure 3.1: output {output + 1}", "row", {"system": data.targets[:, output]})
        for output in range(_OUTPUT_COUNT)
    ]
    for method in (_ESN, _ESN_RTRL):
        panels.append(data.create_test_panel(f"Figure 4.1: {method}, output 1", runs[method][0].model))
    for output in range(_OUTPUT_COUNT):
        curves = {
            method: np.median([run.learning_curve[:, output] for run in runs[method]], axis=0)
            for method in (_RANDOM_RTRL, _ESN_RTRL)
        }
        panels.append(PlotPanel(f"Figure 4.2: median training NRMSE, output {output + 1}", "epoch", curves))
    return panels
