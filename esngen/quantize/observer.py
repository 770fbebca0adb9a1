"""Quantizes the observer's gains."""

import numpy as np

from esngen.model.affine import AffineMap
from esngen.model.observer import Observer
from esngen.quantize.affine import FULL_SCALE, INTERFACE_FRACTION_BITS
from esngen.quantize.plan import DISTURBANCE_BITS, MAX_CORRECTION_SHIFT, QuantizedObserver


def quantize_observer(observer: Observer, state_map: AffineMap, fraction_bits: int) -> QuantizedObserver:
    """Give each corrected value int16 gains, with the largest shift at which they all fit.

    `state_map` maps [x, y] from fractions of full scale, which have `fraction_bits`, to the model's values.
    """
    output_count, state_count = len(observer.disturbance_shift), len(state_map.gain)
    output_scales = state_map.gain[-output_count:]
    gains = (
        observer.expand_gains() * output_scales[:, None] / np.r_[state_map.gain, np.tile(output_scales, 3)]
    )
    bits = np.repeat(
        [fraction_bits, INTERFACE_FRACTION_BITS, DISTURBANCE_BITS - 1],
        [state_count, output_count, 2 * output_count],
    )
    gains *= 2.0 ** (bits - INTERFACE_FRACTION_BITS)  # now from one integer step to another
    with np.errstate(divide="ignore", over="ignore"):
        shift = np.floor(np.log2((FULL_SCALE - 1) / np.abs(gains).max(axis=(0, 1))))
    shift = shift.clip(max=MAX_CORRECTION_SHIFT).astype(np.int64)
    return QuantizedObserver(np.rint(gains * 2.0**shift).astype(np.int64), shift, observer.disturbance_shift)
