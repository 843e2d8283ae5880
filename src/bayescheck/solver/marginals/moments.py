"""Means and sds by quadrature, each confirmed or given a `Flaw`."""

from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.moment_flaws import Flaw, packed
from bayescheck.core.threads import in_chunks
from bayescheck.expr.branches import Branches
from bayescheck.expr.nodes import concat
from bayescheck.expr.program import Program
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.groups import Groups
from bayescheck.numerics.logspace import log_sum, representatives
from bayescheck.numerics.quadrature.breakpoints import changes_sign
from bayescheck.numerics.quadrature.integrand import Budget, Rule, Unconfirmed
from bayescheck.numerics.quadrature.integrate import integrate
from bayescheck.numerics.quadrature.lattice import Lattice
from bayescheck.solver.marginals.conditional import Conditional
from bayescheck.solver.marginals.smoothness import black_boxes, is_plain
from bayescheck.solver.solve import NODES_CHECKED

# The share of a moment that may come from the edge of a rule; as much again may lie beyond.
EDGE_SHARE = 2e-5
HEAVY_SDS = 25.0
DEPTHS = (1.5, 8.0, 30.0)
PROBES = np.geomspace(8, 700, 36)
SECONDS_FOR_A_RERUN = 10.0
MOST_SINGLE_RERUNS = 24
MOST_WIDENINGS = 4
# By the number of a grid's lines: the step to take across a kink, and the finest one.
KINK_STEPS, FINEST_STEPS = {1: 0.04, 2: 0.2}, {1: 0.02, 2: 0.1}


