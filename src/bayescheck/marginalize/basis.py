"""Other coordinates for a Gaussian block, in which a dense precision matrix becomes a band.

A running sum of steps ties each step to all later data, and a ZeroSumNormal ties each effect to
all others. In terms of the running sums themselves, only neighbours meet.

Nearly collinear predictors, such as an intercept and a time in Unix seconds, are made orthogonal,
since the precision matrix would square their condition number.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.program import Program
from bayescheck.model.density import Variable

SHORTEST = 24
WORST_CONDITION = 1e3


@dataclass(frozen=True)
class Basis:
    """The block's columns are `matrix` @ y. `replacements` rewrite nodes in terms of y."""

    matrix: Any
    log_determinant: float
    replacements: dict[Node, Node]

    @classmethod
    def of(cls, outputs: list[Node], block: list[Variable]) -> Basis:
        used = nodes.ordered(outputs)
        parts = [_for_variable(variable, used) for variable in block]
        return cls(
            sparse.block_diag([part.matrix for part in parts], format="csr"),
            sum(part.log_determinant for part in parts),
            {old: new for part in parts for old, new in part.replacements.items()},
        )

    def orthogonal(
        self, variables: list[Variable], places: Array, design: Array, outputs: list[Node]
    ) -> Basis:
        """With `variables`, at `places` in the block, recombined if their `design` needs that."""
        lengths = np.linalg.norm(design, axis=0)
        if len(design) < len(places) or not (np.isfinite(lengths).all() and lengths.all()):
            return self
        factor = np.linalg.qr(design / lengths, mode="r")
        pivots = np.abs(np.diag(factor))
        # A smaller pivot is rounding error, left of columns that are exactly collinear.
        if not 1e-13 < pivots.min() < 1 / WORST_CONDITION:
            return self
        inverse = linalg.solve_triangular(factor, np.eye(len(factor))) / lengths[:, None]
        y = nodes.concat(nodes.columns(each.columns, (len(each.indices),)) for each in variables)
        x, columns = (
            nodes.linear(inverse, y, y.shape),
            np.concatenate([v.indices for v in variables]),
        )
        replacements = {
            node: nodes.gather(
                x, np.searchsorted(columns, node.detail.start) + nodes.positions(node.shape)
            )
            for node in nodes.ordered(outputs)
            if node.op == "columns" and node.detail.start in columns
        }
        matrix = sparse.lil_array(self.matrix)
        matrix[np.ix_(places, places)] = inverse
        log_determinant = self.log_determinant - float(np.log(pivots * lengths).sum())
        return Basis(matrix.tocsr(), log_determinant, self.replacements | replacements)


def _for_variable(variable: Variable, used: list[Node]) -> Basis:
    size = len(variable.indices)
    own = [node for node in used if node.op == "columns" and node.detail == variable.columns]
    unchanged = Basis(sparse.eye_array(size), 0.0, {})
    if size < SHORTEST or len(own) != 1 or len(own[0].shape) != 1:
        return unchanged
    y = nodes.columns(variable.columns, (size,))
    differences = (
        sparse.eye_array(size + 1, size) - sparse.eye_array(size + 1, size, k=-1)
    ).tocsr()
    if sums := [node for node in used if node.op == "cumsum" and node.inputs[0] is own[0]]:
        steps = differences[:size]
        return Basis(steps, 0.0, {own[0]: nodes.linear(steps, y, (size,))} | dict.fromkeys(sums, y))
    if variable.shape != (size + 1,):
        return unchanged
    # PyMC's zero-sum transform is a reflection, and this is its inverse on differences of y.
    last = sparse.csr_array(np.ones((size, 1))) @ sparse.eye_array(1, size, k=size - 1)
    matrix = differences[:size] + last / (1 + math.sqrt(size + 1))
    trial = np.random.default_rng(0).normal(size=size)
    point = np.zeros((1, variable.columns.stop))
    point[0, variable.columns] = matrix @ trial
    effects = [
        node
        for node in used
        if node.shape == variable.shape
        and [each for each in nodes.ordered([node]) if each.op == "columns"] == own
        and np.allclose(Program([node])(point)[0][:, 0], differences @ trial, rtol=0, atol=1e-10)
    ]
    if not effects:
        return unchanged
    replacements = dict.fromkeys(effects, nodes.linear(differences, y, (size + 1,)))
    replacements[own[0]] = nodes.linear(matrix, y, (size,))
    return Basis(matrix, math.log(size + 1) / 2, replacements)
