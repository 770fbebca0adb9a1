"""The `esngen` command. docs/cli.md lists its exit statuses."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from inspect import Parameter, Signature
from typing import Annotated, Any, get_origin

import typer

from esngen.cli.arguments import COMMANDS
from esngen.common.errors import EsngenError
from esngen.common.text import escape_control_characters


def main() -> None:
    # Importing numba creates many objects and little garbage, so collections would slow every short command.
    gc.set_threshold(100_000)
    try:
        create_app()(prog_name="esngen")
    except (EsngenError, OSError, MemoryError) as error:  # disk or memory can run out at any point
        print(f"error: {escape_control_characters(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # skips the final collection at exit


def create_app() -> typer.Typer:
    app = typer.Typer(
        help="Train a tiny recurrent network on a sensor log and export it as a verified C header.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, arguments_type in COMMANDS.items():
        app.command(name, help=arguments_type.__doc__)(_create_callback(name, arguments_type))
    return app


def _create_callback(name: str, arguments_type: type) -> Callable[..., None]:
    """Return a function with the signature that Typer reads. It imports the command only when called."""

    def run_command(**values: Any) -> None:
        import_module(f"esngen.cli.commands.{name}").run_command(_build_arguments(arguments_type, values))

    parameters = list(_list_parameters(arguments_type))
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _list_parameters(arguments_type: Any) -> Iterator[Parameter]:
    for field in fields(arguments_type):
        if get_origin(field.type) is Annotated:
            default = Parameter.empty if field.default is MISSING else field.default
            yield Parameter(field.name, Parameter.KEYWORD_ONLY, default=default, annotation=field.type)
        elif is_dataclass(field.type):
            yield from _list_parameters(field.type)


def _build_arguments(arguments_type: Any, values: Mapping[str, Any]) -> Any:
    field_values = {}
    for field in fields(arguments_type):
        if get_origin(field.type) is Annotated:
            field_values[field.name] = values[field.name]
        elif is_dataclass(field.type):
            field_values[field.name] = _build_arguments(field.type, values)
    return arguments_type(**field_values)
