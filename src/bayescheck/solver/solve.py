"""Carrying out a plan: the quadrature, and the check of each inner rule at its nodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import DivergentIntegral, NoExactAnswer
from bayescheck.marginalize.confirmation import confirmed_points
from bayescheck.marginalize.eliminator import Eliminator
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.outer import Outer
from bayescheck.marginalize.plans import Plan, plans, summed, whole
from bayescheck.model import forward
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.numerics.logspace import representatives
from bayescheck.numerics.quadrature.integrand import Budget, Rule, Unbounded, Unconfirmed
from bayescheck.numerics.quadrature.integrate import MOST_DIMENSIONS, Integral, integrate
from bayescheck.numerics.quadrature.mode_search import ModeSearch, search_modes
from bayescheck.numerics.quadrature.rejection import Sampler

MOST_PLANS = 3
TRIAL_SECONDS = 0.15
QUICK_SECONDS = 0.6
NODES_CHECKED = 24
INSTEAD = "Call `bc.evidence(model)` for an estimate with an error bar."


def default_tolerance(parameters: int) -> float:
    return 1e-9 if parameters <= 1 else 1e-6 if parameters <= 3 else 1e-4


@dataclass(frozen=True)
class Solution:
    """A density's integral. `integral` is None where no parameter was left for the quadrature.

    `confirmed` are the whole points at which it was held against PyMC.
    """

    outer: Outer
    integral: Integral | None
    rule: Rule
    error: float
    confirmed: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def density(self) -> Density:
        return self.outer.density

    @property
    def eliminators(self) -> tuple[Eliminator, ...]:
        """Outermost first, as they are drawn."""
        return (*self.outer.plan.barren, *self.outer.plan.eliminators)[::-1]

    @property
    def description(self) -> str:
        plan, count = self.outer.plan, self.outer.size
        parts = [eliminator.description for eliminator in plan.eliminators]
        if unused := sum(eliminator.members.size for eliminator in plan.barren):
            parts.insert(0, f"{unused:,} unobserved value{'s' * (unused > 1)} integrated out")
        if count:
            kind = "global parameter" if plan.eliminators else "parameter"
            parts.append(f"{count} {kind}{'s' * (count > 1)} by quadrature")
        return "; ".join(parts)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.integral)

    @cached_property
    def settled_barren(self) -> dict[Eliminator, bool]:
        """Barren eliminators play no part in the evidence, so their rules are chosen late."""
        rows, shares = representatives(self.rule.weights, NODES_CHECKED)
        points, settled = self.outer.widened(self.rule.points[rows]), {}
        for eliminator in self.eliminators:
            if eliminator in self.outer.plan.barren:
                error = _settled(
                    self.density, [eliminator], points, shares, 1e-7, Budget(math.inf)
                )[0]
                settled[eliminator] = error < 1e-5
            points = filled([eliminator], points, np.random.default_rng(0))
        return settled

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        """Whole points, with the integrated parameters drawn given the global ones."""
        points = self.outer.widened(points)
        for eliminator in self.eliminators if len(points) else ():
            if self.settled_barren.get(eliminator, True):
                points = eliminator.drawn(points, rng)
                continue
            # Nothing depends on this variable, so its own distribution is its conditional.
            [name] = self.density.names_in(eliminator.members)
            try:
                self.density.place({name: forward.drawn(self.density, name, points, rng)}, points)
            except forward.CANNOT_DRAW:
                raise NoExactAnswer(
                    f"{name!r} can be neither integrated nor drawn, so there are no exact draws. "
                    "Nothing depends on it: remove it from the model."
                ) from None
        return points


def filled(eliminators: Sequence[Eliminator], points: Array, rng: np.random.Generator) -> Array:
    for eliminator in eliminators if len(points) else ():
        points = eliminator.drawn(points, rng)
    return points


def _names(density: Density, columns: Array) -> str:
    names = density.names_in(columns)
    return ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)


def solved(density: Density, tolerance: float, budget: Budget, blocks: bool = True) -> Solution:
    """Raises `NoExactAnswer` unless some plan's result is confirmed within `tolerance`."""
    candidates, fewest = plans(density, blocks)
    if not candidates:
        raise NoExactAnswer(_out_of_reach(density, fewest))
    if candidates[0].eliminators or not density.size:
        # Eliminators read NaN as zero; the whole density refuses one that is the model's fault.
        count = int(min(1024, 2**16 / (density.size + 1), 0.02 / density.cost)) + 2
        density.log_density(density.starts(count, np.random.default_rng(0)))
    reasons, groups_in_vain = [], False
    for plan, aim, seconds in _attempts(candidates[:MOST_PLANS], tolerance):
        if plan.seconds > 1.5 * budget.seconds or (groups_in_vain and plan.has_groups):
            continue
        share = Budget(allowed := min(seconds, budget.seconds), budget.advance)
        try:
            return _carried_out(Outer(density, plan), aim, share)
        except Unbounded as error:
            if error.certain and _can_diverge(density, plan, error):
                raise DivergentIntegral(_divergence(density, plan, error)) from None
            reasons.append(f"the tail {_direction(density, plan, error)} is too heavy to follow")
            # Where exact algebra runs out of digits, a rule over groups will too, and slowly.
            groups_in_vain |= bool(plan.eliminators)
        except Unconfirmed as error:
            reasons.append(str(error))
        budget.seconds -= allowed - share.seconds
    _require_possible(density)
    reason = reasons[-1] if reasons else "it would take too long"
    over = _names(
        density, candidates[0].outer if len(candidates[0].outer) else np.arange(density.size)
    )
    raise NoExactAnswer(
        f"The integral over {over or 'the model'} cannot be confirmed: {reason}. {INSTEAD}"
    )


