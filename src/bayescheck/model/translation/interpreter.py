"""PyTensor graphs run by their operations' own `perform`, for a batch of points, with no compiling.

It shares no arithmetic with the translation, and so can test it. A value that varies has the batch
as a last axis, which elementwise operations accept as it is; others take a point at a time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.scan.op import Scan
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.type import TensorType

from bayescheck.core.arrays import Array
from bayescheck.model.translation.fallback import REJECTIONS, Unsupported
from bayescheck.model.translation.scans import scanned

SMALL = 64
_STEPS = (
    ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.Sign, ps.IntDiv
)  # fmt: skip
# The values that a function only tends to, and yet returns once the floats run out.
_LIMITS = {
    **dict.fromkeys((ps.Exp, ps.Exp2, ps.Softplus, ps.Log1mexp, ps.Erfcx, ps.Kve, ps.Ive), (0,)),
    **dict.fromkeys((ps.Mul, ps.TrueDiv, ps.Pow, ps.Sqr, ps.Reciprocal), (0,)),
    **dict.fromkeys((ps.Sigmoid, ps.GammaInc, ps.GammaIncC, ps.BetaInc), (0, 1)),
    **dict.fromkeys((ps.Erf, ps.Tanh, ps.Expm1), (-1, 1)),
    ps.Erfc: (0, 2),
}


@dataclass(slots=True)
class Batch:
    """A value that varies from point to point, along the last axis of `array`."""

    array: Array


@dataclass
class Interpreter:
    """`leaves` holds the value of each input, and `aliases` the graph that stands for a variable.

    With `copies`, the batch is that many repeats of the same points, and the results of all but the
    first are perturbed by rounding errors, so that their scatter shows how many digits are left
    (Vignes, Mathematics and Computers in Simulation 35, 1993). `log_lost` is then the log of the
    largest number that an underflow or overflow may have wiped out at each point.
    `failed` marks the points at which an operation raised.
    """

    leaves: Mapping[Any, Any]
    aliases: Mapping[Any, Any]
    schedules: dict[Any, Any]
    count: int
    copies: int = 1
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self) -> None:
        self.failed, self.log_lost = np.zeros(self.count, bool), np.full(self.count, -np.inf)

    def __call__(self, outputs: Sequence[Any]) -> list[Array]:
        """Each output with the batch as its last axis, of length one if it does not vary."""
        with np.errstate(all="ignore"):
            return [_with_axis(each) for each in self._run(outputs, dict(self.leaves))]

    def _run(self, outputs: Sequence[Any], values: dict[Any, Any]) -> list[Any]:
        key = ("schedule", *outputs)
        if key not in self.schedules:
            self.schedules[key] = self._folded(_schedule(outputs, values, self.aliases))
        constants, steps = self.schedules[key]
        values |= constants
        for variable, spent in steps:
            values |= self._computed(variable, values)
            for each in spent:
                del values[each]
        return [values[each] for each in outputs]

    def _computed(self, variable: Any, values: Mapping[Any, Any]) -> dict[Any, Any]:
        if variable in self.aliases:
            return {variable: values[self.aliases[variable]]}
        if (node := variable.owner) is None:
            own = variable.data if isinstance(variable, Constant) else variable.get_value()
            return {variable: self.leaves.get(variable, own)}
        results = self._applied(node, [values[each] for each in node.inputs])
        return dict(zip(node.outputs, results, strict=True))

    def _folded(self, steps: list[tuple[Any, list[Any]]]) -> tuple[dict[Any, Any], list[Any]]:
        """Small constants, which serve every later run, and the other steps."""
        constants: dict[Any, Any] = {}
        for variable, _ in steps:
            reads = variable.owner.inputs if variable.owner else []
            fixed = variable not in self.aliases and all(each in constants for each in reads)
            if fixed and (reads or isinstance(variable, Constant)):
                found = self._computed(variable, constants)
                if all(type(v) is not Batch and np.size(v) <= SMALL for v in found.values()):
                    constants |= found
        return constants, [step for step in steps if step[0] not in constants]

    def _inner(self, op: Any, inputs: list[Any]) -> list[Any]:
        return self._run(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))

    def _applied(self, node: Any, inputs: list[Any]) -> list[Any]:
        op, kind = node.op, _kind(node.op.__class__)
        if kind is TypeCastingOp or (kind is CAReduce and not node.inputs[0].ndim):
            return inputs[:1]  # CAR sums a scalar along an axis, and relies on a rewrite for that.
        if kind is OpFromGraph:
            return self._inner(op, inputs)
        if kind is Scan:
            if isinstance(inputs[0], Batch):
                raise Unsupported
            return scanned(op, int(inputs[0]), inputs, partial(self._inner, op), _rows, _stacked)
        if kind is CheckParameterValue and op.can_be_replaced_by_ninf:
            value, *conditions = map(_with_axis, inputs)
            for holds in conditions:
                value = value if holds.all() else np.where(holds, value, -np.inf)
            return [Batch(value) if Batch in map(type, inputs) else value[..., 0]]
        if kind is Elemwise and node.outputs[0].type.dtype == "float32":
            # NumPy would take a function of booleans in half precision. And in single precision
            # even a constant's rounding error shows, so it varies too.
            wide = (_with_axis(each).astype(float) for each in inputs)
            inputs = [Batch(np.broadcast_to(a, (*a.shape[:-1], self.count))) for a in wide]
        if Batch not in map(type, inputs):
            return self._performed(node, inputs)
        if kind is DimShuffle:
            moved = inputs[0].array.transpose([*op.shuffle, *op.drop, op.input_ndim])
            shape = [1 if axis == "x" else inputs[0].array.shape[axis] for axis in op.new_order]
            return [Batch(moved.reshape(*shape, moved.shape[-1]))]
        if kind is MakeVector:
            return [Batch(_stacked(inputs).array.astype(op.dtype))]
        if kind is Elemwise:
            results = self._performed(node, [*map(_with_axis, inputs)])
        elif kind is CAReduce and op.axis is not None:
            results = self._performed(node, [inputs[0].array])
        elif kind is CAReduce:
            flat = inputs[0].array.reshape(-1, inputs[0].array.shape[-1])
            results = self._performed(_down_columns(op, flat.dtype.name), [flat])
        else:
            results = self._point_by_point(node, inputs)
        if self.copies > 1:
            results = [self._perturbed(node, inputs, each) for each in results]
        # A shape is the same at every point, and what is computed from it need be done only once.
        same = type(op).__name__ in ("Shape", "Shape_i")
        return [each[..., 0] if same else Batch(each) for each in results]

    def _performed(self, node: Any, inputs: list[Any]) -> list[Any]:
        op = node.op
        if _kind(op.__class__) is Blockwise:
            return self._blockwise(node, inputs)
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        try:
            op.perform(node, inputs, cells)
        except NotImplementedError as error:
            raise Unsupported from error
        return [cell[0] for cell in cells]

    def _blockwise(self, node: Any, inputs: list[Any]) -> list[Any]:
        """`Blockwise.perform` would compile its core."""
        op, depth = node.op, node.op.batch_ndim(node)
        key = ("core", node)
        if key not in self.schedules:
            types = (each.type.clone(shape=each.type.shape[depth:]) for each in node.inputs)
            self.schedules[key] = op.core_op.make_node(*(each() for each in types))
        shape = np.broadcast_shapes(*(np.shape(each)[:depth] for each in inputs))
        whole = [np.broadcast_to(each, (*shape, *np.shape(each)[depth:])) for each in inputs]
        results = [
            self._applied(self.schedules[key], [np.array(each[place]) for each in whole])
            for place in np.ndindex(shape)
        ]
        columns = zip(*results, strict=True)
        return [np.reshape(each, (*shape, *np.shape(each[0]))) for each in columns]

    def _point_by_point(self, node: Any, inputs: list[Any]) -> list[Array]:
        results: list[Array] = []
        for place in range(self.count):
            failed = True
            with suppress(*REJECTIONS):
                found = self._performed(node, [_at(each, place) for each in inputs])
                results = results or [
                    np.zeros((self.count, *np.shape(each)), np.asarray(each).dtype)
                    for each in found
                ]
                for result, each in zip(results, found, strict=True):
                    result[place] = each
                failed = False
            self.failed[place] |= failed
        if not results:
            raise ValueError(f"{node.op} fails at every point")
        return [np.moveaxis(each, 0, -1) for each in results]

    def _perturbed(self, node: Any, inputs: list[Any], result: Array) -> Array:
        scalar, clean = type(getattr(node.op, "scalar_op", None)), self.count // self.copies
        if result.shape[-1] < self.count:
            return result
        if result.dtype.kind != "f" or issubclass(scalar, _STEPS):
            # Rounding must not move a point across a step.
            return np.tile(result[..., :clean], self.copies)
        floats = np.finfo(result.dtype)
        if isinstance(node.op, Elemwise):
            plain = np.ones(result.shape, bool)
            for each in map(_with_axis, inputs):
                plain &= np.isfinite(each) & (each != 0)
            for limit in (*_LIMITS.get(scalar, ()), np.inf, -np.inf):
                reached = (result == limit) | (np.abs(result - limit) < floats.tiny)
                lost = (plain & reached).reshape(-1, self.count).any(axis=0)
                size = np.log(floats.eps if 0 < abs(limit) < np.inf else floats.tiny)
                self.log_lost[lost] = self.log_lost[lost].clip(size)
        noise = self.rng.uniform(-2, 2, result.shape) * float(floats.eps)
        noise[..., :clean] = 0.0
        return (result * (1 + noise)).astype(result.dtype)


@cache
def _kind(op_type: type) -> type | None:
    """Which of the classes that need care it is. PyTensor's metaclass makes `isinstance` slow."""
    kinds = (
        TypeCastingOp, OpFromGraph, Scan, CheckParameterValue, Blockwise, DimShuffle, MakeVector,
        Elemwise, CAReduce,
    )  # fmt: skip
    return next((each for each in kinds if issubclass(op_type, each)), None)


