"""Packages a header for Arduino and PlatformIO, or for CMake, ESP-IDF and Zephyr."""

import io
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from esngen.common.errors import InputError
from esngen.common.overwrite import add_checksum
from esngen.render.environment import render_template
from esngen.render.manifest import Manifest

_MAX_NAME_LENGTH = 63  # from the Arduino library specification


@dataclass(frozen=True)
class PackageLayout:
    """A package's files, as {path in the package: template in templates/packages}."""

    descriptor: str  # the file that identifies a directory as a package of this format
    templates: Mapping[str, str]
    online_templates: Mapping[str, str] = field(default_factory=dict)  # added with --online
    has_archive: bool = False


PACKAGE_LAYOUTS = {
    "arduino": PackageLayout(
        descriptor="library.properties",
        templates={
            "library.properties": "library.properties",
            "library.json": "library.json",
            "examples/Inference/Inference.ino": "inference.ino",
            "examples/SelfTest/SelfTest.ino": "selftest.ino",
        },
        online_templates={"examples/Learning/Learning.ino": "learning.ino"},
        has_archive=True,
    ),
    "cmake": PackageLayout(
        descriptor="CMakeLists.txt",
        templates={
            "CMakeLists.txt": "CMakeLists.txt",
            "zephyr/module.yml": "zephyr_module.yml",
            "zephyr/CMakeLists.txt": "zephyr_CMakeLists.txt",
        },
    ),
}


def render_package(
    layout: PackageLayout, manifest: Manifest, headers: Mapping[str, str]
) -> dict[PurePosixPath, str | bytes]:
    """Render the directory NAME, with `headers` ({file name: text}) in NAME/src, and NAME.zip if any."""
    model, config = manifest.model, manifest.config
    _check_package_name(config.file_stem)
    min_output_range = min(channel.high - channel.low for channel in model.outputs)
    context = {
        "prefix": config.name,
        "file_stem": config.file_stem,
        "macro_prefix": config.name.upper(),
        "unit_count": model.units,
        "precision": config.precision,
        "build_id": manifest.code_digest[:8],
        "decimal_count": min(9, max(0, 5 - math.floor(math.log10(min_output_range)))),
    }
    templates = {**layout.templates, **(layout.online_templates if config.online else {})}
    texts = {
        path: add_checksum(render_template(f"packages/{name}.jinja", **context))
        for path, name in templates.items()
    }
    texts |= {f"src/{name}": text for name, text in headers.items()}
    files = {PurePosixPath(config.file_stem, path): text for path, text in texts.items()}
    archive = {PurePosixPath(f"{config.file_stem}.zip"): _build_zip(files)} if layout.has_archive else {}
    return {**files, **archive}


def _check_package_name(name: str) -> None:
    if len(name) > _MAX_NAME_LENGTH:
        raise InputError(f"a package's name has at most {_MAX_NAME_LENGTH} characters; give a shorter --name")


def _build_zip(files: Mapping[PurePosixPath, str]) -> bytes:
    """No timestamps, so that it is reproducible. No compression, so that `has_signature` recognizes it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            entry = zipfile.ZipInfo(str(path))
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # Unix regular file, rw-r--r--
            archive.writestr(entry, text)
    return buffer.getvalue()
