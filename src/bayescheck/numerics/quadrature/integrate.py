"""Integrals of a log density in up to six dimensions, confirmed by refinement or refused."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.numerics.modes import Mode
from bayescheck.numerics.quadrature.breakpoints import changes_sign
from bayescheck.numerics.quadrature.charts import Chart
from bayescheck.numerics.quadrature.integrand import (
    Budget,
    Integrand,
    Profile,
    Rule,
    Unbounded,
    Unconfirmed,
)
from bayescheck.numerics.quadrature.lattice import NODE_SECONDS, Lattice, spread
from bayescheck.numerics.quadrature.mode_search import ModeSearch, search_modes
from bayescheck.numerics.quadrature.panels import NODES, Nested, Panels

MOST_DIMENSIONS = 6
# By how much each lattice is finer than the last.
REFINEMENT = {1: 1.7, 2: 1.4, 3: 1.28, 4: 1.22, 5: 1.18, 6: 1.16}
# The lattice's share of the budget where panels can take over from it.
LATTICE_SECONDS = {1: 0.05, 2: 0.5, 3: 3.0}
PANEL_SECONDS = 7.0
MOST_LATTICES = 14
# Work this small is spent freely, on tails deeper than the tolerance asks for.
NEGLIGIBLE_SECONDS = 0.05
FOR_A_PROFILE, FOR_A_PROFILE_BY_PANELS = 60.0, 2.0


@dataclass(frozen=True)
class Integral:
    """`fine` is the rule that gave `log_total`, and `coarse` the one that confirmed it."""

    integrand: Integrand
    search: ModeSearch
    tolerance: float
    fine: Rule
    coarse: Rule
    error: float
    _profiles: dict[int, Profile] = field(default_factory=dict, init=False)

    @property
    def log_total(self) -> float:
        return self.fine.log_total

    @property
    def chart(self) -> Chart:
        if isinstance(self.fine, Lattice):
            return self.fine.chart
        return Chart.around(self.search.modes, np.arange(self.integrand.size))

    def profile(self, coordinate: int) -> Profile:
        """The marginal of one coordinate, from a rule that has that coordinate outermost."""
        if coordinate not in self._profiles:
            self._profiles[coordinate] = self._profile(coordinate)
        return self._profiles[coordinate]

    def _profile(self, coordinate: int) -> Profile:
        integrand, budget = self.integrand, Budget(FOR_A_PROFILE)
        if isinstance(self.fine, Panels):
            order = _panel_order(integrand)
            if order[0] == coordinate:
                return self.fine.profile
            order = np.append(coordinate, order[order != coordinate])
            if integrand.size > 2:
                # Past this, weighted Sobol points give the marginal sooner.
                budget = Budget(FOR_A_PROFILE_BY_PANELS)
            nested = Nested(integrand, self.search.modes, order, self.tolerance, 1.0, budget)
            return nested.run(self.log_total).profile
        assert isinstance(self.fine, Lattice) and isinstance(self.coarse, Lattice)
        if integrand.size == 1:
            return _own_profile(integrand, self.fine)
        order = np.append(coordinate, np.delete(np.arange(integrand.size), coordinate))
        chart = _fitted_chart(integrand, self.search.modes, order, self.tolerance)
        cheap = _seconds(integrand, self.fine) < NEGLIGIBLE_SECONDS
        # Interpolation needs a finer step than summation does, but only along the first axis.
        closer = 3.0 if cheap else 1.5
        first = replace(chart.axes[0], scales=chart.axes[0].scales / closer)
        chart = replace(chart, axes=(first, *chart.axes[1:]))
        rule = self.fine if cheap else self.coarse
        seeds = chart.from_points(rule.points[rule.weights > self.tolerance / len(rule.points)])[0]
        neglect = _neglect(self.tolerance) * (1e-3 if cheap else 1)
        lattice = spread(integrand, chart, rule.step, rule.shift, seeds, neglect, budget)
        profile = lattice.profile()
        return replace(profile, error=profile.error + abs(lattice.log_total - self.log_total))


def _own_profile(integrand: Integrand, lattice: Lattice) -> Profile:
    """In one dimension the marginal is the integrand, which can be followed far into its tails."""
    chart = lattice.chart

    def log_density(t: Array) -> Array:
        points, log_cells = chart.to_points(t[:, None])
        return integrand.log_density(points) + log_cells

    if _seconds(integrand, lattice) > NEGLIGIBLE_SECONDS / 10:
        return lattice.profile()
    t = lattice.t[np.isfinite(lattice.log_weights), 0]
    edges = np.arange(t.min() - 8, t.max() + 8, lattice.step)
    return Profile(edges, log_density, lambda at: chart.to_points(at[:, None])[0][:, 0], 1e-9)


def integrate(
    integrand: Integrand, tolerance: float, budget: Budget, search: ModeSearch | None = None
) -> Integral:
    """Raises `Unconfirmed` unless two rules agree on the log integral to within `tolerance`."""
    search = search or search_modes(integrand, tolerance, budget)
    rounding = integrand.rounding(search.modes[0].point) + _coordinate_rounding(search)
    tolerance = max(tolerance, 4 * rounding)
    if tolerance > 0.05:
        raise Unconfirmed("rounding leaves too few digits of the log density")
    has_panels = integrand.size in NODES
    allowance = LATTICE_SECONDS.get(integrand.size, math.inf)
    allowance = max(allowance, 40 * 12**integrand.size * integrand.cost)
    share = Budget(min(allowance, budget.seconds * (0.7 if has_panels else 1)), budget.advance)
    before, guess, lost = share.seconds, search.modes[0].log_mass, 0.0
    rough: Lattice | None = None
    try:
        for coarse, fine, error in _lattices(integrand, search, tolerance, share):
            guess, lost = fine.log_total, float(fine.weights[fine.at_cliff].sum())
            rough = fine
            if error <= tolerance - rounding:
                return Integral(integrand, search, tolerance, fine, coarse, error + rounding)
    except Unbounded:
        raise
    except Unconfirmed:
        if not has_panels:
            raise
    budget.spend(before - share.seconds)
    if not has_panels:
        raise Unconfirmed(f"the density is not smooth enough for {integrand.size} dimensions")
    search = search if rough is None else _recentred(search, rough)
    return _by_panels(integrand, search, tolerance, rounding + lost, guess, budget)


def _recentred(search: ModeSearch, lattice: Lattice) -> ModeSearch:
    """Points that stalled along one wall are no modes; the mass's own moments replace them."""
    weights, points = lattice.weights, lattice.points
    if (
        sum(mode.walled for mode in search.modes) < 2
        or 1 / (weights @ weights) < 5 * points.shape[1]
    ):
        return search
    centre = weights @ points
    root = np.linalg.qr((points - centre) * np.sqrt(weights)[:, None], mode="r").T
    whole = Mode(centre, search.modes[0].log_density, root)
    if not abs(whole.log_mass - lattice.log_total) < 1.5 * len(centre):
        return search
    apart = [m for m in search.modes if not m.walled or whole.distances(m.point[None])[0] > 6]
    return replace(search, modes=[whole, *apart])


