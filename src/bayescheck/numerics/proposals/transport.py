"""A proposal that follows skew, curves and funnels: a triangular map of a standard Normal.

A few hub coordinates, found from the points, set the location and scale of the others. Each hub
is a stage of the map, given the hubs before it, and the rest form one last stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.numerics.proposals.mixture import squared_distances
from bayescheck.numerics.proposals.transport_layers import (
    TINY,
    Centring,
    Conditional,
    Features,
    Rotated,
    Skew,
    Weights,
    Whitening,
)

type Layer = Conditional | Whitening | Rotated | Skew

MOST_SCALE_HUBS = 4
MOST_LOCATION_HUBS = 2
POINTS_PER_HUB = 120
SHARES = np.array([7 / 8, 1 / 16, 1 / 16])
"""Of draws from the standard Normal and two wider ones, which show what the map has missed."""


@dataclass(frozen=True)
class Transport:
    """`order` lists the coordinates, hubs first; the first `scale_hubs` act non-linearly."""

    centre: Array
    spread: Array
    order: Array
    scale_hubs: int
    stages: tuple[tuple[Layer, ...], ...]
    centring: Centring | None = None

    @classmethod
    def fit(
        cls,
        points: Array,
        weights: Weights,
        scores: Array | None = None,
        centring: Centring | None = None,
        scales: Array | None = None,
    ) -> Self:
        """Fit to weighted points; `scores` are the target's gradients there, if known.

        If `scales` are given, only those coordinates may act non-linearly on the others.
        """
        if centring and centring.pays(points, weights):
            scores = None if scores is None else centring.scores(points, scores)
            centred = points * np.exp(centring.log_scales(points))
            return replace(cls.fit(centred, weights, scores, None, scales), centring=centring)
        centre = weights.values @ points
        values = np.ascontiguousarray((points - centre).T)
        spread = np.sqrt(values**2 @ weights.values) + TINY
        values /= spread[:, None]
        if scores is not None:
            scores = np.ascontiguousarray((scores * spread).T)
        hubs, scale_hubs = _find_hubs(values, scores, weights, scales)
        order = np.array([*hubs, *(i for i in range(len(values)) if i not in hubs)])
        values = values[order]
        stages = []
        for placed, rows in enumerate(_stage_rows(len(hubs) + 1)):
            known = scores[order[rows]] if scores is not None and placed == len(hubs) else None
            features = _features(values[:placed], scale_hubs, spread[order[0]])
            stages.append(_fit_stage(values[rows], known, features, weights))
        return cls(centre, spread, order, scale_hubs, tuple(stages))

    @classmethod
    def gaussian(cls, mean: Array, root: Array) -> Self:
        """The Normal with covariance `root @ root.T`."""
        layer = Whitening(root, np.linalg.inv(root), float(np.linalg.slogdet(root)[1]))
        return cls(mean, np.ones(len(mean)), np.arange(len(mean)), 0, ((layer,),))

    @property
    def whitening(self) -> Whitening | None:
        """The one layer of a map made by `gaussian`; None for a fitted map."""
        [first, *others] = (layer for stage in self.stages for layer in stage)
        return first if isinstance(first, Whitening) and not others else None

    @staticmethod
    def log_densities(normals: Sequence[Transport], points: Array) -> Array:
        """Those of maps made by `gaussian`, all at once, as (maps, count)."""
        layers = [layer for each in normals if (layer := each.whitening)]
        inverses, centres = [each.inverse for each in layers], [each.centre for each in normals]
        energy = squared_distances(np.array(inverses), np.array(centres), points) / 2
        logs = normals[0]._log_at(energy) - np.array([[each.log_determinant] for each in layers])
        return np.where(np.isnan(logs), -np.inf, logs)

    def to_base(self, points: Array) -> tuple[Array, Array]:
        """The Normal values, as (size, count), that give the points; and log |dx/dz|."""
        log_volume = np.full(len(points), np.log(self.spread).sum())
        if self.centring:
            log_scales = self.centring.log_scales(points)
            points, log_volume = points * np.exp(log_scales), log_volume - log_scales.sum(axis=1)
        values = ((points - self.centre) / self.spread).T[self.order]
        base = np.empty_like(values)
        for placed, rows in enumerate(_stage_rows(len(self.stages))):
            features, block = self._features(values[:placed]), values[rows]
            for layer in self.stages[placed]:
                block, log_determinant = layer.to_base(block, features)
                log_volume += log_determinant
            base[rows] = block
        return base, log_volume

    def from_base(self, base: Array) -> tuple[Array, Array]:
        """The points that Normal values of shape (size, count) give; and log |dx/dz|."""
        values = np.empty(base.shape)
        log_volume = np.full(base.shape[1], np.log(self.spread).sum())
        for placed, rows in enumerate(_stage_rows(len(self.stages))):
            features, block = self._features(values[self.order[:placed]]), base[rows]
            for layer in reversed(self.stages[placed]):
                block, log_determinant = layer.from_base(block, features)
                log_volume += log_determinant
            values[self.order[rows]] = block
        values *= self.spread[:, None]
        values += self.centre[:, None]
        if self.centring:
            log_scales = self.centring.log_scales(values.T)
            return values.T * np.exp(-log_scales), log_volume - log_scales.sum(axis=1)
        return values.T, log_volume

    def log_density(self, points: Array) -> Array:
        base, log_volume = self.to_base(points)
        return np.nan_to_num(self._log_base(base) - log_volume, nan=-np.inf, neginf=-np.inf)

    def draw(self, uniforms: Array) -> tuple[Array, Array]:
        """Points and their log density, from uniforms of shape (count, 1 + size)."""
        base = special.ndtri(uniforms.T[1:])
        base *= self._widths[np.searchsorted(np.cumsum(SHARES)[:-1], uniforms[:, 0])]
        points, log_volume = self.from_base(base)
        return points, self._log_base(base) - log_volume

    def _features(self, hubs: Array) -> Features:
        return _features(hubs, self.scale_hubs, self.spread[self.order[0]])

    @property
    def _widths(self) -> Array:
        return (1 + 1 / np.sqrt(len(self.centre))) ** np.array([0, 1, 2.7])

    def _log_base(self, base: Array) -> Array:
        return self._log_at(np.einsum("ij,ij->j", base, base) / 2)

    def _log_at(self, energy: Array) -> Array:
        widths = self._widths
        heights = np.log(SHARES) - len(self.centre) * np.log(widths * np.sqrt(2 * np.pi))
        # Relative to the widest, no term can overflow. The floor keeps exp off its slow path.
        total = np.ones(energy.shape)
        for height, width in zip(heights[:2], widths, strict=False):
            total += np.exp(
                np.maximum(height - heights[2] - (width**-2 - widths[2] ** -2) * energy, -50)
            )
        return heights[2] - energy / widths[2] ** 2 + np.log(total)


def _stage_rows(stages: int) -> list[slice]:
    return [*(slice(hub, hub + 1) for hub in range(stages - 1)), slice(stages - 1, None)]


def _features(hubs: Array, scale_hubs: int, first_spread: float) -> Features:
    """Bends and soft steps grow no faster than a line, so the fit extends safely to the tails."""
    curved = hubs[:scale_hubs]
    bends = np.sqrt(1 + curved**2)
    steps = curved / bends
    scale = np.vstack([np.ones(hubs.shape[1]), hubs, bends, steps])
    products = [step * hubs[i + 1 :] for i, step in enumerate(steps)]
    if len(curved) and 0.15 < first_spread < 3:
        # The first hub is often a log scale, and effects are multiplied or divided by that scale.
        log_scale = np.clip(hubs[0] * first_spread, -30, 4)
        for factor in (np.exp(log_scale), special.expit(-log_scale - 3)):
            products += [factor[None], factor * hubs[1:]]
    return Features(np.vstack([scale, curved**2, *products]), scale)


def _fit_stage(
    values: Array, scores: Array | None, features: Features, weights: Weights
) -> tuple[Layer, ...]:
    conditional = Conditional.fit(values, features, weights)
    layers: list[Layer] = [conditional]
    values = conditional.to_base(values, features)[0]
    if len(values) > 1:
        if scores is not None:
            scores = scores * conditional.scale(features)
        whitening = Whitening.fit(values, scores, weights)
        layers.append(whitening)
        values = whitening.inverse @ values
        if scores is None:
            correction = Conditional.fit(values, features, weights)
        else:
            scores = whitening.root @ scores
            if rotated := Rotated.fit(values, scores, features, weights):
                layers.append(rotated)
                values = rotated.to_base(values, features)[0]
                scores = rotated.axes @ (rotated.axes.T @ scores * rotated.inner.scale(features))
            correction = Conditional.polish(values, scores, features, weights)
        layers.append(correction)
        values = correction.to_base(values, features)[0]
    return (*layers, Skew.fit(values, weights))


def _find_hubs(
    values: Array, scores: Array | None, weights: Weights, scales: Array | None
) -> tuple[list[int], int]:
    """The coordinates on which the others' residuals depend non-linearly, and how many curve."""
    most = min(len(values) - 1, int(weights.effective / POINTS_PER_HUB))
    if most < 1:
        return [], 0
    if scores is None:
        correlation = (values * weights.values) @ values.T
        ridge = 1e-10 + (len(values) / weights.effective) ** 2
        scores = np.linalg.inv(correlation + ridge * np.eye(len(values))) @ values
    size = np.abs(scores) / (np.abs(scores) @ weights.values + TINY)[:, None]
    sizes = _standardised(np.log(size + 0.3), weights) * weights.values
    residuals = _standardised(np.copysign(np.minimum(size, 5), scores), weights) * weights.values
    levels = _standardised(np.clip(values, -3, 3), weights)
    strength = (levels @ sizes.T) ** 2 + (_standardised(levels**2, weights) @ residuals.T) ** 2
    if scales is not None:
        strength[~np.isin(np.arange(len(values)), scales)] = 0
    hubs = _strongest(strength * weights.effective / 2, [], min(most, MOST_SCALE_HUBS))
    scale_hubs = len(hubs)
    if 0 < scale_hubs < most:
        strength = (_standardised(levels * levels[hubs[0]], weights) @ residuals.T) ** 2
        limit = min(most, scale_hubs + MOST_LOCATION_HUBS)
        hubs = _strongest(strength * weights.effective, hubs, limit)
    return hubs, scale_hubs


def _strongest(strength: Array, hubs: list[int], most: int) -> list[int]:
    """Add hubs while one's strength over the other coordinates, 1 each by chance, stands out."""
    excess = strength - 1
    np.fill_diagonal(excess, 0)
    hubs = list(hubs)
    while len(hubs) < most:
        excess[hubs] = excess[:, hubs] = 0
        total = excess.sum(axis=1)
        if total.max() < 6 + 3 * (len(excess) - len(hubs)):
            break
        hubs.append(int(total.argmax()))
    return hubs


def _standardised(rows: Array, weights: Weights) -> Array:
    centred = rows - (rows @ weights.values)[:, None]
    centred /= np.sqrt(centred**2 @ weights.values + TINY)[:, None]
    return centred
