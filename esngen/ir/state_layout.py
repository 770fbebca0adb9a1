"""The fields of a header's state struct, and their byte offsets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

Number = int | float

TYPE_BYTES = {"int16_t": 2, "int32_t": 4, "float": 4}


@dataclass(frozen=True)
class StateField:
    """An array in the state struct. `description` becomes its comment."""

    name: str
    ctype: str
    initial_values: list[Number]
    description: str

    @property
    def fill_value(self) -> Number | None:
        """The most common initial value, if it occurs often enough to be written by a loop."""
        value, count = Counter(self.initial_values).most_common(1)[0]
        return value if count > 2 else None


def get_residual_name(group: str) -> str:
    """Return the name of the field with the error-feedback residuals of signal group "x" or "y"."""
    return f"{group}_residual"


def pad_to_even_length(values: list[Number]) -> list[Number]:
    """Append a zero if necessary, because kernels load pairs of int16 signals as aligned words."""
    return values + [0] * (len(values) % 2)


def compute_field_offsets(fields: Sequence[StateField]) -> dict[str, int]:
    """Return each field's byte offset by name, for the fields of a `StepProgram`, which need no padding."""
    sizes = (TYPE_BYTES[field.ctype] * len(field.initial_values) for field in fields)
    return {field.name: offset for field, offset in zip(fields, accumulate(sizes, initial=0), strict=False)}
