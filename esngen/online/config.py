"""Online learning options. The command line imports this module, so it has no heavy imports."""

from typing import Literal, get_args

from esngen.common.errors import InputError

LearningRule = Literal["bpdc", "rls"]

# For BPDC the rate is η. For RLS it is 1 - λ, where λ is the forgetting factor.
DEFAULT_RATES = {"bpdc": 1 / 8, "rls": 1 / 128}
MAX_RATES = {"bpdc": 1.0, "rls": 1 / 8}


def check_rule(rule: str | None, rate: float | None) -> None:
    """Raise InputError for an unknown `rule`, or a `rate` that is out of range or has no rule."""
    if rule is None:
        if rate is not None:
            raise InputError("a learning rate needs --online bpdc or --online rls")
    elif rule not in get_args(LearningRule):
        raise InputError(f"online must be one of {', '.join(get_args(LearningRule))}, not {rule!r}")
    elif rate is not None and not 0 <= rate <= MAX_RATES[rule]:
        raise InputError(f"the rate of {rule} must be from 0 to {MAX_RATES[rule]:g}, not {rate!r}")
