"""Improving a proposal from its own weighted draws, and starting one at the modes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.estimators.funnels import FunnelProposal, find_funnel
from bayescheck.estimators.proposals import (
    Cloud,
    MixedProposal,
    Proposal,
    costed,
    count_parts,
    fit_gaussians,
    fit_proposal,
    fit_transport,
    mixed_proposal,
    tempering_step,
)
from bayescheck.estimators.target import Target, effective_count, log_mean
from bayescheck.estimators.weights import Effort, WeightedSample, trial_cloud, weight_findings
from bayescheck.numerics.logspace import log_sum
from bayescheck.numerics.modes import Mode
from bayescheck.numerics.proposals.transport import Transport

ROUNDS = 12
MOST_REFITS = 2
POOR_FIT = 0.4
THIN, UNSEEN = np.log(40), np.log(1000)
"""Log weights, against the mean, where a proposal is thin and where it all but never goes."""
MOST_PARTS = 64
FEW_NORMALS = (1, 2, 4)
NEGLIGIBLE_LOG_MASS = 16.0
PATCH_UP_TO_SIZE = 12
GAP_WEIGHT = np.log(15)
HEAVIEST_FITTED = np.log(10)
SETTLE_FROM_SIZE = 13
SETTLING_STEPS = 40
UNEVEN_FIT = 0.65


@dataclass(frozen=True)
class Adapted:
    """A proposal, with the share of effective draws and the estimate of its last trial.

    It has `settled` unless the rounds ran out while it was still finding more mass.
    """

    proposal: Proposal
    efficiency: float
    log_z: float
    settled: bool = True

    def log_weights(self, points: Array, log_density: Array) -> Array:
        """Relative to the mean weight."""
        return log_density - self.proposal.log_density(points) - self.log_z


def adapt(
    target: Target, proposal: Proposal, rng: np.random.Generator, rounds: int, quick: bool = False
) -> Adapted:
    """Draw, weigh and refit, until the share of effective draws is high or stops rising.

    It can be `quick` if posterior draws will vouch for the tails.
    """
    # A hierarchy's tails take more rounds to grow than its efficiency shows.
    enough = 0.3 if quick else 0.8 if target.leaves is None else 0.95
    best, stalls, gaps = Adapted(proposal, 0.0, -np.inf, False), 0, list[Proposal]()
    funnel_sought = any(isinstance(part, FunnelProposal) for part in getattr(proposal, "parts", ()))
    for _ in range(rounds):
        least = max(256, 4 * target.size, 128 * count_parts(proposal))
        most = 16384 if gaps and target.cost < 1e-6 and target.size <= 4 else 4096
        cloud = trial_cloud(target, proposal, target.affordable(0.4, least, most), rng)
        count, effective = len(cloud.points), effective_count(cloud.log_weights)
        if effective == 0:
            break
        log_z = float(log_mean(cloud.log_weights))
        trial = Adapted(proposal, effective / count, log_z, log_z < best.log_z + 0.3)
        gaps = _gaps(cloud, trial) if target.size <= PATCH_UP_TO_SIZE else []
        if not funnel_sought and trial.efficiency > 0.1:
            gaps, funnel_sought = [*find_funnel(target, cloud, log_z, rng)] or gaps, True
        stalls += effective > 40 and trial.efficiency < 1.1 * best.efficiency and not gaps
        # More mass than before means that the earlier, even weights were deceptive.
        more_mass = log_z - best.log_z > min(3 / np.sqrt(effective), 1)
        if trial.efficiency > 0.7 * best.efficiency or more_mass:
            best = trial
        if trial.efficiency > 0.6 and count < 1024 and not gaps:
            return replace(trial, settled=True)
        if stalls > 1:
            break
        proposal = _refit(target, proposal, cloud, gaps)
        if trial.efficiency > enough and not gaps:
            return replace(trial, proposal=proposal, settled=True)
    return best


def _simplified(target: Target, adapted: Adapted, rng: np.random.Generator) -> Adapted:
    """A few Normals in place of many parts, if they give more effective points in a second.

    They are judged on draws of all the parts, so a mode that they leave out counts against them.
    """
    if count_parts(adapted.proposal) <= 2:
        return adapted
    cloud = trial_cloud(target, adapted.proposal, target.affordable(0.1, 256, 8192), rng)
    cloud = cloud[np.isfinite(cloud.log_weights)]
    if not effective_count(cloud.log_weights) > 50 * target.size:
        return adapted
    log_shares, weights = special.log_softmax(cloud.log_weights), cloud.weights.values

    def judged(proposal: Proposal) -> Adapted:
        trial = replace(adapted, proposal=proposal)
        log_weights = trial.log_weights(cloud.points, cloud.log_density)
        return replace(trial, efficiency=float(np.exp(-log_sum(log_shares + log_weights))))

    def rate(each: Adapted) -> float:
        return each.efficiency / costed(target, each.proposal).seconds_per_draw

    fitted = (judged(fit_gaussians(cloud.points, weights, count)) for count in FEW_NORMALS)
    best = max(fitted, key=rate)
    as_even = best.efficiency > adapted.efficiency / 2
    return best if as_even and rate(best) > 2 * rate(judged(adapted.proposal)) else adapted


def weigh_and_refit(
    target: Target, adapted: Adapted, modes: list[Mode], effort: Effort, rng: np.random.Generator
) -> WeightedSample:
    """The final sample is larger than any trial. If it shows gaps, patch them and draw it anew."""
    if adapted.efficiency < POOR_FIT:
        # Adapting has then taken long, and it is worth matching with more points.
        effort = replace(effort, seconds=3 * effort.seconds)
        adapted = _simplified(target, adapted, rng)
    # Whatever the refits did, no mode that was found is left out.
    proposal = with_modes(target, adapted, modes, rng, rounds=0).proposal
    weighted = effort.weigh(target, proposal, rng)
    for _ in range(MOST_REFITS if target.size <= PATCH_UP_TO_SIZE else 0):
        if not weight_findings(weighted.log_weights, ""):
            break
        cloud = trial_cloud(target, proposal, min(2 * weighted.log_weights.size, 2**17), rng)
        efficiency = effective_count(cloud.log_weights) / len(cloud.points)
        gaps = _gaps(cloud, Adapted(proposal, efficiency, float(log_mean(cloud.log_weights))))
        if not gaps:
            break
        adapted = adapt(target, _refit(target, proposal, cloud, gaps), rng, ROUNDS // 2)
        proposal = with_modes(target, adapted, modes, rng, rounds=0).proposal
        weighted = effort.weigh(target, proposal, rng)
    return weighted


def _gaps(cloud: Cloud, trial: Adapted) -> list[Proposal]:
    """A Normal at each of the heaviest points, shaped by its neighbours (Raftery and Bao 2010).

    Refitted, such patches creep along a ridge that bends more than one map can follow.
    """
    heavy = np.flatnonzero(cloud.log_weights - trial.log_z > GAP_WEIGHT)
    if not len(heavy) or trial.efficiency < 0.02 or count_parts(trial.proposal) >= MOST_PARTS:
        return []
    points = cloud.points[np.isfinite(cloud.log_weights)]
    spread = np.subtract(*np.quantile(points, [0.75, 0.25], axis=0))
    patches: list[Transport] = []
    for centre in cloud.points[heavy[np.argsort(-cloud.log_weights[heavy])][:8]]:
        if len(patches) < 2 and all(np.sum(p.to_base(centre[None])[0] ** 2) > 9 for p in patches):
            offsets = points - centre
            near = offsets[np.argsort(np.sum((offsets / spread) ** 2, axis=1))[: 12 * len(centre)]]
            covariance = 2 * near.T @ near / len(near)
            covariance += np.diag(1e-9 * np.diag(covariance) + 1e-300)
            patches.append(Transport.gaussian(centre, np.linalg.cholesky(covariance)))
    return [*patches]


def _refit(target: Target, proposal: Proposal, cloud: Cloud, gaps: list[Proposal]) -> Proposal:
    cloud = cloud[np.isfinite(cloud.log_weights)].scored(target)
    if isinstance(proposal, MixedProposal):
        log_shares = special.log_softmax(proposal.log_parts(cloud.points), axis=0)
        log_masses = special.log_softmax(log_sum(cloud.log_weights + log_shares, axis=1))
        kept = np.flatnonzero(log_masses > -NEGLIGIBLE_LOG_MASS)
        parts, log_masses = [], log_masses[kept]
        for index in kept:
            own = replace(cloud, log_weights=cloud.log_weights + log_shares[index])
            part = proposal.parts[index]
            parts.append(_refit_among(part, own[log_shares[index] > -7], len(kept) < 3))
    else:
        parts, log_masses = [_refit_part(proposal, cloud, alone=True)], np.zeros(1)
    return mixed_proposal([*parts, *gaps], np.append(log_masses, np.full(len(gaps), -4.0)))


def _refit_among(part: Proposal, cloud: Cloud, alone: bool) -> Proposal:
    """Points of a sharper neighbour can derail a fit, and its mode would then be lost."""
    if not len(cloud.points):
        return part
    try:
        refitted = _refit_part(part, cloud, alone)
    except np.linalg.LinAlgError:
        return part
    some = cloud[:512]
    gains = np.nan_to_num(refitted.log_density(some.points) - part.log_density(some.points))
    return refitted if some.weights.values @ gains.clip(-1e3, 1e3) > -0.1 else part


def _refit_part(proposal: Proposal, cloud: Cloud, alone: bool) -> Proposal:
    """Uneven weights are flattened by a power, which moves the fit only part of the way."""
    count, size = cloud.points.shape
    if count < 30 + 2 * size:
        return proposal
    power = tempering_step(cloud.log_weights, min(count / 2, max(count / 12, 40 + 3 * size)))
    log_weights = power * cloud.log_weights
    if size > PATCH_UP_TO_SIZE:
        # A fit of so many numbers would bend itself round a single heavy point.
        log_weights = np.minimum(log_weights, log_mean(log_weights) + HEAVIEST_FITTED)
    if isinstance(proposal, FunnelProposal):
        return proposal.refitted(cloud.reweighted(log_weights))
    if (
        cloud.scales is not None
        and 4 * size < effective_count(cloud.log_weights) < UNEVEN_FIT * count
    ):
        # A fit is poorest in the tails of the scales, so those get more than their share.
        weights, scales = special.softmax(log_weights), cloud.points[:, cloud.scales]
        squares = (scales - weights @ scales) ** 2
        distances = np.max(squares / (weights @ squares + 1e-300), axis=1)
        return fit_transport(cloud.reweighted(log_weights + 0.2 * np.minimum(distances, 9)))
    cloud = cloud.reweighted(log_weights)
    return fit_proposal(cloud, most=4) if alone and power == 1 else fit_transport(cloud)


def with_modes(
    target: Target, adapted: Adapted, modes: list[Mode], rng: np.random.Generator, rounds: int
) -> Adapted:
    """`adapted`, extended to those of `modes` that its proposal hardly reaches."""
    missed = [
        mode
        for mode in modes
        if mode.log_mass > adapted.log_z - 12
        and adapted.log_weights(mode.point[None], np.array([mode.log_density]))[0] > THIN
    ]
    if not missed:
        return adapted
    parts = [adapted.proposal, *(around(target, mode, rng) for mode in missed)]
    # Laplace's mass can be far off, so a part that no round will reweigh gets a small share.
    most = adapted.log_z - (0 if rounds else 3)
    log_masses = np.append(adapted.log_z, np.minimum([mode.log_mass for mode in missed], most))
    proposal = mixed_proposal(parts, log_masses)
    return adapt(target, proposal, rng, rounds) if rounds else replace(adapted, proposal=proposal)


def around(target: Target, mode: Mode, rng: np.random.Generator) -> Transport:
    """Laplace's Normal at the mode; in many dimensions, moved to where the mass is."""
    mean, root = mode.point, mode.root
    if target.size >= SETTLE_FROM_SIZE and target.gradient is not None:
        mean, root = _settled(target, mean, root, rng)
    return Transport.gaussian(mean, root)


def from_modes(target: Target, modes: list[Mode], rng: np.random.Generator) -> Proposal:
    parts: list[Proposal] = [around(target, mode, rng) for mode in modes]
    return mixed_proposal(parts, np.array([mode.log_mass for mode in modes]))


def _settled(
    target: Target, mean: Array, root: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Natural-gradient steps on the variational bound, for the mean and each axis's length."""
    assert target.gradient is not None
    for step in range(SETTLING_STEPS):
        base = rng.standard_normal((32, target.size))
        base = np.vstack([base, -base])
        misfit = np.nan_to_num(target.gradient(mean + base @ root.T) @ root + base).clip(-20, 20)
        shift, stretch = misfit.mean(axis=0), (base * misfit).mean(axis=0)
        if max(np.abs(shift).max(), np.abs(stretch).max()) < 0.3:
            break
        rate = 0.5 if step < SETTLING_STEPS * 0.7 else 0.2
        mean = mean + root @ np.clip(rate * shift, -2, 2)
        root = root * np.exp(np.clip(rate * stretch / 2, -0.3, 0.3))
    return mean, root
