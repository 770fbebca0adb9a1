"""The formats with a signature: instruments, LabVIEW, MATLAB, JSON and gzip."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from esngen.common.errors import InputError
from esngen.data.column_roles import get_column_kind
from esngen.data.timestamps import find_timestamps
from esngen.readers.dispatch import read_log
from esngen.readers.log_limits import LOG_LIMITS
from tests.support.log_samples import (
    LVM_HEADER,
    SAMPLES,
    TIMES,
    U,
    Y,
    format_lvm_segment,
    format_rows,
    get_sample_bytes,
    write_mat,
    write_tdms,
)
from tests.support.logs import to_cell_dict, write_log


def read_cells(directory, content, name="log.csv"):
    return to_cell_dict(read_log(write_log(directory, content, name)))


def check_sample(log, units_by_name):
    signals = [column for column in log.columns if get_column_kind(column) == "number"]
    assert {column.name: column.unit for column in signals} == units_by_name
    assert [column.cells.values.tolist() for column in signals] == [U, Y][: len(signals)]
    timestamps = find_timestamps(log, None)
    assert timestamps.is_confirmed_clock
    np.testing.assert_allclose(timestamps.values * timestamps.unit_seconds, TIMES, atol=1e-9)


@pytest.mark.parametrize("name", SAMPLES)
def test_names_units_values_and_period(tmp_path, name):
    content = get_sample_bytes(name)
    check_sample(read_log(write_log(tmp_path, content, name)), SAMPLES[name][1])
    check_sample(read_log(write_log(tmp_path, gzip.compress(content), f"{name}.gz")), SAMPLES[name][1])


@pytest.mark.parametrize("name", ["rigol_counter.csv", "infiniivision.csv", "tds.csv", "mso_blocks.csv"])
def test_capture_saved_again_by_a_spreadsheet(tmp_path, name):
    text = SAMPLES[name][0].replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    check_sample(read_log(write_log(tmp_path, text.encode("utf-16"))), SAMPLES[name][1])


@pytest.mark.parametrize("name", SAMPLES)
def test_row_limit(tmp_path, monkeypatch, name):
    monkeypatch.setitem(LOG_LIMITS, "rows", 5)
    with pytest.raises(InputError, match="more than the 5 rows"):
        read_log(write_log(tmp_path, get_sample_bytes(name), name))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.lvm", get_sample_bytes("one_x.lvm")[:200], "no row of names"),
        ("log.csv", "x-axis,1\nsecond,Volt\n", "no rows of numbers"),
        ("log.csv", "x-axis,1\nsecond,Volt\n0,1\n1,2,3\n2,3\n", "line 4: .* more than the 2 fields"),
        ("log.json", get_sample_bytes("edge_impulse.json")[:-30], "line .* invalid JSON"),
        ("log.json", '{"u": 1, "y": 2}', "only single values"),
        ("log.json", "[" * 100_000, "corrupt"),
        ("log.mat", get_sample_bytes("vectors.mat")[:-9], "ends inside a variable"),
        ("log.mat", get_sample_bytes("vectors.mat").replace(b"\x09\0\0\0\x30", b"\x63\0\0\0\x30"), "invalid"),
        ("log.mat", get_sample_bytes("version_73.mat")[:-900], "corrupt"),
        ("log.mat", write_mat({"gain": 2.0}), "no real vectors"),
        ("log.mat", "# Created by Octave 9\n# name: u\n1\n2\n# name: y\n3\n4\n", "save -v7"),
        ("log.tdms", get_sample_bytes("waveforms.tdms")[:60], "corrupt"),
        ("log.csv.gz", gzip.compress(b"u\n1\n2\n")[:-3], "truncated or corrupt gzip"),
    ],
    ids=lambda value: value if len(value) < 30 and isinstance(value, str) else "",
)
def test_corrupt_file_is_rejected(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_log(write_log(tmp_path, content, name))


def test_padded_capture_with_a_line_of_text(tmp_path):
    text = SAMPLES["rigol_counter.csv"][0].replace(",", " , ") + "end of capture\n"
    log = read_log(write_log(tmp_path, text))
    check_sample(log, {"CH1": "V", "CH2": "V"})
    assert "skipped 1 line of text, from line 9" in log.diagnostics[0]


def test_truncated_capture_keeps_its_complete_rows(tmp_path):
    log = read_log(write_log(tmp_path, SAMPLES["mdo_rounded_times.csv"][0][:-4]))
    assert to_cell_dict(log)["CH2"] == Y[:5]
    assert "5 of the 6 samples" in log.diagnostics[-1]
    log = read_log(write_log(tmp_path, get_sample_bytes("waveforms.tdms")[:-9], "log.tdms"))
    assert to_cell_dict(log)["y"] == [*Y[:4], None, None]
    assert "truncated" in log.diagnostics[0]


@pytest.mark.parametrize(
    "text",
    [
        "x-axis,y-axis\n1,2\n3,5\n",
        '{"device": "rig"}\nx-axis,y-axis\n1,2\n3,5\n',
        "[boot] ok\nx-axis,y-axis\n1,2\n3,5\n",
    ],
)
def test_similar_text_is_left_to_the_text_reader(tmp_path, text):
    assert read_cells(tmp_path, text, "log.mat") == {"x-axis": [1, 3], "y-axis": [2, 5]}


def test_lvm_segments_far_apart_are_recordings(tmp_path):
    rows = format_rows("{t}\t{u}\t{y}", range(3))
    cells = read_cells(
        tmp_path, LVM_HEADER + format_lvm_segment(rows) + format_lvm_segment(rows, "10:01:00.5")
    )
    assert cells["sequence"] == [1, 1, 1, 2, 2, 2]
    assert cells["X_Value"] == pytest.approx([0, 0.02, 0.04, 60, 60.02, 60.04])


def test_lvm_placeholder_is_not_a_period(tmp_path):
    text = LVM_HEADER + format_lvm_segment(format_rows("\t{u}\t{y}"), sample_count=1, period=1)
    log = read_log(write_log(tmp_path, text))
    assert (to_cell_dict(log), log.sample_rate) == ({"u": U, "y": Y}, None)


def test_infiniium_segments_are_recordings(tmp_path):
    cells = read_cells(tmp_path, SAMPLES["infiniium_pairs.csv"][0].replace("Channel 2", "Channel 1"))
    assert cells == {"time": TIMES * 2, "Channel 1": U + Y, "sequence": [1] * 6 + [2] * 6}


def test_tdms_channels_at_different_rates_are_aligned(tmp_path):
    content = write_tdms([("g", "u", U, {"wf_increment": 0.02}), ("g", "y", Y[:3], {"wf_increment": 0.04})])
    cells = read_cells(tmp_path, content)
    assert cells == {"time": pytest.approx(TIMES), "u": U, "y": [Y[0], None, Y[1], None, Y[2], None]}


def test_tdms_groups_with_the_same_channels_are_recordings(tmp_path):
    content = write_tdms([("a", "u", U, {}), ("b", "u", Y[:2], {})])
    assert read_cells(tmp_path, content) == {"u": U + Y[:2], "sequence": list("aaaaaabb")}


def create_object_array(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"a": np.array([U * 2, Y * 2])}, {"a1": U * 2, "a2": Y * 2}),
        ({"s": np.rec.fromarrays([U, Y], names="u,y")}, {"u": U, "y": Y}),
        ({"a": np.c_[U, Y], "names": create_object_array("u", "y")}, {"u": U, "y": Y}),
        ({"u": create_object_array(U, Y[:2])}, {"u": U + Y[:2], "sequence": [1] * 6 + [2] * 2}),
        (
            {"out": {"time": TIMES, "signals": {"values": np.reshape(U, (1, 1, 6)), "label": "u"}}},
            {"time": TIMES, "u": U},
        ),
    ],
)
def test_mat_layouts(tmp_path, variables, expected):
    assert read_cells(tmp_path, write_mat(variables), "log.mat") == expected


@pytest.mark.parametrize("name", ["testdouble_4.2c_SOL2", "testdouble_6.1_SOL2", "testhdf5_7.4_GLNX86"])
def test_files_written_by_matlab(name):
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / f"{name}.mat"
    if not path.exists():
        pytest.skip("SciPy was installed without its test data")
    assert to_cell_dict(read_log(path)) == {"testdouble": pytest.approx(np.arange(9) * np.pi / 4)}


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_json_from_pandas(tmp_path, orient):
    cells = read_cells(tmp_path, pd.DataFrame({"u": U, "y": Y}).to_json(orient=orient), "log.json")
    assert (cells["u"], cells["y"]) == (U, Y)


ROWS = [*map(list, zip(U, Y, strict=True))]


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (ROWS, {"column1": U, "column2": Y}),
        ([["u", "y"], *ROWS], {"u": U, "y": Y}),
        ({"id": 7, "data": {"u": U, "y": Y}}, {"u": U, "y": Y}),
        ({"rows": [{"a": row, "on": True} for row in ROWS]}, {"a1": U, "a2": Y, "on": [1] * 6}),
        ([{"u": "1.5", "y": None}, {"y": 2, "u": 3}, {"u": 4}], {"u": [1.5, 3, 4], "y": [None, 2, None]}),
        ({"payload": {"sensors": [{"name": "mic"}], "values": U}}, {"mic": U}),
        ([{"name": "u", "values": U * 3}, {"name": "y", "values": Y * 3}], {"u": U * 3, "y": Y * 3}),
        (
            [{"label": "a", "u": U * 3}, {"label": "b", "u": Y * 3}],
            {"label": ["a"] * 18 + ["b"] * 18, "u": U * 3 + Y * 3, "sequence": [1] * 18 + [2] * 18},
        ),
        (
            {
                "u": [{"ts": 10 * i, "value": U[i]} for i in range(6)],
                "y": [{"ts": 10 * i + 1, "value": Y[i]} for i in range(1, 6)],
            },
            {"ts": [0, 10, 20, 30, 40, 50], "u": U, "y": [None, *Y[1:]]},
        ),
    ],
)
def test_json_layouts(tmp_path, document, expected):
    assert read_cells(tmp_path, json.dumps(document), "log.json") == expected


def test_json_lines_with_messages_metadata_and_partial_records(tmp_path):
    text = 'booting\n{"fs": 5}\n' + format_rows('{{"t":{i},"u":{u}}}\n{{"t":{i},"y":{y}}}') + '{"t":6,"u":1'
    log = read_log(write_log(tmp_path, text))
    assert to_cell_dict(log) == {"t": [*range(6)], "u": U, "y": Y}
    assert "skipped 2 lines without a JSON record: line 1 'booting'" in log.diagnostics[0]
