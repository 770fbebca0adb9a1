"""The one training entry point, `run_training`, and the public functions that build its request."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

from esngen.common.errors import InputError
from esngen.data.glitches import remove_glitches
from esngen.data.recordings import Recordings, convert_arrays
from esngen.model.model import Model
from esngen.model.time_index import find_index_period, find_time_order
from esngen.pipeline.array_order import find_target_orders, list_recordings, order_labels
from esngen.pipeline.dataset import Dataset, align_columns
from esngen.pipeline.heads.base import TaskHead
from esngen.pipeline.heads.classification import ClassificationHead
from esngen.pipeline.heads.forecast import ForecastHead
from esngen.pipeline.heads.registry import get_warm_start_head
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.log_loading import convert_model_dataset
from esngen.pipeline.observer_training import add_observer, add_placeholder_observer
from esngen.pipeline.provenance import compute_data_digest, inherit_terms, store_terms
from esngen.pipeline.resource_budget import ResourceBudget
from esngen.pipeline.unit_search import Trainer, remove_dead_units, scale_progress, search_unit_count
from esngen.pipeline.validation_log import grade_on_validation_log, load_validation_dataset
from esngen.quantize.format_selection import record_quantization_error
from esngen.render.config import OptimizationGoal, Precision
from esngen.train.config import MAX_REFINED_UNIT_COUNT, TrainingConfig
from esngen.train.result import TrainingResult

if TYPE_CHECKING:
    from esngen.train.parallel import ProgressCallback

UnitCount = int | Literal["auto"]

_UNIT_SEARCH_PROGRESS = 0.6  # the share of the progress bar, if a budget search follows


@dataclass(frozen=True)
class TrainingRequest:
    """Everything that determines a trained model.

    Attributes:
        dataset: The user's data, before the head transforms it.
        head: The task.
        config: The trainer's options.
        budget: The cycle and flash limits that the exported model must meet.
        start_model: The model whose weights initialize training.
        selects_unit_count: Whether to search for the best size, starting at `config.units`.
        fits_observer: Whether to add an observer to the finished model.
        validation_set: The data that grades the finished model. `with_validation` sets it.
    """

    dataset: Dataset
    head: TaskHead[Any]
    config: TrainingConfig
    budget: ResourceBudget | None = None
    start_model: Model | None = None
    selects_unit_count: bool = False
    fits_observer: bool = False
    validation_set: Dataset | None = None

    def __post_init__(self) -> None:
        if self.budget and self.start_model:
            raise InputError(
                "a budget selects the network's size, so it cannot be combined with --start or esngen.refine"
            )
        if self.fits_observer and not self.head.supports_observer:
            raise InputError(
                "an observer applies only to regression; omit it for a forecaster or a classifier"
            )
        if self.selects_unit_count and self.start_model:
            raise InputError("units cannot be chosen when training starts from a model; omit it")

    @property
    def aligned_dataset(self) -> Dataset:
        """`dataset`, with the column order and the terms of the starting model, if there is one."""
        if self.start_model is None:
            return self.dataset
        recordings = align_columns(self.start_model, self.dataset.recordings)
        return replace(self.dataset, recordings=inherit_terms(recordings, self.start_model))

    def with_validation(self, load_dataset: Callable[[Model], Dataset]) -> Self:
        """Return a copy with the validation data that `load_dataset` reads for a model."""
        washout = self.config.washout or 0
        dataset = load_validation_dataset(load_dataset, self.head, self.aligned_dataset, washout)
        return replace(self, validation_set=dataset)


def run_training(request: TrainingRequest, on_progress: "ProgressCallback | None" = None) -> TrainingResult:
    """Train a model. `on_progress` receives the stage's name and the completed fraction.

    After Ctrl-C the result is the best model so far, if there is one.
    """
    head, config, start_model = request.head, request.config, request.start_model
    user_dataset, data_digest = request.aligned_dataset, compute_data_digest(request.dataset)
    if start_model:
        config = _derive_warm_start_config(start_model, config)
    dataset = head.prepare_dataset(user_dataset)

    def train_model(config: TrainingConfig, on_progress: "ProgressCallback | None") -> TrainingResult:
        result = head.train_model(dataset, config, on_progress, start_model)
        return replace(result, model=record_quantization_error(result.model, dataset.recordings.inputs))

    def add_terms(model: Model) -> Model:
        return store_terms(model, dataset.recordings, data_digest)

    def finalize_candidate(model: Model) -> Model:
        model = head.finalize_model(add_terms(model), user_dataset)
        return add_placeholder_observer(model) if request.fits_observer else model

    budget = request.budget and replace(request.budget, finalize_model=finalize_candidate)
    if request.selects_unit_count:
        result = _train_best_size(train_model, head, dataset.recordings, config, budget, on_progress)
    else:
        result = _train_given_size(train_model, head, dataset.recordings, config, budget, on_progress)
    result = head.finalize_result(replace(result, model=add_terms(result.model)), user_dataset)
    if request.fits_observer:
        if on_progress:
            on_progress("training the observer", 1)
        result = add_observer(result, dataset.recordings, config.seed)
    if request.validation_set:
        result = grade_on_validation_log(
            result, head, user_dataset, request.validation_set, config.washout or 0, request.budget
        )
    return result


def _train_given_size(
    train_model: Trainer,
    head: TaskHead[Any],
    recordings: Recordings,
    config: TrainingConfig,
    budget: ResourceBudget | None,
    on_progress: "ProgressCallback | None",
) -> TrainingResult:
    if budget is None:
        return train_model(config, on_progress)
    from esngen.pipeline.budget_search import train_within_budget  # imports the optimizers, which is slow

    return train_within_budget(budget, head, train_model, recordings, config, on_progress)


def _train_best_size(
    train_model: Trainer,
    head: TaskHead[Any],
    recordings: Recordings,
    config: TrainingConfig,
    budget: ResourceBudget | None,
    on_progress: "ProgressCallback | None",
) -> TrainingResult:
    search_progress = scale_progress(on_progress, 0, _UNIT_SEARCH_PROGRESS if budget else 1)
    unit_count, best = search_unit_count(train_model, head, config, budget, search_progress)
    if budget is None:
        return replace(
            best, model=record_quantization_error(remove_dead_units(best.model), recordings.inputs)
        )

    def reuse_best(config: TrainingConfig, on_progress: "ProgressCallback | None") -> TrainingResult:
        return best if config.units == unit_count else train_model(config, on_progress)

    config, budget_progress = (
        replace(config, units=unit_count),
        scale_progress(on_progress, _UNIT_SEARCH_PROGRESS, 1),
    )
    result = _train_given_size(reuse_best, head, recordings, config, budget, budget_progress)
    return replace(result, hints=best.hints)


def parse_training_options(
    *,
    units: UnitCount | None = None,
    target: str | None = None,
    precision: Precision | None = None,
    optimize: OptimizationGoal | None = None,
    max_cycles: int | None = None,
    max_flash: int | None = None,
    **settings: Any,
) -> tuple[TrainingConfig, ResourceBudget | None]:
    """Validate the options of `fit`, `refine` and `esngen train`. `settings` are `TrainingConfig` fields."""
    if isinstance(units, str) and units != "auto":
        raise InputError(f"units must be an integer of at least 1, or auto, not {units!r:.50}")
    config = TrainingConfig(
        units=TrainingConfig.units if units is None or units == "auto" else units, **settings
    )
    budget = ResourceBudget.from_options(
        target, precision, optimize, max_cycles, max_flash, allows_more_units=units is None
    )
    return config, budget


def fit(
    u: Any,
    y: Any = None,
    units: UnitCount | None = None,
    seed: int = 0,
    *,
    labels: Any = None,
    forecast: int = 0,
    observer: bool = False,
    validation: tuple[Any, Any] | None = None,
    input_range: Mapping[str | int, tuple[float, float]] | None = None,
    target: str | None = None,
    precision: Precision | None = None,
    optimize: OptimizationGoal | None = None,
    max_cycles: int | None = None,
    max_flash: int | None = None,
    **settings: Any,
) -> Model:
    """Train a model that maps inputs `u` to targets `y`.

    Args:
        u: An array or data frame of shape (rows, inputs) with one row per time step, or a list of them
            for several recordings. NaN marks a missing value.
        y: The targets, of shape (rows, outputs), in the same form. A forecaster's default to `u`.
        units: The number of units, by default 10. With a budget, the maximum number. "auto" selects it
            by validation, up to 40.
        seed: The random seed. Equal seeds give equal models.
        labels: Class labels, one per recording or one per row, in place of `y`.
        forecast: The horizon in rows: the outputs at row t predict the targets at row t + `forecast`.
        observer: Whether to add an observer, which corrects the state by measured targets. Regression only.
        validation: Other data, as (u, y) or (u, labels), that grades the finished model and selects nothing.
        input_range: The (low, high) that an input can reach, by its name or its index from 0.
        target: The core that the budget applies to.
        precision: The precision of the export that must meet the budget.
        optimize: The optimization goal of that export.
        max_cycles: The budget of cycles per step. The result is the most accurate model that meets it.
        max_flash: The budget of flash, in bytes.
        **settings: The other options of `esngen train`, such as `washout`, `refine` and `effort`.
    """
    config, budget = parse_training_options(
        units=units,
        seed=seed,
        target=target,
        precision=precision,
        optimize=optimize,
        max_cycles=max_cycles,
        max_flash=max_flash,
        **settings,
    )
    if (labels is None) == (y is None and not forecast):
        raise InputError("give either targets y, optionally with forecast, or labels")
    raw = Recordings(*convert_arrays(u, u if y is None else y))
    if labels is not None:
        raw = replace(raw, target_names=[], targets=[matrix[:, :0] for matrix in raw.targets])
    elif forecast and (y is None or y is u):
        raw = replace(raw, target_names=raw.input_names)
    recordings, config = _prepare_arrays(raw, config, input_range, u, y)
    head: TaskHead[Any]
    if labels is not None:
        head = ClassificationHead()
        dataset = Dataset(replace(recordings, targets=[]), order_labels(labels, u))
    elif forecast:
        head, dataset = ForecastHead(forecast), Dataset(recordings)
    else:
        head, dataset = RegressionHead(), Dataset(recordings)
    request = TrainingRequest(
        dataset, head, config, budget, selects_unit_count=units == "auto", fits_observer=observer
    )
    return _train_and_warn(request, validation)


def refine(
    model: Model,
    u: Any,
    y: Any,
    *,
    observer: bool = False,
    validation: tuple[Any, Any] | None = None,
    input_range: Mapping[str | int, tuple[float, float]] | None = None,
    **settings: Any,
) -> Model:
    """Fine-tune `model` on inputs `u` and targets `y`, and return the new model.

    The arguments are those of `fit`, except for a budget and the options that set the network's structure.
    """
    if not isinstance(model, Model):
        raise InputError(f"only a Model can be refined, not {type(model).__name__}; import or load it")
    recordings = Recordings(*convert_arrays(u, y))
    config, budget = parse_training_options(**settings)
    head = get_warm_start_head(model)
    recordings, config = _prepare_arrays(align_columns(model, recordings), config, input_range, u, y)
    request = TrainingRequest(
        Dataset(recordings),
        head,
        config,
        budget,
        model,
        selects_unit_count=settings.get("units") == "auto",
        fits_observer=observer,
    )
    return _train_and_warn(request, validation)


def _prepare_arrays(
    raw: Recordings,
    config: TrainingConfig,
    input_range: Mapping[str | int, tuple[float, float]] | None,
    u: Any,
    y: Any,
) -> tuple[Recordings, TrainingConfig]:
    """Add `input_range` to `config`, remove the glitches with a warning, and forward-fill the inputs.

    A time index of `u` or `y`, from which `raw` was converted, gives the order of the rows and the period.
    """
    frames = list_recordings(u)
    input_orders, target_orders = list(map(find_time_order, frames)), find_target_orders(u, y)
    if input_range is not None:
        if not isinstance(input_range, Mapping):
            raise InputError("input_range must map the names or indices of inputs to (low, high)")
        ranges = {_get_input_name(key, raw.input_names): bounds for key, bounds in input_range.items()}
        config = replace(config, input_ranges=ranges)
    inputs, targets, messages = remove_glitches(
        (raw.input_names, raw.target_names),
        [matrix[order] for matrix, order in zip(raw.inputs, input_orders, strict=True)],
        [matrix[order] for matrix, order in zip(raw.targets, target_orders, strict=True)],
        config.input_ranges,
        lambda recording, row: f"row {row}" + (f" of recording {recording}" if len(raw.inputs) > 1 else ""),
    )
    for message in messages:
        warnings.warn(f"{message} (indices start at 0, oldest first)", stacklevel=3)
    recordings = Recordings.create_with_forward_fill(raw.input_names, raw.target_names, inputs, targets)
    return replace(recordings, sample_period_seconds=find_index_period(frames[0])), config


def _get_input_name(key: str | int, input_names: list[str]) -> str:
    if isinstance(key, str):
        return key
    if not isinstance(key, Integral) or not 0 <= key < len(input_names):
        raise InputError(
            f"input_range has the key {key!r:.50}; use a name, or an index from 0 to {len(input_names) - 1}"
        )
    return input_names[key]


def _train_and_warn(request: TrainingRequest, validation: tuple[Any, Any] | None) -> Model:
    if validation is not None:
        if not isinstance(validation, tuple) or len(validation) != 2:
            raise InputError("validation must be a tuple (u, y), or (u, labels) for a classifier")
        request = request.with_validation(lambda model: convert_model_dataset(model, *validation))
    result = run_training(request)
    for message in result.warnings:
        warnings.warn(message, stacklevel=3)
    if result.interrupted:
        warnings.warn("training was interrupted; this is the best model so far", stacklevel=3)
    return result.model


def _derive_warm_start_config(start_model: Model, config: TrainingConfig) -> TrainingConfig:
    """Return `config` with the structure of `start_model`, or raise InputError if the two conflict."""
    if start_model.units > MAX_REFINED_UNIT_COUNT:
        raise InputError(
            f"the optimizer takes at most {MAX_REFINED_UNIT_COUNT} units, and this model has "
            f"{start_model.units}; train a smaller model from scratch"
        )
    fixed_options: dict[str, Any] = {
        "units": start_model.units,
        "activation": start_model.activation,
        "output_leak": start_model.output_leak,
        "refine": "lm",
        "method": None,
    }
    for name, value in fixed_options.items():
        if getattr(config, name) not in (value, getattr(TrainingConfig(), name)):
            raise InputError(f"{name} cannot be chosen when training starts from a model; omit it")
    if start_model.has_feedback and config.feedback is False:
        raise InputError("the starting model has feedback, which cannot be turned off")
    return replace(config, **fixed_options, feedback=start_model.has_feedback or config.feedback)
