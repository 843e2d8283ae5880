"""Draws from a mixture of several models' posteriors."""

import warnings
from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import BayescheckWarning
from bayescheck.inference.analysis import Analysis
from bayescheck.model.datatree import SAMPLE_DIMS, dataset


def averaged_draws(
    analyses: Mapping[str, Analysis], weights: Array, draws: int, rng: np.random.Generator
) -> xr.DataTree:
    """One chain of draws of the shared variables, each from a model picked by `weights`."""
    if draws < 1:
        raise BayescheckError(f"`draws` is {draws}. Ask for at least one.")
    shared = _shared_variables(analyses)
    picks = rng.choice(len(analyses), size=draws, p=weights)
    # The models may order their coords, or name their dims, in other ways than the first does.
    first = next(iter(analyses.values())).density
    parts: dict[str, list[Array]] = {name: [] for name in shared}
    for number, (model, analysis) in enumerate(analyses.items()):
        if count := int(np.sum(picks == number)):
            values = analysis.density.values(shared, _points(model, analysis, count, rng))
            for name in shared:
                places = {label: at for at, label in enumerate(analysis.density.labels.of(name))}
                order = [places[label] for label in first.labels.of(name)]
                parts[name].append(values[name].reshape(count, -1)[:, order])
    mixed = np.argsort(np.argsort(picks, kind="stable"))
    arrays = {
        name: np.concatenate(each)[mixed].reshape(1, draws, *first.node(name).shape)
        for name, each in parts.items()
    }
    models = np.array(list(map(str, analyses)))[picks]
    return xr.DataTree.from_dict(
        {
            "posterior": dataset(first, arrays, SAMPLE_DIMS),
            "sample_stats": xr.Dataset({"model": (("chain", "draw"), models[None])}),
        }
    )


def _points(model: str, analysis: Analysis, count: int, rng: np.random.Generator) -> Array:
    if analysis.exact:
        return analysis.exact.points(count, rng)
    # The evidence covers every mode, and a fit may not.
    if isinstance(draws := analysis.confirmed, str):
        message = f"The draws of {model!r} are those of an unchecked fit. {draws}"
        warnings.warn(message, BayescheckWarning, stacklevel=4)
        points = np.concatenate(analysis.points(count, rng))
    else:
        points = draws.points
    return rng.choice(points, count, replace=count > len(points))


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
