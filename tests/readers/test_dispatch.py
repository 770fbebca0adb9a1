"""Selection of a reader from the table of formats."""

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.readers import dispatch
from esngen.readers.typed_columns import create_log_from_arrays
from tests.support.logs import to_cell_dict, write_log


def read_int16_samples(path, data):
    return create_log_from_arrays(path, {"u": np.frombuffer(data[4:], "<i2")}, ["no scale"])


def test_table_row_adds_a_format_with_a_signature(tmp_path, monkeypatch):
    row = dispatch.LogFormat("RAW", lambda _path, data: data.startswith(b"RAW1"), read_int16_samples)
    monkeypatch.setattr(dispatch, "LOG_FORMATS", (*dispatch.LOG_FORMATS, row))

    path = write_log(tmp_path, b"RAW1\x05\x00\xff\xff")
    log = dispatch.read_log(path, missing=-1)
    assert (to_cell_dict(log), log.diagnostics) == ({"u": [5, None]}, [f"{path}: no scale"])
    with pytest.raises(InputError, match=r"log\.csv is corrupt.* RAW format"):
        dispatch.read_log(write_log(tmp_path, b"RAW1\x05"))
    assert to_cell_dict(dispatch.read_log(write_log(tmp_path, "y\n7\n"))) == {"y": [7]}
