"""Importance weights on randomised Sobol points, extended until an error is small enough."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators.proposals import Cloud, Proposal, costed
from bayescheck.estimators.target import Target, effective_count, log_mean
from bayescheck.numerics.proposals.sobol_streams import SobolStreams

STREAMS = 32
CHUNK_NUMBERS = 2**16
POINTS_KEPT = 4096
MOST_DRAWS = 2**24
FEWEST_EFFECTIVE = 100
LARGEST_PARETO_K, K_OF_A_FINITE_VARIANCE = 0.7, 0.5
UNEVEN = 0.05
"""The share of effective draws below which the tail makes nearly all of the weights' variance."""
HARMLESS_WEIGHT = 25
SLICE, HOPELESS = 64, 30.0

DEFAULT_ERROR = 0.02
DEFAULT_SECONDS = 4.0
SECONDS_FOR_TOL = 60.0


@dataclass(frozen=True)
class Effort:
    """The caller's `tol=` and `draws=`. `seconds` of counted work make the first estimate."""

    tol: float | None = None
    draws: int | None = None
    seconds: float = 0.03

    def weigh(self, target: Target, proposal: Proposal, rng: np.random.Generator) -> WeightedSample:
        if self.draws is not None:
            count = 2 ** int(np.ceil(np.log2(max(self.draws, 2 * STREAMS))))
        else:
            least, most = target.affordable(1.0, 256, 4096), 2**19 if self.seconds > 0.5 else 2**16
            count = costed(target, proposal).affordable(self.seconds, least, most)
        return WeightedSample(target, proposal, count, rng)

    def wants_more(self, error: float, count: int, target: Target) -> bool:
        if self.draws is not None and self.tol is None:
            return False
        goal, seconds = (
            (self.tol, SECONDS_FOR_TOL) if self.tol else (DEFAULT_ERROR, DEFAULT_SECONDS)
        )
        affordable = 2 * count <= min(seconds / target.seconds_per_draw, MOST_DRAWS)
        return goal < error < 1 and affordable


