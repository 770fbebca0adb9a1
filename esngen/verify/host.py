"""Runs a header on the host, through cffi."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi

from esngen.common.arrays import FloatArray
from esngen.common.file_io import PathLike
from esngen.render.manifest import Manifest
from esngen.toolchain.compilers import find_host_compiler
from esngen.toolchain.process import run_compiler
from esngen.verify.runner import Runner, build_harness_arguments

_BUFFER_BYTES = 1 << 24


class HostRunner(Runner):
    """Compiles the harness, with the extra compiler `flags`, as a shared library in this process."""

    def __init__(self, header: Path, manifest: Manifest, flags: Sequence[str] = ()) -> None:
        super().__init__(manifest, "host")
        self._ffi = cffi.FFI()
        self._declared_symbols: set[str] = set()
        self._library = load_library(self._ffi, [*build_harness_arguments(header, manifest), *flags])

    def _get_batch_size(self, row_bytes: int) -> int:
        return _BUFFER_BYTES // row_bytes

    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        if symbol not in self._declared_symbols:
            self._ffi.cdef(f"void {symbol}(int32_t, const void *, void *);")
            self._declared_symbols.add(symbol)
        output_data = bytearray(output_size)
        getattr(self._library, symbol)(row_count, *map(self._ffi.from_buffer, (input_data, output_data)))
        return bytes(output_data)


def load_library(ffi: Any, compiler_arguments: Sequence[str]) -> Any:
    """Compile a shared library with the host compiler, and open it with the `cffi.FFI` instance `ffi`."""
    # Windows cannot delete a library that is still loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        library = str(Path(directory, "library.so"))
        run_compiler([*find_host_compiler(), *compiler_arguments, "-shared", "-fPIC", "-o", library])
        return ffi.dlopen(library)


def run_header(header: PathLike, inputs: Any) -> FloatArray:
    """Compile an exported header and run its `step` over one recording, from the initial state.

    Args:
        header: The path of the header. Its manifest must be in the same directory.
        inputs: An array of shape (rows, inputs) or a data frame, in the units of the training data.

    Returns:
        The outputs, of shape (rows, outputs).
    """
    manifest = Manifest.from_header(Path(header))
    runner = HostRunner(Path(header), manifest)
    runner.init()
    return runner.step(manifest.model.to_input_matrix(inputs)).astype(float)
