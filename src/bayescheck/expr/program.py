"""Evaluation of nodes for many points: in chunks that fit the cache, on every core."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.threads import in_chunks
from bayescheck.expr.nodes import Node, ordered
from bayescheck.expr.opspecs import spec

CHUNK_ELEMENTS = 2**15
# NumPy's inner loop runs over the batch, so a batch of a few is slower than one alone.
SHORTEST_CHUNK = 48
MOST_CHUNK_ELEMENTS = 2**19
MOST_IN_A_RECURRENCE = 2**22
SECONDS_WORTH_A_THREAD = 0.004

# As `OpSpec.nanoseconds`, for what is not elementwise.
_NANOSECONDS = {"broadcast": 0.0, "choose": 8.0}


def _seconds(node: Node) -> float:
    match node.op:
        case "linear":
            dense = not sparse.issparse(node.detail)
            return 1e-9 * (node.size + node.detail.size * (0.06 if dense else 0.6))
        case "cholesky" | "solve" | "matmul":
            return 1e-9 * node.size * (10 + 0.3 * node.inputs[0].shape[-1])
        case "opaque":
            return 2e-5 + 1e-8 * node.size
        case "logsumexp":
            return 7e-9 * node.inputs[0].size
    elements = max(node.size, node.inputs[0].size) if node.op in ("sum", "max") else node.size
    return (
        1e-9
        * elements
        * (spec(node).nanoseconds if node.pointwise else _NANOSECONDS.get(node.op, 1.0))
    )


class Program:
    """Computes `outputs`, each common subexpression once. `cost` is rough seconds per point."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = list(outputs)
        slots: dict[Node, int] = {}
        known: dict[Hashable, int] = {}
        distinct: list[Node] = []
        for node in ordered(outputs):
            key = (node.op, node.key, *(slots[each] for each in node.inputs))
            slots[node] = known.setdefault(key, len(distinct))
            if slots[node] == len(distinct):
                distinct.append(node)
        self._results = [slots[node] for node in outputs]
        self._start = [node.kernel() if node.fixed else None for node in distinct]
        varying = [node for node in distinct if not node.fixed]
        last_use = {slots[each]: node for node in varying for each in node.inputs}
        for slot in self._results:
            last_use.pop(slot, None)
        self._steps = []
        for node in varying:
            reads = [slots[each] for each in node.inputs]
            spent = {slot for slot in reads if last_use.get(slot) is node}
            self._steps.append((node, slots[node], reads, spent))
        self.cost = sum(map(_seconds, varying)) + 1e-9
        self.overhead = 2e-6 * len(varying) + 1e-5
        sizes = [max(node.size, 1) for node in varying if node.op != "broadcast"] or [1]
        typical = max(max(sizes) // 4, sum(sizes) // len(sizes), 2)
        chunk = max(CHUNK_ELEMENTS // typical, SHORTEST_CHUNK)
        matrices = any(node.op in ("cholesky", "solve") for node in varying)
        self.chunk = min(chunk, max(MOST_CHUNK_ELEMENTS // max(sizes), 1))
        if self.chunk < SHORTEST_CHUNK // 2 and not matrices:
            self.chunk = 1
        # A long recurrence is many small steps, and Python's share of each falls with the chunk.
        wanted = min(int(self.overhead / self.cost), MOST_IN_A_RECURRENCE // max(sizes))
        self.chunk = max(self.chunk, wanted) if len(varying) > max(sizes) else self.chunk
        self.cost += self.overhead / self.chunk / 2
        self.opaque = any(node.op in ("opaque", "random") for node in varying)

    def once(self, columns: Any, rng: np.random.Generator | None = None) -> list[Array]:
        """The outputs for one chunk, laid out as (size, count). Nothing is copied or broadcast."""
        values: list[Any] = self._start.copy()
        for node, slot, reads, spent in self._steps:
            if node.op == "columns":
                values[slot] = node.kernel(columns)
            elif node.op in ("random", "opaque"):
                values[slot] = node.kernel(rng, columns.shape[-1], *[values[i] for i in reads])
            else:
                values[slot] = node.kernel(*[values[i] for i in reads])
            for done in spent:
                values[done] = None
        return [values[slot] for slot in self._results]

    def __call__(
        self,
        points: Array,
        finish: Callable[[list[Array]], list[Array]] = list,
        rng: np.random.Generator | None = None,
    ) -> list[Array]:
        """The outputs at `points` (count, size), each with the batch as its last axis.

        `finish` condenses the outputs of each chunk, so that they never exist all at once.
        """

        def run(part: Array) -> list[Array]:
            results = finish(self.once(np.ascontiguousarray(part.T), rng))
            return [a if a.shape[-1] == len(part) else a.repeat(len(part), -1) for a in results]

        if len(points) == 0:
            return [each[..., :0] for each in self(np.zeros((1, points.shape[1])), finish, rng)]
        return in_chunks(run, points, self.chunk, self._worth_threads(len(points)))

    def _worth_threads(self, count: int) -> bool:
        # Threads gain only while NumPy, which releases the interpreter lock, does the work.
        in_numpy = self.cost * self.chunk > 5 * self.overhead
        return in_numpy and not self.opaque and self.cost * count > SECONDS_WORTH_A_THREAD
