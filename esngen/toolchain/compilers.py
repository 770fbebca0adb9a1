"""Finds C compilers: on the PATH, or else the Clang in the `ziglang` package."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from esngen.backends.registry import Toolchain
from esngen.common.errors import ToolError
from esngen.toolchain.process import find_executable, require_tool

_ZIG_INSTALL_COMMAND = "pip install 'esngen[toolchain]'"
_HOST_INSTALL_HINT = (
    "install a C compiler (Debian: apt install gcc; macOS: xcode-select --install; Windows: MinGW-w64), "
    f"set CC to an installed one, or run {_ZIG_INSTALL_COMMAND}"
)
_ESCAPE_CHARACTER = "" if os.name == "nt" else "\\"  # on Windows a backslash separates directories


@dataclass(frozen=True)
class CrossCompiler:
    name: str
    command: tuple[str, ...]  # includes the flags that select the core


def find_host_compiler() -> list[str]:
    """Return the host compiler's command: $CC, cc, gcc or zig, in that order. Raises ToolError."""
    if command_line := os.environ.get("CC", "").strip():
        return _parse_compiler_variable(command_line)
    if path := shutil.which("cc") or shutil.which("gcc"):
        return [path]
    if zig := _find_zig():
        return [zig, "cc"]
    raise ToolError(f"cc is not on the PATH; {_HOST_INSTALL_HINT}")


def find_cross_compiler(toolchain: Toolchain) -> CrossCompiler:
    """Return the toolchain's GCC, or else zig if it supports the core. Raises ToolError."""
    if path := shutil.which(toolchain.compiler):
        return CrossCompiler(toolchain.compiler, (path, *toolchain.flags))
    if toolchain.zig_flags and (zig := _find_zig()):
        return CrossCompiler("zig cc", (zig, "cc", *toolchain.zig_flags, "-fomit-frame-pointer"))
    raise ToolError(
        f"{toolchain.compiler} is not on the PATH; install it (Debian: apt install {toolchain.package})"
        + (f", or run {_ZIG_INSTALL_COMMAND}" if toolchain.zig_flags else "")
    )


def find_gnu_tool(toolchain: Toolchain, tool: str) -> str:
    """Return the path of the cross toolchain's `tool`, such as "gcc" or "objcopy". Raises ToolError."""
    return find_executable(toolchain.compiler.removesuffix("gcc") + tool, toolchain.package)


def _parse_compiler_variable(command_line: str) -> list[str]:
    """Split $CC into the compiler's path and its flags. The path may have unquoted spaces and backslashes."""
    for word in reversed(list(re.finditer(r"\S+", command_line))):
        if path := shutil.which(command_line[: word.end()]):
            return [path, *_split_arguments(command_line[word.end() :])]
    program, *flags = _split_arguments(command_line)
    return [require_tool(program, _HOST_INSTALL_HINT), *flags]


def _split_arguments(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", _ESCAPE_CHARACTER
    try:
        return list(lexer)
    except ValueError as error:
        raise ToolError(f"CC cannot be parsed: {str(error).lower()} in {text.strip()}; correct it") from None


def _find_zig() -> str | None:
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    with suppress(RuntimeError):
        os.environ.setdefault("HOME", str(Path.home()))  # zig needs HOME for its cache
    return shutil.which("zig", path=Path(package.origin).parent)
