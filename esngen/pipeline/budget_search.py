"""Searches for the most accurate model within a budget. Each candidate is exported and run on an emulator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import ExportError, InputError
from esngen.data.recordings import Recordings
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.model.training_metadata import TradeOffPoint
from esngen.pipeline.heads.base import TaskHead, get_written_variant
from esngen.pipeline.resource_budget import ResourceBudget, ResourceUsage
from esngen.quantize.format_selection import record_quantization_error
from esngen.quantize.integer_reference import run_plan
from esngen.train.compression.compressor import ModelCompressor
from esngen.train.config import TrainingConfig
from esngen.train.data.preprocessing import standardize_dataset
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.parallel import ProgressCallback, use_training_numerics
from esngen.train.regression.diagnostics import check_against_mean_baseline
from esngen.train.result import TrainingResult

Trainer = Callable[[TrainingConfig, ProgressCallback | None], TrainingResult]

_COST_EXPONENT = 1.6  # cost grows approximately as this power of the unit count
_GROWTH_EXPONENT = 0.7  # the unit count grows as this power of the budget's headroom
_MIN_GROWN_UNIT_COUNT, _MAX_GROWN_UNIT_COUNT = 12, 16  # more would take too long for a default
_PRUNED_CANDIDATE_COUNT, _MAX_PRUNING_STEP_COUNT, _MAX_PRUNING_FRACTION = 3, 8, 0.15
_UNITS_PER_EXTRA_REMOVAL = 12  # a large network loses several units between measurements
_QUANTIZATION_PENALTY_SCALES = (10, 100)
_EXTRA_SIZE_COUNT = 2  # sizes below the first feasible one, measured for the trade-off table
_ERROR_TIE_RATIO = 1.01  # between errors within this ratio, the cheaper model is selected

_get_utilization = attrgetter("utilization")


def train_within_budget(
    budget: ResourceBudget,
    head: TaskHead[Any],
    train_model: Trainer,
    recordings: Recordings,
    config: TrainingConfig,
    on_progress: ProgressCallback | None,
) -> TrainingResult:
    """Return the most accurate model found that meets `budget`, or raise InputError if there is none.

    `train_model` trains on `recordings`. The model's `training["budget"]` holds the limits and the
    trade-off between error and cost.
    """
    if head.supports_compression:
        min_usage = budget.measure_usage(_create_minimal_model(recordings))
        if budget.compute_utilization(min_usage) > 1:
            raise budget.create_infeasible_error(min_usage)
    if not head.supports_compression or config.refine != "lm" or config.method:
        return _search_unit_count(budget, head, train_model, config, on_progress)
    search = _CompressionSearch(budget, train_model, recordings, config, on_progress)
    try:
        search.collect_candidates()
    except KeyboardInterrupt:
        if search.best_candidate is None:
            raise
        return search.build_result(interrupted=True)
    return search.build_result(interrupted=False)


def _create_minimal_model(recordings: Recordings) -> Model:
    """One linear unit that reads one input: a lower bound on the cost."""
    input_count, output_count = len(recordings.input_names), len(recordings.target_names)
    w_out = np.tile(0.3 * np.eye(1, input_count + 1, input_count), (output_count, 1))
    return Model.from_weights(w_in=0.3 * np.eye(1, input_count), w=[[0.0]], w_out=w_out, linear=True)


def _search_unit_count(
    budget: ResourceBudget,
    head: TaskHead[Any],
    train_model: Trainer,
    config: TrainingConfig,
    on_progress: ProgressCallback | None,
) -> TrainingResult:
    """Retrain with fewer units until the model meets the budget, for networks that cannot be compressed."""
    points: list[TradeOffPoint] = []
    while True:
        result = train_model(config, on_progress)
        try:
            usage = budget.measure_usage(result.model)
        except (ExportError, InputError):
            if config.units == 1:
                raise
            utilization = 2.0  # unknown, so aim at half the cost
        else:
            utilization = budget.compute_utilization(usage)
            point = usage.to_trade_off_point(result.model, is_chosen=utilization <= 1)
            points.insert(0, head.add_validation_metric(point, result))
            if utilization <= 1:
                return replace(
                    result, model=result.model.with_metadata({"budget": budget.to_metadata(points)})
                )
            if config.units == 1:
                raise budget.create_infeasible_error(usage)
        if result.interrupted:
            raise KeyboardInterrupt
        config = replace(config, units=max(1, int(config.units / utilization ** (1 / _COST_EXPONENT))))


@dataclass(frozen=True, eq=False)
class _Candidate:
    network: TrainableNetwork
    model: Model
    teacher: TrainingResult  # the training run that it was compressed from
    usage: ResourceUsage | None  # None if it cannot be exported, or exceeds the chip's memory
    utilization: float
    validation_rmse: FloatArray  # (outputs,) in the data's units and the export's precision
    pooled_error: float  # the same, standardized and pooled over the outputs

    @property
    def is_feasible(self) -> bool:
        return self.utilization <= 1


class _CompressionSearch:
    """Trains a teacher, then removes units and weights from it."""

    teacher: TrainingResult  # the latest training run
    compressor: ModelCompressor  # of its model

    def __init__(
        self,
        budget: ResourceBudget,
        train_model: Trainer,
        recordings: Recordings,
        config: TrainingConfig,
        on_progress: ProgressCallback | None,
    ) -> None:
        self.budget, self.train_model, self.recordings, self.config = budget, train_model, recordings, config
        self.on_progress = on_progress
        self.standardized = standardize_dataset(recordings, config.washout, config.input_ranges)
        self.candidates: list[_Candidate] = []

    @property
    def best_candidate(self) -> _Candidate | None:
        feasible = [candidate for candidate in self.candidates if candidate.is_feasible]
        max_error = _ERROR_TIE_RATIO * min((candidate.pooled_error for candidate in feasible), default=0)
        tied = [candidate for candidate in feasible if candidate.pooled_error <= max_error]
        return min(tied, key=_get_utilization, default=None)

    def collect_candidates(self) -> None:
        """The first pass finds the size that suits the budget. The second retrains at that size."""
        unit_count = self.config.units
        uncompressed = self._search_from_size(unit_count, 0.0, _EXTRA_SIZE_COUNT)
        if uncompressed.is_feasible:
            grown_count = min(
                int(unit_count / uncompressed.utilization**_GROWTH_EXPONENT), _MAX_GROWN_UNIT_COUNT
            )
            if self.budget.allows_more_units and grown_count >= _MIN_GROWN_UNIT_COUNT:
                self._search_from_size(grown_count, 0.5, 0)
        else:
            feasible_counts = [
                candidate.model.units for candidate in self.candidates if candidate.is_feasible
            ]
            if (reduced_count := max(feasible_counts, default=unit_count)) < unit_count:
                self._search_from_size(reduced_count, 0.5, 0)

    def _search_from_size(
        self, unit_count: int, initial_progress: float, extra_size_count: int
    ) -> _Candidate:
        """Train a teacher, measure it and its compressed versions, and return the uncompressed candidate."""

        def report_progress(stage: str, fraction: float) -> None:
            if self.on_progress:
                self.on_progress(f"{unit_count} units: {stage}", initial_progress + fraction)

        self.teacher = self.train_model(
            replace(self.config, units=unit_count),
            lambda stage, fraction: report_progress(stage, 0.3 * fraction),
        )
        with use_training_numerics():
            self.compressor = ModelCompressor(self.teacher.model, self.standardized, self.config)
            uncompressed = self._add_candidate(self.compressor.teacher_network, self.teacher.model)
            if self.teacher.interrupted:
                raise KeyboardInterrupt
            report_progress("removing units", 0.3)
            size_candidates = self._remove_units(uncompressed, extra_size_count)
            report_progress("pruning weights", 0.4)
            over_budget = [candidate for candidate in size_candidates if not candidate.is_feasible]
            for candidate in sorted(over_budget, key=_get_utilization)[:_PRUNED_CANDIDATE_COUNT]:
                self._prune_weights(candidate)
        return uncompressed

    def _remove_units(self, uncompressed: _Candidate, extra_size_count: int) -> list[_Candidate]:
        """Return candidates of decreasing size, down to `extra_size_count` below the first feasible one."""
        candidates = [self._try_narrow_format(uncompressed)]
        if (
            not uncompressed.is_feasible
            and not uncompressed.network.quadratic
            and self.config.activation is None
        ):
            quadratic = self._evaluate_network(self.compressor.convert_to_quadratic(uncompressed.network))
            if quadratic and quadratic.utilization < uncompressed.utilization:
                candidates.append(quadratic)
        network = candidates[-1].network
        while network.layout.unit_count > 1 and sum(c.is_feasible for c in candidates) <= extra_size_count:
            for _ in range(1 + network.layout.unit_count // _UNITS_PER_EXTRA_REMOVAL):
                if network.layout.unit_count > 1:
                    network = self.compressor.remove_unit(network)
            if candidate := self._evaluate_network(network):
                candidates.append(candidate)
        return candidates

    def _prune_weights(self, candidate: _Candidate) -> None:
        """Prune in steps, until the network is feasible or no more accurate than a feasible one."""
        for _ in range(_MAX_PRUNING_STEP_COUNT):
            best = self.best_candidate
            if candidate.is_feasible or (
                best and _ERROR_TIE_RATIO * candidate.pooled_error >= best.pooled_error
            ):
                return
            fraction = min(1 - 1 / candidate.utilization, _MAX_PRUNING_FRACTION)
            network = self.compressor.prune_weights(candidate.network, fraction)
            if network is candidate.network or (pruned := self._evaluate_network(network)) is None:
                return
            candidate = pruned

    def _evaluate_network(self, network: TrainableNetwork) -> _Candidate | None:
        if not self.compressor.is_stable(network):
            return None
        return self._try_narrow_format(self._add_candidate(network, self.compressor.build_model(network)))

    def _try_narrow_format(self, candidate: _Candidate) -> _Candidate:
        """If a candidate is over budget in a wide format, fine-tune it with a quantization penalty."""
        attempts = [candidate]
        for penalty_scale in _QUANTIZATION_PENALTY_SCALES:
            latest = attempts[-1]
            if latest.is_feasible or (latest.usage and not latest.usage.uses_wide_format):
                break
            network = self.compressor.fine_tune_for_quantization(candidate.network, penalty_scale)
            if self.compressor.is_stable(network):
                attempts.append(self._add_candidate(network, self.compressor.build_model(network)))
        return min(attempts, key=_get_utilization)

    def _add_candidate(self, network: TrainableNetwork, model: Model) -> _Candidate:
        compressor, model = self.compressor, record_quantization_error(model, self.recordings.inputs)
        try:
            usage = self.budget.measure_usage(model)
        except (ExportError, InputError):
            usage = None
        if usage and usage.plan:
            rmse = compressor.estimate_rmse(
                [run_plan(usage.plan, inputs) for inputs in compressor.evaluation_inputs]
            )
        else:
            rmse = compressor.estimate_rmse(model.simulate(compressor.evaluation_inputs))
        pooled_error = float(np.sqrt(np.mean(np.square(rmse / compressor.output_scale))))
        utilization = self.budget.compute_utilization(usage) if usage else np.inf
        self.candidates.append(
            _Candidate(network, model, self.teacher, usage, utilization, rmse, pooled_error)
        )
        return self.candidates[-1]

    def build_result(self, *, interrupted: bool) -> TrainingResult:
        best, precision = self.best_candidate, self.budget.export_config.precision
        if best is None:
            if min_usage := min(self.candidates, key=_get_utilization).usage:
                raise self.budget.create_infeasible_error(min_usage)
            raise ExportError(f"no network for this log can be exported in {precision} precision")
        teacher, scale = best.teacher, stack_channels(best.model.outputs).scale
        warnings = check_against_mean_baseline(
            self.standardized, best.validation_rmse / scale, teacher.validation_metrics["mean"] / scale
        )
        model = best.model.with_metadata({"budget": self.budget.to_metadata(self._list_trade_off(best))})
        if interval := model.metadata.get("held_back_interval"):  # the teacher's, so it is scaled
            assert model.held_back_rmse is not None and teacher.model.held_back_rmse is not None
            ratios = model.held_back_rmse / np.maximum(teacher.model.held_back_rmse, 1e-30)
            model = model.with_metadata({"held_back_interval": (ratios[:, None] * interval).tolist()})
        return TrainingResult(
            model=model,
            variant_models=teacher.variant_models,
            interrupted=interrupted,
            warnings=list(dict.fromkeys(teacher.warnings + warnings)),
            validation_metrics={
                **teacher.validation_metrics,
                get_written_variant(teacher): model.held_back_rmse,
                "fixed": best.validation_rmse if precision == "fixed" else None,
            },
        )

    def _list_trade_off(self, best: _Candidate) -> list[TradeOffPoint]:
        """Return the Pareto front of cost and error, plus `best`, in order of increasing cost."""
        front: list[_Candidate] = []
        for candidate in sorted(self.candidates, key=attrgetter("utilization", "pooled_error")):
            if candidate is best or all(candidate.pooled_error < cheaper.pooled_error for cheaper in front):
                front.append(candidate)
        return [
            {
                **candidate.usage.to_trade_off_point(candidate.model, is_chosen=candidate is best),
                "held_back_rmse": candidate.validation_rmse.tolist(),
            }
            for candidate in front
            if candidate.usage
        ]
