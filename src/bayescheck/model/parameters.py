"""A distribution's family and parameters, as the closed forms read them."""

from pytensor.tensor.random.op import RandomVariable

from bayescheck.expr.nodes import Node
from bayescheck.model.density import Density


def family(density: Density, name: str) -> str:
    """For instance "Gamma". It is empty for anything but one of PyMC's own plain distributions."""
    rv = density.graphs.random.get(name)
    kind = type(rv.owner.op) if rv is not None else object
    own = issubclass(kind, RandomVariable) and kind.__module__.startswith(("pymc.", "pytensor."))
    return kind.__name__.removesuffix("RV") if own else ""


def parameters(density: Density, name: str) -> list[Node]:
    """As PyTensor holds them: a Gamma or an Exponential has a scale, and not a rate."""
    node = density.graphs.random[name].owner
    return [density.lower(each) for each in node.op.dist_params(node)]
