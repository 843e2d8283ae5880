"""Points as the DataTree that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayescheck import __version__
from bayescheck.core.arrays import Array
from bayescheck.model.density import Density

SAMPLE_DIMS = ("chain", "draw")


def dataset(density: Density, arrays: Mapping[str, Array], leading: tuple[str, ...]) -> xr.Dataset:
    """Arrays of the model's variables under its dims and coords, after the axes `leading`."""
    variables, coords = {}, {}
    for name, array in arrays.items():
        array = array if leading else np.atleast_1d(array)
        given = density.dims.get(name, [])
        rest = (f"{name}_dim_{axis}" for axis in range(len(given), array.ndim - len(leading)))
        dims = (*leading, *given, *rest)
        variables[name] = (dims, array)
        for dim, length in zip(dims, array.shape, strict=True):
            labels = density.coords.get(dim, ())
            coords[dim] = _storable(labels) if len(labels) == length else np.arange(length)
    return xr.Dataset(variables, coords)


def _storable(labels: Any) -> Any:
    return [str(each) if isinstance(each, tuple) else each for each in labels]


def to_datatree(
    density: Density,
    points: Array,
    sample_stats: Mapping[str, Array] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """`points` have shape (chain, draw, size), and each of `sample_stats` (chain, draw)."""
    chains, draws = points.shape[:2]
    values = density.constrain(points.reshape(chains * draws, density.size), deterministics=True)
    stacked = {name: each.reshape(chains, draws, *each.shape[1:]) for name, each in values.items()}
    observed = set(density.graphs.observed.values())
    observed |= {each.owner.inputs[0] for each in observed if each.owner}
    constants = {n: v for n, v in density.data.items() if density.graphs.data[n] not in observed}
    groups = {
        "posterior": dataset(density, stacked, SAMPLE_DIMS),
        "sample_stats": dataset(density, sample_stats or {}, SAMPLE_DIMS),
        "observed_data": dataset(density, density.observed, ()),
        "constant_data": dataset(density, constants, ()),
    }
    groups["posterior"].attrs = {
        "inference_library": "bayescheck",
        "inference_library_version": __version__,
        "sample_dims": list(SAMPLE_DIMS),
        **(attrs or {}),
    }
    return xr.DataTree.from_dict({name: each for name, each in groups.items() if each.data_vars})
