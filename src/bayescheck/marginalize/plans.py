"""Ways to integrate most parameters out, so that few enough are left for the quadrature."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayescheck.core.arrays import Array
from bayescheck.expr.branches import Branches
from bayescheck.expr.nodes import Node, concat
from bayescheck.expr.program import Program
from bayescheck.expr.structure import Dependence, TooEntangled
from bayescheck.marginalize.eliminator import Eliminator, FactorGraph
from bayescheck.marginalize.enumeration import MOST_STATES, Enumeration
from bayescheck.marginalize.gaussian import Gaussian, quadratic_variables
from bayescheck.marginalize.groups import Groups
from bayescheck.model.density import Density, Variable
from bayescheck.model.families import Mass
from bayescheck.model.supports import integer_bounds
from bayescheck.numerics.quadrature.breakpoints import changes_sign
from bayescheck.numerics.quadrature.integrate import MOST_DIMENSIONS
from bayescheck.numerics.quadrature.panels import NODES

# About how many evaluations a quadrature takes, by its dimension.
EVALUATIONS = (1, 400, 2_000, 14_000, 80_000, 300_000, 900_000)
FEW = 3


@dataclass(frozen=True, eq=False)
class Plan:
    """`eliminators`, innermost first, leave `rest` as a density of the columns `outer`.

    `barren` eliminators, also innermost first, hold variables that nothing depends on: their
    integral is one, so they matter only for their own marginals.
    """

    factors: tuple[str, ...]
    rest: FactorGraph
    offset: float
    outer: Array
    eliminators: tuple[Eliminator, ...] = ()
    barren: tuple[Eliminator, ...] = ()

    @property
    def seconds(self) -> float:
        return EVALUATIONS[len(self.outer)] * (self.rest.cost + 1e-7 * len(self.outer))

    @property
    def has_groups(self) -> bool:
        return any(isinstance(eliminator, Groups) for eliminator in self.eliminators)

    @property
    def windows(self) -> list[Eliminator]:
        """The eliminators that list only some of their states."""
        return [
            each for each in self.eliminators if isinstance(each, Enumeration) and each.windowed
        ]

    def eliminated(self, eliminator: Eliminator, rest: FactorGraph) -> Plan:
        outer = np.setdiff1d(self.outer, eliminator.members)
        return replace(
            self,
            rest=rest.with_eliminator(eliminator),
            outer=outer,
            eliminators=(*self.eliminators, eliminator),
        )


def plans(density: Density, blocks: bool) -> tuple[list[Plan], int]:
    """The plans that leave few enough parameters, cheapest first; and the fewest that any left.

    Without `blocks`, only discrete parameters are integrated out.
    """
    start = _without_barren(density) if blocks else whole(density, density.factors)
    found, fewest = [], len(start.outer)
    try:
        for plan in (
            candidates(density, start) if blocks else filter(None, [summed(density, start)])
        ):
            fewest = min(fewest, len(plan.outer))
            if len(plan.outer) <= MOST_DIMENSIONS and not density.discrete[plan.outer].any():
                found.append(plan)
    except TooEntangled:
        pass

    few = (~density.discrete[start.outer]).sum() <= max(NODES)
    if few and any(plan.has_groups for plan in found):
        # Kinks and walls defeat the groups' rule, and the quadrature can cut at them.
        branches = Branches.of([term.node for term in start.rest.terms])
        if _crossed_in_prior(density, [*branches.walls, *branches.jumps, *branches.kinks]):
            found = [plan for plan in found if not plan.has_groups] or found

    def rank(plan: Plan) -> tuple[bool, float]:
        # A few parameters are safest with the quadrature, which searches and sees kinks.
        return plan.has_groups and (~density.discrete[start.outer]).sum() <= FEW, plan.seconds

    return sorted(found, key=rank), fewest


def _crossed_in_prior(density: Density, switches: list[Node]) -> bool:
    """Whether some switch does so within the prior."""
    points = density.starts(256, np.random.default_rng(0))
    return changes_sign(Program([concat(switches)])(points)[0])


def candidates(density: Density, start: Plan, most: int = MOST_DIMENSIONS) -> Iterator[Plan]:
    """`most` is how many parameters may be set aside in the search for groups."""
    has_discrete = bool(density.discrete[start.outer].any())
    if not has_discrete:
        yield start
        if len(start.outer) <= 1:
            return
    routes = [[_gaussian], []]
    if has_discrete:
        routes = [[summed, _gaussian], [summed], [_gaussian, summed]]
    for route in routes:
        plan: Plan | None = start
        for step in route:
            plan = plan and step(density, plan)
        if plan is not None:
            if route:
                yield plan
            yield from _grouped(plan, most)


def whole(density: Density, factors: tuple[str, ...]) -> Plan:
    """Nothing integrated out yet."""
    terms = density.terms(factors)
    columns = [each.indices for each in density.variables if each.name in factors]
    factor_graph = FactorGraph(Dependence(density.size), terms.terms)
    return Plan(factors, factor_graph, terms.offset, np.concatenate([np.zeros(0, int), *columns]))


def _without_barren(density: Density) -> Plan:
    factors, barren = list(density.factors), []
    dependence, left = Dependence(density.size), density.size
    for variable in reversed(density.variables):
        free, parents = density.graphs.free[variable.name], density.graphs.parents
        needed = any(variable.name in parents[name] for name in factors)
        worthwhile = free.imputed or variable.discrete or left > FEW
        if needed or not worthwhile or not len(variable.indices):
            continue
        if free.mass is not Mass.ONE or density.has_invalid_parameters(variable.name):
            continue
        if not variable.discrete and _joins_a_block(density, variable, factors):
            continue
        factor_graph = FactorGraph(dependence, density.terms([variable.name]).terms).split(
            variable.indices
        )[0]
        if _independent(factor_graph, variable.indices) and (
            variable.discrete or factor_graph.terms
        ):
            members = variable.indices[:, None]
            barren.append(
                _enumeration(density, factor_graph, members)
                if variable.discrete
                else Groups(factor_graph, members)
            )
            factors.remove(variable.name)
            left -= len(variable.indices)
    return replace(whole(density, tuple(factors)), barren=tuple(barren))


def _joins_a_block(density: Density, variable: Variable, factors: list[str]) -> bool:
    """Whether it is Gaussian together with a parent, as a missing response of a regression is."""
    related = [variable, *map(density.__getitem__, density.graphs.parents[variable.name])]
    block = quadratic_variables(
        density.terms(factors).terms, [v for v in related if not v.discrete]
    )
    return variable in block and len(block) > 1


def _independent(factor_graph: FactorGraph, columns: Array) -> bool:
    return bool(np.diff(factor_graph.depends[:, columns].indptr).max(initial=0) <= 1)


def _enumeration(density: Density, factor_graph: FactorGraph, members: Array) -> Enumeration:
    lows, highs = integer_bounds(density)
    centres = lows
    if not (highs - lows < MOST_STATES)[members].all():
        centres = density.starts(64, np.random.default_rng(0)).min(axis=0).clip(lows, highs)
    return Enumeration(factor_graph, members, lows[members], highs[members], centres[members])


def _remaining(density: Density, plan: Plan) -> list[Variable]:
    return [each for each in density.variables if np.isin(each.indices[:1], plan.outer).any()]


def _gaussian(density: Density, plan: Plan) -> Plan | None:
    in_eliminators = sum(
        (eliminator.depends.sum(axis=0) for eliminator, _ in plan.rest.eliminators),
        np.zeros(density.size),
    )
    free = [
        v for v in _remaining(density, plan) if not (v.discrete or in_eliminators[v.columns].any())
    ]
    block = quadratic_variables(plan.rest.terms, free)
    if not block:
        return None
    own, rest = plan.rest.split(np.concatenate([each.indices for each in block]))
    return plan.eliminated(Gaussian(own, block), rest) if own.terms else None


def summed(density: Density, plan: Plan) -> Plan | None:
    """The plan with its discrete variables summed out, or None if they have too many states."""
    discrete = [each for each in _remaining(density, plan) if each.discrete]
    for variable in sorted(discrete, key=lambda each: -len(each.indices)):
        if len(variable.indices) > 1:
            own, rest = plan.rest.split(variable.indices)
            if _independent(own, variable.indices):
                plan = plan.eliminated(_enumeration(density, own, variable.indices[:, None]), rest)
    for members in _clusters(plan.rest, plan.outer[density.discrete[plan.outer]]):
        own, rest = plan.rest.split(members.ravel())
        eliminator = _enumeration(density, own, members)
        if eliminator.states > MOST_STATES:
            return None
        plan = plan.eliminated(eliminator, rest)
    return plan


def _clusters(factor_graph: FactorGraph, columns: Array) -> list[Array]:
    """The sets of `columns` that rows tie together, as one (sets, width) array for each width."""
    if not len(columns):
        return []
    uses = factor_graph.depends[:, columns]
    # Rows and columns as one graph, which spares the product of a dense pattern with itself.
    graph = sparse.block_array([[None, uses.T], [uses, None]], format="csr")
    labels = csgraph.connected_components(graph, directed=False)[1][: len(columns)]
    widths = np.bincount(labels)[labels]
    order = np.lexsort((labels, widths))
    return [
        columns[order][widths[order] == width].reshape(-1, width) for width in np.unique(widths)
    ]


def _grouped(plan: Plan, most: int) -> Iterator[Plan]:
    """Set the best connected parameters aside, one by one, until the others fall into groups."""
    if len(plan.outer) < 2:
        return
    uses = plan.rest.depends[:, plan.outer]
    if np.diff(uses.indptr).max(initial=0) > most + 2:
        return
    meets = sparse.csr_array(uses.T @ uses)
    local, widest = np.ones(len(plan.outer), bool), 3
    for _ in range(min(most + 1, len(plan.outer) - 1)):
        links = np.where(local, meets @ (local * 1.0), -1)
        if links.max() < widest and len(clusters := _clusters(plan.rest, plan.outer[local])):
            widest = clusters[-1].shape[1]
            if sum(map(len, clusters)) >= 2:
                grouped = plan
                for members in clusters:
                    own, rest = grouped.rest.split(members.ravel())
                    grouped = grouped.eliminated(Groups(own, members), rest)
                yield grouped
        local[links.argmax()] = False
