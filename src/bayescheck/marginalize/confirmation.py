"""The points at which an exact answer is held against PyMC, and what is compared there."""

from collections.abc import Sequence

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.marginalize.eliminator import Eliminator
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.outer import Outer
from bayescheck.model import forward, witness
from bayescheck.model.density import Density
from bayescheck.numerics.logspace import representatives
from bayescheck.numerics.quadrature.integrand import Rule, Unconfirmed
from bayescheck.numerics.quadrature.integrate import Integral

MOST_DRAWN = 32
SECONDS_DRAWING = 2e-3
MOST_NODES_SIGNED = 2048


def confirmed_points(outer: Outer, integral: Integral | None, rule: Rule, error: float) -> Array:
    """As `confirm_plan`, at points chosen from a quadrature."""
    count = affordable(outer)
    share = max(count // 4, 1)
    central = rule.points[representatives(rule.weights, share)[0]]
    if integral is None:
        return confirm_plan(outer, central.repeat(count, axis=0), central[:0], error)
    modes = [mode.point for mode in integral.search.modes[:share]]
    remote = np.vstack([_tails(rule)[:share], _beside_switches(integral, rule, 2 * share)])
    return confirm_plan(outer, np.vstack([*modes, central]), remote, error)


def affordable(outer: Outer) -> int:
    """How many global points to compare, each with a draw of the eliminators."""
    count = witness.affordable(outer.density)
    most = int(np.clip(SECONDS_DRAWING / outer.plan.rest.cost, 1, MOST_DRAWN))
    return min(count, most) if outer.plan.eliminators else count


def confirm_plan(outer: Outer, central: Array, remote: Array, error: float) -> Array:
    """Whole points at which PyMC agrees with the density, from global ones of these two kinds.

    At the `central` ones, the eliminators' integral times their conditional must give it back too.
    """
    density, plan, rng = outer.density, outer.plan, np.random.default_rng(0)
    count, kept = witness.affordable(density), slice(len(central))
    points, logs = given_globals(
        plan.eliminators[::-1], outer.widened(np.vstack([central, remote])), rng
    )
    barren = [name for name in density.factors if name not in plan.factors]
    points = forward.redrawn(density, points, barren, rng)
    states = [_every_state(each, points[0], count) for each in plan.eliminators if each.is_discrete]
    others = np.vstack([points[kept.stop :], *states, witness.from_prior(density, count // 4)])
    everywhere = np.vstack([points[kept], others[np.isfinite(others).all(axis=1)]])
    comparison = witness.confirm(density, everywhere)
    if plan.eliminators:
        logs = logs[kept] + outer.log_density(central) + density.terms(barren)(points[kept])
        if not comparison.agrees(logs, 100 * error + 1e-7):
            raise Unconfirmed("what was integrated out does not give back PyMC's log density")
    return everywhere


def given_globals(
    eliminators: Sequence[Eliminator], points: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The points with these eliminators drawn, outermost first, and the draws' log density."""
    total = np.zeros(len(points))
    with np.errstate(all="ignore"):
        for eliminator in eliminators:
            points, logs = eliminator.drawn_with_density(points, rng)
            total += logs
    return points, total


def _tails(rule: Rule) -> Array:
    """The farthest nodes that hold any mass, at each end of each coordinate."""
    points = rule.points[rule.weights > 1e-10 / len(rule.weights)]
    return points[np.ravel([points.argmin(axis=0), points.argmax(axis=0)], order="F")]


def _beside_switches(integral: Integral, rule: Rule, most: int) -> Array:
    """The heaviest point on each side of each kink, jump and wall."""
    switches, search = integral.integrand.switches, integral.search
    if switches is None:
        return rule.points[:0]
    length = max(min(MOST_NODES_SIGNED, 2**20 // len(switches.uses)), 8)
    nodes = representatives(rule.weights**0.25, length)[0]
    nodes = nodes[np.argsort(-rule.weights[nodes])]
    points = np.vstack([rule.points[nodes], search.starts[:length]])
    with np.errstate(all="ignore"):
        positive = switches.values(points) > 0
    crossed = positive[positive.any(axis=1) & ~positive.all(axis=1)]
    rows = np.union1d(crossed.argmax(axis=1), crossed.argmin(axis=1))
    return points[rows[:: len(rows) // most + 1]]


def _every_state(eliminator: Eliminator, point: Array, most: int) -> Array:
    """A mistranslation may take all the mass from a state, so that no draw would show it."""
    assert isinstance(eliminator, Enumeration)
    states = np.unique(
        np.linspace(0, eliminator.states - 1, int(min(eliminator.states, most))).round()
    )
    return eliminator.placed(point[None], states)[:, 0]


def confirms(
    density: Density, factors: Sequence[str], points: Array, logs: Array, error: float
) -> bool:
    """Whether a closed form's `logs`, its evidence times its posterior, are PyMC's density."""
    kept = np.isfinite(logs) & np.isfinite(points).all(axis=1)
    return witness.Comparison(density, factors, points[kept]).agrees(logs[kept], 100 * error)
