"""UF2 encoding, and boot ROM checksums."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from esngen.toolchain.elf import read_elf

# github.com/microsoft/uf2
_UF2_BLOCK = struct.Struct("<8I476sI")
_UF2_START_MAGIC, _UF2_END_MAGIC = (0x0A32_4655, 0x9E5D_5157), 0x0AB1_6F30
_UF2_FAMILY_ID_FLAG = 0x2000
_UF2_PAYLOAD_BYTES = 256  # the RP2040's boot ROM accepts no other size


@dataclass(frozen=True)
class BootChecksum:
    """A 32-bit checksum of the first `byte_count` bytes of flash, which a boot ROM expects after them."""

    byte_count: int
    compute_checksum: Callable[[bytes], int]

    def patch_elf(self, elf: Path) -> None:
        """Write the checksum into the ELF file, so that it boots when loaded by a debugger too."""
        text = read_elf(elf).sections[".text"]
        with elf.open("r+b") as file:
            file.seek(text.file_offset + self.byte_count)
            file.write(self.compute_checksum(text.data[: self.byte_count]).to_bytes(4, "little"))


def compute_crc32_mpeg2(data: bytes) -> int:
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1) ^ (0x1_04C1_1DB7 if crc >> 31 else 0)
    return crc


def encode_uf2(data: bytes, start_address: int, family_id: int) -> bytes:
    """Return the UF2 file that writes `data` at `start_address` on a chip of the family `family_id`."""
    offsets = range(0, len(data), _UF2_PAYLOAD_BYTES)
    return b"".join(
        _UF2_BLOCK.pack(
            *(*_UF2_START_MAGIC, _UF2_FAMILY_ID_FLAG, start_address + offset, _UF2_PAYLOAD_BYTES),
            *(index, len(offsets), family_id, data[offset : offset + _UF2_PAYLOAD_BYTES], _UF2_END_MAGIC),
        )
        for index, offset in enumerate(offsets)
    )
