"""The float reference implementation of the observer. In float32 it is bit-exact with the float header."""

import math
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.jit import compile_loop
from esngen.model.channel import stack_channels
from esngen.model.float_reference import FloatNetworkArrays, compute_readouts, update_state, write_outputs
from esngen.model.model import Model
from esngen.model.observer import FIRST_MEASUREMENT_AGE, LONG_GAP_AGE, SCHEDULE_INDICES
from esngen.model.stages import prepare_recording


class FloatObserverArrays(NamedTuple):
    """An observer as arrays of one float type.

    It corrects [x, y, held outputs, p, q]. The errors and the last three groups are in the data's units.
    """

    gains: FloatArray  # (SCHEDULE_LENGTH, L, N + 4 L)
    low: FloatArray  # (N + 4 L,)
    high: FloatArray
    disturbance_rate: FloatArray  # (L,)


def to_observer_arrays(model: Model, network: FloatNetworkArrays) -> FloatObserverArrays:
    """Return the observer in the float type of `network`. In float32 it is the float header's constants."""
    assert model.observer is not None
    outputs, dtype = stack_channels(model.outputs), network.bias.dtype
    column_scales = np.r_[np.ones(model.units + len(model.outputs)), np.tile(outputs.scale, 3)]
    with np.errstate(over="ignore"):
        gains = (model.observer.expand_gains() * column_scales / outputs.scale[:, None]).astype(dtype, "C")
    half_ranges = np.tile((outputs.high - outputs.low) / 2, 2)
    # The outputs' limits are rounded as the network's outputs are, so that a free run is never clamped.
    low, high = (
        np.r_[
            np.full(model.units, sign),
            y,
            y * network.output_scale + network.output_offset,
            sign * half_ranges,
        ]
        for sign, y in ((-1, network.output_low), (1, network.output_high))
    )
    rates = 0.5**model.observer.disturbance_shift
    return FloatObserverArrays(gains, low.astype(dtype), high.astype(dtype), rates.astype(dtype))


def simulate_observer(
    model: Model, inputs: FloatArray, measured: FloatArray, *, single_precision: bool = False
) -> FloatArray:
    """Run one recording from the initial state, correcting the state after each row.

    Maps inputs (rows, K) and measurements (rows, L), which may be NaN, to outputs (rows, L).
    """
    assert measured.shape == (len(inputs), len(model.outputs))
    network, features = prepare_recording(model, inputs, single_precision=single_precision)
    with np.errstate(over="ignore"):
        measured = np.array(measured, network.bias.dtype, order="C")
    observer, factor = to_observer_arrays(model, network), model.front_end.decimation_factor
    return _run_recording(network, observer, features, factor, measured)


@compile_loop()
def _run_recording(
    network: FloatNetworkArrays,
    observer: FloatObserverArrays,
    features: FloatArray,
    decimation_factor: int,
    measured: FloatArray,
) -> FloatArray:
    sums, readouts = network.bias.copy(), network.out_bias.copy()
    output_count, signal_count = len(readouts), len(network.initial_signals)
    values = np.zeros(signal_count + 3 * output_count, dtype=readouts.dtype)
    signals, state = values[:signal_count], values[len(network.input_low) :]
    signals[:] = network.initial_signals
    held, disturbance, constant_disturbance = values[signal_count:].reshape(3, output_count)
    low, high = observer.low[-3 * output_count :], observer.high[-3 * output_count :]
    ages = np.full(output_count, FIRST_MEASUREMENT_AGE)
    outputs = np.empty(measured.shape, dtype=readouts.dtype)
    for t in range(len(outputs)):
        if t % decimation_factor == 0:
            update_state(network, features[t // decimation_factor], signals, sums)
            compute_readouts(network, signals, readouts)
            write_outputs(network, readouts, signals, held)
        for o in range(output_count):
            disturbance[o] += (constant_disturbance[o] - disturbance[o]) * observer.disturbance_rate[o]
            outputs[t, o] = min(max(held[o] + disturbance[o], low[o]), high[o])
            ages[o] += ages[o] < LONG_GAP_AGE
        for o in range(output_count):
            if math.isnan(measured[t, o]):
                continue
            error = min(max(measured[t, o], low[o]), high[o]) - (held[o] + disturbance[o])
            gains, ages[o] = observer.gains[SCHEDULE_INDICES[ages[o]], o], 0
            for j in range(len(state)):
                state[j] = min(max(state[j] + gains[j] * error, observer.low[j]), observer.high[j])
    return outputs
