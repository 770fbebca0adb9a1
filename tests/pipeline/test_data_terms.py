"""A model stores the terms of its training data, and later logs are read under them."""

import warnings
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import esngen
from esngen.common.errors import InputError
from esngen.data.selection import load_training
from esngen.model.data_terms import DataTerms
from esngen.model.saturation import SaturationWarning
from esngen.online.blob import apply_weight_deltas
from esngen.pipeline.heads import forecast
from esngen.pipeline.heads.classification import ClassificationHead
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.log_loading import load_model_dataset
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.training import TrainingRequest, parse_training_options, run_training
from esngen.quantize.calibration_record import get_measured_errors
from tests.support.tools import require_programs

ROWS = np.arange(600)
NOISE = np.random.default_rng(0).uniform(-1, 1, 600)
WAVE = np.sin(ROWS / 40)
COUNTS = np.rint(500 + 300 * NOISE)
RESPONSE = lfilter([0.2], [1, -0.8], COUNTS - 500) / 100
QUICK = {"units": 2, "effort": "low", "jobs": 1, "refine": "none"}


@pytest.fixture
def write_rows(tmp_path):
    def write_rows(*columns, header="time_s,volt,temp", name="log.csv"):
        lines = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
        (tmp_path / name).write_text("\n".join([header, *lines, ""]).lstrip(), encoding="utf-8")
        return tmp_path / name

    return write_rows


def create_model(period=0.1, **terms):
    """Return a model whose output is its input."""
    model = esngen.Model.from_weights(w_in=[[0]], w=[[0]], w_out=[[1, 0]], input_range=(-9, 9))
    return replace(
        model,
        inputs=[replace(model.inputs[0], name="volt", unit="V")],
        outputs=[replace(model.outputs[0], name="temp", unit="°C")],
        sample_period_seconds=period,
        data_terms=DataTerms(**terms),
    )


def load_log(path, model=None, **options):
    return load_model_dataset(
        model or create_model(), [path], ReaderOptions(**options), with_ground_truth=True
    )


def train_on_log(path, head=None, start_model=None, settings=QUICK, **options):
    head, (config, budget) = head or RegressionHead(), parse_training_options(**settings)
    dataset = head.load_training_dataset([path], ReaderOptions(**options), start_model)
    return run_training(TrainingRequest(dataset, head, config, budget, start_model)).model


def get_inputs(dataset):
    return np.vstack(dataset.recordings.inputs)[:, 0]


def drop_runs(run_length, probability):
    increments = 1 + run_length * (np.random.default_rng(1).random(600) < probability)
    rows = np.r_[0, np.cumsum(increments)]
    return rows[rows < 600]


@pytest.mark.parametrize(
    "times",
    [
        ROWS + 0.1 * NOISE,
        ROWS + 0.45 * NOISE,
        ROWS + 0.9 * NOISE**8,
        np.cumsum(1 + 0.3 * NOISE),
        np.maximum.accumulate(ROWS + 4 * (ROWS % 97 == 9)),
        ROWS // 10 * 10,
        ROWS // 8 * 8 + ROWS % 8 / 100,
        np.floor(ROWS / 0.78) * 0.78,
        ROWS * 1.01,
    ],
    ids=["jitter", "heavy", "one-sided", "accumulating", "latency", "coarse", "bursts", "rounded", "drift"],
)
def test_jitter_does_not_resample(write_rows, times):
    path = write_rows(times / 10, NOISE, WAVE)
    np.testing.assert_array_equal(get_inputs(load_log(path)), NOISE)
    recordings, _ = load_training([path], inputs="volt", targets="temp", sequence=None)
    np.testing.assert_array_equal(recordings.inputs[0][:, 0], NOISE)
    assert recordings.sample_period_seconds == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS[::5],
        np.delete(ROWS, 300),
        ROWS[ROWS % 3 < 2],
        ROWS[ROWS % 10 < 2],
        drop_runs(8, 0.05),
        drop_runs(1, 0.4),
        drop_runs(20, 0.02),
    ],
    ids=["slower", "one row", "every third", "periodic runs", "runs", "scattered", "gaps"],
)
@pytest.mark.parametrize("jitter", [0, 0.04])
def test_absent_rows_are_filled_and_not_scored(write_rows, rows, jitter):
    path = write_rows((rows + jitter * NOISE[rows]) / 10, WAVE[rows], NOISE[rows])
    dataset = load_log(path, create_model().with_metadata({"warm_up_rows": 50}))
    (inputs,), (targets,) = dataset.recordings.inputs, dataset.recordings.targets
    np.testing.assert_allclose(inputs[:, 0], np.interp(ROWS[: len(inputs)], rows, WAVE[rows]), atol=0.005)
    assert np.flatnonzero(~np.isnan(targets)).tolist() == rows[rows < len(inputs)].tolist()
    np.testing.assert_allclose(dataset.to_log_rows([inputs])[:-1, 0], WAVE[rows][:-1], atol=0.005)
    assert len(inputs) >= rows[-1]


