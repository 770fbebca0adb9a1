"""The files that an export writes in addition to the header and its manifest: self-test and packages."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from esngen.common.errors import InputError
from esngen.common.overwrite import has_signature
from esngen.render.config import PackageFormat
from esngen.render.environment import SIGNATURE
from esngen.render.manifest import Manifest
from esngen.render.packages import PACKAGE_LAYOUTS, render_package
from esngen.render.selftest import SELFTEST_SIGNATURE, render_selftest


@dataclass(frozen=True)
class GeneratedFile:
    content: str | bytes
    signature: str  # an existing file may be replaced only if it has this near its start


def render_additional_files(
    directory: Path, manifest: Manifest, header_text: str, package_format: PackageFormat, self_test: bool
) -> dict[Path, GeneratedFile]:
    """Render the requested files, and those of an earlier export to `directory`, which would be stale."""
    if package_format not in get_args(PackageFormat):
        choices = ", ".join(get_args(PackageFormat))
        raise InputError(f"format must be one of {choices}, not {package_format!r}")
    name = manifest.config.file_stem
    selftest_path = directory / f"{manifest.config.name}_selftest.h"
    self_test = self_test or has_signature(selftest_path, SELFTEST_SIGNATURE)
    layouts = [
        layout
        for format_name, layout in PACKAGE_LAYOUTS.items()
        if format_name == package_format or has_signature(directory / name / layout.descriptor, SIGNATURE)
    ]
    if not (self_test or layouts):
        return {}
    selftest_text = render_selftest(manifest)
    headers = {f"{name}.h": header_text, selftest_path.name: selftest_text}
    contents: dict[Path, str | bytes] = {selftest_path: selftest_text} if self_test else {}
    for layout in layouts:
        package = render_package(layout, manifest, headers)
        contents |= {directory / path: content for path, content in package.items()}
    return {
        path: GeneratedFile(content, SELFTEST_SIGNATURE if path.name == selftest_path.name else SIGNATURE)
        for path, content in contents.items()
    }
