"""Terms in which a discrete parameter only picks, row by row, one of two expressions.

A change point among n rows has n states. Here both expressions are computed once, and a fixed
matrix adds them up for every state, in place of n evaluations of n rows.
"""

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import substituted
from bayescheck.expr.program import Program
from bayescheck.marginalize.eliminator import FactorGraph, marks

FEWEST_ROWS = 16
LARGEST_TABLE = 2**24
# Stands for a zero density in a product, where -inf would meet a 0 and give NaN.
NOTHING = -1e290


class TwoWayTerms:
    """`states` are points (states, size) with the discrete `columns` set. `rest` has the others."""

    def __init__(self, factor_graph: FactorGraph, columns: Array, states: Array) -> None:
        own, others = marks(columns, factor_graph.dependence.size), []
        outputs, self._weights, tables = [], [], []
        for term in factor_graph.terms:
            test = _only_test(term.node, factor_graph, own)
            if test is None or term.node.size * len(states) > LARGEST_TABLE:
                others.append(term)
                continue
            holds = Program([nodes.flat(nodes.broadcast(test, term.node.shape))])(states)[0].T
            for outcome in (True, False):
                settled = nodes.constant(np.full(test.shape, outcome))
                outputs += substituted([term.node], {test: settled})
                self._weights.append(term.weights[:, None])
                tables.append(holds == outcome)
        self.rest = FactorGraph(factor_graph.dependence, tuple(others), factor_graph.eliminators)
        self._program = Program(outputs)
        self._table = np.hstack([np.zeros((len(states), 0)), *tables])
        self.cost = self._program.cost + 6e-11 * self._table.size

    def __call__(self, points: Array) -> Array:
        """The sum of these terms, as (states, count)."""
        values = zip(self._weights, self._program(points), strict=True)
        rows = np.vstack(
            [np.zeros((0, len(points))), *(w * v.reshape(len(w), -1) for w, v in values)]
        )
        total = self._table @ np.where(np.abs(rows) < -NOTHING, rows, NOTHING)
        return np.where(total > NOTHING / 2, total, -np.inf)


def _only_test(root: Node, factor_graph: FactorGraph, own: Array) -> Node | None:
    """The one condition on the discrete columns through which they reach `root`, row by row."""
    tests: set[Node] = set()
    seen: set[Node] = set()
    stack = [root]
    while stack and root.size >= FEWEST_ROWS:
        node = stack.pop()
        uses = factor_graph.dependence(node).sum(axis=0) > 0
        if node in seen or not (uses & own).any():
            continue
        seen.add(node)
        if node.boolean and not (uses & ~own).any():
            tests.add(node)
        elif node.pointwise:
            stack.extend(node.inputs)
        else:
            return None
    return tests.pop() if len(tests) == 1 else None
