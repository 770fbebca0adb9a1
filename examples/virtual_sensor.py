"""A virtual sensor for a Cortex-M0: estimates a tank's level from the pump speed and the valve opening.

    python examples/virtual_sensor.py

The level gauge is needed only to record the training log. The data is synthetic.
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer

import esngen
from esngen.train.config import Effort

SETTLING_ROW_COUNT = 100  # excluded from the error


def simulate_log(row_count: int, seed: int) -> pl.DataFrame:
    """Simulate two cascaded tanks: the pump fills the upper one, and the valve drains the lower one."""
    rng = np.random.default_rng(seed)
    pump = np.repeat(rng.uniform(20, 100, row_count // 29 + 1), 29)[:row_count]
    valve = np.repeat(rng.uniform(40, 100, row_count // 43 + 1), 43)[:row_count]
    level, upper_level, lower_level = np.empty(row_count), 20.0, 20.0
    for row in range(row_count):
        transfer_flow = 0.9 * np.sqrt(upper_level)
        upper_level += 0.06 * pump[row] - transfer_flow
        lower_level += transfer_flow - 0.012 * valve[row] * np.sqrt(lower_level)
        level[row] = lower_level
    return pl.DataFrame({"pump": pump, "valve": valve, "level": level + rng.normal(0, 0.1, row_count)})


def main(output_directory: Path = Path("out"), effort: Effort = "normal") -> dict[str, float]:
    """Train on one simulated log, test on another, and export."""
    training_log, test_log = simulate_log(2000, seed=0), simulate_log(2000, seed=1)
    model = esngen.fit(training_log.select("pump", "valve"), training_log.select("level"), effort=effort)

    level = test_log["level"].to_numpy()
    predictions = {
        "mean baseline": np.mean(training_log["level"].to_numpy()),
        "model": model.predict(test_log)[:, 0],
    }
    rmse = {
        name: float(np.sqrt(np.mean((y - level)[SETTLING_ROW_COUNT:] ** 2)))
        for name, y in predictions.items()
    }
    print("RMSE on a simulated test log:")
    for name, error in rmse.items():
        print(f"  {name}: {error:.2f} cm")

    header = esngen.export(model, output_directory, name="tank", target="cortex-m0")
    print(f"Wrote {header}. Verify it with: esngen verify {header}")
    return rmse


if __name__ == "__main__":
    typer.run(main)
