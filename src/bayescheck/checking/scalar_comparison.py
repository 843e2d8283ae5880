"""One scalar's draws against its reference: moments, quantiles, tails and the whole ECDF."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special, stats

from bayescheck.checking.autocorrelation import Autocorrelation, Inflation
from bayescheck.checking.references.reference_summary import (
    BEYOND,
    LEVELS,
    MOMENT_ERROR,
    ReferenceSummary,
)
from bayescheck.checking.statistic import Row
from bayescheck.core.arrays import Array

# Autocorrelation is measured at these quantiles of the draws themselves, so that it is known
# also for a tail that they never reached.
ANCHORS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
QUANTILES = {"5% quantile": 0.05, "median": 0.5, "95% quantile": 0.95}
TAIL = 0.01

_ANCHOR_UNDER = np.clip(np.searchsorted(ANCHORS, LEVELS, side="right") - 1, 0, len(ANCHORS) - 2)


class MarginalTest:
    """The comparisons of `values` (chain, draw) with `reference_summary`."""

    def __init__(
        self,
        label: str,
        values: Array,
        reference_summary: ReferenceSummary,
        autocorrelation: Autocorrelation,
    ) -> None:
        self.label = label
        self.values = values
        self.reference_summary = reference_summary
        self._ordered = np.sort(values, axis=None)
        self._count = values.size
        self.below = (
            np.searchsorted(self._ordered, reference_summary.cuts, side="right") / self._count
        )
        self._standard = (values - values.mean()) / reference_summary.scale
        found = autocorrelation.inflation(self._series())
        self._of_mean, self._of_square = found.at(-2), found.at(-1)
        self._of_levels = found.at(_ANCHOR_UNDER).worse(found.at(_ANCHOR_UNDER + 1))
        if reference_summary.discrete:
            self._of_levels = self._of_levels.worse(self._of_mean)
        self.effective = self._count / float(found.factor[1 : len(ANCHORS) - 1].max())
        """The fewest effective draws between the 5% and the 95% quantile."""
        self._sizes = self._size(self._of_levels)
        self._z = _count_z(
            self.below, reference_summary.below, self._sizes, reference_summary.mass_error
        )

    @property
    def quantile_error(self) -> float:
        """The largest error of a quantile from the 1% to the 99%, in posterior sds."""
        inner = slice(_place(TAIL), _place(1 - TAIL) + 1)
        seen = np.quantile(self._ordered, LEVELS[inner], method="inverted_cdf")
        errors = (seen - self.reference_summary.quantiles[inner]) / self.reference_summary.scale
        return float(errors[np.argmax(np.abs(errors))])

    def rows(self) -> Iterator[Row]:
        if self.reference_summary.sd > 0:
            yield self._mean()
            yield self._sd()
        yield from itertools.starmap(self._quantile, QUANTILES.items())
        yield self._tails()
        yield self._distribution()
        yield self._gap()

    def band(self, level: float) -> tuple[Array, Array]:
        """Where right draws keep `below` at all cuts at once, but for a chance of `level`."""
        critical = special.stdtrit(self._of_levels.dof, level / len(LEVELS) / 2)
        tail = np.maximum(special.ndtr(critical), 1e-15)
        sizes, truth = np.ceil(self._sizes), self.reference_summary.below
        low, high = stats.binom.ppf(tail, sizes, truth), stats.binom.isf(tail, sizes, truth)
        margin = 1 / sizes + self.reference_summary.mass_error
        return np.maximum(low / sizes - margin, 0), np.minimum(high / sizes + margin, 1)

    def _series(self) -> Array:
        anchors = self._ordered[(ANCHORS * self._count).astype(int)]
        sides = [
            self.values <= anchor if level <= 0.5 else self.values >= anchor
            for level, anchor in zip(ANCHORS, anchors, strict=True)
        ]
        return np.array([*sides, self._standard, self._standard**2], dtype=float)

    def _size(self, inflation: Inflation) -> Array:
        """The effective size of a comparison, the reference's own noise included."""
        return 1 / (inflation.factor / self._count + 1 / self.reference_summary.draws)

    # A skewed average has one heavy tail when divided by its true sd, and the other when divided
    # by its sample sd. The mean and the sd use the larger of the two, which leaves it neither.

    def _mean(self) -> Row:
        truth = self.reference_summary
        variance = max(self._standard.var(), 1) / self._size(self._of_mean)
        mcse = truth.sd * math.sqrt(variance + MOMENT_ERROR**2 + BEYOND * truth.variance_error)
        estimate = float(self.values.mean())
        z = (estimate - truth.mean) / mcse
        dof = float(self._of_mean.dof)
        return Row(self.label, "mean", "mean", truth.mean, estimate, mcse, z, dof, truth.sd)

    def _sd(self) -> Row:
        truth = self.reference_summary
        squares = self._standard**2
        shift = (self.values.mean() - truth.mean) / truth.sd
        variance = (
            max(squares.var(), truth.kurtosis - 1) / self._size(self._of_square)
            # The noise of the mean is all there is to the sd of a fair coin.
            + 4 * min(shift**2, 1) / self._size(self._of_mean)
            + (2 * MOMENT_ERROR + truth.variance_error) ** 2
        )
        ratio = math.sqrt(squares.mean())
        z = float((ratio**2 - 1) / math.sqrt(variance))
        mcse = truth.sd * math.sqrt(variance) / (ratio + 1)
        dof = float(self._of_square.dof)
        return Row(self.label, "sd", "sd", truth.sd, ratio * truth.sd, mcse, z, dof, truth.sd)

    def _quantile(self, name: str, level: float) -> Row:
        truth, place = self.reference_summary, _place(level)
        step = math.sqrt(level * (1 - level) / self._sizes[place])
        mcse = (truth.quantile(level + step) - truth.quantile(level - step)) / 2
        estimate = float(self._ordered[math.ceil(level * self._count) - 1])
        z, dof = -self._z[place], self._of_levels.dof[place]
        exact = truth.quantiles[place]
        return Row(self.label, name, "quantile", exact, estimate, mcse, z, dof, truth.scale)

    def _tails(self) -> Row:
        truth, low, high = self.reference_summary, _place(TAIL), _place(1 - TAIL)
        exact, estimate = (min(each[low] + 1 - each[high], 1) for each in (truth.below, self.below))
        # Two tails may be visited together, which the square of the draws shows.
        inflation = self._of_levels.at(low).worse(self._of_levels.at(high)).worse(self._of_square)
        size = self._size(inflation)
        z = float(_count_z(estimate, exact, size, 2 * truth.mass_error))
        mcse = math.sqrt(exact * (1 - exact) / size)
        where = f"outside {truth.cuts[low]:.4g} to {truth.cuts[high]:.4g}"
        dof = float(inflation.dof)
        return Row(self.label, "tail mass", "tail", exact, estimate, mcse, z, dof, where=where)

    def _distribution(self) -> Row:
        truth, dofs = self.reference_summary, self._of_levels.dof
        place = np.lexsort([-np.abs(self._z), special.stdtr(dofs, -np.abs(self._z))])[0]
        exact = truth.below[place]
        return Row(
            *(self.label, "distribution", "distribution", exact, self.below[place]),
            mcse=math.sqrt(exact * (1 - exact) / self._sizes[place]),
            z=self._z[place],
            dof=dofs[place],
            tests=len(LEVELS),
            where=f"at or below {truth.cuts[place]:.4g}",
        )

    def _gap(self) -> Row:
        """The heaviest stretch of the reference that holds no draw."""
        truth = self.reference_summary
        order = np.argsort(truth.cuts, kind="stable")
        seen = np.concatenate([[0], self.below[order], [1]])
        mass = np.concatenate([[0], truth.below[order], [1]])
        ends = np.searchsorted(seen, seen, side="right") - 1
        start = int(np.argmax(mass[ends] - mass))
        end, last = int(ends[start]), len(order) + 1
        missed = float(mass[end] - mass[start])
        nearby = order[max(start - 1, 0) : max(end, 1)]
        place = nearby[np.argmin(self._sizes[nearby])]
        size = self._sizes[place]
        log_chance = size * math.log1p(-np.clip(missed - 2 * truth.mass_error, 0, 1 - 1e-9))
        z = -float(special.ndtri_exp(log_chance - math.log(2)))
        cuts = np.concatenate([[-np.inf], truth.cuts[order], [np.inf]])
        if start == 0 or end == last:
            where = f"below {cuts[end]:.4g}" if start == 0 else f"above {cuts[start]:.4g}"
            region, tests = "tail", 4
        else:
            where = f"between {cuts[start]:.4g} and {cuts[end]:.4g}"
            region, tests = "stretch", 2 * len(order)
        return Row(
            *(self.label, "unvisited mass", "gap", 0.0, missed, 1 / size, z),
            dof=self._of_levels.dof[place],
            tests=tests,
            where=where,
            region="mode" if _holds_mode(cuts, mass, start, end) else region,
        )


