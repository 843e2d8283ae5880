"""A model as nutpie takes it, compiled once and then given each density's data."""

import ctypes
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph import graph_replace

from bayescheck.core.arrays import Array
from bayescheck.model import private
from bayescheck.model.density import Density
from bayescheck.samplers import pymc_side

LARGEST_CALLED_BACK = 3
COSTLIEST_CALLED_BACK = 2e-5


def is_tiny(density: Density) -> bool:
    """Whether a whole run through Python takes less time than nutpie's uncached compiling."""
    return density.size <= LARGEST_CALLED_BACK and density.cost < COSTLIEST_CALLED_BACK


def _once(
    density: Density, key: tuple[Any, ...], build: Callable[[Any], Any]
) -> tuple[pymc_side.ModelCopy, Any]:
    """A copy of the model, and what `build` made of it."""
    starts = density.model.rvs_to_initial_values.values()
    key = (*key, pymc_side.shapes(density), *map(id, starts))
    if key not in density.graphs.memo:
        with pymc_side.own_precision(density), warnings.catch_warnings(action="ignore"):
            copy = pymc_side.ModelCopy(density)
            density.graphs.memo[key] = copy, build(copy.model)
    return density.graphs.memo[key]


def native(density: Density) -> Any:
    """Machine code throughout."""
    # nutpie swaps data by name, so values without a name of their own are compiled in.
    counts = Counter(each.name for each in density.shared)
    named = {
        each.name: v for each, v in density.shared.items() if each.name and counts[each.name] == 1
    }
    fixed = [np.asarray(v).tobytes() for k, v in density.shared.items() if k.name not in named]
    copy, compiled = _once(
        density, ("nutpie", *fixed), lambda model: nutpie.compile_pymc_model(model, var_names=[])
    )
    used = named.keys() & {each.name for each in compiled.shared_var_keys}
    compiled = compiled.with_data(**{name: named[name] for name in used})
    return replace(compiled, initial_point_func=copy.at_data(density, compiled.initial_point_func))


def called_back(density: Density) -> Any:
    """Called through Python, so that only a function that PyTensor caches is compiled."""
    copy, (function, initial_point) = _once(density, ("callback",), _functions)
    call = private.numba_function(function)
    data = [copy.value(density, each) for each in function.get_shared()]

    def log_density(point: Array) -> tuple[float, Array]:
        try:
            value, gradient = call(point, *data)
        except ZeroDivisionError, np.linalg.LinAlgError:
            return -np.inf, np.zeros(density.size)
        return float(value), np.asarray(gradient, dtype=float)

    def for_this_thread() -> Callable[[Array], tuple[float, Array]]:
        # Python would set up and discard a state for nutpie's thread at every call, which takes
        # five times as long as the call. One more hold on it keeps it for the whole run.
        ctypes.pythonapi.PyGILState_Ensure()
        return log_density

    def start(seed: int) -> Array:
        return np.concatenate(
            [np.ravel(each) for each in initial_point(seed).values()], dtype=float
        )

    return from_pyfunc(
        density.size,
        for_this_thread,
        lambda *seeds: lambda point: {"point": point},
        [np.dtype(float)],
        [(density.size,)],
        ["point"],
        make_initial_point_fn=copy.at_data(density, start),
    )


def _functions(model: Any) -> tuple[Any, Any]:
    """The log density with its gradient, and jittered starting points, as `pm.sample` has them."""
    initial_point = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))
    [logp], joined = join_nonshared_inputs(initial_point(0), [model.logp()], model.value_vars)
    point = pt.tensor(dtype="float64", shape=joined.type.shape)
    logp = rewrite_pregrad(graph_replace(logp, {joined: point.astype(joined.dtype)}))
    return pm.compile([point], [logp, pt.grad(logp, point)], mode="NUMBA"), initial_point
