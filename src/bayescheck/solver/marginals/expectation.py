"""The posterior mean of a user's function of the parameters."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.moment_flaws import confirmed
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.program import Program
from bayescheck.model.density import Density
from bayescheck.model.translation.tracing import traced
from bayescheck.solver.posterior import Posterior

# Unlike any likely length of a parameter, so that indexing the wrong axis shows.
TRIAL_DRAWS = 61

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


def _called(function: Function, values: Mapping[str, Array], count: int) -> Array:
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
    node = _as_node(function, part, trial.read, shape)
    points = posterior.points(TRIAL_DRAWS, np.random.default_rng(1), part)
    expected = Program([node])(points)[0]
    if not _same(Program([node])(points[:7])[0], expected[:, :7]):
        raise BayescheckError(
            "The function for `expect` gives another value for a point when the other points "
            "change. It must treat each point along the first axis by itself."
        )
    # Written as a graph, the function shows its steps and tails, and the elements that it reads.
    named = graphs.random | graphs.deterministics
    graph = traced(function, {name: named[name] for name in trial.read})
    if graph is not None:
        program = Program([lowered := nodes.flat(part.lower(graph))])
        if not program.opaque and _same(program(points)[0], expected):
            node = lowered
    found = quantities.moments(node, wanted=1, patient=True)
    places = (f"element {list(each)} of " * bool(shape) for each in np.ndindex(shape))
    means = [
        confirmed(column, 0, f"{place}the function given to `expect`")
        for column, place in zip(found.T, places, strict=True)
    ]
    return np.reshape(means, shape)[()]


def _same(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, 1e-9, 0, equal_nan=True)


def _as_node(
    function: Function, density: Density, examples: Mapping[str, Array], shape: nodes.Shape
) -> Node:
    """The function as one flat operation on the variables named in `examples`."""

    def kernel(*arrays: Array) -> Array:
        count = max((each.shape[-1] for each in arrays), default=1)
        values = {}
        for (name, example), array in zip(examples.items(), arrays, strict=True):
            batch = np.broadcast_to(np.moveaxis(array, -1, 0), (count, *example.shape[1:]))
            values[name] = batch.astype(example.dtype, order="C")
        return _called(function, values, count).reshape(-1, count)

    inputs = tuple(density.node(name) for name in examples)
    return Node("function", inputs, (math.prod(shape),), kernel, key=kernel)
