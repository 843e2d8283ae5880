"""Independent draws from an integrated density, by rejection from a mixture fitted to its nodes."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy

from bayescheck.core.arrays import Array
from bayescheck.numerics.logspace import normalised, representatives
from bayescheck.numerics.proposals.mixture import Mixture
from bayescheck.numerics.quadrature.integrate import Integral
from bayescheck.numerics.quadrature.lattice import Lattice

NODES_FITTED = 3000
NODES_BOUNDED = 30_000
# The mass that the bound may leave under-sampled, and its margin for peaks between the nodes.
UNCOVERED = 1e-6
LOG_MARGIN = 0.1
CLOUD_SECONDS = 1.0


class Sampler:
    """It works in the chart's coordinates, where a t distribution outlasts any tail."""

    def __init__(self, integral: Integral | None) -> None:
        self._integral = integral
        self._clouds: dict[int, tuple[Array, Array]] = {}

    @cached_property
    def _proposal(self) -> tuple[Mixture, float]:
        """The mixture, and the log of a bound on the normalised density over it."""
        integral = self._integral
        assert integral is not None
        rule, chart, size = integral.fine, integral.chart, integral.integrand.size
        # Flattened weights pick nodes from the tails too, where a bound is usually set.
        rows = representatives(rule.weights**0.5, NODES_BOUNDED)[0]
        t, log_cells = chart.from_points(rule.points[rows])
        if isinstance(rule, Lattice):
            logs = rule.log_weights[rows] - size * math.log(rule.step) - rule.log_total
        else:
            logs = integral.integrand.log_density(rule.points[rows]) + log_cells - rule.log_total
        flattened = rule.weights**0.5
        shares = rule.weights[rows] / np.minimum(
            flattened[rows] / flattened.sum() * NODES_BOUNDED, 1
        )
        rng = np.random.default_rng(0)
        chosen = rng.choice(len(rows), NODES_FITTED, p=normalised(0.85 * np.log(shares + 1e-300)))
        blur = rule.step if isinstance(rule, Lattice) else 0.05
        cloud = t[chosen] + blur * rng.uniform(-0.5, 0.5, (NODES_FITTED, size))
        best: tuple[Mixture, float] | None = None
        for components in (1, 3, 8, 24, 64):
            mixture = Mixture.fit(cloud, components=components, freedom=7.0 + size)
            bound = _bound(logs - mixture.log_density(t), shares) + LOG_MARGIN
            best = best if best and best[1] < bound else (mixture, bound)
            if math.exp(min(best[1], 50)) < 1.8**size * 0.9 or (
                best[1] < 3.5 and integral.integrand.cost < 1e-6 * components
            ):
                break
        assert best is not None
        return best

    @cached_property
    def _sketch(self) -> _Sketch | None:
        integral = self._integral
        assert integral is not None
        costly = integral.integrand.cost > 2e-5 and integral.integrand.size <= 3
        return _Sketch(integral.fine) if costly and isinstance(integral.fine, Lattice) else None

    def _log_target(self, t: Array) -> Array:
        """The normalised log density of t."""
        integral = self._integral
        assert integral is not None
        with np.errstate(all="ignore"):
            points, log_cells = integral.chart.to_points(t)
            logs = integral.integrand.log_density(points) + log_cells - integral.log_total
        return np.where(logs < np.inf, logs, -np.inf)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        if self._integral is None:
            return np.zeros((count, 0))
        size, (mixture, bound) = self._integral.integrand.size, self._proposal
        kept = np.zeros((0, size))
        while len(kept) < count:
            tries = int(min((count - len(kept)) * math.exp(min(bound, 20)) * 1.05 + 20, 2**19))
            t = mixture.from_uniform(rng.random((tries, size + 2)))
            needed = mixture.log_density(t) + bound - rng.exponential(size=tries)
            logs, margins = self._sketch(t) if self._sketch else (np.zeros(tries), np.inf)
            # A costly density is evaluated only where its sketch leaves the outcome in doubt.
            doubtful = ~(np.abs(logs - needed) > margins)
            logs[doubtful] = self._log_target(t[doubtful]) if doubtful.any() else 0.0
            kept = np.concatenate([kept, t[logs > needed]])
        return self._integral.chart.to_points(kept[:count])[0]

    def cloud(self, most: int = 2**19) -> tuple[Array, Array]:
        """Weighted Sobol points, for what the nodes cannot integrate: steps and indicators."""
        if self._integral is None:
            return np.zeros((1, 0)), np.ones(1)
        integrand = self._integral.integrand
        power = int(np.clip(math.log2(CLOUD_SECONDS / (integrand.cost + 1.5e-6)), 13, 19))
        power = min(power, max(int(math.log2(most + 1)), 11))
        if power not in self._clouds:
            if integrand.size == 1:
                points, log_ratios = self.weighted(sobol(1, 0)(2**power))
            else:
                mixture = self._proposal[0]
                t = mixture.from_uniform(sobol(integrand.size + 2, 0)(2**power))
                log_ratios = self._log_target(t) - mixture.log_density(t)
                points = self._integral.chart.to_points(t)[0]
            kept = log_ratios > -60
            self._clouds[power] = points[kept], normalised(log_ratios[kept])
        return self._clouds[power]

    @cached_property
    def _mean_and_sd(self) -> tuple[Array, Array]:
        assert self._integral is not None
        rule = self._integral.fine
        rows, shares = representatives(rule.weights, NODES_FITTED)
        t = self._integral.chart.from_points(rule.points[rows])[0]
        return shares @ t, np.sqrt(shares @ (t - shares @ t) ** 2)

    def weighted(self, uniform: Array) -> tuple[Array, Array]:
        """Points and their log importance weights, from one uniform number for each coordinate.

        Each goes through the quantile function of a t distribution with two degrees of freedom.
        The map is smooth and the weights vanish at the cube's faces, as Sobol points need.
        """
        assert self._integral is not None
        (centre, scale), product = self._mean_and_sd, 2 * uniform * (1 - uniform)
        t = centre + 0.8 * scale * (2 * uniform - 1) / np.sqrt(product)
        log_proposal = (1.5 * np.log(product) - np.log(0.8 * scale)).sum(axis=1)
        with np.errstate(all="ignore"):
            return self._integral.chart.to_points(t)[0], self._log_target(t) - log_proposal


