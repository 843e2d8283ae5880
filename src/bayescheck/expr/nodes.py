"""The expression node, and the operations that only move or add up elements."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.numerics.logspace import log_sum

type Shape = tuple[int, ...]

# In a node's range these stand for "finite" and "above zero".
HUGE = float(np.finfo(float).max)
TINY = float(np.finfo(float).tiny)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """`kernel(*inputs)`, whose elements all lie in [low, high]; NaN there means "unknown".

    `detail` is what analyses need of the operation: a constant's array, a gather's index.
    Nodes with the same `op`, `inputs` and `key` have the same value.
    """

    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    kernel: Callable[..., Any]
    detail: Any = None
    key: Hashable = None
    low: float = math.nan
    high: float = math.nan
    boolean: bool = False
    pointwise: bool = False
    # The largest number that went into a constant: its rounding error scales with that.
    magnitude: float = 0.0
    # Whether it depends on no continuous parameter, so that single values have probability.
    discrete: bool = field(init=False)

    def __post_init__(self) -> None:
        self.discrete = all(each.discrete for each in self.inputs)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fixed(self) -> bool:
        return self.op == "constant"

    @property
    def value(self) -> Array:
        """A constant's array."""
        return self.detail

    @property
    def finite(self) -> bool:
        return self.low >= -HUGE and self.high <= HUGE

    def equals(self, number: float) -> bool:
        return self.low == self.high == number


def constant(value: Any, magnitude: float = 0.0) -> Node:
    array = np.asarray(value)
    boolean = array.dtype == bool
    array = array if boolean else array.astype(float, copy=False)
    if array.size == 1:
        low = high = float(array.item())
    else:
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
    node = Node("constant", (), array.shape, lambda: array[..., None], array)
    node.key = (array.shape, boolean, array.tobytes()) if array.size <= 64 else id(array)
    node.low, node.high, node.boolean = low, high, boolean
    node.magnitude = max(magnitude, -low, high) if node.finite else magnitude
    return node


def datum(value: Any) -> Node:
    """A constant; one that is no array of numbers only passes through to the op that reads it."""
    if sparse.issparse(value) or np.asarray(value).dtype.kind not in "biuf":
        return Node("constant", (), (), lambda: np.zeros(1), value, id(value))
    return constant(value)


def columns(
    where: slice, shape: Shape, low: float = -HUGE, high: float = HUGE, discrete: bool = False
) -> Node:
    """The entries `where` of each point."""

    def kernel(points: Array) -> Array:
        rows = points[where]
        return rows.reshape(*shape, rows.shape[-1])

    node = Node("columns", (), shape, kernel, where, (where.start, shape), low, high)
    node.discrete = discrete
    return node


def folded(node: Node) -> Node:
    """`node`, or the constant that it comes to."""
    if not all(each.fixed for each in node.inputs):
        return node
    with np.errstate(all="ignore"):
        value = node.kernel(*(each.kernel() for each in node.inputs))[..., 0]
    keeps_error = node.op in ("add", "sub", "where", "gather", "broadcast", "concat", "sum")
    return constant(value, max(each.magnitude for each in node.inputs) if keeps_error else 0.0)


def _moved(
    op: str, inputs: Sequence[Node], shape: Shape, kernel: Callable[..., Array], detail: Any = None
) -> Node:
    """A node whose elements are copies of its inputs' elements."""
    node = Node(op, tuple(inputs), shape, kernel, detail, shape)
    node.low, node.high = hull(inputs)
    node.boolean = all(each.boolean for each in inputs)
    return node


def hull(nodes: Sequence[Node]) -> tuple[float, float]:
    if any(math.isnan(each.low) for each in nodes):
        return math.nan, math.nan
    return min(each.low for each in nodes), max(each.high for each in nodes)


def positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    source = node.inputs[0] if node.op == "broadcast" else node
    return folded(
        _moved("broadcast", [source], shape, lambda x: np.broadcast_to(x, (*shape, x.shape[-1])))
    )


def sources(node: Node) -> Array:
    """For a gather or a broadcast: the flat position in its input of each element."""
    if node.op == "gather":
        return node.detail
    return np.broadcast_to(positions(node.inputs[0].shape), node.shape)


def gather(node: Node, index: Array) -> Node:
    """The elements at the flat positions `index`, in the shape of `index`."""
    index = np.asarray(index, dtype=np.intp)
    if index.size == 0:
        return constant(np.zeros(index.shape))
    if node.fixed:
        return constant(node.value.reshape(-1)[index], node.magnitude)
    if node.op in ("gather", "broadcast"):
        return gather(node.inputs[0], sources(node).reshape(-1)[index])
    if node.op == "concat":
        first, last = np.searchsorted(node.detail, [index.min(), index.max()], side="right") - 1
        if first == last:
            return gather(node.inputs[first], index - node.detail[first])
    core = index
    for axis in range(index.ndim):
        leading = core.take([0], axis)
        core = leading if core.shape[axis] > 1 and (core == leading).all() else core
    while core.ndim and core.shape[0] == 1:
        core = core[0]
    return broadcast(_take(node, core), index.shape)


