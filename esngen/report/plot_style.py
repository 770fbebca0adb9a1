"""What all plots share: the style, downsampling of long signals, and encoding."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.overwrite import PLOT_SIGNATURE
from esngen.common.svg import render_svg
from esngen.common.text import escape_control_characters

TARGET_COLOR, MODEL_COLOR, ERROR_COLOR = "#a9afb8", "#1763b8", "#c8461e"
FIGURE_WIDTH_INCHES = 10.0
MAX_BUCKET_COUNT = 600  # approximately a plot's width in pixels
_DPI = 120
_MAX_LABEL_LENGTH = 28
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a column name may contain dollar signs
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 0.9,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the style in place of the user's matplotlibrc, which may pass text to TeX."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


@use_plot_style()
def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": PLOT_SIGNATURE})
    return buffer.getvalue()


@use_plot_style()
def encode_data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render_svg(figure, _DPI).encode()).decode()


def format_label(name: str) -> str:
    """Shorten a name for an axis. The middle is elided, because long names often differ only at the end."""
    text, half_length = escape_control_characters(name), _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half_length]}…{text[1 - half_length :]}"


def compute_bucket_starts(sample_count: int, max_bucket_count: int = MAX_BUCKET_COUNT) -> IntArray:
    """Return the first index of each bucket of an even partition of the samples."""
    bucket_count = min(sample_count, max_bucket_count)
    return np.arange(bucket_count) * sample_count // bucket_count


def plot_signal(axes: Axes, values: FloatArray, first_row: int = 1, **line_style: Any) -> None:
    """Plot (rows,) `values` against the row number. A sample between NaNs has no line, so it gets a dot."""
    indices, envelope = _compute_envelope(values)
    is_finite = np.pad(np.isfinite(envelope), 1)
    next_point_differs = np.roll(np.diff(envelope, prepend=np.nan) != 0, -1) | (
        np.roll(indices, -1) != indices
    )
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~(is_finite[2:] & next_point_differs)
    axes.plot(indices + first_row, envelope, marker=".", markersize=3, markevery=is_isolated, **line_style)


def set_integer_x_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def add_legend_above(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, borderpad=0.2)


def _compute_envelope(values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return (indices, values), downsampled to each bucket's minimum and maximum so that spikes remain."""
    if len(values) <= 2 * MAX_BUCKET_COUNT:
        return np.arange(len(values)), values
    starts = compute_bucket_starts(len(values))
    extremes = np.c_[np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
    return np.repeat(starts, 2), extremes.ravel()
