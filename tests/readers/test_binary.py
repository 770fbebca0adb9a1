"""The readers of binary formats, and the size limits of every format."""

import datetime
import gzip
import os
import subprocess
import sys
import wave
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy.io import savemat

from esngen.common.errors import InputError
from esngen.data.selection import load_training
from esngen.readers.dispatch import read_log
from tests.support.logs import to_cell_dict

VALUES = np.array([[0.1, -2], [1e-12, np.nan], [1 / 3, 4]])
U, Y = [0.1, 1e-12, 1 / 3], [-2, None, 4]


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (VALUES, {"column1": U, "column2": Y}),
        (np.asfortranarray(VALUES.astype(">f8")), {"column1": U, "column2": Y}),
        (np.array([1, 2], ">i2"), {"column1": [1, 2]}),
        (np.array([0.5, np.inf], "f2"), {"column1": [0.5, "inf"]}),
        (
            np.rec.fromarrays([U, [True, False, True], [b"a"] * 3], names="u,on,k"),
            {"u": U, "on": [1, 0, 1], "k": ["a"] * 3},
        ),
        (np.arange(4).reshape(2, 2, 1), {"column1": [0, 1, 2, 3], "sequence": [1, 1, 2, 2]}),
    ],
)
def test_npy(tmp_path, array, expected):
    np.save(tmp_path / "log.npy", array)
    assert to_cell_dict(read_log(tmp_path / "log.npy")) == expected


def test_npz_names_columns_and_reports_skipped_arrays(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", u=VALUES, y=np.float32([1, -9.9, 3]), rate=100)
    log = read_log(tmp_path / "log.npz", missing=-9.9)
    assert to_cell_dict(log) == {"u1": U, "u2": Y, "y": [1, None, 3]}
    assert "skipped 1 array with fewer than 3 rows: 'rate'" in log.diagnostics[0]


class CreatesDirectoryOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(("name", "save_array"), [("log.npy", np.save), ("log.npz", np.savez)])
def test_pickles_are_never_loaded(tmp_path, name, save_array):
    save_array(tmp_path / name, np.array([CreatesDirectoryOnUnpickle(tmp_path / "unpickled")]))
    with pytest.raises(InputError, match="not a numeric log"):
        read_log(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "array", [np.ones(3, complex), np.ones((2, 2, 2, 2)), np.array(1.0), np.ones((0, 2))]
)
def test_unsupported_arrays_are_rejected(tmp_path, array):
    np.save(tmp_path / "log.npy", array)
    with pytest.raises(InputError, match=r"a log must be real numbers|no rows of numbers"):
        read_log(tmp_path / "log.npy")


def test_parquet_preserves_types(tmp_path):
    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    timestamps = [start + datetime.timedelta(milliseconds=20 * row) for row in range(3)]
    frame = pl.DataFrame(
        {"when": timestamps, "raw": [[1], [2], [3]], "U": U, "y": Y, "kind": ["a", None, "b"]}
    )
    frame.with_columns(pl.col("kind").cast(pl.Categorical)).write_parquet(tmp_path / "log.parquet")
    recordings, diagnostics = load_training(
        [tmp_path / "log.parquet"], inputs=None, targets="y", sequence=None
    )
    np.testing.assert_array_equal(np.hstack([*recordings.inputs, *recordings.targets]), VALUES)
    assert "1 column of lists or bytes: 'raw'" in diagnostics[0]
    assert "sampled at 50 Hz" in diagnostics[2]


def test_xlsx_is_read_like_text(tmp_path):
    rows = [["Tank, 3"], [], ["time", "u\n(V)", "y"]]
    rows += [[datetime.time(9, 0, 2 * i), u, y] for i, (u, y) in enumerate(zip(U, Y, strict=True))]
    write_workbook(tmp_path / "log.XLSX", About=[["rate", 100]], Data=[*rows, ["Total", 1, 2]])
    log = read_log(tmp_path / "log.XLSX")
    assert to_cell_dict(log) == {"time": ["09:00:00", "09:00:02", "09:00:04"], "u (V)": U, "y": Y}
    assert log.line_numbers.tolist() == [4, 5, 6]
    assert "read sheet 'Data'" in log.diagnostics[-1]


def test_matrix_with_one_row_per_channel_is_transposed(tmp_path):
    np.save(tmp_path / "log.npy", np.arange(20).reshape(2, 10))
    assert to_cell_dict(read_log(tmp_path / "log.npy")) == {
        "column1": [*range(10)],
        "column2": [*range(10, 20)],
    }


def test_sheets_with_one_header_are_recordings(tmp_path):
    sheets = {"a": [["u", "y"], [1, 2], [3, 5]], "b": [["u", "y"], [7, 8], [9, 4], [2, 2]], "c": [["k"], [1]]}
    write_workbook(tmp_path / "log.xlsx", **sheets)
    expected = {"u": [1, 3, 7, 9, 2], "y": [2, 5, 8, 4, 2], "sequence": list("aabbb")}
    assert to_cell_dict(read_log(tmp_path / "log.xlsx")) == expected


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.array(samples, "<i2").tobytes())


