"""A mixture of multivariate t distributions, fitted to weighted points."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.numerics.logspace import log_sum

EM_STEPS = 12
POINTS_AT_ONCE = 512


@dataclass(frozen=True)
class Mixture:
    """`factors` are the lower Cholesky factors of the components' scale matrices."""

    weights: Array
    centres: Array
    factors: Array
    freedom: float = 8.0

    @classmethod
    def fit(
        cls, points: Array, weights: Array | None = None, components: int = 1, freedom: float = 8.0
    ) -> Self:
        """Split the widest cluster until there are enough, then improve them by EM."""
        weights = np.ones(len(points)) if weights is None else weights
        weights = weights / weights.sum()
        shares = _clusters(points, weights, components) * weights
        mixture = cls._from_shares(points, shares, freedom)
        for _ in range(EM_STEPS if components > 1 else 0):
            mixture = cls._from_shares(
                points, mixture.responsibilities(points).T * weights, freedom
            )
        return mixture

    @classmethod
    def _from_shares(cls, points: Array, shares: Array, freedom: float) -> Self:
        shares = shares[shares.sum(axis=1) > 1e-12]
        totals = shares.sum(axis=1)
        centres = shares @ points / totals[:, None]
        floor = np.diag(1e-6 * points.var(axis=0) / len(totals) ** 2 + 1e-300)
        offsets = points.T - centres[..., None]
        scatters = offsets * (shares / totals[:, None])[:, None] @ offsets.swapaxes(1, 2) + floor
        return cls(totals / totals.sum(), centres, np.linalg.cholesky(scatters), freedom)

    def _log_parts(self, points: Array) -> Array:
        size, nu = points.shape[1], self.freedom
        scale = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        scale -= size / 2 * math.log(nu * math.pi)
        parts = np.log1p(squared_distances(np.linalg.inv(self.factors), self.centres, points) / nu)
        volumes = np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)
        return (np.log(self.weights) - volumes + scale)[:, None] - (nu + size) / 2 * parts

    def log_density(self, points: Array) -> Array:
        blocks = np.array_split(points, len(points) // 2**14 + 1)
        return np.concatenate([log_sum(self._log_parts(block), axis=0) for block in blocks])

    def responsibilities(self, points: Array) -> Array:
        """Each component's share of the density at each point, as (count, components)."""
        return special.softmax(self._log_parts(points), axis=0).T

    def from_uniform(self, uniform: Array) -> Array:
        """Draws from (count, size + 2) uniform numbers; the last two pick radius and component."""
        size = self.centres.shape[1]
        which = np.searchsorted(np.cumsum(self.weights)[:-1], uniform[:, size + 1])
        radii = np.sqrt(self.freedom / special.chdtri(self.freedom, uniform[:, size]))
        points = special.ndtri(uniform[:, :size]) * radii[:, None]
        for index, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            points[which == index] = centre + points[which == index] @ factor.T
        return points


def squared_distances(inverses: Array, centres: Array, points: Array) -> Array:
    """|inverse (point - centre)|^2 for each pair of an inverse and a centre: (pairs, count)."""
    pairs, size = centres.shape
    origin = centres[0]
    matrix = np.concatenate([inverses, inverses @ (origin - centres)[..., None]], axis=2)
    columns = np.vstack([(points - origin).T, np.ones(len(points))])
    distances = np.empty((pairs, len(points)))
    for start in range(0, len(points), POINTS_AT_ONCE):
        rows = slice(start, start + POINTS_AT_ONCE)
        standard = (matrix.reshape(-1, size + 1) @ columns[:, rows]).reshape(pairs, size, -1)
        np.einsum("kij,kij->kj", standard, standard, out=distances[:, rows])
    return distances


def _clusters(points: Array, weights: Array, count: int) -> Array:
    """Memberships (clusters, points), from cuts across the longest axis of the widest cluster."""
    standard = points / (points.std(axis=0) + 1e-300)

    def best_cut(member: Array) -> tuple[float, Array]:
        share = weights * member
        offsets = standard - share @ standard / share.sum()
        spreads, axes = np.linalg.eigh(offsets.T * share @ offsets)
        half = member & (offsets @ axes[:, -1] > 0)
        splits = 0 < weights[half].sum() < share.sum()
        return float(spreads[-1]) * splits, half

    members = [np.ones(len(points), bool)]
    cuts = [best_cut(members[0])]
    while len(members) < count and max(gain for gain, _ in cuts) > 0:
        widest = int(np.argmax([gain for gain, _ in cuts]))
        whole, half = members.pop(widest), cuts.pop(widest)[1]
        members += [half, whole & ~half]
        cuts += [best_cut(half), best_cut(whole & ~half)]
    return np.array(members)
