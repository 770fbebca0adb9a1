"""Encodes a table of numbers in the file format that a suffix names."""

import gzip
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.data.csv_writer import to_csv

# The readers do not parse files with these suffixes as CSV, and esngen has no writer for them.
_UNWRITABLE_SUFFIXES = (".npz", ".xlsx", ".xlsm", ".xls", ".ods", ".mat", ".tdms", ".lvm")
_MAX_RATE_ERROR = 1e-3  # relative; a WAV header stores an integer rate


@dataclass(frozen=True)
class OutputTable:
    """Rows to write.

    Attributes:
        names: The column names.
        rows: The values, of shape (row_count, len(names)). NaN is an empty cell.
        labels: A last column of text, named "label". None is an empty cell.
        sample_rate_hz: The rows' rate, which WAV requires.
        pcm_type: The narrowest integer type for WAV samples; None writes 32-bit float.
    """

    names: Sequence[str]
    rows: FloatArray
    labels: Sequence[str | None] | None = None
    sample_rate_hz: float | None = None
    pcm_type: type[np.signedinteger] | None = None


def get_encoder(path: Path) -> Callable[[OutputTable], bytes]:
    """Return the encoder for the suffix of `path`; CSV by default. Raises InputError if there is none."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        encode = get_encoder(path.with_suffix(""))
        return lambda table: gzip.compress(encode(table), mtime=0)
    if suffix in _UNWRITABLE_SUFFIXES:
        suffixes = ", ".join(_ENCODERS)
        raise InputError(f"cannot write {path}: esngen only reads {suffix} files; use .csv, {suffixes}")
    return _ENCODERS.get(suffix, _encode_csv)


def select_wav_type(table: OutputTable) -> type[np.number]:
    """Return the first of `pcm_type`, int32 and float32 that holds every value without clipping."""
    low, high = np.nanmin(table.rows, initial=0), np.nanmax(table.rows, initial=0)
    for pcm_type in (table.pcm_type, np.int32) if table.pcm_type else ():
        if np.iinfo(pcm_type).min <= np.rint(low) and np.rint(high) <= np.iinfo(pcm_type).max:
            return pcm_type
    return np.float32


def _encode_csv(table: OutputTable) -> bytes:
    return to_csv(table.names, table.rows, table.labels).encode()


def _encode_wav(table: OutputTable) -> bytes:
    """The samples are unscaled, as the reader's are. Integer samples have no NaN, so it becomes silence."""
    from scipy.io import wavfile

    rate, sample_type = table.sample_rate_hz, select_wav_type(table)
    if rate is None:
        raise InputError("a WAV file needs a sample rate, and these rows have none; write a .csv file")
    if abs(round(rate) - rate) > _MAX_RATE_ERROR * rate or rate * 4 * len(table.names) >= 2**32:
        raise InputError(f"a WAV file cannot store the sample rate of {rate:.6g} Hz; write a .csv file")
    samples = table.rows if sample_type is np.float32 else np.rint(np.nan_to_num(table.rows))
    buffer = io.BytesIO()
    wavfile.write(buffer, round(rate), samples.astype(sample_type))
    return buffer.getvalue()


def _encode_npy(table: OutputTable) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, table.rows)
    return buffer.getvalue()


def _encode_parquet(table: OutputTable) -> bytes:
    buffer = io.BytesIO()
    _create_frame(table).write_parquet(buffer)
    return buffer.getvalue()


def _encode_json(table: OutputTable) -> bytes:
    return _create_frame(table).write_json().encode()


def _encode_json_lines(table: OutputTable) -> bytes:
    return _create_frame(table).write_ndjson().encode()


def _create_frame(table: OutputTable) -> pl.DataFrame:
    columns = [pl.Series(name, table.rows[:, i], nan_to_null=True) for i, name in enumerate(table.names)]
    if table.labels is not None:
        columns.append(pl.Series("label", table.labels, dtype=pl.String))
    if len({column.name for column in columns}) < len(columns):
        raise InputError("two output columns have the same name, which only a .csv file allows")
    return pl.DataFrame(columns)


_ENCODERS = {
    ".wav": _encode_wav,
    ".npy": _encode_npy,
    ".parquet": _encode_parquet,
    ".pq": _encode_parquet,
    ".json": _encode_json,
    ".jsonl": _encode_json_lines,
    ".ndjson": _encode_json_lines,
}
