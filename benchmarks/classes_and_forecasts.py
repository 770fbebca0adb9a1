"""Classification and forecasting with default settings, measured on the exported fixed-point C.

python benchmarks/classes_and_forecasts.py vowels DATA   # Japanese Vowels as DATA/train.csv and DATA/test.csv
python benchmarks/classes_and_forecasts.py laser DATA    # Santa Fe set A, likewise
python benchmarks/classes_and_forecasts.py mackey-glass PLOT.png
"""

from pathlib import Path

import numpy as np
from common import compile_for_host, create_parser
from matplotlib.figure import Figure

import esngen
from esngen.data.labeled_logs import load_labeled_logs
from esngen.data.selection import load_training
from esngen.data.synthetic import generate_mackey_glass

SEEDS = range(3)


def run_vowels(data_directory: Path) -> None:
    train, test = (
        load_labeled_logs([data_directory / name], inputs=None, label="label", sequence=None)
        for name in ("train.csv", "test.csv")
    )
    for seed in SEEDS:
        model = esngen.fit(train.recordings.inputs, labels=train.labels, seed=seed)
        runner, correct_count = compile_for_host(model, precision="fixed"), 0
        for inputs, labels in zip(test.recordings.inputs, test.labels, strict=True):
            runner.init()
            correct_count += model.output_names[runner.step(inputs)[-1].argmax()] == labels[-1]
        print(f"seed {seed}: {correct_count} of {len(test.recordings.inputs)} correct", flush=True)


def run_laser(data_directory: Path) -> None:
    train, test = (
        load_training([path], inputs=None, targets="1", sequence=None, forecast=True)[0].inputs[0]
        for path in (data_directory / "train.csv", data_directory / "test.csv")
    )
    for seed in SEEDS:
        runner = compile_for_host(esngen.fit(train, forecast=1, seed=seed), precision="fixed")
        residuals = runner.step(test)[:-1] - test[1:]
        print(f"seed {seed}: RMSE {np.sqrt(np.mean(residuals[50:] ** 2)):.3f}", flush=True)


def run_mackey_glass(plot_path: Path) -> None:
    """Train on 3000 rows, and then forecast 1000 in closed loop."""
    series = generate_mackey_glass(4000)[0][:, :1]
    history, expected = series[:3000], series[3000:]
    runner = compile_for_host(esngen.fit(history, forecast=1), precision="fixed")
    predictions = [runner.step(history)[-1:]]
    while len(predictions) < len(expected):
        predictions.append(runner.step(predictions[-1]))
    forecast = np.vstack(predictions)
    for step_count in (84, 300, 1000):
        nrmse = np.sqrt(np.mean((forecast - expected)[:step_count] ** 2)) / expected.std()
        print(f"NRMSE over {step_count} steps: {nrmse:.4f}")
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(expected, color="0.7", linewidth=2.5, label="Mackey-Glass")
    axes.plot(forecast, linewidth=1, label="10 units in fixed point, closed loop")
    axes.set(xlabel="steps since the last observation", xlim=(0, len(expected)))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(plot_path, dpi=90)


def main() -> None:
    benchmarks = {"vowels": run_vowels, "laser": run_laser, "mackey-glass": run_mackey_glass}
    parser = create_parser(__doc__)
    parser.add_argument("task", choices=benchmarks)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    benchmarks[arguments.task](arguments.path)


if __name__ == "__main__":
    main()
