"""The table of log formats, and the selection of a reader for a file.

To add a format, write a module with a `read_FORMAT(path, data) -> Log` function and add a row to
`LOG_FORMATS`. A reader checks `log_limits` before it allocates its columns.
"""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from esngen.common.errors import InputError
from esngen.common.file_io import read_limited_bytes
from esngen.readers.channel_csv import is_channel_csv, read_channel_csv
from esngen.readers.database_exports import (
    is_influxdb_csv,
    is_state_history,
    read_influxdb_csv,
    read_state_history,
)
from esngen.readers.excel import read_excel
from esngen.readers.gzip_files import GZIP_SIGNATURE, decompress_gzip
from esngen.readers.infiniium import is_infiniium_csv, read_infiniium_csv
from esngen.readers.json_files import is_json, read_json
from esngen.readers.log_limits import LOG_LIMITS
from esngen.readers.long_table import pivot_long_table
from esngen.readers.lvm import is_lvm, read_lvm
from esngen.readers.matlab import is_mat_file, read_mat_file
from esngen.readers.numpy_files import read_npy, read_npz
from esngen.readers.parquet import read_parquet
from esngen.readers.table import Column, Log
from esngen.readers.tdms import read_tdms
from esngen.readers.tektronix import (
    is_tektronix_with_side_settings,
    is_tektronix_with_top_settings,
    read_tektronix_with_side_settings,
    read_tektronix_with_top_settings,
)
from esngen.readers.text.reader import read_delimited_text
from esngen.readers.wav import read_wav


class LogFormat(NamedTuple):
    """A file format. Both functions take the file's path and its content.

    Attributes:
        name: The format's name in error messages.
        matches: Whether a file has this format, by its suffix or by a signature in its content.
        read: The reader. Any exception other than `InputError` is reported as a corrupt file.
    """

    name: str
    matches: Callable[[Path, bytes], bool]
    read: Callable[[Path, bytes], Log]


def _match_binary(signature: bytes | None, *suffixes: str) -> Callable[[Path, bytes], bool]:
    """`signature` is a regular expression for the start of the file."""
    return lambda path, data: path.suffix.lower() in suffixes or bool(signature and re.match(signature, data))


# The first matching row applies. A file that matches no row is read as delimited text.
LOG_FORMATS = (
    LogFormat(".npy", _match_binary(b"\x93NUMPY", ".npy"), read_npy),
    LogFormat(".npz", _match_binary(None, ".npz"), read_npz),
    LogFormat("Parquet", _match_binary(b"PAR1\x15", ".parquet", ".pq"), read_parquet),
    LogFormat("Excel", _match_binary(None, ".xlsx", ".xlsm"), read_excel),
    LogFormat("WAV", _match_binary(b"(?s)RIFF....WAVE", ".wav"), read_wav),
    LogFormat("TDMS", _match_binary(b"(?s)TDSm.\0", ".tdms"), read_tdms),
    LogFormat("MATLAB", is_mat_file, read_mat_file),
    LogFormat("JSON", is_json, read_json),
    LogFormat("LabVIEW .lvm", is_lvm, read_lvm),
    LogFormat("Tektronix CSV", is_tektronix_with_side_settings, read_tektronix_with_side_settings),
    LogFormat("Tektronix CSV", is_tektronix_with_top_settings, read_tektronix_with_top_settings),
    LogFormat("Infiniium CSV", is_infiniium_csv, read_infiniium_csv),
    LogFormat("oscilloscope CSV", is_channel_csv, read_channel_csv),
    LogFormat("InfluxDB CSV", is_influxdb_csv, read_influxdb_csv),
    LogFormat("state history CSV", is_state_history, read_state_history),
)


def read_log(
    path: Path, missing: float | Sequence[float] | None = None, reserved_names: Collection[str | None] = ()
) -> Log:
    """Read a log in any supported format, with one column per signal.

    Args:
        path: The file, which may be compressed with gzip.
        missing: One or more markers. Values equal to one become NaN.
        reserved_names: Selectors of the sequence and the label, which never name the signals of a long table.

    The result may have `parse_errors`; `read_valid_log` rejects such a log.
    """
    log = pivot_long_table(_parse_log(path, read_limited_bytes(path, LOG_LIMITS["bytes"])), reserved_names)
    columns = log.columns
    for marker in [] if missing is None else np.atleast_1d(missing).tolist():
        columns = [_mask_missing(column, marker) for column in columns]
    return replace(log, columns=columns, diagnostics=[f"{path}: {message}" for message in log.diagnostics])


def read_valid_log(
    path: Path, missing: float | Sequence[float] | None, reserved_names: Collection[str | None] = ()
) -> Log:
    """Call `read_log`, and raise the log's first parse error, if any, as an `InputError`."""
    log = read_log(path, missing, reserved_names)
    if log.parse_errors:
        raise InputError(log.parse_errors[0])
    return log


def _parse_log(path: Path, data: bytes) -> Log:
    if data.startswith(GZIP_SIGNATURE):
        data = decompress_gzip(path, data)
    inner_path = Path(path.stem) if path.suffix.lower() == ".gz" else path
    log_format = next((candidate for candidate in LOG_FORMATS if candidate.matches(inner_path, data)), None)
    if log_format is None:
        return read_delimited_text(path, data)
    try:
        with warnings.catch_warnings(action="ignore"):
            return log_format.read(path, data)
    except InputError:
        raise
    # The format libraries have no common exception class for corrupt input.
    except (Exception, pl.exceptions.PanicException) as error:
        reason = str(error).strip().partition("\n")[0][:100] or type(error).__name__
        raise InputError(
            f"{path} is corrupt, or is not a numeric log in {log_format.name} format: {reason}"
        ) from None


def _mask_missing(column: Column, marker: float) -> Column:
    values = column.cells.values
    # A binary file may store the marker in single precision.
    float32_marker = float(np.float32(np.clip(marker, -3e38, 3e38)))
    is_marker = (values == marker) | (values == float32_marker)
    return replace(column, cells=replace(column.cells, values=np.where(is_marker, np.nan, values)))
