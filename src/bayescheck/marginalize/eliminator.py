"""A log density as rows to be added up, each with the columns that it depends on.

Integrating some columns out replaces the rows that use them with the rows of an `Eliminator`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.seeds import child_seed
from bayescheck.core.threads import in_chunks
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import Term, shrunk
from bayescheck.expr.structure import Dependence
from bayescheck.expr.terms import without_noise

ELEMENTS_AT_ONCE = 2**19

type Redraw = Callable[[Array, Array], Array]
"""Given points and some columns: the points with those columns drawn from their prior."""


def marks(columns: Array, size: int) -> Array:
    marked = np.zeros(size, bool)
    marked[columns] = True
    return marked


class Eliminator(ABC):
    """Groups of columns, `members` (groups, width), that are independent given the others."""

    is_discrete = False

    def __init__(self, factor_graph: FactorGraph, members: Array) -> None:
        self.factor_graph, self.members = factor_graph, members
        size = factor_graph.dependence.size
        groups = np.arange(len(members)).repeat(members.shape[1])
        ones = np.ones(members.size, bool)
        self.membership = sparse.csr_array((ones, (members.ravel(), groups)), (size, len(members)))

    @cached_property
    def depends(self) -> Any:
        """For each group, the other columns that its integral depends on."""
        uses = (self.factor_graph.depends @ self.membership).T @ self.factor_graph.depends
        others = ~marks(self.members.ravel(), self.factor_graph.dependence.size)
        return sparse.csr_array(uses @ sparse.diags_array(others, dtype=bool))

    @cached_property
    def by_group(self) -> Collector:
        """The log density of each group."""
        return Collector(self.factor_graph, self.factor_graph.depends @ self.membership)

    def __call__(self, points: Array) -> Array:
        """The log integral of each group at each point, as (groups, count)."""
        return self.chunked(lambda part: [self.log_integrals(part)], points)[0]

    def drawn(self, points: Array, rng: np.random.Generator) -> Array:
        """As `filled`, for any number of points."""
        seed = child_seed(rng)

        def fill(rows: Array) -> list[Array]:
            return [self.filled(points[rows], np.random.default_rng([seed, rows[0]])).T]

        return self.chunked(fill, np.arange(len(points)))[0].T

    def chunked(self, function: Callable[[Array], list[Array]], points: Array) -> list[Array]:
        chunk = max(ELEMENTS_AT_ONCE // self.footprint, 1)
        threaded = self.cost * len(points) > 0.01 and not self.factor_graph.black_box
        return in_chunks(
            function, points, min(chunk, len(points) // 2 + 1) if threaded else chunk, threaded
        )

    @property
    @abstractmethod
    def cost(self) -> float:
        """Rough seconds for one point."""

    @property
    @abstractmethod
    def footprint(self) -> int:
        """How many numbers are held for one point."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def log_integrals(self, points: Array) -> Array: ...

    def filled(self, points: Array, rng: np.random.Generator) -> Array:
        """`points`, with this eliminator's columns drawn from their conditional posterior."""
        return self.drawn_with_density(points, rng)[0]

    @abstractmethod
    def drawn_with_density(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """As `filled`, with the draws' conditional log density as this eliminator works it out."""

    @abstractmethod
    def errors(self, points: Array, redraw: Redraw) -> Array:
        """The error of the summed log integrals at each point, from an independent, finer rule."""

    def refine(self) -> bool:
        """Move to a finer rule, if there is one."""
        return False


@dataclass(frozen=True)
class FactorGraph:
    """Terms of the model, and eliminators with a mark on each of their groups that counts here."""

    dependence: Dependence
    terms: tuple[Term, ...]
    eliminators: tuple[tuple[Eliminator, Array], ...] = ()

    @cached_property
    def patterns(self) -> list[Any]:
        own = [self.dependence(term.node) for term in self.terms]
        return own + [
            eliminator.depends[np.flatnonzero(counted)] for eliminator, counted in self.eliminators
        ]

    @cached_property
    def depends(self) -> Any:
        """The columns that each row uses: the rows of all terms, then of all eliminators."""
        nothing = sparse.csr_array((0, self.dependence.size), dtype=bool)
        return sparse.vstack([nothing, *self.patterns], format="csr")

    @cached_property
    def program(self) -> Program:
        return Program([term.node for term in self.terms])

    @property
    def cost(self) -> float:
        rows = sum(term.node.size for term in self.terms)
        return (
            self.program.cost
            + 1e-9 * rows
            + sum(eliminator.cost for eliminator, _ in self.eliminators)
        )

    @property
    def black_box(self) -> bool:
        return self.program.opaque or any(
            eliminator.factor_graph.black_box for eliminator, _ in self.eliminators
        )

    def split(self, columns: Array) -> tuple[FactorGraph, FactorGraph]:
        """The rows that use any of `columns`, and the others."""
        marked = marks(columns, self.dependence.size)
        touched = [pattern @ marked for pattern in self.patterns]
        return self._only(touched), self._only([~rows for rows in touched])

    def _only(self, kept: list[Array]) -> FactorGraph:
        terms: list[Term] = []
        for term, rows in zip(self.terms, kept, strict=False):
            terms += [term] if rows.all() else shrunk(Term(term.node, term.weights * rows))
        eliminators = [
            (eliminator, marks(np.flatnonzero(counted)[rows], len(counted)))
            for (eliminator, counted), rows in zip(
                self.eliminators, kept[len(self.terms) :], strict=True
            )
            if rows.any()
        ]
        return FactorGraph(self.dependence, tuple(terms), tuple(eliminators))

    def with_eliminator(self, eliminator: Eliminator) -> FactorGraph:
        everyone = np.ones(len(eliminator.members), bool)
        return FactorGraph(self.dependence, self.terms, (*self.eliminators, (eliminator, everyone)))


class Collector:
    """Adds a factor graph's rows into groups by `assignment` (rows, groups), or else into one."""

    def __init__(self, factor_graph: FactorGraph, assignment: Any = None) -> None:
        self._factor_graph = factor_graph
        weights = [term.weights for term in factor_graph.terms]
        weights += [np.ones(counted.sum()) for _, counted in factor_graph.eliminators]
        ends = np.cumsum([0, *map(len, weights)])
        self.groups = 1 if assignment is None else assignment.shape[1]
        self._matrices = []
        for place, weight in enumerate(weights):
            rows = (
                np.ones((len(weight), 1))
                if assignment is None
                else assignment[ends[place] : ends[place + 1]]
            )
            self._matrices.append(sparse.csr_array(sparse.csr_array(rows).T * weight))

    def __call__(self, points: Array) -> Array:
        """(groups, count); -inf where a group's density is zero or undefined."""
        factor_graph = self._factor_graph
        total, size = factor_graph.program(points, self._summed)
        for (eliminator, counted), matrix in zip(
            factor_graph.eliminators, self._matrices[len(factor_graph.terms) :], strict=True
        ):
            total = total + matrix @ eliminator(points)[counted]
        # A prior's normaliser stays among the terms, and what cancels it goes into an eliminator.
        return without_noise(total, size)

    def _summed(self, values: list[Array]) -> list[Array]:
        total = size = np.zeros((self.groups, 1))
        for matrix, value in zip(self._matrices, values, strict=False):
            part = matrix @ value.reshape(-1, value.shape[-1])
            total, size = total + part, size + np.abs(part)
        return [np.where(total < np.inf, total, -np.inf), size]
