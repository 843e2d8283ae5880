"""Importance sampling: adaptive on Sobol points, or plain from a proposal that is given."""

from collections.abc import Iterable

import numpy as np

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators.target import graded, log_mean, pooled
from bayescheck.estimators.weights import (
    Effort,
    WeightedSample,
    unresolved_share,
    unseen_share,
    weight_findings,
)


def importance(weighted: WeightedSample, effort: Effort, notes: Iterable[Finding] = ()) -> Evidence:
    log_z, error = weighted.refine(_across_streams, effort)
    error = float(np.hypot(error, unresolved_share(weighted)))
    remedy = 'Use method="smc", or "bridge" with posterior draws.'
    findings = [*weight_findings(weighted.log_weights, remedy), *notes]
    route = f"{weighted.log_weights.size:,} Sobol points from an adapted proposal"
    return graded(log_z, error, "importance", route, findings)


def _across_streams(log_weights: Array) -> tuple[float, float]:
    log_z, error = pooled(log_mean(log_weights, axis=1))
    return log_z, float(np.hypot(error, unseen_share(log_weights)))


def plain_importance(log_weights: Array, source: str) -> Evidence:
    """The mean of the weights of independent draws from `source`."""
    log_z = float(log_mean(log_weights))
    error = np.std(np.exp(log_weights - log_z), ddof=1) / np.sqrt(log_weights.size)
    findings = weight_findings(log_weights, "Use more draws, or leave `proposal=` out.")
    route = f"{log_weights.size:,} independent draws from {source}"
    error = np.hypot(error, 4 * EPSILON * (abs(log_z) + 1))
    return graded(log_z, error, "importance", route, findings)
