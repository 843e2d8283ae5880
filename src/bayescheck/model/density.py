"""A model at one state of its data, as a log density of batches of points."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.expr import nodes
from bayescheck.expr.gradient import Gradient
from bayescheck.expr.nodes import Node, datum
from bayescheck.expr.pointwise import apply
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import selected
from bayescheck.expr.terms import Terms
from bayescheck.model import bambi_models, description, families, forward, undefined
from bayescheck.model import data as model_data
from bayescheck.model.families import Mass
from bayescheck.model.graphs import Graphs
from bayescheck.model.invalid_parameters import has_invalid_parameters
from bayescheck.model.labels import Labels
from bayescheck.model.translation.lowering import Lowering

MOST_PARAMETERS = 200_000


@dataclass(frozen=True)
class Variable:
    """A free variable: `columns` of a point hold it, unconstrained, and `node` is its value."""

    name: str
    columns: slice
    discrete: bool
    node: Node

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def indices(self) -> Array:
        return np.arange(self.columns.start, self.columns.stop)


class Density:
    """Points are rows on PyMC's unconstrained scale, in the order of `model.value_vars`.

    One thing differs from PyMC: a circular variable's one period is stretched over the whole line.
    `factors` are the names of the distributions and Potentials that make up the density, and
    `prior_factors` those of them that count as its prior. `shared` is a copy of the model's
    `pm.Data`, and `compiled` names what PyTensor computes because its translation was wrong.
    """

    def __init__(
        self,
        model: Any,
        graphs: Graphs,
        shared: Mapping[Any, Any],
        coords: Mapping[str, Any],
        factors: Iterable[str],
        prior_factors: Iterable[str],
        compiled: frozenset[str] = frozenset(),
    ) -> None:
        self.model, self.graphs, self.shared, self.coords = model, graphs, shared, dict(coords)
        self.factors, self.prior_factors = tuple(factors), tuple(prior_factors)
        self.memo: dict[Any, Any] = {}
        self._bound: dict[Any, Node] = {each: datum(value) for each, value in shared.items()}
        self.compiled = compiled
        self._observed = {graphs.random[name]: value for name, value in graphs.observed.items()}
        self.stretches: dict[str, Node] = {}
        self.lower = Lowering(self.leaf)
        self.size = 0
        self.variables = tuple(self._declare(name) for name in graphs.free if name in self.factors)
        model_data.require_whole_counts(graphs, self.lower)

    @classmethod
    def of(cls, model: Any = None) -> Density:
        """The model, or the one in context, with its data as they are now."""
        model = pm.Model.get_context(error_if_none=False) if model is None else model
        model = bambi_models.as_pymc(model) if bambi_models.is_bambi(model) else model
        if not hasattr(model, "free_RVs"):
            given = "no model was given" if model is None else f"got a {type(model).__name__}"
            raise BayescheckError(
                f"Expected a pm.Model or a bambi.Model, but {given}. Pass one, or call this inside "
                "`with pm.Model():`."
            )
        graphs = Graphs.of(model)
        shared = {each: each.get_value() for each in graphs.shared}
        coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
        return cls(model, graphs, shared, coords, graphs.logps, graphs.free)

    def _with(self, **changes: Any) -> Density:
        return Density(self.model, self.graphs, **self._state | changes)

    @property
    def _state(self) -> dict[str, Any]:
        names = ("shared", "coords", "factors", "prior_factors", "compiled")
        return {name: getattr(self, name) for name in names}

    def leave_to_pytensor(self, names: Iterable[str]) -> None:
        """Start again with these factors or Deterministics compiled, and not translated."""
        model, graphs = self.model, self.graphs
        state: dict[str, Any] = self._state | {"compiled": self.compiled.union(names)}
        vars(self).clear()
        Density.__init__(self, model, graphs, **state)

    def _lowered(self, name: str, graph: Any) -> Node:
        return self.lower.compiled(graph) if name in self.compiled else self.lower(graph)

    def with_data(
        self, data: Mapping[str, Any], coords: Mapping[str, Any] | None = None
    ) -> Density:
        """Other values for some `pm.Data`. A dimension whose length changes loses its labels."""
        shared, labels = model_data.replaced(self.model, self.shared, self.coords, data)
        return self._with(shared=shared, coords=labels | dict(coords or {}))

    def with_potentials(self, roles: Mapping[str, str] | None) -> Density:
        """The same density, with the Potentials whose role is "prior" counted in the prior."""
        prior = [name for name in self.factors if name in self.graphs.free]
        prior += [name for name in self.potentials if (roles or {}).get(name) == "prior"]
        return self if tuple(prior) == self.prior_factors else self._with(prior_factors=prior)

    def part(self, factors: Iterable[str]) -> Density:
        """The product of some factors and of the priors of all that they depend on."""
        kept = self.graphs.with_ancestors(factors)
        if kept == set(self.factors):
            return self
        return self._with(
            factors=[name for name in self.factors if name in kept],
            prior_factors=[name for name in self.prior_factors if name in kept],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.model, *self._state.values())

    def leaf(self, variable: Any) -> Node | None:
        """The node of a parameter, an observation or a datum."""
        if variable in self._observed:
            return self.lower(self._observed[variable])
        if variable in self.graphs.arrays and variable not in self._bound:
            self._bound[variable] = datum(self.graphs.arrays[variable])
        return self._bound.get(variable)

    def _declare(self, name: str) -> Variable:
        free = self.graphs.free[name]
        shape = free.value.type.shape
        if None in shape:
            shape = Lowering(self.leaf)(free.example).shape
        where = slice(self.size, self.size + math.prod(shape))
        self.size = where.stop
        if self.size > MOST_PARAMETERS:
            raise BayescheckError(
                f"With {name!r} the model has more than {MOST_PARAMETERS:,} parameters, which is "
                "the limit. Check a smaller version of it."
            )
        value = nodes.columns(where, shape, discrete=free.discrete)
        if families.is_circular(free.transform):
            turn = apply("sigmoid", value)
            slope = apply("mul", 2 * math.pi, apply("mul", turn, apply("sub", 1.0, turn)))
            self.stretches[name] = apply("log", slope)
            value = apply("sub", apply("mul", 2 * math.pi, turn), math.pi)
        self._bound[free.value] = value
        self._bound[free.rv] = self._lowered(name, free.backward) if free.transform else value
        return Variable(name, where, free.discrete, self._bound[free.rv])

    def names_in(self, columns: Array) -> list[str]:
        """The variables that hold any of `columns`."""
        return [each.name for each in self.variables if np.isin(each.indices, columns).any()]

    def __getitem__(self, name: str) -> Variable:
        return next(variable for variable in self.variables if variable.name == name)

    @cached_property
    def discrete(self) -> Array:
        counts = [len(variable.indices) for variable in self.variables]
        return np.repeat(np.array([each.discrete for each in self.variables], bool), counts)

    @property
    def potentials(self) -> tuple[str, ...]:
        return tuple(name for name in self.factors if name in self.graphs.potentials)

    @property
    def improper(self) -> tuple[str, ...]:
        names = (variable.name for variable in self.variables)
        return tuple(name for name in names if self.graphs.free[name].mass is Mass.INFINITE)

    def mass(self, name: str) -> Mass:
        """What is known of a free variable's mass without integrating it."""
        free = self.graphs.free[name]
        normalised = free.mass in (Mass.ONE, Mass.CUT)
        return (
            Mass.UNKNOWN
            if normalised and not free.imputed and self.has_invalid_parameters(name)
            else free.mass
        )

    def has_invalid_parameters(self, name: str) -> bool:
        """Whether a free variable's parents can give it an invalid parameter."""
        if ("invalid", name) not in self.memo:
            self.memo["invalid", name] = bool(self.graphs.parents[name]) and has_invalid_parameters(
                self, name
            )
        return self.memo["invalid", name]

    @cached_property
    def observed(self) -> dict[str, Array]:
        values = {n: self.graphs.observed[n] for n in self.factors if n in self.graphs.observed}
        return {name: self.lower(value).value.astype(value.dtype) for name, value in values.items()}

    @property
    def data(self) -> dict[str, Array]:
        return {name: self.shared[each].copy() for name, each in self.graphs.data.items()}

    @cached_property
    def dims(self) -> dict[str, list[str]]:
        return {
            name: [f"{name}_dim_{axis}" if dim is None else dim for axis, dim in enumerate(dims)]
            for name, dims in self.model.named_vars_to_dims.items()
        }

    @cached_property
    def deterministics(self) -> dict[str, Node]:
        """Those that are functions of this density's parameters, and not random beyond that."""
        names = {variable.name for variable in self.variables}
        lowered = {
            name: self._lowered(name, graph)
            for name, graph in self.graphs.deterministics.items()
            if self.graphs.reads(graph) <= names
        }
        return {
            name: node
            for name, node in lowered.items()
            if not any(each.op == "random" for each in nodes.ordered([node]))
        }

    def node(self, name: str) -> Node:
        """The value of a free variable or a Deterministic."""
        return self[name].node if name in self.graphs.free else self.deterministics[name]

    @cached_property
    def labels(self) -> Labels:
        return Labels(self)

    def factor(self, name: str) -> list[Node]:
        """Nodes whose elements add up to one factor's log density."""
        jacobian = [self.stretches[name]] if name in self.stretches else []
        return [self._lowered(name, self.graphs.logps[name]), *jacobian]

    def terms(self, factors: Iterable[str]) -> Terms:
        key = tuple(factors)
        if key not in self.memo:
            self.memo[key] = Terms.of([node for name in key for node in self.factor(name)])
        return self.memo[key]

    def evaluate(self, factors: Iterable[str], points: Array) -> Array:
        """The sum of some factors; see `undefined` for what becomes of NaN."""
        points = np.asarray(points, dtype=float)
        return undefined.screened(self, points, self.terms(factors)(points))

    def log_density(self, points: Array) -> Array:
        return self.evaluate(self.factors, points)

    def log_prior(self, points: Array) -> Array:
        return self.evaluate(self.prior_factors, points)

    def log_likelihood(self, points: Array) -> Array:
        return self.evaluate((n for n in self.factors if n not in self.prior_factors), points)

    @cached_property
    def gradient(self) -> Gradient:
        """Call it with points, as `log_density`."""
        return Gradient(self.terms(self.factors), self.size)

    @cached_property
    def prior_gradient(self) -> Gradient:
        return Gradient(self.terms(self.prior_factors), self.size)

    def log_stretch(self, names: Iterable[str]) -> Terms:
        """Call it with points: what stretching these angles' periods adds to the log density."""
        return Terms.of([self.stretches[name] for name in names if name in self.stretches])

    def transform_memo(self, name: str) -> dict[Any, Any]:
        """For what is built from a variable's transform, which mostly serves all data alike."""
        variable, memo = self[name], self.graphs.memo
        memo = memo if self.graphs.free[name].has_fixed_transform else self.memo
        return memo.setdefault(("transform", name, variable.columns, variable.shape, self.size), {})

    def log_jacobian_of(self, name: str) -> Terms:
        """Call it with points: what a variable's transform adds to the log density."""
        memo, graph = self.transform_memo(name), self.graphs.free[name].log_jacobian
        if "jacobian" not in memo:
            parts = [] if graph is None else [self.lower(graph)]
            memo["jacobian"] = Terms.of([*parts, *filter(None, [self.stretches.get(name)])])
        return memo["jacobian"]

    def log_jacobian(self, points: Array) -> Array:
        parts = (self.log_jacobian_of(each.name)(points) for each in self.variables)
        return sum(parts, np.zeros(len(points)))

    @property
    def cost(self) -> float:
        """Rough seconds for one point, from the graph and not from a clock."""
        return self.terms(self.factors).program.cost

    def values(self, names: Iterable[str], points: Array) -> dict[str, Array]:
        """Free variables and Deterministics at `points`, each of shape (count, *shape)."""
        names = tuple(names)
        if ("values", names) not in self.memo:
            self.memo["values", names] = Program([self.node(name) for name in names])
        arrays = self.memo["values", names](np.asarray(points, dtype=float))
        values = {}
        for name, array in zip(names, arrays, strict=True):
            dtype = np.dtype((self.graphs.random | self.graphs.deterministics)[name].dtype)
            with np.errstate(invalid="ignore"):
                values[name] = np.moveaxis(array, -1, 0).astype(
                    float if dtype.kind == "f" else dtype, order="C"
                )
        return values

    def elements(self, name: str, positions: Sequence[int], points: Array) -> Array:
        """Some flat positions of one such variable, as (positions, count), without the others."""
        node = self.node(name)
        if list(positions) != list(range(node.size)):
            node = selected(node, node.shape, np.array(positions))
        values = Program([node])(np.asarray(points, dtype=float))[0]
        return values.reshape(len(positions), len(points)).astype(float, copy=False)

    def constrain(self, points: Array, deterministics: bool = False) -> dict[str, Array]:
        names = [variable.name for variable in self.variables]
        return self.values([*names, *(self.deterministics if deterministics else ())], points)

    def unconstrain(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `constrain`; not finite where a value lies outside the support."""
        count = len(next(iter(values.values()))) if values else 0
        return self.place(
            {v.name: values[v.name] for v in self.variables}, np.zeros((count, self.size))
        )

    def place(self, values: Mapping[str, Array], points: Array) -> Array:
        """Write some variables' constrained `values` into `points`, which hold their parents."""
        for variable in (each for each in self.variables if each.name in values):
            value = np.asarray(values[variable.name], dtype=float)
            points[:, variable.columns] = forward.unconstrained(self, variable.name, points, value)
        return points

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """Points spread like the prior, even an improper one. For searches only."""
        return forward.redrawn(self, np.zeros((count, self.size)), self.graphs.free, rng)

    def simulate(self, points: Array, rng: np.random.Generator) -> dict[str, Array]:
        """A new value of each observed variable for each point."""
        return forward.simulated(self, points, rng)

    def describe(self) -> list[tuple[str, str, str]]:
        """Each factor's name, role and distribution."""
        return description.described(self)


def _restored(model: Any, *state: Any) -> Density:
    return Density(model, Graphs.of(model), *state)
