"""The whole numbers that discrete variables can take."""

import math
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.model import families
from bayescheck.model.density import Density

_COUNTS = ("PoissonRV", "NegBinomialRV", "GeometricRV", "DiscreteWeibullRV")
# The parameter that no count can exceed.
_TOTALS = {
    "BinomialRV": 0, "BetaBinomialRV": 0, "MultinomialRV": 0, "DirichletMultinomialRV": 0,
    "HyperGeometricRV": 2,
}  # fmt: skip


def integer_bounds(density: Density) -> tuple[Array, Array]:
    """For each column, bounds that hold its support; infinite where none is known."""
    lows, highs = np.full(density.size, -np.inf), np.full(density.size, np.inf)
    for variable in (each for each in density.variables if each.discrete):
        low, high = _bounds(density, density.graphs.free[variable.name].rv)
        for bounds, value in ((lows, np.ceil(low)), (highs, np.floor(high))):
            bounds[variable.columns] = np.broadcast_to(value, variable.shape).ravel()
    return lows, highs


def _bounds(density: Density, rv: Any) -> tuple[Any, Any]:
    node = families.distribution(rv)
    family = type(families.core_op(node)).__name__
    given = families.parameters_of(node)

    def fixed(graph: Any, otherwise: float) -> Any:
        value = density.lower(graph)
        return value.value if value.fixed else otherwise

    def widest(parts: list[Any]) -> tuple[float, float]:
        lows, highs = zip(*(_bounds(density, each) for each in parts), strict=True)
        return min(map(np.min, lows)), max(map(np.max, highs))

    match family:
        case "BernoulliRV":
            return 0, 1
        case "CategoricalRV":
            return 0, density.lower(node.inputs[-1]).shape[-1] - 1
        case "DiscreteUniformRV" if given:
            return fixed(given[0], -math.inf), fixed(given[1], math.inf)
        case "DiracDeltaRV" if given:
            return fixed(given[0], -math.inf), fixed(given[0], math.inf)
        case "TruncatedRV":
            return fixed(node.inputs[-2], -math.inf), fixed(node.inputs[-1], math.inf)
        case "CensoredRV":
            # The ends of the support move to the bounds, wherever those may be.
            ends = zip(widest(node.inputs[:1]), (-math.inf, math.inf), strict=True)
            low, high = (
                np.minimum(np.maximum(end, fixed(node.inputs[1], far)), fixed(node.inputs[2], far))
                for end, far in ends
            )
            return low, high
        case _ if parts := families.components(node):
            return widest(parts)
        case _ if family in _TOTALS:
            total = fixed(given[_TOTALS[family]], math.inf) if given else math.inf
            return 0, np.max(total) if "Multinomial" in family else total
    return (0 if family in _COUNTS else -math.inf), math.inf
