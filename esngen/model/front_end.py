"""The front end: the features that the network reads in place of the bare inputs, and their rate.

For standardized inputs v, the features are v followed by the products v[i] v[j]. With a decimation factor D,
the network advances at rows 0, D, 2 D, ... and the outputs are held in between. At row 0 it reads that row's
features, and at row k D their mean over rows (k - 1) D + 1 to k D.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import BoolArray, FloatArray
from esngen.common.errors import InputError
from esngen.model.channel import Channel

MAX_DECIMATION_FACTOR = 1024

Products = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class FrontEnd:
    """The default instance passes the inputs through.

    Attributes:
        decimation_factor: D, a power of two, so that the mean is a shift.
        products: The input indices (i, j) of each product; i == j gives a square.
    """

    decimation_factor: int = 1
    products: Products = ()

    def __post_init__(self) -> None:
        factor = self.decimation_factor
        if type(factor) is not int or not 1 <= factor <= MAX_DECIMATION_FACTOR or factor & (factor - 1):
            raise InputError(
                f"decimation_factor must be a power of two up to {MAX_DECIMATION_FACTOR}, not {factor!r:.50}"
            )
        object.__setattr__(self, "products", tuple(map(tuple, self.products)))
        if not all(len(pair) == 2 and all(type(i) is int and i >= 0 for i in pair) for pair in self.products):
            raise InputError("each of the front end's products must be a pair of input indices")

    def compute_features(self, standardized_inputs: FloatArray) -> FloatArray:
        """Map one recording of shape (rows, K) to features of shape (ceil(rows / D), K + products)."""
        features = append_products(standardized_inputs, self.products)
        if self.decimation_factor == 1:
            return features
        return np.vstack([features[:1], self.split_blocks(features).mean(axis=1)])

    def split_blocks(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Group the `rows` that each step after the first reads: (rows, ...) becomes (steps - 1, D, ...)."""
        factor = self.decimation_factor
        block_count = max(len(rows) - 1, 0) // factor
        return rows[1 : 1 + block_count * factor].reshape(block_count, factor, *rows.shape[1:])

    def merge_flags(self, flags: BoolArray) -> BoolArray:
        """Return whether each step reads a row that is set in `flags`, of shape (rows,)."""
        return np.concatenate([flags[:1], self.split_blocks(flags).any(axis=1)])

    def hold_outputs(self, outputs: NDArray[Any], row_count: int) -> NDArray[Any]:
        """Expand the network's `outputs`, of shape (steps, L), to (row_count, L)."""
        return np.repeat(outputs, self.decimation_factor, axis=0)[:row_count]

    def select_targets(self, targets: NDArray[Any], is_missing: BoolArray) -> NDArray[Any]:
        """Return what each step learns: the first row that has a target while that step's outputs are held.

        `targets` and `is_missing` have shape (rows, L), and the result (steps, L).
        """
        factor = self.decimation_factor
        has_target = np.pad(~is_missing.all(axis=1), (0, -len(targets) % factor)).reshape(-1, factor)
        selected: NDArray[Any] = targets[factor * np.arange(len(has_target)) + has_target.argmax(axis=1)]
        return selected

    def describe_products(self, inputs: Sequence[Channel]) -> tuple[Channel, ...]:
        """Return a channel for each product, whose range covers all that the clamped `inputs` can give."""
        if any(index >= len(inputs) for pair in self.products for index in pair):
            raise InputError(f"a product of the front end refers to an input beyond the {len(inputs)} inputs")
        channels = []
        for i, j in self.products:
            corners = np.outer(inputs[i].standard_range, inputs[j].standard_range)
            low = max(corners.min(), 0) if i == j else corners.min()
            channels.append(Channel(f"{inputs[i].name:.100} * {inputs[j].name:.100}", low, corners.max()))
        return tuple(channels)


def append_products(standardized_inputs: FloatArray, products: Products) -> FloatArray:
    """Return the (rows, K) inputs followed by one column for each product."""
    if not products:
        return standardized_inputs
    first, second = np.transpose(products)
    return np.hstack([standardized_inputs, standardized_inputs[:, first] * standardized_inputs[:, second]])
