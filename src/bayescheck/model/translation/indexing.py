"""Operations that only move elements. Each is run once on element numbers, to see where they go."""

import math
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import unflatten_index_variables

from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node, gather, positions
from bayescheck.expr.pointwise import apply
from bayescheck.model.translation import scalars
from bayescheck.model.translation.fallback import Unsupported, name_of, native, perform

_MOVE_FIRST = {
    "DimShuffle", "Reshape", "Alloc", "ExtractDiag", "Split", "Repeat", "JoinDims", "SplitDims",
}  # fmt: skip
# Candidates times elements; a larger lookup by a discrete parameter is left to PyTensor.
LARGEST_LOOKUP = 2**22


def lowered(node: Any, inputs: list[Node]) -> list[Node] | None:
    op, name, source = node.op, name_of(node.op), inputs[0]
    if name in _MOVE_FIRST:
        if not all(each.fixed for each in inputs[1:]):
            raise Unsupported
        if name == "Alloc":
            return [nodes.broadcast(source, tuple(int(each.value) for each in inputs[1:]))]
        if name == "DimShuffle" and not source.shape:
            return [nodes.broadcast(source, (1,) * len(op.new_order))]
        retyped = op.make_node(node.inputs[0].astype("int64"), *node.inputs[1:])
        moved = perform(retyped, [positions(source.shape), *(each.value for each in inputs[1:])])
        return [gather(source, index) for index in moved]
    if name == "MakeVector":
        return [nodes.concat(inputs)]
    if name == "Join":
        starts = np.cumsum([0, *(each.size for each in inputs)])
        numbered = [positions(a.shape) + b for a, b in zip(inputs, starts, strict=False)]
        return [gather(nodes.concat(inputs), np.concatenate(numbered, axis=op.axis))]
    if name in ("Subtensor", "AdvancedSubtensor"):
        return [_read(node, source, inputs[1:])]
    if name in ("IncSubtensor", "AdvancedIncSubtensor"):
        return [_written(node, source, inputs[1], inputs[2:])]
    return None


def _index(node: Any, entries: list[Node]) -> list[Any]:
    """The NumPy index of a subtensor op, with a node wherever it depends on a parameter."""
    variables = node.inputs[len(node.inputs) - len(entries) :]
    values = [
        native(entry.value, variable)[()] if entry.fixed else entry
        for entry, variable in zip(entries, variables, strict=True)
    ]
    index = list(unflatten_index_variables(values, node.op.idx_list))
    for entry in index:
        bounds = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else ()
        if any(isinstance(each, Node) for each in bounds) or getattr(entry, "boolean", False):
            raise Unsupported
    return index


def _read(node: Any, source: Node, entries: list[Node]) -> Node:
    index = _index(node, entries)
    varying = [axis for axis, entry in enumerate(index) if isinstance(entry, Node)]
    if not varying:
        return gather(source, positions(source.shape)[tuple(index)])
    if any(getattr(entry, "dtype", None) == np.bool_ for entry in index):
        raise Unsupported
    at_zero = [np.zeros(e.shape, int) if isinstance(e, Node) else e for e in index]
    places = positions(source.shape)[tuple(at_zero)]
    if places.size * math.prod(source.shape[axis] for axis in varying) > LARGEST_LOOKUP:
        raise Unsupported
    choices = []
    for axis in varying:
        choice = index[axis]
        # Indexing an array that holds the index's own element numbers shows how it is broadcast.
        lengths = [choice.size if each == axis else 1 for each in range(len(source.shape))]
        shape = (*source.shape[:axis], choice.size, *source.shape[axis + 1 :])
        numbers = np.broadcast_to(np.arange(choice.size).reshape(lengths), shape)
        probe = (*at_zero[:axis], positions(choice.shape), *at_zero[axis + 1 :])
        choices.append(gather(choice, numbers[probe]))
        strides = np.arange(source.shape[axis]) * math.prod(source.shape[axis + 1 :])
        places = np.add.outer(strides, places)
    options = gather(source, places)
    for choice in reversed(choices):
        options = nodes.choose(choice, options)
    return options


def _written(node: Any, target: Node, update: Node, entries: list[Node]) -> Node:
    index = _index(node, entries)
    if any(isinstance(entry, Node) for entry in index):
        raise Unsupported
    places = positions(target.shape)[tuple(index)]
    dtype, given = (each.dtype for each in node.inputs[:2])
    update = nodes.broadcast(update, places.shape)
    if node.op.set_instead_of_inc:
        update = scalars.cast(update, given, dtype)
        order = np.arange(target.size)
        order[places.ravel()] = target.size + np.arange(places.size)
        return gather(nodes.concat([target, update]), order.reshape(target.shape))
    if getattr(node.op, "ignore_duplicates", False) or not np.can_cast(given, dtype, "same_kind"):
        raise Unsupported
    added = nodes.linear(nodes.scatter_matrix(places, target.size), update, target.shape)
    return scalars.cast(apply("add", target, added), dtype, dtype)
