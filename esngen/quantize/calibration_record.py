"""The quantization error of each format on the training log, stored in the model's metadata.

A model holds no training rows, and synthetic inputs can differ from the log, so training measures this.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.size_limits import MAX_ABS_VALUE
from esngen.model.model import Model
from esngen.model.stages import encode_stages

FLOAT_FORMAT_NAME = "float"

# The sample on which one format is measured.
_MAX_MULTIPLICATION_COUNT = 2e7
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 400, 24_000
_WINDOW_COUNT = 4
_MAX_DECIMATED_ROW_COUNT = 200_000

_MIN_MARGINAL_POLE = 1 - 1e-6


def is_marginally_stable(model: Model) -> bool:
    """Whether the state can keep an error for ever: training found so, or the linear units integrate."""
    leak, w = model.leak[model.linear], model.w[np.ix_(model.linear, model.linear)]
    poles = np.linalg.eigvals(np.diag(1 - leak) + leak[:, None] * w)
    return model.metadata.get("forgets_its_start") is False or bool(np.any(abs(poles) >= _MIN_MARGINAL_POLE))


def sample_windows(model: Model, recordings: Sequence[FloatArray]) -> list[FloatArray]:
    """Return all of a short log, or a sample of a long one: evenly spaced windows, if the model allows."""
    row_budget = int(
        np.clip(_MAX_MULTIPLICATION_COUNT / model.unit_weights.size, _MIN_ROW_COUNT, _MAX_ROW_COUNT)
    )
    row_budget = min(row_budget * model.front_end.decimation_factor, _MAX_DECIMATED_ROW_COUNT)
    row_count, window_length = sum(map(len, recordings)), row_budget // _WINDOW_COUNT
    if row_count <= row_budget:
        return list(recordings)
    if is_marginally_stable(model):
        # Its error accumulates, and its state is known only at the start of a recording.
        longest_first = sorted(recordings, key=len, reverse=True)
        starts = np.cumsum([0, *map(len, longest_first[:-1])])
        pairs = zip(longest_first, starts, strict=True)
        return [recording[: row_budget - start] for recording, start in pairs if start < row_budget]
    windows = [
        window
        for recording in recordings
        for window in np.array_split(recording, max(1, -(-len(recording) // window_length)))
    ]
    sample_size = -(-len(windows) * row_budget // row_count)
    return [windows[index] for index in np.linspace(0, len(windows) - 1, sample_size).round().astype(int)]


def store_measured_errors(model: Model, rms_errors: Mapping[str, FloatArray]) -> Model:
    """Return a copy of `model` that stores `rms_errors`: (L,) per format name, in the data's units."""
    rms = {
        name: np.nan_to_num(errors, nan=np.inf).clip(0, MAX_ABS_VALUE).tolist()
        for name, errors in rms_errors.items()
    }
    return model.with_metadata({"deviation_on_the_log": {"rms": rms, "digest": _compute_digest(model, rms)}})


def get_measured_errors(model: Model) -> dict[str, FloatArray]:
    """Return the stored errors, or an empty dictionary unless they were measured for exactly this network."""
    record = model.metadata.get("deviation_on_the_log")
    if not isinstance(record, dict) or record.get("digest") != _compute_digest(model, record.get("rms")):
        return {}
    return {name: np.array(errors) for name, errors in record["rms"].items()}


def _compute_digest(model: Model, rms: object) -> str:
    channels = [
        (channel.low, channel.high, channel.offset, channel.scale, channel.whole)
        for channel in (*model.inputs, *model.outputs)
    ]
    digest = hashlib.sha256(json.dumps([rms, model.activation, channels], sort_keys=True).encode())
    unit_arrays = (model.unit_weights, model.bias, model.leak, model.linear, model.x0)
    for values in (*unit_arrays, model.w_out, model.out_bias, model.output_leak, model.y0):
        digest.update((np.asarray(values) + 0.0).astype("<f8").tobytes())  # adding 0.0 turns -0.0 into 0.0
    digest.update(encode_stages(model))
    return digest.hexdigest()[:16]
