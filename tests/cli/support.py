"""Runs commands in the test's process, which saves the start-up time of `esngen_cli`."""

from typer.testing import CliRunner

from esngen.cli.main import create_app


def invoke_command(*arguments, status=0):
    result = CliRunner().invoke(create_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
