"""A sum of nodes, taken apart into weighted terms.

Sums, constant factors and indexing are pushed into the weights, so the parts that hold no
parameter are added up once, and what is left shows which parameters really meet.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import apply
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import Term, shrunk


@dataclass(frozen=True)
class Terms:
    """`offset` plus the sum of every term. Terms of the op "wall" are 0 or -inf."""

    terms: tuple[Term, ...]
    offset: float = 0.0
    magnitude: float = 0.0

    @classmethod
    def of(cls, parts: Sequence[Node]) -> Terms:
        """The sum of all elements of all `parts`."""
        weights: dict[Node, Array] = {}
        walls: list[tuple[Node, bool, Array]] = []
        terms: list[Term] = []
        offset = magnitude = 0.0
        for part in parts:
            weights[part] = weights.get(part, 0.0) + np.ones(part.shape)
        for node in reversed(nodes.ordered(parts)):
            weight = weights.pop(node, None)
            if weight is None or not weight.any():
                continue
            if node.fixed:
                used = weight != 0
                with np.errstate(invalid="ignore"):
                    offset += float(np.sum(weight[used] * node.value[used]))
                magnitude += node.magnitude * float(np.abs(weight).sum())
                continue
            passed = _passed_on(node, weight, walls)
            if passed is None:
                terms.extend(shrunk(Term(node, weight.ravel())))
            for source, share in passed or ():
                weights[source] = weights.get(source, 0.0) + summed_to(share, source.shape)
        for wall in (each for found in walls for each in _walls(*found)):
            terms.extend(shrunk(wall))
        for term in (each for each in terms if each.node.fixed):
            offset += float(term.weights @ term.node.value.ravel())
        return cls(tuple(term for term in terms if not term.node.fixed), offset, magnitude)

    @cached_property
    def program(self) -> Program:
        return Program([term.node for term in self.terms])

    def __call__(self, points: Array) -> Array:
        """The sum at each point: -inf behind a wall, and NaN where it is otherwise undefined."""
        return self.program(points, self.total)[0]

    def total(self, values: list[Array]) -> list[Array]:
        total, size, blocked = np.full(1, self.offset), np.zeros(1), np.zeros(1, bool)
        for term, value in zip(self.terms, values, strict=True):
            rows = value.reshape(-1, value.shape[-1])
            if term.node.op == "wall":
                blocked = blocked | rows.any(axis=0)
                continue
            single = len(rows) == 1
            part = term.weights[0] * rows[0] if single else np.einsum("i,ij->j", term.weights, rows)
            total, size = total + part, size + np.abs(part)
        total = without_noise(total, size)
        return [np.where(blocked, -np.inf, total) if blocked.any() else total]

    def rounding(self, point: Array) -> float:
        """How far rounding may move the sum at `point`."""
        values = self.program(point[None])
        sizes = [
            float(np.abs(term.weights) @ np.abs(value.ravel()))
            for term, value in zip(self.terms, values, strict=True)
        ]
        return 4 * EPSILON * (1 + self.magnitude + sum(filter(math.isfinite, sizes)))


def without_noise(total: Array, size: Array) -> Array:
    """-inf where terms of this `size` have cancelled until only their rounding error is left.

    Such noise, as from a Beta-Binomial with a concentration of 1e17, would pass for a peak.
    """
    noisy = size > 0.1 / EPSILON
    return np.where(noisy & (size > 1e10 * np.abs(total)), -np.inf, total) if noisy.any() else total


def summed_to(array: Array, shape: nodes.Shape) -> Array:
    """The reverse of broadcasting `shape` to the shape of `array`."""
    if array.shape == shape:
        return np.asarray(array)
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.asarray(array.sum(axes)).reshape(shape)


def _moved_back(node: Node, weight: Array) -> list[tuple[Node, Array]] | None:
    source = node.inputs[0]
    match node.op:
        case "broadcast":
            return [(source, weight)]
        case "gather":
            counts = np.bincount(node.detail.ravel(), weight.ravel(), source.size)
            return [(source, counts.reshape(source.shape))]
        case "concat":
            shares = np.split(weight, node.detail[1:-1])
            return [(a, b.reshape(a.shape)) for a, b in zip(node.inputs, shares, strict=True)]
    return None


def _spread(node: Node, weight: Array) -> Array:
    return np.broadcast_to(np.expand_dims(weight, node.detail), node.inputs[0].shape)


def _passed_on(
    node: Node, weight: Array, walls: list[tuple[Node, bool, Array]]
) -> list[tuple[Node, Array]] | None:
    """The inputs and weights that give the same sum, or None if `node` is a term of its own."""
    if not node.inputs:
        return None
    first, last = node.inputs[0], node.inputs[-1]
    match node.op:
        case "add" | "sub":
            return [(first, weight), (last, weight if node.op == "add" else -weight)]
        case "mul" if first.fixed and first.finite:
            return [(last, weight * first.value)]
        case "sum" if not first.boolean:
            return [(first, _spread(node, weight))]
        case "linear":
            return [(first, (node.detail.T @ weight.ravel()).reshape(first.shape))]
        case "where" if first.fixed:
            return [(node.inputs[1], weight * first.value), (last, weight * ~first.value)]
        case "where" if weight.min() >= 0:
            for holds, kept, other in ((True, node.inputs[1], last), (False, last, node.inputs[1])):
                if other.equals(-math.inf):
                    walls.append((first, holds, weight))
                    return [(kept, weight)]
    return _moved_back(node, weight)


def _walls(condition: Node, holds: bool, used: Array) -> Iterator[Term]:
    """Terms that are -inf unless `condition` is `holds` wherever `used` is positive."""
    used = summed_to(used, condition.shape)
    if not used.any():
        return
    parts = _moved_back(condition, used) if condition.inputs else None
    if condition.op == "not":
        parts, holds = [(condition.inputs[0], used)], not holds
    elif condition.op == ("and" if holds else "or"):
        parts = [(each, used) for each in condition.inputs]
    elif condition.op == ("all" if holds else "any") and condition.inputs[0].boolean:
        parts = [(condition.inputs[0], _spread(condition, used))]
    if parts is None:
        wall = apply("wall", condition if holds else apply("not", condition))
        yield Term(wall, np.sign(used).ravel())
    for part, share in parts or ():
        yield from _walls(part, holds, share)
