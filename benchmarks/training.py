"""Time and memory of default training, and `Model.predict` against reservoirpy. Run it on an idle machine.

python benchmarks/training.py train     # 150 to 1,000,000 rows, each in a new process
python benchmarks/training.py predict
"""

import resource
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from common import create_parser, print_table
from plants import Log, simulate_wiener_hammerstein

import esngen

CASES: list[tuple[int, dict[str, Any]]] = [  # (row count, options of `fit`)
    *((row_count, {}) for row_count in (150, 1000, 10_000, 100_000, 1_000_000)),
    (10_000, {"effort": "low"}),
    (10_000, {"effort": "high"}),
    (10_000, {"units": 1000, "refine": "none"}),
]


def generate_noisy_log(row_count: int) -> Log:
    rng = np.random.default_rng(200)
    u, y = simulate_wiener_hammerstein(row_count, rng)
    return u, y + 0.01 * y.std() * rng.normal(size=row_count)


def measure_training(row_count: int, options: dict[str, Any]) -> tuple[float, float, float]:
    """Return the wall time in seconds, the peak memory in MB, and the NRMSE on noise-free test data."""
    u, y = generate_noisy_log(row_count)
    start_time = time.perf_counter()
    model = esngen.fit(u, y, **options)
    seconds = time.perf_counter() - start_time
    u, y = simulate_wiener_hammerstein(5000, np.random.default_rng(201))
    nrmse = np.sqrt(np.mean((model.predict(u).ravel() - y)[50:] ** 2)) / y.std()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, float(nrmse)


def generate_training_rows() -> Iterator[list[str]]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(measure_training, 150, {"effort": "low"}).result()  # fills numba's cache
        for row_count, options in CASES:
            seconds, megabytes, nrmse = pool.submit(measure_training, row_count, options).result()
            flags = " ".join(f"--{name} {value}" for name, value in options.items()) or "default"
            yield [f"{row_count:,}", flags, f"{seconds:.1f}", f"{megabytes:.0f}", f"{nrmse:.4f}"]


def generate_prediction_rows() -> Iterator[list[str]]:
    from reservoirpy import ESN  # imported here so that it does not add to training's peak memory

    u, y = (values[:, None] for values in generate_noisy_log(20_000))
    for unit_count in (10, 100):
        connectivity = max(0.1, 3 / unit_count)
        source = ESN(units=unit_count, sr=0.9, lr=0.5, ridge=1e-4, rc_connectivity=connectivity, seed=0)
        model = esngen.from_reservoirpy(source.fit(u, y), u)
        reservoirpy_us, esngen_us = (
            min(timeit.repeat(partial(predict_outputs, u), number=1, repeat=5)) / len(u) * 1e6
            for predict_outputs in (source.run, model.predict)
        )
        yield [
            str(unit_count),
            f"{reservoirpy_us:.2f}",
            f"{esngen_us:.3f}",
            f"{reservoirpy_us / esngen_us:.1f}",
        ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("operation", choices=["train", "predict"])
    if parser.parse_args().operation == "train":
        print_table(["Rows", "Settings", "Seconds", "Peak MB", "Test NRMSE"], generate_training_rows())
    else:
        print_table(["Units", "reservoirpy, µs per row", "esngen", "Speedup"], generate_prediction_rows())


if __name__ == "__main__":
    main()
