"""Distills a trained model into cheaper networks: with fewer units, fewer weights or quadratic units."""

from dataclasses import replace

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.train.compression.pruning import compute_hessian, prune_by_saliency, prune_within_tolerance
from esngen.train.compression.quantization_penalty import QuantizationPenalty, linearize_weak_units
from esngen.train.compression.unit_removal import remove_unobservable_units, substitute_unit
from esngen.train.compute_budget import ComputeBudget
from esngen.train.config import TrainingConfig
from esngen.train.data.augmentation import generate_augmented_inputs
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.data.subsampling import MIN_SUBSAMPLE_ROW_COUNT, Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.conversion import from_model, to_model
from esngen.train.network.forward import compute_outputs, compute_trace, evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import OptimizerState, optimize_network
from esngen.train.regression.diagnostics import measure_settling

_TUNING = HYPERPARAMETERS.compression
_MAX_STABLE_PREACTIVATION = 1e6


class ModelCompressor:
    """Compression steps for one teacher model, each of which returns a fine-tuned network.

    The targets are the teacher's outputs, so a compressed network cannot fit noise that the teacher did not.

    Attributes:
        teacher_network: The teacher as a trainable network, from which compression starts.
        evaluation_inputs: One (rows, inputs) array per sequence, in the data's units, for `estimate_rmse`.
        output_scale: (outputs,) factors that convert a standardized error to the data's units.
    """

    def __init__(self, teacher: Model, dataset: StandardizedDataset, config: TrainingConfig) -> None:
        assert teacher.held_back_rmse is not None
        dataset = dataset.add_products(teacher.front_end.products)
        self._teacher, self._dataset, self._activation = teacher, dataset, config.activation
        self.output_scale = dataset.output_scale
        self._teacher_rmse = teacher.held_back_rmse / self.output_scale
        network, subsampler = from_model(teacher, dataset).rescale_time_step(1), Subsampler(dataset.batch)
        budget = ComputeBudget.from_effort(network.layout, len(dataset.batch), config.effort)
        self._budget = budget = budget.take_fraction(_TUNING.work_fraction)

        evaluation_row_count = min(HYPERPARAMETERS.data.max_evaluation_row_count, budget.max_row_count)
        self._evaluation_batch = subsampler.get_subsample(evaluation_row_count, full_rate=True)
        self.evaluation_inputs = dataset.restore_inputs(self._evaluation_batch)
        teacher_outputs = dataset.standardize_outputs(teacher.simulate(self.evaluation_inputs))
        self._teacher_output_batch = replace(self._evaluation_batch, targets=teacher_outputs)

        # For a slow plant, more rows matter more than more iterations.
        max_row_count, min_row_count = map(budget.count_rows, _TUNING.iteration_count_range)
        memory_row_count = min(_TUNING.min_memory_periods * subsampler.memory_length, max_row_count)
        row_count = max(MIN_SUBSAMPLE_ROW_COUNT, min_row_count, memory_row_count)
        self._log_batch = subsampler.get_subsample(row_count, full_rate=True)
        self._augmented_inputs = generate_augmented_inputs(
            self._log_batch, _TUNING.augmented_row_count, np.random.default_rng(config.seed)
        )
        self._distillation_set = _label_batch(
            network, self._log_batch, _TUNING.masked_row_weight
        ).concatenate(_label_batch(network, self._augmented_inputs, _TUNING.augmented_row_weight))
        self.teacher_network = _normalize_states(
            replace(network, trainable_mask=network.theta != 0), self._log_batch
        )

    def estimate_rmse(self, outputs: list[FloatArray]) -> FloatArray:
        """Estimate the validation RMSE per output of a model that gives `outputs` for `evaluation_inputs`.

        It combines the teacher's validation RMSE with the RMS distance from the teacher, in the data's units.
        """
        standardized = self._dataset.standardize_outputs(outputs)
        distance = np.nan_to_num(self._teacher_output_batch.compute_rmse(standardized))
        rmse = np.fmax(
            np.hypot(self._teacher_rmse, distance), self._evaluation_batch.compute_rmse(standardized)
        )
        return np.asarray(self.output_scale * rmse)

    def is_stable(self, network: TrainableNetwork) -> bool:
        """Return whether `network` stays bounded on the log and on augmented inputs."""
        return all(
            np.abs(compute_trace(network, batch).preactivations).max() < _MAX_STABLE_PREACTIVATION
            for batch in (self._evaluation_batch, self._augmented_inputs)
        )

    def build_model(self, network: TrainableNetwork) -> Model:
        """Convert `network` to a model with its own error estimate and the teacher's other metadata."""
        model = to_model(
            network, self._dataset, self._evaluation_batch, self._augmented_inputs, self._activation
        )
        rmse = self.estimate_rmse(model.simulate(self.evaluation_inputs))
        settling = measure_settling(network, self._evaluation_batch, rmse / self.output_scale)
        model = replace(model, held_back_rmse=rmse, training=self._teacher.training)
        return model.with_metadata({"units": model.units}).with_metadata(settling.to_metadata())

    def convert_to_quadratic(self, network: TrainableNetwork) -> TrainableNetwork:
        return self._retrain_and_prune(network.with_activation(quadratic=True))

    def remove_unit(self, network: TrainableNetwork) -> TrainableNetwork:
        """Remove the unit whose absence costs the least accuracy after refitting."""
        signals = compute_trace(network, self._distillation_set).signals
        candidates = [substitute_unit(network, unit, signals) for unit in range(network.layout.unit_count)]
        candidates = sorted(candidates, key=self._estimate_mse)[: _TUNING.trial_count]
        fitted = [self._fit_network(self._unfreeze_parameters(candidate)) for candidate in candidates]
        return self._retrain_and_prune(min(fitted, key=self._estimate_mse))

    def prune_weights(self, network: TrainableNetwork, fraction: float) -> TrainableNetwork:
        """Prune `fraction` of the cycle cost. Returns `network` itself if nothing is left to prune."""
        cycle_costs = np.zeros(network.layout.parameter_count)
        weights, log_leak, gain, *_ = network.layout.split_vector(cycle_costs)
        weights[:, :-1], log_leak[:], gain[:] = 1, _TUNING.leak_cycle_cost, _TUNING.nonlinearity_cycle_cost
        cycle_costs *= network.trainable_mask & (network.theta != 0)
        if np.count_nonzero(cycle_costs) < 2:
            return network
        # Saliency predicts the effect of removing a leak or a nonlinearity poorly, so some trials keep them.
        weight_costs = cycle_costs * (np.arange(len(cycle_costs)) < network.layout.weight_count)
        cost_vectors = [cycle_costs, weight_costs] if weight_costs.any() else [cycle_costs]
        batch, mse = self._distillation_set, self._estimate_mse(network)
        hessian = np.nan_to_num(compute_hessian(network, batch)) / batch.effective_sample_count
        candidates = [
            prune_by_saliency(
                network,
                hessian,
                damping=_TUNING.hessian_damping_ratio * mse,
                costs=costs,
                target_saving=max(1, fraction * cycle_costs.sum()),
                skip_count=skip_count,
            )
            for costs in cost_vectors
            for skip_count in range(_TUNING.trial_count)
        ]

        def compute_loss_per_saving(pruned: TrainableNetwork) -> float:
            return (self._estimate_mse(pruned) - mse) / float(cycle_costs[pruned.theta == 0].sum())

        best = min(map(self._fit_network, candidates), key=compute_loss_per_saving)
        return remove_unobservable_units(self._fine_tune_network(best))

    def fine_tune_for_quantization(self, network: TrainableNetwork, penalty_scale: float) -> TrainableNetwork:
        """Fine-tune with the quantization penalty `penalty_scale` times as strong, relative to the error."""
        return self._fine_tune_network(self._fine_tune_network(network, penalty_scale), penalty_scale)

    def _retrain_and_prune(self, network: TrainableNetwork) -> TrainableNetwork:
        network = self._fit_network(self._fit_network(self._unfreeze_parameters(network)))
        network = self._fine_tune_network(network)
        network = prune_within_tolerance(
            network, self._distillation_set, self._estimate_mse(network), self._fine_tune_network
        )
        return remove_unobservable_units(network)

    def _unfreeze_parameters(self, network: TrainableNetwork) -> TrainableNetwork:
        """Make pruned parameters trainable again, so that they can compensate for a structural change."""
        template = TrainableNetwork.create_zero_network(
            network.layout,
            quadratic=network.quadratic,
            feedback=self._teacher.has_feedback,
            output_leak=network.output_leak,
        )
        return replace(network, trainable_mask=template.trainable_mask)

    def _fit_network(
        self,
        network: TrainableNetwork,
        penalty: QuantizationPenalty | None = None,
        penalty_scale: float = 1.0,
    ) -> TrainableNetwork:
        iteration_count = replace(self._budget, layout=network.layout).count_iterations(
            len(self._distillation_set)
        )
        # A higher error floor strengthens both penalties, so the sparsity penalty is scaled back down.
        return optimize_network(
            OptimizerState(network, damping=_TUNING.initial_damping),
            _add_error_floor(self._distillation_set, self._teacher_rmse * np.sqrt(penalty_scale)),
            _TUNING.regularization_strength / penalty_scale,
            int(np.clip(iteration_count, *_TUNING.iteration_count_range)),
            quantization_penalty=penalty,
        ).network

    def _fine_tune_network(self, network: TrainableNetwork, penalty_scale: float = 1.0) -> TrainableNetwork:
        network = linearize_weak_units(network, self._log_batch)
        penalty = QuantizationPenalty.from_network(
            network, self._log_batch, np.sqrt(self._estimate_mse(network))
        )
        return self._fit_network(network, penalty, penalty_scale)

    def _estimate_mse(self, network: TrainableNetwork) -> float:
        """Estimate the standardized validation MSE: the teacher's, plus the MSE against the teacher."""
        return float(np.mean(self._teacher_rmse**2)) + evaluate_mse(network, self._distillation_set)


