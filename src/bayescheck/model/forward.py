"""Forward draws: each variable from its own distribution, given its parents."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pymc.distributions.transforms import Ordered
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.expr import nodes
from bayescheck.expr.pointwise import substituted
from bayescheck.expr.program import Program
from bayescheck.model import families
from bayescheck.model.translation.lowering import Lowering

if TYPE_CHECKING:
    from bayescheck.model.density import Density

# What a distribution's sampler raises when it has none, or dislikes one row's parameters.
CANNOT_DRAW = (NotImplementedError, ValueError, TypeError, RuntimeError, ArithmeticError)


def _sampler(density: Density, name: str) -> Program:
    if ("draw", name) not in density.memo:
        rv = density.graphs.random[name]
        lower = Lowering(lambda each: None if each is rv else density.leaf(each))
        density.memo["draw", name] = Program([lower(rv)])
    return density.memo["draw", name]


def cost(density: Density, name: str) -> float:
    """Rough seconds for one draw, or none if the variable cannot be drawn."""
    try:
        return _sampler(density, name).cost
    except CANNOT_DRAW:
        return 0.0


def drawn(density: Density, name: str, points: Array, rng: np.random.Generator) -> Array:
    """A constrained draw of the random variable `name` for each point, as (count, *shape)."""
    return np.moveaxis(_sampler(density, name)(points, rng=rng)[0], -1, 0).astype(float)


def unconstrained(density: Density, name: str, points: Array, value: Array) -> Array:
    """The columns that give `value`, where `points` already hold the variable's parents."""
    free, variable = density.graphs.free[name], density[name]
    rows = value.reshape(len(value), math.prod(variable.shape))
    if free.transform is None:
        return rows
    if families.is_circular(free.transform):
        return special.logit((rows / (2 * math.pi) + 0.5) % 1)
    if "forward" not in (memo := density.transform_memo(name)):
        where = slice(density.size, density.size + rows.shape[1])
        given = nodes.columns(where, variable.shape, math.nan, math.nan)
        node = Lowering(lambda each: given if each is free.given else density.leaf(each))(
            free.forward
        )
        # Most transforms read no parent, and then the points need not be copied.
        alone = all(each is given or each.op != "columns" for each in nodes.ordered([node]))
        if alone:
            [node] = substituted([node], {given: nodes.columns(slice(0, given.size), given.shape)})
        memo["forward"] = Program([nodes.flat(node)]), alone
    program, alone = memo["forward"]
    return program(rows if alone else np.hstack([points, rows]))[0].T


def in_order(transform: Any, value: Array) -> Array:
    """`value` sorted as an ordering transform wants it, or unchanged if there is none."""
    for part in getattr(transform, "transform_list", [transform]):
        if isinstance(part, Ordered):
            return np.sort(value, axis=-1)[..., :: 1 if part.ascending else -1]
    return value


def redrawn(
    density: Density, points: Array, names: Collection[str], rng: np.random.Generator
) -> Array:
    """`points` with the variables `names` spread like their prior, or widely if it has no draws."""
    points = points.copy()
    for variable in (each for each in density.variables if each.name in names):
        free = density.graphs.free[variable.name]
        columns = np.full((len(points), len(variable.indices)), np.nan)
        with suppress(*CANNOT_DRAW):
            value = in_order(free.transform, drawn(density, variable.name, points, rng))
            columns = unconstrained(density, variable.name, points, value)
        if (lost := ~np.isfinite(columns)).any():
            # With no scale to go by, cover many: a transformed one needs fewer decades.
            decades = 5 if free.transform is None and not variable.discrete else 1.3
            spread = 10 ** rng.uniform(-1, decades, (len(points), 1)) * rng.normal(size=lost.shape)
            spread = np.abs(spread).round() if variable.discrete else spread
            columns = np.where(lost, spread, columns)
        points[:, variable.columns] = columns
    return points


def simulated(density: Density, points: Array, rng: np.random.Generator) -> dict[str, Array]:
    values = {}
    for name, observed in density.observed.items():
        try:
            values[name] = drawn(density, name, points, rng).astype(observed.dtype)
        except CANNOT_DRAW as error:
            raise BayescheckError(
                f"{name!r} cannot be simulated: {error}. Give its distribution a random method, "
                "and keep the prior to values that it accepts."
            ) from error
    return values
