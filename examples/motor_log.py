"""Writes the tutorial's two logs, which are simulated with a two-node thermal model.

    python examples/motor_log.py [--output-directory DIR]

They contain the irregularities of a serial logger's output: a title, a row of units, decimal commas,
status messages, a sentinel for missing values and a truncated last line.
"""

from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

SAMPLE_PERIOD_MS = 5000
MISSING_TEMPERATURE = -127  # what the common DS18B20 driver returns if the probe does not respond


def simulate_motor(row_count: int, cooling_factor: float, seed: int) -> NDArray[np.float64]:
    """Return columns of voltage (V), current (A) and winding temperature (°C).

    `cooling_factor` is 1 for a clean fan.
    """
    rng = np.random.default_rng(seed)
    voltage = np.repeat(rng.uniform(8, 24, row_count // 23 + 1), 23)[:row_count]
    current = np.repeat(rng.uniform(0.5, 6, row_count // 37 + 1), 37)[:row_count]
    temperature, winding, housing = np.empty(row_count), 22.0, 22.0
    for row in range(row_count):
        copper_loss = 0.11 * current[row] ** 2 * (1 + 0.0039 * (winding - 22))  # resistance rises with heat
        conduction = 0.15 * (winding - housing)
        convection = cooling_factor * (0.06 + 0.006 * voltage[row]) * (housing - 22)  # a shaft-mounted fan
        winding, housing = winding + copper_loss - conduction, housing + (conduction - convection) / 2
        temperature[row] = winding
    return np.column_stack([voltage, current, temperature]) + rng.normal(
        0, [0.03, 0.02, 0.15], (row_count, 3)
    )


def format_log(values: NDArray[np.float64]) -> str:
    lines = ["Motor rig, firmware 1.3", "millis;voltage;current;temperature", "ms;V;A;degC"]
    for row, (voltage, current, temperature) in enumerate(values):
        reading = MISSING_TEMPERATURE if row % 211 == 100 else temperature
        lines.append(f"{row * SAMPLE_PERIOD_MS};{voltage:.2f};{current:.2f};{reading:.2f}".replace(".", ","))
        if row % 900 == 450:
            lines.append("SD card flushed")
    return "\n".join([*lines, f"{len(values) * SAMPLE_PERIOD_MS};12,"])  # truncated by a power failure


def main(output_directory: Path = Path()) -> None:
    """Write log.csv, from a new motor, and later.csv, from the same motor with a dusty fan."""
    logs = {
        output_directory / "log.csv": simulate_motor(3000, 1.0, seed=0),
        output_directory / "later.csv": simulate_motor(3000, 0.7, seed=1),
    }
    for path in logs:
        if path.exists():
            raise typer.BadParameter(f"{path} exists; move it, or set another --output-directory")
    output_directory.mkdir(parents=True, exist_ok=True)
    for path, values in logs.items():
        path.write_text(format_log(values))
        print(f"Wrote {path}: {len(values)} simulated rows.")


if __name__ == "__main__":
    typer.run(main)
