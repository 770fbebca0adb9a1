"""Sample rates, gaps and resampling."""

import datetime
import re
from dataclasses import replace

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.data.labeled_logs import load_labeled_logs
from esngen.data.segmentation import SegmentedLog
from esngen.data.selection import load_for_model, load_training
from esngen.readers.dispatch import read_log
from tests.support.logs import write_log
from tests.support.models import create_dense_model

ROWS = np.arange(400)
NOISE = np.random.default_rng(0).uniform(-1, 1, 400)


@pytest.fixture
def write_series(tmp_path):
    def write_series(times, name="time_s", values=NOISE, file_name="log.csv"):
        rows = "".join(
            f"{time},{value},{row % 3}\n"
            for row, (time, value) in enumerate(zip(times, values, strict=False))
        )
        return write_log(tmp_path, f"{name},u,y\n" * bool(name) + rows, file_name)

    return write_series


def load_inputs(*paths, **options):
    recordings, diagnostics = load_training(list(paths), inputs="2", targets="3", sequence=None, **options)
    return [u[:, 0] for u in recordings.inputs], "\n".join(diagnostics)


def format_timestamps(datetime_format, period_seconds):
    start = datetime.datetime(2023, 12, 31, 23, 58)
    return [
        (start + datetime.timedelta(seconds=period_seconds * int(row))).strftime(datetime_format)
        for row in ROWS
    ]


