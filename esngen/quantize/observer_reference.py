"""The bit-exact reference implementation of `step_q` with `correct_state_q`; see docs/fixed-point.md."""

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.jit import compile_loop
from esngen.model.observer import FIRST_MEASUREMENT_AGE, LONG_GAP_AGE, SCHEDULE_INDICES
from esngen.quantize.affine import (
    INTERFACE_BITS,
    NO_TARGET,
    dequantize_values,
    quantize_targets,
    quantize_values,
)
from esngen.quantize.integer_reference import (
    IntegerNetworkArrays,
    prepare_integer_recording,
    saturate_signed,
    shift_rounded,
    update_state,
    write_outputs,
)
from esngen.quantize.plan import DISTURBANCE_BITS, IntegerPlan, QuantizedObserver


def observe_integers(plan: IntegerPlan, inputs: IntArray, measured: IntArray) -> IntArray:
    """Call `step_q` and then `correct_state_q` for each row, from the initial state.

    Maps Q15 inputs (rows, K) and measurements (rows, L), which may be NO_TARGET, to Q15 outputs (rows, L).
    """
    assert plan.observer is not None and measured.shape == (len(inputs), len(plan.outputs))
    network, features = prepare_integer_recording(plan, inputs)
    measured, factor = np.ascontiguousarray(measured, dtype=np.int64), plan.front_end.decimation_factor
    return _run_recording(network, plan.observer, plan.corrected_bits, features, factor, measured)


def observe_plan(plan: IntegerPlan, inputs: FloatArray, measured: FloatArray) -> FloatArray:
    """The counterpart of `observe_integers` for `step` and `correct_state`, in the data's units."""
    q_inputs, q_measured = quantize_values(plan.inputs, inputs), quantize_targets(plan.outputs, measured)
    return dequantize_values(plan.outputs, observe_integers(plan, q_inputs, q_measured))


@compile_loop()
def _run_recording(
    network: IntegerNetworkArrays,
    observer: QuantizedObserver,
    corrected_bits: IntArray,
    features: IntArray,
    decimation_factor: int,
    measured: IntArray,
) -> IntArray:
    output_count, signal_count = measured.shape[1], len(network.initial_signals)
    values = np.zeros(signal_count + 3 * output_count, dtype=np.int64)
    signals, state = values[:signal_count], values[features.shape[1] :]
    signals[:] = network.initial_signals
    held, disturbance, constant_disturbance = values[signal_count:].reshape(3, output_count)
    results, residuals = np.empty_like(network.bias), network.initial_residuals.copy()
    ages, outputs = np.full(output_count, FIRST_MEASUREMENT_AGE), np.empty_like(measured)
    for t in range(len(outputs)):
        if t % decimation_factor == 0:
            update_state(network, features[t // decimation_factor], signals, results, residuals)
            write_outputs(network, signals, results, residuals, held)
        for o in range(output_count):
            gap = constant_disturbance[o] - disturbance[o]
            disturbance[o] += shift_rounded(gap, observer.disturbance_shift[o])
            outputs[t, o] = saturate_signed(_add_disturbance(held[o], disturbance[o]), INTERFACE_BITS)
            ages[o] += ages[o] < LONG_GAP_AGE
        for o in range(output_count):
            if measured[t, o] == NO_TARGET:
                continue
            error = saturate_signed(
                measured[t, o] - _add_disturbance(held[o], disturbance[o]), INTERFACE_BITS
            )
            gains, ages[o] = observer.gains[SCHEDULE_INDICES[ages[o]], o], 0
            for j in range(len(state)):
                product, shift = gains[j] * error, observer.shift[j]
                step = shift_rounded(product, shift) if shift >= 0 else product << -shift
                state[j] = saturate_signed(state[j] + step, corrected_bits[j])
    return outputs


@compile_loop(inline="always")
def _add_disturbance(output: int, disturbance: int) -> int:
    return output + shift_rounded(disturbance, DISTURBANCE_BITS - INTERFACE_BITS)
