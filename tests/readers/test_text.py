"""The delimited text reader: dialects, headers, skipped lines and errors."""

import random
from decimal import Decimal

import numpy as np
import pytest

from esngen.common.errors import InputError
from esngen.readers.dispatch import read_log
from tests.support.logs import to_cell_dict, write_log

ROWS = "1.5,-2.25\n0.125,3\n12.75,0.004\n"
CLEAN = "u,y\n" + ROWS
EXPECTED_COLUMNS = {"u": [1.5, 0.125, 12.75], "y": [-2.25, 3, 0.004]}


@pytest.fixture
def read_content(tmp_path):
    return lambda content, missing=None: read_log(write_log(tmp_path, content), missing)


def quote_cells(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


DIALECT_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "decimal commas in quotes": quote_cells(CLEAN).replace(".", ","),
    "quotes": quote_cells(CLEAN),
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "trailing blank lines": CLEAN + "\n,\n  \n",
    "NUL padding": CLEAN + "\0" * 500,
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters in rows only": "u,y\n" + ROWS.replace("\n", ",\n"),
    "one trailing delimiter": CLEAN.replace("3\n", "3,\n"),
    "commented header": "# " + CLEAN,
    "padded names": " u , y \n" + ROWS,
    "exponents and signs": "u,y\n+15E-1,\u22122.25\n.125,3.\n1.275e+01,4e-3\n",
}


@pytest.mark.parametrize("content", DIALECT_VARIANTS.values(), ids=DIALECT_VARIANTS)
def test_dialect_does_not_change_the_values(read_content, content):
    log = read_content(content)
    assert (to_cell_dict(log), log.diagnostics, log.parse_errors) == (EXPECTED_COLUMNS, [], [])


