"""Reader for WAV files."""

import io
import warnings
from dataclasses import replace
from pathlib import Path

from esngen.readers.table import Log
from esngen.readers.typed_columns import create_log_from_arrays


def read_wav(path: Path, data: bytes) -> Log:
    """Read one column of unscaled samples per channel, and the sample rate."""
    from scipy.io import wavfile

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        sample_rate, samples = wavfile.read(io.BytesIO(data))
    diagnostics = [f"the samples are used as {samples.dtype.name}, without scaling"]
    if any("EOF" in str(warning.message) for warning in caught_warnings or []):
        diagnostics.append("the file is shorter than its header specifies")
    return replace(create_log_from_arrays(path, {"": samples}, diagnostics), sample_rate=sample_rate or None)
