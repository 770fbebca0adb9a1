"""The regression trainer's stages: features, baselines, multi-start search and ensemble distillation."""

from dataclasses import replace

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.data.recordings import Recordings
from esngen.model.model import Model
from esngen.train.compute_budget import ComputeBudget
from esngen.train.config import MAX_REFINED_WEIGHT_COUNT, TrainingConfig
from esngen.train.data.folds import can_hold_out_recordings
from esngen.train.data.preprocessing import StandardizedDataset, standardize_dataset
from esngen.train.data.sequence_batch import FOLD_COUNT
from esngen.train.data.subsampling import MIN_SUBSAMPLE_ROW_COUNT, Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.conversion import from_model
from esngen.train.network.forward import compute_trace
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.parallel import ProgressCallback, WorkerPool, use_training_numerics
from esngen.train.regression.cross_validation import GRADIENT_OPTIMIZERS, train_per_fold
from esngen.train.regression.distillation import Distiller
from esngen.train.regression.ensemble import Candidate, Ensemble, select_grading_networks
from esngen.train.regression.esn_baseline import EsnBaseline, search_reservoirs
from esngen.train.regression.feature_selection import select_features, select_start_inputs
from esngen.train.regression.linear_model import LinearModel, count_search_rows, fit_linear_model, pad_units
from esngen.train.regression.model_selection import ModelSelector, Variant
from esngen.train.regression.multistart import MultiStartSearch, count_final_rows
from esngen.train.result import QuantizationEvaluator, TrainingResult
from esngen.train.validation import RestartTest


def train_regressor(
    data: Recordings,
    config: TrainingConfig,
    *,
    evaluator: QuantizationEvaluator,
    progress: ProgressCallback | None = None,
    warm_start_model: Model | None = None,
) -> TrainingResult:
    """Train a model that maps the inputs of `data` to its targets in free-run simulation.

    If a warm-start model is given, every initial network derives from it. After a KeyboardInterrupt the
    result is the best model so far; the exception propagates only if there is none yet.
    """
    with use_training_numerics():
        dataset = standardize_dataset(data, config.washout, config.input_ranges)
        trainer = _RegressionTrainer(
            dataset, config, WorkerPool(config.jobs, progress), evaluator, warm_start_model
        )
        try:
            trainer.run_stages()
            return trainer.build_result(interrupted=False)
        except KeyboardInterrupt:
            if trainer.baseline is None:
                raise
        return trainer.build_result(interrupted=True)


