"""A block of parameters in which the log density is quadratic, integrated out exactly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.gradient import adjoints
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import substituted
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import Term
from bayescheck.expr.structure import degrees, tangents
from bayescheck.marginalize.basis import Basis
from bayescheck.marginalize.eliminator import Collector, Eliminator, FactorGraph, Redraw
from bayescheck.model.density import Variable
from bayescheck.numerics.linalg.arrowhead import Arrow, Factors

MOST_RECOMBINED, LARGEST_DESIGN = 64, 2**22


def quadratic_variables(terms: tuple[Term, ...], variables: list[Variable]) -> list[Variable]:
    """As many parameters as can be had in which, together, every term is at most quadratic."""
    parts = [term.node for term in terms]
    block: list[Variable] = []
    for variable in sorted(variables, key=lambda each: -len(each.indices)):
        starts = {each.columns.start for each in (*block, variable)}
        degree = degrees(parts, starts)
        bilinear = any(node.op == "matmul" and all(map(degree.get, node.inputs)) for node in degree)
        if max(map(degree.__getitem__, parts), default=0) <= 2 and not bilinear:
            block.append(variable)
    return sorted(block, key=lambda each: each.columns.start)


def colours(pattern: Any) -> Array:
    """A colour for each column, such that no row holds one colour twice."""
    size = pattern.shape[1]
    if np.diff(pattern.indptr).max(initial=0) > size / 2:
        return np.arange(size)
    meets = sparse.csr_array(pattern.T @ pattern)
    colour = np.full(size, -1)
    for column in np.argsort(-np.diff(meets.indptr), kind="stable"):
        taken = set(colour[meets.indices[meets.indptr[column] : meets.indptr[column + 1]]].tolist())
        colour[column] = next(each for each in range(size) if each not in taken)
    return colour


@dataclass(frozen=True)
class _TwoBatches:
    """Points beside directions, of which either may be one for the whole batch."""

    points: Array
    directions: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.directions.shape

    def __getitem__(self, where: slice) -> Array:
        size = len(self.points)
        inside = where.start < size
        return (
            self.points[where]
            if inside
            else self.directions[where.start - size : where.stop - size]
        )


class Slopes:
    """The derivatives of nodes that are affine in a block, along given directions of the block."""

    def __init__(self, outputs: list[Node], block: list[Variable], size: int) -> None:
        degree = degrees(outputs, {each.columns.start for each in block})
        self._program = Program([nodes.flat(each) for each in tangents(outputs, degree, size)])
        self._columns = np.concatenate([each.indices for each in block])
        fixed = sum(node.size for node, power in degree.items() if not (power or node.fixed))
        self._heavy = fixed > 4 * sum(node.size for node in outputs) + 256

    def cost(self, directions: int) -> float:
        if self._heavy:
            return 4 * self._program.cost + self._program.overhead
        return directions * self._program.cost

    def __call__(self, points: Array, directions: Array) -> list[Array]:
        """For `directions` (count or 1, block, k): each node's slopes as (elements, k, count)."""
        count, size = points.shape
        wide = np.zeros((size, directions.shape[2], len(directions)))
        wide[self._columns] = directions.transpose(1, 2, 0)
        wide = np.broadcast_to(wide, (size, wide.shape[1], count))
        if self._heavy:  # What does not depend on the block is then worked out once for a point.
            each = [self._once(points[row, :, None], wide[..., row]) for row in range(count)]
            return [np.stack(parts, axis=-1) for parts in zip(*each, strict=True)]
        slopes = self._once(np.tile(points.T, wide.shape[1]), wide.reshape(size, -1))
        return [part.reshape(len(part), -1, count) for part in slopes]

    def _once(self, points: Array, directions: Array) -> list[Array]:
        values = self._program.once(_TwoBatches(points, directions))
        return [np.broadcast_to(each, (len(each), directions.shape[1])) for each in values]


