"""Element-by-element operations, simplified as they are built.

The rewrites keep logs of tiny probabilities finite (log(1 - sigmoid(x)) is -softplus(x)), and drop
the tests that the range of a value already settles (exp(x) > 0).
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node, broadcast, constant
from bayescheck.expr.opspecs import SPECS, spec
from bayescheck.expr.ranges import value_range

# Functions with f(x) + f(-x) = 1.
SYMMETRIC = ("sigmoid", "ndtr")


def apply(op: str, *operands: Node | float, kernel: Callable[..., Array] | None = None) -> Node:
    """The operation `op` of SPECS, or any other with its `kernel`, under NumPy's broadcasting."""
    given = [each if isinstance(each, Node) else constant(each) for each in operands]
    shapes = {each.shape for each in given}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    inputs = [_smallest(each) for each in given]
    if kernel is None:
        kernel = SPECS[op].kernel
        assert kernel is not None
    if op not in SPECS or not SPECS[op].takes_booleans:
        inputs = [apply("float", each) if each.boolean else each for each in inputs]
    return broadcast(_simplified(op, inputs, kernel), shape)


def reapply(node: Node, inputs: list[Node]) -> Node:
    return apply(node.op, *inputs, kernel=node.kernel)


def truth(node: Node) -> Node:
    return node if node.boolean else apply("not", apply("eq", node, 0.0))


def _smallest(node: Node) -> Node:
    """`node` without repeats that broadcasting will make again."""
    if node.op == "broadcast":
        return node.inputs[0]
    if node.fixed and node.shape and node.size and node.low == node.high:
        return constant(node.value.flat[0], node.magnitude)
    return node


def _simplified(op: str, inputs: list[Node], kernel: Callable[..., Array]) -> Node:
    shapes = {each.shape for each in inputs}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    node = Node(op, tuple(inputs), shape, kernel, pointwise=True)
    node.key = None if kernel is spec(node).kernel else kernel
    if all(each.fixed for each in inputs):
        return nodes.folded(node)
    node.boolean = spec(node).boolean
    node.boolean |= op == "where" and inputs[1].boolean and inputs[2].boolean
    node.low, node.high = value_range(node)
    if node.low == node.high and (node.boolean or op in ("mul", "sign", "wall")):
        return constant(bool(node.low) if node.boolean else node.low)
    node.discrete |= node.boolean or spec(node).stepwise
    # k / 10 must equal 0.3 at k = 3, which 0.1 * k does not.
    rewrite = None if node.discrete and op in ("mul", "div") else _REWRITES.get(op)
    if node.discrete and op == "mul" and inputs[1].fixed:
        node.inputs = node.inputs[::-1]
    return (rewrite and rewrite(*inputs)) or _before_gather(node) or node


def _before_gather(node: Node) -> Node | None:
    """f(a[index]) as f(a)[index], where that is less work or lets a rewrite see `a`."""
    arrays = [each for each in node.inputs if each.shape]
    if len(arrays) != 1 or arrays[0].op != "gather":
        return None
    source = arrays[0].inputs[0]
    if source.op == "linear" and source.size == node.size:
        return None  # Only reshaped, and its rows should stay in sight for pooling.
    if source.size > node.size and not (node.op in ("log", "sub") and _has_plain_log(source)):
        return None
    inputs = [source if each.shape else each for each in node.inputs]
    return nodes.gather(reapply(node, inputs), arrays[0].detail)


def _add(a: Node, b: Node) -> Node | None:
    if b.fixed:
        a, b = b, a
    return b if a.equals(0) else _without_cancellation(a, 1.0, b)


def _sub(a: Node, b: Node) -> Node | None:
    if b.equals(0):
        return a
    if a.equals(0):
        return apply("mul", -1.0, b)
    return _without_cancellation(a, -1.0, b)


def _is_negation(node: Node) -> bool:
    return node.op == "mul" and node.inputs[0].equals(-1)


# 1 + sign * f(x), in a form that keeps its digits as it nears zero.
_ONE_PLUS: dict[tuple[float, str], Callable[[Node], Node]] = {
    (-1, "sigmoid"): lambda x: apply("sigmoid", apply("mul", -1.0, x)),
    (-1, "ndtr"): lambda x: apply("ndtr", apply("mul", -1.0, x)),
    (-1, "exp"): lambda x: apply("mul", -1.0, apply("expm1", x)),
    (1, "expm1"): lambda x: apply("exp", x),
    (1, "erf"): lambda x: apply("mul", 2.0, apply("ndtr", apply("mul", math.sqrt(2), x))),
    (-1, "erf"): lambda x: apply("mul", 2.0, apply("ndtr", apply("mul", -math.sqrt(2), x))),
    (1, "tanh"): lambda x: apply("mul", 2.0, apply("sigmoid", apply("mul", 2.0, x))),
    (-1, "tanh"): lambda x: apply("mul", 2.0, apply("sigmoid", apply("mul", -2.0, x))),
}


def _without_cancellation(shift: Node, factor: float, node: Node) -> Node | None:
    """`shift` + `factor` * `node`, if that is a multiple of one of the forms above."""
    if not (shift.fixed and shift.low == shift.high != 0):
        return None
    if node.op == "mul" and node.inputs[0].fixed and not node.inputs[0].shape:
        factor, node = factor * node.inputs[0].low, node.inputs[1]
    form = _ONE_PLUS.get((factor / shift.low, node.op))
    return form and apply("mul", shift.low, form(node.inputs[0]))


