"""What is read from a model once, whatever its data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorConstant
from scipy.cluster.hierarchy import DisjointSet

from bayescheck.core.errors import BayescheckError
from bayescheck.model import families, missing
from bayescheck.model.families import Mass

_NO_FIXED_LIKELIHOOD = {
    "MinibatchRandomVariable": "`total_size`, which rescales its likelihood",
    "MinibatchOp": "`pm.Minibatch`, which changes the data at each call",
    "SimulatorRV": "`pm.Simulator`, whose likelihood is random",
}


@dataclass(frozen=True, eq=False)
class FreeGraph:
    """A free variable. `backward` is its value, `forward` the inverse applied to `given`."""

    rv: Any
    value: Any
    transform: Any
    mass: Mass
    imputed: bool
    discrete: bool

    @cached_property
    def backward(self) -> Any:
        if self.transform is None:
            return self.value
        return self.transform.backward(self.value, *self.rv.owner.inputs)

    @cached_property
    def has_fixed_transform(self) -> bool:
        """Whether it reads neither data nor parents."""
        roots = (each for each in ancestors([self.backward]) if each.owner is None)
        return all(each is self.value or isinstance(each, Constant) for each in roots)

    @cached_property
    def log_jacobian(self) -> Any:
        if self.transform is None:
            return None
        return self.transform.log_jac_det(self.value, *self.rv.owner.inputs)

    @cached_property
    def given(self) -> Any:
        return self.rv.type()

    @cached_property
    def forward(self) -> Any:
        return self._transformed(self.given)

    @cached_property
    def example(self) -> Any:
        """Some value on the unconstrained scale; only its shape is of use."""
        try:
            return self._transformed(support_point(self.rv))
        except NotImplementedError:
            return self._transformed(self.rv)

    def _transformed(self, value: Any) -> Any:
        if self.transform is None:
            return value
        return self.transform.forward(value, *self.rv.owner.inputs)


class Graphs:
    """A model's graphs by name. It must not refer to the model, which keys a weak cache."""

    def __init__(self, model: Any) -> None:
        self.fingerprint = _fingerprint(model)
        self.random = {rv.name: rv for rv in model.basic_RVs}
        self.potentials = {each.name: each for each in model.potentials}
        self.deterministics = {each.name: each for each in model.deterministics}
        self.observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.data = {each.name: each for each in model.data_vars}
        _refuse_random_likelihoods(self.random, self.observed, self.potentials)
        self.free = {rv.name: _free_graph(model, rv, self.observed) for rv in model.free_RVs}
        self.pymc_logps = _log_densities(model, self.free)
        self.logps = _with_missing_values(model, self.free, self.pymc_logps)
        graphs = [*model.named_vars.values(), *self.logps.values(), *self.observed.values()]
        everything = list(ancestors([*graphs, *model.dim_lengths.values()]))
        self.shared = [
            each
            for each in everything
            if isinstance(each, SharedVariable) and not isinstance(each.type, RandomType)
        ]
        self.has_dims = any(hasattr(each.type, "dims") for each in everything)
        # Constants hold the user's own arrays, or views of them, which may change.
        self.arrays = {each: each.data.copy() for each in _arrays(everything)}
        values = {free.value: name for name, free in self.free.items()}
        # The free variables that each factor's log density depends on.
        self.parents = {
            name: frozenset(values[each] for each in ancestors([logp]) if each in values) - {name}
            for name, logp in self.logps.items()
        }
        self.memo: dict[Any, Any] = {}

    @classmethod
    def of(cls, model: Any) -> Graphs:
        graphs = _KNOWN.get(model)
        if graphs is None or graphs.fingerprint != _fingerprint(model) or graphs._is_stale():
            graphs = _KNOWN[model] = cls(model)
        return graphs

    def _is_stale(self) -> bool:
        return not all(np.array_equal(k.data, v, equal_nan=True) for k, v in self.arrays.items())

    def with_ancestors(self, factors: Iterable[str]) -> set[str]:
        kept = set(factors)
        while missing := set().union(*(self.parents[name] for name in kept)) - kept:
            kept |= missing
        return kept

    def separate(self, factors: tuple[str, ...]) -> list[tuple[str, ...]]:
        """`factors` in sets that share no free variable, so that their integrals multiply."""
        if factors not in self.memo:
            sets = DisjointSet(factors)
            for name in factors:
                for parent in self.parents[name]:
                    sets.merge(name, parent)
            parts: dict[str, list[str]] = {}
            for name in factors:
                parts.setdefault(sets[name], []).append(name)
            self.memo[factors] = [tuple(part) for part in parts.values()]
        return self.memo[factors]

    def reads(self, graph: Any) -> frozenset[str]:
        """The free variables that `graph`, a part of the model, takes directly."""
        if graph not in self.memo:
            found = set(ancestors([graph], blockers=list(self.random.values())))
            self.memo[graph] = frozenset(n for n, free in self.free.items() if free.rv in found)
        return self.memo[graph]


