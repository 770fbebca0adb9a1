"""Text logs as terminals, firmware and data frames write them."""

import codecs

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.data.timestamps import find_timestamps
from esngen.readers.dispatch import read_log
from tests.support.logs import to_cell_dict, write_log

ROW_COUNT = 12
U = [round(20 + 5 * np.sin(index).item(), 2) for index in range(ROW_COUNT)]
Y = [300 + 37 * index % 101 for index in range(ROW_COUNT)]
PUTTY_BANNER = "=~=~=~=~=~=~=~=~=~=~=~= PuTTY log 2026.04.07 09:00:00 =~=~=~=~=~=~=~=~=~=~=~=\n"
ESP_BANNER = "rst:0x1 (POWERON_RESET),boot:0x13\n" + "".join(
    f"load:0x3fff00{n}0,len:{n}1\n" for n in range(3)
)


@pytest.fixture
def read_content(tmp_path):
    return lambda content: read_log(write_log(tmp_path, content))


def format_rows(template, row_count=ROW_COUNT):
    """Fill in the signals, the row `index`, and a time that advances by 2 s as `clock` and as `ms`."""
    return "".join(
        template.format(
            u=U[index],
            y=Y[index],
            index=index + 1,
            clock=f"09:00:{2 * index:02}",
            ms=2000 * index + 310,
            comma_u=str(U[index]).replace(".", ","),
            state=("ON", "OFF")[index // 3 % 2],
        )
        + "\n"
        for index in range(row_count)
    )


def get_period(log):
    timestamps = find_timestamps(log, None)
    return (
        timestamps and timestamps.unit_seconds and np.diff(timestamps.values * timestamps.unit_seconds).mean()
    )


@pytest.mark.parametrize(
    ("preamble", "template", "u_name", "y_name", "period"),
    [
        ("", "u: {u}\ny: {y}", "u", "y", None),
        ("", "Air temperature = {u} *C\nPressure = {y} hPa\n", "Air temperature", "Pressure", None),
        ("", "u {u}\ny {y}\n-----", "u", "y", None),
        ("", ">u:{u}\n>y:{y}", "u", "y", None),
        ("", "Temp:\t{u}\tHum:\t{y}", "Temp", "Hum", None),
        ("", "Temp: {comma_u} °C\nHum: {y} %", "Temp", "Hum", None),
        ("", "Sensor 1: {u}\nSensor 2: {y}", "Sensor 1", "Sensor 2", None),
        ("", "adc[0]={u} adc[1]={y}", "adc[0]", "adc[1]", None),
        ("", "PM2.5: {u} ug/m3, PM 10: {y} ug/m3", "PM2.5", "PM 10", None),
        (
            "",
            "Value of probe 1 is: {u}\nValue of probe 2 is: {y}",
            "Value of probe 1 is",
            "Value of probe 2 is",
            None,
        ),
        ("", "Sample {index}: u={u}\ny={y}", "u", "y", None),
        ("", "Reading #{index}\nu: {u}\ny: {y}\nPacket queued\nSleeping", "u", "y", None),
        (
            "",
            "Accelerometer:\n X = {u}\n Y = 1\nGyroscope:\n X = {y}\n Y = 2",
            "Accelerometer X",
            "Gyroscope X",
            None,
        ),
        ("", "Sensor 1\nvalue: {u}\nSensor 2\nvalue: {y}", "Sensor 1 value", "Sensor 2 value", None),
        ("", "id=1 temp={u}\nid=2 temp={y}", "id 1 temp", "id 2 temp", None),
        ("", "Temp,{u}\nHum,{y}", "Temp", "Hum", None),
        ("", "Temp\t{u}\nHum\t{y}", "Temp", "Hum", None),
        ("", "Node 1: x={u}\nNode 2: x={y}", "Node 1 x", "Node 2 x", None),
        ("", "Accel X: 1, Y: {u} m/s^2\nGyro X: 2, Y: {y} rad/s", "Accel Y", "Gyro Y", None),
        ("", "Accel: x=1 y={u} Gyro: x=2 y={y}", "Accel y", "Gyro y", None),
        ("", "accel: ({u}, {y}, -1)", "accel_1", "accel_2", None),
        ("", "u: {u} pump: {state} y: {y}", "u", "y", None),
        ("", ", u: {u}V, y: {y}", "u", "y", None),
        ("", "| u = {u} | y = {y} |", "u", "y", None),
        ("", "\tu:{u};y:{y};", "u", "y", None),
        ("", "  u : {u} /64 [dps]\n  y : 0x{y:04X}", "u", "y", None),
        ("", "u={u} y={y:X}", "u", "y", None),
        ("", "Time: {clock}\nu: {u}\ny: {y}", "u", "y", 2),
        ("", "2026/4/7 {clock}\nu: {u}\ny: {y}", "u", "y", 2),
        ("", "{clock},u:{u},y:{y}", "u", "y", 2),
        ("", "ms={ms} u={u}\nms={ms} y={y}", "u", "y", 2),
        ("", "{clock}.000 -> Duty: {u}% Coil {y} C", "Duty", "Coil", 2),
        ("", "{clock}.000 -> Duty {u} Coil {y}", "Duty", "Coil", 2),
        ("", "{clock}.000 > Duty {u} % Coil: {y}", "Duty", "Coil", 2),
        ("", '{clock}.000 -> {{"u": {u}, "y": {y}}}', "u", "y", 2),
        ("08:59:58.033 -> y: 7\n", "{clock}.000 -> u: {u} %\n{clock}.033 -> y: {y}", "u", "y", 2),
        ("y: 7\n\n", "u: {u}\ny: {y}\n", "u", "y", None),
        (PUTTY_BANNER + "mp: 3\n", "[2026-04-07 {clock}.120] Temp: {u}, Hum: {y}", "Temp", "Hum", 2),
        (ESP_BANNER, "\x1b[0;32mI ({ms}) app: u={u} y={y}\x1b[0m", "u", "y", 2),
        (ESP_BANNER, "I ({ms}) bmp: temp: {u}\nI ({ms}) dht: temp: {y}", "bmp temp", "dht temp", 2),
        ("", "[{ms:6}][I][main.cpp:42] loop(): u={u}, y={y}", "u", "y", 2),
        ("*** Booting Zephyr OS v3.5.0 ***\n", "[{clock}.001,953] <inf> main: u: {u}; y: {y}", "u", "y", 2),
        ("", "2026-04-07 {clock},120 - rig - INFO - u={u} y={y}", "u", "y", 2),
        ("I (300) app: u,y\n", "I ({ms}) app: {u},{y}", "u", "y", 2),
        ("", "[{clock}.001,953] {u} {y}", "column2", "column3", 2),
        ("u,y\n", "{clock}.000 -> {u},{y}", "u", "y", 2),
        ("t,mode,u,y\n", "{index},gain=2,{u},{y}", "u", "y", None),
        ("u,y\n", "{u},0x{y:x}", "u", "y", None),
        ("u y\n", "{u} {y:04X}", "u", "y", None),
        ("", ",{u},{y}", "column2", "column3", None),
    ],
)
def test_signals_get_their_names_and_period(read_content, preamble, template, u_name, y_name, period):
    log = read_content(preamble + format_rows(template))
    cells = to_cell_dict(log)
    assert (cells.get(u_name), cells.get(y_name), list(log.parse_errors)) == (U, Y, []), cells
    assert get_period(log) == pytest.approx(period)
    assert "load" not in cells


def test_units_of_labeled_values(read_content):
    log = read_content(format_rows("I ({ms}) app: u: {u} mV, y: {y}%"))
    assert [(column.name, column.unit) for column in log.columns] == [("time", "ms"), ("u", "mV"), ("y", "%")]
    assert to_cell_dict(read_content("u: 1 V\nu: 2 V\nu: 900 mV\n")) == {"u": [1, 2, "900 mV"]}


def test_lost_line_does_not_shift_later_rows(read_content):
    lines = format_rows("u: {u}\ny: {y}").splitlines(keepends=True)
    log = read_content("".join(lines[:8] + lines[9:]))
    assert to_cell_dict(log) == {"u": [*U[:4], None, *U[5:]], "y": Y}
    assert log.line_numbers[:6].tolist() == [1, 3, 5, 7, 9, 10]


@pytest.mark.parametrize("separator", [",", "\n"])
def test_slower_signal_is_missing_in_other_rows(read_content, separator):
    slow_values = [None if index % 4 else Y[index] for index in range(ROW_COUNT)]
    lines = [f"u:{u}" + f"{separator}y:{y}" * bool(y) + "\n" for u, y in zip(U, slow_values, strict=True)]
    assert to_cell_dict(read_content("".join(lines))) == {"u": U, "y": slow_values}


@pytest.mark.parametrize("header", ["", "activity x\n"])
def test_label_column_is_not_a_set_of_signals(read_content, header):
    labels = ["walk"] * 8 + ["run"] * 4
    log = read_content(header + "".join(f"{label} {u}\n" for label, u in zip(labels, U, strict=True)))
    assert list(to_cell_dict(log).values()) == [labels, U]


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ('"u","y"', '"{ms}",{u},{y}'),
        ('"u" "y"', '"row {index}" {u} {y}'),
        ("u\ty", "{index}\t{u}\t{y}"),
        ("       u    y", "{index:<2} {u:5} {y}"),
        ("u,y", ",{u},{y}"),
    ],
)
def test_row_names_are_dropped(read_content, header, template):
    log = read_content(f"{header}\n{format_rows(template)}")
    assert (to_cell_dict(log), log.diagnostics) == ({"u": U, "y": Y}, [])


