"""A model's factors in words, with the parameters as users write them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.model import families, private

if TYPE_CHECKING:
    from bayescheck.model.density import Density

# PyMC takes a rate for these, and keeps the scale; HalfNormal keeps a location that is always 0.
_SCALE_FOR_RATE = {"Gamma": 1, "Exponential": 0}
_HIDDEN_LOCATION = ("HalfNormal",)


def described(density: Density) -> list[tuple[str, str, str]]:
    graphs, rows = density.graphs, []
    for name in density.factors:
        role = "prior" if name in density.prior_factors else "likelihood"
        if name in graphs.potentials:
            rows.append((name, role, f"Potential({_function_of(graphs.parents[name])})"))
        else:
            rows.append((name, role, _distribution(density, graphs.random[name])))
    return rows


def _function_of(names: Any) -> str:
    return f"f({', '.join(sorted(names))})"


def _distribution(density: Density, rv: Any) -> str:
    node = families.distribution(rv)
    family = private.printed_family(families.core_op(node))
    given = families.parameters_of(node)
    if given is None:
        return f"{family}({_function_of(density.graphs.parents.get(rv.name, ()))})".replace(
            "(f())", ""
        )
    parameters = given[family in _HIDDEN_LOCATION :]
    words = [
        _parameter(density, each, inverted=_SCALE_FOR_RATE.get(family) == place)
        for place, each in enumerate(parameters)
    ]
    return f"{family}({', '.join(words)})"


def _parameter(density: Density, graph: Any, inverted: bool) -> str:
    named = density.model.named_vars
    while graph.owner and graph.name not in named:
        op = graph.owner.op
        if inverted and type(getattr(op, "scalar_op", None)).__name__ == "Reciprocal":
            inverted = False
        elif type(op).__name__ != "DimShuffle":
            break
        graph = graph.owner.inputs[0]
    if graph.name in named and graph.name not in density.graphs.data:
        return f"1/{graph.name}" if inverted else str(graph.name)
    if reads := density.graphs.reads(graph):
        return _function_of(reads)
    node = density.lower(graph)
    if not node.fixed:
        return _distribution(density, graph) if families.parameters_of(graph.owner) else "..."
    values = 1 / node.value if inverted else node.value
    if node.low == node.high and node.size:
        return f"{np.ravel(values)[0]:.6g}"
    if node.size <= 6:
        return "[" + ", ".join(f"{each:.4g}" for each in np.ravel(values)) + "]"
    return str(graph.name or f"{node.size} values")
