"""What a random variable's distribution and transform say about the mass of its prior."""

from collections.abc import Collection
from enum import Enum
from typing import Any

import numpy as np
from pymc.distributions import transforms
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import ChainedTransform, IntervalTransform, LogTransform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.vectorization import XRV

from bayescheck.model import private

_IMPROPER = ("FlatRV", "HalfFlatRV")
_UNNORMALISED = ("CARRV", "ICARRV", "CustomDistRV", "CustomSymbolicDistRV")
# As priors of a continuous variable, these lose their atoms.
_WITH_ATOMS = ("CensoredRV", "DiracDeltaRV", private.HurdleRV.__name__)
_ONE_TO_ONE = {"Add", "Sub", "Mul", "Neg", "Exp", "Sigmoid"}


class Mass(Enum):
    """The integral of a free variable's log density, given its parents."""

    ONE = "one"
    CUT = "less than one: a transform keeps part of a normalised distribution"
    UNKNOWN = "unknown"
    INFINITE = "infinite"


def distribution(rv: Any) -> Any:
    """The `Apply` node that draws `rv`, behind any change of labels."""
    node = rv.owner
    while type(node.op).__name__ in ("XTensorFromTensor", "SpecifyShape", "Transpose"):
        node = node.inputs[0].owner
    return node


def core_op(node: Any) -> Any:
    return node.op.core_op if isinstance(node.op, XRV) else node.op


def parameters_of(node: Any) -> list[Any] | None:
    """A distribution's parameters, or None if it does not tell them from its other inputs."""
    op = node.op
    declared = isinstance(op, RandomVariable) or getattr(op, "extended_signature", None)
    return list(op.dist_params(node)) if declared else None


def components(node: Any) -> list[Any]:
    """The distributions that a mixture, a censoring or an imputation is made of."""
    match type(node.op).__name__:
        case "MixtureRV" | private.HurdleRV.__name__:
            return list(node.inputs[2:])
        case "CensoredRV" | "PartialObservedRV":
            return list(node.inputs[:1])
    return []


def is_discrete(rv: Any) -> bool:
    """PyMC makes a float of some truncated and censored counts, and then takes it as continuous."""
    node = distribution(rv)
    if not rv.dtype.startswith("float"):
        return True
    if isinstance(node.op, TruncatedRV):
        base = node.op.base_rv_op
        dtype = base.dtype if isinstance(base, RandomVariable) else base.inner_outputs[-1].dtype
        return not dtype.startswith("float")
    return bool(parts := components(node)) and all(map(is_discrete, parts))


def has_atoms(rv: Any) -> bool:
    """Whether a continuous variable has values of positive probability."""
    node = distribution(rv)
    own = type(core_op(node)).__name__ in _WITH_ATOMS
    return not is_discrete(rv) and (own or any(map(has_atoms, components(node))))


def is_circular(transform: Any) -> bool:
    return type(transform).__name__ == "CircularTransform"


def only_orders(rv: Any, transform: Any) -> bool:
    """Whether the transform keeps exactly the sorted values of independent scalars."""
    if getattr(rv.owner.op, "ndim_supp", None) != 0:
        return False
    default = private.default_transform(rv.owner.op, rv)
    if isinstance(transform, ChainedTransform) and len(transform.transform_list) == 2:
        first, transform = transform.transform_list
        rising = isinstance(first, LogTransform) or first is transforms.logodds
        if not (first is default and (rising or _is_uniform_interval(rv, first))):
            return False
    elif isinstance(transform, transforms.Ordered) and transform.positive:
        return default is transforms.log
    return isinstance(transform, transforms.Ordered) and not transform.positive


def _is_uniform_interval(rv: Any, transform: Any) -> bool:
    if not isinstance(transform, IntervalTransform):
        return False
    bounds = transform.args_fn(*rv.owner.inputs)
    return bounds[0] is not None and all(
        all(each.type.broadcastable) for each in bounds if hasattr(each, "type")
    )


