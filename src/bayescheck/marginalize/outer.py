"""What a plan leaves for the quadrature: a log density of the global parameters."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.core.threads import in_chunks
from bayescheck.expr import nodes
from bayescheck.expr.branches import MOST_COMPONENTS, Branches, components
from bayescheck.expr.convexity import is_concave
from bayescheck.expr.nodes import Node
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import Term
from bayescheck.expr.thinning import is_rugged, thinned
from bayescheck.marginalize.eliminator import Collector, Eliminator, FactorGraph, marks
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.plans import Plan
from bayescheck.model import forward
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import (
    MOST_STARTS,
    Component,
    Integrand,
    Surrogate,
    Switches,
)

FEWEST_STARTS = 256
SEARCH_SECONDS = {"small": 0.4, "hierarchical": 0.04}
SURROGATE_COST = 3e-6
FEWEST_THINNED_ROWS = 64


class Outer:
    """Its points hold the columns `plan.outer` alone."""

    def __init__(self, density: Density, plan: Plan) -> None:
        self.density, self.plan = density, plan
        self.size = len(plan.outer)
        self._is_whole = self.size == density.size
        self._chunk = max(2**22 // max(density.size, 1), 1)

    def widened(self, points: Array) -> Array:
        if self._is_whole:
            return points
        full = np.zeros((len(points), self.density.size))
        full[:, self.plan.outer] = points
        return full

    def _of(self, function: LogDensity) -> LogDensity:
        def on_outer(points: Array) -> Array:
            return in_chunks(
                lambda part: [function(self.widened(part))], points, self._chunk, False
            )[0]

        return on_outer

    def _total(self, factor_graph: FactorGraph) -> LogDensity:
        collector = Collector(factor_graph)
        return lambda points: collector(points)[0] + self.plan.offset

    @cached_property
    def log_density(self) -> LogDensity:
        return self.density.log_density if self._is_whole else self._of(self._total(self.plan.rest))

    def integrand(self, extra: tuple[Node, ...] = ()) -> Integrand:
        """`extra` are nodes whose kinks the quadrature should heed besides the density's own."""
        plan, cost = self.plan, self.plan.rest.cost
        outputs = [
            term.node for factor_graph in _factor_graphs(plan.rest) for term in factor_graph.terms
        ]
        own, others = Branches.of(outputs), Branches.of(extra)
        walls = self.visible(own.walls)
        switches = walls + self.visible([*own.jumps, *own.kinks, *others.jumps, *others.kinks])
        unexplained = plan.rest.black_box or bool(own.jumps) or len(walls) < len(own.walls)
        margin = self._margin(walls)
        searched, surrogates = self._search
        return Integrand(
            self.log_density,
            self.size,
            cost,
            lambda count: self.starts(count, np.random.default_rng(0)),
            searched,
            self._concave,
            self._switches(switches),
            margin,
            lambda points: unexplained | (margin(points) < 0),
            list(self.components()),
            self.rounding,
            surrogates,
        )

    @cached_property
    def _drawn_names(self) -> list[str]:
        """The variables that starts must draw: the global ones, and their ancestors."""
        needed = self.density.graphs.with_ancestors(self.density.names_in(self.plan.outer))
        return [each.name for each in self.density.variables if each.name in needed]

    @cached_property
    def _concave(self) -> bool:
        return not self.plan.eliminators and is_concave(self.plan.rest.terms)

    @cached_property
    def _search(self) -> tuple[int, list[Surrogate]]:
        """How many starts the density itself gets, and the surrogates that get all of them.

        A costly density gets fewer only where the graph shows that its costly factors are not
        rugged. Narrow basins then come from the cheap factors, or from many rows together.
        """
        plan, density = self.plan, self.density
        if self._concave:
            return int(np.clip(0.02 / plan.rest.cost, 16, FEWEST_STARTS)), []
        seconds = SEARCH_SECONDS["small" if density.size <= 6 else "hierarchical"]
        drawing = sum(forward.cost(density, name) for name in self._drawn_names)
        affordable = int(seconds / (plan.rest.cost + drawing + 3e-8 * density.size))
        if affordable >= MOST_STARTS:
            return MOST_STARTS, []
        cheap = [name for name in plan.factors if self._is_cheap(name)]
        if self.is_rugged([name for name in plan.factors if name not in cheap]):
            return MOST_STARTS, []
        surrogates = [self._surrogate(density.terms(cheap).terms), self._thinned()]
        searched = FEWEST_STARTS // 2 if surrogates[1] else max(affordable, FEWEST_STARTS)
        return searched, [each for each in surrogates if each]

    def _is_cheap(self, factor: str) -> bool:
        density, parts = self.density, self.density.factor(factor)
        used = (node.detail for node in nodes.ordered(parts) if node.op == "columns")
        outer = marks(self.plan.outer, density.size)
        return all(outer[each].any() for each in used) and Program(parts).cost < SURROGATE_COST

    def is_rugged(self, factors: Iterable[str]) -> bool:
        density, outer = self.density, marks(self.plan.outer, self.density.size)
        return is_rugged(
            [node for name in factors for node in density.factor(name)],
            {each.columns.start for each in density.variables if outer[each.columns].any()},
            lambda: density.starts(16, np.random.default_rng(0)),
        )

    def _thinned(self) -> Surrogate | None:
        own = replace(self.plan.rest, eliminators=())
        if own.cost < 2 * SURROGATE_COST:
            return None
        rows = int(max(term.node.size for term in own.terms) * SURROGATE_COST / own.cost)
        light = self._surrogate(thinned(own.terms, max(rows, FEWEST_THINNED_ROWS)))
        return light if light and light.cost < min(own.cost / 2, 5 * SURROGATE_COST) else None

    def _surrogate(self, terms: tuple[Term, ...]) -> Surrogate | None:
        if is_concave(terms):
            return None
        factor_graph = replace(self.plan.rest, terms=terms, eliminators=())
        return Surrogate(self._of(self._total(factor_graph)), factor_graph.cost)

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        def drawn(part: Array) -> list[Array]:
            full = forward.redrawn(self.density, self.widened(part), self._drawn_names, rng)
            return [full[:, self.plan.outer].T]

        return in_chunks(drawn, np.zeros((count, self.size)), self._chunk, False)[0].T

    def rounding(self, point: Array) -> float:
        full = self.widened(point[None])
        with np.errstate(all="ignore"):
            for eliminator in reversed(self.plan.eliminators):
                full = eliminator.filled(full, np.random.default_rng(0))
        return self.density.terms(self.plan.factors).rounding(full[0])

    def visible(self, switches: list[Node]) -> list[Node]:
        """The elements that depend on global parameters, and on no others."""
        if self._is_whole and self.size == 1:
            return [nodes.flat(each) for each in switches if not each.fixed]
        outer, kept = marks(self.plan.outer, self.density.size), []
        for node in switches:
            uses = self.plan.rest.dependence(node)
            rows = np.flatnonzero((uses @ outer) & ~(uses @ ~outer))
            if len(rows):
                kept.append(nodes.gather(node, rows))
        return kept

    def _switches(self, switches: list[Node]) -> Switches | None:
        if not switches:
            return None
        joined = nodes.concat(switches)
        program = Program([joined])
        if self.size == 1:
            uses = np.ones((joined.size, 1), bool)
        else:
            uses = sparse.csr_array(self.plan.rest.dependence(joined)[:, self.plan.outer]).toarray()
        return Switches(self._of(lambda points: program(points)[0]), uses)

    def _margin(self, walls: list[Node]) -> LogDensity:
        nearest = nodes.reduce("min", nodes.concat([*walls, nodes.constant(np.inf)]), [0])
        program = Program([nearest])
        return self._of(lambda points: np.nan_to_num(program(points)[0], nan=-1e300))

    def components(self) -> Iterator[Component]:
        rest = self.plan.rest
        for terms in components(rest.terms):
            narrowed = replace(rest, terms=tuple(terms))
            parts = nodes.ordered(term.node for term in terms)
            ends = (
                rest.eliminators
                or narrowed.black_box
                or any(each.op == "wall" or (each.fixed and not each.finite) for each in parts)
            )
            yield Component(self._of(self._total(narrowed)), positive=not ends)
        for eliminator, counted in rest.eliminators:
            if isinstance(eliminator, Enumeration) and eliminator.states <= MOST_COMPONENTS >= len(
                counted
            ):
                others = tuple(each for each in rest.eliminators if each[0] is not eliminator)
                total = self._total(replace(rest, eliminators=others))
                for state in range(int(eliminator.states)):
                    yield Component(self._of(_in_state(total, eliminator, counted, state)))


def _in_state(
    others: LogDensity, eliminator: Enumeration, counted: Array, state: int
) -> LogDensity:
    def log_density(points: Array) -> Array:
        return others(points) + eliminator.in_states(points, np.array([state]))[1][0, counted].sum(
            axis=0
        )

    return log_density


def _factor_graphs(factor_graph: FactorGraph) -> Iterator[FactorGraph]:
    yield factor_graph
    eliminator: Eliminator
    for eliminator, _ in factor_graph.eliminators:
        yield from _factor_graphs(eliminator.factor_graph)
