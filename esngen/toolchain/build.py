"""Builds a program for a chip with limited flash, so that an oversized model is reported with its size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from esngen.common.errors import HeaderExecutionError
from esngen.toolchain.elf import read_elf
from esngen.toolchain.process import run_compiler

# Enlarges avr-libc's memory regions, so that an oversized program links and can be measured.
AVR_LINK_FLAGS = tuple(f"-Wl,--defsym=__{region}_REGION_LENGTH__=0xff00" for region in ("TEXT", "DATA"))

_AVR_ARRAY_LIMIT_BYTES = 32 * 1024  # avr-gcc rejects an array of this size or more as "too large"


@dataclass(frozen=True)
class ProgramBuild:
    """The compilation of each object file, and the link.

    Attributes:
        compiler: The compiler and the flags that every command shares.
        objects: The flags and source file for each object file.
        link_flags: The linker's arguments after the object files.
        executable: The ELF file to write.
    """

    compiler: Sequence[str]
    objects: Mapping[Path, Sequence[str]]
    link_flags: Sequence[str]
    executable: Path

    def list_commands(self) -> list[list[str]]:
        """Return the compile commands, followed by the link command."""
        return [
            *(
                [*self.compiler, *arguments, "-c", "-o", str(path)]
                for path, arguments in self.objects.items()
            ),
            [*self.compiler, *map(str, self.objects), *self.link_flags, "-o", str(self.executable)],
        ]

    def run_commands(self, weight_bytes: int, require_flash: Callable[[int], None]) -> None:
        """Compile and link.

        Args:
            weight_bytes: The size of the model's weights, reported if an array is too large to compile.
            require_flash: Receives a lower bound on the program's size in bytes; raises if it does not fit.
        """
        *compile_commands, link_command = self.list_commands()
        try:
            for command in compile_commands:
                run_compiler(command)
        except HeaderExecutionError as error:
            if "too large" in str(error):
                require_flash(max(weight_bytes, _AVR_ARRAY_LIMIT_BYTES + 1))
            raise
        # The linker would reject an oversized program with only the name of a relocation.
        require_flash(sum(read_elf(path).flash_bytes for path in self.objects))
        run_compiler(link_command)
