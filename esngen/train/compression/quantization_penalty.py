"""A penalty on a network's amplification of 16-bit rounding noise, so that a narrow format can represent it.

In fixed point, a weight W[k, j] becomes W[k, j] γ[k] / γ[j], where γ maps a signal to its full scale. The
rounding noise of signal j and of row k's weights reaches the outputs in proportion to that weight, times the
noise gain of row k.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.channel import INPUT_HEADROOM, OUTPUT_HEADROOM
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_outputs, compute_trace
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.quantization
_FINITE_DIFFERENCE_STEP = 1e-5
_MIN_SIGNAL_PEAK = 1e-3


def linearize_weak_units(network: TrainableNetwork, batch: SequenceBatch) -> TrainableNetwork:
    """Return a copy in which units that are nearly linear on `batch` have their gain frozen at 0.

    Such a unit would use only a small part of its fixed-point range.
    """
    network = network.copy()
    preactivations = compute_trace(network, batch).preactivations[batch.loss_mask.any(axis=1)]
    peaks = np.quantile(np.abs(preactivations), _TUNING.activation_argument_quantile, axis=0)
    is_weak = np.abs(network.parameter_views.nonlinearity_gain) * peaks < _TUNING.min_activation_argument
    network.parameter_views.nonlinearity_gain[is_weak], network.trainable_views.nonlinearity_gain[is_weak] = (
        0,
        False,
    )
    return network


@dataclass(frozen=True)
class QuantizationPenalty:
    """cost = penalty_weight log(1 + output noise variance / tolerated variance).

    The fields are measured on one network and then held constant; only the weights and gains vary.
    """

    noise_gains: FloatArray  # (states,) output noise per fixed-point weight of 1, relative to the tolerance
    signal_scales: FloatArray  # (signals,) γ of [v, x, y, 1], treating every unit as linear

    @classmethod
    def from_network(cls, network: TrainableNetwork, batch: SequenceBatch, validation_rmse: float) -> Self:
        """Measure `network` on `batch`. The standardized `validation_rmse` sets the noise tolerance."""
        layout, trace = network.layout, compute_trace(network, batch)
        peaks = np.abs(trace.signals).max(axis=0)
        peaks[layout.v] *= INPUT_HEADROOM
        peaks[layout.x] = np.abs(trace.preactivations).max(axis=0) / _TUNING.linear_unit_peak
        peaks[layout.y] *= OUTPUT_HEADROOM
        penalty = cls(np.ones(layout.state_count), 1 / np.maximum(peaks, _MIN_SIGNAL_PEAK))
        outputs, bias_gains = trace.signals[:, layout.y], np.empty(layout.state_count)
        for row, scale in enumerate(penalty._get_scales(network)[layout.input_count : -1]):
            perturbed = network.copy()
            perturbed.parameter_views.weights[row, -1] += _FINITE_DIFFERENCE_STEP / scale
            rms_change = np.sqrt(np.mean(np.square(compute_outputs(perturbed, batch) - outputs)))
            bias_gains[row] = rms_change / _FINITE_DIFFERENCE_STEP
        tolerance = np.clip(_TUNING.noise_tolerance_ratio * validation_rmse, *_TUNING.noise_tolerance_range)
        return replace(penalty, noise_gains=np.nan_to_num(bias_gains) * _TUNING.rounding_noise / tolerance)

    def compute_cost(self, network: TrainableNetwork) -> float:
        noise_terms = self._compute_noise_factors(network) * network.parameter_views.weights
        return _TUNING.penalty_weight * float(np.log1p(np.square(noise_terms).sum()))

    def compute_derivatives(self, network: TrainableNetwork) -> tuple[FloatArray, FloatArray]:
        """Return the cost's gradient and Gauss-Newton Hessian over the trainable parameters."""
        layout, factors, gain = (
            network.layout,
            self._compute_noise_factors(network),
            network.parameter_views.nonlinearity_gain,
        )
        noise_terms = factors * network.parameter_views.weights
        weight_indices, _, gain_indices, *_ = layout.split_vector(np.arange(layout.parameter_count))
        jacobian = np.zeros((noise_terms.size, layout.parameter_count))
        jacobian[weight_indices, weight_indices] = factors
        for unit in np.flatnonzero(gain):
            column = layout.input_count + unit
            jacobian[weight_indices[unit], gain_indices[unit]] += noise_terms[unit] / gain[unit]
            jacobian[weight_indices[:, column], gain_indices[unit]] -= noise_terms[:, column] / gain[unit]
        jacobian = jacobian[:, network.trainable_mask]
        scale = 2 * _TUNING.penalty_weight / (1 + np.square(noise_terms).sum())
        return scale * (noise_terms.ravel() @ jacobian), scale * (jacobian.T @ jacobian)

    def _get_scales(self, network: TrainableNetwork) -> FloatArray:
        """Return γ. For a nonlinear unit it is |g|."""
        scales, gain = self.signal_scales.copy(), network.parameter_views.nonlinearity_gain
        scales[network.layout.x] = np.where(gain == 0, scales[network.layout.x], np.abs(gain))
        return scales

    def _compute_noise_factors(self, network: TrainableNetwork) -> FloatArray:
        """Return the (states, signals) output noise per unit of each weight, relative to the tolerance."""
        layout, scales = network.layout, self._get_scales(network)
        signal_noise = np.ones(layout.signal_count)
        signal_noise[layout.x] = np.where(
            network.quadratic | (network.parameter_views.nonlinearity_gain == 0), 1, _TUNING.tanh_noise_ratio
        )
        return np.outer(self.noise_gains * scales[layout.input_count : -1], signal_noise / scales)
