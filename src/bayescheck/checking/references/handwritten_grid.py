"""A posterior tabulated on a user's grid. It shares no numerics with `exact`, on purpose."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, interpolate, stats

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.signatures import signature_of

MOST_POINTS = 50_000_000


class Grid:
    """A normalised density on a product of axes."""

    def __init__(
        self, grids: Mapping[str, ArrayLike], log_density: ArrayLike | Callable[..., ArrayLike]
    ) -> None:
        if not isinstance(grids, Mapping) or not grids:
            raise BayescheckError(
                'The grid needs a name for each axis, as in {"theta": np.linspace(0, 1, 1001)}.'
            )
        self.axes = {name: _axis(name, grid) for name, grid in grids.items()}
        logs = _tabulate(self.axes, log_density)
        heights = np.exp(logs - logs.max())
        mass = self._integrate(heights)
        self.heights = heights / mass
        self.log_z = float(logs.max() + np.log(mass))

    def marginals(self) -> dict[str, Any]:
        found = {}
        for name, axis in self.axes.items():
            heights = np.maximum(self._integrate(self.heights, keep=name), 0)
            found[name] = (
                stats.rv_discrete(values=(axis, heights / heights.sum()))
                if _is_discrete(axis)
                else Tabulated(axis, heights)
            )
        return found

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws, each spread evenly over the cell round its node."""
        edges = {name: _cell_edges(axis) for name, axis in self.axes.items()}
        masses = self.heights * reduce(np.multiply.outer, map(np.diff, edges.values()))
        chosen = rng.choice(masses.size, count, p=masses.ravel() / masses.sum())
        cells = np.unravel_index(chosen, masses.shape)
        return {
            name: axis[cell]
            if _is_discrete(axis)
            else rng.uniform(edges[name][cell], edges[name][cell + 1])
            for (name, axis), cell in zip(self.axes.items(), cells, strict=True)
        }

    def _integrate(self, values: Array, keep: str | None = None) -> Array:
        for place, (name, axis) in reversed(list(enumerate(self.axes.items()))):
            if name == keep:
                continue
            if _is_discrete(axis):
                values = values.sum(axis=place)
            else:
                values = integrate.simpson(values, x=axis, axis=place)
        return values


class Tabulated:
    """A continuous marginal, from its density at the nodes of a grid."""

    def __init__(self, nodes: Array, heights: Array) -> None:
        self._nodes = nodes
        self._heights = heights / integrate.simpson(heights, x=nodes)
        below = np.maximum.accumulate(integrate.cumulative_simpson(heights, x=nodes, initial=0))
        self._below = below / below[-1]
        with np.errstate(over="ignore"):  # PCHIP divides by slopes, which underflow in the tails
            self._cdf = interpolate.PchipInterpolator(nodes, self._below)

    def mean(self) -> float:
        return float(integrate.simpson(self._nodes * self._heights, x=self._nodes))

    def var(self) -> float:
        squares = (self._nodes - self.mean()) ** 2
        return float(integrate.simpson(squares * self._heights, x=self._nodes))

    def std(self) -> float:
        return float(np.sqrt(self.var()))

    def pdf(self, x: ArrayLike) -> Array:
        return np.interp(np.asarray(x, float), self._nodes, self._heights, left=0, right=0)

    def cdf(self, x: ArrayLike) -> Array:
        return np.clip(self._cdf(np.clip(x, self._nodes[0], self._nodes[-1])), 0, 1)

    def sf(self, x: ArrayLike) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: ArrayLike) -> Array:
        return np.interp(np.asarray(q, float), self._below, self._nodes)

    def interval(self, confidence: float) -> tuple[Array, Array]:
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)


def _is_discrete(axis: Array) -> bool:
    return axis.dtype.kind in "iu" and bool(np.all(np.diff(axis) == 1))


def _cell_edges(axis: Array) -> Array:
    if _is_discrete(axis):
        return np.arange(len(axis) + 1)
    return np.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])


def _axis(name: str, grid: ArrayLike) -> Array:
    axis = np.array(grid)
    numeric = axis.ndim == 1 and axis.dtype.kind in "iuf" and len(axis) > 1
    if not (numeric and np.isfinite(axis).all() and (axis[1:] > axis[:-1]).all()):
        raise BayescheckError(
            f"The grid for {name!r} is not a row of finite numbers that increase. "
            "Give one such as np.linspace(0, 1, 1001)."
        )
    return axis if _is_discrete(axis) else axis.astype(float)


def _tabulate(axes: dict[str, Array], log_density: Any) -> Array:
    shape = tuple(len(axis) for axis in axes.values())
    names = ", ".join(map(repr, axes))
    if np.prod(shape, dtype=float) > MOST_POINTS:
        raise BayescheckError(
            f"The grid over {names} has more than {MOST_POINTS:,} points. Use fewer on each axis."
        )
    logs = np.asarray(_call(log_density, axes) if callable(log_density) else log_density, float)
    if logs.shape != shape:
        raise BayescheckError(
            f"The log density has shape {logs.shape}, but the grid over {names} has {shape}. "
            'Give one value for each point, as np.meshgrid(..., indexing="ij") orders them.'
        )
    if (bad := np.isnan(logs) | np.isposinf(logs)).any():
        first = np.unravel_index(bad.argmax(), shape)
        where = ", ".join(
            f"{name} = {axes[name][i]:g}" for name, i in zip(axes, first, strict=True)
        )
        raise BayescheckError(
            f"The log density is {logs[first]} at {where}. "
            "Give -inf where the density is zero, or keep the grid inside the support."
        )
    if np.isneginf(logs).all():
        raise BayescheckError(
            f"The density is zero on the whole grid over {names}. Move the grid to the posterior."
        )
    return logs


def _call(log_density: Callable[..., ArrayLike], axes: dict[str, Array]) -> ArrayLike:
    """The function's arguments are the axes: by name, in order, or as one dict like `expect`'s."""
    meshes = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    arguments = signature_of(log_density).parameters
    with np.errstate(divide="ignore", invalid="ignore"):
        if meshes.keys() <= arguments.keys():
            return log_density(**meshes)
        if len(arguments) == 1 < len(meshes):
            return log_density(meshes)
        try:
            return log_density(*meshes.values())
        except IndexError:  # a lone array was asked for its variable by name
            return log_density(meshes)
