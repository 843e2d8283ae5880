"""Undo what Bambi does to its draws after sampling, so that they fit its PyMC model again.

It drops the standard Normal offsets of group effects. It also samples with centred predictors and
then moves each intercept by their means times their coefficients, means that the model lacks.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from scipy import linalg, optimize

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.density import Density, Variable
from bayescheck.samplers.pymc_side import log_stretch

OFFSET = "_offset"
DRAWS_FITTED = 600
AGREEMENT = 1e-4


def omitted_offsets(density: Density, posterior: xr.Dataset) -> dict[str, str]:
    """For each offset that the fit lacks, the Deterministic that is a multiple of it."""
    names = (each.name for each in density.variables if each.name not in posterior.data_vars)
    effects = {name: name.removesuffix(OFFSET) for name in names if name.endswith(OFFSET)}
    if posterior.attrs.get("modeling_interface") != "bambi":
        return {}
    return {name: effect for name, effect in effects.items() if effect in density.deterministics}


def with_offsets(
    density: Density, draws: dict[str, Array], effects: Mapping[str, str]
) -> dict[str, Array]:
    """`draws` hold each effect under its offset's name; divide it by its scale."""
    if not effects:
        return draws
    ones = {name: np.ones_like(draws[name]) for name in effects}
    scales = density.values(effects.values(), density.unconstrain(_flat(draws | ones)))
    return draws | {
        name: draws[name] / scales[effect].reshape(draws[name].shape)
        for name, effect in effects.items()
    }


def with_centred_intercepts(
    density: Density, draws: dict[str, Array], stored: Array | None
) -> dict[str, Array]:
    """Find the predictors' means as those that give back the stored log density."""
    intercepts, slopes = _linear_predictors(density)
    flat = _flat(draws)
    if not (intercepts and slopes and all(np.isfinite(each).all() for each in flat.values())):
        return draws
    if stored is None:
        raise _cannot_undo("it has no stored log density to find the shift from")
    columns = np.concatenate([each.indices for each in intercepts])
    points = density.unconstrain(flat)
    basis = linalg.orth(np.hstack([flat[name].reshape(len(points), -1) for name in slopes]))
    target = stored.ravel() + log_stretch(density, points)
    some = slice(None, None, max(len(points) // max(DRAWS_FITTED, 3 * basis.shape[1]), 1))
    basis *= np.sqrt(len(basis))
    points[:, columns] += basis @ _shift(density, points[some], columns, basis[some], target[some])
    restored = density.values([each.name for each in intercepts], points)
    return draws | {name: each.reshape(draws[name].shape) for name, each in restored.items()}


def _linear_predictors(density: Density) -> tuple[list[Variable], list[str]]:
    """The intercepts, and the coefficients of centred predictors. Aliases can hide their names."""
    graphs = density.graphs
    steps = [each.owner for each in ancestors(graphs.random.values()) if each.owner]
    summands = [each for step in steps if step.op == pt.add for each in step.inputs]
    products = [
        step.inputs for step in steps if isinstance(getattr(step.op, "core_op", step.op), Dot)
    ]
    slopes = [graphs.reads(right) for left, right in products if not graphs.reads(left)]

    def is_intercept(variable: Variable) -> bool:
        rv = graphs.free[variable.name].rv
        return not graphs.parents[variable.name] and rv in map(_without_new_axes, summands)

    return [*filter(is_intercept, density.variables)], sorted(set().union(*slopes))


def _without_new_axes(graph: Any) -> Any:
    while graph.owner and isinstance(graph.owner.op, DimShuffle):
        graph = graph.owner.inputs[0]
    return graph


def _shift(density: Density, points: Array, columns: Array, basis: Array, target: Array) -> Array:
    def moved(shift: Array) -> Array:
        result = points.copy()
        result[:, columns] += basis @ shift.reshape(-1, len(columns))
        return result

    def misfit(shift: Array) -> Array:
        return np.maximum(density.log_density(moved(shift)) - target, -1e100)

    def slope(shift: Array) -> Array:
        gradient = np.nan_to_num(density.gradient(moved(shift))[:, columns])
        return (basis[:, :, None] * gradient[:, None]).reshape(len(points), -1)

    def agrees(shift: Array) -> bool:
        return bool(np.median(np.abs(misfit(shift))) < AGREEMENT)

    shift = np.zeros(basis.shape[1] * len(columns))
    if not agrees(shift):
        # The shift that makes the draws most probable is close enough for least squares to finish.
        to_zero = -np.linalg.lstsq(basis, points[:, columns])[0].ravel()
        start = max(shift, to_zero, key=lambda each: misfit(each).mean())
        near = optimize.minimize(
            lambda each: -misfit(each).mean(), start, jac=lambda each: -slope(each).mean(axis=0)
        )
        shift = optimize.least_squares(misfit, near.x, slope, x_scale="jac", xtol=1e-14).x
        if not agrees(shift):
            raise _cannot_undo("no shift gives back its stored log density under this model")
    return shift.reshape(-1, len(columns))


def _flat(draws: Mapping[str, Array]) -> dict[str, Array]:
    return {name: each.reshape(-1, *each.shape[2:]) for name, each in draws.items()}


def _cannot_undo(reason: str) -> BayescheckError:
    return BayescheckError(
        f"Bambi shifts the intercept after sampling, which cannot be undone for this fit: {reason}."
        " Pass the `bambi.Model` that it came from."
    )
