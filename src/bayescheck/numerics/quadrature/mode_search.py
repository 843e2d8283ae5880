"""Where an integrand's mass is: its modes, their real widths, and other points to cover."""

import math
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.numerics.modes import (
    SECONDS_OPTIMISING,
    WIDEST,
    Mode,
    distinct,
    find_modes,
    optimisation_seconds,
    optimisations,
    optimised_from,
)
from bayescheck.numerics.quadrature.breakpoints import crossings
from bayescheck.numerics.quadrature.integrand import (
    MOST_STARTS,
    Budget,
    Component,
    Integrand,
    Unbounded,
    Unconfirmed,
)
from bayescheck.numerics.quadrature.panels import NODES

PROBES = 2.0 ** np.concatenate([np.arange(-12, 16), np.arange(16, 200, 4)])
SCAN = np.sinh(np.linspace(-30, 30, 121))
STARTS_FOR_A_COMPONENT = 64
MOST_MODES_ON_A_LATTICE = 12


@dataclass(frozen=True)
class ModeSearch:
    """`starts` are points at which the log density was seen to be `heights`."""

    modes: list[Mode]
    starts: Array
    heights: Array


def search_modes(integrand: Integrand, tolerance: float, budget: Budget) -> ModeSearch:
    """Raises `Unconfirmed` as soon as it sees more modes than the quadrature could take."""
    log_density, cost = integrand.log_density, integrand.cost
    budget.require(integrand.searched * cost - 1.0)
    starts = integrand.starts(integrand.searched)
    heights = log_density(starts)
    # A search that was paid for in full gets a cheap density's number of optimisations too.
    nominal = min(cost, SECONDS_OPTIMISING / integrand.searched)
    budget.require(
        optimisations(integrand.size, nominal) * optimisation_seconds(integrand.size, cost) - 10.0
    )
    modes = find_modes(
        log_density, starts, cost=nominal, values=heights, only_one=integrand.concave
    )
    modes = distinct(modes + _by_surrogates(integrand, budget))
    if (
        integrand.size not in NODES
        and len(_that_matter(modes, tolerance)) > MOST_MODES_ON_A_LATTICE
    ):
        raise Unconfirmed(f"it has too many modes for {integrand.size} dimensions")
    centres = [mode.point for mode in modes[:3]] or [np.median(starts, axis=0)]
    extra = _between_breakpoints(integrand, centres, starts)
    if not modes and integrand.switches is not None:
        extra = np.concatenate([extra, _within_walls(integrand, starts)])
    if len(extra):
        modes += find_modes(log_density, extra, cost=cost)
    lowest = max((mode.log_mass for mode in modes), default=-math.inf) - 100
    hints = [
        mode
        for component in integrand.components
        for mode in _modes_of(component, starts, cost)
        if mode.log_mass > lowest
    ]
    modes += optimised_from(log_density, hints)
    if not modes:
        raise Unconfirmed(
            "the density is zero wherever it was tried, so the data may be impossible"
        )
    modes = _that_matter(distinct(modes), tolerance)
    hints = _that_matter([modes[0], *distinct(hints)], tolerance)[1:]
    modes = distinct([_measured(integrand, mode, starts) for mode in modes])
    # A component can shape the density without making a peak in it, as a wide one under a narrow.
    modes += [hint for hint in hints if _is_new(hint, modes)]
    return ModeSearch(modes, starts, heights)


def _by_surrogates(integrand: Integrand, budget: Budget) -> list[Mode]:
    """The modes that are reached from those of the surrogates, which get all the starts."""
    starts = integrand.starts(MOST_STARTS) if integrand.surrogates else np.zeros(0)
    hints = [
        mode
        for each in integrand.surrogates
        for mode in find_modes(each.log_density, starts, cost=each.cost)
    ]
    budget.require((len(hints) - 3) * optimisation_seconds(integrand.size, integrand.cost))
    return optimised_from(integrand.log_density, hints)


def _that_matter(modes: list[Mode], tolerance: float) -> list[Mode]:
    """Those whose mass is not negligible beside the first one's."""
    return [each for each in modes if each.log_mass > modes[0].log_mass + math.log(tolerance) - 9]


