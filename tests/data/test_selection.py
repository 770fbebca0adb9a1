"""Selection of inputs, targets and recordings from logs."""

from itertools import count

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.data.selection import load_for_model, load_training
from tests.support.logs import to_lists, write_log

TANK = "time,Flow,Valve,level,remark\n0,5,1,10,ok\n1,3,0,20,\n2,4,1,15,7\n3,4,1,12,late\n"


@pytest.fixture
def write_csv(tmp_path):
    file_numbers = count(1)
    return lambda text: write_log(tmp_path, text, f"log{next(file_numbers)}.csv")


def load_recordings(*paths, inputs=None, targets="y", sequence=None, missing=None):
    return load_training(list(paths), inputs=inputs, targets=targets, sequence=sequence, missing=missing)


@pytest.mark.parametrize("inputs", ["Valve,Flow", "VALVE, flow", "3,2", "3,flow"])
def test_columns_are_selected_by_case_insensitive_name_or_position(write_csv, inputs):
    recordings, diagnostics = load_recordings(write_csv(TANK), inputs=inputs, targets="level")
    assert (recordings.input_names, recordings.target_names, len(diagnostics)) == (
        ["Valve", "Flow"],
        ["level"],
        1,
    )
    assert to_lists(recordings.inputs) == [[[1, 5], [0, 3], [1, 4], [1, 4]]]
    assert to_lists(recordings.targets) == [[[10], [20], [15], [12]]]


def test_exact_case_takes_precedence_and_names_may_contain_commas(write_csv):
    recordings, _ = load_recordings(write_csv('t,T,"a, b",y\n1,2,3,4\n'), inputs="T,a, b,t")
    assert to_lists(recordings.inputs) == [[[2, 3, 1]]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Time (s)", [0, 0, 0, 0]),
        ("timestamp_ms", [5, 9, 30, 31]),
        ("elapsedMillis", [5, 9, 30, 31]),
        ("t", [0, 0.1, 0.22, 0.3]),
        ("sample", [1, 2, 3, 4]),
        ("", [0, 1, 2, 3]),
        ("sequence", [7, 8, 9, 10]),
    ],
)
def test_time_columns_and_row_counters_are_not_default_inputs(write_csv, name, values):
    rows = "".join(f"{value},{u},1\n" for value, u in zip(values, [4, 2, 3, 1], strict=True))
    recordings, _ = load_recordings(write_csv(f"{name},u,y\n{rows}"))
    assert to_lists(recordings.inputs) == [[[4], [2], [3], [1]]]


@pytest.mark.parametrize(
    ("header", "get_timestamp"),
    [
        ("Czas,u,y\n", lambda row: row / 10),
        ("t,u,y\n", lambda row: -row),
        ("", lambda row: row // 4),
        ("", lambda row: 100 * row + 37 * row % 60),
    ],
)
def test_time_column_is_detected_from_its_values(write_csv, header, get_timestamp):
    rows = "".join(f"{get_timestamp(row)},{row * row % 7},1\n" for row in range(60))
    recordings, _ = load_recordings(write_csv(header + rows), targets="3")
    assert recordings.input_names == ["u" if header else "column2"]


@pytest.mark.parametrize(
    ("name", "get_cell", "warning"),
    [
        ("time", lambda row: 50 - row, "put in time order"),
        ("when", lambda row: f"2024-01-{30 - row:02}", "put in time order"),
        ("sensor", lambda row: ["ACC", "GYR"][row % 2], "'sensor' changes in every row"),
    ],
)
def test_non_consecutive_rows_are_reported(write_csv, name, get_cell, warning):
    rows = "".join(f"{get_cell(row)},{row * row % 7},1\n" for row in range(24))
    _, diagnostics = load_recordings(write_csv(f"{name},u,y\n{rows}"), inputs="u")
    assert warning in diagnostics[0]


@pytest.mark.parametrize("name", ["T", "flight_time", "count"])
def test_signals_with_ambiguous_names_are_inputs(write_csv, name):
    assert load_recordings(write_csv(f"{name},y\n21,1\n20,2\n25,3\n22,4\n"))[0].input_names == [name]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TANK, {"targets": "level"}, "2 'Flow', 3 'Valve' could be an input.*--inputs"),
        ("time,y\n0,1\n1,2\n", {}, "no numeric column other than.*--inputs"),
        (TANK, {"targets": "depth"}, "no column 'depth' for --targets; its columns are 1 'time', 2 'Flow'"),
        (TANK, {"targets": "6"}, "no column '6'"),
        (TANK, {"targets": "0"}, "no column '0'"),
        (TANK, {"targets": ""}, "no column ''"),
        (TANK, {"targets": "level", "inputs": "flow,2"}, "'Flow' is selected twice"),
        (TANK, {"targets": "level", "inputs": "4"}, "'level' is both an input and a target"),
        (TANK, {"targets": "level", "inputs": "remark"}, "line 2, column 'remark': 'ok' is not a number"),
        ("ab,AB,y\n1,2,3\n", {"inputs": "Ab"}, "could be 1 'ab', 2 'AB'"),
        ("1,2\n3,4\n", {}, "no header names its 2 columns, so select columns by position"),
        ("u,y\n1,5,2,25\n3,5,4,75\n", {}, "2 names for 4 columns .*decimal commas"),
        ("Title\nu,y\n1,2\n\noops,3\n4,5\n", {}, r"log1\.csv, line 5, column 'u': 'oops' is not a finite"),
        ("u,y\n1,2\n3,1e999\n4,5\n", {}, "line 3, column 'y': '1e999'"),
        ('u,y\n"1,234",2\n999,3\n', {}, "line 2, column 'u': '1,234' may have a thousands separator"),
        ("u,y\n1,\n2,\n", {}, "every value of column 'y' is missing"),
        ("u,y\n1,2\n3\n4,5\n", {}, "line 3: '3' has 1 cell"),
        ("sequence,u,y\na,1,2\n,3,4\n", {}, "line 3: column 'sequence' is empty"),
    ],
)
def test_invalid_selection_or_content_is_rejected(write_csv, text, options, message):
    with pytest.raises(InputError, match=message) as error:
        load_recordings(write_csv(text), **options)
    assert "\n" not in str(error.value)


