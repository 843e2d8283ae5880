"""NUTS by nutpie, compiled once for each model; by `pm.sample` where nutpie cannot serve."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import pyarrow.compute as pc
import pymc as pm
import xarray as xr
from pytensor.gradient import NullTypeGradError

from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress
from bayescheck.core.seeds import child_seed
from bayescheck.core.threads import CORES
from bayescheck.model.datatree import SAMPLE_DIMS
from bayescheck.model.density import Density
from bayescheck.samplers import nutpie_models, pymc_side
from bayescheck.samplers.draws import posterior_points
from bayescheck.samplers.sampler_run import Run

# The options of `pm.sample` that nutpie takes directly, under its names for them.
_NUTPIE_NAMES = {
    "tune": "tune",
    "cores": "cores",
    "target_accept": "target_accept",
    "max_treedepth": "maxdepth",
}
_LABELS = ("chain", "draw", "tuning")


def sample_nuts(
    density: Density,
    rng: np.random.Generator,
    progressbar: bool,
    *,
    draws: int = 1000,
    chains: int = 4,
    compiled: bool = False,
    **options: Any,
) -> Run:
    """Any further option of `pm.sample` is passed on. Discrete variables get PyMC's own steps.

    `compiled` makes even a tiny model machine code, which pays if it is fitted many times.
    """
    if not 0 < options.get("target_accept", 0.8) < 1:
        raise BayescheckError(f"target_accept must lie in (0, 1), not {options['target_accept']}.")
    settings = {"draws": draws, "chains": chains, **options}
    seed = child_seed(rng)
    if density.discrete.any() or options.keys() - _NUTPIE_NAMES or options.get("tune") == 0:
        return _by_pymc(density, seed, progressbar, settings)
    native = compiled or not nutpie_models.is_tiny(density)
    try:
        model = (nutpie_models.native if native else nutpie_models.called_back)(density)
    except NotImplementedError, NullTypeGradError:
        return _by_pymc(density, seed, progressbar, settings)
    # Chains that call back into Python would only wait for each other.
    cores = min(chains, CORES) if native else 1
    return _by_nutpie(density, model, seed, progressbar, {"cores": cores} | settings)


def _by_nutpie(
    density: Density, compiled: Any, seed: int, progressbar: bool, settings: Mapping[str, Any]
) -> Run:
    settings = {_NUTPIE_NAMES.get(name, name): value for name, value in settings.items()}
    with progress("NUTS", 1, progressbar) as advance:
        done = 0.0

        def report(chains: list[Any]) -> None:
            nonlocal done
            share = float(np.mean([each.finished_draws / each.total_draws for each in chains]))
            advance(share - done)
            done = share

        # A blocking call would swallow Ctrl-C and return the draws made so far.
        sampler = nutpie.sample(
            compiled,
            seed=seed,
            blocking=False,
            return_raw_trace=True,
            store_unconstrained=True,
            progress_bar=False,
            progress_callback=report if progressbar else None,
            **settings,
        )
        try:
            trace = sampler.wait()
        except RuntimeError as error:
            raise _cannot_start(error) from error
        except KeyboardInterrupt:
            sampler.cancel()
            raise
    return _read(density, trace.get_arrow_trace()[1])


def _read(density: Density, chains: list[Any]) -> Run:
    """From nutpie's own tables of statistics: its conversion takes longer than a small run."""
    table = pa.Table.from_batches(map(pa.record_batch, chains)).filter(~pc.field("tuning"))
    shape = (len(chains), len(table) // len(chains))
    values = pc.list_flatten(table["unconstrained_draw"]).to_numpy().reshape(-1, density.size)
    stats = {
        name: column.to_numpy().reshape(shape)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_primitive(column.type) and not column.null_count and name not in _LABELS
    }
    return Run(pymc_side.from_pymc_scale(density, values).reshape(*shape, -1), stats)


def _by_pymc(density: Density, seed: int, progressbar: bool, settings: Mapping[str, Any]) -> Run:
    names = [each.name for each in density.variables]
    quiet = {"quiet": True, "compute_convergence_checks": False, "var_names": names}
    with (
        pymc_side.own_precision(density),
        progress("NUTS", None, progressbar),
        np.errstate(all="ignore"),
    ):
        # A step method is compiled for the model that it was made with.
        model = density.model if "step" in settings else pymc_side.ModelCopy(density).model
        if "initvals" in settings:
            settings = {**settings, "initvals": _by_name(settings["initvals"])}
        try:
            fit = pm.sample(model=model, random_seed=seed, **(quiet | dict(settings)))
        except pm.exceptions.SamplingError as error:
            raise _cannot_start(error) from error
        except (TypeError, ValueError) as error:
            raise BayescheckError(f"pm.sample refused its options: {error}") from error
    return Run(posterior_points(density, fit), _numeric_stats(fit))


def _by_name(starts: Any) -> Any:
    """The copy knows the user's variables only by their names."""
    if isinstance(starts, Mapping):
        return {getattr(key, "name", key): value for key, value in starts.items()}
    return list(map(_by_name, starts)) if isinstance(starts, list | tuple) else starts


def _numeric_stats(fit: xr.DataTree) -> dict[str, Any]:
    return {
        str(name): each.values
        for name, each in fit["sample_stats"].data_vars.items()
        if each.dims == SAMPLE_DIMS and each.dtype.kind in "biuf"
    }


def _cannot_start(error: Exception) -> BayescheckError:
    return BayescheckError(
        f"NUTS could not sample this model: {str(error).splitlines()[0]} Give its variables an "
        '`initval` at which the density is finite, or use method="smc".'
    )
