"""The posterior mean of a user's function of the parameters."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.density.algebra import nodes
from bayescheck.density.algebra.program import Program
from bayescheck.density.density import Density
from bayescheck.density.tracing import traced
from bayescheck.numerics.lattice import Lattice
from bayescheck.reference.posterior import Posterior
from bayescheck.reference.quantities import Quantities, sampled_moments

TRIAL_DRAWS = 7

type Function = Callable[[Mapping[str, Array]], Any]


class _Values(Mapping[str, Array]):
    """The variables at some points, each computed when it is read. `read` has their names."""

    def __init__(self, density: Density, points: Array) -> None:
        self._density, self._points = density, points
        self.read: dict[str, Array] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._density.labels.names)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Array:
        if name not in self.read:
            if name not in list(self):
                raise KeyError(name)
            self.read |= self._density.values([name], self._points)
        return self.read[name]


def _called(function: Function, values: _Values, count: int) -> Array:
    """The function's results as (elements, count)."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(values), dtype=float)
    if result.shape[:1] != (count,):
        raise BayescheckError(
            f"The function for `expect` returned shape {result.shape} for {count} points. It gets "
            "arrays whose first axis runs over the points, and must keep that axis."
        )
    return np.moveaxis(result, 0, -1)


def expectation(posterior: Posterior, function: Function) -> Any:
    density, graphs = posterior.density, posterior.density.graphs
    trial = _Values(density, posterior.points(TRIAL_DRAWS, np.random.default_rng(0)))
    shape = _called(function, trial, TRIAL_DRAWS).shape[:-1]
    reads = [
        {n} if n in graphs.free else graphs.reads(graphs.deterministics[n]) for n in trial.read
    ]
    quantities = posterior.quantities(set().union(*reads))
    part = quantities.density

    def at(points: Array) -> Array:
        return _called(function, _Values(part, points), len(points)).reshape(-1, len(points))

    # Written as a graph, the function shows its steps and tails, and is integrated like any other.
    named = graphs.random | graphs.deterministics
    graph = traced(function, {name: named[name] for name in trial.read})
    if graph is not None:
        node = nodes.flat(part.lower(graph))
        points = posterior.points(TRIAL_DRAWS, np.random.default_rng(1), part)
        found, expected = Program([node])(points)[0], at(points)
        if found.shape == expected.shape and np.allclose(found, expected, 1e-9, 0):
            return quantities.moments(node)[0].reshape(shape)[()]
    return _from_values(quantities, at).reshape(shape)[()]


def _from_values(quantities: Quantities, at: Callable[[Array], Array]) -> Array:
    solution = quantities.without_blocks
    if solution is None or solution.integral is None or solution.layers:
        return sampled_moments(at(quantities.points))[0]
    points, weights = solution.sampler.cloud()
    values = at(points)
    mean, sd, error = sampled_moments(values, weights)
    rules = (solution.integral.fine, solution.integral.coarse)
    live = [rule.weights > 1e-300 for rule in rules]
    fine, coarse = (
        at(r.points[kept]) @ r.weights[kept] for r, kept in zip(rules, live, strict=True)
    )
    # The nodes are far more accurate than the Sobol points, unless the function has a step.
    allowed = (1e-4 if isinstance(rules[0], Lattice) else 2e-5) * sd
    return np.where(
        (np.abs(fine - coarse) < allowed) & (np.abs(fine - mean) < error / 2), fine, mean
    )
