"""Long tables become one column per signal, and ordinary logs do not."""

import numpy as np
import polars as pl
import pytest

from esngen.readers.dispatch import read_log
from tests.support.logs import to_cell_dict, write_log

ROW_COUNT = 40
A, B, C = np.random.default_rng(0).normal(size=(3, ROW_COUNT)).round(3).tolist()
TIMES = [10.0 * index for index in range(ROW_COUNT)]


def read_rows(directory, header, rows, reserved_names=()):
    text = "".join(",".join(map(str, row)) + "\n" for row in [*[[header]] * bool(header), *rows])
    return to_cell_dict(read_log(write_log(directory, text), None, reserved_names))


def create_rows(name, values, delay=0.0):
    return [(time + delay, name, value) for time, value in zip(TIMES, values, strict=False)]


BLOCKS = create_rows("a", A) + create_rows("b", B)


@pytest.mark.parametrize("header", ["time,name,value", "time,sensor,celsius", "time,Größe,Wert"])
@pytest.mark.parametrize("order", ["blocks", "interleaved", "descending", "shuffled"])
def test_any_row_order(tmp_path, header, order):
    rows = {
        "blocks": BLOCKS,
        "interleaved": sorted(BLOCKS),
        "descending": sorted(BLOCKS, reverse=True),
        "shuffled": [BLOCKS[index] for index in np.random.default_rng(1).permutation(len(BLOCKS))],
    }[order]
    assert read_rows(tmp_path, header, rows) == {"time": TIMES, "a": A, "b": B}


def test_headerless_table(tmp_path):
    assert read_rows(tmp_path, "", sorted(BLOCKS)) == {"column1": TIMES, "a": A, "b": B}


def test_date_and_time_in_two_columns(tmp_path):
    rows = [("01/03/2024", f"10:{time / 10:02.0f}:00", name, value) for time, name, value in BLOCKS]
    cells = read_rows(tmp_path, "date,time,name,value", rows)
    assert (list(cells), cells["a"], cells["b"]) == (["date", "time", "a", "b"], A, B)


def test_parquet_table(tmp_path):
    pl.DataFrame(BLOCKS, ["time", "tag", "value"], orient="row").write_parquet(tmp_path / "log.parquet")
    assert to_cell_dict(read_log(tmp_path / "log.parquet")) == {"time": TIMES, "a": A, "b": B}


@pytest.mark.parametrize("delays", [(0.01, 0.02), (3.3, 6.7), (5, 9)])
def test_sensors_polled_in_turn_share_a_row(tmp_path, delays):
    rows = create_rows("a", A) + create_rows("b", B, delays[0]) + create_rows("c", C, delays[1])
    jitter = np.random.default_rng(2).uniform(0, 0.005, len(rows))
    rows = sorted((round(row[0] + offset, 4), *row[1:]) for row, offset in zip(rows, jitter, strict=True))
    cells = read_rows(tmp_path, "time,name,value", rows)
    assert cells == {"time": pytest.approx(TIMES, abs=0.01), "a": A, "b": B, "c": C}


def test_absent_samples_are_missing(tmp_path):
    rows = create_rows("a", ["unavailable", *A[1:]]) + create_rows("b", B)[::2]
    del rows[4]
    cells = read_rows(tmp_path, "time,name,value", sorted(rows, key=lambda row: row[0]))
    assert cells["time"] == TIMES
    assert cells["a"] == [None, *A[1:4], None, *A[5:]]
    assert (cells["b"][::2], cells["b"][1::2]) == (B[::2], [None] * 20)


