"""Priors that lose mass because a parent can take a value that they do not allow.

With a ~ Normal(1, 1) and b ~ Normal(0, a), the density is zero wherever a < 0.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.program import Program
from bayescheck.expr.terms import Terms

if TYPE_CHECKING:
    from bayescheck.model.density import Density

PROBED_NUMBERS = 2**16
PROBED_FLOPS = 2**22


def _uses(wall: Node, op: str) -> list[Node]:
    return [each for each in nodes.ordered([wall]) if each.op == op]


def parameter_checks(density: Density, name: str) -> Terms:
    """Call it with points: -inf where the variable's parents give it an invalid parameter."""
    own = density[name].columns
    walls = (term for term in density.terms([name]).terms if term.node.op == "wall")
    return Terms(
        tuple(w for w in walls if all(each.detail != own for each in _uses(w.node, "columns")))
    )


def has_invalid_parameters(density: Density, name: str) -> bool:
    """Whether a check on the variable's parameters fails anywhere in its parents' support."""
    checks = parameter_checks(density, name).terms
    walls = tuple(term for term in checks if not _uses(term.node, "cholesky"))
    matrices = {factor.inputs[0] for term in checks for factor in _uses(term.node, "cholesky")}
    if not (walls or matrices):
        return False
    rng = np.random.default_rng(0)
    points = density.starts(max(PROBED_NUMBERS // density.size, 64), rng)
    # Half stay in the prior, and half go far beyond it, though short of where exp overflows.
    far = points[::2]
    for variable in (each for each in density.variables if not each.discrete):
        decades = 5 if density.graphs.free[variable.name].transform is None else 0.8
        spread = 10 ** rng.uniform(-1, decades, (len(far), 1))
        far[:, variable.columns] += spread * rng.normal(size=far[:, variable.columns].shape)
    above = density.graphs.with_ancestors([name]) - {name}
    possible = np.isfinite(density.terms([n for n in density.factors if n in above])(points))
    points = points[possible]
    return bool(np.isinf(Terms(walls)(points)).any()) or any(
        _indefinite(each, points) for each in matrices
    )


def _indefinite(matrix: Node, points: Array) -> bool:
    """By more than rounding: a covariance that is singular only to working precision is valid."""
    count = int(np.clip(PROBED_FLOPS / matrix.size / matrix.shape[-1], 8, 2048))
    values = np.moveaxis(Program([matrix])(points[:count])[0], -1, 0)
    values = values[(np.abs(values) < 1e150).reshape(len(values), -1).all(axis=1)]
    spectra = np.linalg.eigvalsh(values)
    return bool((spectra[..., 0] < -1e-6 * np.abs(spectra[..., -1])).any())