def _coordinate_rounding(search: ModeSearch) -> float:
    """The error from a posterior so narrow that the spacing of floats shows in it."""
    mode = search.modes[0]
    return float(np.abs(np.linalg.inv(mode.root)).sum(axis=0) @ np.spacing(np.abs(mode.point)))


def _neglect(tolerance: float) -> float:
    return min(tolerance / 40, 1e-6)


def _seconds(integrand: Integrand, rule: Rule) -> float:
    return len(rule.points) * (integrand.cost + NODE_SECONDS * integrand.size)


def _shift(size: int, step: float) -> Array:
    """An offset with no relation to that of any other step, so that errors do not agree."""
    return np.random.default_rng(int(step * 1e9)).uniform(-0.5, 0.5, size)


def _finer(integrand: Integrand, coarse: Lattice, neglect: float, budget: Budget) -> Lattice:
    size = integrand.size
    budget.require(_seconds(integrand, coarse) * REFINEMENT[size] ** size)
    step = coarse.step / REFINEMENT[size]
    seeds = coarse.t[~coarse.fringe]
    if size == 1:
        seeds = np.concatenate([seeds - step / 2, seeds + step / 2])
    return spread(integrand, coarse.chart, step, _shift(size, step), seeds, neglect, budget)


def _first_step(size: int, tolerance: float) -> float:
    """That at which a Normal's error, 2 exp(-2 pi^2 / step^2) on each axis, is well inside."""
    step = math.pi * math.sqrt(2 / math.log(200 * size / min(tolerance, 1e-4)))
    return 0.6 * step if size == 1 else step


def _fitted_chart(integrand: Integrand, modes: list[Mode], order: Array, tolerance: float) -> Chart:
    size = integrand.size
    chart = Chart.around(modes, order).for_tails_of(integrand.log_density, modes)
    if size == 1 or modes[0].walled:
        return chart
    with np.errstate(all="ignore"):
        error = min(tolerance, 1e-4) / (2 * size)
        return chart.for_step(integrand.log_density, modes[0], _first_step(size, tolerance), error)


