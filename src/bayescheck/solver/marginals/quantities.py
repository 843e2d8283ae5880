"""Moments and marginal tables of any function of the parameters, each by its best route."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.core.moment_flaws import Flaw, packed
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.shrinking import selected
from bayescheck.expr.structure import TooEntangled
from bayescheck.marginalize.outer import Outer
from bayescheck.marginalize.plans import Plan, whole
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import Budget, Unconfirmed
from bayescheck.numerics.quadrature.integrate import integrate
from bayescheck.solver.marginals import tables
from bayescheck.solver.marginals.conditional import Conditional, conditionals
from bayescheck.solver.marginals.moments import moments
from bayescheck.solver.marginals.poles import pole_orders
from bayescheck.solver.marginals.profiles import of_profile
from bayescheck.solver.marginals.quasi import AIM, Quasi, Stage, stages_for
from bayescheck.solver.marginals.smoothness import is_plain, is_stepwise, may_have_atoms, may_jump
from bayescheck.solver.marginals.tables import Table
from bayescheck.solver.solve import Solution, solved

SECONDS = 10.0
# For quasi-random points: when one value is asked for, and for a table of many.
PATIENT_SECONDS, SECONDS_AMONG_MANY = 25.0, 2.5
TOLERANCE = 1e-5
TABLES_AT_ONCE = 512
MOST_HELD = 2**23
MOST_PARTS = 6
# In sds: what is promised of a moment with a block or groups in the model, and without.
LAYERED_ACCURACY, ACCURACY = 1e-3, AIM

type Draws = Callable[[int, np.random.Generator], Array]
type Routes = Iterator[tuple[Array, Conditional]]


class Quantities:
    """Routes, in order: the solution's grids, a quadrature of what is read, quasi-random points.

    `solution` is that of `density` if it has been found already; `draws` gives exact points.
    `direct` makes them from uniform numbers, for a posterior that no solution's eliminators can.
    """

    def __init__(
        self, density: Density, solution: Solution | None, draws: Draws, direct: Stage | None
    ) -> None:
        self.density, self._given, self._draws, self._direct = density, solution, draws, direct
        self._plain: dict[tuple[int, ...], Solution | None] = {}

    @cached_property
    def _first(self) -> Solution | None:
        if self._direct and self.density.size > 3:
            return None
        try:
            return self._given or solved(self.density, TOLERANCE, Budget(SECONDS))
        except NoExactAnswer:
            return None

    @cached_property
    def _whole(self) -> Plan:
        return whole(self.density, self.density.factors)

    def _on_grids(self, node: Node) -> Routes:
        if self._first is not None:
            yield from ((rows, each) for rows, each in conditionals(self._first, node) if each)

    def _without_blocks(self, node: Node, most: int) -> Routes:
        """Quadratures of the parameters that elements read, and of those tied to them.

        Each has at most `most` continuous parameters.
        """
        if self._first is not None and all(each.is_discrete for each in self._first.eliminators):
            return
        parts: dict[tuple[int, ...], list[int]] = {}
        with suppress(TooEntangled):
            uses, rows = self._whole.rest.dependence(node), self._whole.rest.depends
            for element in range(node.size):
                tied, count = uses[[element]].toarray()[0], -1
                while count < (count := tied.sum()):
                    tied = tied | ((rows @ tied) @ rows)
                tied |= self.density.discrete[tied].any()
                if not 0 < (tied & ~self.density.discrete).sum() <= most or len(parts) > MOST_PARTS:
                    return
                parts.setdefault(tuple(np.flatnonzero(tied)), []).append(element)
        for columns, elements in parts.items():
            if columns not in self._plain:
                self._plain[columns] = self._integrated(np.array(columns))
            if solution := self._plain[columns]:
                chosen = np.array(elements)
                found = conditionals(solution, _only(node, chosen))
                yield from ((chosen[rows], each) for rows, each in found if each)

    def _integrated(self, columns: Array) -> Solution | None:
        try:
            if len(columns) == self.density.size:
                return solved(self.density, TOLERANCE, Budget(SECONDS), blocks=False)
            own = self._whole.rest.split(columns)[0]
            outer = Outer(self.density, Plan(self.density.factors, own, 0.0, columns))
            integral = integrate(outer.integrand(), TOLERANCE / 10, Budget(SECONDS))
        except NoExactAnswer, Unconfirmed:
            return None
        return Solution(outer, integral, integral.fine, integral.error)

    def quasi(self, node: Node) -> Quasi:
        first, size = self._first, self.density.size
        if self._direct:
            return Quasi(node, size, None, [self._direct])
        if first is not None and all(first.settled_barren.values()):
            return Quasi(node, size, first, stages_for(first, node))
        cost = 1e-7 * size + (4 * first.outer.plan.rest.cost if first else 0)
        drawn = Stage.at_random(lambda points, rng: self._draws(len(points), rng), cost)
        return Quasi(node, size, None, [drawn])

    @np.errstate(all="ignore")
    def moments(self, node: Node, wanted: int = 2, patient: bool = False) -> Array:
        """As `moment_flaws` describes. Work stops once the first `wanted` moments are confirmed."""
        node, density = nodes.flat(node), self.density
        orders = pole_orders(density, node, lambda n: self._draws(n, np.random.default_rng(0)))
        poles = np.where(orders > np.array([[0.98], [0.49]]), Flaw.POLE, Flaw.NONE)
        result = packed(np.zeros(poles.shape), np.maximum(poles, Flaw.UNSETTLED))

        # What unsettles a plain quantity is its tail, where no later route does better.
        plain, final = is_plain(node, density.discrete), np.zeros(node.size, bool)

        def left() -> Array:
            return np.flatnonzero((result[3 : 3 + wanted] == Flaw.UNSETTLED).any(axis=0) & ~final)

        def record(rows: Array, found: Array) -> None:
            final[rows] = plain
            open_ = result[3:, rows] == Flaw.UNSETTLED
            result[:, rows] = np.where(open_[[0, 1, 0, 0, 1]], found, result[:, rows])

        most = 3 if may_have_atoms(node, density.discrete) else 4
        for routes in (self._on_grids, partial(self._without_blocks, most=most)):
            elements = left()
            for rows, route in routes(_only(node, elements)) if len(elements) else ():
                for some in _batches(len(rows), MOST_HELD // len(route.solution.rule.points) + 1):
                    record(elements[rows[some]], _checked(route.only(some)))
        if len(elements := left()):
            first = self._first
            layered = first is None or not all(each.is_discrete for each in first.eliminators)
            accuracy = LAYERED_ACCURACY if layered else ACCURACY
            seconds = PATIENT_SECONDS if patient else SECONDS_AMONG_MANY
            # Of a closed form more is expected, though its elements are integrated as groups.
            for_aim = seconds / (10 if self._given is None else 50)
            quasi = self.quasi(_only(node, elements))
            record(elements, quasi.moments(accuracy, seconds, for_aim, wanted))
        return result

    def tables(self, node: Node, whole: bool) -> list[Callable[[], Table]]:
        """A way to each element's table. `whole` says that the values are whole numbers."""
        node = nodes.flat(node)
        ways: dict[int, Callable[[], Table]] = {}

        def enter(rows: Array, route: Conditional | None, chosen: Array) -> None:
            # Elements that need the same grids share them; others are made only when asked for.
            shared = route is not None and route.eliminators
            together = max(TABLES_AT_ONCE, self.density.size // 4) if shared else 8
            for some in _batches(len(rows), max(together, len(rows) // TABLES_AT_ONCE)):
                batch = _Batch(self, node, rows[some], route, chosen[some], whole)
                ways.update({int(row): partial(batch.table, k) for k, row in enumerate(rows[some])})

        left = np.arange(node.size)
        for routes in (self._on_grids, partial(self._without_blocks, most=1)):
            for rows, route in routes(_only(node, left)) if len(left) else ():
                chosen = np.flatnonzero(tables.suits_lines(route))
                enter(left[rows[chosen]], route, chosen)
            left = np.setdiff1d(left, list(ways))
        enter(left, None, left)
        return [ways[row] for row in range(node.size)]


def _only(node: Node, rows: Array) -> Node:
    return node if len(rows) == node.size else selected(node, node.shape, rows)


def _checked(route: Conditional) -> Array:
    """Its moments. Steps can hide between the nodes of two rules, so Sobol points must agree."""
    found, solution = moments(route), route.solution
    if solution.integral is None or not may_jump(route.node, solution.density.discrete):
        return found
    quasi = Quasi(route.node, solution.density.size, solution, stages_for(solution, route.node))
    mean, sd, error = quasi.moments_at(min(quasi.power(0.3), 14), ACCURACY)[0][:3]
    missed = (sd > 0) & (np.abs(mean - found[0]) > 8 * error + ACCURACY * sd)
    found[:2, missed], found[3:, missed] = np.nan, Flaw.UNSETTLED
    return found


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
        return _only(self.node, self.rows)

    @cached_property
    def _discrete(self) -> bool:
        return self.whole or is_stepwise(self._own, self.owner.density.discrete)

    @cached_property
    def _tables(self) -> list[Table]:
        with np.errstate(all="ignore"):
            if self.route is not None:
                route = self.route.only(self.chosen)
                return tables.of_conditional(route, self._discrete, self.node.size)
            seconds = SECONDS_AMONG_MANY * (len(self.rows) / self.node.size) ** 0.75
            mixed = may_have_atoms(self._own, self.owner.density.discrete)
            return tables.of_quasi(self.owner.quasi(self._own), self._discrete, mixed, seconds)

    def table(self, element: int) -> Table:
        if self.route is None:
            return self._tables[element]
        along = of_profile(self.route, int(self.chosen[element]), self._discrete)
        return along or self._tables[element]
