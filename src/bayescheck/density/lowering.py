"""From PyTensor variables to nodes, with the data filled in."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.basic import XOp

from bayescheck.density import fallback, operations, private
from bayescheck.density.algebra import nodes, pointwise
from bayescheck.density.algebra.nodes import Node, datum, gather, positions
from bayescheck.density.fallback import Unsupported

# Steps times operations; a longer scan is left to PyTensor.
LONGEST_UNROLLING = 200_000


class Lowering:
    """Translates on demand. `leaf` gives the node of a variable that is not to be looked into."""

    def __init__(self, leaf: Callable[[Any], Node | None]) -> None:
        self._leaf = leaf
        self._done: dict[Any, Node] = {}

    def __call__(self, variable: Any) -> Node:
        try:
            return self.translate(variable)
        except Unsupported:
            self._done[variable] = fallback.compiled(variable, self._leaf)
            return self._done[variable]

    def translate(self, variable: Any) -> Node:
        done, stack = self._done, [variable]
        while stack:
            current = stack[-1]
            if current in done:
                stack.pop()
            elif (node := self._leaf(current) or _root(current)) is not None:
                done[current] = node
            elif (z := private.normal_tail_argument(current)) is not None:
                # One call, where PyMC's form has a switch that would pass for a kink.
                done[current] = pointwise.apply(
                    "log_ndtr", pointwise.apply("mul", -1.0, self.translate(z))
                )
            elif missing := [each for each in current.owner.inputs if each not in done]:
                stack.extend(missing)
            else:
                outputs = _lowered(current.owner, [done[each] for each in current.owner.inputs])
                done.update(zip(current.owner.outputs, outputs, strict=True))
        return done[variable]


NOTHING = datum(None)


def _root(variable: Any) -> Node | None:
    if isinstance(variable.type, RandomType):
        return NOTHING
    if isinstance(variable, Constant):
        return _constant(variable)
    if variable.owner is None:
        raise Unsupported
    return None


def _constant(variable: Any) -> Node:
    data = variable.data
    return _scalar(data.item()) if getattr(data, "shape", None) == () else datum(data)


@lru_cache(maxsize=256, typed=True)
def _scalar(value: Any) -> Node:
    return datum(value)


def _inlined(inner: Sequence[Any], given: Sequence[Node], outputs: Sequence[Any]) -> list[Node]:
    bound: Mapping[Any, Node] = dict(zip(inner, given, strict=True))
    lowering = Lowering(bound.get)
    return [lowering.translate(each) for each in outputs]


def _lowered(apply: Any, inputs: list[Node]) -> list[Node]:
    op = apply.op
    result = operations.lowered(apply, inputs)
    if result is not None:
        return result
    if isinstance(op, OpFromGraph):
        return _inlined(op.inner_inputs, inputs, op.inner_outputs)
    if isinstance(op, Blockwise) and op.batch_ndim(apply) == 0:
        return _lowered(op.core_op.make_node(*apply.inputs), inputs)
    if isinstance(op, Scan):
        return _unrolled(op, inputs)
    if isinstance(op, XOp):
        slices = tuple(_whole_slice(each.value) if each.fixed else None for each in inputs)
        dummies, outputs = _without_dims(apply, slices)
        return _inlined(dummies, inputs, outputs)
    return fallback.performed(apply, inputs)


def _whole_slice(value: Any) -> slice | None:
    if not isinstance(value, slice):
        return None
    return slice(
        *(None if end is None else int(end) for end in (value.start, value.stop, value.step))
    )


@lru_cache(maxsize=1024)
def _without_dims(apply: Any, slices: tuple[slice | None, ...]) -> tuple[list[Any], list[Any]]:
    """An operation of `pymc.dims` as one on plain tensors. Its rewrites need slices spelled out."""
    dummies = [
        each.type.make_constant(cut) if cut else each if isinstance(each, Constant) else each.type()
        for each, cut in zip(apply.inputs, slices, strict=True)
    ]
    outputs = apply.clone_with_new_inputs(dummies).outputs
    plain = rewrite_graph(outputs, include=("lower_xtensor",))
    if any(each.owner and type(each.owner.op) is type(apply.op) for each in plain):
        raise Unsupported
    return dummies, list(plain)


def _rows(node: Node) -> list[Node]:
    return [gather(node, row) for row in positions(node.shape)]


def _unrolled(op: Any, inputs: list[Node]) -> list[Node]:
    """A scan written out step by step, so that its structure can be read like any other."""
    info = op.info
    if info.as_while or info.n_mit_mot or not inputs[0].fixed:
        raise Unsupported
    steps = int(inputs[0].value)
    if steps * len(op.fgraph.apply_nodes) > LONGEST_UNROLLING or (steps == 0 and info.n_nit_sot):
        raise Unsupported
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    counts = [1, info.n_seqs, len(taps), info.n_untraced_sit_sot, info.n_nit_sot]
    ends = np.cumsum(counts).tolist()
    sequences = [_rows(each) for each in inputs[ends[0] : ends[1]]]
    buffers, carried = inputs[ends[1] : ends[2]], inputs[ends[2] : ends[3]]
    histories = [_rows(each)[: -min(lags)] for each, lags in zip(buffers, taps, strict=True)]
    histories += [[] for _ in range(info.n_nit_sot)]
    for step in range(steps):
        recalled = [past[lag] for past, lags in zip(histories, taps, strict=False) for lag in lags]
        given = [*(each[step] for each in sequences), *recalled, *carried, *inputs[ends[4] :]]
        outputs = _inlined(op.inner_inputs, given, op.inner_outputs)
        for history, output in zip(histories, outputs, strict=False):
            history.append(output)
        carried = outputs[len(histories) :]
    stacked = []
    for history in histories:
        shape = history[-1].shape
        if any(each.size != math.prod(shape) for each in history):
            raise Unsupported
        stacked.append(nodes.reshape(nodes.concat(history), (len(history), *shape)))
    return [*stacked, *carried]
