"""Draws from a mixture of several models' posteriors."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.density.datatree import to_datatree
from bayescheck.inference.analysis import Analysis


def averaged_draws(
    analyses: Mapping[str, Analysis], weights: Array, draws: int, rng: np.random.Generator
) -> xr.DataTree:
    """One chain of draws of the shared variables, each from a model picked by `weights`."""
    if draws < 1:
        raise BayescheckError(f"`draws` is {draws}. Ask for at least one.")
    shared = _shared_variables(analyses)
    picks = rng.choice(len(analyses), size=draws, p=weights)
    parts = []
    for number, analysis in enumerate(analyses.values()):
        places = np.flatnonzero(picks == number)
        if places.size:
            points = analysis.points(places.size, rng).reshape(-1, analysis.density.size)
            points = rng.choice(points, places.size, replace=places.size > len(points))
            posterior = to_datatree(analysis.density, points[None])["posterior"].to_dataset()
            parts.append(posterior[shared].assign_coords(draw=places))
    models = np.array(list(map(str, analyses)))[picks]
    return xr.DataTree.from_dict(
        {
            "posterior": xr.concat(parts, "draw", join="outer").sortby("draw"),
            "sample_stats": xr.Dataset({"model": (("chain", "draw"), models[None])}),
        }
    )


def _shared_variables(analyses: Mapping[str, Analysis]) -> list[str]:
    """The variables that have the same elements in every model."""
    first, *others = (each.density.labels for each in analyses.values())
    shared = [
        name
        for name in first.names
        if all(name in each.names and {*each.of(name)} == {*first.of(name)} for each in others)
    ]
    if not shared:
        raise BayescheckError(
            "The models share no variable of the same name and shape, so there is nothing to "
            "average. Give each a pm.Deterministic of the same name for the quantity of interest."
        )
    return shared
