"""The node for each PyTensor operation that has a batched form."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.basic import XOp
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.expr import matrices, nodes
from bayescheck.expr.nodes import Node, constant
from bayescheck.expr.pointwise import apply, truth
from bayescheck.expr.program import Program
from bayescheck.model.translation import indexing, scalars
from bayescheck.model.translation.fallback import Unsupported, name_of, native

_UNCHANGED = {
    "ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar",
    "CpuContiguous", "TensorFromXTensor", "XTensorFromTensor", "Rename", "ZeroGrad",
    "DisconnectedGrad", "GradClip", "GradScale", "SpecifyAssumptions", "TransformedValue",
    "ValuedRV",
}  # fmt: skip
_REDUCTIONS = {"Sum", "Prod", "Max", "Min", "All", "Any", "LogSumExp"}


def _xlogy(log: str) -> Callable[[Node, Node], Node]:
    return lambda x, y: apply("where", apply("eq", x, 0.0), 0.0, apply("mul", x, apply(log, y)))


def _if_else(condition: Node, a: Node, b: Node) -> Node:
    if condition.fixed:
        return a if condition.low else b
    if a.shape != b.shape:
        raise Unsupported
    return apply("where", truth(condition), a, b)


_COMPOSED: dict[str, Callable[..., Node]] = {
    "LogAddExp": lambda *inputs: reduce(partial(apply, "logaddexp"), inputs),
    "XLogY": _xlogy("log"),
    "XLog1PY": _xlogy("log1p"),
}


def lowered(node: Any, inputs: list[Node]) -> list[Node] | None:
    """The outputs of the PyTensor `Apply` node, or None if it has no batched form here."""
    op, name = node.op, name_of(node.op)
    if isinstance(op, XOp):
        return None  # It matches axes by name, unlike its namesake on plain tensors.
    if isinstance(op, Blockwise):
        core = name_of(op.core_op)
        settled = all(each.fixed for each in inputs) and core != "Cholesky"
        single = None if settled else _matrix(core, op.core_op, inputs)
        return [single] if single else None
    if isinstance(op, RandomVariable):
        return [inputs[0], _random(node, inputs)]
    if name in _UNCHANGED and len(node.outputs) == 1:
        return inputs[:1]
    if isinstance(op, CheckAndRaise):
        return [_checked(op, inputs)]
    if name == "IfElse" and len(node.outputs) == 1:
        return [_if_else(*inputs)]
    if name in _COMPOSED and len(node.outputs) == 1:
        return [_COMPOSED[name](*inputs)]
    if isinstance(op, Elemwise | ScalarOp):
        scalar = getattr(op, "scalar_op", op)
        return [scalars.lowered(scalar, node, inputs)] if len(node.outputs) == 1 else None
    if name in ("Shape", "Shape_i"):
        shape = np.shape(inputs[0].value) if inputs[0].fixed else inputs[0].shape
        return [constant(shape[op.i] if name == "Shape_i" else np.array(shape, dtype=int))]
    if name == "AllocEmpty":
        if not all(each.fixed for each in inputs):
            raise Unsupported
        return [constant(np.zeros([int(each.value) for each in inputs]))]
    if name in _REDUCTIONS and len(inputs) == 1:
        axes = range(len(inputs[0].shape)) if op.axis is None else op.axis
        given, dtype = node.inputs[0].dtype, node.outputs[0].dtype
        if given.startswith("float") and not dtype.startswith(("float", "bool")):
            return None
        source = truth(inputs[0]) if name in ("All", "Any") else inputs[0]
        return [scalars.cast(nodes.reduce(name.lower(), source, axes), dtype, dtype)]
    if all(each.fixed for each in inputs) and name != "Cholesky":
        return None
    single = _matrix(name, op, inputs) or (_running(op, inputs[0]) if name == "CumOp" else None)
    if single is None:
        return indexing.lowered(node, inputs)
    return [scalars.cast(single, node.outputs[0].dtype, node.outputs[0].dtype)]


def _checked(op: Any, inputs: list[Node]) -> Node:
    """A failed check gives -inf as in `pm.compile`; others, which would raise, give NaN."""
    value, *conditions = inputs
    holds = reduce(lambda a, b: apply("and", a, b), map(truth, conditions))
    if op.msg.startswith("mean(value") and _holds_anyway(holds):
        return value  # A ZeroSumNormal's transform sees to it, and the check would hide structure.
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        return apply("where", holds, value, -math.inf)
    if holds.equals(0):
        raise op.exc_type(op.msg)
    return apply("where", holds, value, math.nan)


def _holds_anyway(equality: Node) -> bool:
    size = nodes.columns_used([equality])
    return bool(Program([equality])(np.random.default_rng(0).normal(size=(1, size)))[0].all())


def _running(op: Any, source: Node) -> Node | None:
    axis = getattr(op, "axis", None)
    source, axis = (nodes.flat(source), 0) if axis is None else (source, axis % len(source.shape))
    if op.mode == "add":
        return _running_sum(source, axis)
    return Node("cumprod", (source,), source.shape, lambda x: x.cumprod(axis), key=axis)


def _running_sum(source: Node, axis: int) -> Node:
    """With scales and drifts taken outside, which lets a Gaussian block recognise a random walk."""
    if source.op in ("add", "sub"):
        parts = (nodes.broadcast(each, source.shape) for each in source.inputs)
        return apply(source.op, *(_running_sum(each, axis) for each in parts))
    if source.op == "mul":
        for scale, steps in (source.inputs, source.inputs[::-1]):
            if scale.size == 1 and steps.shape == source.shape:
                return apply("mul", scale, _running_sum(steps, axis))
    return nodes.cumsum(source, axis)


def _matrix(name: str, op: Any, inputs: list[Node]) -> Node | None:
    first, last = inputs[0], inputs[-1]
    if name in ("Dot", "StructuredDot") and first.fixed and sparse.issparse(first.value):
        width = math.prod(last.shape[1:])
        matrix = sparse.kron(first.value, sparse.eye_array(width), format="csr")
        return nodes.linear(sparse.csr_array(matrix), last, (first.value.shape[0], *last.shape[1:]))
    if name == "Dot" and min(len(first.shape), len(last.shape)) >= 2:
        return matrices.matmul(first, last)
    if name == "Cholesky":
        if op.lower:
            return matrices.cholesky(first)
        return matrices.transposed(matrices.cholesky(matrices.transposed(first)))
    if name == "SolveTriangular" and not op.unit_diagonal:
        if op.b_ndim == 2:
            return matrices.solve_triangular(first, last, op.lower)
        solved = matrices.solve_triangular(first, matrices.with_axis(last, -1), op.lower)
        return nodes.reshape(solved, solved.shape[:-1])
    return None


def _random(node: Any, inputs: list[Node]) -> Node:
    """Forward draws, one for each point."""
    op, (_, size, *parameters) = node.op, inputs
    if not size.fixed:
        raise Unsupported
    splits = [
        len(each.shape) - core for each, core in zip(parameters, op.ndims_params, strict=True)
    ]
    batches = [each.shape[:split] for each, split in zip(parameters, splits, strict=True)]
    batch = np.broadcast_shapes(*batches) if size.value is None else tuple(map(int, size.value))
    lengths = {
        label: length
        for labels, each, split in zip(op.inputs_sig, parameters, splits, strict=True)
        for label, length in zip(labels, each.shape[split:], strict=True)
    }
    static = node.outputs[1].type.shape[len(batch) :]
    support = [lengths.get(*pair) for pair in zip(op.output_sig, static, strict=True)]
    if None in support:
        raise Unsupported

    def kernel(rng: np.random.Generator, count: int, *arrays: Array) -> Array:
        arguments = []
        for array, own, variable in zip(arrays, batches, node.inputs[2:], strict=True):
            first = np.moveaxis(array, -1, 0)
            padded = first.reshape(len(first), *[1] * (len(batch) - len(own)), *first.shape[1:])
            arguments.append(native(padded, variable))
        draws = np.asarray(op.rng_fn(rng, *arguments, (count, *batch)), dtype=float)
        return np.moveaxis(draws, 0, -1)

    return Node("random", tuple(parameters), (*batch, *support), kernel, key=kernel)
