"""Densities to draw from, and the choice of one that fits weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.estimators.target import Target, effective_count
from bayescheck.numerics.logspace import log_sum
from bayescheck.numerics.proposals.mixture import Mixture
from bayescheck.numerics.proposals.transport import Transport
from bayescheck.numerics.proposals.transport_layers import Centring, Weights

GOOD_FIT = 0.3
"""The variance of the log weights below which no mixture is tried."""
POINTS_CLUSTERED = 4096


class Proposal(Protocol):
    def log_density(self, points: Array) -> Array:
        """Normalised, on the unconstrained scale."""

    def draw(self, uniforms: Array) -> tuple[Array, Array]:
        """Points and their log density, from uniforms of shape (count, 1 + size)."""


@dataclass(frozen=True)
class Cloud:
    """Weighted points that stand for the target, with its log density at each.

    `independence` is the share of them that would be independent if their weights were equal.
    """

    points: Array
    log_density: Array
    log_weights: Array
    scores: Array | None = None
    independence: float = 1.0
    centring: Centring | None = None
    scales: Array | None = None

    @property
    def weights(self) -> Weights:
        effective = effective_count(self.log_weights) * self.independence
        return Weights(special.softmax(self.log_weights), effective)

    def __getitem__(self, rows: Array | slice) -> Cloud:
        scores = None if self.scores is None else self.scores[rows]
        kept = self.points[rows], self.log_density[rows], self.log_weights[rows]
        return Cloud(*kept, scores, self.independence, self.centring, self.scales)

    def reweighted(self, log_weights: Array) -> Cloud:
        """Without the points that then have no weight to speak of."""
        cloud = replace(self, log_weights=log_weights)
        useful = log_weights >= log_weights.max() - 18
        return cloud if useful.all() else cloud[useful]

    def scored(self, target: Target) -> Cloud:
        """With all that the target knows beyond its density."""
        scores = target.scores(self.points)
        return replace(self, scores=scores, centring=target.centring, scales=target.scales)

    def misfit(self, log_proposal: Array) -> float:
        """The variance, under the target, of the log ratio of target to proposal."""
        ratio = np.minimum(self.log_density - log_proposal, 1e100)
        weights = self.weights.values
        return float(weights @ (ratio - weights @ ratio) ** 2)


@dataclass(frozen=True)
class MixedProposal:
    """Proposals for separate regions. Each is refitted on its own, so no mode found is lost."""

    parts: tuple[Proposal, ...]
    shares: Array

    def log_parts(self, points: Array) -> Array:
        normals = _normals(self.parts)
        logs = np.empty((len(self.parts), len(points)))
        if normals:
            logs[list(normals)] = Transport.log_densities(list(normals.values()), points)
        for index in set(range(len(self.parts))) - set(normals):
            logs[index] = self.parts[index].log_density(points)
        return logs + np.log(self.shares)[:, None]

    def log_density(self, points: Array) -> Array:
        return log_sum(self.log_parts(points), axis=0)

    def draw(self, uniforms: Array) -> tuple[Array, Array]:
        edges = np.concatenate([[0], np.cumsum(self.shares)[:-1]])
        chosen = np.searchsorted(edges, uniforms[:, 0], side="right") - 1
        points = np.empty((len(uniforms), uniforms.shape[1] - 1))
        log_own = np.empty(len(uniforms))
        for index in np.unique(chosen):
            own = uniforms[chosen == index]
            own[:, 0] = np.clip((own[:, 0] - edges[index]) / self.shares[index], 1e-12, 1 - 1e-12)
            points[chosen == index], log_own[chosen == index] = self.parts[index].draw(own)
        # Deep in a funnel, rounding moves a point by many widths; its own part knows its density.
        log_parts = self.log_parts(points)
        log_parts[chosen, np.arange(len(points))] = log_own + np.log(self.shares)[chosen]
        return points, log_sum(log_parts, axis=0)


def _normals(parts: Sequence[Proposal]) -> dict[int, Transport]:
    """The parts that are plain Normals, which are evaluated together if there are several."""
    found = {
        i: each for i, each in enumerate(parts) if isinstance(each, Transport) and each.whitening
    }
    return found if len(found) > 2 else {}


def costed(target: Target, proposal: Proposal) -> Target:
    """The target, with what a point of `proposal` costs beyond a single part's share."""
    parts = proposal.parts if isinstance(proposal, MixedProposal) else (proposal,)
    normals = len(_normals(parts))
    maps = max(len(parts) - normals - 1, 0)
    return replace(target, cost=target.cost + 4e-8 * normals + (1e-7 + 3e-8 * target.size) * maps)


