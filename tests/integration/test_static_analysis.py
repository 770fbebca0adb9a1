"""cppcheck on generated headers, and on the test firmware."""

from pathlib import Path

import pytest

from esngen.verify.runner import build_harness_arguments
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import run_command

ROOT = Path(__file__).parents[2]
CPPCHECK_COMMAND = (
    "cppcheck",
    "-q",
    "--error-exitcode=1",
    "--enable=warning,portability,performance",
    "--language=c",
)


@pytest.mark.parametrize(
    ("format_name", "unit_count", "options"),
    [
        ("narrow", 5, {"online": "bpdc"}),
        ("narrow", 40, {}),
        ("wide", 5, {}),
        (None, 5, {"online": "rls"}),
        (None, 5, {"online": "bpdc"}),
    ],
)
@pytest.mark.parametrize("platform", ["unix32", "avr8"])
def test_header_passes_cppcheck(format_name, unit_count, options, platform, tmp_path):
    model = create_dense_model(unit_count, leak=0.5, w_fb=0.02, output_leak=0.5)
    header, manifest = export_in_format(model, tmp_path, "generic", format_name, **options)
    *flags, harness = build_harness_arguments(header, manifest)
    flags = [flag for flag in flags if flag.startswith("-D")]
    flags.append("--suppress=shiftTooManyBitsSigned")  # the header asserts that >> is an arithmetic shift
    assert not run_command(
        *CPPCHECK_COMMAND, f"--platform={platform}", f"--include={header}", *flags, harness
    )


def test_firmware_passes_cppcheck():
    assert not run_command(
        *CPPCHECK_COMMAND, "-I", ROOT / "firmware", "-I", ROOT / "host_sim", ROOT / "firmware"
    )
