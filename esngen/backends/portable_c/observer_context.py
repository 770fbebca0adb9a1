"""The plain data from which portable/observer.c.jinja prints the observer."""

from dataclasses import dataclass

import numpy as np

from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import ExportError
from esngen.ir.state_layout import Number, StateField
from esngen.model.model import Model
from esngen.model.observer import FIRST_MEASUREMENT_AGE, LONG_GAP_AGE, MAX_AGES
from esngen.model.observer_reference import to_observer_arrays
from esngen.model.stages import build_core_network
from esngen.quantize.affine import INTERFACE_BITS, NO_TARGET
from esngen.quantize.plan import DISTURBANCE_BITS, IntegerPlan


@dataclass(frozen=True)
class ObserverContext:
    """Templates read it as `observer`. A column is one corrected value: the units, then `output_fields`."""

    gains: ConstantTable  # (schedule index, output, column), in row-major order
    column_tables: list[ConstantTable]  # the shift and the maximum in fixed point, and the limits in float
    column_count: int
    output_fields: list[StateField]  # the corrected arrays that have one value for each output
    disturbance_shifts: list[int]
    output_ranges: list[list[float]]  # (low, high) in the data's units; empty in fixed point
    fields: list[StateField]  # in the state struct, they follow those of the stages
    max_ages: tuple[int, ...] = (*MAX_AGES, LONG_GAP_AGE)  # of every schedule index but the last
    first_measurement_age: int = FIRST_MEASUREMENT_AGE
    disturbance_extra_bits: int = DISTURBANCE_BITS - INTERFACE_BITS
    no_target: int = NO_TARGET


def build_observer_context(model: Model, plan: IntegerPlan | None) -> ObserverContext:
    """Build the context of `model`'s observer: in fixed point from `plan`, or in float without one."""
    assert model.observer is not None
    unit_count, output_count = model.units, len(model.outputs)
    gains: IntArray | FloatArray
    zeros: list[Number]
    if plan and plan.observer:
        gains, has_output_state, output_ranges = plan.observer.gains, plan.has_output_state, []
        columns = {"shift": plan.observer.shift, "maximum": (1 << (plan.corrected_bits - 1)) - 1}
        state_type = "int16_t" if plan.number_format.state_bits <= 16 else "int32_t"
        output_type, disturbance_type, zeros = "int16_t", "int32_t", [0] * output_count
    else:
        network = build_core_network(model, single_precision=True)
        arrays = to_observer_arrays(model, network)
        if not np.isfinite(arrays.gains).all():
            raise ExportError("the observer's gains overflow a 32-bit float; use --precision fixed")
        gains, has_output_state = arrays.gains, network.has_output_state
        columns = {"low": arrays.low, "high": arrays.high}
        output_ranges = np.transpose([arrays.low, arrays.high])[
            -3 * output_count : -2 * output_count
        ].tolist()
        state_type = output_type = disturbance_type = "float"
        zeros = [0.0] * output_count
    disturbances = [
        StateField("disturbance", disturbance_type, zeros, "added to the outputs"),
        StateField("constant_disturbance", disturbance_type, zeros, "the disturbance's final value"),
    ]
    stored_outputs = [StateField("y", state_type, zeros, "")] * has_output_state
    kept = np.r_[: unit_count + output_count * has_output_state, -3 * output_count : 0]
    ages = StateField("ages", "int8_t", [-1] * output_count, "steps since each output was measured")
    return ObserverContext(
        gains=build_constant_table("observer_gain", gains[..., kept]),
        column_tables=[
            build_constant_table(f"observer_{name}", each[kept]) for name, each in columns.items()
        ],
        column_count=len(kept),
        output_fields=[*stored_outputs, StateField("held_outputs", output_type, zeros, ""), *disturbances],
        disturbance_shifts=((plan and plan.observer) or model.observer).disturbance_shift.tolist(),
        output_ranges=output_ranges,
        fields=[*disturbances, ages],
    )
