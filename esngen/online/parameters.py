"""The constants of online learning for one model.

Each output learns weight deltas on the features φ = [v, x', 1, r], and adds their dot product to its trained
readout r. The delta on r itself changes the gain. Deltas and errors are in units of the output's full scale
(half its range), and each delta saturates at ±1. Here v, and its count K, include the front end's products.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.online.config import DEFAULT_RATES, LearningRule
from esngen.online.guard import GuardConfig, build_guard_config

EPSILON = 0.002  # Steil's ε
MAX_FEATURE_MAGNITUDE = 8  # an input with a wider range is scaled down to this in φ, and r saturates here
MAX_STEP = 1 / 8  # of one BPDC update, per unit of φ
INITIAL_COVARIANCE = 16.0  # the RLS covariance starts at this times the identity, and never exceeds it
MAX_RLS_UNIT_COUNT = 200  # the covariance then takes 80 KB of RAM
_MIN_OUTPUT_LEAK = 1e-20  # the rule divides by it, and the quotient must fit float32

# The dual-rate schedule. An output is in steady state while its mean absolute error is at most the drift
# threshold. It then learns slowly and clips outliers.
DRIFT_THRESHOLD_RATIO = 2.0  # the threshold, in validation RMSEs
STEADY_STATE_RATE_SHIFT = 4  # in steady state, the rate is divided by 2^4
MEAN_ERROR_SHIFT = 8  # the mean error has a time constant of 2^8 targets, so that one outlier is not drift
OUTLIER_RATIO = 4  # errors are clipped at this multiple of the threshold
_MIN_DRIFT_THRESHOLD = 2.0**-13  # four steps of a Q15 output
_MAX_DRIFT_THRESHOLD = 0.99 / OUTLIER_RATIO  # keeps the clipping limit below full scale


class OnlineParameters(NamedTuple):
    """One learning rule's constants, for K inputs and L outputs. All arrays have one float type."""

    is_rls: bool
    has_gain: bool  # whether the delta on r affects the output
    learns_gain: bool
    rate: FloatArray  # (1,) an array, so that it has the same float type
    feature_offset: FloatArray  # (K,) an input's feature is (v - feature_offset) feature_scale
    feature_scale: FloatArray  # (K,)
    full_scale: FloatArray  # (L,) standardized
    target_offset: FloatArray  # (L,) in full scales, a target t is (t - target_offset) target_gain
    target_gain: FloatArray  # (L,)
    y_offset: FloatArray  # (L,) in full scales, an output y is (y - y_offset) y_gain
    y_gain: FloatArray  # (L,)
    gamma: FloatArray  # (L, L + 1) row o computes γ / d from [e⁻, e[o]]
    drift_threshold: FloatArray  # (L,) in full scales; empty if the rate is constant
    guard: GuardConfig


def count_weight_deltas(model: Model) -> int:
    """Return the number of weight deltas per output."""
    return len(model.network_inputs) + model.units + 2


def build_online_parameters(
    model: Model,
    rule: LearningRule,
    rate: float | None = None,
    *,
    single_precision: bool = False,
    guard: GuardConfig | None = None,
) -> OnlineParameters:
    """Return the constants of `rule`, or raise InputError if `model` cannot learn online.

    With a `rate`, or for a model without a validation RMSE, the rate is constant and no gain is learned.
    `single_precision` rounds the constants to float32, as in the float header. `guard` replaces the default
    guard with that of a stored header.
    """
    _check_model_supported(model, rule)
    to_array = partial(np.array, dtype=np.float32 if single_precision else np.float64, order="C")
    outputs, output_count, d = stack_channels(model.outputs), len(model.outputs), model.output_leak
    v_low, v_high = stack_channels(model.network_inputs).standard_range
    feature_offset = np.where((v_low <= 0) & (v_high >= 0), 0, (v_low + v_high) / 2)
    max_magnitude = np.maximum(v_high - feature_offset, feature_offset - v_low)
    y_low, y_high = outputs.standard_range
    full_scale = (y_high - y_low) / 2
    half_range = full_scale * outputs.scale
    # Steil's equation 3: γ = ((1 - d) I + d Wyy) e⁻ - e.
    w_yy = model.w_out[:, -output_count:]
    jacobian = (1 - d) * np.eye(output_count) + d * w_yy * full_scale / full_scale[:, None]
    drift_threshold = np.empty(0)
    if rate is None and model.held_back_rmse is not None:
        drift_threshold = DRIFT_THRESHOLD_RATIO * model.held_back_rmse / half_range
    # A gain inside an output's own feedback loop could make that loop unstable.
    has_gain = model.held_back_rmse is not None and not model.has_output_recurrence
    return OnlineParameters(
        is_rls=rule == "rls",
        has_gain=has_gain,
        learns_gain=has_gain and rate is None and rule == "bpdc",
        rate=to_array([DEFAULT_RATES[rule] if rate is None else rate]),
        feature_offset=to_array(feature_offset),
        feature_scale=to_array(np.minimum(1, MAX_FEATURE_MAGNITUDE / max_magnitude)),
        full_scale=to_array(full_scale),
        target_offset=to_array((outputs.low + outputs.high) / 2),
        target_gain=to_array(1 / half_range),
        y_offset=to_array((y_low + y_high) / 2),
        y_gain=to_array(1 / full_scale),
        gamma=to_array(np.hstack([jacobian, -np.ones((output_count, 1))]) / d),
        drift_threshold=to_array(drift_threshold.clip(_MIN_DRIFT_THRESHOLD, _MAX_DRIFT_THRESHOLD)),
        guard=guard or build_guard_config(model),
    )


def check_learning_is_stable(model: Model, rate: float | None) -> None:
    """Raise InputError if the learned weights would be inside a feedback loop, which they can destabilize.

    A `rate` for a model that esngen did not train requests the published rule, which has feedback.
    """
    if model.has_unit_feedback and (rate is None or model.held_back_rmse is not None):
        raise InputError(
            "this model feeds its outputs back to its units, so online learning can make it unstable; "
            "train it without --feedback, or omit --online"
        )


def _check_model_supported(model: Model, rule: LearningRule) -> None:
    if model.observer is not None:
        raise InputError(
            "a model with an observer cannot learn online, because both would correct the same error; "
            "omit --online, or train without --observer"
        )
    if model.task == "classification":
        raise InputError("a classifier cannot learn online; omit --online")
    if model.horizon > 1:
        raise InputError(
            f"a forecaster with a horizon of {model.horizon} rows cannot learn online, since its targets are "
            "delayed; omit --online, or forecast 1 row"
        )
    if model.output_leak < _MIN_OUTPUT_LEAK:
        raise InputError(
            f"online learning needs an output leak of at least {_MIN_OUTPUT_LEAK:g}, not "
            f"{model.output_leak:g}; train with a larger --output-leak, or omit --online"
        )
    if rule == "rls" and model.units > MAX_RLS_UNIT_COUNT:
        raise InputError(
            f"rls takes at most {MAX_RLS_UNIT_COUNT} units, not {model.units}; use --online bpdc"
        )
