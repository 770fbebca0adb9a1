"""Orders the rows of Winograd's product so that 16-bit weights mostly fit RISC-V's 12-bit immediates.

Each row needs the factors x0 + a and x1 + b, with its own addends a and b. One instruction derives a factor
from an earlier one whose addend differs by at most an immediate; otherwise it takes two. A beam search
chooses the order of the rows, and which earlier factors stay in the registers.

Sets of factors are bit masks, in which bit 2 i + s stands for row i's factor of signal s.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

MAX_IMMEDIATE = 2047

_BEAM_WIDTH = 4
_INSTRUCTION_COST = 3  # relative to one unit of `heuristic_cost`

_Addends = tuple[int, int]
_RegisterContent = tuple[int, int] | None  # (signal 0 or 1, addend), or None if it holds no factor
_ReachableFactors = dict[_RegisterContent, int]  # the factors that one instruction derives from each content


class WinogradRow(NamedTuple):
    """One row's instructions. Registers are numbered, and 0 and 1 always hold x0 and x1."""

    row_index: int
    additions: list[tuple[int, int, int]]  # (destination, source, addend)
    factor_registers: list[int]
    product_register: int


class _BeamState(NamedTuple):
    instruction_count: int
    heuristic_cost: int  # the number of remaining factors that no register reaches in one instruction
    register_contents: tuple[_RegisterContent, ...]
    remaining_rows: frozenset[int]
    ordered_rows: tuple[WinogradRow, ...]


@lru_cache(maxsize=256)
def order_winograd_rows(addends: tuple[_Addends, ...], register_count: int) -> tuple[WinogradRow, ...]:
    """Return every row's instructions, in execution order.

    `addends` has each row's (a, b). `register_count` includes the two registers of x0 and x1.
    """
    reachable: _ReachableFactors = {None: 0}
    for signal in (0, 1):
        for addend in (0, *(row[signal] for row in addends)):
            row_indices = (i for i, row in enumerate(addends) if abs(row[signal] - addend) <= MAX_IMMEDIATE)
            reachable[signal, addend] = sum(1 << (2 * i + signal) for i in row_indices)
    initial_contents = ((0, 0), (1, 0), *[None] * (register_count - 2))
    beam = [_BeamState(0, 0, initial_contents, frozenset(range(len(addends))), ())]
    for _ in addends:
        successors = [successor for state in beam for successor in _expand_state(state, addends, reachable)]
        successors.sort(key=lambda state: _INSTRUCTION_COST * state.instruction_count + state.heuristic_cost)
        best_states: dict[frozenset[int], _BeamState] = {}
        for state in successors:
            best_states.setdefault(state.remaining_rows, state)
        beam = list(best_states.values())[:_BEAM_WIDTH]
    return beam[0].ordered_rows


def _expand_state(
    state: _BeamState, addends: Sequence[_Addends], reachable: _ReachableFactors
) -> Iterator[_BeamState]:
    """Yield a successor for each remaining row that has the most factors within one instruction."""
    reachable_mask = _merge_reachable(state.register_contents, reachable)
    hit_counts = {row: (reachable_mask >> 2 * row & 3).bit_count() for row in state.remaining_rows}
    max_hit_count = max(hit_counts.values())
    for row in sorted(row for row, count in hit_counts.items() if count == max_hit_count):
        remaining_rows = state.remaining_rows - {row}
        remaining_mask = sum(3 << 2 * i for i in remaining_rows)
        contents, additions = list(state.register_contents), []
        factor_registers: list[int] = []
        for signal, addend in enumerate(addends[row]):
            distance, source, source_addend = min(
                (abs(addend - content[1]), register, content[1])
                for register, content in enumerate(contents)
                if content and content[0] == signal
            )
            destination = source
            if distance:
                reserved = [*factor_registers, source] if distance > 2 * MAX_IMMEDIATE else factor_registers
                needed_mask = remaining_mask & ~reachable[signal, addend] | (
                    2 << 2 * row if signal == 0 else 0
                )
                if len({0, 1, *reserved}) == len(contents):  # no register is free, so start from the signal
                    reserved, source, source_addend = factor_registers, signal, 0
                destination = _choose_register_to_evict(contents, reserved, needed_mask, reachable)
                additions.append((destination, source, addend - source_addend))
                contents[destination] = (signal, addend)
            factor_registers.append(destination)
        product_register = _choose_register_to_evict(contents, [], remaining_mask, reachable)
        contents[product_register] = None
        yield _BeamState(
            state.instruction_count + sum(1 + (abs(addend) > MAX_IMMEDIATE) for _, _, addend in additions),
            (remaining_mask & ~_merge_reachable(contents, reachable)).bit_count(),
            tuple(contents),
            remaining_rows,
            (*state.ordered_rows, WinogradRow(row, additions, factor_registers, product_register)),
        )


def _merge_reachable(contents: Sequence[_RegisterContent], reachable: _ReachableFactors) -> int:
    mask = 0
    for content in contents:
        mask |= reachable[content]
    return mask


def _choose_register_to_evict(
    contents: Sequence[_RegisterContent],
    reserved: Sequence[int],
    needed_mask: int,
    reachable: _ReachableFactors,
) -> int:
    """Return the register whose eviction makes the fewest needed factors unreachable."""
    reached_once = reached_twice = 0
    for content in contents:
        reached_twice |= reached_once & reachable[content]
        reached_once |= reachable[content]

    def compute_eviction_cost(register: int) -> tuple[int, int]:
        mask = reachable[contents[register]] & needed_mask
        return (mask & ~reached_twice).bit_count(), mask.bit_count()

    candidates = (register for register in range(2, len(contents)) if register not in reserved)
    return min(candidates, key=compute_eviction_cost)
