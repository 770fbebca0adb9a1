"""Drift compensation for a gas sensor, by online adaptation on an Arduino Uno.

    python examples/drifting_sensor.py

The sensor is slow, nonlinear and temperature-dependent, and loses a third of its sensitivity in a year.
A reference instrument is available for one day a week. The data is synthetic.
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer
from scipy.signal import lfilter

import esngen
from esngen.online.replay import replay
from esngen.train.config import Effort

ROWS_PER_DAY, ROWS_PER_WEEK = 24, 168


def simulate_log(week_count: int, sensitivity_loss: float, seed: int) -> pl.DataFrame:
    """Return hourly rows of two 10-bit ADC readings and the true concentration in ppm.

    The sensitivity falls linearly, by the fraction `sensitivity_loss` over the whole log.
    """
    rng, hours = np.random.default_rng(seed), np.arange(week_count * ROWS_PER_WEEK)
    weather, traffic = lfilter([0.3], [1, -0.95], rng.standard_normal((2, len(hours))))
    celsius = 15 + 6 * np.sin(2 * np.pi * hours / ROWS_PER_DAY) + 4 * weather
    ppm = 3 * np.exp(0.4 * traffic + 0.4 * np.sin(4 * np.pi * hours / ROWS_PER_DAY))
    response = lfilter([0.6], [1, -0.4], ppm**0.7) * (1 + 0.015 * (celsius - 15))
    gas = 80 + 110 * response * (1 - sensitivity_loss * hours / len(hours)) + rng.normal(0, 1.5, len(hours))
    adc_counts = np.rint([gas, 400 + 8 * celsius]).clip(0, 1023)
    return pl.DataFrame({"gas": adc_counts[0], "thermistor": adc_counts[1], "ppm": ppm})


def main(output_directory: Path = Path("out"), effort: Effort = "normal") -> dict[str, float]:
    """Calibrate a new sensor, simulate a year of drift, and export an Arduino library that adapts online."""
    calibration_log = simulate_log(8, sensitivity_loss=0, seed=0)
    model = esngen.fit(
        calibration_log.select("gas", "thermistor"), calibration_log.select("ppm"), effort=effort
    )

    field_log = simulate_log(52, sensitivity_loss=1 / 3, seed=1)
    inputs, ppm = field_log.select("gas", "thermistor").to_numpy(), field_log.select("ppm").to_numpy()
    has_reference = np.arange(len(ppm)) % ROWS_PER_WEEK < ROWS_PER_DAY
    targets = np.where(has_reference[:, None], ppm, np.nan)  # a NaN target skips the update
    (adapted_outputs,), _ = replay(model, [inputs], [targets], "bpdc")
    predictions = {"frozen": model.predict(inputs), "adapted": adapted_outputs}
    rmse = {name: float(np.sqrt(np.mean((y - ppm)[~has_reference] ** 2))) for name, y in predictions.items()}
    print("RMSE over a simulated year, in the hours with no reference:")
    for name, error in rmse.items():
        print(f"  {name}: {error:.2f} ppm")

    header = esngen.export(model, output_directory, name="gas", target="avr", online="bpdc", format="arduino")
    print(f"Wrote {header}, and {header.with_suffix('.zip')} for the Arduino IDE.")
    print(f"Run it on an emulated board: esngen flash {header} --board uno --emulate")
    return rmse


if __name__ == "__main__":
    typer.run(main)
