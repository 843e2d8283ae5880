"""The dependence between parameters, as correlations of their normal scores.

Scores are bounded, so heavy tails do no harm. Their absolute values catch what a correlation
misses: a funnel, a ring or a banana.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from bayescheck.checking.autocorrelation import Autocorrelation
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.checking.statistic import Row
from bayescheck.core.arrays import Array

MOST_PAIRED = 200
# Every pair is screened and counts towards the correction; these many are tested in full.
MOST_ROWS = {"correlation": 45, "shape": 10}
REFERENCE_ERROR = 0.003


class Dependence:
    """What `draws` of the reference, worth `effective` independent ones, say of each pair."""

    def __init__(
        self,
        draws: Mapping[str, Array],
        reference_summaries: Mapping[str, ReferenceSummary],
        effective: float,
    ) -> None:
        self._reference_summaries = {label: reference_summaries[label] for label in draws}
        self.labels = set(draws)
        self._effective = effective
        self._scores = self._features(draws)
        self._exact = _correlations(self._scores)
        self._names = [*draws, *(f"|{label}|" for label in draws)]
        size = len(draws)
        first, second = np.triu_indices(2 * size, 1)
        varies = self._scores.any(axis=1)
        usable = varies[first] & varies[second] & (first % size != second % size)
        self._pairs = {
            family: (first[usable & chosen], second[usable & chosen])
            for family, chosen in (("correlation", second < size), ("shape", second >= size))
        }

    def rows(self, values: Mapping[str, Array], autocorrelation: Autocorrelation) -> Iterator[Row]:
        """The pairs in which `values` {label: (chain, draw)} differ most from the reference."""
        shape = next(iter(values.values())).shape
        scores = self._features(values)
        seen = _correlations(scores)
        for family, (first, second) in self._pairs.items():
            if not len(first):
                continue
            exact, estimate = self._exact[first, second], seen[first, second]
            surprise = np.abs(estimate - exact) / (1.001 - np.minimum(exact**2, estimate**2))
            kept = np.sort(np.argsort(-surprise)[: MOST_ROWS[family]])
            pairs, exact, estimate = (first[kept], second[kept]), exact[kept], estimate[kept]
            influence = _influence(scores, pairs, estimate)
            inflation = autocorrelation.inflation(influence.reshape(len(kept), *shape))
            variance = np.maximum(
                influence.var(axis=1), _influence(self._scores, pairs, exact).var(axis=1)
            ) * (inflation.factor / scores.shape[1] + 1 / self._effective)
            mcse = np.sqrt(variance + (REFERENCE_ERROR * (1.01 - exact**2)) ** 2)
            for place, (one, other) in enumerate(zip(*pairs, strict=True)):
                yield Row(
                    f"{self._names[one]} and {self._names[other]}",
                    *("correlation", family, exact[place], estimate[place], mcse[place]),
                    z=(estimate[place] - exact[place]) / mcse[place],
                    dof=inflation.dof[place],
                    unit=1.0,  # one parameter's shift, given that the other is an sd out
                    tests=-(-len(first) // len(kept)),
                )

    def _features(self, values: Mapping[str, Array]) -> Array:
        """Standardised scores, then their standardised absolute values; zero where constant."""
        scores = [
            each.normal_scores(values[label].ravel())
            for label, each in self._reference_summaries.items()
        ]
        features = np.concatenate([scores, np.abs(scores)])
        features -= features.mean(axis=1, keepdims=True)
        spread = features.std(axis=1, keepdims=True)
        features /= np.where(spread > 1e-9, spread, np.inf)
        return features


def _correlations(standard: Array) -> Array:
    return standard @ standard.T / standard.shape[1]


def _influence(standard: Array, pairs: tuple[Array, Array], correlation: Array) -> Array:
    """Each draw's part in the error of a correlation, to first order."""
    one, other = standard[pairs[0]], standard[pairs[1]]
    return one * other - correlation[:, None] / 2 * (one**2 + other**2)
