"""The papers' experiments, and `esngen reproduce`."""

import json
from xml.etree import ElementTree

import numpy as np

import esngen
from esngen.papers import erhan_experiments, steil_experiments
from esngen.papers.experiment import DEFAULT_METHOD, Experiment, ReproductionConfig
from esngen.train.parallel import WorkerPool


def create_config_with_stub_trainer(received_data):
    """Replace the slow default trainer by a stub that appends its training data to `received_data`."""

    def train_stub(recordings, config):
        received_data.append(recordings)
        input_count, output_count = len(recordings.input_names), len(recordings.target_names)
        w_out = np.ones((output_count, 1 + input_count))
        return esngen.Model.from_weights(w_in=[[1] * input_count], w=[[0]], w_out=w_out)

    return ReproductionConfig(
        run_count=1,
        default_trainer_run_count=1,
        seed=0,
        workers=WorkerPool(1, None),
        default_trainer=train_stub,
    )


def test_rtrl_improves_on_esn_in_erhan_tables():
    received_data = []
    report = erhan_experiments.run_experiments(create_config_with_stub_trainer(received_data))
    nrmse = {(entry.table, entry.method, entry.task): entry.mean_error for entry in report.entries}
    assert {table for table, *_ in nrmse} == {"1.1", "1.2", "1.3", "1.4", "4.2", "4.3"}
    for task in ("narma, output 1", "narma, output 2"):
        assert nrmse["1.2", "ESN + RTRL", task] < 0.85 * nrmse["1.2", "ESN", task]
        assert nrmse["1.4", DEFAULT_METHOD, task] > 0
    [recordings] = received_data  # the default trainer gets the 300 training targets, and no test row
    assert len(recordings.inputs[0]) == 400
    assert np.isnan(recordings.targets[0][:, 0]).tolist() == [True] * 100 + [False] * 300


def test_steil_tables_include_default_trainer_for_each_task():
    received_data = []
    report = steil_experiments.run_experiments(create_config_with_stub_trainer(received_data))
    assert len({entry.task for entry in report.entries if entry.method == DEFAULT_METHOD}) == 4 + 6
    target_counts = [np.isfinite(recordings.targets[0]).sum() for recordings in received_data]
    assert target_counts == [1000, 500, 200, 500, 500, 1000]
    assert sum("the defaults do not improve" in line for line in report.format_summary()) == 4


def test_reproduce_prints_json_and_writes_plots(esngen_cli, tmp_path):
    process = esngen_cli("reproduce", "steil", "--runs", 2, "--default-runs", 0, "--json", "--plot", "p.svg")
    entries = json.loads(process.stdout)
    required_keys = {"table", "task", "method", "split", "paper", "measured", "spread"}
    assert all(required_keys <= set(entry) for entry in entries)
    bpdc_entries = [entry for entry in entries if (entry["method"], entry["split"]) == ("BPDC out", "test")]
    assert [0 < entry["measured"] < 1.25 * entry["paper"] for entry in bpdc_entries] == [True] * 4
    assert "Figure 2: mackey-glass" in "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    esngen_cli("reproduce", "steil", "--plot", "p.png", status=2)


def test_reproduce_prints_tables(esngen_cli):
    text = esngen_cli("reproduce", "steil", "--runs", 1, "--default-runs", 0).stdout
    assert "Table III: NMSE" in text and "BPDC 150/10/0.2/+0.1*" in text and "of 16 test errors" in text


def test_at_most_two_outliers_are_removed():
    nmse = np.c_[np.zeros(20), np.linspace(1, 2, 20)]
    assert len(steil_experiments.remove_outliers(nmse)) == 20
    nmse[:3, 1] = 50, 70, 60
    assert steil_experiments.remove_outliers(nmse)[-2:, 1].tolist() == [2, 50]


def test_nmse_is_normalized_by_variance_of_each_split():
    data = Experiment("second-order", 10, 40, 30).generate_data(0)
    zero_model = esngen.Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[0, 0]])
    expected = [np.mean(y**2) / y.var() for y in (data.targets[10:50], data.targets[50:])]
    np.testing.assert_allclose(data.compute_nmse(zero_model)[:, 0], expected)
