"""Cholesky factors of many sparse matrices with one pattern: a band, and a dense border.

Groups make a diagonal, time series a band, and shared coefficients the border.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.numerics.linalg.triangular import (
    cholesky_or_nan,
    solve_lower,
    solve_lower_transposed,
)

# A pivot that lost more than this factor to cancellation is noise.
MOST_CANCELLATION = 0.03 / EPSILON


class Arrow:
    """An order of the unknowns: the first `inner` form a band of `width`, the rest the border."""

    def __init__(self, pattern: Any) -> None:
        self.size = size = pattern.shape[0]
        pattern = sparse.csr_array(pattern + pattern.T + sparse.eye_array(size, dtype=bool))
        links = np.diff(pattern.indptr)
        ranked = np.argsort(links, kind="stable")
        # A border ends where the number of links jumps.
        ratios = links[ranked][1:] / links[ranked][:-1]
        cuts = {0, size, *(1 + np.argsort(-ratios)[: min(6, (ratios > 1).sum())]).tolist()}
        layouts = [_layout(pattern, ranked, inner) for inner in sorted(cuts)]
        self.flops, self.order, self.inner, self.width = min(layouts, key=lambda each: each[0])
        self.border = size - self.inner
        self.rank = np.argsort(self.order)
        inside = self.order[: self.inner]
        self.blocks = np.full(size, -1)
        self.blocks[inside] = csgraph.connected_components(pattern[inside][:, inside])[1]
        self._ends = np.cumsum([self.inner * (self.width + 1), self.inner * self.border])
        self.entries = int(self._ends[1]) + self.border**2

    def places(self, rows: Array, columns: Array) -> Array:
        """Where entries are stored. An entry and its mirror image share one place."""
        low = np.minimum(self.rank[rows], self.rank[columns])
        high = np.maximum(self.rank[rows], self.rank[columns])
        in_band = low * (self.width + 1) + high - low
        coupling = self._ends[0] + low * self.border + high - self.inner
        corner = self._ends[1] + (high - self.inner) * self.border + low - self.inner
        return np.where(high < self.inner, in_band, np.where(low < self.inner, coupling, corner))

    def factored(self, entries: Array) -> Factors:
        """`entries` is (count, self.entries), laid out as `places` says."""
        count, inner, border = len(entries), self.inner, self.border
        band, coupling, corner = np.split(entries, self._ends, axis=1)
        band, corner = (
            band.reshape(count, inner, self.width + 1),
            corner.reshape(count, border, border),
        )
        root, failed = _band_roots(band)
        coupling = _band_solve(root, coupling.reshape(count, inner, border), "N")
        schur = corner - coupling.swapaxes(1, 2) @ coupling
        corner_root = cholesky_or_nan(schur) if border else schur
        pivots = np.hstack([root[..., 0], np.diagonal(corner_root, axis1=1, axis2=2)])
        diagonal = np.hstack([band[..., 0], np.diagonal(corner, axis1=1, axis2=2)])
        cancellation = diagonal / pivots**2
        failed |= ~(cancellation.max(axis=1) < MOST_CANCELLATION)
        log_root = np.where(failed, np.nan, np.log(pivots).sum(axis=1))
        return Factors(
            self, root, coupling, corner_root, log_root, EPSILON * cancellation.sum(axis=1)
        )


def _layout(pattern: Any, ranked: Array, inner: int) -> tuple[float, Array, int, int]:
    inside, width, border = np.sort(ranked[:inner]), 0, len(ranked) - inner
    if inner:
        block = pattern[inside][:, inside]
        order = csgraph.reverse_cuthill_mckee(block, symmetric_mode=True)
        rows, columns = block[order][:, order].nonzero()
        inside, width = inside[order], int(np.abs(rows - columns).max())
    # Banded routines run several times slower than dense ones, operation for operation.
    flops = inner * (4 * (width + 1) * (width + 1 + border) + border**2) + border**3 / 3
    return flops, np.concatenate([inside, ranked[inner:]]), inner, width


def _band_roots(band: Array) -> tuple[Array, Array]:
    """All the bands are factored as one long one; any that fails is replaced by the identity."""
    count, inner, depth = band.shape
    failed = ~np.isfinite(band).all(axis=(1, 2)) | (band[..., 0] <= 0).any(axis=1)
    root = np.where(failed[:, None, None], np.eye(1, depth), band)
    if depth == 1:
        return np.sqrt(root), failed
    start = 0
    while start < count:
        factor, problem = lapack.dpbtrf(root[start:].reshape(-1, depth).T, lower=1)
        good = count - start if problem == 0 else (problem - 1) // inner
        root[start : start + good] = factor.T[: good * inner].reshape(good, inner, depth)
        start += good
        if problem:
            root[start], failed[start] = np.eye(1, depth), True
            start += 1
    return root, failed


def _band_solve(root: Array, right: Array, transpose: str) -> Array:
    if root.shape[-1] == 1 or not right.size:
        return right / root[..., :1]
    # In the one long band, a NaN would run on into the next matrix's rows.
    sides = np.nan_to_num(right.reshape(-1, right.shape[-1])).clip(-1e150, 1e150)
    band = root.reshape(-1, root.shape[-1]).T
    return lapack.dtbtrs(band, sides, uplo="L", trans=transpose)[0].reshape(right.shape)


@dataclass(frozen=True)
class Factors:
    """Lower factors L. `log_root` is log det L, NaN if singular, and `rounding` is its error."""

    arrow: Arrow
    root: Array
    coupling: Array
    corner: Array
    log_root: Array
    rounding: Array

    def whiten(self, right: Array) -> Array:
        """L^-1 `right`, for (count, size, k); the rows of the result are in the arrow's order."""
        top, bottom = np.split(right[:, self.arrow.order], [self.arrow.inner], axis=1)
        top = _band_solve(self.root, top, "N")
        bottom = solve_lower(self.corner, bottom - self.coupling.swapaxes(1, 2) @ top)
        return np.concatenate([top, bottom], axis=1)

    def near_diagonal(self, reach: int) -> Array:
        """Entry [count, i, k] is that at (i, i + k) of the band's inverse, for k up to `reach`.

        Takahashi's equations give these from each other alone, and are themselves a banded
        triangular system (Erisman and Tinney, Communications of the ACM 18, 1975).
        """
        count, inner, depth = self.root.shape
        span = max(reach + 1, depth)
        system = np.zeros((count, inner, span, (depth - 1) * span + 1))
        system[..., 0] = self.root[..., :1]
        for m, k in np.ndindex(depth - 1, span):
            later = min(m + 1, k) * span + abs(m + 1 - k) - k
            system[:, :, k, later] += self.root[..., m + 1]
        sides = np.zeros((count, inner, span))
        sides[..., 0] = 1 / self.root[..., 0]
        flat = count, inner * span, -1
        return _band_solve(system.reshape(flat), sides.reshape(flat), "T").reshape(sides.shape)

    def colour(self, white: Array) -> Array:
        """L^-T `white`, which turns standard Normals into draws with the matrix as precision."""
        top, bottom = np.split(white, [self.arrow.inner], axis=1)
        bottom = solve_lower_transposed(self.corner, bottom)
        top = _band_solve(self.root, top - self.coupling @ bottom, "T")
        return np.concatenate([top, bottom], axis=1)[:, self.arrow.rank]
