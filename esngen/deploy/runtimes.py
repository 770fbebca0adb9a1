"""C runtimes: the startup code and linker settings of the test firmware."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from esngen.toolchain.build import AVR_LINK_FLAGS
from esngen.toolchain.sources import get_resource_path


@dataclass(frozen=True)
class MemoryRegion:
    start: int
    size: int  # in bytes


class Runtime(ABC):
    register_bytes: ClassVar[int]  # scales the stack estimate

    @abstractmethod
    def list_sources(self) -> list[str]:
        """Return the source files to link, relative to firmware/."""

    @abstractmethod
    def list_link_flags(self, flash: MemoryRegion, ram: MemoryRegion) -> list[str]:
        """Return flags that do not enforce the regions' sizes, so that an oversized image can be measured."""


class AvrLibcRuntime(Runtime):
    register_bytes = 1

    def list_sources(self) -> list[str]:
        return []

    def list_link_flags(self, flash: MemoryRegion, ram: MemoryRegion) -> list[str]:
        return list(AVR_LINK_FLAGS)


@dataclass(frozen=True)
class BareMetalRuntime(Runtime):
    """A 32-bit core with no C library. `reset_sources` define `reset`, which must call `start`."""

    register_bytes = 4
    reset_sources: tuple[str, ...]

    def list_sources(self) -> list[str]:
        return [*self.reset_sources, "start.c", "memory.c"]

    def list_link_flags(self, flash: MemoryRegion, ram: MemoryRegion) -> list[str]:
        addresses = {"flash_start": flash.start, "ram_start": ram.start, "stack_top": ram.start + ram.size}
        definitions = [f"-Wl,--defsym={symbol}={address:#x}" for symbol, address in addresses.items()]
        return ["-nostdlib", *definitions, "-T", get_resource_path("firmware", "sections.ld"), "-lgcc"]
