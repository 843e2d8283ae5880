"""The distribution of a quantity given the global parameters, as values on a grid with weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.branches import Branches
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import apply, substituted
from bayescheck.expr.program import Program
from bayescheck.expr.shrinking import selected
from bayescheck.expr.structure import Dependence
from bayescheck.marginalize.affine import Affine
from bayescheck.marginalize.eliminator import Eliminator, marks
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.gaussian import Gaussian
from bayescheck.marginalize.groups import Groups
from bayescheck.solver.marginals.smoothness import black_boxes
from bayescheck.solver.solve import Solution

NORMAL_REACH = 5.5


@dataclass(frozen=True)
class Conditional:
    """Each element of the flat `node` uses the group `groups[i][element]` of `eliminators[i]`.

    Eliminators are outermost first. Only the last may be continuous and span the line of a table.
    """

    solution: Solution
    node: Node
    eliminators: tuple[Eliminator, ...]
    groups: tuple[Array, ...]

    def only(self, rows: Array) -> Conditional:
        if len(rows) == self.node.size:
            return self
        node = selected(self.node, self.node.shape, rows)
        return replace(self, node=node, groups=tuple(group[rows] for group in self.groups))

    @cached_property
    def _gaussian(self) -> _ThroughBlock | None:
        last = self.eliminators[-1] if self.eliminators else None
        return _ThroughBlock(last, self.node) if isinstance(last, Gaussian) else None

    @cached_property
    def _program(self) -> Program:
        return Program([self.node])

    @cached_property
    def branches(self) -> Branches:
        """The node's kinks and jumps in continuous parameters that were integrated out."""
        density = self.solution.density
        local = ~density.discrete & ~marks(self.solution.outer.plan.outer, density.size)
        found, uses = Branches.of([self.node]), self.solution.outer.plan.rest.dependence
        kinds = (found.jumps, found.kinks)
        return Branches(
            [], *([each for each in kind if (uses(each) @ local).any()] for kind in kinds)
        )

    @property
    def lines(self) -> int:
        """How many of the grid's first axes are even steps through a continuous parameter."""
        last = self.eliminators[-1] if self.eliminators else None
        return last.width if isinstance(last, Groups) else int(isinstance(last, Gaussian))

    @property
    def is_normal(self) -> bool:
        return self._gaussian is not None and self._gaussian.is_affine

    @property
    def feasible(self) -> bool:
        if any(isinstance(each, Gaussian) for each in self.eliminators[:-1]):
            return False
        compared = self._gaussian is not None and self._gaussian.strict is not None
        if self.eliminators and len(self.branches.jumps) > compared:
            return False
        if self.lines and black_boxes(self.node, self.solution.density.discrete):
            return False
        barren = [each for each in self.eliminators if each in self.solution.outer.plan.barren]
        if not all(self.solution.settled_barren[each] for each in barren):
            return False
        return (self._gaussian is None or self._gaussian.feasible) and self.footprint(1.0) < 2**25

    def footprint(self, step: float) -> int:
        """About how many numbers one point takes."""
        size, count = self.solution.density.size + self.node.size, 1.0
        for eliminator in self.eliminators:
            if isinstance(eliminator, Enumeration):
                count *= eliminator.states
            elif isinstance(eliminator, Groups):
                count *= (
                    16 / min(step if eliminator is self.eliminators[-1] else 1, eliminator.step)
                ) ** eliminator.width
        if self._gaussian:
            size = int(size * 12 / step) + self._gaussian.affine.footprint
        return int(count * size)

    def __call__(self, points: Array, step: float, depth: float) -> tuple[Array, Array]:
        """Values and probabilities (elements, *line, other states, count).

        The line has steps of `step` sds, and runs `depth` beyond what the mass needs.
        """
        count, size = len(points), self.node.size
        placed, weights = self.solution.outer.widened(points), np.ones((size, count))
        for eliminator, group in zip(self.eliminators, self.groups, strict=True):
            if isinstance(eliminator, Gaussian):
                assert self._gaussian is not None
                values, shares = self._gaussian(placed, step, depth)
                weights = weights[:, None] * shares[:, None]
                break
            if isinstance(eliminator, Groups):
                grid, shares = eliminator.expanded(
                    placed, step if eliminator is self.eliminators[-1] else 1, depth
                )
            else:
                assert isinstance(eliminator, Enumeration)
                grid, shares = eliminator.expanded(placed)
            placed = grid.reshape(-1, grid.shape[-1])
            weights = (weights[:, None] * shares[:, group].swapaxes(0, 1)).reshape(size, -1)
        else:
            values = self._program(placed)[0].astype(float)
        nodes_on_line = (values.shape[1] if self._gaussian else len(grid)) if self.lines else 1
        line = (round(nodes_on_line ** (1 / self.lines)),) * self.lines if self.lines else ()
        shape = (size, *line, -1, count)
        weights = weights.reshape(shape)
        return np.where(
            weights > 0, values.reshape(shape), np.nan_to_num(values.reshape(shape))
        ), weights


