"""Gradients of a sum of terms, by reverse accumulation where that has a rule."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import matrices, nodes
from bayescheck.expr.nodes import Node, constant
from bayescheck.expr.opspecs import spec
from bayescheck.expr.pointwise import apply, reapply
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import Term
from bayescheck.expr.terms import Terms

STEP = 1e-5


class Gradient:
    """Columns that pass through an operation with no rule get central differences instead."""

    def __init__(self, terms: Terms, size: int) -> None:
        self._terms = terms
        pulled, unruled = adjoints(terms.terms, lambda node: True)
        self._leaves = [node for node in pulled if node.op == "columns"]
        self._program = Program([pulled[leaf] for leaf in self._leaves])
        self._numerical = np.zeros(size, bool)
        for node in nodes.ordered(unruled):
            if node.op == "columns":
                self._numerical[node.detail] = True

    def __call__(self, points: Array) -> Array:
        gradient = np.zeros(points.shape)
        for leaf, value in zip(self._leaves, self._program(points), strict=True):
            gradient[:, leaf.detail] += value.reshape(leaf.size, len(points)).T
        for column in np.flatnonzero(self._numerical):
            step = STEP * np.eye(1, points.shape[1], column)
            with np.errstate(invalid="ignore"):
                rise = self._terms(points + step) - self._terms(points - step)
            gradient[:, column] = rise / (2 * STEP)
        return gradient


def adjoints(
    terms: Sequence[Term], wanted: Callable[[Node], bool]
) -> tuple[dict[Node, Node], list[Node]]:
    """The derivative of the terms' sum by each `wanted` node, and the nodes left unreached."""
    pulled: dict[Node, Node] = {}
    unruled: list[Node] = []

    def add(node: Node, adjoint: Node) -> None:
        adjoint = _summed_to(adjoint, node.shape)
        pulled[node] = apply("add", pulled[node], adjoint) if node in pulled else adjoint

    for term in (each for each in terms if wanted(each.node)):
        add(term.node, constant(term.weights.reshape(term.node.shape)))
    for node in reversed(nodes.ordered(list(pulled))):
        if node not in pulled or spec(node).stepwise:
            continue
        for place, source in enumerate(node.inputs):
            if source.fixed or source.boolean or (node.op, place) == ("choose", 0):
                continue
            if wanted(source):
                share = _pulled_back(node, place, pulled[node])
                unruled.append(source) if share is None else add(source, share)
    return pulled, unruled


def _summed_to(node: Node, shape: nodes.Shape) -> Node:
    node = nodes.broadcast(node, np.broadcast_shapes(node.shape, shape))
    padded = (1,) * (len(node.shape) - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != node.shape[axis]]
    return nodes.reshape(nodes.reduce("sum", node, axes) if axes else node, shape)


def _pulled_back(node: Node, place: int, adjoint: Node) -> Node | None:
    source, other = node.inputs[place], node.inputs[-1 - place] if len(node.inputs) > 1 else node
    if node.pointwise:
        return _through_pointwise(node, place, adjoint)
    match node.op:
        case "broadcast":
            return adjoint
        case "gather":
            matrix = nodes.scatter_matrix(node.detail, source.size)
            return nodes.linear(matrix, adjoint, source.shape)
        case "concat":
            return nodes.gather(adjoint, node.detail[place] + nodes.positions(source.shape))
        case "linear":
            matrix = node.detail.T.tocsr() if sparse.issparse(node.detail) else node.detail.T
            return nodes.linear(matrix, adjoint, source.shape)
        case "sum":
            return nodes.gather(adjoint, nodes.destinations(node))
        case "logsumexp" | "max" | "min":
            result = nodes.gather(node, nodes.destinations(node))
            soft = apply("exp", apply("sub", source, result))
            share = soft if node.op == "logsumexp" else apply("eq", source, result)
            return apply("mul", share, nodes.gather(adjoint, nodes.destinations(node)))
        case "cumsum":
            backwards = np.flip(nodes.positions(node.shape), node.detail)
            totals = nodes.cumsum(nodes.gather(adjoint, backwards), node.detail)
            return nodes.gather(totals, backwards)
        case "choose":
            labels = np.arange(source.shape[0]).reshape(-1, *[1] * len(node.shape))
            return apply(
                "where",
                apply("eq", apply("mod", other, len(labels)), constant(labels)),
                adjoint,
                0.0,
            )
        case "matmul" if place == 1:
            return matrices.matmul(matrices.transposed(other), adjoint)
        case "matmul":
            return matrices.matmul(adjoint, matrices.transposed(other))
        case "solve" if place == 1:
            return matrices.solve_triangular(matrices.transposed(other), adjoint, lower=False)
    return None


def _through_pointwise(node: Node, place: int, adjoint: Node) -> Node:
    source = node.inputs[place]
    if node.op == "where":
        taken = node.inputs[0] if place == 1 else apply("not", node.inputs[0])
        return apply("where", taken, adjoint, 0.0)
    if rules := spec(node).slopes:
        slope = rules[place](apply, node, *node.inputs)
        if isinstance(slope, float):
            return apply("mul", slope, adjoint)
    else:
        step = apply("mul", STEP, apply("abs", source))
        step = step if source.low > 0 else apply("add", step, STEP)
        ends = []
        for op in ("add", "sub"):
            inputs = list(node.inputs)
            inputs[place] = apply(op, source, step)
            ends.append(reapply(node, inputs))
        slope = apply("div", apply("sub", *ends), apply("mul", 2.0, step))
    if slope.finite:
        return apply("mul", slope, adjoint)
    # A branch that was not taken may be NaN, and must then contribute nothing.
    return apply("where", apply("eq", adjoint, 0.0), 0.0, apply("mul", slope, adjoint))
