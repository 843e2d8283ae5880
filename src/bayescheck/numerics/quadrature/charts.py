"""Coordinates in which a posterior is easy to integrate: whitened, with the tails pulled in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, special

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.numerics.modes import Mode

# An axis is nearly linear within this many sds of a centre, and logarithmic beyond.
BEND = 3.5
HALF_LOG_TAU = float(np.log(2 * np.pi) / 2)
SECOND_BEND = 9.0
LINE_REACH = 9.0
RATES = np.linspace(1, 2, 21)
HIGHEST_RATE = 3.5


@dataclass(frozen=True)
class Axis:
    """t(z), a sum of arcsinh terms: one unit of t resolves each centre at its own scale.

    An axis with `heavy` tails is bent a second time, so that few steps cover many decades. One
    with a `rate` above 1 takes that many more steps throughout, for a skewed or steep density.
    """

    centres: Array
    scales: Array
    heavy: bool = False
    rate: float = 1.0

    @classmethod
    def resolving(cls, centres: Array, scales: Array) -> Self:
        order = np.argsort(scales, kind="stable")
        axis = cls(centres[order[:1]], scales[order[:1]])
        for centre, scale in zip(centres[order[1:]], scales[order[1:]], strict=True):
            needed = 1 / scale - axis.slope(centre + scale * np.array([-3.0, 3.0])).min()
            if needed > 0.4 / scale:
                axis = cls(np.append(axis.centres, centre), np.append(axis.scales, 1 / needed))
        return axis

    def _once_bent(self, z: Array) -> Array:
        return BEND * np.arcsinh((z[..., None] - self.centres) / (BEND * self.scales)).sum(axis=-1)

    def forward(self, z: Array) -> Array:
        t = self._once_bent(z)
        return self.rate * (SECOND_BEND * np.arcsinh(t / SECOND_BEND) if self.heavy else t)

    def slope(self, z: Array) -> Array:
        slope = (self.rate / np.hypot(self.scales, (z[..., None] - self.centres) / BEND)).sum(
            axis=-1
        )
        return slope / np.hypot(1, self._once_bent(z) / SECOND_BEND) if self.heavy else slope

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        offsets = BEND * np.sinh(np.concatenate([np.arange(0, 30, 0.05), np.arange(30, 400, 0.2)]))
        offsets = np.concatenate([-offsets, offsets])
        z = np.unique(self.centres[:, None] + self.scales[:, None] * offsets)
        return self.forward(z), z

    def backward(self, t: Array) -> Array:
        if len(self.centres) == 1:
            t = t / self.rate
            t = SECOND_BEND * np.sinh(t / SECOND_BEND) if self.heavy else t
            return self.centres[0] + BEND * self.scales[0] * np.sinh(t / BEND)
        z = np.interp(t, *self._table)
        for _ in range(4):
            z = z - (self.forward(z) - t) / self.slope(z)
        return z


@dataclass(frozen=True)
class Chart:
    """x[order] = origin + shear @ z, with z[k] = axes[k].backward(t[k]).

    The shear is lower triangular, so a kink across one coordinate stays across one axis.
    """

    order: Array
    origin: Array
    shear: Array
    axes: tuple[Axis, ...]

    @classmethod
    def around(cls, modes: list[Mode], order: Array) -> Self:
        """The chart, sheared as the first mode or not at all, that needs fewer nodes."""
        factor = modes[0].factor(order)
        shears = [factor]
        if len(modes) > 1 and len(order) > 1:
            shears.append(np.diag(np.linalg.norm(factor, axis=1)))
        charts = [cls._sheared(modes, order, shear) for shear in shears]
        return (
            charts[0]
            if len(charts) == 1
            else min(charts, key=lambda each: each.log_crowding(modes))
        )

    @classmethod
    def _sheared(cls, modes: list[Mode], order: Array, shear: Array) -> Self:
        origin, inverse = modes[0].point[order], _inverse(shear)
        centres = np.array([inverse @ (mode.point[order] - origin) for mode in modes])
        # The width of a mode along an axis, with the other coordinates held.
        rates = [np.linalg.solve(mode.root[order], shear) for mode in modes]
        scales = 1 / np.linalg.norm(rates, axis=1)
        axes = tuple(Axis.resolving(*pair) for pair in zip(centres.T, scales.T, strict=True))
        return cls(order, origin, shear, axes)

    def log_crowding(self, modes: list[Mode]) -> float:
        """The log of how many times more nodes the modes need than one that the chart fits."""
        log_cells = self.from_points(np.array([mode.point for mode in modes]))[1]
        volumes = np.array([mode.log_mass - mode.log_density for mode in modes])
        return float(np.logaddexp.reduce(volumes - log_cells)) - len(self.axes) * HALF_LOG_TAU

    def for_tails_of(self, log_density: LogDensity, modes: list[Mode]) -> Self:
        """The chart with its axes marked heavy where 1000 sds away there is still some density."""
        size = len(self.axes)
        if size == 1 or len(modes) > 1:
            return self
        far = np.diag([1e3 * axis.scales[0] for axis in self.axes])
        logs = log_density(self.placed(np.concatenate([np.zeros((1, size)), far, -far])))
        heavy = (logs[1:] > logs[0] - 45).reshape(2, size).any(axis=0)
        axes = (replace(a, heavy=bool(h)) for a, h in zip(self.axes, heavy, strict=True))
        return replace(self, axes=tuple(axes))

    def for_step(self, log_density: LogDensity, mode: Mode, step: float, error: float) -> Self:
        """The chart with each axis's rate such that `step` errs by `error` on a line of it.

        The trapezoidal rule's error is the Fourier transform at 2 pi / step.
        """
        size = len(self.axes)
        t = np.arange(-LINE_REACH, LINE_REACH, step / (2 * RATES[-1]))
        lines = self.from_points(mode.point[None])[0] + np.eye(size)[:, None] * t[:, None]
        points, log_cells = self.to_points(lines.reshape(-1, size))
        logs = (log_density(points) + log_cells).reshape(size, -1)
        # Faded out, or the ends of the line would pass for jumps.
        masses = special.softmax(logs - (1.5 * t / LINE_REACH) ** 8, axis=1)
        errors = 2 * np.abs(masses @ np.exp(2j * np.pi / step * np.outer(t, RATES)))
        rates = (_rate_needed(np.log(each / error + 1e-300)) for each in errors)
        axes = (replace(axis, rate=rate) for axis, rate in zip(self.axes, rates, strict=True))
        return replace(self, axes=tuple(axes))

    @property
    def rates(self) -> Array:
        return np.array([axis.rate for axis in self.axes])

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(np.diag(self.shear)).sum())

    def placed(self, z: Array) -> Array:
        points = np.empty(z.shape)
        points[:, self.order] = self.origin + z @ self.shear.T
        return points

    def to_points(self, t: Array) -> tuple[Array, Array]:
        """The points at `t`, and the log of the volume that a unit cube of t has there."""
        z = np.column_stack(
            [axis.backward(each) for axis, each in zip(self.axes, t.T, strict=True)]
        )
        return self.placed(z), self._log_cells(z)

    def from_points(self, points: Array) -> tuple[Array, Array]:
        z = (points[:, self.order] - self.origin) @ _inverse(self.shear).T
        t = np.column_stack([axis.forward(each) for axis, each in zip(self.axes, z.T, strict=True)])
        return t, self._log_cells(z)

    def _log_cells(self, z: Array) -> Array:
        slopes = (axis.slope(each) for axis, each in zip(self.axes, z.T, strict=True))
        return self.log_volume - np.log(list(slopes)).sum(axis=0)


def _rate_needed(log_excess: Array) -> float:
    """From the log of the error over that allowed at each of RATES; beyond those, by its slope."""
    highest = np.maximum.accumulate(log_excess[::-1])[::-1]
    if not highest[-1] > 0:
        return float(RATES[np.argmax(highest <= 0)])
    fall = (highest[0] - highest[-1]) / np.ptp(RATES)
    needed = RATES[-1] + highest[-1] / (fall + 1e-9)
    # So slow a fall comes of a kink, which no affordable rate would cure.
    return 1.0 if needed > 2 * HIGHEST_RATE else float(min(needed, HIGHEST_RATE))


def _inverse(shear: Array) -> Array:
    return linalg.solve_triangular(shear, np.eye(len(shear)), lower=True, check_finite=False)
