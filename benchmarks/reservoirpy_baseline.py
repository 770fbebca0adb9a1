"""A reservoirpy ESN tuned by random search, with validation on the log's last quarter."""

from typing import Any

import numpy as np
from reservoirpy.nodes import Reservoir

from esngen.common.arrays import FloatArray

_TRIAL_COUNT = 40
_RIDGE_PENALTIES = np.logspace(-8, 1, 10)


def predict_with_tuned_esn(
    u: FloatArray, y: FloatArray, test_inputs: FloatArray, seed: int, unit_count: int = 100
) -> FloatArray:
    """Tune on (u, y), refit the best trial's readout on all rows, and return its outputs on `test_inputs`."""
    rng, washout, split = np.random.default_rng(seed), min(50, len(u) // 10), 3 * len(u) // 4
    target_mean = y.mean(axis=0)

    def compute_features(hyperparameters: dict[str, Any], inputs: FloatArray) -> FloatArray:
        v = (inputs - u.mean(axis=0)) / u.std(axis=0)
        return np.hstack([Reservoir(unit_count, **hyperparameters).run(v), v, np.ones((len(v), 1))])

    def solve_readouts(features: FloatArray, stop: int) -> list[FloatArray]:
        regressors, targets = features[washout:stop], y[washout:stop] - target_mean
        gram, moments = regressors.T @ regressors, regressors.T @ targets
        return [np.linalg.solve(gram + penalty * np.eye(len(gram)), moments) for penalty in _RIDGE_PENALTIES]

    trials = []
    for _ in range(_TRIAL_COUNT):
        hyperparameters = {
            "sr": rng.uniform(0.3, 1.2),
            "lr": 10 ** rng.uniform(-2, 0),
            "input_scaling": 10 ** rng.uniform(-1.5, 0.3),
            "bias": rng.uniform(0, 1) * rng.normal(size=unit_count),
            "input_connectivity": 1.0,
            "seed": int(rng.integers(1 << 30)),
        }
        features = compute_features(hyperparameters, u)
        mse = [
            np.mean((features[split:] @ w + target_mean - y[split:]) ** 2)
            for w in solve_readouts(features, split)
        ]
        trials.append((min(mse), int(np.argmin(mse)), hyperparameters))
    _, penalty_index, hyperparameters = min(trials, key=lambda trial: trial[0])
    weights = solve_readouts(compute_features(hyperparameters, u), len(u))[penalty_index]
    return np.asarray(compute_features(hyperparameters, test_inputs) @ weights + target_mean)
