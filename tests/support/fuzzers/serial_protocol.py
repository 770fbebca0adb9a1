"""Fuzzers for both ends of the serial protocol, with the firmware built for the host under sanitizers."""

import struct
from unittest import mock

from esngen.deploy.serial import protocol
from esngen.deploy.serial.framing import FrameReader, encode_frame
from esngen.deploy.serial.verification import verify_board
from esngen.verify.runner import list_harness_functions
from tests.deploy.test_protocol import HELLO, HostFirmware, generate_escape_heavy_bytes
from tests.support.corruption import mutate_bytes
from tests.support.fuzzers.rejection import try_call


def create_request_fuzzer(directory):
    """The firmware must still complete a handshake after 300 arbitrary requests."""
    board = HostFirmware(directory)
    functions = list_harness_functions(board.manifest)

    def generate_request(rng):
        index, row_count = rng.randrange(len(functions)), rng.choice([0, 1, 1, 2, 16, 33, 100, 129, 65535])
        command = rng.choice([protocol.Command.FIRST_FUNCTION + index] * 4 + [1, 2, rng.randrange(256)])
        payload_size = min(
            200, rng.choice([row_count * functions[index].input_row_bytes] * 4 + [rng.randrange(140)])
        )
        header = struct.pack("<BBH", rng.randrange(256), command, row_count)
        frame = encode_frame(header + rng.randbytes(payload_size))
        return rng.choice([frame, frame, mutate_bytes(rng, frame), generate_escape_heavy_bytes(rng, 300)])

    def run_case(rng):
        stream = HELLO + b"".join(generate_request(rng) for _ in range(300)) + HELLO
        assert board.get_replies(stream)[-1].endswith(board.build_id + b"computer\0\0\0\0")
        return "responsive"

    return run_case


def create_reply_fuzzer(directory):
    """The client receives one reply with a valid checksum and corrupt contents."""
    board, open_port = HostFirmware(directory), protocol.open_port

    def run_case(rng):
        reader, corrupt_index, reply_index = FrameReader(), rng.choice([0, 0, rng.randrange(300)]), -1

        def encode_reply(reply):
            nonlocal reply_index
            reply_index += 1
            return encode_frame(_mutate_reply(rng, reply) if reply_index == corrupt_index else reply)

        def open_corrupting_port(port):
            connection = open_port(port)
            read_bytes = connection.read
            connection.read = lambda size: b"".join(map(encode_reply, reader.feed(read_bytes(size))))
            return connection

        with mock.patch.object(protocol, "open_port", open_corrupting_port), board.open_terminal() as port:
            report = try_call(verify_board, board.header, board.manifest, port)
        return "passed" if report and not report.failures else "failed"

    return run_case


def _mutate_reply(rng, reply):
    """Mutate any bytes, zero four bytes, or mutate the payload and update its length field."""
    offset, payload = rng.randrange(len(reply)), mutate_bytes(rng, reply[8:])
    zeroed = (reply[:offset] + bytes(4) + reply[offset + 4 :])[: len(reply)]
    resized = reply[:2] + struct.pack("<H", len(payload)) + reply[4:8] + payload
    return rng.choice([mutate_bytes(rng, reply), zeroed, resized])
