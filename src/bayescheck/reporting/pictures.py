"""Matplotlib figures as small PNG files in the report's style."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import PlaceHolderLayoutEngine
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler
from matplotlib.ticker import AutoLocator
from PIL import Image

from bayescheck.core.arrays import Array
from bayescheck.reporting.blocks import Picture
from bayescheck.reporting.plots.style import COLOURS

PANEL_INCHES = (4.8, 3.0)
MARGIN_INCHES = (0.74, 0.2, 0.5, 0.3)
"""Left, right, bottom and top."""
DOTS_PER_INCH = 140
WIDEST_PIXELS = 1600
CSS_PIXELS_PER_INCH = 100
_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "axes.titley": 1.0,
    "figure.constrained_layout.use": True,
    "figure.figsize": PANEL_INCHES,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
}


@contextmanager
def studio() -> Iterator[None]:
    """Figures made inside take the report's style, open no window and are closed afterwards."""
    before = set(plt.get_fignums())
    # A glyph that the font lacks, or a deprecation inside ArviZ, is nothing a reader can act on.
    with (
        plt.style.context(["default", _STYLE]),
        plt.ioff(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            yield
        finally:
            for number in set(plt.get_fignums()) - before:
                plt.close(number)


def figure_of(drawn: Any) -> Figure | None:
    """The figure behind axes, an array of axes or one of ArviZ's plots; None for anything else."""
    if hasattr(drawn, "viz"):
        drawn = drawn.viz["figure"].item()
    elif isinstance(drawn, np.ndarray | list) and len(drawn):
        drawn = np.ravel(drawn)[0]
    figure = getattr(drawn, "figure", None)
    return figure if isinstance(figure, Figure) else None


def picture(drawn: Any, description: str) -> Picture:
    """Call it inside `studio`. A single panel is sized to share a row with another."""
    figure = figure_of(drawn)
    assert figure is not None
    plt.close(figure)
    _keep_as_text(figure)
    _thin_ticks(figure)
    wide = len(figure.axes) > 1
    if not wide:
        figure.set_size_inches(PANEL_INCHES[0], min(PANEL_INCHES[1], figure.get_figheight()))
    figure.set_dpi(min(DOTS_PER_INCH, WIDEST_PIXELS / figure.get_figwidth()))
    pixels = None if wide else _within_usual_margins(figure)
    if pixels is None:
        if all(each.get_subplotspec() for each in figure.axes) and not figure.legends:
            # For a plain grid this lays out as well as the constrained engine, in half the passes.
            figure.set_layout_engine("tight", pad=0.4, w_pad=1.2, h_pad=1.2)
        pixels = _drawn(figure)
    image = Image.fromarray(pixels).convert("RGB")
    # A palette makes the file a third of the size, and quicker to compress.
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    # Averaging greys the background a little, which would show against the page.
    image.putpalette([255 if level > 250 else level for level in image.getpalette() or ()])
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    width, height = (round(each * CSS_PIXELS_PER_INCH) for each in figure.get_size_inches())
    return Picture(buffer.getvalue(), width, height, description, wide)


def _drawn(figure: Figure) -> Array:
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def _within_usual_margins(figure: Figure) -> Array | None:
    """One panel with no search for a layout, which costs as much as drawing; None if it spills."""
    if len(figure.axes) != 1 or figure.texts or figure.legends:
        return None
    [axes], (width, height) = figure.axes, figure.get_size_inches()
    left, right, bottom, top = MARGIN_INCHES
    by_hand = PlaceHolderLayoutEngine(adjust_compatible=True, colorbar_gridspec=True)
    figure.set_layout_engine(by_hand)
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height)
    pixels = _drawn(figure)
    labels = [each for each in (axes.xaxis.label, axes.yaxis.label, *axes.texts) if each.get_text()]
    boxes = [each.get_window_extent() for each in filter(None, [*labels, axes.get_legend()])]
    inside = all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
    rim = np.concatenate([*pixels[[0, -1]], *pixels[:, [0, -1]]])
    return pixels if inside and (rim == rim[0]).all() else None


def _thin_ticks(figure: Figure) -> None:
    """Ticks and their labels are more than half of the cost of drawing."""
    for axis in (each for axes in figure.axes for each in (axes.xaxis, axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5)


def _keep_as_text(figure: Figure) -> None:
    """A model file may put a name such as `$x_$` in a label, which Matplotlib cannot typeset."""
    for axes in figure.axes:
        legend = axes.get_legend()
        labels = [axes.title, axes.xaxis.label, axes.yaxis.label, *(legend.texts if legend else ())]
        for label in labels:
            if "$" in label.get_text().replace(r"\$", ""):
                try:
                    MathTextParser("path").parse(label.get_text())
                except ValueError:
                    label.set_parse_math(False)
