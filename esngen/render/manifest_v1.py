"""Migration from manifest version 1, which stored a format name but no integer plan.

This is a frozen copy of the quantizer that wrote version 1 headers. It must reproduce their integers
exactly, so do not improve it, reorder its floating-point operations or share its code or constants.
It reads only the model's stored fields, and returns the JSON that version 2 stores as "plan".
"""

import math
from typing import Any

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.channel import Channel
from esngen.model.model import Model

_Document = dict[str, Any]
_Row = tuple[list[int], int, int]  # weights, bias, shift
_Widths = tuple[int, int]  # weight bits, accumulator bits

_NARROW, _WIDE = (16, 32), (32, 64)
# name: (F, the units' widths, the readout's widths)
_FORMATS = {
    "narrow": (15, _NARROW, _NARROW),
    "wide readout": (15, _NARROW, _WIDE),
    "wide weights": (15, _WIDE, _WIDE),
    "wide": (27, _WIDE, _WIDE),
}
_FORMATS |= {f"{name}, small table": entry for name, entry in _FORMATS.items()}
_FORMATS |= {f"{bits}-bit weights": (15, (bits, 32), (bits, 32)) for bits in (12, 13)}
_FORMATS["narrow at half scale"] = _FORMATS["narrow"]
_EXTRA_ARGUMENT_BITS = {"linear": 0, "quadratic": 1, "tanh": 4, "sigmoid": 4}


@np.errstate(all="ignore")  # non-finite values from a corrupt model fail the range checks
def derive_version_1_plan(model: Model, format_name: str, online: bool, rate: float | None) -> _Document:
    """Return the plan of a version 1 header. Raises ValueError if no such header can exist."""
    if format_name not in _FORMATS:
        raise ValueError(f"the fixed-point format {format_name!r:.50} is unknown")
    bits, unit_widths, readout_widths = _FORMATS[format_name]
    half_scale, symmetric = format_name.endswith("half scale"), format_name.endswith("small table")
    activations = np.where(model.linear, "linear", model.activation)
    is_halved, input_count, d = half_scale & (activations == "tanh"), len(model.inputs), model.output_leak
    inputs, input_maps = zip(
        *(_quantize_channel(channel, channel.whole) for channel in model.inputs), strict=True
    )
    outputs, output_maps = zip(*(_quantize_channel(channel, False) for channel in model.outputs), strict=True)
    unit_maps = np.stack([1.0 + is_halved, (activations == "quadratic") / 2 ** (bits + 1)], axis=1)
    gain, offset = np.vstack([input_maps, unit_maps, output_maps]).T

    weights = np.hstack([model.w_in, model.w, model.w_fb])
    unit_rows = [
        _quantize_row(row, bias, bits, unit_widths, int(name == "tanh"), int(name == "tanh"))[0]
        for row, bias, name in zip(weights * gain, model.bias + weights @ offset, activations, strict=True)
    ]
    readout = []
    for index, weights in enumerate(model.w_out):
        signal = input_count + len(activations) + index
        row = weights * gain / gain[signal]
        row[signal] -= d < 1
        bias = (model.out_bias[index] + weights @ offset - offset[signal]) / gain[signal]
        readout.append(_quantize_row(d * row, d * bias, bits, readout_widths, int(d < 1), 15 * (d < 1)))
    residual_bits = [extra_bits for _, extra_bits in readout]
    exponents = [min(bits + math.floor(-math.log2(leak)), 45 if bits == 15 else 77) for leak in model.leak]
    initial = (np.concatenate([offset[:input_count], model.x0, model.y0]) - offset) / gain
    table = learning = None
    if {"tanh", "sigmoid"} & set(activations):
        table = _build_table(model.activation == "sigmoid", bits, bool(is_halved.any()), symmetric)
    if online:
        readout_bits = [bits + extra_bits for extra_bits in residual_bits]
        learning = _quantize_learning(model, rate, np.array(input_maps + output_maps), readout_bits)
    return {
        "state_bits": bits + 1,
        "half_scale": half_scale,
        "symmetric_table": symmetric,
        "inputs": list(inputs),
        "outputs": list(outputs),
        "units": _stack_rows(unit_rows, unit_widths),
        "activations": activations.tolist(),
        "argument_bits": [bits + 1 + _EXTRA_ARGUMENT_BITS[name] for name in activations],
        "table": table,
        "leak_multiplier": [round(leak * 2.0**p) for leak, p in zip(model.leak, exponents, strict=True)],
        "leak_shift": [exponent - 15 for exponent in exponents],
        "readout": _stack_rows([row for row, _ in readout], readout_widths),
        "output_residual_bits": residual_bits,
        "initial_signals": _round_to_list((initial * 2**bits).clip(-(2**bits), 2**bits - 1)),
        "learning": learning,
    }


