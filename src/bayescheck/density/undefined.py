"""A log density that is NaN or +inf: a fault of the model, or only the end of the floats?

Far out, exp overflows and differences of infinities give NaN; the density there counts as zero.
Where the prior has mass and nothing overflowed, the model is undefined, and that is refused.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError

if TYPE_CHECKING:
    from bayescheck.density.density import Density

# How far below the prior's usual log density a point still counts as within the prior.
PRIOR_DEPTH = 14.0
ROWS_EXAMINED = 6
MOST_EXAMINATIONS = 12


def screened(density: Density, points: Array, values: Array) -> Array:
    bad = ~(values < np.inf)
    if not bad.any():
        return values
    suspects = points[np.isnan(values) & np.isfinite(points).all(axis=1)][:256]
    examinations = density.memo.get("examinations", 0)
    if len(suspects) and examinations < MOST_EXAMINATIONS:
        density.memo["examinations"] = examinations + 1
        _examine(density, suspects)
    return np.where(bad, -np.inf, values)


def _defined_prior(density: Density, points: Array) -> Array:
    parts = np.array([density.terms([name])(points) for name in density.prior_factors], ndmin=2)
    return np.where(parts < np.inf, parts, 0.0).sum(axis=0) + np.zeros(len(points))


def _examine(density: Density, points: Array) -> None:
    if "usual prior" not in density.memo:
        usual = _defined_prior(density, density.starts(256, np.random.default_rng(0)))
        usual = usual[np.isfinite(usual)]
        density.memo["usual prior"] = np.quantile(usual, 0.25) if len(usual) else -np.inf
    prior = _defined_prior(density, points)
    for row in np.argsort(-prior)[:ROWS_EXAMINED]:
        if not prior[row] > density.memo["usual prior"] - PRIOR_DEPTH:
            return
        for name in density.factors:
            if _truly_undefined(density, name, points[row]):
                raise BayescheckError(
                    f"The log density of {name!r} is NaN at {_place(density, name, points[row])}, "
                    "where the prior has mass. Restrict the prior, or make the density -inf there."
                )


def _truly_undefined(density: Density, name: str, point: Array) -> bool:
    terms = density.terms([name])
    if not np.isnan(terms(point[None])[0]):
        return False
    try:
        with np.errstate(all="raise", invalid="ignore"):
            values = terms.program.once(point[:, None])
    except FloatingPointError:
        return False
    return any(np.isnan(each).any() for each in values) or bool(np.isnan(terms.offset))


def _place(density: Density, factor: str, point: Array) -> str:
    involved = density.graphs.parents[factor] | {factor}
    values = density.values([v.name for v in density.variables if v.name in involved], point[None])
    shown = (np.array2string(each[0], precision=4, threshold=6) for each in values.values())
    return ", ".join(f"{n} = {text}" for n, text in zip(values, shown, strict=True)) or "any point"
