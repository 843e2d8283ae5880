"""A posterior worked out by hand: SciPy distributions, or a log density on a grid."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescheck.checking.references.handwritten_grid import Grid
from bayescheck.checking.references.handwritten_scipy import scalar_marginals
from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.result import Outline, Result, jsonable

type JointDraws = Callable[[int, np.random.Generator], Mapping[str, Array]]


@dataclass(frozen=True, repr=False, init=False, eq=False)
class Reference(Result):
    """A hand-written answer for `check(..., reference=)`.

    `marginals` maps a variable's name, or the label of one element ("b[0]"), to its posterior: a
    SciPy distribution with its parameters set. An array variable takes one with array
    parameters, a list of them, or a multivariate normal, multivariate t or Dirichlet.

    Marginals say nothing of the dependence between parameters. `joint(count, rng)` adds it: it
    returns independent draws of the posterior, `{name: (count, *shape)}`.
    """

    marginals: Mapping[str, Array]
    log_z: float | None
    joint: JointDraws | None
    gridded: bool = False

    def __init__(
        self,
        marginals: Mapping[str, Any],
        log_z: float | None = None,
        *,
        joint: JointDraws | None = None,
    ) -> None:
        if not isinstance(marginals, Mapping) or not marginals:
            raise BayescheckError(
                "A Reference needs at least one variable and its posterior. "
                'Write, for instance, Reference({"theta": scipy.stats.beta(8, 4)}).'
            )
        if log_z is not None and not math.isfinite(log_z):
            raise BayescheckError(
                f"The Reference's log_z is {log_z}. Give a finite log evidence, or leave it out."
            )
        split = {name: scalar_marginals(name, each) for name, each in marginals.items()}
        object.__setattr__(self, "marginals", MappingProxyType(split))
        object.__setattr__(self, "log_z", None if log_z is None else float(log_z))
        object.__setattr__(self, "joint", joint)

    @classmethod
    def from_grid(
        cls,
        grids: Mapping[str, ArrayLike],
        log_density: ArrayLike | Callable[..., ArrayLike],
        *,
        log_z: float | None = None,
    ) -> Self:
        """The posterior from log prior + log likelihood on a grid, by Simpson's rule.

        Each grid increases, evenly or not; one of consecutive integers is a discrete parameter.
        `log_density` is an array with an axis for each grid, or a function of one array for each.
        Its integral is taken as the evidence, unless `log_z` gives that.
        """
        grid = Grid(grids, log_density)
        reference = cls(grid.marginals(), grid.log_z if log_z is None else log_z, joint=grid.draws)
        object.__setattr__(reference, "gridded", log_z is None)
        return reference

    @property
    def labels(self) -> list[str]:
        """Every scalar's label; the elements of an array are numbered from 0."""
        return list(self._scalars())

    def __getitem__(self, label: str) -> Any:
        """A scalar's marginal, which behaves as a frozen `scipy.stats` distribution."""
        scalars = self._scalars()
        if label not in scalars:
            raise BayescheckError(
                f"The Reference has no {label!r}. Choose from: {', '.join(scalars)}."
            )
        return scalars[label]

    def __reduce__(self) -> tuple[Any, ...]:
        # A mapping proxy cannot be pickled, so the constructor makes a new one.
        rest = {"joint": self.joint, "gridded": self.gridded}
        return type(self), (dict(self.marginals), self.log_z), rest

    def moments(self) -> pd.DataFrame:
        """The mean and sd of each scalar; NaN where one does not exist."""
        rows = {label: (each.mean(), each.std()) for label, each in self._scalars().items()}
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd"], dtype=float)
        return table.where(np.isfinite(table)).rename_axis("parameter")

    def outline(self) -> Outline:
        lines = [] if self.log_z is None else [f"log evidence {self.log_z:.10g}"]
        table = self.moments().map("{:.7g}".format)
        return Outline("Hand-written reference", lines, {"Posterior": table})

    def to_dict(self) -> dict[str, Any]:
        return dict(jsonable({"log_z": self.log_z, "moments": self.moments()}))

    def _scalars(self) -> dict[str, Any]:
        return {
            f"{name}[{', '.join(map(str, place))}]" if place else name: marginal
            for name, elements in self.marginals.items()
            for place, marginal in np.ndenumerate(elements)
        }
