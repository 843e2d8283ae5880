"""What all plots share: colours, safe labels and a grid of axes."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from bayescheck.core.errors import BayescheckError

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999")
EXACT = "#222222"
MOST_PANELS = 12


def plain(name: object) -> str:
    """A user's name as a label that Matplotlib neither typesets as maths nor hides."""
    text = str(name).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def panels(count: int, ax: Any = None) -> list[Axes]:
    """`count` axes: the caller's own, or those of a new figure."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise BayescheckError(
                f"This plot needs {count} axes, but `ax` holds {len(given)}. "
                "Pass more axes, or choose fewer variables with `var_names`."
            )
        return given[:count]
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    size = (6.4, 3.6) if count == 1 else (3.6 * columns, 2.7 * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def returned(axes: list[Axes]) -> Any:
    """What `.plot()` hands back: one Axes alone, or an array of several, as `plt.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)
