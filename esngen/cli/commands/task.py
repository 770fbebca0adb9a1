"""`esngen task`."""

import numpy as np

from esngen.cli.arguments import TaskArguments
from esngen.cli.output import print_diagnostics
from esngen.cli.table_files import check_table_path, write_table
from esngen.data.synthetic import SYNTHETIC_SYSTEMS
from esngen.data.table_writer import OutputTable


def run_command(arguments: TaskArguments) -> None:
    generate_samples, input_names, target_names = SYNTHETIC_SYSTEMS[arguments.name]
    names = input_names + target_names
    check_table_path(arguments.output, "task", names, force=arguments.force)
    samples = np.hstack(generate_samples(arguments.row_count, arguments.seed))
    write_table(OutputTable(names, samples), arguments.output, "task", force=arguments.force)
    if arguments.output:
        print_diagnostics(
            [f"train on it with --inputs {','.join(input_names)} --targets {','.join(target_names)}"]
        )
