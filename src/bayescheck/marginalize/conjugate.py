"""Conjugate pairs: a prior with fixed parameters whose variable only observations use, and plainly.

Each likelihood rule turns its data into increments of the prior's parameters and a constant. The
evidence is that constant times the ratio of the posterior's normaliser to the prior's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.expr.nodes import Node, positions, sources
from bayescheck.marginalize.closed import ClosedForm, Draw, Family
from bayescheck.marginalize.confirmation import confirms
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.model.parameters import family, parameters

DRAWS_CONFIRMED = 4


@dataclass(frozen=True)
class Use:
    """A node that is `scale` * variable[`index`] ** `power`, element by element."""

    index: Array
    scale: Any = 1.0
    power: float = 1.0


def use_of(node: Node, variable: Node) -> Use | None:
    if node is variable:
        return Use(positions(node.shape))
    varying = [each for each in node.inputs if not each.fixed]
    inner = use_of(varying[0], variable) if len(varying) == 1 and node.op in _SCALING else None
    if inner is None:
        return None
    index, scale, power = inner.index, inner.scale, inner.power
    first, last = node.inputs[0], node.inputs[-1]
    match node.op:
        case "gather" | "broadcast":
            places = sources(node)
            scale = (
                scale
                if np.ndim(scale) == 0
                else np.broadcast_to(scale, index.shape).ravel()[places]
            )
            return Use(index.ravel()[places], scale, power)
        case "mul":
            scale = first.value * scale
        case "div" if first.fixed:
            scale, power = first.value / scale, -power
        case "pow" if last.fixed and last.low == last.high:
            scale, power = scale**last.low, power * last.low
        case "sqrt" | "square":
            exponent = 0.5 if node.op == "sqrt" else 2.0
            scale, power = scale**exponent, power * exponent
        case _:
            return None
    return Use(np.broadcast_to(index, node.shape), scale, power)


_SCALING = ("gather", "broadcast", "mul", "div", "pow", "sqrt", "square")

# The increments of the prior's parameters, and the terms of the log constant.
type Update = tuple[list[Any], list[Any]]


def _bernoulli(y: Array, scale: Any) -> Update | None:
    return _binomial(y, scale, 1.0)


def _binomial(y: Array, scale: Any, n: Any) -> Update | None:
    if np.any(y > n):
        return None
    log_ways = [special.gammaln(n + 1), -special.gammaln(y + 1), -special.gammaln(n - y + 1)]
    return [y, n - y], log_ways


def _geometric(y: Array, scale: Any) -> Update | None:
    return ([1.0, y - 1], []) if np.all(y >= 1) else None


def _negative_binomial(y: Array, scale: Any, n: Any) -> Update | None:
    log_ways = [special.gammaln(y + n), -special.gammaln(n), -special.gammaln(y + 1)]
    return ([n, y], log_ways) if np.all(n > 0) else None


def _poisson(y: Array, exposure: Any) -> Update | None:
    return [y, exposure], [special.xlogy(y, exposure), -special.gammaln(y + 1)]


def _exponential(y: Array, scale: Any) -> Update | None:
    return [1.0, y / scale], [-np.log(scale)]


@dataclass(frozen=True)
class Rule:
    """The likelihood's parameter number `place` must be the variable to the `power`."""

    place: int
    update: Callable[..., Update | None]
    power: float = 1.0
    scaled: bool = False


RULES = {
    ("beta", "Bernoulli"): Rule(0, _bernoulli),
    ("beta", "Binomial"): Rule(1, _binomial),
    ("beta", "Geometric"): Rule(0, _geometric),
    ("beta", "NegBinomial"): Rule(1, _negative_binomial),
    ("gamma", "Poisson"): Rule(0, _poisson, scaled=True),
    ("gamma", "Exponential"): Rule(0, _exponential, power=-1.0, scaled=True),
}


def _prior(density: Density, name: str) -> tuple[str, list[Any]] | None:
    """The conjugate family and its parameters; a Gamma's second is its rate."""
    kind = family(density, name)
    if kind not in ("BetaClipped", "Beta", "Uniform", "Gamma", "Exponential", "Dirichlet"):
        return None
    given = parameters(density, name)
    if not all(each.fixed and each.finite for each in given):
        return None
    if kind == "Uniform":
        return ("beta", [1.0, 1.0]) if given[0].equals(0) and given[1].equals(1) else None
    if not all(each.low > 0 for each in given):
        return None
    values = [each.value for each in given]
    if kind in ("Gamma", "Exponential"):
        return "gamma", [values[0] if kind == "Gamma" else 1.0, 1 / values[-1]]
    return ("dirichlet" if kind == "Dirichlet" else "beta"), values


def _scalar_update(
    density: Density, name: str, kind: str, child: str
) -> tuple[Array, Update] | None:
    rule = RULES.get((kind, family(density, child)))
    if rule is None:
        return None
    given, y = parameters(density, child), density.observed[child].astype(float)
    use = use_of(given.pop(rule.place), density[name].node)
    if use is None or use.power != rule.power or not all(each.fixed for each in given):
        return None
    if not np.all(use.scale >= 0 if rule.scaled else use.scale == 1) or np.any(y < 0):
        return None
    update = rule.update(y, use.scale, *(each.value for each in given))
    return update and (np.broadcast_to(use.index, y.shape), update)


