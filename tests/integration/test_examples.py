"""Each example runs, achieves the result that it describes, and writes a header that verifies."""

import runpy
from pathlib import Path

from esngen.render.manifest import Manifest
from esngen.verify.verification import verify_header
from tests.support.tools import require_programs

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples"


def run_example(name, output_directory):
    """Run an example at low effort, verify its header, and return its metrics."""
    require_programs("cc")
    metrics = runpy.run_path(str(EXAMPLE_DIRECTORY / f"{name}.py"))["main"](output_directory, "low")
    (header,) = output_directory.glob("*.h")
    assert not verify_header(header, Manifest.from_header(header)).failures
    return metrics


def test_virtual_sensor_improves_on_mean_baseline(tmp_path):
    rmse = run_example("virtual_sensor", tmp_path)
    assert rmse["model"] < 0.2 * rmse["mean baseline"]


def test_drifting_sensor_adapts(tmp_path):
    rmse = run_example("drifting_sensor", tmp_path)
    assert rmse["adapted"] < 0.5 * rmse["frozen"]


def test_equaliser_reduces_symbol_errors_and_adapts(tmp_path):
    error_rates = run_example("equaliser", tmp_path)
    assert error_rates["equalised"] < 0.02 < error_rates["no equaliser"]
    assert error_rates["changed channel, adapted"] < 0.5 * error_rates["changed channel, frozen"]


def test_every_gesture_is_classified(tmp_path):
    assert min(run_example("gestures", tmp_path).values()) > 0.9
