"""Each command's arguments, as a dataclass whose docstring is its help text.

An `Annotated` field is a Typer parameter, and a dataclass field is a group of them. The declarations are
separate from the commands so that `--help` imports neither NumPy nor numba.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from esngen.backends.registry import TARGETS
from esngen.cli.options import (
    EvaluationLogOptions,
    EvaluationLogs,
    ForceFlag,
    HeaderFile,
    JsonFlag,
    LogFile,
    ModelFile,
    OnlineRate,
    OnlineRule,
    PlotFile,
    PredictionLogOptions,
    SegmentationOptions,
    SerialPort,
    SkippedRowCount,
    TrainingLogOptions,
)
from esngen.deploy.boards import BOARDS
from esngen.model.activations import Activation
from esngen.render.config import OptimizationGoal, PackageFormat, Precision
from esngen.train.config import Effort, Method, OptimizerName

TaskName = Literal["narma", "narma10", "roessler", "second-order", "mackey-glass", "tenth-order"]

_OUTPUT_FLAGS = ("-o", "--output")


@dataclass(frozen=True, kw_only=True)
class DemoArguments:
    """Train, export and verify a network for the NARMA system of Erhan's thesis."""

    output: Annotated[
        Path | None, Option(*_OUTPUT_FLAGS, metavar="DIR", help="Keep the files in this directory.")
    ] = None
    force: ForceFlag = False
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class InspectArguments:
    """Show how a log is read: its rows, its columns, its sample rate, and what was skipped."""

    data: LogFile
    reader_options: SegmentationOptions
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class TrainArguments:
    """Train a model on one or more logs."""

    data: Annotated[
        list[Path] | None, Argument(metavar="DATA...", help="Logs, each a recording; or IN.wav OUT.wav.")
    ] = None
    output: Annotated[Path, Option(*_OUTPUT_FLAGS, metavar="MODEL.json", help="The model to write.")]
    reader_options: TrainingLogOptions
    validation: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="A log that grades the model and selects nothing. May be repeated."),
    ] = None
    forecast: Annotated[int | None, Option(metavar="H", help="Predict the targets H rows ahead.")] = None
    observer: Annotated[
        bool, Option("--observer", help="Add correct_state, which corrects the state by a measurement.")
    ] = False
    label_from_names: Annotated[
        bool, Option("--label-from-names", help="Classify by file name: wave_03.csv is 'wave'.")
    ] = False
    input_ranges: Annotated[
        list[str] | None,
        Option(
            "--input-range", metavar="NAME=LOW:HIGH", help="A sensor's true range. Repeat for each input."
        ),
    ] = None
    units: Annotated[
        str | None,
        Option(
            metavar="N|auto",
            help="The unit count: by default 10, or what a budget allows. 'auto' tries up to 40.",
        ),
    ] = None
    washout: Annotated[
        int | None, Option(metavar="ROWS", help="Rows excluded from the loss at the start of each recording.")
    ] = None
    refine: Annotated[OptimizerName, Option(help="The optimizer; 'none' keeps the ESN baseline.")] = "lm"
    activation: Annotated[Activation | None, Option(help="The units' activation function.")] = None
    feedback: Annotated[bool | None, Option(help="Feed the outputs back to the units.")] = None
    output_leak: Annotated[float, Option(help="Below 1, smooths the outputs; BPDC's Δt.")] = 1.0
    effort: Annotated[Effort, Option(help="Trades training time for accuracy.")] = "normal"
    seed: Annotated[int, Option(help="The random seed. Equal seeds give equal models.")] = 0
    jobs: Annotated[int | None, Option(help="The number of CPU cores to use.")] = None
    method: Annotated[Method | None, Option(help="Train by one of Erhan's or Steil's methods instead.")] = (
        None
    )
    epochs: Annotated[int | None, Option(help="The epoch count of --method; by default the paper's.")] = None
    rate: Annotated[float | None, Option(help="The learning rate of --method; by default the paper's.")] = (
        None
    )
    start: Annotated[Path | None, Option(metavar="MODEL.json", help="Fine-tune this model.")] = None
    target: Annotated[str | None, Option(metavar="CORE", help="The core that the budget applies to.")] = None
    max_cycles: Annotated[int | None, Option(metavar="N", help="The budget of cycles per step.")] = None
    max_flash: Annotated[int | None, Option(metavar="BYTES", help="The budget of flash.")] = None
    precision: Annotated[Precision | None, Option(help="The precision that the budget applies to.")] = None
    optimize: Annotated[
        OptimizationGoal | None, Option(help="The optimization goal that the budget applies to.")
    ] = None
    plot: PlotFile = None
    force: Annotated[
        bool,
        Option(
            "--force", help="Write a model that is no better than the mean, and replace any existing file."
        ),
    ] = False
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class PredictArguments:
    """Run a model on a log, and write one row of outputs for each of its rows."""

    model_file: ModelFile
    data: LogFile
    output: Annotated[
        Path | None,
        Option(
            *_OUTPUT_FLAGS, metavar="OUT.csv", help="Write here; .wav, .npy, .parquet and .json also work."
        ),
    ] = None
    allow_saturation: Annotated[
        bool,
        Option(
            "--allow-saturation", help="Where an input is clamped, write the outputs that a chip computes."
        ),
    ] = False
    reader_options: PredictionLogOptions
    force: ForceFlag = False


