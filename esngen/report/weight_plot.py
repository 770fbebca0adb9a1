"""A heat map of the weights."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from esngen.model.model import Model
from esngen.report.plot_style import FIGURE_WIDTH_INCHES, format_label, use_plot_style

_MAX_LABELED_ROW_COUNT, _MAX_LABELED_COLUMN_COUNT = 20, 40
_MAX_UNRESAMPLED_SIZE = 200  # cells along one side


@use_plot_style()
def plot_weights(model: Model) -> Figure:
    """Draw the units' weights above the readout's, each with its own color scale. Zeros are gray."""
    input_names = [format_label(channel.name) for channel in model.network_inputs]
    unit_names = [f"x{index + 1}" for index in range(model.units)]
    output_names = [format_label(name) for name in model.output_names]
    feedback_names = [f"previous {name}" for name in output_names]
    column_names = [*input_names, *unit_names, *feedback_names, "bias"]
    layers = [
        ("units", unit_names, np.c_[model.unit_weights, model.bias]),
        ("readout", output_names, np.c_[model.w_out, model.out_bias]),
    ]
    column_mask = np.ones(len(column_names), dtype=bool)
    column_mask[-1 - len(feedback_names) : -1] = model.has_feedback
    heights = [float(np.clip(0.2 * len(row_names), 0.6, 4)) for _, row_names, _ in layers]
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, sum(heights) + 1.4))
    colormap = colormaps["RdBu_r"].with_extremes(bad="0.85")
    panels = figure.subplots(2, sharex=True, height_ratios=heights)
    for axes, (title, row_names, weights) in zip(panels, layers, strict=True):
        image = axes.imshow(
            np.ma.masked_equal(weights[:, column_mask], 0),
            cmap=colormap,
            norm=CenteredNorm(halfrange=np.abs(weights).max() or 1),
            aspect="auto",
            interpolation="none" if max(weights.shape) <= _MAX_UNRESAMPLED_SIZE else "nearest",
        )
        figure.colorbar(image, ax=axes, aspect=6 * axes.get_position().height * figure.get_figheight())
        axes.set_title(title)
        if len(row_names) <= _MAX_LABELED_ROW_COUNT:
            axes.set_yticks(range(len(row_names)), row_names)
    if column_mask.sum() <= _MAX_LABELED_COLUMN_COUNT:
        labels = [column_names[index] for index in np.flatnonzero(column_mask)]
        panels[1].set_xticks(range(len(labels)), labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        panels[1].set_xlabel("inputs and their products, units, previous outputs (with feedback), bias")
    return figure
