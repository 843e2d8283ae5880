"""Discrete parameters, summed out group by group."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.shrinking import Term
from bayescheck.marginalize.change_points import FEWEST_ROWS, TwoWayTerms
from bayescheck.marginalize.eliminator import (
    ELEMENTS_AT_ONCE,
    Collector,
    Eliminator,
    FactorGraph,
    Redraw,
)
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.numerics.logspace import log_sum

FIRST_WINDOW = 24
MOST_STATES = 2**22
SCANNED_STATES = 2**16


class Enumeration(Eliminator):
    """`lows` and `highs`, shaped as `members`, bound the support.

    An endless or vast support is cut to a window about `centres`, which grows until it holds all
    of the prior's mass and the rest is negligible.
    """

    is_discrete = True

    def __init__(
        self, factor_graph: FactorGraph, members: Array, lows: Array, highs: Array, centres: Array
    ) -> None:
        super().__init__(factor_graph, members)
        self._lows, self._highs, self._centres = lows, highs, centres
        self._window = FIRST_WINDOW

    def _range(self, window: int) -> tuple[Array, Array]:
        """The first value and the number of values, for each member."""
        small = self._highs - self._lows < MOST_STATES
        first = np.where(small, self._lows, np.maximum(self._lows, self._centres - window))
        last = np.where(small, self._highs, np.minimum(self._highs, self._centres + window))
        return first, (last - first + 1).clip(1)

    def _count(self, window: int) -> float:
        return float(np.exp(np.log(self._range(window)[1]).sum(axis=1).max().clip(max=600)).round())

    @property
    def states(self) -> float:
        return self._count(self._window)

    @property
    def windowed(self) -> bool:
        first, counts = self._range(self._window)
        return bool(((first > self._lows) | (first + counts - 1 < self._highs)).any())

    @property
    def cost(self) -> float:
        factor_graph, shared = (
            (self._two_way.rest, self._two_way.cost) if self._two_way else (self.factor_graph, 0)
        )
        per_state = (
            factor_graph.cost + 1e-8 * len(self.members) + 2e-9 * self.factor_graph.dependence.size
        )
        return shared + self.states * per_state

    @cached_property
    def _two_way(self) -> TwoWayTerms | None:
        if len(self.members) > 1 or self.windowed or not FEWEST_ROWS <= self.states <= 2**13:
            return None
        states = np.zeros((int(self.states), self.factor_graph.dependence.size))
        states[:, self.members] = self._values(np.arange(self.states)[:, None], self._window)[0]
        return TwoWayTerms(self.factor_graph, self.members.ravel(), states)

    @cached_property
    def _others(self) -> Collector:
        return Collector(self._two_way.rest) if self._two_way else self.by_group

    @property
    def footprint(self) -> int:
        return int(self.states) * self.factor_graph.dependence.size

    @property
    def description(self) -> str:
        if len(self.members) == 1:
            return f"{self.states:,.0f} discrete states by enumeration"
        return f"{self.members.size:,} discrete parameters summed one by one"

    def _values(self, states: Array, window: int) -> tuple[Array, Array]:
        """The values (..., groups, width) in `states` (..., groups), and which states exist."""
        first, counts = self._range(window)
        strides = np.cumprod(counts, axis=1) / counts
        return first + states[..., None] // strides % counts, states < counts.prod(axis=1)

    def placed(self, points: Array, states: Array, window: int = 0) -> Array:
        """(states, count, size), with every group in the same state."""
        placed = np.repeat(points[None], len(states), axis=0)
        placed[:, :, self.members] = self._values(states[:, None], window or self._window)[0][
            :, None
        ]
        return placed

    def in_states(self, points: Array, states: Array, window: int = 0) -> tuple[Array, Array]:
        """The points (states, count, size) and log densities (states, groups, count)."""
        exists = self._values(states[:, None], window or self._window)[1]
        placed = self.placed(points, states, window)
        logs = self._others(placed.reshape(-1, points.shape[1]))
        logs = logs.reshape(len(self.members), len(states), len(points)).swapaxes(0, 1)
        if self._two_way:
            logs = logs + self._two_way(points)[states.astype(int), None]
        return placed, np.where(exists[..., None], logs, -np.inf)

    def _logs(self, points: Array, window: int) -> Array:
        states = np.arange(self._count(window))
        blocks = np.array_split(
            states, math.ceil(len(states) * points.size / ELEMENTS_AT_ONCE / 2) or 1
        )
        return np.concatenate(
            [self.in_states(points, each, window)[1] for each in blocks if len(each)]
        )

    def log_integrals(self, points: Array) -> Array:
        return log_sum(self._logs(points, self._window), axis=0)

    def expanded(self, points: Array) -> tuple[Array, Array]:
        """Every state of every point, with each group's conditional probabilities."""
        placed, logs = self.in_states(points, np.arange(self.states))
        return placed, np.nan_to_num(np.exp(logs - log_sum(logs, axis=0)))

    def drawn_with_density(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        logs = self._logs(points, self._window)
        logs -= log_sum(logs, axis=0)
        below = np.exp(logs).cumsum(axis=0)
        states = (below < rng.random(logs.shape[1:]) * below[-1]).sum(axis=0)
        points = points.copy()
        points[:, self.members] = self._values(states.T, self._window)[0]
        return points, np.take_along_axis(logs, states[None], 0)[0].sum(axis=0)

    def errors(self, points: Array, redraw: Redraw) -> Array:
        if not self.windowed:
            return np.zeros(len(points))
        wider = 4 * self._window if self.members.shape[1] == 1 else 2 * self._window
        if self._count(wider) > 4 * MOST_STATES:
            return np.full(len(points), np.inf)
        gained, more = self._gain(points, wider)
        return 2 * gained + self._far_share(points, wider, more)

    def _gain(self, points: Array, window: int) -> tuple[Array, Array]:
        """What a wider `window` adds to the log integral, and each group's log integral over it."""
        more = self.chunked(lambda part: [log_sum(self._logs(part, window), axis=0)], points)[0]
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(more - self(points), nan=np.inf, posinf=np.inf).sum(axis=0), more

    def prior_left_out(self, density: Density, points: Array) -> Array:
        """The prior's mass beyond the window, given the other variables at each of `points`."""
        first, counts = self._range(self._window)
        ends = np.full((2, density.size), np.nan)
        ends[:, self.members] = first, first + counts - 1
        cut = ((first > self._lows) | (ends[1, self.members] < self._highs)).ravel()
        left_out = np.zeros(len(points))
        for name in density.names_in(self.members.ravel()[cut]):
            logp = nodes.flat(density.factor(name)[0])
            if density.graphs.free[name].mass is not Mass.ONE or not logp.size:
                # With no known mass to reach, look at as many further states as can be listed.
                listed = SCANNED_STATES / len(self.members) ** 0.5
                window = max(int(listed ** (1 / self.members.shape[1])), self._window)
                left_out += self._gain(points[:1], window)[0]
                continue
            members = density[name].indices.reshape(logp.size, -1)
            rows = np.flatnonzero(~np.isnan(ends[0, members]).any(axis=1))
            factor_graph = FactorGraph(
                self.factor_graph.dependence, (Term(nodes.gather(logp, rows), np.ones(len(rows))),)
            )
            lows, highs = ends[:, members[rows]]
            prior = Enumeration(factor_graph, members[rows], lows, highs, lows)
            prior.by_group = Collector(factor_graph, sparse.eye_array(len(rows), format="csr"))
            left_out += np.abs(prior(points)).sum(axis=0)
        return left_out

    def _far_share(self, points: Array, window: int, log_integrals: Array) -> Array:
        """The mass beyond `window`, from values spaced in geometric progression."""
        distances = np.round(window * 1.25 ** np.arange(1, 80))
        share = np.zeros(len(points))
        for sign, place in np.ndindex(2, self.members.shape[1]):
            best = (
                self.filled(points, np.random.default_rng(0))
                if place or self.members.shape[1] > 1
                else points
            )
            values = self._centres[:, place] + (1 - 2 * sign) * distances[:, None]
            allowed = (values >= self._lows[:, place]) & (values <= self._highs[:, place])
            if allowed.any():
                placed = np.repeat(best[None], len(distances), axis=0)
                placed[:, :, self.members[:, place]] = values[:, None]
                logs = self.by_group(placed.reshape(-1, points.shape[1]))
                logs = (
                    logs.reshape(len(self.members), len(distances), -1)
                    + np.log(distances / 4)[:, None]
                )
                with np.errstate(invalid="ignore", over="ignore"):
                    beyond = log_sum(np.where(allowed.T[..., None], logs, -np.inf), axis=1)
                    share += np.nan_to_num(np.exp(beyond - log_integrals)).sum(axis=0)
        return share

    def refine(self) -> bool:
        if not self.windowed or self._count(2 * self._window) > MOST_STATES:
            return False
        self._window *= 2
        return True
