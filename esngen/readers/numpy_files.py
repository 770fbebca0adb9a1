"""Readers for NumPy's .npy and .npz files. Pickled objects are rejected."""

import io
from pathlib import Path

import numpy as np

from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.log_limits import check_zip_size
from esngen.readers.table import Log
from esngen.readers.typed_columns import count_rows, create_log_from_arrays, orient_matrix


def read_npy(path: Path, data: bytes) -> Log:
    """Read a single array, in any shape that `create_log_from_arrays` accepts."""
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return create_log_from_arrays(path, {"": orient_matrix(array)}, [])


def read_npz(path: Path, data: bytes) -> Log:
    """Read the arrays with the highest row count. Shorter arrays are typically metadata, and are skipped."""
    check_zip_size(path, data)
    archive = np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False)
    arrays = {name: orient_matrix(array) for name, array in archive.items()}
    row_count = max(map(count_rows, arrays.values()), default=0)
    longest_arrays = {name: array for name, array in arrays.items() if count_rows(array) == row_count}
    diagnostics = []
    if skipped_names := [quote(name) for name in arrays if name not in longest_arrays]:
        diagnostics.append(
            f"skipped {format_count(len(skipped_names), 'array')} with fewer than {row_count} rows: "
            f"{format_truncated_list(skipped_names)}"
        )
    return create_log_from_arrays(path, longest_arrays, diagnostics)
