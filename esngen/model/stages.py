"""The float reference of the stages around the recurrent core: the front end and the initial state.

In float32 it is bit-exact with templates/portable/stages.c.jinja, so it fixes the order of every sum.
"""

import json

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.jit import compile_loop
from esngen.model.channel import stack_channels
from esngen.model.float_reference import FloatNetworkArrays, compute_readouts, update_state, write_outputs
from esngen.model.front_end import FrontEnd, append_products
from esngen.model.model import Model


def has_stages(model: Model) -> bool:
    """Whether `model` is more than its recurrent core."""
    return model.core is not model


def encode_stages(model: Model) -> bytes:
    """Return bytes that identify the stages, for a hash. They are empty for a model that has none.

    The observer is excluded: it leaves the free run, and so the errors measured on it, unchanged.
    """
    if model.front_end == FrontEnd() and model.x0_gain is None:
        return b""
    gain = b"" if model.x0_gain is None else (model.x0_gain + 0.0).astype("<f4").tobytes()
    return json.dumps([model.front_end.decimation_factor, model.front_end.products]).encode() + gain


def build_core_network(model: Model, *, single_precision: bool = False) -> FloatNetworkArrays:
    """Return the core's arrays. If the model has stages, they read features that are already standardized."""
    network = model.core.to_network_arrays(single_precision=single_precision)
    if not has_stages(model):
        return network
    low, high = np.array(stack_channels(model.network_inputs).standard_range, network.bias.dtype)
    return network._replace(
        input_low=low, input_high=high, input_offset=np.zeros_like(low), input_gain=np.ones_like(low)
    )


def build_input_scaling(model: Model, dtype: np.dtype) -> FloatArray:
    """Return the inputs' rows [low, high, offset, gain], of shape (4, K)."""
    low, high, offset, scale = stack_channels(model.inputs)
    return np.array([low, high, offset, 1 / scale], dtype)


def prepare_recording(
    model: Model, inputs: FloatArray, *, single_precision: bool = False
) -> tuple[FloatNetworkArrays, FloatArray]:
    """Return the arguments of `run_network` for one recording of shape (rows, K), in the data's units.

    They are the core in its initial state, and its inputs, of shape (ceil(rows / D), K + products).
    """
    network = build_core_network(model, single_precision=single_precision)
    dtype, factor = network.bias.dtype, model.front_end.decimation_factor
    with np.errstate(over="ignore"):
        inputs = np.array(inputs, dtype, order="C")
    if not has_stages(model):
        return network, inputs
    low, high, offset, gain = build_input_scaling(model, dtype)
    v = (np.where(np.isnan(inputs), offset, inputs.clip(low, high)) - offset) * gain
    if model.x0_gain is not None and len(v):
        terms = np.column_stack([model.x0.astype(dtype), model.x0_gain.astype(dtype) * v[0]])
        units = slice(len(model.network_inputs), -len(model.outputs))
        network.initial_signals[units] = terms.cumsum(axis=1)[:, -1].clip(-1, 1)
    features = append_products(v, model.front_end.products)
    means = model.front_end.split_blocks(features).cumsum(axis=1)[:, -1] / dtype.type(factor)
    return network, np.ascontiguousarray(np.vstack([features[:1], means]))


def run_closed_loop(model: Model, history: FloatArray, step_count: int) -> FloatArray:
    """Return the `step_count` forecasts after `history`, of shape (rows, K), feeding each one back."""
    (network, features), factor = prepare_recording(model, history), model.front_end.decimation_factor
    signals, rows = network.initial_signals.copy(), np.pad(history, ((0, step_count), (0, 0)))
    outputs = _advance_network(network, features, signals)
    for t in range(len(history), len(rows)):
        rows[t] = outputs
        if t % factor == 0:
            features = model.front_end.compute_features(model.standardize_inputs(rows[t - factor : t + 1]))
            outputs = _advance_network(network, np.ascontiguousarray(features[-1:]), signals)
    return rows[len(history) :]


@compile_loop()
def _advance_network(network: FloatNetworkArrays, features: FloatArray, signals: FloatArray) -> FloatArray:
    """Update `signals` by one step for each row of `features`, and return the last outputs."""
    sums, outputs = network.bias.copy(), network.out_bias.copy()
    for t in range(len(features)):
        update_state(network, features[t], signals, sums)
        compute_readouts(network, signals, outputs)
        write_outputs(network, outputs, signals, outputs)
    return outputs


def find_invalid_steps(model: Model, inputs: FloatArray, dtype: np.dtype) -> BoolArray:
    """Return whether each step of the core reads a NaN or clamped value of `inputs`, of shape (rows, K)."""
    low, high, _, _ = build_input_scaling(model, dtype)
    with np.errstate(over="ignore"):
        values = np.asarray(inputs, dtype)
    return model.front_end.merge_flags(~((low <= values) & (values <= high)).all(axis=1))