@pytest.mark.parametrize(
    ("content", "diagnostic"),
    [
        ("Tank test 3\n\n" + CLEAN, "1 line above the table: line 1 'Tank test 3'"),
        ("Tank test,\n,\n" + CLEAN, "1 line above"),
        ("Rate,100\nDevice,A7\nCH1 gain,2\nCH2 gain,4\n" + CLEAN, "4 lines above"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "line 1 'sep=;'"),
        ("25,3\n" + CLEAN, "1 line above the table: line 1 '25,3'"),
        ("25,3\n=== boot ===\n" + CLEAN, "2 lines above"),
        ("u,y\nlitres,inches\n" + ROWS, "line 2 'litres,inches'"),
        ("Tank,Tank\n" + CLEAN, "1 line above"),
        ("u,y\nV,m/s\n" + ROWS, "line 2 'V,m/s'"),
        ("u,y\n[digits],[level]\n" + ROWS, "1 line above"),
        ("u,y\n---,---\n# pump on, valve shut\n" + ROWS, "2 lines above"),
        (CLEAN.replace("3\n", "3\nBUTTON PRESSED\nError 42\n# 1,2\nHot, stopping\n"), "4 lines of text"),
        (CLEAN.replace("3\n", "3\nU,Y\n"), "1 line of text: line 4 'U,Y'"),
        (CLEAN.replace("3\n", '3\nsay "hello\n'), "1 line of text"),
        (CLEAN.replace("3\n", "3\n\n,\n"), "2 empty rows: line 4, line 5"),
        (CLEAN + "Total,0.754\n", "line 5 'Total,0.754'"),
        (CLEAN + "4.", "1 incomplete row: line 5 '4.'"),
        (CLEAN + "4.5,", "1 incomplete row"),
        (CLEAN + "4.5,-", "1 incomplete row"),
        (CLEAN.replace("3\n", "3\n7.\nu,y\n"), "1 incomplete row: line 4"),
        ("u,y\n1.5V,-2.25\n0.125 V,3\n12.75V,0.004\n", "unit suffix 'V'"),
    ],
)
def test_skipped_content_is_reported(read_content, content, diagnostic):
    log = read_content(content)
    assert (to_cell_dict(log), log.parse_errors) == (EXPECTED_COLUMNS, [])
    assert diagnostic in "\n".join(log.diagnostics)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", {"column1": [1, 3], "column2": [2, 4]}),
        ("NaN,NaN\n3,4\n", {"column1": [None, 3], "column2": [None, 4]}),
        ("0,1\n0.5,2.5\n1.5,3.5\n", {"column1": [0.5, 1.5], "column2": [2.5, 3.5]}),
        ("0,1\n1,5\n2,3\n", {"column1": [0, 1, 2], "column2": [1, 5, 3]}),
        (",u\n0,5\n1,6\n", {"column1": [0, 1], "u": [5, 6]}),
        ("u,u\n1,2\n", {"u_1": [1], "u_2": [2]}),
        ("time,400\n0,5\n1,6\n", {"time": [0, 1], "400": [5, 6]}),
        ('"Level\n(m)","a, ""b"""\n1,2\n', {"Level (m)": [1], 'a, "b"': [2]}),
        ("Time (s)  Level (m)\n0 5\n", {"Time (s)": [0], "Level (m)": [5]}),
        ("level\n1,5\n2,25\n", {"level": [1.5, 2.25]}),
        ("air temperature\n1\n2\n", {"air temperature": [1, 2]}),
        ('y\n1\n""\nn/a\n2\n', {"y": [1, None, None, 2]}),
        ("y\n1\noops\nBUTTON PRESSED\n2\n", {"y": [1, "oops", 2]}),
        ("u,y\n,1\nNA,nan\n#N/A,2\n3,\n", {"u": [None, None, None, 3], "y": [1, None, 2, None]}),
        ("u,y\noops,1\n2,inf\n3,ovf\n#REF!,5\n", {"u": ["oops", 2, 3, "#REF!"], "y": [1, None, None, 5]}),
        ("u,y\n1,2\nERR,ERR\n3,4\n", {"u": [1, "ERR", 3], "y": [2, "ERR", 4]}),
        ("u,y\n5k,1\n6k,2\n700,3\n", {"u": ["5k", "6k", 700], "y": [1, 2, 3]}),
        ("u;y\n999;1\n1.001;2\n", {"u": [999, "1.001"], "y": [1, 2]}),
        ("u;y\n999;1\n1,001;2\n", {"u": [999, "1,001"], "y": [1, 2]}),
        ("u,y\n999,1\n1.001,2\n", {"u": [999, 1.001], "y": [1, 2]}),
        ("1,2\novf,ovf\n3,4\n", {"column1": [1, None, 3], "column2": [2, None, 4]}),
        ("u,y\n1V,2\n5mV,3\n2V,4\n", {"u": [1, "5mV", 2], "y": [2, 3, 4]}),
        ("run,y\nr1,NA\nr1,1\nr2,oops\nr2,3\n", {"run": ["r1", "r1", "r2", "r2"], "y": [None, 1, "oops", 3]}),
        ('u,y\n"1,234.5",1\n"1,234",2.5\n', {"u": [1234.5, "1,234"], "y": [1, 2.5]}),
        ("u;y\n1.234,5;0,5\n1.234;1\u00a0000,5\n", {"u": [1234.5, "1.234"], "y": [0.5, 1000.5]}),
        ("t,y\n10 Mar 2024 12:00,1\n", {"t": ["10 Mar 2024 12:00"], "y": [1]}),
        (
            "Mon 12:00 5\nMon 12:01 6\n",
            {"column1": ["Mon"] * 2, "column2": ["12:00", "12:01"], "column3": [5, 6]},
        ),
        ("CO2 (ppm):400,a1:nan\nCO2 (ppm):410,a1:3\n", {"CO2 (ppm)": [400, 410], "a1": [None, 3]}),
        ("t,y\n12:00:00 -0500,1\n", {"t": ["12:00:00 -0500"], "y": [1]}),
        ("9:00:00 -> u,y\n9:00:01 -> 1,2\n", {"time": ["9:00:01"], "u": [1], "y": [2]}),
        ("1/2/2024 9:00:01 5.5C, 6C\n", {"column1": ["1/2/2024 9:00:01"], "column2": [5.5], "column3": [6]}),
        (
            "Length,3,0.1,5,\nSource,CH1,0.2,6,\n,,0.3,7,\n",
            {
                "column1": ["Length", "Source", None],
                "column2": [3, "CH1", None],
                "column3": [0.1, 0.2, 0.3],
                "column4": [5, 6, 7],
            },
        ),
    ],
)
def test_names_and_cells(read_content, content, expected):
    assert to_cell_dict(read_content(content)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be"])
def test_encodings(read_content, encoding):
    text = "\ufeff" * ("16" in encoding) + "T (°C);€ µ\r\n1,5°;2\r\n"
    assert to_cell_dict(read_content(text.encode(encoding))) == {"T (°C)": [1.5], "€ µ": [2]}


def test_serial_noise_is_skipped_as_a_text_line(read_content):
    assert to_cell_dict(read_content(b"\x81\xf0\x00\x9d\n" + CLEAN.encode())) == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    "template", ["u:{},y:{}", "u:{} y:{}", "u: {}\ty: {}\t", "u = {} V, y = {} V", "9:00:01.250 -> u:{},y:{}"]
)
def test_key_value_lines(read_content, template):
    rows = [template.format(*row.split(",")) for row in ROWS.splitlines()]
    log = read_content("\n".join(["Booting", rows[0], "gain:2", *rows[1:], "u:4"]))
    assert {name: cells for name, cells in to_cell_dict(log).items() if name != "time"} == EXPECTED_COLUMNS
    assert log.line_numbers.tolist() == [2, 4, 5]
    assert "2 lines of text: line 3 'gain:2', line 6 'u:4'" in log.diagnostics[1]