class _Product:
    """The sum of `weight` times two `sides`, or one squared, and its part in the precision."""

    def __init__(
        self, weight: Node, sides: list[Node], factor_graph: FactorGraph, columns: Array
    ) -> None:
        self.weight, self.sides = nodes.flat(weight), sides
        patterns = [factor_graph.dependence(side)[:, columns] for side in self.sides]
        self.pattern = sparse.csr_array(patterns[0] + patterns[-1])
        self.used = np.flatnonzero(self.pattern.sum(axis=0))
        self.pairs = float((np.diff(self.pattern.indptr).astype(float) ** 2).sum()) / 2
        self.dense_flops = weight.size * len(self.used) ** 2
        self.dense = self.pairs > self.dense_flops / 60

    def links(self) -> Any:
        if not self.dense:
            return self.pattern.T @ self.pattern
        used = sparse.csr_array(self.pattern.sum(axis=0)[None] > 0)
        return used.T @ used

    def prepare(self, arrow: Arrow, colour: Array) -> None:
        """Work out once which slopes multiply into which entry."""
        if self.dense:
            self._mask = self.pattern[:, self.used].toarray()
            self._colours = colour[self.used]
            self._pairs = np.tril_indices(len(self.used))
            self._places = arrow.places(*(self.used[each] for each in self._pairs))
            return
        rows, columns = self.pattern.nonzero()
        owner = nodes.scatter_matrix(rows, self.pattern.shape[0])
        first, second = sparse.tril(owner.T @ owner).nonzero()
        self._rows, self._pairs = rows, (first, second)
        self._entries = rows * (colour.max() + 1) + colour[columns]
        places = arrow.places(columns[first], columns[second])
        self._places, shared = np.unique(places, return_inverse=True)
        self._scatter = nodes.scatter_matrix(shared, len(self._places))

    def add_to(self, entries: Array, weight: Array, slopes: list[Array]) -> None:
        """`entries` is (count, places) of minus the second derivatives."""
        first, second = self._pairs
        if self.dense:
            sides = [np.moveaxis(each, -1, 0)[:, :, self._colours] * self._mask for each in slopes]
            square = (sides[0] * weight.T[..., None]).swapaxes(1, 2) @ sides[-1]
            entries[:, self._places] -= square[:, first, second] + square[:, second, first]
            return
        sides = [each.reshape(-1, len(entries)).take(self._entries, 0) for each in slopes]
        weighted = sides[0] * weight.take(self._rows, 0)
        products = weighted.take(first, 0)
        products *= sides[-1].take(second, 0)
        if len(sides) == 1:
            entries[:, self._places] -= 2 * (self._scatter @ products).T
        else:
            products += weighted[second] * sides[1][first]
            entries[:, self._places] -= (self._scatter @ products).T


