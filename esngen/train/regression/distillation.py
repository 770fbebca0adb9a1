"""Distills the ensemble into one sparse network, on the log and on augmented inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.train.compression.pruning import prune_within_tolerance
from esngen.train.compression.quantization_penalty import QuantizationPenalty, linearize_weak_units
from esngen.train.compute_budget import ComputeBudget
from esngen.train.data.augmentation import generate_augmented_inputs
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.data.subsampling import MIN_SUBSAMPLE_ROW_COUNT, Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.initializers.initial_networks import reinitialize_idle_units
from esngen.train.network.forward import evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.parallel import WorkerPool
from esngen.train.regression.ensemble import Ensemble

_TUNING = HYPERPARAMETERS.distillation
_STAGE = "distilling"


@dataclass
class Distiller:
    """Trains student networks on the ensemble's predictions.

    Attributes:
        templates: One zero network for each permitted activation.
        requires_wide_format: Whether a network needs more than 16 bits, given its standardized RMSE.
    """

    ensemble: Ensemble
    templates: Sequence[TrainableNetwork]
    subsampler: Subsampler
    budget: ComputeBudget
    workers: WorkerPool
    rng: Generator
    requires_wide_format: Callable[[TrainableNetwork, FloatArray], bool]

    def distill_ensemble(self) -> TrainableNetwork:
        """Fit several students, prune and fine-tune the best two, and return one of those."""
        row_count = max(MIN_SUBSAMPLE_ROW_COUNT, self.budget.count_rows(_TUNING.min_total_iteration_count))
        batch = self.subsampler.get_finest_subsample(row_count)
        log_batch, rmse = self._build_soft_targets(batch)
        training_set = log_batch.concatenate(self._label_augmented_inputs(batch, rmse))
        validation_set = log_batch.concatenate(self._label_augmented_inputs(batch, rmse))

        def compute_validation_loss(network: TrainableNetwork) -> float:
            return evaluate_mse(network, validation_set) * (
                1 if network.quadratic else _TUNING.tanh_mse_penalty
            )

        total_iteration_count = self.budget.count_iterations(len(training_set))
        members = sorted(self.ensemble.networks, key=compute_validation_loss)
        students = self._fit_students(members, training_set, total_iteration_count)
        best, *others = sorted(students, key=compute_validation_loss)
        # A quadratic network is more likely to fit in 16 bits, so the final pair includes one if possible.
        second = next((network for network in others if best.quadratic or network.quadratic), others[0])

        final_percent, pooled_rmse = 100 - _TUNING.first_stage_percent, float(np.sqrt(np.mean(rmse**2)))
        iteration_count = total_iteration_count * final_percent // 100 // 2
        tasks = [
            (network, training_set, log_batch, pooled_rmse, iteration_count) for network in (best, second)
        ]
        compressed = self.workers.map_tasks(
            _STAGE, _TUNING.work_fraction * final_percent / 100, _compress_student, tasks
        )
        best, second = sorted(compressed, key=compute_validation_loss)
        is_close = all(
            evaluate_mse(second, test_batch)
            <= _TUNING.wide_format_mse_penalty * evaluate_mse(best, test_batch)
            for test_batch in (validation_set, log_batch)
        )
        if is_close and self.requires_wide_format(best, rmse) and not self.requires_wide_format(second, rmse):
            return second
        return best

    def _build_soft_targets(self, batch: SequenceBatch) -> tuple[SequenceBatch, FloatArray]:
        """Return `batch` with soft targets, and the ensemble's validation RMSE per output.

        The further the training RMSE is below the validation RMSE, the more the targets move to the median.
        """
        out_of_fold = self.ensemble.predict_out_of_fold(batch)
        median, _ = self.ensemble.predict_median(batch)
        validation_batch = batch.mask_samples(~np.isnan(out_of_fold[:, 0]))
        rmse = np.fmax(validation_batch.compute_rmse(np.nan_to_num(out_of_fold)), _TUNING.min_validation_rmse)
        target_weight = np.fmin(validation_batch.compute_rmse(median) / rmse, 1) ** 2
        targets = np.where(
            batch.loss_mask, median + target_weight * (batch.targets_filled - median), batch.targets
        )
        # Washout rows get a small weight, which keeps the first outputs in range.
        is_washout = ~batch.loss_mask & ~np.isnan(batch.targets)
        weights = np.where(is_washout, rmse / np.hypot(rmse, 1), batch.weights)
        return replace(batch, targets=targets, weights=weights), rmse

    def _label_augmented_inputs(self, batch: SequenceBatch, rmse: FloatArray) -> SequenceBatch:
        """Return new augmented inputs, labeled by the ensemble, with less weight where it disagrees."""
        augmented_inputs = generate_augmented_inputs(batch, _TUNING.augmented_row_count, self.rng)
        median, prediction_spread = self.ensemble.predict_median(augmented_inputs)
        return replace(augmented_inputs, targets=median, weights=rmse / np.hypot(rmse, prediction_spread))

    def _fit_students(
        self, members: list[TrainableNetwork], training_set: SequenceBatch, total_iteration_count: int
    ) -> list[TrainableNetwork]:
        """Initialize students from the leading `members`, in each permitted activation, and fit them."""
        student_count = total_iteration_count // _TUNING.iterations_per_student
        student_count = int(np.clip(student_count, *_TUNING.student_count_range))
        percent = _TUNING.first_stage_percent
        iteration_count = max(
            _TUNING.min_iteration_count, total_iteration_count * percent // 100 // student_count
        )
        tasks = []
        for index in range(student_count):
            rank, template_index = divmod(index, len(self.templates))
            template = self.templates[template_index]
            network = members[rank % len(members)].with_activation(quadratic=template.quadratic)
            network = reinitialize_idle_units(network, template, training_set, self.rng)
            tasks.append(
                (OptimizerState(network), training_set, _TUNING.regularization_strength, iteration_count)
            )
        states = self.workers.map_tasks(
            _STAGE, _TUNING.work_fraction * percent / 100, optimize_network, tasks
        )
        return [state.network for state in states]


def _compress_student(
    network: TrainableNetwork,
    training_set: SequenceBatch,
    log_batch: SequenceBatch,
    validation_rmse: float,
    iteration_count: int,
) -> TrainableNetwork:
    """Fine-tune twice under the quantization penalty, and then once after each pruning pass."""
    fit_count = 2 + HYPERPARAMETERS.pruning.pass_count

    def fine_tune_network(network: TrainableNetwork) -> TrainableNetwork:
        network = linearize_weak_units(network, log_batch)
        return optimize_network(
            OptimizerState(network, damping=_TUNING.fine_tuning_damping),
            training_set,
            _TUNING.regularization_strength,
            max(_TUNING.min_iteration_count, iteration_count // fit_count),
            quantization_penalty=QuantizationPenalty.from_network(network, log_batch, validation_rmse),
        ).network

    network = fine_tune_network(fine_tune_network(network))
    return prune_within_tolerance(network, training_set, validation_rmse**2, fine_tune_network)
