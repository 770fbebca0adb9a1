"""Fuzzer for the log readers and the dataset loaders."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
import polars as pl
from scipy.io import wavfile

from esngen.data.column_roles import find_non_numeric_text, summarize_column
from esngen.data.labeled_logs import load_labeled_logs
from esngen.data.selection import load_training
from esngen.readers.dispatch import read_log
from tests.support.corruption import mutate_bytes
from tests.support.fuzzers.rejection import try_call
from tests.support.log_samples import SAMPLES, get_sample_bytes

_COLUMN_NAMES = ["time", "u", "y"]
_ROW_FORMATS_BY_PREAMBLE = {
    "time,u,y\n": "{0},{1},{2}\n",
    "Title\n\nt;u;y;\ns;V;°C;\n": "{0},5;{2},25;{2};\r\n",
    '"Date","Time","u","y"\n': '"01/02/2024","10:00:{0:02}","{1}C","{2}"\n',
    "timestamp\tu\ty\tsequence\n": "2024-03-01T10:00:{0:02}.5Z\t{1}\t{2}\ta\n",
    "booting\n": "9:00:{0:02}.100 -> u:{1},y:{2}\n",
    "time,sensor,value\n": "{0},u,{1}\n{0}.1,y,{2}\n",
    "# millis u y\n": "  {0}00   {1}   {2}\n",
}


def create_log_fuzzer(directory):
    corpus = _build_corpus()

    def run_case(rng):
        suffix, data = rng.choice(corpus)
        path = directory / f"log{suffix}"
        if data.startswith(b"PK") and rng.random() < 0.8:
            _write_mutated_archive(rng, data, path)
        else:
            path.write_bytes(mutate_bytes(rng, data))
        if (log := try_call(read_log, path)) is None:
            return "rejected"
        assert {len(column.cells.values) for column in log.columns} == {log.row_count}
        try_call(lambda: ([*map(summarize_column, log.columns)], [*find_non_numeric_text(log)]))
        column_count, resample = len(log.columns), rng.choice([None, "auto", "2Hz"])
        options = {"inputs": str(column_count - 1), "sequence": None, "resample": resample}
        if rng.random() < 0.2:
            try_call(load_labeled_logs, [path], label=str(column_count), **options)
        elif result := try_call(load_training, [path], targets=str(column_count), **options):
            recordings = result[0]
            assert not np.isinf(np.vstack(recordings.inputs + recordings.targets)).any()
            (row_map,) = recordings.row_maps
            assert len(row_map.to_rows(np.vstack(recordings.inputs))) == log.row_count
        return "read"

    return run_case


def _build_corpus():
    """Return (suffix, contents) of valid logs. Text logs are listed twice, to be sampled more often."""
    rows = [(i, round(float(np.sin(i)), 3), 1000 + i * i % 17) for i in range(25)]
    texts = [
        preamble + "".join(row_format.format(*row) for row in rows)
        for preamble, row_format in _ROW_FORMATS_BY_PREAMBLE.items()
    ]
    table, workbook = np.array(rows), openpyxl.Workbook()
    for row in [_COLUMN_NAMES, *rows]:
        workbook.active.append(row)
    frame = pl.DataFrame(table, _COLUMN_NAMES)
    return [
        *((".csv", text.encode()) for text in texts * 2),
        (".csv", texts[0].encode("utf-16")),
        (".csv.gz", gzip.compress(texts[0].encode(), mtime=0)),
        *((f"_{name}", get_sample_bytes(name)) for name in SAMPLES),
        (".npy", _write_to_bytes(lambda file: np.save(file, table))),
        (".npy", _write_to_bytes(lambda file: np.save(file, frame.to_numpy(structured=True)))),
        (".npz", _write_to_bytes(lambda file: np.savez(file, time=table[:, 0], u=table[:, 1:]))),
        (".parquet", _write_to_bytes(lambda file: frame.write_parquet(file, compression="uncompressed"))),
        (".xlsx", _write_to_bytes(workbook.save)),
        (".wav", _write_to_bytes(lambda file: wavfile.write(file, 8000, table.astype(np.int16)))),
    ]


def _write_to_bytes(write_file):
    write_file(buffer := io.BytesIO())
    return buffer.getvalue()


def _write_mutated_archive(rng, data, path):
    """Mutate one member of a ZIP archive. Its checksums would reject almost any mutation of the raw bytes."""
    with zipfile.ZipFile(io.BytesIO(data)) as original, zipfile.ZipFile(path, "w") as archive:
        mutated_name = rng.choice(
            [name for name in original.namelist() if "sheet1" in name or ".npy" in name]
        )
        for name in original.namelist():
            member = original.read(name)
            archive.writestr(name, mutate_bytes(rng, member) if name == mutated_name else member)
