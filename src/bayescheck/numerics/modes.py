"""Finding the modes of a log density: pick promising starts, then optimise from all at once."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage, optimize

from bayescheck.core.arrays import Array, LogDensity

POINTS_PER_CELL = 8
MOST_GRIDDED = 6
MOST_BY_DIFFERENCES = 10
MOST_BY_NEWTON = 30
CALL_SECONDS = 3e-4
MOST_ITERATIONS = 80
SECONDS_OPTIMISING = 0.4
FEWEST_OPTIMISATIONS, MOST_OPTIMISATIONS = 3, 300
# Differences are taken over this many sds, which rides over kinks and rounding.
REACH = 0.25
STRIDES = 4.0 ** np.arange(-5, 5)
WIDEST = 1e60


@dataclass(frozen=True)
class Mode:
    """A peak, with the covariance that its curvature implies. `root` @ `root`.T is that.

    Where it is `walled`, it was found against a wall, and its place and width are only rough.
    """

    point: Array
    log_density: float
    root: Array
    walled: bool = False

    @property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        volume = np.linalg.slogdet(self.root)[1] + len(self.point) / 2 * math.log(2 * math.pi)
        return self.log_density + float(volume)

    def factor(self, order: Array | None = None) -> Array:
        """The lower Cholesky factor for the coordinates in `order`, without squaring `root`."""
        upper = np.linalg.qr((self.root if order is None else self.root[order]).T, mode="r")
        return upper.T * np.where(np.diag(upper) < 0, -1.0, 1.0)

    def distances(self, points: Array) -> Array:
        return np.linalg.norm(np.linalg.solve(self.root, (points - self.point).T), axis=0)


def find_modes(
    log_density: LogDensity,
    starts: Array,
    *,
    gradient: LogDensity | None = None,
    cost: float = 1e-6,
    values: Array | None = None,
    only_one: bool = False,
    fewest: int = FEWEST_OPTIMISATIONS,
) -> list[Mode]:
    """The modes that can be reached from `starts`, the one of most mass first.

    `cost` is seconds for one point, and `values` the log density at `starts` if that is known.
    With `only_one`, it is known that there is no second mode; else it makes `fewest` optimisations
    or more, if there are so many peaks among the starts.
    """
    values = log_density(starts) if values is None else values
    size = starts.shape[1]
    gradient = gradient if size > MOST_BY_DIFFERENCES else None
    count = max(optimisations(size, cost, gradient is not None), fewest)
    chosen = promising(starts, values, count)[: 1 if only_one else None]
    spread = np.subtract(*np.quantile(starts[:512], [0.75, 0.25], axis=0))
    scales = np.where(spread > 0, spread, 1.0) * 0.1 / len(starts) ** (1 / size)
    points = starts[chosen]
    # SciPy optimises from one start at a time, which pays only where Newton's steps are costly.
    alone = gradient is not None and (size > MOST_BY_NEWTON or size * cost > CALL_SECONDS)
    if gradient and alone:
        points = np.array([_quasi_newton(log_density, gradient, each) for each in points])
        points = points[_apart(points, 1e-3 * scales)]
    iterations = MOST_ITERATIONS // (4 if alone else 1)
    return distinct(optimised(log_density, points, np.diag(scales), gradient, iterations))


def optimisation_seconds(size: int, cost: float, has_gradient: bool = False) -> float:
    by_gradients = has_gradient and size > MOST_BY_DIFFERENCES
    evaluations = 15 * (5 + (6 * size if by_gradients else size * (size + 1)))
    return evaluations * (cost + 1e-8 * size) + 3e-8 * size**3


def optimisations(size: int, cost: float, has_gradient: bool = False) -> int:
    """How many cost next to nothing."""
    return min(
        int(SECONDS_OPTIMISING / optimisation_seconds(size, cost, has_gradient)), MOST_OPTIMISATIONS
    )


def optimised_from(
    log_density: LogDensity, hints: list[Mode], gradient: LogDensity | None = None
) -> list[Mode]:
    """From the modes of another density, whose widths keep an iterate inside a narrow basin."""
    if not hints:
        return []
    points, roots = np.array([e.point for e in hints]), np.array([e.root for e in hints])
    if gradient is None or points.shape[1] <= MOST_BY_DIFFERENCES:
        return optimised(log_density, points, roots)
    return optimised(log_density, points, roots, gradient, MOST_ITERATIONS // 4)


def promising(starts: Array, values: Array, count: int) -> Array:
    """The rows that stand above their neighbourhood, highest first."""
    size = starts.shape[1]
    finite = np.flatnonzero(np.isfinite(values))
    side = int((len(starts) / POINTS_PER_CELL) ** (1 / size))
    if size > MOST_GRIDDED or side < 3 or len(finite) <= count:
        best = finite[np.argsort(-values[finite])[: (count + 1) // 2]]
        return np.concatenate([best, np.setdiff1d(finite, best)[: count // 2]])
    cells = np.zeros(len(finite), np.intp)
    for column in starts.T:
        sample = np.sort(column[: POINTS_PER_CELL * 4 * side])
        edges = sample[np.arange(1, side) * len(sample) // side]
        cells = cells * side + np.searchsorted(edges, column[finite])
    heights = np.full(side**size, -np.inf)
    np.maximum.at(heights, cells, values[finite])
    around = ndimage.maximum_filter(heights.reshape((side,) * size), size=3, mode="nearest").ravel()
    peaks = np.flatnonzero(values[finite] >= around[cells])
    peaks = finite[peaks[np.unique(cells[peaks], return_index=True)[1]]]
    peaks = peaks[np.argsort(-values[peaks], kind="stable")[:count]]
    # A basin can be wide and hold no peak among the starts, when its mode lies far beyond them.
    return np.concatenate([peaks, finite[: min(count - len(peaks), 2 * size**2)]])


def _quasi_newton(log_density: LogDensity, gradient: LogDensity, start: Array) -> Array:
    def descent(point: Array) -> tuple[float, Array]:
        value = float(log_density(point[None])[0])
        return min(-value, 1e300), -np.nan_to_num(gradient(point[None])[0])

    with np.errstate(all="ignore"):
        found = optimize.minimize(
            descent, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
        )
    return found.x if np.isfinite(found.x).all() and found.fun < 1e300 else start


def _apart(points: Array, scales: Array) -> list[int]:
    return [
        row
        for row, point in enumerate(points)
        if not (np.abs(points[:row] - point) < 1e3 * scales).all(axis=1).any()
    ]


def optimised(
    log_density: LogDensity,
    starts: Array,
    root: Array,
    gradient: LogDensity | None = None,
    iterations: int = MOST_ITERATIONS,
) -> list[Mode]:
    """Newton's method from each start, in a frame that it keeps whitening as it goes."""
    if not len(starts):
        return []
    points, values = starts.copy(), log_density(starts)
    roots = np.broadcast_to(root, (len(starts), *root.shape[-2:])).copy()
    active = np.flatnonzero(np.isfinite(values))
    idle = np.zeros(len(starts), int)
    for _ in range(iterations):
        if not len(active):
            break
        with np.errstate(all="ignore"):
            here, height, frame = points[active], values[active], roots[active]
            # Far below the peak, rounding would drown differences over a fraction of an sd.
            reach = np.maximum(REACH, 1e-5 * np.sqrt(np.abs(height)))
            local = frame * reach[:, None, None]
            if gradient is None:
                slope, curvature = _by_differences(log_density, here, height, local)
            else:
                slope, curvature = _by_gradients(gradient, here, local)
            sharpness, axes = np.linalg.eigh(curvature / reach[:, None, None] ** 2)
            stretch = 1 / np.sqrt(np.abs(sharpness).clip(1e-2 if gradient is None else 1e-8, 1e8))
            turned = axes * stretch[:, None, :]
            roots[active] = frame = frame @ turned
            step = np.einsum(
                "nij,nkj,nk->ni",
                frame,
                turned,
                slope / reach[:, None],
                optimize=gradient is not None,
            )
            points[active], values[active] = _along(log_density, here, height, step)
        still = values[active] - height < 2e-3 + 1e-13 * np.abs(height)
        idle[active] = np.where(still, idle[active] + 1, 0)
        settled = still & (np.abs(np.log(stretch)).max(axis=1) < 0.2)
        lost = ~(np.abs(frame).max(axis=(1, 2)) < WIDEST)
        active = active[~(settled | lost | (idle[active] > 8 + 60 * (stretch.max(axis=1) > 9)))]
        if gradient is None and len(active):
            values[active[_following(points, values, roots, active)]] = -np.inf
            active = active[values[active] > -np.inf]
    usable = np.isfinite(values) & np.isfinite(roots).all(axis=(1, 2))
    usable[usable] = np.linalg.slogdet(roots[usable])[0] != 0
    return [Mode(points[row], float(values[row]), roots[row]) for row in np.flatnonzero(usable)]