@pytest.mark.parametrize(("header", "template"), [("n,u", "{index},{u},{y}"), ("time,u", "{clock},{u},{y}")])
def test_header_that_may_lack_its_last_name_is_ambiguous(read_content, header, template):
    assert "ambiguous" in read_content(f"{header}\n{format_rows(template)}").header_error


@pytest.mark.parametrize(
    ("first_line", "template", "last_line"),
    [
        (".4V, inf\n", "1N, {u}V, {y}", ""),
        ("V, 0.2A, 7\n", "1N, 2V, {u}A, {y}", ""),
        ("V, 7\n", "{u}V, {y}", ""),
        ("78,310\n", "{u:.2f},{y}", ""),
        (PUTTY_BANNER + ".78,310\n", "{u:.2f},{y}", ""),
        ("12,1.5,310\n", "5{ms:05},{u},{y}", ""),
        ("", "{u},{y}", "20.5,31"),
        ("", "{u},0x{y:04X}", "20.5,0x01"),
        ("", "u: {u}\ny: {y}", "u: 20.5\ny: 31"),
        ("", "u: {u}\ny: {y}", "u: 20.5\n"),
    ],
)
def test_truncated_rows_are_skipped(read_content, first_line, template, last_line):
    log = read_content(first_line + format_rows(template) + last_line)
    assert list(to_cell_dict(log).values())[-2:] == [U, Y]
    assert log.header_error is None
    assert "incomplete row" in "\n".join(log.diagnostics)