def _take(node: Node, index: Array) -> Node:
    start, size = int(index.flat[0]), node.size
    in_order = np.array_equal(index.ravel(), np.arange(start, start + index.size))
    if in_order and index.shape == node.shape:
        return node
    rows = slice(start, start + index.size) if in_order else index.ravel()

    def kernel(x: Array) -> Array:
        table = x.reshape(size, -1)
        # `take` is several times quicker than an index array when rows are short.
        chosen = table[rows] if isinstance(rows, slice) else table.take(rows, axis=0)
        return chosen.reshape(*index.shape, -1)

    taken = _moved("gather", [node], index.shape, kernel, index)
    taken.key = (index.shape, rows if isinstance(rows, slice) else rows.tobytes())
    return taken


def reshape(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else gather(node, positions(shape))


def flat(node: Node) -> Node:
    return reshape(node, (node.size,))


def concat(parts: Iterable[Node]) -> Node:
    """The elements of all parts, in one vector."""
    kept = [part for part in parts if part.size]
    if len(kept) < 2:
        return flat(kept[0]) if kept else constant(np.zeros(0))
    offsets = np.cumsum([0, *(part.size for part in kept)])
    spans = list(zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True))
    dtype = bool if all(part.boolean for part in kept) else float

    def kernel(*arrays: Array) -> Array:
        joined = np.empty((spans[-1][1], max(each.shape[-1] for each in arrays)), dtype)
        for (start, stop), each in zip(spans, arrays, strict=True):
            joined[start:stop] = each.reshape(stop - start, -1)
        return joined

    return folded(_moved("concat", kept, (int(offsets[-1]),), kernel, offsets))


def choose(choice: Node, options: Node) -> Node:
    """`options[choice]` element by element: the first axis of `options` holds the candidates."""
    count = options.shape[0]

    def kernel(which: Array, candidates: Array) -> Array:
        rows = np.nan_to_num(which).clip(-count, count - 1).astype(np.intp)
        return np.take_along_axis(candidates, rows[None], axis=0)[0]

    node = Node(
        "choose", (broadcast(choice, options.shape[1:]), options), options.shape[1:], kernel
    )
    node.low, node.high, node.boolean = options.low, options.high, options.boolean
    return folded(node)


def linear(matrix: Any, node: Node, shape: Shape) -> Node:
    """A fixed matrix, dense or sparse, times the flattened `node`."""
    if not sparse.issparse(matrix) and np.count_nonzero(matrix) < 0.2 * matrix.size:
        matrix = sparse.csr_array(matrix)
    size = node.size

    def kernel(x: Array) -> Array:
        return (matrix @ x.reshape(size, -1)).reshape(*shape, -1)

    product = Node("linear", (node,), shape, kernel, matrix, (id(matrix), shape))
    if node.finite and np.isfinite(matrix.sum()):
        product.low, product.high = -HUGE, HUGE
    return folded(product)


def scatter_matrix(index: Array, rows: int) -> Any:
    """The sparse matrix that adds element i of a vector into row `index[i]`."""
    count = index.size
    return sparse.csr_array((np.ones(count), (index.ravel(), np.arange(count))), (rows, count))


REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": lambda x, axis: x.sum(axis, dtype=float),
    "prod": lambda x, axis: x.prod(axis, dtype=float),
    "max": np.max,
    "min": np.min,
    "all": np.all,
    "any": np.any,
    "logsumexp": log_sum,
}


def reduce(op: str, node: Node, axes: Iterable[int]) -> Node:
    axes = tuple(sorted(axis % len(node.shape) for axis in axes)) if node.shape else ()
    shape = tuple(length for axis, length in enumerate(node.shape) if axis not in axes)
    logical = op in ("all", "any")
    if node.size == math.prod(shape) and node.boolean == logical:
        return reshape(node, shape)
    reduced = Node(op, (node,), shape, lambda x: REDUCTIONS[op](x, axis=axes), axes, axes)
    if logical:
        reduced.low, reduced.high, reduced.boolean = 0.0, 1.0, True
    elif op in ("max", "min"):
        reduced.low, reduced.high, reduced.boolean = node.low, node.high, node.boolean
    elif node.finite:
        keeps_sign = op != "logsumexp" and node.low >= 0
        reduced.low, reduced.high = (min(node.low, TINY) if keeps_sign else -HUGE), HUGE
    return folded(reduced)


def destinations(node: Node) -> Array:
    """For a reduction: the flat position in its result that each input element goes to."""
    kept = np.expand_dims(positions(node.shape), node.detail)
    return np.broadcast_to(kept, node.inputs[0].shape)


def cumsum(node: Node, axis: int) -> Node:
    total = Node("cumsum", (node,), node.shape, lambda x: x.cumsum(axis, dtype=float), axis, axis)
    if node.finite:
        total.low, total.high = (node.low if node.low >= 0 else -HUGE), HUGE
    return folded(total)


def ordered(outputs: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node that `outputs` need, each after its inputs, but for those already `known`."""
    seen: dict[Node, None] = {}
    stack = [(node, False) for node in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            seen[node] = None
        elif node not in seen and node not in known:
            stack.append((node, True))
            stack.extend((each, False) for each in node.inputs[::-1] if each not in seen)
    return list(seen)


def columns_used(outputs: Iterable[Node]) -> int:
    """How wide a point must be for `outputs`."""
    return max((each.detail.stop for each in ordered(outputs) if each.op == "columns"), default=0)
