"""The exact posterior of a density: the product of those of its separate parts."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.density.algebra import nodes
from bayescheck.density.algebra.nodes import Node
from bayescheck.density.algebra.shrinking import selected
from bayescheck.density.density import Density
from bayescheck.numerics.integrand import Budget
from bayescheck.reference.closed import ClosedForm, Family
from bayescheck.reference.conjugate import conjugate
from bayescheck.reference.marginal import Continuous, Discrete
from bayescheck.reference.normal_model import normal_model
from bayescheck.reference.quantities import Quantities
from bayescheck.reference.solve import Solution, default_tolerance, solved
from bayescheck.reference.tables import Table

MOST_NAMED = 4
SHORTEST_STRETCH = 512


def _abridged(items: list[str]) -> list[str]:
    more = len(items) - MOST_NAMED
    return [*items[:MOST_NAMED], f"{more} more"] if more > 1 else items


class Posterior:
    """`log_integral` is that of the density as written, whatever the mass of its prior."""

    def __init__(
        self, density: Density, tolerance: float | None, budget: Budget, share: float = 1.0
    ) -> None:
        """It may use `share` of `tolerance`, or of the default for its size."""
        self.density = density
        self.closed: list[ClosedForm] = []
        self.solutions: list[Solution] = []
        parts = density.graphs.separate(density.factors)
        tolerance = tolerance or default_tolerance(int((~density.discrete).sum()))
        for factors in parts:
            free = [name for name in factors if name in density.graphs.free]
            form = conjugate(density, free[0]) if len(free) == 1 else None
            if form := form or normal_model(part := density.part(factors)):
                self.closed.append(form)
            else:
                self.solutions.append(solved(part, share * tolerance / len(parts), budget))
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
            self._quantities[key] = Quantities(part, own, lambda n, rng: self.points(n, rng, part))
        return self._quantities[key]

    def _quantities_of(self, name: str) -> Quantities:
        graphs = self.density.graphs
        return self.quantities(
            [name] if name in graphs.free else graphs.reads(graphs.deterministics[name])
        )

    @cached_property
    def _in_a_block_with(self) -> dict[str, list[str]]:
        """Variables of one layer share most of the work on their moments."""
        layers = ((each.density, layer) for each in self.solutions for layer in each.layers)
        blocks = [density.names_in(layer.members) for density, layer in layers]
        return {name: block for block in blocks for name in block}

    def moments(self, places: Sequence[tuple[str, int]]) -> Array:
        """For each name and element: the mean, the sd, and the Monte Carlo error of the mean."""
        # A long Deterministic is worked out in stretches, as they are asked for.
        stretch = max(self.density.size, SHORTEST_STRETCH)
        together: dict[Quantities, dict[tuple[str, int], Node]] = {}
        wanted = dict.fromkeys((name, at - at % stretch) for name, at in places)
        for name, _ in list(wanted):
            wanted |= dict.fromkeys((each, 0) for each in self._in_a_block_with.get(name, ()))
        for name, start in wanted:
            if (name, start) in self._moments:
                continue
            if name in self.families:
                found = self.families[name].moments()[:, start : start + stretch]
                self._moments[name, start] = np.vstack([found, np.zeros(found.shape[1])])
                continue
            quantities = self._quantities_of(name)
            node = quantities.density.node(name)
            if node.size > stretch:
                node = selected(node, node.shape, np.arange(node.size)[start : start + stretch])
            together.setdefault(quantities, {})[name, start] = node
        for quantities, parts in together.items():
            ends = np.cumsum([part.size for part in parts.values()])[:-1]
            results = np.split(quantities.moments(nodes.concat(parts.values())), ends, axis=1)
            self._moments.update(zip(parts, results, strict=True))
        rows = [self._moments[name, at - at % stretch][:, at % stretch] for name, at in places]
        return np.reshape(rows, (-1, 3))

    def marginal(self, name: str, element: int) -> Any:
        if (name, element) not in self._marginals:
            self._marginals[name, element] = self._marginal(name, element)
        return self._marginals[name, element]

    def _marginal(self, name: str, element: int) -> Any:
        if name in self.families:
            return self.families[name].marginal(element)

        def moments() -> tuple[float, float]:
            mean, sd, _ = self.moments([(name, element)])[0]
            return float(mean), float(sd)

        graphs = self.density.graphs
        dtype = (graphs.random | graphs.deterministics)[name].dtype
        if dtype == "bool":
            chance, _, error = self.moments([(name, element)])[0]
            masses = np.array([1 - chance, chance])
            return Discrete(np.array([0.0, 1.0]), masses, moments, max(3 * error, self.error))
        if name not in self._tables:
            quantities, whole = self._quantities_of(name), not dtype.startswith("float")
            self._tables[name] = quantities.tables(quantities.density.node(name), whole)
        table = self._tables[name][element]()
        if not table.masses.sum() > 0:
            # As in SciPy, a distribution that is not defined answers NaN to everything.
            return Family("", [], "norm", {"loc": np.nan, "scale": np.nan}).marginal(0)
        kind = Discrete if len(table.values) == len(table.masses) else Continuous
        return kind(table.values, table.masses, moments, table.error)