def sobol(size: int, seed: int) -> Callable[[int], Array]:
    """Gives the next points of a scrambled Sobol sequence, none on a face of the cube."""
    engine = scipy.stats.qmc.Sobol(size, rng=seed)
    return lambda count: engine.random(count) + 2.0**-31


class _Sketch:
    """A polynomial through the log density at a lattice's central nodes, with a margin of error."""

    DEGREE = 6
    DEPTH = 7.0

    def __init__(self, lattice: Lattice) -> None:
        size = lattice.t.shape[1]
        logs = lattice.log_weights - size * math.log(lattice.step) - lattice.log_total
        self._lowest = logs.max() - self.DEPTH
        central = logs > self._lowest - 3
        self._t, self._reach = lattice.t[central], lattice.step
        self._tree = scipy.spatial.KDTree(self._t)
        powers = np.array(list(np.ndindex(*[self.DEGREE + 1] * size)))
        self._powers = powers[powers.sum(axis=1) <= self.DEGREE]
        design = self._design(self._t)
        self._series = np.linalg.lstsq(design, logs[central])[0]
        enough = len(design) > 2 * len(self._powers)
        self._margin = 3 * np.abs(design @ self._series - logs[central]).max() if enough else np.inf

    def _design(self, t: Array) -> Array:
        scaled = (t - self._t.mean(axis=0)) / np.ptp(self._t, axis=0).clip(1)
        tables = [np.vander(each, self.DEGREE + 1, increasing=True) for each in scaled.T]
        pairs = zip(tables, self._powers.T, strict=True)
        return np.prod([table[:, each] for table, each in pairs], axis=0)

    def __call__(self, t: Array) -> tuple[Array, Array]:
        logs = self._design(t) @ self._series
        among_nodes = self._tree.query(t, distance_upper_bound=self._reach)[0] < np.inf
        return logs, np.where(among_nodes & (logs > self._lowest), self._margin + 1e-3, np.inf)


def _bound(log_ratios: Array, shares: Array) -> float:
    order = np.argsort(-log_ratios)
    first = np.searchsorted(np.cumsum(shares[order]), UNCOVERED * shares.sum())
    return float(log_ratios[order[first]])
