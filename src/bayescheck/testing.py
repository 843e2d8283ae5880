"""Helpers for the test suite of a sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayescheck.checking.check import Check, check
from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model import datatree, families, forward
from bayescheck.model.density import Density

__all__ = ["assert_matches_exact", "to_datatree"]


def assert_matches_exact(
    model: Any = None, idata: Any = None, reference: Any = None, **options: Any
) -> Check:
    """Raises AssertionError unless `check` passes against an exact or a given reference.

    The options are those of `check`, whose result is returned.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check(model, idata, reference, **{"progressbar": False, **options})
    if result.exact is None and result.reference is None:
        raise AssertionError(
            f"The model has no exact posterior to match. Give `reference=`.\n\n{result}"
        )
    if not result:
        raise AssertionError(str(result))
    return result


def to_datatree(
    model: Any = None, unconstrained: ArrayLike | Mapping[str, ArrayLike] | None = None
) -> xr.DataTree:
    """Draws on PyMC's unconstrained scale, as the DataTree that `check` and ArviZ read.

    `unconstrained` has shape (chain, draw, size) or (draw, size), its columns the flattened
    `model.value_vars` in order. Or it maps each value variable's name ("sigma_log__") to its
    draws, of shape (chain, draw, *shape) or (draw, *shape).
    """
    if unconstrained is None:
        model, unconstrained = None, model
    density = Density.of(model)
    if isinstance(unconstrained, Mapping):
        unconstrained = _joined(density, unconstrained)
    points = _as_chains(density, np.array(unconstrained, dtype=float, order="C"))
    flat = points.reshape(-1, density.size)
    for variable in density.variables:
        columns = flat[:, variable.columns]
        if variable.discrete and (columns % 1 != 0).any():
            raise BayescheckError(
                f"{variable.name!r} is discrete, but not all its draws are whole numbers. "
                f"The columns must be in this order: {_columns(density)}."
            )
        # PyMC leaves an angle as it is, where a Density stretches one period over the line.
        if families.is_circular(density.graphs.free[variable.name].transform):
            columns[:] = forward.unconstrained(density, variable.name, flat, columns)
    return datatree.to_datatree(density, points)


def _joined(density: Density, draws: Mapping[str, ArrayLike]) -> Array:
    parts = []
    for variable in density.variables:
        value = density.graphs.free[variable.name].value
        if value.name not in draws:
            raise BayescheckError(
                f"There are no draws of {value.name!r}. Give each of: {_columns(density)}."
            )
        array = np.asarray(draws[value.name])
        parts.append(array.reshape(*array.shape[: array.ndim - value.ndim], -1))
    if len({part.shape[:-1] for part in parts}) > 1:
        raise BayescheckError(
            f"The draws of {_columns(density)} differ in number. Give each the same leading axes."
        )
    return np.concatenate(parts, axis=-1)


def _as_chains(density: Density, points: Array) -> Array:
    if density.size == 1 and points.ndim in (1, 2) and points.shape[1:] != (1,):
        points = points[..., None]
    if points.ndim not in (2, 3) or points.shape[-1] != density.size or not points.size:
        raise BayescheckError(
            f"The draws have shape {points.shape}. Give (chain, draw, {density.size}) or "
            f"(draw, {density.size}), with the columns in this order: {_columns(density)}."
        )
    return points if points.ndim == 3 else points[None]


def _columns(density: Density) -> str:
    return ", ".join(density.graphs.free[each.name].value.name for each in density.variables)