class _RegressionTrainer:
    """Stores each stage's result as it arrives, so that `build_result` works after an interruption."""

    def __init__(
        self,
        dataset: StandardizedDataset,
        config: TrainingConfig,
        workers: WorkerPool,
        evaluator: QuantizationEvaluator,
        warm_start_model: Model | None,
    ) -> None:
        self.config, self.workers, self.evaluator = config, workers, evaluator
        config.check_weight_count(len(dataset.inputs), len(dataset.outputs))
        # Other optimizers, feedback, an output leak and a warm start each ask for a particular network.
        self.is_default_structure = config.refine == "lm" and not (
            config.feedback or config.output_leak < 1 or warm_start_model
        )
        # A forecaster's outputs become its next inputs in closed loop, so it has no front end.
        is_forecaster = {channel.name for channel in dataset.inputs} & {c.name for c in dataset.outputs}
        self.has_front_end = self.is_default_structure and not is_forecaster
        self.warm_start_network, start_inputs = None, tuple[int, ...]()
        if warm_start_model:
            dataset = dataset.add_products(warm_start_model.front_end.products)
            self.warm_start_network = from_model(warm_start_model, dataset)
            start_inputs = self.warm_start_network.layout.start_inputs
        elif self.has_front_end:
            dataset, start_inputs = self._select_front_end(dataset)
        self.dataset, self.subsampler = dataset, Subsampler(dataset.batch)

        layout = ParameterLayout(
            dataset.batch.inputs.shape[1], config.units, len(dataset.outputs), start_inputs
        )
        self.templates = [
            TrainableNetwork.create_zero_network(
                layout, quadratic=quadratic, feedback=bool(config.feedback), output_leak=config.output_leak
            )
            for quadratic in (
                [True, False] if config.activation is None else [config.activation == "quadratic"]
            )
        ]
        self.budget = ComputeBudget.from_effort(layout, len(dataset.batch), config.effort)
        self.search_budget = self.budget.take_fraction(HYPERPARAMETERS.multistart.work_fraction)
        self.final_row_count = count_final_rows(self.search_budget, len(dataset.batch))
        if self.is_default_structure or (
            warm_start_model and not config.feedback and config.output_leak == 1
        ):
            self.subsampler.limit_resolution(self.final_row_count)
        self.rng = np.random.default_rng(config.seed)
        self.selector = ModelSelector(
            dataset,
            config,
            self.subsampler,
            self.budget,
            evaluator,
            self.rng,
            can_decimate=self.has_front_end,
        )
        self.restart_test: RestartTest | None = None
        self.baseline: EsnBaseline | None = None
        self.linear_model: LinearModel | None = None
        self.candidates: list[Candidate] = []
        self.student: TrainableNetwork | None = None

    def run_stages(self) -> None:
        self._compile_loops()
        reservoir = self._search_baseline().fold_networks[0]
        if self.config.refine in GRADIENT_OPTIMIZERS:
            self._train_per_fold(reservoir)
        elif self.config.refine == "lm":
            if self.is_default_structure:
                self._fit_linear_model()
            self._run_multistart_search()
            self._distill_ensemble()

    def build_result(self, *, interrupted: bool) -> TrainingResult:
        assert self.baseline is not None
        reservoirs = [[network] for network in self.baseline.fold_networks]
        variants = {"plain": Variant(self.baseline.fit_all_folds(self.selector.batch), reservoirs)}
        if linear := self.linear_model:
            fold_networks = [
                [linear.fold_networks[fold]] if fold in linear.fold_networks else []
                for fold in range(FOLD_COUNT)
            ]
            network = replace(
                pad_units(linear.network, self.config.units), quadratic=self.templates[0].quadratic
            )
            variants["linear"] = Variant(network, fold_networks, is_optimized=True)
        if self.candidates:
            network = self.student or Ensemble.select_members(self.candidates).networks[0]
            variants["refined"] = Variant(
                network, select_grading_networks(self.candidates), bool(self.student)
            )
        higher_order = linear.higher_order if linear else None
        return self.selector.build_result(variants, self.restart_test, higher_order, interrupted=interrupted)

    def _select_front_end(self, dataset: StandardizedDataset) -> tuple[StandardizedDataset, tuple[int, ...]]:
        """Return the dataset with the selected features, and the inputs that set the initial state."""
        self.workers.report_progress("selecting features")
        subsampler = Subsampler(dataset.batch)
        row_count = HYPERPARAMETERS.data.max_evaluation_row_count
        products, ignored_inputs = select_features(subsampler.get_subsample(row_count, full_rate=True))
        state_count = self.config.units + len(dataset.outputs)
        if (
            state_count * (len(dataset.inputs) + len(products) + self.config.units + 1)
            > MAX_REFINED_WEIGHT_COUNT
        ):
            products = ()
        dataset.batch.inputs[:, list(ignored_inputs)] = 0
        start_inputs, batch = select_start_inputs(dataset.batch, subsampler.memory_length)
        return replace(dataset, batch=batch).add_products(products), start_inputs

    def _compile_loops(self) -> None:
        """Compile the numba loops, or load them from the cache, as a progress stage of its own."""
        self.workers.report_progress("compiling")
        batch = self.selector.batch.select_rows(slice(2))
        compute_trace(self.templates[0], batch)
        if self.config.refine == "lm":
            optimize_network(OptimizerState(self.templates[0]), batch, 1, max_iteration_count=1)

    def _search_baseline(self) -> EsnBaseline:
        tuning = HYPERPARAMETERS.baseline
        if self.config.refine == "none":
            batch, work_fraction, progress_fraction = (
                self.selector.batch,
                tuning.standalone_work_fraction,
                1.0,
            )
        else:
            batch = self.subsampler.get_subsample(tuning.row_count, full_rate=True)
            work_fraction = progress_fraction = tuning.work_fraction
        budget = self.budget.take_fraction(work_fraction)
        for baseline in search_reservoirs(
            self.templates[0],
            batch,
            self.selector.augmented_inputs,
            budget,
            self.workers,
            self.rng,
            progress_fraction,
        ):
            self.baseline = baseline
        return baseline

    def _fit_linear_model(self) -> None:
        row_count = max(MIN_SUBSAMPLE_ROW_COUNT, count_search_rows(self.budget.layout))
        final_batch = self.subsampler.get_finest_subsample(max(row_count, self.final_row_count))
        self.linear_model = fit_linear_model(
            self.subsampler.get_subsample(row_count),
            final_batch,
            self.budget.take_fraction(HYPERPARAMETERS.linear_model.work_fraction),
            self.workers,
            self.rng,
        )
        if not can_hold_out_recordings(self.dataset.batch):
            test = RestartTest(len(self.dataset.batch))
            self.restart_test = test.calibrate_tolerance(self.linear_model.network, final_batch)

    def _train_per_fold(self, reservoir: TrainableNetwork) -> None:
        fraction = 1 - HYPERPARAMETERS.baseline.work_fraction
        for candidate in train_per_fold(
            self.config.refine,
            reservoir,
            self.subsampler,
            self.selector.augmented_inputs,
            self.budget,
            self.workers,
            fraction,
        ):
            self.candidates.append(candidate)

    def _run_multistart_search(self) -> None:
        search = MultiStartSearch(
            self.templates,
            self.subsampler,
            self.search_budget,
            self.workers,
            self.rng,
            self.warm_start_network,
            self.linear_model.fold_networks if self.linear_model else {},
            self.restart_test,
        )
        try:
            search.run_rounds()
        finally:
            self.candidates = search.candidates

    def _distill_ensemble(self) -> None:
        candidates = [replace(item, fold_sse=item.all_rows_fold_sse) for item in self.candidates]
        distiller = Distiller(
            Ensemble.select_members(candidates),
            self.templates,
            self.subsampler,
            self.budget.take_fraction(HYPERPARAMETERS.distillation.work_fraction),
            self.workers,
            self.rng,
            self._requires_wide_format,
        )
        self.student = distiller.distill_ensemble()

    def _requires_wide_format(self, network: TrainableNetwork, rmse: FloatArray) -> bool:
        model = self.selector.build_model(network.rescale_time_step(1))
        model = replace(model, held_back_rmse=rmse * self.dataset.output_scale)
        return self.evaluator.requires_wide_format(model, self.selector.inputs)