_KNOWN: WeakKeyDictionary[Any, Graphs] = WeakKeyDictionary()


def _fingerprint(model: Any) -> list[int]:
    parts = (model.named_vars, model.rvs_to_values, model.rvs_to_transforms)
    return [id(each) for part in parts for each in part.values()]


def _refuse_random_likelihoods(*graphs: dict[str, Any]) -> None:
    for name, graph in (item for group in graphs for item in group.items()):
        ops = {type(each.owner.op) for each in ancestors([graph]) if each.owner}
        for kind in (base.__name__ for op in ops for base in op.__mro__):
            if kind in _NO_FIXED_LIKELIHOOD:
                raise BayescheckError(
                    f"{name!r} uses {_NO_FIXED_LIKELIHOOD[kind]}, so there is no fixed likelihood "
                    "to integrate. Give the model all the data and an ordinary distribution."
                )


def _arrays(variables: Iterable[Any]) -> Iterator[Any]:
    for each in variables:
        if isinstance(each, TensorConstant) and each.ndim:
            yield each
        elif each.owner and isinstance(each.owner.op, HasInnerGraph) and each.index == 0:
            yield from _arrays(ancestors(each.owner.op.inner_outputs))


def _observed_part(name: str) -> str:
    return name.removesuffix("unobserved") + "observed"


def _free_graph(model: Any, rv: Any, observed: dict[str, Any]) -> FreeGraph:
    discrete, named = families.is_discrete(rv), set(model.basic_RVs)
    imputed = rv.name.endswith("_unobserved") and _observed_part(rv.name) in observed
    transform = None if discrete else model.rvs_to_transforms[rv]
    mass = families.prior_mass(rv, transform, named)
    if imputed and missing.is_partly_observed(rv):
        restored = missing.restoring(rv, observed[_observed_part(rv.name)])
        transform, within = restored or (transform, rv)
        if within is not None and families.has_atoms(within):
            raise BayescheckError(
                f"{rv.name!r} stands for missing values of a distribution with atoms, which PyMC "
                "imputes as if it had none. Drop the missing rows."
            )
        if restored:
            mass = Mass.ONE if within is None else families.prior_mass(within, None, named)
    return FreeGraph(rv, model.rvs_to_values[rv], transform, mass, imputed, discrete)


def _log_densities(model: Any, free: dict[str, FreeGraph]) -> dict[str, Any]:
    names = [each.name for each in (*model.free_RVs, *model.observed_RVs, *model.potentials)]
    changed = {each.rv: None for each in free.values() if not _keeps_transform(model, each)}
    view = viewed(model, rvs_to_transforms=model.rvs_to_transforms | changed)
    try:
        return dict(zip(names, view.logp(sum=False), strict=True))
    except (NotImplementedError, RuntimeError, ValueError, AttributeError) as error:
        raise BayescheckError(
            f"PyMC cannot derive this model's log density: {error} "
            "Change the model until `model.logp()` works."
        ) from error


def _keeps_transform(model: Any, free: FreeGraph) -> bool:
    return free.transform is model.rvs_to_transforms[free.rv]


def _with_missing_values(
    model: Any, free: dict[str, FreeGraph], logps: dict[str, Any]
) -> dict[str, Any]:
    logps = dict(logps)
    for name, each in free.items():
        if each.imputed and missing.is_partly_observed(each.rv) and each.rv.owner.op.ndim_supp == 0:
            # PyMC computes both parts at once, but the observed one needs none of the missing.
            blank = pt.zeros(each.rv.owner.inputs[1].data.sum(), each.value.dtype)
            part = _observed_part(name)
            logps[part] = graph_replace(
                logps[part], {each.value: each.value.type.filter_variable(blank)}
            )
        if each.transform is not None and not _keeps_transform(model, each):
            value, jacobian = model.replace_rvs_by_values([each.backward, each.log_jacobian])
            replaced = graph_replace(list(logps.values()), {each.value: value}, strict=False)
            logps = dict(zip(logps, replaced, strict=True))
            logps[name] = jacobian + (logps[name] if jacobian.ndim else logps[name].sum())
    return logps


def viewed(model: Any, **attributes: Any) -> Any:
    """The same model with some attributes replaced, for PyMC's functions that only read it."""
    view = object.__new__(type(model))
    vars(view).update(vars(model), **attributes)
    return view
