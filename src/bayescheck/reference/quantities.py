"""Moments and marginal tables of any function of the parameters, each by its best route."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.density.algebra import nodes
from bayescheck.density.algebra.nodes import Node
from bayescheck.density.algebra.program import Program
from bayescheck.density.algebra.shrinking import selected
from bayescheck.density.density import Density
from bayescheck.numerics.integrand import Budget
from bayescheck.reference import tables
from bayescheck.reference.conditional import Conditional, conditionals
from bayescheck.reference.moments import moments
from bayescheck.reference.solve import Solution, solved
from bayescheck.reference.tables import Table

SECONDS = 10.0
TABLES_AT_ONCE = 512
MOST_DRAWS = 2**18
MOST_DRAWN_NUMBERS = 2**25
MOST_HELD = 2**23
# One draw with more than this share of a sum shows a moment that is infinite, or as good as.
DOMINANT = 0.02

type Draws = Callable[[int, np.random.Generator], Array]


class Quantities:
    """Routes, in order: the solution's own grids, a quadrature with no Gaussian block, draws.

    `solution` is that of `density` if it has been found already; `draws` gives exact points.
    """

    def __init__(self, density: Density, solution: Solution | None, draws: Draws | None) -> None:
        self.density, self._given, self._draws = density, solution, draws

    @cached_property
    def _first(self) -> Solution | None:
        return self._given or self._solved(blocks=True)

    @cached_property
    def without_blocks(self) -> Solution | None:
        first = self._first
        plain = first is not None and all(layer.is_discrete for layer in first.layers)
        if plain or (~self.density.discrete).sum() > 5:
            return first if plain else None
        return self._solved(blocks=False)

    def _solved(self, blocks: bool) -> Solution | None:
        try:
            return solved(self.density, 1e-5, Budget(SECONDS), blocks)
        except NoExactAnswer:
            return None

    @cached_property
    def points(self) -> Array:
        """Many exact draws, the same at every call."""
        assert self._draws is not None
        count = min(MOST_DRAWS, MOST_DRAWN_NUMBERS // max(self.density.size, 1))
        if self._first is not None:
            seconds = 4 * self._first.outer.plan.rest.cost
            count = min(count, max(int(SECONDS / seconds), 2**14))
        return self._draws(count, np.random.default_rng(0))

    def _routes(self, node: Node) -> Iterator[tuple[Array, Conditional | None]]:
        left = np.arange(node.size)
        for name in ("_first", "without_blocks"):
            solution = getattr(self, name) if len(left) else None
            if solution is None:
                continue
            part = node if len(left) == node.size else selected(node, node.shape, left)
            found = [(left[rows], route) for rows, route in conditionals(solution, part)]
            yield from ((rows, route) for rows, route in found if route)
            left = np.concatenate([left[:0], *(rows for rows, route in found if route is None)])
        if len(left):
            yield left, None

    def moments(self, node: Node) -> Array:
        """(3, elements): means, sds, and the Monte Carlo error of a mean that came from draws."""
        node = nodes.flat(node)
        result = np.zeros((3, node.size))
        for rows, route in self._routes(node):
            points = self.points if route is None else route.solution.rule.points
            for some in _batches(len(rows), MOST_HELD // len(points) + 1):
                if route is None:
                    program = Program([selected(node, node.shape, rows[some])])
                    result[:, rows[some]] = sampled_moments(program(points)[0].astype(float))
                else:
                    result[:2, rows[some]] = moments(route.only(some))
        return result

    def tables(self, node: Node, whole: bool) -> list[Callable[[], Table]]:
        """A way to each element's table. `whole` says that the values are whole numbers."""
        node = nodes.flat(node)
        ways: dict[int, Callable[[], Table]] = {}
        for rows, route in self._routes(node):
            # Elements that need the same grids share them; others are made only when asked for.
            shared = route is not None and route.layers
            together = max(TABLES_AT_ONCE, self.density.size // 4) if shared else 8
            for chosen in _batches(len(rows), max(together, len(rows) // TABLES_AT_ONCE)):
                batch = _Batch(self, node, rows[chosen], route, chosen, whole)
                ways |= {int(row): partial(batch.table, k) for k, row in enumerate(rows[chosen])}
        return [ways[row] for row in range(node.size)]


def _batches(count: int, length: int) -> list[Array]:
    return np.split(np.arange(count), range(length, count, length))


@dataclass
class _Batch:
    """The elements `rows` of `node`, which are the elements `chosen` of `route`."""

    owner: Quantities
    node: Node
    rows: Array
    route: Conditional | None
    chosen: Array
    whole: bool

    @cached_property
    def _own(self) -> Node:
        return selected(self.node, self.node.shape, self.rows)

    @cached_property
    def _has_pmf(self) -> bool:
        used = [each.detail for each in nodes.ordered([self._own]) if each.op == "columns"]
        return self.whole or all(self.owner.density.discrete[columns].all() for columns in used)

    @cached_property
    def _tables(self) -> list[Table]:
        if self.route is not None:
            return tables.of_conditional(
                self.route.only(self.chosen), self._has_pmf, self.node.size
            )
        points, program, size = self.owner.points, Program([self._own]), len(self.rows)
        return tables.of_atoms(
            lambda at: (program(at)[0].astype(float), np.ones((size, len(at)))),
            points,
            np.full(len(points), 1 / len(points)),
            bounds=(self.node.low, self.node.high),
            lines=0,
            whole=self._has_pmf,
            chunk=2**18 // size,
            error=1.4 / len(points) ** 0.5,
        )

    def table(self, element: int) -> Table:
        if self.route is None or self._has_pmf:
            return self._tables[element]
        return tables.of_profile(self.route, int(self.chosen[element])) or self._tables[element]


def sampled_moments(values: Array, weights: Array | None = None) -> Array:
    """As `Quantities.moments`, from `values` (elements, draws)."""
    weights = np.full(values.shape[1], 1 / values.shape[1]) if weights is None else weights
    with np.errstate(all="ignore"):
        mean = values @ weights
        deviations = np.abs(values - mean[:, None])
        sd = np.sqrt(deviations**2 @ weights)
        result = np.array([mean, sd, sd * np.sqrt(weights @ weights)])
        indicator = np.isin(values, (0, 1)).all(axis=1)
        for power in (1, 2):
            parts = deviations**power * weights
            dominated = parts.max(axis=1) > DOMINANT * power**2 * parts.sum(axis=1)
            result[power - 1, dominated & ~indicator] = np.nan
    return result
