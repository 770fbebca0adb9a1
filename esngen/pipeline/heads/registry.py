"""The task heads, by `Model.task`."""

from typing import Any

from esngen.common.errors import InputError
from esngen.model.model import Model, Task
from esngen.pipeline.heads.base import TaskHead
from esngen.pipeline.heads.classification import ClassificationHead
from esngen.pipeline.heads.forecast import ForecastHead
from esngen.pipeline.heads.regression import RegressionHead

HEADS: dict[Task, type[TaskHead[Any]]] = {
    "regression": RegressionHead,
    "forecast": ForecastHead,
    "classification": ClassificationHead,
}


def get_head(model: Model) -> TaskHead[Any]:
    """Return the head of a trained model."""
    return HEADS[model.task].from_model(model)


def get_warm_start_head(start_model: Model) -> TaskHead[Any]:
    """Return the head that continues training `start_model`, or raise InputError if its task cannot."""
    head = get_head(start_model)
    if not head.supports_warm_start:
        raise InputError(
            f"training cannot start from a {start_model.task} model; train a new one on all the logs"
        )
    return head