@pytest.mark.parametrize("rows", [drop_runs(8, 0.05), drop_runs(1, 0.4), drop_runs(8, 0.3)])
def test_training_log_with_dropped_rows_keeps_its_period(write_rows, rows):
    path = write_rows(rows / 10, WAVE[rows], NOISE[rows])
    recordings, _ = load_training([path], inputs="volt", targets="temp", sequence=None)
    assert recordings.sample_period_seconds == 0.1
    np.testing.assert_array_equal(recordings.targets[0][rows, 0], NOISE[rows])
    assert np.isfinite(recordings.targets[0]).sum() == len(rows)


def test_training_logs_take_the_period_of_most_rows_and_the_first_units(write_rows):
    slow = write_rows(ROWS[::3] * 100, WAVE[::3], WAVE[::3], header="millis,volt (V),temp", name="slow.csv")
    fast = write_rows(ROWS / 10, 1000 * WAVE, WAVE, header="time_s,volt (mV),temp")
    recordings, _ = load_training([slow, fast], inputs="volt", targets="temp", sequence=None)
    assert (recordings.sample_period_seconds, recordings.units) == (0.1, {"volt (V)": "V"})
    for inputs in recordings.inputs:
        np.testing.assert_allclose(inputs[:598, 0], WAVE[:598], atol=1e-3)
    sparse = write_rows(ROWS[::20] / 10, WAVE[::20], WAVE[::20], name="sparse.csv")
    with pytest.raises(InputError, match=r"sparse\.csv is too sparse: its period is 2 s.* 0\.1 s"):
        load_training([fast, sparse], inputs="volt", targets="temp", sequence=None)


def test_faster_log_is_averaged_and_mapped_back_to_every_row(write_rows):
    dataset = load_log(write_rows(ROWS / 50, WAVE + np.cos(2 * np.pi * ROWS / 5), WAVE))
    np.testing.assert_allclose(get_inputs(dataset)[2:], WAVE[::5][2:], atol=2e-3)
    rows = dataset.to_log_rows(dataset.recordings.inputs)[:, 0]
    np.testing.assert_allclose(rows[10:596], WAVE[10:596], atol=5e-3)
    assert (len(rows), dataset.row_rate_hz) == (600, pytest.approx(50))
    assert np.flatnonzero(dataset.to_log_rows([np.arange(120)[:, None] == 2])).tolist() == [*range(6, 15)]


@pytest.mark.parametrize(
    ("period", "time_step", "header", "step", "step_count"),
    [
        (None, 100, "time", 200, 1199),
        (None, 100, "time_s", 0.1, 600),
        (0.1, None, "time", 100, 600),
        (0.1, None, "time", 0.2, 1199),
        (0.1, None, "Czas", 0.2, 1199),
        (3600, None, "time", 1, 600),
        (None, None, "time_s", 7, 600),
    ],
)
def test_periods_are_compared_without_a_time_unit(write_rows, period, time_step, header, step, step_count):
    path = write_rows(ROWS * step, NOISE, WAVE, header=f"{header},volt,temp")
    assert len(get_inputs(load_log(path, create_model(period, time_step=time_step)))) == step_count


def test_sparse_log_and_contradictory_resampling_are_rejected(write_rows):
    path = write_rows(ROWS * 2, NOISE, WAVE)
    with pytest.raises(InputError, match=r"its period is 2 s, .* period of 0\.1 s"):
        load_log(path)
    with pytest.raises(InputError, match=r"period 1 s, but the model's is 0\.1 s"):
        load_log(path, resample="1Hz")
    assert len(get_inputs(load_log(path, time="none"))) == 600
    assert len(get_inputs(load_log(path, create_model(resample="10Hz", upsampling_factor=20)))) == 11981


@pytest.mark.parametrize(
    "rows",
    [ROWS[::-1], np.argsort(NOISE), np.r_[0:300, 295:600], np.r_[0:9, 10, 9, 11:600]],
    ids=["newest first", "shuffled", "overlapping", "swapped"],
)
def test_rows_are_run_in_time_order_and_returned_in_file_order(write_rows, rows):
    dataset = load_log(write_rows(rows / 10, NOISE[rows], WAVE[rows]))
    np.testing.assert_array_equal(get_inputs(dataset), NOISE)
    np.testing.assert_array_equal(dataset.to_log_rows(dataset.recordings.inputs)[:, 0], NOISE[rows])
    assert dataset.get_row_locations()[1].tolist() == list(range(2, len(rows) + 2))


