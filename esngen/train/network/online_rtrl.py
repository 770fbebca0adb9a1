"""The forward pass and its Jacobian one row at a time, for optimizers that update weights on every row."""

from typing import NamedTuple, Self

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.jit import compile_loop
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.network.forward import ForwardArrays, ForwardTrace, simulate_rows
from esngen.train.network.parameters import TrainableNetwork
from esngen.train.network.rtrl import RtrlWorkspace, propagate_sensitivities


class OnlineRtrlState(NamedTuple):
    """The operands and results of `advance_row`.

    The Jacobian has one column per entry of the weight matrix, in row-major order, and then padding.
    """

    workspace: RtrlWorkspace
    inputs: FloatArray
    targets: FloatArray
    sample_weights: FloatArray
    residuals: FloatArray  # (outputs,) of the latest row; aligned with the rows of `workspace.jacobian`
    single_row_start_mask: BoolArray  # [True]

    @classmethod
    def from_network(cls, network: TrainableNetwork, batch: SequenceBatch) -> Self:
        """Only weights of `network` may be trainable. Updating the workspace's weights updates `network`."""
        layout = network.layout
        trace = ForwardTrace.allocate_rows(layout, len(batch))
        is_weight = np.arange(layout.parameter_count) < layout.weight_count
        return cls(
            workspace=RtrlWorkspace.from_network(network, batch, trace, is_weight, block_row_count=1),
            inputs=batch.inputs,
            targets=batch.targets,
            sample_weights=batch.weights,
            residuals=np.zeros(layout.output_count),
            single_row_start_mask=np.ones(1, dtype=bool),
        )


@compile_loop(inline="always")
def advance_row(state: OnlineRtrlState, t: int) -> int:
    """Simulate row `t` with the current weights. Returns the number of its outputs that are in the loss."""
    weights, leak, gain, initial_signals, output_leak, quadratic, initial_gain, start_inputs = (
        state.workspace.arrays
    )
    signals, preactivations = state.workspace.trace
    # The row is simulated as a sequence of its own, which starts from the previous row's signals.
    previous_signals = initial_signals if state.workspace.start_mask[t] else signals[t - 1]
    arrays, row = (
        ForwardArrays(
            weights, leak, gain, previous_signals, output_leak, quadratic, initial_gain, start_inputs
        ),
        slice(t, t + 1),
    )
    row_trace = ForwardTrace(signals[row], preactivations[row])
    simulate_rows(
        arrays, False, state.inputs[row], state.targets[row], state.single_row_start_mask, row_trace
    )
    propagate_sensitivities(state.workspace, t, t + 1)
    sample_count, output_count = 0, len(state.residuals)
    for o in range(output_count):
        if state.sample_weights[t, o] > 0:
            error = state.targets[t, o] - signals[t, o - output_count - 1]
            state.residuals[sample_count] = state.sample_weights[t, o] * error
            sample_count += 1
    return sample_count
