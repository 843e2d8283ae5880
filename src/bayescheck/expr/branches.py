"""Where an expression changes its form: walls, jumps, kinks and the components of mixtures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.opspecs import spec
from bayescheck.expr.pointwise import apply, substituted
from bayescheck.expr.shrinking import Term

MOST_COMPONENTS = 16


@dataclass(frozen=True)
class Branches:
    """Nodes that change sign where the form changes. `walls` are positive inside the support."""

    walls: list[Node]
    jumps: list[Node]
    kinks: list[Node]

    @classmethod
    def of(cls, outputs: Sequence[Node]) -> Branches:
        found, rest = cls([], [], []), []
        for node in outputs:
            margin = _margin(node.inputs[0]) if node.op == "wall" else None
            if margin is None:
                rest.append(node)
            else:
                # Of many walls only the nearest counts, as for a Uniform's bound and its data.
                many = margin.size > 8
                found.walls.append(nodes.reduce("min", nodes.flat(margin), [0]) if many else margin)
                rest.append(margin)
        for node in nodes.ordered(rest):
            for rule, switches in ((spec(node).jump, found.jumps), (spec(node).kink, found.kinks)):
                if rule and isinstance(switch := rule(apply, node, *node.inputs), Node):
                    switches.append(switch)
        return found


def _margin(condition: Node) -> Node | None:
    if condition.op == "not" and condition.inputs[0].op in ("lt", "le"):
        return _gap(*condition.inputs[0].inputs[::-1])
    return _gap(*condition.inputs) if condition.op in ("lt", "le") else None


def _gap(below: Node, above: Node) -> Node:
    return apply("sub", above, below)


def components(terms: Sequence[Term]) -> Iterator[list[Term]]:
    """The same terms with one mixture narrowed to one of its components, for each in turn."""
    outputs, count = [term.node for term in terms], 0
    for node in nodes.ordered(outputs):
        if node.op == "logaddexp":
            options = [nodes.broadcast(each, node.shape) for each in node.inputs]
        elif node.op == "logsumexp" and len(node.detail) == 1:
            places = np.moveaxis(nodes.positions(node.inputs[0].shape), node.detail[0], 0)
            options = [nodes.gather(node.inputs[0], each) for each in places[:MOST_COMPONENTS]]
        else:
            continue
        # A log of a sum that is subtracted, as in a softmax, is no mixture.
        if any(term.node is node and term.weights.max() < 0 for term in terms):
            continue
        for option in options:
            count += 1
            if count > MOST_COMPONENTS:
                return
            narrowed = substituted(outputs, {node: option})
            yield [Term(each, term.weights) for each, term in zip(narrowed, terms, strict=True)]
