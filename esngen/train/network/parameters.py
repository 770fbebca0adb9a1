"""The network as the optimizers see it: one parameter vector θ, on standardized signals.

It is the equation in model/model.py without the clamps, and with each unit's state divided by that unit's
nonlinearity gain g. For inputs v, unit states x, outputs y, leaks a and output leak d:

    x' = (1 - a) x + a f(g s) / g        s = [Win, W, Wfb, b] [v, x, y, 1]
    y' = (1 - d) y + d [Wout, c] [v, x', y, 1]

The weights then determine the linearized dynamics, and g alone the nonlinearity. A unit with g = 0 is linear.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from esngen.common.arrays import BoolArray, FloatArray


class ParameterViews(NamedTuple):
    """Writable views of a vector that has one entry per parameter."""

    weights: NDArray[Any]  # (states, signals): one row per unit, then one per output
    log_leak: NDArray[Any]  # (units,) log a
    nonlinearity_gain: NDArray[Any]  # (units,) g
    initial_state: NDArray[Any]  # (states,) [x, y] before the first row
    initial_gain: NDArray[Any]  # (units, start inputs) adds to x the first row's inputs times this


@dataclass(frozen=True)
class ParameterLayout:
    """A network's dimensions. `v`, `x` and `y` are slices of the signal vector [v, x, y, 1]."""

    input_count: int
    unit_count: int
    output_count: int
    start_inputs: tuple[int, ...] = ()  # indices of the inputs on which the initial state depends

    @property
    def v(self) -> slice:
        return slice(0, self.input_count)

    @property
    def x(self) -> slice:
        return slice(self.input_count, self.input_count + self.unit_count)

    @property
    def y(self) -> slice:
        return slice(self.input_count + self.unit_count, -1)

    @property
    def state_count(self) -> int:
        return self.unit_count + self.output_count

    @property
    def signal_count(self) -> int:
        return self.input_count + self.state_count + 1

    @property
    def weight_count(self) -> int:
        return self.state_count * self.signal_count

    @property
    def parameter_count(self) -> int:
        return self.weight_count + (2 + len(self.start_inputs)) * self.unit_count + self.state_count

    def split_vector(self, vector: NDArray[Any]) -> ParameterViews:
        """Return views of `vector`, which has shape (parameter_count,) and any dtype."""
        leak_start = self.weight_count
        gain_start, state_start = leak_start + self.unit_count, leak_start + 2 * self.unit_count
        return ParameterViews(
            vector[:leak_start].reshape(self.state_count, self.signal_count),
            vector[leak_start:gain_start],
            vector[gain_start:state_start],
            vector[state_start : state_start + self.state_count],
            vector[state_start + self.state_count :].reshape(self.unit_count, len(self.start_inputs)),
        )


@dataclass(frozen=True, eq=False)
class TrainableNetwork:
    """A parameter vector and the fixed properties of its network.

    Attributes:
        layout: Dimensions.
        quadratic: Whether f is the quadratic activation. Otherwise it is tanh, which also represents sigmoid.
        theta: (parameter_count,) parameter vector.
        trainable_mask: (parameter_count,); True for the parameters that an optimizer may change.
        output_leak: d, per row of the log.
        decimation_factor: Number of the log's rows per step of this network.
    """

    layout: ParameterLayout
    quadratic: bool
    theta: FloatArray
    trainable_mask: BoolArray
    output_leak: float = 1.0
    decimation_factor: int = 1

    @classmethod
    def create_zero_network(
        cls, layout: ParameterLayout, *, quadratic: bool, feedback: bool, output_leak: float = 1.0
    ) -> Self:
        """Return the network with θ = 0: zero weights, and linear units with a leak of 1."""
        trainable_mask = np.ones(layout.parameter_count, dtype=bool)
        is_trainable = layout.split_vector(trainable_mask)
        is_trainable.weights[:, layout.y] = feedback
        is_trainable.initial_state[layout.unit_count :] = feedback or output_leak < 1
        return cls(layout, quadratic, np.zeros(layout.parameter_count), trainable_mask, output_leak)

    @property
    def parameter_views(self) -> ParameterViews:
        return self.layout.split_vector(self.theta)

    @property
    def trainable_views(self) -> ParameterViews:
        return self.layout.split_vector(self.trainable_mask)

    @property
    def trainable_count(self) -> int:
        return int(np.count_nonzero(self.trainable_mask))

    @property
    def has_trainable_feedback(self) -> bool:
        return bool(self.trainable_views.weights[:, self.layout.y].any())

    @property
    def output_leak_per_step(self) -> float:
        factor = self.decimation_factor
        return 1 - (1 - self.output_leak) ** factor if factor > 1 else self.output_leak

    def copy(self) -> Self:
        """Return a network whose parameters and mask can be modified in place."""
        return replace(self, theta=self.theta.copy(), trainable_mask=self.trainable_mask.copy())

    def with_parameters(self, theta: FloatArray) -> Self:
        return replace(self, theta=theta)

    def with_activation(self, *, quadratic: bool) -> Self:
        """Return a copy with the given activation. Gains become nonnegative, as the quadratic requires."""
        network = replace(self.copy(), quadratic=quadratic)
        np.abs(network.parameter_views.nonlinearity_gain, out=network.parameter_views.nonlinearity_gain)
        return network

    def freeze_all_but_weights(self) -> Self:
        """Return a copy in which only the weight matrix is trainable, as in Williams and Zipser's network."""
        network = self.copy()
        network.trainable_mask[self.layout.weight_count :] = False
        return network

    def rescale_time_step(self, decimation_factor: int) -> Self:
        """Return a copy with about the same dynamics at another rate, treating each leak as an Euler step."""
        network = replace(self.copy(), decimation_factor=decimation_factor)
        log_leak = network.parameter_views.log_leak
        log_leak[:] = np.minimum(log_leak + np.log(decimation_factor / self.decimation_factor), 0)
        return network
