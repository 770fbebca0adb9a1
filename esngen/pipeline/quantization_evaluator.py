"""Gives the trainers access to the quantizer, which they must not import."""

from collections.abc import Sequence

from esngen.common.arrays import FloatArray
from esngen.common.errors import ExportError
from esngen.model.model import Model
from esngen.quantize.format_selection import choose_plan, record_quantization_error, requires_wide_format
from esngen.quantize.integer_reference import run_plan


class PlanEvaluator:
    """Implements `QuantizationEvaluator` with the plan that export would choose."""

    def predict_fixed(self, model: Model, recordings: Sequence[FloatArray]) -> list[FloatArray] | None:
        try:
            plan = choose_plan(record_quantization_error(model, recordings)).plan
        except ExportError:
            return None
        return [run_plan(plan, inputs) for inputs in recordings]

    def requires_wide_format(self, model: Model, recordings: Sequence[FloatArray]) -> bool:
        return requires_wide_format(model, recordings)
