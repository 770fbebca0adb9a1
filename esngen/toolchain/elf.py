"""Reads and converts ELF files."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from esngen.backends.registry import Toolchain
from esngen.toolchain.compilers import find_gnu_tool
from esngen.toolchain.process import run_compiler


@dataclass(frozen=True)
class ElfSection:
    address: int
    file_offset: int
    data: bytes


@dataclass(frozen=True)
class ElfProgram:
    """An executable or an object file. Both sizes include initialized data; neither includes the stack."""

    flash_bytes: int
    ram_bytes: int
    symbols: dict[str, int]  # addresses by name
    sections: dict[str, ElfSection]  # by name; only those whose contents are loaded into memory


def read_elf(path: Path) -> ElfProgram:
    # Imported here because `esngen --help` imports the board records, and through them this module.
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        elf = ELFFile(file)
        allocated = [section for section in elf.iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        return ElfProgram(
            flash_bytes=sum(s["sh_size"] for s in allocated if s["sh_type"] != "SHT_NOBITS"),
            ram_bytes=sum(s["sh_size"] for s in allocated if s["sh_flags"] & SH_FLAGS.SHF_WRITE),
            symbols={
                symbol.name: symbol["st_value"]
                for table in elf.iter_sections("SHT_SYMTAB")
                for symbol in table.iter_symbols()
            },
            sections={
                s.name: ElfSection(s["sh_addr"], s["sh_offset"], s.data())
                for s in allocated
                if s["sh_type"] == "SHT_PROGBITS"
            },
        )


def convert_elf(path: Path, toolchain: Toolchain, output_format: Literal["binary", "ihex"]) -> bytes:
    """Return the flash contents (.text and .data) of an executable, as raw bytes or Intel HEX."""
    objcopy = find_gnu_tool(toolchain, "objcopy")
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "image")
        sections = ("-j", ".text", "-j", ".data")
        run_compiler([objcopy, "-O", output_format, *sections, str(path.resolve()), str(output)])
        return output.read_bytes()
