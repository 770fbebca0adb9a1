"""The hashes that distinguish one model, and one export of it, from another."""

import hashlib
import json
from dataclasses import astuple

import numpy as np

from esngen.model.model import Model
from esngen.model.stages import encode_stages
from esngen.render.config import ExportConfig


def compute_model_id(model: Model) -> int:
    """Return NAME_MODEL_ID: a 32-bit hash of the network and its channels, whatever the export options."""
    return int.from_bytes(_hash_model(model)[:4], "big")


def build_include_guard(model: Model, config: ExportConfig) -> str:
    """Return a macro name that differs for every model and every set of export options."""
    digest = hashlib.sha256(_hash_model(model) + json.dumps(astuple(config)).encode())
    return f"ESNGEN_{config.name.upper()}_{digest.hexdigest()[:16].upper()}_H"


def _hash_model(model: Model) -> bytes:
    """Numbers are rounded first, because their last bits can depend on the machine that computed them."""
    channels = []
    for channel in (*model.inputs, *model.outputs):
        numbers = (channel.low, channel.high, channel.offset, channel.scale, *(channel.training_range or ()))
        channels.append([channel.name, channel.unit, channel.whole, *(f"{value:.12g}" for value in numbers)])
    settings = [model.activation, model.task, model.horizon, f"{model.sample_period_seconds or 0:.9g}"]
    digest = hashlib.sha256(json.dumps([channels, settings]).encode())
    unit_arrays = (model.unit_weights, model.bias, model.leak, model.linear, model.x0)
    observer_arrays = (model.observer.gains, model.observer.disturbance_shift) if model.observer else ()
    for values in (*unit_arrays, model.w_out, model.out_bias, model.output_leak, model.y0, *observer_arrays):
        digest.update((np.asarray(values) + 0.0).astype("<f4").tobytes())  # adding 0.0 turns -0.0 into 0.0
    digest.update(encode_stages(model))
    return digest.digest()
