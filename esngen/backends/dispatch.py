"""Calls the backends that a `Target` names."""

from collections.abc import Callable, Iterable
from functools import partial
from pkgutil import resolve_name

from esngen.backends.common import Backend
from esngen.backends.machine_code import Kernel
from esngen.backends.registry import Target
from esngen.ir.lowering import lower_plan
from esngen.ir.program import StepProgram
from esngen.model.model import Model
from esngen.quantize.plan import IntegerPlan


def load_backends(names: Iterable[str]) -> list[Backend]:
    """Import and instantiate backends, each named as "module:Class" relative to `esngen.backends`."""
    return [resolve_name(f"esngen.backends.{name}")() for name in names]


def select_kernel(target: Target, program: StepProgram, *, optimize_for_size: bool) -> Kernel | None:
    """Return the kernel of the first backend that accepts `program`, or None to use only portable C."""
    backends = load_backends(target.size_backends if optimize_for_size else target.backends)
    return next(filter(None, (backend.select_instructions(program) for backend in backends)), None)


def get_candidate_formats(target: Target, model: Model) -> list[tuple[str, Callable[[IntegerPlan], bool]]]:
    """Return the formats that may be faster than "narrow" on `target`, fastest first.

    Each is a key of `FORMATS`, with a predicate that tells whether a plan in that format is faster.
    """
    return [
        (format_name, partial(_is_candidate_faster, backend))
        for backend in load_backends(target.backends)
        for format_name in backend.get_candidate_formats(model)
    ]


def _is_candidate_faster(backend: Backend, plan: IntegerPlan) -> bool:
    return backend.is_candidate_faster(lower_plan(plan))