@dataclass(frozen=True, kw_only=True)
class ScoreArguments:
    """Print a model's metrics for a free-run simulation on a log."""

    model_file: ModelFile
    data: EvaluationLogs = None
    compare: Annotated[Path | None, Option(metavar="OTHER.json", help="Also score this model.")] = None
    max_rmse: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Exit with 1 if this output's RMSE is higher. May be repeated."),
    ] = None
    skipped_row_count: SkippedRowCount = 0
    reader_options: EvaluationLogOptions
    online: OnlineRule = None
    rate: OnlineRate = None
    measurement_interval: Annotated[
        int | None, Option(metavar="ROWS", help="Give an observer the targets once in this many rows.")
    ] = None
    learn_on: Annotated[
        str | None,
        Option(metavar="N/M", help="Learn from the first N rows of every M, and score the others."),
    ] = None
    plot: PlotFile = None
    force: ForceFlag = False
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class ReportArguments:
    """Write one HTML page that evaluates a model on a log."""

    model_file: ModelFile
    data: EvaluationLogs = None
    output: Annotated[Path, Option(*_OUTPUT_FLAGS, metavar="REPORT.html", help="The page to write.")]
    skipped_row_count: SkippedRowCount = 0
    reader_options: EvaluationLogOptions
    cost: Annotated[bool, Option(help="Build for each core, and measure the cost of a step.")] = True
    force: ForceFlag = False


