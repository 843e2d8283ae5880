"""Interval arithmetic: bounds that hold for every element of a pointwise node."""

import math

import numpy as np

from bayescheck.expr.nodes import HUGE, TINY, Node, hull
from bayescheck.expr.opspecs import spec

UNKNOWN = (math.nan, math.nan)


def value_range(node: Node) -> tuple[float, float]:
    """Bounds in exact arithmetic, so exp(x) is above zero even where a float would underflow."""
    if node.op == "where":
        return hull(node.inputs[1:])
    if node.op == "wall":
        return (0.0, 0.0) if node.inputs[0].equals(1) else (-math.inf, 0.0)
    if node.boolean:
        certain, possible = _truth_range(node.op, node.inputs[0], node.inputs[-1])
        return float(certain), float(possible)
    if node.op in ("maximum", "minimum") and not math.isnan(hull(node.inputs)[0]):
        pick = max if node.op == "maximum" else min
        return pick(each.low for each in node.inputs), pick(each.high for each in node.inputs)
    if not all(each.finite for each in node.inputs):
        return UNKNOWN
    low, high = _finite_range(node, node.inputs[0], node.inputs[-1])
    if math.isnan(low) or math.isnan(high):
        return UNKNOWN
    keeps_sign = node.op in ("mul", "div", "square", "sqrt")
    if spec(node).positive or (keeps_sign and all(each.low > 0 for each in node.inputs)):
        low, high = max(low, TINY), max(high, TINY)
    return min(max(low, -HUGE), HUGE), max(min(high, HUGE), -HUGE)


def _truth_range(op: str, a: Node, b: Node) -> tuple[bool, bool]:
    """Whether the test is certain to hold, and whether it can."""
    match op:
        case "lt":
            return a.high < b.low, not a.low >= b.high
        case "le":
            return a.high <= b.low, not a.low > b.high
        case "eq":
            return a.low == a.high == b.low == b.high, not (a.high < b.low or a.low > b.high)
        case "and":
            return bool(a.low and b.low), bool(a.high and b.high)
        case "or":
            return bool(a.low or b.low), bool(a.high or b.high)
        case "not":
            return not a.high, not a.low
    return False, not a.finite


def _finite_range(node: Node, a: Node, b: Node) -> tuple[float, float]:
    if a.low > spec(node).rising_above:
        with np.errstate(all="ignore"):
            ends = node.kernel(*(np.array([each.low, each.high], float) for each in node.inputs))
        return float(ends[0]), float(ends[1])
    match node.op:
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "div" if b.low > 0 or b.high < 0:
            corners = [x / y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "abs" | "square":
            low, high = max(a.low, -a.high, 0.0), max(-a.low, a.high)
            return (low, high) if node.op == "abs" else (low * low, high * high)
        case "pow" if a.low > 0:
            return TINY, HUGE
        case "gammaln" if a.low > 0:
            return -1.0, HUGE
    return spec(node).bounds or UNKNOWN
