"""Other coordinates for a Gaussian block, in which a dense precision matrix becomes a band.

A running sum of steps ties each step to all later data, and a ZeroSumNormal ties each effect to
all others. In terms of the running sums themselves, only neighbours meet.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.density.algebra import nodes
from bayescheck.density.algebra.nodes import Node
from bayescheck.density.algebra.program import Program
from bayescheck.density.density import Variable

SHORTEST = 24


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
