"""A fit read into scalars, with the faults that need no reference to be seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayescheck.checking.autocorrelation import Autocorrelation
from bayescheck.checking.messages import listed
from bayescheck.checking.scope import DEAREST_POINT, LOG_DENSITY
from bayescheck.core.arrays import Array
from bayescheck.core.findings import Finding
from bayescheck.model.density import Density
from bayescheck.samplers.draws import constrained_draws

FEWEST_TO_BE_STUCK = 10


@dataclass(frozen=True)
class Draws:
    """`values` is {label: (chain, draw)}. Any of `faults` fails the fit."""

    values: Mapping[str, Array]
    autocorrelation: Autocorrelation
    faults: tuple[Finding, ...] = ()

    @classmethod
    def read(cls, density: Density, fit: Any, wanted: Sequence[str]) -> Self:
        """The free parameters of a DataTree, and whatever else of `wanted` follows from them."""
        arrays = constrained_draws(density, fit)
        shape = next(iter(arrays.values())).shape[:2]
        flat = {name: np.concatenate(each) for name, each in arrays.items()}
        values = density.labels.split(flat)
        smooth = density.labels.of(*(each.name for each in density.variables if not each.discrete))
        rows = np.transpose([values[each] for each in smooth])
        autocorrelation = Autocorrelation(rows, resampled=resampled(fit), size=len(values))
        if faults := list(_not_finite(values)):
            return cls({}, autocorrelation, tuple(faults))
        faults.extend(_stuck(density, flat))
        points = density.unconstrain(flat)
        # A draw rounded onto the edge of its support is infinite here, but no fault.
        inside = np.isfinite(points).all(axis=1)
        heights = np.zeros(len(points))
        if density.cost < DEAREST_POINT and inside.any():
            heights[inside] = density.log_density(points[inside])
        faults.extend(_outside(density, points, heights))
        missing = [label for label in wanted if label not in values and label != LOG_DENSITY]
        derived = density.labels.values(missing, points)
        if LOG_DENSITY in wanted and inside.all():
            derived[LOG_DENSITY] = heights
        values |= {label: each for label, each in derived.items() if np.isfinite(each).all()}
        return cls({k: v.reshape(shape) for k, v in values.items()}, autocorrelation, tuple(faults))


def resampled(fit: Any) -> bool:
    """Whether the draws are particles, of our samplers or of PyMC's SMC."""
    return bool(fit["posterior"].attrs.get("resampled")) or (
        "sample_stats" in fit.children and "log_marginal_likelihood" in fit["sample_stats"]
    )


def _not_finite(values: Mapping[str, Array]) -> Iterator[Finding]:
    bad = ~np.isfinite(list(values.values()))
    if labels := [label for label, each in zip(values, bad, strict=True) if each.any()]:
        yield Finding(
            "problem",
            f"{bad.any(axis=0).sum():,} of {bad.shape[1]:,} draws are NaN or infinite, in "
            f"{listed(labels)}.",
            "Find the first such draw and the step that made it; do not just drop them.",
            "The sampler overflowed, or a chain ended early and was padded.",
            labels[0],
        )


def _stuck(density: Density, flat: Mapping[str, Array]) -> Iterator[Finding]:
    """Whole variables only: the model may fix one element, as a Cholesky factor's first."""
    names = [
        name
        for name, draws in flat.items()
        if len(draws) >= FEWEST_TO_BE_STUCK
        and len(density[name].indices)
        and not density[name].discrete
        and (draws == draws[0]).all()
    ]
    if names:
        yield Finding(
            "problem",
            f"All draws of {listed(names)} are the same.",
            "Look at the step size, the starting point and the rate of acceptance.",
            "The sampler never moved.",
            names[0],
        )


def _outside(density: Density, points: Array, heights: Array) -> Iterator[Finding]:
    undefined = np.isnan(points)
    undefined[:, density.discrete] |= points[:, density.discrete] % 1 != 0
    if count := np.count_nonzero(undefined.any(axis=1) | np.isneginf(heights)):
        names = [each.name for each in density.variables if undefined[:, each.columns].any()]
        names = names or [each.name for each in density.variables]
        yield Finding(
            "problem",
            f"{count:,} of {len(points):,} draws of {listed(names)} lie outside the support.",
            "Pass unconstrained draws through `bayescheck.testing.to_datatree`.",
            "The sampler ignores a constraint, or its draws are on the unconstrained scale.",
            names[0],
        )
