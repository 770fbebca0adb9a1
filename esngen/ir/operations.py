"""The operations that are applied to an input, or to a row's accumulator after its dot product.

Each one reads and replaces a single value. "The state" is the previous value of the row's own signal. In
fixed point, signals are QF with F = `FixedPointFormat.fraction_bits`, and `>>` is an arithmetic shift.
"""

from dataclasses import dataclass

from esngen.model.activation_tables import PiecewiseCubicTable
from esngen.quantize.lookup_tables import ActivationTable

# Fixed point


@dataclass(frozen=True)
class ShiftLeft:
    """value <<= bits. Widens a Q15 input to QF."""

    bits: int


@dataclass(frozen=True)
class ShiftRight:
    """value >>= bits, which may be 0. The row's bias includes the rounding term."""

    bits: int


@dataclass(frozen=True)
class Saturate:
    """Clamps the value to a signed integer of `bits` bits.

    If `is_required` is False, the range analysis proved that the value fits, and the clamp may be omitted.
    """

    bits: int
    is_required: bool


@dataclass(frozen=True)
class TableLookup:
    """tanh or the sigmoid, interpolated in `table`. The result is QF."""

    table: ActivationTable


@dataclass(frozen=True)
class FixedQuadratic:
    """s - s |s| / 4, for a QF argument s in [-2, 2). The result is QF."""


@dataclass(frozen=True)
class FixedLeak:
    """delta = rate (value - state) >> shift, followed by `Integrate(residual_bits)` of delta."""

    rate: int
    shift: int
    residual_bits: int


@dataclass(frozen=True)
class Integrate:
    """Adds a Q(F + residual_bits) delta to the state, with error feedback.

    value += residual; residual = the low `residual_bits` of value; value = state + (value >> residual_bits)
    """

    residual_bits: int


@dataclass(frozen=True)
class RoundToInt16:
    """value = (value + 2^(shift - 1)) >> shift, saturated to int16. Narrows a QF output to Q15."""

    shift: int


# Float


@dataclass(frozen=True)
class Clamp:
    """Clamps the value to [low, high]. NaN becomes `nan_replacement`, unless that is None."""

    low: float
    high: float
    nan_replacement: float | None = None


@dataclass(frozen=True)
class Standardize:
    """value = (value - offset) gain."""

    offset: float
    gain: float


@dataclass(frozen=True)
class CubicLookup:
    """tanh or the sigmoid, from the piecewise-cubic `table`."""

    table: PiecewiseCubicTable


@dataclass(frozen=True)
class FloatQuadratic:
    """s - s |s| / 4, where s is the value clamped to [-2, 2]."""


@dataclass(frozen=True)
class FloatLeak:
    """value = state + rate (value - state), with rate < 1."""

    rate: float


@dataclass(frozen=True)
class Affine:
    """value = value scale + offset."""

    scale: float
    offset: float


# Both precisions


@dataclass(frozen=True)
class AddCorrection:
    """Adds the output of the online-learned weights: (correction gain + (2^shift >> 1)) >> shift.

    In float the correction is added unscaled. If `reads_readout`, the value is one of its features.
    """

    reads_readout: bool
    gain: int = 1
    shift: int = 0


@dataclass(frozen=True)
class StoreState:
    """Writes the value to the row's signal in the state struct."""


@dataclass(frozen=True)
class StoreLastOutput:
    """Writes the value to the state field from which online learning computes its error."""


@dataclass(frozen=True)
class StoreOutput:
    """Writes the value to the row's element of `out`."""


InputOp = ShiftLeft | Clamp | Standardize
EpilogueOp = (
    ShiftRight
    | Saturate
    | TableLookup
    | FixedQuadratic
    | FixedLeak
    | Integrate
    | RoundToInt16
    | Clamp
    | CubicLookup
    | FloatQuadratic
    | FloatLeak
    | Affine
    | AddCorrection
    | StoreState
    | StoreLastOutput
    | StoreOutput
)
