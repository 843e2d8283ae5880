"""The marginal of a function of one global parameter, from that parameter's own density."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from bayescheck.core.arrays import Array
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import selected
from bayescheck.numerics.logspace import normalised
from bayescheck.numerics.quadrature.integrand import Profile, Unconfirmed
from bayescheck.solver.marginals.conditional import Conditional
from bayescheck.solver.marginals.smoothness import may_have_atoms
from bayescheck.solver.marginals.tables import Table, tally

CELLS_OF_A_PROFILE = 6000
MOST_CELLS = 2**18
MOST_SPLITS, PIECES = 7, 8
# A cell is split if its mass, times the relative change in slope beside it, is above this.
UNEVEN = 4e-6
MOST_FOLDS = 64


def of_profile(conditional: Conditional, element: int, discrete: bool) -> Table | None:
    """For an element that is a function of one global parameter; otherwise None."""
    solution, node = conditional.solution, conditional.node
    outer = solution.outer
    if conditional.eliminators or solution.integral is None:
        return None
    node = selected(node, node.shape, np.array([element]))
    used = [0] if outer.size == 1 else outer.plan.rest.dependence(node)[:, outer.plan.outer].indices
    if len(used) != 1:
        return None
    try:
        profile = solution.integral.profile(int(used[0]))
    except Unconfirmed:
        return None
    program, mode = Program([node]), solution.integral.search.modes[0].point

    def at(t: Array) -> Array:
        points = np.tile(mode, (len(t), 1))
        points[:, used[0]] = profile.position(t)
        return program(outer.widened(points))[0][0].astype(float).clip(-1e300, 1e300)

    masses, values, unevenness = _resolved(*_cells(profile), at)
    defined = np.flatnonzero(~np.isnan(values))
    if len(defined) > 1 and masses[defined[0] : defined[-1]].sum() > 1 - 1e-9:
        values, masses = values[defined[0] : defined[-1] + 1], masses[defined[0] : defined[-1]]
    if np.isnan(values).any():
        return None
    error = profile.error + solution.error + unevenness
    level = np.abs(np.diff(values)) <= 4e-16 * np.abs(values[1:])
    if not (discrete or level.all() or may_have_atoms(node, solution.density.discrete)):
        return _along_a_line(values, masses, error)
    # A lone level cell is no atom: it straddles a fold.
    level &= np.append(level[1:], False) | np.append(False, level[:-1])
    atoms, chances = tally(values[1:][level], masses[level])
    kept = chances > (0 if discrete else 1e-9)
    atoms = np.where(np.abs(atoms) < 1e300, atoms, np.copysign(np.inf, atoms))
    rest = np.where(level, 0.0, masses)
    if rest.sum() < 1e-6:
        return Table(error + rest.sum(), atoms=atoms, chances=chances)
    table = None if discrete else _along_a_line(values, rest, error + chances[~kept].sum())
    return table and replace(table, atoms=atoms[kept], chances=chances[kept])


@np.errstate(all="ignore")
def _resolved(t: Array, masses: Array, at: Callable[[Array], Array]) -> tuple[Array, Array, float]:
    """Cells split at jumps, kinks and folds: their masses, the values at their ends, the error."""
    for splits in range(MOST_SPLITS + 1):
        values = at(t)
        slopes = np.diff(values) / np.diff(t)
        sizes = np.maximum(np.abs(slopes[1:]), np.abs(slopes[:-1]))
        # Values that differ by little more than rounding have no slope to speak of.
        noise = 1e-15 * np.abs(values[1:-1]) / np.minimum(np.diff(t)[1:], np.diff(t)[:-1])
        changes = np.nan_to_num((np.abs(np.diff(slopes)) - noise).clip(0) / sizes, posinf=1.0)
        changes = np.maximum(np.append(changes, 0), np.append(0, changes))
        # Towards a break the splitting goes on, as the masses of atoms end there.
        uneven = masses * changes > np.where(changes > 0.9, 1e-9, UNEVEN)
        counts = np.where(uneven, PIECES, 1)
        if not uneven.any() or splits == MOST_SPLITS or counts.sum() > MOST_CELLS:
            break
        ends = np.append(0, counts.cumsum())
        t = np.interp(np.arange(ends[-1] + 1), ends, t)
        masses = (masses / counts).repeat(counts)
    smooth = not splits and not uneven.any()
    return masses, values, 0.0 if smooth else float((masses * changes).max() + UNEVEN / 4)


def _along_a_line(values: Array, masses: Array, error: float) -> Table | None:
    """The table of a function with these `values` at the ends of cells, monotone run by run."""
    rises = np.diff(values)
    level = np.abs(rises) <= 4e-16 * np.abs(values[1:])
    signs = np.sign(rises[~level])
    turns = np.flatnonzero(~level)[1:][signs[1:] != signs[:-1]]
    if len(turns) > MOST_FOLDS:
        return None
    # Where floats run out, a level stretch has mass, and needs a knot just below it to rise from.
    knots = np.unique([*values, *np.nextafter(values[1:][level & (masses > 1e-9)], -np.inf)])
    below, above = np.zeros((2, len(knots)))
    for start, stop in pairwise([0, *turns, len(masses)]):
        way = 1 if values[stop] >= values[start] else -1
        run, shares = (
            np.maximum.accumulate(values[start : stop + 1][::way]),
            masses[start:stop][::way],
        )
        # By each knot's place in the run, since a slope against tiny values could overflow.
        cell = (np.searchsorted(run, knots, side="right") - 1).clip(0, len(shares) - 1)
        with np.errstate(all="ignore"):
            across = ((knots - run[cell]) / (run[cell + 1] - run[cell])).clip(0, 1)
        across[knots >= run[-1]] = 1.0
        below += np.append(0.0, shares.cumsum())[cell] + across * shares[cell]
        above += np.append(shares[:0:-1].cumsum()[::-1], 0.0)[cell] + (1 - across) * shares[cell]
    between = np.where(below[1:] < masses.sum() / 2, np.diff(below), -np.diff(above))
    between[0] += below[0]
    return Table(error + float(masses[turns].sum()), knots.clip(values.min()), between)


def _cells(profile: Profile) -> tuple[Array, Array]:
    """Fine cells of t, more of them where the mass is, and the mass of each."""
    abscissae, weights = legendre.leggauss(2)

    def masses(t: Array) -> Array:
        half = np.diff(t)[:, None] / 2
        with np.errstate(all="ignore"):
            logs = profile.log_density((t[:-1, None] + half * (1 + abscissae)).ravel())
        return (normalised(logs).reshape(-1, 2) * half) @ weights

    def divided(counts: Array) -> Array:
        ends = np.append(0, counts.cumsum())
        return np.interp(np.arange(ends[-1] + 1), ends, profile.edges)

    rough = masses(divided(np.full(len(profile.edges) - 1, 4))).reshape(-1, 4).sum(axis=1)
    need = (rough / rough.sum()) ** 0.15 * np.diff(profile.edges).clip(max=3) ** 0.85
    t = divided(np.ceil(CELLS_OF_A_PROFILE * need / need.sum()).astype(int).clip(4))
    found = masses(t)
    return t, found / found.sum()