def test_wav_provides_unscaled_samples_and_sample_rate(tmp_path):
    write_wav(tmp_path / "log.wav", [[1, -32768], [5, 32767], [2, 0]])
    recordings, diagnostics = load_training([tmp_path / "log.wav"], inputs=None, targets="2", sequence=None)
    assert (recordings.inputs[0].tolist(), recordings.targets[0].tolist()) == (
        [[1], [5], [2]],
        [[-32768], [32767], [0]],
    )
    assert "sampled at 8000 Hz" in diagnostics[-1]
    (tmp_path / "truncated.wav").write_bytes((tmp_path / "log.wav").read_bytes()[:-4])
    assert "shorter than its header specifies" in read_log(tmp_path / "truncated.wav").diagnostics[-1]


WRITERS = {
    "npy": lambda path: np.save(path, VALUES),
    "npz": lambda path: np.savez(path, u=VALUES),
    "parquet": lambda path: pl.DataFrame(VALUES).write_parquet(path),
    "xlsx": lambda path: write_workbook(path, Data=[[1, 2]]),
    "wav": lambda path: write_wav(path, [[1, 2]]),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_corrupt_file_raises_a_one_line_error(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    WRITERS[suffix](path)
    valid_content = path.read_bytes()
    for content in (b"", b"u,y\n1,2\n", valid_content[:30], valid_content[:-7]):
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"^.*log\.{suffix} .*$"):
            read_log(path)


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(20 * 10**9)


def write_compressed_zeros(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("u.npy", "w") as file,
    ):
        for _ in range(51):
            file.write(bytes(10**7))


def write_gzipped_zeros(path):
    path.write_bytes(gzip.compress(bytes(10**7)) * 51)


def write_workbook_with_last_cell(path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(path)


OVERSIZED_LOGS = {
    "bytes.csv": (write_sparse_file, "bytes"),
    "rows.csv": (lambda path: path.write_text("1\n" * 20_000_000), "rows"),
    "columns.csv": (lambda path: path.write_text("1," * 20_000_000), "columns"),
    "cells.csv": (lambda path: path.write_text(("1 " * 999 + "1\n") * 50_001), "cells"),
    "line.csv": (lambda path: path.write_text("1,2\n" + "," * 20_000_000 + "\n3,4\n"), "bytes in a line"),
    "compressed.npz": (write_compressed_zeros, "bytes"),
    "columns.npy": (lambda path: np.save(path, np.zeros((1000, 3000), "i1")), "columns"),
    "rows.parquet": (lambda path: pl.select(u=pl.repeat(True, 10_000_001)).write_parquet(path), "rows"),
    "compressed.csv.gz": (write_gzipped_zeros, "bytes"),
    "cells.json": (lambda path: path.write_text("[" + "1," * 50_000_001 + "1]"), "cells"),
    "rows.mat": (lambda path: savemat(path, {"u": np.zeros(10_000_001, "i1")}, do_compression=True), "rows"),
    "last_cell.xlsx": (write_workbook_with_last_cell, "columns"),
}

# The limit is set after the libraries are loaded, because the address space that they reserve varies.
MEMORY_LIMITED_SCRIPT = """
import resource, sys, pathlib, openpyxl, polars, scipy.io
from esngen.readers.dispatch import read_log
polars.LazyFrame({"a": [1]}).select(polars.len()).collect()
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in sys.argv[1:]:
    try:
        read_log(pathlib.Path(name))
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS and /proc")
def test_oversized_logs_are_rejected_within_a_memory_limit(tmp_path):
    for name, (write_file, _) in OVERSIZED_LOGS.items():
        write_file(tmp_path / name)
    environment = {**os.environ, "POLARS_MAX_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *OVERSIZED_LOGS],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for message, (name, (_, quantity)) in zip(
        process.stdout.splitlines(), OVERSIZED_LOGS.items(), strict=True
    ):
        assert message.startswith(f"{name} has more than") and f"0 {quantity} that" in message
        (tmp_path / name).unlink()
