"""`--observer`: adds an observer to a finished model."""

from dataclasses import replace

import numpy as np

from esngen.data.recordings import Recordings
from esngen.model.model import Model
from esngen.model.observer import MAX_DISTURBANCE_SHIFT, SCHEDULE_LENGTH, Observer
from esngen.train.result import TrainingResult


def add_observer(result: TrainingResult, recordings: Recordings, seed: int) -> TrainingResult:
    """Return `result` with an observer trained on `recordings`. After Ctrl-C the model has none."""
    from esngen.train.observer import fit_observer  # imports the optimizers, which is slow

    try:
        return replace(result, model=fit_observer(result.model, recordings, seed=seed))
    except KeyboardInterrupt:
        return replace(result, interrupted=True, warnings=[*result.warnings, "the model has no observer yet"])


def add_placeholder_observer(model: Model) -> Model:
    """Return `model` with an untrained, dense observer, so that a budget includes an observer's cost."""
    output_count = len(model.outputs)
    shape = (SCHEDULE_LENGTH, output_count, model.units + 3 * output_count)
    gains = np.random.default_rng(0).uniform(0.01, 0.1, shape)
    return replace(model, observer=Observer(gains, np.full(output_count, MAX_DISTURBANCE_SHIFT - 1)))
