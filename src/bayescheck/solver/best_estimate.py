"""The automatic estimate of a model's integral, over as few parameters as pays."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.estimators.automatic import automatic
from bayescheck.estimators.bridge import Draws
from bayescheck.estimators.proposals import Proposal
from bayescheck.estimators.weights import SECONDS_FOR_TOL, Effort, Found
from bayescheck.model import witness
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import Unconfirmed
from bayescheck.solver.collapsed import Collapsed
from bayescheck.solver.targets import Integrand


def confirmed_estimate(density: Density, rng: np.random.Generator) -> tuple[Integrand, Found]:
    """With no draws to go by. The Deterministics are held against PyTensor too."""

    def estimate() -> tuple[Integrand, Found]:
        found = best_estimate(density, Effort(), rng)
        if density.graphs.deterministics and found[1].weighted:
            draws = witness.among(density, found[1].weighted.cloud.points)
            draws = found[0].complete(draws, np.random.default_rng(0))
            witness.confirm_values(density, np.where(density.discrete, draws.round(), draws))
        return found

    return witness.witnessed(density, estimate)


def best_estimate(
    density: Density,
    effort: Effort,
    rng: np.random.Generator,
    draws_of: Callable[[Integrand], Draws | None] = lambda integrand: None,
    whole: Integrand | None = None,
    start: Proposal | None = None,
) -> tuple[Integrand, Found]:
    """`draws_of` gives the user's posterior draws, as points of an integrand.

    A named method hands on the `whole` integrand with its search so far, and its proposal `start`.
    """

    def estimate(integrand: Integrand, start: Proposal | None = None) -> Found:
        found = automatic(integrand.search, draws_of(integrand), effort, rng, start)
        integrand.confirm(found)
        return found

    if collapsed := Collapsed.if_quicker(density):
        collapsed.budget.seconds += 2 * SECONDS_FOR_TOL * bool(effort.tol or effort.draws)
        # Whatever goes wrong here, the whole density is still there to be estimated.
        with suppress(Unconfirmed, BayescheckError):
            collapsed.widen_windows()
            while (found := estimate(integrand := Integrand(density, collapsed))).evidence.reliable:
                assert found.weighted is not None
                cloud, evidence = found.weighted.cloud, found.evidence
                error, refined = collapsed.error_at(cloud.points, cloud.log_weights)
                if not refined:
                    route = f"{collapsed.description}; {evidence.route}"
                    evidence = replace(evidence, error=evidence.error + error, route=route)
                    collapsed.budget.seconds = np.inf  # The caller may draw from it.
                    return integrand, replace(found, evidence=evidence)
    integrand = whole or Integrand(density)
    return integrand, estimate(integrand, start)
