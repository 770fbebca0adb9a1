"""Chooses among the ESN baseline, the linear model and the fine-tuned network, and grades each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.train.compute_budget import ComputeBudget
from esngen.train.config import MAX_REFINED_UNIT_COUNT, TrainingConfig
from esngen.train.data.augmentation import generate_augmented_inputs
from esngen.train.data.folds import can_hold_out_recordings
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.subsampling import Subsampler, decimate_batch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.conversion import to_model
from esngen.train.network.forward import compute_outputs
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.regression.decimation import apply_front_end, fit_export_rate, hold_outputs
from esngen.train.regression.diagnostics import check_against_mean_baseline, measure_settling
from esngen.train.regression.feature_selection import zero_unused_inputs
from esngen.train.regression.initial_state import (
    fit_initial_state,
    is_steady_state_start,
    use_mean_initial_state,
)
from esngen.train.result import QuantizationEvaluator, TrainingResult
from esngen.train.validation import (
    RestartTest,
    compute_rmse_interval,
    find_spurious_fits,
    interpolate_out_of_fold,
    is_consistently_lower,
    predict_out_of_fold,
)

_TUNING = HYPERPARAMETERS.validation


class Variant(NamedTuple):
    network: TrainableNetwork  # fitted to every fold
    fold_networks: Sequence[Sequence[TrainableNetwork]]  # by fold, those that were fitted without it
    is_optimized: bool = False  # whether Levenberg-Marquardt may adjust it further


class _Evaluation(NamedTuple):
    """A variant at the log's rate. Errors are standardized."""

    network: TrainableNetwork
    # (rows, outputs) out-of-fold predictions minus the network's own, which saw every row; NaN if unknown.
    generalization_gap: FloatArray
    outputs: FloatArray
    restart_mse: FloatArray | float = 0.0


