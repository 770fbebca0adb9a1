"""Runs a gradient optimizer once per fold, with early stopping on that fold."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from esngen.train.compute_budget import ComputeBudget, estimate_epoch_row_work
from esngen.train.data.sequence_batch import FOLD_COUNT, SequenceBatch
from esngen.train.data.subsampling import MIN_SUBSAMPLE_ROW_COUNT, Subsampler
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers import EpochCallback, ekf, gradient_descent, lbfgs, ridge
from esngen.train.optimizers.levenberg_marquardt import OptimizerState
from esngen.train.parallel import WorkerPool
from esngen.train.regression.ensemble import Candidate, CandidateConfig, evaluate_candidate

_TUNING = HYPERPARAMETERS.gradient_optimizers


class _OptimizerSpec(NamedTuple):
    optimize: Callable[[TrainableNetwork, SequenceBatch, int, EpochCallback], None]
    target_epoch_count: int
    uses_rtrl: bool = True
    uses_covariance: bool = False


GRADIENT_OPTIMIZERS = {
    "rtrl": _OptimizerSpec(gradient_descent.optimize_per_sample, _TUNING.rtrl_epoch_count),
    "rtrl-batch": _OptimizerSpec(gradient_descent.optimize_in_batch, _TUNING.batch_rtrl_epoch_count),
    "ekf": _OptimizerSpec(ekf.optimize_weights, _TUNING.ekf_epoch_count, uses_covariance=True),
    "bptt": _OptimizerSpec(lbfgs.optimize_weights, _TUNING.lbfgs_epoch_count, uses_rtrl=False),
}


def train_per_fold(
    optimizer_name: str,
    reservoir: TrainableNetwork,
    subsampler: Subsampler,
    augmented_inputs: SequenceBatch,
    budget: ComputeBudget,
    workers: WorkerPool,
    work_fraction: float,
) -> Iterator[Candidate]:
    """Yield one candidate per fold, each initialized from `reservoir`, using `work_fraction` of `budget`."""
    optimizer = GRADIENT_OPTIMIZERS[optimizer_name]
    fold_budget = budget.take_fraction(work_fraction).take_fraction(1 / FOLD_COUNT)
    row_work = estimate_epoch_row_work(
        reservoir.layout, uses_rtrl=optimizer.uses_rtrl, uses_covariance=optimizer.uses_covariance
    )
    row_count = min(budget.max_row_count, int(fold_budget.work / row_work / optimizer.target_epoch_count))
    batch = subsampler.get_subsample(max(MIN_SUBSAMPLE_ROW_COUNT, row_count), full_rate=True)
    epoch_count = max(_TUNING.min_epoch_count, fold_budget.count_epochs(len(batch), row_work))
    tasks = [
        (optimizer, reservoir, fold, batch, augmented_inputs, epoch_count) for fold in batch.nonempty_folds
    ]
    return workers.map_tasks(f"fine-tuning by {optimizer_name}", work_fraction, _train_fold, tasks)


def _train_fold(
    optimizer: _OptimizerSpec,
    reservoir: TrainableNetwork,
    fold: int,
    batch: SequenceBatch,
    augmented_inputs: SequenceBatch,
    epoch_count: int,
) -> Candidate:
    training_batch, validation_batch = (
        batch.mask_fold(fold),
        batch.selection_batch.mask_samples(batch.fold_indices == fold),
    )
    best_network, best_mse = ridge.fit_readout(reservoir, training_batch, _TUNING.ridge_strength), np.inf

    def record_best(network: TrainableNetwork) -> None:
        nonlocal best_network, best_mse
        if (mse := evaluate_mse(network, validation_batch)) < best_mse:
            best_network, best_mse = network, mse

    record_best(best_network)
    optimizer.optimize(best_network, training_batch, epoch_count, record_best)
    return evaluate_candidate(OptimizerState(best_network), CandidateConfig(fold), batch, augmented_inputs)
