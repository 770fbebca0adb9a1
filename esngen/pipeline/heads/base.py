"""The interface through which training, the commands and the report handle every kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.data.glitches import InputRanges
from esngen.model.model import Model
from esngen.model.training_metadata import TradeOffPoint
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.metadata import parse_finite_array
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.table import Table
from esngen.train.config import TrainingConfig
from esngen.train.result import TrainingResult

if TYPE_CHECKING:
    from esngen.train.parallel import ProgressCallback

Evaluation = TypeVar("Evaluation")

WRITTEN_SUFFIX = " (this model)"  # marks a variant's title in the report


class TaskHead(ABC, Generic[Evaluation]):
    """A task's data loading, training and metrics. `Evaluation` is the type of its metrics on a dataset.

    A head is a frozen dataclass whose fields are the task's options. It imports its trainer inside
    `train_model`, because every command that runs a model imports every head.
    """

    # Titles by key of `TrainingResult.validation_metrics`, in display order.
    variant_titles: ClassVar[Mapping[str, str]]
    baseline_variant: ClassVar[str]  # the key of the constant predictor
    # Whether the budget search may prune and distill the model. Otherwise it only reduces the unit count.
    supports_compression: ClassVar[bool] = False
    supports_warm_start: ClassVar[bool] = False
    supports_observer: ClassVar[bool] = False
    # For the report: the definitions of the metrics, and what to do if the model never settles.
    metrics_description: ClassVar[str] = ""
    settling_hint: ClassVar[str] = (
        "Start it in the state in which its recordings started, or use a longer log."
    )

    @classmethod
    @abstractmethod
    def from_model(cls, model: Model) -> Self:
        """Return the head with the options that `model` was trained with."""

    # Loading

    @abstractmethod
    def load_training_dataset(
        self,
        paths: list[Path],
        options: ReaderOptions,
        start_model: Model | None = None,
        input_ranges: InputRanges | None = None,
    ) -> Dataset:
        """Read training logs, under the terms of `start_model`. No value in `input_ranges` is an outlier."""

    @abstractmethod
    def load_evaluation_dataset(self, model: Model, paths: list[Path], options: ReaderOptions) -> Dataset:
        """Read the inputs of `model`, with the ground truth that each row's outputs are compared with."""

    # Training, in the order of the calls

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        """Transform the user's data into the dataset that `train_model` receives."""
        return dataset

    @abstractmethod
    def train_model(
        self,
        dataset: Dataset,
        config: TrainingConfig,
        on_progress: "ProgressCallback | None",
        start_model: Model | None = None,
    ) -> TrainingResult:
        """Train one model. `start_model` is None unless the head supports a warm start."""

    def finalize_model(self, model: Model, dataset: Dataset) -> Model:
        """Post-process a trained model, given the user's data. A budget applies to the result."""
        return model

    def finalize_result(self, result: TrainingResult, dataset: Dataset) -> TrainingResult:
        """Apply `finalize_model` to the selected model. An override may add warnings."""
        return replace(result, model=self.finalize_model(result.model, dataset))

    @abstractmethod
    def add_validation_metric(self, point: TradeOffPoint, result: TrainingResult) -> TradeOffPoint:
        """Return a budget candidate's record, extended with the validation metric of `result`."""

    @abstractmethod
    def compute_pooled_error(self, result: TrainingResult) -> float:
        """Return the validation error of `result` as one number, for comparing sizes."""

    @abstractmethod
    def describe_baseline_failures(self, result: TrainingResult) -> list[str]:
        """Return a clause for each validation metric that is no better than the constant predictor's."""

    def is_acceptable(self, result: TrainingResult) -> bool:
        """Return whether `train` writes the model: if any metric is better than the constant predictor's."""
        return len(self.describe_baseline_failures(result)) < np.size(get_written_metric(result))

    # Validation on the user's log

    def get_task_fields(self, dataset: Dataset) -> dict[str, Any]:
        """Return the fields from which `Model.task` derives, for a model trained on the user's `dataset`."""
        return {}

    @abstractmethod
    def compute_constant_outputs(self, model: Model, training_set: Dataset) -> FloatArray:
        """Return the (outputs,) prediction of the constant predictor."""

    @abstractmethod
    def compute_validation_metric(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int
    ) -> Any:
        """Return a value of `TrainingResult.validation_metrics`. The arguments are `evaluate_outputs`'s."""

    def store_validation_error(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int
    ) -> Model:
        """Return `model` with what it stores about its own error, other than `held_back`, from `outputs`."""
        return model

    # Evaluation. `outputs` has one (rows, outputs) array for each recording.

    @abstractmethod
    def evaluate_outputs(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int = 0
    ) -> Evaluation:
        """Compare `outputs` with a dataset from `load_evaluation_dataset`."""

    def evaluate_training_set(self, model: Model, dataset: Dataset) -> Evaluation:
        """Evaluate `model` on the user's training data."""
        return self.evaluate_outputs(model, model.simulate(dataset.recordings.inputs), dataset)

    def predict_baselines(self, model: Model, inputs: Sequence[FloatArray]) -> dict[str, list[FloatArray]]:
        """Return, by title, the outputs of trivial predictors that the report compares the model with."""
        return {}

    def predict_labels(self, model: Model, outputs: FloatArray) -> list[str] | None:
        """Return the text column that `predict` writes after the (rows, outputs) array, if there is one."""
        return None

    # Output of `train`

    @abstractmethod
    def serialize_training(self, result: TrainingResult, dataset: Dataset) -> dict[str, Any]:
        """Return the document of `train --json`, without the model's path."""

    @abstractmethod
    def tabulate_validation(self, result: TrainingResult) -> Table:
        """Return the validation metrics, with a row for each model variant."""

    @abstractmethod
    def summarize_model(self, model: Model) -> list[str]:
        """Return the phrase that follows the model's size in the summary, then any further lines."""

    @abstractmethod
    def tabulate_trade_off_metrics(self, model: Model, points: Sequence[TradeOffPoint]) -> Table:
        """Return the validation metrics of the budget's candidates, with a row for each."""

    # Output of `score`

    @abstractmethod
    def serialize_evaluation(self, model: Model, evaluation: Evaluation) -> dict[str, Any]:
        """Return the document of `score --json`."""

    @abstractmethod
    def tabulate_evaluation(self, model: Model, evaluation: Evaluation, name: str) -> Table:
        """Return the table of `score`. `name` distinguishes the runs of `score --online`."""

    # Output of `report`

    @abstractmethod
    def describe_task(self, model: Model) -> tuple[str, str]:
        """Return (VERB, LINK) of the sentence "10 units for VERB outputs LINK inputs"."""

    @abstractmethod
    def tabulate_comparison(self, model: Model, evaluations: Mapping[str, Evaluation]) -> Table:
        """Return the metrics of several predictors, given by title, on one dataset."""

    @abstractmethod
    def tabulate_stored_validation(self, model: Model) -> Table | None:
        """Return the validation metrics that training stored in `model`, or None if it has none."""

    def _list_variants(self, result: TrainingResult) -> list[tuple[str, str, str]]:
        """Return each variant's key, its title, and the mark of the one that is written."""
        return [
            (variant, title, "chosen" if variant == get_written_variant(result) else "")
            for variant, title in self.variant_titles.items()
            if variant in result.validation_metrics
        ]

    def _parse_stored_validation(self, model: Model, shape: tuple[int, ...]) -> dict[str, FloatArray]:
        """Return the stored validation metrics that have this `shape`, by variant title."""
        stored = model.metadata.get("held_back")
        return {
            title + WRITTEN_SUFFIX if variant == model.metadata.get("variant") else title: values
            for variant, title in self.variant_titles.items()
            if isinstance(stored, dict)
            and (values := parse_finite_array(stored.get(variant), shape)) is not None
        }


def get_written_variant(result: TrainingResult) -> str:
    """Return the key of `result.validation_metrics` that describes `result.model`."""
    default_variant = "plain" if result.validation_metrics["refined"] is None else "refined"
    return result.model.metadata.get("variant", default_variant)


def get_written_metric(result: TrainingResult) -> Any:
    """Return the validation metric of `result.model`: an RMSE for each output, or an accuracy."""
    return result.validation_metrics[get_written_variant(result)]


# The variants that every trainer evaluates, after its task's trivial baseline.
NETWORK_VARIANT_TITLES = {"plain": "ESN baseline", "refined": "fine-tuned", "fixed": "fixed point"}
