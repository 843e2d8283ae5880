"""Independent draws from an integrated density, by rejection from a mixture fitted to its nodes."""

import math
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from bayescheck.core.arrays import Array
from bayescheck.numerics.lattice import Lattice
from bayescheck.numerics.logspace import normalised, resampled
from bayescheck.numerics.mixture import Mixture
from bayescheck.numerics.quadrature import Integral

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
        rows = resampled(rule.weights**0.5, NODES_BOUNDED)[0]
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

    def _weighted(self, uniform: Array) -> tuple[Array, Array]:
        integral = self._integral
        assert integral is not None
        mixture = self._proposal[0]
        t = mixture.from_uniform(uniform)
        with np.errstate(all="ignore"):
            points, log_cells = integral.chart.to_points(t)
            logs = integral.integrand.log_density(points) + log_cells - integral.log_total
            return points, np.nan_to_num(logs - mixture.log_density(t), nan=-np.inf, posinf=-np.inf)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        if self._integral is None:
            return np.zeros((count, 0))
        size, bound = self._integral.integrand.size, self._proposal[1]
        kept = np.zeros((0, size))
        while len(kept) < count:
            tries = int(min((count - len(kept)) * math.exp(min(bound, 20)) * 1.05 + 20, 2**19))
            points, log_ratios = self._weighted(rng.random((tries, size + 2)))
            kept = np.concatenate([kept, points[-rng.exponential(size=tries) < log_ratios - bound]])
        return kept[:count]

    def cloud(self, most: int = 2**19) -> tuple[Array, Array]:
        """Weighted Sobol points, for what the nodes cannot integrate: steps and indicators."""
        if self._integral is None:
            return np.zeros((1, 0)), np.ones(1)
        integrand = self._integral.integrand
        power = int(np.clip(math.log2(CLOUD_SECONDS / (integrand.cost + 1.5e-6)), 13, 19))
        power = min(power, max(int(math.log2(most + 1)), 11))
        if power not in self._clouds:
            uniform = qmc.Sobol(integrand.size + 2, rng=0).random_base2(power) + 2.0**-31
            points, log_ratios = self._weighted(uniform)
            kept = log_ratios > -60
            self._clouds[power] = points[kept], normalised(log_ratios[kept])
        return self._clouds[power]


def _bound(log_ratios: Array, shares: Array) -> float:
    order = np.argsort(-log_ratios)
    first = np.searchsorted(np.cumsum(shares[order]), UNCOVERED * shares.sum())
    return float(log_ratios[order[first]])
