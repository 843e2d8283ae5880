"""Operations with no batched form here: PyTensor runs them, one point at a time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import walk

from bayescheck.core.arrays import Array
from bayescheck.expr.nodes import Node, columns_used, datum
from bayescheck.expr.program import Program

# What operations raise for values that they cannot take. LinAlgError is a ValueError.
REJECTIONS = (ValueError, IndexError, ArithmeticError, AssertionError)


class Unsupported(Exception):
    """A graph cannot be written with nodes, mostly because a shape depends on a parameter."""


def name_of(op: Any) -> str:
    """The class of one of PyTensor's or PyMC's operations. Another's namesake gets no name."""
    kind = type(op)
    return kind.__name__ if kind.__module__.startswith(("pytensor.", "pymc.")) else ""


def native(value: Any, variable: Any) -> Any:
    """A node's value, in the dtype that PyTensor expects of `variable`."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    dtype = np.dtype(variable.type.dtype)
    with np.errstate(invalid="ignore"):
        return np.asarray(value, dtype=float if dtype.kind == "f" else dtype)


def perform(apply: Any, values: list[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in apply.outputs]
    arguments = [native(*pair) for pair in zip(values, apply.inputs, strict=True)]
    try:
        apply.op.perform(apply, arguments, storage)
    except NotImplementedError as error:
        raise Unsupported from error
    return [cell[0] for cell in storage]


def performed(apply: Any, inputs: list[Node]) -> list[Node]:
    """The outputs of one operation, from its own `perform`."""
    if all(each.fixed for each in inputs):
        return [datum(each) for each in perform(apply, [each.value for each in inputs])]
    if type(apply.op).__name__ in ("Nonzero", "Unique", "ARange", "Repeat"):
        raise Unsupported
    return [
        _opaque(lambda values, _, place=place: perform(apply, values)[place], inputs)  # type: ignore[misc]
        for place in range(len(apply.outputs))
    ]


def compiled(variable: Any, leaf: Callable[[Any], Node | None]) -> Node:
    """A whole graph as one compiled function of its leaves."""
    leaves: dict[Any, Node] = {}

    def expand(current: Any) -> list[Any]:
        node = leaf(current)
        if node is not None:
            leaves[current] = node
        return [] if node is not None or current.owner is None else current.owner.inputs

    list(walk([variable], expand))
    arrays = {
        each: each.type.make_constant(native(leaves.pop(each).value, each).astype(each.dtype))
        for each in list(leaves)
        if isinstance(each, Constant)
    }
    dummies = {each: each.type() for each in leaves}
    graph = clone_replace(variable, dummies | arrays)
    function = pm.compile(list(dummies.values()), graph, on_unused_input="ignore")
    generators = find_rng_nodes([graph])

    def call(values: list[Any], rng: np.random.Generator | None) -> Any:
        if generators and rng is not None:
            reseed_rngs(generators, int(rng.integers(2**62)))
        pairs = zip(values, leaves, strict=True)
        return function(*(np.asarray(value, each.type.dtype) for value, each in pairs))

    return _opaque(call, list(leaves.values()))


def _opaque(call: Callable[[list[Any], Any], Any], inputs: list[Node]) -> Node:
    def at(arrays: tuple[Array, ...], row: int) -> list[Any]:
        return [
            node.value if node.fixed else np.array(array[..., row % array.shape[-1]])
            for node, array in zip(inputs, arrays, strict=True)
        ]

    def example(guesses: list[float]) -> Array:
        """A result at the first of these points that the operation takes, for its shape."""
        rng, point = np.random.default_rng(0), np.full((1, columns_used(inputs)), guesses[0])
        try:
            with np.errstate(all="ignore"):
                return np.asarray(call(at(tuple(Program(inputs)(point, rng=rng)), 0), rng))
        except REJECTIONS:
            if not guesses[1:]:
                raise
            return example(guesses[1:])

    first = example([0.5, 1.0, 2.3, -0.7, 0.01, 10.0])

    def kernel(rng: np.random.Generator | None, count: int, *arrays: Array) -> Array:
        result = np.full((*first.shape, count), np.nan)
        for row in range(count):
            # A point that the operation rejects stays NaN, and spoils no other.
            with suppress(*REJECTIONS):
                result[..., row] = call(at(arrays, row), None if row else rng)
        return result > 0 if first.dtype == bool else result

    node = Node("opaque", tuple(inputs), first.shape, kernel, key=kernel)
    if first.dtype == bool:
        node.low, node.high, node.boolean = 0.0, 1.0, True
    return node