def _can_diverge(density: Density, plan: Plan, error: Unbounded) -> bool:
    """Under a prior of mass one, only a likelihood that grows without bound can do it."""
    if density.potentials or any(
        density.mass(each.name) is not Mass.ONE for each in density.variables
    ):
        return True
    with np.errstate(all="ignore"):
        there, halfway = Outer(density, plan).log_density(
            error.point - np.outer([0, 0.5], error.direction)
        )
    return bool(there > halfway - 0.01 > -np.inf)


def _require_possible(density: Density) -> None:
    count = int(min(4096, 2**18 / (density.size + 1), 0.2 / density.cost)) + 2
    points = density.starts(count, np.random.default_rng(0))
    for name in density.factors:
        if name not in density.prior_factors and np.isinf(density.evaluate([name], points)).all():
            raise NoExactAnswer(
                f"{name!r} has probability zero wherever the prior was tried. Check that its data "
                "are possible under its distribution."
            )


def _attempts(candidates: list[Plan], tolerance: float) -> Iterator[tuple[Plan, float, float]]:
    """Plans to try, each with a tolerance and the most seconds that it may take."""
    grouped = [plan for plan in candidates[1:] if plan.seconds < QUICK_SECONDS and plan.has_groups]
    if grouped and not candidates[0].eliminators:
        # A funnel is slow work for the quadrature, and easy once its parameters are grouped.
        yield candidates[0], min(tolerance, 1e-6), TRIAL_SECONDS
        candidates = grouped + [plan for plan in candidates if plan not in grouped]
    for plan in candidates:
        # Where few parameters are left, more digits than were asked for cost next to nothing.
        if len(plan.outer) <= 2 and tolerance > 2e-6 and plan.seconds < QUICK_SECONDS:
            yield plan, 1e-6, 4 * QUICK_SECONDS
        yield plan, tolerance, math.inf


def _out_of_reach(density: Density, fewest: int) -> str:
    if density.discrete.any() and summed(density, whole(density, density.factors)) is None:
        names = _names(density, np.flatnonzero(density.discrete))
        return f"The discrete parameters {names} have too many joint states to enumerate. {INSTEAD}"
    return (
        f"No Gaussian block or independent groups bring {_names(density, np.arange(density.size))} "
        f"within reach: {fewest:,} parameters remain, and the quadrature takes {MOST_DIMENSIONS}. "
        f"{INSTEAD}"
    )


def _direction(density: Density, plan: Plan, error: Unbounded) -> str:
    axis = int(np.abs(error.direction).argmax())
    variable = next(each for each in density.variables if plan.outer[axis] in each.indices)
    falls = error.direction[axis] < 0
    if variable.node.op == "exp":
        return f"as {variable.name!r} {'goes to 0' if falls else 'grows'}"
    return f"as {variable.name!r} {'falls' if falls else 'grows'}"


def _divergence(density: Density, plan: Plan, error: Unbounded) -> str:
    return (
        f"The integral diverges {_direction(density, plan, error)}: the posterior is improper, so "
        "there is nothing to sample and no evidence. Give it a prior that falls off there, or "
        "check that the data vary."
    )


