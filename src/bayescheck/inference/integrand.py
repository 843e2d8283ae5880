"""A model's density as the estimators take it: plain functions of arrays."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import Array, LogDensity
from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.density.density import Density
from bayescheck.estimators.particles import Path
from bayescheck.estimators.target import Target
from bayescheck.inference.prior import normalise, prior_draws
from bayescheck.numerics.transport import Transport
from bayescheck.reference.solve import sum_out_discrete

MOST_ESTIMATED = 5000
"""Proposals hold dense matrices with a row and a column for each parameter."""

type Completion = Callable[[Array, np.random.Generator], Array]


class Integrand:
    """Potentials count as likelihood here: the integral is the same whatever their roles."""

    def __init__(self, density: Density) -> None:
        if density.size > MOST_ESTIMATED and not density.discrete.any():
            raise BayescheckError(
                f"The model has {density.size:,} parameters, and the estimators take at most "
                f"{MOST_ESTIMATED:,}. Use `exact` if its structure allows, or a smaller model."
            )
        self.density = density.with_potentials(None)
        self.continuous = ~density.discrete

    @cached_property
    def _summed(self) -> tuple[LogDensity, Completion] | None:
        if not self.density.discrete.any():
            return self.density.log_density, lambda points, rng: points
        try:
            return sum_out_discrete(self.density) if self.continuous.any() else None
        except NoExactAnswer:
            return None

    @cached_property
    def target(self) -> Target | None:
        """The density of the continuous parameters; None if discrete ones cannot be summed out."""
        if self._summed is None:
            return None
        density, log_density = self.density, self._summed[0]
        return Target(
            log_density,
            int(self.continuous.sum()),
            getattr(log_density, "cost", density.cost),
            lambda count, rng: density.starts(count, rng)[:, self.continuous],
            None if density.discrete.any() else lambda points: density.gradient(points),
        )

    def continuous_target(self, method: str) -> Target:
        if self.target is None:
            names = ", ".join(repr(each.name) for each in self.density.variables if each.discrete)
            raise BayescheckError(
                f"The method {method!r} needs continuous parameters, and none are left once "
                f'{names} is summed out, or it cannot be. Use method="auto" or "smc".'
            )
        return self.target

    def complete(self, points: Array, rng: np.random.Generator) -> Array:
        """Points of the target, with a draw of any parameters that were summed out."""
        return points if self._summed is None else self._summed[1](points, rng)

    @cached_property
    def prior(self) -> Path:
        """From the normalised prior to the posterior; refused if the prior cannot be drawn."""
        density = self.density
        prior_draws(density, 2, np.random.default_rng(0))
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
        if self.target is None:
            return self.prior
        try:
            if self.continuous.all():
                return self.prior
        except BayescheckError:
            pass
        starts = self.target.starts(1024, np.random.default_rng(0))
        low, middle, high = np.quantile(starts, [0.1, 0.5, 0.9], axis=0)
        wide = Transport.gaussian(middle, np.diag((high - low) / 2 + 1e-12))
        return Path.from_proposal(wide, self.target)
