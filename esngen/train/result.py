"""What every trainer receives from the pipeline, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from esngen.common.arrays import FloatArray
from esngen.model.model import Model


class QuantizationEvaluator(Protocol):
    """The trainers' only access to the quantizer. Each recording is (rows, inputs), in the data's units."""

    def predict_fixed(self, model: Model, recordings: Sequence[FloatArray]) -> list[FloatArray] | None:
        """Return the fixed-point header's outputs, or None if no format is within tolerance."""

    def requires_wide_format(self, model: Model, recordings: Sequence[FloatArray]) -> bool:
        """Return whether 16-bit weights and 32-bit sums are too coarse for `model`."""


@dataclass(frozen=True)
class TrainingResult:
    """A trained model and its validation results."""

    model: Model
    interrupted: bool  # if True, `model` is the best one found before a KeyboardInterrupt
    warnings: list[str]
    # By model variant: "mean" ("commonest" for a classifier), "linear", "plain", "refined" and "fixed".
    # Each is the validation RMSE per output in the data's units, or an accuracy; None if not evaluated.
    validation_metrics: dict[str, Any]
    # The variants that were not exported, so that they can be scored on the user's validation log.
    variant_models: dict[str, Model] = field(default_factory=dict)
    selection_error: float | None = None  # the standardized RMSE on the rows that may choose among models
    hints: list[str] = field(default_factory=list)  # advice that is not a warning, such as to use more units
