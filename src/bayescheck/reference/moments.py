"""Means and sds by quadrature. One that does not exist, or cannot be confirmed, is NaN."""

import math
from dataclasses import replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.threads import in_chunks
from bayescheck.density.algebra.branches import Branches
from bayescheck.density.algebra.nodes import concat
from bayescheck.density.algebra.program import Program
from bayescheck.numerics.breakpoints import changes_sign
from bayescheck.numerics.integrand import Budget, Rule, Unconfirmed
from bayescheck.numerics.lattice import Lattice
from bayescheck.numerics.quadrature import integrate
from bayescheck.reference.conditional import Conditional

# The share of a moment that may come from the edge of a rule; as much again may lie beyond.
EDGE_SHARE = 2e-5
HEAVY_SDS = 25.0
DEPTHS = (1.5, 8.0, 30.0)
PROBES = np.geomspace(8, 700, 36)
SECONDS_FOR_A_RERUN = 10.0
MOST_SINGLE_RERUNS = 24


class _Given:
    """Conditional means and variances, each (elements, count), at global points."""

    def __init__(self, conditional: Conditional) -> None:
        self._conditional = conditional
        self._step = 0.04 if conditional.layers and conditional.branches.kinks else 0.7
        self._step = 0.9 if conditional.is_normal else self._step
        self.depth = DEPTHS[0]

    def __call__(self, points: Array) -> list[Array]:
        """Beside the two: the parts of E|x| and of the variance that lie at the end of a line."""
        chunk = max(2**20 // self._conditional.footprint(self._step), 1)
        return in_chunks(self._moments, points, chunk, threaded=bool(self._conditional.layers))

    def averaged(self, points: Array, weights: Array) -> tuple[Array, Array]:
        means, variances = self(points)[:2]
        return _averaged(means, variances, weights)

    def _moments(self, points: Array) -> list[Array]:
        values, weights = self._conditional(points, self._step, self.depth)
        axes = tuple(range(1, values.ndim - 1))
        means = (weights * values).sum(axes, keepdims=True)
        deviations = np.abs(values - means)
        first = weights * deviations
        second = first * deviations
        ends = [
            sum(
                (part.take([0, -1], axis).sum(axes) for axis in axes[:-1]),
                np.zeros((len(values), len(points))),
            )
            for part in (first, second)
        ]
        return [means.squeeze(axes), second.sum(axes), *ends]


def _averaged(means: Array, variances: Array, weights: Array) -> tuple[Array, Array]:
    # A function may be undefined where there is next to no mass, as log(x) far below x's mode.
    undefined = np.isnan(means) & (weights < 1e-13)
    means = np.where(undefined, means[:, [weights.argmax()]], means)
    variances = np.where(undefined, 0.0, variances)
    # Measured from one of its own values, a constant has exactly no spread.
    anchor = means[:, [weights.argmax()]]
    mean = anchor[:, 0] + (means - anchor) @ weights
    return mean, np.sqrt((variances + (means - mean[:, None]) ** 2) @ weights)


def _live(rule: Rule) -> tuple[Array, Array]:
    weights = rule.weights
    return rule.points[weights > 1e-300], weights[weights > 1e-300]


def _rule(conditional: Conditional) -> Rule:
    """The coarser rule, if it is plenty for a parameter that is costly at each node."""
    integral = conditional.solution.integral
    if integral is not None and conditional.lines and integral.error < 5e-5:
        return integral.coarse
    return conditional.solution.rule


def moments(conditional: Conditional) -> Array:
    """(2, elements): the means, then the sds."""
    integral, given = conditional.solution.integral, _Given(conditional)
    points, weights = _live(_rule(conditional))
    with np.errstate(all="ignore"):
        for given.depth in DEPTHS:
            means, variances, *ends = given(points)
            mean, sd = _averaged(means, variances, weights)
            spreads = np.sqrt(variances + (means - mean[:, None]) ** 2)
            spreads = np.where(weights < 1e-13, np.nan_to_num(spreads), spreads)
            exists = np.array(
                [
                    ends[0] @ weights <= EDGE_SHARE * (spreads @ weights),
                    ends[1] @ weights <= EDGE_SHARE * sd**2,
                ]
            )
            if exists.all() or not conditional.lines:
                exists |= not conditional.lines
                break
        result = np.array([mean, sd])
        if integral is not None:
            core = np.cumsum(weights[order := np.argsort(weights)]) > 1e-3
            centre, scale = _averaged(
                means[:, order[core]], variances[:, order[core]], weights[order[core]]
            )
            scale = np.where(scale > 0, scale, np.where(sd > 0, sd, 1.0))
            exists &= _survives_probes(conditional, given, centre, scale)
            doubtful = ~_confirmed(conditional, given, result, spreads, weights) | ~exists[1]
            for power in (2, 1):
                rows = np.flatnonzero(doubtful & exists[power - 1])
                found = _rerun(conditional, given.depth, rows, centre[rows], scale[rows], power)
                result[:, rows] = found
                doubtful[rows] = np.isnan(found[0])
                exists[power - 1, rows] = ~doubtful[rows]
    exists[1] &= exists[0]
    return np.where(exists & np.isfinite(result), result, np.nan)


def _survives_probes(conditional: Conditional, given: _Given, centre: Array, scale: Array) -> Array:
    """Whether |x| and x^2 times the density fall off along rays, far beyond all mass."""
    integral = conditional.solution.integral
    assert integral is not None
    if conditional.lines and not conditional.is_normal:
        return np.ones((2, len(centre)), bool)
    chart, size = integral.chart, integral.integrand.size
    middle = chart.from_points(integral.survey.modes[0].point[None])[0]
    rays = np.vstack([np.diag(chart.rates), -np.diag(chart.rates)])[:, None] * PROBES[:, None]
    points, log_cells = chart.to_points(middle + rays.reshape(-1, size))
    shares = integral.integrand.log_density(points) + log_cells - integral.log_total
    far = (shares < -120) & (shares > -3000)
    if not far.any():
        return np.ones((2, len(centre)), bool)
    means, variances = given(points[far])[:2]
    sizes = np.log(
        np.hypot(means - centre[:, None], np.sqrt(variances)).clip(max=1e308) / scale[:, None]
    )
    return np.array([~(shares[far] + power * sizes > -3).any(axis=1) for power in (1, 2)])


def _confirmed(
    conditional: Conditional, given: _Given, result: Array, spreads: Array, weights: Array
) -> Array:
    """Whether the rule, which was made for the density alone, serves each element too."""
    solution, sd = conditional.solution, result[1]
    integral, rule = solution.integral, _rule(conditional)
    assert integral is not None
    slack = 10 if conditional.layers else 1
    if isinstance(rule, Lattice):
        edge = (rule.fringe | rule.at_cliff)[rule.weights > 1e-300]
    else:
        edge = np.zeros(len(weights), bool)
        order = np.argsort(weights)
        edge[order[np.cumsum(weights[order]) < integral.tolerance / 100]] = True
    at_edge = np.nan_to_num(spreads[:, edge]) ** 2 @ weights[edge]
    # An edge many sds out belongs to a heavy tail, and far more lies beyond it than on it.
    heavy = at_edge > HEAVY_SDS**2 * sd**2 * weights[edge].sum()
    good = at_edge * np.where(heavy, 100, 1) <= 2 * slack * EDGE_SHARE * sd**2
    if solution.outer.size > 1 and not conditional.layers:
        # Far out, a ridge can slip between the nodes, and the rule then ends with no edge to show.
        far = np.where(spreads > HEAVY_SDS * sd[:, None], spreads**2, 0.0) @ weights
        good &= far <= EDGE_SHARE * sd**2
    found = Branches.of([conditional.node])
    if switches := solution.outer.visible([*found.jumps, *found.kinks]):
        signs = Program([concat(switches)])(solution.outer.widened(rule.points))[0]
        good &= not changes_sign(signs)
    if not conditional.lines:
        points, coarse_weights = _live(integral.coarse)
        coarse = np.array(given.averaged(points, coarse_weights))
        allowed = (3e-4 if isinstance(rule, Lattice) else 5e-5) * slack * sd
        good &= (np.abs(coarse - result) <= allowed + 1e-14 * np.abs(result[0])).all(axis=0)
    return good


def _rerun(
    conditional: Conditional, depth: float, rows: Array, centre: Array, scale: Array, power: int
) -> Array:
    """Moments from a quadrature of the density times 1 + |x|^power, which follows their tails."""
    if not len(rows):
        return np.zeros((2, 0))
    solution, part = conditional.solution, conditional.only(rows)
    assert solution.integral is not None
    given, plain = _Given(part), solution.outer.integrand((part.node,))
    given.depth = depth

    def log_tilt(points: Array) -> Array:
        means, variances = given(points)[:2]
        squares = (variances + (means - centre[:, None]) ** 2) / scale[:, None] ** 2
        return power / 2 * np.log1p(squares.sum(axis=0))

    def tilted(points: Array) -> Array:
        logs = plain.log_density(points)
        possible = np.flatnonzero(logs > -np.inf)
        logs[possible] += log_tilt(points[possible]) if len(possible) else 0
        return np.where(logs < np.inf, logs, -np.inf)

    tolerance = 1e-6 if plain.size <= 2 else 2e-5
    integrand = replace(plain, log_density=tilted, cost=2 * plain.cost + 1e-8 * len(rows))
    try:
        rule = integrate(
            integrand, tolerance, Budget(SECONDS_FOR_A_RERUN), solution.integral.survey
        ).fine
    except Unconfirmed:
        if not 1 < len(rows) <= MOST_SINGLE_RERUNS:
            return np.full((2, len(rows)), math.nan)
        singles = zip(rows[:, None], centre[:, None], scale[:, None], strict=True)
        return np.hstack([_rerun(conditional, depth, *each, power) for each in singles])
    points, weights = _live(rule)
    weights = weights * np.exp(-log_tilt(points))
    return np.array(given.averaged(points, weights / weights.sum()))
