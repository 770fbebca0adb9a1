"""Options for reading logs. `esngen --help` imports this module, so it has no slow imports."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """Which columns of a log to read, and how. None selects the default.

    A column is given by name or by position from 1, and several are separated by commas.

    Attributes:
        inputs: The input columns.
        targets: The target columns.
        label: The column of class labels.
        sequence: The column that identifies each row's recording.
        missing: The sentinel value that marks a missing sample.
        time: The time column, whose gaps separate recordings; or "none".
        resample: The rate or period to resample to, such as "100Hz" or "10ms"; or "auto".
        is_wav_pair: Whether the logs are two WAV files, which hold the inputs and the targets.
    """

    inputs: str | None = None
    targets: str | None = None
    label: str | None = None
    sequence: str | None = None
    missing: float | None = None
    time: str | None = None
    resample: str | None = None
    is_wav_pair: bool = False
