"""Randomised quasi-Monte Carlo over an exact posterior, for what no rule's nodes can integrate.

Only the parameters that a quantity needs are drawn, each through its conditional quantile function.
Independent scrambles of the Sobol points give the error (Owen 1997).
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import interpolate, special

from bayescheck.core.arrays import Array
from bayescheck.core.moment_flaws import Flaw, packed
from bayescheck.expr.nodes import Node
from bayescheck.expr.program import Program
from bayescheck.marginalize.eliminator import Eliminator
from bayescheck.marginalize.enumeration import Enumeration
from bayescheck.marginalize.gaussian import Gaussian
from bayescheck.marginalize.groups import Groups
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.rejection import sobol
from bayescheck.solver.solve import Solution

REPLICATES = 8
# Standard errors that hold the truth 99 times in 100, by Student's t.
COVERAGE = 3.5
FEWEST_POWER, MOST_POWER = 11, 23
MOST_JOINTLY_NORMAL, MOST_PAIRS = 64, 32
MOST_DIMENSIONS = 4096
NUMBERS_AT_ONCE = 2**21
GROUP_STEP = 0.4
FAR = 1e-11
# Where only a lower accuracy is promised, this one is still worth some work.
AIM = 1e-4


@dataclass(frozen=True)
class Stage:
    """`fill(points, uniform)` sets some columns, and repeats each point to match `uniform`.

    For each point given it takes `cost` seconds and `footprint` numbers. With no `dimensions` it
    draws at random, and that is the cost of each repeat.
    """

    fill: Callable[[Array, Array], Array]
    dimensions: int
    cost: float
    footprint: int

    @classmethod
    def at_random(cls, drawn: Callable[[Array, np.random.Generator], Array], cost: float) -> Stage:
        def fill(points: Array, uniform: Array) -> Array:
            rng = np.random.default_rng((uniform[0] * 2**31).astype(int))
            return drawn(_repeated(points, uniform), rng)

        return cls(fill, 0, cost, 0)


def _repeated(points: Array, uniform: Array) -> Array:
    return points.repeat(len(uniform) // len(points), axis=0)


def _normal(eliminator: Gaussian, places: Array, points: Array, uniform: Array) -> Array:
    centres, factors = eliminator.centred(points)
    units = eliminator.basis.matrix.tocsr()[places].toarray().T
    white = factors.whiten(np.broadcast_to(units, (len(points), *units.shape)).copy())
    if uniform.shape[1] == 1:
        roots = np.linalg.norm(white, axis=1, keepdims=True)
    else:
        roots = np.linalg.qr(white, mode="r")
        roots *= np.sign(np.diagonal(roots, axis1=1, axis2=2))[..., None]
    offsets = special.ndtri(uniform).reshape(len(points), -1, uniform.shape[1]) @ roots
    filled = _repeated(centres, uniform)
    filled[:, eliminator.columns[places]] += offsets.reshape(len(uniform), -1)
    return filled


def _stacked(masses: Array, uniform: Array) -> tuple[Array, Array]:
    """The cdfs of `masses` (count, groups, cells), and `uniform`, on one rising scale."""
    count, groups, _ = masses.shape
    below = np.concatenate([np.zeros((count, groups, 1)), masses.cumsum(axis=-1)], axis=-1)
    offsets = np.arange(count * groups).reshape(count, groups, 1)
    below = below / (below[..., -1:] + 1e-300) + offsets
    return below.ravel(), uniform.reshape(count, -1, uniform.shape[1]) + offsets.swapaxes(1, 2)


def _discrete(eliminator: Enumeration, groups: Array, points: Array, uniform: Array) -> Array:
    placed, shares = eliminator.expanded(points)
    below, levels = _stacked(shares[:, groups].T, uniform)
    states = (np.searchsorted(below, levels) - 1) % (len(shares) + 1)
    states = states.reshape(len(uniform), -1).clip(max=len(shares) - 1)
    filled, columns = _repeated(points, uniform), eliminator.members[groups]
    filled[:, columns] = placed[:, 0][states[..., None], columns]
    return filled


@cache
def _upsampling(count: int, factor: int) -> tuple[Array, Array]:
    """Matrices from values at even steps to those at the edges and the middles of finer cells."""
    spline = interpolate.make_interp_spline(np.arange(count), np.eye(count), 5)
    edges = np.arange((count - 1) * factor + 1) / factor
    return spline(edges).T, spline(edges[1:] - 0.5 / factor).T


def _fine_masses(shares: Array, width: int, factor: int) -> Array:
    """From probabilities at the nodes of a grid, on the last `width` axes, those of finer cells."""
    to_middles = _upsampling(shares.shape[-1], factor)[1]
    # A gentle power of the density is as smooth as its log, and stays level where that falls away.
    masses = shares ** (1 / 32) @ to_middles
    masses = (to_middles.T @ masses if width == 2 else masses).clip(1e-9) ** 32
    for axis in range(-width, 0):
        # Spreading a mass evenly over its cell adds variance, which this takes back.
        masses = (masses - np.diff(masses, 2, axis, prepend=0, append=0) / 24).clip(0)
    return masses


def _continuous(eliminator: Groups, groups: Array, points: Array, uniform: Array) -> Array:
    placed, shares = eliminator.expanded(points, GROUP_STEP, 1.5)
    columns = eliminator.members[groups, 0]
    below, levels = _stacked(_fine_masses(shares[:, groups].T, 1, 8), uniform)
    edges = np.moveaxis(placed[:, :, columns], 0, -1) @ _upsampling(len(shares), 8)[0]
    filled = _repeated(points, uniform)
    filled[:, columns] = np.interp(levels, below, edges.ravel()).reshape(len(uniform), -1)
    return filled


def _pairs(eliminator: Groups, groups: Array, points: Array, uniform: Array) -> Array:
    """The grid's first axis by its marginal, and then the second given the first."""
    placed, shares = eliminator.expanded(points, 1.5 * GROUP_STEP, 0.5)
    side, columns = math.isqrt(len(shares)), eliminator.members[groups]
    masses = _fine_masses(shares[:, groups].T.reshape(len(points), -1, side, side), 2, 4)
    cells, first, second = masses.shape[-1], *np.split(uniform, 2, axis=1)
    below, levels = _stacked(masses.sum(axis=-1), first)
    down = np.interp(levels, below, np.arange(len(below)))
    owner, row = np.divmod(down.astype(int), cells + 1)
    below = _stacked(masses.reshape(1, -1, cells), second[:, :1])[0]
    levels = owner * cells + row.clip(max=cells - 1) + second.reshape(*owner.shape[:2], -1)
    across = np.interp(levels, below, np.arange(len(below))) % (cells + 1) + owner * (cells + 1)
    # A value is the sum of one term for each axis.
    values = np.moveaxis(placed[:, :, columns], (0, 3), (3, 0)).reshape(2, -1, side, side)
    centre, to_edges = values[..., side // 2, side // 2, None], _upsampling(side, 4)[0]
    terms = values[..., side // 2] @ to_edges, (values[..., side // 2, :] - centre) @ to_edges
    filled, places = _repeated(points, uniform), np.arange(terms[0][0].size)
    for k in range(2):
        parts = zip((down, across), terms, strict=True)
        drawn = sum(np.interp(at, places, term[k].ravel()) for at, term in parts)
        filled[:, columns[:, k]] = np.reshape(drawn, (len(uniform), -1))
    return filled


def _stage(eliminator: Eliminator, used: Array, apart: bool) -> Stage:
    """With `apart`, no element needs two groups or two values of a block: all share dimensions."""
    groups = np.flatnonzero(used @ eliminator.membership)
    places = (
        np.flatnonzero(used[eliminator.columns]) if isinstance(eliminator, Gaussian) else groups
    )
    count, dimensions = len(places), 1 if apart else len(places)
    if isinstance(eliminator, Gaussian) and count <= MOST_JOINTLY_NORMAL * (1 + 3 * apart):
        held = count * len(eliminator.columns)
        cost = eliminator.cost + 1e-6 + held * (1e-8 + 1e-9 * dimensions)
        return Stage(
            partial(_normal, eliminator, places), dimensions, cost, eliminator.footprint + held
        )
    if isinstance(eliminator, Enumeration) and dimensions <= MOST_DIMENSIONS:
        return Stage(
            partial(_discrete, eliminator, groups),
            dimensions,
            eliminator.cost,
            eliminator.footprint,
        )
    if isinstance(eliminator, Groups) and eliminator.width == 1 and dimensions <= MOST_DIMENSIONS:
        cost, held = 3 * eliminator.cost + 1e-5 * count, 3 * eliminator.footprint + 400 * count
        return Stage(partial(_continuous, eliminator, groups), dimensions, cost, held)
    if isinstance(eliminator, Groups) and count <= MOST_PAIRS:
        cost, held = 4 * eliminator.cost + 3e-4 * count, 4 * eliminator.footprint + 20_000 * count
        return Stage(partial(_pairs, eliminator, groups), 2 * dimensions, cost, held)
    return Stage.at_random(eliminator.drawn, 3 * eliminator.cost)


def stages_for(solution: Solution, node: Node) -> list[Stage]:
    """The eliminators that `node` needs, outermost first."""
    stages: list[Stage] = []
    uses = solution.outer.plan.rest.dependence(node)
    used = uses.sum(axis=0) > 0
    for eliminator in reversed(solution.eliminators):
        if len(groups := np.flatnonzero(used @ eliminator.membership)):
            gaussian = isinstance(eliminator, Gaussian)
            within = uses[:, eliminator.members[0]] if gaussian else uses @ eliminator.membership
            apart = not stages and np.diff(within.tocsr().indptr).max() == 1
            stages.append(_stage(eliminator, used, apart))
            used = used | (eliminator.depends[groups].sum(axis=0) > 0)
    return stages[::-1]


def dirichlet_stage(density: Density, name: str, concentrations: Array) -> Stage:
    """Independent Gamma variables over their sum, each from a table of its log quantiles."""
    scores, flat = np.linspace(-6.2, 6.2, 2049), concentrations.reshape(-1, 1)
    lowest = (special.log_ndtr(scores) + special.gammaln(flat + 1)) / flat
    logs = np.log(special.gammaincinv(flat, special.ndtr(scores)).clip(1e-300))
    logs = np.where(lowest < -600, lowest, logs)

    def fill(_: Array, uniform: Array) -> Array:
        cell, across = np.divmod((special.ndtri(uniform) - scores[0]) / (scores[1] - scores[0]), 1)
        cell = cell.astype(int) + len(scores) * np.arange(len(flat))
        drawn = (1 - across) * logs.take(cell) + across * logs.take(cell + 1)
        shares = special.softmax(drawn.reshape(-1, *concentrations.shape), axis=-1).clip(1e-300)
        return density.place({name: shares}, np.zeros((len(uniform), density.size)))

    return Stage(fill, len(flat), 0.0, 0)


def _along_a_curve(uniform: Array) -> Array:
    """The points in Morton's order, so that neighbours in the cube follow each other.

    They then get successive runs of a Sobol sequence, whose errors cancel, as in array-RQMC.
    """
    leading = uniform[:, :10]
    bits = 20 // leading.shape[1]
    cells, keys = (leading * 2**bits).astype(int), np.zeros(len(uniform), int)
    for bit, axis in np.ndindex(bits, leading.shape[1]):
        keys = 2 * keys + (cells[:, axis] >> (bits - 1 - bit) & 1)
    return uniform[np.argsort(keys)]


class Quasi:
    """Weighted values of the flat `node`, at points of `size` columns.

    They are the global parameters of `solution`, if there is one, filled in by each of `stages`.
    """

    def __init__(self, node: Node, size: int, solution: Solution | None, stages: list[Stage]):
        self.node, self._size, self._stages = node, size, stages
        self._program = Program([node])
        self._solution = solution if solution is not None and solution.outer.size else None
        self._globals = self._solution.outer.size if self._solution else 0
        inner = self._program.cost + 4e-8 * node.size + 5e-9 * size + 2e-8
        inner += 8e-8 * stages[-1].dimensions if stages else 0
        # With no global parameters, the first stage has one point to work on.
        outer = sum(
            each.cost for each in stages[bool(not self._globals and stages[0].dimensions) :]
        )
        outer += self._solution.outer.plan.rest.cost + 5e-8 * self._globals if self._solution else 0
        # The last stage's tables are costly and its draws cheap, so each table serves many draws.
        shared = stages and stages[-1].dimensions and (self._globals or len(stages) > 1)
        self._repeats = 2 ** int(np.clip(math.log2(outer / inner + 1), 3, 8)) if shared else 1
        self._cost = inner + outer / self._repeats

    def power(self, seconds: float) -> int:
        """The log to base two of the size of a replicate that can be afforded."""
        affordable = math.log2(seconds / REPLICATES / self._cost)
        return int(np.clip(affordable, FEWEST_POWER, MOST_POWER))

    def replicate(self, power: int, seed: int) -> Iterator[tuple[Array, Array]]:
        """Values (elements, count) and weights, a chunk at a time."""
        stages, repeats = self._stages, self._repeats
        ends = np.cumsum([self._globals, *(max(each.dimensions, 1) for each in stages)])
        seed = 2 * (seed + REPLICATES * power)
        held = [each.footprint for each in stages[not self._globals :]]
        held.append(repeats * max(self._size, self.node.size, 16))
        total = 2**power // repeats
        count = min(2 ** max(int(math.log2(NUMBERS_AT_ONCE / max(held))), 0), total)
        if repeats > 1:
            inner, whole = sobol(ends[-1] - ends[-2], seed + 1), sobol(ends[-2], seed)(total)
            chunks: Iterable[Array] = np.split(_along_a_curve(whole), total // count)
        else:
            chunks = map(sobol(ends[-1], seed), [count] * (total // count))
        for uniform in chunks:
            points, weights = self._global_points(uniform[:, : self._globals])
            for stage, start, stop in zip(stages, ends, ends[1:], strict=False):
                shared = repeats > 1 and stage is stages[-1]
                own = inner(count * repeats) if shared else uniform[:, start:stop]
                points = stage.fill(points, own)
            values, weights = self._program(points)[0].astype(float), weights.repeat(repeats)
            # A function may be undefined where there is next to no mass.
            lost = ~np.isfinite(values) & (weights < 1e-13)
            yield np.where(lost, values[:, [weights.argmax()]], values), weights

    def _global_points(self, uniform: Array) -> tuple[Array, Array]:
        if self._solution is None:
            return np.zeros((1, self._size)), np.ones(len(uniform))
        points, logs = self._solution.sampler.weighted(uniform)
        # So far out, an eliminator's tables are slow work or have no digits.
        idle = ~(logs > (-40 if self._stages else -600))
        points[idle] = self._solution.rule.points[self._solution.rule.log_weights.argmax()]
        return self._solution.outer.widened(points), np.where(idle, 0.0, np.exp(logs))

    def sample(self, power: int) -> tuple[Array, Array]:
        """All replicates: values (elements, replicates, count), and weights that add up to one."""
        chunks = [each for seed in range(REPLICATES) for each in self.replicate(power, seed)]
        values, weights = (np.concatenate(each, axis=-1) for each in zip(*chunks, strict=True))
        shape = (REPLICATES, 2**power)
        return values.reshape(-1, *shape), weights.reshape(shape) / weights.sum()

    def moments(self, accuracy: float, seconds: float, for_aim: float, wanted: int) -> Array:
        """As `moment_flaws` describes. It adds points until the first `wanted` are accurate."""
        most, cheap = self.power(seconds), self.power(for_aim)
        power = min(14, cheap)
        while True:
            found, errors = self.moments_at(power, accuracy)
            goal = min(accuracy, AIM) if power < cheap else accuracy
            short = float(np.nan_to_num(errors[:wanted] / goal, nan=0.0, posinf=1e3).max())
            # What looks constant may be a rare event.
            short = max(short, 8.0 * (power < 17 and not found[1].all()))
            # At best Sobol points gain in proportion to their number, and draws as its root.
            rate = 1 if all(each.dimensions for each in self._stages) else 0.5
            hopeless = goal == accuracy and short > 2 ** (rate * (most - power) + 1)
            if power >= most or short <= 1 or (hopeless and power >= 14 and found[1].all()):
                return found
            power = min(power + math.ceil(math.log2(short) + 0.7), cheap if power < cheap else most)

    def moments_at(self, power: int, accuracy: float) -> tuple[Array, Array]:
        """The five rows, and the bounds on the errors of the mean and the sd, in sds."""
        anchor, sums = None, np.zeros((7, self.node.size, REPLICATES))
        for seed in range(REPLICATES):
            for values, weights in self.replicate(power, seed):
                if anchor is None:
                    anchor = np.median(values[:, :1023], axis=1, keepdims=True)
                x = values - anchor
                sums[0, :, seed] += weights.sum()
                powers, far = (np.abs(x), x * x), weights * (weights < FAR)
                sums[1:5, :, seed] += [each @ weights for each in (x, x == 0, *powers)]
                sums[5:, :, seed] += [each @ far for each in powers]
        assert anchor is not None
        shift, at_anchor, deviation, square, *far_out = sums[1:].sum(axis=-1) / sums[0].sum(axis=-1)
        sd = np.sqrt((square - shift**2).clip(0))
        means = sums[1] / sums[0]
        sds = np.sqrt((sums[4] / sums[0] - means**2).clip(0))
        errors = np.array([means, sds]).std(axis=-1, ddof=1) / REPLICATES**0.5
        bounds = COVERAGE * errors / (sd + 1e-300)
        # A slowly diverging integral looks steady, but for its share from the farthest points.
        far_shares = np.nan_to_num(np.array(far_out) / [deviation, square]) * (at_anchor < 0.5)
        bounds[1] += far_shares[1]
        # An sd that varies so much comes of a heavy tail or a rare event. In the first case it may
        # be infinite, and is no scale for the error of the mean.
        wild = ~(bounds[1] < 0.05) & (at_anchor < 0.5)
        bounds[0] = np.where(wild, COVERAGE * errors[0] / deviation + far_shares[0], bounds[0])
        flaws = np.where(wild & ~(bounds < 0.01), Flaw.HEAVY, Flaw.IMPRECISE)
        flaws[bounds <= accuracy] = Flaw.NONE
        flaws[:, ~np.isfinite(shift)] = Flaw.UNDEFINED
        return packed(np.array([anchor[:, 0] + shift, sd]), flaws, errors[0]), bounds
