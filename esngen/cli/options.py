"""Arguments, options and option groups that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from esngen.online.config import LearningRule
from esngen.pipeline.reader_options import ReaderOptions

ModelFile = Annotated[Path, Argument(metavar="MODEL.json", help="A model from 'esngen train'.")]
HeaderFile = Annotated[Path, Argument(metavar="DIR/NAME.h", help="A header from 'esngen export'.")]
LogFile = Annotated[Path, Argument(metavar="DATA", help="A log.")]
EvaluationLogs = Annotated[
    list[Path] | None, Argument(metavar="DATA...", help="Logs with the targets or labels, or IN.wav OUT.wav.")
]

JsonFlag = Annotated[bool, Option("--json", help="Print the results as JSON.")]
ForceFlag = Annotated[
    bool, Option("--force", help="Replace existing files that are not an earlier output of this kind.")
]
PlotFile = Annotated[Path | None, Option(metavar="FILE.png", help="Also plot the predictions to this file.")]
SerialPort = Annotated[str | None, Option("--port", metavar="PORT", help="The board's serial port.")]
OnlineRule = Annotated[LearningRule | None, Option(help="Adapt the readout online, by this learning rule.")]
OnlineRate = Annotated[
    float | None, Option(help="A constant learning rate, in place of the dual-rate schedule.")
]
SkippedRowCount = Annotated[
    int, Option("--skip", min=0, metavar="ROWS", help="Rows excluded at the start of each recording.")
]


# Each group exposes more fields of `ReaderOptions` on the command line. The others keep their defaults.


@dataclass(frozen=True, kw_only=True)
class SegmentationOptions(ReaderOptions):
    sequence: Annotated[
        str | None, Option(metavar="COL", help="The column that identifies each row's recording.")
    ] = None
    missing: Annotated[float | None, Option(help="A number that marks a missing value, such as -200.")] = None
    time: Annotated[
        str | None, Option(metavar="COL", help="The time column, whose gaps separate recordings; or 'none'.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ResamplingOptions(SegmentationOptions):
    resample: Annotated[
        str | None, Option(metavar="RATE", help="Resample by the time column first: 100Hz, 10ms or auto.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrainingLogOptions(ResamplingOptions):
    inputs: Annotated[str | None, Option(metavar="COLS", help="The input columns, or IN.wav.")] = None
    targets: Annotated[str | None, Option(metavar="COLS", help="The columns to predict, or OUT.wav.")] = None
    label: Annotated[str | None, Option(metavar="COL", help="Train a classifier on these labels.")] = None


@dataclass(frozen=True, kw_only=True)
class PredictionLogOptions(ResamplingOptions):
    inputs: Annotated[
        str | None, Option(metavar="COLS", help="Input columns, if not named as in training.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class EvaluationLogOptions(PredictionLogOptions):
    targets: Annotated[
        str | None, Option(metavar="COLS", help="Target columns, if not named as in training.")
    ] = None
    label: Annotated[
        str | None, Option(metavar="COL", help="The label column, if not named as in training.")
    ] = None
