"""The automatic estimate of a model's integral, over as few parameters as pays."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.density.density import Density
from bayescheck.estimators.automatic import automatic
from bayescheck.estimators.bridge import Draws
from bayescheck.estimators.proposals import Proposal
from bayescheck.estimators.weighing import SECONDS_FOR_TOL, Effort, Found
from bayescheck.inference.integrand import Integrand
from bayescheck.numerics.integrand import Unconfirmed
from bayescheck.reference.collapsed import Collapsed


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
        return automatic(integrand.search, draws_of(integrand), effort, rng, start)

    if collapsed := Collapsed.if_quicker(density):
        collapsed.budget.seconds += 2 * SECONDS_FOR_TOL * bool(effort.tol or effort.draws)
        # Whatever goes wrong here, the whole density is still there to be estimated.
        with suppress(Unconfirmed, BayescheckError):
            collapsed.widen_windows()
            while (found := estimate(integrand := Integrand(density, collapsed))).evidence.reliable:
                assert found.weighing is not None
                cloud, evidence = found.weighing.cloud, found.evidence
                error, refined = collapsed.error_at(cloud.points, cloud.log_weights)
                if not refined:
                    route = f"{collapsed.description}; {evidence.route}"
                    evidence = replace(evidence, error=evidence.error + error, route=route)
                    collapsed.budget.seconds = np.inf  # The caller may draw from it.
                    return integrand, replace(found, evidence=evidence)
    integrand = whole or Integrand(density)
    return integrand, estimate(integrand, start)
