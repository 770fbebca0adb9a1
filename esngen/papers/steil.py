"""The fully recurrent network of Steil 2004, trained by BPDC or by Atiya-Parlos learning (APRL).

    x(k+1)  = (1 - Δt) x(k) + Δt W f(k),    f(k) = tanh(x(k))                                   (1)
    BPDC:     ΔW(k+1) = η/Δt γ(k+1) f(k)ᵀ / (f(k)ᵀ f(k) + ε)                                    (2)
    γᵢ(k+1) = Σₛ ((1 - Δt) δᵢₛ + Δt Wᵢₛ f'ₛ(k)) eₛ(k) - eᵢ(k+1),    s over the outputs           (3)
    APRL:     ΔW = η/Δt (Σₖ γ(k+1) f(k)ᵀ) C⁻¹,    C = εI + Σₖ f(k) f(k)ᵀ                        (9)

The paper states (9) as a pseudo-inverse, which is solved here. Online APRL (10) applies, at each step, the
change that the step makes to (9). The error e is x - target for an output, and 0 otherwise. The first states
are the outputs. The last states are clamped to the inputs and have no row in W, which is
(units - inputs, units).
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.errors import InputError
from esngen.common.jit import compile_loop
from esngen.model.model import Model
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.sequence_batch import SequenceBatch

LEARNING_RATE, EPOCH_COUNT = 0.2, 10
_EPSILON = 0.002
_INITIAL_WEIGHT_BOUND = 0.2
_BPDC, _APRL_ONLINE, _APRL_BATCH = range(3)


class SteilRule(NamedTuple):
    algorithm: int
    trains_all_weights: bool  # otherwise only the outputs' rows of W


RULES = {
    "bpdc": SteilRule(_BPDC, False),
    "bpdc-all": SteilRule(_BPDC, True),
    "aprl": SteilRule(_APRL_ONLINE, False),
    "aprl-all": SteilRule(_APRL_ONLINE, True),
    "aprl-batch": SteilRule(_APRL_BATCH, False),
    "aprl-batch-all": SteilRule(_APRL_BATCH, True),
}


def initialize_weights(dataset: StandardizedDataset, unit_count: int, rng: Generator) -> FloatArray:
    """Draw W uniformly within ±0.2. `unit_count` includes the input and output units."""
    min_unit_count = len(dataset.inputs) + len(dataset.outputs)
    if unit_count < min_unit_count:
        raise InputError(
            "Steil's network has a unit for each input and each output, "
            f"so units must be at least {min_unit_count}, not {unit_count}"
        )
    shape = unit_count - len(dataset.inputs), unit_count
    return rng.uniform(-_INITIAL_WEIGHT_BOUND, _INITIAL_WEIGHT_BOUND, shape)


def train_weights(
    w: FloatArray, batch: SequenceBatch, rule: SteilRule, time_step: float, learning_rates: Iterable[float]
) -> FloatArray:
    """Update `w` in place, for one epoch per learning rate η. `time_step` is Δt.

    Returns the outputs, (rows, outputs), that the network produced while learning in the last epoch.
    """
    outputs = np.empty_like(batch.targets)
    unit_count, trained_row_count = w.shape[1], len(w) if rule.trains_all_weights else outputs.shape[1]
    samples = (batch.inputs, batch.targets, batch.sequence_start_mask, batch.loss_mask)
    for learning_rate in learning_rates:
        step_size = learning_rate / time_step
        correlation = np.eye(unit_count) * (1 / _EPSILON if rule.algorithm == _APRL_ONLINE else _EPSILON)
        cross_correlation = np.zeros((trained_row_count, unit_count))
        _run_epoch(w, rule.algorithm, time_step, step_size, *samples, correlation, cross_correlation, outputs)
        if rule.algorithm == _APRL_BATCH:
            w[:trained_row_count] += step_size * np.linalg.solve(correlation, cross_correlation.T).T  # (9)
    return outputs


def build_model(w: FloatArray, dataset: StandardizedDataset, time_step: float) -> Model:
    """Return the equivalent model, in the units of the data.

    Substituting x = W r turns (1) into r' = (1 - Δt) r + Δt tanh([W r, u]), so r is the model's state.
    """
    input_count, output_count, unit_count = len(dataset.inputs), len(dataset.outputs), w.shape[1]
    return Model(
        inputs=dataset.inputs,
        outputs=dataset.outputs,
        activation="tanh",
        linear=np.zeros(unit_count, dtype=bool),
        w_in=np.eye(unit_count, input_count, input_count - unit_count),
        w=np.pad(w, [(0, input_count), (0, 0)]),
        w_fb=np.zeros((unit_count, output_count)),
        bias=np.zeros(unit_count),
        leak=np.full(unit_count, time_step),
        w_out=np.pad(w[:output_count], [(0, 0), (input_count, output_count)]),
        out_bias=np.zeros(output_count),
        output_leak=1.0,
        x0=np.zeros(unit_count),
        y0=np.zeros(output_count),
    )


@compile_loop(fastmath={"contract", "reassoc"})
def _run_epoch(
    w: FloatArray,
    algorithm: int,
    time_step: float,
    step_size: float,
    inputs: FloatArray,
    targets: FloatArray,
    sequence_start_mask: BoolArray,
    loss_mask: BoolArray,
    correlation: FloatArray,
    cross_correlation: FloatArray,
    outputs: FloatArray,
) -> None:
    """Run one epoch with `step_size` = η/Δt, and fill `outputs`.

    Batch APRL accumulates C in `correlation` and Σ γ fᵀ in `cross_correlation`. Online APRL tracks
    C⁻¹ and (Σ γ fᵀ) C⁻¹ in them.
    """
    state_count, unit_count = w.shape
    output_count, trained_row_count = outputs.shape[1], len(cross_correlation)
    x, f, decorrelated = np.zeros(state_count), np.empty(unit_count), np.empty(unit_count)
    e, gamma = np.zeros(output_count), np.empty(trained_row_count)
    for k in range(len(inputs)):
        if sequence_start_mask[k]:
            x.fill(0)
            e.fill(0)
        for j in range(unit_count):
            f[j] = math.tanh(x[j] if j < state_count else inputs[k, j - state_count])
        for i in range(state_count):  # (1)
            x[i] += time_step * (_compute_dot_product(w[i], f) - x[i])

        for i in range(trained_row_count):  # (3)
            gamma[i] = (1 - time_step) * e[i] if i < output_count else 0.0
            for s in range(output_count):
                gamma[i] += time_step * w[i, s] * (1 - f[s] * f[s]) * e[s]
        has_target = False
        for s in range(output_count):
            outputs[k, s] = x[s]
            e[s] = x[s] - targets[k, s] if loss_mask[k, s] else 0.0
            gamma[s] = gamma[s] - e[s] if loss_mask[k, s] else 0.0
            has_target |= loss_mask[k, s]
        if not has_target:
            continue

        if algorithm == _BPDC:  # (2)
            _add_outer_product(w, step_size / (_compute_dot_product(f, f) + _EPSILON), gamma, f)
        elif algorithm == _APRL_BATCH:  # the sums in (9)
            _add_outer_product(correlation, 1.0, f, f)
            _add_outer_product(cross_correlation, 1.0, gamma, f)
        else:  # (10), by the matrix inversion lemma
            for j in range(unit_count):
                decorrelated[j] = _compute_dot_product(correlation[j], f)  # C⁻¹ f
            gain = 1 / (1 + _compute_dot_product(decorrelated, f))
            for i in range(trained_row_count):
                gamma[i] -= _compute_dot_product(cross_correlation[i], f)
            _add_outer_product(correlation, -gain, decorrelated, decorrelated)
            _add_outer_product(cross_correlation, gain, gamma, decorrelated)
            _add_outer_product(w, step_size * gain, gamma, decorrelated)


@compile_loop(fastmath={"contract", "reassoc"})
def _compute_dot_product(a: FloatArray, b: FloatArray) -> float:
    accumulator = 0.0
    for j in range(len(a)):
        accumulator += a[j] * b[j]
    return accumulator


@compile_loop(fastmath={"contract"})
def _add_outer_product(matrix: FloatArray, factor: float, column: FloatArray, row: FloatArray) -> None:
    for i in range(len(column)):
        row_factor = factor * column[i]
        for j in range(len(row)):
            matrix[i, j] += row_factor * row[j]
