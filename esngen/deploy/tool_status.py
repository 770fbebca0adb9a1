"""Reports which of a board's tools are missing."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from esngen.common.errors import ToolError
from esngen.deploy.boards import Board
from esngen.deploy.discovery import list_board_ports
from esngen.toolchain.compilers import find_gnu_tool


@dataclass(frozen=True)
class BoardToolStatus:
    """One row of `esngen boards`."""

    board: str
    title: str
    target: str
    serial_link: str
    flash_bytes: int
    ram_bytes: int
    ports: list[str]  # of the connected boards of this kind
    missing_tools: dict[str, list[str]]  # error messages for the stages "build", "flash" and "emulate"


def get_tool_status(board: Board) -> BoardToolStatus:
    missing_tools = {
        "build": _collect_tool_errors(lambda: find_gnu_tool(board.toolchain, "gcc")),
        "flash": _collect_tool_errors(board.flasher.require_tools),
    }
    with tempfile.TemporaryDirectory() as directory:
        missing_tools["emulate"] = _collect_tool_errors(
            lambda: board.require_emulator().create_launcher(Path(), Path(directory))
        )
    if board.emulator and board.emulator.boot_loader_baud:
        missing_tools["emulate"] += missing_tools["flash"]
    description = board.name, board.title, board.target, board.serial_link, board.flash.size, board.ram.size
    return BoardToolStatus(*description, list_board_ports(board), missing_tools)


def _collect_tool_errors(require_tools: Callable[[], object]) -> list[str]:
    try:
        require_tools()
    except ToolError as error:
        return [str(error)]
    return []
