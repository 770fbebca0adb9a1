"""The plain data from which portable/stages.c.jinja prints the front end and the initial state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from esngen.backends.portable_c.context import FloatInput, build_float_input
from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.ir import operations as ops
from esngen.ir.state_layout import StateField
from esngen.model.front_end import Products
from esngen.model.model import Model
from esngen.model.stages import build_input_scaling
from esngen.quantize.plan import IntegerPlan, QuantizedProduct


@dataclass(frozen=True)
class InitialStateContext:
    """Unit i starts at its bias plus its weights times the first inputs."""

    accumulator_type: str
    weights: ConstantTable  # (N, K), in row-major order
    row_tables: list[ConstantTable]  # (N,) each: the bias and, in fixed point, the shift and the maximum


@dataclass(frozen=True)
class StagesContext:
    """Templates read it as `stages`."""

    decimation_factor: int
    decimation_shift: int
    feature_count: int
    products: Sequence[QuantizedProduct] | Products  # in fixed point and in float
    inputs: list[FloatInput]  # empty in fixed point
    initial_state: InitialStateContext | None
    holds_outputs: bool
    fields: list[StateField]  # follow the core's in the state struct, and are restored with them


def build_stages_context(model: Model, plan: IntegerPlan | None, *, is_online: bool) -> StagesContext:
    """Build the context of a model that has stages: in fixed point from `plan`, or in float without one."""
    factor = model.front_end.decimation_factor
    holds_outputs = factor > 1 or model.observer is not None
    return StagesContext(
        decimation_factor=factor,
        decimation_shift=factor.bit_length() - 1,
        feature_count=len(model.network_inputs),
        products=plan.stages.products if plan and plan.stages else model.front_end.products,
        inputs=[] if plan else _build_float_inputs(model),
        initial_state=_build_fixed_initial_state(plan) if plan else _build_float_initial_state(model),
        holds_outputs=holds_outputs,
        fields=_build_fields(model, is_fixed=bool(plan), is_online=is_online, holds_outputs=holds_outputs),
    )


def _build_float_inputs(model: Model) -> list[FloatInput]:
    return [
        build_float_input(ops.Clamp(low, high, nan_replacement=offset), ops.Standardize(offset, gain))
        for low, high, offset, gain in build_input_scaling(model, np.dtype(np.float32)).T.tolist()
    ]


def _build_float_initial_state(model: Model) -> InitialStateContext | None:
    if model.x0_gain is None:
        return None
    weights = build_constant_table("initial_weight", model.x0_gain)
    return InitialStateContext("float", weights, [build_constant_table("initial_bias", model.x0)])


def _build_fixed_initial_state(plan: IntegerPlan) -> InitialStateContext | None:
    if not (layer := plan.stages and plan.stages.initial_state):
        return None
    columns = {"bias": layer.bias, "shift": layer.shift, "maximum": (1 << (plan.unit_bits - 1)) - 1}
    return InitialStateContext(
        f"int{layer.widths.accumulator_bits}_t",
        build_constant_table("initial_weight", layer.weights),
        [build_constant_table(f"initial_{name}", values) for name, values in columns.items()],
    )


def _build_fields(model: Model, *, is_fixed: bool, is_online: bool, holds_outputs: bool) -> list[StateField]:
    factor = model.front_end.decimation_factor
    signal_type, sum_type, zero = ("int16_t", "int32_t", 0) if is_fixed else ("float", "float", 0.0)
    sums = [factor // 2 if is_fixed else zero] * len(model.network_inputs)  # D / 2 rounds the means
    outputs, is_decimated = [zero] * len(model.outputs), factor > 1
    table = [
        (is_decimated, StateField("feature_sums", sum_type, sums, "since the network last advanced")),
        (holds_outputs, StateField("held_outputs", signal_type, outputs, "the network's last outputs")),
        (is_decimated, StateField("countdown", "uint16_t", [factor], "calls until it advances again")),
        (
            is_decimated or model.x0_gain is not None,
            StateField("has_started", "uint8_t", [0], "0 before the first step"),
        ),
        (is_online, StateField("has_invalid_input", "uint8_t", [0], "since the network last advanced")),
        (is_online and is_decimated, StateField("can_learn", "uint8_t", [0], "once after each advance")),
    ]
    return [field for is_used, field in table if is_used]
