"""`esngen flash` on emulated boards, and with mock flashers and USB devices. No real port is opened."""

import dataclasses
import json
import os
import shlex
import shutil
import struct
import subprocess
import sys
import threading
import tty
import zlib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from serial.tools.list_ports_common import ListPortInfo

from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError, ToolError
from esngen.deploy import discovery
from esngen.deploy.boards import BOARDS, find_board
from esngen.deploy.emulators import run_emulator
from esngen.deploy.firmware import build_firmware, create_image, plan_build
from esngen.deploy.flash import FlashRequest, build_without_flashing, flash_board, list_flash_commands
from esngen.deploy.flashers import FlashConnection, OpenOcdFlasher
from esngen.deploy.serial.protocol import SerialClient
from esngen.deploy.serial.runner import SerialRunner
from esngen.deploy.tool_status import get_tool_status
from esngen.toolchain.process import run_tool
from esngen.toolchain.sources import get_resource_path
from esngen.verify.simavr_runner import SimavrRunner
from tests.support.boards import require_emulator
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import require_programs, require_toolchain, run_command


def export_for_board(directory, board, format_name="narrow", units=10, **learning):
    require_toolchain(BOARDS[board].target)
    return export_in_format(
        create_dense_model(units), directory, BOARDS[board].target, format_name, **learning
    )


@pytest.fixture
def unconnected_port():
    """The name of a serial port with no device attached."""
    master, slave = os.openpty()
    yield os.ttyname(slave)
    os.close(master)
    os.close(slave)


@pytest.fixture
def install_mock_program(tmp_path, monkeypatch):
    """Puts a Python script first on the PATH, under a flasher's name."""

    def install_script(name, code):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!{sys.executable}\nimport sys, time\n{code}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")

    return install_script


@pytest.fixture
def set_usb_devices(monkeypatch):
    """Replaces the host's serial ports with (device, vendor, product, serial number)."""

    def set_devices(*devices):
        ports = [ListPortInfo(device, skip_link_detection=True) for device, *_ in devices]
        for port, (_, *usb_identity) in zip(ports, devices, strict=True):
            port.vid, port.pid, port.serial_number = usb_identity
        monkeypatch.setattr("serial.tools.list_ports.comports", lambda: ports)
        monkeypatch.setattr("psutil.disk_partitions", list)

    set_devices()
    return set_devices


def find_probe(board, port, probe=None):
    return BOARDS[board].flasher.resolve_connection(FlashConnection(port, probe=probe)).probe


def find_pico_drive(drive=None):
    return BOARDS["pico"].flasher.resolve_connection(FlashConnection("port", drive=drive)).drive


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_board_record_resolves(board):
    assert not TARGETS[board.target].is_generic
    assert len(board.name) <= 12  # the field's size in the hello reply
    for source in (f"{board.name}/port.c", *board.runtime.list_sources()):
        assert Path(get_resource_path("firmware", source)).is_file()


def test_board_records_import_no_third_party_package():
    """`esngen --help` imports them."""
    code = "import sys; old = {*sys.modules}; import esngen.deploy.boards; print(*{*sys.modules} - old)"
    packages = {module.partition(".")[0] for module in run_command(sys.executable, "-c", code).split()}
    assert packages - sys.stdlib_module_names == {"esngen"}


def test_board_without_emulator_builds_and_rejects_emulation(tmp_path, set_usb_devices):
    board = dataclasses.replace(BOARDS["microbit"], emulator=None)
    header, manifest = export_for_board(tmp_path, "microbit", units=2)
    assert build_without_flashing(FlashRequest(header, manifest, board), tmp_path).image.exists()
    assert "the microbit has no emulator" in get_tool_status(board).missing_tools["emulate"][0]
    with pytest.raises(ToolError, match="the microbit has no emulator"):
        flash_board(FlashRequest(header, manifest, board, emulate=True))


@pytest.mark.parametrize("format_name", ["narrow", None], ids=["fixed", "float"])
@pytest.mark.parametrize("board", BOARDS)
def test_emulated_board_is_bit_exact(board, format_name, tmp_path):
    require_emulator(board)
    rule = "rls" if board == "stm32f4" and not format_name else "bpdc"
    _, report = flash_board(
        FlashRequest(
            *export_for_board(tmp_path, board, format_name, online=rule), BOARDS[board], emulate=True
        )
    )
    checks = report.checks[f"emulated {board}"]
    assert report.failures == []
    assert {check.function for check in checks} >= {"step", "learn", "save", "load"}
    assert {check.difference for check in checks} == {0}
    assert any("EEPROM" in check.case_name for check in checks) == bool(BOARDS[board].eeprom_bytes)
    assert bool(report.latencies) == BOARDS[board].emulator.has_cycle_counter


