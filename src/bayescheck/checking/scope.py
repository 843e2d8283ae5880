"""Which scalars of a model are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.model.density import Density

LOG_DENSITY = "the joint log density"
MOST_DERIVED = 64
"""Deterministics follow from the free parameters, so a few of them are enough."""
DEAREST_POINT = 1e-4
"""Seconds. A model that costs more a point is not evaluated at every draw."""


@dataclass(frozen=True)
class Scope:
    """Labels of the scalars to compare, and names of the Deterministics that were left out.

    `whole` says that all free parameters are among them, and `chosen` that the user named them.
    """

    free: tuple[str, ...]
    derived: tuple[str, ...]
    left_out: tuple[str, ...] = ()
    whole: bool = True
    chosen: bool = False

    @classmethod
    def of(cls, density: Density, var_names: str | Sequence[str] | None = None) -> Self:
        free = density.labels.free
        if not free:
            raise BayescheckError("The model has no free variable, so there is nothing to check.")
        if var_names is not None:
            named, known = density.labels.select(var_names), set(free)
            if not named:
                raise BayescheckError("`var_names` is empty. Name a variable, or leave it out.")
            return cls(
                tuple(label for label in named if label in known),
                tuple(label for label in named if label not in known),
                whole=known <= set(named),
                chosen=True,
            )
        sizes = {name: node.size for name, node in density.deterministics.items()}
        names = sorted(sizes, key=sizes.__getitem__)
        kept = np.count_nonzero(np.cumsum([sizes[name] for name in names]) <= MOST_DERIVED)
        derived = density.labels.of(*names[:kept])
        return cls(tuple(free), tuple(derived), tuple(names[kept:]))
