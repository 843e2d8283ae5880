"""The whole marginal distribution of each element of a quantity, as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy
from numpy.polynomial import legendre

from bayescheck.core.arrays import Array
from bayescheck.core.threads import THREADS, in_chunks
from bayescheck.density.algebra.program import Program
from bayescheck.density.algebra.shrinking import selected
from bayescheck.numerics.histogram import Histograms
from bayescheck.numerics.integrand import Profile, Unconfirmed
from bayescheck.numerics.lattice import Lattice
from bayescheck.numerics.logspace import normalised, representatives
from bayescheck.reference.conditional import Conditional

CELLS_OF_A_PROFILE = 6000
MOST_FOLDS = 64
MOST_NODES = 2048
PILOT_NODES = 48
ATOMS = 2**18


@dataclass(frozen=True)
class Table:
    """`masses` lie at `values` if there are as many of each, and otherwise between them.

    They are NaN if the quantity is, on a part of the posterior that has mass.
    """

    values: Array
    masses: Array
    error: float


def of_profile(conditional: Conditional, element: int) -> Table | None:
    """For an element that is a function of one global parameter; otherwise None."""
    solution, node = conditional.solution, conditional.node
    outer = solution.outer
    if conditional.layers or solution.integral is None:
        return None
    node = selected(node, node.shape, np.array([element]))
    used = [0] if outer.size == 1 else outer.plan.rest.dependence(node)[:, outer.plan.outer].indices
    if len(used) != 1:
        return None
    try:
        profile = solution.integral.profile(int(used[0]))
    except Unconfirmed:
        return None
    t, masses = _cells(profile)
    points = np.tile(solution.integral.survey.modes[0].point, (len(t), 1))
    points[:, used[0]] = profile.position(t)
    values = Program([node])(outer.widened(points))[0][0].astype(float).clip(-1e300, 1e300)
    return _along_a_line(values, masses, profile.error + solution.error)


def _along_a_line(values: Array, masses: Array, error: float) -> Table | None:
    """The table of a function with these `values` at the ends of cells, monotone run by run."""
    defined = np.flatnonzero(~np.isnan(values))
    if len(defined) > 1 and masses[defined[0] : defined[-1]].sum() > 1 - 1e-9:
        values, masses = values[defined[0] : defined[-1] + 1], masses[defined[0] : defined[-1]]
    rises = np.diff(values)
    level = np.abs(rises) <= 4e-16 * np.abs(values[1:])
    if np.isnan(values).any() or level.all():
        return None
    signs = np.sign(rises[~level])
    turns = np.flatnonzero(~level)[1:][signs[1:] != signs[:-1]]
    if len(turns) > MOST_FOLDS:
        return None
    # A level stretch is an atom, which needs a knot just below it to rise from.
    knots = np.unique([*values, *np.nextafter(values[1:][level & (masses > 1e-9)], -np.inf)])
    below, above = np.zeros((2, len(knots)))
    for start, stop in pairwise([0, *turns, len(masses)]):
        way = 1 if values[stop] >= values[start] else -1
        run, shares = (
            np.maximum.accumulate(values[start : stop + 1][::way]),
            masses[start:stop][::way],
        )
        below += np.interp(knots, run, np.append(0.0, shares.cumsum()), left=0.0)
        above += np.interp(
            knots, run, np.append(shares[::-1].cumsum()[::-1], 0.0), left=shares.sum()
        )
    between = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))
    between[0] += below[0]
    return Table(knots, between, error + float(masses[turns].sum()))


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


def _smoothed(masses: Array, error: float) -> Array:
    """Without the noise of single points, as far as that moves the cdf by less than `error`."""
    below = masses.cumsum()
    leeway = np.minimum(error * below[-1], 0.1 * np.minimum(below, below[-1] - below))
    smooth = scipy.signal.savgol_filter(below, 31, 5).clip(below - leeway, below + leeway)
    return np.diff(np.maximum.accumulate(smooth), prepend=0.0)


def _finished(histograms: Histograms, error: float, noisy: bool = False) -> list[Table]:
    tables = []
    for knots, masses, (low, high) in zip(*histograms.tables(), histograms.extremes.T, strict=True):
        if np.isnan(high - low):
            tables.append(Table(knots, np.full(len(masses), np.nan), 1.0))
        elif high - low <= 1e-13 * abs(high):
            tables.append(Table(np.array([high]), np.ones(1), 0.0))
        else:
            held = slice(*np.flatnonzero(masses)[[0, -1]] + [0, 1])
            if noisy and len(masses[held]) > 60:
                masses[held] = _smoothed(masses[held], error)
            # What the bins fail to resolve shows as roughness from one to the next.
            roughness = np.abs(np.diff(masses, 2)).max() / masses.sum() / 4
            knots = knots.clip(low, high) if noisy else knots
            tables.append(Table(knots, masses, error + float(roughness)))
    return tables


def of_atoms(
    atoms: Callable[[Array], tuple[Array, Array]],
    points: Array,
    weights: Array,
    *,
    bounds: tuple[float, float],
    lines: int,
    whole: bool,
    chunk: int,
    error: float,
) -> list[Table]:
    """`atoms` gives values and probabilities as a `Conditional` does; `whole` ones get a pmf."""
    rows = np.arange(len(points))
    if whole:
        parts = [
            _tallied(*atoms(points[part]), weights[part])
            for part in np.array_split(rows, -(-len(rows) // chunk))
        ]
        tallies = [
            map(np.concatenate, zip(*each, strict=True)) for each in zip(*parts, strict=True)
        ]
        return [Table(*_tally(*each), error) for each in tallies]
    pilot, shares = representatives(
        np.sqrt(weights), min(PILOT_NODES if lines else 2**14, max(8 * chunk, 8))
    )
    with np.errstate(all="ignore"):
        values, probabilities = atoms(points[pilot])
        probabilities = probabilities * shares * np.sqrt(weights[pilot])
        shape = (len(values), -1)
        histograms = Histograms(values.reshape(shape), probabilities.reshape(shape), *bounds)

    def added(part: Array) -> list[Array]:
        values, probabilities = atoms(points[part])
        return histograms.binned(values, probabilities * weights[part], lines)

    for batch in np.array_split(rows, -(-len(rows) // (chunk * 4 * THREADS))):
        histograms.absorb(in_chunks(added, batch, chunk, threaded=True))
    return _finished(histograms, error, noisy=not lines)


def _tally(values: Array, masses: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places.ravel(), masses.ravel())


def _tallied(values: Array, probabilities: Array, weights: Array) -> list[tuple[Array, Array]]:
    masses = np.broadcast_to(probabilities * weights, values.shape)
    return [_tally(*pair) for pair in zip(values, masses, strict=True)]


def of_conditional(conditional: Conditional, whole: bool, siblings: int) -> list[Table]:
    """Its elements are some of `siblings`; the more of those, the fewer points each gets."""
    solution, node = conditional.solution, conditional.node
    points, weights, error = _global_points(conditional, siblings)
    lines, atoms = conditional.lines, np.clip(ATOMS / node.size, 2**12, 2**14)
    step = float(
        np.clip(12 / (atoms / len(points)) ** (1 / max(lines, 1)), 0.01, 0.3 if lines < 2 else 0.4)
    )
    return of_atoms(
        lambda at: conditional(at, step, 0.0),
        points,
        weights,
        bounds=(node.low, node.high),
        lines=lines,
        whole=whole,
        chunk=max(2**18 // conditional.footprint(step), 1),
        error=error + solution.error + (step**2 / 300 if lines else 0),
    )


def _global_points(conditional: Conditional, siblings: int) -> tuple[Array, Array, float]:
    """The rule's nodes if the conditional blurs the gaps between them, or else Sobol points."""
    solution = conditional.solution
    rule, outer = solution.rule, solution.outer
    moves = outer.plan.rest.dependence(conditional.node)[:, outer.plan.outer].nnz
    if outer.size == 0 or (not conditional.lines and not moves):
        return rule.points, rule.weights, 0.0
    if conditional.lines and isinstance(rule, Lattice) and _blurred(conditional, rule):
        assert solution.integral is not None
        rule = solution.integral.coarse
        order = np.argsort(rule.weights)
        kept = order[np.cumsum(rule.weights[order]) > 1e-6]
        if len(kept) <= MOST_NODES:
            return rule.points[kept], rule.weights[kept], 1e-4
        rows, shares = representatives(rule.weights, MOST_NODES)
        return rule.points[rows], shares, 1e-3
    most = min(2**26 // conditional.footprint(1.0), max(2**24 // siblings, 2**14))
    most = MOST_NODES if conditional.lines else most
    points, weights = solution.sampler.cloud(most)
    return points, weights, 0.5 * len(points) ** (-0.5 - 0.5 / (outer.size + 1))


def _blurred(conditional: Conditional, rule: Lattice) -> bool:
    rows, shares = representatives(rule.weights, PILOT_NODES)
    with np.errstate(all="ignore"):
        values, weights = conditional(rule.points[rows], 1.0, 0.0)
        axes = tuple(range(1, values.ndim - 1))
        means = (weights * values).sum(axes, keepdims=True)
        within, means = (weights * (values - means) ** 2).sum(axes), means.squeeze(axes)
        between = (means - (means @ shares)[:, None]) ** 2 @ shares
        ripple = (
            np.exp(-2 * np.pi**2 * within / (between[:, None] * rule.step**2 + 1e-300)) @ shares
        )
    return bool(ripple.max() < 0.02)
