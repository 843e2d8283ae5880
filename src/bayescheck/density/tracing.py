"""A user's function of arrays, read as a graph by calling it on symbolic variables."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import pytensor.tensor as pt

from bayescheck.density.algebra.nodes import Node
from bayescheck.density.density import Density


def traced(density: Density, function: Callable[[Any], Any], names: Iterable[str]) -> Node | None:
    """None if the function needs real numbers. The caller must check that the node agrees."""
    graphs = density.graphs.random | density.graphs.deterministics
    batch = {name: getattr(graphs[name], "values", graphs[name])[None] for name in names}
    try:
        with warnings.catch_warnings(action="ignore"):
            return density.lower.translate(pt.as_tensor(function(batch)))
    except Exception:  # The function is the user's, and may fail in any way on a symbol.
        return None
