"""`--units auto`: selects the unit count by validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from esngen.common.errors import ExportError, InputError
from esngen.model.model import Model
from esngen.pipeline.heads.base import TaskHead
from esngen.pipeline.resource_budget import ResourceBudget
from esngen.train.config import MAX_REFINED_UNIT_COUNT, TrainingConfig
from esngen.train.result import TrainingResult

if TYPE_CHECKING:
    from esngen.train.parallel import ProgressCallback

Trainer = Callable[[TrainingConfig, "ProgressCallback | None"], TrainingResult]

_MAX_DOUBLING_ERROR_RATIO = 0.95  # doubling continues while it lowers the error below this ratio
_ERROR_TIE_RATIO = 1.01  # between errors within this ratio, the smaller network is selected
_MAX_RUN_COUNT = 3  # 10, 20, and then 40 or 5 units


def scale_progress(
    on_progress: "ProgressCallback | None", start: float, end: float, prefix: str = ""
) -> "ProgressCallback | None":
    """Return a callback that maps the fractions 0 to 1 onto `start` to `end`."""
    if on_progress is None:
        return None
    return lambda stage, fraction: on_progress(prefix + stage, start + (end - start) * fraction)


def search_unit_count(
    train_model: Trainer,
    head: TaskHead[Any],
    config: TrainingConfig,
    budget: ResourceBudget | None,
    on_progress: "ProgressCallback | None",
) -> tuple[int, TrainingResult]:
    """Double `config.units` while that helps, and return the best unit count and its result.

    Doubling stops at the first model that exceeds `budget`; the budget search then compresses the result.
    """
    results: dict[int, TrainingResult] = {}
    errors: dict[int, float] = {}

    def train_size(unit_count: int) -> None:
        fractions = len(results) / _MAX_RUN_COUNT, (len(results) + 1) / _MAX_RUN_COUNT
        progress = scale_progress(on_progress, *fractions, f"{unit_count} units: ")
        results[unit_count] = result = train_model(replace(config, units=unit_count), progress)
        error = (
            head.compute_pooled_error(result) if result.selection_error is None else result.selection_error
        )
        errors[unit_count] = float(np.nan_to_num(error, nan=np.inf))
        if result.interrupted:
            raise KeyboardInterrupt

    interrupted, unit_count = False, config.units
    try:
        train_size(unit_count)
        while 2 * unit_count <= MAX_REFINED_UNIT_COUNT and _meets_budget(results[unit_count].model, budget):
            try:
                train_size(2 * unit_count)
            except InputError:  # half the size trained on this data, so this is the optimizer's weight limit
                break
            if errors[2 * unit_count] >= _MAX_DOUBLING_ERROR_RATIO * errors[unit_count]:
                break
            unit_count *= 2
        if unit_count == config.units and not budget:  # the budget search tries smaller sizes itself
            train_size(unit_count // 2)
    except KeyboardInterrupt:
        if not errors:
            raise
        interrupted = True

    best_count = min(count for count in errors if errors[count] <= _ERROR_TIE_RATIO * min(errors.values()))
    # Advice on the unit count does not apply after the search.
    hints = [hint for hint in results[best_count].hints if "units" not in hint]
    if len(errors) > 1 and 0 < errors[best_count] < np.inf:
        ratios = ", ".join(f"{count}: {errors[count] / errors[best_count]:.2f}" for count in sorted(errors))
        hints.append(f"the relative selection error by unit count is {ratios}")
    return best_count, replace(results[best_count], interrupted=interrupted, hints=hints)


def _meets_budget(model: Model, budget: ResourceBudget | None) -> bool:
    try:
        return budget is None or budget.compute_utilization(budget.measure_usage(model)) <= 1
    except (ExportError, InputError):
        return False


def remove_dead_units(model: Model) -> Model:
    """Return `model` without the units that no output depends on. At least one unit remains."""
    input_count = len(model.network_inputs)
    is_live = np.asarray(model.w_out[:, input_count : input_count + model.units].any(axis=0))
    for _ in range(model.units):
        is_live |= model.w[is_live].any(axis=0)
    is_live[0] |= not is_live.any()
    if is_live.all():
        return model
    per_unit_names = ("linear", "w_in", "w_fb", "bias", "leak", "x0", "x0_gain")
    per_unit_arrays = {
        name: array[is_live] for name in per_unit_names if (array := getattr(model, name)) is not None
    }
    return replace(
        model,
        w=model.w[np.ix_(is_live, is_live)],
        w_out=np.delete(model.w_out, input_count + np.flatnonzero(~is_live), axis=1),
        **per_unit_arrays,
    )
