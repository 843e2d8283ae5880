"""The exact posterior of a density: its closed forms, times a numerical solution of the rest."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.density.algebra import nodes
from bayescheck.density.density import Density
from bayescheck.numerics.integrand import Budget
from bayescheck.reference.closed import ClosedForm, Family
from bayescheck.reference.conjugate import conjugate
from bayescheck.reference.marginal import Continuous, Discrete
from bayescheck.reference.normal_model import normal_model
from bayescheck.reference.quantities import Quantities
from bayescheck.reference.solve import Solution, solved
from bayescheck.reference.tables import Table

MOST_NAMED = 4


class Posterior:
    """`log_integral` is that of the density as written, whatever the mass of its prior."""

    def __init__(self, density: Density, tolerance: float | None, budget: Budget) -> None:
        self.density = density
        found = (conjugate(density, variable.name) for variable in density.variables)
        self.closed: list[ClosedForm] = [form for form in found if form]
        done = {name for form in self.closed for name in form.factors}
        self.solution: Solution | None = None
        if rest := [name for name in density.factors if name not in done]:
            part = density.part(rest)
            if form := normal_model(part):
                self.closed.append(form)
            else:
                self.solution = solved(part, tolerance, budget)
        self.log_integral = sum(form.log_z for form in self.closed)
        self.error = sum(form.error for form in self.closed)
        if self.solution:
            self.log_integral += self.solution.rule.log_total
            self.error += self.solution.error
        self.families: dict[str, Family] = {
            name: family for form in self.closed for name, family in form.families.items()
        }
        self._quantities: dict[frozenset[str], Quantities] = {}
        self._moments: dict[str, Array] = {}
        self._tables: dict[str, list[Callable[[], Table]]] = {}
        self._marginals: dict[tuple[str, int], Any] = {}

    @property
    def method(self) -> str:
        named = [f"{name} ~ {family}" for name, family in self.families.items()]
        named[MOST_NAMED:] = [f"{len(named) - MOST_NAMED} more"] * (len(named) > MOST_NAMED)
        parts = [f"closed form: {', '.join(named)}"] if named else []
        return (
            "; ".join(parts + ([self.solution.description] if self.solution else []))
            or "nothing to integrate"
        )

    def points(self, count: int, rng: np.random.Generator, density: Density | None = None) -> Array:
        """Independent draws, as points of `density`: this one's, or a separate part of it."""
        density, solution = density or self.density, self.solution
        names = {variable.name for variable in density.variables}
        points = np.zeros((count, density.size))
        for form in (each for each in self.closed if names & set(each.families)):
            density.place(form.draw(count, rng), points)
        if solution and any(each.name in names for each in solution.density.variables):
            drawn = solution.completed(solution.sampler.draws(count, rng), rng)
            for variable in solution.density.variables:
                points[:, density[variable.name].columns] = drawn[:, variable.columns]
        return points

    def quantities(self, variables: Iterable[str]) -> Quantities:
        """For functions of `variables`: they need only the parts of the model that hold those."""
        variables, solution = set(variables), self.solution
        forms = [form for form in self.closed if variables & set(form.families)]
        factors = {name for form in forms for name in form.factors}
        if solution and (variables - set(self.families) or not forms):
            factors |= set(solution.density.factors)
        key = frozenset(factors)
        if key not in self._quantities:
            alone = solution if not forms else None
            part = alone.density if alone else self.density.part(factors)
            self._quantities[key] = Quantities(
                part, alone, lambda n, rng: self.points(n, rng, part)
            )
        return self._quantities[key]

    def _quantities_of(self, name: str) -> Quantities:
        graphs = self.density.graphs
        return self.quantities(
            [name] if name in graphs.free else graphs.reads(graphs.deterministics[name])
        )

    def moments(self, names: Iterable[str]) -> dict[str, Array]:
        """For each name, (3, elements): means, sds, and the Monte Carlo error of the means."""
        names = list(names)
        together: dict[Quantities, list[str]] = {}
        for name in (each for each in names if each not in self._moments):
            if name in self.families:
                found = self.families[name].moments()
                self._moments[name] = np.vstack([found, np.zeros(found.shape[1])])
            else:
                together.setdefault(self._quantities_of(name), []).append(name)
        for quantities, group in together.items():
            parts = [quantities.density.node(name) for name in group]
            ends = np.cumsum([part.size for part in parts])[:-1]
            results = np.split(quantities.moments(nodes.concat(parts)), ends, axis=1)
            self._moments.update(zip(group, results, strict=True))
        return {name: self._moments[name] for name in names}

    def marginal(self, name: str, element: int) -> Any:
        if (name, element) not in self._marginals:
            self._marginals[name, element] = self._marginal(name, element)
        return self._marginals[name, element]

    def _marginal(self, name: str, element: int) -> Any:
        if name in self.families:
            return self.families[name].marginal(element)
        if name not in self._tables:
            quantities, graphs = self._quantities_of(name), self.density.graphs
            whole = not (graphs.random | graphs.deterministics)[name].dtype.startswith("float")
            self._tables[name] = quantities.tables(quantities.density.node(name), whole)
        table = self._tables[name][element]()
        if not table.masses.sum() > 0:
            raise NoExactAnswer(f"{name!r} is not a number where the posterior has its mass.")

        def moments() -> tuple[float, float]:
            mean, sd, _ = self.moments([name])[name][:, element]
            return float(mean), float(sd)

        kind = Discrete if len(table.values) == len(table.masses) else Continuous
        return kind(table.values, table.masses, moments, table.error)
