"""Whether a fit was made from this model and these data, by what it recorded."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.density import Density
from bayescheck.samplers.draws import group, stored_log_density
from bayescheck.samplers.pymc_side import log_stretch

DRAWS_COMPARED = 200
SECONDS_COMPARING = 0.3
# Other libraries choose their own transforms, so their log density may differ in its Jacobian.
_PYMC_SCALE = {"pymc", "nutpie", "bayescheck"}
_REMEDY = "Sample again, or restore the model and data that the fit came from."


def require_own_fit(
    density: Density, fit: xr.DataTree, points: Array, *, same_constant: bool = False
) -> None:
    """Refuse a fit of another model or of other data. `points` are its draws.

    Draws serve any model with the same posterior. An evidence stored beside them needs the
    `same_constant` in the log density too.
    """
    for name in other_observations(density, fit):
        raise BayescheckError(
            f"The fit was made with other observations of {name!r} than the model has now. "
            + _REMEDY
        )
    count = int(np.clip(SECONDS_COMPARING / density.cost, 16, DRAWS_COMPARED))
    flat = points.reshape(-1, density.size)
    inside = np.flatnonzero(np.isfinite(flat).all(axis=1))
    some = inside[:: len(inside) // count + 1]
    fresh = density.log_density(flat[some]) - log_stretch(density, flat[some])
    if not (len(some) and np.isfinite(fresh).all()):
        raise BayescheckError(f"Some draws have zero density under this model. {_REMEDY}")
    stored = stored_log_density(fit)
    if stored is None or not _libraries(fit) & _PYMC_SCALE:
        return
    difference = fresh - stored.ravel()[some]
    if not same_constant:
        difference -= np.median(difference)
    single = any(each.dtype == np.float32 for each in fit["posterior"].data_vars.values())
    single |= any(each.value.dtype == "float32" for each in density.graphs.free.values())
    rounding = (1e-4 if single else 1e-9) * np.abs(fresh).max()
    if (typical := float(np.median(np.abs(difference)))) > 1e-3 + rounding:
        raise BayescheckError(
            f"The log density stored with the draws differs from this model's by about "
            f"{typical:.2g}, so they come from another model or from other data. {_REMEDY}"
        )


def _libraries(fit: xr.DataTree) -> set[str]:
    return {fit[name].attrs.get("inference_library", "") for name in ("posterior", "sample_stats")}


def other_observations(density: Density, fit: xr.DataTree) -> Iterator[str]:
    """The observed variables whose values, as the fit recorded them, are not the model's."""
    recorded = group(fit, "observed_data")
    for name, ours in density.observed.items():
        if name not in recorded or recorded[name].dtype.kind not in "biuf":
            continue
        # Sorted, since a fit's dims may have been transposed or reordered.
        theirs = np.sort(recorded[name].values.astype(float), axis=None)
        ours = np.sort(ours.astype(float), axis=None)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-6, 0, equal_nan=True):
            yield name
