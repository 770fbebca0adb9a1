"""Maximum model and file sizes. The command line imports this module, so it has no heavy imports."""

from typing import NamedTuple

from esngen.common.errors import InputError

MAX_INPUT_COUNT, MAX_UNIT_COUNT, MAX_OUTPUT_COUNT = 1000, 1000, 100
MAX_CHANNEL_NAME_LENGTH = 1000  # characters; also applies to class names
MAX_ABS_VALUE = 1e30  # leaves headroom below float32's maximum for the header's intermediate values
MAX_HEADER_BYTES = 100_000_000


class JsonLimits(NamedTuple):
    max_bytes: int
    max_value_count: int


# Enough for the largest dense model at full precision. A manifest holds each weight again, as an integer.
MODEL_FILE_LIMITS = JsonLimits(100_000_000, 2_500_000)
MANIFEST_FILE_LIMITS = JsonLimits(150_000_000, 5_000_000)


def check_model_size(*, inputs: int = 1, units: int = 1, outputs: int = 1) -> None:
    """Raise InputError unless each count is between 1 and its maximum."""
    for name, count, max_count in (
        ("inputs", inputs, MAX_INPUT_COUNT),
        ("units", units, MAX_UNIT_COUNT),
        ("outputs", outputs, MAX_OUTPUT_COUNT),
    ):
        if not 1 <= count <= max_count:
            raise InputError(f"a model has from 1 to {max_count:,} {name}, not {count:,}")