class WeightedSample:
    """`log_weights` has a row for each stream, and `cloud` holds the first few thousand points."""

    def __init__(
        self, target: Target, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> None:
        self.target, self.proposal = target, proposal
        self._streams = SobolStreams(target.size + 1, STREAMS, rng)
        self._kept: list[tuple[Array, Array, Array]] = []
        self.log_weights = np.empty((STREAMS, 0))
        self._extend(count // STREAMS)

    @property
    def cloud(self) -> Cloud:
        points, log_density, log_weights = map(np.concatenate, zip(*self._kept, strict=True))
        return Cloud(points, log_density, log_weights)

    def refine(
        self, estimate: Callable[[Array], tuple[float, float]], effort: Effort
    ) -> tuple[float, float]:
        """Double the points until `estimate` of the log weights has the error that is wanted."""
        errors = [np.inf] * 3
        while True:
            log_z, error = estimate(self.log_weights)
            # An error that eight times the points hardly lower comes from elsewhere: the draws.
            stalled = effort.tol is None and 0.8 * errors[-3] < error < errors[-3] / 0.8
            target = costed(self.target, self.proposal)
            if stalled or not effort.wants_more(error, self.log_weights.size, target):
                return log_z, float(np.hypot(error, 4 * EPSILON * (abs(log_z) + 1)))
            errors.append(error)
            self._extend(self.log_weights.shape[1])

    def _extend(self, per_stream: int) -> None:
        fitting = max(CHUNK_NUMBERS // (STREAMS * self.target.size), 16)
        chunk = min(per_stream, 1 << (fitting.bit_length() - 1))
        chunks = [self._weigh(chunk) for _ in range(per_stream // chunk)]
        self.log_weights = np.hstack([self.log_weights, *chunks])

    def _weigh(self, per_stream: int) -> Array:
        cloud = _weighed(self.target, self.proposal, self._streams.take(per_stream))
        if sum(len(each[0]) for each in self._kept) < POINTS_KEPT:
            self._kept.append((cloud.points, cloud.log_density, cloud.log_weights))
        return cloud.log_weights.reshape(STREAMS, per_stream)


@dataclass(frozen=True)
class Found:
    """An estimate, with the proposal and the weighted points that were behind it or checked it."""

    evidence: Evidence
    weighted: WeightedSample | None = None


def trial_cloud(target: Target, proposal: Proposal, count: int, rng: np.random.Generator) -> Cloud:
    """Weighted points to fit to. They need no error bar, so one even stream serves best."""
    return _weighed(target, proposal, SobolStreams(target.size + 1, 1, rng).take(count))


def _weighed(target: Target, proposal: Proposal, uniforms: Array) -> Cloud:
    points, log_proposal = proposal.draw(uniforms)
    log_density = target.log_density(points)
    log_weights = np.where(np.isfinite(log_proposal), log_density - log_proposal, -np.inf)
    return Cloud(points, log_density, log_weights)


def weight_findings(log_weights: Array, remedy: str) -> list[Finding]:
    """Whether a few weights decide their mean, so that its error cannot be believed."""
    log_weights = log_weights.ravel()
    effective = effective_count(log_weights)
    if effective < FEWEST_EFFECTIVE:
        message = (
            f"The {log_weights.size:,} weighted draws are worth {effective:.0f} independent ones, "
            f"and {FEWEST_EFFECTIVE} are needed."
        )
        return [Finding("problem", message, remedy)]
    weights = np.exp(log_weights - log_mean(log_weights))
    # The shape of a tail says nothing while no weight in it is large.
    if weights.max() < max(HARMLESS_WEIGHT, weights.size / 1000):
        return []
    shape = _pareto_k(weights)
    limit = K_OF_A_FINITE_VARIANCE if effective < UNEVEN * weights.size else LARGEST_PARETO_K
    if shape <= limit:
        return []
    message = f"The weights have a heavy tail: Pareto k is {shape:.2f}, above {limit}."
    return [Finding("problem", message, remedy)]


def unseen_share(log_weights: Array) -> float:
    """The mass beyond the heaviest point, unseen by all streams, if the tail keeps its shape."""
    weights = np.exp(log_weights - log_mean(log_weights.ravel())).ravel()
    shape = max(np.fmin(_pareto_k(weights), 0.9), 0)
    # Half of a point's worth is in the scatter between the streams already.
    return float((weights.max() - 1) / weights.size * (1 / (1 - shape) - 0.5))


def unresolved_share(weighted: WeightedSample) -> float:
    """The mass that may lie in the tails of the scales, beyond where the proposal fits the rest.

    Weights there are so uneven that their mean is nearly always too low, in all streams alike. So
    the tail is taken to go on with the mean weight of the last slice that is resolved.
    """
    scales, cloud, share = weighted.target.scales, weighted.cloud, 0.0
    log_weights = cloud.log_weights - log_mean(weighted.log_weights.ravel())
    rows = np.flatnonzero(log_weights > -HOPELESS)
    for column in () if scales is None or len(rows) < 8 * SLICE else scales:
        ordered = log_weights[rows[np.argsort(cloud.points[rows, column])]]
        for side in (ordered, ordered[::-1]):
            for start in range(0, len(side) // 4, SLICE // 4):
                if effective_count(part := side[start : start + SLICE]) > SLICE / 6:
                    break
            share += start / len(log_weights) * min(float(np.exp(log_mean(part))), 1.0)
    return share


def _pareto_k(weights: Array) -> float:
    """Zero where the largest weights are so alike that they have no tail to speak of."""
    first = max(weights.size - int(3 * np.sqrt(weights.size)), 0)
    if not weights.max() > 3 * np.partition(weights, first)[first]:
        return 0.0
    return float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
