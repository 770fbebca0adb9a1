"""The export pipeline: quantize, render, and write the header with its manifest and packages."""

from dataclasses import dataclass
from pathlib import Path

from esngen.backends.dispatch import get_candidate_formats
from esngen.backends.registry import TARGETS
from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.common.file_io import PathLike, write_atomically
from esngen.common.overwrite import add_checksum, has_content
from esngen.model.model import Model
from esngen.online.config import LearningRule
from esngen.online.parameters import check_learning_is_stable
from esngen.quantize.format_selection import (
    QuantizationResult,
    check_single_precision,
    choose_plan,
    try_faster_format,
)
from esngen.render import overwrite
from esngen.render.artifacts import render_additional_files
from esngen.render.config import ExportConfig, OptimizationGoal, PackageFormat, Precision, to_identifier
from esngen.render.header import build_parameters_for_export, compute_code_digest, render_header
from esngen.render.manifest import Manifest, get_manifest_path


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote."""

    header: Path
    config: ExportConfig
    format_description: str  # describes the number format: "32-bit float"
    rms_error: FloatArray | None  # (L,) RMS error against the model, in the data's units; None if chaotic
    additional_files: list[Path]  # the self-test and package files
    backup_files: list[
        Path
    ]  # copies of replaced files that could not be shown to be an unedited earlier export


def export(
    model: Model,
    folder: PathLike,
    name: str = "model",
    target: str = "generic",
    precision: Precision | None = None,
    online: LearningRule | None = None,
    rate: float | None = None,
    optimize: OptimizationGoal = "speed",
    *,
    format: PackageFormat = "header",
    self_test: bool = False,
    force: bool = False,
) -> Path:
    """Write the C header NAME.h and its manifest NAME.esngen.json, and return the header's path.

    Args:
        model: The model to export.
        folder: The output directory, which is created if necessary.
        name: The prefix of every C symbol, converted to an identifier.
        target: The core to generate a kernel for: "generic", "cortex-m0", "cortex-m4", "rv32" or "avr".
        precision: "fixed" or "float". The default is the target's, or "float" with `online="rls"`.
        online: "bpdc" or "rls" adds online learning.
        rate: A constant learning rate, instead of the rule's default schedule.
        optimize: "speed" minimizes cycles per step, and "size" minimizes flash.
        format: "arduino" or "cmake" also writes a package.
        self_test: Whether to also write NAME_selftest.h.
        force: Whether to replace files that are not an unedited export of this model.

    Raises:
        InputError: An option is invalid, or an output file is the user's, was edited or is another model's.
        ExportError: The header's error against the model would exceed the limit in this precision.
    """
    if not isinstance(model, Model):
        raise InputError(
            f"export takes a Model, not a {type(model).__name__}; esngen.load reads a model file"
        )
    config = build_export_config(name, target, precision, online, rate, optimize)
    return write_export(model, Path(folder), config, format, self_test, source_name=name, force=force).header


def build_export_config(
    name: str,
    target: str,
    precision: Precision | None,
    online: LearningRule | None = None,
    rate: float | None = None,
    optimize: OptimizationGoal = "speed",
) -> ExportConfig:
    """Validate the options of `export`, converting `name` to an identifier and defaulting `precision`."""
    if not precision:  # ExportConfig rejects an unknown target
        precision = TARGETS[target].default_precision if target in TARGETS and online != "rls" else "float"
    return ExportConfig(to_identifier(name), target, precision, online, rate, optimize)


def write_export(
    model: Model,
    output_directory: Path,
    config: ExportConfig,
    package_format: PackageFormat = "header",
    self_test: bool = False,
    *,
    source_name: str | None = None,
    model_file: Path | None = None,
    force: bool = False,
) -> ExportResult:
    """Export as `export` does. No file is written unless all of them may be.

    `source_name`, the name before its conversion to an identifier, and `model_file` distinguish a retrained
    model from another one whose header has the same name.
    """
    if config.online:
        check_learning_is_stable(model, config.rate)
    header_path, sources = output_directory / f"{config.file_stem}.h", [model_file] if model_file else []
    previous_manifest = overwrite.check_header_replaceable(header_path, *sources, force=force)
    source = overwrite.describe_source(source_name or config.name, model_file, output_directory)
    if not force:
        overwrite.check_name_collision(header_path, previous_manifest, model, source)
    quantization = _quantize_for_target(model, config) if config.precision == "fixed" else None
    rms_error = quantization.rms_error if quantization else check_single_precision(model)
    format_name, plan = (quantization.format_name, quantization.plan) if quantization else (None, None)
    header_text = add_checksum(render_header(model, config, plan))
    manifest = Manifest(model, config, format_name, plan, compute_code_digest(header_text), source=source)
    additional_files = render_additional_files(
        output_directory, manifest, header_text, package_format, self_test
    )
    for path, file in additional_files.items():
        overwrite.check_generated_file(path, file.signature, *sources, force=force)
        if previous_manifest and not force and path.name == header_path.name:
            overwrite.check_legacy_header(path, previous_manifest)
    contents = {header_path: header_text} | {path: file.content for path, file in additional_files.items()}

    unverified_paths = [] if force else [path for path in contents if overwrite.lacks_checksum(path)]
    is_orphan = not (force or previous_manifest) and has_content(header_path)  # its model is unknown
    if is_orphan and header_path.read_bytes() != header_text.encode():
        unverified_paths.append(header_path)
    # An earlier release exported time.json as time.h, which would keep shadowing the system's header.
    shadowing_header = output_directory / f"{config.name}.h"
    is_shadowing = shadowing_header != header_path and overwrite.is_generated_header(shadowing_header)
    backups = {
        overwrite.find_backup_path(path): path.read_bytes()
        for path in unverified_paths + [shadowing_header] * is_shadowing
    }
    write_atomically({**backups, **contents, get_manifest_path(header_path): manifest.to_json()})
    if is_shadowing:
        shadowing_header.unlink()
    format_description = str(plan.number_format) if plan else "32-bit float"
    return ExportResult(
        header_path, config, format_description, rms_error, list(additional_files), list(backups)
    )


def _quantize_for_target(model: Model, config: ExportConfig) -> QuantizationResult:
    """Select a standard format, then the target's faster formats where they add negligible error."""
    online_parameters = build_parameters_for_export(model, config)
    result = choose_plan(model, online_parameters, optimize_for_size=config.optimize == "size")
    for format_name, is_faster in get_candidate_formats(TARGETS[config.target], model):
        result = try_faster_format(model, result, format_name, is_faster)
    return result
