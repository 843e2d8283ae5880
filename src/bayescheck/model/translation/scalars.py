"""The node for each of PyTensor's scalar operations, in each dtype.

Nodes hold whole numbers as floats, and float32 is promoted. An operation that is not listed here,
or not for these dtypes, is computed by PyTensor's own `perform`, on the whole batch.
"""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import apply, truth
from bayescheck.model.translation.fallback import Unsupported, perform

_DIRECT = {
    ps.Sub: "sub", ps.TrueDiv: "div", ps.IntDiv: "floor_divide", ps.Mod: "mod", ps.Pow: "pow",
    ps.Sqr: "square", ps.Sqrt: "sqrt", ps.Exp: "exp", ps.Expm1: "expm1", ps.Log: "log",
    ps.Log1p: "log1p", ps.Abs: "abs", ps.Sign: "sign", ps.Floor: "floor", ps.Ceil: "ceil",
    ps.Trunc: "trunc", ps.RoundHalfToEven: "rint", ps.Sin: "sin", ps.Cos: "cos", ps.Tanh: "tanh",
    ps.Sigmoid: "sigmoid", ps.Softplus: "softplus", ps.Log1mexp: "log1mexp", ps.Erf: "erf",
    ps.GammaLn: "gammaln", ps.Psi: "psi", ps.LT: "lt", ps.LE: "le", ps.EQ: "eq",
    ps.IsNan: "isnan", ps.IsInf: "isinf", ps.ArcTan: "arctan", ps.Sinh: "sinh", ps.Cosh: "cosh",
    ps.ArcSinh: "arcsinh", ps.Erfcx: "erfcx",
}  # fmt: skip
_VARIADIC = {ps.Add: "add", ps.Maximum: "maximum", ps.Minimum: "minimum"}
_WAVES = (ps.Tan, ps.J0, ps.J1, ps.Jv)
# On whole numbers these work bit by bit.
_ON_BOOLEANS = {ps.AND: "and", ps.OR: "or", ps.Invert: "not"}


def _product(a: Node, b: Node) -> Node:
    return apply("and" if a.boolean and b.boolean else "mul", a, b)


def _clipped(x: Node, low: Node, high: Node) -> Node:
    within = apply("minimum", apply("maximum", x, low), high)
    return within if low.high <= high.low else apply("where", apply("lt", x, low), low, within)


def _rounded_away(x: Node) -> Node:
    return apply("mul", apply("sign", x), apply("floor", apply("add", apply("abs", x), 0.5)))


_COMPOSED: dict[type, Callable[..., Node]] = {
    **{kind: partial(apply, op) for kind, op in _DIRECT.items()},
    **{
        kind: lambda *inputs, op=op: reduce(partial(apply, op), inputs)
        for kind, op in _VARIADIC.items()
    },
    ps.Identity: lambda x: x,
    ps.Second: lambda a, b: nodes.broadcast(b, np.broadcast_shapes(a.shape, b.shape)),
    ps.Mul: lambda *inputs: reduce(_product, inputs),
    ps.Neg: lambda x: apply("mul", -1.0, x),
    ps.Reciprocal: lambda x: apply("div", 1.0, x),
    ps.GT: lambda a, b: apply("lt", b, a),
    ps.GE: lambda a, b: apply("le", b, a),
    ps.NEQ: lambda a, b: apply("not", apply("eq", a, b)),
    ps.Switch: lambda condition, a, b: apply("where", truth(condition), a, b),
    ps.Exp2: lambda x: apply("pow", 2.0, x),
    ps.Clip: _clipped,
    ps.RoundHalfAwayFromZero: _rounded_away,
    ps.Erfc: lambda x: apply("mul", 2.0, apply("ndtr", apply("mul", -math.sqrt(2), x))),
}


def cast(node: Node, source: str, target: str) -> Node:
    """`node`, whose values are of the dtype `source`, as the dtype `target` would hold them."""
    dtype = np.dtype(target)
    if dtype.kind == "b":
        return truth(node)
    rounds = dtype.kind != "f" and np.dtype(source).kind == "f"
    node = apply("trunc" if rounds else "float", node)
    if dtype.kind == "f" or dtype == np.int64:
        return node
    limits = np.iinfo(dtype)
    if limits.min <= node.low and node.high <= limits.max:
        return node
    wrapped = apply("overflow", node, kernel=_overflow(dtype))
    if not wrapped.fixed and wrapped.op == "overflow":
        wrapped.low, wrapped.high = float(limits.min), float(limits.max)
    return wrapped


@cache
def _overflow(dtype: np.dtype[Any]) -> Callable[[Array], Array]:
    return lambda x: x.astype(np.int64).astype(dtype).astype(float)


def lowered(op: Any, node: Any, inputs: list[Node]) -> Node:
    """The one output of `node`, which applies the scalar operation `op` to each element."""
    kind, dtype = type(op), node.outputs[0].dtype
    given = tuple(each.dtype for each in node.inputs)
    if any(each.startswith("complex") for each in (dtype, *given)):
        raise Unsupported
    if kind is ps.Cast:
        return cast(inputs[0], given[0], dtype)
    if kind in _ON_BOOLEANS and dtype == "bool":
        return apply(_ON_BOOLEANS[kind], *map(truth, inputs))
    # In a small integer these can overflow by more digits than a float holds, or divide by zero.
    narrow = not dtype.startswith("float") and dtype != "int64"
    if kind in _COMPOSED and not (narrow and kind in (ps.Pow, ps.IntDiv, ps.Mod)):
        result = _COMPOSED[kind](*inputs)
    else:
        own = kind.__module__.startswith("pytensor.") and not hasattr(op, "fgraph")
        name = "wave" if kind in _WAVES else "special" if own else "foreign"
        result = apply(name, *inputs, kernel=_kernel(op, given))
    return result if dtype.startswith("float") else cast(result, dtype, dtype)


@cache
def _kernel(op: Any, dtypes: tuple[str, ...]) -> Callable[..., Array]:
    # Inputs with no axes, so that `perform` accepts arrays of any shape.
    scalars = [pt.scalar(dtype="float64" if each.startswith("float") else each) for each in dtypes]
    node = Elemwise(op).make_node(*scalars)
    return lambda *arrays: perform(node, list(arrays))[0].astype(float, copy=False)
