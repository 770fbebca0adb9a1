"""Renders the C header, and computes the digest that identifies its code."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from esngen.backends.dispatch import select_kernel
from esngen.backends.portable_c.context import StepContext, build_fixed_context, build_float_context
from esngen.backends.portable_c.observer_context import build_observer_context
from esngen.backends.portable_c.online_context import build_online_context
from esngen.backends.portable_c.stages_context import build_stages_context
from esngen.backends.registry import TARGETS
from esngen.ir.lowering import lower_float_network, lower_plan
from esngen.model.channel import Channel
from esngen.model.model import Model
from esngen.model.stages import build_core_network, has_stages
from esngen.online.parameters import OnlineParameters, build_online_parameters
from esngen.quantize.input_check import get_training_ranges, quantize_training_ranges
from esngen.quantize.plan import IntegerPlan
from esngen.render.config import ExportConfig
from esngen.render.environment import render_template
from esngen.render.identity import build_include_guard, compute_model_id
from esngen.render.warmup import determine_warmup


def render_header(model: Model, config: ExportConfig, plan: IntegerPlan | None) -> str:
    """Render NAME.h: in fixed point from `plan`, or in float if that is None."""
    parameters, online = build_parameters_for_export(model, config), None
    if parameters:
        loop_config = TARGETS[config.target].get_loop_config(optimize_for_size=False)
        online = build_online_context(model, parameters, plan.learning if plan else None, loop_config)
    return render_template(
        f"header/{config.precision}.h.jinja",
        prefix=config.name,
        macro_prefix=config.name.upper(),
        file_stem=config.file_stem,
        include_guard=build_include_guard(model, config),
        model_id=compute_model_id(model),
        warmup=determine_warmup(model),
        target=config.target,
        precision=config.precision,
        optimize_for_size=config.optimize == "size",
        model=model,
        inputs=list(map(_describe_channel, model.inputs, get_training_ranges(model).tolist())),
        outputs=[_describe_channel(channel, channel.training_range) for channel in model.outputs],
        quantized_training_ranges=quantize_training_ranges(model, plan.inputs).tolist() if plan else [],
        step=_build_step_context(model, config, plan, parameters),
        stages=build_stages_context(model, plan, is_online=bool(online)) if has_stages(model) else None,
        observer=model.observer and build_observer_context(model, plan),
        online=online,
    )


def build_parameters_for_export(model: Model, config: ExportConfig) -> OnlineParameters | None:
    """Build the online learning parameters in the header's precision; None for inference only."""
    if config.online is None:
        return None
    single_precision = config.precision == "float"
    return build_online_parameters(model, config.online, config.rate, single_precision=single_precision)


def compute_code_digest(header_text: str) -> str:
    """Return the SHA-256 of a header without its comments and whitespace, in hexadecimal."""
    code = re.sub(r"/\*.*?(\*/|\Z)|//[^\n]*|\s", "", header_text, flags=re.DOTALL)
    return hashlib.sha256(code.encode()).hexdigest()


def _build_step_context(
    model: Model, config: ExportConfig, plan: IntegerPlan | None, parameters: OnlineParameters | None
) -> StepContext:
    target, optimize_for_size = TARGETS[config.target], config.optimize == "size"
    loop_config = target.get_loop_config(optimize_for_size)
    if plan:
        fixed_program = lower_plan(plan)
        kernel = select_kernel(target, fixed_program, optimize_for_size=optimize_for_size)
        return build_fixed_context(fixed_program, plan, loop_config, kernel)
    float_program = lower_float_network(build_core_network(model, single_precision=True), parameters)
    kernel = select_kernel(target, float_program, optimize_for_size=optimize_for_size)
    return build_float_context(float_program, loop_config, kernel)


def _describe_channel(channel: Channel, training_range: Sequence[float] | None) -> dict[str, Any]:
    saturation_range = (channel.low, channel.high)
    # Four digits of the span are shown, however large the offset.
    magnitude_ratio = max(map(abs, saturation_range)) / (channel.high - channel.low)
    digit_count = max(7, 5 + int(math.log10(magnitude_ratio)))
    training_text, saturation_text = (
        " to ".join(f"{bound:.{digit_count}g}" for bound in bounds)
        for bounds in (training_range or saturation_range, saturation_range)
    )
    return {
        "name": _quote_for_comment(channel.name),
        "unit": channel.unit and _quote_for_comment(channel.unit),
        "training_range": training_range,
        "training_text": training_text,
        "saturation_text": saturation_text,
    }


def _quote_for_comment(text: str) -> str:
    """Escape `text` to ASCII, so that it cannot close the comment, open another or form a trigraph."""
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", lambda m: f"\\u{ord(m[0]):04x}", json.dumps(text))
