"""A log density that is NaN or +inf: a fault of the model, or only the end of the floats?

Far out, exp overflows and differences of infinities give NaN; the density there counts as zero.
Where the prior has mass and nothing overflowed, the model is undefined, and that is refused.
"""

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.opspecs import spec
from bayescheck.expr.program import Program

if TYPE_CHECKING:
    from bayescheck.model.density import Density

# How far below the prior's usual log density a point still counts as within the prior.
PRIOR_DEPTH = 14.0
# A sum of a few such numbers overflows.
LARGEST = 1e300


def screened(density: Density, points: Array, values: Array) -> Array:
    bad = ~(values < np.inf)
    if not bad.any():
        return values
    suspects = points[np.isnan(values) & np.isfinite(points).all(axis=1)]
    if len(suspects):
        _examine(density, suspects)
    return np.where(bad, -np.inf, values)


def _defined_prior(density: Density, points: Array) -> Array:
    parts = np.array([density.terms([name])(points) for name in density.prior_factors], ndmin=2)
    return np.where(parts < np.inf, parts, 0.0).sum(axis=0) + np.zeros(len(points))


def _examine(density: Density, points: Array) -> None:
    if "usual prior" not in density.memo:
        usual = _defined_prior(density, density.starts(256, np.random.default_rng(0)))
        usual = usual[np.isfinite(usual)]
        density.memo["usual prior"] = np.quantile(usual, 0.25) if len(usual) else -np.inf
    prior = _defined_prior(density, points)
    rows = np.argsort(-prior)[: np.sum(prior > density.memo["usual prior"] - PRIOR_DEPTH)]
    for name in density.factors if len(rows) else ():
        undefined = rows[np.isnan(density.terms([name])(points[rows]))]
        if len(undefined) and len(
            found := undefined[~_out_of_range(density, name, points[undefined])]
        ):
            raise BayescheckError(
                f"The log density of {name!r} is NaN at {_place(density, name, points[found[0]])}, "
                "where the prior has mass. Restrict the prior, or make the density -inf there."
            )


def _out_of_range(density: Density, name: str, points: Array) -> Array:
    """Whether a factor has a step that overflows, or that divides two underflows, at each point."""
    if ("range", name) not in density.memo:
        steps = nodes.ordered(term.node for term in density.terms([name]).terms)
        parts = [_flags(each) for each in steps if each.inputs and each.op not in ("wall", "where")]
        parts.append(nodes.constant([False] * 3))
        flags = nodes.reshape(nodes.concat(parts), (len(parts), 3))
        density.memo["range", name] = Program([nodes.reduce("any", flags, [0])])
    overflow, underflow, indeterminate = density.memo["range", name](points)[0]
    return overflow | (underflow & indeterminate)


def _flags(node: Node) -> Node:
    def anywhere(test: Array) -> Array:
        return test.reshape(-1, test.shape[-1]).any(axis=0)

    def kernel(value: Array, *inputs: Array) -> Array:
        passed_on = reduce(np.logical_or, [anywhere(np.isinf(each)) for each in inputs])
        overflow = anywhere(np.abs(value) > LARGEST) & ~passed_on
        underflow = indeterminate = np.zeros(len(overflow), bool)
        if spec(node).underflows:
            underflow = anywhere(reduce(np.logical_and, [each != 0 for each in inputs], value == 0))
        if node.op == "div":
            indeterminate = anywhere((inputs[0] == 0) & (inputs[1] == 0))
        return np.array([overflow, underflow, indeterminate])

    # Built as it is, since simplifying would take the floats to be exact.
    return Node("flags", (node, *node.inputs), (3,), kernel, low=0.0, high=1.0, boolean=True)


def _place(density: Density, factor: str, point: Array) -> str:
    involved = density.graphs.parents[factor] | {factor}
    values = density.values([v.name for v in density.variables if v.name in involved], point[None])
    shown = (np.array2string(each[0], precision=4, threshold=6) for each in values.values())
    return ", ".join(f"{n} = {text}" for n, text in zip(values, shown, strict=True)) or "any point"
