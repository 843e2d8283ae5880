"""Every private name of PyMC, PyTensor, nutpie or ArviZ that we use. A test watches each."""

from typing import Any

from pymc.distributions.dist_math import _std_normal_lccdf
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import equal_computations

HurdleRV: Any = _HurdleRV
LKJCholeskyCovRV: Any = _LKJCholeskyCovRV


def default_transform(op: Any, rv: Any) -> Any:
    """The transform that PyMC gives `rv` when the user names none."""
    return _default_transform(op, rv)


def printed_family(op: Any) -> str:
    """The name under which PyMC prints a distribution."""
    return str(getattr(op, "_print_name", (type(op).__name__,))[0])


def normal_tail_argument(variable: Any) -> Any:
    """z, if `variable` is PyMC's expression for log P(Z > z); otherwise None."""
    step = variable
    for place, name in ((2, "Switch"), (0, "Sub"), (0, "Sub"), (0, "Log"), (0, "Erfcx")):
        if not step.owner or type(getattr(step.owner.op, "scalar_op", None)).__name__ != name:
            return None
        step = step.owner.inputs[place]
    z = variable.owner.inputs[0].owner.inputs[0]
    return z if equal_computations([variable], [_std_normal_lccdf(z)], [z], [z]) else None


def numba_function(function: Any) -> Any:
    """What a function compiled by Numba calls: its inputs, then its shared values, unchecked."""
    return function.vm.jit_fn
