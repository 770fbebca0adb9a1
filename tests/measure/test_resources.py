"""`esngen cost` against independent counts, and zig as the fallback compiler."""

import json
import os

import numpy as np
import pytest

import esngen
from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError
from esngen.measure.cycle_models import CYCLE_MODELS
from esngen.measure.profiler import ProfilingRunner
from esngen.measure.resources import PROFILERS, measure_resources
from esngen.verify.verification import open_runner
from tests.support.cores import CORES, AbiCheckedFirmware
from tests.support.headers import assert_bit_exact, export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import require_toolchain


@pytest.mark.parametrize("target", TARGETS)
def test_target_resolves_to_profiler_and_cycle_model(target):
    toolchain = TARGETS[target].toolchain
    profiler = PROFILERS[toolchain.emulator]
    assert toolchain.cycle_model in (CYCLE_MODELS if profiler is ProfilingRunner else [None])
    assert toolchain.default_clock_mhz > 0


# The cycles are summed from the instruction tables of Arm's manuals.
@pytest.mark.parametrize(
    ("core", "code", "instructions", "cycles"),
    [
        ("Cortex-M0", "30b5 0868 4843 06cb 0860", 5, 4 + 2 + 1 + 3 + 2),  # push 3, ldr, muls, ldm 2, str
        ("Cortex-M4", "0868 4a68 20fb0233", 3, 2 + 1 + 1),  # two pipelined loads; smlad
        ("Cortex-M4", "0868 0268", 2, 2 + 2),  # the second load's address depends on the first
        ("Cortex-M4", "20ee810a 30ee011a", 2, 1 + 2),  # vadd stalls on vmul
        ("RV32IMC", "0505 3305b502 8280", 3, 3),  # c.addi, mul, c.ret
    ],
)
def test_cycle_models_match_manuals(core, code, instructions, cycles):
    assert CYCLE_MODELS[core].estimate_block(bytes.fromhex(code)) == (instructions, cycles)


@pytest.mark.parametrize("core", CORES)
def test_instructions_and_flash_match_independent_build(core, tmp_path):
    header = esngen.export(create_dense_model(), tmp_path, "net", core, "fixed")
    firmware, instruction_counts = AbiCheckedFirmware(header, core), []
    for row_count in (1, 11):
        firmware.run(np.zeros((row_count, 1)), 2, simulate_interrupts=True)
        instruction_counts.append(firmware.instruction_count)
    step = measure_resources(header).functions["step_q"]
    instructions_per_row = (instruction_counts[1] - instruction_counts[0]) / 10
    assert step.instructions.mean == pytest.approx(instructions_per_row, abs=12)  # the calling code differs
    assert step.flash_bytes == pytest.approx(firmware.flash_bytes, abs=100)
    assert step.ram_bytes == 2 * 10


@pytest.mark.parametrize("core", ["cortex-m0", "avr"])
def test_edits_to_header_are_measured(core, tmp_path):
    require_toolchain(core)
    header = esngen.export(create_dense_model(3), tmp_path, "net", core)
    before = measure_resources(header).functions["step_q"]
    nops = '__asm__ volatile("nop");' * 100
    header.write_text(header.read_text().replace("    net_kernel(s,", f"    {nops}\n    net_kernel(s,"))
    after = measure_resources(header).functions["step_q"]
    assert after.cycles.maximum - before.cycles.maximum == 100
    assert after.instructions.maximum - before.instructions.maximum == 100
    assert after.flash_bytes - before.flash_bytes == 200


def test_cost_command_reports_step_and_learn(tmp_path, esngen_cli):
    require_toolchain("avr")
    header = esngen.export(create_dense_model(3, 1, 1), tmp_path, "net", "avr", "fixed", online="bpdc")
    report = json.loads(esngen_cli("cost", header, "--clock", 8, "--json").stdout)
    assert not report["cycles_estimated"]
    functions = report["functions"]
    assert list(functions) == ["step_q", "step", "learn_q", "learn"]
    for profile in functions.values():
        assert profile["instructions"]["mean"] < profile["cycles"]["mean"] <= profile["cycles"]["worst"]
    total_cycles = functions["step_q"]["cycles"]["worst"] + functions["learn_q"]["cycles"]["worst"]
    assert functions["learn_q"]["sample_rate_hz"] == pytest.approx(8e6 / total_cycles)
    assert 0 < functions["step_q"]["stack"] < 100


def test_estimates_are_labeled_and_invalid_input_is_rejected(tmp_path, esngen_cli):
    require_toolchain("rv32")
    header = esngen.export(create_dense_model(3), tmp_path, target="rv32")
    assert "Cycles are estimated" in esngen_cli("cost", header).stdout
    assert "--clock" in esngen_cli("cost", header, "--clock", "nan", status=2).stderr
    header.write_text(header.read_text() + "}")
    with pytest.raises(InputError, match="does not compile"):
        measure_resources(header)


@pytest.mark.parametrize(
    ("core", "format_name"), [("cortex-m0", "narrow"), ("cortex-m4", None), ("rv32", "wide")]
)
def test_zig_alone_verifies_and_measures(core, format_name, tmp_path, monkeypatch):
    if not os.environ.get("CI"):
        pytest.importorskip("ziglang")
    header, manifest = export_in_format(create_dense_model(3), tmp_path, core, format_name)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "")
    assert_bit_exact(open_runner(header, manifest, "emulator", []), manifest)
    if core == "cortex-m4":
        assert_bit_exact(open_runner(header, manifest, "host", []), manifest)
        assert measure_resources(header).compiler == "zig cc -O2"
