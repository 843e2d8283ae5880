"""Posterior draws with a known error, for a model that has no exact answer.

Draws that lag or miss a mode give too low an evidence. So they count only if theirs is that of a
reliable estimate, which has searched for modes by itself.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence, disagree
from bayescheck.estimators import smc
from bayescheck.estimators.importance import plain_importance
from bayescheck.estimators.proposals import Proposal
from bayescheck.estimators.target import effective_count, pooled
from bayescheck.estimators.weights import trial_cloud
from bayescheck.model.density import Density
from bayescheck.numerics.logspace import resample
from bayescheck.solver.best_estimate import confirmed_estimate
from bayescheck.solver.targets import Integrand

DRAWS, REPLICATES = 8192, 32
FEWEST_EFFECTIVE, ENOUGH_EFFECTIVE = 400, 2000
MOST_NUMBERS, SECONDS = 2**25, 4.0
LOG_Z_SLACK = 0.002


@dataclass(frozen=True)
class Replicated:
    """Equally weighted points, and for each the number of the independent run that it is from."""

    points: Array
    replicates: Array

    def summary(self, values: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """One quantity's mean, sd and quantiles, and their cluster-robust standard errors."""
        centred = values - values.mean()
        sd, quantiles = centred.std(), np.quantile(values, levels, method="inverted_cdf")
        # Under a heavy tail the scatter understates the error, by about the farthest draw's part.
        of_variance = self._error(centred**2) + np.max(centred**2) / len(values)
        errors = [self._error(centred), of_variance / (2 * sd) if sd else 0.0]
        for level, quantile in zip(levels, quantiles, strict=True):
            # Woodruff (1952): the error of the share below, carried through the quantile function.
            step = max(self._error(values <= quantile), 1 / len(values))
            ends = np.quantile(values, np.clip([level - 3 * step, level + 3 * step], 0, 1))
            errors.append(np.abs(ends - quantile).max() / 3)
        return np.array([values.mean(), sd, *quantiles]), np.array(errors)

    def _error(self, values: Array) -> float:
        sums = np.bincount(self.replicates, values - values.mean())
        return math.sqrt(len(sums) * sums.var(ddof=1)) / len(values)


def confirmed_draws(density: Density, rng: np.random.Generator) -> Replicated:
    with np.errstate(all="ignore"):
        integrand, found = confirmed_estimate(density, rng)
        truth = found.evidence
        if not truth.reliable:
            raise BayescheckError("No reliable estimate of the evidence could confirm the draws.")
        proposal = found.weighted.proposal if found.weighted else None
        for points, log_weights, integral in _attempts(integrand, proposal, rng):
            if not disagree(integral, truth, slack=LOG_Z_SLACK):
                chosen = resample(log_weights.ravel(), DRAWS, rng)
                whole = integrand.complete(np.concatenate(points)[chosen], rng)
                return Replicated(whole, chosen // log_weights.shape[1])
    raise BayescheckError("Neither importance sampling nor SMC gave draws with the right evidence.")


def _attempts(
    integrand: Integrand, proposal: Proposal | None, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Evidence]]:
    """Points and log weights by replicate, with the log integral that they give."""
    target, path = integrand.target, integrand.path
    most = min(SECONDS / target.seconds_per_draw, MOST_NUMBERS / target.size) / REPLICATES
    count = DRAWS // REPLICATES
    while proposal is not None:
        clouds = [trial_cloud(target, proposal, count, rng) for _ in range(REPLICATES)]
        log_weights = np.array([each.log_weights for each in clouds])
        effective = effective_count(log_weights.ravel())
        if effective < ENOUGH_EFFECTIVE and 4 * count <= most:
            count *= 4
            continue
        integral = plain_importance(log_weights.ravel(), "an adapted proposal")
        if integral.reliable and effective >= FEWEST_EFFECTIVE:
            points = np.array([each.points for each in clouds])
            yield points, log_weights, integral
        break
    run = smc.temper(path, smc.REPLICATES, 2 * smc.particles_for(path), rng)
    if run.autocorrelation <= smc.LARGEST_CORRELATION:
        log_z, error = pooled(run.log_z)
        log_weights = np.broadcast_to(run.log_z[:, None], run.points.shape[:2])
        yield run.points, log_weights, Evidence(log_z, math.hypot(error, run.shared_error), "smc")
