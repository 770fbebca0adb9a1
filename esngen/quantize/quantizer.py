"""Quantizes a model to an integer plan in a given fixed-point format."""

import math
from dataclasses import replace

import numpy as np

from esngen.common.arrays import IntArray
from esngen.model.activations import CODES, LINEAR, QUADRATIC, SIGMOID, TANH
from esngen.model.affine import AffineMap
from esngen.model.channel import Channel
from esngen.model.model import Model
from esngen.model.stages import has_stages
from esngen.online.parameters import OnlineParameters
from esngen.quantize.affine import FULL_SCALE, MAX_INTEGER_INPUT, AffineQuantization, round_half_away
from esngen.quantize.observer import quantize_observer
from esngen.quantize.online_quantizer import quantize_bpdc
from esngen.quantize.plan import RESIDUAL_BITS, FixedPointFormat, IntegerPlan, QuantizedLayer, QuantizedStages
from esngen.quantize.range_analysis import check_plan_ranges
from esngen.quantize.row_quantizer import add_rounding_bias, quantize_row, stack_rows
from esngen.quantize.stages import quantize_initial_state, quantize_product
from esngen.quantize.table_quantizer import build_table

# The bits that each activation's argument has beyond those of a state.
_EXTRA_FRACTION_BITS = {LINEAR: 0, QUADRATIC: 0, TANH: 1, SIGMOID: 0}
_EXTRA_ARGUMENT_BITS = {LINEAR: 0, QUADRATIC: 1, TANH: 4, SIGMOID: 4}


def build_plan(
    model: Model, number_format: FixedPointFormat, online_parameters: OnlineParameters | None = None
) -> IntegerPlan:
    """Return a plan that has passed the range analysis, with online learning if parameters are given.

    Raises RangeAnalysisError if the weights are too large for `number_format`.
    """
    inputs = tuple(map(choose_input_quantization, model.inputs))
    outputs = tuple(map(_choose_full_range_quantization, model.outputs))
    codes = np.where(model.linear, LINEAR, CODES[model.activation]).astype(np.int64)
    fraction_bits, is_halved = number_format.fraction_bits, number_format.half_scale & (codes == TANH)

    # From the plan's signals, as fractions of full scale, to the model's.
    # The quadratic rounds down, so its units lie half a step below the model's.
    unit_maps = np.stack([1.0 + is_halved, (codes == QUADRATIC) / 2 ** (fraction_bits + 1)], axis=1)
    input_maps = list(map(_get_channel_map, model.inputs, inputs))
    input_map = AffineMap(*np.transpose(input_maps))
    products = [quantize_product(pair, input_map) for pair in model.front_end.products]
    input_maps += [product_map for _, product_map in products]
    output_maps = list(map(_get_channel_map, model.outputs, outputs))
    signal_map = AffineMap(*np.vstack([input_maps, unit_maps, output_maps]).T)

    units = _quantize_units(model, signal_map, codes, number_format)
    readout, residual_bits = _quantize_readout(model, signal_map, number_format)
    leaks = [_quantize_leak(rate, number_format) for rate in model.leak]
    leak_multiplier, leak_shift = np.array(leaks, dtype=np.int64).T.copy()
    initial = signal_map.transform_values(np.r_[signal_map.offset[: len(input_maps)], model.x0, model.y0])
    learning = table = stages = None
    if has_stages(model):
        stages = QuantizedStages(
            model.front_end.decimation_factor,
            tuple(product for product, _ in products),
            quantize_initial_state(model, input_map, AffineMap(*unit_maps.T), number_format),
        )
    if online_parameters is not None:
        channel_map = AffineMap(*np.transpose(input_maps + output_maps))
        learning = quantize_bpdc(model, online_parameters, channel_map, fraction_bits + residual_bits)
    if {TANH, SIGMOID} & set(codes):
        table = build_table(
            sigmoid=SIGMOID in codes,
            fraction_bits=fraction_bits,
            half_scale=bool(is_halved.any()),
            symmetric=number_format.symmetric_table,
        )
    state_map = signal_map.select_signals(slice(len(input_maps), None))
    q_one = 1 << fraction_bits
    plan = IntegerPlan(
        number_format=number_format,
        inputs=inputs,
        outputs=outputs,
        units=units,
        activation_codes=codes,
        argument_bits=np.array([number_format.state_bits + _EXTRA_ARGUMENT_BITS[code] for code in codes]),
        table=table,
        leak_multiplier=leak_multiplier,
        leak_shift=leak_shift,
        readout=readout,
        output_residual_bits=residual_bits,
        initial_signals=np.rint(initial * q_one).clip(-q_one, q_one - 1).astype(np.int64),
        learning=learning,
        stages=stages,
        observer=quantize_observer(model.observer, state_map, fraction_bits) if model.observer else None,
    )
    check_plan_ranges(plan)
    return plan


