"""The base class of the runners that execute a header on an emulated core."""

from collections.abc import Callable, Sequence
from pathlib import Path

from esngen.backends.registry import TARGETS
from esngen.render.manifest import Manifest
from esngen.verify.runner import Runner


class EmulatedRunner(Runner):
    """All sizes and counts include the harness.

    Attributes:
        flash: The program's size in bytes.
        ram: Its static data in bytes, without the stack.
        cycles: The cycles of the last batch. A runner that does not count leaves this and the next two at 0.
        instructions: The instructions that the last batch executed.
        stack: The maximum stack depth of the last batch, in bytes.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.toolchain = TARGETS[manifest.config.target].toolchain
        super().__init__(manifest, f"emulated {self.toolchain.core}")
        self.flash_bytes = 0
        self.ram_bytes = 0
        self.cycles = 0
        self.instructions = 0
        self.stack_bytes = 0


# The constructor of each subclass: (header, manifest, extra compiler flags, harness source in host_sim/).
RunnerFactory = Callable[[Path, Manifest, Sequence[str], str], EmulatedRunner]
