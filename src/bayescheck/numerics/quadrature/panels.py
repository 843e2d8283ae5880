"""Adaptive Gauss-Lobatto panels, one coordinate inside another, for kinks, walls and funnels.

All the lines of one level are integrated together. Each is cut at the kinks that its switches
show, and its panels are halved until their highest Legendre coefficients are small.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import legendre

from bayescheck.core.arrays import Array
from bayescheck.numerics.logspace import log_sum, log_sums
from bayescheck.numerics.modes import Mode
from bayescheck.numerics.quadrature.breakpoints import crossings
from bayescheck.numerics.quadrature.charts import BEND
from bayescheck.numerics.quadrature.integrand import Budget, Integrand, Profile, Rule, Unconfirmed

NODES = {1: 16, 2: 14, 3: 11, 4: 9}
MANY_KINKS, NODES_BETWEEN_KINKS = 20, 7
EVEN_NODES = np.linspace(-6.6, 6.6, 25)
_HALF_EDGES = np.array([2.5, 5.5, 10.0, 17.0, 28.0, 45.0, 75.0, 120.0])
EDGES = np.concatenate([-_HALF_EDGES[::-1], [0.0], _HALF_EDGES])
AROUND_A_MODE = np.array([-200.0, -30.0, -8.0, -3.0, 0.0, 3.0, 8.0, 30.0, 200.0])
# How many sds away a line is still cut where it crosses a mode's ridge.
MODE_REACH = {1: 1.0, 2: 300.0, 3: 30.0, 4: 12.0}
NEAR = 11.0
FLAT = 0.01
MOST_ROUNDS = 120
LINES_AT_ONCE = 4096
NODE_SECONDS = 2e-7
# An error allowed on a line is shared out over about this much of t.
LOG_LENGTH = math.log(30.0)


@dataclass(frozen=True)
class Panels(Rule):
    profile: Profile


@dataclass(frozen=True)
class _Leaves:
    """The nodes under some lines: the line of each, its remaining t, and its log weight."""

    line: Array
    t: Array
    log_weights: Array

    def where(self, kept: Array) -> _Leaves:
        return _Leaves(self.line[kept], self.t[kept], self.log_weights[kept])

    @classmethod
    def joined(cls, parts: list[_Leaves]) -> _Leaves:
        return cls(*(np.concatenate(each) for each in zip(*map(_arrays, parts), strict=True)))


def _arrays(leaves: _Leaves) -> tuple[Array, ...]:
    return leaves.line, leaves.t, leaves.log_weights


@dataclass
class Nested:
    """x[order] = origin + shear @ z and z = BEND sinh(t / BEND), around the first mode.

    `stretch` moves the panels' edges, so that a second run is an independent check.
    """

    integrand: Integrand
    modes: list[Mode]
    order: Array
    tolerance: float
    stretch: float
    budget: Budget
    _outermost: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size, (first, *others) = self.integrand.size, self.modes
        self.modes = [first, *(each for each in others if not self._shares_top(first, each))]
        self.factors = [mode.factor(self.order) for mode in self.modes]
        self.origin, self.shear = self.modes[0].point[self.order], self.factors[0]
        switches = self.integrand.switches
        uses = np.zeros((0, self.size), bool) if switches is None else switches.uses[:, self.order]
        # A switch cuts the lines of the last coordinate that it uses.
        self._cuts = [
            np.flatnonzero(uses[:, level] & ~uses[:, level + 1 :].any(axis=1))
            for level in range(self.size)
        ]
        self._rules = [
            _Lobatto.of(NODES[self.size] if len(cuts) < MANY_KINKS else NODES_BETWEEN_KINKS)
            for cuts in self._cuts
        ]
        self._ends_smoothly = len(uses) > 0 and not len(self._cuts[-1]) and len(self.modes) == 1

    def _shares_top(self, first: Mode, other: Mode) -> bool:
        """Whether two modes lie on one flat top, where cuts around both would only add nodes."""
        if abs(first.log_density - other.log_density) > FLAT:
            return False
        between = self.integrand.log_density(np.linspace(first.point, other.point, 33))
        return bool(np.ptp(between) < FLAT and first.distances(other.point[None])[0] < 3)

    def run(self, log_guess: float) -> Panels:
        """`log_guess` is about the log of the integral, and says what is negligible."""
        log_volume = float(np.log(np.diag(self.shear)).sum())
        floor = np.array([log_guess - log_volume + math.log(self.tolerance / self.size)])
        with np.errstate(all="ignore"):
            total, leaves = self._lines(np.zeros((1, 0)), floor)
        if not np.isfinite(total[0]):
            raise Unconfirmed("the mass is too thin for the quadrature to find")
        if (np.abs(leaves.t[leaves.log_weights > floor[0] - 6]) > _HALF_EDGES[-1] * 0.9).any():
            raise Unconfirmed("the tails are too heavy")
        points = self._points(leaves.t)
        return Panels(
            points, leaves.log_weights + log_volume, total[0] + log_volume, self._profile()
        )

    def _ordered(self, t: Array) -> Array:
        known = t.shape[1]
        return self.origin + BEND * np.sinh(t / BEND) @ self.shear[:, :known].T

    def _points(self, t: Array) -> Array:
        return self._ordered(t)[:, np.argsort(self.order)]

    def _values(self, t: Array, floors: Array) -> tuple[Array, _Leaves]:
        """The log integrand at `t`, with the later coordinates integrated out."""
        log_slopes = np.log(np.cosh(t[:, -1] / BEND))
        if t.shape[1] == self.size:
            self.budget.spend(3e-4 + len(t) * (self.integrand.cost + NODE_SECONDS))
            values = self.integrand.log_density(self._points(t)) + log_slopes
            return values, _Leaves(np.arange(len(t)), t[:, :0], values)
        totals, parts = [], []
        evenly = self._ends_smoothly and t.shape[1] == self.size - 1
        lines = self._even_lines if evenly else self._lines
        for start in range(0, len(t), LINES_AT_ONCE):
            rows = slice(start, start + LINES_AT_ONCE)
            total, leaves = lines(t[rows], floors[rows] - LOG_LENGTH - log_slopes[rows])
            totals.append(total + log_slopes[rows])
            line = leaves.line + start
            parts.append(_Leaves(line, leaves.t, leaves.log_weights + log_slopes[line]))
        return np.concatenate(totals), _Leaves.joined(parts)

    def _edges(self, prefixes: Array) -> tuple[Array, Array]:
        """The line and the t of every edge, sorted by both."""
        count, level = prefixes.shape
        fixed = EDGES * self.stretch
        lines, edges = [np.arange(count).repeat(len(fixed))], [np.tile(fixed, count)]
        bases = self._ordered(prefixes)
        for mode, factor in zip(self.modes[1:], self.factors[1:], strict=True):
            offsets = bases[:, :level] - mode.point[self.order[:level]]
            z = offsets @ np.linalg.inv(factor[:level, :level]).T
            near = np.flatnonzero(np.linalg.norm(z, axis=1) < MODE_REACH[self.size])
            centres = mode.point[self.order[level]] + z[near] @ factor[level, :level]
            width = factor[level, level] * self.stretch
            steps = AROUND_A_MODE[
                np.abs(AROUND_A_MODE) * width < 8 * max(width, self.shear[level, level])
            ]
            gaps = (centres - bases[near, level])[:, None] + width * steps
            lines.append(near.repeat(len(steps)))
            edges.append(BEND * np.arcsinh(gaps.ravel() / self.shear[level, level] / BEND))
        line, edge = _in_order(np.concatenate(lines), np.concatenate(edges))
        switches, rows = self.integrand.switches, self._cuts[level]
        if switches is None or not len(rows):
            return line, edge

        def values(line: Array, t: Array) -> Array:
            self.budget.spend(2e-4 + len(t) * (4e-9 * len(switches.uses) + NODE_SECONDS))
            return switches.values(self._points(np.column_stack([prefixes[line], t])))[rows]

        return _in_order(*crossings(values, line, edge, len(rows)))

    def _lines(self, prefixes: Array, floors: Array) -> tuple[Array, _Leaves]:
        """The log integral along the line of each prefix, to `tolerance` or to its floor."""
        count, rule = len(prefixes), self._rules[prefixes.shape[1]]
        edge_line, edge = self._edges(prefixes)
        inside = edge_line[1:] == edge_line[:-1]
        home, starts, ends = edge_line[1:][inside], edge[:-1][inside], edge[1:][inside]
        before = self.budget.seconds
        awake = self._worth_waking(prefixes, floors, home, starts, ends)
        if not prefixes.shape[1] and before < math.inf:
            # The midpoints show what a line costs at least, so a hopeless run can end here.
            # A first run splits most panels, but four dimensions aim too low to need that.
            splits = 3 if self.stretch == 1 and self.size < 4 else 1
            lines = awake.sum() * len(rule.nodes) * splits
            self.budget.require(lines * (before - self.budget.seconds) / len(home))
        # Each panel of `todo` is (first-cut panel that it lies in, start, end).
        todo = np.flatnonzero(awake), starts[awake], ends[awake]
        done = np.full(count, -np.inf)
        parts = [
            _Leaves(np.zeros(0, int), np.zeros((0, self.size - prefixes.shape[1])), np.zeros(0))
        ]
        for _ in range(MOST_ROUNDS):
            parent, start, end = todo
            if not len(parent):
                return done, _Leaves.joined(parts)
            line, half = home[parent], (end - start) / 2
            t = (start + half)[:, None] + half[:, None] * rule.nodes
            owners = line.repeat(t.shape[1])
            values, leaves = self._values(
                np.column_stack([prefixes[owners], t.ravel()]), floors[owners]
            )
            values = values.reshape(t.shape)
            log_rule = np.log(half[:, None] * rule.weights)
            masses = log_sum(values + log_rule, axis=1)
            totals = np.logaddexp(done, log_sums(masses, line, count))[line]
            allowed = np.maximum(
                totals + math.log(self.tolerance / self.size / 4),
                np.minimum(floors[line] - math.log(4), totals - 3),
            )
            good = self._errors(rule, values, masses) <= allowed
            good |= _highest_hidden(values) + np.log(2 * half) < floors[line] - 25
            good |= half < 1e-14 * (1 + np.abs(start))
            done = np.logaddexp(done, log_sums(masses[good], line[good], count))
            node, panel = leaves.line, leaves.line // t.shape[1]
            log_weights = leaves.log_weights + log_rule.ravel()[node]
            kept = good[panel] & (log_weights > floors[line[panel]] - 14)
            ts = np.column_stack([t.ravel()[node[kept]], leaves.t[kept]])
            parts.append(_Leaves(line[panel[kept]], ts, log_weights[kept]))
            if not prefixes.shape[1]:
                self._outermost.append((start[good], end[good], values[good]))
            # Mass at the edge of a first-cut panel wakes the neighbour there.
            woken = []
            for side, node_at, at_edge in (
                (-1, 0, start == starts[parent]),
                (1, -1, end == ends[parent]),
            ):
                rising = (values[:, node_at] >= values.max(axis=1)) & (masses >= totals - 1)
                reaches = (values[:, node_at] + 3 > allowed) | (rising & (masses > -np.inf))
                beside = (parent[at_edge & reaches] + side).clip(0, len(home) - 1)
                woken.append(beside[(home[beside] == line[at_edge & reaches]) & ~awake[beside]])
            new = np.unique(np.concatenate(woken))
            awake[new] = True
            middle = (start + half)[~good]
            todo = (
                np.concatenate([parent[~good], parent[~good], new]),
                np.concatenate([start[~good], middle, starts[new]]),
                np.concatenate([middle, end[~good], ends[new]]),
            )
        raise Unconfirmed("the quadrature did not settle on one of its lines")

    def _even_lines(self, prefixes: Array, floors: Array) -> tuple[Array, _Leaves]:
        """As `_lines`, by the trapezoidal rule, which needs a third of the nodes on a smooth peak.

        Its error is the Fourier transform at 2 pi / step, which is at most about the square of that
        at half the frequency. A line that fails this, or has mass at an end, goes to the panels.
        """
        t, step = EVEN_NODES * self.stretch, (EVEN_NODES[1] - EVEN_NODES[0]) * self.stretch
        line = np.arange(len(prefixes)).repeat(len(t))
        places = np.column_stack([prefixes[line], np.tile(t, len(prefixes))])
        logs = self._values(places, floors[line])[0].reshape(-1, len(t)) + math.log(step)
        totals = log_sum(logs, axis=1)
        shares = np.exp(logs - totals[:, None])
        errors = np.abs(shares @ np.exp(0.9j * np.pi * t / step)) ** 2 + 3 * shares[:, [0, -1]].sum(
            1
        )
        allowed = np.maximum(self.tolerance / self.size, np.exp(np.minimum(floors - totals, -3)))
        good = errors <= allowed / 4
        parts = [
            _Leaves(line, places[:, -1:], logs.ravel()).where(
                (good[:, None] & (logs > floors[:, None] - 14)).ravel()
            )
        ]
        if len(others := np.flatnonzero(~good)):
            totals[others], leaves = self._lines(prefixes[others], floors[others])
            parts.append(replace(leaves, line=others[leaves.line]))
        return totals, _Leaves.joined(parts)

    def _worth_waking(
        self, prefixes: Array, floors: Array, home: Array, starts: Array, ends: Array
    ) -> Array:
        """The panels whose midpoint shows mass, or is a peak among the midpoints."""
        if self.size == 1:
            return np.ones(len(home), bool)
        middles = np.column_stack([prefixes[home], (starts + ends) / 2])
        values = np.full(len(home), -np.inf)
        # The outer tails are looked at only on lines that show no peak nearer in.
        tail = (np.abs(middles[:, -1]) > NEAR) & (ends - starts > 4)
        values[~tail] = self._values(middles[~tail], floors[home[~tail]] + 10)[0]
        best = np.full(len(prefixes), -np.inf)
        np.maximum.at(best, home, values)
        at_rim = (values >= best[home]) & (np.abs(middles[:, -1]) > 5)
        tail &= np.isin(home, home[at_rim]) | (self.size == 2)
        if tail.any():
            values[tail] = self._values(middles[tail], floors[home[tail]] + 10)[0]
        same = home[1:] == home[:-1]
        before = np.append(-np.inf, np.where(same, values[:-1], -np.inf))
        after = np.append(np.where(same, values[1:], -np.inf), -np.inf)
        peaks = (values > before) & (values >= after)
        # A small support can lie between all the midpoints; most likely it is near the middle.
        blank = (best[home] == -np.inf) & (np.abs(middles[:, -1]) < 2.5)
        blank &= prefixes.shape[1] < self.size - 1
        return peaks | blank | (values + np.log(ends - starts) > floors[home] - 3)

    def _errors(self, rule: _Lobatto, values: Array, masses: Array) -> Array:
        scaled = np.nan_to_num(np.exp(values - values.max(axis=1, keepdims=True)))
        series = scaled @ rule.to_series[[0, -2, -1]].T
        tail = np.nan_to_num(np.abs(series[:, 1:]).sum(axis=1) / series[:, 0])
        # The rule is exact to twice the degree of the series; QUADPACK too takes the power 1.5.
        # Four dimensions cannot afford that caution, and lean on the second run instead.
        return masses + np.log(np.minimum(tail, (5 * tail) ** 1.5 if self.size < 4 else tail**2))

    def _profile(self) -> Profile:
        starts, ends, values = (np.concatenate(each) for each in zip(*self._outermost, strict=True))
        order = np.argsort(starts)
        order = order[np.isfinite(values[order]).any(axis=1)]
        starts, ends, values = starts[order], ends[order], values[order]
        peaks = values.max(axis=1)
        series = np.exp(values - peaks[:, None]) @ self._rules[0].to_series.T

        def log_density(t: Array) -> Array:
            panel = (np.searchsorted(starts, t, side="right") - 1).clip(0)
            within = (2 * t - starts[panel] - ends[panel]) / (ends - starts)[panel]
            scaled = legendre.legval(within, series[panel].T, tensor=False)
            with np.errstate(divide="ignore"):
                return peaks[panel] + np.log(np.where(within <= 1, scaled.clip(0), 0.0))

        origin, scale = self.origin[0], self.shear[0, 0]
        return Profile(
            np.union1d(starts, ends),
            log_density,
            lambda t: origin + scale * BEND * np.sinh(t / BEND),
            self.tolerance ** (2 / 3),
        )


@dataclass(frozen=True)
class _Lobatto:
    """A rule with nodes at the ends, so that no kink can hide beyond its last node.

    They stand a hair inside, on the right side of a jump that the panel ends at.
    """

    nodes: Array
    weights: Array
    to_series: Array

    @classmethod
    def of(cls, count: int) -> _Lobatto:
        top = legendre.Legendre.basis(count - 1)
        nodes = np.concatenate([[-1.0], np.sort(top.deriv().roots().real), [1.0]])
        weights = 2 / (count * (count - 1) * top(nodes) ** 2)
        nodes = nodes.clip(-1 + 1e-10, 1 - 1e-10)
        return cls(nodes, weights, np.linalg.inv(legendre.legvander(nodes, count - 1)))


def _in_order(line: Array, edge: Array) -> tuple[Array, Array]:
    order = np.lexsort((edge, line))
    line, edge = line[order], edge[order]
    new = np.append(True, (line[1:] != line[:-1]) | (np.diff(edge) > 1e-13 * np.abs(edge[1:])))
    return line[new], edge[new]


def _highest_hidden(values: Array) -> Array:
    """How high a peak between a panel's nodes could be, were the log integrand a parabola."""
    top = values.argmax(axis=1)
    rows, last = np.arange(len(values)), values.shape[1] - 1
    peak = values[rows, top]
    beside = np.minimum(values[rows, (top - 1).clip(0)], values[rows, (top + 1).clip(max=last)])
    return np.where(np.isfinite(beside), peak + 0.7 * (peak - beside), peak)
