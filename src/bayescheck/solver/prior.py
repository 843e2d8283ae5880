"""The prior as a distribution of mass one: its mass as written, and true draws from it."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError, DivergentIntegral, NoEvidence, NoExactAnswer
from bayescheck.model import forward, ordering
from bayescheck.model.density import Density
from bayescheck.model.families import Mass
from bayescheck.model.invalid_parameters import parameter_checks
from bayescheck.numerics.quadrature.integrand import Budget
from bayescheck.solver.posterior import Posterior

SECONDS = 10.0
# The part of the error allowed in an evidence that the prior's mass may take.
MASS_SHARE = 0.25
COUNTED_DRAWS = 2**19
MOST_REJECTED_NUMBERS = 2**27
ROLES = ("prior", "likelihood")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def require_roles(density: Density, potentials: Mapping[str, str] | None) -> None:
    for name, role in (potentials or {}).items():
        if name not in density.potentials or role not in ROLES:
            raise BayescheckError(
                f"`potentials` has {name!r}: {role!r}. Its keys are the model's Potentials "
                f"({_listed(density.potentials) or 'none'}), and its values {_listed(ROLES)}."
            )


def assigned(density: Density, potentials: Mapping[str, str] | None) -> Density:
    """The density with each Potential counted as prior or as likelihood."""
    require_roles(density, potentials)
    roles = {name: "prior" for name in density.potentials if name in density.prior_factors}
    roles |= potentials or {}
    unassigned = [name for name in density.potentials if name not in roles]
    if unassigned and (len(density.potentials) > 1 or density.observed):
        raise NoEvidence(
            f"The Potential {_listed(unassigned)} could be prior or likelihood, and the evidence "
            f"differs. Say which, as in potentials={{{unassigned[0]!r}: 'likelihood'}} or 'prior'."
        )
    return density.with_potentials(roles)


def accepted(density: Density, improper: Iterable[str] | None) -> set[str]:
    names = {improper} if isinstance(improper, str) else set(improper or ())
    if unknown := names - {variable.name for variable in density.variables}:
        raise BayescheckError(
            f"`improper` names {_listed(sorted(unknown))}, which is not a free variable. The model "
            f"has {_listed(variable.name for variable in density.variables)}."
        )
    return names


def normalise(
    density: Density,
    improper: Iterable[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    tolerance: float | None = None,
) -> tuple[Density, float, float]:
    """The density with its Potentials assigned, the log of its prior's mass, and that log's error.

    The variables in `improper` are taken as written, with any prior Potential on them alone.
    """
    density, as_written = assigned(density, potentials), accepted(density, improper)
    graphs, log_mass, doubtful = density.graphs, 0.0, []
    error = 0.0
    for name in density.prior_factors:
        if name in graphs.potentials:
            doubtful += [name] * (
                not graphs.parents[name] <= as_written or not graphs.parents[name]
            )
        elif name not in as_written and density.mass(name) is not Mass.ONE:
            doubtful.append(name)
    for cluster in _clusters(density, doubtful):
        key = ("prior mass", tolerance, *cluster, *sorted(as_written))
        if key not in density.memo:
            density.memo[key] = _mass(density, cluster, as_written, tolerance)
        log_mass, error = log_mass + density.memo[key][0], math.hypot(error, density.memo[key][1])
    return density, log_mass, error


def _clusters(density: Density, doubtful: list[str]) -> list[list[str]]:
    """Factors of unknown mass, in sets that share no variable and so multiply."""
    reach = density.graphs.with_ancestors(doubtful)
    parts = density.graphs.separate(tuple(name for name in density.factors if name in reach))
    return [[name for name in part if name in doubtful] for part in parts]


def bearing_on(density: Density, variables: set[str]) -> set[str]:
    """The prior factors that shape `variables`: ancestors, and relatives whose mass is not one."""
    graphs = density.graphs
    tilts = [
        n for n in density.prior_factors if n not in graphs.free or density.mass(n) is not Mass.ONE
    ]
    factors = graphs.with_ancestors(variables)
    for cluster in _clusters(density, tilts):
        if factors & (reach := graphs.with_ancestors(cluster)):
            factors |= reach
    return factors


def _mass(
    density: Density, cluster: list[str], as_written: set[str], tolerance: float | None
) -> tuple[float, float]:
    graphs = density.graphs
    if (
        len(cluster) == 1
        and cluster[0] in graphs.free
        and (known := ordering.log_mass(density, cluster[0]))
    ):
        return known
    part = density.part(cluster)
    flat = [name for name in part.improper if name not in as_written]
    unbounded = [n for n in flat if not any(n in graphs.parents[p] for p in part.potentials)]
    if unbounded:
        raise NoEvidence(_improper(unbounded))
    if set(part.improper) & as_written:
        raise NoEvidence(
            f"The mass of the prior of {_listed(cluster)} depends on an improper one. Make that "
            "prior proper, or accept these as written too, with `improper=`."
        )
    try:
        posterior = Posterior(part, tolerance, Budget(SECONDS), MASS_SHARE)
        return posterior.log_integral, posterior.error
    except DivergentIntegral:
        raise NoEvidence(
            _improper(
                flat
                or [
                    n
                    for n in part.factors
                    if n in graphs.free and (n in cluster or part.potentials)
                ]
            )
        ) from None
    except NoExactAnswer as refusal:
        counted = _counted_mass(part)
        if counted is None:
            raise NoEvidence(
                f"The prior of {_listed(cluster)} may not have mass one, and its mass cannot be "
                f"found ({str(refusal).split('. Call')[0]}). If you know that it is normalised, "
                "accept it as written with `improper=`."
            ) from None
        return counted


def _improper(names: list[str]) -> str:
    return (
        f"{_listed(names)} has an improper prior, so the model has no evidence. Give it a proper "
        f"prior, or accept its density as written with improper={names!r}."
    )


def _undrawable(density: Density) -> list[str]:
    """The variables whose forward draws, kept or rejected, do not follow their log density."""
    graphs = density.graphs
    return [
        variable.name
        for variable in density.variables
        if graphs.free[variable.name].mass not in (Mass.ONE, Mass.CUT)
        or type(graphs.free[variable.name].rv.owner.op).__name__ == "PartialObservedRV"
    ]


def _forward(density: Density, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Forward draws, and the log of the prior's density over theirs: -inf where it rejects one."""
    points, log_weights = np.zeros((count, density.size)), np.zeros(count)
    for variable in density.variables:
        name, free = variable.name, density.graphs.free[variable.name]
        if density.has_invalid_parameters(name):
            log_weights += parameter_checks(density, name)(points)
            if not (valid := log_weights > -np.inf).any():
                break
            points[~valid] = points[valid.argmax()]  # Rejected rows must still be drawable.
        value = forward.drawn(density, name, points, rng)
        if ordering.is_exchangeable(density, name):
            value = forward.in_order(free.transform, value)
            log_weights += (ordering.log_mass(density, name) or [0.0])[0]
        columns = forward.unconstrained(density, name, points, value)
        inside = np.isfinite(columns).all(axis=1)
        if free.mass is Mass.ONE and not inside.all():
            raise ArithmeticError(f"draws of {name!r} reach the very edge of its support")
        points[:, variable.columns] = np.where(inside[:, None], columns, 0.0)
        log_weights[~inside] = -np.inf
    tilts = [name for name in density.prior_factors if name in density.graphs.potentials]
    return points, log_weights + (density.evaluate(tilts, points) if tilts else 0.0)


