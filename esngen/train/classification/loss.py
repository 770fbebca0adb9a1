"""The softmax cross-entropy of class scores against one-hot targets."""

import numpy as np
from scipy.special import log_softmax, softmax

from esngen.common.arrays import FloatArray
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.bptt import compute_vector_jacobian_product
from esngen.train.network.forward import compute_trace
from esngen.train.network.parameters import TrainableNetwork


def compute_cross_entropy(scores: FloatArray, batch: SequenceBatch) -> float:
    """Return the cross-entropy of (rows, classes) `scores`, summed with the squared sample weights."""
    return float(-np.sum(log_softmax(scores, axis=1) * batch.targets * batch.weights**2))


def compute_cross_entropy_gradient(network: TrainableNetwork, batch: SequenceBatch) -> FloatArray:
    """Return the gradient of `compute_cross_entropy` over the trainable parameters."""
    trace, loss_mask = compute_trace(network, batch), batch.loss_mask[:, 0]
    errors = np.zeros_like(batch.targets)
    errors[loss_mask] = softmax(trace.signals[loss_mask, network.layout.y], axis=1) - batch.targets[loss_mask]
    return compute_vector_jacobian_product(network, batch, trace, errors * batch.weights)
