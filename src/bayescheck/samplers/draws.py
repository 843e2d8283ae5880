"""Anyone's fit, read back as draws of the model's free variables."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.datatree import SAMPLE_DIMS
from bayescheck.model.density import Density
from bayescheck.samplers import bambi_fits

type Fit = xr.DataTree | xr.Dataset | str | os.PathLike[str]

_OWN_MODEL = "Pass the model that this fit came from, or sample this one again."


def open_fit(idata: Fit) -> xr.DataTree:
    """A DataTree with a posterior, from one, from that group alone or from a netCDF file."""
    if isinstance(idata, str | os.PathLike):
        try:
            with xr.open_datatree(idata, engine="h5netcdf") as saved:
                idata = saved.load()
        except (OSError, ValueError) as error:
            raise BayescheckError(
                f"{os.fspath(idata)!r} cannot be read as a fit: {error}. "
                "Give a file written by `idata.to_netcdf`."
            ) from error
    if isinstance(idata, xr.DataTree) and idata.name == "posterior":
        idata = idata.to_dataset()
    if isinstance(idata, xr.Dataset):
        idata = xr.DataTree.from_dict({"posterior": idata})
    if not isinstance(idata, xr.DataTree):
        raise BayescheckError(
            f"Expected a fit, but got a {type(idata).__name__}. Pass a DataTree, such as "
            "`pm.sample` returns, or the path of a netCDF file."
        )
    if "posterior" not in idata.children:
        groups = ", ".join(idata.children) or "none"
        raise BayescheckError(f"The fit has no posterior (its groups: {groups}). Sample first.")
    order = idata["posterior"].indexes.get("draw")
    if (
        order is not None
        and order.dtype.kind in "iu"
        and order.is_unique
        and not order.is_monotonic_increasing
    ):
        # Shuffled draws would hide their autocorrelation.
        ordered = idata["posterior"].to_dataset().sortby("draw")
        nodes = {node.path: node.to_dataset() for node in idata.subtree}
        return xr.DataTree.from_dict(nodes | {idata["posterior"].path: ordered})
    return idata


def group(fit: xr.DataTree, name: str) -> xr.Dataset:
    """Empty if the fit has no such group."""
    return fit.children[name].dataset if name in fit.children else xr.Dataset()


def constrained_draws(density: Density, idata: Fit) -> dict[str, Array]:
    """Each free variable as (chain, draw, *shape), matched by name, dims and coords."""
    fit = open_fit(idata)
    posterior = group(fit, "posterior")
    if not all(posterior.sizes.get(dim) for dim in SAMPLE_DIMS):
        raise BayescheckError(
            "The fit's posterior has no draws along `chain` and `draw`. Keep both dimensions, "
            "for instance with `sel(chain=[0])`."
        )
    names = [each.name for each in density.variables]
    scaled = bambi_fits.omitted_offsets(density, posterior)
    draws = {name: _aligned(density, scaled.get(name, name), posterior) for name in names}
    draws = bambi_fits.with_offsets(density, draws, scaled)
    if posterior.attrs.get("modeling_interface") == "bambi":
        draws = bambi_fits.with_centred_intercepts(density, draws, stored_log_density(fit))
    return draws


def posterior_points(density: Density, idata: Fit) -> Array:
    """The draws as points of shape (chain, draw, size); refused if any lies outside the support.

    A draw that was rounded onto the very edge of it becomes an infinite coordinate.
    """
    draws = constrained_draws(density, idata)
    chains = next(iter(draws.values())).shape[0]
    flat = {name: each.reshape(-1, *each.shape[2:]) for name, each in draws.items()}
    points = density.unconstrain(flat)
    for variable in density.variables:
        values = flat[variable.name].reshape(len(points), -1)
        _require_finite(variable.name, values, "are NaN or infinite. Sample again")
        columns = points[:, variable.columns]
        if variable.discrete:
            columns = np.where(columns % 1 == 0, columns, np.nan)
        columns = np.where(np.isinf(columns), 0, columns)
        _require_finite(variable.name, columns, f"lie outside its support. {_OWN_MODEL[:-1]}")
    return points.reshape(chains, -1, density.size)


def stored_log_density(fit: xr.DataTree) -> Array | None:
    """The log density that the sampler recorded at each draw, as (chain, draw), if it did."""
    stats = group(fit, "sample_stats")
    stored = next((stats[name] for name in ("lp", "logp") if name in stats), None)
    if stored is None or set(stored.dims) != set(SAMPLE_DIMS):
        return None
    posterior = group(fit, "posterior")
    for dim in SAMPLE_DIMS:
        wanted, given = posterior[dim].to_index(), stored[dim].to_index()
        if not given.equals(wanted):
            if not (given.is_unique and wanted.isin(given).all()):
                return None
            stored = stored.isel({dim: given.get_indexer(wanted)})
    return stored.transpose(*SAMPLE_DIMS).values.astype(float)


def _require_finite(name: str, values: Array, complaint: str) -> None:
    if bad := int(np.sum(~np.isfinite(values).all(axis=1))):
        raise BayescheckError(f"{bad} of the {len(values)} draws of {name!r} {complaint}.")


def _aligned(density: Density, name: str, posterior: xr.Dataset) -> Array:
    if name not in posterior.data_vars:
        present = ", ".join(map(repr, list(posterior.data_vars)[:12]))
        raise BayescheckError(f"The fit has no draws of {name!r} (it has {present}). {_OWN_MODEL}")
    array, shape = posterior[name], density.node(name).shape
    own = [str(dim) for dim in array.dims if dim not in SAMPLE_DIMS]
    if len(own) + len(SAMPLE_DIMS) != array.ndim:
        raise BayescheckError(f"The draws of {name!r} lack `chain` or `draw`. Keep both dims.")
    named = density.dims.get(name, [])
    # Axes of length one have no order, and some samplers add or drop them.
    axes = {
        axis: named[axis] if axis < len(named) else f"{name}_dim_{axis}"
        for axis, length in enumerate(shape)
        if length != 1
    }
    spare = [dim for dim in own if array.sizes[dim] == 1]
    dims = _model_order(density, array, [dim for dim in own if dim not in spare], axes)
    values = array.variable.transpose(*SAMPLE_DIMS, *dims, *spare).values
    if [array.sizes[dim] for dim in dims] != [shape[axis] for axis in axes]:
        given = tuple(array.sizes[dim] for dim in own)
        raise BayescheckError(
            f"The draws of {name!r} have shape {given}, but the model's has {shape}. " + _OWN_MODEL
        )
    for place, (dim, ours) in enumerate(zip(dims, axes.values(), strict=True), start=2):
        if dim in array.coords:
            order = _order(name, dim, array[dim].to_index(), ours, density.coords.get(ours, ()))
            values = values if order is None else values.take(order, axis=place)
    for dim in spare:
        if dim in named and dim in array.coords:
            _order(name, dim, array[dim].to_index(), dim, density.coords.get(dim, ()))
    return values.reshape(*values.shape[:2], *shape)


def _model_order(
    density: Density, array: xr.DataArray, dims: list[str], axes: Mapping[int, str]
) -> list[str]:
    """The fit's dims in the model's order, as far as their names, or else their labels, tell."""
    if len(dims) != len(axes):
        return dims

    def by_name(dim: str, axis: int) -> bool:
        return dim in (axes[axis], f"{array.name}_dim_{axis}")

    def by_labels(dim: str, axis: int) -> bool:
        labels = density.coords.get(axes[axis], ())
        given = array[dim].to_index()
        return not _counts(given) and _places(given, labels) is not None

    left, found = list(dims), {}
    for matches in (by_name, by_labels, lambda dim, axis: True):
        for axis in axes:
            if axis not in found and (fitting := [dim for dim in left if matches(dim, axis)]):
                found[axis] = fitting[0]
                left.remove(fitting[0])
    return [found[axis] for axis in axes]


def _order(
    name: str, dim: str, given: pd.Index, ours: str, labels: Collection[Any]
) -> Array | None:
    """Where each element along the model's dim `ours` stands in the fit; None if in its place."""
    numbered = _counts(given)
    # ArviZ numbers a dim that was given no labels, and calls it x_dim_0 if it was given no name.
    unnamed = numbered and dim != ours and "_dim_" in dim
    if not unnamed and (places := _places(given, labels)) is not None:
        return None if (places == np.arange(len(places))).all() else places
    if numbered:
        return None if given.is_monotonic_increasing else given.argsort()
    if not len(labels) or (dim != ours and not _text(given).isin(_text(labels)).any()):
        # The labels are the fit's own; only numbers, such as R's 1 to n, imply an order.
        from_one = given.dtype.kind in "iu" and _counts(given - 1)
        return given.argsort() if from_one else None
    raise BayescheckError(
        f"The draws of {name!r} have other labels along {dim!r} than the model: "
        f"{list(_text(given)[:4])} against {list(_text(labels)[:4])}. {_OWN_MODEL}"
    )


def _counts(labels: pd.Index) -> bool:
    """Whether the labels are 0 to n - 1, in any order."""
    return labels.dtype.kind in "iu" and np.array_equal(np.sort(labels), np.arange(len(labels)))


def _places(given: pd.Index, labels: Collection[Any]) -> Array | None:
    """Where each of `labels` stands in `given`; None unless they match one to one."""
    ours = pd.Index(list(labels), tupleize_cols=False)
    pairs = [(ours, given.to_flat_index()), (_text(ours), _text(given))]
    if "datetime64" in (ours.inferred_type, given.inferred_type):
        with suppress(TypeError, ValueError):
            times = partial(pd.to_datetime, utc=True, format="ISO8601")
            pairs.append((times(ours), times(given)))
    for wanted, theirs in pairs if len(ours) == len(given) else ():
        if wanted.equals(theirs):
            return np.arange(len(wanted))
        if wanted.is_unique and theirs.is_unique and (at := theirs.get_indexer(wanted)).min() >= 0:
            return at
    return None


def _text(labels: Collection[Any]) -> pd.Index:
    """As netCDF stores what it has no type for."""
    return pd.Index([str(each) for each in pd.Index(list(labels), tupleize_cols=False)])
