"""A cheap copy of a sum over many rows, to search for modes on; and when no copy will do."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.opspecs import spec
from bayescheck.expr.pointwise import apply, reapply
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import DEPTH, Term
from bayescheck.expr.structure import degrees

# Up to two periods within the prior, as for an angle, make no narrow basins.
WIDEST_PHASE = 4 * np.pi


def thinned(terms: Sequence[Term], rows: int) -> tuple[Term, ...]:
    """Each longer term on a stratified sample of `rows`, reweighted. Equal lengths share rows."""

    def thin(term: Term) -> Term:
        edges = np.arange(rows + 1) * term.node.size // rows
        index = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return Term(_taken(term.node, index, {}), term.weights[index] * np.diff(edges))

    return tuple(thin(term) if term.node.size > 2 * rows else term for term in terms)


def _taken(node: Node, index: Array, done: dict[tuple[Node, bytes], Node], depth: int = 0) -> Node:
    """As `gather`, but without computing the other elements."""
    if node.fixed or node.size <= index.size or depth > 2 * DEPTH:
        return nodes.gather(node, index)

    def take(source: Node, places: Array) -> Node:
        key = source, places.tobytes()
        if key not in done:
            done[key] = _taken(source, places.ravel(), done, depth + 1)
        return nodes.reshape(done[key], places.shape)

    def spread(source: Node) -> Array:
        return np.broadcast_to(nodes.positions(source.shape), node.shape).flat[index]

    if node.pointwise:
        inputs = [take(each, spread(each)) if each.shape else each for each in node.inputs]
        return nodes.broadcast(reapply(node, inputs), index.shape)
    if node.op in ("gather", "broadcast"):
        return take(node.inputs[0], nodes.sources(node).flat[index])
    if node.op == "linear":
        return nodes.linear(node.detail[index], node.inputs[0], index.shape)
    if node.op == "concat":
        owners = np.searchsorted(node.detail, index, side="right") - 1
        parts = (
            take(node.inputs[i], index[owners == i] - node.detail[i]) for i in np.unique(owners)
        )
        return nodes.gather(nodes.concat(parts), np.argsort(np.argsort(owners, kind="stable")))
    if node.op in nodes.REDUCTIONS:
        last = range(-len(node.detail), 0)
        places = np.moveaxis(nodes.positions(node.inputs[0].shape), node.detail, last)
        return nodes.reduce(
            node.op, take(node.inputs[0], places.reshape(node.size, -1)[index]), [1]
        )
    return nodes.gather(node, index)


def is_rugged(outputs: list[Node], starts: Collection[int], points: Callable[[], Array]) -> bool:
    """Whether a variable enters an opaque function, a wave or a bump, so basins may be narrow.

    The variables' columns begin at `starts`, and `points` gives some spread like the prior. A bump
    is a decaying function of a distance, as in a spectral line, which may touch only a few rows.
    """
    differences, distances = set[Node](), set[Node]()
    for node in (node for node, degree in degrees(outputs, starts).items() if degree):
        if node.op in ("opaque", "foreign"):
            return True
        if spec(node).periodic:
            phase = (
                apply("div", *node.inputs)
                if spec(node).jump and node.inputs[1:]
                else node.inputs[-1]
            )
            phases = Program([phase])(points())[0]
            if not np.ptp(phases, axis=-1).max() <= WIDEST_PHASE:
                return True
        if not (node.pointwise or node.op in ("gather", "broadcast")):
            continue
        arguments = node.inputs[1:] if node.op == "div" else node.inputs
        if spec(node).decaying and distances.intersection(arguments):
            return True
        if node.op in ("square", "abs") and node.inputs[0] in differences:
            distances.add(node)
        elif node.op in ("add", "sub", "mul", "div", "sqrt", "gather", "broadcast"):
            if distances.intersection(node.inputs):
                distances.add(node)
            elif node.op in ("add", "sub") or differences.intersection(node.inputs):
                differences.update([] if node.low >= 0 else [node])
    return False
