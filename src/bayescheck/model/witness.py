"""Our translation of a model, held against PyMC's own graphs at the points that matter.

PyMC's graph is first run as it stands. Where that disagrees, it is run again with rounding errors,
and then as PyTensor rewrites it for stability. Ours stands where PyMC has run out of digits.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from bayescheck.core.arrays import EPSILON, Array
from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.expr.program import Program
from bayescheck.model.density import Density
from bayescheck.model.translation.fallback import REJECTIONS, Unsupported, native
from bayescheck.model.translation.interpreter import Batch, Interpreter

# A gap is allowed this much, plus this share of the sizes of all that was added up.
ABSOLUTE, RELATIVE = 1e-9, 1e-11
COPIES, SCATTERS = 4, 30
# A point this far below the best one holds no mass, whether its density is tiny or zero.
NEGLIGIBLE = 100.0
SECONDS = 3e-3
FEWEST_POINTS, MOST_POINTS = 4, 4096
NUMBERS_AT_ONCE = 2**20
_AS_WRITTEN = ("lower_xtensor",)
_STABILISED = (*_AS_WRITTEN, "canonicalize", "stabilize", "specialize")
# PyTensor's flags are global, and two threads that restore them in turn leave them changed.
_FLAGS = threading.Lock()


class Mistranslated(NoExactAnswer):
    """We and PyMC disagree on these factors or Deterministics."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        super().__init__(
            f"Our values of {', '.join(map(repr, self.names))} differ from PyMC's, even when "
            "PyTensor computes them, so nothing can be vouched for. Look for an index that can be "
            "out of range, or an operation whose result is random."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.names,)


def witnessed[Answer](density: Density, compute: Callable[[], Answer]) -> Answer:
    """`compute()`, started again with any part that proves mistranslated left to PyTensor.

    A refusal or an error may come of a mistranslation too, and stands only if PyMC agrees with us.
    """
    while True:
        try:
            try:
                return compute()
            except Mistranslated:
                raise
            except (BayescheckError, *REJECTIONS):
                confirm(density, from_prior(density, affordable(density)))
                raise
        except Mistranslated as fault:
            if density.compiled.issuperset(fault.names):
                raise
            density.leave_to_pytensor(fault.names)


def affordable(density: Density) -> int:
    """How many points to compare. Each tests every row of the data, so long data need few."""
    graphs = density.graphs
    rows = sum(each.size for each in density.observed.values()) + density.size
    rows += (
        sum(np.size(each) for each in (*density.graphs.arrays.values(), *density.shared.values()))
        // 4
    )
    seconds = 1e-7 * rows + 1e-5 * len(graphs.logps) + density.cost
    return int(np.clip(SECONDS / seconds, FEWEST_POINTS, MOST_POINTS))


def from_prior(density: Density, count: int) -> Array:
    return density.starts(max(count, 1), np.random.default_rng(2))


