"""Constant tables of the portable C."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from esngen.backends.common import AVR_MAX_OBJECT_BYTES
from esngen.ir.state_layout import Number

_INTEGER_TYPES = (np.uint8, np.int16, np.uint16, np.int32, np.int64)
_MAX_PORTABLE_INT = 32767  # `int` has 16 bits on AVR


@dataclass(frozen=True)
class ConstantTable:
    """A read-only array. C code reads it through the accessor NAME_get_<name>(i)."""

    name: str
    ctype: str
    values: list[Number]

    @property
    def index_type(self) -> str:
        return "int" if len(self.values) < _MAX_PORTABLE_INT else "int32_t"

    @property
    def item_bytes(self) -> int:
        return 4 if self.ctype == "float" else np.dtype(self.ctype.removesuffix("_t")).itemsize

    @property
    def avr_chunk_length(self) -> int:
        """The number of values in each of the arrays into which the table is split on AVR."""
        return AVR_MAX_OBJECT_BYTES // self.item_bytes


def build_constant_table(name: str, values: ArrayLike) -> ConstantTable:
    """Flatten `values` in row-major order into a table of the smallest C type that holds them."""
    array = np.ravel(values)
    if array.dtype.kind == "f":
        return ConstantTable(name, "float", array.tolist())
    dtype = next(
        t for t in _INTEGER_TYPES if np.iinfo(t).min <= array.min() and array.max() <= np.iinfo(t).max
    )
    return ConstantTable(name, f"{dtype.__name__}_t", [int(value) for value in array])