class ModelSelector:
    """Turns trained variants into a `TrainingResult`.

    Attributes:
        batch: The rows, at the log's rate, on which errors are reported.
        inputs: The inputs of its sequences, in the data's units.
        augmented_inputs: Synthetic inputs like those of `batch`.
    """

    def __init__(
        self,
        dataset: StandardizedDataset,
        config: TrainingConfig,
        subsampler: Subsampler,
        budget: ComputeBudget,
        evaluator: QuantizationEvaluator,
        rng: Generator,
        *,
        can_decimate: bool,
    ) -> None:
        self._dataset, self._config, self._evaluator = dataset, config, evaluator
        self._max_decimation_factor = subsampler.max_decimation_factor if can_decimate else 1
        row_count = min(HYPERPARAMETERS.data.max_evaluation_row_count, budget.max_row_count)
        self.batch = subsampler.get_subsample(row_count, full_rate=True)
        self._mean_baseline_rmse = self.batch.compute_rmse(np.zeros_like(self.batch.targets))
        self.inputs = dataset.restore_inputs(self.batch)
        self.augmented_inputs = generate_augmented_inputs(
            self.batch, HYPERPARAMETERS.baseline.augmented_row_count, rng
        )

    def build_model(self, network: TrainableNetwork) -> Model:
        batch, augmented_inputs = (
            apply_front_end(source, network.decimation_factor)
            for source in (self.batch, self.augmented_inputs)
        )
        return to_model(network, self._dataset, batch, augmented_inputs, self._config.activation)

    def build_result(
        self,
        variants: Mapping[str, Variant],
        restart_test: RestartTest | None,
        higher_order: tuple[int, float] | None,
        *,
        interrupted: bool,
    ) -> TrainingResult:
        """Select the best variant that fixed point can represent. `higher_order` is the linear model's."""
        dataset, scale = self._dataset, self._dataset.output_scale
        evaluations = self._apply_restart_test(
            {n: self._evaluate_variant(v) for n, v in variants.items()}, restart_test
        )
        mse = self._compare_variants(evaluations)
        ranked = sorted(mse, key=mse.__getitem__)
        if "linear" in ranked[1:] and not self._is_better(evaluations[ranked[0]], evaluations["linear"]):
            ranked.insert(0, ranked.pop(ranked.index("linear")))
        metrics: dict[str, FloatArray | None] = dict.fromkeys(("mean", "linear", "plain", "refined", "fixed"))
        metrics |= {name: self._grade_outputs(item, item.outputs) for name, item in evaluations.items()}
        name, network, model, fixed_outputs = self._finalize_first_exportable(ranked, variants, evaluations)
        evaluation, rmse = evaluations[name], np.asarray(model.held_back_rmse) / scale
        mean_rmse = self._mean_baseline_rmse
        metrics |= {"mean": mean_rmse, name: rmse}
        if fixed_outputs is not None:
            metrics["fixed"] = self._grade_outputs(evaluation, fixed_outputs)
        metrics = {key: None if value is None else scale * value for key, value in metrics.items()}

        batch = apply_front_end(self.batch, network.decimation_factor)
        settling = measure_settling(network, batch, rmse)
        if (
            name != "plain"
            and settling.has_fading_memory
            and is_steady_state_start(dataset.batch, settling.row_count)
        ):
            model = replace(
                self.build_model(use_mean_initial_state(network, batch)), held_back_rmse=model.held_back_rmse
            )
        model = replace(model, training=self._config.to_metadata()).with_metadata(
            {
                "washout": dataset.washout,
                "rows": len(dataset.batch),
                **settling.to_metadata(),
                "held_back": {
                    key: value.tolist()
                    for key, value in metrics.items()
                    if value is not None and np.isfinite(value).all()
                },
                "held_back_interval": (
                    self._compute_relative_interval(evaluation) * (scale * rmse)[:, None]
                ).tolist(),
                "variant": name,
                "validation_method": "recordings" if can_hold_out_recordings(dataset.batch) else "blocks",
            }
        )
        hints = []
        if higher_order and higher_order[0] <= MAX_REFINED_UNIT_COUNT:
            order, mse_ratio = higher_order[0], higher_order[1] * mse["linear"] / max(mse[name], 1e-30)
            if mse_ratio < HYPERPARAMETERS.linear_model.more_units_mse_ratio:
                hints.append(
                    f"more units would help: a linear model of {order} states has about "
                    f"{np.sqrt(mse_ratio):.0%} of this error; try --units auto"
                )
        return TrainingResult(
            model=model,
            interrupted=interrupted,
            warnings=check_against_mean_baseline(dataset, rmse, mean_rmse),
            validation_metrics=metrics,
            variant_models={
                key: self.build_model(item.network) for key, item in evaluations.items() if key != name
            },
            selection_error=float(np.sqrt(mse[name])),
            hints=hints,
        )

    def _evaluate_variant(self, variant: Variant) -> _Evaluation:
        network, factor = variant.network, variant.network.decimation_factor
        batch = decimate_batch(self.batch, factor)
        gap = predict_out_of_fold(variant.fold_networks, batch) - compute_outputs(network, batch)
        if variant.is_optimized:
            network = fit_export_rate(network, self.batch, np.zeros(gap.shape[1]), max_factor=1)
        network = network.rescale_time_step(1)
        return _Evaluation(
            network, hold_outputs(gap, self.batch, factor), compute_outputs(network, self.batch)
        )

    def _apply_restart_test(
        self, evaluations: dict[str, _Evaluation], test: RestartTest | None
    ) -> dict[str, _Evaluation]:
        if can_hold_out_recordings(self._dataset.batch):
            return evaluations
        # A model that does no better than interpolating the targets has shown no use of its inputs.
        interpolation_mse = self.batch.selection_batch.compute_mse(interpolate_out_of_fold(self.batch))
        if (
            min(self._compare_variants(evaluations).values())
            > _TUNING.max_interpolation_ratio**2 * interpolation_mse
        ):
            test = RestartTest(len(self._dataset.batch))
        if test is None:
            return evaluations
        return {
            name: item._replace(restart_mse=test.measure_excess(item.network, self.batch, item.outputs))
            for name, item in evaluations.items()
        }

    def _compare_variants(self, evaluations: Mapping[str, _Evaluation]) -> dict[str, float]:
        """Return each variant's out-of-fold MSE on the selection rows that all of them predict."""
        is_known = ~np.isnan(sum(item.generalization_gap[:, 0] for item in evaluations.values()))
        batch = self.batch.selection_batch.mask_samples(is_known)
        batch = batch if batch.loss_mask.any() else self.batch
        return {
            name: batch.compute_mse(item.outputs + np.nan_to_num(item.generalization_gap))
            + float(np.mean(item.restart_mse))
            for name, item in evaluations.items()
        }

    def _is_better(self, candidate: _Evaluation, reference: _Evaluation) -> bool:
        """Return whether `candidate` has the lower error consistently, over blocks of the selection rows."""
        batch, squared_errors = self.batch.selection_batch, []
        for item in (candidate, reference):
            residuals = batch.compute_residuals(item.outputs + item.generalization_gap)
            squared_errors.append((residuals**2 + item.restart_mse).sum(axis=1)[batch.loss_mask.any(axis=1)])
        return is_consistently_lower(*squared_errors)

    def _grade_outputs(self, evaluation: _Evaluation, outputs: FloatArray) -> FloatArray:
        """Estimate the RMSE on a new log of a form of the variant that gives `outputs`.

        It is that of the grading rows. The selection rows and the training fit are optimistic, so where
        their error is higher, it is taken instead. A spurious fit gets the mean baseline's.
        """
        gap = evaluation.generalization_gap
        batch = self.batch.mask_samples(~np.isnan(gap[:, 0]))
        assert batch.grading_mask is not None
        out_of_fold = outputs + np.nan_to_num(gap)
        estimates = [
            batch.mask_samples(batch.grading_mask).compute_rmse(out_of_fold),
            batch.compute_rmse(out_of_fold),
            self.batch.compute_rmse(outputs),
        ]
        if not can_hold_out_recordings(self._dataset.batch):
            is_spurious = find_spurious_fits(evaluation.outputs + evaluation.generalization_gap, self.batch)
            estimates.append(is_spurious * self._mean_baseline_rmse)
        return np.asarray(np.sqrt(np.fmax.reduce(estimates) ** 2 + evaluation.restart_mse))

    def _compute_relative_interval(self, evaluation: _Evaluation) -> FloatArray:
        """Return the (outputs, 2) confidence interval of the out-of-fold RMSE, divided by that RMSE."""
        errors = evaluation.outputs + evaluation.generalization_gap - self.batch.targets
        interval = compute_rmse_interval(np.where(self.batch.loss_mask, errors, np.nan))
        return np.asarray(np.nan_to_num(interval / np.sqrt(interval.prod(axis=1, keepdims=True)), nan=1.0))

    def _finalize_first_exportable(
        self, ranked: Sequence[str], variants: Mapping[str, Variant], evaluations: Mapping[str, _Evaluation]
    ) -> tuple[str, TrainableNetwork, Model, FloatArray | None]:
        """Finalize the first of `ranked` that fixed point can represent, or else the first of all."""
        rejected = []
        for name in ranked:
            network, model, fixed_outputs = self._finalize_variant(
                evaluations[name], variants[name].is_optimized
            )
            if fixed_outputs is not None or self._config.refine != "lm":
                return name, network, model, fixed_outputs
            rejected.append((name, network, model, None))
        return rejected[0]

    def _finalize_variant(
        self, evaluation: _Evaluation, is_optimized: bool
    ) -> tuple[TrainableNetwork, Model, FloatArray | None]:
        """Return the network to export, its model, and its fixed-point outputs if any format is adequate."""
        dataset, network = self._dataset, evaluation.network
        rmse = self._grade_outputs(evaluation, evaluation.outputs)
        network = zero_unused_inputs(network, self.batch, float(np.nanmin(rmse**2)))
        if is_optimized:
            if self._config.washout is None:
                network = fit_initial_state(network, dataset.batch, self.batch)
            network = fit_export_rate(network, self.batch, rmse, self._max_decimation_factor)
        model = self.build_model(network)
        rmse = self._grade_outputs(evaluation, dataset.standardize_outputs(model.simulate(self.inputs)))
        model = replace(model, held_back_rmse=dataset.output_scale * np.nan_to_num(rmse))
        fixed_outputs = self._evaluator.predict_fixed(model, self.inputs)
        return network, model, None if fixed_outputs is None else dataset.standardize_outputs(fixed_outputs)