@pytest.mark.parametrize("values", [range(10, 1200, 100), [0, *Y], range(20, 8, -1)])
def test_short_values_at_either_end_are_kept(read_content, values):
    assert to_cell_dict(read_content("\n".join(map(str, values)))) == {"column1": list(values)}


@pytest.mark.parametrize("summary", [f"{sum(U):.2f},{sum(Y)}\n", f"\n{np.mean(U)},{np.mean(Y)}\n"])
def test_unlabeled_summary_row_is_skipped(read_content, summary):
    assert to_cell_dict(read_content("u,y\n" + format_rows("{u},{y}") + summary)) == {"u": U, "y": Y}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "1 2 3 4 5 6\n" + format_rows("<v>{u}</v>"),
            "1 like line 1 '1 2 3 4 5 6' do, but 12 .*line 2 '<v>20.0",
        ),
        (format_rows("{u},{y},1\nrssi: -{y}\nheap: {ms}"), "12 like line 1 .* 24 would be discarded"),
        ("".join(f"{letter} is a letter\n" for letter in "abcdefghij") + "1,2\n", "10 would be discarded"),
        (format_rows("x: {y},{index}"), "line 1: a comma in 'x: 300,1' may be a decimal mark"),
    ],
)
def test_unclear_content_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_metadata_and_repeated_messages_are_not_discarded_data(read_content):
    metadata = "".join(f"Setting {letter}: {ord(letter)}\n" for letter in "abcdefghijklmnopqrstuvwxyz")
    log = read_content(metadata + "u,y\n" + format_rows("{u},{y}\nsending on I2C1\nsent\n# {index}"))
    assert to_cell_dict(log) == {"u": U, "y": Y}


