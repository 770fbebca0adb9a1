"""Export options. The CLI imports this module at start-up, so it must not import NumPy or numba."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, get_args

from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError
from esngen.online.config import LearningRule, check_rule
from esngen.render.system_headers import SYSTEM_HEADER_STEMS

Precision = Literal["fixed", "float"]
OptimizationGoal = Literal["speed", "size"]
PackageFormat = Literal["header", "arduino", "cmake"]

MAX_PREFIX_LENGTH = 100


@dataclass(frozen=True)
class ExportConfig:
    """The options that determine a header's code. The field names are keys of the manifest.

    Attributes:
        name: The C identifier that prefixes every symbol.
        target: A key of `TARGETS`; selects the assembly kernel and the loop parameters.
        precision: Fixed point, or single-precision float.
        online: The online learning rule; None exports inference only.
        rate: A constant learning rate; None selects the rule's default schedule.
        optimize: Whether to minimize cycles per step ("speed") or flash ("size").
    """

    name: str
    target: str
    precision: Precision
    online: LearningRule | None = None
    rate: float | None = None
    optimize: OptimizationGoal = "speed"

    def __post_init__(self) -> None:
        if self.name != to_identifier(self.name):
            raise InputError(f"the name {self.name!r} is not a C identifier")
        if len(self.name) > MAX_PREFIX_LENGTH:
            raise InputError(
                f"the name has {len(self.name)} characters; give one of at most {MAX_PREFIX_LENGTH}"
            )
        for option, choices in (
            ("target", tuple(TARGETS)),
            ("precision", get_args(Precision)),
            ("optimize", get_args(OptimizationGoal)),
        ):
            if getattr(self, option) not in choices:
                raise InputError(
                    f"{option} must be one of {', '.join(choices)}, not {getattr(self, option)!r}"
                )
        check_rule(self.online, self.rate)
        if (self.online, self.precision) == ("rls", "fixed"):
            raise InputError("rls needs --precision float; in fixed point, use --online bpdc")

    @property
    def file_stem(self) -> str:
        """The stem of the header, its manifest and its package: `name`, unless a system header has it."""
        return f"model_{self.name}" if self.name.lower() in SYSTEM_HEADER_STEMS else self.name


def to_identifier(text: str) -> str:
    """Convert `text` to a valid prefix for C and C++ symbols, with as few changes as possible."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))  # C++ reserves leading and doubled underscores
    # Released headers already have the symbols model_stdint_*.
    if not name[:1].isalpha() or name.lower() == "stdint":
        return f"model_{name}".rstrip("_")
    return name
