"""The neck of a funnel, where the scale of group effects nears zero and no fit to the bulk holds.

There the data no longer matter to the effects, so their own prior is the right proposal.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.estimators.proposals import Cloud, fit_transport
from bayescheck.estimators.target import Leaves, Target, log_mean
from bayescheck.estimators.weights import trial_cloud
from bayescheck.numerics.proposals.transport import Transport

NEGLIGIBLE_LOG_SHARE = -12.0


@dataclass(frozen=True)
class FunnelProposal:
    """The leaves from their prior, given the other coordinates from a fitted map."""

    leaves: Leaves
    others: Transport
    rng: np.random.Generator

    def log_density(self, points: Array) -> Array:
        return self.others.log_density(points[:, ~self.leaves.columns]) + self.leaves.log_prior(
            points
        )

    def draw(self, uniforms: Array) -> tuple[Array, Array]:
        free = ~self.leaves.columns
        points = np.zeros((len(uniforms), len(free)))
        points[:, free], log_others = self.others.draw(uniforms[:, : 1 + free.sum()])
        self.leaves.fill(points, self.rng)
        return points, log_others + self.leaves.log_prior(points)

    def refitted(self, cloud: Cloud) -> FunnelProposal:
        return replace(self, others=_fit_others(self.leaves, cloud))


def find_funnel(
    target: Target, cloud: Cloud, log_z: float, rng: np.random.Generator
) -> list[FunnelProposal]:
    """A proposal for the neck, if a trial of it finds any mass."""
    if target.leaves is None:
        return []
    some = cloud[:1024]
    funnel = FunnelProposal(
        target.leaves, _fit_others(target.leaves, some.reweighted(some.log_weights)), rng
    )
    trial = trial_cloud(target, funnel, target.affordable(0.002, 256, 2048), rng)
    return [funnel] if log_mean(trial.log_weights) - log_z > NEGLIGIBLE_LOG_SHARE else []


def _fit_others(leaves: Leaves, cloud: Cloud) -> Transport:
    others = cloud.points[:, ~leaves.columns]
    return fit_transport(replace(cloud, points=others, scores=None, centring=None, scales=None))
