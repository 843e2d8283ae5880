"""How much the dependence between draws inflates the variance of an average, and how surely.

ArviZ's effective sample size does not serve a test at a level of 1e-5: it does not say how
noisy it is itself, and it sees neither copies that lie apart nor what replicates share.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, sparse, special

from bayescheck.core.arrays import Array

CHAINS_DIFFER = 1e-3
SHORTEST_CHAIN = 4
USUAL_WINDOW, AMPLE_DOF = 6, 30


class Inflation(NamedTuple):
    """Draws per effective draw, and the degrees of freedom of that estimate."""

    factor: Array
    dof: Array

    def at(self, index: int | Array) -> Inflation:
        return Inflation(self.factor[index], self.dof[index])

    def worse(self, other: Inflation) -> Inflation:
        mine = self.factor >= other.factor
        return Inflation(np.maximum(self.factor, other.factor), np.where(mine, self.dof, other.dof))


class Autocorrelation:
    """The dependence within one fit of `size` parameters; `rows` hold the continuous ones."""

    def __init__(self, rows: Array, *, resampled: bool, size: int = 1) -> None:
        self._level = CHAINS_DIFFER / size
        self._resampled = resampled
        self._copies = _copies(rows, resampled)

    def inflation(self, series: Array) -> Inflation:
        """For each of `series` (count, chain, draw), a function of the draws. Never below 1."""
        centred = series - series.mean(axis=(1, 2), keepdims=True)
        spread = np.sqrt(np.mean(centred**2, axis=(1, 2), keepdims=True))
        standard = centred / np.where(spread > 0, spread, 1)
        within = _along_chains(standard)
        if self._copies is not None:
            within = within.worse(_among_copies(standard, self._copies))
        if self._resampled:
            # Relatives that were moved after resampling leave no trace in one population. The
            # fewer the replicates, the more of that they cannot rule out.
            hidden = min(1 + 8 / series.shape[1], 4)
            within = Inflation(hidden * within.factor, within.dof)
        return self._with_replicates(standard, within)

    def _with_replicates(self, standard: Array, within: Inflation) -> Inflation:
        _, chains, draws = standard.shape
        if chains < 2:
            return within
        between = draws * standard.mean(axis=2).var(axis=1, ddof=1)
        if self._resampled:
            # A few replicates may agree on one series by chance, but hardly on all.
            excess = np.maximum(np.maximum(between, between.mean()) - within.factor, 0)
        else:
            differ = special.fdtrc(chains - 1, within.dof, between / within.factor) < self._level
            excess = np.where(differ, between - within.factor, 0)
        factor = within.factor + excess
        # Satterthwaite's degrees of freedom for a sum of variances.
        dof = factor**2 / (within.factor**2 / within.dof + excess**2 / (chains - 1))
        return Inflation(factor, dof)


def _along_chains(standard: Array) -> Inflation:
    """Geyer's initial monotone sequence, for all series at once."""
    count, chains, draws = standard.shape
    if draws < SHORTEST_CHAIN:
        return Inflation(np.ones(count), np.full(count, max(chains - 1.0, 1)))
    length = fft.next_fast_len(2 * draws, real=True)
    spectrum = fft.rfft(standard, length)
    power = np.mean(spectrum.real**2 + spectrum.imag**2, axis=1)
    correlation = fft.irfft(power, length)[:, : draws - draws % 2] / draws
    pairs = np.maximum(np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1), 0)
    factor = np.maximum(2 * pairs.sum(axis=1) - 1, 1)
    # A sum over the lags -w..w has a relative variance of 2 (2 w + 1) / n.
    lags = np.clip(4 * np.count_nonzero(pairs, axis=1) - 1, 1, draws)
    # A sum that runs far past the usual multiple of the autocorrelation time has erred high, which
    # raises no alarm. Among many series one always does, and its few dof would blind the test.
    usual = np.minimum(chains * draws / (USUAL_WINDOW * factor), AMPLE_DOF)
    return Inflation(factor, np.maximum(np.maximum(chains * draws / lags, usual), 2))


def _among_copies(standard: Array, copies: sparse.csr_array) -> Inflation:
    """The cluster-robust variance, each set of identical draws being one cluster."""
    shares = (copies @ standard.reshape(len(standard), -1).T) ** 2 / copies.shape[1]
    sizes = copies.sum(axis=1) ** 2.0
    return Inflation(shares.sum(axis=0), np.full(len(standard), 1 + sizes.sum() / sizes.max()))


def _copies(rows: Array, resampled: bool) -> sparse.csr_array | None:
    """A matrix that sums over each set of identical draws, if there are such sets."""
    if not rows.size:
        return None
    whole_rows = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    sets = np.unique(whole_rows, return_inverse=True)[1]
    if not resampled:
        # A heap at either end comes of clipping or of rounding, and is no dependence.
        ends = (rows[:, 0] == rows[:, 0].min()) | (rows[:, 0] == rows[:, 0].max())
        sets[ends] = len(rows) + np.arange(ends.sum())
    if len(np.unique(sets)) == len(rows):
        return None
    return sparse.csr_array((np.ones(len(rows)), (sets, np.arange(len(rows)))))
