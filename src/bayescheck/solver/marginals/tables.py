"""The whole marginal distribution of each element of a quantity, as a table."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from bayescheck.core.arrays import Array
from bayescheck.core.threads import THREADS, in_chunks
from bayescheck.expr.branches import Branches
from bayescheck.numerics.logspace import representatives
from bayescheck.numerics.quadrature.histogram import Histograms
from bayescheck.numerics.quadrature.lattice import Lattice
from bayescheck.solver.marginals.conditional import Conditional
from bayescheck.solver.marginals.quasi import COVERAGE, REPLICATES, Quasi
from bayescheck.solver.marginals.smoothness import may_have_atoms

MOST_NODES = 2048
PILOT_NODES = 48
ATOMS = 2**18


@dataclass(frozen=True)
class Table:
    """`masses` lie between `knots`, and `chances` at `atoms`. Either pair may be empty.

    `error` is NaN if the quantity is, on a part of the posterior that has mass.
    """

    error: float
    knots: Array = field(default_factory=lambda: np.zeros(0))
    masses: Array = field(default_factory=lambda: np.zeros(0))
    atoms: Array = field(default_factory=lambda: np.zeros(0))
    chances: Array = field(default_factory=lambda: np.zeros(0))


def _smoothed(masses: Array, error: float) -> Array:
    """Without the noise of single points, as far as that moves the cdf by less than `error`."""
    below = masses.cumsum()
    leeway = np.minimum(error * below[-1], 0.1 * np.minimum(below, below[-1] - below))
    smooth = scipy.signal.savgol_filter(below, 31, 5).clip(below - leeway, below + leeway)
    return np.diff(np.maximum.accumulate(smooth), prepend=0.0)


def _roughness(masses: Array) -> float:
    """An end bin may be partly filled, so it counts only by what it has above its neighbour."""
    if len(masses) < 6:
        return float(masses.max())
    ends = masses[[0, 1, -1, -2]] - masses[[1, 2, -2, -3]]
    return float(max(np.abs(np.diff(masses[1:-1], 2)).max() / 2, *ends[::2], *np.abs(ends[1::2])))


def _finished(histograms: Histograms, error: float, noisy: bool) -> list[Table]:
    tables = []
    for knots, masses, (low, high) in zip(*histograms.tables(), histograms.extremes.T, strict=True):
        if np.isnan([low, high]).any():
            tables.append(Table(np.nan))
        elif low > high:
            tables.append(Table(error))
        elif high - low <= 1e-13 * min(abs(high), 1e300):
            tables.append(Table(0.0, atoms=np.array([high]), chances=np.array([masses.sum()])))
        else:
            held = slice(*np.flatnonzero(masses)[[0, -1]] + [0, 1])
            if noisy and len(masses[held]) > 60:
                masses[held] = _smoothed(masses[held], error / 2)
            # What the bins fail to resolve shows as roughness from one to the next.
            roughness = _roughness(masses[held] if noisy else masses)
            knots = knots.clip(low, high) if noisy else knots
            tables.append(Table(error + roughness, knots, masses))
    return tables


def _repeated(values: Array) -> Array:
    """The values that recur in both halves of the points, along the last axis: the atoms."""
    halves = (np.unique(each, return_counts=True) for each in np.array_split(values, 2, axis=-1))
    first, second = (distinct[counts > 1] for distinct, counts in halves)
    return np.intersect1d(first, second)


def _of_values(
    grid: Callable[[Array], tuple[Array, Array]],
    points: Array,
    weights: Array,
    *,
    bounds: tuple[float, float],
    lines: int,
    discrete: bool,
    mixed: bool,
    chunk: int,
    error: float,
) -> list[Table]:
    """`grid` gives values and probabilities as a `Conditional` does. `mixed` allows atoms."""
    rows, weights = np.arange(len(points)), weights / weights.sum()
    if discrete:
        parts = [
            _tallied(*grid(points[part]), weights[part])
            for part in np.array_split(rows, -(-len(rows) // chunk))
        ]
        tallies = [
            tally(*map(np.concatenate, zip(*each, strict=True)))
            for each in zip(*parts, strict=True)
        ]
        return [
            Table(np.nan)
            if chances[np.isnan(atoms)].sum() > 1e-13
            else Table(error, atoms=atoms[~np.isnan(atoms)], chances=chances[~np.isnan(atoms)])
            for atoms, chances in tallies
        ]
    # Shuffled, since every kth Sobol point lies in one small part of the cube.
    order = rows if lines else np.random.default_rng(0).permutation(len(rows))
    pilot, shares = representatives(
        np.sqrt(weights[order]), min(PILOT_NODES if lines else 2**14, max(8 * chunk, 8))
    )
    pilot = order[pilot]
    with np.errstate(all="ignore"):
        values, probabilities = grid(points[pilot])
        atoms = [_repeated(each) if mixed else np.zeros(0) for each in values]
        probabilities = _without(atoms, values, probabilities * shares * np.sqrt(weights[pilot]))[0]
        shape = (len(values), -1)
        histograms = Histograms(values.reshape(shape), probabilities.reshape(shape), *bounds)

    def added(part: Array) -> list[Array]:
        values, probabilities = grid(points[part])
        rest, chances = _without(atoms, values, probabilities * weights[part])
        return [chances[:, None], *histograms.binned(values, rest, lines)]

    chances = np.zeros(sum(map(len, atoms)))
    for batch in np.array_split(rows, -(-len(rows) // (chunk * 4 * THREADS))):
        at_atoms, *binned = in_chunks(added, batch, chunk, threaded=True)
        chances += at_atoms.sum(axis=1)
        histograms.absorb(binned)
    by_element = np.split(chances, np.cumsum([len(each) for each in atoms])[:-1])
    tables = _finished(histograms, error, noisy=not lines)
    for place, (table, *found) in enumerate(zip(tables, atoms, by_element, strict=True)):
        if len(found[0]):
            joined = tally(np.append(table.atoms, found[0]), np.append(table.chances, found[1]))
            tables[place] = replace(
                table, atoms=joined[0], chances=joined[1], error=np.maximum(table.error, error)
            )
    return tables


def _without(atoms: list[Array], values: Array, masses: Array) -> tuple[Array, Array]:
    """`masses` less those at each element's `atoms`, and the mass at every atom."""
    masses, chances = np.broadcast_to(masses, values.shape), [np.zeros(0)]
    masses = masses.copy() if any(map(len, atoms)) else masses
    for own, value, mass in zip(atoms, values, masses, strict=True):
        if len(own):
            place = np.searchsorted(own, value).clip(max=len(own) - 1)
            hit = own[place] == value
            chances.append(np.bincount(place[hit], mass[hit], len(own)))
            mass[hit] = 0.0
    return masses, np.concatenate(chances)


