"""Poles of a quantity within the posterior's support. A rule's nodes need not show one."""

from collections.abc import Callable

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import apply
from bayescheck.expr.program import Program
from bayescheck.model.density import Density
from bayescheck.solver.marginals.smoothness import black_boxes, columns_read

LINES = 16
SCAN = np.sinh(np.linspace(-9, 9, 241))
GAPS = np.array([1e-5, 1e-7, 1e-9])
# A pole counts where a Normal's density, or the model's own, has not underflowed.
NEAR, DEPTH = 15.0, 700.0


def _suspects(density: Density, node: Node) -> list[Node]:
    """Nodes that peak wherever `node` may have a pole."""
    found = black_boxes(node, density.discrete)
    for each in nodes.ordered([node]):
        if each.op == "div" or (each.op == "pow" and not each.inputs[1].low >= 0):
            divisor = each.inputs[each.op == "div"]
            if not (divisor.fixed or divisor.low > 0 or divisor.high < 0):
                found.append(apply("div", 1.0, divisor))
    return found


def pole_orders(density: Density, node: Node, draws: Callable[[int], Array]) -> Array:
    """For each element, the highest k for which it grows as distance^-k towards some point.

    The search runs along lines through pairs of exact draws.
    """
    orders, suspects = np.zeros(node.size), _suspects(density, node)
    if not suspects:
        return orders
    bases, others = np.split(draws(2 * LINES), 2)
    moves = (others - bases) * (columns_read(node, density.size) & ~density.discrete)
    peaks = Program([apply("abs", nodes.concat(suspects))])

    def placed(line: Array, t: Array) -> Array:
        return (bases[line, None] + t[..., None] * moves[line, None]).reshape(-1, density.size)

    def heights(line: Array, t: Array) -> Array:
        return np.nan_to_num(peaks(placed(line, t))[0], posinf=np.inf).reshape(-1, *t.shape)

    scanned = np.concatenate([heights(each, SCAN[None]) for each in np.arange(LINES)[:, None]], 1)
    middle = scanned[..., 1:-1]
    which, line, left = np.nonzero((middle > scanned[..., :-2]) & (middle >= scanned[..., 2:]))
    most = max(2**18 // max(len(scanned), density.size), LINES)
    # Each suspect's nearest peak comes before any one's second.
    order = np.lexsort((np.abs(SCAN[left + 1]), which))
    ranks = np.arange(len(order)) - np.searchsorted(which[order], which[order])
    kept = order[np.argsort(ranks, kind="stable")[: min(most, 2048)]]
    if not len(kept):
        return orders
    which, line, rows = which[kept], line[kept], np.arange(len(kept))
    low, high = SCAN[left[kept]], SCAN[left[kept] + 2]
    for _ in range(20):
        t = np.linspace(low, high, 9, axis=1)
        top = heights(line, t)[which, rows].argmax(axis=1).clip(1, 7)
        low, high = t[rows, top - 1], t[rows, top + 1]
    program, log_density = Program([node]), density.terms(density.factors)
    for side in (-1, 1):
        t = low[:, None] + side * (1 + np.abs(low[:, None])) * GAPS
        drops = log_density(bases)[line] - log_density(placed(line, t[:, :1]))
        counts = drops < np.where(np.abs(low) < NEAR, np.inf, DEPTH)
        sizes = np.abs(program(placed(line, t))[0].astype(float)).reshape(node.size, -1, 3)
        far, near, nearest = np.moveaxis(sizes, -1, 0)
        growth = np.log((nearest - near) / (near - far)) / np.log(GAPS[0] / GAPS[1])
        growth = np.where(nearest > 5 * far, np.nan_to_num(growth), 0.0)
        growth = np.where(np.isinf(nearest) & (np.abs(low) < NEAR), np.inf, growth)
        orders = np.maximum(orders, growth.max(axis=1, where=counts, initial=0))
    return orders
