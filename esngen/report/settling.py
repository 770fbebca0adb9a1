"""The settling time: how soon a run started in mid-log converges to a continuous run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from esngen.common.arrays import FloatArray
from esngen.model.model import Model
from esngen.report.plot_style import (
    FIGURE_WIDTH_INCHES,
    MODEL_COLOR,
    TARGET_COLOR,
    plot_signal,
    set_integer_x_axis,
    use_plot_style,
)

TRIAL_COUNT = 16
SETTLING_THRESHOLD = 0.02  # in standard deviations of the output
_MIN_PLOTTED_DIFFERENCE = 0.001
_MAX_TRIAL_ROW_COUNT, _MIN_RECORDING_ROW_COUNT = 20_000, 8


@dataclass(frozen=True)
class SettlingCurve:
    differences: FloatArray  # (rows,) the maximum over trials and outputs, in standard deviations

    @property
    def settling_row_count(self) -> int | None:
        """The rows until the difference stays within the threshold; None if over 90 % of the trial."""
        row_count = int(np.flatnonzero(self.differences > SETTLING_THRESHOLD).max(initial=-1)) + 1
        return row_count if row_count <= 0.9 * len(self.differences) else None


def measure_settling(
    model: Model, inputs: Sequence[FloatArray], outputs: Sequence[FloatArray]
) -> SettlingCurve | None:
    """Measure the curve on the longest recording, or return None if that is too short.

    `inputs` and `outputs` are the continuous run's, with one (rows, channels) array for each recording.
    """
    u, y = max(zip(inputs, outputs, strict=True), key=lambda pair: len(pair[0]))
    if len(u) < _MIN_RECORDING_ROW_COUNT * model.front_end.decimation_factor:
        return None
    row_count, output_std = min(len(u) // 2, _MAX_TRIAL_ROW_COUNT), np.vstack(outputs).std(axis=0)
    output_std = np.where(output_std > 0, output_std, np.inf)
    starts = np.linspace(0, len(u) - row_count, TRIAL_COUNT + 1, dtype=int)[1:]
    # A run that starts inside a decimation block holds its outputs at other rows, so it never converges.
    starts -= starts % model.front_end.decimation_factor
    trials = [slice(start, start + row_count) for start in starts]
    differences = [np.abs(model.simulate(u[rows]) - y[rows]) / output_std for rows in trials]
    return SettlingCurve(np.max(differences, axis=(0, 2)))


@use_plot_style()
def plot_settling(curve: SettlingCurve) -> Figure:
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 1.9))
    axes = figure.subplots()
    end = None if curve.settling_row_count is None else 2 * curve.settling_row_count + 10
    axes.axhline(SETTLING_THRESHOLD, color=TARGET_COLOR, linestyle="--")
    differences = np.maximum(curve.differences[:end], _MIN_PLOTTED_DIFFERENCE)
    plot_signal(axes, differences, color=MODEL_COLOR, linewidth=1.4)
    axes.set(ylabel="difference", yscale="log")
    axes.set_ylim(bottom=_MIN_PLOTTED_DIFFERENCE)
    axes.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    axes.minorticks_off()
    set_integer_x_axis(axes, "rows since the start")
    return figure
