"""A path of densities from a base to the target, and particles that move along it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.estimators.proposals import Cloud, Proposal, fit_proposal, fit_transport
from bayescheck.estimators.target import SCORES_FROM_SIZE, Target
from bayescheck.numerics.proposals.transport import Transport

ACCEPTANCE = 0.3
LOWEST_JUMP_ACCEPTANCE = 0.05
MOVES_PER_TRAVEL = 16
STRAY_LOG_WEIGHT = 3.0
FEWEST_STRAYS = 3
MOST_STRAY_STEPS = 40


@dataclass(frozen=True)
class Path:
    """base x ratio^beta, for beta from 0 to 1; usually the prior and the likelihood.

    `log_mass` is the log integral of the base, and `draw` gives independent draws of it.
    """

    evaluate: Callable[[Array], tuple[Array, Array]]
    draw: Callable[[int, np.random.Generator], Array]
    discrete: Array
    cost: float
    log_mass: float = 0.0
    log_mass_error: float = 0.0
    gradient: Callable[[Array, float], Array] | None = None

    @classmethod
    def from_proposal(cls, proposal: Proposal, target: Target) -> Self:
        def evaluate(points: Array) -> tuple[Array, Array]:
            log_base = proposal.log_density(points)
            return log_base, log_ratio(target.log_density, points, log_base)

        def draw(count: int, rng: np.random.Generator) -> Array:
            return proposal.draw(rng.random((count, target.size + 1)))[0]

        return cls(evaluate, draw, np.zeros(target.size, bool), target.seconds_per_draw)

    @classmethod
    def from_starts(cls, target: Target) -> Self:
        """From a Normal that is about as wide as the prior."""
        starts = target.starts(1024, np.random.default_rng(0))
        low, middle, high = np.quantile(starts, [0.1, 0.5, 0.9], axis=0)
        wide = Transport.gaussian(middle, np.diag((high - low) / 2 + 1e-12))
        return cls.from_proposal(wide, target)


def log_ratio(log_density: LogDensity, points: Array, log_base: Array) -> Array:
    return np.where(np.isfinite(log_base), log_density(points) - log_base, -np.inf)


@dataclass
class Particles:
    """The first `pilot` of them tune every move, so the rest stay independent of the tuning."""

    path: Path
    points: Array
    log_base: Array
    log_ratio: Array
    pilot: int
    rng: np.random.Generator
    beta: float = 0.0
    angle: float = np.pi / 2

    @property
    def log_density(self) -> Array:
        return self.log_base + self.beta * self.log_ratio

    def select(self, rows: Array) -> None:
        self.points = self.points[rows]
        self.log_base, self.log_ratio = self.log_base[rows], self.log_ratio[rows]

    def fit(self, log_weights: Array) -> tuple[Transport, Proposal] | None:
        """Proposals for the continuous coordinates, from the weighted pilot."""
        if self.path.discrete.all():
            return None
        points, scores = self.points[: self.pilot], None
        if self.path.gradient is not None and points.shape[1] >= SCORES_FROM_SIZE:
            scores = self.path.gradient(points, self.beta)
        log_weights = log_weights[: self.pilot]
        continuous = points[:, ~self.path.discrete]
        cloud = Cloud(continuous, self.log_density[: self.pilot], log_weights, scores, 0.7)
        cloud = cloud.reweighted(log_weights)
        transport = fit_transport(cloud)
        return transport, fit_proposal(cloud, transport)

    def mutate(self, fitted: tuple[Transport, Proposal] | None, travel: float) -> float:
        """Move until the memory of the start is about exp(-`travel`); return what is left."""
        start, moves = self.log_ratio.copy(), int(MOVES_PER_TRAVEL * travel)
        if not self.path.discrete.any():
            assert fitted is not None
            return float(np.exp(-self._move_continuous(*fitted, travel, moves)))
        autocorrelation = 1.0
        for sweep in range(moves):
            self._sweep_discrete()
            if fitted is not None:
                self._move_continuous(*fitted, 0.5, 4)
            autocorrelation = _correlation(start, self.log_ratio)
            if sweep >= travel and autocorrelation < max(np.exp(-travel), 0.05):
                break
        return autocorrelation

    def _move_continuous(
        self, transport: Transport, proposal: Proposal, travel: float, moves: int
    ) -> float:
        covered = 0.0 if proposal is transport else self._jump(proposal, travel, moves)
        if covered < travel:
            covered += self._rotate(transport, travel - covered, moves)
        if not self.path.discrete.any():
            self._walk_strays(transport, proposal)
        return covered

    def _walk_strays(self, transport: Transport, proposal: Proposal) -> None:
        """A random walk for particles that the proposal does not reach, as in a minor mode.

        Unmoved, they would die out. The walk stays among such points, so it keeps the target.
        """
        log_weights = self.log_density - proposal.log_density(self.points)
        quartile, median = np.quantile(log_weights[: self.pilot], [0.75, 0.5])
        limit = median + STRAY_LOG_WEIGHT + 4 * (quartile - median)
        rows = np.flatnonzero(log_weights > limit)
        if len(rows) < FEWEST_STRAYS:
            return
        strays = replace(self)
        strays.select(rows)
        size = self.points.shape[1]
        # The map's own shape near its centre, which is the best guess at any other mode's.
        axes = transport.from_base(np.eye(size))[0] - transport.from_base(-np.eye(size))[0]
        step = 0.6 / np.sqrt(size)
        for _ in range(min(4 * size, MOST_STRAY_STEPS)):
            points = strays.points + step * self.rng.standard_normal((len(rows), size)) @ axes
            accepted = strays._propose(points, 0.0, limit + proposal.log_density(points))
            step *= np.exp(accepted.mean() - ACCEPTANCE)
        self.points[rows] = strays.points
        self.log_base[rows], self.log_ratio[rows] = strays.log_base, strays.log_ratio

    def _rotate(self, transport: Transport, travel: float, moves: int) -> float:
        """Preconditioned Crank-Nicolson steps in the map's Normal space (Cotter et al. 2013).

        Acceptance depends on how well the map fits, not on the dimension as such.
        """
        base, log_volume = transport.to_base(self.points[:, ~self.path.discrete])
        lift = log_volume + np.sum(base**2, axis=0) / 2
        covered = 0.0
        for _ in range(moves):
            turned = self.rng.standard_normal(base.shape)
            turned *= np.sin(self.angle)
            turned += np.cos(self.angle) * base
            points, log_volume = transport.from_base(turned)
            turned_lift = log_volume + np.einsum("ij,ij->j", turned, turned) / 2
            accepted = self._propose(self._with_continuous(points), turned_lift - lift)
            np.copyto(base, turned, where=accepted)
            np.copyto(lift, turned_lift, where=accepted)
            rate = accepted[: self.pilot].mean()
            covered -= np.log1p(-min(rate * (1 - np.cos(self.angle)), 0.9))
            self.angle = min(self.angle * np.exp(2 * (rate - ACCEPTANCE)), np.pi / 2)
            if covered >= travel:
                break
        return covered

    def _jump(self, proposal: Proposal, travel: float, moves: int) -> float:
        """Independent proposals, which cross between modes."""
        current = self.points[:, ~self.path.discrete]
        log_current, covered = proposal.log_density(current), 0.0
        for _ in range(moves):
            uniforms = self.rng.random((len(current), current.shape[1] + 1))
            points, log_proposed = proposal.draw(uniforms)
            accepted = self._propose(self._with_continuous(points), log_current - log_proposed)
            np.copyto(log_current, log_proposed, where=accepted)
            rate = accepted[: self.pilot].mean()
            covered -= np.log1p(-min(rate, 0.9))
            if covered >= travel or rate < LOWEST_JUMP_ACCEPTANCE:
                break
        return covered

    def _sweep_discrete(self) -> None:
        """Each whole number in turn takes a symmetric step, or is mirrored in its range."""
        count = len(self.points)
        for column in self.rng.permutation(np.flatnonzero(self.path.discrete)):
            pilot, current = self.points[: self.pilot, column], self.points[:, column]
            reach = self.rng.geometric(1 / (1 + pilot.std()), count)
            stepped = current + self.rng.choice([-1, 1], count) * reach
            mirror = pilot.min() + pilot.max()
            points = self.points.copy()
            mirrored = self.rng.random(count) < (0.6 if np.ptp(pilot) == 1 else 0.1)
            points[:, column] = np.where(mirrored, mirror - current, stepped)
            self._propose(points, 0.0)

    def _with_continuous(self, continuous: Array) -> Array:
        if not self.path.discrete.any():
            return continuous
        points = self.points.copy()
        points[:, ~self.path.discrete] = continuous
        return points

    def _propose(
        self, points: Array, log_correction: Array | float, floor: Array | float = -np.inf
    ) -> Array:
        log_base, ratio = self.path.evaluate(points)
        log_density = log_base + self.beta * ratio
        gain = log_density - self.log_density + log_correction
        accepted = (gain > -self.rng.standard_exponential(len(points))) & (log_density > floor)
        np.copyto(self.points, points, where=accepted[:, None])
        np.copyto(self.log_base, log_base, where=accepted)
        np.copyto(self.log_ratio, ratio, where=accepted)
        return accepted


def _correlation(before: Array, after: Array) -> float:
    """Of ranks, since log likelihoods have long tails. Zero if either is constant."""
    if np.ptp(before) == 0 or np.ptp(after) == 0:
        return 0.0
    return float(stats.spearmanr(before, after).statistic)
