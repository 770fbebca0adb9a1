"""Pruning by Hassibi and Stork's optimal brain surgeon.

A zero parameter costs no cycles in the exported code: it is an absent weight, a leak of 1 or a linear unit.
"""

from collections.abc import Callable

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_trace, evaluate_mse
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.optimizers.levenberg_marquardt import compute_normal_equations, project_to_bounds

_TUNING = HYPERPARAMETERS.pruning
_RELATIVE_DIAGONAL_LOADING = 1e-6  # exceeds the rounding error of the float32 JᵀJ


def prune_within_tolerance(
    network: TrainableNetwork,
    batch: SequenceBatch,
    validation_mse: float,
    fine_tune: Callable[[TrainableNetwork], TrainableNetwork],
) -> TrainableNetwork:
    """Alternate pruning and `fine_tune`. The MSE may rise by a small fraction of `validation_mse`."""
    max_mse_increase = _TUNING.max_mse_increase_ratio * validation_mse
    mse = evaluate_mse(network, batch)
    max_mse, step_fraction = mse + max_mse_increase, 1.0
    for _ in range(_TUNING.pass_count):
        pruned, hessian = network, compute_hessian(network, batch)
        if np.isfinite(hessian).all():
            pruned = prune_by_saliency(
                network,
                hessian / batch.effective_sample_count,
                damping=_TUNING.hessian_damping_ratio * max_mse_increase,
                costs=np.ones(network.layout.parameter_count),
                target_saving=network.trainable_count - 1,
                max_mse_increase=step_fraction * (max_mse - mse),
            )
        candidate = fine_tune(pruned)
        if (candidate_mse := evaluate_mse(candidate, batch)) <= max_mse:
            network, mse = candidate, candidate_mse
        else:
            step_fraction *= _TUNING.step_decay
    return network


def compute_hessian(network: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return the Gauss-Newton Hessian JᵀJ over the trainable parameters."""
    trace = compute_trace(network, batch)
    return compute_normal_equations(network, batch, trace, np.zeros_like(batch.targets))[0]


def prune_by_saliency(
    network: TrainableNetwork,
    hessian: FloatArray,
    *,
    damping: float,
    costs: FloatArray,
    target_saving: float,
    max_mse_increase: float | None = None,
    skip_count: int = 0,
) -> TrainableNetwork:
    """Repeatedly freeze at zero the parameter of least saliency per cost, and let the others compensate.

    A parameter's saliency is the MSE increase that the quadratic model predicts for its removal.

    Args:
        network: The network to prune. It is not modified.
        hessian: JᵀJ over the trainable parameters, divided by the sample count.
        damping: Added to the diagonal, to keep the adjustments within the range of the quadratic model.
        costs: (parameter_count,) saving from removing each parameter. One with a cost of 0 is never removed.
        target_saving: Stop when the removed costs sum to at least this.
        max_mse_increase: Stop before the removed saliencies sum to more than this.
        skip_count: In each step, pass over this many of the least salient parameters.
    """
    inverse = np.linalg.inv(hessian + np.diag(_RELATIVE_DIAGONAL_LOADING * hessian.diagonal() + damping))
    mask = network.trainable_mask
    values, costs, unpruned_mask = network.theta[mask], costs[mask], np.ones(len(inverse), dtype=bool)
    while target_saving > 0 and len(candidates := np.flatnonzero(unpruned_mask * costs)):
        saliency = values**2 / np.abs(inverse.diagonal())
        order = np.argsort(saliency[candidates] / costs[candidates], kind="stable")
        index = candidates[order[min(skip_count, len(order) - 1)]]
        if max_mse_increase is not None:
            max_mse_increase -= float(saliency[index])
            if not max_mse_increase >= 0:
                break
        compensation = inverse[:, index] / inverse[index, index]
        values -= values[index] * compensation
        inverse -= np.outer(compensation, inverse[index])
        unpruned_mask[index] = False
        target_saving -= costs[index]
    pruned = network.copy()
    pruned.theta[mask], pruned.trainable_mask[mask] = np.where(unpruned_mask, values, 0), unpruned_mask
    return project_to_bounds(pruned)