def test_flash_command_passes_and_detects_edited_weight(esngen_cli, tmp_path):
    require_emulator("hifive1")
    header, _ = export_in_format(create_dense_model(3), tmp_path, "generic", None)
    report = json.loads(esngen_cli("flash", header, "--board", "hifive1", "--emulate", "--json").stdout)
    assert report["passed"]
    assert 1000 < report["flash_bytes"] < 10_000
    header.write_text(
        header.read_text().replace("sum = 0.", "sum = 1.", 1).replace("sum = -0.", "sum = -1.", 1)
    )
    failed_result = esngen_cli("flash", header, "--board", "hifive1", "--emulate", status=1)
    assert "FAILED: emulated hifive1: step on typical signals first differs at step 0" in failed_result.stdout


def test_flash_command_exits_with_status_1_on_compile_error(esngen_cli, tmp_path):
    header, _ = export_for_board(tmp_path, "uno", units=2)
    header.write_text(header.read_text() + "}")
    assert (
        "does not compile" in esngen_cli("flash", header, "--board", "uno", "--build-only", status=1).stdout
    )


def test_uno_on_port_is_flashed_verified_and_timed(esngen_cli, tmp_path):
    """Runs the hardware code path on an emulator. The firmware's timer must agree with simavr's count."""
    require_emulator("uno")
    header, manifest = export_for_board(tmp_path, "uno", units=3)
    (tmp_path / "log.csv").write_text("u\n" + "".join(f"{i / 50}\n" for i in range(40)))
    (tmp_path / "other").mkdir()
    other_header, _ = export_for_board(tmp_path / "other", "uno", units=4)
    with run_emulator(BOARDS["uno"].emulator.create_launcher(Path(), tmp_path)) as port:
        flash_result = esngen_cli("flash", header, "--board", "nano", "--port", port, "--upload-baud", 57600)
        assert "PASSED" in flash_result.stdout
        assert "has build" in esngen_cli("verify", other_header, "--port", port, status=1).stdout
        report = json.loads(
            esngen_cli("verify", header, "--port", port, "--data", "log.csv", "--json").stdout
        )
        with SerialClient(port) as client:
            board_runner = SerialRunner(header, manifest, client)
            board_runner.init()
            board_runner.step_q([[9000]] * 32)
    assert [
        check["steps"] for check in report["checks"][f"uno on {port}"] if check["inputs"] == "your data"
    ] == [40, 40]
    assert {timing["core_hz"] for timing in report["timings"]} == {16_000_000}
    simavr_runner = SimavrRunner(header, manifest)
    simavr_runner.init()
    simavr_runner.step_q([[9000]] * 32)
    assert board_runner.get_mean_cycles("step_q") == pytest.approx(simavr_runner.cycles / 32, rel=0.1)


@pytest.mark.parametrize("board", BOARDS)
def test_firmware_builds_without_warnings(board, tmp_path):
    header, manifest = export_for_board(tmp_path, board, units=2, online="bpdc")
    build_firmware(header, manifest, BOARDS[board], tmp_path)
    for command in plan_build(header, manifest, BOARDS[board], tmp_path).list_commands():
        run_command(
            *(part for part in command if part != "-fstack-usage"), "-Wall", "-Wextra", "-Wshadow", "-Werror"
        )


def test_pico_image_meets_boot_rom_requirements(esngen_cli, tmp_path):
    esngen_cli(
        "flash", export_for_board(tmp_path, "pico")[0], "--board", "pico", "--build-only", "-o", "built"
    )
    uf2 = (tmp_path / "built/net-pico.uf2").read_bytes()
    blocks = [uf2[start : start + 512] for start in range(0, len(uf2), 512)]
    for index, block in enumerate(blocks):
        fields = (
            b"UF2\n",
            0x9E5D5157,
            0x2000,
            0x10000000 + 256 * index,
            256,
            index,
            len(blocks),
            0xE48BFF56,
        )
        assert struct.unpack("<4s7I476xI", block) == (*fields, 0x0AB16F30)
    boot2 = blocks[0][32:288]
    # CRC-32/MPEG-2 is zlib's with every bit order reversed and no final inversion.
    bit_reversed = bytes(int(f"{byte:08b}"[::-1], 2) for byte in boot2[:252])
    assert int.from_bytes(boot2[252:], "little") == int(
        f"{zlib.crc32(bit_reversed) ^ 0xFFFFFFFF:032b}"[::-1], 2
    )
    assert boot2 in (tmp_path / "built/net-pico.elf").read_bytes()
    stack_pointer, reset_vector = struct.unpack_from("<II", blocks[1], 32)
    assert (stack_pointer, reset_vector >> 24, reset_vector & 1) == (0x20040000, 0x10, 1)