def _label_batch(teacher: TrainableNetwork, batch: SequenceBatch, min_weight: float) -> SequenceBatch:
    return replace(
        batch, targets=compute_outputs(teacher, batch), weights=np.maximum(batch.weights, min_weight)
    )


def _add_error_floor(batch: SequenceBatch, rmse: FloatArray) -> SequenceBatch:
    """Add `rmse` in quadrature to any network's error, by appending row 0 twice with opposite offsets.

    The optimizer weighs its penalties against the remaining error, which is almost zero for exact targets.
    """
    pair = batch.select_rows(np.zeros(2, dtype=np.int64))
    offsets = np.outer([1, -1], rmse * np.sqrt(batch.effective_sample_count / len(rmse) / 2))
    return batch.concatenate(replace(pair, targets=pair.targets + offsets, weights=np.ones_like(offsets)))


def _normalize_states(network: TrainableNetwork, batch: SequenceBatch) -> TrainableNetwork:
    """Return the equivalent network with small states scaled up to unit RMS, as the penalties assume."""
    layout, network = network.layout, network.copy()
    states = compute_trace(network, batch).signals[:, layout.x]
    state_rms = np.sqrt(np.mean(states**2, axis=0)).clip(_TUNING.min_state_rms, 1)
    weights, _, gain, initial_state, initial_gain = network.parameter_views
    weights[: layout.unit_count] /= state_rms[:, None]
    weights[:, layout.x] *= state_rms
    initial_state[: layout.unit_count] /= state_rms
    initial_gain /= state_rms[:, None]
    gain *= state_rms
    return network
