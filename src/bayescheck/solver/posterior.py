"""The exact posterior of a density: the product of those of its separate parts."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.core.moment_flaws import Flaw, confirmed
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.shrinking import selected
from bayescheck.marginalize.closed import ClosedForm, Family
from bayescheck.marginalize.conjugate import conjugate
from bayescheck.marginalize.normal_model import normal_model
from bayescheck.model import witness
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import Budget
from bayescheck.solver.marginals.marginal import Continuous, Discrete, Mixed
from bayescheck.solver.marginals.quantities import Quantities
from bayescheck.solver.marginals.quasi import dirichlet_stage
from bayescheck.solver.marginals.smoothness import is_plain
from bayescheck.solver.marginals.tables import Table
from bayescheck.solver.solve import Solution, default_tolerance, solved

MOST_NAMED = 4
SHORTEST_STRETCH = 512


def _abridged(items: list[str]) -> list[str]:
    more = len(items) - MOST_NAMED
    return [*items[:MOST_NAMED], f"{more} more"] if more > 1 else items


def _solved_parts(
    density: Density, tolerance: float, budget: Budget
) -> tuple[list[ClosedForm], list[Solution]]:
    closed, solutions = [], []
    parts = density.graphs.separate(density.factors)
    for factors in parts:
        free = [name for name in factors if name in density.graphs.free]
        form = conjugate(density, free[0]) if len(free) == 1 else None
        if form := form or normal_model(part := density.part(factors)):
            closed.append(form)
        else:
            solutions.append(solved(part, tolerance / len(parts), budget))
    if solutions or density.graphs.deterministics:
        witness.confirm_values(density, _joined_points(density, closed, solutions))
    return closed, solutions


def _joined_points(density: Density, closed: list[ClosedForm], solutions: list[Solution]) -> Array:
    """The points at which each part was confirmed, side by side."""
    count = max((len(each.confirmed) for each in solutions), default=witness.affordable(density))
    points = np.zeros((count, density.size))
    for form in closed:
        density.place(form.draw(count, np.random.default_rng(0)), points)
    for solution in solutions:
        own = solution.confirmed[np.arange(count) % len(solution.confirmed)]
        for variable in solution.density.variables:
            points[:, density[variable.name].columns] = own[:, variable.columns]
    return points[np.isfinite(points).all(axis=1)]


class Posterior:
    """`log_integral` is that of the density as written, whatever the mass of its prior."""

    def __init__(
        self, density: Density, tolerance: float | None, budget: Budget, share: float = 1.0
    ) -> None:
        """It may use `share` of `tolerance`, or of the default for its size."""
        self.density = density
        tolerance = share * (tolerance or default_tolerance(int((~density.discrete).sum())))
        self.closed, self.solutions = witness.witnessed(
            density, lambda: _solved_parts(density, tolerance, budget)
        )
        self.log_integral = sum(form.log_z for form in self.closed)
        self.log_integral += sum(each.rule.log_total for each in self.solutions)
        self.error = sum(each.error for each in self.closed) + sum(
            each.error for each in self.solutions
        )
        self.families: dict[str, Family] = {
            name: family for form in self.closed for name, family in form.families.items()
        }
        self._quantities: dict[frozenset[str], Quantities] = {}
        self._moments: dict[tuple[str, int], Array] = {}
        self._tables: dict[str, list[Callable[[], Table]]] = {}
        self._marginals: dict[tuple[str, int], Any] = {}

    @property
    def method(self) -> str:
        named = [f"{name} ~ {family}" for name, family in self.families.items()]
        parts = [f"closed form: {', '.join(_abridged(named))}"] if named else []
        routes = [each.description for each in self.solutions if each.density.size]
        return "; ".join(parts + _abridged(routes)) or "no parameters to integrate"

    def points(self, count: int, rng: np.random.Generator, density: Density | None = None) -> Array:
        """Independent draws, as points of `density`: this one's, or some separate parts of it."""
        density = density or self.density
        points, factors = np.zeros((count, density.size)), set(density.factors)
        for form in (each for each in self.closed if factors.issuperset(each.factors)):
            density.place(form.draw(count, rng), points)
        for solution in (
            each for each in self.solutions if factors.issuperset(each.density.factors)
        ):
            drawn = solution.completed(solution.sampler.draws(count, rng), rng)
            for variable in solution.density.variables:
                points[:, density[variable.name].columns] = drawn[:, variable.columns]
        return points

    def quantities(self, variables: Iterable[str]) -> Quantities:
        """For functions of `variables`: they need only the parts of the model that hold those."""
        parts = self.density.graphs.separate(self.density.factors)
        key = frozenset(
            name for part in parts if set(part).intersection(variables) for name in part
        )
        if key not in self._quantities:
            own = next((each for each in self.solutions if key == set(each.density.factors)), None)
            part = own.density if own else self.density.part(key)
            draws, direct = partial(self.points, density=part), None
            family = self.families.get(name := part.variables[0].name) if part.size else None
            if family and family.name == "Dirichlet" and len(part.variables) == 1:
                direct = dirichlet_stage(part, name, family.parameters[0])
            self._quantities[key] = Quantities(part, own, draws, direct)
        return self._quantities[key]

    def _quantities_of(self, name: str) -> Quantities:
        graphs = self.density.graphs
        return self.quantities(
            [name] if name in graphs.free else graphs.reads(graphs.deterministics[name])
        )

    @cached_property
    def _in_a_block_with(self) -> dict[str, list[str]]:
        """Variables of one eliminator share most of the work on their moments."""
        eliminators = (
            (each.density, eliminator) for each in self.solutions for eliminator in each.eliminators
        )
        blocks = [density.names_in(eliminator.members) for density, eliminator in eliminators]
        return {name: block for block in blocks for name in block}

    def moments(self, places: Sequence[tuple[str, int]]) -> Array:
        """A row for each name and element, with the five numbers of `moment_flaws`."""
        # A long Deterministic is worked out in stretches, as they are asked for.
        stretch = max(self.density.size, SHORTEST_STRETCH)
        together: dict[tuple[Quantities, str], dict[tuple[str, int], Node]] = {}
        wanted = dict.fromkeys((name, at - at % stretch) for name, at in places)
        for name, _ in list(wanted):
            wanted |= dict.fromkeys((each, 0) for each in self._in_a_block_with.get(name, ()))
        for name, start in wanted:
            if (name, start) in self._moments:
                continue
            if name in self.families:
                found = self.families[name].moments()
                self._moments[name, start] = found[:, start : start + stretch]
                continue
            quantities = self._quantities_of(name)
            node = quantities.density.node(name)
            if node.size > stretch:
                node = selected(node, node.shape, np.arange(node.size)[start : start + stretch])
            # A step or kink in one quantity must not send the others down a slower route.
            apart = "" if is_plain(node, quantities.density.discrete) else name
            together.setdefault((quantities, apart), {})[name, start] = node
        for (quantities, _), parts in together.items():
            ends = np.cumsum([part.size for part in parts.values()])[:-1]
            results = np.split(quantities.moments(nodes.concat(parts.values())), ends, axis=1)
            self._moments.update(zip(parts, results, strict=True))
        rows = [self._moments[name, at - at % stretch][:, at % stretch] for name, at in places]
        return np.reshape(rows, (-1, 5))

    def _moment(self, name: str, element: int, which: int) -> float:
        """The mean (0) or the sd (1). One that fell short among many gets more work alone."""
        [found] = self.moments([(name, element)])
        if found[3 + which] == Flaw.IMPRECISE:
            quantities = self._quantities_of(name)
            node = quantities.density.node(name)
            node = selected(node, node.shape, np.array([element]))
            found = quantities.moments(node, wanted=which + 1, patient=True)[:, 0]
        return confirmed(found, which, self._subject(name, element))

    def _subject(self, name: str, element: int) -> str:
        return repr(self.density.labels.of(name)[element])

    def marginal(self, name: str, element: int) -> Any:
        if (name, element) not in self._marginals:
            self._marginals[name, element] = self._marginal(name, element)
        return self._marginals[name, element]

    def _marginal(self, name: str, element: int) -> Any:
        if name in self.families:
            return self.families[name].marginal(element, repr(name))
        moments, graphs = cache(partial(self._moment, name, element)), self.density.graphs
        dtype = (graphs.random | graphs.deterministics)[name].dtype
        if dtype == "bool":
            [[chance, sd, error, *_]] = self.moments([(name, element)])
            if not np.isnan(chance + sd):
                masses = np.array([1 - chance, chance])
                error = max(4 * error, 1e-4 * sd, self.error)
                return Discrete(np.array([0.0, 1.0]), masses, moments, error)
        if name not in self._tables:
            quantities, whole = self._quantities_of(name), not dtype.startswith("float")
            self._tables[name] = quantities.tables(quantities.density.node(name), whole)
        table = self._tables[name][element]()
        if np.isnan(table.error):
            raise NoExactAnswer(
                f"{self._subject(name, element)} has no distribution: it is NaN with positive "
                "probability. Define it for every value of the parameters, as with `pt.switch`."
            )
        at_atoms, between = table.chances.sum(), table.masses.sum()
        if not between > 0:
            return Discrete(table.atoms, table.chances, moments, table.error)
        rest = Continuous(table.knots, table.masses, moments, table.error)
        if not at_atoms > 0:
            return rest
        points = Discrete(table.atoms, table.chances, moments, table.error)
        return Mixed(points, rest, at_atoms / (at_atoms + between))
