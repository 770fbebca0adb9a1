"""Requests and replies over a serial port, with retries. The counterpart of firmware/app.c.

The firmware answers a repeated sequence number with its last reply, so each request executes once.
"""

import os
import struct
import time
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import serial

from esngen.common.errors import HeaderExecutionError, ToolError
from esngen.deploy.serial.framing import FrameReader, encode_frame

PROTOCOL_VERSION = 1
BAUD = 115_200

HELLO_TIMEOUT_SECONDS = 15.0  # a HiFive1's boot loader takes several seconds
REPLY_TIMEOUT_SECONDS = 30.0
RETRY_INTERVAL_SECONDS = 0.3

_SECONDS_PER_BYTE = 10 / BAUD  # 8N1
_REQUEST_HEADER = struct.Struct("<BBH")  # sequence, command, count
_REPLY_HEADER = struct.Struct("<BBHI")  # sequence, status, payload size, cycles
_HELLO_PAYLOAD = struct.Struct("<HHII8s12s")  # protocol version, then the fields of HelloReply


class Command(IntEnum):
    HELLO = 0
    STORE = 1
    RECALL = 2
    FIRST_FUNCTION = 16  # plus the index of a harness function


class ReplyStatus(IntEnum):
    OK = 0
    NO_HANDSHAKE = 1
    REJECTED = 2


@dataclass(frozen=True)
class HelloReply:
    eeprom_bytes: int
    core_hz: int
    request_count: int  # since the board's last reset
    build_id: bytes
    board_name: str


@dataclass(frozen=True)
class Reply:
    status: int
    cycles: int
    payload: bytes


class SerialClient:
    """A connection to the test firmware. `retry_count` is the number of retries since the last handshake."""

    def __init__(self, port: str) -> None:
        self.port, self.retry_count = port, 0
        self._serial, self._reader, self._sequence = open_port(port), FrameReader(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._serial.close()

    def reopen_port(self) -> None:
        """Opening the port raises DTR, which resets an Arduino."""
        self._serial.close()
        time.sleep(0.1)  # discharges the capacitor between DTR and RESET
        self._serial = open_port(self.port)

    def send_hello(self) -> HelloReply:
        """Perform the handshake. Raises ToolError if no firmware replies.

        A boot loader may receive the request. It contains no space, so it cannot form an STK500 command.
        """
        self._sequence = 0
        reply = self._exchange_frames(Command.HELLO, 0, b"", HELLO_TIMEOUT_SECONDS)
        self.retry_count = 0
        if reply is None:
            raise ToolError(
                f"no esngen firmware replied on {self.port} within {HELLO_TIMEOUT_SECONDS:g} s; "
                "check the port and the wiring, and run 'esngen flash'"
            )
        payload = reply.payload
        if len(payload) != _HELLO_PAYLOAD.size or _HELLO_PAYLOAD.unpack(payload)[0] != PROTOCOL_VERSION:
            raise HeaderExecutionError(
                f"the firmware on {self.port} uses another version of the protocol; flash it again"
            )
        _, eeprom_bytes, core_hz, request_count, build_id, padded_name = _HELLO_PAYLOAD.unpack(payload)
        board_name = padded_name.rstrip(b"\0").decode("latin-1")
        return HelloReply(eeprom_bytes, core_hz, request_count, build_id, board_name)

    def send_request(self, command: int, count: int = 0, payload: bytes = b"") -> Reply:
        """Send a request for `count` rows or bytes. Raises HeaderExecutionError unless the reply is OK."""
        self._sequence = self._sequence % 255 + 1  # 0 is reserved for HELLO
        reply = self._exchange_frames(command, count, payload, REPLY_TIMEOUT_SECONDS)
        if reply is None:
            raise HeaderExecutionError(
                f"the board on {self.port} stopped replying: it crashed, or the serial link is disconnected"
            )
        if reply.status == ReplyStatus.NO_HANDSHAKE:
            raise HeaderExecutionError(
                f"the board on {self.port} was reset during the run; check its power supply"
            )
        if reply.status != ReplyStatus.OK:
            raise HeaderExecutionError(f"the firmware on {self.port} rejected a request; flash it again")
        return reply

    def _exchange_frames(
        self, command: int, count: int, payload: bytes, timeout_seconds: float
    ) -> Reply | None:
        frame = encode_frame(_REQUEST_HEADER.pack(self._sequence, command, count) + payload)
        deadline = time.monotonic() + timeout_seconds
        try:
            while time.monotonic() < deadline:
                self._serial.write(frame)
                if reply := self._receive_reply(
                    RETRY_INTERVAL_SECONDS + len(frame) * _SECONDS_PER_BYTE, deadline
                ):
                    return reply
                self.retry_count += 1
        except serial.SerialTimeoutException:
            return None
        except OSError as error:
            raise ToolError(
                f"{self.port} failed; check that the board is still connected ({error})"
            ) from None
        return None

    def _receive_reply(self, timeout_seconds: float, deadline: float) -> Reply | None:
        """The transmission time of each received byte extends the timeout, but never past `deadline`."""
        retry_time = time.monotonic() + timeout_seconds
        while time.monotonic() < min(retry_time, deadline):
            data = self._serial.read(max(1, self._serial.in_waiting))
            retry_time += len(data) * _SECONDS_PER_BYTE
            for message in self._reader.feed(data):
                if len(message) >= _REPLY_HEADER.size:
                    sequence, status, payload_size, cycles = _REPLY_HEADER.unpack_from(message)
                    payload = message[_REPLY_HEADER.size :]
                    if sequence == self._sequence and payload_size == len(payload):
                        return Reply(status, cycles, payload)
        return None


def open_port(port: str) -> serial.Serial:
    """Open `port` for exclusive use, or raise ToolError."""
    try:
        return serial.Serial(port, BAUD, timeout=0.02, write_timeout=REPLY_TIMEOUT_SECONDS, exclusive=True)
    except (OSError, ValueError) as error:
        error_number = getattr(error, "errno", None)
        reason = os.strerror(error_number) if error_number else str(error)
        raise ToolError(
            f"cannot open the serial port {port}: {reason}; check its name ('esngen boards' lists them), "
            "that no other program has it open, and your permissions (Debian: the group dialout)"
        ) from None
