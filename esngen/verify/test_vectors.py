"""Deterministic inputs that exercise a header's limits."""

import numpy as np

from esngen.common.arrays import BoolArray, FloatArray, IntArray
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.model.observer import LONG_GAP_AGE, MAX_AGES
from esngen.quantize.affine import FULL_SCALE, NO_TARGET
from esngen.quantize.plan import IntegerPlan

_MULTIPLICATIONS_PER_CASE = 2e6  # keeps large networks fast on an emulator
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 100, 1000
_MIN_STEP_COUNT = 12  # of a network that advances once in D rows
_OUTLIERS = (-np.inf, -1e6, -3.0, -1.001, np.nan, 0.0, 1.001, 3.0, 1e6, np.inf)  # the input range is [-1, 1]


def generate_stress_inputs(model: Model) -> dict[str, FloatArray]:
    """Return inputs of shape (rows, inputs) by case name: full scale, steps, noise and out of range."""
    rng, shape = np.random.default_rng(1), _get_case_shape(model)
    row_count = shape[0]
    step_length = max(25, 2 * model.front_end.decimation_factor)
    steps = rng.uniform(-1, 1, shape)[np.arange(row_count) // step_length]
    outliers = rng.choice(_OUTLIERS, shape)
    normalized_cases = {
        "full scale": np.where(rng.random((row_count, 1)) < 0.2, rng.choice([-1, 1], shape), np.sign(steps)),
        "steps": steps,
        "noise": rng.uniform(-1, 1, shape) * np.geomspace(1, 1e-3, row_count)[:, None] ** 0.5,
        "out of range": np.where(rng.random(shape) < 0.5, outliers, steps),
    }
    channels = stack_channels(model.inputs)
    midpoint, amplitude = (channels.low + channels.high) / 2, (channels.high - channels.low) / 2
    return {name: midpoint + amplitude * values for name, values in normalized_cases.items()}


def generate_raw_integers(model: Model) -> IntArray:
    """Return int16 inputs (rows, inputs) for `step_q`, half of which are the type's minimum or maximum."""
    values = np.random.default_rng(2).integers(-2 * FULL_SCALE, 2 * FULL_SCALE, _get_case_shape(model))
    if (factor := model.front_end.decimation_factor) > 1:  # the extremes of the front end's sums
        values[: 2 * factor], values[2 * factor : 4 * factor] = -FULL_SCALE, FULL_SCALE
    return values.clip(-FULL_SCALE, FULL_SCALE - 1)


def generate_boundary_rows(boundaries: FloatArray | IntArray, dtype: type) -> FloatArray:
    """Return rows of `dtype` values at and next to `boundaries`, (inputs, count), alone and combined."""
    values: FloatArray = boundaries.T.astype(dtype)
    if dtype is np.float32:
        rows = np.vstack([values, *(np.nextafter(values, np.float32(end)) for end in (-np.inf, np.inf))])
    else:
        rows = np.vstack([values, values - 1, values + 1])  # wraps around at the limits of the type
    return np.vstack([rows, np.random.default_rng(5).permuted(np.tile(rows, (4, 1)), axis=0)])


def generate_adc_counts(model: Model, plan: IntegerPlan) -> IntArray:
    """Return int32 inputs (rows, inputs) for `quantize_int`, inside and outside each input's range."""
    low, high = np.transpose([scale.integer_input_range or (0, 0) for scale in plan.inputs])
    near_range = np.random.default_rng(3).integers(low - 2, high + 3, _get_case_shape(model))
    int32_edge_cases = (np.full_like(low, value) for value in (-(2**31), 0, 2**31 - 1))
    return np.vstack([low, high, *int32_edge_cases, near_range])


def generate_drifting_plant(model: Model, update_count: int) -> tuple[FloatArray, FloatArray]:
    """Return inputs (rows, inputs) and targets (rows, outputs) for online learning.

    The targets are the model's outputs with steady periods, steps in gain and outliers. One in eight is NaN,
    which leaves each output at least `update_count` targets.
    """
    rng, row_count = np.random.default_rng(4), update_count * 8 // 7 + 8
    channels = stack_channels(model.inputs)
    noise = rng.standard_normal((row_count, len(model.inputs)))
    inputs = channels.offset.clip(channels.low, channels.high) + (channels.high - channels.low) / 8 * noise
    outputs = model.simulate(inputs)
    drift = np.repeat(rng.choice([0, 0, 0.02, -0.5, 1], row_count // 200 + 1), 200)[:row_count, None]
    targets = outputs + drift * (outputs - outputs.mean(axis=0) + outputs.std(axis=0))
    targets[rng.random(targets.shape) < 0.002] = 1e9
    targets[(np.arange(row_count)[:, None] + np.arange(len(model.outputs))) % 8 == 5] = np.nan
    return inputs, targets


def generate_measurements(model: Model, row_count: int) -> tuple[FloatArray, FloatArray]:
    """Return a drifting plant's inputs, and its outputs measured at every kind of interval, otherwise NaN."""
    inputs, targets = (values[:row_count] for values in generate_drifting_plant(model, row_count))
    outputs = stack_channels(model.outputs)
    targets = np.where(np.isnan(targets), outputs.offset, targets) + 0.1 * outputs.scale
    targets[-row_count // 8 :: 7], targets[-row_count // 8 + 3 :: 7] = np.inf, -np.inf
    return inputs, np.where(_build_measurement_mask(targets.shape), targets, np.nan)


def generate_raw_measurements(model: Model, row_count: int) -> IntArray:
    """Return int16 measurements (rows, outputs) for `correct_state_q`, of every magnitude, or NO_TARGET."""
    rng, shape = np.random.default_rng(6), (row_count, len(model.outputs))
    values = rng.integers(-2 * FULL_SCALE, 2 * FULL_SCALE, shape) >> rng.integers(0, 8, shape)
    return np.where(_build_measurement_mask(shape), values.clip(1 - FULL_SCALE, FULL_SCALE - 1), NO_TARGET)


def _build_measurement_mask(shape: tuple[int, ...]) -> BoolArray:
    """Each output's intervals include both limits of every schedule index. Odd outputs lag by one row."""
    intervals = [1, *(age + step for age in MAX_AGES for step in (0, 1)), LONG_GAP_AGE + 2, *[1] * 50]
    rows = np.cumsum(intervals) - 1
    return np.isin((np.arange(shape[0])[:, None] - np.arange(shape[1]) % 2) % (rows[-1] + 1), rows)


def _get_case_shape(model: Model) -> tuple[int, int]:
    row_count = np.clip(_MULTIPLICATIONS_PER_CASE / model.unit_weights.size, _MIN_ROW_COUNT, _MAX_ROW_COUNT)
    return max(int(row_count), _MIN_STEP_COUNT * model.front_end.decimation_factor), len(model.inputs)
