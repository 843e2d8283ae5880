"""What is read from a model once, whatever its data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pymc.distributions.distribution import support_point
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from scipy.cluster.hierarchy import DisjointSet

from bayescheck.core.errors import BayescheckError
from bayescheck.density import families
from bayescheck.density.families import Mass

_NO_FIXED_LIKELIHOOD = {
    "MinibatchRandomVariable": "`total_size`, which rescales its likelihood",
    "MinibatchOp": "`pm.Minibatch`, which changes the data at each call",
    "SimulatorRV": "`pm.Simulator`, whose likelihood is random",
}


@dataclass(frozen=True)
class FreeGraph:
    """A free variable. `backward` is its value, `forward` the inverse applied to `given`."""

    rv: Any
    value: Any
    transform: Any
    mass: Mass
    imputed: bool

    @cached_property
    def backward(self) -> Any:
        if self.transform is None:
            return self.value
        return self.transform.backward(self.value, *self.rv.owner.inputs)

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
        named = set(model.basic_RVs)
        self.free = {
            rv.name: FreeGraph(
                rv,
                model.rvs_to_values[rv],
                model.rvs_to_transforms[rv],
                families.prior_mass(rv, model.rvs_to_transforms[rv], named),
                rv.name.endswith("_unobserved") and rv.name[:-10] + "observed" in self.observed,
            )
            for rv in model.free_RVs
        }
        self.logps = _log_densities(model)
        graphs = [*model.named_vars.values(), *self.logps.values(), *self.observed.values()]
        self.shared = [
            each
            for each in ancestors([*graphs, *model.dim_lengths.values()])
            if isinstance(each, SharedVariable) and not isinstance(each.type, RandomType)
        ]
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
        if graphs is None or graphs.fingerprint != _fingerprint(model):
            graphs = _KNOWN[model] = cls(model)
        return graphs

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


def _log_densities(model: Any) -> dict[str, Any]:
    names = [each.name for each in (*model.free_RVs, *model.observed_RVs, *model.potentials)]
    try:
        return dict(zip(names, model.logp(sum=False), strict=True))
    except (NotImplementedError, RuntimeError, ValueError) as error:
        raise BayescheckError(
            f"PyMC cannot derive this model's log density: {error} "
            "Change the model until `model.logp()` works."
        ) from error
