"""The samplers that estimate the evidence as they go: SMC, PyMC's SMC and SIR."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators import smc
from bayescheck.estimators.importance import plain_importance
from bayescheck.estimators.target import graded, log_mean, pooled
from bayescheck.estimators.weights import Effort
from bayescheck.model.density import Density
from bayescheck.numerics.logspace import resample
from bayescheck.samplers.given_proposal import GivenProposal
from bayescheck.samplers.pymc_side import log_stretch
from bayescheck.samplers.pymc_smc import Chains, run_kernel
from bayescheck.samplers.sampler_run import Run
from bayescheck.solver.targets import Integrand

CANDIDATES = 100_000
MOST_CANDIDATE_NUMBERS = 10**8


def sample_smc(
    density: Density,
    rng: np.random.Generator,
    progressbar: bool,
    *,
    draws: int = smc.PARTICLES,
    chains: int = smc.REPLICATES,
) -> Run:
    integrand = Integrand(density)
    run = smc.temper(integrand.path, chains, max(draws, smc.FEWEST_PARTICLES), rng)
    modes = integrand.search.modes(rng)
    integral = smc.smc_evidence(integrand.target, run, modes, Effort(), rng).evidence
    kept = np.linspace(0, run.points.shape[1] - 1, draws).astype(int)
    points = integrand.complete(run.points[:, kept].reshape(chains * draws, -1), rng)
    return _run(density, points.reshape(chains, draws, -1), run.log_z, integral)


def sample_pymc_smc(
    density: Density,
    rng: np.random.Generator,
    progressbar: bool,
    *,
    draws: int = 1000,
    chains: int = 8,
    **kernel_options: Any,
) -> Run:
    integrand = Integrand(density)
    points, results = run_kernel(
        integrand.density, integrand.prior, rng, progressbar, draws, chains, **kernel_options
    )
    return _run(density, points, results.log_z, pymc_smc_integral(integrand, results, draws))


def pymc_smc_integral(integrand: Integrand, chains: Chains, draws: int) -> Evidence:
    """The chains' own estimate. They can agree on a wrong value, which only the guard can show."""
    count, prior = len(chains.log_z), integrand.prior
    log_z, error = pooled(chains.log_z)
    least = smc.least_error(float(chains.stages.mean()), count * draws)
    error = np.hypot(max(error, least), prior.log_mass_error)
    route = f"{count} chains of {draws} particles"
    estimate = graded(log_z + prior.log_mass, error, "pymc-smc", route)
    if count < 2:
        finding = Finding("problem", "One chain gives no error bar.", "Run several.")
        return replace(estimate, findings=(finding,))
    return estimate


def sample_sir(
    density: Density,
    rng: np.random.Generator,
    progressbar: bool,
    *,
    draws: int = 250,
    chains: int = 16,
    proposal: Any = "prior",
    candidates: int | None = None,
) -> Run:
    """Each chain resamples its own share of the `candidates`, so the chains are independent."""
    count = candidates or max(CANDIDATES, 10 * chains * draws)
    points, log_weights, integral = weighted_candidates(Integrand(density), proposal, count, rng)
    shares = np.array_split(np.arange(count), chains)
    if not all(np.isfinite(log_weights[rows]).any() for rows in shares):
        raise BayescheckError(
            "In some chain the model's density is zero at every candidate. Use more `candidates`, "
            'a `proposal` nearer the posterior, or method="smc".'
        )
    chosen = [rng.permutation(rows[resample(log_weights[rows], draws, rng)]) for rows in shares]
    log_z = np.array([log_mean(log_weights[rows]) for rows in shares])
    return _run(density, points[np.array(chosen)], log_z, replace(integral, method="sir"))


def weighted_candidates(
    integrand: Integrand, proposal: Any, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Evidence]:
    """Independent draws of the prior or a given proposal, their log weights, and their integral."""
    if count * integrand.density.size > MOST_CANDIDATE_NUMBERS:
        raise BayescheckError(
            f"{count:,} draws of {integrand.density.size:,} parameters are more than the limit of "
            f'{MOST_CANDIDATE_NUMBERS:,} numbers. Ask for fewer, or use method="smc".'
        )
    if isinstance(proposal, str) and proposal == "prior":
        points = integrand.prior.draw(count, rng)
        log_weights = integrand.density.log_likelihood(points) + integrand.prior.log_mass
        estimate = plain_importance(log_weights, "the prior")
        error = float(np.hypot(estimate.error, integrand.prior.log_mass_error))
        return points, log_weights, replace(estimate, error=error)
    points, log_weights = GivenProposal.of(integrand.density, proposal).weighted(count, rng)
    return points, log_weights, plain_importance(log_weights, "the given proposal")


def _run(density: Density, points: Array, log_z: Array, integral: Evidence) -> Run:
    flat = points.reshape(-1, density.size)
    stats = {
        "lp": (density.log_density(flat) - log_stretch(density, flat)).reshape(points.shape[:2]),
        "chain_log_evidence": np.repeat(log_z[:, None], points.shape[1], axis=1),
    }
    return Run(points, stats, integral)
