"""The integer plan: every constant of a fixed-point header. docs/fixed-point.md specifies its semantics.

Qn denotes a signed integer with n fractional bits. Every signal (input v, unit x, output y) is a
fraction of its full scale in QF, where F = state_bits - 1. `>>` rounds down, so each bias includes half
a step. K, N and L are the input, unit and output counts.

Stored plans rely on the bit counts below. Changing one requires a new manifest version.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import IntArray
from esngen.model.activations import TANH
from esngen.model.front_end import FrontEnd
from esngen.online.blob import DELTA_BITS
from esngen.online.guard import GuardConfig
from esngen.quantize.affine import INTERFACE_BITS, INTERFACE_FRACTION_BITS, AffineQuantization
from esngen.quantize.lookup_tables import ActivationTable

RESIDUAL_BITS = 15  # error feedback below a state's last bit, so that a slow leak does not stall

# Fractional bits in online learning. Weight deltas have DELTA_BITS (30).
FEATURE_BITS = 12  # the features of the inputs, the bias and the trained readout
UNIT_FEATURE_BITS = INTERFACE_FRACTION_BITS  # 15: the features of the units
NORM_BITS = 14  # φ·φ
RATE_BITS = 15
DELTA_SHIFT = 16  # inference uses the high half of each weight delta
DELTA_HIGH_BITS = DELTA_BITS - DELTA_SHIFT  # 14: that high half
FEATURE_PRODUCT_BITS = DELTA_HIGH_BITS + FEATURE_BITS  # 26: the high half times a feature
UNIT_PRODUCT_BITS = DELTA_HIGH_BITS + UNIT_FEATURE_BITS  # 29: the high half times a unit
UNIT_SQUARE_BITS = 2 * UNIT_FEATURE_BITS  # 30: the square of a unit

DELTA_OFFSET = 1 << (DELTA_SHIFT - 1)  # added to each stored delta, so that its high half is rounded
MANTISSA_SHIFT = 4  # the update step is shifted right by multiples of this until it fits int16

DISTURBANCE_BITS = 28  # the signed width of the observer's disturbances, which are Q27
MAX_CORRECTION_SHIFT = 30  # in either direction


@dataclass(frozen=True)
class BitWidths:
    """The signed widths of a layer's weights and of its accumulator."""

    weight_bits: int
    accumulator_bits: int


@dataclass(frozen=True)
class FixedPointFormat:
    """The widths of the state and of both layers, and the variant of the activation table."""

    state_bits: int
    units: BitWidths
    readout: BitWidths
    half_scale: bool = False  # tanh units stay within ±1/2, and the weights that read them are doubled
    symmetric_table: bool = False  # a 16-bit state uses the symmetric half table

    @property
    def fraction_bits(self) -> int:
        """F, the fractional bits of every signal."""
        return self.state_bits - 1

    @property
    def product_bits(self) -> int:
        """The width of the products in activations and leaks."""
        return 32 if self.state_bits <= 16 else 64

    @property
    def interface_shift(self) -> int:
        """The left shift from Q15 inputs and outputs to QF."""
        return self.state_bits - INTERFACE_BITS

    def __str__(self) -> str:
        units, readout = (
            f"{widths.weight_bits}-bit weights, {widths.accumulator_bits}-bit sums"
            for widths in (self.units, self.readout)
        )
        state = f"{self.state_bits}-bit state{' at half scale' if self.half_scale else ''}"
        return f"{state}, {units}" + ("" if units == readout else f" (readout: {readout})")


NARROW_WIDTHS, WIDE_WIDTHS = BitWidths(16, 32), BitWidths(32, 64)

# Cheapest first; export selects the first that is within tolerance. Model files and manifests store the keys.
STANDARD_FORMATS = {
    "narrow": FixedPointFormat(16, NARROW_WIDTHS, NARROW_WIDTHS),
    "wide readout": FixedPointFormat(16, NARROW_WIDTHS, WIDE_WIDTHS),
    "wide weights": FixedPointFormat(16, WIDE_WIDTHS, WIDE_WIDTHS),
    "wide": FixedPointFormat(28, WIDE_WIDTHS, WIDE_WIDTHS),
}
# A weight plus a unit fits 16 bits, which kernels that multiply units in pairs require.
HALF_SCALE_FORMAT_NAME = "narrow at half scale"
# For kernels that encode weights as immediates. Cheapest first.
SHORT_WEIGHT_FORMATS = {
    f"{bits}-bit weights": FixedPointFormat(16, BitWidths(bits, 32), BitWidths(bits, 32)) for bits in (12, 13)
}
# The candidates when export optimizes for size.
SMALL_TABLE_FORMATS = {
    f"{name}, small table": replace(standard, symmetric_table=True)
    for name, standard in STANDARD_FORMATS.items()
}
FORMATS = {
    HALF_SCALE_FORMAT_NAME: FixedPointFormat(16, NARROW_WIDTHS, NARROW_WIDTHS, half_scale=True),
    **SHORT_WEIGHT_FORMATS,
    **STANDARD_FORMATS,
    **SMALL_TABLE_FORMATS,
}


@dataclass(frozen=True, eq=False)
class QuantizedLayer:
    """Row i computes (bias[i] + weights[i] · signals) >> shift[i]."""

    widths: BitWidths
    weights: IntArray  # (rows, signals)
    bias: IntArray  # (rows,)
    shift: IntArray  # (rows,)


