"""The test harness (host_sim/batch.c): its function table, its build flags and the runners' base class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esngen.online import blob
from esngen.render.manifest import Manifest
from esngen.toolchain.sources import get_resource_path

SampleArray = NDArray[Any]  # (rows, columns), in one of the harness's C types

_PLACEHOLDER_ROW = ((0,),)  # for a function that reads no input


class RowFormat(NamedTuple):
    dtype: type[np.generic]
    width: int

    @property
    def byte_count(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class HarnessFunction:
    """A function of host_sim/batch.c, which calls the header's function `name` once for each row.

    Attributes:
        name: The header's function without its prefix. The build defines `name.upper()` as its full name.
        input_row: The format of each row that it reads.
        output_row: The format of each row that it writes.
        latency_label: The label under which a board reports its latency, or None to report none.
    """

    name: str
    input_row: RowFormat
    output_row: RowFormat
    latency_label: str | None = None

    @property
    def symbol(self) -> str:
        return f"{self.name}_rows"

    @property
    def input_row_bytes(self) -> int:
        return self.input_row.byte_count

    @property
    def output_row_bytes(self) -> int:
        return self.output_row.byte_count


def list_harness_functions(manifest: Manifest) -> list[HarnessFunction]:
    """Return the harness functions that the manifest's header supports.

    A function's index in the result is its command number in the serial protocol. So add new rows at the
    end, with a condition that is false for headers that were exported without the function.
    """
    input_count, output_count = len(manifest.model.inputs), len(manifest.model.outputs)
    float_inputs, q_inputs = RowFormat(np.float32, input_count), RowFormat(np.int16, input_count)
    float_outputs, q_outputs = RowFormat(np.float32, output_count), RowFormat(np.int16, output_count)
    float_examples = RowFormat(np.float32, input_count + output_count)  # the inputs, then the targets
    q_examples = RowFormat(np.int16, input_count + output_count)
    blob_row, unused = RowFormat(np.uint8, blob.get_blob_size(manifest.model)), RowFormat(np.int32, 1)

    is_fixed, is_online = manifest.plan is not None, bool(manifest.config.online)
    has_integer_inputs = manifest.plan is not None and manifest.plan.has_integer_inputs
    has_input_check, count_row = manifest.version >= 2, RowFormat(np.int16, 1)
    has_observer = manifest.model.observer is not None
    table = [
        (True, HarnessFunction("init", unused, unused)),
        (True, HarnessFunction("step", float_inputs, float_outputs, "step")),
        (is_fixed, HarnessFunction("step_q", q_inputs, q_outputs, "step_q")),
        (is_fixed, HarnessFunction("quantize", float_inputs, q_inputs)),
        (has_integer_inputs, HarnessFunction("quantize_int", RowFormat(np.int32, input_count), q_inputs)),
        (is_online, HarnessFunction("learn", float_examples, float_outputs, "step + learn")),
        (is_online, HarnessFunction("reset", unused, unused)),
        (is_online, HarnessFunction("save", unused, blob_row)),
        (is_online, HarnessFunction("load", blob_row, RowFormat(np.uint8, 1))),
        (is_online and is_fixed, HarnessFunction("learn_q", q_examples, q_outputs, "step_q + learn_q")),
        (has_input_check, HarnessFunction("check_inputs", float_inputs, count_row)),
        (has_input_check and is_fixed, HarnessFunction("check_inputs_q", q_inputs, count_row)),
        (
            has_observer,
            HarnessFunction("correct_state", float_examples, float_outputs, "step + correct_state"),
        ),
        (
            has_observer and is_fixed,
            HarnessFunction("correct_state_q", q_examples, q_outputs, "step_q + correct_state_q"),
        ),
    ]
    return [function for is_supported, function in table if is_supported]


def build_harness_arguments(header: Path, manifest: Manifest, harness: str = "batch.c") -> list[str]:
    """Return the compiler flags for `header`, followed by the path of host_sim/`harness`."""
    prefix = manifest.config.name
    names = ["state", *(function.name for function in list_harness_functions(manifest))]
    sizes = {"INPUTS": len(manifest.model.inputs), "OUTPUTS": len(manifest.model.outputs)}
    if manifest.config.online:
        sizes["BLOB_BYTES"] = blob.get_blob_size(manifest.model)
    return [
        # Fused multiply-adds round differently from the reference implementation.
        *("-std=c99", "-O2", "-ffp-contract=off", "-include", str(header.resolve())),
        "-Werror=implicit-function-declaration",  # otherwise a missing function fails only when loaded
        *(f"-D{name.upper()}={prefix}_{name}" for name in names),
        *(f"-D{macro}={size}" for macro, size in sizes.items()),
        "-DSIZES_MATCH=" + "&&".join(f"{prefix.upper()}_{macro}=={macro}" for macro in sizes),
        get_resource_path("host_sim", harness),
    ]


def count_weight_bytes(manifest: Manifest) -> int:
    """Return the size of the nonzero weights, which is a lower bound on the header's flash usage."""
    if manifest.plan is None:
        return 4 * manifest.model.weight_count
    layers = (manifest.plan.units, manifest.plan.readout)
    return sum(int(np.count_nonzero(layer.weights)) * layer.widths.weight_bits // 8 for layer in layers)


class Runner(ABC):
    """A header that is compiled into the harness, with one network state.

    The methods from `start` to `load` call the header's function of the same name, once for each row.

    Attributes:
        name: What runs the header, as shown in reports: "host", "emulated Cortex-M4", ...
        functions: The header's harness functions by name, in the order of their serial commands.
    """

    def __init__(self, manifest: Manifest, name: str) -> None:
        self.name = name
        self.functions = {function.name: function for function in list_harness_functions(manifest)}

    def init(self) -> None:
        self.run_function("init")

    def step(self, inputs: ArrayLike) -> SampleArray:
        """Map float inputs (rows, inputs) to float32 outputs (rows, outputs)."""
        return self.run_function("step", inputs)

    def step_q(self, inputs: ArrayLike) -> SampleArray:
        """Map int16 inputs (rows, inputs) to int16 outputs (rows, outputs)."""
        return self.run_function("step_q", inputs)

    def learn(self, inputs: ArrayLike, targets: ArrayLike) -> SampleArray:
        """Call `step` and then `learn` with `targets` (rows, outputs). Returns the outputs of `step`."""
        return self.run_function("learn", np.column_stack([inputs, targets]))

    def learn_q(self, inputs: ArrayLike, targets: ArrayLike) -> SampleArray:
        """The int16 counterpart of `learn`."""
        return self.run_function("learn_q", np.column_stack([inputs, targets]))

    def reset(self) -> None:
        self.run_function("reset")

    def save(self) -> bytes:
        return self.run_function("save").tobytes()

    def load(self, saved: bytes) -> bool:
        """Return whether the header accepted the blob `saved`, which is padded to the blob size."""
        return bool(
            self.run_function("load", [list(saved.ljust(self.functions["load"].input_row_bytes))])[0, 0]
        )

    def run_function(self, name: str, inputs: ArrayLike = _PLACEHOLDER_ROW) -> SampleArray:
        """Run `self.functions[name]` on the rows of `inputs`, and return its output rows."""
        function = self.functions[name]
        output_type, output_width = function.output_row
        return self.run_symbol(function.symbol, inputs, function.input_row.dtype, output_width, output_type)

    def run_symbol(
        self, symbol: str, inputs: ArrayLike, input_type: type, output_width: int, output_type: type
    ) -> SampleArray:
        """Run the C function `symbol` on `inputs`, cast to `input_type`. Returns (rows, output_width)."""
        with np.errstate(over="ignore"):
            input_rows: SampleArray = np.ascontiguousarray(inputs, dtype=input_type)
        output_rows: SampleArray = np.zeros((len(input_rows), output_width), dtype=output_type)
        self.call_symbol(symbol, input_rows, output_rows)
        return output_rows

    def call_symbol(self, symbol: str, input_rows: SampleArray, output_rows: SampleArray) -> None:
        """Run the C function `symbol(row_count, in, out)` over all rows in batches, filling `output_rows`."""
        row_bytes = max(rows.shape[1] * rows.itemsize for rows in (input_rows, output_rows))
        batch_size = self._get_batch_size(row_bytes)
        for start in range(0, len(input_rows), batch_size):
            batch = slice(start, start + batch_size)
            outputs = output_rows[batch]
            result = self._call_batch(symbol, len(outputs), input_rows[batch].tobytes(), outputs.nbytes)
            outputs.flat[:] = np.frombuffer(result, outputs.dtype)

    @abstractmethod
    def _get_batch_size(self, row_bytes: int) -> int:
        """Return how many rows of `row_bytes` bytes one call can take."""

    @abstractmethod
    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        """Call the C function `symbol` once, and return the first `output_size` bytes of its output."""