class _Given:
    """Conditional means and variances, each (elements, count), at global points."""

    def __init__(self, conditional: Conditional, step: float, depth: float) -> None:
        self._conditional, self.step, self.depth = conditional, step, depth

    def only(self, rows: Array) -> _Given:
        return _Given(self._conditional.only(rows), self.step, self.depth)

    def __call__(self, points: Array) -> list[Array]:
        """Beside the two: the parts of E|x| and of the variance that lie at the end of a line."""
        chunk = max(2**20 // self._conditional.footprint(self.step), 1)
        return in_chunks(self._moments, points, chunk, threaded=bool(self._conditional.eliminators))

    def averaged(self, points: Array, weights: Array) -> tuple[Array, Array]:
        means, variances = self(points)[:2]
        return _averaged(means, variances, weights)

    def _moments(self, points: Array) -> list[Array]:
        values, weights = self._conditional(points, self.step, self.depth)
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


def _agree(one: Array, other: Array, sds: float) -> Array:
    """Whether two computations of the means and sds, each (2, elements), are within `sds`."""
    return (np.abs(one - other) <= sds * one[1] + 1e-14 * np.abs(one[0])).all(axis=0)


def _line_step(conditional: Conditional) -> tuple[float, Array]:
    """A step along the lines, and the elements for which a finer one confirms it."""
    solution, lines = conditional.solution, conditional.lines
    if not lines or conditional.is_normal or is_plain(conditional.node, solution.density.discrete):
        return 0.9 if conditional.is_normal else 0.7, np.ones(conditional.node.size, bool)
    last = conditional.eliminators[-1]
    step = KINK_STEPS[lines] if conditional.branches.kinks else 0.7
    step = min(step, last.step) if isinstance(last, Groups) else step
    rows, shares = representatives(solution.rule.weights, NODES_CHECKED)

    def found(step: float) -> Array:
        given = _Given(conditional, step, DEPTHS[0])
        return np.array(given.averaged(solution.rule.points[rows], shares))

    coarse = found(step)
    while True:
        good = _agree(fine := found(step / 1.7), coarse, 2e-4)
        if good.all() or step / 1.7 < FINEST_STEPS[lines]:
            return step, good
        coarse, step = fine, step / 1.7


def _widened(conditional: Conditional) -> tuple[Conditional, Array]:
    """With endless supports summed as far as the moments need; and those that still grow."""
    rule, growing = conditional.solution.rule, np.zeros((2, conditional.node.size), bool)
    found = None
    for _ in range(MOST_WIDENINGS):
        eliminators = tuple(
            copy(each) if isinstance(each, Enumeration) and each.windowed else each
            for each in conditional.eliminators
        )
        grown = [new.refine() for new in eliminators if new not in conditional.eliminators]
        wider = replace(conditional, eliminators=eliminators)
        if not any(grown) or wider.footprint(0.7) > 2**25:
            break
        rows, shares = representatives(rule.weights, NODES_CHECKED)
        points = rule.points[rows]
        before = found or _Given(conditional, 0.7, DEPTHS[0]).averaged(points, shares)
        found = _Given(wider, 0.7, DEPTHS[0]).averaged(points, shares)
        # The mean goes by its own size too, as the sd may be growing without end.
        allowed = EDGE_SHARE * np.array([np.minimum(before[1], np.abs(before[0]) + 1), before[1]])
        growing = ~(np.abs(np.subtract(found, before)) <= allowed + 1e-14 * np.abs(before[0]))
        if not growing.any():
            break
        conditional = wider
    return conditional, growing


@np.errstate(all="ignore")
def moments(conditional: Conditional) -> Array:
    """As `moment_flaws` describes."""
    conditional, growing = _widened(conditional)
    integral, (step, resolved) = conditional.solution.integral, _line_step(conditional)
    points, weights = _live(_rule(conditional))
    for depth in DEPTHS:
        given = _Given(conditional, step, depth)
        means, variances, *ends = given(points)
        result = np.array(_averaged(means, variances, weights))
        spreads = np.sqrt(variances + (means - result[0, :, None]) ** 2)
        spreads = np.where(weights < 1e-13, np.nan_to_num(spreads), spreads)
        scales = np.array([spreads @ weights, result[1] ** 2])
        heavy = np.array(ends) @ weights > EDGE_SHARE * scales
        if not heavy.any():
            break
    heavy |= growing
    undefined = (~np.isfinite(means) & (weights > 1e-13)).any(axis=1)
    settled, infinite = np.tile(resolved, (2, 1)), np.zeros(result.shape, bool)
    if integral is not None:
        core = np.cumsum(weights[order := np.argsort(weights)]) > 1e-3
        centre, scale = _averaged(
            means[:, order[core]], variances[:, order[core]], weights[order[core]]
        )
        scale = np.where(scale > 0, scale, np.where(result[1] > 0, result[1], 1.0))
        distant, endless = _probed(conditional, given, centre, scale)
        heavy |= endless
        doubtful = ~_confirmed(conditional, given, result, spreads, weights) | heavy[1] | distant[1]
        afresh = distant[1] | (result[1] > HEAVY_SDS * scale)
        for power in (2, 1):
            rows = np.flatnonzero(doubtful & resolved & ~heavy[power - 1] & ~undefined)
            result[:, rows] = _rerun(
                conditional, given, rows, centre[rows], scale[rows], power, afresh[rows].any()
            )
            settled[power - 1, rows] = np.isfinite(result[0, rows])
            doubtful[rows] = ~settled[power - 1, rows]
        if heavy.any() and integral.integrand.size == 1:
            indices, signs = _tail_indices(conditional, given, centre)
            infinite = heavy[1] & (indices <= np.array([[1], [2]]) + 1e-5)
            heavy |= infinite
            infinite[0] &= signs != 0
            result[0, infinite[0]], result[1, infinite[1]] = np.inf * signs[infinite[0]], np.inf
    settled &= np.isfinite(result)
    flaws = np.where(
        heavy | (heavy[1] & ~settled), Flaw.HEAVY, np.where(settled, Flaw.NONE, Flaw.UNSETTLED)
    )
    flaws[infinite] = Flaw.NONE
    flaws[:, undefined] = Flaw.UNDEFINED
    return packed(result, np.maximum.accumulate(flaws))


def _rays(conditional: Conditional, distances: Array) -> tuple[Array, Array]:
    """Points out along each axis, both ways, and the log of the mass in a unit cube of t there."""
    integral = conditional.solution.integral
    assert integral is not None
    chart, size = integral.chart, integral.integrand.size
    middle = chart.from_points(integral.search.modes[0].point[None])[0]
    rays = np.vstack([np.diag(chart.rates), -np.diag(chart.rates)])[:, None] * distances[:, None]
    points, log_cells = chart.to_points(middle + rays.reshape(-1, size))
    return points, integral.integrand.log_density(points) + log_cells - integral.log_total


def _probed(conditional: Conditional, given: _Given, centre: Array, scale: Array) -> Array:
    """Whether |x| and x^2 times the density matter far beyond all mass, and as far as can be seen.

    The shape is (2, powers, elements).
    """
    found = np.zeros((2, 2, len(centre)), bool)
    if conditional.lines and not conditional.is_normal:
        return found
    points, shares = _rays(conditional, PROBES)
    far = (shares < -120) & (shares > (-3000 if conditional.eliminators else -1e6))
    if not far.any():
        return found
    means, variances = given(points[far])[:2]
    sizes = np.full((len(centre), len(points)), np.nan)
    sizes[:, far] = np.hypot(means - centre[:, None], np.sqrt(variances))
    seen = np.isfinite(sizes).reshape(len(centre), -1, len(PROBES))
    last = seen & (seen[..., ::-1].cumsum(axis=-1)[..., ::-1] == 1)
    at_limit = last.reshape(sizes.shape) | np.isinf(sizes)
    logs = np.log(sizes.clip(max=1e308)) - np.log(scale[:, None])
    matters = shares + np.array([1, 2])[:, None, None] * logs > -3
    return np.array([matters.any(axis=-1), (matters & at_limit).any(axis=-1)])


def _tail_indices(conditional: Conditional, given: _Given, centre: Array) -> tuple[Array, Array]:
    """For one global parameter: the index of the heavier tail, if that is a steady power law.

    Beside it, the sign of that tail, or 0 unless the other is seen to be light.
    """
    distances = np.outer(np.geomspace(8, 700, 100), [1, 1]) + np.array([0, 1e-3])
    points, shares = _rays(conditional, distances.ravel())
    far = (shares < -40) & (shares > -650)
    means, variances = np.full((2, len(centre), len(points)), np.nan)
    if far.any():
        means[:, far], variances[:, far] = given(points[far])[:2]
    offsets, spreads = means - centre[:, None], np.sqrt(variances)
    sizes = np.log(np.hypot(offsets, spreads)).reshape(len(centre), 2, -1, 2)
    densities = shares.reshape(2, -1, 2)[..., 0] - np.log(sizes[..., 1] - sizes[..., 0])
    slopes = -np.diff(densities) / np.diff(sizes[..., 0])
    known = np.isfinite(slopes)
    highest = slopes.max(axis=-1, where=known, initial=-np.inf)
    lowest = slopes.min(axis=-1, where=known, initial=np.inf)
    steady = (known.sum(axis=-1) > 3) & (highest - lowest < 1e-3)
    up, down = ((shares + np.log(way * offsets + spreads) > -20).any(axis=1) for way in (1, -1))
    return np.where(steady, highest, np.inf).min(axis=1), 1.0 * up - down


def _confirmed(
    conditional: Conditional, given: _Given, result: Array, spreads: Array, weights: Array
) -> Array:
    """Whether the rule, which was made for the density alone, serves each element too."""
    solution, sd = conditional.solution, result[1]
    integral, rule = solution.integral, _rule(conditional)
    assert integral is not None
    slack = 10 if conditional.eliminators else 1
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
    if solution.outer.size > 1 and not conditional.eliminators:
        # Far out, a ridge can slip between the nodes, and the rule then ends with no edge to show.
        far = np.where(spreads > HEAVY_SDS * sd[:, None], spreads**2, 0.0) @ weights
        good &= far <= EDGE_SHARE * sd**2
    found = Branches.of([conditional.node])
    if switches := solution.outer.visible([*found.jumps, *found.kinks]):
        signs = Program([concat(switches)])(solution.outer.widened(rule.points))[0]
        good &= not changes_sign(signs)
    if not conditional.lines or not is_plain(conditional.node, solution.density.discrete):
        other = integral.coarse if rule is integral.fine else integral.fine
        allowed = (3e-4 if isinstance(rule, Lattice) else 5e-5) * (
            3 if conditional.lines else slack
        )
        good &= _agree(result, np.array(given.averaged(*_live(other))), allowed)
    return good


def _rerun(
    conditional: Conditional,
    whole: _Given,
    rows: Array,
    centre: Array,
    scale: Array,
    power: int,
    afresh: bool,
) -> Array:
    """Moments from a quadrature of the density times 1 + |x|^power, which follows their tails.

    They are NaN where it is not confirmed. With `afresh`, the modes of that product are sought.
    """
    solution, result = conditional.solution, np.full((2, len(rows)), np.nan)
    if not len(rows):
        return result
    assert solution.integral is not None
    given, node = whole.only(rows), conditional.only(rows).node
    plain = solution.outer.integrand((node,))
    if plain.size > 2 and black_boxes(node, solution.density.discrete):
        return result

    def log_tilt(points: Array) -> Array:
        means, variances = given(points)[:2]
        # Off centre, or a step between two values either side of it would not show.
        squares = ((means - centre[:, None]) / scale[:, None] + 0.4) ** 2
        return power / 2 * np.log1p((squares + variances / scale[:, None] ** 2).sum(axis=0))

    def tilted(points: Array) -> Array:
        logs = plain.log_density(points)
        possible = np.flatnonzero(logs > -np.inf)
        logs[possible] += log_tilt(points[possible]) if len(possible) else 0
        return np.where(logs < np.inf, logs, -np.inf)

    def untilted(rule: Rule) -> Array:
        kept = rule.weights > 1e-300
        means, variances = given(rule.points[kept])[:2]
        logs = rule.log_weights[kept] - log_tilt(rule.points[kept])
        # Where a far tail outweighs it, the rule has left out the bulk of the mass.
        own, known = log_sum(logs), solution.rule.log_total
        roots = np.exp((logs - (own if abs(own - known) < 1e-3 else known)) / 2)
        offsets = (means - centre[:, None]) * roots
        shift = offsets @ roots
        variance = (offsets**2).sum(axis=1) + variances @ roots**2 - shift**2
        return np.array([centre + shift, np.sqrt(variance.clip(0))])

    tolerance = 1e-6 if plain.size <= 2 else 2e-5
    cost = 2 * plain.cost + 1e-8 * len(rows) + 1e-8 * conditional.footprint(given.step)
    integrand = replace(plain, log_density=tilted, cost=cost)
    search = None if afresh else solution.integral.search
    if afresh:
        rays = _rays(conditional, np.append(np.arange(8.0), PROBES[:12]))[0]
        starts = np.vstack([rays, solution.integral.search.starts[:256]])
        integrand = replace(
            integrand, starts=lambda _: starts, searched=len(starts), concave=False, components=()
        )
    with suppress(Unconfirmed):
        found = integrate(integrand, tolerance, Budget(SECONDS_FOR_A_RERUN), search)
        fine, coarse = untilted(found.fine), untilted(found.coarse)
        if power == 1:
            fine[1] = coarse[1] = scale + np.abs(fine[0] - centre)
        result = np.where(_agree(fine, coarse, 1e-3 if conditional.lines else 2e-4), fine, np.nan)
    if 1 < len(rows) <= MOST_SINGLE_RERUNS:
        for place in np.flatnonzero(np.isnan(result[0]))[:, None]:
            each = rows[place], centre[place], scale[place]
            result[:, place] = _rerun(conditional, whole, *each, power, afresh)
    return result
