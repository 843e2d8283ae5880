"""A model's scalars under ArviZ's labels, such as "theta" and "b[0]"."""

import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError

if TYPE_CHECKING:
    from bayescheck.model.density import Density

type VarNames = str | Iterable[str] | None
"""Names of variables, or labels of their elements."""

MOST_SUGGESTED = 6


class UnknownLabel(BayescheckError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Labels:
    """A variable is labelled only when asked for: a Deterministic may have a million elements."""

    def __init__(self, density: Density) -> None:
        self._density = density
        self._free = dict.fromkeys(each.name for each in density.variables)
        self._elements: dict[str, dict[str, int]] = {}

    @property
    def names(self) -> list[str]:
        """The free variables, then the Deterministics."""
        return [*self._free, *self._density.deterministics]

    @property
    def free(self) -> list[str]:
        return self.of(*self._free)

    @property
    def all(self) -> list[str]:
        return self.of(*self.names)

    def of(self, *names: str) -> list[str]:
        """The label of each element of these variables, in flat order."""
        return [label for name in names for label in self._numbered(name)]

    def __contains__(self, label: object) -> bool:
        return self._found(str(label)) is not None

    def place(self, label: str) -> tuple[str, int]:
        """The variable that holds a scalar, and its flat position there."""
        return self._known(label)[1:]

    def select(self, var_names: VarNames) -> list[str]:
        """The labels meant by `var_names`; with None, those of the free variables."""
        if var_names is None:
            return self.free
        wanted = [var_names] if isinstance(var_names, str) else list(var_names)
        chosen = (
            self.of(each) if self._is_name(each) else self._known(each)[:1] for each in wanted
        )
        return list(dict.fromkeys(itertools.chain.from_iterable(chosen)))

    def split(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """{name: (count, *shape)} as {label: (count,)}."""
        return {
            label: row
            for name, array in arrays.items()
            for label, row in zip(self.of(name), _rows(array), strict=True)
        }

    def values(self, labels: Sequence[str], points: Array) -> dict[str, Array]:
        """Each of `labels` at `points`."""
        elements: dict[str, dict[str, int]] = {}
        for label in labels:
            name, element = self.place(label)
            elements.setdefault(name, {})[label] = element
        found: dict[str, Array] = {}
        for name, own in elements.items():
            found.update(
                zip(own, self._density.elements(name, [*own.values()], points), strict=True)
            )
        return {label: found[label] for label in labels}

    def _is_name(self, name: str) -> bool:
        declared = name in self._density.graphs.deterministics
        return name in self._free or (declared and name in self._density.deterministics)

    def _numbered(self, name: str) -> dict[str, int]:
        if name not in self._elements:
            shape = self._density.node(name).shape
            dims = [*self._density.dims.get(name, ()), *[""] * len(shape)]
            cells = map(", ".join, itertools.product(*map(self._axis, dims, shape, strict=False)))
            labels = [f"{name}[{cell}]" for cell in cells] if shape else [name]
            self._elements[name] = dict(zip(labels, itertools.count()))
        return self._elements[name]

    def _axis(self, dim: str, length: int) -> list[str]:
        """Positions stand in for coordinates that repeat, which would make two elements one."""
        given = list(map(str, self._density.coords.get(dim, ())))
        return given if len(given) == len(set(given)) == length else list(map(str, range(length)))

    def _found(self, label: str) -> tuple[str, str, int] | None:
        """The label as ArviZ spells it, its variable and its position."""
        stems = (label[:end] for end, sign in enumerate(f"{label}[") if sign == "[")
        for name in filter(self._is_name, stems):
            spaced = name + ", ".join(part.strip() for part in label[len(name) :].split(","))
            for spelling in (label, spaced):
                if spelling in (elements := self._numbered(name)):
                    return spelling, name, elements[spelling]
        return None

    def _known(self, label: str) -> tuple[str, str, int]:
        if (found := self._found(str(label))) is None:
            stem = str(label).partition("[")[0]
            names = difflib.get_close_matches(stem, self.names, MOST_SUGGESTED, cutoff=0)
            near = self.of(stem) if self._is_name(stem) else names
            raise UnknownLabel(
                f"The model has no scalar called {label!r}. Use one of its names or labels, such "
                f"as {', '.join(map(repr, near[:MOST_SUGGESTED]))}."
            )
        return found


def _rows(array: Array) -> Array:
    return np.ascontiguousarray(np.reshape(array, (len(array), -1)).T, dtype=float)