@dataclass(frozen=True, kw_only=True)
class ExportArguments:
    """Write a model as one self-contained C header."""

    model_file: ModelFile
    output: Annotated[Path, Option(*_OUTPUT_FLAGS, metavar="DIR", help="The output directory.")]
    target: Annotated[str, Option(metavar="|".join(TARGETS), help="The core to optimize for.")] = "generic"
    precision: Annotated[
        Precision | None, Option(help="By default float for generic and cortex-m4, and otherwise fixed.")
    ] = None
    online: OnlineRule = None
    rate: OnlineRate = None
    optimize: Annotated[OptimizationGoal, Option(help="Unrolled kernels, or loops and a small table.")] = (
        "speed"
    )
    name: Annotated[str | None, Option(help="The C prefix; by default the model file's name.")] = None
    format: Annotated[PackageFormat, Option(help="Also wrap the header as a package.")] = "header"
    self_test: Annotated[bool, Option("--self-test", help="Also write NAME_selftest.h.")] = False
    force: ForceFlag = False
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class VerifyArguments:
    """Compile a header as it is on disk, or run it on a flashed board, and compare it with Python."""

    header: HeaderFile
    data: Annotated[Path | None, Option("--data", metavar="DATA", help="A log to run as well.")] = None
    on: Annotated[Literal["host", "emulator"], Option(help="Where to run the C.")] = "host"
    port: SerialPort = None
    reader_options: PredictionLogOptions
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class CostArguments:
    """Measure a header's flash, RAM, stack and cycles on an emulator of its core."""

    header: HeaderFile
    clock: Annotated[
        float | None,
        Option(metavar="MHZ", help="The clock frequency; by default a typical one for the core."),
    ] = None
    optimization_level: Annotated[
        Literal["0", "1", "2", "3", "s"] | None,
        Option("-O", help="The compiler's optimization level; by default 2, or s if exported for size."),
    ] = None
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class FlashArguments:
    """Link a header into test firmware, flash it, and compare the board with Python."""

    header: HeaderFile
    board: Annotated[str, Option(metavar="|".join(BOARDS), help="See 'esngen boards'.")]
    port: SerialPort = None
    emulate: Annotated[bool, Option("--emulate", help="Use an emulated board.")] = False
    build_only: Annotated[
        bool, Option("--build-only", help="Only write the ELF file and the HEX or UF2 file.")
    ] = False
    output: Annotated[
        Path | None,
        Option(*_OUTPUT_FLAGS, metavar="DIR", help="The output directory; by default the header's."),
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the commands.")] = False
    probe: Annotated[str | None, Option(metavar="SERIAL", help="The debug probe, if there are several.")] = (
        None
    )
    drive: Annotated[Path | None, Option(metavar="DIR", help="The mount point of a Pico's drive.")] = None
    upload_baud: Annotated[
        int | None, Option(min=1, help="The boot loader's baud rate: 115200, or 57600 on an old Nano.")
    ] = None
    eeprom: Annotated[
        bool, Option("--eeprom", help="Also keep learned weights over a reset. Overwrites the EEPROM.")
    ] = False
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for flashing.")] = 120
    force: ForceFlag = False
    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class BoardsArguments:
    """List the boards, with the tools that are installed for each and those that are missing."""

    as_json: JsonFlag = False


@dataclass(frozen=True, kw_only=True)
class AbsorbArguments:
    """Make a new model file from a model and the weights that a chip has learned."""

    model_file: ModelFile
    blob_file: Annotated[
        Path, Argument(metavar="BLOB", help="The bytes that the header's save function wrote.")
    ]
    output: Annotated[Path, Option(*_OUTPUT_FLAGS, metavar="NEW.json", help="The model to write.")]
    force: ForceFlag = False


@dataclass(frozen=True, kw_only=True)
class TaskArguments:
    """Write one of the papers' benchmark systems as a log."""

    name: Annotated[TaskName, Argument(help="The system; 'narma' is the one in Erhan's thesis.")]
    output: Annotated[
        Path | None, Option(*_OUTPUT_FLAGS, metavar="FILE.csv", help="Write here, not to standard output.")
    ] = None
    row_count: Annotated[int, Option("--rows", min=1, max=10_000_000, help="The number of rows.")] = 2000
    seed: Annotated[int, Option(min=0, help="The random seed. Equal seeds give equal rows.")] = 0
    force: ForceFlag = False


@dataclass(frozen=True, kw_only=True)
class ReproduceArguments:
    """Run a paper's experiments, and compare the results with the published ones."""

    paper: Annotated[Literal["erhan", "steil"], Argument(help="Erhan's thesis or Steil's paper.")]
    runs: Annotated[
        int | None, Option(min=1, max=1000, help="Runs for each table entry; by default the paper's number.")
    ] = None
    default_runs: Annotated[
        int | None,
        Option(min=0, max=1000, help="Runs of esngen's default trainer, which take most of the time."),
    ] = None
    seed: Annotated[int, Option(min=0, help="The random seed of the data and the networks.")] = 0
    plot: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the paper's plots.")] = None
    force: ForceFlag = False
    as_json: JsonFlag = False


# By the name of the command and of its module in `esngen.cli.commands`, in the order of `--help`.
COMMANDS: dict[str, type] = {
    "demo": DemoArguments,
    "inspect": InspectArguments,
    "train": TrainArguments,
    "predict": PredictArguments,
    "score": ScoreArguments,
    "report": ReportArguments,
    "export": ExportArguments,
    "verify": VerifyArguments,
    "cost": CostArguments,
    "flash": FlashArguments,
    "boards": BoardsArguments,
    "absorb": AbsorbArguments,
    "task": TaskArguments,
    "reproduce": ReproduceArguments,
}
