"""PyMC's own SMC kernels, started from true prior draws and fed by the batched density."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from pymc.smc.kernels import IMH
from pytensor.compile.mode import Mode

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress
from bayescheck.estimators.particles import Path
from bayescheck.model.density import Density
from bayescheck.samplers import pymc_side
from bayescheck.samplers.draws import group

MOST_STAGES = 1000


@dataclass(frozen=True)
class Chains:
    """Each chain's log evidence under the normalised prior, and its number of stages."""

    log_z: Array
    stages: Array

    @classmethod
    def stored(cls, fit: xr.DataTree) -> Chains | None:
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
    with pymc_side.own_precision(density), progress("PyMC's SMC", chains, progressbar) as advance:
        # A shallow copy, so that the cached kernel keeps neither the density nor its particles.
        built = copy.copy(_built(density, kernel, options))
        built.draws = draws
        built.prior_logp_func = _RowByRow(partial(_log_prior, density))
        built.likelihood_logp_func = _RowByRow(partial(_log_likelihood, density))
        for _ in range(chains):
            start = prior.draw(draws, rng)
            built.initialize(_by_name(density, start), rng)
            stages.append(_run_stages(built))
            points.append(pymc_side.from_pymc_scale(density, built.tempered_posterior))
            log_z.append(built.log_marginal_likelihood)
            advance()
    return np.array(points), Chains(np.array(log_z), np.array(stages))


class _RowByRow:
    """A batched function for kernels that ask for each row of their particles in turn.

    A row is a view of them all, so the first one asked for has the others worked out too.
    """

    def __init__(self, function: LogDensity) -> None:
        self._function = function
        self._known: dict[bytes, float] = {}

    def __call__(self, row: Array) -> float:
        key = row.tobytes()
        if key not in self._known:
            whole = row.base if row.base is not None and row.base.size % row.size == 0 else row
            rows = np.vstack([row, whole.reshape(-1, row.size)], dtype=row.dtype)
            keys = rows.view(f"V{row.nbytes}").ravel().tolist()
            self._known = dict(zip(keys, self._function(rows).tolist(), strict=True))
        return self._known[key]


def _log_prior(density: Density, values: Array) -> Array:
    """PyMC repeats an angle's density along the whole line, where it has no finite mass."""
    points = pymc_side.from_pymc_scale(density, values)
    angles = [column for each in pymc_side.angles(density) for column in each.indices]
    logs = density.log_prior(points) - pymc_side.log_stretch(density, points)
    return np.where((np.abs(values[:, angles]) <= np.pi).all(axis=1), logs, -np.inf)


def _log_likelihood(density: Density, values: Array) -> Array:
    return density.log_likelihood(pymc_side.from_pymc_scale(density, values))


def _built(density: Density, kernel: Any, options: Mapping[str, Any]) -> Any:
    def build() -> Any:
        # The functions that it compiles are replaced, so they need neither speed nor seeds.
        plain = type(kernel.__name__, (kernel,), {"set_rng": lambda self, rng: None})
        unoptimised = {"compile_kwargs": {"mode": Mode("py", None)}}
        model = pymc_side.ModelCopy(density).model
        try:
            with warnings.catch_warnings(action="ignore"):
                return plain(model=model, random_seed=0, **{**options, **unoptimised})
        except (TypeError, ValueError) as error:
            raise BayescheckError(f"PyMC's SMC refused its options: {error}") from error

    # Other kernels carry their tuning from one run to the next.
    if kernel is not IMH:
        return build()
    key = ("pymc-smc", pymc_side.shapes(density), repr(sorted(options.items())))
    if key not in density.graphs.memo:
        density.graphs.memo[key] = build()
    return density.graphs.memo[key]


def _by_name(density: Density, points: Array) -> dict[str, Array]:
    values = pymc_side.to_pymc_scale(density, points)
    free = density.graphs.free
    return {free[each.name].value.name: values[:, each.columns] for each in density.variables}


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
