"""Edited copies of a model: with values fixed, with its prior restricted, with new observations."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import LogExpM1
from pymc.logprob import transforms
from pymc.model.fgraph import clone_model
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.translation.tracing import plain_tensor, traced_condition

REGION = "hypothesis"
"""The name of the Potential that `restricted` adds."""
INSIDE = "inside the hypothesis"
"""The name of the Deterministic beside it, true where the condition holds."""

ELEMENTWISE_TRANSFORMS = (
    type(None),
    LogExpM1,
    transforms.CircularTransform,
    transforms.IntervalTransform,
    transforms.LogOddsTransform,
    transforms.LogTransform,
)
LOCATION_SCALE = ("normal", "t", "studentt", "cauchy", "laplace", "logistic")


def copy_of(model: pm.Model) -> pm.Model:
    """An independent copy, at the model's current data and without its starting values."""
    # PyMC clones no model that has an `initval`, so it is handed a view that has none.
    view = object.__new__(type(model.root))
    vars(view).update(vars(model.root))
    view.rvs_to_initial_values = dict.fromkeys(model.root.rvs_to_initial_values)
    with _cloning():
        return clone_model(view)


def with_fixed(model: pm.Model, values: Mapping[str, Array]) -> pm.Model:
    """`pm.do` with whole arrays, in which NaN marks an element that stays free."""
    edited = copy_of(model)
    replacements = {}
    for name, value in values.items():
        variable = edited[name]
        if variable not in edited.free_RVs:
            _require_influence(edited, variable)
        replacements[name] = _like(variable, _replacement(edited, variable, value))
    with _cloning():
        return _without_point_masses(pm.do(edited, replacements))


def rest_of(name: str) -> str:
    """What `with_fixed` calls the elements of a variable that stay free."""
    return f"{name} (rest)"


def restricted(
    model: pm.Model, condition: Callable[[Mapping[str, Any]], Any]
) -> tuple[pm.Model, set[str]] | None:
    """A copy whose Potential REGION is -inf where `condition` fails, and the free variables that
    this depends on. None where `condition` cannot be written as a graph."""
    edited = copy_of(model)
    inside = traced_condition(condition, edited.named_vars)
    if inside is None:
        return None
    pm.Deterministic(INSIDE, inside, model=edited)
    pm.Potential(REGION, pt.switch(inside, 0.0, -np.inf), model=edited)
    above = set(ancestors([inside]))
    return edited, {each.name for each in edited.free_RVs if each in above}


def with_observed_data(model: pm.Model) -> tuple[pm.Model, dict[str, str]]:
    """A copy that holds all its observations in `pm.Data`, and each one's container by name."""
    edited = copy_of(model)
    containers = {}
    for variable in edited.observed_RVs:
        value = edited.rvs_to_values[variable]
        holder = _holder(value, edited)
        if holder is None:
            holder = pytensor.shared(
                value.eval(mode="FAST_COMPILE"),
                name=f"{variable.name}_data",
                shape=value.type.shape,
            )
            while holder.name in edited.named_vars:
                holder.name += "_"
            edited.register_data_var(holder)
            edited.rvs_to_values[variable] = _like(variable, holder)
            edited.values_to_rvs[edited.rvs_to_values[variable]] = edited.values_to_rvs.pop(value)
        containers[variable.name] = holder.name
    for variable in model.free_RVs:
        start = model.rvs_to_initial_values[variable]
        if isinstance(start, str | float | int | list | np.ndarray):
            edited.set_initval(edited[variable.name], start)
    return edited, containers


@contextmanager
def _cloning() -> Iterator[None]:
    with warnings.catch_warnings():
        # The warning is about using a GP object on the copy, which the user never sees.
        warnings.filterwarnings("ignore", "Detected variables likely created by GP")
        yield


def _holder(value: Any, model: pm.Model) -> Any:
    """The `pm.Data` that an observed value is, casts aside."""
    while value not in model.data_vars and value.owner and len(value.owner.inputs) == 1:
        if not any(word in str(value.owner.op) for word in ("Cast", "Identity", "View")):
            return None
        value = value.owner.inputs[0]
    return value if value in model.data_vars and isinstance(value, SharedVariable) else None


def _like(variable: Any, tensor: Any) -> Any:
    """`tensor` with the named dims of `variable`, if that comes from `pymc.dims`."""
    if hasattr(variable.type, "dims") and not hasattr(tensor.type, "dims"):
        from pytensor.xtensor import as_xtensor

        return as_xtensor(tensor, dims=variable.type.dims)
    return tensor


def _require_influence(model: pm.Model, deterministic: Any) -> None:
    if deterministic not in ancestors([*model.observed_RVs, *model.potentials]):
        raise BayescheckError(
            f"The likelihood does not use the Deterministic {deterministic.name!r}, so fixing it "
            "would change nothing. Write the model so that the likelihood is computed from it "
            "(for a difference: b = a + difference), or state the hypothesis as an interval. "
            "A value that has a probability of its own is the interval (value, value)."
        )


def _replacement(model: pm.Model, variable: Any, value: Array) -> Any:
    free = np.flatnonzero(np.isnan(value))
    fixed = pt.constant(np.nan_to_num(value).astype(variable.dtype))
    if not free.size:
        return fixed
    if variable in model.free_RVs:
        rest = _free_elements(model, variable, value.shape, free)
    else:
        rest = plain_tensor(variable.owner.inputs[0]).ravel()[free]
    return pt.specify_shape(fixed.ravel()[free].set(rest).reshape(value.shape), value.shape)


def _free_elements(model: pm.Model, variable: Any, shape: tuple[int, ...], free: Array) -> Any:
    """A new free variable that gives the elements at `free` the prior that they had."""
    transform = model.rvs_to_transforms[variable]
    if not isinstance(transform, ELEMENTWISE_TRANSFORMS) or hasattr(variable.type, "dims"):
        raise BayescheckError(
            f"One element of {variable.name!r} cannot be fixed while the others keep their prior: "
            "they are tied by a constraint or by named dims. Fix the whole of it, or write the "
            "null hypothesis as a model of its own and call `compare`."
        )
    node = variable.owner
    independent = isinstance(node.op, RandomVariable) and node.op.ndim_supp == 0
    if independent:
        parameters = [pt.broadcast_to(each, shape).ravel()[free] for each in node.inputs[2:]]
        rng = pytensor.shared(np.random.default_rng(0))
        rest = node.op.make_node(rng, (free.size,), *parameters).outputs[1]
    else:
        # The fixed elements stay, unused, so that the others keep their marginal prior.
        rest = change_dist_size(variable, (), expand=True)
    model.register_rv(rest, rest_of(variable.name), default_transform=transform)
    return rest if independent else rest.ravel()[free]


def _without_point_masses(model: pm.Model) -> pm.Model:
    """Where a scale is now zero, the variable is its location: tau = 0 in a centred hierarchy."""
    for variable in model.free_RVs:
        op = variable.owner.op
        if getattr(op, "name", None) not in LOCATION_SCALE:
            continue
        *_, location, scale = op.dist_params(variable.owner)
        if not rvs_in_graph([scale]) and not scale.eval(mode="FAST_COMPILE").any():
            shape = tuple(model.eval_rv_shapes()[variable.name])
            at_location = pt.broadcast_to(location, shape).astype(variable.dtype)
            return _without_point_masses(pm.do(model, {variable: at_location}))
    return model