@pytest.mark.parametrize(
    ("name", "times", "rate"),
    [
        ("Time (s)", ROWS / 50, 50),
        ("millis", 5000 + 4 * ROWS, 250),
        ("t [µs]", 125 * ROWS, 8000),
        ("timestamp", 1_700_000_000_000 + 10 * ROWS, 100),
        ("time,u,y\nms,V,V\n#", 20 * ROWS, 50),
        ("micros", (2**32 - 9000 + 100 * ROWS) % 2**32, 10_000),
        ("time", ROWS / 50, None),
        ("when", format_timestamps("%Y-%m-%dT%H:%M:%S.%fZ", 0.5), 2),
        ("when", format_timestamps("%H:%M:%S", 2), 0.5),
        ("when", format_timestamps("%m/%d/%Y %I:%M:%S %p", 600), 1 / 600),
        ("when", format_timestamps("%d/%m/%Y %H:%M", 600), 1 / 600),
        ("when", format_timestamps("%d.%m.%y", 86400), 1 / 86400),
        ("Date,Time", format_timestamps("%d/%m/%Y,%H.%M.%S", 3600), 1 / 3600),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sample_rate(write_series, name, times, rate):
    sampling = SegmentedLog(read_log(write_series(times, name)), [], None, None).sampling
    assert sampling.sample_rate == pytest.approx(rate)
    assert (sampling.is_uniform, sampling.dropped_row_count, len(sampling.gap_rows)) == (True, 0, 0)


@pytest.mark.parametrize(
    ("times", "diagnostic_pattern"),
    [
        (ROWS + 0.45 * NOISE, "non-uniform"),
        (ROWS + (ROWS > 99) + 5 * (ROWS > 299), "at 1 Hz.*about 6 dropped rows"),
        (np.cumsum(np.random.default_rng(0).exponential(size=400) + 8 * (ROWS == 9)), "non-uniform"),
        (ROWS // 20, r"at 20 Hz"),
        (ROWS // 8 + ROWS % 8 / 1000, "too often to split"),
        (np.where(ROWS == 50, 99999, ROWS), "at 1 Hz"),
        (np.where(ROWS == 50, 0, ROWS), "at 1 Hz"),
        (np.where(ROWS % 7 == 3, np.nan, ROWS), "at 1 Hz"),
    ],
    ids=[
        "jitter",
        "dropped rows",
        "random times",
        "low resolution",
        "bursts",
        "high outlier",
        "low outlier",
        "missing timestamps",
    ],
)
def test_timing_irregularities_do_not_split_the_log(write_series, times, diagnostic_pattern):
    recordings, diagnostics = load_inputs(write_series(times))
    assert len(recordings) == 1
    assert re.search(diagnostic_pattern, diagnostics)


@pytest.mark.parametrize(
    "times",
    [
        ROWS + 500 * (ROWS >= 160),
        np.where(ROWS >= 160, ROWS - 160, ROWS),
        ROWS // 8 + ROWS % 8 / 1e3 + 99 * (ROWS >= 160),
    ],
    ids=["pause", "restart", "pause among bursts"],
)
def test_gap_splits_the_log_without_losing_rows(write_series, times):
    path = write_series(times)
    recordings, diagnostics = load_inputs(path)
    assert [len(recording) for recording in recordings] == [160, 240]
    assert "1 gap, before line 162" in diagnostics
    assert len(load_inputs(path, time="none")[0]) == 1
    np.testing.assert_array_equal(np.vstack(load_for_model(path, ["u"], [])[0].inputs)[:, 0], NOISE)


def test_unnamed_ramp_is_a_clock_only_in_the_first_column_or_with_the_time_option(write_series):
    times = ROWS / 4 + 500 * (ROWS >= 160)
    assert len(load_inputs(write_series(times, name=""))[0]) == 2
    path = write_series([f"{NOISE[row]},{NOISE[-row]},{row % 3},{times[row]}" for row in ROWS], name="")
    recordings, diagnostics = load_inputs(path)
    assert len(recordings) == 1
    assert "--time 4 splits" in diagnostics
    assert len(load_inputs(path, time="4")[0]) == 2


def test_time_may_restart_with_each_sequence(write_series):
    path = write_series([f"{row // 10},{row % 10}" for row in ROWS], name="sequence,time_s")
    diagnostics = []
    source = SegmentedLog(read_log(path), diagnostics, None, None)
    assert (len(source.start_indices), source.sampling.sample_rate, diagnostics) == (39, 1, [])


def test_logs_at_different_rates_are_reported(write_series):
    paths = (
        write_series(ROWS / 10),
        write_series(ROWS * 100, "millis", file_name="same.csv"),
        write_series(ROWS / 20, file_name="fast.csv"),
    )
    diagnostics = load_inputs(*paths)[1]
    assert "same.csv" not in diagnostics
    assert "fast.csv: resampled 400 rows to 200, with period 0.1 s" in diagnostics


@pytest.mark.parametrize(("resample", "step"), [("100Hz", 0.01), ("0.25 kHz", 0.004), ("50ms", 0.05)])
def test_resampling_recovers_a_sine_wave(write_series, resample, step):
    times = np.delete((ROWS + 0.3 * NOISE * (ROWS > 0)) / 100, [70, 71, 300])
    (wave,), _ = load_inputs(write_series(times, values=np.sin(2 * times)), resample=resample)
    assert len(wave) == int(times[-1] / step) + 1
    np.testing.assert_allclose(wave[1:-1], np.sin(2 * step * np.arange(len(wave)))[1:-1], atol=0.002)


@pytest.mark.parametrize(
    ("times", "name", "resample"), [(ROWS / 10, "time", "auto"), (ROWS // 20, "time", "0.05")]
)
def test_resampling_at_the_source_rate_is_the_identity(write_series, times, name, resample):
    (values,), _ = load_inputs(write_series(times, name), resample=resample)
    np.testing.assert_allclose(values[:380], NOISE[:380], atol=1e-9)


def test_downsampling_suppresses_aliasing(write_series):
    (values,), _ = load_inputs(write_series(ROWS, values=np.cos(2 * np.pi * ROWS / 5)), resample="5s")
    np.testing.assert_allclose(values[2:-1], 0, atol=1e-9)


def test_resampling_preserves_missing_targets_and_gaps(write_series):
    path = write_series([0, 1, 2, 3, 4, 100, 101], values=[0, 1, np.nan, 3, 4, 7, 8])
    recordings, _ = load_training([path], inputs="y", targets="u", sequence=None, resample="auto")
    np.testing.assert_array_equal(recordings.targets[0][:, 0], [0, 1, np.nan, 3, 4])
    assert recordings.targets[1].tolist() == [[7], [8]]


def test_labels_follow_the_resampled_rows(write_series):
    dataset = load_labeled_logs(
        [write_series([0, 1, 2, 3, 4])], inputs="u", label="y", sequence=None, resample="2s"
    )
    assert (len(dataset.recordings.inputs[0]), dataset.labels[0].tolist()) == (3, ["0", "2", "1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"resample": value}, "takes a rate such as") for value in ("fast", "100", "0Hz", "-1s", "1e999s")),
        ({"resample": "1kHz"}, "would multiply the rows by 1e"),
        ({"resample": "1Hz", "time": "none"}, "needs a time column"),
        ({"time": "clock"}, "no column 'clock' for --time"),
    ],
)
def test_invalid_time_options_are_rejected(write_series, options, message):
    with pytest.raises(InputError, match=message):
        load_inputs(write_series(ROWS), **options)


def test_predict_writes_a_row_for_each_row_unless_it_resamples(write_series, tmp_path, esngen_cli):
    create_dense_model(outputs=1).save(tmp_path / "model.json")
    path = write_series(ROWS + 500 * (ROWS >= 160))
    for options, row_count in (([], 400), (["--resample", "2s"], 200)):
        assert len(esngen_cli("predict", "model.json", path, *options).stdout.splitlines()) == 1 + row_count


@pytest.mark.parametrize(
    ("name", "counter"), [("sequence", ROWS), ("sequence", ROWS % 256), ("index", ROWS), ("sample", ROWS)]
)
@pytest.mark.parametrize("has_clock", [True, False])
def test_newest_first_log_with_a_row_counter_is_one_recording(write_series, name, counter, has_clock):
    cells = [f"{count},{row / 10 if has_clock else 0}" for row, count in enumerate(counter)]
    path = write_series(cells[::-1], f"{name},{'time_s' if has_clock else 'x'}", NOISE[::-1])
    (inputs,) = load_for_model(path, ["u"], [])[0].inputs
    np.testing.assert_array_equal(inputs[:, 0], NOISE)


def test_coarse_clock_does_not_compress_time_in_downsampling(write_series):
    model = replace(create_dense_model(), sample_period_seconds=0.1)
    path = write_series(ROWS // 20, values=np.sin(ROWS / 30))
    (inputs,) = load_for_model(path, ["u"], [], model=model)[0].inputs
    np.testing.assert_allclose(inputs[:, 0], np.sin(ROWS[::2] / 30), atol=0.02)


@pytest.mark.parametrize(
    ("lengths", "times", "is_restarted", "expected_lengths"),
    [
        ([160, 240], None, True, [160, 240]),
        ([100] * 4, None, True, [100] * 4),
        ([100] * 4, None, False, [400]),
        ([7, *[25] * 15, 18], None, False, [400]),
        ([160, 240], ROWS / 10, False, [400]),
        ([160, 240], (ROWS - 5 * (ROWS >= 160)) / 10, False, [400]),
        ([20] * 20, ROWS % 20 / 10, True, [20] * 20),
    ],
    ids=["restart", "equal files", "reprint", "partial periods", "clock", "overlap", "clock restarts"],
)
def test_repeated_header_starts_a_recording(tmp_path, lengths, times, is_restarted, expected_lengths):
    indices = np.concatenate([np.arange(length) for length in lengths]) if is_restarted else ROWS
    table = np.c_[NOISE if times is None else times, NOISE, np.cos(indices / 9)]
    header = f"{'x' if times is None else 'time_s'},u,y\n"
    lines = [",".join(map(str, row)) + "\n" for row in table]
    path = write_log(
        tmp_path, "".join(header + "".join(block) for block in np.split(lines, np.cumsum(lengths)[:-1]))
    )
    assert [len(recording) for recording in load_inputs(path)[0]] == expected_lengths
    assert len(load_inputs(path, time="none")[0]) == 1
