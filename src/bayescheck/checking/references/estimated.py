"""A sampled reference for a model with no exact answer.

Draws that lag or miss a mode give too low an evidence. So they are used only if theirs is that of
`evidence`, which searches for modes by itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayescheck.checking.autocorrelation import Autocorrelation
from bayescheck.checking.references.prepared import PreparedReference, reference_draws, with_joint
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.checking.scope import Scope
from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import disagree
from bayescheck.core.findings import Finding
from bayescheck.estimators import smc
from bayescheck.estimators.adaptation import ROUNDS, adapt
from bayescheck.estimators.importance import plain_importance
from bayescheck.estimators.proposals import Proposal, fit_proposal
from bayescheck.estimators.target import effective_count, pooled
from bayescheck.estimators.weights import Found, trial_cloud
from bayescheck.model.density import Density
from bayescheck.numerics.logspace import resample
from bayescheck.solver.best_estimate import confirmed_estimate
from bayescheck.solver.confirmed_draws import LOG_Z_SLACK
from bayescheck.solver.targets import Integrand

FEWEST_EFFECTIVE = 200
# The far tails of an estimate are less sure than its effective size says.
MOST_EFFECTIVE = 8000


@dataclass(frozen=True)
class Sampled:
    """Equally weighted points of the target, and the log of its integral that came with them."""

    method: str
    points: Array
    effective: float
    log_z: float
    error: float


def from_estimate(density: Density, scope: Scope, rng: np.random.Generator) -> PreparedReference:
    try:
        with np.errstate(all="ignore"):
            integrand, found = confirmed_estimate(density, rng)
            sampled = _confirmed(integrand, found, rng)
            points = integrand.complete(sampled.points, rng)
    except BayescheckError as refusal:
        message = "No estimate of the posterior could be trusted to stand in for an exact one."
        remedy = "Give a `reference=`, or check the sampler on a smaller version of the model."
        return PreparedReference(
            "none", findings=(Finding("problem", message, remedy, str(refusal)),)
        )
    effective = min(sampled.effective, MOST_EFFECTIVE)
    values = density.labels.values(scope.free, points)
    reference_summaries = {
        label: ReferenceSummary.of_draws(each, effective) for label, each in values.items()
    }
    warning = Finding(
        "warning",
        "The reference is an estimate, not exact. Its own error is allowed for, but a fault that "
        "it shares with the draws cannot be seen.",
    )
    prepared = PreparedReference(
        f"an independent estimate by {sampled.method}, worth {effective:,.0f} draws",
        {label: each for label, each in reference_summaries.items() if not each.fixed},
        findings=(warning,),
    )
    return with_joint(prepared, density, scope, points, effective)


def _confirmed(integrand: Integrand, found: Found, rng: np.random.Generator) -> Sampled:
    truth = found.evidence
    if not truth.reliable:
        reasons = (each.message for each in truth.findings if each.severity == "problem")
        raise BayescheckError(" ".join(["The evidence is unreliable.", *reasons]))
    for each in _attempts(integrand, found, rng):
        if each.effective >= FEWEST_EFFECTIVE and not disagree(each, truth, slack=LOG_Z_SLACK):
            return each
    raise BayescheckError(
        f"Neither importance sampling nor SMC gave {FEWEST_EFFECTIVE} effective draws and the "
        "right evidence."
    )


def _attempts(integrand: Integrand, found: Found, rng: np.random.Generator) -> Iterator[Sampled]:
    """The cheapest first. Weights correct a poor proposal, where SMC's moves may fall short."""
    target, path = integrand.target, integrand.path
    if found.weighted:
        yield from _resampled(integrand, found.weighted.proposal, rng)
    run = smc.temper(path, smc.REPLICATES, 2 * smc.particles_for(path), rng)
    if target.smooth:
        adapted = adapt(target, fit_proposal(run.cloud.scored(target)), rng, ROUNDS)
        yield from _resampled(integrand, adapted.proposal, rng)
    if run.autocorrelation <= smc.LARGEST_CORRELATION:
        points = np.concatenate(run.points)
        sides = (points > np.median(points, axis=0)).T.reshape(-1, *run.points.shape[:2])
        autocorrelation = Autocorrelation(points[:, ~path.discrete], resampled=True)
        effective = len(points) / float(autocorrelation.inflation(sides.astype(float)).factor.max())
        log_z, error = pooled(run.log_z)
        yield Sampled("SMC", points, effective, log_z, math.hypot(error, run.shared_error))


def _resampled(
    integrand: Integrand, proposal: Proposal, rng: np.random.Generator
) -> Iterator[Sampled]:
    target, wanted = integrand.target, reference_draws(integrand.density, integrand.target.cost)
    most = 2 ** int(math.log2(5 * wanted))
    cloud = trial_cloud(target, proposal, target.affordable(3.0, min(4096, most), most), rng)
    integral = plain_importance(cloud.log_weights, "an adapted proposal")
    if integral.reliable:
        points = cloud.points[resample(cloud.log_weights, wanted, rng)]
        # The largest weights lie in the tails, so halve what the count of the bulk says.
        effective = 1 / (2 / effective_count(cloud.log_weights) + 1 / wanted)
        yield Sampled("importance sampling", points, effective, integral.log_z, integral.error)