def among(density: Density, draws: Array) -> Array:
    """As many of some posterior draws as are compared: central, extreme and random ones."""
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) <= (count := affordable(density)):
        return draws
    ranks = np.abs(draws - np.median(draws, axis=0)) / (np.ptp(draws, axis=0) + 1e-300)
    central, ends = ranks.sum(axis=1).argmin(), np.ravel([draws.argmin(0), draws.argmax(0)], "F")
    rows = [central, *ends[: count // 2], *np.random.default_rng(0).choice(len(draws), count)]
    return draws[rows[:count]]


def confirm(density: Density, points: Array) -> Comparison:
    """Raises `Mistranslated` unless the log density at `points` is PyMC's."""
    comparison = Comparison(density, density.factors, points)
    if comparison.agrees(_our_sum(density, density.factors, points)):
        return comparison
    faulty = [
        name
        for name in density.factors
        if not Comparison(density, [name], points).agrees(_our_sum(density, [name], points))
    ]
    raise Mistranslated(set(faulty) - density.compiled or density.factors)


def confirm_values(density: Density, points: Array) -> None:
    """Raises `Mistranslated` unless each variable and Deterministic at `points` is PyTensor's."""
    graphs, faulty = density.graphs, []
    if density.discrete.any():
        # Outside its support, a count may be an index out of range.
        points = points[np.isfinite(density.terms(density.factors)(points))]
    named = {v.name: graphs.free[v.name].rv for v in density.variables}
    named = {name: rv for name, rv in named.items() if graphs.free[name].transform}
    # A Deterministic that cannot be computed is refused when it is asked for.
    with suppress(BayescheckError):
        named |= {name: graphs.deterministics[name] for name in density.deterministics}
    for name, graph in named.items():
        if density.lower.is_compiled(graphs.free[name].backward if name in graphs.free else graph):
            continue
        ours = np.full((1, len(points)), np.nan)
        with suppress(*REJECTIONS):
            ours = Program([density.node(name)])(points)[0].astype(float)
        if not _Reference(
            density, [graph], _above(density, graphs.reads(graph)), points, summed=False
        ).agrees(ours):
            faulty.append(name)
    if faulty:
        raise Mistranslated(faulty)


def _our_sum(density: Density, factors: Sequence[str], points: Array) -> Array:
    try:
        return density.terms(factors)(points)
    except BayescheckError:
        raise
    except REJECTIONS:
        return np.full(len(points), np.nan)


def _above(density: Density, factors: Iterable[str]) -> set[str]:
    return density.graphs.with_ancestors(factors) & density.graphs.free.keys()


class Comparison:
    """PyMC's sum of some factors at `points`, to hold ours against."""

    def __init__(self, density: Density, factors: Sequence[str], points: Array) -> None:
        graphs = density.graphs
        # What PyTensor has compiled is PyMC's own value already.
        own = [name for name in factors if density.lower.is_compiled(graphs.logps[name])]
        self._known = density.terms(own)(points) if own else np.zeros(len(points))
        rest = [name for name in factors if name not in own]
        if stretched := [name for name in rest if name in density.stretches]:
            self._known += density.log_stretch(stretched)(points)
        logps = [graphs.logps[name] for name in rest]
        self._reference = _Reference(density, logps, _above(density, rest), points, summed=True)

    def agrees(self, ours: Array, error: Array | float = 0.0) -> bool:
        """`ours` may be of the first points only, and may be off by `error`."""
        known = self._known[: len(ours)]
        with np.errstate(invalid="ignore"):
            rest = np.where(np.isfinite(known), ours - known, np.nan)
        error = error + 4 * EPSILON * np.abs(known)
        return self._reference.agrees(rest[None], error, ignored=~np.isfinite(known))


@dataclass(frozen=True)
class _Values:
    """`sizes` are those of all that went into `values`, and `scatter` their rounding error.

    `ceiling` is about the most that a sum could be where floats ran out, and -inf elsewhere.
    """

    values: Array
    sizes: Array
    scatter: Array
    ceiling: Array


@dataclass(frozen=True)
class _Reference:
    """The sum of all elements of `graphs` of some `variables`, or else those of one."""

    density: Density
    graphs: list[Any]
    variables: Collection[str]
    points: Array
    summed: bool

    @cached_property
    def _plain(self) -> _Values:
        return self._evaluated(_AS_WRITTEN, self.points, 1)

    def agrees(self, ours: Array, error: Array | float = 0.0, ignored: Any = False) -> bool:
        if not ours.size:
            return True
        count = ours.shape[-1]
        ours, error = ours.reshape(-1, count), np.broadcast_to(error, count)
        with np.errstate(all="ignore"):
            try:
                plain = self._plain
            except Unsupported:
                return False
            if len(plain.values) != len(ours):
                return False
            gaps = np.abs(plain.values[:, :count] - ours)
            equal = gaps <= error + self._allowed(plain)[:, :count]
            if not self.summed:
                equal |= (plain.values == ours) | (np.isnan(plain.values) & np.isnan(ours))
            doubtful = np.flatnonzero(~(equal.all(axis=0) | ignored))
            lowest = np.max(ours, where=np.isfinite(ours), initial=-np.inf) - NEGLIGIBLE
            for rewrites in (_AS_WRITTEN, _STABILISED):
                if len(doubtful):
                    theirs = self._evaluated(rewrites, self.points[doubtful], COPIES)
                    final = rewrites is _STABILISED
                    explained = self._explained(
                        ours[:, doubtful], theirs, error[doubtful], lowest, final
                    )
                    doubtful = doubtful[~explained.all(axis=0)]
        return not len(doubtful)

    def _allowed(self, theirs: _Values) -> Array:
        sizes = np.where(np.isfinite(theirs.sizes), theirs.sizes, 0.0)
        return ABSOLUTE * self.summed + (RELATIVE if self.summed else 1e-9) * sizes

    def _explained(
        self, ours: Array, theirs: _Values, error: Array, lowest: float, final: bool
    ) -> Array:
        values, lost = theirs.values, theirs.ceiling > -np.inf
        gaps = np.abs(values - ours)
        # A scatter that is not finite shows a value with no digits left.
        scatter = np.where(np.isfinite(values) & np.isnan(theirs.scatter), np.inf, theirs.scatter)
        close = gaps <= error + self._allowed(theirs) + SCATTERS * scatter
        if not self.summed:
            return (
                close
                | (values == ours)
                | (np.isnan(values) & np.isnan(ours))
                | (lost & ~(np.isfinite(values) & (gaps > 1e-290)))
            )
        zero = ~np.isfinite(ours)
        no_mass = (values < lowest) | (scatter > 1)
        # PyMC's compiled graph may be finite where this one underflows to the same zero as ours.
        both_zero = zero & (final | ~lost | (theirs.ceiling < lowest))
        return np.where(
            np.isfinite(values), np.where(zero, no_mass, close), both_zero | (lost & ~zero)
        )

    def _evaluated(self, rewrites: tuple[str, ...], points: Array, copies: int) -> _Values:
        outputs, aliases = _prepared(self.density, self.graphs, rewrites)
        longest = max(map(np.size, self.density.observed.values()), default=0) + self.density.size
        parts = [
            self._batch(outputs, aliases, each, copies)
            for each in np.array_split(
                points, min(len(points), len(points) * longest * copies // NUMBERS_AT_ONCE + 1)
            )
        ]
        return _Values(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def _batch(
        self, outputs: list[Any], aliases: Mapping[Any, Any], points: Array, copies: int
    ) -> list[Array]:
        density, count = self.density, len(points)
        leaves = {**density.shared, **density.graphs.arrays}
        inputs = [density.graphs.free[name].value for name in self.variables]
        arrays = Program([*map(density.lower, inputs)])(np.tile(points, (copies, 1)))
        leaves |= {each: Batch(native(a, each)) for each, a in zip(inputs, arrays, strict=True)}
        run = Interpreter(leaves, aliases, density.graphs.memo, count * copies, copies)
        try:
            results = [each.reshape(-1, each.shape[-1]) for each in run(outputs)]
        except REJECTIONS:
            results = [np.full((1, 1), np.nan)]
        if self.summed:
            values, sizes, finite = np.zeros((3, 1, count * copies))
            for each in results:
                values += each.sum(axis=0, dtype=float)
                sizes += np.abs(each).sum(axis=0, dtype=float)
                if copies > 1:
                    finite += each.sum(axis=0, dtype=float, where=np.isfinite(each))
        else:
            values, finite = results[0] + np.zeros(count * copies), np.zeros((1, 1))
            sizes = np.abs(values)
        values = np.where(run.failed, np.nan, values).reshape(-1, copies, count)
        scatter = np.abs(values - values[:, :1]).max(axis=1)
        return [values[:, 0], sizes[:, :count], scatter, (finite + run.log_lost)[:, :count]]


def _prepared(
    density: Density, outputs: list[Any], rewrites: tuple[str, ...]
) -> tuple[list[Any], dict[Any, Any]]:
    """The graphs after these rewrites, and what stands for each random variable in them."""
    graphs, key = density.graphs, ("prepared", rewrites, *outputs)
    if key not in graphs.memo:
        aliases = {free.rv: free.backward for free in graphs.free.values()}
        aliases |= {graphs.random[name]: value for name, value in graphs.observed.items()}
        if rewrites is _STABILISED or graphs.has_dims:
            placeholders = {each: each.type() for each in aliases}
            # Rewrites would fold in the arrays as they are now, and not as they were copied.
            copies = {each: each.type.make_constant(a) for each, a in graphs.arrays.items()}
            cloned = clone_replace([*outputs, *aliases.values()], placeholders | copies)
            # With a compiler at hand, PyTensor would use it to fold constants.
            with _FLAGS, pytensor.config.change_flags(cxx=""):
                rewritten = rewrite_graph(cloned, include=rewrites)
            outputs = rewritten[: len(outputs)]
            aliases = dict(zip(placeholders.values(), rewritten[len(outputs) :], strict=True))
        graphs.memo[key] = outputs, aliases
    return graphs.memo[key]
