"""Writes the tables of `predict` and `task`.

A table has no place for a signature, and a user's log may have the same columns. So a hidden sidecar file,
`.NAME.esngen`, records the command that wrote NAME and the digest of its content.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from esngen.common.file_io import write_atomically
from esngen.common.overwrite import check_replaceable, has_signature
from esngen.data.csv_writer import to_csv
from esngen.data.table_writer import OutputTable, get_encoder

_RECORD_PREFIX = "esngen "


def check_table_path(
    path: Path | None, command: str, names: Sequence[str], *sources: Path, force: bool
) -> None:
    """Before the rows are computed, raise InputError if `write_table` cannot accept `path`."""
    if path is None:
        return
    get_encoder(path)
    header = to_csv(names, np.empty((0, len(names)))).rstrip("\n")

    def may_be_replaced(existing: Path) -> bool:
        return _is_recorded(existing, command) or has_signature(existing, header, len(header.encode()))

    check_replaceable(path, f"the output of '{command}'", may_be_replaced, *sources, force=force)
    check_replaceable(
        _get_record_path(path),
        "a checksum",
        lambda record: has_signature(record, _RECORD_PREFIX),
        force=force,
    )


def write_table(table: OutputTable, path: Path | None, command: str, *, force: bool) -> None:
    """Write to `path` in its suffix's format, or as CSV to standard output if it is None."""
    if path is None:
        # The newline is a second write, which fails if an unbuffered first one was silently truncated.
        print(to_csv(table.names, table.rows, table.labels).removesuffix("\n"))
        return
    content = get_encoder(path)(table)

    def may_be_replaced(existing: Path) -> bool:
        return _is_recorded(existing, command) or existing.read_bytes() == content

    check_replaceable(path, f"the output of '{command}'", may_be_replaced, force=force)
    write_atomically({path: content, _get_record_path(path): _format_record(command, content)})


def _get_record_path(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name}.esngen")


def _format_record(command: str, content: bytes) -> str:
    return f"{_RECORD_PREFIX}{command} sha256:{hashlib.sha256(content).hexdigest()}\n"


def _is_recorded(path: Path, command: str) -> bool:
    record_path = _get_record_path(path)
    return record_path.is_file() and has_signature(record_path, _format_record(command, path.read_bytes()))
