"""Simulates online learning on a log, for `esngen score --online`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.online.config import LearningRule
from esngen.online.parameters import check_learning_is_stable
from esngen.online.replay import replay
from esngen.pipeline.dataset import Dataset


class DutyCycle(NamedTuple):
    """The model learns from the first `learning_row_count` rows of every `period` rows."""

    learning_row_count: int
    period: int


def simulate_online_learning(
    model: Model, dataset: Dataset, rule: LearningRule, rate: float | None, duty_cycle: DutyCycle | None
) -> tuple[list[FloatArray], Dataset]:
    """Return each recording's (rows, outputs) predictions, and the dataset to evaluate them against.

    With a `duty_cycle`, that dataset has only the targets that the model did not learn from.
    """
    check_learning_is_stable(model, rate)
    recordings = dataset.recordings
    learning_targets = recordings.targets
    if duty_cycle:
        is_learning = (
            np.arange(recordings.row_count)[:, None] % duty_cycle.period < duty_cycle.learning_row_count
        )
        boundaries = np.cumsum([len(targets) for targets in recordings.targets])[:-1]
        learning_targets, evaluation_targets = (
            np.split(np.where(mask, np.vstack(recordings.targets), np.nan), boundaries)
            for mask in (is_learning, ~is_learning)
        )
        dataset = replace(dataset, recordings=replace(recordings, targets=evaluation_targets))
    predictions, _ = replay(model, recordings.inputs, learning_targets, rule, rate)
    return predictions, dataset
