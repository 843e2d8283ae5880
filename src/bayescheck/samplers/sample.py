"""Posterior draws by any of four samplers, as a DataTree."""

import inspect
import time
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress
from bayescheck.core.seeds import RandomSeed, generator
from bayescheck.model import witness
from bayescheck.model.datatree import to_datatree
from bayescheck.model.density import Density
from bayescheck.samplers.nuts import sample_nuts
from bayescheck.samplers.particle_runs import sample_pymc_smc, sample_sir, sample_smc
from bayescheck.samplers.sampler_run import Run

SAMPLERS: dict[str, Callable[..., Run]] = {
    "nuts": sample_nuts,
    "smc": sample_smc,
    "pymc-smc": sample_pymc_smc,
    "sir": sample_sir,
}


def sample(
    model: Any = None,
    method: str = "nuts",
    *,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Draw from the posterior. Every method takes `draws` (for each chain) and `chains`.

    - "nuts": nutpie, compiled once for a model whatever its data. Options of `pm.sample` pass
      through. Discrete variables get PyMC's own steps.
    - "smc": batched sequential Monte Carlo. Each chain is an independent replicate.
    - "pymc-smc": PyMC's SMC from true prior draws. `kernel` and its options pass through.
    - "sir": sampling-importance-resampling of `candidates` draws from `proposal`: "prior", a SciPy
      distribution, or a dict of them by variable.

    The last three keep their estimate of the evidence for `evidence(model, fit, method=...)`.
    """
    density = Density.of(model)
    return draw(density, method, random_seed=random_seed, progressbar=progressbar, **options)


def draw(
    density: Density,
    method: str = "nuts",
    *,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.DataTree:
    """`sample`, for a model at one state of its data."""
    require_options(method, options)
    if density.size == 0:
        raise BayescheckError("The model has no free variables, so there is nothing to sample.")
    # Only NUTS has chains to spread over cores; the others work on batches.
    unused = () if method == "nuts" else ("cores",)
    options = {k: v for k, v in options.items() if v is not None and k not in unused}
    started = time.perf_counter()
    own_bar = method in ("nuts", "pymc-smc")

    def confirmed() -> Run:
        run = SAMPLERS[method](density, generator(random_seed), progressbar, **options)
        points = witness.among(density, run.points.reshape(-1, density.size))
        witness.confirm(density, points)
        witness.confirm_values(density, points)
        return run

    with progress(method.upper(), None, progressbar and not own_bar), np.errstate(all="ignore"):
        run = witness.witnessed(density, confirmed)
    attrs = {"sampler": method, "sampling_time": time.perf_counter() - started, **run.attrs}
    if isinstance(random_seed, Integral):
        attrs["random_seed"] = int(random_seed)
    return to_datatree(density, run.points, run.stats, attrs)


def require_count(name: str, value: Any) -> None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise BayescheckError(f"`{name}` must be a positive whole number, not {value!r}.")


def require_options(method: str, options: Mapping[str, Any]) -> None:
    if not isinstance(method, str) or method not in SAMPLERS:
        raise BayescheckError(f"There is no sampler {method!r}. Use one of: {', '.join(SAMPLERS)}.")
    for name in ("draws", "chains", "candidates"):
        require_count(name, options.get(name))
    parameters = inspect.signature(SAMPLERS[method]).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if not passes_on and (unknown := sorted(options.keys() - {*known, "cores"})):
        raise BayescheckError(
            f"The sampler {method!r} has no option {unknown[0]!r}. It takes: {', '.join(known)}."
        )