def choose_input_quantization(channel: Channel) -> AffineQuantization:
    """Map the channel's range to int16, without float arithmetic if its values are integers."""
    bounds = (channel.low, channel.high)
    magnitudes = (*map(abs, bounds), channel.high - channel.low)
    if not (channel.whole and all(value.is_integer() and value < MAX_INTEGER_INPUT for value in magnitudes)):
        scale = _choose_full_range_quantization(channel)
        if channel.low < 0 < channel.high:
            # Zero gets an exact code, because an integrator would accumulate its rounding error.
            offset = float(np.float32(round(scale.real_offset * scale.gain) / scale.gain))
            scale = _create_quantization(channel, offset, scale.gain, None)
        return _reserve_nan_value(scale)
    # An integer gain, or a power of two below 1, needs only a multiplication or a shift.
    offset = float(np.float32(round(sum(bounds) / 2)))
    max_gain = (FULL_SCALE - 1) / max(abs(bound - offset) for bound in bounds)
    gain = float(math.floor(max_gain)) if max_gain >= 1 else 2.0 ** math.floor(math.log2(max_gain))
    integer_range = int(channel.low), int(channel.high)
    return _reserve_nan_value(_create_quantization(channel, offset, gain, integer_range))


def _reserve_nan_value(scale: AffineQuantization) -> AffineQuantization:
    """Give NaN a code of its own next to the mean's, so that it is still visible after `quantize`."""
    # Inputs often rest at zero or at the midpoint, and integer inputs give only multiples of the gain.
    common_codes = (0, round(-scale.real_offset * scale.gain))
    has_gaps = scale.integer_input_range and scale.gain > 1
    for code in (scale.nan_value + distance for distance in (0, 1, -1, 2, -2)):
        is_common = code in common_codes or (has_gaps and code % scale.gain == 0)
        if scale.low + 1 < code < scale.high and not is_common:
            return replace(scale, nan_value=code, reserves_nan_value=True)
    return scale


def _choose_full_range_quantization(channel: Channel) -> AffineQuantization:
    offset, gain = (channel.low + channel.high) / 2, 2 * FULL_SCALE / (channel.high - channel.low)
    return _create_quantization(channel, float(np.float32(offset)), float(np.float32(gain)), None)


def _create_quantization(
    channel: Channel, offset: float, gain: float, integer_range: tuple[int, int] | None
) -> AffineQuantization:
    values = (np.array([channel.low, channel.high, channel.offset]) - offset) * gain
    low, high, nan_value = round_half_away(values.clip(-FULL_SCALE, FULL_SCALE - 1)).tolist()
    return AffineQuantization(offset, gain, low, high, nan_value, integer_range)


def _get_channel_map(channel: Channel, scale: AffineQuantization) -> tuple[float, float]:
    """Return (gain, offset) from a fraction of full scale to the channel's standardized value."""
    return FULL_SCALE / scale.gain / channel.scale, (scale.real_offset - channel.offset) / channel.scale


def _quantize_units(
    model: Model, signal_map: AffineMap, codes: IntArray, number_format: FixedPointFormat
) -> QuantizedLayer:
    rows, fraction_bits = [], number_format.fraction_bits
    is_integrator = model.linear & (model.w.diagonal() == 1)
    mean_signals = signal_map.transform_values(np.zeros_like(signal_map.gain)).clip(-1, 1) * 2**fraction_bits
    for weights, bias, code, integrates in zip(
        *signal_map.transform_columns(model.unit_weights, model.bias), codes, is_integrator, strict=True
    ):
        extra_bits = _EXTRA_FRACTION_BITS[code]
        row = quantize_row(weights, bias, fraction_bits, number_format.units, extra_bits)
        if integrates:
            # Its self-weight is exact. Cancel the others' rounding errors at the signals' means.
            mean_error = (row.weights - weights * 2.0**row.shift) @ mean_signals
            row = row._replace(bias=row.bias - round(mean_error))
        rows.append(add_rounding_bias(row, extra_bits))
    return stack_rows(rows, number_format.units)


def _quantize_readout(
    model: Model, signal_map: AffineMap, number_format: FixedPointFormat
) -> tuple[QuantizedLayer, IntArray]:
    """Return the readout and each output's residual bits."""
    rows, residual_bits = [], []
    rate, is_leaky = model.output_leak, model.output_leak < 1
    for output in range(len(model.outputs)):
        signal = len(model.network_inputs) + model.units + output
        weights, bias = signal_map.transform_columns(model.w_out[output], model.out_bias[output])
        weights, bias = signal_map.select_signals(signal).transform_rows(weights, bias)
        if is_leaky:
            weights[signal] -= 1  # y' = y + d (readout - y)
        row = quantize_row(
            rate * weights,
            float(rate * bias),
            number_format.fraction_bits,
            number_format.readout,
            int(is_leaky),
        )
        residual_bits.append(min(row.shift, RESIDUAL_BITS) if is_leaky else 0)
        rows.append(add_rounding_bias(row, residual_bits[-1]))
    return stack_rows(rows, number_format.readout), np.array(residual_bits, dtype=np.int64)


def _quantize_leak(rate: float, number_format: FixedPointFormat) -> tuple[int, int]:
    """Return (multiplier, shift), with the largest multiplier that is at most 2^F."""
    exponent = number_format.fraction_bits + math.floor(-math.log2(rate))
    exponent = min(exponent, RESIDUAL_BITS + number_format.product_bits - 2)
    return round(rate * 2.0**exponent), exponent - RESIDUAL_BITS