def _modes_of(component: Component, starts: Array, cost: float) -> list[Mode]:
    few = starts[:STARTS_FOR_A_COMPONENT]
    if np.isfinite(component.log_density(few)).sum() < 8:
        # A tail such as exp(-exp(-x)) overflows over most of a wide prior.
        heights = component.log_density(starts if component.positive else starts[:2048])
        few = starts[np.argsort(-heights)[:STARTS_FOR_A_COMPONENT]]
    modes = find_modes(component.log_density, few, cost=100 * cost)[:3]
    if component.positive and not modes:
        raise Unconfirmed("the peak of one of its mixture's components was not found")
    return modes


def _is_new(hint: Mode, modes: list[Mode]) -> bool:
    for mode in modes:
        widths = np.linalg.svd(np.linalg.solve(mode.root, hint.root), compute_uv=False)
        if mode.distances(hint.point[None])[0] < 5 and widths.min() > 0.4 and widths.max() < 30:
            return False
    return True


def _between_breakpoints(integrand: Integrand, centres: list[Array], starts: Array) -> Array:
    """A point in each piece of the lines through `centres`: a narrow piece may hold much mass."""
    size, switches = integrand.size, integrand.switches
    if switches is None:
        return np.zeros((0, size))
    spreads = np.subtract(*np.quantile(starts[:512], [0.75, 0.25], axis=0)) + 1e-300
    bases = np.repeat(centres, size, axis=0)
    moves = np.tile(np.diag(spreads), (len(centres), 1))

    def place(line: Array, t: Array) -> Array:
        return bases[line] + np.sinh(t)[:, None] * moves[line]

    scan = np.arcsinh(SCAN)
    line, t = np.arange(len(bases)).repeat(len(scan)), np.tile(scan, len(bases))
    if len(switches.uses) > 4096:
        return np.zeros((0, size))
    with np.errstate(all="ignore"):
        line, t = crossings(lambda *at: switches.values(place(*at)), line, t, len(switches.uses))
    at_root = ~np.isin(t, scan)
    pieces = (line[1:] == line[:-1]) & (at_root[1:] | at_root[:-1])
    points = place(line[1:][pieces], (t[1:] + t[:-1])[pieces] / 2)
    return points[np.isfinite(integrand.log_density(points))] if len(points) else points


def _within_walls(integrand: Integrand, starts: Array) -> Array:
    """Where no start is allowed: the points that come nearest to satisfying every wall."""
    found = find_modes(
        lambda points: 1e6 * np.minimum(integrand.margin(points), 1.0), starts[:4096]
    )
    return np.array([mode.point for mode in found]).reshape(-1, integrand.size)


def _measured(integrand: Integrand, mode: Mode, starts: Array) -> Mode:
    """The mode, with each axis scaled to where the density really falls by a half or ends.

    Curvature says little at a wall, on a plateau or at a cusp.
    """
    size, factor = integrand.size, mode.factor()
    moves = np.stack([factor.T, -factor.T])[:, :, None, :] * PROBES[:, None]
    with np.errstate(all="ignore"):
        points = mode.point + moves
        drops = mode.log_density - integrand.log_density(points.reshape(-1, size))
    drops = drops.reshape(2, size, len(PROBES))
    fallen = drops > 0.45
    first = fallen.argmax(axis=-1)
    ends = np.isinf(np.take_along_axis(drops, first[..., None], -1)[..., 0])
    endless = ~fallen.any(axis=-1) & (drops.min(axis=-1) > -30)
    unexplained = ends.copy()
    if ends.any():
        beyond = np.take_along_axis(points, first[..., None, None], -2)[ends][:, 0]
        unexplained[ends] = ~integrand.may_end(beyond)
    # A ridge that is level until a + b loses its digits only seems to end there.
    lengths = np.abs(np.linalg.inv(factor)) @ np.abs(factor)
    level = (lengths.max(axis=0) > 1e12) & (np.abs(factor).max(axis=0) > 1e9)
    if unexplained.any():
        raise Unbounded(mode.point, mode.point - np.median(starts, axis=0), certain=True)
    for side, axis in np.argwhere(endless | level | (np.abs(factor).max(axis=0) > WIDEST / 1e3)):
        raise Unbounded(mode.point, (1 - 2 * side) * factor[:, axis], certain=True)
    reach = PROBES[first]
    walled = ends.any(axis=0)
    scales = np.where(walled, reach.max(axis=0), reach.min(axis=0))
    factor = factor * np.where(walled | (scales < 0.4) | (scales > 2.5), scales, 1)
    near = np.isinf(drops[..., PROBES <= 0.5]).any()
    return Mode(mode.point, mode.log_density, factor, bool(near))
