"""Grades a trained model on the user's own validation log, which has no part in model selection."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from esngen.common.errors import ExportError, InputError
from esngen.model.channel import Channel
from esngen.model.model import Model
from esngen.pipeline.clamped_rows import find_clamped_rows
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.base import TaskHead, get_written_variant
from esngen.pipeline.resource_budget import ResourceBudget
from esngen.quantize.format_selection import choose_plan
from esngen.quantize.integer_reference import run_plan
from esngen.train.result import TrainingResult


def load_validation_dataset(
    load_dataset: Callable[[Model], Dataset], head: TaskHead[Any], training_set: Dataset, washout: int
) -> Dataset:
    """Read and check the validation data before training, so that an error in it costs no training run.

    `load_dataset` receives a model with no weights, which has the channels and the terms of the future one.
    """
    recordings, task_fields = training_set.recordings, head.get_task_fields(training_set)
    output_names = [*map(str, task_fields.get("classes", ()))] or recordings.target_names
    input_count = len(recordings.input_names)
    placeholder = replace(
        Model.from_weights(
            w_in=np.zeros((1, input_count)), w=[[0.0]], w_out=np.zeros((len(output_names), input_count + 1))
        ),
        inputs=tuple(
            Channel(name, -1, 1, unit=recordings.units.get(name)) for name in recordings.input_names
        ),
        outputs=tuple(Channel(name, -1, 1, unit=recordings.units.get(name)) for name in output_names),
        sample_period_seconds=recordings.sample_period_seconds,
        data_terms=recordings.data_terms,
        **task_fields,
    )
    try:
        dataset = load_dataset(placeholder)
        head.compute_validation_metric(
            placeholder, placeholder.simulate(dataset.recordings.inputs), dataset, washout
        )
    except InputError as error:
        raise InputError(f"in the validation data: {error}") from None
    return dataset


def grade_on_validation_log(
    result: TrainingResult,
    head: TaskHead[Any],
    training_set: Dataset,
    validation_set: Dataset,
    washout: int,
    budget: ResourceBudget | None,
) -> TrainingResult:
    """Return `result` with the metrics on `validation_set`, after `washout` rows of each recording."""
    model, inputs, variant = result.model, validation_set.recordings.inputs, get_written_variant(result)
    outputs = {name: other.simulate(inputs) for name, other in result.variant_models.items()}
    outputs[variant] = model.simulate(inputs)
    constant = head.compute_constant_outputs(model, training_set)
    outputs[head.baseline_variant] = [np.tile(constant, (len(recording), 1)) for recording in inputs]

    graded = head.store_validation_error(model, outputs[variant], validation_set, washout)
    if not _is_exportable(graded, budget):
        # The quantizer's tolerance follows held_back_rmse, and a lower one may need a wider format.
        graded = replace(graded, held_back_rmse=model.held_back_rmse)
    if _is_exportable(graded, None):
        plan = choose_plan(graded).plan
        outputs["fixed"] = [run_plan(plan, recording) for recording in inputs]
    metrics = {
        name: head.compute_validation_metric(model, predictions, validation_set, washout)
        for name, predictions in outputs.items()
    }
    stored_metrics = {name: np.asarray(metric).tolist() for name, metric in metrics.items()}
    result = replace(
        result,
        model=graded.with_metadata(
            {"held_back": stored_metrics, "variant": variant, "validation_method": "log"}
        ),
        validation_metrics=dict.fromkeys(result.validation_metrics) | metrics,
    )
    warnings = [f"on the validation data, {message}" for message in head.describe_baseline_failures(result)]
    if (clamped_rows := find_clamped_rows(model, validation_set)).row_count:
        warnings.append(f"in the validation data, {clamped_rows.describe_rows()}")
    return replace(result, warnings=result.warnings + warnings)


def _is_exportable(model: Model, budget: ResourceBudget | None) -> bool:
    """Return whether `model` meets `budget`, or without one, whether it has a fixed-point format."""
    try:
        if budget:
            return budget.compute_utilization(budget.measure_usage(model)) <= 1
        choose_plan(model)
    except (ExportError, InputError):
        return False
    return True
