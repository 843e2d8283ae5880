"""What every estimator is given, and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.numerics.logspace import log_sum
from bayescheck.numerics.proposals.transport_layers import Centring

LARGEST_ERROR = 0.25
"""Beyond this the error of a log is too skewed for a standard error to describe."""
SCORES_FROM_SIZE = 7


@dataclass(frozen=True)
class Leaves:
    """Group effects, centred or not: parameters on which no other's prior depends.

    `fill` draws their `columns` in place, given the rest, and `log_prior` is that draw's density.
    """

    columns: Array
    fill: Callable[[Array, np.random.Generator], None]
    log_prior: LogDensity


@dataclass(frozen=True)
class Target:
    """A log density on the whole space, to be integrated. `cost` is seconds a point, roughly.

    It is not `smooth` if some coordinates are rounded to whole numbers. `scales` are the few
    columns, if there are such, given which a large density is log-concave.
    """

    log_density: LogDensity
    size: int
    cost: float
    starts: Callable[[int, np.random.Generator], Array]
    gradient: Callable[[Array], Array] | None = None
    smooth: bool = True
    leaves: Leaves | None = None
    centring: Centring | None = None
    scales: Array | None = None

    @property
    def seconds_per_draw(self) -> float:
        """With the cost of proposing. Work is counted, not timed, so a seed fixes the result."""
        return self.cost + 1e-7 + 4e-8 * self.size + 5e-11 * self.size**2

    def affordable(self, seconds: float, least: int, most: int) -> int:
        """The power of two between `least` and `most` whose draws take nearest to `seconds`."""
        count = round(np.log2(seconds / self.seconds_per_draw))
        return 2 ** int(max(min(count, np.log2(most)), np.ceil(np.log2(least))))

    def scores(self, points: Array) -> Array | None:
        """Gradients, where there are so many coordinates that a fit needs them."""
        if self.gradient is None or self.size < SCORES_FROM_SIZE:
            return None
        return self.gradient(points)


def graded(
    log_z: float, error: float, method: str, route: str, findings: Iterable[Finding] = ()
) -> Evidence:
    """An estimate, reliable unless a finding is a problem or its error is too large to trust."""
    findings = list(findings)
    if not (error <= LARGEST_ERROR and np.isfinite(log_z)):
        findings.append(
            Finding(
                "problem",
                f"The error of {error:.2g} is above {LARGEST_ERROR}, so it is itself in doubt.",
                'Use more draws or a smaller `tol=`, or method="auto".',
            )
        )
    reliable = all(each.severity != "problem" for each in findings)
    return Evidence(float(log_z), float(error), method, reliable, tuple(findings), route)


def doubted(estimate: Evidence, problem: Finding) -> Evidence:
    return replace(estimate, reliable=False, findings=(problem, *estimate.findings))


def log_mean(log_values: Array, axis: int | None = None) -> Array:
    """The log of the mean of exp(`log_values`)."""
    return log_sum(log_values, axis=axis) - np.log(np.size(log_values, axis))


def pooled(log_estimates: Array) -> tuple[float, float]:
    """The log of the mean of independent estimates, and its error.

    The error is inflated by Student's t, so that two of them cover as two standard errors should.
    """
    count, log_z = len(log_estimates), float(log_mean(log_estimates))
    if count < 2 or not np.isfinite(log_z):
        return log_z, np.inf
    spread = np.std(np.expm1(log_estimates - log_z), ddof=1) / np.sqrt(count)
    return log_z, float(spread * special.stdtrit(count - 1, special.ndtr(2)) / 2)


def effective_count(log_weights: Array) -> float:
    """Kish's effective number of points."""
    if not np.isfinite(peak := log_weights.max()):
        return 0.0
    weights = np.exp(log_weights - peak)
    return float(weights.sum() ** 2 / np.sum(weights**2))
