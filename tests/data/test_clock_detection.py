"""Recognition of a log's clock: split fields, packed digits, serial dates and descending order."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from esngen.data.timestamps import find_timestamps
from esngen.readers.dispatch import read_log
from tests.support.logs import write_log

START = datetime(2024, 2, 29, 23, 58, 11)  # the rows cross the end of a leap February
ROW_COUNT = 40


@pytest.fixture
def detect_clock(tmp_path):
    def detect(header, clock_cells, selector=None):
        signal = np.random.default_rng(0).integers(0, 60, len(clock_cells))
        lines = [f"{cells},{value}\n" for cells, value in zip(clock_cells, signal, strict=True)]
        content = (f"{header},y\n" if header else "") + "".join(lines)
        return find_timestamps(read_log(write_log(tmp_path, content)), selector)

    return detect


def assert_period(timestamps, period, atol=1e-6):
    assert (timestamps.is_confirmed_clock, timestamps.unit_seconds) == (True, 1)
    np.testing.assert_allclose(timestamps.values, period * np.arange(ROW_COUNT), atol=atol, rtol=0)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("header", "row_format", "period"),
    [
        ("Year,Month,Day,Hour,Minute,Second", "%Y,%m,%d,%H,%M,%S", 122),
        ("sec,min,hr,date,mon,yr", "%S,%M,%H,%d,%m,%y", 7),
        ("YY,MM,DD,hh,mm", "%Y,%m,%d,%H,%M", 600),
        ("rtc_year,rtc_month,rtc_day,rtc_hour", "%Y,%m,%d,%H", 3600),
        ("year,doy,hour", "%Y,%j,%H", 3600),
        ("date,hour,minute", "%Y-%m-%d,%H,%M", 300),
        ("year,month,day,h,m,s,us", "%Y,%m,%d,%H,%M,%S,%f", 0.25),
        ("", "%Y,%m,%d,%H,%M,%S", 7),
        ("", "%Y,%m,%d,%H,%M,%S", 1),
        ("", "%d,%m,%Y,%H,%M,%S", 7),
        ("", "%m,%d,%y,%H,%M,%S", 7),
        ("", "%H,%M,%S,%d,%m,%Y", 7),
        ("", "%S,%M,%H,%u,%d,%m,%y", 7),
        ("", "%Y,%m,%d,%w,%H,%M,%S", 7),
        ("", "3.5,%Y,%m,%d,%H,%M", 300),  # the signal that follows has the range of seconds
        ("", "%Y-%m-%d,%H,%M,%S", 1),
        ("", "%d-%b-%Y %H:%M:%S", 7),
        ("timestamp", "%Y%m%d%H%M%S", 7),
        ("date", "%Y%m%d", 86400),
        ("", "%Y/%m/%d %H:%M:%S", 7),
        ("time", "%a %b %d %H:%M:%S %Y", 7),
        ("time", "%b %d %H:%M:%S", 7),
        ("time", '"%a, %d %b %Y %H:%M:%S GMT"', 7),
        ("time", '"%B %d, %Y %I:%M:%S %p"', 7),
        ("time", "%d/%b/%Y:%H:%M:%S +0000", 7),
        ("time", "%Y-%m-%d %H:%M:%S.%f UTC", 0.25),
        ("time", "%Y%m%dT%H%M%S", 7),
        ("time", "%Y-%m-%d_%H-%M-%S", 7),
        ("time", "%H:%M:%S:%f", 0.25),
        ("time", "%M:%S.%f", 0.25),
    ],
)
def test_clock_fields_are_combined(detect_clock, header, row_format, period, direction):
    times = [START + timedelta(seconds=period * index) for index in range(ROW_COUNT)][::direction]
    timestamps = detect_clock(header, [time.strftime(row_format) for time in times])
    assert_period(timestamps, period * direction)


@pytest.mark.parametrize(
    ("header", "row_format"), [("h,m,s", "%H,%M,%S"), ("", "%H,%M,%S"), ("time", "%H%M%S")]
)
def test_time_of_day_without_a_date(detect_clock, header, row_format):
    times = [datetime(2024, 1, 1, 9, 58) + timedelta(seconds=5 * index) for index in range(ROW_COUNT)]
    assert_period(detect_clock(header, [time.strftime(row_format) for time in times]), 5)


def test_seconds_and_nanoseconds(detect_clock):
    cells = [f"{1_700_000_000 + index // 10},{index % 10 * 10**8}" for index in range(ROW_COUNT)]
    for selector in (None, "secs"):
        timestamps = detect_clock("secs,nsecs", cells, selector)
        assert_period(timestamps, 0.1)
        assert [column.name for column in timestamps.field_columns] == ["secs", "nsecs"]


def test_uptime_beyond_24_hours(detect_clock):
    assert_period(detect_clock("uptime", [f"{index}:00:00.5" for index in range(ROW_COUNT)]), 3600)


@pytest.mark.parametrize(
    ("header", "first_day", "period", "decimal_count"),
    [
        ("timestamp", 46100.25, 60, 10),
        ("", 46100.25, 1, 10),
        ("time", 46100.25, -600, 10),
        ("time", 46100.25, 1.37, 10),
        ("Time", 46100.25, 300, 5),
        ("Date", 46100, 21600, 2),
        ("t", 739000.5, 3600, 9),
        ("time", 0.375, 10, 10),
    ],
)
def test_serial_dates(detect_clock, header, first_day, period, decimal_count):
    cells = [f"{first_day + index * period / 86400:.{decimal_count}f}" for index in range(ROW_COUNT)]
    assert_period(detect_clock(header, cells), period, atol=max(1e-3, 86400 / 10**decimal_count))


@pytest.mark.parametrize(
    ("first", "step"),
    [(46100, 0.01), (46100, 1 / 30), (46100, 1e-4), (46100, 10), (0, 1), (0, 50), (0, 100), (1.2e9, 10_000)],
)
def test_other_numbers_have_no_unit(detect_clock, first, step):
    timestamps = detect_clock("time", [first + index * step for index in range(110)])
    assert timestamps.unit_seconds is None
    np.testing.assert_allclose(np.diff(timestamps.values), step, rtol=1e-6)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("", [f"0,{index // 10},{index % 10}" for index in range(60)]),
        ("", [f"1,2,3,4,{index // 20},0" for index in range(60)]),
        ("min,s", [f"{index * 7 % 5},{index * 5 % 11}" for index in range(60)]),
        ("", [f"0,{index},{21 + index % 3 / 10}" for index in range(50)]),
        ("time_remaining", range(600, 0, -10)),
        ("T", range(600, 0, -10)),
    ],
)
def test_signals_are_not_a_confirmed_clock(detect_clock, header, cells):
    timestamps = detect_clock(header, list(cells))
    assert not (timestamps and timestamps.is_confirmed_clock)


@pytest.mark.parametrize("header", ["elapsed_ms", "created_time", "t", ""])
def test_irregular_descending_clock(detect_clock, header):
    times = 1_700_000_000 - np.cumsum(np.random.default_rng(0).integers(1, 30, ROW_COUNT))
    timestamps = detect_clock(header, times)
    assert timestamps.is_confirmed_clock
    assert timestamps.values.tolist() == (times - times[0]).tolist()
