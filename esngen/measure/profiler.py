"""Counts instructions, cycles and stack usage on a core that unicorn emulates."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import unicorn

from esngen.common.errors import HeaderExecutionError
from esngen.measure.cycle_models import CYCLE_MODELS, BlockCost
from esngen.render.manifest import Manifest
from esngen.verify.unicorn_runner import STACK_TOP, UnicornRunner

_STACK_FILL_BYTE, _STACK_FILL_SIZE = b"\xc5", 1 << 16
_MAX_BLOCK_COUNT = 20_000_000  # for one call; 1,000 units in software floating point execute half as many


class ProfilingRunner(UnicornRunner):
    """Traces the basic blocks of each call, and estimates their cycles with the core's `CycleModel`."""

    def __init__(self, header: Path, manifest: Manifest, flags: Sequence[str], harness: str) -> None:
        super().__init__(header, manifest, flags, harness)
        assert self.toolchain.cycle_model
        self._cycle_model = CYCLE_MODELS[self.toolchain.cycle_model]
        self._get_block_cost = cache(self._estimate_block)
        self._block_trace: list[tuple[int, int]] = []  # (address, size)
        self._machine.hook_add(unicorn.UC_HOOK_BLOCK, self._record_block)

    def _call_batch(self, symbol: str, row_count: int, input_data: bytes, output_size: int) -> bytes:
        self._block_trace.clear()
        fill_start = STACK_TOP - _STACK_FILL_SIZE
        self._machine.mem_write(fill_start, _STACK_FILL_BYTE * _STACK_FILL_SIZE)
        output_data = super()._call_batch(symbol, row_count, input_data, output_size)

        used_bytes = len(self._machine.mem_read(fill_start, _STACK_FILL_SIZE).lstrip(_STACK_FILL_BYTE))
        self.stack_bytes = used_bytes + -used_bytes % self._cycle_model.stack_alignment_bytes
        self.instructions = self.cycles = 0
        transitions = Counter(pairwise([*self._block_trace, (0, 0)]))
        for ((address, size), (next_address, _)), count in transitions.items():
            cost, is_branch_taken = self._get_block_cost(address, size), next_address != address + size
            self.instructions += count * cost.instructions
            self.cycles += count * (cost.cycles + is_branch_taken * self._cycle_model.branch_penalty_cycles)
        return output_data

    def _record_block(self, _machine: Any, address: int, size: int, _user_data: Any) -> None:
        self._block_trace.append((address, size))
        if len(self._block_trace) > _MAX_BLOCK_COUNT:
            raise HeaderExecutionError(f"the header never returned on the {self.name}")

    def _estimate_block(self, address: int, size: int) -> BlockCost:
        return self._cycle_model.estimate_block(bytes(self._machine.mem_read(address, size)))
