"""The cost of a step on each core whose compiler is installed."""

from esngen.backends.registry import TARGETS
from esngen.common.errors import EsngenError
from esngen.model.model import Model
from esngen.pipeline.export import build_export_config
from esngen.pipeline.measurement import get_step_function, measure_model
from esngen.pipeline.table import Cell, Table
from esngen.toolchain.compilers import find_cross_compiler

_HEADERS = ["core", "function", "format", "flash", "RAM", "stack", "mean cycles", "max cycles", "cycles are"]


def tabulate_resources(model: Model) -> tuple[Table, list[str]]:
    """Return a row for each target's default export, and an error message for each target without one."""
    rows, error_messages = [], []
    for name, target in TARGETS.items():
        if not target.is_generic:
            try:
                rows.append(_measure_target(model, name))
            except EsngenError as error:
                error_messages.append(f"{target.toolchain.core}: {error}")
    return Table(_HEADERS, rows, label_column_count=3), error_messages


def _measure_target(model: Model, target_name: str) -> list[Cell]:
    toolchain, config = TARGETS[target_name].toolchain, build_export_config("model", target_name, None)
    find_cross_compiler(toolchain)  # fails before the slow export
    profile, manifest = measure_model(model, config)
    return [
        toolchain.core,
        get_step_function(config),
        manifest.format_name or "float",
        profile.flash_bytes,
        profile.ram_bytes,
        profile.stack_bytes,
        round(profile.cycles.mean),
        profile.cycles.maximum,
        "estimated" if toolchain.cycle_model else "counted",
    ]