def test_build_replaces_only_generated_files(tmp_path):
    request = FlashRequest(*export_for_board(tmp_path, "uno", units=2), BOARDS["uno"])
    build_without_flashing(request, tmp_path)
    image = build_without_flashing(request, tmp_path).image
    assert image.read_text().endswith(":00000001FF\n")
    image.write_text("user content")
    with pytest.raises(InputError, match=r"net-uno\.hex exists and esngen did not write it"):
        build_without_flashing(request, tmp_path)
    assert image.read_text() == "user content"
    image.with_suffix(".elf").write_text("user content")
    with pytest.raises(InputError, match=r"net-uno\.elf exists and esngen did not write it"):
        build_without_flashing(request, tmp_path)


def test_build_replaces_files_of_first_release(tmp_path):
    """Its firmware has the symbol `start_rows` instead of `init_rows`."""
    request = FlashRequest(*export_for_board(tmp_path, "uno", units=2), BOARDS["uno"])
    firmware = build_without_flashing(request, tmp_path)
    run_command("avr-objcopy", "--redefine-sym", "init_rows=start_rows", "--strip-debug", firmware.elf)
    assert b"init_rows" not in firmware.elf.read_bytes()
    firmware.image.write_bytes(create_image(firmware.elf, BOARDS["uno"]))
    assert b"init_rows" in build_without_flashing(request, tmp_path).elf.read_bytes()


