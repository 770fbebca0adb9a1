"""The build ID, by which the host detects firmware that was built from another header or other sources."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from esngen.render.header import compute_code_digest
from esngen.render.manifest import Manifest
from esngen.toolchain.sources import get_resource_path
from esngen.verify.runner import list_harness_functions

# The code digests of (host_sim/batch.c, firmware/app.c) in each earlier release whose firmware still behaves
# as the current one does, for the headers that it could be built with.
_COMPATIBLE_SOURCE_DIGESTS = [
    (
        "6af5bf96b33d2a8ee7e9a81a7a5083ce5d1348d5583b95bb737887d6f181a43b",
        "d4faa1ae1c3c21a0f4c22779efd55f998cf9e590ec605b41b375698db4e8440d",
    ),
]
# The IDs on flashed boards depend on the hashed text, so it keeps the spelling of the first release.
_HASHED_FUNCTION = "Entry(function={!r}, in_bytes={}, out_bytes={})"
_HASHED_SYMBOLS = {"init_rows": "start_rows"}


def compute_build_id(header: Path, manifest: Manifest) -> bytes:
    """Return the 8-byte ID of the firmware for `header` as it is on disk, ignoring comments and spacing."""
    sources = get_resource_path("host_sim", "batch.c"), get_resource_path("firmware", "app.c")
    return _hash_build(header, manifest, [_compute_file_digest(Path(source)) for source in sources])


def list_compatible_build_ids(header: Path, manifest: Manifest) -> list[bytes]:
    """Return the ID of the current firmware for `header`, followed by those of earlier releases."""
    earlier_ids = [_hash_build(header, manifest, digests) for digests in _COMPATIBLE_SOURCE_DIGESTS]
    return [compute_build_id(header, manifest), *earlier_ids]


def _hash_build(header: Path, manifest: Manifest, source_digests: Sequence[str]) -> bytes:
    functions = ", ".join(
        _HASHED_FUNCTION.format(
            _HASHED_SYMBOLS.get(function.symbol, function.symbol),
            function.input_row_bytes,
            function.output_row_bytes,
        )
        for function in list_harness_functions(manifest)
    )
    digests = [_compute_file_digest(header), *source_digests]
    return hashlib.sha256(f"({digests!r}, [{functions}])".encode()).digest()[:8]


def _compute_file_digest(source: Path) -> str:
    return compute_code_digest(source.read_text(errors="replace"))