def _round_to_list(values: FloatArray) -> Any:
    return np.rint(values).astype(np.int64).tolist()


def _quantize_channel(channel: Channel, is_integer: bool) -> tuple[_Document, tuple[float, float]]:
    """Return the quantization, and (gain, offset) from a fraction of full scale to the standardized value."""
    low, high = channel.low, channel.high
    is_integer = is_integer and all(bound.is_integer() and abs(bound) < 2**30 for bound in (low, high))
    offset = float(np.float32(round((low + high) / 2) if is_integer else (low + high) / 2))
    gain = float(np.float32(65536 / (high - low)))
    if is_integer:
        max_gain = 32767 / max(abs(low - offset), abs(high - offset))
        gain = float(math.floor(max_gain)) if max_gain >= 1 else 2.0 ** math.floor(math.log2(max_gain))
    halves = (2 * ((np.array([low, high, channel.offset]) - offset) * gain).clip(-32768, 32767)).astype(
        np.int64
    )
    document = dict(zip(("low", "high", "nan_value"), ((halves + (halves > 0)) >> 1).tolist(), strict=True))
    document |= {"real_offset": offset, "gain": gain}
    document["integer_input_range"] = [int(low), int(high)] if is_integer else None
    return document, (32768 / gain / channel.scale, (offset - channel.offset) / channel.scale)


def _quantize_row(
    row: FloatArray, bias: float, bits: int, widths: _Widths, min_exponent: int = 0, max_extra_bits: int = 0
) -> tuple[_Row, int]:
    """Return the row for Q`bits` signals, and the extra fractional bits of its result."""
    weight_bits, accumulator_bits = widths
    max_exponent = min(
        accumulator_bits - bits - math.frexp(np.abs(row).sum() + abs(bias))[1], accumulator_bits - 2
    )
    for exponent in range(max_exponent, min_exponent - 1, -1):
        weights, integer_bias = _round_to_list(row * 2.0**exponent), round(bias * 2.0 ** (exponent + bits))
        bound = abs(integer_bias) + 2**exponent + ((sum(map(abs, weights)) + 2) << bits) + 2**15
        if max(map(abs, weights)) < 2 ** (weight_bits - 1) and bound < 2 ** (accumulator_bits - 1):
            shift = max(0, exponent - max_extra_bits)
            return (weights, integer_bias + (1 << shift >> 1), shift), exponent - shift
    raise ValueError("the weights are too large for the fixed-point format")


def _stack_rows(rows: list[_Row], widths: _Widths) -> _Document:
    columns = dict(zip(("weights", "bias", "shift"), map(list, zip(*rows, strict=True)), strict=True))
    return {"weight_bits": widths[0], "accumulator_bits": widths[1], **columns}


