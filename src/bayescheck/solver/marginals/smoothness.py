"""What a quantity's graph shows of its shape, as a function of the continuous parameters."""

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.branches import Branches
from bayescheck.expr.nodes import Node
from bayescheck.expr.opspecs import spec
from bayescheck.expr.structure import LINEAR

_PLAIN = {*LINEAR, "columns", "mul", "square", "exp", "matmul"}
_SELECTING = {"max", "min", "where", "choose"}
_SMOOTH_OR_SHOWN = {*nodes.REDUCTIONS, *_PLAIN, *_SELECTING, "cholesky", "solve", "cumprod"}


def _is_known(node: Node) -> bool:
    return node.op in _SMOOTH_OR_SHOWN or spec(node).kernel is not None


def columns_read(node: Node, size: int) -> Array:
    """A mark on the columns of every variable that `node` reads."""
    read = np.zeros(size, bool)
    for each in nodes.ordered([node]):
        if each.op == "columns":
            read[each.detail] = True
    return read


def _varying(node: Node, discrete: Array, through_steps: bool = True) -> dict[Node, None]:
    """The parts of `node` that move with a continuous parameter."""
    found: dict[Node, None] = {}
    for each in nodes.ordered([node]):
        if each.op == "columns":
            moves = not discrete[each.detail].all()
        else:
            moves = any(part in found for part in each.inputs)
        if moves and (through_steps or not (each.boolean or spec(each).stepwise)):
            found[each] = None
    return found


def black_boxes(node: Node, discrete: Array) -> list[Node]:
    """The operations whose steps and poles, if they have any, the graph does not show."""
    return [each for each in _varying(node, discrete) if not _is_known(each)]


def may_jump(node: Node, discrete: Array) -> bool:
    varying = _varying(node, discrete)
    jumps = Branches.of([node]).jumps
    return any(not _is_known(each) for each in varying) or any(
        _varying(each, discrete) for each in jumps
    )


def is_stepwise(node: Node, discrete: Array) -> bool:
    """Whether it takes only separate values."""
    return node not in _varying(node, discrete, through_steps=False)


def may_have_atoms(node: Node, discrete: Array) -> bool:
    kinked = any(spec(each).kink or each.op in _SELECTING for each in _varying(node, discrete))
    counts = bool(discrete[columns_read(node, len(discrete))].any())
    return kinked or counts or may_jump(node, discrete)


def is_plain(node: Node, discrete: Array) -> bool:
    """Whether it is made of polynomials and exponentials, and of parameters' own transforms.

    A rule that integrates the density integrates such a function too.
    """

    def is_parameter(part: Node) -> bool:
        return part.op == "columns" or (part.op == "gather" and is_parameter(part.inputs[0]))

    return all(
        each.op in _PLAIN or (each.op == "sigmoid" and is_parameter(each.inputs[0]))
        for each in _varying(node, discrete)
    )
