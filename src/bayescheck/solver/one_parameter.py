"""A short cut to one row of a table, for a model of one parameter whose posterior is a smooth peak.

`exact` spends most of its time ruling out harder shapes. Here the graph and one scan of the prior
rule them out, and whatever is in doubt is left to `exact`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph import ancestors

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.journal import digest
from bayescheck.expr import nodes
from bayescheck.expr.branches import Branches, components
from bayescheck.expr.convexity import is_concave
from bayescheck.expr.program import Program
from bayescheck.marginalize.conjugate import conjugate
from bayescheck.marginalize.outer import FEWEST_STARTS, SEARCH_SECONDS
from bayescheck.model import witness
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import MOST_STARTS
from bayescheck.numerics.quadrature.single_peak import single_peak_rule
from bayescheck.solver.prior import normalise

# Every third sorted draw leaves two points in a basin that holds 1e-4 of the prior.
THINNING = 3
TAIL = np.geomspace(1e-3, 1e6, 120)


@dataclass(frozen=True)
class _Prior:
    """Where to scan, finely and coarsely, and the prior's log mass with its error."""

    fine: Array
    coarse: Array
    log_mass: float
    error: float


def suits(density: Density) -> bool:
    """Whether the model is of this kind, and has no closed form, which is quicker still."""
    if density.size != 1 or len(density.variables) != 1 or density.discrete.any():
        return False
    plain = not (density.potentials or density.improper)
    return plain and conjugate(density, density.variables[0].name) is None


def short_cut(
    density: Density, labels: Sequence[str], tails: list[float]
) -> tuple[Evidence, Array] | None:
    """The evidence, and each label's mean, sd and quantiles at `tails`. The model `suits`."""
    try:
        with np.errstate(all="ignore"):
            return _solved(density, labels, tails)
    except BayescheckError:
        return None


def _solved(
    density: Density, labels: Sequence[str], tails: list[float]
) -> tuple[Evidence, Array] | None:
    if density.size != 1:
        return None
    prior, terms = _prior(density), density.terms(density.factors)
    scan = prior.coarse if is_concave(terms.terms) else prior.fine
    if len(scan) * density.cost > SEARCH_SECONDS["small"] or not _hides_nothing(
        density, prior.coarse
    ):
        return None
    sweep = single_peak_rule(density.log_density, scan, terms.rounding)
    if sweep is None or prior.error > 1e-9:
        return None
    points = np.concatenate([sweep.nodes, sweep.outer, sweep.quantiles(tails)])
    compared = np.append(
        sweep.nodes[:: len(sweep.nodes) // 16], sweep.nodes[sweep.weights.argmax()]
    )
    witness.confirm(density, compared[:, None])
    if density.graphs.deterministics:
        witness.confirm_values(density, compared[:, None])
    values = density.labels.values(labels, points[:, None])
    rows = []
    for label in labels:
        inside, outside, ends = np.split(
            values[label], np.cumsum([len(sweep.nodes), len(sweep.outer)])
        )
        moments = sweep.moments(inside, outside)
        if moments is None or not _is_monotone(inside):
            return None
        # The two tails are equal, so a falling function only swaps them.
        rows.append([*moments, *np.sort(ends)])
    log_z, error = sweep.log_total - prior.log_mass, sweep.error + prior.error
    return Evidence(log_z, error, "exact", route="1 parameter by quadrature"), np.array(rows)


def _hides_nothing(density: Density, scan: Array) -> bool:
    """No mixture, and no walls, jumps or kinks that could enclose a piece too narrow to scan."""
    terms = density.terms(density.factors).terms
    if any(True for _ in components(terms)):
        return False
    branches = Branches.of([each.node for each in terms])
    switches = (branches.walls, branches.jumps, branches.kinks)
    if not any(switches):
        return True
    program = Program([nodes.concat([*each, nodes.constant(1.0)]) for each in switches])
    walls, jumps, kinks = program(scan[:, None])
    allowed = (walls >= 0).all(axis=0)
    jumps, kinks = jumps[:, allowed], kinks[:, allowed]
    crossed = [int(((each > 0).any(1) & (each < 0).any(1)).sum()) for each in (jumps, kinks)]
    # A lone kink inside the peak shows when the rule is refined.
    return crossed[0] == 0 and crossed[1] <= 1 and all(map(_is_monotone, (walls, jumps, kinks)))


def _is_monotone(values: Array) -> bool:
    before, after = values[..., :-1], values[..., 1:]
    return bool(((before <= after).all(axis=-1) | (before >= after).all(axis=-1)).all())


def _prior(density: Density) -> _Prior:
    """Worked out once for each state of the data that the prior reads, mostly none."""
    graphs, memo = density.graphs, density.graphs.memo
    if "prior's data" not in memo:
        above = set(ancestors([graphs.logps[density.variables[0].name]]))
        memo["prior's data"] = [each for each in graphs.shared if each in above]
    state = digest([density.shared[each] for each in memo["prior's data"]])
    known = memo.get("prior's scan")
    if known is None or known[0] != state:
        draws = np.unique(density.starts(MOST_STARTS, np.random.default_rng(0)))
        reach = TAIL * (draws[-1] - draws[0])
        fine, coarse = (
            np.unique(np.concatenate([draws[0] - reach, draws[::step], draws[-1] + reach]))
            for step in (THINNING, MOST_STARTS // FEWEST_STARTS)
        )
        known = memo["prior's scan"] = state, _Prior(fine, coarse, *normalise(density)[1:])
    return known[1]
