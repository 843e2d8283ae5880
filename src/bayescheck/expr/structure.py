"""What an expression proves about itself: what depends on what, and how."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import reapply

LINEAR = ("add", "sub", "gather", "broadcast", "concat", "sum", "linear", "cumsum", "float")
MOST_LINKS = 60_000_000


class TooEntangled(Exception):
    """Too many elements depend on too many parameters for the pattern to be held."""


class Dependence:
    """For a node: a sparse (elements, size) pattern of the columns that each element may use.

    It follows the graph and not the values, so a branch that is seldom taken counts too.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._known: dict[Node, Any] = {}
        self._unions: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def __call__(self, node: Node) -> Any:
        if node not in self._known:
            for each in nodes.ordered([node], self._known):
                self._known[each] = self._pattern(each)
        return self._known[node]

    def _rows(self, node: Node, index: Array) -> Any:
        pattern, index = self._known[node], index.ravel()
        if pattern.nnz * len(index) > MOST_LINKS * pattern.shape[0]:
            raise TooEntangled
        return pattern[index]

    def _spread(self, node: Node, shape: nodes.Shape) -> Any:
        if node.size == math.prod(shape):
            return self._known[node]
        return self._rows(node, np.broadcast_to(nodes.positions(node.shape), shape))

    def _union(self, one: Any, other: Any) -> Any:
        """A recurrence soon uses nothing new, and its steps then share one pattern."""
        key = id(one), id(other)
        if key not in self._unions:
            both = one + other
            same = (each for each in (one, other) if each.nnz == both.nnz)
            # The two are held, so that their ids stay theirs.
            self._unions[key] = next(same, both), one, other
        return self._unions[key][0]

    def _mixed(self, node: Node, matrix: Any) -> Any:
        return sparse.csr_array(matrix).astype(bool) @ self._known[node]

    def _pattern(self, node: Node) -> Any:
        if node.fixed:
            return sparse.csr_array((node.size, self.size), dtype=bool)
        if node.op == "columns":
            return sparse.eye_array(node.size, self.size, k=node.detail.start, dtype=bool).tocsr()
        varying = [each for each in node.inputs if not each.fixed]
        if node.pointwise:
            patterns = [self._spread(each, node.shape) for each in varying]
            return reduce(self._union, patterns)
        source = node.inputs[-1] if node.inputs else node
        match node.op:
            case "gather" | "broadcast":
                return self._rows(source, nodes.sources(node))
            case "concat":
                return sparse.vstack([self._known[each] for each in node.inputs], format="csr")
            case "linear" if node.detail.size < MOST_LINKS / 4:
                return self._mixed(source, node.detail)
            case "choose":
                places = np.broadcast_to(nodes.positions(node.shape), source.shape)
                options = self._mixed(source, nodes.scatter_matrix(places, node.size))
                return options + self._known[node.inputs[0]]
            case "solve":
                return self._by_matrix(node.inputs[0], node) + self._by_column(source, node)
            case "cholesky":
                return self._by_matrix(source, node)
            case _ if node.op in nodes.REDUCTIONS:
                return self._mixed(
                    source, nodes.scatter_matrix(nodes.destinations(node), node.size)
                )
            case "cumsum":
                return self._within(source, (node.detail,), node)
        patterns = [self._within(each, range(len(each.shape)), node, True) for each in varying]
        return sum(patterns, sparse.csr_array((node.size, self.size), dtype=bool))

    def _by_matrix(self, source: Node, node: Node) -> Any:
        return self._within(source, (-2, -1), node)

    def _by_column(self, source: Node, node: Node) -> Any:
        return self._within(source, (-2,), node)

    def _within(self, source: Node, axes: Iterable[int], node: Node, whole: bool = False) -> Any:
        """Each element of `node` uses all of `source` along `axes`."""
        merged = {axis % len(source.shape) for axis in axes}
        kept = tuple(1 if axis in merged else n for axis, n in enumerate(source.shape))
        labels = nodes.positions(kept)
        spread = np.broadcast_to(labels, source.shape)
        pooled = self._mixed(source, nodes.scatter_matrix(spread, labels.size))
        if pooled.nnz * node.size > MOST_LINKS * labels.size:
            raise TooEntangled
        return pooled[np.broadcast_to(0 if whole else labels, node.shape).ravel()]


def degrees(outputs: Iterable[Node], starts: Collection[int]) -> dict[Node, float]:
    """Each node's degree as a polynomial in the variables whose columns begin at `starts`."""
    degree: dict[Node, float] = {}
    for node in nodes.ordered(outputs):
        given = [degree[each] for each in node.inputs]
        if not any(given):
            degree[node] = float(node.op == "columns" and node.detail.start in starts)
        elif node.op in LINEAR:
            degree[node] = max(given)
        elif node.op in ("mul", "matmul", "square"):
            degree[node] = given[0] + given[-1]
        elif node.op in ("where", "choose", "solve") and not given[0]:
            degree[node] = max(given)
        else:
            degree[node] = given[0] if node.op == "div" and not given[1] else math.inf
    return degree


def tangents(outputs: list[Node], degree: dict[Node, float], offset: int) -> list[Node]:
    """The linear parts of nodes of degree one. Directions are read `offset` columns further on."""
    linear: dict[Node, Node] = {}
    for node in (each for each in nodes.ordered(outputs) if degree[each]):
        if node.op == "columns":
            where = slice(node.detail.start + offset, node.detail.stop + offset)
            linear[node] = nodes.columns(where, node.shape)
            continue
        # What is added to the parameters drops out; what multiplies or selects them stays.
        first_added = 0 if node.op in LINEAR else 1 if node.op == "where" else len(node.inputs)
        inputs = [
            linear.get(each)
            or (nodes.constant(np.zeros(each.shape)) if place >= first_added else each)
            for place, each in enumerate(node.inputs)
        ]
        if node.pointwise:
            linear[node] = nodes.broadcast(reapply(node, inputs), node.shape)
        else:
            linear[node] = replace(node, inputs=tuple(inputs), low=math.nan, high=math.nan)
    return [linear[node] for node in outputs]
