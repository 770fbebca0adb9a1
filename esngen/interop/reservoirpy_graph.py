"""Extraction of a reservoirpy 0.4 graph as two weight matrices over the signals [u, x, y, 1]."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError

_ACTIVATIONS = ("tanh", "sigmoid", "identity", "relu")
_SUPPORTED_TOPOLOGY = "one Reservoir and one Ridge, RLS or LMS readout"


@dataclass(frozen=True)
class ReservoirpyWeights:
    """The source's weights, in the units of its data. Both matrices have the columns [u, x, y, 1].

    The step is that of `Model`, with no standardization, clamping or output leak.
    """

    input_count: int
    activation: str
    leak: FloatArray  # (units,)
    unit_weights: FloatArray  # (units, signals)
    readout_weights: FloatArray  # (outputs, signals)

    @property
    def unit_columns(self) -> slice:
        return slice(self.input_count, self.input_count + len(self.leak))

    @property
    def output_columns(self) -> slice:
        return slice(self.unit_columns.stop, self.unit_columns.stop + len(self.readout_weights))

    @property
    def has_feedback(self) -> bool:
        """Whether the units or the readout read the previous outputs."""
        return any(
            matrix[:, self.output_columns].any() for matrix in (self.unit_weights, self.readout_weights)
        )


def extract_weights(source: Any) -> ReservoirpyWeights:
    """Return the weights of a trained reservoirpy model. Raises InputError if its graph is unsupported."""
    reservoir, readout = _find_nodes(source)
    (entry_node,) = source.inputs
    signal_sizes = {"x": reservoir.output_dim, "y": readout.output_dim}

    def list_incoming_signals(node: Any) -> list[tuple[str, int]]:
        """Return (signal name, delay) in the order in which reservoirpy's `Model._step` concatenates them."""
        edges = [(parent, 0) for parent in source.parents[node]]
        edges += [(parent, delay) for parent, delay, child in source.feedback_buffers if child is node]
        signals = [("u", 0)] if node is entry_node else []
        for parent, edge_delay in edges:
            if parent is reservoir or parent is readout:
                signals.append(("x" if parent is reservoir else "y", edge_delay))
            else:  # Input and Output nodes pass their signals through
                signals += [(name, delay + edge_delay) for name, delay in list_incoming_signals(parent)]
        return signals

    feedback_size = sum(signal_sizes.get(name, 0) for name, _ in list_incoming_signals(entry_node))
    input_count = entry_node.input_dim - feedback_size
    identity = np.eye(input_count + sum(signal_sizes.values()))
    selectors = dict(zip("uxy", np.split(identity, [input_count, -signal_sizes["y"]]), strict=True))

    def reorder_columns(node: Any, weights: Any, expected_delays: dict[str, int]) -> FloatArray:
        """Map the columns of `weights` from the node's incoming signals to [u, x, y]."""
        signals = list_incoming_signals(node)
        if any(delay != expected_delays[name] for name, delay in signals):
            raise InputError("the model has a delayed connection; only feedback by one step can be imported")
        return _to_dense(weights) @ np.vstack([selectors[name] for name, _ in signals])

    unit_weights = reorder_columns(reservoir, reservoir.Win, {"u": 0, "x": 1, "y": 1})
    unit_weights += _to_dense(reservoir.W) @ selectors["x"]
    weights = ReservoirpyWeights(
        input_count,
        _identify_activation(reservoir),
        np.broadcast_to(_to_dense(reservoir.lr).ravel(), signal_sizes["x"]),
        _append_bias(unit_weights, reservoir.bias),
        _append_bias(reorder_columns(readout, readout.Wout.T, {"u": 0, "x": 0, "y": 1}), readout.bias),
    )
    if not np.all((weights.leak > 0) & (weights.leak <= 1)):
        raise InputError("the reservoir's lr must be above 0 and at most 1")
    _disconnect_unreachable_units(weights)
    return weights


def run_source(source: Any, recordings: list[FloatArray]) -> tuple[list[FloatArray], list[FloatArray]]:
    """Run `source` on each recording, (rows, inputs), from a zero state. This overwrites its state.

    Returns the states, (rows, units), and the outputs, (rows, outputs), of each recording.
    """
    reservoir, readout = _find_nodes(source)
    states, outputs = [], []
    for recording in recordings:
        source.reset()
        steps = []
        for row in recording:
            source.step(row)
            steps.append((reservoir.state["out"], readout.state["out"]))
        states.append(np.array([x for x, _ in steps], dtype=float))
        outputs.append(np.array([y for _, y in steps], dtype=float))
    return states, outputs


def _find_nodes(source: Any) -> tuple[Any, Any]:
    """Return the reservoir and the readout."""
    if not hasattr(source, "feedback_buffers"):
        raise InputError(
            f"expected a reservoirpy 0.4 model of {_SUPPORTED_TOPOLOGY}, not {type(source).__name__}"
        )
    from reservoirpy.nodes import LMS, RLS, Input, Output, Reservoir, Ridge

    # Compare exact classes: IPReservoir and ES2N have the same attributes, but different equations.
    nodes = [node for node in source.execution_order if type(node) not in (Input, Output)]
    if len(nodes) != 2 or type(nodes[0]) is not Reservoir or type(nodes[1]) not in (Ridge, RLS, LMS):
        node_types = ", ".join(type(node).__name__ for node in nodes)
        raise InputError(f"only {_SUPPORTED_TOPOLOGY} can be imported, but the model has {node_types}")
    reservoir, readout = nodes
    if len(source.inputs) != 1:
        raise InputError("the model has several input nodes; concatenate its inputs into one array")
    if not source.initialized or readout.Wout is None:
        raise InputError("the model has not been trained; call its fit method first")
    return reservoir, readout


def _disconnect_unreachable_units(weights: ReservoirpyWeights) -> None:
    """Zero the outgoing weights of units that stay at 0. Large ones would amplify quantization error."""
    units = weights.unit_columns
    is_reachable = np.ones(weights.unit_weights.shape[1], bool)
    is_reachable[units] = weights.activation == "sigmoid"  # only the sigmoid is nonzero at 0
    while (frontier := weights.unit_weights[:, is_reachable].any(axis=1) & ~is_reachable[units]).any():
        is_reachable[units] |= frontier
    weights.unit_weights[:, ~is_reachable] = weights.readout_weights[:, ~is_reachable] = 0


def _identify_activation(reservoir: Any) -> str:
    from reservoirpy import activationsfunc

    for name in _ACTIVATIONS:
        if reservoir.activation in (getattr(activationsfunc, name), getattr(np, name, None)):
            return name
    name = getattr(reservoir.activation, "__name__", "unnamed")
    raise InputError(f"the activation {name!r} cannot be imported; use one of {', '.join(_ACTIVATIONS)}")


def _append_bias(weights: FloatArray, bias: Any) -> FloatArray:
    return np.column_stack([weights, np.broadcast_to(_to_dense(bias).ravel(), len(weights))])


def _to_dense(weights: Any) -> FloatArray:
    return np.asarray(weights.toarray() if issparse(weights) else weights, dtype=float)
