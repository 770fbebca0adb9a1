"""Loading of logs for classification and forecasting."""

import pytest

from esngen.common.errors import InputError
from esngen.data.labeled_logs import load_labeled_logs
from esngen.data.selection import load_for_model, load_training
from tests.support.logs import to_lists, write_log


def load_as_lists(*paths, inputs=None, label=None, sequence=None, **options):
    recordings, labels, _ = load_labeled_logs(
        list(paths), inputs=inputs, label=label, sequence=sequence, **options
    )
    return recordings.input_names, to_lists(recordings.inputs), to_lists(labels)


def test_labels_from_a_column(tmp_path):
    text = "time,sequence,a,kind,b\n0,1,5,1,6\n1,1,,1.0,7\n2,1,3,,8\n3,2,4,none,9\n4,2,2,2.50,1\n5,2,1,-9,0\n"
    assert load_as_lists(write_log(tmp_path, text), label="KIND", missing=-9) == (
        ["a", "b"],
        [[[5, 6], [5, 7], [3, 8]], [[4, 9], [2, 1], [1, 0]]],
        [["1", "1", ""], ["none", "2.5", ""]],
    )


def test_labels_from_file_names(tmp_path):
    paths = (
        write_log(tmp_path, "a,b\n1,2\n", "wave_03.csv"),
        write_log(tmp_path, "B,A\n4,3\n", "up-down (2).csv"),
    )
    assert load_as_lists(*paths) == (["a", "b"], [[[1, 2]], [[3, 4]]], [["wave"], ["up-down"]])
    with pytest.raises(InputError, match="contains no label"):
        load_as_lists(write_log(tmp_path, "a\n1\n", "03.csv"))


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("gear1_1 gear1_2 gear2_1 gear2_2 idle_1", "gear1 gear1 gear2 gear2 idle"),
        ("fault_007_1 fault_007_2 fault_014_1", "fault_007 fault_007 fault_014"),
        ("wave_2024-01-02T10 wave_2024-01-03T11 up1 up2", "wave wave up up"),
    ],
)
def test_number_in_a_file_name_is_kept_where_it_distinguishes_classes(tmp_path, stems, expected):
    paths = [write_log(tmp_path, "a\n1\n", f"{stem}.csv") for stem in stems.split()]
    assert load_as_lists(*paths)[2] == [[label] for label in expected.split()]


def test_classifier_inputs_are_matched_by_name_or_position(tmp_path):
    path = write_log(tmp_path, "b,kind,a\n1,7,2\n")
    assert load_as_lists(path, label="kind", input_names=["A"]) == (["A"], [[[2]]], [["7"]])
    assert load_as_lists(path, label="kind", input_names=["u1", "u2"])[1] == [[[1, 2]]]
    with pytest.raises(InputError, match="both an input and the label"):
        load_as_lists(path, label="kind", inputs="a,kind")


def test_label_column_may_be_the_sequence_column(tmp_path):
    path = write_log(tmp_path, "a,kind\n1,on\n5,on\n2,off\n")
    assert load_as_lists(path, label="kind", sequence="kind")[2] == [["on", "on"], ["off"]]


def test_forecast_inputs_default_to_the_targets(tmp_path):
    path = write_log(tmp_path, "u,y\n1,5\n2,\n")
    recordings, _ = load_training([path], inputs=None, targets="y", sequence=None, forecast=True)
    assert (recordings.input_names, recordings.inputs[0].tolist()) == (["y"], [[5], [5]])
    recordings, _ = load_training([path], inputs="u,y", targets="y", sequence=None, forecast=True)
    assert recordings.input_names == ["u", "y"]


@pytest.mark.parametrize(
    ("names", "text", "options"),
    [
        ((["x"], ["x"]), "a,x\n1,5\n", {}),
        ((["x"], ["x"]), "a,b\n1,5\n", {"targets": "b"}),
        ((["x"], ["x"]), "a,b\n1,5\n", {"inputs": "b"}),
        ((["u"], ["y"]), "level\n5\n", {}),
    ],
)
def test_forecaster_column_is_selected_only_once(tmp_path, names, text, options):
    recordings, _ = load_for_model(write_log(tmp_path, text), *names, forecast=True, **options)
    assert (recordings.inputs[0].tolist(), recordings.targets[0].tolist()) == ([[5]], [[5]])
