"""Skips tests whose emulated board is not available."""

import os
from functools import cache

import pytest

from esngen.deploy.boards import BOARDS
from esngen.deploy.tool_status import get_tool_status


@cache
def _list_missing_tools(board):
    missing_tools = get_tool_status(BOARDS[board]).missing_tools
    return missing_tools["build"] + missing_tools["emulate"]


def require_emulator(board):
    """Skip if the board has no emulator or a tool is missing. In CI a missing tool is a failure."""
    if BOARDS[board].emulator is None:
        pytest.skip(f"the {board} has no emulator")
    for message in _list_missing_tools(board):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