def test_decreasing_ramp_is_not_a_time_column(write_csv):
    recordings, diagnostics = load_recordings(
        write_csv("charge,y\n" + "".join(f"{100 - row},{row % 3}\n" for row in range(30)))
    )
    assert (recordings.input_names, diagnostics) == (["charge"], [])


def test_sequence_column_splits_runs_in_file_order(write_csv):
    recordings, diagnostics = load_recordings(write_csv("Sequence,u,y\nb,1,0\nb,2,0\na,3,0\nb,4,0\n"))
    assert to_lists(recordings.inputs) == [[[1], [2]], [[3]], [[4]]]
    assert "not contiguous" in diagnostics[0]


def test_sequence_option_selects_the_sequence_column(write_csv):
    recordings, _ = load_recordings(write_csv("run,u,y\n1,5,0\n1,2,0\n2,3,0\n"), sequence="run")
    assert to_lists(recordings.inputs) == [[[5], [2]], [[3]]]


def test_inputs_are_forward_filled_within_a_recording_and_targets_stay_missing(write_csv):
    recordings, diagnostics = load_recordings(
        write_csv("sequence,u,y\na,1,5\na,-200,\nb,,6\nb,2,7\n"), missing=-200
    )
    np.testing.assert_array_equal(np.concatenate(recordings.inputs)[:, 0], [1, 1, np.nan, 2])
    np.testing.assert_array_equal(np.concatenate(recordings.targets)[:, 0], [5, np.nan, 6, 7])
    assert diagnostics == [
        "1 missing input value forward-filled",
        "1 missing input value with no previous value to fill from",
        "1 missing target value excluded from the loss and metrics",
    ]


def test_each_file_is_a_recording_and_columns_must_match(write_csv):
    first_path, swapped_path = write_csv("u,y\n1,2\n"), write_csv("Y;U\n4;3\n")
    recordings, _ = load_recordings(first_path, swapped_path)
    assert (to_lists(recordings.inputs), to_lists(recordings.targets)) == ([[[1]], [[3]]], [[[2]], [[4]]])
    with pytest.raises(InputError, match=r"log2\.csv provides columns 1 'Y', 2 'U', but"):
        load_recordings(first_path, swapped_path, inputs="1", targets="2")


def test_model_columns_are_found_by_name(write_csv):
    recordings, diagnostics = load_for_model(write_csv(TANK), ["valve", "FLOW"], [])
    assert (recordings.input_names, diagnostics) == (["valve", "FLOW"], [])
    assert recordings.inputs[0][0].tolist() == [1, 5]
    assert recordings.targets[0].shape == (4, 0)


def test_options_override_the_models_names(write_csv):
    path = write_csv(TANK)
    recordings, _ = load_for_model(path, ["pump"], ["depth"], inputs="flow", targets="4")
    assert (recordings.inputs[0][0, 0], recordings.targets[0][0, 0], recordings.target_names) == (
        5,
        10,
        ["depth"],
    )
    with pytest.raises(InputError, match="--inputs selects 2 columns, but the model needs 1"):
        load_for_model(path, ["pump"], [], inputs="2,3")
    with pytest.raises(InputError, match=r"no column 'pump'.*--inputs"):
        load_for_model(path, ["pump"], [])
    with pytest.raises(InputError, match=r"no column 'depth'.*--targets"):
        load_for_model(path, ["flow"], ["depth"])


def test_default_names_are_matched_by_position_if_the_count_matches(write_csv):
    path = write_csv(TANK)
    recordings, diagnostics = load_for_model(path, ["u1", "u2"], ["y"])
    assert (recordings.inputs[0][0].tolist(), recordings.targets[0][0].tolist()) == ([5, 1], [10])
    assert "by position: 2 'Flow', 3 'Valve'" in diagnostics[0]
    assert load_for_model(path, ["u1", "u2", "u3"], [])[0].inputs[0][0].tolist() == [5, 1, 10]
    assert load_for_model(path, ["u1", "u2"], [], ignored_target_count=1)[0].inputs[0][0].tolist() == [5, 1]
    with pytest.raises(InputError, match="--inputs"):
        load_for_model(path, ["u"], ["y"])


def test_generated_column_names_match_another_headerless_log(write_csv):
    training_set, _ = load_recordings(write_csv("1,5,9\n4,2,8\n"), inputs="3", targets="1")
    recordings, _ = load_for_model(
        write_csv("7\t6\t3\n"), training_set.input_names, training_set.target_names
    )
    assert (to_lists(recordings.inputs), to_lists(recordings.targets)) == ([[[3]]], [[[7]]])
