"""`esngen export`."""

from esngen.cli.arguments import ExportArguments
from esngen.cli.output import print_diagnostics, print_json, print_line
from esngen.cli.serializers import serialize_export
from esngen.common.text import format_truncated_list
from esngen.model.model import load
from esngen.pipeline.export import ExportResult, build_export_config, write_export


def run_command(arguments: ExportArguments) -> None:
    name = arguments.model_file.stem if arguments.name is None else arguments.name
    config = build_export_config(
        name, arguments.target, arguments.precision, arguments.online, arguments.rate, arguments.optimize
    )
    model = load(arguments.model_file)
    result = write_export(
        model,
        arguments.output,
        config,
        arguments.format,
        arguments.self_test,
        source_name=name,
        model_file=arguments.model_file,
        force=arguments.force,
    )
    if config.file_stem != config.name:
        print_diagnostics([f"{config.name}.h would shadow a system header, so include {result.header.name}"])
    if result.backup_files:
        paths = format_truncated_list(list(map(str, result.backup_files)))
        print_diagnostics([f"earlier files that may have edits or be another model's were kept as {paths}"])
    if result.rms_error is None:
        print_diagnostics(["this network is chaotic, so the header's outputs soon diverge from Python's"])
    if arguments.as_json:
        print_json(serialize_export(result))
    else:
        print_export(result)


def print_export(result: ExportResult) -> None:
    print_line(f"Wrote {result.header} for {result.config.target}: {result.format_description}.")
    directory = result.header.parent
    top_level_paths = [
        str(directory / path.relative_to(directory).parts[0]) for path in result.additional_files
    ]
    if top_level_paths:
        print_line(f"Also wrote {', '.join(dict.fromkeys(top_level_paths))}.")
    if result.rms_error is not None:
        rms_errors = ", ".join(f"{rms_error:.2g}" for rms_error in result.rms_error)
        print(f"On nominal-amplitude inputs, its RMS error against the model is {rms_errors}.")
