"""The mass that an `ordered` transform leaves of independent scalars."""

import math

import numpy as np
import pymc as pm
from scipy import integrate

from bayescheck.expr import nodes
from bayescheck.expr.program import Program
from bayescheck.model import families, forward
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.model.translation.lowering import Lowering

GRID = 2**13


def _only_orders(density: Density, name: str) -> bool:
    free = density.graphs.free[name]
    return density.mass(name) is Mass.CUT and families.only_orders(free.rv, free.transform)


def is_exchangeable(density: Density, name: str) -> bool:
    """Whether the variable is the sorted values of identically distributed scalars."""
    parameters = families.parameters_of(density.graphs.free[name].rv.owner)
    if not _only_orders(density, name) or parameters is None:
        return False
    given = [density.lower(each) for each in parameters]
    return all(
        not each.shape
        or each.shape[-1] == 1
        or (each.fixed and (each.value == each.value[..., :1]).all())
        or (each.op == "broadcast" and each.inputs[0].shape[-1:] in ((), (1,)))
        for each in given
    )


def log_mass(density: Density, name: str) -> tuple[float, float] | None:
    """The log of P(x1 < x2 < ...) and its error, or None if there is no short way to it."""
    shape = density[name].shape
    if is_exchangeable(density, name):
        return -math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1), 0.0
    if not _only_orders(density, name) or density.graphs.parents[name] or len(shape) != 1:
        return None
    free = density.graphs.free[name]
    given = nodes.columns(slice(0, shape[0]), shape, math.nan, math.nan)
    lower = Lowering(
        lambda each: (
            given if each is free.given else None if each is free.rv else density.leaf(each)
        )
    )
    program = Program([lower(pm.logp(free.rv, free.given))])
    draws = forward.drawn(density, name, np.zeros((512, density.size)), np.random.default_rng(0))
    centre, scale = np.median(draws), np.subtract(*np.quantile(draws, [0.75, 0.25]))
    descending = forward.in_order(free.transform, np.array([0, 1]))[0] == 1
    estimates = []
    for count in (GRID, 2 * GRID + 2):
        t = np.linspace(-25, 25, count + 1)
        x = centre + scale * np.sinh(t)
        heights = (
            np.nan_to_num(np.exp(program(np.repeat(x[:, None], shape[0], 1))[0]))
            * scale
            * np.cosh(t)
        )
        below, total = np.ones(len(t)), 0.0
        for height in heights[:: -1 if descending else 1]:
            below = integrate.cumulative_simpson(height * below, x=t, initial=0)
            total, below = total + np.log(below[-1]), below / below[-1]
        estimates.append(float(total))
    # Each density must come out with mass one, or the grid has missed part of it.
    error = 2 * abs(estimates[0] - estimates[1]) + float(
        np.abs(integrate.simpson(heights, x=t) - 1).sum()
    )
    return (estimates[1], error + 1e-13) if error < 1e-7 else None
