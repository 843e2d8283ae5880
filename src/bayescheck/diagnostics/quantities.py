"""Which scalars of a model are compared, and their values at some points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.density.density import Density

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
        free = [label for each in density.variables for label in density.labels(each.name)]
        if not free:
            raise BayescheckError("The model has no free variable, so there is nothing to check.")
        if var_names is not None:
            named, known = select(labels_by_name(density), var_names), set(free)
            return cls(
                tuple(label for label in named if label in known),
                tuple(label for label in named if label not in known),
                whole=known <= set(named),
                chosen=True,
            )
        sizes = {name: math.prod(node.shape) for name, node in density.deterministics.items()}
        names = sorted(sizes, key=sizes.__getitem__)
        kept = np.count_nonzero(np.cumsum([sizes[name] for name in names]) <= MOST_DERIVED)
        derived = [label for name in names[:kept] for label in density.labels(name)]
        return cls(tuple(free), tuple(derived), tuple(names[kept:]))


def labels_by_name(density: Density) -> dict[str, list[str]]:
    names = [*(each.name for each in density.variables), *density.deterministics]
    return {name: density.labels(name) for name in names}


def select(labels: Mapping[str, Sequence[str]], var_names: str | Sequence[str]) -> list[str]:
    """The labels meant by `var_names`, each a variable's name or one element's label."""
    known = {label: [label] for each in labels.values() for label in each} | dict(labels)
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    unknown = [name for name in wanted if name not in known]
    if unknown or not wanted:
        fault = f"{unknown[0]!r} is not among the variables" if wanted else "`var_names` is empty"
        raise BayescheckError(f"{fault}. Choose from: {', '.join(labels)}.")
    return list(dict.fromkeys(label for name in wanted for label in known[name]))


def scalars(density: Density, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """{name: (count, *shape)} as {label: (count,)}."""
    return {
        label: column
        for name, array in arrays.items()
        for label, column in zip(
            density.labels(name), np.array(array, float).reshape(len(array), -1).T, strict=True
        )
    }


def values_at(density: Density, points: Array, labels: Sequence[str]) -> dict[str, Array]:
    """The free parameters and Deterministics with these labels."""
    wanted = set(labels)
    names = [*(each.name for each in density.variables), *density.deterministics]
    stems = {label[:end] for label in wanted for end, sign in enumerate(f"{label}[") if sign == "["}
    needed = [name for name in names if name in stems]
    with np.errstate(all="ignore"):
        found = scalars(density, density.values(needed, points)) if needed else {}
    return {label: found[label] for label in labels}
