"""Improving a proposal from its own weighted draws, and starting one at the modes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.estimators.proposals import (
    Blend,
    Cloud,
    Proposal,
    fit_proposal,
    fit_transport,
    tempering_step,
)
from bayescheck.estimators.target import Target, effective_count, log_mean
from bayescheck.estimators.weighing import Weighing
from bayescheck.numerics.modes import Mode, find_modes
from bayescheck.numerics.transport import Transport

MOST_PARTS = 64
NEGLIGIBLE_LOG_MASS = 16.0
SETTLE_FROM_SIZE = 12
SETTLING_STEPS = 40


@dataclass(frozen=True)
class Adapted:
    """A proposal, with the share of effective draws and the estimate of its last trial."""

    proposal: Proposal
    efficiency: float
    log_z: float


def adapt(target: Target, proposal: Proposal, rng: np.random.Generator, rounds: int) -> Adapted:
    """Draw, weigh and refit until that stops paying."""
    least = max(256, 4 * target.size, 128 * len(getattr(proposal, "parts", ())))
    count = target.affordable(0.4, least, 4096)
    best, stalls = Adapted(proposal, 0.0, -np.inf), 0
    for remaining in reversed(range(rounds)):
        cloud = Weighing(target, proposal, count, rng).cloud
        effective = effective_count(cloud.log_weights)
        if effective == 0:
            break
        trial = Adapted(proposal, effective / len(cloud.points), float(log_mean(cloud.log_weights)))
        stalls += effective > 40 and trial.efficiency < 1.1 * best.efficiency
        # Far more mass than before means that the earlier, even weights were deceptive.
        if trial.efficiency > best.efficiency or trial.log_z > best.log_z + 1:
            best = trial
        close = trial.efficiency > 0.6
        if stalls > 1 - close or (remaining == 0 and not close):
            break
        if close and count < 1024:
            break
        proposal = _refit(target, proposal, cloud)
        if trial.efficiency > 0.85 or remaining == 0:
            return replace(trial, proposal=proposal)
    return best


def _refit(target: Target, proposal: Proposal, cloud: Cloud) -> Proposal:
    cloud = cloud[np.isfinite(cloud.log_weights)]
    cloud = replace(cloud, scores=target.scores(cloud.points))
    if not isinstance(proposal, Blend):
        return _refit_part(proposal, cloud, alone=True)
    log_shares = special.log_softmax(proposal.log_parts(cloud.points), axis=0)
    log_masses = special.logsumexp(cloud.log_weights + log_shares, axis=1)
    kept = np.flatnonzero(log_masses > log_masses.max() - NEGLIGIBLE_LOG_MASS)
    parts = []
    for index in kept:
        own = replace(cloud, log_weights=cloud.log_weights + log_shares[index])
        parts.append(_refit_part(proposal.parts[index], own[log_shares[index] > -7], len(kept) < 3))
    return Blend.of(parts, log_masses[kept]) if len(parts) > 1 else parts[0]


def _refit_part(proposal: Proposal, cloud: Cloud, alone: bool) -> Proposal:
    """Uneven weights are flattened by a power, which moves the fit only part of the way."""
    count, size = cloud.points.shape
    if count < 30 + 2 * size:
        return proposal
    power = tempering_step(cloud.log_weights, min(count / 2, max(count / 12, 40 + 3 * size)))
    cloud = cloud.reweighted(power * cloud.log_weights)
    return fit_proposal(cloud) if alone and power == 1 else fit_transport(cloud)


def search_modes(target: Target, rng: np.random.Generator) -> list[Mode]:
    """The modes that hold any mass, from starts spread like the prior."""
    starts = target.starts(target.affordable(0.02, 16, 4096), rng)
    modes = find_modes(target.log_density, starts, gradient=target.gradient, cost=target.cost)
    modes = sorted((m for m in modes if np.isfinite(m.log_mass)), key=lambda m: -m.log_mass)
    return [m for m in modes if m.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS][:MOST_PARTS]


def around(target: Target, mode: Mode, rng: np.random.Generator) -> Transport:
    """Laplace's Normal at the mode; in many dimensions, moved to where the mass is."""
    mean, root = mode.point, mode.root
    if target.size >= SETTLE_FROM_SIZE and target.gradient is not None:
        mean, root = _settled(target, mean, root, rng)
    return Transport.gaussian(mean, root)


def from_modes(target: Target, modes: list[Mode], rng: np.random.Generator) -> Proposal:
    parts: list[Proposal] = [around(target, mode, rng) for mode in modes]
    return Blend.of(parts, np.array([m.log_mass for m in modes])) if len(parts) > 1 else parts[0]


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
