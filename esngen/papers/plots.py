"""Rendering of a paper's plots as one SVG document."""

from matplotlib.figure import Figure

from esngen.common.svg import render_svg
from esngen.papers.experiment import PlotPanel

_CURVE_COLORS = ("0.6", "tab:blue")


def render_panels(panels: list[PlotPanel]) -> str:
    """Render an even number of panels in two columns. The output is deterministic."""
    figure = Figure(figsize=(11, 1.5 * len(panels)), layout="constrained")
    for axes, panel in zip(figure.subplots(len(panels) // 2, 2, squeeze=False).flat, panels, strict=True):
        for (label, values), color in zip(panel.curves.items(), _CURVE_COLORS, strict=False):
            axes.plot(values, label=label, color=color, linewidth=1)
        axes.set(title=panel.title, xlabel=panel.x_label)
        axes.legend(loc="upper right")
    return render_svg(figure)
