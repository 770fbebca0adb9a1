"""Quantizes the constants of BPDC learning."""

import math

import numpy as np

from esngen.common.arrays import IntArray
from esngen.model.affine import AffineMap
from esngen.model.model import Model
from esngen.online.blob import DELTA_BITS
from esngen.online.parameters import (
    EPSILON,
    MAX_FEATURE_MAGNITUDE,
    MAX_STEP,
    MEAN_ERROR_SHIFT,
    OUTLIER_RATIO,
    STEADY_STATE_RATE_SHIFT,
    OnlineParameters,
)
from esngen.quantize.affine import FULL_SCALE, INTERFACE_FRACTION_BITS
from esngen.quantize.plan import (
    FEATURE_BITS,
    FEATURE_PRODUCT_BITS,
    NARROW_WIDTHS,
    NORM_BITS,
    RATE_BITS,
    QuantizedBpdc,
)
from esngen.quantize.row_quantizer import add_rounding_bias, quantize_row, stack_rows

_RECIPROCAL_INTERCEPT = 48_000  # for f in [1, 2), (this - f 2^14) / 2^15 is 1 / f to within 7 %
_MULTIPLIER_BITS = 15
_MIN_GAMMA_EXPONENT = 2  # with fewer fractional bits, (1 - d) / d could round to 1 / d


def quantize_bpdc(
    model: Model, parameters: OnlineParameters, channel_map: AffineMap, readout_fraction_bits: IntArray
) -> QuantizedBpdc:
    """Return the integer form of `parameters`.

    `channel_map` maps [inputs, outputs], as fractions of full scale, to the model's standardized signals.
    `readout_fraction_bits`, of shape (L,), is the Q format of each readout row's result.
    """
    input_count, output_count = len(model.network_inputs), len(model.outputs)
    scale = np.r_[parameters.feature_scale, np.ones(output_count)] * 2**FEATURE_BITS / FULL_SCALE
    slopes = channel_map.gain * scale
    intercepts = (channel_map.offset - np.r_[parameters.feature_offset, np.zeros(output_count)]) * scale
    feature_rows = [
        add_rounding_bias(
            quantize_row(slopes[[index]], intercepts[index], INTERFACE_FRACTION_BITS, NARROW_WIDTHS)
        )
        for index in range(input_count + output_count * parameters.has_gain)
    ]
    gamma_rows = [
        add_rounding_bias(quantize_row(row, 0, INTERFACE_FRACTION_BITS, NARROW_WIDTHS, _MIN_GAMMA_EXPONENT))
        for row in parameters.gamma
    ]
    max_correction = MAX_FEATURE_MAGNITUDE * (input_count + 1) + model.units + 2
    correction_bits = min(FEATURE_PRODUCT_BITS, 31 - max_correction.bit_length())
    factors = [model.output_leak * 2.0 ** (bits - correction_bits) for bits in readout_fraction_bits.tolist()]
    multiplier, shift = np.array(list(map(_quantize_factor, factors)), dtype=np.int64).T.copy()
    input_gain = channel_map.gain[:input_count]
    deadband = np.floor(parameters.guard.deadband * FULL_SCALE / np.r_[input_gain, np.ones(output_count)])
    return QuantizedBpdc(
        features=stack_rows(feature_rows, NARROW_WIDTHS),
        learns_gain=parameters.learns_gain,
        correction_fraction_bits=correction_bits,
        correction_multiplier=multiplier,
        correction_shift=shift,
        gamma=stack_rows(gamma_rows, NARROW_WIDTHS),
        drift_threshold=np.rint(parameters.drift_threshold * FULL_SCALE).astype(np.int64),
        rate=math.ceil(parameters.rate[0] * 2**RATE_BITS),
        min_norm=round(EPSILON * 2**NORM_BITS),
        reciprocal_intercept=_RECIPROCAL_INTERCEPT,
        step_bits=int(MAX_STEP * 2**DELTA_BITS).bit_length(),
        outlier_ratio=OUTLIER_RATIO,
        mean_error_shift=MEAN_ERROR_SHIFT,
        steady_state_rate_shift=STEADY_STATE_RATE_SHIFT,
        guard=parameters.guard._replace(deadband=deadband.clip(-1, FULL_SCALE - 1)),
    )


def _quantize_factor(factor: float) -> tuple[int, int]:
    """Return (multiplier, shift). A power of two below 1 has the multiplier 1."""
    mantissa, exponent = math.frexp(factor)
    shift = max(0, (1 if mantissa == 0.5 else _MULTIPLIER_BITS) - exponent)
    return round(factor * 2**shift), shift
