"""Locates the C sources and linker scripts that are installed with the package."""

from importlib.resources import files
from typing import Literal


def get_resource_path(package: Literal["firmware", "host_sim"], name: str = "") -> str:
    """Return the path of the file `name` in `package`, or of the package's directory if `name` is empty."""
    return str(files(f"esngen.{package}") / name)
