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
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler
from PIL import Image

from bayescheck.reporting.blocks import Picture
from bayescheck.reporting.plots.style import COLOURS

PANEL_INCHES = (4.8, 3.0)
DOTS_PER_INCH = 140
WIDEST_PIXELS = 1600
CSS_PIXELS_PER_INCH = 100
_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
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
    wide = len(figure.axes) > 1
    if not wide:
        figure.set_size_inches(PANEL_INCHES[0], min(PANEL_INCHES[1], figure.get_figheight()))
        # For one panel this lays out as well as the constrained engine, in half the passes.
        figure.set_layout_engine("tight", pad=0.4)
    figure.set_dpi(min(DOTS_PER_INCH, WIDEST_PIXELS / figure.get_figwidth()))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
    # A palette makes the file a third of the size, and quicker to compress.
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    # Averaging greys the background a little, which would show against the page.
    image.putpalette([255 if level > 250 else level for level in image.getpalette() or ()])
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    width, height = (round(each * CSS_PIXELS_PER_INCH) for each in figure.get_size_inches())
    return Picture(buffer.getvalue(), width, height, description, wide)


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
