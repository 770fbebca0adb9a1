"""The regression head: each row's outputs predict that row's targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.text import quote
from esngen.data.glitches import InputRanges
from esngen.data.recordings import Recordings
from esngen.data.selection import load_for_model, load_training
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.model.training_metadata import TradeOffPoint
from esngen.pipeline.dataset import Dataset, align_columns
from esngen.pipeline.heads.base import NETWORK_VARIANT_TITLES, WRITTEN_SUFFIX, TaskHead, get_written_metric
from esngen.pipeline.metrics import RegressionEvaluation, RegressionMetrics, evaluate_regression
from esngen.pipeline.quantization_evaluator import PlanEvaluator
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.table import Cell, Table
from esngen.pipeline.wav_pair import is_wav_pair_for, load_wav_pair
from esngen.train.config import TrainingConfig
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.result import TrainingResult

if TYPE_CHECKING:
    from esngen.train.parallel import ProgressCallback

_METRIC_HEADERS = ["RMSE", "NRMSE", "MAE", "max error", "samples"]


@dataclass(frozen=True)
class RegressionHead(TaskHead[RegressionEvaluation]):
    variant_titles: ClassVar[Mapping[str, str]] = {
        "mean": "mean baseline",
        "linear": "linear model",
        **NETWORK_VARIANT_TITLES,
    }
    baseline_variant = "mean"
    supports_compression = True
    supports_warm_start = True
    supports_observer = True
    metrics_description = (
        "A residual is the prediction minus the target. "
        "NRMSE is the RMSE divided by the target's standard deviation."
    )
    # Whether a column may be both an input and a target.
    is_autoregressive: ClassVar[bool] = False

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls()

    def load_training_dataset(
        self,
        paths: list[Path],
        options: ReaderOptions,
        start_model: Model | None = None,
        input_ranges: InputRanges | None = None,
    ) -> Dataset:
        if self._is_wav_pair(paths, options):
            return load_wav_pair(paths, options, start_model, is_training=True, input_ranges=input_ranges)
        assert options.targets is not None
        recordings, diagnostics = load_training(
            paths,
            inputs=options.inputs,
            targets=options.targets,
            sequence=options.sequence,
            missing=options.missing,
            time=options.time,
            resample=options.resample,
            forecast=self.is_autoregressive,
            start_model=start_model,
            input_ranges=input_ranges,
        )
        return Dataset(recordings, diagnostics=diagnostics)

    def load_evaluation_dataset(self, model: Model, paths: list[Path], options: ReaderOptions) -> Dataset:
        if options.label is not None:
            raise InputError("this model is not a classifier; name its columns with --targets, not --label")
        if self._is_wav_pair(paths, options, model):
            return load_wav_pair(paths, options, model, is_training=False)
        recordings, diagnostics = load_for_model(
            paths,
            model.input_names,
            model.output_names,
            inputs=options.inputs,
            targets=options.targets,
            sequence=options.sequence,
            missing=options.missing,
            time=options.time,
            resample=options.resample,
            forecast=self.is_autoregressive,
            model=model,
        )
        return Dataset(self._align_targets(recordings), diagnostics=diagnostics)

    def _is_wav_pair(self, paths: list[Path], options: ReaderOptions, model: Model | None = None) -> bool:
        if self.is_autoregressive:
            if options.is_wav_pair:
                raise InputError(
                    "a forecaster does not read a pair of WAV files; select channels with --targets"
                )
            return False
        return options.is_wav_pair or (model is not None and is_wav_pair_for(model, paths, options))

    def _align_targets(self, recordings: Recordings) -> Recordings:
        """Move each target to the row whose outputs predict it."""
        return recordings

    def train_model(
        self,
        dataset: Dataset,
        config: TrainingConfig,
        on_progress: "ProgressCallback | None",
        start_model: Model | None = None,
    ) -> TrainingResult:
        from esngen.papers.trainer import train_with_paper_method
        from esngen.train.regression.trainer import train_regressor

        recordings, evaluator = dataset.recordings, PlanEvaluator()
        if config.method is not None:
            return train_with_paper_method(recordings, config, evaluator=evaluator, progress=on_progress)
        result = train_regressor(
            recordings, config, evaluator=evaluator, progress=on_progress, warm_start_model=start_model
        )
        if (
            start_model
            and (error_ratio := _compute_error_ratio(start_model, result.model, recordings)) < 0.99
        ):
            result.warnings.append(
                f"on this log the starting model's error is {error_ratio:.0%} of the fine-tuned model's, "
                "possibly because it overfits; score both on another log"
            )
        return result

    def add_validation_metric(self, point: TradeOffPoint, result: TrainingResult) -> TradeOffPoint:
        rmse = result.model.held_back_rmse
        return point if rmse is None else {**point, "held_back_rmse": rmse.tolist()}

    def compute_pooled_error(self, result: TrainingResult) -> float:
        standardized_rmse = get_written_metric(result) / stack_channels(result.model.outputs).scale
        return float(np.sqrt(np.mean(np.nan_to_num(standardized_rmse) ** 2)))

    def describe_baseline_failures(self, result: TrainingResult) -> list[str]:
        outputs, ratio = result.model.outputs, HYPERPARAMETERS.diagnostics.mean_baseline_ratio
        columns = zip(outputs, get_written_metric(result), result.validation_metrics["mean"], strict=True)
        return [
            f"the RMSE of {quote(channel.name)}, {rmse:.4g}, "
            f"is no better than {ratio:g} of the mean baseline's {baseline:.4g}"
            for channel, rmse, baseline in columns
            if rmse >= ratio * baseline
        ]

    def compute_constant_outputs(self, model: Model, training_set: Dataset) -> FloatArray:
        return np.asarray(np.nanmean(np.vstack(training_set.recordings.targets), axis=0))

    def compute_validation_metric(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int
    ) -> FloatArray:
        per_output = self.evaluate_outputs(model, outputs, dataset, skipped_row_count).per_output
        for name, metrics in zip(model.output_names, per_output, strict=True):
            if not metrics.sample_count:
                raise InputError(f"target {quote(name)} has no value to score; use a log that measures it")
        return np.array([metrics.rmse for metrics in per_output])

    def store_validation_error(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int
    ) -> Model:
        from esngen.train.validation import compute_rmse_interval

        pairs = zip(outputs, dataset.recordings.targets, strict=True)
        errors = np.vstack([(predictions - targets)[skipped_row_count:] for predictions, targets in pairs])
        rmse = self.compute_validation_metric(model, outputs, dataset, skipped_row_count)
        interval = np.asarray(compute_rmse_interval(errors)).tolist()
        return replace(model, held_back_rmse=rmse).with_metadata({"held_back_interval": interval})

    def evaluate_outputs(
        self, model: Model, outputs: Sequence[FloatArray], dataset: Dataset, skipped_row_count: int = 0
    ) -> RegressionEvaluation:
        return evaluate_regression(outputs, dataset.recordings.targets, skipped_row_count)

    def evaluate_training_set(self, model: Model, dataset: Dataset) -> RegressionEvaluation:
        # A warm start keeps the starting model's column order.
        recordings = self._align_targets(align_columns(model, dataset.recordings))
        washout = model.metadata["washout"] or 0
        return evaluate_regression(model.simulate(recordings.inputs), recordings.targets, washout)

    def serialize_training(self, result: TrainingResult, dataset: Dataset) -> dict[str, Any]:
        return {
            "outputs": result.model.output_names,
            "held_back_rmse": self._get_validation_rmse(result),
            "warm_up_rows": result.model.metadata["warm_up_rows"],
            "warnings": result.warnings,
            "budget": result.model.metadata.get("budget"),
            "held_inputs": dataset.recordings.imputed_count,
        }

    def tabulate_validation(self, result: TrainingResult) -> Table:
        names, rmse = result.model.output_names, self._get_validation_rmse(result)
        rows: list[list[Cell]] = [
            [title, *(rmse[variant] or [np.nan] * len(names)), mark]
            for variant, title, mark in self._list_variants(result)
        ]
        return Table(["validation RMSE", *names, ""], rows)

    def _get_validation_rmse(self, result: TrainingResult) -> dict[str, list[float] | None]:
        return {
            variant: None if (rmse := result.validation_metrics.get(variant)) is None else rmse.tolist()
            for variant in self.variant_titles
        }

    def summarize_model(self, model: Model) -> list[str]:
        lines = [f"settling time {model.metadata['warm_up_rows']} rows"]
        if not model.metadata.get("forgets_its_start", True):
            lines.append("It had not settled by then, so start it in the state in which the log starts.")
        return lines

    def tabulate_trade_off_metrics(self, model: Model, points: Sequence[TradeOffPoint]) -> Table:
        rows = [point.get("held_back_rmse", [np.nan] * len(model.outputs)) for point in points]
        return Table([f"RMSE {name}" for name in model.output_names], rows)

    def serialize_evaluation(self, model: Model, evaluation: RegressionEvaluation) -> dict[str, Any]:
        outputs = [
            {"name": name, **_serialize_metrics(metrics)}
            for name, metrics in zip(model.output_names, evaluation.per_output, strict=True)
        ]
        return {**_serialize_metrics(evaluation.pooled), "outputs": outputs}

    def tabulate_evaluation(self, model: Model, evaluation: RegressionEvaluation, name: str) -> Table:
        named_metrics = list(zip(model.output_names, evaluation.per_output, strict=True))
        if len(named_metrics) > 1:
            named_metrics.append(("pooled", evaluation.pooled))
        rows = [[output_name, *_get_metric_cells(metrics)] for output_name, metrics in named_metrics]
        return Table([name, *_METRIC_HEADERS], rows)

    def describe_task(self, model: Model) -> tuple[str, str]:
        return "predicting", "from"

    def tabulate_comparison(self, model: Model, evaluations: Mapping[str, RegressionEvaluation]) -> Table:
        rows = [
            [name, title, *_get_metric_cells(evaluation.per_output[index])]
            for index, name in enumerate(model.output_names)
            for title, evaluation in evaluations.items()
        ]
        return Table(["output", "predictor", *_METRIC_HEADERS], rows, label_column_count=2)

    def tabulate_stored_validation(self, model: Model) -> Table | None:
        if model.held_back_rmse is None or "imported_from" in model.metadata:
            return None
        columns = self._parse_stored_validation(model, (len(model.outputs),))
        is_listed = any(
            np.allclose(rmse, model.held_back_rmse, rtol=1e-9, atol=0) for rmse in columns.values()
        )
        if not is_listed and model.metadata.get("validation_method") != "log":
            # The model was compressed to meet a budget, and the stored metrics are those of its teacher.
            columns = {
                title
                if title == self.variant_titles["mean"]
                else f"{title.removesuffix(WRITTEN_SUFFIX)}, uncompressed": rmse
                for title, rmse in columns.items()
            }
            columns["this model"] = model.held_back_rmse
        rows = zip(model.output_names, *(rmse.tolist() for rmse in columns.values()), strict=True)
        return Table(["RMSE", *columns], list(rows))


def _compute_error_ratio(start_model: Model, trained_model: Model, recordings: Recordings) -> float:
    """Return the standardized training RMSE of `start_model` divided by that of `trained_model`."""
    washout, scale = trained_model.metadata["washout"], stack_channels(trained_model.outputs).scale

    def compute_mse(model: Model) -> float:
        pairs = zip(model.simulate(recordings.inputs), recordings.targets, strict=True)
        residuals = np.vstack([(predictions - targets)[washout:] for predictions, targets in pairs])
        return float(np.nanmean(np.square(residuals / scale)))

    return float(np.sqrt(compute_mse(start_model) / max(compute_mse(trained_model), 1e-30)))


def _serialize_metrics(metrics: RegressionMetrics) -> dict[str, float]:
    return {
        "rmse": metrics.rmse,
        "nrmse": metrics.nrmse,
        "mae": metrics.mae,
        "largest": metrics.max_error,
        "scored": metrics.sample_count,
    }


def _get_metric_cells(metrics: RegressionMetrics) -> list[Cell]:
    return [metrics.rmse, metrics.nrmse, metrics.mae, metrics.max_error, metrics.sample_count]