def prior_mass(rv: Any, transform: Any, named: Collection[Any]) -> Mass:
    """`named` are the model's random variables; any other that `rv` draws on is a component."""
    parts = [
        each.owner
        for each in ancestors([rv], blockers=[other for other in named if other is not rv])
        if each.owner and (each is rv or each not in named) and _is_random(each.owner)
    ]
    parts = [_behind_a_bijection(part) or part for part in parts]
    classes = {kind for part in parts for kind in type(core_op(part)).__mro__}
    names = {kind.__name__ for kind in classes}
    if names.intersection(_IMPROPER):
        return Mass.INFINITE
    foreign = any(
        type(core_op(part)).__module__.partition(".")[0] not in ("pymc", "pytensor")
        for part in parts
    )
    continuous = not is_discrete(rv)
    if foreign or names.intersection(_UNNORMALISED + _WITH_ATOMS * continuous):
        return Mass.UNKNOWN
    if isinstance(rv.owner.op, private.LKJCholeskyCovRV):
        scales = rv.owner.inputs[-1]
        if private.default_transform(scales.owner.op, scales) is not transforms.log:
            return Mass.UNKNOWN
    return _transformed_mass(rv, transform)


def _behind_a_bijection(node: Any) -> Any:
    """The one draw that a `CustomDist` maps one to one, as LogitNormal does a Normal; or None."""
    op = node.op
    if not (isinstance(op, CustomSymbolicDistRV) and op.inline_logprob):
        return None
    steps = [each.owner for each in ancestors(op.inner_outputs[:1]) if each.owner]
    draws = {step for step in steps if _is_random(step)}
    if len(draws) != 1 or not (draw := draws.pop()).outputs[-1].dtype.startswith("float"):
        return None
    after = (step for step in steps if draw.outputs[-1] in ancestors(step.inputs))
    names = {type(getattr(step.op, "scalar_op", step.op)).__name__ for step in after}
    return draw if names <= _ONE_TO_ONE else None


def _is_random(node: Any) -> bool:
    return isinstance(node.op, MeasurableOp | XRV)


def _transformed_mass(rv: Any, transform: Any) -> Mass:
    node = distribution(rv)
    default = private.default_transform(core_op(node), rv)
    if _is_default(transform, default, node):
        return Mass.ONE
    if transform is None:
        return Mass.ONE if getattr(core_op(node), "ndim_supp", None) == 0 else Mass.UNKNOWN
    parts = getattr(transform, "transform_list", [transform])
    # Only these are known to map one to one, with the right Jacobian.
    plain = all(type(part).__module__.startswith("pymc.") for part in parts)
    scalar = getattr(core_op(node), "ndim_supp", None) == 0
    keeps_dimension = all(
        part.ndim_supp == 0 or isinstance(part, transforms.Ordered) for part in parts
    )
    wraps = any(is_circular(part) for part in parts)
    whole = scalar or default is None
    return Mass.CUT if plain and keeps_dimension and whole and not wraps else Mass.UNKNOWN


def _is_default(transform: Any, default: Any, node: Any) -> bool:
    if not isinstance(default, IntervalTransform):
        # `pymc.dims` has its own transforms, under the same names.
        same = type(default).__name__ == type(transform).__name__
        return same and not isinstance(default, ChainedTransform)
    if isinstance(transform, IntervalTransform):
        # PyMC makes a new Interval for each variable, from the same code.
        return getattr(transform.args_fn, "__code__", None) is default.args_fn.__code__
    if not isinstance(node.op, XRV) or not hasattr(transform, "lower"):
        return False
    parameters = node.inputs[1 + len(node.op.extra_dims) :]
    bounds = zip(
        default.args_fn(None, None, *(each.values for each in parameters)),
        (transform.lower, transform.upper),
        strict=True,
    )
    return all(_equal_bounds(own, given) for own, given in bounds)


def _equal_bounds(own: Any, given: Any) -> bool:
    """`given` is a constant of `pymc.dims`, and `own` the distribution's bound, if it has one."""
    if own is None:
        return bool(np.isinf(given.data).all())
    source = own.owner.inputs[0] if own.owner else own
    return hasattr(source, "data") and bool(np.array_equal(source.data, given.data))