def _counted_mass(part: Density) -> tuple[float, float] | None:
    """By Monte Carlo, where the quadrature cannot reach. The error is a standard error."""
    if _undrawable(part):
        return None
    count = min(COUNTED_DRAWS, 2**25 // part.size)
    try:
        log_weights = _forward(part, count, np.random.default_rng(0))[1]
    except forward.CANNOT_DRAW:
        return None
    log_total = float(special.logsumexp(log_weights))
    if not math.isfinite(log_total):
        return None
    effective = math.exp(2 * log_total - special.logsumexp(2 * log_weights))
    if not effective > 2000:
        return None
    return log_total - math.log(count), math.sqrt(max(1 / effective - 1 / count, 0.0))


def prior_draws(density: Density, count: int, rng: np.random.Generator) -> Array:
    """Independent points from the normalised prior: forward where that is right, else exact."""
    graphs, undrawable = density.graphs, _undrawable(density)
    for name in undrawable:
        if graphs.free[name].imputed and graphs.free[name].mass is Mass.ONE:
            raise BayescheckError(
                f"{name!r} is the missing part of a multivariate observation, and has no prior of "
                "its own to draw from. Use NUTS, and the methods 'bridge' or 'importance'."
            )
    prior = density.part(density.prior_factors)
    if not undrawable and (points := _by_rejection(prior, count, rng)) is not None:
        return points
    if "prior" not in density.memo:
        try:
            density.memo["prior"] = Posterior(prior, 1e-4, Budget(SECONDS))
        except NoExactAnswer as refusal:
            doubtful = undrawable or [*prior.potentials] or [each.name for each in prior.variables]
            cause = (
                "is improper"
                if isinstance(refusal, DivergentIntegral) or prior.improper
                else "has no exact sampler"
            )
            raise BayescheckError(
                f"The prior of {_listed(doubtful)} {cause}, so there are no draws from it. Use "
                "NUTS, and the methods 'bridge' or 'importance'."
            ) from None
    return density.memo["prior"].points(count, rng)


def _by_rejection(prior: Density, count: int, rng: np.random.Generator) -> Array | None:
    """None unless every Potential is a plain constraint, which enough of the draws satisfy."""
    if not all(term.node.op == "wall" for term in prior.terms(prior.potentials).terms):
        return None
    kept, tried, batch = np.zeros((0, prior.size)), 0, count
    while len(kept) < count:
        if (tried + batch) * prior.size > MOST_REJECTED_NUMBERS and tried:
            return None
        try:
            points, log_weights = _forward(prior, batch, rng)
        except forward.CANNOT_DRAW:
            return None
        kept, tried = np.concatenate([kept, points[log_weights > -np.inf]]), tried + batch
        batch = int(1.1 * (count - len(kept)) * tried / (len(kept) + 1)) + 16
    return kept[:count]