def _holds_mode(cuts: Array, mass: Array, start: int, end: int) -> bool:
    """Whether the reference has a deep valley at each place where a gap meets the draws."""
    with np.errstate(all="ignore"):
        heights = np.diff(mass) / np.diff(cuts)
    heights[[0, -1]] = np.nan
    peak = np.fmax.reduce(heights[start:end], initial=0)
    borders = [each for each in (start, end) if 0 < each < len(heights)]
    valleys = [np.fmin.reduce(heights[max(each - 2, 0) : each + 2]) for each in borders]
    return bool(mass[end] - mass[start] > TAIL and all(3 * each < peak for each in valleys))


def _place(level: float) -> int:
    return int(np.argmin(np.abs(LEVELS - level)))


def _count_z(seen: Any, truth: Any, size: Array, slack: float) -> Array:
    """The Normal score of a share `seen` among `size` effective draws, by the binomial's tail."""
    truth = np.clip(np.clip(seen, truth - slack, truth + slack), 1e-12, 1 - 1e-12)
    hits, misses = seen * size, (1 - seen) * size
    tail = np.where(
        seen < truth,
        special.betainc(misses, hits + 1, 1 - truth),
        special.betainc(hits, misses + 1, truth),
    )
    # Where the tail underflows, the likelihood ratio gives the same score.
    ratio = 2 * (
        special.rel_entr(hits, truth * size) + special.rel_entr(misses, (1 - truth) * size)
    )
    score = np.where(tail > 0, -special.ndtri(np.minimum(tail, 0.5)), np.sqrt(np.abs(ratio)))
    return np.sign(seen - truth) * score
