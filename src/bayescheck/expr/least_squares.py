"""A sum of squared residuals of a linear predictor, in as few rows as it has unknowns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.expr import nodes
from bayescheck.expr.nodes import Node
from bayescheck.expr.pointwise import apply


@dataclass(frozen=True)
class Effect:
    """Row i holds `slopes[i]` times element `picks[i]` of `source`, as a group's effect does."""

    source: Node
    picks: Array
    slopes: Array


@dataclass(frozen=True)
class Design:
    """A value for each row: `shift`, plus each block times its unknowns, plus the `effects`."""

    shift: Array
    blocks: tuple[tuple[Array, Node], ...] = ()
    effects: tuple[Effect, ...] = ()

    def __add__(self, other: Design) -> Design:
        return Design(
            self.shift + other.shift, self.blocks + other.blocks, self.effects + other.effects
        )

    def __mul__(self, factors: Array) -> Design:
        blocks = tuple((block * factors[:, None], unknowns) for block, unknowns in self.blocks)
        effects = tuple(Effect(e.source, e.picks, e.slopes * factors) for e in self.effects)
        return Design(self.shift * factors, blocks, effects)

    def condensed(self, most: float) -> Node | None:
        """Under `most` values with the same sum of squares, whatever the unknowns are."""
        width = sum(unknowns.size for _, unknowns in self.blocks)
        cells = classes_of(
            np.zeros(len(self.shift), np.intp), *(each.picks for each in self.effects)
        )
        if width + cells.max() >= most:
            return None
        slopes = (each.slopes for each in self.effects)
        table = np.column_stack([*slopes, *(block for block, _ in self.blocks), self.shift])
        own, rows, rest = _within_cells(table, cells, len(self.effects))
        if len(own) + width >= most:
            return None
        shared = np.linalg.qr(rest, mode="r")
        dense = np.vstack([own[:, len(self.effects) :], shared])
        matrix, unknowns = dense[:, :-1].copy(), [each for _, each in self.blocks]
        if self.effects:
            sources = list(dict.fromkeys(each.source for each in self.effects))
            matrix = sparse.hstack([matrix, self._picking(sources, own, rows, len(dense))], "csr")
            unknowns += sources
        fitted = nodes.linear(matrix, nodes.concat(unknowns), (len(dense),))
        return apply("add", nodes.constant(dense[:, -1]), fitted)

    def _picking(self, sources: list[Node], slopes: Array, rows: Array, height: int) -> Any:
        """The sparse matrix with these `slopes` on the elements that each of `rows` picks."""
        starts = np.cumsum([0, *(each.size for each in sources)])
        picks = [starts[sources.index(each.source)] + each.picks[rows] for each in self.effects]
        row, effect = np.nonzero(slopes[:, : len(picks)])
        places = row, np.array(picks)[effect, row]
        return sparse.csr_array((slopes[row, effect], places), (height, starts[-1]))


def classes_of(classes: Array, *keys: Array) -> Array:
    """`classes`, numbered from zero, split until all `keys` agree within each."""
    for key in keys:
        codes = pd.factorize(key, use_na_sentinel=False)[0]
        classes = pd.factorize(classes * (codes.max() + 1) + codes)[0]
    return classes


def _within_cells(table: Array, cells: Array, leading: int) -> tuple[Array, Array, Array]:
    """Modified Gram-Schmidt on the `leading` columns, in all cells at once.

    Returns the rows of the cells' triangular factors, a row of `table` from the cell of each, and
    what is left of the other columns.
    """
    adding = nodes.scatter_matrix(cells, cells.max() + 1)
    firsts = np.unique(cells, return_index=True)[1]
    # Below this, a column only repeats earlier ones in its cell.
    floors = (50 * EPSILON) ** 2 * (adding @ table[:, :leading] ** 2)
    factors, rows = [table[:0]], [firsts[:0]]
    for column in range(leading):
        squares = adding @ table[:, column] ** 2
        kept = squares > floors[:, column]
        unit = table[:, [column]] / np.sqrt(np.where(kept, squares, np.inf))[cells, None]
        factor = adding @ (unit * table)
        table = table - unit * factor[cells]
        table[:, column] = 0.0
        factors.append(factor[kept])
        rows.append(firsts[kept])
    return np.vstack(factors), np.concatenate(rows), table[:, leading:]
