"""The whole numbers that discrete variables can take."""

import math
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.density import families
from bayescheck.density.density import Density, Variable

_COUNTS = (
    "PoissonRV", "NegBinomialRV", "GeometricRV", "DiscreteWeibullRV", "HyperGeometricRV",
    "MultinomialRV", "DirichletMultinomialRV",
)  # fmt: skip


def integer_bounds(density: Density) -> tuple[Array, Array]:
    """For each column, bounds that hold its support; infinite where none is known."""
    lows, highs = np.full(density.size, -np.inf), np.full(density.size, np.inf)
    for variable in (each for each in density.variables if each.discrete):
        for bounds, value in zip((lows, highs), _bounds(density, variable), strict=True):
            bounds[variable.columns] = np.broadcast_to(value, variable.shape).ravel()
    return lows, highs


def _bounds(density: Density, variable: Variable) -> tuple[Any, Any]:
    node = families.distribution(density.graphs.free[variable.name].rv)
    family = type(families.core_op(node)).__name__

    def fixed(place: int, otherwise: float) -> Any:
        if (given := families.parameters_of(node)) is None:
            return otherwise
        value = density.lower(given[place])
        return value.value if value.fixed else otherwise

    match family:
        case "BernoulliRV":
            return 0, 1
        case "CategoricalRV":
            return 0, density.lower(node.inputs[-1]).shape[-1] - 1
        case "DiscreteUniformRV":
            return fixed(0, -math.inf), fixed(1, math.inf)
        case "BinomialRV" | "BetaBinomialRV":
            return 0, fixed(0, math.inf)
    return (0 if family in _COUNTS else -math.inf), math.inf
