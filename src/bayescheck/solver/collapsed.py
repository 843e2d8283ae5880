"""A density with some parameters integrated out exactly, and the rest left to an estimator."""

import math
from contextlib import suppress
from typing import Self

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr.structure import TooEntangled
from bayescheck.marginalize.confirmation import affordable, confirm_plan
from bayescheck.marginalize.eliminator import marks
from bayescheck.marginalize.outer import Outer
from bayescheck.marginalize.plans import Plan, candidates, summed, whole
from bayescheck.model import witness
from bayescheck.model.density import Density
from bayescheck.numerics.logspace import normalised, representatives
from bayescheck.numerics.quadrature.integrand import Budget, Unconfirmed
from bayescheck.solver.solve import NODES_CHECKED, filled, inner_error

MOST_KEPT = 40
INNER_TOLERANCE = 5e-4
MOST_VOID = 0.002
PATIENCE = 4
"""How many times the whole density's estimated work may be spent before giving up."""


class Collapsed:
    """Its points hold the columns `kept`. It raises `Unconfirmed` once its budget is spent."""

    def __init__(self, density: Density, plan: Plan, seconds: float = math.inf) -> None:
        self._outer, self._plan, self.budget = Outer(density, plan), plan, Budget(seconds)
        self.kept = marks(plan.outer, density.size)
        self.starts, self.components = self._outer.starts, self._outer.components

    @classmethod
    def without_discrete(cls, density: Density) -> Self | None:
        """None unless there are both kinds of parameter, and every state can be listed."""
        if not density.discrete.any() or density.discrete.all():
            return None
        plan = summed(density, whole(density, density.factors))
        return None if plan is None or plan.windows else cls(density, plan)

    @classmethod
    def if_quicker(cls, density: Density) -> Self | None:
        """Without its Gaussian blocks or groups, if estimating what is left takes less work."""
        usable = []
        with suppress(TooEntangled):
            for plan in candidates(density, whole(density, density.factors), MOST_KEPT):
                fits = 0 < len(plan.outer) <= MOST_KEPT and not density.discrete[plan.outer].any()
                if fits and (
                    plan.windows or not all(each.is_discrete for each in plan.eliminators)
                ):
                    usable.append(plan)
        best = min(usable, key=_seconds, default=None)
        # Fitting a proposal takes most of the time in many dimensions.
        otherwise = 0.05 * density.size + 6e4 * density.cost
        otherwise *= 20 if best and best.windows else 1  # That would be SMC.
        if best is None or _seconds(best) > otherwise:
            return None
        return cls(density, best, PATIENCE * (1 + otherwise))

    @property
    def cost(self) -> float:
        return self._plan.rest.cost

    @property
    def description(self) -> str:
        return "; ".join(eliminator.description for eliminator in self._plan.eliminators)

    def log_density(self, points: Array) -> Array:
        self.budget.spend(len(points) * self.cost)
        return self._outer.log_density(points)

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        """Whole points, with the integrated parameters drawn given the others."""
        return filled(self._plan.eliminators[::-1], self._outer.widened(points), rng)

    def widen_windows(self) -> None:
        """Until some states of each unbounded discrete parameter are possible."""
        while self._plan.windows:
            if np.isfinite(self.log_density(self.starts(64, np.random.default_rng(0)))).any():
                return
            if not any([each.refine() for each in self._plan.windows]):  # noqa: C419
                return

    def confirm(self, draws: Array) -> None:
        """Raises unless PyMC agrees with the density at some posterior draws, and with this."""
        central, remote = np.split(witness.among(self._outer.density, draws), [1])
        confirm_plan(self._outer, central, remote[: affordable(self._outer)], INNER_TOLERANCE / 100)

    def error_at(self, points: Array, log_weights: Array) -> tuple[float, bool]:
        """The inner rules' error over a proposal's points, and whether they had to be refined."""
        void = points[np.isinf(log_weights)]
        # An eliminator that runs out of digits gives zero, and a divergence would pass for a peak.
        if len(void) and (~self._outer.integrand().may_end(void)).sum() > MOST_VOID * len(points):
            raise Unconfirmed("the mass reaches the end of the floats")
        rows, shares = representatives(normalised(log_weights), NODES_CHECKED)
        return inner_error(self._outer, points[rows], shares, INNER_TOLERANCE, self.budget)


def _seconds(plan: Plan) -> float:
    """The modes are found by differences, and the proposals take some thousands more."""
    size = len(plan.outer)
    return 0.03 * size + (6000 + 30 * size * (size + 1)) * plan.rest.cost