def mixed_proposal(parts: Sequence[Proposal], log_masses: Array) -> Proposal:
    """Small parts get more than their mass, in case that was underestimated."""
    flat: list[Proposal] = []
    masses: list[float] = []
    for part, mass in zip(parts, special.softmax(log_masses), strict=True):
        flat += part.parts if isinstance(part, MixedProposal) else [part]
        masses += list(mass * part.shares) if isinstance(part, MixedProposal) else [mass]
    return (
        MixedProposal(tuple(flat), 0.85 * np.array(masses) + 0.15 / len(flat))
        if flat[1:]
        else flat[0]
    )


def count_parts(proposal: Proposal) -> int:
    return len(proposal.parts) if isinstance(proposal, MixedProposal) else 1


def fit_transport(cloud: Cloud) -> Transport:
    usable = cloud.scores is not None and bool(np.isfinite(cloud.scores).all())
    # A density that is flat in some direction, and ends at a wall, has no use for its gradient.
    usable = usable and _obeys_stein(cloud)
    scores = cloud.scores if usable else None
    return Transport.fit(cloud.points, cloud.weights, scores, cloud.centring, cloud.scales)


def fit_proposal(cloud: Cloud, transport: Transport | None = None, most: int = 32) -> Proposal:
    """The transport map, unless a mixture of up to `most` Normals is worth its parameters."""
    best: Proposal = transport or fit_transport(cloud)
    size, effective = cloud.points.shape[1], cloud.weights.effective
    per_component = (size + 1) * (size + 2) / 2
    most = min(most, int(effective / per_component / 2.5))
    candidates = [2**power for power in range(1, most.bit_length())]
    if not candidates:
        return best
    cloud = cloud[:: -(-len(cloud.points) // POINTS_CLUSTERED)]
    weights = cloud.weights
    log_proposal = best.log_density(cloud.points)
    best_score, misfit = weights.values @ log_proposal + 0.03, cloud.misfit(log_proposal)
    failures = 0
    for count in candidates:
        if misfit < GOOD_FIT or failures > (2 if size <= 3 else 0):
            break
        clusters = fit_gaussians(cloud.points, weights.values, count)
        log_proposal = clusters.log_density(cloud.points)
        score = weights.values @ log_proposal - 1.5 * count * per_component / weights.effective
        failures += 1
        if score > best_score:
            best, best_score, misfit, failures = clusters, score, cloud.misfit(log_proposal), 0
    return best


def fit_gaussians(points: Array, weights: Array, count: int) -> Proposal:
    mixture = Mixture.fit(points, weights, count, freedom=100)
    parts = map(Transport.gaussian, mixture.centres, mixture.factors, strict=True)
    return mixed_proposal(list(parts), np.log(mixture.weights))


def tempering_step(log_ratios: Array, effective: float, most: float = 1.0) -> float:
    """The largest power up to `most` of the ratios that leaves `effective` points."""
    finite = log_ratios[np.isfinite(log_ratios)]
    finite, effective = finite - finite.max(), min(effective, 0.9 * len(finite))
    if effective_count(most * finite) >= effective:
        return most

    def surplus(log_power: float) -> float:
        return effective_count(np.exp(log_power) * finite) - effective

    return float(np.exp(optimize.brentq(surplus, -720, np.log(most), xtol=0.01)))


def _obeys_stein(cloud: Cloud) -> bool:
    """Var(x) Var(score) is at least one in each coordinate, if the density falls away smoothly."""
    weights = cloud.weights.values
    variances = [weights @ (each - weights @ each) ** 2 for each in (cloud.points, cloud.scores)]
    return bool(np.all(variances[0] * variances[1] > 0.02))
