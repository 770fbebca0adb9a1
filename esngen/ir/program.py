"""One step of a network as rows, each a dot product followed by an epilogue of typed operations."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from numpy.typing import NDArray

from esngen.ir.operations import EpilogueOp, InputOp
from esngen.ir.state_layout import Number, StateField
from esngen.model.activation_tables import PiecewiseCubicTable
from esngen.quantize.lookup_tables import ActivationTable
from esngen.quantize.plan import FixedPointFormat

ScalarType = Literal["int32_t", "int64_t", "float"]

_Op = TypeVar("_Op")


@dataclass(frozen=True, order=True)
class SignalRef:
    """An element of the signal vector [v, x, y]: an input, a unit or an output."""

    group: str  # "v", "x" or "y"
    index: int

    def __str__(self) -> str:
        return f"{self.group}{self.index}"


class Interval(NamedTuple):
    """A closed range of integers."""

    low: int
    high: int


@dataclass(frozen=True)
class RowProgram:
    """Computes `signal`: accumulator = bias + Σ weight * source, then the operations of `epilogue`."""

    signal: SignalRef
    terms: tuple[tuple[SignalRef, Number], ...]  # (source, nonzero weight), in accumulation order
    bias: Number
    accumulator_range: Interval | None  # holds every partial sum, in any order; None in float
    epilogue: tuple[EpilogueOp, ...]

    def find_operation(self, operation_type: type[_Op]) -> _Op | None:
        """Return the epilogue's operation of this type, or None. No type occurs twice in a row."""
        return next((op for op in self.epilogue if isinstance(op, operation_type)), None)

    def get_operation(self, operation_type: type[_Op]) -> _Op:
        """Return the epilogue's operation of a type that the row must have."""
        (operation,) = (op for op in self.epilogue if isinstance(op, operation_type))
        return operation


@dataclass(frozen=True, eq=False)
class LayerProgram:
    """Rows that all read the signals as they were before the first of them was stored."""

    name: Literal["unit", "output"]
    accumulator_type: ScalarType
    rows: tuple[RowProgram, ...]
    weights: NDArray[Any]  # the rows' terms as a dense matrix, (row count, signal count)

    @property
    def weight_count(self) -> int:
        """The number of nonzero weights."""
        return sum(len(row.terms) for row in self.rows)

    def count_operations(self, operation_type: type[EpilogueOp]) -> int:
        """Count the rows that have an operation of this type."""
        return sum(row.find_operation(operation_type) is not None for row in self.rows)

    def uses_only(self, operation_types: Collection[type]) -> bool:
        """Return whether every operation of every row has one of these types."""
        return all(type(op) in operation_types for row in self.rows for op in row.epilogue)


@dataclass(frozen=True, eq=False)
class StepProgram:
    """Applies `input_ops`, then runs `units`, then `readout`, which therefore reads the new units."""

    state: tuple[StateField, ...]  # the leading fields of the state struct
    signals: tuple[SignalRef, ...]  # one for each column of a layer's weights
    input_ops: tuple[tuple[InputOp, ...], ...]  # one sequence for each input
    units: LayerProgram
    readout: LayerProgram

    def state_update_uses_only(self, operation_types: Collection[type]) -> bool:
        """Return whether every operation of the inputs and of the units has one of these types."""
        input_types = {type(op) for input_ops in self.input_ops for op in input_ops}
        return input_types.issubset(operation_types) and self.units.uses_only(operation_types)


@dataclass(frozen=True, eq=False)
class FixedStepProgram(StepProgram):
    """The integer step, whose inputs and outputs are Q15."""

    number_format: FixedPointFormat
    table: ActivationTable | None  # shared by every `TableLookup`; None if there is none
    signal_ranges: tuple[Interval, ...]  # one for each of `signals`

    @property
    def state_type(self) -> str:
        """The C type of a stored signal."""
        return self.state[0].ctype


@dataclass(frozen=True, eq=False)
class FloatStepProgram(StepProgram):
    """The single-precision step, whose inputs and outputs are in the data's units."""

    table: PiecewiseCubicTable | None  # shared by every `CubicLookup`; None if there is none
