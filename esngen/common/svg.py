"""Reproducible SVG output of matplotlib figures."""

import io

from matplotlib import rc_context
from matplotlib.figure import Figure

from esngen.common.overwrite import PLOT_SIGNATURE


def render_svg(figure: Figure, dpi: float | None = None) -> str:
    """Return `figure` as SVG. Equal figures give equal text. `dpi` is the resolution of embedded images."""
    buffer = io.StringIO()
    # Text stays text, because the viewer has fonts for every script.
    with rc_context({"svg.hashsalt": "esngen", "svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", dpi=dpi, metadata={"Date": None, "Creator": PLOT_SIGNATURE})
    return buffer.getvalue()
