"""Cycle and flash limits for one core, and a model's usage of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, Self

from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError
from esngen.model.model import Model
from esngen.model.training_metadata import BudgetMetadata, TradeOffPoint
from esngen.pipeline.export import build_export_config
from esngen.pipeline.measurement import get_step_function, measure_model
from esngen.quantize.plan import WIDE_WIDTHS, IntegerPlan
from esngen.render.config import ExportConfig, OptimizationGoal, Precision


class ResourceUsage(NamedTuple):
    cycles: int  # the maximum observed for one step
    flash_bytes: int
    plan: IntegerPlan | None  # None for a float export

    @property
    def uses_wide_format(self) -> bool:
        """Whether the readout needs more than 16 bits, which costs several times as many cycles."""
        return self.plan is not None and self.plan.readout.widths == WIDE_WIDTHS

    def to_trade_off_point(self, model: Model, *, is_chosen: bool) -> TradeOffPoint:
        return {
            "units": model.units,
            "weights": model.weight_count,
            "cycles": self.cycles,
            "flash": self.flash_bytes,
            "chosen": is_chosen,
        }


@dataclass(frozen=True)
class ResourceBudget:
    """Limits on a model's exported step function.

    Attributes:
        export_config: The export that must meet the limits.
        max_cycles: The limit on cycles per step, or None.
        max_flash_bytes: The limit on flash, or None.
        allows_more_units: Whether the search may exceed the configured unit count.
        finalize_model: The head's post-processing. It is applied before measuring, as it may add cycles.
    """

    export_config: ExportConfig
    max_cycles: int | None
    max_flash_bytes: int | None
    allows_more_units: bool
    finalize_model: Callable[[Model], Model] = lambda model: model

    @classmethod
    def from_options(
        cls,
        target: str | None,
        precision: Precision | None,
        optimize: OptimizationGoal | None,
        max_cycles: int | None,
        max_flash: int | None,
        *,
        allows_more_units: bool,
    ) -> Self | None:
        """Validate the user's options, and return None if they set no limit."""
        if max_cycles is None and max_flash is None:
            if target or precision or optimize:
                raise InputError(
                    "target, precision and optimize describe a training budget; give max-cycles or max-flash"
                )
            return None
        if target is None or (str(target) in TARGETS and TARGETS[target].is_generic):
            raise InputError("a budget needs the core as its target, such as cortex-m0")
        limits = _validate_limit("max-cycles", max_cycles), _validate_limit("max-flash", max_flash)
        export_config = build_export_config("model", str(target), precision, optimize=optimize or "speed")
        return cls(export_config, *limits, allows_more_units)

    def measure_usage(self, model: Model) -> ResourceUsage:
        """Export `model`, and profile its step function on an emulator."""
        profile, manifest = measure_model(self.finalize_model(model), self.export_config)
        return ResourceUsage(profile.cycles.maximum, profile.flash_bytes, manifest.plan)

    def compute_utilization(self, usage: ResourceUsage) -> float:
        """Return the fraction used of the tighter limit. It is at most 1 if the budget is met."""
        return max(
            usage.cycles / (self.max_cycles or math.inf),
            usage.flash_bytes / (self.max_flash_bytes or math.inf),
        )

    def to_metadata(self, trade_off: list[TradeOffPoint]) -> BudgetMetadata:
        return {
            "target": self.export_config.target,
            "precision": self.export_config.precision,
            "optimize": self.export_config.optimize,
            "function": get_step_function(self.export_config),
            "max_cycles": self.max_cycles,
            "max_flash": self.max_flash_bytes,
            "trade_off": trade_off,
        }

    def create_infeasible_error(self, min_usage: ResourceUsage) -> InputError:
        """Return the error for a budget that even the smallest model, with `min_usage`, exceeds."""
        config = self.export_config
        limits = ((self.max_cycles, "cycles"), (self.max_flash_bytes, "bytes of flash"))
        description = " and ".join(f"{limit:,} {unit}" for limit, unit in limits if limit)
        return InputError(
            f"no model fits {description} on {config.target} in {config.precision} precision: the smallest "
            f"takes {min_usage.cycles:,} cycles and {min_usage.flash_bytes:,} bytes; raise the budget"
            + (", or try --precision fixed" if config.precision == "float" else "")
        )


def _validate_limit(name: str, value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)
