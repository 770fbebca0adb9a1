"""`esngen inspect`."""

from esngen.cli.arguments import InspectArguments
from esngen.cli.output import print_diagnostics, print_json, print_table
from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.data.column_roles import find_non_numeric_text, get_column_kind, summarize_column
from esngen.data.segmentation import SegmentedLog
from esngen.pipeline.table import Cell, Table
from esngen.readers.dispatch import read_log


def run_command(arguments: InspectArguments) -> None:
    options = arguments.reader_options
    log = read_log(arguments.data, options.missing, [options.sequence])
    diagnostics: list[str] = []
    try:
        segmented_log = SegmentedLog(log, diagnostics, options.sequence, options.time)
        sampling, recording_count = segmented_log.sampling, len(segmented_log.start_indices) + 1
    except InputError as error:
        if options.sequence or options.time:
            raise
        diagnostics.append(str(error))
        sampling, recording_count = None, 1
    print_diagnostics([*diagnostics, *log.parse_errors, *find_non_numeric_text(log)])
    if arguments.as_json:
        print_json(
            {
                "rows": log.row_count,
                "columns": [{"name": column.name, **summarize_column(column)} for column in log.columns],
                "recordings": recording_count,
                "time_step": sampling.period if sampling else None,
                "rate_hz": sampling.sample_rate if sampling else None,
            }
        )
        return
    clock_positions = [column.position for column in sampling.timestamps.field_columns] if sampling else []
    rows: list[list[Cell]] = [
        [
            column.position,
            column.name,
            "time" if column.position in clock_positions else get_column_kind(column),
            *summarize_column(column).values(),
        ]
        for column in log.columns
    ]
    title = f"{arguments.data.name}: {format_count(log.row_count, 'row')}"
    if recording_count > 1:
        title += f" in {recording_count} recordings"
    footer = f"Time: {sampling.describe_rate()}." if sampling else ""
    print_table(Table(["position", "name", "kind", "first", "min", "max", "missing"], rows, title, footer))