def tally(values: Array, masses: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places.ravel(), masses.ravel())


def _tallied(values: Array, probabilities: Array, weights: Array) -> list[tuple[Array, Array]]:
    masses = np.broadcast_to(probabilities * weights, values.shape)
    return [tally(*pair) for pair in zip(values, masses, strict=True)]


def of_quasi(quasi: Quasi, discrete: bool, mixed: bool, seconds: float) -> list[Table]:
    node = quasi.node
    values, weights = quasi.sample(min(quasi.power(seconds), 17, 20 - (node.size - 1).bit_length()))
    flat = values.reshape(node.size, -1)
    errors = [_cdf_error(each, weights) for each in values]
    tables = _of_values(
        lambda rows: (flat[:, rows], np.ones((node.size, len(rows)))),
        np.arange(weights.size),
        weights.ravel(),
        bounds=(node.low, node.high),
        lines=0,
        discrete=discrete,
        mixed=mixed,
        chunk=2**18 // node.size,
        error=min(errors),
    )
    # The smoothing may add half of the least error.
    pairs = zip(tables, errors, strict=True)
    return [replace(table, error=table.error + error - min(errors) / 2) for table, error in pairs]


def _cdf_error(values: Array, weights: Array) -> float:
    """From how the replicates, along the first axis, differ at some cuts."""
    cuts = np.sort(values[0])[:: values.shape[1] // 32]
    cells = np.searchsorted(cuts, values) + (len(cuts) + 1) * np.arange(REPLICATES)[:, None]
    masses = np.bincount(cells.ravel(), weights.ravel(), (len(cuts) + 1) * REPLICATES)
    below = masses.reshape(REPLICATES, -1).cumsum(axis=1)
    spread = (below / below[:, -1:]).std(axis=0, ddof=1).max() / REPLICATES**0.5
    return float(COVERAGE * spread + 8 / values.size)


def suits_lines(conditional: Conditional) -> Array:
    """The elements that rise or fall along every line, or are constant throughout.

    A value on a line stands for the stretch around it, which is wrong at an atom, kink or fold.
    """
    solution, node = conditional.solution, conditional.node
    if not conditional.lines:
        return np.ones(node.size, bool)
    jumps, uses = Branches.of([node]).jumps, solution.outer.plan.rest.dependence
    broken = conditional.branches.kinks or conditional.branches.jumps
    if broken or any(uses(each)[:, solution.outer.plan.outer].nnz for each in jumps):
        return np.zeros(node.size, bool)
    rows = representatives(solution.rule.weights, 4)[0]
    smooth = not may_have_atoms(node, solution.density.discrete)
    with np.errstate(all="ignore"):
        values, weights = conditional(solution.rule.points[rows], 0.7, 0.0)
        monotone = np.zeros(node.size, bool)
        for axis in range(1, conditional.lines + 1):
            rises = np.diff(values, axis=axis)
            idle = np.minimum(np.delete(weights, 0, axis), np.delete(weights, -1, axis)) < 1e-6
            # Without atoms, a level stretch is only where the floats run out.
            idle |= (rises == 0) & (smooth & (rises != 0).any(axis, keepdims=True))
            steady = ((rises > 0) | idle).all(axis) | ((rises < 0) | idle).all(axis)
            monotone |= steady.reshape(node.size, -1).all(axis=1)
        return monotone | (np.ptp(values.reshape(node.size, -1), axis=1) == 0)


def of_conditional(conditional: Conditional, discrete: bool, siblings: int) -> list[Table]:
    """Its elements are some of `siblings`; the more of those, the fewer points each gets."""
    solution, node = conditional.solution, conditional.node
    points, weights, error = _global_points(conditional, siblings)
    lines, atoms = conditional.lines, np.clip(ATOMS / node.size, 2**12, 2**14)
    step = float(
        np.clip(12 / (atoms / len(points)) ** (1 / max(lines, 1)), 0.01, 0.3 if lines < 2 else 0.4)
    )
    return _of_values(
        lambda at: conditional(at, step, 0.0),
        points,
        weights,
        bounds=(node.low, node.high),
        lines=lines,
        discrete=discrete,
        mixed=not lines and may_have_atoms(node, solution.density.discrete),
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