class _ThroughBlock:
    """A node as a function, element by element, of one affine function of a Gaussian block.

    A comparison of two affine functions has its probability in closed form. Its line then holds a
    Normal with the same mean and variance, which serves for moments alone.
    """

    def __init__(self, eliminator: Gaussian, node: Node) -> None:
        self.strict: bool | None = None
        if (found := _as_gap(node)) and eliminator.degrees([found[0]])[found[0]] == 1:
            node, self.strict = found
        degree, size = eliminator.degrees([node]), eliminator.factor_graph.dependence.size
        self.is_affine = degree[node] <= 1
        frontier = (
            [node]
            if self.is_affine
            else list(
                dict.fromkeys(
                    each
                    for parent in degree
                    if degree[parent] > 1
                    for each in parent.inputs
                    if degree[each] == 1
                )
            )
        )
        ends = size + np.cumsum([0, *(each.size for each in frontier)])
        placeholders = {
            each: nodes.columns(slice(int(start), int(stop)), each.shape)
            for each, start, stop in zip(frontier, ends, ends[1:], strict=False)
        }
        [rest] = substituted([node], placeholders)
        self.feasible = np.diff(Dependence(int(ends[-1]))(rest)[:, size:].indptr).max() <= 1
        self.affine = Affine(eliminator, nodes.concat(frontier))
        self._rest = Program([rest])

    def __call__(self, points: Array, step: float, depth: float) -> tuple[Array, Array]:
        means, sds = self.affine(points)
        if self.strict is not None:
            scores = np.nan_to_num(means / sds, nan=-np.inf if self.strict else np.inf)
            means, sds = special.ndtr(scores), np.sqrt(special.ndtr(scores) * special.ndtr(-scores))
        reach = math.ceil((NORMAL_REACH + depth) / step)
        z = step * np.arange(-reach, reach + 1)
        shares = np.exp(-(z**2) / 2)
        values = means[:, None] + sds[:, None] * z[:, None]
        if not self.is_affine:
            given = np.hstack([np.tile(points, (len(z), 1)), values.reshape(len(values), -1).T])
            values = self._rest(given)[0].reshape(-1, len(z), len(points)).astype(float)
        return values, shares / shares.sum()


def _as_gap(node: Node) -> tuple[Node, bool] | None:
    """For a comparison: what is positive where it holds, and whether it fails at zero."""
    if node.op in ("lt", "le"):
        return apply("sub", *node.inputs[::-1]), node.op == "lt"
    if node.op not in ("gather", "broadcast", "float", "not") or not (
        found := _as_gap(node.inputs[0])
    ):
        return None
    if node.op == "not":
        return apply("mul", -1.0, found[0]), not found[1]
    return found if node.op == "float" else (nodes.gather(found[0], nodes.sources(node)), found[1])


def conditionals(solution: Solution, node: Node) -> Iterator[tuple[Array, Conditional | None]]:
    """The flat node's elements, by the eliminators they use; None where the grids cannot serve."""
    eliminators = solution.eliminators
    if not eliminators:
        yield np.arange(node.size), Conditional(solution, node, (), ())
        return
    uses = solution.outer.plan.rest.dependence(node)
    counts, groups = np.zeros((2, len(eliminators), node.size), int)
    for place in reversed(range(len(eliminators))):
        touched = (uses @ eliminators[place].membership).tocsr()
        counts[place] = np.diff(touched.indptr)
        groups[place, counts[place] > 0] = touched.indices[touched.indptr[:-1][counts[place] > 0]]
        uses = uses + touched @ eliminators[place].depends
    kinds, kind_of = np.unique(counts.clip(max=2), axis=1, return_inverse=True)
    for index, kind in enumerate(kinds.T):
        rows, used = np.flatnonzero(kind_of == index), np.flatnonzero(kind)
        part = node if len(rows) == node.size else selected(node, node.shape, rows)
        own = tuple(eliminators[place] for place in used), tuple(groups[used][:, rows])
        conditional = Conditional(solution, part, *own)
        yield rows, conditional if kind.max() < 2 and conditional.feasible else None
