"""Matrix products, Cholesky factors and triangular solves, on the last two axes of a node."""

import math

import numpy as np
from scipy import linalg, sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import HUGE, Node, gather, positions
from bayescheck.expr.pointwise import apply
from bayescheck.numerics.linalg.triangular import cholesky_or_nan, solve_lower

# Up to this inner length a product is written out, which shows each element's own dependence.
SMALL = 8


def transposed(node: Node) -> Node:
    return gather(node, positions(node.shape).swapaxes(-1, -2))


def with_axis(node: Node, axis: int) -> Node:
    return gather(node, np.expand_dims(positions(node.shape), axis))


def _batch_first(x: Array) -> Array:
    return np.moveaxis(x, -1, -3)


def _batch_last(x: Array) -> Array:
    return np.moveaxis(x, -3, -1)


def matmul(a: Node, b: Node) -> Node:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if a.fixed and b.fixed:
        return nodes.constant(a.value.astype(float) @ b.value)
    if a.fixed and not batch:
        matrix = a.value.astype(float, copy=False)
        if b.shape[-1] > 1:
            matrix = sparse.kron(matrix, sparse.eye_array(b.shape[-1]), format="csr")
        return nodes.linear(matrix, b, shape)
    if b.fixed and not batch:
        return transposed(matmul(nodes.constant(b.value.T), transposed(a)))
    if a.shape[-1] <= SMALL or a.fixed or b.fixed or shape[-2:] == (1, 1):
        return nodes.reduce("sum", apply("mul", with_axis(a, -1), with_axis(b, -3)), [-2])

    def kernel(x: Array, y: Array) -> Array:
        if x.ndim == y.ndim == 3 and x.shape[-1] == 1:
            return np.tensordot(x[..., 0], y, 1)
        return _batch_last(_batch_first(x) @ _batch_first(y))

    product = Node("matmul", (a, b), shape, kernel)
    if a.finite and b.finite:
        product.low, product.high = -HUGE, HUGE
    return product


def cholesky(node: Node) -> Node:
    """The lower factor, NaN for a matrix that is not positive definite."""

    def kernel(x: Array) -> Array:
        return _batch_last(cholesky_or_nan(_batch_first(x)))

    return nodes.folded(Node("cholesky", (node,), node.shape, kernel))


def solve_triangular(factor: Node, right: Node, lower: bool) -> Node:
    if not lower:
        flipped = gather(factor, positions(factor.shape)[..., ::-1, ::-1])
        return _upside_down(solve_triangular(flipped, _upside_down(right), lower=True))
    shape = (*np.broadcast_shapes(factor.shape[:-2], right.shape[:-2]), *right.shape[-2:])
    order = factor.shape[-1]
    if math.prod(factor.shape[:-2]) == 1 and factor.fixed:
        inverse = solve_lower(factor.value.reshape(order, order), np.eye(order))
        columns = gather(right, np.moveaxis(positions(right.shape), -2, 0).reshape(order, -1))
        solved = matmul(nodes.constant(inverse), columns)
        places = positions(solved.shape).reshape(order, *shape[:-2], shape[-1])
        return gather(solved, np.moveaxis(places, 0, -2))

    def kernel(x: Array, y: Array) -> Array:
        if x.size == order**2 > SMALL**2 and np.diag(square := x.reshape(order, order)).all():
            moved = np.moveaxis(np.broadcast_to(y, (*shape, y.shape[-1])), -3, 0)
            sides = moved.reshape(order, -1)
            solved = linalg.solve_triangular(square, sides, lower=True, check_finite=False)
            return np.moveaxis(solved.reshape(moved.shape), 0, -3)
        return _batch_last(solve_lower(_batch_first(x), _batch_first(y)))

    return nodes.folded(Node("solve", (factor, right), shape, kernel))


def _upside_down(node: Node) -> Node:
    return gather(node, positions(node.shape)[..., ::-1, :])