def _mul(a: Node, b: Node) -> Node | None:
    if b.fixed:
        return apply("mul", b, a)
    if a.equals(1):
        return b
    if a.fixed and b.op == "mul" and b.inputs[0].fixed:
        return apply("mul", apply("mul", a, b.inputs[0]), b.inputs[1])
    return apply("square", a) if a is b else None


def _div(a: Node, b: Node) -> Node | None:
    if b.fixed and np.all(np.abs(b.value) > 1e-300):
        return apply("mul", apply("div", 1.0, b), a)
    if b.op == "div" and b.inputs[0].equals(1):
        return apply("mul", a, b.inputs[1])
    if a.equals(1) and b.op == "add":  # The logistic function, written out.
        for one, other in (b.inputs, b.inputs[::-1]):
            if one.equals(1) and other.op == "exp":
                return apply("sigmoid", apply("mul", -1.0, other.inputs[0]))
    return None


def _pow(base: Node, exponent: Node) -> Node | None:
    if exponent.equals(1):
        return base
    if exponent.equals(2):
        return apply("square", base)
    return apply("sqrt", base) if exponent.equals(0.5) else None


def _has_plain_log(node: Node, depth: int = 6) -> bool:
    """Whether `node` is positive, with a log that can be had without taking it."""
    if not node.low > 0 or depth == 0:
        return False
    if node.op in ("mul", "div", "pow", "sqrt", "square", "gather", "broadcast", "sum"):
        factors = node.inputs[:1] if node.op == "pow" else node.inputs
        positive = all(each.low > 0 for each in factors)
        return positive and any(_has_plain_log(each, depth - 1) for each in factors)
    if node.op == "add":
        return all(
            each.low > 0 and (each.fixed or _has_plain_log(each, depth - 1)) for each in node.inputs
        )
    if node.op == "choose":
        return _has_plain_log(node.inputs[1], depth - 1)
    return node.op == "exp" or node.op in SYMMETRIC


def _log(x: Node) -> Node | None:
    if _is_negation(x) and x.inputs[1].op == "expm1":
        return apply("log1mexp", x.inputs[1].inputs[0])
    if x.op == "exp":
        return x.inputs[0]
    if x.op == "sigmoid":
        return apply("mul", -1.0, apply("softplus", apply("mul", -1.0, x.inputs[0])))
    if x.op == "ndtr":
        return apply("log_ndtr", x.inputs[0])
    if x.op == "where" and all(
        2 * each.size <= x.size or _has_plain_log(each) for each in x.inputs[1:]
    ):
        return apply("where", x.inputs[0], *(apply("log", each) for each in x.inputs[1:]))
    if not _has_plain_log(x) or x.op == "gather":
        return None
    if x.op == "choose":
        return nodes.choose(x.inputs[0], apply("log", x.inputs[1]))
    first = apply("log", x.inputs[0])
    match x.op:
        case "sum":
            return nodes.reduce("logsumexp", first, x.detail)
        case "sqrt" | "square":
            return apply("mul", 0.5 if x.op == "sqrt" else 2.0, first)
        case "pow":
            return apply("mul", x.inputs[1], first)
    combined = {"mul": "add", "div": "sub", "add": "logaddexp"}[x.op]
    return apply(combined, first, apply("log", x.inputs[1]))


def _log1p(x: Node) -> Node | None:
    if x.op == "exp":
        return apply("softplus", x.inputs[0])
    total = _without_cancellation(constant(1.0), 1.0, x)
    return total and apply("log", total)


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.low == condition.high:
        return a if condition.low else b
    if condition.op == "not":
        return apply("where", condition.inputs[0], b, a)
    return None


def _square(x: Node) -> Node | None:
    return x.inputs[0] if x.op == "sqrt" and x.inputs[0].low >= 0 else None


def _without(neutral: float) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: b if a.equals(neutral) else a if b.equals(neutral) else None


def _winner(op: str) -> Callable[[Node, Node], Node | None]:
    def rewrite(a: Node, b: Node) -> Node | None:
        for small, large in ((a, b), (b, a)):
            if small.high <= large.low:
                return large if op == "maximum" else small
        return None

    return rewrite


_REWRITES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "square": _square,
    "log": _log,
    "log1p": _log1p,
    "where": _where,
    "and": _without(1),
    "or": _without(0),
    "maximum": _winner("maximum"),
    "minimum": _winner("minimum"),
    "abs": lambda x: x if x.low >= 0 else None,
    "not": lambda x: x.inputs[0] if x.op == "not" else None,
    "float": lambda x: None if x.boolean else x,
}


def substituted(outputs: list[Node], replacements: dict[Node, Node]) -> list[Node]:
    """`outputs`, with some nodes replaced by others of the same shape."""
    new = dict(replacements)
    for node in nodes.ordered(outputs):
        if node not in new and any(each in new for each in node.inputs):
            new[node] = replace(node, inputs=tuple(new.get(each, each) for each in node.inputs))
    return [new.get(node, node) for node in outputs]
