"""Each task's main plot, and the closed-loop plot."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.text import format_count
from esngen.model.model import Model, Task
from esngen.pipeline.metrics import ClassificationEvaluation, RegressionEvaluation
from esngen.report.plot_style import (
    ERROR_COLOR,
    FIGURE_WIDTH_INCHES,
    MAX_BUCKET_COUNT,
    MODEL_COLOR,
    TARGET_COLOR,
    add_legend_above,
    compute_bucket_starts,
    format_label,
    plot_signal,
    set_integer_x_axis,
    use_plot_style,
)

_MAX_PLOTTED_OUTPUT_COUNT = 6
_DETAIL_ROW_COUNT = 150
_MAX_LABELED_CLASS_COUNT = 20
_MAX_ANNOTATED_CLASS_COUNT = 12
_MAX_CLOSED_LOOP_STEP_COUNT = 400


class MainPlot(NamedTuple):
    figure: Figure
    alt_text: str
    caption: str = ""


@use_plot_style()
def plot_evaluation(model: Model, evaluation: Any, title: str = "") -> MainPlot:
    """Draw the main plot of the model's task. `evaluation` comes from the model's head."""
    plot = MAIN_PLOTS[model.task](model, evaluation)
    if title:
        plot.figure.suptitle(title)
    return plot


def _plot_regression(model: Model, evaluation: RegressionEvaluation, title_suffix: str = "") -> MainPlot:
    """Recordings are concatenated. Of many outputs, those with the highest NRMSE are drawn."""
    metrics = evaluation.per_output
    ranking = np.argsort([-output_metrics.nrmse for output_metrics in metrics], kind="stable")
    indices = sorted([index for index in ranking if metrics[index].sample_count][:_MAX_PLOTTED_OUTPUT_COUNT])
    is_skipped = np.concatenate(
        [np.arange(len(recording)) < evaluation.skipped_row_count for recording in evaluation.targets]
    )
    predictions, targets = (
        np.where(is_skipped[:, None], np.nan, np.vstack(recordings)[:, indices])
        for recordings in (evaluation.predictions, evaluation.targets)
    )
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 3.4 * len(indices)))
    panels = figure.subfigures(len(indices), squeeze=False).flat
    for panel, index, prediction, target in zip(panels, indices, predictions.T, targets.T, strict=True):
        title = f"{format_label(model.output_names[index])}{title_suffix}: RMSE {metrics[index].rmse:.3g}"
        _draw_output(panel, prediction, target, title)
    caption = ""
    if len(metrics) > _MAX_PLOTTED_OUTPUT_COUNT:
        caption = f"The plots show the {_MAX_PLOTTED_OUTPUT_COUNT} outputs with the highest NRMSE."
    return MainPlot(figure, "Predictions over targets, and residuals", caption)


def _plot_forecast(model: Model, evaluation: RegressionEvaluation) -> MainPlot:
    return _plot_regression(model, evaluation, f", {format_count(model.horizon, 'row')} ahead")


def _draw_output(panel: SubFigure, prediction: FloatArray, target: FloatArray, title: str) -> None:
    (overview_axes, detail_axes), (residual_axes, histogram_axes) = panel.subplots(
        2, 2, width_ratios=[5, 2], height_ratios=[2, 1]
    )
    residuals = prediction - target
    finite_indices = np.flatnonzero(np.isfinite(residuals))
    detail_start = max(0, int(finite_indices[len(finite_indices) // 2]) - _DETAIL_ROW_COUNT // 2)
    detail_rows = slice(detail_start, detail_start + _DETAIL_ROW_COUNT)
    for axes, rows in ((overview_axes, slice(0, None)), (detail_axes, detail_rows)):
        plot_signal(axes, target[rows], rows.start + 1, color=TARGET_COLOR, linewidth=2, label="target")
        plot_signal(axes, prediction[rows], rows.start + 1, color=MODEL_COLOR, label="prediction")
        set_integer_x_axis(axes, "")
    overview_axes.set_title(title, fontweight="bold")
    add_legend_above(overview_axes)
    detail_axes.set_title("detail of the middle")
    plot_signal(residual_axes, residuals, color=ERROR_COLOR, linewidth=0.6)
    residual_axes.sharex(overview_axes)
    residual_axes.set_ylabel("residual")
    set_integer_x_axis(residual_axes, "row")
    max_error = float(np.abs(residuals[finite_indices]).max()) or 1.0
    histogram = np.histogram(residuals[finite_indices], 51, (-max_error, max_error))
    histogram_axes.stairs(*histogram, fill=True, color=ERROR_COLOR)
    histogram_axes.set(xlabel="residual", ylabel="rows")


def _plot_classification(model: Model, evaluation: ClassificationEvaluation) -> MainPlot:
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 4))
    axes = figure.subplot_mosaic(
        [["classes", "confusion"], ["errors", "confusion"]], width_ratios=[3, 2], height_ratios=[3, 1]
    )
    class_axes, error_axes = axes["classes"], axes["errors"]
    sample_count, names = len(evaluation.true), [format_label(name) for name in model.output_names]
    indices = compute_bucket_starts(sample_count, MAX_BUCKET_COUNT // 2)
    class_axes.plot(
        indices + 1, evaluation.true[indices], "s", color=TARGET_COLOR, markersize=6, label="true"
    )
    class_axes.plot(
        indices + 1, evaluation.predicted[indices], ".", color=MODEL_COLOR, markersize=3, label="predicted"
    )
    class_axes.set_title(f"accuracy {evaluation.accuracy:.1%}", fontweight="bold")
    class_axes.set(ylim=(len(names) - 0.5, -0.5), xlim=(0.5 - sample_count / 100, 0.5 + 1.01 * sample_count))
    if len(names) <= _MAX_LABELED_CLASS_COUNT:
        class_axes.set_yticks(range(len(names)), names)
    add_legend_above(class_axes)

    edges = np.append(compute_bucket_starts(sample_count, 100), sample_count)
    error_rates = np.add.reduceat(1.0 * (evaluation.true != evaluation.predicted), edges[:-1]) / np.diff(
        edges
    )
    error_axes.stairs(error_rates, edges + 0.5, fill=True, color=ERROR_COLOR)
    error_axes.sharex(class_axes)
    error_axes.set(ylabel="error rate", ylim=(0, max(0.05, 1.05 * error_rates.max())))
    error_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    set_integer_x_axis(error_axes, f"evaluated {evaluation.unit}")

    _draw_confusion_matrix(axes["confusion"], evaluation.confusion_matrix, names)
    return MainPlot(figure, "True and predicted classes, and the confusion matrix")


def _draw_confusion_matrix(axes: Axes, counts: IntArray, names: list[str]) -> None:
    fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(title="confusion matrix", xlabel="predicted", ylabel="true")
    if len(names) <= _MAX_LABELED_CLASS_COUNT:
        axes.set_yticks(range(len(names)), names)
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    if len(names) <= _MAX_ANNOTATED_CLASS_COUNT:
        font_size = min(9, 250 / len(names) / len(str(counts.max())))
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=color, size=font_size, ha="center", va="center")


MAIN_PLOTS: dict[Task, Callable[[Model, Any], MainPlot]] = {
    "regression": _plot_regression,
    "forecast": _plot_forecast,
    "classification": _plot_classification,
}


@use_plot_style()
def plot_closed_loop(model: Model, series: FloatArray) -> Figure:
    """Plot the end of the (rows, inputs) `series` against a closed-loop forecast from the rows before it."""
    step_count = min(_MAX_CLOSED_LOOP_STEP_COUNT, len(series) // 2)
    history_end = len(series) - step_count
    forecast = model.generate(series[:history_end], step_count)
    plot_start = max(0, history_end - step_count // 4)
    panel_count = min(_MAX_PLOTTED_OUTPUT_COUNT, len(model.outputs))
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 0.6 + 1.6 * panel_count))
    for index, axes in enumerate(figure.subplots(panel_count, sharex=True, squeeze=False).flat):
        plot_signal(
            axes, series[plot_start:, index], plot_start + 1, color=TARGET_COLOR, linewidth=2, label="log"
        )
        plot_signal(axes, forecast[:, index], history_end + 1, color=MODEL_COLOR, label="closed loop")
        axes.set_title(format_label(model.output_names[index]), fontweight="bold")
    add_legend_above(figure.axes[0])
    set_integer_x_axis(figure.axes[-1], "row")
    return figure
