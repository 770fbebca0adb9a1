"""The learned-weight blob that a header's `save` writes. It is the same on every core and in both precisions.

Little-endian: "ESN", the version, the model's fingerprint (4 bytes), each output's weight deltas on
[v, x', 1, r] as Q30 int32, and the CRC-32 of all preceding bytes.
"""

import dataclasses
import hashlib
import zlib

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.model.model import Model
from esngen.model.stages import encode_stages
from esngen.online.guard import NO_GUARD
from esngen.online.parameters import build_online_parameters, count_weight_deltas

MAGIC, FORMAT_VERSION = b"ESN", 1
DELTA_BITS = 30  # the fractional bits of a weight delta
CRC_POLYNOMIAL = 0xEDB88320  # as in zlib
_PREFIX_BYTES, _CHECKSUM_BYTES = 8, 4


def build_blob_prefix(model: Model) -> bytes:
    """Return the magic, version and fingerprint, which covers weights and ranges but no names or metadata."""
    channels = [
        (channel.low, channel.high, channel.offset, channel.scale)
        for channel in (*model.inputs, *model.outputs)
    ]
    arrays = (model.w_out.shape, channels, model.linear, model.unit_weights, model.bias, model.leak)
    values = [np.ravel(array) for array in (*arrays, model.w_out, model.out_bias, model.output_leak)]
    digest = hashlib.sha256(model.activation.encode() + np.concatenate(values).astype("<f8").tobytes())
    digest.update(encode_stages(model))
    return MAGIC + bytes([FORMAT_VERSION]) + digest.digest()[:4]


def get_blob_size(model: Model) -> int:
    """Return the blob's size in bytes."""
    return _PREFIX_BYTES + 4 * len(model.outputs) * count_weight_deltas(model) + _CHECKSUM_BYTES


def encode_blob(model: Model, weight_deltas: IntArray) -> bytes:
    """Encode Q30 `weight_deltas`, of shape (L, K + N + 2)."""
    body = build_blob_prefix(model) + weight_deltas.astype("<i4").tobytes()
    return body + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def decode_blob(model: Model, blob: bytes) -> IntArray:
    """Return the Q30 weight deltas, of shape (L, K + N + 2). Trailing bytes, as in a dump, are ignored."""
    if not blob.startswith(MAGIC) or len(blob) < _PREFIX_BYTES:
        raise InputError("these are not learned weights from a header's save function")
    if (version := blob[len(MAGIC)]) != FORMAT_VERSION:
        raise InputError(
            f"learned weights format version {version} is unknown to this esngen, "
            f"which reads version {FORMAT_VERSION}; upgrade esngen"
        )
    if not blob.startswith(build_blob_prefix(model)):
        raise InputError("these weights were learned by another model")
    if len(blob) < (size := get_blob_size(model)):
        raise InputError(f"the learned weights are truncated: {len(blob)} bytes of {size}")
    weight_deltas = np.frombuffer(blob[_PREFIX_BYTES : size - _CHECKSUM_BYTES], "<i4").astype(np.int64)
    if not blob.startswith(encode_blob(model, weight_deltas)):
        raise InputError("the learned weights are corrupt: their checksum does not match")
    return weight_deltas.reshape(len(model.outputs), -1)


def apply_weight_deltas(model: Model, weight_deltas: FloatArray) -> Model:
    """Return a copy of `model` whose readout includes `weight_deltas`: (L, K + N + 2), in full scales."""
    parameters, input_count = (
        build_online_parameters(model, "bpdc", guard=NO_GUARD),
        len(model.network_inputs),
    )
    weights = weight_deltas * parameters.full_scale[:, None]
    weights[:, :input_count] *= parameters.feature_scale
    gain = 1 + weights[:, -1] * parameters.has_gain
    w_out = gain[:, None] * model.w_out + np.pad(weights[:, :-2], ((0, 0), (0, len(model.outputs))))
    out_bias = gain * model.out_bias + weights[:, -2] - weights[:, :input_count] @ parameters.feature_offset
    return dataclasses.replace(model, w_out=w_out, out_bias=out_bias)
