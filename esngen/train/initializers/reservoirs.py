"""Random reservoirs, distributed so that a few dozen cover fast, slow, linear and nonlinear dynamics."""

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import FloatArray
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.parameters import TrainableNetwork

_TUNING = HYPERPARAMETERS.reservoir
_MAX_EIGENVALUE_SOLVE_SIZE = 200  # above this, the circular law gives the spectral radius


def draw_reservoir(template: TrainableNetwork, rng: Generator, row_count: int) -> TrainableNetwork:
    """Return `template` with a dense, orthogonal or ring reservoir, for a batch of `row_count` rows.

    The scalar hyperparameters are drawn before the weights, so a seed gives the same ones at any size.
    """
    topology = rng.choice(["dense", "orthogonal", "ring"])
    spectral_radius = 1 - draw_log_uniform(rng, *_TUNING.radius_margin_range)
    feedback_scale = draw_log_uniform(rng, *_TUNING.feedback_scale_range)
    nonlinearity_gain = draw_log_uniform(rng, *_TUNING.gain_range)
    bias_scale = rng.uniform(0, _TUNING.max_bias_scale)
    max_time_constant = max(2, row_count // _TUNING.time_constant_divisor)
    is_leaky = rng.random() < _TUNING.leaky_probability
    min_log_leak = -rng.uniform(0, np.log(max_time_constant)) if is_leaky else 0.0
    fastest_leak_exponent = rng.choice(_TUNING.fastest_leak_exponents)

    network, layout, unit_count = template.copy(), template.layout, template.layout.unit_count
    weights, log_leak, gain, *_ = network.parameter_views
    weights[:unit_count, layout.x] = spectral_radius * draw_unit_radius_matrix(rng, topology, unit_count)
    weights[:unit_count, layout.v] = rng.normal(size=(unit_count, layout.input_count)) / np.sqrt(
        2 * layout.input_count
    )
    if network.has_trainable_feedback:
        weights[:unit_count, layout.y] = feedback_scale * rng.normal(size=(unit_count, layout.output_count))
    weights[:unit_count, -1] = bias_scale * rng.normal(size=unit_count)
    gain[:] = nonlinearity_gain
    log_leak[:] = min_log_leak * rng.uniform(fastest_leak_exponent, 1, unit_count)
    return network


def insert_delay_line(reservoir: TrainableNetwork, rng: Generator) -> TrainableNetwork:
    """Return a copy in which at least half of the units form a nearly linear delay line of random inputs."""
    network, layout = reservoir.copy(), reservoir.layout
    weights, log_leak, gain, *_ = network.parameter_views
    length = int(rng.integers((layout.unit_count + 1) // 2, layout.unit_count + 1))
    delayed_inputs = rng.permutation(layout.input_count)[
        : rng.integers(1, min(layout.input_count, length) + 1)
    ]
    sources = np.concatenate([delayed_inputs, layout.input_count + np.arange(length)])[:length]
    weights[:length], log_leak[:], gain[:length] = 0, 0, _TUNING.linear_block_gain
    weights[np.arange(length), sources] = 1
    weights[length : layout.unit_count, layout.x] *= _TUNING.remaining_weight_scale
    gain[length:] = _TUNING.delay_line_remaining_gain
    return network


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_unit_radius_matrix(rng: Generator, topology: str, size: int) -> FloatArray:
    """Return a "dense", "orthogonal" or "ring" square matrix with a spectral radius of 1."""
    if topology == "ring":
        return np.roll(np.eye(size), 1, axis=0)
    matrix = rng.normal(size=(size, size))
    if topology == "orthogonal":
        return np.linalg.qr(matrix).Q
    radius = np.abs(np.linalg.eigvals(matrix)).max() if size <= _MAX_EIGENVALUE_SOLVE_SIZE else np.sqrt(size)
    return np.asarray(matrix / radius)