@pytest.mark.parametrize("content", [codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE])
def test_file_with_only_a_bom_is_empty(read_content, caplog, content):
    with pytest.raises(InputError, match="is empty"):
        read_content(content)
    assert not caplog.records


@pytest.mark.parametrize(
    ("template", "names", "period"),
    [
        ("temp: {u}\ntemp: {y}\nhum: 5", ("temp_1", "temp_2"), None),
        ("temp: {u}\nhum: 5\ntemp: {y}\npressure: 7", ("temp_1", "temp_2"), None),
        ("temp = {u}\ntemp = {y}\n---", ("temp_1", "temp_2"), None),
        ("Temp: {u} C\nTemp: {y} F", ("Temp_1", "Temp_2"), None),
        ("{clock}.000 -> a: {u}\n{clock}.010 -> a: {y}\n{clock}.020 -> b: 5", ("a_1", "a_2"), 2),
        ("[Tue Apr  7 {clock} 2026] u={u} y={y}", ("u", "y"), 2),
        ("Tue Apr  7 {clock} 2026\nu={u}\ny={y}", ("u", "y"), 2),
        ("Tue Apr  7 {clock} CEST 2026,{u},{y}", ("column2", "column3"), 2),
        ("Apr  7 {clock} pi logger: u={u} y={y}", ("u", "y"), 2),
    ],
)
def test_repeated_labels_and_unix_dates(read_content, template, names, period):
    log = read_content(format_rows(template))
    cells = to_cell_dict(log)
    assert ([cells.get(name) for name in names], list(log.parse_errors)) == ([U, Y], []), cells
    assert get_period(log) == pytest.approx(period)


def test_repeated_label_with_similar_values_is_split_only_by_its_timestamps(read_content):
    template = "{clock}.000 -> a: {u}\n{clock}.010 -> a: {u}\n{clock}.020 -> b: {y}"
    assert to_cell_dict(read_content(format_rows(template)))["a_2"] == U
    log = read_content(format_rows("a: {u}\na: {u}\nb: {y}"))
    assert to_cell_dict(log)["a"] == np.repeat(U, 2).tolist()
    assert "if several sensors share that label" in log.diagnostics[-1]


def test_line_with_too_many_labels_for_a_pattern_is_an_input_error(read_content):
    with pytest.raises(InputError):
        read_content(3 * (" ".join(f"a{index}=1" for index in range(1000)) + "\n"))


@pytest.mark.parametrize("template", ["{1:.4f},{2:.4f}", "{1:.4f}", "{0},{1:.4f}"])
@pytest.mark.parametrize("replaces_samples", [True, False])
def test_empty_rows_are_samples_only_if_the_signals_jump(read_content, template, replaces_samples):
    rng, lines, expected = np.random.default_rng(0), [], []
    has_clock = template.startswith("{0}")
    for index in range(1000):
        is_empty, value = 0 < index < 999 and rng.random() < 0.05, np.sin(index / 9)
        if is_empty:
            lines.append("," * template.count(","))
            expected += [None] * (replaces_samples and not has_clock)
        if not (is_empty and replaces_samples):
            lines.append(template.format(index, value, rng.normal()))
            expected.append(pytest.approx(value, abs=1e-4))
    assert list(to_cell_dict(read_content("\n".join([*lines, ""]))).values())[has_clock] == expected


def test_evenly_spaced_empty_rows_are_separators(read_content):
    log = read_content("u,y\n" + ",\n".join(f"{index % 7},1\n" * 20 for index in range(30)))
    assert log.row_count == 600
    assert "write NaN" in log.diagnostics[-1]
