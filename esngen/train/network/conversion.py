"""Converts between a TrainableNetwork and the Model that is stored and exported."""

from dataclasses import replace

import numpy as np

from esngen.model.activations import Activation
from esngen.model.affine import AffineMap
from esngen.model.channel import stack_channels
from esngen.model.front_end import FrontEnd
from esngen.model.model import Model
from esngen.train.data.preprocessing import StandardizedDataset
from esngen.train.data.sequence_batch import SequenceBatch
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.forward import compute_trace
from esngen.train.network.parameters import ParameterLayout, TrainableNetwork

_TUNING = HYPERPARAMETERS.quantization


def to_model(
    network: TrainableNetwork,
    dataset: StandardizedDataset,
    batch: SequenceBatch,
    augmented_inputs: SequenceBatch,
    activation: Activation | None,
) -> Model:
    """Return the equivalent model, in which every unit's state is within ±1.

    Linear units are scaled by their peaks on `batch` and `augmented_inputs`. If `activation` is "sigmoid",
    tanh units are converted to sigmoid units.
    """
    layout, unit_count = network.layout, network.layout.unit_count
    weights, log_leak, gain, initial_state, initial_gain = network.parameter_views
    is_linear, state_scale = gain == 0, np.abs(gain)
    if is_linear.any():
        observed_peak, augmented_peak = (
            np.abs(compute_trace(network, source).preactivations).max(axis=0)
            for source in (batch, augmented_inputs)
        )
        first_inputs = batch.inputs[batch.start_indices][:, list(layout.start_inputs)]
        first_states = initial_state[:unit_count] + first_inputs @ initial_gain.T
        peak = np.maximum(observed_peak, np.abs(first_states).max(axis=0))
        augmented_peak = np.fmin(
            _TUNING.augmented_peak_weight * augmented_peak, _TUNING.max_peak_ratio * peak
        )
        peak = np.fmax(peak, augmented_peak)
        state_scale = np.where(
            is_linear, _TUNING.linear_unit_peak / np.where(peak > 1e-9, peak, 1), state_scale
        )
    weights = weights.copy()
    weights[:unit_count] *= state_scale[:, None]
    weights[:, layout.x] /= state_scale
    x0_gain = np.zeros((unit_count, len(dataset.inputs)))
    x0_gain[:, list(layout.start_inputs)] = state_scale[:, None] * initial_gain
    model = Model(
        front_end=FrontEnd(network.decimation_factor, batch.products),
        x0_gain=x0_gain if x0_gain.any() else None,
        inputs=dataset.inputs,
        outputs=dataset.outputs,
        activation="quadratic" if network.quadratic else "tanh",
        linear=is_linear,
        w_in=weights[:unit_count, layout.v],
        w=weights[:unit_count, layout.x],
        w_fb=weights[:unit_count, layout.y],
        bias=weights[:unit_count, -1],
        leak=np.exp(log_leak),
        w_out=weights[unit_count:, :-1],
        out_bias=weights[unit_count:, -1],
        output_leak=network.output_leak,
        x0=np.clip(state_scale * initial_state[:unit_count], -1, 1),
        y0=np.clip(initial_state[unit_count:], *stack_channels(dataset.outputs).standard_range),
    )
    return _convert_tanh_to_sigmoid(model) if activation == "sigmoid" else model


def from_model(model: Model, dataset: StandardizedDataset) -> TrainableNetwork:
    """Invert `to_model`, for signals standardized as in `dataset`. The model's clamps are dropped.

    The network reads the model's products, at the model's decimation factor.
    """
    x0_gain = np.zeros((model.units, 0)) if model.x0_gain is None else model.x0_gain
    start_inputs = np.flatnonzero(x0_gain.any(axis=0)).tolist()
    layout = ParameterLayout(len(model.network_inputs), model.units, len(model.outputs), tuple(start_inputs))
    network = TrainableNetwork.create_zero_network(
        layout, quadratic=model.activation == "quadratic", feedback=True, output_leak=model.output_leak
    )
    weights, log_leak, gain, initial_state, initial_gain = network.parameter_views

    # Maps the network's signals to the model's. sigmoid(s) = ½ tanh(s / 2) + ½.
    products = model.network_inputs[len(model.inputs) :]
    old = stack_channels(model.inputs + products + model.outputs)
    new = stack_channels(dataset.inputs + products + dataset.outputs)
    state_offset = np.where((model.activation == "sigmoid") & ~model.linear, 0.5, 0)
    signal_map = AffineMap(
        np.insert(new.scale / old.scale, layout.input_count, 1 - state_offset),
        np.insert(old.standardize(new.offset), layout.input_count, state_offset),
    )
    output_map = signal_map.select_signals(slice(layout.x.stop, None))
    state_map = signal_map.select_signals(slice(layout.input_count, None))

    weights[:, :-1] = np.vstack([model.unit_weights, model.w_out])
    bias = np.r_[model.bias, model.out_bias - output_map.offset]
    weights[:, :-1], weights[:, -1] = signal_map.transform_columns(weights[:, :-1], bias)
    weights *= np.r_[1 - state_offset, 1 / output_map.gain][:, None]
    log_leak[:], gain[:] = np.log(model.leak), ~model.linear
    # With old = g new + o, a product of old inputs has terms in each of the new inputs too.
    g, o = signal_map
    for column, (i, j) in enumerate(model.front_end.products, len(model.inputs)):
        product_weights = weights[:, column].copy()
        weights[:, column] = 0
        for index, factor in ((column, g[i] * g[j]), (i, g[i] * o[j]), (j, o[i] * g[j]), (-1, o[i] * o[j])):
            weights[:, index] += factor * product_weights
    x0_gain, x0 = signal_map.select_signals(start_inputs).transform_columns(
        x0_gain[:, start_inputs], model.x0
    )
    initial_state[:] = state_map.transform_values(np.r_[x0, model.y0])
    initial_gain[:] = x0_gain / (1 - state_offset)[:, None]
    return replace(network, decimation_factor=model.front_end.decimation_factor)


def _convert_tanh_to_sigmoid(model: Model) -> Model:
    """tanh(s) = 2 sigmoid(2 s) - 1, so a tanh state is 2 z - 1 for the sigmoid state z."""
    factor = np.where(model.linear, 1.0, 2.0)
    state_map = AffineMap(factor, np.where(model.linear, 0.0, -1.0))
    unit_columns = slice(len(model.network_inputs), -len(model.outputs))
    w, bias = state_map.transform_columns(model.w, model.bias)
    w_out = model.w_out.copy()
    w_out[:, unit_columns], out_bias = state_map.transform_columns(
        model.w_out[:, unit_columns], model.out_bias
    )
    return replace(
        model,
        activation="sigmoid",
        w_in=factor[:, None] * model.w_in,
        w=factor[:, None] * w,
        w_fb=factor[:, None] * model.w_fb,
        bias=factor * bias,
        w_out=w_out,
        out_bias=out_bias,
        x0=state_map.transform_values(model.x0),
        x0_gain=None if model.x0_gain is None else model.x0_gain / factor[:, None],
    )