@cache
def _down_columns(op: Any, dtype: str) -> Any:
    return op.clone(axis=(0,)).make_node(TensorType(dtype, (None, None))())


def _with_axis(value: Any) -> Array:
    return value.array if isinstance(value, Batch) else np.asarray(value)[..., None]


def _at(value: Any, place: int) -> Any:
    if not isinstance(value, Batch):
        return value
    return value.array[..., place % value.array.shape[-1]]


def _rows(value: Any) -> list[Any]:
    return [*map(Batch, value.array)] if isinstance(value, Batch) else [*map(np.asarray, value)]


def _stacked(rows: list[Any]) -> Any:
    if Batch not in map(type, rows):
        return np.stack(rows)
    return Batch(np.stack(np.broadcast_arrays(*map(_with_axis, rows))))


def _schedule(
    outputs: Sequence[Any], known: Mapping[Any, Any], aliases: Mapping[Any, Any]
) -> list[tuple[Any, list[Any]]]:
    """Each variable after those that it reads, with those that nothing later reads."""

    def reads(variable: Any) -> list[Any]:
        if variable in aliases:
            return [aliases[variable]]
        return variable.owner.inputs if variable.owner else []

    done, order, stack = set(known), [], list(outputs)
    while stack:
        current = stack[-1]
        if current in done:
            stack.pop()
        elif missing := [each for each in reads(current) if each not in done]:
            stack.extend(missing)
        else:
            order.append(current)
            own = current.owner and current not in aliases
            done.update(current.owner.outputs if own else [current])
    last = {each: variable for variable in order for each in reads(variable)}
    spent: dict[Any, list[Any]] = {variable: [] for variable in order}
    for each in last.keys() - set(outputs):
        spent[last[each]].append(each)
    return list(spent.items())
