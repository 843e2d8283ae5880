"""The best estimate on offer: one proposal for all the mass that any search can find.

Posterior draws, optimisations from the prior and tempered particles look for mass independently.
Whatever one finds that the proposal does not cover becomes a new part of it.
"""

from dataclasses import replace

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence, exceeds
from bayescheck.core.findings import Finding
from bayescheck.estimators import smc
from bayescheck.estimators.adaptation import (
    ROUNDS,
    THIN,
    UNSEEN,
    Adapted,
    adapt,
    from_modes,
    weigh_and_refit,
    with_modes,
)
from bayescheck.estimators.bridge import Draws, bridged, proposal_from
from bayescheck.estimators.importance import importance
from bayescheck.estimators.particles import Path
from bayescheck.estimators.proposals import Cloud, Proposal, fit_proposal, mixed_proposal
from bayescheck.estimators.search import Search, tempering_seconds
from bayescheck.estimators.target import Target, doubted, effective_count
from bayescheck.estimators.weights import Effort, Found, WeightedSample, trial_cloud

POOR_EFFICIENCY = 0.1
TEMPERING_SECONDS = 1.5
MOST_PARTICLE_SEARCHES = 3


def adaptive_importance(search: Search, effort: Effort, rng: np.random.Generator) -> Found:
    """From the modes; if they are a poor guide, as at the neck of a funnel, by tempering."""
    target = search.target
    adapted = _from_modes(search, rng)
    if adapted is None or adapted.efficiency < POOR_EFFICIENCY:
        adapted = _with_particles(target, adapted, search.particles(0, rng), rng)
    weighted = weigh_and_refit(target, adapted, search.modes(rng), effort, rng)
    return Found(importance(weighted, effort), weighted)


def automatic(
    search: Search,
    draws: Draws | None,
    effort: Effort,
    rng: np.random.Generator,
    start: Proposal | None = None,
) -> Found:
    """`start` is a proposal that a named method has already fitted."""
    target = search.target
    if not target.smooth:
        # Its proposal's points are not whole numbers, so they are of no use to a caller.
        return Found(smc.smc_evidence(target, search.replicates(rng), [], effort, rng).evidence)
    if start is None and draws is not None:
        start = proposal_from(search, draws, rng)
    adapted: Adapted | None
    if start is None:
        adapted = _from_modes(search, rng)
    else:
        adapted = adapt(target, start, rng, ROUNDS)
        adapted = with_modes(target, adapted, search.modes(rng), rng, ROUNDS)
    adapted, unseen = _with_unseen_mass(search, adapted, rng)
    weighted = weigh_and_refit(target, adapted, search.modes(rng), effort, rng)
    estimate = _weighed(weighted, draws, effort)
    if search.shortfall:
        return Found(doubted(estimate, search.shortfall), weighted)
    if unseen:
        message = f"{unseen:.1%} of an independent search's particles lie in modes not yet covered."
        remedy = "If the modes are relabellings of each other, order the labels in the model."
        estimate = doubted(estimate, Finding("problem", message, remedy))
    if estimate.reliable:
        return Found(estimate, weighted)
    # With all the modes covered, a path from the proposal is much shorter than from the prior.
    path = Path.from_proposal(adapted.proposal, target) if not unseen and target.size > 50 else None
    return _by_smc(search, path, Found(estimate, weighted), effort, rng)


def _from_modes(search: Search, rng: np.random.Generator) -> Adapted | None:
    """None if the modes lead nowhere, as points along a ridge do, or a neck that holds no mass."""
    target, modes = search.target, search.modes(rng)
    if not modes:
        return None
    proposal = from_modes(target, modes, rng)
    can_scout = tempering_seconds(target) < 4 * TEMPERING_SECONDS
    if can_scout and len(modes) > 2:
        trial = trial_cloud(target, proposal, 2048, rng)
        if effective_count(trial.log_weights) < 10:
            return None
    start = adapt(target, proposal, rng, rounds=4)
    if start.settled and start.efficiency > 0.8:
        return start
    funnel = target.leaves is not None and can_scout
    if start.efficiency == 0 or (funnel and not start.settled):
        return None
    adapted = adapt(target, start.proposal, rng, ROUNDS)
    no_more_mass = start.settled and adapted.log_z < start.log_z + 0.3
    return adapted if adapted.settled or no_more_mass else None


def _weighed(weighted: WeightedSample, draws: Draws | None, effort: Effort) -> Evidence:
    if draws is None:
        return importance(weighted, effort)
    bridge = bridged(weighted, draws, effort)
    if bridge.reliable:
        return bridge
    unused = "They were not used for the estimate, but do not rely on them."
    notes = [replace(each, severity="warning", remedy=unused) for each in bridge.findings]
    return importance(weighted, effort, notes[:1])


def _by_smc(
    search: Search, path: Path | None, fallback: Found, effort: Effort, rng: np.random.Generator
) -> Found:
    try:
        run = search.replicates(rng, path)
    except BayescheckError:
        return fallback
    found = smc.smc_evidence(search.target, run, search.modes(rng), effort, rng)
    first, second = fallback.evidence, found.evidence
    if exceeds(first, second) or not second.reliable:
        return fallback
    warnings = tuple(each for each in first.findings if each.severity == "warning")
    return replace(found, evidence=replace(second, findings=warnings))


def _with_unseen_mass(
    search: Search, adapted: Adapted | None, rng: np.random.Generator
) -> tuple[Adapted, float]:
    """Send out tempered particles until a fresh set finds nothing new; else the share that did."""
    target, modes = search.target, search.modes(rng)
    # Where the optimisations are search enough, particles still improve a proposal.
    cheap = tempering_seconds(target) < TEMPERING_SECONDS * (20 if len(modes) > 1 else 1)
    wanted = search.needs_particles or (cheap and not search.unimodal)
    if adapted is not None and not wanted and adapted.efficiency > POOR_EFFICIENCY / 10:
        return adapted, 0.0
    for attempt in range(MOST_PARTICLE_SEARCHES):
        try:
            particles = search.particles(attempt, rng)
        except BayescheckError as refusal:
            if adapted is None:
                raise
            search.failed(refusal)
            return adapted, 0.0
        if adapted is None:
            adapted = with_modes(
                target, _with_particles(target, None, particles, rng), modes, rng, ROUNDS
            )
            continue
        log_weights = adapted.log_weights(particles.points, particles.log_density)
        unseen = float(np.mean(log_weights > UNSEEN))
        if attempt == MOST_PARTICLE_SEARCHES - 1 and unseen > 0.002:
            return adapted, unseen
        if np.mean(log_weights > THIN) > 0.005 or unseen or adapted.efficiency < POOR_EFFICIENCY:
            adapted = _with_particles(target, adapted, particles, rng)
        if unseen <= 0.002:
            break
    assert adapted is not None
    return adapted, 0.0


def _with_particles(
    target: Target, adapted: Adapted | None, particles: Cloud, rng: np.random.Generator
) -> Adapted:
    proposal: Proposal = fit_proposal(particles.scored(target))
    if adapted is not None:
        proposal = mixed_proposal([adapted.proposal, proposal], np.zeros(2))
    return adapt(target, proposal, rng, ROUNDS)
