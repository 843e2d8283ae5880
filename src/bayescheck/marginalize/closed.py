"""A part of a model whose posterior has a name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from bayescheck.core.arrays import Array
from bayescheck.core.moment_flaws import Flaw, confirmed, packed

type Draw = Callable[[int, np.random.Generator], dict[str, Array]]
"""Gives a number of joint draws of the constrained variables."""


@dataclass(frozen=True)
class Family:
    """A variable's posterior: as PyMC would write it, and each element's as SciPy would."""

    name: str
    parameters: list[Any]
    scipy_name: str
    keywords: dict[str, Any]

    @property
    def distribution(self) -> Any:
        # SciPy loads `stats` on first use; an evidence alone need not wait for it.
        return getattr(scipy.stats, self.scipy_name)

    def marginal(self, element: int, subject: str) -> Any:
        values = np.broadcast_arrays(*self.keywords.values())
        keywords = {
            key: each.flat[element] for key, each in zip(self.keywords, values, strict=True)
        }
        shapes = [keywords.pop(key) for key in list(keywords) if key not in ("loc", "scale")]
        frozen = self.distribution(*shapes, **keywords)
        frozen.discrete, frozen.cdf_error = False, 0.0
        if self.scipy_name == "t" and shapes[0] <= 1:
            column = self.moments()[:, element]
            frozen.mean = partial(confirmed, column, 0, subject)
            frozen.std = frozen.var = partial(confirmed, column, 1, subject)
        return frozen

    def moments(self) -> Array:
        """As `moment_flaws` describes."""
        mean, variance = self.distribution.stats(**self.keywords)
        moments = np.array([np.ravel(mean), np.sqrt(np.ravel(variance))])
        # SciPy calls the mean of a Cauchy-like t infinite.
        absent = (self.scipy_name == "t") & ~np.isfinite(moments[0])
        return packed(moments, np.tile(np.where(absent, Flaw.ABSENT, Flaw.NONE), (2, 1)))

    def quantiles(self, levels: Array) -> Array:
        """(elements, levels)."""
        keywords = {key: np.reshape(each, (-1, 1)) for key, each in self.keywords.items()}
        return self.distribution.ppf(levels, **keywords)

    def __str__(self) -> str:
        count = max(np.size(each) for each in self.parameters)
        if count > (8 if self.name == "Dirichlet" else 1):
            return f"{self.name} in {count:,} elements"
        numbers = (f"{number:.10g}" for each in self.parameters for number in np.ravel(each))
        return f"{self.name}({', '.join(numbers)})"


@dataclass(frozen=True)
class ClosedForm:
    """`log_z` is the integral of the `factors`, which no other variable enters."""

    factors: tuple[str, ...]
    log_z: float
    error: float
    families: dict[str, Family]
    draw: Draw
