"""Priors that lose mass because a parent can take a value that they do not allow.

With a ~ Normal(1, 1) and b ~ Normal(0, a), the density is zero wherever a < 0.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayescheck.density.algebra import nodes
from bayescheck.density.algebra.nodes import Node
from bayescheck.density.algebra.terms import Terms

if TYPE_CHECKING:
    from bayescheck.density.density import Density

PROBED_NUMBERS = 2**16


def leaks(density: Density, name: str) -> bool:
    """Whether a check on the variable's parameters fails anywhere in its parents' support."""
    own = density[name].columns

    def is_on_parents(wall: Node) -> bool:
        # A covariance that is singular only to working precision loses no mass.
        return not any(
            each.op == "cholesky" or (each.op == "columns" and each.detail == own)
            for each in nodes.ordered([wall])
        )

    terms = density.terms([name]).terms
    walls = tuple(term for term in terms if term.node.op == "wall" and is_on_parents(term.node))
    if not walls:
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
    return bool(np.isinf(Terms(walls)(points[possible])).any())
