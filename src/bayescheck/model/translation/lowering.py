"""From PyTensor variables to nodes, with the data filled in."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.basic import XOp

from bayescheck.core.errors import BayescheckError
from bayescheck.expr import nodes, pointwise
from bayescheck.expr.nodes import Node, datum, gather, positions
from bayescheck.model import private
from bayescheck.model.translation import fallback, operations
from bayescheck.model.translation.fallback import Unsupported
from bayescheck.model.translation.scans import scanned


class Incomputable(BayescheckError, ValueError):
    """Shapes or indices do not agree."""


class Lowering:
    """Translates on demand. `leaf` gives the node of a variable that is not to be looked into."""

    def __init__(self, leaf: Callable[[Any], Node | None]) -> None:
        self._leaf = leaf
        self._done: dict[Any, Node] = {}
        self._compiled: set[Any] = set()

    def __call__(self, variable: Any) -> Node:
        try:
            try:
                return self.translate(variable)
            except Unsupported:
                return self.compiled(variable)
        except (ValueError, IndexError, AssertionError) as error:
            raise Incomputable(
                f"{repr(variable.name.removesuffix('_logprob')) if variable.name else 'The model'} "
                f"cannot be computed with these data: {str(error).splitlines()[0]}. Check that the "
                "shapes and indices of its data and parameters agree."
            ) from error

    def compiled(self, variable: Any) -> Node:
        """From now on `variable` is left to PyTensor."""
        if variable not in self._compiled:
            self._done[variable] = fallback.compiled(variable, self._leaf)
            self._compiled.add(variable)
        return self._done[variable]

    def is_compiled(self, variable: Any) -> bool:
        return variable in self._compiled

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
                outputs = self._applied(current.owner, [done[e] for e in current.owner.inputs])
                done.update(zip(current.owner.outputs, outputs, strict=True))
        return done[variable]

    def _inlined(
        self, inner: Sequence[Any], given: list[Node], outputs: Sequence[Any]
    ) -> list[Node]:
        bound = dict(zip(inner, given, strict=True))
        lowering = Lowering(lambda each: bound.get(each) or self._leaf(each))
        return [lowering.translate(each) for each in outputs]

    def _applied(self, apply: Any, inputs: list[Node]) -> list[Node]:
        op = apply.op
        result = operations.lowered(apply, inputs)
        if result is not None:
            return result
        if isinstance(op, OpFromGraph):
            return self._inlined(op.inner_inputs, inputs, op.inner_outputs)
        if isinstance(op, Blockwise) and op.batch_ndim(apply) == 0:
            return self._applied(op.core_op.make_node(*apply.inputs), inputs)
        if isinstance(op, Scan):
            if not inputs[0].fixed:
                raise Unsupported
            # Written out step by step, its structure can be read like any other.
            step = partial(self._inlined, op.inner_inputs, outputs=op.inner_outputs)
            return scanned(op, int(inputs[0].value), inputs, step, _rows, _stacked)
        if isinstance(op, XOp):
            slices = tuple(_whole_slice(each.value) if each.fixed else None for each in inputs)
            dummies, outputs = _without_dims(apply, slices)
            return self._inlined(dummies, inputs, outputs)
        return fallback.performed(apply, inputs)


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


def _stacked(rows: list[Node]) -> Node:
    if any(each.size != rows[-1].size for each in rows):
        raise Unsupported
    return nodes.reshape(nodes.concat(rows), (len(rows), *rows[-1].shape))
