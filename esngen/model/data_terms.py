"""How a model's training logs were read, so that later logs are read in the same way."""

from dataclasses import dataclass
from numbers import Real

from esngen.common.errors import InputError
from esngen.common.size_limits import MAX_ABS_VALUE


@dataclass(frozen=True, kw_only=True)
class DataTerms:
    """The field names are keys of the model file. A default means unknown, or not used.

    Attributes:
        time_step: The sample period in the unit of the time column, if the log did not state that unit.
        resample: The value of --resample.
        upsampling_factor: The longest period of a log given to --resample, in steps; at least 1.
        missing_markers: The numbers that mark a missing value.
        time_column: The name of the column given to --time, or "none".
        sequence_column: The name of the column given to --sequence.
        esngen_version: The release that trained the model.
        data_digest: The SHA-256 of the training values and labels, in hexadecimal.
    """

    time_step: float | None = None
    resample: str | None = None
    upsampling_factor: float = 1.0
    missing_markers: tuple[float, ...] = ()
    time_column: str | None = None
    sequence_column: str | None = None
    esngen_version: str | None = None
    data_digest: str | None = None

    def __post_init__(self) -> None:
        for name in ("resample", "time_column", "sequence_column", "esngen_version", "data_digest"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be a string or null")
        if self.time_step is not None:
            object.__setattr__(self, "time_step", validate_positive("time_step", self.time_step))
        validate_positive("upsampling_factor", self.upsampling_factor)
        if not all(_is_number(marker) and abs(marker) < float("inf") for marker in self.missing_markers):
            raise InputError("missing_markers must be a list of finite numbers")
        object.__setattr__(self, "missing_markers", tuple(map(float, self.missing_markers)))


def validate_positive(name: str, value: float) -> float:
    """Return `value` as a float, or raise InputError, citing `name`, unless it is a positive number."""
    if not (_is_number(value) and 1 / MAX_ABS_VALUE <= value <= MAX_ABS_VALUE):
        raise InputError(f"{name} must be a positive number, not {value!r:.50}")
    return float(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
