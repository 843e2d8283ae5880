"""Fewer rows for the same weighted sum: unused rows go, equal ones merge, squares are pooled.

This finds sufficient statistics where they exist, so that many observations cost little.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.least_squares import Design, Effect, classes_of
from bayescheck.expr.nodes import Node, constant, gather
from bayescheck.expr.pointwise import apply, reapply

FEWEST_ROWS = 16
# Deeper than this lies a recurrence, whose history is shared and should stay so.
DEPTH = 24
MOST_EFFECTS = 8


@dataclass(frozen=True)
class Term:
    """The sum of `weights` times the flattened `node`. No weight is zero."""

    node: Node
    weights: Array


def shrunk(term: Term) -> list[Term]:
    node, weights = term.node, term.weights
    rows = np.flatnonzero(weights)
    if len(rows) >= FEWEST_ROWS:
        pooled = _pooled_squares(node, rows, weights[rows])
        if pooled is not None:
            return pooled
        classes, first = _equal_rows([node], node.shape, rows)
        if len(first) < 0.7 * len(rows):
            weights = np.zeros(node.size)
            weights[rows[first]] = np.bincount(classes, term.weights[rows])
            rows = np.flatnonzero(weights)
    if len(rows) == node.size:
        return [term]
    return [Term(selected(node, node.shape, rows), weights[rows])] if len(rows) else []


def selected(node: Node, shape: nodes.Shape, rows: Array) -> Node:
    """The flat `rows` of `node` broadcast to `shape`, computed without the other rows."""
    done: dict[Node, Node] = {}

    def select(part: Node, depth: int) -> Node:
        if part not in done:
            whole = part.size == np.prod(shape)
            if part.pointwise and (depth == 0 or (whole and depth < DEPTH)):
                done[part] = reapply(part, [select(each, depth + 1) for each in part.inputs])
            elif part.size == 1:
                done[part] = nodes.reshape(part, ())
            elif (product := _product(part, shape)) is not None:
                matrix = product.detail[_rows_of(part, shape, rows)]
                done[part] = nodes.linear(matrix, product.inputs[0], (len(rows),))
            else:
                done[part] = gather(part, _flat_positions(part, shape)[rows])
        return done[part]

    return nodes.broadcast(select(node, 0), (len(rows),))


def _flat_positions(node: Node, shape: nodes.Shape) -> Array:
    return np.broadcast_to(nodes.positions(node.shape), shape).ravel()


def _rows_of(node: Node, shape: nodes.Shape, rows: Array) -> Array:
    places = _flat_positions(node, shape)[rows]
    return node.detail.ravel()[places] if node.op == "gather" else places


def _product(node: Node, shape: nodes.Shape) -> Node | None:
    """The matrix product whose rows `node` holds, if each is used about once."""
    source = node.inputs[0] if node.op == "gather" else node
    return source if source.op == "linear" and source.size >= np.prod(shape) else None


def _equal_rows(parts: list[Node], shape: nodes.Shape, rows: Array) -> tuple[Array, Array]:
    """A class for each of `rows` such that `parts` agree within it, and each class's first row."""
    classes = np.zeros(len(rows), np.intp)
    seen: set[Node] = set()
    stack = [(part, 0) for part in parts]
    while stack and classes.max() < 0.7 * len(rows):
        node, depth = stack.pop()
        if node in seen or node.size == 1:
            continue
        seen.add(node)
        if node.pointwise and node.size == np.prod(shape) and depth < DEPTH:
            stack.extend((each, depth + 1) for each in node.inputs)
            continue
        if node.fixed:
            keys = [np.broadcast_to(node.value, shape).ravel()[rows]]
        elif (product := _product(node, shape)) and not sparse.issparse(product.detail):
            matrix, chosen = product.detail, _rows_of(node, shape, rows)
            keys = (matrix[chosen, column] for column in range(matrix.shape[1]))  # type: ignore[assignment]
        else:
            keys = [_rows_of(node, shape, rows)]
        for key in keys:
            classes = classes_of(classes, key)
            if classes.max() >= 0.7 * len(rows):
                break
    if classes.max() >= 0.7 * len(rows):
        return np.arange(len(rows)), np.arange(len(rows))
    return classes, np.unique(classes, return_index=True)[1]


