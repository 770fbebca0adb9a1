"""The model that every trainer returns and the exporter reads.

v   = (clamp(u, input range) - offset) / scale
x'  = (1 - a) x + a f(Win v + W x + Wfb y + b)
y'  = clamp((1 - d) y + d (Wout [v, x', y] + c))
out = y' * output scale + output offset
"""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from esngen.common.arrays import (
    BoolArray,
    FloatArray,
    broadcast_to_shape,
    create_default_names,
    is_recording_list,
    to_matrix,
    validate_array,
)
from esngen.common.errors import InputError
from esngen.common.file_io import PathLike, write_atomically
from esngen.common.overwrite import check_model_replaceable
from esngen.common.size_limits import MODEL_FILE_LIMITS, check_model_size
from esngen.common.versioned_json import read_json
from esngen.model import activations, serialization
from esngen.model.activations import Activation
from esngen.model.channel import Channel, stack_channels
from esngen.model.data_terms import DataTerms, validate_positive
from esngen.model.front_end import FrontEnd
from esngen.model.observer import Observer
from esngen.model.saturation import SaturationWarning, describe_saturation
from esngen.model.time_index import find_time_order
from esngen.model.training_metadata import TrainingMetadata

if TYPE_CHECKING:
    from esngen.model.float_reference import FloatNetworkArrays

