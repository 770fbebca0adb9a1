"""Conversion between the data's units and the int16 values of `step_q`, with the header's rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray

INTERFACE_BITS = 16
INTERFACE_FRACTION_BITS = INTERFACE_BITS - 1  # inputs, outputs, targets and errors are Q15
FULL_SCALE = 1 << INTERFACE_FRACTION_BITS
NO_TARGET = -FULL_SCALE
MAX_INTEGER_INPUT = (1 << 31) - 128  # the largest float32 that fits int32


@dataclass(frozen=True)
class AffineQuantization:
    """q = clamp(round((value - real_offset) gain), low, high), with halves rounded away from zero.

    Both floats are exact in float32.
    """

    real_offset: float  # the real value at q = 0
    gain: float  # integer steps per unit of the data
    low: int
    high: int
    nan_value: int  # the q that replaces NaN
    integer_input_range: tuple[int, int] | None  # set if integer inputs convert without float arithmetic
    reserves_nan_value: bool = False  # whether a number that rounds to `nan_value` becomes `nan_value` - 1

    @property
    def step(self) -> float:
        """The real value of one integer step, rounded to float32."""
        return float(np.float32(1 / self.gain))


def quantize_values(scales: Sequence[AffineQuantization], values: FloatArray) -> IntArray:
    """Reference for `NAME_quantize`. `values` has shape (rows, channels), in the data's units."""
    fields = [(scale.real_offset, scale.gain, scale.low, scale.high, scale.nan_value) for scale in scales]
    offset, gain, low, high, nan_value = np.array(fields, dtype=np.float32).T
    with np.errstate(over="ignore"):
        scaled = ((values.astype(np.float32) - offset) * gain).clip(low, high)
    codes = _skip_nan_values(scales, round_half_away(np.nan_to_num(scaled)))
    return np.where(np.isnan(scaled), nan_value.astype(np.int64), codes)


def quantize_targets(scales: Sequence[AffineQuantization], values: FloatArray) -> IntArray:
    """Reference for `NAME_quantize_target`. Only NaN becomes NO_TARGET."""
    return quantize_values(
        [replace(scale, low=NO_TARGET + 1, nan_value=NO_TARGET) for scale in scales], values
    )


def quantize_integers(scales: Sequence[AffineQuantization], values: IntArray | FloatArray) -> IntArray:
    """Reference for `NAME_quantize_int`. `values` holds int32 inputs, of shape (rows, channels)."""
    offset, gain, low, high = np.array(
        [(scale.real_offset, scale.gain, scale.low, scale.high) for scale in scales]
    ).T
    return _skip_nan_values(scales, round_half_away(((values - offset) * gain).clip(low, high)))


def find_invalid_inputs(scales: Sequence[AffineQuantization], integers: IntArray) -> BoolArray:
    """Return which Q15 inputs, of shape (rows, channels), stand for NaN or for a clamped value."""
    low, high = np.transpose([(scale.low, scale.high) for scale in scales])
    return np.asarray((integers <= low) | (integers >= high) | _find_reserved_codes(scales, integers))


def dequantize_values(scales: Sequence[AffineQuantization], integers: IntArray) -> FloatArray:
    """Reference for `NAME_dequantize`. Returns float32 values in the data's units."""
    offset, step = np.array([(scale.real_offset, scale.step) for scale in scales], dtype=np.float32).T
    values: FloatArray = integers.astype(np.float32) * step + offset
    return values


def round_half_away(values: FloatArray) -> IntArray:
    """Round to the nearest integer, with halves rounded away from zero."""
    halves = (2 * values).astype(np.int64)
    return (halves + (halves > 0)) >> 1


def _find_reserved_codes(scales: Sequence[AffineQuantization], codes: IntArray) -> BoolArray:
    is_nan_value = codes == [scale.nan_value for scale in scales]
    return np.asarray(is_nan_value & [scale.reserves_nan_value for scale in scales])


def _skip_nan_values(scales: Sequence[AffineQuantization], codes: IntArray) -> IntArray:
    return codes - _find_reserved_codes(scales, codes)
