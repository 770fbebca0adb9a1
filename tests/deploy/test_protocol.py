"""The serial protocol, against the real application built for the host with sanitizers."""

import random
import struct
import subprocess
import zlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from esngen.common.errors import HeaderExecutionError, ToolError
from esngen.deploy.emulators import run_emulator
from esngen.deploy.firmware import render_harness_table
from esngen.deploy.serial import protocol
from esngen.deploy.serial.build_id import compute_build_id
from esngen.deploy.serial.framing import FrameReader, encode_frame
from esngen.deploy.serial.protocol import Command, ReplyStatus, SerialClient
from esngen.deploy.serial.runner import SerialRunner, compute_payload_size
from esngen.deploy.serial.verification import verify_board
from esngen.render.manifest import Manifest
from esngen.toolchain.sources import get_resource_path
from esngen.verify.host import HostRunner
from esngen.verify.runner import build_harness_arguments, list_harness_functions
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import require_programs, run_command

# IN and OUT in the environment are the UART's descriptors. Each timed call takes 1000 cycles.
PORT_SOURCE = """
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "port.h"
static uint8_t eeprom[EEPROM_BYTES];
static int in, out;
uint32_t port_init(void) { in = atoi(getenv("IN")); out = atoi(getenv("OUT")); return 2000000; }
uint8_t port_receive(void) {
    uint8_t byte;
    poll(&(struct pollfd){in, POLLIN, 0}, 1, -1);
    if (read(in, &byte, 1) != 1) exit(0);
    return byte;
}
void port_send(uint8_t byte) { if (write(out, &byte, 1) != 1) exit(0); }
uint32_t port_get_cycles(void) { static uint32_t now = UINT32_MAX - 2500; return now += 1000; }
void port_write_eeprom(const uint8_t *bytes, uint16_t size) { memcpy(eeprom, bytes, size); }
void port_read_eeprom(uint8_t *bytes, uint16_t size) { memcpy(bytes, eeprom, size); }
"""
HELLO = bytes.fromhex("c0 00000000 1cdf4421 c0")


