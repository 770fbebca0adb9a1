"""Finds and runs external programs. No other module starts a subprocess."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from esngen.common.errors import HeaderExecutionError, ToolError

_COMPILER_TIMEOUT_SECONDS = 600
_EXIT_TIMEOUT_SECONDS = 0.5
# An error at a source line, or in a -D option that names a header's symbol. The compiler's own failures do
# not match: they are fatal or internal errors, or have no line, or are at 1:1 of the C file, as zig's are.
_SOURCE_ERROR = re.compile(
    r"^(?!.*\.[cS]:1:1: )(.+:\d+|<command-line>): error: .*", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True)
class ToolInvocation:
    """A command for `run_tool`.

    Attributes:
        command: The program and its arguments.
        hint: Appended to the error message if the command fails or times out.
        build_retry: Receives the output of the failed command; returns an invocation to run instead, or None.
    """

    command: Sequence[str]
    hint: str
    build_retry: Callable[[str], "ToolInvocation | None"] | None = None


def require_tool(program: str, install_hint: str) -> str:
    """Return the path of `program`, or raise ToolError with `install_hint`."""
    path = shutil.which(program)
    if path is None:
        raise ToolError(f"{program} is not on the PATH; {install_hint}")
    return path


def find_executable(program: str, debian_package: str) -> str:
    """Return the path of `program`, or raise a ToolError that names `debian_package`."""
    return require_tool(program, f"install it (Debian: apt install {debian_package})")


def run_tool(invocation: ToolInvocation, working_directory: Path, timeout_seconds: float) -> str:
    """Run a command and return its standard output. Raises ToolError if it fails or times out."""
    result = _run_process(invocation, working_directory, timeout_seconds)
    if result.returncode:
        output = result.stderr + result.stdout
        if invocation.build_retry and (retry := invocation.build_retry(output)):
            return run_tool(retry, working_directory, timeout_seconds)
        error_line = _extract_error_line(output, result.returncode)
        raise ToolError(f"{Path(invocation.command[0]).name} failed: {error_line}; {invocation.hint}")
    return result.stdout


def run_compiler(command: Sequence[str]) -> None:
    """Run a compiler, linker or objcopy.

    Raises HeaderExecutionError for an error in source code, and ToolError for any other failure.
    """
    result = _run_process(ToolInvocation(command, "check the toolchain"), None, _COMPILER_TIMEOUT_SECONDS)
    if result.returncode:
        if source_error := _SOURCE_ERROR.search(result.stderr):
            raise HeaderExecutionError(f"the header does not compile: {source_error[0].strip()}")
        error_line = _extract_error_line(result.stderr, result.returncode)
        raise ToolError(f"{Path(command[0]).name} failed: {error_line}")


@contextmanager
def run_in_background(command: Sequence[str], description: str, descriptor: int) -> Iterator[None]:
    """Run `command` until the block exits, passing it the file descriptor `descriptor`, which is closed here.

    If the block raises ToolError and the process has exited, the process's own error is raised instead,
    as "`description` stopped: ...".
    """
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[descriptor]
            )
        finally:
            os.close(descriptor)
        with process:
            try:
                yield
            except ToolError:
                with suppress(subprocess.TimeoutExpired):
                    exit_status = process.wait(_EXIT_TIMEOUT_SECONDS)
                    log.seek(0)
                    error_line = _extract_error_line(log.read(), exit_status)
                    raise ToolError(f"{description} stopped: {error_line}") from None
                raise
            finally:
                process.kill()


def _run_process(
    invocation: ToolInvocation, working_directory: Path | None, timeout_seconds: float
) -> subprocess.CompletedProcess[str]:
    program, *arguments = invocation.command
    name = Path(program).name
    try:
        return subprocess.run(
            [shutil.which(program) or program, *arguments],
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not finish within {timeout_seconds:g} s; {invocation.hint}") from None
    except OSError as error:
        raise ToolError(f"{name} could not be run: {error.strerror}") from None


def _extract_error_line(output: str, exit_status: int) -> str:
    """Return the first line that mentions an error, or else the last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or [f"exit status {exit_status}"]
    return next((line for line in lines if re.search(r"(?i)(^|\s)error\b[: ]", line)), lines[-1])
