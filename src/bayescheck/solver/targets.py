"""A model's density as the estimators take it: plain functions of arrays."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.estimators.adaptation import PATCH_UP_TO_SIZE
from bayescheck.estimators.particles import Path
from bayescheck.estimators.search import FEW_NONCONCAVE, Search, Structure
from bayescheck.estimators.smc import spread_over_cells
from bayescheck.estimators.target import Leaves, Target
from bayescheck.estimators.weights import Found
from bayescheck.expr import nodes
from bayescheck.expr.branches import components
from bayescheck.expr.convexity import unproved
from bayescheck.expr.gradient import Gradient
from bayescheck.expr.program import Program
from bayescheck.expr.structure import Dependence, TooEntangled, degrees
from bayescheck.expr.terms import Terms
from bayescheck.expr.thinning import thinned
from bayescheck.marginalize.outer import Outer
from bayescheck.marginalize.plans import whole
from bayescheck.model import forward, witness
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.numerics.logspace import normalised, representatives
from bayescheck.numerics.proposals.transport import MOST_SCALE_HUBS
from bayescheck.numerics.proposals.transport_layers import Centring
from bayescheck.solver.collapsed import Collapsed
from bayescheck.solver.prior import normalise, prior_draws

FEWEST_ROWS = 512
MOST_ESTIMATED = 5000
"""Proposals hold dense matrices with a row and a column for each parameter."""


class Integrand:
    """Discrete parameters are summed out if they can be; else each is the rounding of a real one.

    `kept` marks the columns that the target has. Potentials count as likelihood here, since the
    integral is the same whatever their roles.
    """

    def __init__(self, density: Density, collapsed: Collapsed | None = None) -> None:
        self.density = density.with_potentials(None)
        self._collapsed = collapsed or Collapsed.without_discrete(self.density)
        self.kept = self._collapsed.kept if self._collapsed else np.ones(density.size, bool)
        if self.kept.sum() > MOST_ESTIMATED:
            raise BayescheckError(
                f"The model has {density.size:,} parameters, and the estimators take at most "
                f"{MOST_ESTIMATED:,}. Use `exact` if its structure allows, or a smaller model."
            )

    @cached_property
    def target(self) -> Target:
        density, size, starts = self.density, int(self.kept.sum()), self.density.starts

        def gradient(points: Array) -> Array:
            return density.gradient(points)  # Its graph is built only if it is called.

        def rounded(points: Array) -> Array:
            return density.log_density(np.where(density.discrete, points.round(), points))

        if collapsed := self._collapsed:
            return Target(collapsed.log_density, size, collapsed.cost, collapsed.starts)
        if density.discrete.any():
            return Target(rounded, size, density.cost, starts, smooth=False)
        leaves, scales = _leaves(density), np.flatnonzero(self._nonconcave)
        return Target(
            density.log_density,
            size,
            density.cost,
            density.starts,
            gradient,
            True,
            leaves,
            _centring(density, leaves.columns) if leaves else None,
            scales if size > PATCH_UP_TO_SIZE and 0 < len(scales) <= MOST_SCALE_HUBS else None,
        )

    @cached_property
    def search(self) -> Search:
        """One for all the methods of a call, so that none repeats another's."""
        return Search(self.target, lambda: self.path, self._structure)

    @cached_property
    def _nonconcave(self) -> Array:
        return _nonconcave(self.density)[self.kept]

    @property
    def _structure(self) -> Structure:
        density, target = self.density, self.target
        if not target.smooth:
            return Structure(np.ones(target.size, bool))
        nonconcave = self._nonconcave
        if not nonconcave.any():
            return Structure(nonconcave)
        rugged = Outer(density, whole(density, density.factors)).is_rugged(density.factors)
        if self._collapsed:
            found = self._collapsed.components()
            parts = [replace(target, log_density=each.log_density) for each in found]
            return Structure(nonconcave, rugged, parts)
        terms = density.terms(density.factors)
        light = replace(terms, terms=thinned(terms.terms, max(FEWEST_ROWS, 20 * target.size)))
        if rugged or light.program.cost > target.cost / 4:
            light = terms
        parts = [self._of(replace(light, terms=tuple(each))) for each in components(light.terms)]
        return Structure(nonconcave, rugged, parts, None if light is terms else self._of(light))

    def _of(self, terms: Terms) -> Target:
        def log_density(points: Array) -> Array:
            values = terms(points)
            return np.where(values < np.inf, values, -np.inf)

        gradient = cache(lambda: Gradient(terms, self.target.size))
        return replace(
            self.target,
            log_density=log_density,
            gradient=lambda points: gradient()(points),
            cost=terms.program.cost,
        )

    def confirm(self, found: Found) -> None:
        """Holds the density against PyMC, at the points that an estimate rests on."""
        rng, density = np.random.default_rng(0), self.density
        if found.weighted is None:
            draws = np.concatenate(self.search.replicates(rng).points)
        elif np.isfinite((cloud := found.weighted.cloud).log_weights).any():
            draws = cloud.points[representatives(normalised(cloud.log_weights), 1024)[0]]
        else:
            draws = self.target.starts(16, rng)
        if self._collapsed:
            self._collapsed.confirm(draws)
            return
        draws = witness.among(density, np.where(density.discrete, draws.round(), draws))
        witness.confirm(density, np.vstack([draws, witness.from_prior(density, len(draws) // 3)]))

    def reduce(self, points: Array, rng: np.random.Generator) -> Array:
        """The model's points as the target's."""
        return spread_over_cells(points[..., self.kept], self.density.discrete[self.kept], rng)

    def complete(self, points: Array, rng: np.random.Generator) -> Array:
        """Points of the path, with a draw of any parameters that were integrated out."""
        return self._collapsed.completed(points, rng) if self._collapsed else points

    @cached_property
    def prior(self) -> Path:
        """From the normalised prior to the posterior; refused if the prior cannot be drawn."""
        density = self.density
        # Enough draws to meet any that are too extreme for a float.
        prior_draws(density, min(4096, 2**18 // density.size + 1), np.random.default_rng(0))
        roles = dict.fromkeys(density.potentials, "likelihood")
        _, log_mass, error = normalise(density, None, roles or None)

        def gradient(points: Array, beta: float) -> Array:
            return beta * density.gradient(points) + (1 - beta) * density.prior_gradient(points)

        return Path(
            lambda points: (density.log_prior(points), density.log_likelihood(points)),
            lambda count, rng: prior_draws(density, count, rng),
            density.discrete,
            density.cost,
            log_mass,
            error,
            None if density.discrete.any() else gradient,
        )

    @cached_property
    def path(self) -> Path:
        """From the prior where that can serve, else from a wide Normal."""
        if not self.target.smooth:
            return self.prior
        if self._collapsed is None:
            with suppress(BayescheckError):
                return self.prior
        return Path.from_starts(self.target)


def _nonconcave(density: Density) -> Array:
    """Few columns, such as scales, given which the log density is proved concave in the rest.

    It stays concave in those that are kept when others are integrated out (Prekopa 1973).
    """
    terms, held = density.terms(density.factors).terms, np.ones(density.size, bool)
    if density.discrete.any():
        return held
    if not (doubtful := unproved(terms)):
        return ~held
    free: set[int] = set()
    for variable in sorted(density.variables, key=lambda each: -len(each.indices)):
        if not unproved(doubtful, free | {variable.columns.start}):
            free.add(variable.columns.start)
            held[variable.columns] = False
    if held.sum() > FEW_NONCONCAVE:
        with suppress(TooEntangled):
            dependence = Dependence(density.size)
            held &= sum(dependence(term.node).sum(axis=0) for term in doubtful) > 0
    return held


def _centring(density: Density, effects: Array) -> Centring | None:
    """From the first product of each of the `effects` with a scale that uses none of them."""
    outputs = [node for name in density.factors for node in density.factor(name)]
    starts = {each.columns.start for each in density.variables if effects[each.columns].any()}
    degree, dependence = degrees(outputs, starts), Dependence(density.size)
    left, columns, scales = effects.copy(), [], []
    with suppress(TooEntangled):
        for node in (node for node, power in degree.items() if node.op == "mul" and power == 1):
            scale, effect = sorted(node.inputs, key=degree.__getitem__)
            if scale.fixed or not scale.low >= 0:
                continue
            rows, used = dependence(nodes.broadcast(effect, node.shape)).nonzero()
            own, first = np.unique(used[left[used]], return_index=True)
            scales.append(nodes.gather(nodes.broadcast(scale, node.shape), rows[left[used]][first]))
            columns += own.tolist()
            left[own] = False
    if not columns:
        return None
    joined = nodes.concat(scales)
    program = Program([joined])

    def log_scales(points: Array) -> Array:
        logs = np.zeros(points.shape)
        logs[:, columns] = np.nan_to_num(np.log(program(points)[0].T)).clip(-100, 100)
        return logs

    return Centring(log_scales, np.flatnonzero(dependence(joined).sum(axis=0)))


def _leaves(density: Density) -> Leaves | None:
    graphs = density.graphs
    names = [each.name for each in density.variables]
    parents = set().union(*(graphs.parents[name] for name in names))
    unit = np.random.default_rng(0).normal(size=(2, density.size))

    def is_effect(name: str) -> bool:
        """Centred effects have parents; non-centred ones are a vector of standard Normals."""
        free, own = graphs.free[name], unit[:, density[name].columns]
        if name in parents or density.mass(name) is not Mass.ONE or free.imputed:
            return False
        standard = -np.sum(own**2 + np.log(2 * np.pi), axis=1) / 2
        return bool(graphs.parents[name]) or (
            own.shape[1] > 1 and np.allclose(density.terms([name])(unit), standard)
        )

    leaves = [name for name in names if is_effect(name)]
    if len(leaves) in (0, len(names)):
        return None
    columns = np.zeros(density.size, bool)
    for name in leaves:
        columns[density[name].columns] = True

    def fill(points: Array, rng: np.random.Generator) -> None:
        try:
            for name in leaves:
                value = forward.drawn(density, name, points, rng)
                points[:, density[name].columns] = forward.unconstrained(
                    density, name, points, value
                )
        except forward.CANNOT_DRAW:
            # Some row's parents overflowed; give up only on the rows beside it.
            for half in np.array_split(points, 2) if len(points) > 16 else ():
                fill(half, rng)
            if len(points) <= 16:
                points[:, columns] = np.nan

    return Leaves(columns, fill, lambda points: density.evaluate(leaves, points))
