"""Vector-Jacobian products by backpropagation through time (BPTT), at about the cost of a forward pass."""

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.jit import compile_loop
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.forward import (
    ForwardArrays,
    ForwardTrace,
    add_initial_gain,
    compute_activation_derivatives,
    gather_signals,
)
from esngen.train.network.parameters import ParameterViews, TrainableNetwork

_FLUSH_THRESHOLD = 1e-100  # smaller adjoints are set to zero before they become slow subnormal numbers


def compute_vector_jacobian_product(
    network: TrainableNetwork, batch: SequenceBatch, trace: ForwardTrace, residuals: FloatArray
) -> FloatArray:
    """Return Jᵀr, of shape (trainable parameters,), for the Jacobian J of `rtrl.iterate_jacobian_blocks`.

    `trace` is the forward pass of `network` on `batch`, and `residuals` r has shape (rows, outputs).
    """
    product = np.zeros(network.layout.parameter_count)
    _backpropagate_rows(
        ForwardArrays.from_network(network),
        batch.sequence_start_mask,
        trace,
        batch.compute_output_gradient(residuals),
        network.layout.split_vector(product),
    )
    return product[network.trainable_mask]


@compile_loop(fastmath={"contract"})
def _backpropagate_rows(
    arrays: ForwardArrays,
    start_mask: BoolArray,
    trace: ForwardTrace,
    output_gradient: FloatArray,
    gradient: ParameterViews,
) -> None:
    """Accumulate into `gradient`. Each d_name is the adjoint of name."""
    weights, leak, gain, initial_signals, output_leak, quadratic, initial_gain, start_inputs = arrays
    signals, preactivations = trace
    d_weights, d_log_leak, d_gain, d_initial_state, d_initial_gain = gradient
    unit_count, (state_count, signal_count) = len(leak), weights.shape
    first_unit, output_count = signal_count - state_count - 1, state_count - unit_count
    z, d_signals, d_sums = np.empty(signal_count), np.zeros(signal_count), np.empty(state_count)
    d_state = d_signals[first_unit:]
    for t in range(len(signals) - 1, -1, -1):
        # The readout, which reads the new x and the previous y.
        gather_signals(z, initial_signals, start_mask, signals, t, first_unit + unit_count)
        for o in range(output_count):
            adjoint = d_state[unit_count + o] + output_gradient[t, o]
            d_sums[unit_count + o] = output_leak * adjoint
            d_state[unit_count + o] = (1 - output_leak) * adjoint
        for i in range(unit_count, state_count):
            for j in range(signal_count):
                d_weights[i, j] += d_sums[i] * z[j]
                d_signals[j] += d_sums[i] * weights[i, j]

        # The units, which read the previous x and y.
        gather_signals(z, initial_signals, start_mask, signals, t, first_unit)
        if start_mask[t]:
            add_initial_gain(z, first_unit, initial_gain, start_inputs)
        for i in range(unit_count):
            adjoint = d_state[i] if abs(d_state[i]) > _FLUSH_THRESHOLD else 0.0
            df_ds, df_dg = compute_activation_derivatives(quadratic, gain[i], preactivations[t, i])
            d_log_leak[i] += adjoint * (signals[t, first_unit + i] - z[first_unit + i])
            d_gain[i] += adjoint * leak[i] * df_dg
            d_sums[i], d_state[i] = adjoint * leak[i] * df_ds, adjoint * (1 - leak[i])
        for i in range(unit_count):
            d_sum = d_sums[i]
            for j in range(signal_count):
                d_weights[i, j] += d_sum * z[j]
                d_signals[j] += d_sum * weights[i, j]
        if start_mask[t]:
            for i in range(unit_count):
                for k in range(len(start_inputs)):
                    d_initial_gain[i, k] += d_state[i] * z[start_inputs[k]]
            for i in range(state_count):
                d_initial_state[i] += d_state[i]
                d_state[i] = 0
