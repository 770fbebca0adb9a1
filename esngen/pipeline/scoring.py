"""Scores a model on a dataset, for `esngen score` and `esngen.score`."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from esngen.common.errors import InputError
from esngen.common.text import quote
from esngen.model.model import Model
from esngen.model.observer import subsample_measurements
from esngen.model.saturation import SaturationWarning
from esngen.online.config import LearningRule, check_rule
from esngen.online.parameters import build_online_parameters
from esngen.pipeline.clamped_rows import ClampedRows, find_clamped_rows
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.registry import get_head
from esngen.pipeline.log_loading import convert_model_dataset
from esngen.pipeline.online_evaluation import DutyCycle, simulate_online_learning


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """How a model is run, and the limits that it must meet.

    Attributes:
        skipped_row_count: The rows at the start of each recording that the metrics exclude.
        measurement_interval: The rows from one measurement that an observer receives to the next.
        max_rmse: The limit on each output's RMSE, by name and in the model's units.
        rule, rate, duty_cycle: As for `simulate_online_learning`; no rule means no learning.
    """

    skipped_row_count: int = 0
    measurement_interval: int | None = None
    max_rmse: Mapping[str, float] | None = None
    rule: LearningRule | None = None
    rate: float | None = None
    duty_cycle: DutyCycle | None = None

    def __post_init__(self) -> None:
        check_rule(self.rule, self.rate)
        _check_integer("skip", self.skipped_row_count, minimum=0)
        if self.measurement_interval is not None:
            _check_integer("measurement-interval", self.measurement_interval, minimum=1)
            if self.rule:
                raise InputError("--measurement-interval cannot be combined with --online; omit one")
        if not isinstance(self.max_rmse, Mapping | None):
            raise InputError(f"max_rmse must map output names to limits, not {self.max_rmse!r:.50}")
        for name, limit in (self.max_rmse or {}).items():
            if not isinstance(limit, Real) or not 0 <= float(limit) < math.inf:
                raise InputError(
                    f"the RMSE limit of {name!r} must be a number of at least 0, not {limit!r:.50}"
                )

    def check_model(self, model: Model) -> None:
        """Raise InputError if the options do not apply to `model`. It needs no data, so call it first."""
        if self.rule:
            build_online_parameters(model, self.rule, self.rate)
        if self.measurement_interval and model.observer is None:
            raise InputError(
                "a measurement interval needs a model with an observer; train it with --observer"
            )
        if self.max_rmse and model.classes:
            raise InputError("this model is a classifier, which has no RMSE to limit; omit --max-rmse")
        for name in self.max_rmse or {}:
            _find_output(model, name)


@dataclass(frozen=True)
class Score:
    """A model's metrics on a dataset.

    Attributes:
        model: The model.
        evaluation: Its head's metrics.
        references: The metrics without learning, as "frozen", or without measurements, as "free_run".
        clamped_rows: The rows with a clamped input.
    """

    model: Model
    evaluation: Any
    references: dict[str, Any]
    clamped_rows: ClampedRows

    def describe_exceeded_limits(self, max_rmse: Mapping[str, float] | None) -> list[str]:
        """Return a message for each output whose RMSE exceeds its limit, or which has no target."""
        messages = []
        for name, limit in (max_rmse or {}).items():
            rmse = self.evaluation.per_output[_find_output(self.model, name)].rmse
            if math.isnan(rmse):
                messages.append(
                    f"{quote(name)} has no target in this data, so its RMSE limit cannot be checked"
                )
            elif rmse > limit:
                messages.append(f"the RMSE of {quote(name)} is {rmse:.6g}, above its limit of {limit:.6g}")
        return messages

    def serialize(
        self, max_rmse: Mapping[str, float] | None = None, other: "Score | None" = None
    ) -> dict[str, Any]:
        """Return the document of `score --json`. `other` is the score of the model to compare with."""
        head = get_head(self.model)
        document = head.serialize_evaluation(self.model, self.evaluation)
        document |= {
            key: head.serialize_evaluation(self.model, value) for key, value in self.references.items()
        }
        document["clamped_rows"] = self.clamped_rows.row_count
        if other:
            document["compare"] = other.serialize()
        if max_rmse:
            failures = self.describe_exceeded_limits(max_rmse)
            document |= {"passed": not failures, "failures": failures}
        return document


def score_dataset(model: Model, dataset: Dataset, options: ScoringOptions) -> Score:
    """Run `model` on `dataset`, which was read for it. A model with no observer gets no measurements."""
    inputs, clamped_rows = dataset.recordings.inputs, find_clamped_rows(model, dataset)
    outputs, reference_outputs = model.simulate(inputs), {}
    if options.rule:
        reference_outputs["frozen"] = outputs
        outputs, dataset = simulate_online_learning(
            model, dataset, options.rule, options.rate, options.duty_cycle
        )
    elif (interval := options.measurement_interval) and model.observer is not None:
        reference_outputs["free_run"] = outputs
        measured = [subsample_measurements(targets, interval) for targets in dataset.recordings.targets]
        outputs = model.simulate(inputs, measured=measured)
    evaluation, *references = (
        get_head(model).evaluate_outputs(model, predictions, dataset, options.skipped_row_count)
        for predictions in (outputs, *reference_outputs.values())
    )
    return Score(model, evaluation, dict(zip(reference_outputs, references, strict=True)), clamped_rows)


def score(
    model: Model,
    u: Any,
    y: Any = None,
    *,
    skip: int = 0,
    compare: Model | None = None,
    max_rmse: Mapping[str, float] | None = None,
    measurement_interval: int | None = None,
) -> dict[str, Any]:
    """Return the metrics of `model` on inputs `u`, with the keys of `esngen score --json`.

    Args:
        model: The model to score.
        u: The inputs, as for `fit`: shape (rows, inputs), or a list of recordings.
        y: The targets in the same form, or a classifier's labels. A forecaster's default to `u`.
        skip: The rows at the start of each recording that the metrics exclude.
        compare: Another model, whose metrics are added under "compare".
        max_rmse: A limit by output name, in the data's units. It adds "passed" and "failures".
        measurement_interval: An observer receives the targets once in this many rows. It adds "free_run".
    """
    models = [model] if compare is None else [model, compare]
    for candidate in models:
        if not isinstance(candidate, Model):
            raise InputError(f"only a Model can be scored, not {type(candidate).__name__}; import or load it")
    options = ScoringOptions(
        skipped_row_count=skip, measurement_interval=measurement_interval, max_rmse=max_rmse
    )
    options.check_model(model)
    scores = [score_dataset(each, convert_model_dataset(each, u, y), options) for each in models]
    for result in scores:
        if result.clamped_rows.row_count:
            warnings.warn(result.clamped_rows.describe_rows(), SaturationWarning, stacklevel=2)
    return scores[0].serialize(max_rmse, *scores[1:])


def _find_output(model: Model, name: str) -> int:
    """Return the index of the output with this name, or else of the only one that differs in case."""
    if name in model.output_names:
        return model.output_names.index(name)
    folded_names = [output_name.casefold() for output_name in model.output_names]
    if folded_names.count(str(name).casefold()) != 1:
        raise InputError(
            f"an RMSE limit is given for {name!r:.50}, which is not an output; "
            f"the outputs are {', '.join(map(quote, model.output_names))}"
        )
    return folded_names.index(name.casefold())


def _check_integer(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r:.50}")
