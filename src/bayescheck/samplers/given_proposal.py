"""SciPy distributions on the constrained scale, as a proposal for the free variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.density import Density, Variable
from bayescheck.samplers.pymc_side import angles


@dataclass(frozen=True)
class GivenProposal:
    """One distribution for each free variable; a scalar one serves each of its elements."""

    density: Density
    distributions: Mapping[str, Any]

    @classmethod
    def of(cls, density: Density, proposal: Any) -> Self:
        names = [each.name for each in density.variables]
        if not isinstance(proposal, Mapping):
            if len(names) > 1 and _is_distribution(proposal):
                raise BayescheckError(
                    f"The model has several free variables ({', '.join(names)}). Give `proposal=` "
                    "a dict with a distribution for each."
                )
            proposal = dict.fromkeys(names, proposal)
        if wrong := sorted(set(names) ^ set(proposal)):
            raise BayescheckError(
                f"`proposal=` must name the free variables ({', '.join(names)}) and no others; "
                f"it is wrong about {', '.join(map(repr, wrong))}."
            )
        for name, each in proposal.items():
            if not _is_distribution(each):
                raise BayescheckError(
                    f'The proposal for {name!r} is {each!r}. Give "prior" or a SciPy distribution, '
                    "such as `scipy.stats.uniform(0, 1)`."
                )
            if _is_discrete(each) != density[name].discrete:
                kind = "discrete" if density[name].discrete else "continuous"
                raise BayescheckError(f"{name!r} is {kind}, so give it a {kind} proposal.")
        return cls(density, dict(proposal))

    def weighted(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points, and their log weights against the model's density."""
        values = {each.name: self._draw(each, count, rng) for each in self.density.variables}
        points = self.density.unconstrain(values)
        inside = np.isfinite(points).all(axis=1)
        log_weights = np.full(count, -np.inf)
        log_weights[inside] = (
            self.density.log_density(points[inside])
            - self.density.log_jacobian(points[inside])
            - self.log_density(values)[inside]
        )
        # An angle outside the one period would count its mass twice.
        for each in angles(self.density):
            log_weights[(np.abs(values[each.name]) > np.pi).reshape(count, -1).any(1)] = -np.inf
        return points, log_weights

    def log_density(self, values: Mapping[str, Array]) -> Array:
        total: Any = 0.0
        for name, value in values.items():
            each = self.distributions[name]
            log_density = each.logpmf if _is_discrete(each) else each.logpdf
            # SciPy's Dirichlet alone wants the components first.
            given = value.T if type(each).__name__.startswith("dirichlet") else value
            total += np.reshape(log_density(given), (len(value), -1)).sum(axis=1)
        return np.asarray(total)

    def _draw(self, variable: Variable, count: int, rng: np.random.Generator) -> Array:
        each = self.distributions[variable.name]
        scalar = hasattr(each, "support")
        if scalar and len(variable.indices) != np.prod(variable.shape):
            raise BayescheckError(
                f"The elements of {variable.name!r} are tied together, so they cannot be proposed "
                'one by one. Give a multivariate distribution, or proposal="prior".'
            )
        size = (count, *variable.shape) if scalar else (count,)
        try:
            if hasattr(each, "rvs"):
                drawn = each.rvs(size=size, random_state=rng)
            else:
                drawn = each.sample(size[: len(size) - np.ndim(each.median())], rng=rng)
            return np.reshape(drawn, (count, *variable.shape)).astype(float)
        except (ValueError, TypeError) as error:
            raise BayescheckError(
                f"The proposal for {variable.name!r} cannot give values of shape {variable.shape}: "
                f"{error}. Give a frozen distribution of that shape."
            ) from error


def _is_distribution(each: Any) -> bool:
    draws = hasattr(each, "rvs") or hasattr(each, "sample")
    return draws and (hasattr(each, "logpdf") or hasattr(each, "logpmf"))


def _is_discrete(each: Any) -> bool:
    # SciPy's newer distributions have both methods, and an infinite density at an atom.
    if hasattr(each, "logpdf") and hasattr(each, "logpmf") and hasattr(each, "sample"):
        return bool(np.all(each.pmf(each.median()) > 0))
    return not hasattr(getattr(each, "dist", each), "logpdf")