def _following(points: Array, values: Array, roots: Array, active: Array) -> Array:
    """Which active iterates have come within an sd of the highest, by both of their frames."""
    top = int(values.argmax())
    gaps = (points[active] - points[top])[..., None]
    try:
        own, tops = np.linalg.solve(roots[active], gaps), np.linalg.solve(roots[top], gaps)
    except np.linalg.LinAlgError:
        return np.zeros(len(active), bool)
    return (np.maximum(np.abs(own), np.abs(tops)).max(axis=(1, 2)) < 0.5) & (active != top)


def _by_differences(
    log_density: LogDensity, points: Array, values: Array, frames: Array
) -> tuple[Array, Array]:
    """Slope and negative curvature along the columns of `frames`."""
    size = points.shape[1]
    unit = np.eye(size)
    pairs = np.array(list(combinations(range(size), 2)), dtype=int).reshape(-1, 2).T
    moves = np.concatenate([unit, unit[pairs[0]] + unit[pairs[1]]]) @ frames.swapaxes(1, 2)
    around = points[:, None] + np.stack([moves, -moves])
    rises = log_density(around.reshape(-1, size)).reshape(around.shape[:-1]) - values[:, None]
    # At a wall, the open side stands in for the closed one, as for a peak right at the wall.
    walled = np.isinf(rises)
    mirrored = np.where(walled[::-1], -30.0, -np.abs(rises[::-1]))
    ahead, behind = np.where(walled, mirrored, rises).clip(-1e100, 1e100)
    bends = np.where(walled.any(axis=0), np.minimum(ahead, behind) ** 2, -(ahead + behind))
    curvature = bends[:, :size, None] * unit
    mixed = (bends[:, size:] - bends[:, pairs[0]] - bends[:, pairs[1]]) / 2
    mixed[walled.any(axis=(0, 2))] = 0.0
    curvature[:, pairs[0], pairs[1]] = curvature[:, pairs[1], pairs[0]] = mixed
    towards_wall = np.where(walled[0], -behind, ahead)
    slope = np.where(walled[0] ^ walled[1], towards_wall, (ahead - behind) / 2)
    return slope[:, :size], curvature