@pytest.mark.parametrize(
    ("units", "format_name", "online", "memory", "available"),
    [
        (300, "narrow", None, "flash", "30,720"),
        (88, None, None, "flash", "30,720"),
        (30, None, "rls", "RAM", "2,048"),
    ],
)
def test_oversized_model_is_rejected_with_sizes(units, format_name, online, memory, available, tmp_path):
    header, manifest = export_for_board(tmp_path, "uno", format_name, units, online=online)
    with pytest.raises(
        InputError, match=rf"needs [\d,]+ bytes of {memory} or more, and {available} are available"
    ):
        build_firmware(header, manifest, BOARDS["uno"], tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_stack_estimate_exceeds_measured_stack(seed, tmp_path):
    require_emulator("uno")
    model, format_name = create_random_model(seed, (3, 10, 24)), ["narrow", None, "wide"][seed % 3]
    header, manifest = export_in_format(
        model, tmp_path, "avr", format_name, online="bpdc" if seed % 2 else None
    )
    runner, inputs = SimavrRunner(header, manifest), [[0.5] * len(model.inputs)]
    runner.init()
    runner.learn(inputs, [[1] * len(model.outputs)]) if seed % 2 else runner.step(inputs)
    assert runner.stack_bytes + 40 < build_firmware(header, manifest, BOARDS["uno"], tmp_path).stack_bytes


@pytest.mark.parametrize(
    ("board", "options", "message"),
    [
        (
            "pico",
            {},
            "exported for avr, but the pico has a Cortex-M0; export it with --target cortex-m0",
        ),
        ("due", {}, "one of uno, pico"),
        ("uno", {"emulate": True, "port": "x"}, "--port cannot be combined with --emulate"),
        ("uno", {"drive": Path()}, "--drive cannot be combined with --board uno"),
        ("uno", {"eeprom": True}, "--online"),
        ("uno", {"timeout_seconds": float("nan")}, "--timeout"),
    ],
)
def test_invalid_options_are_rejected(board, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        FlashRequest(*export_for_board(tmp_path, "uno", units=2), find_board(board), **options)


def test_invalid_port_is_reported_before_flashing(tmp_path, install_mock_program, set_usb_devices):
    install_mock_program("avrdude", "sys.exit('the flasher ran')")
    header, manifest = export_for_board(tmp_path, "uno", units=2)
    for port in (tmp_path / "absent", header):
        with pytest.raises(ToolError, match="cannot open the serial port"):
            flash_board(FlashRequest(header, manifest, BOARDS["uno"], port=str(port)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("time.sleep(600)", "openocd did not finish within 2 s"),
        (
            "sys.exit('Info : hello\\nError: open failed\\nbye')",
            "openocd failed: Error: open failed; check",
        ),
    ],
)
def test_flasher_timeout_and_failure_are_reported(
    code, message, tmp_path, install_mock_program, unconnected_port, set_usb_devices
):
    install_mock_program("openocd", code)
    with pytest.raises(ToolError, match=message):
        flash_board(
            FlashRequest(
                *export_for_board(tmp_path, "stm32f4", units=2),
                BOARDS["stm32f4"],
                port=unconnected_port,
                timeout_seconds=2,
            )
        )


def upload_to_mock_boot_loader(directory, signature):
    """Run the real avrdude against an STK500 boot loader on a pseudo-terminal. Returns the pages written."""
    require_programs("avrdude")
    (directory / "net.hex").write_text(":02000000ABCD86\n:00000001FF\n")
    master, slave = os.openpty()
    tty.setraw(slave)
    pages = []

    def serve_requests():
        argument_sizes = {b"A": 1, b"B": 20, b"E": 5, b"U": 2, b"V": 4, b"d": 3 + 128, b"t": 3}
        with suppress(OSError), open(master, "rb", closefd=False) as requests:
            while command := requests.read(1):
                arguments = requests.read(argument_sizes.get(command, 0) + 1)
                pages.extend([arguments[3:-1]] if command == b"d" else [])
                flash_page = pages[-1] if pages else bytes(128)
                replies = {b"A": b"\x7f", b"V": b"\0", b"u": bytes.fromhex(signature), b"t": flash_page}
                os.write(master, b"\x14" + replies.get(command, b"") + b"\x10")

    thread = threading.Thread(target=serve_requests)
    thread.start()
    try:
        connection = FlashConnection(os.ttyname(slave))
        run_tool(BOARDS["uno"].flasher.build_invocation("net.hex", connection), directory, 60)
    finally:
        os.close(slave)
        thread.join()
        os.close(master)
    return pages


@pytest.mark.parametrize("signature", ["1e950f", "1e9516", "1e9514"])
def test_avrdude_flashes_compatible_chips(signature, tmp_path):
    (page,) = upload_to_mock_boot_loader(tmp_path, signature)
    assert page.startswith(b"\xab\xcd")


def test_incompatible_chip_is_named_by_its_signature(tmp_path):
    with pytest.raises(ToolError, match="signature 0x1e9406, but the firmware needs one of atmega328p"):
        upload_to_mock_boot_loader(tmp_path, "1e9406")


def test_signature_is_parsed_from_avrdude_8_output():
    invocation = BOARDS["uno"].flasher.build_invocation("net.hex", FlashConnection("port"))
    output = "Device signature = 1E 95 16 (ATmega328PB)\nError: expected signature for ATmega328P is 1E 95 0F"
    retry = invocation.build_retry(output)
    assert "atmega328pb" in retry.command
    assert retry.build_retry(output) is None


def test_missing_tools_are_reported(esngen_cli, tmp_path):
    header, _ = export_for_board(tmp_path, "uno", units=2)
    empty_path_environment = {**os.environ, "PATH": str(tmp_path)}
    result = esngen_cli("flash", header, "--board", "uno", "--emulate", status=2, env=empty_path_environment)
    assert "apt install gcc-avr avr-libc" in result.stderr
    missing_tools = {
        row["board"]: row["missing"]
        for row in json.loads(esngen_cli("boards", "--json", env=empty_path_environment).stdout)["boards"]
    }
    assert list(missing_tools) == list(BOARDS)
    assert "avrdude" in missing_tools["uno"]["flash"][0]
    assert "qemu-system-misc" in missing_tools["hifive1"]["emulate"][0]
    assert missing_tools["pico"]["flash"] == []


def test_emulator_exit_is_reported():
    failing_command = [sys.executable, "-c", "import sys; sys.exit('error: no such machine')"]
    with (
        pytest.raises(ToolError, match="the emulator stopped: error: no such machine"),
        run_emulator(lambda *_: failing_command) as port,
        SerialClient(port) as client,
    ):
        client.send_hello()


def test_port_discovery(set_usb_devices):
    uno, microbit = BOARDS["uno"], BOARDS["microbit"]
    set_usb_devices(("adapter", 0x1A86, 0x7523, None))
    with pytest.raises(ToolError, match=r"no uno was found.*USB ports now: adapter"):
        discovery.find_port(uno)
    with pytest.raises(ToolError, match=r"no port was given.*adapter on GP0"):
        discovery.find_port(BOARDS["pico"])
    set_usb_devices(
        ("v2", 0x0D28, 0x0204, "9904A"), ("v1", 0x0D28, 0x0204, "9901A"), ("acm2", 0x2341, 0x43, "A")
    )
    assert (discovery.find_port(uno), discovery.find_port(microbit)) == ("acm2", "v1")
    set_usb_devices(("acm0", 0x2341, 0x43, "A"), ("acm1", 0x2341, 0x43, "B"))
    with pytest.raises(InputError, match=r"several uno boards are connected \(acm0, acm1\)"):
        discovery.find_port(uno)


def test_probe_selection(set_usb_devices):
    set_usb_devices(("acm0", 0x1366, 0x1051, "9"), ("acm1", 0x1366, 0x1051, "9"))  # one probe with two ports
    assert find_probe("hifive1", "adapter") is None
    set_usb_devices(("acm0", 0x0D28, 0x0204, "99A"), ("acm1", 0x0D28, 0x0204, "99B"))
    assert find_probe("microbit", "acm1") == "99b"
    with pytest.raises(InputError, match=r"several debug probes .*99A, 99B"):
        find_probe("microbit", "adapter")
    with pytest.raises(InputError, match="only letters and digits"):
        find_probe("microbit", "acm0", probe="1; shutdown")


def test_openocd_selects_microbit_probe_and_v2_is_rejected(tmp_path, set_usb_devices):
    """Another vendor's CMSIS-DAP probe would be connected to a different chip."""
    microbit, other_probe = str(tmp_path / "acm0"), ("acm1", 0x2E8A, 0x000C, "E661")
    request = FlashRequest(
        *export_for_board(tmp_path, "microbit", units=2), BOARDS["microbit"], port=microbit
    )
    set_usb_devices((microbit, 0x0D28, 0x0204, "9901AB"), other_probe)
    assert "adapter serial 9901ab" in shlex.join(list_flash_commands(request)[-1])
    set_usb_devices((microbit, 0x0D28, 0x0204, "9904AB"))
    with pytest.raises(InputError, match="is not a BBC micro:bit v1: its serial number begins with 9904"):
        list_flash_commands(request)


def test_pico_image_is_copied_to_its_drive(tmp_path, set_usb_devices, monkeypatch):
    require_emulator("pico")
    header, manifest = export_for_board(tmp_path, "pico", units=2)
    drives = [tmp_path / "a b", tmp_path / "second", tmp_path / "stick"]
    for drive in drives:
        drive.mkdir()
        (drive / "INFO_UF2.TXT").write_text("Board-ID: " + ("other" if drive.name == "stick" else "RPI-RP2"))
    with pytest.raises(ToolError, match="BOOTSEL"):
        find_pico_drive()
    with pytest.raises(InputError, match="not a Pico's drive"):
        find_pico_drive(drives[2])
    partitions = [SimpleNamespace(mountpoint=str(drive), fstype="vfat") for drive in drives]
    monkeypatch.setattr("psutil.disk_partitions", lambda: partitions)
    with pytest.raises(InputError, match="several Picos"):
        find_pico_drive()
    del partitions[1]
    image = build_firmware(header, manifest, BOARDS["pico"], tmp_path).image
    with run_emulator(BOARDS["pico"].emulator.create_launcher(image, tmp_path)) as port:
        assert flash_board(FlashRequest(header, manifest, BOARDS["pico"], port=port))[1].failures == []
    assert (drives[0] / image.name).read_bytes() == image.read_bytes()


def test_dry_run_needs_no_board_and_writes_nothing(tmp_path, set_usb_devices, monkeypatch):
    request = FlashRequest(*export_for_board(tmp_path, "uno", units=2), BOARDS["uno"])
    monkeypatch.chdir(tmp_path)
    before, commands = set(tmp_path.iterdir()), list_flash_commands(request)
    assert Path(commands[0][0]).name == "avr-gcc"
    assert shlex.join(commands[-1]) == (
        "avrdude -p atmega328p -c arduino -D -q -P PORT -b 115200 -U flash:w:net-uno.hex:i"
    )
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "board", [name for name in BOARDS if isinstance(BOARDS[name].flasher, OpenOcdFlasher)]
)
def test_openocd_accepts_configuration(board):
    """OpenOCD is stopped before it searches for a probe."""
    require_programs("openocd")
    tool, *arguments = (
        BOARDS[board].flasher.build_invocation("net.hex", FlashConnection("", probe="123")).command
    )
    stop_script = "rename init real_init; proc init {} { echo {reached init}; shutdown }"
    result = subprocess.run(
        [shutil.which(tool), "-c", stop_script, *arguments], capture_output=True, text=True, timeout=60
    )
    assert "reached init" in result.stderr
    assert "rror" not in result.stderr.partition("reached init")[0]