@dataclass(frozen=True, eq=False)
class QuantizedBpdc:
    """The integer constants of BPDC learning."""

    # Row j maps input j from Q15 to a Q12 feature. If the gain counts, L more rows map the trained readouts.
    features: QuantizedLayer
    learns_gain: bool
    # The correction, the sum of deltas times features, is rescaled for output o by a multiplier and a
    # rounding shift, and added to that readout row.
    correction_fraction_bits: int
    correction_multiplier: IntArray  # (L,)
    correction_shift: IntArray  # (L,)
    gamma: QuantizedLayer  # row o computes γ / d from [e⁻, e[o]], all in Q15
    drift_threshold: IntArray  # (L,) Q15; empty if the rate is constant
    rate: int  # Q15
    min_norm: int  # ε, in Q14
    reciprocal_intercept: int  # 1 / norm in Q15 is approximated by this minus the Q14 norm
    step_bits: int  # the signed width at which the Q30 update step saturates
    outlier_ratio: int  # in steady state, errors saturate at this multiple of the drift threshold
    mean_error_shift: int  # the mean absolute error has a time constant of 2^this targets
    steady_state_rate_shift: int  # in steady state, the rate is shifted right by this
    guard: GuardConfig  # its deadbands are Q15


class QuantizedProduct(NamedTuple):
    """The Q15 feature (a b + bias) >> shift, for two operands (input - center) >> operand shift."""

    indices: tuple[int, int]  # of the inputs
    centers: tuple[int, int]
    operand_shifts: tuple[int, int]
    bias: int
    shift: int


@dataclass(frozen=True, eq=False)
class QuantizedStages:
    """What surrounds the recurrent core: the front end, and the initial state."""

    decimation_factor: int
    products: tuple[QuantizedProduct, ...]
    initial_state: QuantizedLayer | None  # (N, K): the initial units from the first inputs, both QF

    @property
    def front_end(self) -> FrontEnd:
        return FrontEnd(self.decimation_factor, tuple(product.indices for product in self.products))


class QuantizedObserver(NamedTuple):
    """Value j of [x, y, held outputs, p, q] moves by round(gain times the Q15 error, shift[j])."""

    gains: IntArray  # (SCHEDULE_LENGTH, L, N + 4 L) int16
    shift: IntArray  # (N + 4 L,) a negative one shifts left
    disturbance_shift: IntArray  # (L,)


@dataclass(frozen=True, eq=False)
class IntegerPlan:
    """A quantized model. Both layers read the signals [v, x, y], where v includes any products."""

    number_format: FixedPointFormat
    inputs: tuple[AffineQuantization, ...]
    outputs: tuple[AffineQuantization, ...]
    units: QuantizedLayer
    activation_codes: IntArray  # (N,) each unit's activation
    argument_bits: IntArray  # (N,) the signed width at which the activation's argument saturates
    table: ActivationTable | None  # None if no unit is tanh or sigmoid
    leak_multiplier: IntArray  # (N,) the leak rate, in Q(RESIDUAL_BITS + leak_shift)
    leak_shift: IntArray  # (N,)
    readout: QuantizedLayer
    # (L,) With an output leak, a readout row computes the increment of y with this many extra fractional
    # bits. Without one the entry is 0, and the row computes y.
    output_residual_bits: IntArray
    initial_signals: IntArray  # (K + N + L,) QF
    learning: QuantizedBpdc | None
    stages: QuantizedStages | None = None
    observer: QuantizedObserver | None = None

    @property
    def front_end(self) -> FrontEnd:
        return self.stages.front_end if self.stages else FrontEnd()

    @property
    def feature_count(self) -> int:
        """The number of signals v: the inputs and the front end's products."""
        return len(self.inputs) + len(self.front_end.products)

    @property
    def unit_bits(self) -> IntArray:
        """(N,) The signed width of each unit's range ±1, which is one bit less at half scale."""
        is_halved: IntArray = self.number_format.half_scale & (self.activation_codes == TANH)
        return self.number_format.state_bits - is_halved

    @property
    def corrected_bits(self) -> IntArray:
        """(N + 4 L,) The signed width at which each value that an observer corrects saturates."""
        widths = (self.number_format.state_bits, INTERFACE_BITS, DISTURBANCE_BITS, DISTURBANCE_BITS)
        return np.concatenate([self.unit_bits, np.repeat(widths, len(self.outputs))])

    @property
    def has_integer_inputs(self) -> bool:
        """Whether every input converts from an integer without float arithmetic."""
        return all(scale.integer_input_range for scale in self.inputs)

    @property
    def has_output_state(self) -> bool:
        """Whether a step reads the previous outputs, through a nonzero integer weight or the output leak."""
        outputs = slice(-len(self.outputs), None)
        has_feedback = self.units.weights[:, outputs].any() or self.readout.weights[:, outputs].any()
        return bool(has_feedback or self.output_residual_bits.any())

    @property
    def leaky_units(self) -> list[int]:
        """The indices of the units whose leak rate is below 1."""
        rates = zip(self.leak_multiplier.tolist(), self.leak_shift.tolist(), strict=True)
        return [index for index, (rate, shift) in enumerate(rates) if rate != 1 << (shift + RESIDUAL_BITS)]
