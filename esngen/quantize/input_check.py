"""The ranges that `NAME_check_inputs` and `NAME_check_inputs_q` accept, and their references."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from esngen.common.arrays import FloatArray, IntArray, validate_array
from esngen.common.errors import InputError
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.quantize.affine import AffineQuantization, find_invalid_inputs, quantize_integers, quantize_values

_VERSION_1_MARGIN = 1e-12  # of the span; those ranges were stored with a rounding error


def get_training_ranges(model: Model) -> FloatArray:
    """Return each input's (minimum, maximum), of shape (K, 2); its saturation range if that is unknown."""
    channels = stack_channels(model.inputs)
    low, high = channels.low[:, None], channels.high[:, None]
    ranges = np.hstack([low, high])
    with suppress(InputError):  # the metadata may hold any JSON
        stored = validate_array("input_ranges", model.metadata.get("input_ranges", []), ranges.shape)
        ranges = stored + _VERSION_1_MARGIN * (high - low) * [-1, 1]
    pairs = zip(model.inputs, ranges, strict=True)
    return np.array([channel.training_range or default for channel, default in pairs]).clip(low, high)


def quantize_training_ranges(model: Model, scales: Sequence[AffineQuantization]) -> IntArray:
    """Return the training ranges in Q15, of shape (K, 2), without the codes of clamped inputs."""
    bounds = get_training_ranges(model).T
    # Above 2^24, `quantize` and `quantize_int` can give different codes for one integer.
    codes = np.stack([quantize_values(scales, bounds), quantize_integers(scales, bounds)])
    low, high = np.transpose([(scale.low + 1, scale.high - 1) for scale in scales])
    return np.column_stack([codes[:, 0].min(axis=0).clip(low), codes[:, 1].max(axis=0).clip(None, high)])


def count_untrained_inputs(model: Model, inputs: FloatArray) -> IntArray:
    """Reference for `NAME_check_inputs`. Maps `inputs` (rows, K), in the data's units, to counts (rows,)."""
    minimum, maximum = get_training_ranges(model).T.astype(np.float32)
    with np.errstate(over="ignore"):
        values = inputs.astype(np.float32)
    return np.asarray(np.sum(~((values >= minimum) & (values <= maximum)), axis=1))


def count_untrained_integers(
    model: Model, scales: Sequence[AffineQuantization], inputs: IntArray
) -> IntArray:
    """Reference for `NAME_check_inputs_q`. Maps Q15 `inputs` (rows, K) to counts (rows,)."""
    minimum, maximum = quantize_training_ranges(model, scales).T
    is_outside = (inputs < minimum) | (inputs > maximum)
    return np.asarray(np.sum(is_outside | find_invalid_inputs(scales, inputs), axis=1))
