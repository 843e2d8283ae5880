"""The best estimate on offer: one proposal for all the mass that any search can find.

Posterior draws, climbs from the prior and tempered particles look for mass independently. Whatever
one finds that the proposal does not cover becomes a new part of it.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators import smc
from bayescheck.estimators.adaptation import (
    ROUNDS,
    THIN,
    UNSEEN,
    Adapted,
    adapt,
    from_modes,
    search_modes,
    weigh_and_mend,
    with_modes,
)
from bayescheck.estimators.bridge import Draws, bridged, proposal_from
from bayescheck.estimators.importance import importance
from bayescheck.estimators.particles import Path
from bayescheck.estimators.proposals import Cloud, Proposal, blended, fit_proposal
from bayescheck.estimators.target import Target, effective_count, unchecked_modes
from bayescheck.estimators.weighing import Effort, Weighing, trial_cloud
from bayescheck.numerics.modes import Mode

POOR_EFFICIENCY = 0.1
SCOUTING_SECONDS = 1.5
MOST_SCOUTS = 3


@dataclass(frozen=True)
class Found:
    """`weighing` has the proposal and points behind the estimate, if it is a reliable one's."""

    evidence: Evidence
    weighing: Weighing | None = None


def adaptive_importance(
    target: Target, path: Path, effort: Effort, rng: np.random.Generator
) -> Evidence:
    """From the modes; if they are a poor guide, as at the neck of a funnel, by tempering."""
    modes = search_modes(target, rng)
    adapted = _from_modes(target, modes, rng)
    if adapted is None or adapted.efficiency < POOR_EFFICIENCY:
        adapted = _with_scouts(target, adapted, smc.temper(path, 0, 1, rng).cloud, rng)
    weighing = weigh_and_mend(target, adapted, effort, rng)
    return importance(weighing, effort, [unchecked_modes("beyond climbs from the prior")])


def automatic(
    target: Target, path: Path, draws: Draws | None, effort: Effort, rng: np.random.Generator
) -> Found:
    if not target.smooth:
        run = smc.temper(path, smc.REPLICATES, smc.particles_for(path), rng)
        return Found(smc.smc_evidence(target, run, effort, rng))
    modes = search_modes(target, rng)
    adapted: Adapted | None
    if draws is not None:
        adapted = adapt(target, proposal_from(target, draws, rng), rng, ROUNDS)
        adapted = with_modes(target, adapted, modes, rng, ROUNDS)
    else:
        adapted = _from_modes(target, modes, rng)
    adapted, unseen = _scouted(target, path, adapted, modes, rng)
    weighing = weigh_and_mend(target, adapted, effort, rng)
    estimate = _weighed(weighing, draws, effort)
    if unseen:
        message = f"{unseen:.1%} of an independent search's particles lie in modes not yet covered."
        remedy = "If the modes are relabellings of each other, order the labels in the model."
        findings = (Finding("problem", message, remedy), *estimate.findings)
        estimate = replace(estimate, reliable=False, findings=findings)
    if estimate.reliable:
        return Found(estimate, weighing)
    # With all the modes covered, a path from the proposal is much shorter than from the prior.
    if not unseen and target.size > 50:
        path = Path.from_proposal(adapted.proposal, target)
    return Found(_by_smc(target, path, estimate, effort, rng))


def _from_modes(target: Target, modes: list[Mode], rng: np.random.Generator) -> Adapted | None:
    """None if the modes lead nowhere, as points along a ridge do, or a neck that holds no mass."""
    if not modes:
        return None
    proposal = from_modes(target, modes, rng)
    can_scout = _scouting_seconds(target) < 4 * SCOUTING_SECONDS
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
    return adapted if adapted.settled else None


def _scouting_seconds(target: Target) -> float:
    return float(1024 * 20 * np.sqrt(target.size) * target.seconds_per_draw)


def _weighed(weighing: Weighing, draws: Draws | None, effort: Effort) -> Evidence:
    if draws is None:
        return importance(weighing, effort)
    bridge = bridged(weighing, draws, effort, [])
    if bridge.reliable:
        return bridge
    unused = "They were not used for the estimate, but do not rely on them."
    notes = [replace(each, severity="warning", remedy=unused) for each in bridge.findings]
    return importance(weighing, effort, notes[:1])


def _by_smc(
    target: Target, path: Path, fallback: Evidence, effort: Effort, rng: np.random.Generator
) -> Evidence:
    try:
        run = smc.temper(path, smc.REPLICATES, smc.particles_for(path), rng)
    except BayescheckError:
        return fallback
    estimate = smc.smc_evidence(target, run, effort, rng)
    missed = fallback.log_z - estimate.log_z > 4 * np.hypot(fallback.error, estimate.error)
    if missed or not estimate.reliable:
        return fallback
    return replace(
        estimate, findings=tuple(f for f in fallback.findings if f.severity == "warning")
    )


def _scouted(
    target: Target, path: Path, adapted: Adapted | None, modes: list[Mode], rng: np.random.Generator
) -> tuple[Adapted, float]:
    """Send out tempered particles until a fresh set finds nothing new; else the share that did."""
    seconds = _scouting_seconds(target)
    allowed = SCOUTING_SECONDS * (20 if len(modes) > 1 else 1)
    if adapted is not None and seconds > allowed and adapted.efficiency > POOR_EFFICIENCY / 10:
        return adapted, 0.0
    for remaining in reversed(range(MOST_SCOUTS)):
        try:
            scouts = smc.temper(path, 0, 1, rng).cloud
        except BayescheckError:
            if adapted is None:
                raise
            return adapted, 0.0
        if adapted is None:
            adapted = with_modes(
                target, _with_scouts(target, None, scouts, rng), modes, rng, ROUNDS
            )
            continue
        log_weights = adapted.log_weights(scouts.points, scouts.log_density)
        unseen = float(np.mean(log_weights > UNSEEN))
        if remaining == 0 and unseen > 0.002:
            return adapted, unseen
        if np.mean(log_weights > THIN) > 0.005 or unseen or adapted.efficiency < POOR_EFFICIENCY:
            adapted = _with_scouts(target, adapted, scouts, rng)
        if unseen <= 0.002:
            break
    assert adapted is not None
    return adapted, 0.0


def _with_scouts(
    target: Target, adapted: Adapted | None, scouts: Cloud, rng: np.random.Generator
) -> Adapted:
    proposal: Proposal = fit_proposal(scouts.scored(target))
    if adapted is not None:
        proposal = blended([adapted.proposal, proposal], np.zeros(2))
    return adapt(target, proposal, rng, ROUNDS)
