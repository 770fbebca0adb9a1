"""SLIP frames (RFC 1055) that hold a message and its CRC-32. The counterpart of firmware/frames.c."""

import re
import zlib

_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_INVALID_ESCAPE = re.compile(rb"\xdb(?![\xdc\xdd])")
_MAX_FRAME_BYTES = 1 << 17


def encode_frame(message: bytes) -> bytes:
    body = message + _compute_checksum(message)
    return _END + body.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


class FrameReader:
    """Extracts the valid frames from a byte stream, and discards everything else."""

    def __init__(self) -> None:
        self._partial_frame = b""

    def feed(self, data: bytes) -> list[bytes]:
        """Return the messages of the frames that `data` completes."""
        *frames, remainder = (self._partial_frame + data).split(_END)
        self._partial_frame = remainder[:_MAX_FRAME_BYTES]
        bodies = [
            frame.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
            for frame in frames
            if not _INVALID_ESCAPE.search(frame)
        ]
        return [body[:-4] for body in bodies if len(body) > 4 and body[-4:] == _compute_checksum(body[:-4])]


def _compute_checksum(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(4, "little")
