"""Stores in a trained model what is known about its training data."""

import hashlib
import math
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from esngen.data.label_encoding import encode_labels, find_classes
from esngen.data.recordings import Recordings
from esngen.model.channel import Channel
from esngen.model.model import Model
from esngen.pipeline.dataset import Dataset
from esngen.quantize.format_selection import record_quantization_error


def compute_data_digest(dataset: Dataset) -> str:
    """Return the SHA-256 of the values and labels. It does not depend on names or on the file format."""
    digest = hashlib.sha256()
    arrays = [*dataset.recordings.inputs, *dataset.recordings.targets]
    if dataset.labels:
        classes = find_classes(dataset.labels)
        digest.update(repr(list(map(str, classes))).encode())
        arrays += [indices.astype(float) for indices in encode_labels(dataset.labels, classes)]
    for array in arrays:
        if array.size:
            digest.update(repr(array.shape).encode())
            digest.update(np.where(np.isnan(array), np.nan, array + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def inherit_terms(recordings: Recordings, start_model: Model) -> Recordings:
    """Give arrays, which state no terms, those of `start_model`. Their columns must be in its order."""
    if recordings.row_maps:
        return recordings
    channels = zip(
        recordings.input_names + recordings.target_names,
        start_model.inputs + start_model.outputs,
        strict=True,
    )
    return replace(
        recordings,
        units={name: channel.unit for name, channel in channels if channel.unit},
        sample_period_seconds=recordings.sample_period_seconds or start_model.sample_period_seconds,
        data_terms=start_model.data_terms,
    )


def store_terms(model: Model, recordings: Recordings, data_digest: str) -> Model:
    """Return `model`, which was trained on `recordings`, with their period, units and reading options."""
    inputs = tuple(
        _mark_integer(channel) if channel.name in recordings.integer_input_names else channel
        for channel in model.inputs
    )
    if inputs != model.inputs:  # they are quantized differently
        model = record_quantization_error(replace(model, inputs=inputs), recordings.inputs)
    output_units = {} if model.classes else recordings.units
    return replace(
        model,
        inputs=tuple(replace(channel, unit=recordings.units.get(channel.name)) for channel in inputs),
        outputs=tuple(replace(channel, unit=output_units.get(channel.name)) for channel in model.outputs),
        sample_period_seconds=recordings.sample_period_seconds,
        data_terms=replace(recordings.data_terms, esngen_version=version("esngen"), data_digest=data_digest),
    )


def _mark_integer(channel: Channel) -> Channel:
    """Averages of counts are fractional, but the firmware still has integers to pass."""
    return replace(channel, whole=True, low=math.floor(channel.low), high=math.ceil(channel.high))
