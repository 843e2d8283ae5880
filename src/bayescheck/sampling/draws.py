"""Anyone's fit, read back as draws of the model's free variables."""

import os
from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.density.datatree import SAMPLE_DIMS
from bayescheck.density.density import Density
from bayescheck.sampling import bambi_fits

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
    array, shape = posterior[name].variable, density.node(name).shape
    own = [str(dim) for dim in array.dims if dim not in SAMPLE_DIMS]
    dims = _model_order(name, own, density.dims.get(name, ()))
    if len(own) + len(SAMPLE_DIMS) != array.ndim:
        raise BayescheckError(f"The draws of {name!r} lack `chain` or `draw`. Keep both dims.")
    values = array.transpose(*SAMPLE_DIMS, *dims).values
    if _without_ones(values.shape[2:]) != _without_ones(shape):
        raise BayescheckError(
            f"The draws of {name!r} have shape {values.shape[2:]}, but the model's has {shape}. "
            + _OWN_MODEL
        )
    for axis, dim in enumerate(dims, start=2):
        if dim in density.coords and dim in posterior.coords:
            order = _label_order(name, dim, posterior[dim].values, density.coords[dim])
            values = values if order is None else values.take(order, axis=axis)
    return values.reshape(*values.shape[:2], *shape)


def _model_order(name: str, dims: list[str], named: Collection[str]) -> list[str]:
    """The fit's dims in the model's order, where their names say what that is."""
    for wanted in (list(named), [f"{name}_dim_{axis}" for axis in range(len(dims))]):
        if set(wanted) == set(dims):
            return wanted
    return dims


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _label_order(name: str, dim: str, given: Array, wanted: Collection[object]) -> Array | None:
    """Where each of the model's labels stands in the fit; None if nothing needs moving."""
    ours, theirs = pd.Index(list(wanted), tupleize_cols=False), pd.Index(given)
    if ours.equals(theirs):
        return None
    ours, theirs = ours.map(str), theirs.map(str)
    if theirs.is_unique and ours.isin(theirs).all():
        return theirs.get_indexer(ours)
    if ours.equals(theirs) or np.array_equal(given, np.arange(len(given))):
        return None
    raise BayescheckError(
        f"The draws of {name!r} have other labels along {dim!r} than the model: "
        f"{list(theirs[:4])} against {list(ours[:4])}. {_OWN_MODEL}"
    )
