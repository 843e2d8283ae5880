"""A model's scalars under ArviZ's labels."""

from collections.abc import Sequence

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.density.density import Density


def labelled_draws(
    density: Density, points: Array, deterministics: bool = True
) -> dict[str, Array]:
    """Each scalar's constrained values at `points`."""
    return {
        label: column
        for name, values in density.constrain(points, deterministics).items()
        for label, column in zip(
            density.labels(name), values.reshape(len(points), -1).T, strict=True
        )
    }


def chosen_labels(density: Density, var_names: str | Sequence[str] | None) -> list[str]:
    """The labels of the named variables or elements; by default those of the free variables."""
    free = [each.name for each in density.variables]
    if var_names is None:
        return [label for name in free for label in density.labels(name)]
    names = [*free, *density.deterministics]
    labels = []
    for wanted in [var_names] if isinstance(var_names, str) else var_names:
        if wanted in names:
            labels += density.labels(wanted)
        elif any(wanted in density.labels(name) for name in names):
            labels.append(wanted)
        else:
            raise BayescheckError(
                f"`var_names` holds {wanted!r}, which is not in the model. Choose from {names}."
            )
    return list(dict.fromkeys(labels))
