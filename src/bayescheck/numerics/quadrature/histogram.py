"""Fine histograms of many quantities at once, from weighted values with a small spread."""

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array

BINS = 400
BEND = 2.0
NEGLIGIBLE = 1e-14


class Histograms:
    """Bins follow a pilot sample of `values` and `weights`, both (quantities, count).

    They are even on a scale that opens up the bounds `low` and `high` and pulls in the tails.
    """

    def __init__(self, values: Array, weights: Array, low: float, high: float) -> None:
        self._low = low if abs(low) < 1e30 and high > low else None
        self._high = high if abs(high) < 1e30 and self._low is not None else None
        opened = self._opened(values)
        order = np.argsort(opened, axis=1)
        opened = np.take_along_axis(opened, order, 1)
        below = np.take_along_axis(np.broadcast_to(weights, values.shape), order, 1).cumsum(axis=1)
        levels = np.array([1e-9, 0.16, 0.5, 0.84, 1 - 1e-9])[:, None, None] * below[:, -1:]
        marks = np.take_along_axis(opened, (below < levels).sum(axis=2).T, 1).T[..., None]
        first, lower, self._centre, upper, last = marks
        half = np.minimum(self._centre - lower, upper - self._centre)
        fallback = np.maximum((last - first) / 20, 1e-12 * np.abs(self._centre) + 1e-300)
        self._scale = BEND * np.where(half > 0, half, fallback)
        self._start = self._bent(first) - 0.8
        self._width = (self._bent(last) + 0.8 - self._start) / BINS
        self._bends = np.zeros((len(values), BINS + 3))
        self.extremes = np.full((2, len(values)), [[np.inf], [-np.inf]])

    def _opened(self, x: Array) -> Array:
        if self._low is not None:
            x = np.log((x - self._low).clip(1e-300)) - (
                0
                if self._high is None
                else np.log((self._high - x).clip(1e-17 * abs(self._high) + 1e-300))
            )
        return np.nan_to_num(x).clip(-1e300, 1e300)

    def _bent(self, opened: Array) -> Array:
        return np.arcsinh((opened - self._centre) / self._scale)

    def absorb(self, binned: list[Array]) -> None:
        """Add the results of `binned`, joined along their last axis."""
        bends, lowest, highest = binned
        self._bends += bends.sum(axis=-1)
        self.extremes[0] = np.minimum(self.extremes[0], lowest.min(axis=-1))
        self.extremes[1] = np.maximum(self.extremes[1], highest.max(axis=-1))

    def binned(self, values: Array, weights: Array, lines: int) -> list[Array]:
        """Both are (quantities, *grid, count), where the grid has `lines` axes of even steps.

        A value on a grid stands for the stretch to halfway to its neighbours.
        """
        count = len(values)
        weights = np.broadcast_to(weights, values.shape)
        flat, held = values.reshape(count, -1), weights.reshape(count, -1) > NEGLIGIBLE
        extremes = flat.min(1, where=held, initial=np.inf), flat.max(1, where=held, initial=-np.inf)
        places = ((self._bent(self._opened(flat)) - self._start) / self._width).reshape(
            values.shape
        )
        spans = np.full(values.shape, 1e-3)
        if lines:
            axes = tuple(range(1, lines + 1))
            squares = sum(np.gradient(places, axis=axis) ** 2 for axis in axes)
            # Spreading adds variance, which is taken back by drawing each line's values together.
            total = weights.sum(axes, keepdims=True) + 1e-300
            middle = (weights * places).sum(axes, keepdims=True) / total
            spread = (weights * (places - middle) ** 2).sum(axes, keepdims=True)
            added = (weights * squares).sum(axes, keepdims=True) / 12
            shrink = np.sqrt(spread / (spread + added + 1e-300))
            places, spans = middle + shrink * (places - middle), spans + shrink * np.sqrt(squares)
        starts = (places - spans / 2).clip(0, BINS - 1e-3).reshape(count, -1)
        ends = np.maximum((places + spans / 2).clip(0, BINS).reshape(count, -1), starts + 1e-3)
        heights = weights.reshape(count, -1) / (ends - starts)
        rows = np.arange(count)[:, None] * (BINS + 3)
        bends = np.zeros(self._bends.size)
        for edge, rise in ((starts, heights), (ends, -heights)):
            cell = edge.astype(np.intp)
            later = rise * (edge - cell)
            for offset, share in ((0, rise - later), (1, later)):
                bends += np.bincount((cell + rows + offset).ravel(), share.ravel(), len(bends))
        return [each[..., None] for each in (bends.reshape(self._bends.shape), *extremes)]

    def tables(self) -> tuple[Array, Array]:
        """The knots (quantities, BINS + 1), and the mass between each two."""
        bent = self._start + self._width * np.arange(BINS + 1)
        with np.errstate(over="ignore"):
            knots = self._centre + self._scale * np.sinh(bent)
            if self._low is not None and self._high is not None:
                knots = self._low + (self._high - self._low) * special.expit(knots)
            elif self._low is not None:
                knots = self._low + np.exp(knots)
        masses = self._bends.cumsum(axis=1)[:, :BINS]
        return knots, np.where(masses > 1e-12 * masses.max(axis=1, keepdims=True), masses, 0.0)
