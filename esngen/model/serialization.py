"""The model file: JSON with the stable keys that docs/formats.md lists. Loading one executes no code."""

import copy
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.versioned_json import validate_version
from esngen.model.channel import Channel
from esngen.model.data_terms import DataTerms
from esngen.model.front_end import FrontEnd
from esngen.model.observer import Observer

if TYPE_CHECKING:
    from esngen.model.model import Model

FORMAT, FORMAT_VERSION = "esngen model", 2

_ARRAY_KEYS = ("linear", "w_in", "w", "w_fb", "bias", "leak", "w_out", "out_bias", "output_leak", "x0", "y0")
_MAX_METADATA_LENGTH, _MAX_METADATA_DEPTH = 1_000_000, 20


def serialize_model(model: "Model") -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "inputs": list(map(_serialize_channel, model.inputs)),
        "outputs": list(map(_serialize_channel, model.outputs)),
        "activation": model.activation,
        "linear": model.linear.tolist(),
        "w_in": model.w_in.tolist(),
        "w": model.w.tolist(),
        "w_fb": model.w_fb.tolist(),
        "bias": model.bias.tolist(),
        "leak": model.leak.tolist(),
        "w_out": model.w_out.tolist(),
        "out_bias": model.out_bias.tolist(),
        "output_leak": model.output_leak,
        "x0": model.x0.tolist(),
        "y0": model.y0.tolist(),
        "horizon": model.horizon,
        "classes": list(model.classes),
        "held_back_rmse": None if model.held_back_rmse is None else model.held_back_rmse.tolist(),
        "sample_period_seconds": model.sample_period_seconds,
        "data_terms": _serialize_data_terms(model.data_terms),
        "front_end": {
            "decimation_factor": model.front_end.decimation_factor,
            "products": list(map(list, model.front_end.products)),
        },
        "x0_gain": None if model.x0_gain is None else model.x0_gain.tolist(),
        "observer": model.observer and _serialize_observer(model.observer),
        "training": copy.deepcopy(model.training),
    }


def format_document(document: Mapping[str, Any]) -> str:
    """Return the text of a model file, with one key per line."""
    lines = [f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def deserialize_fields(document: Any) -> dict[str, Any]:
    """Return Model's keyword arguments, with their types checked. Model checks their shapes and ranges."""
    version = validate_version(document, FORMAT, 1, FORMAT_VERSION)
    try:
        fields = {
            "held_back_rmse": None
            if document["held_back_rmse"] is None
            else _read_array(document, "held_back_rmse"),
            "inputs": [_deserialize_channel(channel, version) for channel in document["inputs"]],
            "outputs": [_deserialize_channel(channel, version) for channel in document["outputs"]],
            **{key: _read_array(document, key) for key in _ARRAY_KEYS},
            "activation": document["activation"],
            "horizon": document["horizon"],
            "classes": _validate_classes(document["classes"]),
            "training": _validate_metadata(document["training"]),
        }
        if version >= 2:
            terms = {key: document["data_terms"][key] for key in _serialize_data_terms(DataTerms())}
            front_end = document["front_end"]
            fields["front_end"] = FrontEnd(front_end["decimation_factor"], front_end["products"])
            fields["x0_gain"] = None if document["x0_gain"] is None else _read_array(document, "x0_gain")
            fields["observer"] = _deserialize_observer(document["observer"])
            fields["sample_period_seconds"] = document["sample_period_seconds"]
            fields["data_terms"] = DataTerms(**terms)
        return fields
    except KeyError as error:
        raise InputError(f"the model is corrupt: {error} is missing") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the model is corrupt: {error}") from None


def _serialize_observer(observer: Observer) -> dict[str, Any]:
    return {"gains": observer.gains.tolist(), "disturbance_shift": observer.disturbance_shift.tolist()}


def _deserialize_observer(document: Any) -> Observer | None:
    if document is None:
        return None
    shifts: Any = _read_array(document, "disturbance_shift")  # Observer checks that they are integers
    return Observer(_read_array(document, "gains", max_dimensions=3), shifts)


def _serialize_data_terms(terms: DataTerms) -> dict[str, Any]:
    return {
        "time_step": terms.time_step,
        "resample": terms.resample,
        "upsampling_factor": terms.upsampling_factor,
        "missing_markers": list(terms.missing_markers),
        "time_column": terms.time_column,
        "sequence_column": terms.sequence_column,
        "esngen_version": terms.esngen_version,
        "data_digest": terms.data_digest,
    }


def _serialize_channel(channel: Channel) -> dict[str, Any]:
    return {
        "name": channel.name,
        "low": channel.low,
        "high": channel.high,
        "offset": channel.offset,
        "scale": channel.scale,
        "whole": channel.whole,
        "unit": channel.unit,
        "training_range": channel.training_range and list(channel.training_range),
    }


def _deserialize_channel(document: Any, version: int) -> Channel:
    return Channel(
        name=document["name"],
        low=document["low"],
        high=document["high"],
        offset=document["offset"],
        scale=document["scale"],
        whole=document["whole"],
        unit=document["unit"] if version >= 2 else None,
        training_range=document["training_range"] if version >= 2 else None,
    )


def _read_array(document: Any, key: str, max_dimensions: int = 2) -> FloatArray:
    # Without dtype=object, one long string would make NumPy allocate that length for every element.
    cells = np.array(document[key], dtype=object)
    if cells.ndim > max_dimensions or not set(map(type, cells.flat)) <= {int, float, bool}:
        raise TypeError(f"{key} must be an array of real numbers")
    return cells.astype(np.float64)


def _validate_classes(labels: Any) -> tuple[int | float | str, ...]:
    if not isinstance(labels, list | tuple) or not all(
        isinstance(label, int | float | str) for label in labels
    ):
        raise TypeError("classes must be a list of numbers or of names")
    json.dumps(labels, allow_nan=False)  # raises ValueError for NaN and infinity
    return tuple(labels)


def _validate_metadata(metadata: Any) -> dict[str, Any]:
    """Any keys are accepted, provided that the model can be saved again."""
    nodes = [metadata]
    for _ in range(_MAX_METADATA_DEPTH):
        containers = [node for node in nodes if type(node) in (dict, list)]
        nodes = [child for node in containers for child in (node.values() if type(node) is dict else node)]
    if (
        not isinstance(metadata, dict)
        or nodes
        or len(json.dumps(metadata, allow_nan=False)) > _MAX_METADATA_LENGTH
    ):
        raise TypeError(
            f"training must be a JSON object of at most {_MAX_METADATA_LENGTH:,} characters "
            f"and {_MAX_METADATA_DEPTH} levels"
        )
    return metadata
