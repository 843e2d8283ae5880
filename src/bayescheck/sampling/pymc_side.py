"""What it takes to hand a density to PyMC's own code: its scale for angles, and its data."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
from scipy import stats

from bayescheck.core.arrays import Array
from bayescheck.density import families, forward
from bayescheck.density.density import Density, Variable

_lock = threading.RLock()


def angles(density: Density) -> list[Variable]:
    free = density.graphs.free
    return [each for each in density.variables if families.is_circular(free[each.name].transform)]


def to_pymc_scale(density: Density, points: Array) -> Array:
    values = points.copy()
    for each in angles(density):
        angle = density.values([each.name], points)[each.name]
        values[:, each.columns] = angle.reshape(len(points), -1)
    return values


def from_pymc_scale(density: Density, values: Array) -> Array:
    points = values.astype(float)
    for each in angles(density):
        angle = points[:, each.columns]
        points[:, each.columns] = forward.unconstrained(density, each.name, points, angle)
    return np.where(density.discrete, points.round(), points)


def log_stretch(density: Density, points: Array) -> Array:
    """By how much our log density exceeds PyMC's, for stretching each period over the line."""
    total = np.zeros(len(points))
    for each in angles(density):
        total += np.sum(np.log(2 * np.pi) + stats.logistic.logpdf(points[:, each.columns]), axis=1)
    return total


def own_precision(density: Density) -> Any:
    """A context with the `floatX` that the model was built under; PyMC fails under another."""
    single = any(free.value.dtype == "float32" for free in density.graphs.free.values())
    return pytensor.config.change_flags(floatX="float32" if single else "float64")


@contextmanager
def holding_data(density: Density) -> Iterator[None]:
    """Lend the model the density's data, where they differ, and put its own back afterwards."""
    with _lock, own_precision(density):
        own = {
            shared: shared.get_value()
            for shared, value in density.shared.items()
            if not np.array_equal(shared.get_value(borrow=True), value)
        }
        try:
            for shared in own:
                shared.set_value(np.asarray(density.shared[shared], dtype=shared.dtype))
            yield
        finally:
            for shared, value in own.items():
                shared.set_value(value)


def shapes(density: Density) -> tuple[tuple[int, ...], ...]:
    """PyMC compiles these in, so they key whatever it has compiled."""
    return tuple(each.shape for each in density.variables)
