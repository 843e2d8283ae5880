"""What it takes to hand a density to PyMC's own code: its scale for angles, and its data."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import Variable as Symbolic
from pytensor.graph import graph_replace
from scipy import stats

from bayescheck.core.arrays import Array
from bayescheck.model import families, forward
from bayescheck.model.density import Density, Variable
from bayescheck.model.edits import copy_of
from bayescheck.model.graphs import viewed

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


@contextmanager
def own_precision(density: Density) -> Iterator[None]:
    """The `floatX` that the model was built under; PyMC fails under another.

    It is a global setting, so threads take turns.
    """
    single = any(free.value.dtype == "float32" for free in density.graphs.free.values())
    with _lock, pytensor.config.change_flags(floatX="float32" if single else "float64"):
        yield


class ModelCopy:
    """What PyMC gets in place of the user's model, which it must neither change nor keep alive."""

    def __init__(self, density: Density) -> None:
        original = density.model
        # A nested model is sampled without the one around it.
        self.model = model = copy_of(viewed(original, _parent=None))
        model.check_bounds = original.check_bounds
        twins = {each: model.named_vars[name] for name, each in original.named_vars.items()}
        twins |= {each: model.dim_lengths[dim] for dim, each in original.dim_lengths.items()}
        self._twins = {k: v for k, v in twins.items() if isinstance(k, SharedVariable)}
        self._lock = threading.Lock()
        # Cloning reorders the variables, and their order is that of a point's columns.
        places = {twins[each]: place for place, each in enumerate(original.free_RVs)}
        model.free_RVs.sort(key=places.__getitem__)
        for variable, start in original.rvs_to_initial_values.items():
            if isinstance(start, Symbolic):
                start = graph_replace(start, twins, strict=False)
            model.rvs_to_initial_values[twins[variable]] = start
        self.load(density)

    def load(self, density: Density) -> None:
        for shared, value in density.shared.items():
            if shared in self._twins:
                self._twins[shared].set_value(np.array(value, dtype=shared.dtype))
        for dim in self.model.coords:
            self.model.coords[dim] = tuple(density.coords[dim]) if dim in density.coords else None

    def value(self, density: Density, shared: Any) -> Array:
        """The density's value for a shared variable of the copy."""
        # PyMC does not copy the storage of a shared variable that the model has no name for.
        pairs = ((self._twins.get(each, each), value) for each, value in density.shared.items())
        value = next(value for twin, value in pairs if twin.container is shared.container)
        return np.asarray(value, shared.dtype)

    def at_data[T](self, density: Density, start: Callable[[int], T]) -> Callable[[int], T]:
        """`start`, a function of the copy's data, made one of this density's, in any thread."""

        def loaded(seed: int) -> T:
            with self._lock:
                self.load(density)
                return start(seed)

        return loaded


def shapes(density: Density) -> tuple[tuple[int, ...], ...]:
    """PyMC compiles these in, so they key whatever it has compiled."""
    return tuple(each.shape for each in density.variables)
