"""The self-test header: stored test vectors with which a device checks itself against the reference."""

import numpy as np

from esngen.backends.portable_c.tables import ConstantTable
from esngen.common.arrays import FloatArray
from esngen.common.overwrite import add_checksum
from esngen.online.replay import replay
from esngen.quantize.affine import dequantize_values, quantize_targets, quantize_values
from esngen.quantize.format_selection import run_single_precision
from esngen.quantize.integer_reference import run_integers
from esngen.quantize.online_reference import learn_integers
from esngen.quantize.plan import IntegerPlan
from esngen.render.environment import render_template
from esngen.render.identity import build_include_guard
from esngen.render.manifest import Manifest

SELFTEST_SIGNATURE = "A self-test, made by esngen"  # must not change: it identifies earlier exports

_SAMPLE_COUNT = 32
_FULL_SCALE_SAMPLE_COUNT = 8
# The float tolerance allows for fused multiply-adds, which round differently from the reference.
_TOLERANCE_PER_RANGE, _TOLERANCE_PER_ROUNDING_ERROR = 1e-5, 16


def render_selftest(manifest: Manifest) -> str:
    """Render NAME_selftest.h for the header that `manifest` describes."""
    model, plan, config = manifest.model, manifest.plan, manifest.config
    rng = np.random.default_rng(0)
    low, high = np.transpose([(channel.low, channel.high) for channel in model.inputs])
    normalized_inputs = rng.uniform(-0.25, 0.25, (_SAMPLE_COUNT, len(low)))
    if plan:  # in float, the response to full-scale inputs may be sensitive to rounding
        normalized_inputs[-_FULL_SCALE_SAMPLE_COUNT:] = np.sign(normalized_inputs[-_FULL_SCALE_SAMPLE_COUNT:])
    inputs = (low + high) / 2 + (high - low) / 2 * normalized_inputs
    # Each sample after the first is repeated until the network advances, at the rows that are stored.
    factor = model.front_end.decimation_factor
    inputs = np.repeat(inputs, factor, axis=0)[factor - 1 :]
    predictions = model.simulate(inputs)
    targets = predictions + predictions.std(axis=0) * rng.uniform(0, 1, predictions.shape)
    vectors = (
        _build_fixed_vectors(plan, inputs, targets)
        if plan
        else _build_float_vectors(manifest, inputs, targets)
    )
    vectors |= {name: vectors[name][::factor] for name in ("input", "output", "target")}
    text = render_template(
        "header/selftest.h.jinja",
        prefix=config.name,
        macro_prefix=config.name.upper(),
        file_stem=config.file_stem,
        include_guard=build_include_guard(model, config),
        selftest_signature=SELFTEST_SIGNATURE,
        sample_count=_SAMPLE_COUNT,
        decimation_factor=factor,
        is_fixed_point=bool(plan),
        is_online=bool(config.online),
        tables=[
            ConstantTable(
                f"selftest_{name}", "float" if array.dtype.kind == "f" else "int16_t", array.ravel().tolist()
            )
            for name, array in vectors.items()
            if name != "target" or config.online
        ],
    )
    return add_checksum(text)


def _build_fixed_vectors(plan: IntegerPlan, inputs: FloatArray, targets: FloatArray) -> dict[str, np.ndarray]:
    # Inputs on the quantization grid are far from the rounding boundaries, where compilers could differ.
    inputs = dequantize_values(plan.inputs, quantize_values(plan.inputs, inputs))
    q_inputs, q_targets = quantize_values(plan.inputs, inputs), quantize_targets(plan.outputs, targets)
    q_outputs = (
        learn_integers(plan, [q_inputs], [q_targets])[0][0] if plan.learning else run_integers(plan, q_inputs)
    )
    return {"input": inputs, "output": q_outputs, "target": q_targets}


def _build_float_vectors(
    manifest: Manifest, inputs: FloatArray, targets: FloatArray
) -> dict[str, np.ndarray]:
    model, rule, rate = manifest.model, manifest.config.online, manifest.config.rate
    if rule:
        outputs32, outputs64 = (
            replay(model, [inputs], [targets], rule, rate, single_precision=single_precision)[0][0]
            for single_precision in (True, False)
        )
    else:
        outputs32, outputs64 = run_single_precision(model, inputs), model.simulate(inputs)
    ranges = np.array([channel.high - channel.low for channel in model.outputs])
    rounding_error = np.abs(outputs32 - outputs64).max(axis=0)
    tolerance = _TOLERANCE_PER_RANGE * ranges + _TOLERANCE_PER_ROUNDING_ERROR * rounding_error
    return {"input": inputs, "output": outputs32, "target": targets, "tolerance": tolerance}