def test_clock_with_low_resolution_loses_no_sample(tmp_path):
    rows = [(time // 40, name, value) for time, name, value in sorted(BLOCKS)]
    cells = read_rows(tmp_path, "time,name,value", rows)
    assert (cells["a"], cells["b"]) == (A, B)


def test_home_assistant_states_are_held(tmp_path):
    states = {
        "sensor.t": {0: 20.5, 1: 21, 2: "unavailable", 3: 22, 4: 23, 7: 24},
        "switch.heater": {0: "off", 3: "on"},
    }
    rows = [
        (entity, state, f"2024-03-01T10:0{minute}:00.000Z")
        for entity, changes in states.items()
        for minute, state in changes.items()
    ]
    cells = read_rows(tmp_path, "entity_id,state,last_changed", rows)
    assert cells["sensor.t"] == [20.5, 21, None, 22, 23, 23, 23, 24]
    assert cells["switch.heater"] == [0, 0, 0, 1, 1, 1, 1, 1]
    assert cells["last_changed"][5].startswith("2024-03-01 10:05:00")


def test_first_state_is_not_taken_for_a_header(tmp_path):
    signals = {"a": ["unavailable", 1.5, 2], "door": ["on", "off", "on"]}
    rows = [
        (f"2024-03-01T10:0{i}:00Z", name, states[i]) for name, states in signals.items() for i in range(3)
    ]
    cells = read_rows(tmp_path, "timestamp,entity,state", rows)
    assert (cells["a"], cells["door"]) == ([None, 1.5, 2], [1, 0, 1])


def test_influxdb_tags_distinguish_signals(tmp_path):
    rows = [("", "", 0, time, value, "temp", host) for time, host, value in BLOCKS]
    cells = read_rows(tmp_path, ",result,table,_time,_value,_field,site", rows)
    assert cells == {"_time": TIMES, "a.temp": A, "b.temp": B}


def test_several_values_and_numeric_identifiers(tmp_path):
    rows = [(time, "ab".index(name), value, -value) for time, name, value in sorted(BLOCKS)]
    cells = read_rows(tmp_path, "time,id,x,y", rows)
    assert list(cells) == ["time", "id_0.x", "id_0.y", "id_1.x", "id_1.y"]
    assert (cells["id_0.x"], cells["id_1.y"]) == (A, [-value for value in B])


@pytest.mark.parametrize("has_sequence", [True, False])
def test_recordings_that_restart_the_clock_stay_apart(tmp_path, has_sequence):
    rows = [(*row, run)[: 3 + has_sequence] for run in (1, 2) for row in sorted(BLOCKS)]
    cells = read_rows(tmp_path, "time,name,value" + ",sequence" * has_sequence, rows)
    assert (cells["time"], cells["a"], cells["b"]) == (TIMES * 2, A * 2, B * 2)
    assert not has_sequence or cells["sequence"] == [1] * ROW_COUNT + [2] * ROW_COUNT


def create_labeled_rows(labels):
    return list(zip(TIMES, labels, A, strict=False))


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("time,sequence,value", BLOCKS),
        ("time,sequence,value", sorted(BLOCKS)),
        ("time,label,value", BLOCKS),
        ("time,trial_id,value", BLOCKS),
        ("time,name,speed", BLOCKS),
        ("time,machine,x,y", [(*row, 1.5) for row in BLOCKS]),
        ("time,name,value", create_labeled_rows("aaaaabbbbb" * 4)),
        ("time,quality,value", create_labeled_rows(["good", "good", "good", "bad", "good"] * 8)),
        ("time,weekday,load", create_labeled_rows("abcdefg" * 6)),
        ("time,mode,value", create_labeled_rows(np.random.default_rng(3).choice(list("abcd"), ROW_COUNT))),
        ("time,signal,value", create_labeled_rows(np.random.default_rng(4).integers(0, 2, ROW_COUNT))),
        ("time,signal,value", create_labeled_rows([0, 1] * 20)),
        ("time,id,value", [(time, "ab".index(name), value) for time, name, value in BLOCKS]),
        ("time,id,value", create_labeled_rows([*range(16)] * 3)),
        ("date,time,value", [(f"0{i // 8 + 1}/03/2024", f"0{i % 8}.00.00", A[i]) for i in range(ROW_COUNT)]),
        ("time,sensor,value", create_rows("a", A)),
    ],
)
def test_ordinary_log_is_unchanged(tmp_path, header, rows):
    cells = read_rows(tmp_path, header, rows)
    assert list(cells) == header.split(",")
    assert len(cells["time"]) == len(rows)


@pytest.mark.parametrize("selector", ["Sensor", "2"])
def test_selected_sequence_or_label_is_not_a_signal_name(tmp_path, selector):
    assert list(read_rows(tmp_path, "time,sensor,value", BLOCKS, [selector])) == ["time", "sensor", "value"]
