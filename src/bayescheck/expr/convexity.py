"""Proofs that a log density is concave, and so has one mode.

The rules are those of disciplined convex and geometric programming (Grant, Boyd and Ye 2006;
Agrawal, Diamond and Boyd 2019).
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import and_

from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.opspecs import CONCAVE_RISING, CONVEX_RISING, Curvature, spec
from bayescheck.expr.shrinking import Term

C = Curvature
_NEGATED = {C.CONVEX: C.CONCAVE, C.CONCAVE: C.CONVEX}
_INVERTED = {C.LOG_CONVEX: C.LOG_CONCAVE, C.LOG_CONCAVE: C.LOG_CONVEX}
_REDUCTIONS = {"logsumexp": CONVEX_RISING, "max": CONVEX_RISING, "min": CONCAVE_RISING}


def is_concave(terms: Sequence[Term]) -> bool:
    return not unproved(terms)


def unproved(terms: Sequence[Term], starts: Collection[int] | None = None) -> list[Term]:
    """The terms not shown to be concave in the variables whose columns begin at `starts`."""
    known: dict[Node, Curvature] = {}
    for node in nodes.ordered(term.node for term in terms):
        given = [known[each] for each in node.inputs]
        if node.op == "columns" and (starts is None or node.detail.start in starts):
            known[node] = C.AFFINE
        elif all(each is C.CONSTANT for each in given):
            known[node] = C.CONSTANT
        else:
            found = _composed(node, known)
            if node.low >= 0 and C.LOG_CONVEX in found:
                found |= C.CONVEX
            known[node] = found
    return [
        term
        for term in terms
        if (term.weights.max() > 0 and C.CONCAVE not in known[term.node])
        or (term.weights.min() < 0 and C.CONVEX not in known[term.node])
    ]


def _mapped(given: Curvature, rule: Mapping[Curvature, Curvature]) -> Curvature:
    return C(sum(rule[each].value for each in rule if each in given))


def _scaled(given: Curvature, factor: Node) -> Curvature:
    if factor.low >= 0 or C.AFFINE in given:
        return given
    return given & C.LOG_AFFINE | (_mapped(given, _NEGATED) if factor.high <= 0 else C.UNKNOWN)


def _log_odds(a: Node, b: Node) -> Node | None:
    """x, if a - b is log(sigmoid(x)) - log(sigmoid(-x)) or its negative, as in NegativeBinomial."""
    first, second = _negated(a), _negated(b)
    if first and second and first.op == second.op == "softplus":
        for one, other in ((first, second), (second, first)):
            if _negated(one.inputs[0]) is other.inputs[0]:
                return other.inputs[0]
    return None


def _negated(node: Node) -> Node | None:
    return node.inputs[1] if node.op == "mul" and node.inputs[0].equals(-1) else None


def _composed(node: Node, known: dict[Node, Curvature]) -> Curvature:
    given = [known[each] for each in node.inputs]
    first, last, common = given[0], given[-1], reduce(and_, given)
    positive = all(each.low >= 0 for each in node.inputs)
    match node.op:
        case "gather" | "broadcast" | "concat":
            return common
        case "where" | "choose" if first is C.CONSTANT:
            return reduce(and_, given[1:])
        case "add" | "sum" | "cumsum":
            return common & (C.AFFINE | C.LOG_CONVEX if positive else C.AFFINE)
        case "sub" if odds := _log_odds(*node.inputs):
            return C.AFFINE if C.AFFINE in known[odds] else C.UNKNOWN
        case "sub":
            return first & _mapped(last, _NEGATED)
        case "mul" | "div" if last is C.CONSTANT:
            return _scaled(first, node.inputs[1])
        case "mul":
            return _scaled(last, node.inputs[0]) if first is C.CONSTANT else common & C.LOG_AFFINE
        case "div":
            return first & _mapped(last, _INVERTED)
        case "linear" | "matmul" | "solve" if C.AFFINE in common:
            linear = len(given) == 1 or C.CONSTANT in (given if node.op == "matmul" else [first])
            return C.AFFINE if linear else C.UNKNOWN
        case "square" | "abs":
            convex = C.AFFINE in first or (positive and C.CONVEX in first)
            return first & C.LOG_AFFINE | (C.CONVEX if convex else C.UNKNOWN)
        case "sqrt" | "pow" if positive and (node.op == "sqrt" or last is C.CONSTANT):
            return first & C.LOG_AFFINE
        case "pow" if node.inputs[0].low >= 0 and last is C.CONSTANT and C.LOG_AFFINE in first:
            return C.LOG_AFFINE
        case "log1p" if positive and C.LOG_CONVEX in first:
            return C.CONVEX
    return _mapped(common, _REDUCTIONS.get(node.op, spec(node).curvature))