class Gaussian(Eliminator):
    """`factor_graph` holds the terms that use `block`, which were proved quadratic in it."""

    def __init__(self, factor_graph: FactorGraph, block: list[Variable]) -> None:
        self.block = block
        self.columns = np.concatenate([each.indices for each in block])
        super().__init__(factor_graph, self.columns[None])
        self.by_group = Collector(factor_graph)
        degree = self.degrees([term.node for term in factor_graph.terms])
        pulled = adjoints(factor_graph.terms, lambda node: degree[node] > 0)[0]
        self._leaves = [node for node in pulled if node.op == "columns"]
        self._gradient = Program([nodes.flat(pulled[leaf]) for leaf in self._leaves])
        found = list(self._find_products(degree))
        sides = [side for _, *pair in found for side in pair]
        self.basis = self._conditioned(Basis.of(sides, block), sides)
        rewritten = iter(substituted(sides, self.basis.replacements))
        self._products = [
            _Product(weight, [next(rewritten) for _ in pair], factor_graph, self.columns)
            for weight, *pair in found
        ]
        self._weights = Program([product.weight for product in self._products])
        sides = [side for product in self._products for side in product.sides]
        self._slopes = Slopes(sides, block, factor_graph.dependence.size)
        size = len(self.columns)
        nothing = sparse.csr_array((size, size), dtype=bool)
        self.arrow = Arrow(sum((product.links() for product in self._products), nothing))
        self._colour = colours(
            sparse.vstack([nothing, *(p.pattern for p in self._products)], "csr")
        )
        self._seeds: Array | None = None

    def _conditioned(self, basis: Basis, sides: list[Node]) -> Basis:
        """Only the smaller variables are recombined, which leaves group effects sparse."""
        moved = [each.detail for each in basis.replacements if each.op == "columns"]
        small = sorted((v for v in self.block if v.columns not in moved), key=lambda v: v.node.size)
        most = min(MOST_RECOMBINED, LARGEST_DESIGN // (sum(each.size for each in sides) + 1))
        small = small[: np.searchsorted(np.cumsum([len(v.indices) for v in small]), most, "right")]
        small.sort(key=lambda each: each.columns.start)
        if sum(len(each.indices) for each in small) < 2 or not sides:
            return basis
        places = np.flatnonzero(np.isin(self.columns, np.concatenate([v.indices for v in small])))
        size, directions = (
            self.factor_graph.dependence.size,
            np.equal.outer(np.arange(len(self.columns)), places),
        )
        with np.errstate(all="ignore"):
            slopes = Slopes(sides, self.block, size)(np.zeros((1, size)), 1.0 * directions[None])
        outputs = [*sides, *(each.node for each in small)]
        return basis.orthogonal(small, places, np.vstack(slopes)[..., 0], outputs)

    def degrees(self, outputs: list[Node]) -> dict[Node, float]:
        return degrees(outputs, {each.columns.start for each in self.block})

    def _find_products(self, degree: dict[Node, float]) -> Iterator[tuple[Node, ...]]:
        """Each weight, with the affine node whose square it multiplies, or with the two factors."""
        quadratic = [term for term in self.factor_graph.terms if degree[term.node] == 2]
        for node, weight in adjoints(quadratic, lambda node: degree[node] == 2)[0].items():
            if node.op in ("square", "mul") and all(degree[each] == 1 for each in node.inputs):
                yield weight, *(nodes.broadcast(each, node.shape) for each in node.inputs)

    @property
    def _directions(self) -> int:
        return int(self._colour.max()) + 1

    @property
    def cost(self) -> float:
        assembly = sum(1e-10 * p.dense_flops if p.dense else 5e-9 * p.pairs for p in self._products)
        algebra = 1e-10 * self.arrow.flops + 2e-8 * self.arrow.entries + 1e-7
        evaluations = (
            self.factor_graph.cost + 2 * self._gradient.cost + self._slopes.cost(self._directions)
        )
        return assembly + algebra + evaluations

    @property
    def footprint(self) -> int:
        rows = self.factor_graph.dependence.size + sum(p.weight.size for p in self._products)
        pairs = sum(int(p.pairs) for p in self._products if not p.dense)
        return rows * self._directions + pairs + self.arrow.entries

    @property
    def description(self) -> str:
        count = len(self.columns)
        return f"a Gaussian block of {count:,} parameter{'s' * (count > 1)} in closed form"

    def _factored(self, points: Array) -> Factors:
        if self._seeds is None:
            for product in self._products:
                product.prepare(self.arrow, self._colour)
            self._seeds = np.equal.outer(self._colour, np.arange(self._directions))[None] * 1.0
        slopes = iter(self._slopes(points, self._seeds))
        entries = np.zeros((len(points), self.arrow.entries))
        for product, weight in zip(self._products, self._weights(points), strict=True):
            product.add_to(entries, weight, [next(slopes) for _ in product.sides])
        return self.arrow.factored(entries)

    def _pull(self, points: Array, factors: Factors) -> Array:
        """The whitened gradient."""
        gradient = np.zeros(points.shape)
        for leaf, value in zip(self._leaves, self._gradient(points), strict=True):
            gradient[:, leaf.detail] += value.T
        return factors.whiten((gradient[:, self.columns] @ self.basis.matrix)[..., None])

    def coloured(self, factors: Factors, white: Array) -> Array:
        """Offsets (count, block, k) from the mean; standard Normal `white` makes them draws."""
        offsets = factors.colour(white)
        if not self.basis.replacements:
            return offsets
        moved = self.basis.matrix @ offsets.swapaxes(0, 1).reshape(len(self.columns), -1)
        return moved.reshape(len(self.columns), len(offsets), -1).swapaxes(0, 1)

    def _at_mean(self, points: Array) -> tuple[Array, Factors, Array]:
        """The points with the block near its mean, and the whitened step that rounding has left."""
        points = points.copy()
        points[:, self.columns] = 0.0
        factors = self._factored(points)
        points[:, self.columns] = self.coloured(factors, self._pull(points, factors))[..., 0]
        return points, factors, self._pull(points, factors)

    def log_integrals(self, points: Array) -> Array:
        points, factors, rest = self._at_mean(points)
        left = (rest**2).sum(axis=(1, 2)) / 2
        total = self.by_group(points) + left + self._log_volume(factors)
        # Where the first step missed by much, the sum is a difference of large, inexact numbers.
        trusted = left * factors.rounding < 0.05 + 1e-6 * np.abs(total)
        return np.where(trusted & (total < np.inf), total, -np.inf)

    def centred(self, points: Array) -> tuple[Array, Factors]:
        """The points with the block at its conditional mean, and its precision's factors."""
        points, factors, rest = self._at_mean(points)
        points[:, self.columns] += self.coloured(factors, rest)[..., 0]
        return points, factors

    def drawn_with_density(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        points, factors, rest = self._at_mean(points)
        white = rng.normal(size=rest.shape)
        points[:, self.columns] += self.coloured(factors, rest + white)[..., 0]
        return points, -(white**2).sum(axis=(1, 2)) / 2 - self._log_volume(factors)

    def _log_volume(self, factors: Factors) -> Array:
        volume = len(self.columns) / 2 * math.log(2 * math.pi) + self.basis.log_determinant
        return volume - factors.log_root

    def errors(self, points: Array, redraw: Redraw) -> Array:
        def rounding(part: Array) -> list[Array]:
            _, factors, rest = self._at_mean(part)
            return [factors.rounding * (1 + (rest**2).sum(axis=(1, 2)))]

        return np.nan_to_num(self.chunked(rounding, points)[0], nan=np.inf)
