"""The evidence of a model, by whichever method is asked for or suits it."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import BayescheckWarning, Finding
from bayescheck.core.progress import progress
from bayescheck.core.seeds import RandomSeed, generator
from bayescheck.estimators import smc
from bayescheck.estimators.automatic import TEMPERING_SECONDS, adaptive_importance
from bayescheck.estimators.bridge import Draws, bridge
from bayescheck.estimators.guard import guarded
from bayescheck.estimators.laplace import laplace
from bayescheck.estimators.weights import Effort, Found
from bayescheck.model.density import Density
from bayescheck.model.witness import witnessed
from bayescheck.samplers import particle_runs
from bayescheck.samplers.draws import Fit, open_fit, posterior_points
from bayescheck.samplers.nuts import sample_nuts
from bayescheck.samplers.own_fit import require_own_fit
from bayescheck.samplers.pymc_smc import Chains
from bayescheck.samplers.sample import require_count
from bayescheck.samplers.sampler_run import stored_integral
from bayescheck.solver.best_estimate import best_estimate
from bayescheck.solver.exact import solve, unless_out_of_reach
from bayescheck.solver.prior import normalise
from bayescheck.solver.targets import Integrand

SECONDS_FOR_EXACT = 1.0
MOST_PLAIN_DRAWS = 2**23


def evidence(
    model: Any = None,
    idata: Fit | None = None,
    method: str = "auto",
    *,
    tol: float | None = None,
    improper: Iterable[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    proposal: Any = None,
    draws: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Evidence:
    """The log of the integral of likelihood times a prior of mass one, with its error.

    `idata` is any fit of the model, or the path of one. `method` is one of:

    - "auto": exact where that is quick, else the best estimator, with a search for missed modes.
    - "exact": as `exact(model).evidence`.
    - "bridge": bridge sampling from the draws; without `idata` it runs NUTS first.
    - "importance": adaptive; or plain, from `proposal`: "prior", a SciPy distribution on the
      constrained scale, or a dict of them by variable.
    - "smc", "pymc-smc", "sir": that sampler's estimate, taken from `idata` if it made it.
    - "laplace": an approximation, never marked reliable.

    A named method gives its own value, and is reliable only if "auto" confirms that value.
    `tol` asks for a standard error, within a budget of about a minute. `draws` fixes the number of
    proposal points, or of particles in each SMC chain. `improper` accepts those variables'
    improper priors as written, and `potentials` says whether each is "prior" or "likelihood".
    An unreliable result comes with a `BayescheckWarning`.
    """
    result = estimate(
        Density.of(model),
        idata,
        method=method,
        tol=tol,
        improper=improper,
        potentials=potentials,
        proposal=proposal,
        draws=draws,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    if not result.reliable:
        warnings.warn(result.outline().headline, BayescheckWarning, stacklevel=2)
    return result


def estimate(
    density: Density,
    idata: Fit | None = None,
    *,
    method: str = "auto",
    tol: float | None = None,
    improper: Iterable[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    proposal: Any = None,
    draws: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Evidence:
    """`evidence` for a model at one state of its data, and without the warning."""
    method = "importance" if method == "auto" and proposal is not None else method
    require_options(method, tol, proposal, draws)
    improper = improper if improper is None or isinstance(improper, str) else list(improper)
    _, log_mass, mass_error = normalise(density, improper, potentials)
    fit = None if idata is None else open_fit(idata)
    rng = generator(random_seed)

    def exactly() -> Evidence | None:
        # It is given about as long as an estimate would take.
        quick = SECONDS_FOR_EXACT + min(5e4 * density.cost, TEMPERING_SECONDS)
        seconds = None if method == "exact" else quick
        options: Any = {"tol": tol, "improper": improper, "potentials": potentials}
        found = unless_out_of_reach(
            lambda: solve(density, **options, seconds=seconds).evidence, method == "exact"
        )
        return None if isinstance(found, NoExactAnswer) else found

    def normalised(integral: Evidence) -> Evidence:
        error = float(np.hypot(integral.error, mass_error))
        return replace(integral, log_z=integral.log_z - log_mass, error=error)

    def estimated() -> Evidence:
        job = _Job(density, fit, Effort(tol, draws), proposal, rng, progressbar)
        if method in ("auto", "exact") or density.size == 0:
            if fit is not None and density.size:
                job.own_points()
            if answer := exactly():
                return answer
        found = _ESTIMATORS[method](job)
        result = normalised(found.evidence)
        if method == "auto":
            return result
        if found.weighted:
            job.integrand.confirm(found)
        # With one mode, nothing can hide from a proposal that was adapted and whose weights passed.
        if found.weighted and job.integrand.search.unimodal:
            return result
        return guarded(result, lambda: exactly() or normalised(job.auto(found).evidence))

    with progress("Evidence", None, progressbar), np.errstate(all="ignore"):
        result = witnessed(density, estimated)
    error = result.error
    if tol is not None and error > tol and result.method != "exact":
        finding = Finding("warning", f"The error is {error:.2g}, not the {tol:g} asked for.")
        return replace(result, findings=(*result.findings, finding))
    return result


def require_options(method: str, tol: Any, proposal: Any = None, draws: Any = None) -> None:
    if not isinstance(method, str) or method not in ("exact", *_ESTIMATORS):
        known = ", ".join(["exact", *_ESTIMATORS])
        raise BayescheckError(f"There is no evidence method {method!r}. Use one of: {known}.")
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise BayescheckError(f"`tol` must be an error in log Z, between 0 and 1, not {tol!r}.")
    if proposal is not None and method not in ("importance", "sir"):
        raise BayescheckError(f'`proposal=` is for method="importance", not for {method!r}.')
    require_count("draws", draws)


@dataclass
class _Job:
    """Each method gives the log integral of the density as written.

    `bridged` are the posterior draws that bridge sampling used.
    """

    density: Density
    fit: xr.DataTree | None
    effort: Effort
    proposal: Any
    rng: np.random.Generator
    progressbar: bool
    bridged: Array | None = None

    @cached_property
    def integrand(self) -> Integrand:
        return Integrand(self.density)

    @cached_property
    def _points(self) -> Array:
        assert self.fit is not None
        return posterior_points(self.density, self.fit)

    def own_points(self, same_constant: bool = False) -> Array:
        assert self.fit is not None
        require_own_fit(self.density, self.fit, self._points, same_constant=same_constant)
        return self._points

    def _split(self, integrand: Integrand, points: Array) -> Draws:
        resampled = self.fit is not None and bool(self.fit["posterior"].attrs.get("resampled"))
        return Draws.split(integrand.target, integrand.reduce(points, self.rng), resampled)

    def _stored(self, sampler: str) -> Found | None:
        stored = None if self.fit is None else stored_integral(self.fit, sampler)
        if stored is None or self.effort.draws or stored.error > (self.effort.tol or np.inf):
            return None
        self.own_points(same_constant=True)
        # Fits of the first release note that no search was made; the guard now makes one.
        findings = tuple(each for each in stored.findings if each.severity != "note")
        return Found(replace(stored, findings=findings))

    def auto(self, named: Found | None = None) -> Found:
        """As the guard of a `named` method's estimate, it goes on from that method's work."""
        points = self.bridged if named or self.fit is None else self._points

        def draws_of(integrand: Integrand) -> Draws | None:
            try:
                return None if points is None else self._split(integrand, points)
            except BayescheckError:
                return None  # Too few or stuck: this method can do without them.

        if named is None:
            effort = replace(self.effort, seconds=0.2)
            return best_estimate(self.density, effort, self.rng, draws_of)[1]
        start = named.weighted.proposal if named.weighted else None
        effort = Effort(self.effort.tol, None, 0.1)
        return best_estimate(self.density, effort, self.rng, draws_of, self.integrand, start)[1]

    def bridge(self) -> Found:
        search = self.integrand.search
        if self.fit is None:
            self.bridged = sample_nuts(self.density, self.rng, self.progressbar).points
        else:
            self.bridged = self.own_points()
        return bridge(search, self._split(self.integrand, self.bridged), self.effort, self.rng)

    def importance(self) -> Found:
        if self.proposal is not None:
            return Found(self._plain(self.proposal))
        effort = replace(self.effort, seconds=0.1)
        return adaptive_importance(self.integrand.search, effort, self.rng)

    def sir(self) -> Found:
        if self.proposal is None and (stored := self._stored("sir")):
            return stored
        proposal = "prior" if self.proposal is None else self.proposal
        return Found(replace(self._plain(proposal), method="sir"))

    def _plain(self, proposal: Any) -> Evidence:
        def run(count: int) -> Evidence:
            return particle_runs.weighted_candidates(self.integrand, proposal, count, self.rng)[2]

        count, tol = self.effort.draws or particle_runs.CANDIDATES, self.effort.tol
        most = min(MOST_PLAIN_DRAWS // self.density.size, int(30 / self.density.cost))
        first = run(count)
        if tol is None or not tol < first.error < np.inf or most <= count:
            return first
        return run(int(min(1.5 * count * (first.error / tol) ** 2, most)))

    def smc(self) -> Found:
        if stored := self._stored("smc"):
            return stored
        search, effort = self.integrand.search, Effort(self.effort.tol, None, 0.1)
        run = search.replicates(self.rng, count=self.effort.draws)
        return smc.smc_evidence(search.target, run, search.modes(self.rng), effort, self.rng)

    def pymc_smc(self) -> Found:
        if stored := self._stored("pymc-smc"):
            return stored
        if self.fit is not None and (chains := Chains.stored(self.fit)):
            draws = self.own_points().shape[1]
            return Found(particle_runs.pymc_smc_integral(self.integrand, chains, draws))
        size = {"draws": self.effort.draws} if self.effort.draws else {}
        run = particle_runs.sample_pymc_smc(self.density, self.rng, self.progressbar, **size)
        assert run.integral is not None
        return Found(run.integral)

    def laplace(self) -> Found:
        return Found(laplace(self.integrand.search, self.rng))


_ESTIMATORS: dict[str, Callable[[_Job], Found]] = {
    "auto": _Job.auto,
    "bridge": _Job.bridge,
    "importance": _Job.importance,
    "smc": _Job.smc,
    "pymc-smc": _Job.pymc_smc,
    "sir": _Job.sir,
    "laplace": _Job.laplace,
}
