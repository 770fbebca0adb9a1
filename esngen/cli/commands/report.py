"""`esngen report`."""

from dataclasses import replace

from esngen.cli.arguments import ReportArguments
from esngen.cli.output import print_diagnostics, print_line, warn_of_clamped_rows
from esngen.common.file_io import write_atomically
from esngen.common.overwrite import check_replaceable
from esngen.model.model import load
from esngen.pipeline.clamped_rows import find_clamped_rows
from esngen.pipeline.log_loading import load_model_dataset
from esngen.pipeline.wav_pair import resolve_log_paths
from esngen.report.page import is_unedited_report, render_report


def run_command(arguments: ReportArguments) -> None:
    paths, options = resolve_log_paths(arguments.data, arguments.reader_options)
    sources = arguments.model_file, *paths
    check_replaceable(arguments.output, "a report", is_unedited_report, *sources, force=arguments.force)
    model = load(arguments.model_file)
    dataset = load_model_dataset(model, paths, options, with_ground_truth=True)
    # The page may be shared, so it names the files without their directories.
    page_diagnostics = dataset.diagnostics
    for path in paths:
        page_diagnostics = [message.replace(str(path), path.name) for message in page_diagnostics]
    page = render_report(
        model,
        replace(dataset, diagnostics=page_diagnostics),
        model_name=arguments.model_file.stem,
        log_names=[path.name for path in paths],
        skipped_row_count=arguments.skipped_row_count,
        with_resources=arguments.cost,
    )
    write_atomically({arguments.output: page})
    print_diagnostics(dataset.diagnostics)
    warn_of_clamped_rows(find_clamped_rows(model, dataset))
    print_line(f"Wrote {arguments.output}.")
