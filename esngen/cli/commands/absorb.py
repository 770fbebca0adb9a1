"""`esngen absorb`."""

from esngen.cli.arguments import AbsorbArguments
from esngen.cli.output import print_line
from esngen.common.errors import InputError
from esngen.common.overwrite import check_model_replaceable
from esngen.model.model import load
from esngen.online.blob import DELTA_BITS, apply_weight_deltas, decode_blob, get_blob_size


def run_command(arguments: AbsorbArguments) -> None:
    check_model_replaceable(
        arguments.output, arguments.model_file, arguments.blob_file, force=arguments.force
    )
    model = load(arguments.model_file)
    try:
        with arguments.blob_file.open("rb") as file:
            weight_deltas = decode_blob(model, file.read(get_blob_size(model)))
    except OSError as error:
        raise InputError(f"cannot read {arguments.blob_file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{arguments.blob_file}: {error}") from None
    apply_weight_deltas(model, weight_deltas / 2**DELTA_BITS).save(arguments.output, force=arguments.force)
    print_line(f"Wrote {arguments.output}.")