def _simplex_update(
    density: Density, name: str, kind: str, child: str
) -> tuple[Array, Update] | None:
    likelihood, variable = family(density, child), density[name].node
    if likelihood not in ("Categorical", "Multinomial"):
        return None
    given, y = parameters(density, child), density.observed[child]
    use, width = use_of(given[-1], variable), variable.shape[-1]
    if use is None or use.power != 1 or np.any(use.scale != 1) or np.any(y < 0):
        return None
    index = use.index
    whole_rows = (
        index.shape[-1] == width
        and (
            np.sort(index) == index.min(-1, keepdims=True) // width * width + np.arange(width)
        ).all()
    )
    if not whole_rows:
        return None
    if likelihood == "Categorical":
        if np.any(y >= width):
            return None
        rows = np.broadcast_to(index, (*y.shape, width))
        return np.take_along_axis(rows, y[..., None], -1), ([1.0], [])
    if not given[0].fixed or np.any(y.sum(axis=-1) != given[0].value):
        return None
    log_ways = [special.gammaln(y.sum(-1, keepdims=True) + 1) / width, -special.gammaln(y + 1)]
    return np.broadcast_to(index, y.shape), ([y], log_ways)


def _log_normaliser(kind: str, values: list[Array]) -> list[Array]:
    if kind == "gamma":
        return [special.gammaln(values[0]), -values[0] * np.log(values[1])]
    total = values[0].sum(axis=-1) if kind == "dirichlet" else values[0] + values[1]
    return [*map(special.gammaln, values), -special.gammaln(total)]


def conjugate(density: Density, name: str) -> ClosedForm | None:
    graphs, shape = density.graphs, density[name].shape
    children = [each for each in density.factors if name in graphs.parents[each]]
    alone = all(each in graphs.observed and graphs.parents[each] == {name} for each in children)
    plain = graphs.free[name].mass is Mass.ONE and not graphs.parents[name]
    prior = _prior(density, name) if alone and plain and density[name].node.size else None
    if prior is None:
        return None
    kind, before = prior[0], [np.broadcast_to(each, shape) for each in prior[1]]
    after, pieces = [each.astype(float) for each in before], []
    for child in children:
        found = (_simplex_update if kind == "dirichlet" else _scalar_update)(
            density, name, kind, child
        )
        if found is None:
            return None
        index, (increments, constants) = found
        for total, increment in zip(after, increments, strict=True):
            amounts = np.broadcast_to(increment, index.shape).ravel()
            total += np.bincount(index.ravel(), amounts, total.size).reshape(shape)
        pieces += [np.broadcast_to(each, index.shape) for each in constants]
    pieces += [*_log_normaliser(kind, after), *(-each for each in _log_normaliser(kind, before))]
    log_z = float(sum(np.sum(each) for each in pieces))
    if not np.isfinite(log_z):
        return None
    error = 2 * EPSILON * (1 + float(sum(np.abs(each).sum() for each in pieces)))
    form = ClosedForm((name, *children), log_z, error, *_posterior(name, kind, after))
    return form if _confirmed(density, form, kind, after) else None


def _confirmed(density: Density, form: ClosedForm, kind: str, after: list[Array]) -> bool:
    """The evidence times the posterior must be PyMC's density (Chib, JASA 90, 1995)."""
    name = form.factors[0]
    draws = form.draw(DRAWS_CONFIRMED, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        points = density.place(draws, np.zeros((DRAWS_CONFIRMED, density.size)))
        points[::2] += 4 * (points[::2] - points[1::2])  # Into the tails.
        x = density.values([name], points)[name]
        logs = special.xlogy(after[0] - 1, x)
        if kind != "dirichlet":
            logs += -after[1] * x if kind == "gamma" else special.xlog1py(after[1] - 1, -x)
        logs = logs.reshape(len(x), -1).sum(axis=1) + density.log_jacobian_of(name)(points)
    logs += form.log_z - sum(map(np.sum, _log_normaliser(kind, after)))
    return confirms(density, form.factors, points, logs, form.error)


def _posterior(name: str, kind: str, values: list[Array]) -> tuple[dict[str, Family], Draw]:
    first, last = values[0], values[-1]
    if kind == "beta":
        marginal = Family("Beta", values, "beta", {"a": first, "b": last})
    elif kind == "gamma":
        marginal = Family("Gamma", values, "gamma", {"a": first, "scale": 1 / last})
    else:
        others = first.sum(axis=-1, keepdims=True) - first
        marginal = Family("Dirichlet", values, "beta", {"a": first, "b": others})

    def draw(count: int, rng: np.random.Generator) -> dict[str, Array]:
        size = (count, *first.shape)
        if kind == "beta":
            return {name: rng.beta(first, last, size)}
        if kind == "gamma":
            return {name: rng.gamma(first, 1 / last, size)}
        # Gamma(a) is Gamma(a + 1) U^(1/a); in logs that survives a tiny concentration.
        logs = np.log(rng.gamma(first + 1, size=size)) - rng.exponential(size=size) / first
        return {name: special.softmax(logs, axis=-1).clip(1e-300)}

    return {name: marginal}, draw
