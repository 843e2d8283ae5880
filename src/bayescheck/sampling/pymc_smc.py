"""PyMC's own SMC kernels, compiled once for each model and started from true prior draws."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from pymc.smc.kernels import IMH

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress
from bayescheck.density.density import Density
from bayescheck.estimators.particles import Path
from bayescheck.sampling import pymc_side
from bayescheck.sampling.draws import group

MOST_STAGES = 1000


@dataclass(frozen=True)
class Chains:
    """Each chain's log evidence under the normalised prior, and its number of stages."""

    log_z: Array
    stages: Array

    @classmethod
    def stored(cls, fit: xr.DataTree) -> "Chains | None":
        """From a fit of `pm.sample_smc`, whose layout depends on the chains' stage counts."""
        stats = group(fit, "sample_stats")
        if "log_marginal_likelihood" not in stats or "beta" not in stats:
            return None
        cells = stats["log_marginal_likelihood"].values.ravel()
        values = np.concatenate([np.ravel(cell) for cell in cells]).astype(float)
        ends = np.flatnonzero(~np.isnan(values))
        return cls(values[ends], np.diff(ends, prepend=-1)) if len(ends) else None


def run_kernel(
    density: Density,
    prior: Path,
    rng: np.random.Generator,
    progressbar: bool,
    draws: int,
    chains: int,
    kernel: Any = IMH,
    **options: Any,
) -> tuple[Array, Chains]:
    """The stages of `pm.sample_smc`, chain by chain. `options` go to the kernel."""
    points, log_z, stages = [], [], []
    with pymc_side.holding_data(density), progress("PyMC's SMC", chains, progressbar) as advance:
        compiled = _compiled(density, kernel, options)
        compiled.draws = draws
        for _ in range(chains):
            start = prior.draw(draws, rng)
            compiled.initialize(_by_name(density, start), rng)
            _require_same_prior(density, start, compiled.prior_logp)
            stages.append(_run_stages(compiled))
            points.append(pymc_side.from_pymc_scale(density, compiled.tempered_posterior))
            log_z.append(compiled.log_marginal_likelihood)
            advance()
    return np.array(points), Chains(np.array(log_z), np.array(stages))


def _compiled(density: Density, kernel: Any, options: Mapping[str, Any]) -> Any:
    def build() -> Any:
        # The stock method copies both compiled functions to reseed them, but they draw nothing.
        cached = type(kernel.__name__, (kernel,), {"set_rng": lambda self, rng: None})
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = cached(model=density.model, random_seed=0, **options)
        except (TypeError, ValueError) as error:
            raise BayescheckError(f"PyMC's SMC refused its options: {error}") from error
        compiled.prior_logp_func = _within_one_period(density, compiled.prior_logp_func)
        return compiled

    # Other kernels carry their tuning from one run to the next.
    if kernel is not IMH:
        return build()
    key = ("pymc-smc", pymc_side.shapes(density), repr(sorted(options.items())))
    if key not in density.graphs.memo:
        density.graphs.memo[key] = build()
    return density.graphs.memo[key]


def _within_one_period(density: Density, log_prior: Callable[[Array], Any]) -> Any:
    """PyMC repeats an angle's density along the whole line, where it has no finite mass."""
    columns = [column for each in pymc_side.angles(density) for column in each.indices]
    if not columns:
        return log_prior
    return lambda point: log_prior(point) if np.abs(point[columns]).max() <= np.pi else -np.inf


def _by_name(density: Density, points: Array) -> dict[str, Array]:
    values = pymc_side.to_pymc_scale(density, points)
    free = density.graphs.free
    return {free[each.name].value.name: values[:, each.columns] for each in density.variables}


def _require_same_prior(density: Density, start: Array, theirs: Array) -> None:
    difference = density.log_prior(start) - pymc_side.log_stretch(density, start) - theirs
    if np.median(np.abs(difference - np.median(difference))) > 1e-3:
        imputed = [name for name, free in density.graphs.free.items() if free.imputed]
        raise BayescheckError(
            f"PyMC's SMC counts part of the prior ({', '.join(imputed) or 'of some variable'}) as "
            'likelihood, so its evidence would be wrong. Use method="smc".'
        )


def _run_stages(kernel: Any) -> int:
    with np.errstate(all="ignore"):
        for stage in range(1, MOST_STAGES + 1):
            try:
                kernel.update_beta_and_weights()
                kernel.step()
            except (ValueError, np.linalg.LinAlgError) as error:
                raise BayescheckError(
                    f"PyMC's SMC broke down at stage {stage}: {error}. Its particles may have "
                    'collapsed, or met a likelihood that is zero or NaN. Use method="smc".'
                ) from error
            if kernel.beta >= 1:
                return stage
    raise BayescheckError(f'PyMC\'s SMC did not finish in {MOST_STAGES} stages. Use method="smc".')
