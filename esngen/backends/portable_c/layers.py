"""Lays out a layer's dot products: unrolled rows if it is small, or a loop over dense or CSR tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from esngen.backends.portable_c.epilogue import SUPPORTED_OPERATIONS, MacroCall, Operand, RowGroup
from esngen.backends.portable_c.tables import ConstantTable, build_constant_table
from esngen.backends.registry import LoopConfig
from esngen.ir.program import LayerProgram, SignalRef
from esngen.ir.state_layout import Number

# The fraction of nonzero weights below which CSR is preferred to a dense loop, and to a strided dense loop.
_MAX_SPARSE_DENSITY, _MAX_SPARSE_DENSITY_STRIDED = 0.5, 0.3

EpilogueTranslator = Callable[[RowGroup], Iterable[MacroCall]]


@dataclass(frozen=True)
class UnrolledRow:
    bias: Number
    terms: Sequence[tuple[SignalRef, Number]]
    epilogue: list[MacroCall]


@dataclass(frozen=True)
class RowLoop:
    """One loop over all the rows of a layer."""

    signal_counts: dict[str, int]  # by group ("v", "x", "y"), for the groups that the layer reads
    width: int  # the signal count, padded with zeros to a multiple of the stride
    stride: int  # terms per iteration of NAME_dot_product; 0 if the loop does not call it
    bias: Operand
    epilogue: list[MacroCall]
    row_tables: list[ConstantTable]  # the constants that differ between rows
    weights: ConstantTable
    csr_tables: list[ConstantTable]  # column indices and row ends; empty if `weights` is dense


@dataclass(frozen=True)
class LayerContext:
    """A layer as portable/layers.c.jinja prints it. It has either `rows` or `loop`."""

    name: str
    row_count: int
    accumulator_type: str
    uses_wide_products: bool  # whether each term goes through NAME_add_product
    signals: list[SignalRef]  # those with a nonzero weight
    rows: list[UnrolledRow]
    loop: RowLoop | None


def build_layer_context(
    layer: LayerProgram, signals: Sequence[SignalRef], config: LoopConfig, translate: EpilogueTranslator
) -> LayerContext:
    """Lay out `layer`, whose weight columns are `signals`. `translate` gives the statements after a sum."""
    assert layer.uses_only(SUPPORTED_OPERATIONS)
    is_wide = layer.accumulator_type == "int64_t"
    used_signals = [signals[column] for column in np.flatnonzero(layer.weights.any(axis=0)).tolist()]
    rows, loop = [], None
    if layer.weight_count <= (config.max_unrolled_wide_weights if is_wide else config.max_unrolled_weights):
        rows = [
            UnrolledRow(row.bias, row.terms, list(translate(RowGroup(layer, row.signal.index))))
            for row in layer.rows
        ]
    else:
        groups = {signal.group for signal in used_signals}
        loop = _build_loop(layer, signals, groups, 0 if is_wide else config.stride, translate)
    uses_wide_products = is_wide and bool(config.stride)
    return LayerContext(
        layer.name, len(layer.rows), layer.accumulator_type, uses_wide_products, used_signals, rows, loop
    )


def _build_loop(
    layer: LayerProgram,
    signals: Sequence[SignalRef],
    groups: set[str],
    stride: int,
    translate: EpilogueTranslator,
) -> RowLoop:
    weights = layer.weights[:, [signal.group in groups for signal in signals]]
    max_density = _MAX_SPARSE_DENSITY_STRIDED if stride else _MAX_SPARSE_DENSITY
    table_name, csr_tables = f"{layer.name}_weight", []
    if layer.weight_count < max_density * weights.size:
        stride, weight_table = 0, build_constant_table(table_name, weights[weights != 0])
        csr_tables = [
            build_constant_table(f"{layer.name}_column", np.nonzero(weights)[1]),
            build_constant_table(f"{layer.name}_row_end", np.count_nonzero(weights, axis=1).cumsum()),
        ]
    elif stride:
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % stride)))
        ctype = "float" if layer.accumulator_type == "float" else "int16_t"
        weight_table = ConstantTable(table_name, ctype, weights.ravel().tolist())
    else:
        weight_table = build_constant_table(table_name, weights)
    group = RowGroup(layer, None)
    epilogue = list(translate(group))
    bias = group.add_constant("bias", [row.bias for row in layer.rows])
    signal_counts = Counter(signal.group for signal in signals if signal.group in groups)
    return RowLoop(
        signal_counts, weights.shape[1], stride, bias, epilogue, group.tables, weight_table, csr_tables
    )
