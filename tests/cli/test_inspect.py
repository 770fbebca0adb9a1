"""`esngen inspect`."""

import json

from tests.cli.support import invoke_command

LOG = "Tank test\ntime;[b]flow[/b];level;state\n0;-200;1,5;on\n1;2,5;oops;on\n2;0,5;-3;off\n"


def test_json_has_the_summary_and_diagnostics_go_to_stderr(tmp_path):
    path = tmp_path / "tank.csv"
    path.write_text(LOG)
    result = invoke_command("inspect", path, "--missing", -200, "--json")
    assert json.loads(result.stdout) == {
        "rows": 3,
        "columns": [
            {"name": "time", "first": 0, "min": 0, "max": 2, "missing": 0},
            {"name": "[b]flow[/b]", "first": None, "min": 0.5, "max": 2.5, "missing": 1},
            {"name": "level", "first": 1.5, "min": -3, "max": 1.5, "missing": 0},
            {"name": "state", "first": None, "min": None, "max": None, "missing": 0},
        ],
        "recordings": 1,
        "time_step": 1,
        "rate_hz": None,
    }
    assert "line 1 'Tank test'" in result.stderr
    assert "line 4, column 'level': 'oops'" in result.stderr


def test_table_shows_positions_and_kinds(tmp_path):
    path = tmp_path / "tank.csv"
    path.write_text(LOG)
    lines = [line.split() for line in invoke_command("inspect", path).stdout.splitlines()]
    assert lines[0] == ["tank.csv:", "3", "rows"]
    assert ["1", "time", "time", "0", "0", "2", "0"] in lines
    assert ["2", "[b]flow[/b]", "number", "-200", "-200", "2.5", "0"] in lines


def test_a_corrupt_log_can_still_be_inspected(tmp_path):
    path = tmp_path / "serial.log"
    path.write_text("a,b\n1,2,3\n4,5\n6,7,8\n")
    result = invoke_command("inspect", path, "--json")
    assert json.loads(result.stdout)["rows"] == 2
    assert "names are ambiguous" in result.stderr
    assert "line 3: '4,5' has 2 cells" in result.stderr
