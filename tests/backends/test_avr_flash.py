"""Tables and labels in an AVR's flash, on a simulated ATmega2560 whose program has over 64 KB of data."""

import dataclasses

import numpy as np
import pytest

from esngen.quantize.format_selection import run_single_precision
from esngen.quantize.integer_reference import run_integers
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import STRICT_FLAGS, run_command

# Runs a program until it sleeps, and prints in hexadecimal the bytes that it wrote to GPIOR0.
SIMULATOR = r"""
#include <stdio.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
static void print_byte(avr_t *core, avr_io_addr_t address, uint8_t value, void *unused) {
    printf("%02x", value);
}
int main(int argc, char **argv) {
    static elf_firmware_t firmware;
    avr_t *core = avr_make_mcu_by_name("atmega2560");
    if (elf_read_firmware(argv[1], &firmware) || avr_init(core)) return 2;
    avr_load_firmware(core, &firmware);
    avr_register_io_write(core, 0x3e, print_byte, NULL);
    puts("");
    while (core->cycle < 50000000 && avr_run(core) < cpu_Done) {}
    return core->state != cpu_Done;
}
"""
MAIN = """
#include <avr/io.h>
#include <avr/sleep.h>
#include "net.h"
int main(void) {{ {} sleep_cpu(); return 0; }}
"""
STEP_LOOP = """
static net_state s; net_init(&s);
for (int t = 0; t < 3; t++) {{
    {ctype} io[2] = {{({ctype})((t - 1) * {amplitude}), 0}};
    {function}(&s, io, io);
    for (unsigned i = 0; i < sizeof io; i++) GPIOR0 = ((uint8_t *)io)[i];
}}
"""


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulator")
    run_command("avr-gcc", "--version")
    (directory / "simulate.c").write_text(SIMULATOR)
    run_command("gcc", "simulate.c", "-o", "simulate", "-lsimavr", "-lelf", cwd=directory)
    return directory / "simulate"


def run_program(
    simulator, directory, body, asset_sizes=(30000, 30000, 12001), flags=("-Os",), later_sources=()
):
    """Link `body` after PROGMEM arrays of `asset_sizes` bytes, and return what it writes to GPIOR0."""
    assets = (f"const char asset{i}[{size}] PROGMEM = {{1}};\n" for i, size in enumerate(asset_sizes))
    (directory / "assets.c").write_text("#include <avr/pgmspace.h>\n" + "".join(assets))
    (directory / "main.c").write_text(MAIN.format(body))
    command = ["avr-gcc", "-mmcu=atmega2560", *STRICT_FLAGS, "-Wa,--fatal-warnings", *flags]
    run_command(*command, "assets.c", "main.c", *later_sources, "-o", "main.elf", cwd=directory)
    return bytes.fromhex(run_command(simulator, directory / "main.elf").splitlines()[-1])


@pytest.mark.parametrize(
    ("unit_count", "target", "format_name", "flags"),
    [
        (4, "avr", "narrow", ["-Os"]),
        (4, "avr", "narrow", ["-O2", "--coverage", "-fstack-check", "-fno-omit-frame-pointer"]),
        (4, "avr", "wide", ["-Os", "-x", "c++", "-Wno-long-long"]),
        (4, "avr", None, ["-O0"]),
        (90, "avr", "narrow", ["-Os", "-flto", "-fdata-sections", "-Wl,--gc-sections", "-mrelax"]),
        (20, "avr", "wide weights", ["-O0", "-DNET_PORTABLE"]),
        (190, "avr", "narrow", ["-Os"]),  # 72 KB of weights
        (130, "cortex-m4", None, ["-Os"]),  # 68 KB, aligned for the dot product of another core
    ],
)
def test_tables_beyond_64_kb(unit_count, target, format_name, flags, simulator, tmp_path):
    model = create_dense_model(unit_count, leak=0.5)
    _, manifest = export_in_format(model, tmp_path, target, format_name)
    if manifest.plan:
        body = STEP_LOOP.format(ctype="int16_t", amplitude=9000, function="net_step_q")
        expected = run_integers(manifest.plan, np.array([[-9000], [0], [9000]])).astype("<i2")
    else:
        body = STEP_LOOP.format(ctype="float", amplitude=1, function="net_step")
        expected = run_single_precision(model, np.array([[-1], [0], [1]]))
    # With these assets, the kernel's 24 KB of weights cross the 64 KB boundary.
    asset_sizes = (30000, 20001) if unit_count == 90 else (30000, 30000, 12001)
    assert run_program(simulator, tmp_path, body, asset_sizes, flags) == expected.tobytes()


def test_large_tables_do_not_displace_the_programs_own_flash_data(simulator, tmp_path):
    export_in_format(create_dense_model(190), tmp_path, "avr")
    (tmp_path / "late.c").write_text("#include <avr/pgmspace.h>\nconst char late PROGMEM = 42;\n")
    body = STEP_LOOP.format(ctype="int16_t", amplitude=1, function="net_step_q")
    body += "extern const char late; GPIOR0 = pgm_read_byte(&late);"
    assert run_program(simulator, tmp_path, body, (1,), later_sources=["late.c"])[-1] == 42


def test_labels_stay_in_flash(simulator, tmp_path):
    model, labels = create_dense_model(2, output_range=(-9, 9)), ("été", "worn")
    outputs = [dataclasses.replace(c, name=label) for c, label in zip(model.outputs, labels, strict=True)]
    export_in_format(dataclasses.replace(model, outputs=outputs, classes=labels), tmp_path, "avr")
    body = """for (volatile int i = -1; i < 3; i++) {{
        const char *label = {};
        do GPIOR0 = (uint8_t){}(label); while ({}(label++));
    }}"""
    for call, read in (("net_class_name(i)", "*"), ("net_class_name_P(i)", "pgm_read_byte")):
        assert run_program(simulator, tmp_path, body.format(call, read, read)) == "\0été\0worn\0\0".encode()
    _, data_bytes, bss_bytes = run_command("avr-size", tmp_path / "main.elf").splitlines()[1].split()[:3]
    assert (data_bytes, bss_bytes) == ("0", "0")
