"""The keys of `Model.training`. They are stored in model files, so they must not be renamed."""

from typing import Any, NotRequired, TypedDict


class TradeOffPoint(TypedDict):
    """One candidate of the budget search."""

    units: int
    weights: int
    cycles: int
    flash: int  # bytes
    chosen: bool
    held_back_rmse: NotRequired[list[float]]  # the validation RMSE per output
    held_back_accuracy: NotRequired[float]  # a classifier's validation accuracy


class BudgetMetadata(TypedDict):
    """The resource budget that a model was trained for."""

    target: str
    precision: str
    optimize: str
    function: str  # the C function whose cycles are limited
    max_cycles: int | None
    max_flash: int | None  # bytes
    trade_off: list[TradeOffPoint]


class QuantizationErrorRecord(TypedDict):
    """The quantization error measured on the training log."""

    rms: dict[str, list[float]]  # by format name, then by output, in the data's units
    digest: str  # of `rms` and of the network that it was measured for


class TrainingMetadata(TypedDict, total=False):
    """Every key that esngen writes. A loaded file may hold any JSON, so validate a value before using it."""

    # The training options.
    units: int
    washout: int | None
    refine: str
    activation: str | None
    feedback: bool | None
    output_leak: float
    effort: str
    seed: int
    method: str | None
    epochs: int | None
    rate: float | None

    rows: int  # in the training set
    input_ranges: list[list[float]]  # [minimum, maximum] of each input; in version 1 files only
    warm_up_rows: int  # the settling time
    forgets_its_start: bool  # whether the network has fading memory
    held_back: dict[str, Any]  # by model variant: validation RMSE per output, or a classifier's accuracy
    held_back_accuracy: float  # a classifier's validation accuracy; read from older files only
    held_back_interval: list[list[float]]  # [low, high] of each output's validation RMSE, at 90 % confidence
    variant: str  # the key of `held_back` that this model is: "linear", "plain" or "refined"
    validation_method: str  # "recordings", "blocks" or "log"
    label: str | None  # a classifier's label column
    label_from_names: bool  # whether a classifier's labels came from file or directory names
    budget: BudgetMetadata
    deviation_on_the_log: QuantizationErrorRecord
    imported_from: str  # the source library and its version
