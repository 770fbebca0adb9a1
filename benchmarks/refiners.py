"""Test NRMSE and CPU time of each `--refine` optimizer on synthetic tasks, as the median over seeds.

python benchmarks/refiners.py [SEEDS]
"""

import time

import numpy as np
from common import create_parser, print_table

import esngen
from esngen.data.synthetic import SYNTHETIC_SYSTEMS
from esngen.papers import erhan
from esngen.papers.experiment import Experiment
from esngen.papers.normalization import normalize_for_erhan
from esngen.train.network.parameters import ParameterLayout

WASHOUT_ROW_COUNT, TEST_ROW_COUNT = 100, 2000
TRAINING_ROW_COUNTS = {"narma": 300, "narma10": 2000, "second-order": 500}
CASES = [  # (optimizer, unit count)
    *((optimizer, 10) for optimizer in ("none", "rtrl-batch", "rtrl", "bptt", "ekf", "lm")),
    ("none", 100),
    ("bptt", 100),
]


def measure_optimizer(task: str, optimizer: str, unit_count: int, seed: int) -> tuple[float, float]:
    """Return the test NRMSE, averaged over the outputs, and the CPU seconds of training."""
    u, y = SYNTHETIC_SYSTEMS[task].generate(WASHOUT_ROW_COUNT + TRAINING_ROW_COUNTS[task], seed)
    test_u, test_y = SYNTHETIC_SYSTEMS[task].generate(WASHOUT_ROW_COUNT + TEST_ROW_COUNT, 1000 + seed)
    start_time = time.process_time()
    model = esngen.fit(u, y, units=unit_count, seed=seed, refine=optimizer, washout=WASHOUT_ROW_COUNT, jobs=1)
    seconds = time.process_time() - start_time
    rmse = np.sqrt(np.square(model.predict(test_u) - test_y)[WASHOUT_ROW_COUNT:].mean(axis=0))
    return float(np.mean(rmse / test_y[WASHOUT_ROW_COUNT:].std(axis=0))), seconds


def measure_thesis_rtrl_seconds() -> float:
    """Return the CPU time of the thesis's RTRL, excluding compilation."""
    data = Experiment("narma", WASHOUT_ROW_COUNT, TRAINING_ROW_COUNTS["narma"], 0).generate_data(0)
    batch = normalize_for_erhan(data.training_dataset).batch
    initial_network = erhan.initialize_randomly(ParameterLayout(1, 10, 2), np.random.default_rng(0))
    erhan.train_rtrl(initial_network, batch, epoch_count=1)
    start_time = time.process_time()
    erhan.train_rtrl(initial_network, batch)
    return time.process_time() - start_time


def measure_row(optimizer: str, unit_count: int, seed_count: int) -> list[str]:
    runs = [
        [measure_optimizer(task, optimizer, unit_count, seed) for seed in range(seed_count)]
        for task in TRAINING_ROW_COUNTS
    ]
    nrmse, seconds = np.median(runs, axis=1).T
    time_range = f"{seconds.min():.0f} to {seconds.max():.0f}"
    return [f"`{optimizer}`", str(unit_count), *(f"{error:.2g}" for error in nrmse), time_range]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=1)
    seed_count = parser.parse_args().seeds
    print(f"{erhan.EPOCH_COUNT} epochs of the thesis's RTRL: {measure_thesis_rtrl_seconds():.2f} s of CPU")
    headers = ["`--refine`", "units", *TRAINING_ROW_COUNTS, "CPU seconds"]
    print_table(headers, (measure_row(*case, seed_count) for case in CASES))


if __name__ == "__main__":
    main()