def _carried_out(outer: Outer, tolerance: float, budget: Budget) -> Solution:
    plan, search = outer.plan, None
    windows = plan.windows
    while True:
        search = search or _first_search(outer, windows, tolerance, budget)
        if plan.eliminators and search is not None:
            modes = search.modes[:4]
            near = np.concatenate(
                [
                    mode.point + np.vstack([0 * mode.point, mode.root.T, -mode.root.T])
                    for mode in modes
                ]
            )
            near = near[np.isfinite(outer.log_density(near))]
            if (
                inner_error(outer, near, np.full(len(near), 1 / len(near)), tolerance, budget)[1]
                and windows
            ):
                search = None
                continue
        integral, rule, error = _integrated(outer, tolerance, budget, search)
        rows, shares = representatives(rule.weights, NODES_CHECKED)
        inner, changed = inner_error(outer, rule.points[rows], shares, tolerance, budget)
        if not changed:
            error += inner
            return Solution(
                outer, integral, rule, error, confirmed_points(outer, integral, rule, error)
            )
        search = None if windows else search


def _first_search(
    outer: Outer, windows: Sequence[Eliminator], tolerance: float, budget: Budget
) -> ModeSearch | None:
    """The modes; a window that holds no possible value is widened until it does."""
    while True:
        try:
            if outer.size:
                return search_modes(outer.integrand(), tolerance, budget)
            budget.spend(outer.plan.rest.cost)
            if np.isfinite(outer.log_density(np.zeros((1, 0)))[0]):
                return None
            raise Unconfirmed("the density is zero or has no finite integral")
        except Unbounded:
            raise
        except Unconfirmed:
            widened = [each.refine() for each in windows]
            if budget.seconds < 3 * outer.plan.seconds or not any(widened):
                raise


def _integrated(
    outer: Outer, tolerance: float, budget: Budget, search: ModeSearch | None
) -> tuple[Integral | None, Rule, float]:
    if outer.size:
        share = 0.6 if outer.plan.eliminators else 1.0
        integral = integrate(outer.integrand(), share * tolerance, budget, search)
        return integral, integral.fine, integral.error
    nowhere = np.zeros((1, 0))
    value = outer.log_density(nowhere)
    return None, Rule(nowhere, value, float(value[0])), outer.rounding(nowhere[0])


def inner_error(
    outer: Outer, points: Array, shares: Array, tolerance: float, budget: Budget
) -> tuple[float, bool]:
    """The eliminators' error at weighted points, and whether a rule had to be refined."""
    total, changed, eliminators = 0.0, False, outer.plan.eliminators[::-1]
    points = outer.widened(points)
    for place, eliminator in enumerate(eliminators):
        allowed = max(
            0.4 * tolerance / len(eliminators), 10 * outer.rounding(points[0, outer.plan.outer])
        )
        error, refined = _settled(
            outer.density, eliminators[place:], points, shares, allowed, budget
        )
        if not error <= allowed:
            names = _names(outer.density, eliminator.members)
            raise Unconfirmed(f"the inner integral over {names} does not settle")
        total, changed = total + error, changed or refined
        points = filled([eliminator], points, np.random.default_rng(0))
    return total, changed


def _settled(
    density: Density,
    eliminators: Sequence[Eliminator],
    points: Array,
    shares: Array,
    allowed: float,
    budget: Budget,
) -> tuple[float, bool]:
    """The error of the first of `eliminators`, once refined; the others lie within it."""
    eliminator = eliminators[0]

    def redraw(at: Array, columns: Array) -> Array:
        names = density.names_in(columns)
        drawn = forward.redrawn(density, at, names, np.random.default_rng(1))
        return np.where(np.isin(np.arange(density.size), columns), drawn, at)

    if len(points) < NODES_CHECKED and len(eliminator.members) < 100:
        repeats = NODES_CHECKED // len(points)
        points, shares = points.repeat(repeats, axis=0), shares.repeat(repeats) / repeats
    errors: list[float] = []
    while True:
        budget.spend(8 * len(points) * eliminator.cost)
        error = float(shares @ eliminator.errors(points, redraw))
        if isinstance(eliminator, Enumeration) and eliminator.windowed and error <= allowed:
            whole = filled(eliminators, points, np.random.default_rng(0))
            error += float(shares @ eliminator.prior_left_out(density, whole))
        # A kink or a wall inside a group shows as an error that hardly falls.
        stuck = not eliminator.is_discrete and len(errors) > 2 and not error < errors[-3] / 6
        if error <= allowed or stuck or not eliminator.refine():
            return error, bool(errors)
        errors.append(error)
