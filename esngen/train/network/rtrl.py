"""The Jacobian of a network's outputs, by Williams and Zipser's real-time recurrent learning (RTRL)."""

from collections.abc import Iterator
from typing import NamedTuple, Self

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
from esngen.train.network.simd_matmul import LANE_COUNT, allocate_aligned_zeros, multiply_matrices

BLOCK_ROW_COUNT = 512  # batch rows per Jacobian block
# Smaller sensitivities are periodically set to zero, before they become slow subnormal numbers.
_FLUSH_THRESHOLD = 1e-15
_FLUSH_INTERVAL = 8  # rows


class RtrlWorkspace(NamedTuple):
    """The operands and float32 buffers of `propagate_sensitivities`."""

    arrays: ForwardArrays
    columns: ParameterViews  # Jacobian column of each parameter
    start_mask: BoolArray
    whitening_coefficients: tuple[FloatArray, FloatArray]
    trace: ForwardTrace
    sensitivities: FloatArray  # (2, states, padded columns): the previous and the current row, alternately
    jacobian: FloatArray  # (block rows * outputs, padded columns)

    @classmethod
    def from_network(
        cls,
        network: TrainableNetwork,
        batch: SequenceBatch,
        trace: ForwardTrace,
        column_mask: BoolArray,
        block_row_count: int,
    ) -> Self:
        """Allocate one column per parameter in `column_mask`, which must include the trainable ones."""
        layout, column_count = network.layout, int(column_mask.sum())
        # Frozen parameters all write to one scratch column, which avoids a branch in the inner loop.
        columns = np.where(network.trainable_mask, np.cumsum(column_mask) - 1, column_count)
        padded_count = (column_count // LANE_COUNT + 1) * LANE_COUNT
        return cls(
            ForwardArrays.from_network(network),
            layout.split_vector(columns.astype(np.uint64)),
            batch.sequence_start_mask,
            batch.whitening_coefficients,
            trace,
            allocate_aligned_zeros(2, layout.state_count, padded_count),
            allocate_aligned_zeros(block_row_count * layout.output_count, padded_count),
        )


def iterate_jacobian_blocks(
    network: TrainableNetwork, batch: SequenceBatch, trace: ForwardTrace
) -> Iterator[FloatArray]:
    """Yield the weighted and whitened ∂y/∂θ in float32 blocks of (samples in the loss, trainable parameters).

    `trace` is the forward pass of `network` on `batch`. Each block overwrites the previous one.
    """
    block_row_count, column_count = min(BLOCK_ROW_COUNT, len(batch)), network.trainable_count
    workspace = RtrlWorkspace.from_network(network, batch, trace, network.trainable_mask, block_row_count)
    for start in range(0, len(batch), BLOCK_ROW_COUNT):
        sample_count = propagate_sensitivities(workspace, start, min(start + BLOCK_ROW_COUNT, len(batch)))
        yield workspace.jacobian[:sample_count, :column_count]


@compile_loop(fastmath={"contract"})
def propagate_sensitivities(workspace: RtrlWorkspace, start_row: int, stop_row: int) -> int:
    """Advance p = ∂[x, y]/∂θ by p' = (∂state'/∂state) p + ∂state'/∂θ, from `start_row` up to `stop_row`.

    Writes one row of `workspace.jacobian` per sample in the loss, and returns their number.
    """
    arrays, columns, start_mask, whitening_coefficients, trace, sensitivities, jacobian = workspace
    weights, leak, gain, initial_signals, output_leak, quadratic, initial_gain, start_inputs = arrays
    weight_columns, leak_columns, gain_columns, state_columns, initial_gain_columns = columns
    current_coefficients, previous_coefficients = whitening_coefficients
    signals, preactivations = trace
    unit_count, (state_count, signal_count), column_count = len(leak), weights.shape, jacobian.shape[1]
    first_unit, output_count = signal_count - state_count - 1, state_count - unit_count
    transition = np.empty((unit_count, state_count), np.float32)
    readout = np.empty((output_count, unit_count), np.float32)
    for o in range(output_count):
        for i in range(unit_count):
            readout[o, i] = output_leak * weights[unit_count + o, first_unit + i]
    z, dx_ds, df_dg = np.empty(signal_count), np.empty(unit_count), np.empty(unit_count)
    sample_count = 0
    for t in range(start_row, stop_row):
        previous, p = sensitivities[t % 2], sensitivities[1 - t % 2]
        gather_signals(z, initial_signals, start_mask, signals, t, first_unit)
        if start_mask[t]:
            for i in range(state_count):
                for q in range(column_count):
                    previous[i, q] = 0
                previous[i, state_columns[i]] = 1
            add_initial_gain(z, first_unit, initial_gain, start_inputs)
            for i in range(unit_count):
                for k in range(len(start_inputs)):
                    previous[i, initial_gain_columns[i, k]] = z[start_inputs[k]]
        elif t % _FLUSH_INTERVAL == 0:
            for i in range(state_count):
                for q in range(column_count):
                    value = previous[i, q]
                    previous[i, q] = value if abs(value) > np.float32(_FLUSH_THRESHOLD) else np.float32(0)

        # The units, which read the previous x and y.
        for i in range(unit_count):
            df_ds, df_dg[i] = compute_activation_derivatives(quadratic, gain[i], preactivations[t, i])
            dx_ds[i] = leak[i] * df_ds
            for j in range(state_count):
                transition[i, j] = dx_ds[i] * weights[i, np.uint64(first_unit + j)]
            transition[i, i] += 1 - leak[i]
        multiply_matrices(transition, previous, p)
        for i in range(unit_count):
            for j in range(signal_count):
                p[i, weight_columns[i, j]] += dx_ds[i] * z[j]
            p[i, leak_columns[i]] += signals[t, first_unit + i] - z[first_unit + i]
            p[i, gain_columns[i]] += leak[i] * df_dg[i]

        # The readout, which reads the new x and the previous y.
        for i in range(unit_count):
            z[first_unit + i] = signals[t, first_unit + i]
        multiply_matrices(readout, p, p[unit_count:])
        for o in range(unit_count, state_count):
            for k in range(unit_count, state_count):
                dy_dy = np.float32(output_leak * weights[o, first_unit + k] + (1 - output_leak) * (k == o))
                if dy_dy != 0:
                    for q in range(column_count):
                        p[o, q] += dy_dy * previous[k, q]
            for j in range(signal_count):
                p[o, weight_columns[o, j]] += output_leak * z[j]
            current_factor = np.float32(current_coefficients[t, o - unit_count])
            previous_factor = np.float32(previous_coefficients[t, o - unit_count])
            if current_factor > 0:
                for q in range(column_count):
                    jacobian[sample_count, q] = current_factor * p[o, q] - previous_factor * previous[o, q]
                sample_count += 1
    return sample_count