def _build_table(sigmoid: bool, bits: int, half_scale: bool, symmetric: bool) -> _Document:
    offsets, final_shift, center = (np.arange(64) + 0.5) / 64, 0, 0
    arguments = (np.arange(256)[:, None] + offsets) / 16 - 8
    values = (1 + np.tanh(arguments)) / 2 if sigmoid else np.tanh(arguments)
    if bits == 27:
        coefficients, final_shift = np.polynomial.polynomial.polyfit(offsets, values.T, 3).T * 2.0**30, 3
        coefficients[:, 0] += 4
    elif symmetric:
        q_one, center, values = 2 ** (15 - sigmoid), sigmoid << 14, np.tanh(np.arange(89) / 16)[:, None]
        coefficients = np.minimum((values + 1 / 256 / 6 * values * (1 - values**2)) * q_one, q_one - 1)
    else:
        q_one, starts = 2 ** (15 - half_scale), (np.arange(256) - 128) * 4096
        slope = np.rint(q_one * (values[:, -1] - values[:, 0]) / (arguments[:, -1] - arguments[:, 0]))
        intercept = np.rint((q_one * values - slope[:, None] * arguments).mean(axis=1) + 0.5)
        first, last = slope * starts // 2**16, slope * (starts + 4095) // 2**16
        coefficients = np.stack([intercept.clip(-q_one - first, q_one - 1 - last), slope], axis=1)
    return {
        "coefficients": _round_to_list(coefficients),
        "offset_bits": bits - 3,
        "final_shift": final_shift,
        "center": center,
    }


def _quantize_learning(
    model: Model, rate: float | None, channel_maps: FloatArray, readout_bits: list[int]
) -> _Document:
    input_count, output_count, d, rmse = (
        len(model.inputs),
        len(model.outputs),
        model.output_leak,
        model.held_back_rmse,
    )
    fields = [
        (channel.low, channel.high, channel.offset, channel.scale) for channel in model.inputs + model.outputs
    ]
    low, high, offset, scale = np.transpose(fields)
    low, high, is_input = (
        (low - offset) / scale,
        (high - offset) / scale,
        np.arange(len(fields)) < input_count,
    )
    center = np.where(is_input & ((low > 0) | (high < 0)), (low + high) / 2, 0)
    feature_scale = np.where(is_input, np.minimum(1, 8 / np.maximum(high - center, center - low)), 1) / 8
    slopes, intercepts = channel_maps[:, 0] * feature_scale, (channel_maps[:, 1] - center) * feature_scale
    feedback, full_scale = model.w_out[:, -output_count:], (high - low)[input_count:] / 2
    has_gain = rmse is not None and d == 1 and not feedback.any()
    features = [
        _quantize_row(slopes[[index]], intercepts[index], 15, _NARROW)[0]
        for index in range(input_count + output_count * has_gain)
    ]
    jacobian = (1 - d) * np.eye(output_count) + d * feedback * full_scale / full_scale[:, None]
    gamma = np.hstack([jacobian, -np.ones((output_count, 1))]) / d
    correction_bits = min(26, 31 - (8 * (input_count + 1) + len(model.w) + 2).bit_length())
    factors = [d * 2.0 ** (bits - correction_bits) for bits in readout_bits]
    shifts = [
        max(0, (1 if mantissa == 0.5 else 15) - exponent) for mantissa, exponent in map(math.frexp, factors)
    ]
    thresholds = np.empty(0)
    if rate is None and rmse is not None:
        thresholds = (2.0 * rmse / (full_scale * scale[input_count:])).clip(2.0**-13, 0.99 / 4)
    return {
        "features": _stack_rows(features, _NARROW),
        "learns_gain": has_gain and rate is None,
        "correction_fraction_bits": correction_bits,
        "gamma": _stack_rows([_quantize_row(row, 0, 15, _NARROW, 2)[0] for row in gamma], _NARROW),
        "correction_multiplier": list(map(round, map(math.ldexp, factors, shifts))),
        "correction_shift": shifts,
        "drift_threshold": _round_to_list(thresholds * 32768),
        "rate": math.ceil((1 / 8 if rate is None else rate) * 32768),
        "min_norm": 33,
        "reciprocal_intercept": 48_000,
        "step_bits": 28,
        "outlier_ratio": 4,
        "mean_error_shift": 8,
        "steady_state_rate_shift": 4,
    }