def test_missing_marker(read_content):
    assert to_cell_dict(read_content("u;y\n-200;1,5\n2;-200,0\n", missing=-200)) == {
        "u": [None, 2],
        "y": [1.5, None],
    }


def test_header_with_too_few_names_is_ignored(read_content):
    log = read_content("Sensor test\na,b\n1,2,3\n4,5,6\n")
    assert to_cell_dict(log) == {"column1": [1, 4], "column2": [2, 5], "column3": [3, 6]}
    assert "ambiguous: line 2 has 2 names for 3 columns" in log.diagnostics[-1]


@pytest.mark.parametrize("decimal_mark", ".,")
def test_ambiguous_decimal_mark_is_reported(read_content, decimal_mark):
    log = read_content("u;y\n1.234;2.345\n".replace(".", decimal_mark))
    assert to_cell_dict(log) == {"u": [1.234], "y": [2.345]}
    assert "read as the decimal mark" in log.diagnostics[0]


def test_truncated_last_number(read_content):
    fixed_decimals = read_content("u,y\n" + "1.00,2.25\n" * 6 + "1.00,2.2")
    assert fixed_decimals.row_count == 6
    assert "incomplete row: line 8" in fixed_decimals.diagnostics[0]
    varying_decimals = read_content(CLEAN + "1,2")
    assert (varying_decimals.row_count, varying_decimals.diagnostics) == (4, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7", "line 4: '7' has 1 cell where the table has 2"),
        ("7,8,9", "line 4: '7,8,9' has 3 cells"),
        ("\na,b", "line 5: the header changes to 'a,b'"),
        ("y,u", "line 4: the header changes to 'y,u'"),
    ],
)
def test_parse_errors(read_content, line, message):
    assert message in read_content(CLEAN.replace("3\n", f"3\n{line}\n")).parse_errors[0]


def test_rows_that_alternate_with_text_in_a_long_log(read_content):
    log = read_content("u,y\n" + "1,2\nready\n" * 2000)
    assert log.row_count == 2000
    assert log.line_numbers[-1] == 4000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("u,y\n", "no rows of numbers"),
        ("u\ty\n1,234\t5,678\n", "line 2 .* thousands separator"),
        (bytes(range(256)) * 4, "is binary"),
    ],
)
def test_unreadable_content_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        read_content(content)


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path in (tmp_path / "missing.csv", tmp_path):
        with pytest.raises(InputError, match="cannot read"):
            read_log(path)


def test_numbers_are_correctly_rounded(read_content):
    values = np.random.default_rng(0).normal(size=300) * 10.0 ** np.linspace(-300, 300, 300)
    midpoints = [f"{(Decimal(value) + Decimal(np.nextafter(value, 0))) / 2:e}" for value in values]
    cells = [*map(repr, values.tolist()), *midpoints, "9007199254740993", "5e-324"]
    assert to_cell_dict(read_content("y\n" + "\n".join(cells) + "\n"))["y"] == [float(cell) for cell in cells]


@pytest.mark.parametrize("seed", range(60))
def test_random_dialect_round_trips(read_content, seed):
    rng = random.Random(seed)
    delimiter = rng.choice([",", ", ", ";", "\t", "  "])
    decimal_mark = "." if "," in delimiter else rng.choice(".,")
    quote, trailing_delimiter = rng.choice(["", "", '"']), rng.choice(["", delimiter])
    names = ["flow", "level", "speed", "load"][: rng.randint(2, 4)]
    rows = [[round(rng.gauss(0, 50), rng.randint(0, 6)) for _ in names] for _ in range(rng.randint(8, 40))]

    def format_line(cells):
        return (
            delimiter.join(f"{quote}{cell}{quote}".replace(".", decimal_mark) for cell in cells)
            + trailing_delimiter
        )

    has_header = rng.random() < 0.7
    lines = [format_line(row) for row in rows]
    for noise_line in rng.sample(
        ["", "# gain 2, offset 5", "RESET", format_line(names) * has_header], rng.randint(0, 4)
    ):
        lines.insert(rng.randint(1, len(lines)), noise_line)
    if has_header:
        units = [format_line(["mV"] * len(names))] * rng.randint(0, 1)
        lines = [
            *rng.sample(["Logger v2.1", "", "=== boot ==="], rng.randint(0, 3)),
            format_line(names),
            *units,
            *lines,
        ]
    log = read_content(rng.choice(["\n", "\r\n"]).join([*lines, ""]))

    assert not log.parse_errors
    assert list(to_cell_dict(log).values()) == [list(column) for column in zip(*rows, strict=True)]
    assert (list(to_cell_dict(log)) == names) == has_header
