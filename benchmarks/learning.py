"""The effect of online adaptation with default settings, measured on the exported C.

python benchmarks/learning.py plants
python benchmarks/learning.py roessler
python benchmarks/learning.py air DATA   # UCI Air Quality as DATA/train.csv and DATA/test.csv
"""

from pathlib import Path

import numpy as np
from common import compile_for_host, create_parser
from plants import PLANTS

import esngen
from esngen.common.arrays import BoolArray, FloatArray
from esngen.data.selection import load_training
from esngen.data.synthetic import generate_roessler
from esngen.verify.host import HostRunner

VARIANTS = {
    "bpdc fixed": {"precision": "fixed", "online": "bpdc"},
    "bpdc float": {"precision": "float", "online": "bpdc"},
    "rls": {"precision": "float", "online": "rls"},
}
AIR_QUALITY_INPUTS = "s1_co,s2_nmhc,s3_nox,s4_no2,s5_o3,temperature,rel_humidity,abs_humidity"
PLANT_NAMES = ("wiener_hammerstein", "lightly_damped", "dead_time", "several_inputs", "hysteresis")
ADAPTATION_ROW_COUNT, STATIONARY_ROW_COUNT = 3000, 1_000_000  # rows with a target
MAE, RMSE = 1, 2  # norm orders


def compile_variants(model: esngen.Model) -> dict[str, HostRunner]:
    return {name: compile_for_host(model, **options) for name, options in VARIANTS.items()}


def measure_error_ratios(
    runners: dict[str, HostRunner], u: FloatArray, y: FloatArray, has_target: BoolArray, norm_order: int
) -> dict[str, float]:
    """Return each runner's frozen error divided by its adapted error, on the rows with no target."""

    def measure_error(runner: HostRunner, targets: FloatArray) -> float:
        runner.init()
        errors = np.abs(runner.learn(u, targets) - y)[~has_target]
        return float(np.nanmean(errors**norm_order) ** (1 / norm_order))

    no_targets, targets = np.full_like(y, np.nan), np.where(has_target[:, None], y, np.nan)
    return {
        name: measure_error(runner, no_targets) / measure_error(runner, targets)
        for name, runner in runners.items()
    }


def format_ratios(ratios: dict[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


def run_air_quality(data_directory: Path) -> None:
    """Adapt to the reference analyzer on one day in seven."""
    train, test = (
        load_training([data_directory / name], inputs=AIR_QUALITY_INPUTS, targets="nox", sequence=None)[0]
        for name in ("train.csv", "test.csv")
    )
    u, y = np.vstack(test.inputs), np.vstack(test.targets)
    has_target = np.arange(len(u)) % 168 < 24
    for seed in range(3):
        model = esngen.fit(train.inputs, train.targets, seed=seed)
        frozen_mae = np.nanmean(np.abs(model.predict(u) - y)[~has_target])
        ratios = measure_error_ratios(compile_variants(model), u, y, has_target, MAE)
        print(
            f"seed {seed}: frozen MAE {frozen_mae:.1f}; frozen / adapted: {format_ratios(ratios)}", flush=True
        )


def run_plants() -> None:
    """Adapt to a drift (30 % in gain, half a standard deviation in offset), and to a stationary plant."""
    for name in PLANT_NAMES:
        plant = PLANTS[name]
        runners = compile_variants(esngen.fit(*plant.generate_logs()[0]))

        u, y = plant._replace(row_count=2 * ADAPTATION_ROW_COUNT).generate_logs(seed=1)[0]
        drifted_y = y + 0.3 * (y - y.mean(axis=0)) + y.std(axis=0) / 2
        drift_ratios = measure_error_ratios(
            runners, u, drifted_y, np.arange(len(u)) < ADAPTATION_ROW_COUNT, RMSE
        )

        u, y = plant._replace(row_count=STATIONARY_ROW_COUNT * 6 // 5).generate_logs(seed=2)[0]
        stationary_ratios = measure_error_ratios(runners, u, y, np.arange(len(u)) % 6000 < 5000, RMSE)
        degradation = {variant: 1 / ratio for variant, ratio in stationary_ratios.items()}
        print(
            f"{name}: drifted, frozen / adapted: {format_ratios(drift_ratios)}; "
            f"stationary, adapted / frozen: {format_ratios(degradation)}",
            flush=True,
        )


def run_roessler() -> None:
    """Run Steil's experiment: 20 units, weights within ±0.2, Δt = 0.1, η = 0.2, 10 epochs and 20 runs."""
    u, y = (values / 10 for values in generate_roessler(2200))
    ranges = {"input_range": (-3, 3), "output_range": (-4, 4)}
    for variant in ("bpdc fixed", "bpdc float"):
        nmse = []
        for seed in range(20):
            w = np.random.default_rng(seed).uniform(-0.2, 0.2, (21, 22))
            model = esngen.Model.from_weights(
                w_in=w[:20, :2], w=w[:20, 2:], w_out=w[20], leak=0.1, output_leak=0.1, **ranges
            )
            runner = compile_for_host(model, **VARIANTS[variant], rate=0.2)
            for _ in range(10):
                runner.reset()
                runner.learn(u[:1200], y[:1200])
            nmse.append(np.mean((runner.step(u[1200:]) - y[1200:]) ** 2) / y[1200:].var())
        print(f"{variant}: test NMSE mean {np.mean(nmse):.4f}, maximum {max(nmse):.4f}", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("task", choices=["plants", "roessler", "air"])
    parser.add_argument("data", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.task == "air" and arguments.data is None:
        parser.error("air needs DATA, the directory with train.csv and test.csv of UCI Air Quality")
    {"plants": run_plants, "roessler": run_roessler, "air": lambda: run_air_quality(arguments.data)}[
        arguments.task
    ]()


if __name__ == "__main__":
    main()
