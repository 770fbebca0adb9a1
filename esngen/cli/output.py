"""Prints text, tables, JSON and progress, and writes `--plot` files.

Column names and paths are untrusted, so they are escaped and never interpreted as markup. rich and
matplotlib are imported on use, because most commands need only one of them, or neither.
"""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from esngen.common.errors import InputError
from esngen.common.file_io import write_atomically
from esngen.common.overwrite import PLOT_SIGNATURE, check_replaceable, has_signature
from esngen.common.text import escape_control_characters
from esngen.pipeline.table import Cell, Table

if TYPE_CHECKING:
    from esngen.model.model import Model
    from esngen.pipeline.clamped_rows import ClampedRows


def print_line(text: str) -> None:
    print(escape_control_characters(text))


def print_diagnostics(messages: Iterable[str], severity: str = "note") -> None:
    for message in messages:
        print(f"{severity}: {escape_control_characters(message)}", file=sys.stderr)


def warn_of_clamped_rows(clamped_rows: "ClampedRows") -> None:
    if clamped_rows.row_count:
        remedy = "train on a log that covers them, or with --input-range"
        print_diagnostics([f"{clamped_rows.describe_rows()}; {remedy}"], "warning")


def print_json(document: Any) -> None:
    print(json.dumps(_replace_non_finite(document), indent=1))


def print_table(table: Table) -> None:
    import rich.box
    import rich.console
    import rich.table

    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(table.headers):
        is_text = any(isinstance(row[index], str) for row in table.rows)
        grid.add_column(
            escape_control_characters(header), justify="left" if is_text else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*map(_format_cell, row))
    if table.title:
        print_line(table.title)
    width = None if sys.stdout.isatty() else 200
    rich.console.Console(markup=False, highlight=False, emoji=False, width=width).print(grid)
    if table.footer:
        print_line(table.footer)


@contextmanager
def show_progress(diagnostics: Sequence[str] = ()) -> Iterator[Callable[[str, float], None]]:
    """Yield a callback that draws a progress bar on a terminal, and otherwise prints a line per stage.

    `diagnostics` are printed at the first call, so that a rejected log gives only its error message.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    started_stages: set[str] = set()
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1)

        def update_progress(stage: str, fraction: float) -> None:
            if not started_stages:
                print_diagnostics(diagnostics)
            if stage not in started_stages and not console.is_terminal:
                print(f"{fraction:4.0%} {stage}", file=sys.stderr)
            started_stages.add(stage)
            bar.update(task, description=stage, completed=fraction)

        yield update_progress


def check_plot_path(path: Path | None, *other_paths: Path, force: bool) -> None:
    """Validate `--plot`. `other_paths` are the command's inputs and its other outputs."""
    if path is None:
        return
    if path.suffix.lower() != ".png":
        raise InputError(f"--plot writes a PNG file, so its name must end in .png, not {path}")
    check_replaceable(
        path, "a plot", lambda existing: has_signature(existing, PLOT_SIGNATURE), *other_paths, force=force
    )
    if path.resolve() in [other_path.resolve() for other_path in other_paths]:
        raise InputError(f"{path} is given twice; choose another name for the plot")


def save_plot(path: Path, model: "Model", evaluation: object, title: str) -> None:
    """Write the report's main plot as a PNG file. `evaluation` comes from the model's head."""
    from esngen.report.plot_style import encode_png
    from esngen.report.prediction_plots import plot_evaluation

    write_atomically({path: encode_png(plot_evaluation(model, evaluation, title).figure)})


def _format_cell(value: Cell) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return escape_control_characters(str(value))


def _replace_non_finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