Task = Literal["regression", "forecast", "classification"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model:
    """An immutable recurrent network with K inputs, N units and L outputs."""

    inputs: tuple[Channel, ...]
    outputs: tuple[Channel, ...]
    activation: Activation
    linear: BoolArray  # (N,) units whose f is the identity, clamped to ±1
    w_in: FloatArray  # (N, K)
    w: FloatArray  # (N, N)
    w_fb: FloatArray  # (N, L)
    bias: FloatArray  # (N,)
    leak: FloatArray  # (N,) the leak rates a
    w_out: FloatArray  # (L, K + N + L)
    out_bias: FloatArray  # (L,)
    output_leak: float  # the outputs' leak rate d
    x0: FloatArray  # (N,) the initial state
    y0: FloatArray  # (L,) standardized, like y
    horizon: int = 0  # of a forecaster: row t's outputs predict row t + horizon
    classes: tuple[int | float | str, ...] = ()  # of a classifier, whose outputs are their scores
    held_back_rmse: FloatArray | None = None  # (L,) the validation RMSE in the data's units, if known
    training: Mapping[str, Any] = field(default_factory=dict)  # JSON values; see TrainingMetadata
    sample_period_seconds: float | None = None  # the time between steps, if the log had a clock
    data_terms: DataTerms = field(default_factory=DataTerms)
    # Each of its products adds a column to `w_in` and `w_out`, after the inputs' columns.
    front_end: FrontEnd = field(default_factory=FrontEnd)
    # (N, K). The first step starts from clip(x0 + x0_gain v, ±1), for the first row's standardized inputs v.
    x0_gain: FloatArray | None = None
    observer: Observer | None = None

    def __post_init__(self) -> None:
        if self.activation not in tuple(activations.CODES):
            choices = ", ".join(activations.CODES)
            raise InputError(f"unknown activation {self.activation!r:.50}; use {choices}")
        k, n, o = len(self.network_inputs), len(np.atleast_1d(self.w)), len(self.outputs)
        check_model_size(inputs=k, units=n, outputs=o)
        shapes: dict[str, tuple[int, ...]] = {
            "w": (n, n),
            "w_in": (n, k),
            "w_fb": (n, o),
            "w_out": (o, k + n + o),
            **dict.fromkeys(("linear", "bias", "leak", "x0"), (n,)),
            **dict.fromkeys(("out_bias", "y0"), (o,)),
            **({} if self.held_back_rmse is None else {"held_back_rmse": (o,)}),
            **({} if self.x0_gain is None else {"x0_gain": (n, len(self.inputs))}),
        }
        for name, shape in shapes.items():
            dtype = bool if name == "linear" else float
            array = validate_array(name, getattr(self, name), shape).astype(dtype)
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        object.__setattr__(self, "output_leak", float(validate_array("output_leak", self.output_leak, ())))
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        object.__setattr__(self, "training", dict(self.training))
        object.__setattr__(self, "classes", tuple(self.classes))
        if self.sample_period_seconds is not None:
            period = validate_positive("sample_period_seconds", self.sample_period_seconds)
            object.__setattr__(self, "sample_period_seconds", period)
        if type(self.horizon) is not int or not 0 <= self.horizon < 2**31:
            raise InputError(f"the horizon must be a non-negative integer, not {self.horizon!r:.50}")
        if self.classes and (
            list(map(str, self.classes)) != self.output_names
            or len({(channel.low, channel.high) for channel in self.outputs}) > 1
        ):
            raise InputError("a classifier needs one output named after each class, all with the same range")
        if self.held_back_rmse is not None and np.any(self.held_back_rmse < 0):
            raise InputError("held_back_rmse must not be negative")
        if not all(0 < leak <= 1 for leak in (*self.leak, self.output_leak)):
            raise InputError("every leak must be above 0 and at most 1")
        if self.observer is not None:
            self.observer.check_shapes(n, o)
            if self.task != "regression":
                raise InputError(f"an observer needs a regression model, not a {self.task} model")
        low, high = stack_channels(self.outputs).standard_range
        if np.any(np.abs(self.x0) > 1) or np.any((self.y0 < low) | (self.y0 > high)):
            raise InputError("the initial state must lie within ±1 for units, and in range for outputs")

    @classmethod
    def from_weights(
        cls,
        *,
        w_in: ArrayLike,
        w: ArrayLike,
        w_out: ArrayLike,
        bias: ArrayLike = 0.0,
        out_bias: ArrayLike = 0.0,
        activation: Activation = "tanh",
        input_range: ArrayLike = (-1, 1),
        output_range: ArrayLike | None = None,
        leak: ArrayLike = 1.0,
        w_fb: ArrayLike = 0.0,
        output_leak: float = 1.0,
        linear: ArrayLike = False,
    ) -> Self:
        """Return a model with no scaling and a zero initial state. Scalars are broadcast.

        Args:
            w_in: (N, K) input weights.
            w: (N, N) recurrent weights.
            w_out: readout weights on [inputs, units], or on [inputs, units, previous outputs].
            bias: (N,) unit biases.
            out_bias: (L,) readout biases.
            activation: "tanh", "sigmoid" or "quadratic".
            input_range: (low, high), or one such pair per input. Inputs saturate outside it.
            output_range: the same for the outputs. The default is the readout's bound.
            leak: (N,) leak rates in (0, 1].
            w_fb: (N, L) feedback weights from the previous outputs to the units.
            output_leak: the outputs' leak rate, in (0, 1].
            linear: (N,) whether each unit is linear, with saturation at ±1.
        """
        w_in, w = to_matrix(w_in, "w_in"), to_matrix(w, "w")
        w_out = np.atleast_2d(validate_array("w_out", w_out))
        k, n, o = w_in.shape[1], len(w), len(w_out)
        check_model_size(inputs=k, units=n, outputs=o)
        if w_out.shape == (o, k + n):
            w_out = np.hstack([w_out, np.zeros((o, o))])
        elif w_out.shape != (o, k + n + o):
            raise InputError(f"w_out needs {k + n} columns, [inputs, units], but its shape is {w_out.shape}")
        out_bias = broadcast_to_shape("out_bias", out_bias, (o,))
        input_range = broadcast_to_shape("input_range", input_range, (k, 2))
        if output_range is None:
            bound = _compute_readout_bound(w_out, out_bias, np.abs(input_range).max(axis=1))
            output_range = bound[:, None] * [-1, 1]
        outputs = _create_unscaled_channels("y", broadcast_to_shape("output_range", output_range, (o, 2)))
        return cls(
            inputs=_create_unscaled_channels("u", input_range),
            outputs=outputs,
            activation=activation,
            linear=broadcast_to_shape("linear", linear, (n,)).astype(bool),
            w_in=w_in,
            w=w,
            w_fb=broadcast_to_shape("w_fb", w_fb, (n, o)),
            bias=broadcast_to_shape("bias", bias, (n,)),
            leak=broadcast_to_shape("leak", leak, (n,)),
            w_out=w_out,
            out_bias=out_bias,
            output_leak=output_leak,
            x0=np.zeros(n),
            y0=np.array([min(max(0, channel.low), channel.high) for channel in outputs]),
        )

    def __repr__(self) -> str:
        return f"<Model {self.input_names} -> {self.units} {self.activation} units -> {self.output_names}>"

    @property
    def units(self) -> int:
        """The unit count N."""
        return len(self.w)

    @property
    def network_inputs(self) -> tuple[Channel, ...]:
        """The inputs, followed by the front end's products."""
        return (*self.inputs, *self.front_end.describe_products(self.inputs))

    @cached_property
    def core(self) -> "Model":
        """The recurrent network alone: a model of the front end's features, at their rate, starting at x0."""
        if self.front_end == FrontEnd() and self.x0_gain is None and self.observer is None:
            return self
        return dataclasses.replace(
            self, inputs=self.network_inputs, front_end=FrontEnd(), x0_gain=None, observer=None
        )

    @property
    def input_names(self) -> list[str]:
        return [channel.name for channel in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [channel.name for channel in self.outputs]

    @property
    def unit_weights(self) -> FloatArray:
        """[Win, W, Wfb], which multiplies the signals [v, x, y] as `w_out` does."""
        return np.hstack([self.w_in, self.w, self.w_fb])

    @property
    def task(self) -> Task:
        """The kind of model, derived from `classes` and `horizon`."""
        return "classification" if self.classes else "forecast" if self.horizon else "regression"

    @property
    def metadata(self) -> TrainingMetadata:
        """`training`, with typed keys."""
        return cast(TrainingMetadata, self.training)

    def with_metadata(self, metadata: TrainingMetadata) -> Self:
        """Return a copy whose `training` is updated with `metadata`."""
        return dataclasses.replace(self, training={**self.training, **metadata})

    @property
    def weight_count(self) -> int:
        """The number of nonzero weights of the units and the readout, excluding biases."""
        return int(np.count_nonzero(self.unit_weights) + np.count_nonzero(self.w_out))

    @property
    def has_unit_feedback(self) -> bool:
        """Whether a unit reads a previous output."""
        return bool(self.w_fb.any())

    @property
    def has_readout_feedback(self) -> bool:
        """Whether the readout reads a previous output."""
        return bool(self.w_out[:, -len(self.outputs) :].any())

    @property
    def has_feedback(self) -> bool:
        """Whether any weight reads a previous output. The output leak does not count."""
        return self.has_unit_feedback or self.has_readout_feedback

    @property
    def has_output_recurrence(self) -> bool:
        """Whether an output depends directly on previous outputs, through the readout or the output leak."""
        return self.has_readout_feedback or self.output_leak < 1

    def predict(self, u: Any, measured: Any = None) -> Any:
        """Run the model from its initial state, and return outputs of shape (rows, L), in the data's units.

        `u` is an array of shape (rows, K) or a data frame. A list of recordings gives a list of outputs.
        Each row is one step, in the model's units. Issues a `SaturationWarning` if an input is clamped.

        `measured`, for a model with an observer, holds the measured outputs in the same form as `u`, with NaN
        where an output was not measured. Each row corrects the state after that row's outputs are computed.
        """
        self._warn_of_saturation(u)
        return self.simulate(u, measured)

    def simulate(self, u: Any, measured: Any = None) -> Any:
        """Return what `predict` does, with no warning where an input is clamped."""
        network = self.core.to_network_arrays()

        def run_recording(recording: Any, measurements: Any = None) -> FloatArray:
            order, inputs = find_time_order(recording), self.to_input_matrix(recording)
            if measured is not None:
                measurements = self.to_measurement_matrix(measurements, len(inputs))[order]
            outputs = self._run_stages(network, inputs[order], measurements)
            return outputs if isinstance(order, slice) else outputs[np.argsort(order)]

        if not is_recording_list(u):
            return run_recording(u, measured)
        if measured is None:
            return list(map(run_recording, u))
        if not is_recording_list(measured) or len(measured) != len(u):
            raise InputError(f"measured must be a list of {len(u)} recordings, like the inputs")
        return list(map(run_recording, u, measured))

    def _run_stages(
        self, network: "FloatNetworkArrays", inputs: FloatArray, measured: FloatArray | None
    ) -> FloatArray:
        from esngen.model.float_reference import run_network
        from esngen.model.observer_reference import simulate_observer
        from esngen.model.stages import prepare_recording

        if measured is not None:
            return simulate_observer(self, inputs, measured)
        if self.core is self:
            return run_network(network, inputs)
        return self.front_end.hold_outputs(run_network(*prepare_recording(self, inputs)), len(inputs))

    def standardize_inputs(self, inputs: FloatArray) -> FloatArray:
        """Return v for inputs of shape (rows, K), in the data's units. NaN becomes 0."""
        channels = stack_channels(self.inputs)
        return np.nan_to_num(channels.standardize(inputs.clip(channels.low, channels.high)))

    def compute_initial_units(self, first_inputs: FloatArray) -> FloatArray:
        """Return the (N,) units before the first step, whose standardized inputs have the shape (K,)."""
        return self.x0 if self.x0_gain is None else (self.x0 + self.x0_gain @ first_inputs).clip(-1, 1)

    def find_saturated_inputs(self, u: Any) -> Any:
        """Return a (rows, K) boolean mask, true where an input is clamped. `u` is as for `predict`."""
        if is_recording_list(u):
            return [self.find_saturated_inputs(recording) for recording in u]
        matrix, channels = self.to_input_matrix(u), stack_channels(self.inputs)
        return (matrix < channels.low) | (matrix > channels.high)

    def classify(self, u: Any) -> Any:
        """Return the label of each row of `u`, as for `predict`. A recording's label is its last row's."""
        if self.task != "classification":
            raise InputError("this model is not a classifier")
        labels = np.array(self.classes, dtype=object if len(set(map(type, self.classes))) > 1 else None)
        self._warn_of_saturation(u)
        if is_recording_list(u):
            return [labels[scores.argmax(axis=1)] for scores in self.simulate(u)]
        return labels[self.simulate(u).argmax(axis=1)]

    @property
    def closes_loop(self) -> bool:
        """Whether the outputs are the next row's inputs."""
        return self.horizon == 1 and self.input_names == self.output_names

    def generate(self, history: Any, steps: int, *, warn: bool = True) -> FloatArray:
        """Forecast the `steps` rows after `history`, of shape (rows, K), feeding each forecast back.

        With `warn`, issues a `SaturationWarning` if a value of `history` is clamped.
        """
        from esngen.model.float_reference import run_network
        from esngen.model.stages import run_closed_loop

        if not self.closes_loop:
            raise InputError("only a one-step forecaster whose inputs are its targets can run in closed loop")
        inputs = self.to_input_matrix(history)[find_time_order(history)]
        if not len(inputs) or steps < 1:
            raise InputError("closed-loop generation needs at least one row of history, and one step")
        if warn:
            self._warn_of_saturation(inputs)
        if self.core is not self:
            return run_closed_loop(self, inputs, steps)
        return run_network(self.to_network_arrays(), inputs, steps - 1)[-steps:]

    def to_network_arrays(self, *, single_precision: bool = False) -> "FloatNetworkArrays":
        """Return the arrays that `run_network` takes. In float32 they are the float header's constants."""
        from esngen.model.float_reference import FloatNetworkArrays

        to_array = partial(np.array, dtype=np.float32 if single_precision else np.float64, order="C")
        codes = activations.FLOAT_HEADER_CODES if single_precision else activations.CODES
        inputs, outputs = stack_channels(self.inputs), stack_channels(self.outputs)
        output_low, output_high = outputs.standard_range
        return FloatNetworkArrays(
            input_low=to_array(inputs.low),
            input_high=to_array(inputs.high),
            input_offset=to_array(inputs.offset),
            input_gain=to_array(1 / inputs.scale),
            unit_columns=to_array(self.unit_weights.T),
            bias=to_array(self.bias),
            leak=to_array(self.leak),
            activation_codes=np.where(self.linear, activations.LINEAR, codes[self.activation]).astype(
                np.int64
            ),
            readout=to_array(self.w_out),
            out_bias=to_array(self.out_bias),
            output_leak=to_array([self.output_leak] * len(self.outputs)),
            output_low=to_array(output_low),
            output_high=to_array(output_high),
            output_offset=to_array(outputs.offset),
            output_scale=to_array(outputs.scale),
            initial_signals=to_array([*[0] * len(self.inputs), *self.x0, *self.y0]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document of the model file."""
        return serialization.serialize_model(self)

    @classmethod
    def from_dict(cls, document: Any) -> Self:
        """Validate and load the JSON document of a model file."""
        return cls(**serialization.deserialize_fields(document))

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the model file atomically. Only with `force` does it replace a file that is not a model."""
        check_model_replaceable(Path(path), force=force)
        write_atomically({Path(path): serialization.format_document(self.to_dict())})

    def _warn_of_saturation(self, u: Any) -> None:
        masks = self.find_saturated_inputs(u if is_recording_list(u) else [self.to_input_matrix(u)])
        if any(mask.any() for mask in masks):
            warnings.warn(describe_saturation(self.inputs, masks), SaturationWarning, stacklevel=3)

    def to_input_matrix(self, u: Any) -> FloatArray:
        """Return one recording, an array or a data frame, with the shape (rows, K)."""
        # With default input names, a data frame that lacks those names is read by position.
        has_custom_names = self.input_names != create_default_names("u", len(self.inputs))
        by_name = has_custom_names or set(self.input_names) <= set(getattr(u, "columns", ()))
        matrix = to_matrix(u, "the inputs", self.input_names if by_name else None)
        if matrix.shape[1] != len(self.inputs):
            raise InputError(f"the inputs must have the shape (rows, {len(self.inputs)}), not {np.shape(u)}")
        return matrix

    def to_measurement_matrix(self, measured: Any, row_count: int) -> FloatArray:
        """Return one recording's measured outputs, an array or a data frame, with the shape (rows, L)."""
        if self.observer is None:
            raise InputError("this model has no observer to use measurements; train it with --observer")
        has_custom_names = self.output_names != create_default_names("y", len(self.outputs))
        by_name = has_custom_names or set(self.output_names) <= set(getattr(measured, "columns", ()))
        matrix = to_matrix(measured, "the measurements", self.output_names if by_name else None)
        if matrix.shape != (shape := (row_count, len(self.outputs))):
            raise InputError(f"the measurements must have the shape {shape}, not {matrix.shape}")
        return matrix


def load(path: PathLike) -> Model:
    """Read a model file. Raises InputError if it is invalid or has a newer version."""
    document = read_json(Path(path), serialization.FORMAT, MODEL_FILE_LIMITS)
    try:
        return Model.from_dict(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _create_unscaled_channels(prefix: str, ranges: FloatArray) -> tuple[Channel, ...]:
    names = create_default_names(prefix, len(ranges))
    # A wide range with integer bounds, such as (0, 4095), is assumed to be in ADC counts.
    is_integer = np.all(ranges == np.rint(ranges), axis=1) & (ranges[:, 1] - ranges[:, 0] >= 15)
    return tuple(
        Channel(name, ranges[i, 0], ranges[i, 1], whole=bool(is_integer[i])) for i, name in enumerate(names)
    )


def _compute_readout_bound(w_out: FloatArray, out_bias: FloatArray, input_bound: FloatArray) -> FloatArray:
    """Return the maximum magnitude of each output, given that every unit is within ±1."""
    k, o = len(input_bound), len(w_out)
    direct = np.abs(out_bias) + np.abs(w_out[:, :k]) @ input_bound + np.abs(w_out[:, k:-o]).sum(axis=1)
    feedback = np.abs(w_out[:, -o:])
    if np.abs(np.linalg.eigvals(feedback)).max() >= 1:
        raise InputError(
            "the readout's feedback weights are too large to bound the outputs; give output_range"
        )
    bound = np.linalg.solve(np.eye(o) - feedback, direct)
    return np.where(bound > 0, bound, 1.0)
