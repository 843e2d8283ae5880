"""Bridge sampling between posterior draws and a proposal (Meng and Wong 1996).

The first part of the draws fits the proposal, and only the second enters the estimate. Proposal
points are cheap and evenly spread, so they carry most of the weight; the draws bound the weights
and show where the proposal is thin.
"""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators.adaptation import (
    PATCH_UP_TO_SIZE,
    Adapted,
    adapt,
    with_modes,
)
from bayescheck.estimators.funnels import find_funnel
from bayescheck.estimators.proposals import (
    Cloud,
    Proposal,
    count_parts,
    fit_proposal,
    mixed_proposal,
)
from bayescheck.estimators.search import Search
from bayescheck.estimators.target import Target, graded, log_mean, pooled
from bayescheck.estimators.weights import Effort, Found, WeightedSample, weight_findings

FEWEST_DRAWS = 40
FEWEST_EFFECTIVE = 200
COORDINATES_EXAMINED = 30
BATCHES = 32
FALSE_ALARM = 2e-4
FEW_PARTS = 4
# Draws that share many modes out have common errors in both halves, which no ESS shows.
DISCOUNT_BETWEEN_MODES = 30


@dataclass(frozen=True)
class Draws:
    """Posterior draws in two parts: `fitting`, and `held` of shape (chain, draw, size)."""

    fitting: Cloud
    held: Array
    held_log_density: Array
    resampled: bool

    @classmethod
    def split(cls, target: Target, points: Array, resampled: bool = False) -> Draws:
        """By halves of each chain; resampled draws repeat within a chain, so by whole chains."""
        chains, length, size = points.shape
        if chains * length < FEWEST_DRAWS or length < 8:
            raise BayescheckError(
                f"Bridge sampling needs {FEWEST_DRAWS} draws, 8 in each chain, and this fit has "
                f'{chains} chains of {length}. Sample more, or use method="importance".'
            )
        if not np.isfinite(points).all():
            raise BayescheckError(
                "Some draws were rounded onto the very edge of their support, so their place is "
                'lost. Use method="auto", which can do without them.'
            )
        wanted = target.affordable(2.0, max(256, 4 * size), 2**15)
        points = points[:, :: max(min(chains * length // wanted, length // 8), 1)]
        resampled = resampled and chains > 1
        fitting, held = np.array_split(points, 2, axis=0 if resampled else 1)
        fitting = fitting.reshape(-1, size)
        log_density = target.log_density(np.vstack([fitting, held.reshape(-1, size)]))
        if not np.isfinite(log_density).all():
            raise BayescheckError(
                "Some draws have zero density under this model. Sample it again with its own data."
            )
        if np.any(np.ptp(fitting, axis=0) == 0):
            raise BayescheckError("Some parameter never changes in these draws. Sample again.")
        count = len(fitting)
        cloud = Cloud(fitting, log_density[:count], np.zeros(count), None, 0.5).scored(target)
        return cls(cloud, held, log_density[count:].reshape(held.shape[:2]), resampled)

    def log_ratios(self, proposal: Proposal, every: int = 1) -> Array:
        held, log_density = self.held[:, ::every], self.held_log_density[:, ::every]
        log_proposal = proposal.log_density(held.reshape(-1, held.shape[2]))
        return np.minimum(log_density - log_proposal.reshape(log_density.shape), 1e100)


def bridge(search: Search, draws: Draws, effort: Effort, rng: np.random.Generator) -> Found:
    weighted = effort.weigh(search.target, proposal_from(search, draws, rng), rng)
    return Found(bridged(weighted, draws, effort), weighted)


def proposal_from(search: Search, draws: Draws, rng: np.random.Generator) -> Proposal:
    """Fitted to the draws, and refitted to its own points where those know better."""
    target, proposal = search.target, fit_proposal(draws.fitting)
    if count_parts(proposal) > FEW_PARTS:
        # Among many modes, the draws may all but miss one.
        fitted = Adapted(proposal, 1.0, float(np.median(draws.log_ratios(proposal, every=8))))
        return with_modes(target, fitted, search.modes(rng), rng, rounds=0).proposal
    if target.size <= PATCH_UP_TO_SIZE and target.cost < 1e-4:
        return adapt(target, proposal, rng, rounds=8, quick=True).proposal
    log_ratios = draws.log_ratios(proposal, every=8)
    funnels = find_funnel(target, draws.fitting, float(np.median(log_ratios)), rng)
    if funnels:
        proposal = mixed_proposal([proposal, *funnels], np.array([0.0, -3.0]))
    if funnels or np.var(log_ratios) > 1.5:
        return adapt(target, proposal, rng, rounds=5, quick=True).proposal
    return proposal


def bridged(weighted: WeightedSample, draws: Draws, effort: Effort) -> Evidence:
    log_ratios = draws.log_ratios(weighted.proposal)
    effective = _effective(np.minimum(log_ratios - np.median(log_ratios), 3))
    if count_parts(weighted.proposal) > FEW_PARTS:
        effective /= DISCOUNT_BETWEEN_MODES
    log_z, error = weighted.refine(lambda each: _solve(each, log_ratios, effective), effort)
    findings = _disagreement(draws, log_ratios, weighted.cloud)
    if weight_findings(weighted.log_weights, ""):
        findings += _unless_converged(draws)
        error = float(
            np.hypot(error, min(abs(float(log_mean(weighted.log_weights)) - log_z), error))
        )
    route = f"{log_ratios.size:,} draws against {weighted.log_weights.size:,} proposal points"
    return graded(log_z, error, "bridge", route, findings)


def _unless_converged(draws: Draws) -> list[Finding]:
    """Where the proposal is thin the estimate rests on the draws, which must then have mixed."""
    some = draws.held[..., :: -(-draws.held.shape[2] // COORDINATES_EXAMINED)]
    effective = min(map(_effective, [draws.held_log_density, *np.moveaxis(some, 2, 0)]))
    if effective >= FEWEST_EFFECTIVE:
        return []
    message = (
        f"No proposal covered the posterior's tails, and the draws that must make up for it are "
        f"worth {effective:.0f} independent ones, where {FEWEST_EFFECTIVE} are needed."
    )
    return [Finding("problem", message, 'Run longer chains, or use method="auto".')]


def _effective(series: Array) -> float:
    effective = float(array_stats.ess(series, method="mean"))
    return min(effective, series.size) if np.isfinite(effective) else 1.0


def _solve(log_weights: Array, log_ratios: Array, effective: float) -> tuple[float, float]:
    """The optimal bridge, with each side counted by what it is worth in independent draws."""
    guess, plain_error = pooled(log_mean(log_weights, axis=1))
    if not np.isfinite(guess):
        return float(np.median(log_ratios)), np.inf
    weights, ratios = np.exp(log_weights - guess), np.exp(np.minimum(log_ratios - guess, 600))
    worth = float(weights.size)
    # Sobol points are worth more than their number, but not out in a tail that few of them reach.
    if ratios.max() < 10:
        worth *= np.clip(weights.var() / weights.size / (plain_error**2 + 1e-300), 1, 1000)
    odds = effective / worth

    def sides(log_z: float) -> tuple[Array, Array]:
        z = np.exp(log_z)
        return weights / (odds * weights + z), z / (odds * ratios + z)

    def imbalance(log_z: float) -> float:
        proposed, drawn = sides(log_z)
        return float(np.log(proposed.mean() / drawn.mean()))

    log_z = float(optimize.newton(imbalance, 0.0, x1=imbalance(0.0) + 1e-9, tol=1e-9, disp=False))
    proposed, drawn = sides(log_z)
    proposal_error = pooled(np.log(proposed.mean(axis=1)))[1]
    draws_error = drawn.std() / drawn.mean() / np.sqrt(effective)
    return guess + log_z, float(np.hypot(proposal_error, draws_error))


def _disagreement(draws: Draws, log_ratios: Array, cloud: Cloud) -> list[Finding]:
    """Weighted proposal points stand for the posterior too, so the draws must look like them."""
    if not np.isfinite(cloud.log_weights).any():
        return []
    cloud = cloud.reweighted(cloud.log_weights)
    weights, held = cloud.weights, draws.held.reshape(log_ratios.size, -1)
    drawn = np.column_stack([held, draws.held_log_density.ravel(), log_ratios.ravel()])
    centre, spread = drawn.mean(axis=0), drawn.std(axis=0) + 1e-300
    spread[-2:] += 1e-3  # A flat density leaves only rounding in these two.
    weighed = np.column_stack([cloud.points, cloud.log_density, cloud.log_weights])
    drawn, weighed = (_statistics((each - centre) / spread) for each in (drawn, weighed))
    chains, length = log_ratios.shape
    per_chain = 1 if draws.resampled else max(min(BATCHES // chains, length // 8), 1)
    batches = drawn.reshape(chains, length, -1)[:, : length - length % per_chain]
    batches = batches.reshape(chains * per_chain, length // per_chain, -1).mean(axis=1)
    if len(batches) < 2:
        return []
    expected = weights.values @ weighed
    variance = np.maximum(
        batches.var(axis=0, ddof=1) / len(batches), drawn.var(axis=0) / len(drawn)
    )
    variance += np.maximum(
        weights.values**2 @ (weighed - expected) ** 2, drawn.var(axis=0) / weights.effective
    )
    worst = float(np.max(np.abs(batches.mean(axis=0) - expected) / np.sqrt(variance + 1e-12)))
    limit = -special.stdtrit(max(len(batches) - 1, 15), FALSE_ALARM / 2 / len(expected))
    if worst <= limit:
        return []
    return [
        Finding(
            "problem",
            f"The draws do not follow this model's posterior: a statistic of theirs is "
            f"{worst:.1f} standard errors off, where chance allows {limit:.1f}.",
            'Sample again, or use method="auto", which does not depend on them.',
            "They come from another model or other data, or the sampler missed part of the mass.",
        )
    ]


def _statistics(standard: Array) -> Array:
    """Bounded measures of location and spread, which exist whatever the tails."""
    bounded = np.clip(standard, -3, 3)
    return np.hstack([bounded, np.abs(bounded)])