def _pooled_squares(node: Node, rows: Array, weights: Array) -> list[Term] | None:
    """The sum of w ((y - mean) / scale)^2 over data y, through a QR factor or group means."""
    if node.op != "square":
        return None
    residual, scale, shape = node.inputs[0], constant(1.0), node.shape
    if residual.op == "mul" and residual.inputs[0].fixed:
        weights = weights * np.broadcast_to(residual.inputs[0].value, shape).ravel()[rows] ** 2
        residual = residual.inputs[1]
    if residual.op == "div":
        residual, scale = residual.inputs
    if residual.op != "sub" or not residual.inputs[0].fixed or not residual.inputs[0].finite:
        return None
    if not (np.all(np.isfinite(weights)) and weights.max() < 0):
        return None
    data, mean = np.broadcast_to(residual.inputs[0].value, shape).ravel()[rows], residual.inputs[1]
    classes, first = _equal_rows([mean, scale], shape, rows)
    design = _design(mean, shape, rows) if scale.size == 1 and mean.size > 1 else None
    if design is not None and len(design.effects) <= MOST_EFFECTS:
        residuals = (design + Design(-data)) * np.sqrt(-weights)
        if few := residuals.condensed(min(0.7 * len(rows), len(first) - 1)):
            standard = apply("div", few, nodes.flat(scale))
            return [Term(apply("square", standard), -np.ones(few.size))]
    if len(first) == len(rows):
        return None
    totals = np.bincount(classes, weights)
    # Measured from each class's first value, equal data have exactly no spread.
    offsets = data - data[first][classes]
    shifts = np.bincount(classes, weights * offsets) / totals
    spreads = np.bincount(classes, weights * (offsets - shifts[classes]) ** 2)
    mean, scale = selected(mean, shape, rows[first]), selected(scale, shape, rows[first])
    standard = apply("div", apply("sub", constant(data[first] + shifts), mean), scale)
    precision = apply("div", 1.0, apply("square", scale))
    return [Term(apply("square", standard), totals), *shrunk(Term(precision, spreads))]


def _design(node: Node, shape: nodes.Shape, rows: Array, depth: int = 0) -> Design | None:
    """`node` as a linear function of smaller nodes."""
    zeros, ones = np.zeros(len(rows)), np.ones(len(rows))
    if node.fixed:
        return Design(np.broadcast_to(node.value, shape).ravel()[rows]) if node.finite else None
    if node.size == 1:
        return Design(zeros, ((ones[:, None], node),))
    if product := _product(node, shape):
        block, unknowns = product.detail[_rows_of(node, shape, rows)], product.inputs[0]
        if not sparse.issparse(block):
            return Design(zeros, ((block, unknowns),))
        return _of_sparse(sparse.csr_array(block), unknowns)
    if node.op == "gather":
        return Design(zeros, (), (Effect(node.inputs[0], _rows_of(node, shape, rows), ones),))
    if node.size < np.prod(shape):
        return Design(zeros, (), (Effect(node, _flat_positions(node, shape)[rows], ones),))
    scales = node.op == "mul" and node.inputs[0].fixed
    if depth > 4 * DEPTH or not (scales or node.op in ("add", "sub")):
        return None
    a, b = (_design(each, shape, rows, depth + 1) for each in node.inputs)
    if a is None or b is None:
        return None
    return b * a.shift if scales else a + (b if node.op == "add" else b * -ones)


def _of_sparse(matrix: Any, unknowns: Node) -> Design | None:
    """An effect for each row's first entry, another for its second, and so on."""
    counts = np.diff(matrix.indptr)
    if not 0 < counts.max() <= MOST_EFFECTS:
        return None
    effects = []
    for place in range(counts.max()):
        entries, held = (matrix.indptr[:-1] + place).clip(max=matrix.nnz - 1), counts > place
        effects.append(
            Effect(unknowns, matrix.indices[entries] * held, matrix.data[entries] * held)
        )
    return Design(np.zeros(len(counts)), (), tuple(effects))