def _by_gradients(gradient: LogDensity, points: Array, frames: Array) -> tuple[Array, Array]:
    size = points.shape[1]
    moves = 0.01 * frames.swapaxes(1, 2)
    around = np.concatenate([points[:, None], points[:, None] + moves], axis=1)
    slopes = gradient(around.reshape(-1, size)).reshape(around.shape) @ frames
    slopes = np.nan_to_num(slopes).clip(-1e100, 1e100)
    curvature = (slopes[:, :1] - slopes[:, 1:]) / 0.01
    return slopes[:, 0], (curvature + curvature.swapaxes(1, 2)) / 2


def _along(
    log_density: LogDensity, points: Array, values: Array, steps: Array
) -> tuple[Array, Array]:
    """The first maximum on each line, so that an iterate does not leap into another basin."""
    tried = points[:, None] + np.append(0.0, STRIDES)[:, None] * np.nan_to_num(steps)[:, None]
    heights = np.repeat(values[:, None], tried.shape[1], axis=1)

    def measure(rows: Array, strides: slice) -> None:
        chosen = tried[rows, strides]
        if len(chosen):
            found = log_density(chosen.reshape(-1, points.shape[1]))
            heights[rows, strides] = found.reshape(len(chosen), -1)

    # Near Newton's own stride first; shorter or longer ones only where those call for it.
    measure(np.ones(len(points), bool), slice(5, 8))
    measure(heights[:, 5] < values - 1e-3, slice(1, 5))
    measure(heights[:, 7] > heights[:, 6], slice(8, None))
    noise = 1e-13 * np.abs(values)[:, None]
    fallen = np.logical_or.accumulate(heights < np.maximum.accumulate(heights, 1) - noise, axis=1)
    best = np.where(fallen, -np.inf, heights).argmax(axis=1)
    rows = np.arange(len(points))
    return tried[rows, best], heights[rows, best]


def distinct(modes: list[Mode]) -> list[Mode]:
    """One of each group of modes that lie within each other's width, by falling mass."""
    remaining, kept = sorted(modes, key=lambda mode: -mode.log_density), []
    while remaining:
        top, *remaining = remaining
        kept.append(top)
        if remaining:
            near = top.distances(np.array([mode.point for mode in remaining])) < 1.5
            remaining = [
                mode
                for mode, close in zip(remaining, near, strict=True)
                if not (close and mode.distances(top.point[None])[0] < 1.5)
            ]
    return sorted(kept, key=lambda mode: -mode.log_mass)