def _lattices(
    integrand: Integrand, search: ModeSearch, tolerance: float, budget: Budget
) -> Iterator[tuple[Lattice, Lattice, float]]:
    """Ever finer pairs of lattices, with the error that their disagreement implies."""
    size, modes = integrand.size, search.modes
    chart = _fitted_chart(integrand, modes, np.arange(size), tolerance)
    step = _first_step(size, tolerance)
    ball = math.pi ** (size / 2) / math.gamma(size / 2 + 1) * (6 / step) ** size
    expected = ball * (integrand.cost + NODE_SECONDS * size)
    # Modes that overlap share their nodes.
    budget.require(expected * max(math.exp(min(chart.log_crowding(modes), 50)) / 3, 1))
    neglect = _neglect(tolerance) * (1e-3 if expected < NEGLIGIBLE_SECONDS / 10 and size < 3 else 1)
    coarse = spread(
        integrand, chart, step, _shift(size, step), _seeds(search, chart, neglect), neglect, budget
    )
    earlier = math.inf
    for _ in range(MOST_LATTICES):
        kinked = _meets_a_switch(integrand, coarse, tolerance)
        _require_no_cliff(coarse, tolerance)
        if kinked and size <= 2:
            yield coarse, coarse, math.inf
            return
        fine = _finer(integrand, coarse, neglect, budget)
        gap = _disagreement(coarse, fine)
        # At a kink the error falls slowly and erratically, and one agreement may be luck.
        yield coarse, fine, 2 * (max(gap, earlier) if kinked else gap) + fine.truncation
        if kinked and size in NODES and gap > max(earlier / 4, 10 * tolerance):
            return
        if tolerance < gap < 0.3:
            # Give up now if even a Normal's rate of convergence would come too late.
            finer = math.sqrt(math.log(tolerance) / math.log(gap))
            budget.require(_seconds(integrand, fine) * finer**size)
        coarse, earlier = fine, gap


def _seeds(search: ModeSearch, chart: Chart, neglect: float) -> Array:
    around = [
        mode.point + np.concatenate([np.zeros((1, len(mode.point))), mode.root.T, -mode.root.T])
        for mode in search.modes
    ]
    cut = search.modes[0].log_mass + math.log(neglect)
    possible = np.flatnonzero(search.heights > search.modes[0].log_density - 200)[:4096]
    t, log_cells = chart.from_points(search.starts[possible])
    seen = t[search.heights[possible] + log_cells > cut]
    return np.concatenate([chart.from_points(np.concatenate(around))[0], seen])


def _disagreement(coarse: Lattice, fine: Lattice) -> float:
    """The gap in the log integral, or in the moments of t, which a lucky total cannot hide."""
    weights, t = fine.weights, fine.t
    centre = weights @ t
    scale = np.sqrt(weights @ (t - centre) ** 2) + fine.step
    moments = [
        np.append(rule.weights @ z, rule.weights @ z**2)
        for rule in (coarse, fine)
        for z in [(rule.t - centre) / scale]
    ]
    return max(abs(fine.log_total - coarse.log_total), np.abs(np.subtract(*moments)).max() / 30)


def _meets_a_switch(integrand: Integrand, lattice: Lattice, tolerance: float) -> bool:
    """Whether a kink or a wall runs through the part of the lattice that matters."""
    weights = lattice.weights
    if weights[lattice.at_wall].sum() > tolerance / 100:
        return True
    if integrand.switches is None:
        return False
    matters = weights > tolerance * 1e-4 / len(weights) ** 0.5
    points = lattice.points[matters]
    points = points[:: max(len(points) * len(integrand.switches.uses) // 2**23, 1)]
    return changes_sign(integrand.switches.values(points))


def _require_no_cliff(lattice: Lattice, tolerance: float) -> None:
    """Where the floats end and the density does not, what lies beyond cannot be known."""
    at_cliff = np.where(lattice.at_cliff, lattice.weights, 0.0)
    if at_cliff.sum() > tolerance:
        point, chart = lattice.points[at_cliff.argmax()], lattice.chart
        centre = chart.placed(np.zeros((1, len(point))))[0]
        raise Unbounded(point, point - centre, certain=at_cliff.max() > lattice.weights.max() / 10)


def _panel_order(integrand: Integrand) -> Array:
    """Coordinates that many switches use go outermost, so that their cuts are made fewest times."""
    switches = integrand.switches
    uses = np.zeros(integrand.size) if switches is None else switches.uses.sum(axis=0)
    return np.argsort(-uses, kind="stable")


def _by_panels(
    integrand: Integrand,
    search: ModeSearch,
    tolerance: float,
    rounding: float,
    guess: float,
    budget: Budget,
) -> Integral:
    seconds = PANEL_SECONDS * (1 + (integrand.size == 4)) + 1e4 * integrand.cost
    order = _panel_order(integrand)
    target = min(tolerance, 2e-5 if integrand.size < 4 else 1e-4) / 2
    # A first run that leaves no time for a second is stopped early.
    first = Budget(allowed := min(0.55 * budget.seconds, seconds), budget.advance)
    try:
        coarse = Nested(integrand, search.modes, order, target, 1.0, first).run(guess - 1)
    finally:
        budget.seconds -= allowed - first.seconds
    budget.seconds = min(budget.seconds, 2 * seconds)
    for stretch in (1.13, 0.93, 1.06):
        fine = Nested(integrand, search.modes, order, target, stretch, budget).run(coarse.log_total)
        gap = abs(fine.log_total - coarse.log_total)
        if 2 * gap + rounding <= tolerance:
            error = min(2 * gap + target + rounding, tolerance)
            return Integral(integrand, search, tolerance, fine, coarse, error)
        coarse, target = fine, max(target / 10, rounding)
    raise Unconfirmed("two quadratures with different panels did not agree")