class HostFirmware:
    """The test firmware as a host program, for `header` or by default for a small model that learns."""

    def __init__(self, directory, header=None):
        self.header = header or export_in_format(create_dense_model(units=5), directory, online="bpdc")[0]
        self.manifest = Manifest.from_header(self.header)
        self.build_id = compute_build_id(self.header, self.manifest)
        (directory / "table.c").write_text(render_harness_table(self.header, self.manifest, "computer"))
        (directory / "port.c").write_text(PORT_SOURCE)
        compiler = ["gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        run_command(*compiler, *build_harness_arguments(self.header, self.manifest), "-c", cwd=directory)
        sources = [get_resource_path("firmware", name) for name in ("app.c", "frames.c")]
        sizes = [
            f"-DPAYLOAD_BYTES={compute_payload_size(list_harness_functions(self.manifest))}",
            "-DEEPROM_BYTES=100",
        ]
        strict_flags = ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-I", get_resource_path("firmware")]
        run_command(
            *compiler,
            *strict_flags,
            *sizes,
            *sources,
            "table.c",
            "port.c",
            "batch.o",
            "-o",
            "app",
            cwd=directory,
        )
        self.program = str(directory / "app")

    def get_replies(self, stream):
        """Return the messages with which the firmware replies to the bytes in `stream`."""
        environment = {"IN": "0", "OUT": "1", "ASAN_OPTIONS": "detect_leaks=0"}
        result = subprocess.run([self.program], input=stream, capture_output=True, env=environment)
        assert result.returncode == 0, result.stderr.decode()
        return FrameReader().feed(result.stdout)

    def open_terminal(self):
        return run_emulator(lambda _, master: ["env", f"IN={master}", f"OUT={master}", self.program])


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    require_programs("gcc")
    return HostFirmware(tmp_path_factory.mktemp("firmware"))


@contextmanager
def connect_with_faults(
    monkeypatch, board, transform_sent=lambda data: data, transform_received=lambda data: data
):
    """Yield the board's port, with the two functions applied to the bytes in each direction."""
    open_port = protocol.open_port

    def open_faulty_port(port):
        connection = open_port(port)
        read, write = connection.read, connection.write
        connection.read, connection.write = (
            lambda size: transform_received(read(size)),
            lambda data: write(transform_sent(data)),
        )
        return connection

    monkeypatch.setattr(protocol, "open_port", open_faulty_port)
    monkeypatch.setattr(protocol, "RETRY_INTERVAL_SECONDS", 0.01)
    with board.open_terminal() as port:
        yield port


def generate_escape_heavy_bytes(rng, max_size):
    return bytes(
        rng.choice([0xC0, 0xDB, 0xDC, 0xDD, rng.randrange(256)]) for _ in range(rng.randint(1, max_size))
    )


def corrupt_byte(rng, data):
    """Delete, insert or change one byte."""
    index = rng.randrange(len(data))
    replacement = rng.choice(
        [b"", bytes([rng.randrange(256), data[index]]), bytes([data[index] ^ rng.randint(1, 255)])]
    )
    return data[:index] + replacement + data[index + 1 :]


def test_version_1_wire_format(board):
    assert encode_frame(bytes(4)) == HELLO
    assert encode_frame(b"\xc0\xdb")[:5] == bytes.fromhex("c0 dbdc dbdd")
    expected_reply = bytes.fromhex("00 00 2000 00000000  0100 6400 80841e00 00000000")
    assert board.get_replies(HELLO) == [expected_reply + board.build_id + b"computer\0\0\0\0"]


def test_hello_is_not_a_boot_loader_command():
    assert b" " not in HELLO  # STK500 commands end with a space


def test_frame_reader_returns_exactly_the_valid_frames():
    rng, reader = random.Random(1), FrameReader()
    for _ in range(3000):
        corrupted_message, valid_message = (
            generate_escape_heavy_bytes(rng, 40),
            generate_escape_heavy_bytes(rng, 40),
        )
        corrupt_frame = b"\xc0" + corrupt_byte(rng, encode_frame(corrupted_message)[1:-1])
        stream = generate_escape_heavy_bytes(rng, 20) + corrupt_frame + encode_frame(valid_message)
        split = rng.randrange(len(stream))
        messages = reader.feed(stream[:split]) + reader.feed(stream[split:])
        assert messages in (
            [valid_message],
            [corrupted_message, valid_message],
        )  # an inserted END at its start leaves a frame valid
        assert messages == [valid_message] or encode_frame(corrupted_message) in stream


def test_firmware_replies_to_exactly_the_valid_frames(board):
    rng, stream = random.Random(2), HELLO
    for sequence in range(1, 3000):
        request = (
            bytes([sequence % 256])
            + bytes([rng.randint(100, 255)])
            + generate_escape_heavy_bytes(rng, 200)
            + b"ab"
        )
        is_valid = rng.random() < 0.5
        stream += generate_escape_heavy_bytes(rng, 20) + (
            encode_frame(request) if is_valid else corrupt_byte(rng, encode_frame(request))
        )
    accepted_messages = [message for message in FrameReader().feed(stream) if len(message) <= 4 + 128]
    assert 900 < len(accepted_messages) < 1200
    assert [reply[0] for reply in board.get_replies(stream)] == [message[0] for message in accepted_messages]


def test_random_requests_do_not_overrun_firmware_buffers(board):
    rng, stream, functions = random.Random(3), HELLO, list_harness_functions(board.manifest)
    for sequence in range(1, 4000):
        index, count = rng.randrange(len(functions)), rng.choice([0, 1, 2, 16, 17, 33, 64, 101, 129, 65535])
        command = rng.choice([Command.FIRST_FUNCTION + index] * 4 + [1, 2, rng.randrange(256)])
        size = rng.choice([count * functions[index].input_row_bytes] * 4 + [rng.randrange(129)])
        payload = rng.randbytes(size if size <= 128 else 0)
        stream += encode_frame(struct.pack("<BBH", sequence % 255 + 1, command, count) + payload)
    statuses = [reply[1] for reply in board.get_replies(stream)]
    assert len(statuses) == 4000
    assert min(statuses.count(ReplyStatus.OK), statuses.count(ReplyStatus.REJECTED)) > 800


def test_retried_request_does_not_step_twice(board):
    init, step = b"\x10\x01\x00" + bytes(4), b"\x11\x01\x00" + struct.pack("<f", 0.5)
    requests = [b"\x01" + init, b"\x02" + step, b"\x02" + step, b"\x03" + step]
    *_, first, retry, second = (
        reply[8:] for reply in board.get_replies(HELLO + b"".join(map(encode_frame, requests)))
    )
    host = HostRunner(board.header, board.manifest)
    host.init()
    assert first == retry != second
    assert first + second == host.step([[0.5], [0.5]]).tobytes()


def test_verification_passes_over_noisy_link(board, monkeypatch):
    rng, noise = random.Random(4), [b"Bench Clock Reset Complete\r\n\xc0\x00\xdb" + HELLO]

    def corrupt_randomly(data):
        return corrupt_byte(rng, data) if data and rng.random() < 0.03 else data

    def add_boot_noise(data):
        return (noise.pop() if noise else b"") + corrupt_randomly(data)

    with connect_with_faults(monkeypatch, board, corrupt_randomly, add_boot_noise) as port:
        report = verify_board(board.header, board.manifest, port)
    assert report.failures == []
    assert {check.function for check in report.checks[f"computer on {port}"]} >= {"learn_q", "save", "load"}
    assert "retried" in report.notes[0]


def test_cycle_count_survives_counter_wraparound(board):
    with board.open_terminal() as port, SerialClient(port) as client:
        runner = SerialRunner(board.header, board.manifest, client)
        runner.init()
        runner.step(np.zeros((10, 1)))
    assert (runner.get_mean_cycles("step"), runner.hello_reply.core_hz) == (100, 2_000_000)


def test_stale_firmware_fails_verification(board, tmp_path):
    """Even a code change that does not affect the results changes the build ID."""
    header = tmp_path / "net.h"
    with board.open_terminal() as port:
        header.write_text(board.header.read_text() + "#define CHANGED\n")
        (failure,) = verify_board(header, board.manifest, port).failures
        assert f"has build {board.build_id.hex()}" in failure
        header.write_text(board.header.read_text() + "/* only a comment */\n")
        assert verify_board(header, board.manifest, port).failures == []


def test_firmware_of_first_release_still_verifies(tmp_path, monkeypatch):
    released_id = bytes.fromhex("6d9d78716b1a97e4")  # as that release computed it for this header
    monkeypatch.setattr("esngen.deploy.firmware.compute_build_id", lambda *_: released_id)
    board = HostFirmware(tmp_path, Path(__file__).parents[1] / "samples/v1/learner.h")
    assert released_id in board.get_replies(HELLO)[0]
    with board.open_terminal() as port:
        assert verify_board(board.header, board.manifest, port).failures == []


def test_reset_during_run_is_reported(board):
    with (
        board.open_terminal() as port,
        SerialClient(port) as client,
        pytest.raises(HeaderExecutionError, match="was reset"),
    ):
        client.send_request(Command.FIRST_FUNCTION, 1, bytes(4))


def test_eeprom_check_fails_without_reset(board):
    with board.open_terminal() as port:
        (failure,) = verify_board(board.header, board.manifest, port, eeprom=True).failures
    assert "did not reset" in failure


def test_eeprom_check_fails_if_learned_weights_do_not_fit(board, monkeypatch):
    send_hello = SerialClient.send_hello
    monkeypatch.setattr(
        SerialClient, "send_hello", lambda client: replace(send_hello(client), eeprom_bytes=8)
    )
    with board.open_terminal() as port:
        (failure,) = verify_board(board.header, board.manifest, port, eeprom=True).failures
    assert "exceeds the EEPROM's size of 8" in failure


def test_reply_timeout_is_reported(board, monkeypatch):
    is_disconnected = False
    with (
        connect_with_faults(
            monkeypatch, board, transform_sent=lambda data: b"" if is_disconnected else data
        ) as port,
        SerialClient(port) as client,
    ):
        client.send_hello()
        is_disconnected = True
        monkeypatch.setattr(protocol, "HELLO_TIMEOUT_SECONDS", 0.1)
        monkeypatch.setattr(protocol, "REPLY_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(HeaderExecutionError, match="stopped replying"):
            client.send_request(Command.RECALL)
        with pytest.raises(ToolError, match="no esngen firmware replied"):
            client.send_hello()


def test_protocol_version_mismatch_is_reported(board, monkeypatch):
    reply = struct.pack("<BBHIH", 0, 0, 2, 0, 2)
    version_2_frame = b"\xc0" + reply + struct.pack("<I", zlib.crc32(reply)) + b"\xc0"
    with connect_with_faults(monkeypatch, board, transform_received=lambda _: version_2_frame) as port:
        (failure,) = verify_board(board.header, board.manifest, port).failures
    assert "another version" in failure
