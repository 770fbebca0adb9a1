"""Runs a header on a board that has been flashed with the test firmware."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from esngen.common.errors import HeaderExecutionError
from esngen.deploy.serial.build_id import list_compatible_build_ids
from esngen.deploy.serial.protocol import Command, SerialClient
from esngen.render.manifest import Manifest
from esngen.verify.runner import HarnessFunction, Runner, list_harness_functions

_MIN_PAYLOAD_BYTES = 128  # larger frames would amortize USB latency better, but use more of a Uno's RAM
_MAX_BATCH_SIZE = 32  # bounds the reply time of a slow chip


def compute_payload_size(functions: Iterable[HarnessFunction]) -> int:
    """Return the size in bytes of the firmware's payload buffers: a multiple of 4 that holds any one row."""
    size = max(
        _MIN_PAYLOAD_BYTES,
        *(max(function.input_row_bytes, function.output_row_bytes) for function in functions),
    )
    return size + -size % 4


class SerialRunner(Runner):
    """Performs the handshake, and raises HeaderExecutionError unless the firmware was built from `header`."""

    def __init__(
        self, header: Path, manifest: Manifest, client: SerialClient, *, emulated: bool = False
    ) -> None:
        self.client, self.hello_reply = client, client.send_hello()
        board_name, build_id = self.hello_reply.board_name, self.hello_reply.build_id
        super().__init__(manifest, f"emulated {board_name}" if emulated else f"{board_name} on {client.port}")
        if build_id not in (expected_ids := list_compatible_build_ids(header, manifest)):
            raise HeaderExecutionError(
                f"the {self.name} has build {build_id.hex()}, but {header} gives "
                f"build {expected_ids[0].hex()}; run 'esngen flash' with this header"
            )
        functions = list_harness_functions(manifest)
        self._commands = {
            function.symbol: Command.FIRST_FUNCTION + index for index, function in enumerate(functions)
        }
        self._payload_size = compute_payload_size(functions)
        self._cycle_counts: Counter[str] = Counter()
        self._row_counts: Counter[str] = Counter()

    def get_mean_cycles(self, name: str) -> float | None:
        """Return the harness function's cycles per row, including its loop, or None if it has not run."""
        symbol = self.functions[name].symbol
        return self._cycle_counts[symbol] / self._row_counts[symbol] if self._row_counts[symbol] else None

    def _get_batch_size(self, row_bytes: int) -> int:
        return min(_MAX_BATCH_SIZE, self._payload_size // row_bytes)

    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        reply = self.client.send_request(self._commands[symbol], row_count, input_data)
        if len(reply.payload) != output_size:
            raise HeaderExecutionError(
                f"the {self.name} replied with {len(reply.payload)} bytes instead of {output_size}; "
                "flash it again"
            )
        self._cycle_counts[symbol] += reply.cycles
        self._row_counts[symbol] += row_count
        return reply.payload
