"""The units' activation functions. Each keeps a unit's state within [-1, 1]."""

from typing import Literal

Activation = Literal["tanh", "sigmoid", "quadratic"]

# The codes that identify an activation in compiled loops.
LINEAR, TANH, SIGMOID, QUADRATIC, RATIONAL_TANH, CUBIC_TANH, CUBIC_SIGMOID = range(7)
CODES: dict[str, int] = {"tanh": TANH, "sigmoid": SIGMOID, "quadratic": QUADRATIC}
FLOAT_HEADER_CODES: dict[str, int] = {"tanh": CUBIC_TANH, "sigmoid": CUBIC_SIGMOID, "quadratic": QUADRATIC}

# Training's vectorized loops compute tanh(s) as s P(s²) / Q(s²), with s clamped to ±RATIONAL_MAX_ARGUMENT.
# This minimax fit is within 2.3e-7 of tanh. The coefficients start with the highest power.
RATIONAL_MAX_ARGUMENT = 8.0
RATIONAL_P = (1.14751475e-05, 2.95581085e-03, 1.29303577e-01, 1.0)
RATIONAL_Q = (2.47324342e-07, 2.39315370e-04, 2.38357982e-02, 4.62636119e-01, 1.0)
