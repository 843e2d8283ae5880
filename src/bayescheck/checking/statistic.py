"""One comparison of draws with the reference, and how comparisons share the false-alarm rate."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array

# Each family's part of alpha. Means and sds of the free parameters get most: they are what the
# stated power is about.
SHARES = {
    "mean": 0.33,
    "sd": 0.15,
    "quantile": 0.05,
    "tail": 0.07,
    "distribution": 0.06,
    "gap": 0.03,
    "correlation": 0.10,
    "shape": 0.03,
    "log density": 0.05,
    "derived": 0.06,
    "evidence": 0.07,
}
POWER = 0.95
REALLOCATED = 0.25


@dataclass(frozen=True)
class Row:
    """`z` is Student's t with `dof` degrees of freedom if the draws are right.

    It is the largest of `tests` such values. `unit` turns the error into posterior sds, and is
    NaN for what is not measured in them. `where` says in words which part of a marginal is meant.
    For a part without draws, `region` is "tail", "mode" or "stretch".
    """

    parameter: str
    statistic: str
    family: str
    exact: float
    estimate: float
    mcse: float
    z: float
    dof: float
    unit: float = math.nan
    tests: int = 1
    where: str = ""
    region: str = ""

    @property
    def quantity(self) -> str:
        return f"{self.statistic} of {self.parameter}" if self.parameter else self.statistic

    @property
    def size(self) -> float:
        return (self.estimate - self.exact) / self.unit

    def p_value(self, share: float) -> float:
        """Corrected for the other comparisons: the smallest alpha at which this row fails."""
        return min(float(2 * special.stdtr(self.dof, -abs(self.z))) * self.tests / share, 1.0)

    def undetected(self, level: float) -> float:
        """The smallest error, in posterior sds, that a test at `level` finds with `POWER`."""
        critical = -special.stdtrit(self.dof, level / 2)
        return float((critical + special.ndtri(POWER)) * self.mcse / self.unit)


def shares(rows: Sequence[Row]) -> list[float]:
    """Each row's part of alpha. They add up to one, so Bonferroni's bound holds."""
    sizes = Counter(row.family for row in rows)
    total = sum(SHARES[family] for family in sizes)
    return [SHARES[row.family] / total / sizes[row.family] for row in rows]


def favouring_weakest(rows: Sequence[Row], levels: Array) -> Array:
    """Levels with the same sum, part of which has moved to where it most lowers `undetected`.

    This is a weighted Bonferroni test. The weights follow the errors and not the estimates, as in
    Westfall, Kropf and Finos (2004).
    """
    errors, dofs = np.transpose([(row.mcse / row.unit, row.dof) for row in rows])
    kept = (1 - REALLOCATED) * levels

    def needed(shift: float) -> Array:
        with np.errstate(divide="ignore"):
            return np.fmax(2 * special.stdtr(dofs, special.ndtri(POWER) - shift / errors), kept)

    low, high = 1e-6, 1e6
    for _ in range(30):
        shift = math.sqrt(low * high)
        low, high = (shift, high) if needed(shift).sum() > levels.sum() else (low, shift)
    found = needed(high)
    return found * levels.sum() / found.sum()
