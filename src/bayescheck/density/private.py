"""Every private name of PyMC, PyTensor, nutpie or ArviZ that we use. A test watches each."""

from typing import Any

from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform

HurdleRV: Any = _HurdleRV
LKJCholeskyCovRV: Any = _LKJCholeskyCovRV


def default_transform(op: Any, rv: Any) -> Any:
    """The transform that PyMC gives `rv` when the user names none."""
    return _default_transform(op, rv)


def printed_family(op: Any) -> str:
    """The name under which PyMC prints a distribution."""
    return str(getattr(op, "_print_name", (type(op).__name__,))[0])