def test_ramp_that_is_a_signal_is_not_a_clock(write_rows):
    for name, ramp in (("runtime", ROWS[::-1] / 2), ("sweep", ROWS / 2)):
        path = write_rows(ramp, NOISE, header=f"{name},volt")
        recordings, _ = load_training([path], inputs="volt", targets=name, sequence=None)
        np.testing.assert_array_equal(recordings.inputs[0][:, 0], NOISE)
        assert recordings.data_terms.time_step is None


def test_stored_sequence_column_separates_interleaved_recordings(write_rows):
    path = write_rows(ROWS // 2 / 10, NOISE, WAVE, ROWS % 2, header="time_s,volt,temp,run")
    dataset = load_log(path, create_model(sequence_column="run"))
    np.testing.assert_array_equal(np.hstack(dataset.recordings.inputs), NOISE.reshape(-1, 2))
    np.testing.assert_array_equal(dataset.to_log_rows(dataset.recordings.inputs)[:, 0], NOISE)


@pytest.mark.parametrize(
    ("header", "suffix"),
    [("volt (mV),temp", ""), ("Volt [mV],temp (degC)", ""), ("volt,temp\n[mV],°C", ""), ("volt,temp", "mV")],
)
def test_si_prefix_is_converted(write_rows, header, suffix):
    path = write_rows([f"{count}{suffix}" for count in COUNTS], WAVE, header=header)
    np.testing.assert_array_equal(get_inputs(load_log(path)), COUNTS / 1000)


def test_other_unit_is_rejected(write_rows):
    with pytest.raises(InputError, match="is in '°F', but the model has 'temp' in '°C'"):
        load_log(write_rows(NOISE, WAVE, header="volt,temp (°F)"))


def test_stored_and_given_missing_markers_both_apply(write_rows):
    path = write_rows([1, -127, 3, -99], [1, 2, -127, 4], header="volt,temp")
    dataset = load_log(path, create_model(missing_markers=(-127,)), missing=-99)
    assert get_inputs(dataset).tolist() == [1, 1, 3, 3]
    np.testing.assert_array_equal(dataset.recordings.targets[0][:, 0], [1, 2, np.nan, 4])


def test_forecast_is_not_scored_from_an_interpolated_input(write_rows):
    model, rows = replace(create_model(), horizon=1), np.delete(ROWS, [50, 51])
    (targets,) = load_log(write_rows(rows / 10, WAVE[rows], WAVE[rows]), model).recordings.targets
    assert np.flatnonzero(np.isnan(targets)).tolist() == [49, 50, 51, 599]
    with pytest.raises(InputError, match=r"period is 0\.2 s, .* period of 0\.1 s"):
        load_log(write_rows(ROWS / 5, WAVE, WAVE), model)


def test_training_stores_terms_that_survive_saving_and_a_warm_start(write_rows, tmp_path):
    counts = np.where(ROWS == 70, -127, COUNTS)
    path = write_rows(ROWS / 10, counts, RESPONSE, header="time_s,volt (mV),temp [°C]")
    train_on_log(path, targets="temp", missing=-127, resample="5Hz").save(tmp_path / "model.json")
    model = esngen.load(tmp_path / "model.json")
    assert model.data_terms.esngen_version == version("esngen")
    volts = write_rows(ROWS / 10, COUNTS / 1000, RESPONSE, header="time_s,volt (V),temp", name="volts.csv")
    settings = {"effort": "low", "jobs": 1}
    warm = train_on_log(volts, start_model=model, settings=settings, inputs="volt (mV)", targets="temp")
    refined = esngen.refine(model, COUNTS[:200], RESPONSE[:200], **settings)
    for trained in (model, warm, refined):
        terms, (volt,), (temp,) = trained.data_terms, trained.inputs, trained.outputs
        assert (trained.sample_period_seconds, terms.resample, terms.missing_markers) == (0.2, "5Hz", (-127,))
        assert (volt.name, volt.unit, temp.unit) == ("volt (mV)", "mV", "°C")
        assert 200 <= volt.training_range[0] < volt.training_range[1] <= 800
        assert get_measured_errors(trained)
    assert len({trained.data_terms.data_digest for trained in (model, warm, refined)}) == 3
    assert "quantize_int(" in esngen.export(model, tmp_path, precision="fixed").read_text()


def test_terms_survive_a_budget_and_absorbed_weights(write_rows):
    require_programs("arm-none-eabi-gcc")
    path = write_rows(ROWS / 10, COUNTS, RESPONSE, header="time_s,volt (mV),temp")
    settings = QUICK | {"target": "cortex-m0", "max_cycles": 5000}
    model = train_on_log(path, settings=settings, targets="temp", resample="5Hz")
    absorbed = apply_weight_deltas(model, np.full((1, model.units + 3), 0.01))
    assert "budget" in model.metadata and get_measured_errors(model)
    assert (absorbed.sample_period_seconds, absorbed.data_terms.resample) == (0.2, "5Hz")
    assert (absorbed.inputs[0].unit, absorbed.inputs[0].whole) == ("mV", True)


def test_log_and_arrays_give_the_same_weights_and_digest(write_rows):
    from_log = train_on_log(write_rows(ROWS / 10, COUNTS, RESPONSE), targets="temp")
    from_arrays = esngen.fit(COUNTS, RESPONSE, **QUICK)
    np.testing.assert_array_equal(from_log.w_out, from_arrays.w_out)
    assert from_log.data_terms.data_digest == from_arrays.data_terms.data_digest


def test_time_index_gives_the_order_and_the_period():
    index = pd.date_range("2024-01-01", periods=600, freq="250ms", tz="UTC")
    frame, expected = pd.DataFrame({"u": COUNTS, "y": RESPONSE}, index), esngen.fit(COUNTS, RESPONSE, **QUICK)
    for inputs, targets in ((frame.u[::-1], RESPONSE[::-1]), (frame.u, frame.y[::-1])):
        model = esngen.fit(inputs, targets, **QUICK)
        np.testing.assert_array_equal(model.w_out, expected.w_out)
        assert model.sample_period_seconds == 0.25
    np.testing.assert_array_equal(model.predict(frame[::-1]), expected.predict(COUNTS)[::-1])


def test_classifier_stores_its_terms_and_scores_only_real_rows(write_rows):
    labels, header = np.where(WAVE > 0, "up", "down"), "time_s,volt (V),label"
    model = train_on_log(write_rows(ROWS / 10, WAVE, labels, header=header), ClassificationHead())
    assert (model.sample_period_seconds, model.inputs[0].unit) == (0.1, "V")
    dataset = load_log(write_rows(ROWS[::2] / 10, WAVE[::2], labels[::2], header=header), model)
    assert (dataset.labels[0][::2].tolist(), set(dataset.labels[0][1::2])) == (labels[::2].tolist(), {""})


def test_glitch_is_missing_and_its_line_or_row_is_named(write_rows):
    response = np.where(ROWS == 100, -999, RESPONSE)
    path = write_rows(ROWS[::-1] / 10, COUNTS[::-1], response[::-1])
    recordings, diagnostics = load_training([path], inputs="volt", targets="temp", sequence=None)
    assert np.flatnonzero(np.isnan(recordings.targets[0])).tolist() == [100]
    assert f"-999 in {path} line 501" in "".join(diagnostics)
    with pytest.warns(UserWarning, match="-999 in row 100"):
        model = esngen.fit(COUNTS, response, input_range={0: (0, 4095)}, **QUICK)
    assert model.outputs[0].training_range == (RESPONSE.min(), RESPONSE.max())
    assert model.inputs[0].training_range == (0, 4095)
    with pytest.raises(InputError, match="an index from 0 to 0"):
        esngen.fit(COUNTS, RESPONSE, input_range={1: (0, 4095)})


def test_predict_warns_where_an_input_is_clamped():
    model, inputs = create_model(), np.array([0, 9, 10, np.nan, -50])
    assert model.find_saturated_inputs(inputs)[:, 0].tolist() == [False, False, True, False, True]
    with pytest.warns(SaturationWarning, match=r"'volt' is outside -9 to 9 in 2 rows \(row 2, row 4\)"):
        outputs = model.predict(inputs)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.simulate(inputs), outputs)
        model.predict(inputs[:2])


def test_warm_started_forecaster_checks_its_closed_loop_in_its_own_column_order(write_rows, monkeypatch):
    small, large = np.sin(ROWS / 3), 100 + 10 * np.cos(ROWS / 3)
    head, histories = forecast.ForecastHead(1), []
    monkeypatch.setattr(forecast, "_diverges_in_closed_loop", lambda _, series, __: histories.append(series))
    path = write_rows(small, large, header="small,large")
    model = train_on_log(path, head, targets="small,large")
    train_on_log(path, head, model, {"effort": "low", "jobs": 1}, targets="large,small")
    np.testing.assert_array_equal(histories[-1], np.c_[small, large])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("time_step", 0),
        ("time_step", "1"),
        ("missing_markers", ["x"]),
        ("missing_markers", 3),
        ("resample", 2),
    ],
)
def test_corrupt_terms_are_rejected(key, value):
    document = create_model().to_dict()
    document["data_terms"][key] = value
    with pytest.raises(InputError, match="corrupt"):
        esngen.Model.from_dict(document)
