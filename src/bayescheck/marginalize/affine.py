"""The conditional mean and sd of each element of a node that is affine in a Gaussian block.

The variance is the sum of squared slopes along the columns of L^-T, where L L^T is the precision.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import substituted
from bayescheck.expr.program import Program
from bayescheck.marginalize.gaussian import Gaussian, Slopes, colours
from bayescheck.numerics.linalg.arrowhead import Arrow, Factors

DIRECTIONS_AT_ONCE = 64


class Affine:
    def __init__(self, eliminator: Gaussian, node: Node) -> None:
        self._eliminator, arrow = eliminator, eliminator.arrow
        self._value = Program([nodes.flat(node)])
        [node] = substituted([node], eliminator.basis.replacements)
        self._slopes = Slopes([node], eliminator.block, eliminator.factor_graph.dependence.size)
        uses = eliminator.factor_graph.dependence(node)[:, eliminator.columns]
        shared = _shared_directions(arrow, uses)
        self._chain: _Chain | None = None
        if shared.max(initial=0) > 4 * (arrow.width + 1) ** 2:
            chain = _Chain(arrow, uses, self._slopes)
            if shared.max() > 2 * chain.span**2:
                self._chain, shared = chain, np.full(arrow.inner, -1)
        self._direction = np.append(shared, shared.max(initial=-1) + 1 + np.arange(arrow.border))
        self._directions = int(self._direction.max()) + 1
        held = min(self._directions, DIRECTIONS_AT_ONCE) + (self._chain.held if self._chain else 0)
        self.footprint = eliminator.footprint + held * (node.size + arrow.size)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Both as (elements, count)."""
        points, factors = self._eliminator.centred(points)
        variance = self._chain.variances(points, factors) if self._chain else np.zeros(1)
        for first in range(0, self._directions, DIRECTIONS_AT_ONCE):
            some = np.arange(first, min(first + DIRECTIONS_AT_ONCE, self._directions))
            white = np.equal.outer(self._direction, some) * 1.0
            white = np.broadcast_to(white, (len(points), *white.shape))
            [slopes] = self._slopes(points, factors.colour(white))
            variance = variance + (slopes**2).sum(axis=1)
        return self._value(points)[0], np.sqrt(variance)


def _shared_directions(arrow: Arrow, uses: Any) -> Array:
    """Columns of different blocks of the band share a direction, if no element uses two blocks."""
    inside = np.flatnonzero(arrow.blocks >= 0)
    blocks = nodes.scatter_matrix(arrow.blocks[inside], arrow.blocks.max() + 1).astype(bool)
    touched = uses[:, inside] @ blocks.T
    owner = arrow.blocks[arrow.order[: arrow.inner]]
    within = np.zeros(arrow.inner, int)
    order = np.argsort(owner, kind="stable")
    within[order] = np.arange(arrow.inner) - np.searchsorted(owner[order], owner[order])
    labels = colours(sparse.csr_array(touched))[owner] * arrow.size + within
    return np.unique(labels, return_inverse=True)[1]


class _Chain:
    """The band's part of the variances, where each element uses only `span` neighbours in it.

    A long chain would need a direction for each step. This needs the inverse near its diagonal.
    """

    def __init__(self, arrow: Arrow, uses: Any, slopes: Slopes) -> None:
        rows, ranks = uses[:, arrow.order[: arrow.inner]].nonzero()
        self._first = np.full(uses.shape[0], arrow.inner - 1)
        np.minimum.at(self._first, rows, ranks)
        self.span = int((ranks - self._first[rows]).max(initial=0)) + 1
        self.held = max(self.span, arrow.width + 1) ** 2 * (arrow.width + 1)
        self._slopes = slopes
        self._colour = np.where(arrow.rank < arrow.inner, arrow.rank % self.span, -1)

    def variances(self, points: Array, factors: Factors) -> Array:
        seeds = np.equal.outer(self._colour, np.arange(self.span))[None] * 1.0
        [by_colour] = self._slopes(points, seeds)
        ranks = self._first[:, None] + np.arange(self.span)
        slopes = np.take_along_axis(by_colour, ranks[..., None] % self.span, axis=1)
        inverse = factors.near_diagonal(self.span - 1).transpose(1, 2, 0)
        total = np.zeros((len(ranks), len(points)))
        for a, b in combinations_with_replacement(range(self.span), 2):
            covariance = inverse[ranks[:, a].clip(max=len(inverse) - 1), b - a]
            total += (1 if a == b else 2) * slopes[:, a] * slopes[:, b] * covariance
        return total.clip(0)
