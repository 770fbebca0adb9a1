"""Conversion of a trained reservoirpy model, the source, to a `Model`."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from esngen.common.arrays import (
    FloatArray,
    create_default_names,
    get_column_names,
    is_recording_list,
    to_matrix,
)
from esngen.common.errors import ExportError, InputError
from esngen.common.size_limits import MAX_ABS_VALUE
from esngen.interop.reservoirpy_graph import ReservoirpyWeights, extract_weights, run_source
from esngen.model.affine import AffineMap
from esngen.model.channel import INPUT_HEADROOM, OUTPUT_HEADROOM, Channel, stack_channels
from esngen.model.model import Model
from esngen.quantize.format_selection import check_single_precision, choose_plan, record_quantization_error

_IMPORT_TOLERANCE = 1e-6  # as a fraction of an output's range; well above float64 rounding error
_TRANSIENT_HEADROOM = 1.25
_MAX_TRANSIENT_ROW_COUNT = 200
# In steady-state standard deviations. A 16-bit output over ±150 has an RMS quantization error of 0.13 %.
_MAX_HEADROOM_MAGNITUDE = 150


def from_reservoirpy(trained: Any, sample_inputs: Any, *, warmup: int = 0) -> Model:
    """Return a model that computes the same outputs as `trained` does from a zero state.

    Args:
        trained: A fitted reservoirpy 0.4 model. It is not modified.
        sample_inputs: An array or data frame of shape (rows, inputs), or a list of them. It sets the ranges
            at which the model saturates, so it should cover the operating range, as the training inputs do.
        warmup: The number of rows at the start of each recording in which the outputs may saturate. The
            initial transient then does not reduce the resolution of a 16-bit output.

    Raises InputError if the graph is unsupported, or if the outputs differ on `sample_inputs`. Warns if an
    export would be rejected for its error on `sample_inputs`.
    """
    weights = extract_weights(trained)
    input_names, recordings = _parse_sample_inputs(sample_inputs, weights.input_count, warmup)
    with np.errstate(all="ignore"):
        states, outputs = run_source(copy.deepcopy(trained), recordings)
    if not np.all(np.abs(np.vstack(outputs)) < MAX_ABS_VALUE / OUTPUT_HEADROOM):
        raise InputError("the reservoirpy model's outputs diverge on sample_inputs")
    if weights.has_feedback:  # a saturated output would change all later rows, so cover every row, and y = 0
        unsaturated = np.vstack([0 * outputs[0][:1], *outputs])
    else:
        unsaturated = np.vstack([y[warmup:] for y in outputs])
    steady_state = _select_steady_state(outputs, warmup)
    input_columns = zip(input_names, np.vstack(recordings).T, strict=True)
    output_names = create_default_names("y", len(weights.readout_weights))
    model = _build_model(
        weights,
        [Channel.from_samples(name, values, INPUT_HEADROOM) for name, values in input_columns],
        list(map(_build_output_channel, output_names, unsaturated.T, steady_state.T)),
        _choose_state_map(weights, states),
    )
    _check_equivalence(model, recordings, outputs, warmup)
    model = record_quantization_error(model, recordings)
    has_large_transient = np.any(
        np.ptp(unsaturated, axis=0) > _MAX_HEADROOM_MAGNITUDE * steady_state.std(axis=0)
    )
    hint = "pass the warmup used in fitting, or fit" if has_large_transient and not warmup else "fit"
    for problem in _find_export_problems(model):
        warnings.warn(
            f"the import is exact, but {problem}. To fix it, {hint} with a larger ridge", stacklevel=2
        )
    return model


def _parse_sample_inputs(
    sample_inputs: Any, input_count: int, warmup: int
) -> tuple[list[str], list[FloatArray]]:
    """Return the input names, and the recordings as (rows, inputs) arrays."""
    is_list = is_recording_list(sample_inputs) or getattr(sample_inputs, "ndim", 0) == 3
    tables = list(sample_inputs) if is_list else [sample_inputs]
    names = get_column_names(tables[0])
    recordings = [to_matrix(table, "the sample inputs", names) for table in tables]
    if warmup < 0:
        raise InputError(f"warmup must not be negative, but is {warmup}")
    if any(u.shape[1] != input_count or len(u) < warmup + 2 or not np.isfinite(u).all() for u in recordings):
        raise InputError(
            f"each recording in sample_inputs must be finite and have the shape (rows, {input_count}), "
            f"with at least {warmup + 2} rows"
        )
    return names or create_default_names("u", input_count), recordings


def _select_steady_state(recordings: list[FloatArray], warmup: int) -> FloatArray:
    """Concatenate the recordings without their initial transients, which may be longer than `warmup`."""
    return np.vstack([y[max(warmup, min(_MAX_TRANSIENT_ROW_COUNT, len(y) // 5)) :] for y in recordings])


def _build_output_channel(name: str, unsaturated: FloatArray, steady_state: FloatArray) -> Channel:
    """Return a channel that is standardized on `steady_state`, and whose range contains `unsaturated`."""
    nominal = Channel.from_samples(name, steady_state, OUTPUT_HEADROOM)
    minimum, maximum = unsaturated.min() - nominal.offset, unsaturated.max() - nominal.offset
    magnitude = min(
        OUTPUT_HEADROOM * max(abs(minimum), abs(maximum), nominal.scale),
        _MAX_HEADROOM_MAGNITUDE * nominal.scale,
    )
    low, high = min(-magnitude, _TRANSIENT_HEADROOM * minimum), max(magnitude, _TRANSIENT_HEADROOM * maximum)
    return replace(nominal, low=nominal.offset + low, high=nominal.offset + high, whole=False)


def _choose_state_map(weights: ReservoirpyWeights, states: list[FloatArray]) -> AffineMap:
    """Return the map from the model's states, which are within ±1, to the source's.

    Over a bounded range, the identity and ReLU are both a clamped linear unit; ReLU's 0 is the lower clamp.
    """
    zeros = np.zeros(len(weights.leak))
    if weights.activation in ("tanh", "sigmoid"):
        return AffineMap(zeros + 1, zeros)
    # Invert the leak, because the clamp applies to the activation and not to the state.
    activations = [x + np.diff(x, axis=0, prepend=0) * (1 / weights.leak - 1) for x in states]
    peak = np.abs(np.vstack(activations)).max(axis=0)
    magnitude = OUTPUT_HEADROOM * np.maximum(peak, peak.max() / 16 or 1)
    if weights.activation == "relu":
        return AffineMap(magnitude / 2, magnitude / 2)
    return AffineMap(magnitude, zeros)


def _build_model(
    weights: ReservoirpyWeights, inputs: list[Channel], outputs: list[Channel], state_map: AffineMap
) -> Model:
    """Convert `weights` from the source's coordinates to the model's standardized ones."""
    input_arrays, output_arrays = stack_channels(inputs), stack_channels(outputs)
    signal_map = AffineMap(  # over [u, x, y, 1]; the constant's offset of 1 moves its column into the bias
        np.r_[input_arrays.scale, state_map.gain, output_arrays.scale, 1],
        np.r_[input_arrays.offset, state_map.offset, output_arrays.offset, 1],
    )
    u, x, y = slice(len(inputs)), weights.unit_columns, weights.output_columns

    def transform_layer(matrix: FloatArray, written_signals: slice) -> tuple[FloatArray, FloatArray]:
        matrix, bias = signal_map.transform_columns(matrix, np.zeros(len(matrix)))
        return signal_map.select_signals(written_signals).transform_rows(matrix[:, :-1], bias)

    w, bias = transform_layer(weights.unit_weights, x)
    w_out, out_bias = transform_layer(weights.readout_weights, y)
    initial_signals = -signal_map.offset / signal_map.gain  # the source's zero state
    return Model(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        activation="sigmoid" if weights.activation == "sigmoid" else "tanh",
        linear=np.full(len(w), weights.activation in ("identity", "relu")),
        w_in=w[:, u],
        w=w[:, x],
        w_fb=w[:, y],
        bias=bias,
        leak=weights.leak,
        w_out=w_out,
        out_bias=out_bias,
        output_leak=1.0,
        x0=initial_signals[x],
        y0=initial_signals[y].clip(*output_arrays.standard_range),
        # The error against the source. Zero selects the tightest export tolerance, on the sample's ranges.
        held_back_rmse=np.zeros(len(outputs)),
        training={"imported_from": f"reservoirpy {version('reservoirpy')}"},
    )


def _check_equivalence(
    model: Model, recordings: list[FloatArray], source_outputs: list[FloatArray], warmup: int
) -> None:
    pairs = zip(model.simulate(recordings), source_outputs, strict=True)
    errors = np.abs(np.vstack([(actual - expected)[warmup:] for actual, expected in pairs]))
    channels = stack_channels(model.outputs)
    if not np.all(errors <= _IMPORT_TOLERANCE * (channels.high - channels.low)):
        raise InputError(
            f"the import differs from reservoirpy by up to {errors.max():.3g} on sample_inputs; "
            "a chaotic network amplifies rounding errors, so lower its spectral radius or raise its ridge"
        )


def _find_export_problems(model: Model) -> Iterator[str]:
    """Yield the reason for each precision that export will reject."""
    for precision, check_export in (("float", check_single_precision), ("fixed-point", choose_plan)):
        try:
            check_export(model)
        except ExportError as error:
            yield f"a {precision} export will be rejected: {error}"
