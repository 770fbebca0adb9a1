"""User-facing training options. The CLI imports this module at start-up, so its imports must stay light."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE, MAX_UNIT_COUNT
from esngen.model.activations import Activation

OptimizerName = Literal["lm", "rtrl", "rtrl-batch", "ekf", "bptt", "none"]
Method = Literal[
    "esn", "esn-rtrl", "esn-rtrl-batch", "random-rtrl",
    "bpdc", "bpdc-all", "aprl", "aprl-all", "aprl-batch", "aprl-batch-all",
]  # fmt: skip
Effort = Literal["low", "normal", "high"]

MAX_REFINED_UNIT_COUNT = 40  # RTRL costs O(units⁴) per row
MAX_REFINED_WEIGHT_COUNT = 3000  # Levenberg-Marquardt and the EKF store a square matrix of this order


@dataclass(frozen=True)
class TrainingConfig:
    """Training options. The trainer chooses a value for each option that is None.

    Attributes:
        units: Number of recurrent units.
        washout: Rows at the start of each recording that are simulated but excluded from the loss.
        refine: Optimizer that fine-tunes the network; "none" keeps the ESN baseline.
        activation: Activation function of the nonlinear units.
        feedback: Whether the previous outputs feed back into the network.
        output_leak: Leak rate d of the outputs, in (0, 1]. It is not trained.
        effort: Scale of the compute budget.
        seed: Seed of every random draw.
        jobs: Number of parallel workers. It does not affect the model.
        method: A published network and learning rule to use instead of the default trainer.
        epochs: Epoch count of `method`.
        rate: Learning rate of `method`.
        input_ranges: The (low, high) that an input can reach, by name and in the data's units. It replaces
            the range that training would derive from the data.
    """

    units: int = 10
    washout: int | None = None
    refine: OptimizerName = "lm"
    activation: Activation | None = None
    feedback: bool | None = None
    output_leak: float = 1.0
    effort: Effort = "normal"
    seed: int = 0
    jobs: int | None = None
    method: Method | None = None
    epochs: int | None = None
    rate: float | None = None
    input_ranges: Mapping[str, tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        self._validate_integer("units", minimum=1)
        self._validate_integer("seed", minimum=0)
        if self.washout is not None:
            self._validate_integer("washout", minimum=0)
        if self.jobs is not None:
            self._validate_integer("jobs", minimum=1)
        self._validate_choice("refine", get_args(OptimizerName))
        if self.epochs is not None:
            self._validate_integer("epochs", minimum=1)
        if self.method is not None:
            self._validate_choice("method", get_args(Method))
        elif self.epochs is not None or self.rate is not None:
            raise InputError(
                "epochs and rate apply only to the papers' methods; give a method, or use effort"
            )
        self._validate_choice("effort", get_args(Effort))
        if self.activation is not None:
            self._validate_choice("activation", get_args(Activation))
        if not isinstance(self.feedback, bool | None):
            raise InputError(f"feedback must be True, False or None, not {self.feedback!r}")
        leak = self.output_leak
        if isinstance(leak, bool) or not isinstance(leak, Real) or not 0 < float(leak) <= 1:
            raise InputError(f"the output leak must be above 0 and at most 1, not {leak!r}")
        object.__setattr__(self, "output_leak", float(leak))
        if self.input_ranges is not None:
            object.__setattr__(self, "input_ranges", _validate_input_ranges(self.input_ranges))
        if self.units > MAX_UNIT_COUNT:
            raise InputError(f"units must be at most {MAX_UNIT_COUNT}, not {self.units}")
        uses_rtrl = self.method is None and self.refine not in ("bptt", "none")
        if uses_rtrl and self.units > MAX_REFINED_UNIT_COUNT:
            raise InputError(
                f"the optimizer {self.refine!r} supports at most {MAX_REFINED_UNIT_COUNT} units, "
                f"not {self.units}; use fewer, or set refine to 'bptt', or to 'none' for the ESN baseline"
            )

    def check_weight_count(self, input_count: int, output_count: int) -> None:
        """Raise InputError if the network has too many weights for the selected optimizer."""
        weight_count = (self.units + output_count) * (input_count + self.units + 1)
        if self.refine in ("lm", "ekf") and weight_count > MAX_REFINED_WEIGHT_COUNT:
            raise InputError(
                f"{input_count} inputs, {self.units} units and {output_count} outputs give {weight_count:,} "
                f"weights to refine, and {self.refine!r} supports at most {MAX_REFINED_WEIGHT_COUNT:,}; "
                "use fewer, or set refine to 'bptt' or 'none'"
            )

    def to_metadata(self) -> dict[str, Any]:
        """Return the options as stored in `Model.training`. The keys are part of the model file format.

        `jobs` is omitted, so that the file does not depend on the number of workers. The channels hold
        `input_ranges`.
        """
        return {
            "units": self.units,
            "washout": self.washout,
            "refine": self.refine,
            "activation": self.activation,
            "feedback": self.feedback,
            "output_leak": self.output_leak,
            "effort": self.effort,
            "seed": self.seed,
            "method": self.method,
            "epochs": self.epochs,
            "rate": self.rate,
        }

    def _validate_integer(self, name: str, minimum: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
        object.__setattr__(self, name, int(value))  # NumPy integers are not JSON serializable

    def _validate_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")


def _validate_input_ranges(input_ranges: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(input_ranges, Mapping) or not all(isinstance(name, str) for name in input_ranges):
        raise InputError(f"input_ranges must map input names to (low, high), not {input_ranges!r:.50}")
    validated = {}
    for name, bounds in input_ranges.items():
        try:
            low, high = map(float, () if isinstance(bounds, str) else bounds)
        except (TypeError, ValueError):
            raise InputError(f"the range of input {name!r} must be (low, high), not {bounds!r:.50}") from None
        if not -MAX_ABS_VALUE <= low < high <= MAX_ABS_VALUE:
            raise InputError(
                f"the range of input {name!r} is {low:g}:{high:g}; "
                f"low must be below high, and both within ±{MAX_ABS_VALUE:g}"
            )
        validated[name] = (low, high)
    return validated
