"""Whether evidences can be set against each other: the same data, the same improper priors."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError, NoEvidence
from bayescheck.core.findings import Finding
from bayescheck.inference.analysis import Options
from bayescheck.model import facts
from bayescheck.model.density import Density
from bayescheck.solver.prior import normalise

PROBES = 8


def difference(first: Density, second: Density) -> str | None:
    """How the observations of two models differ, or None if they are the same.

    Names, shapes and order do not matter, so two arms may be one variable or two.
    """
    one, other = _pooled(first), _pooled(second)
    if one.size != other.size:
        return f"they observe {one.size:,} and {other.size:,} values"
    if not _equal(np.sort(one), np.sort(other)):
        return "their observed values differ"
    if _pooled(first, "f").size != _pooled(second, "f").size:
        return (
            "one gives the observations a probability and the other a density, "
            "whose size depends on the units"
        )
    one, other = _counts_with_trials(first), _counts_with_trials(second)
    if one.shape == other.shape and not np.array_equal(one, other):
        return "their counts come from different numbers of trials"
    return None


def require_comparable(densities: Mapping[str, Density], options: Options) -> list[Finding]:
    """Refuses models whose evidences have no ratio, and says what could not be seen."""
    potentials = options.potentials or {}
    hidden = [
        name
        for name, density in densities.items()
        if any(potentials.get(each) != "prior" for each in density.potentials)
    ]
    visible = {name: one for name, one in densities.items() if one.observed or name not in hidden}
    findings = []
    for (name, density), (other_name, other) in pairwise(visible.items()):
        if reason := difference(density, other):
            raise BayescheckError(
                f"{name!r} and {other_name!r} are not models of the same data: {reason} "
                f"({list(density.observed)} against {list(other.observed)}). Give both the same "
                "rows in the same form; to model log y, give y itself a LogNormal."
            )
        if _reordered(density, other):
            message = f"{name!r} and {other_name!r} observe the same values in a different order."
            findings.append(Finding("warning", message, "Make sure that they are the same data."))
    if hidden:
        message = (
            f"The likelihood of {', '.join(map(repr, hidden))} includes a Potential, and it cannot "
            "be seen whether Potentials hold the same data."
        )
        remedy = "Make sure that they do, with every constant of the likelihood kept."
        findings.append(Finding("warning", message, remedy))
    priors = {name for name, role in potentials.items() if role == "prior"}
    for name, density in densities.items():
        own = options.within(density)
        try:
            normalise(density, own.improper, own.potentials)
        except NoEvidence as refusal:
            raise NoEvidence(f"Model {name!r}: {refusal}") from None
    for variable in sorted(options.as_written):
        for pair in pairwise(densities.items()):
            _require_same_prior(variable, dict(pair), priors)
    return findings


def _pooled(density: Density, kinds: str = "biuf") -> Array:
    values = (each.ravel() for each in density.observed.values() if each.dtype.kind in kinds)
    return np.concatenate([np.empty(0), *values])


def _equal(one: Array, other: Array) -> bool:
    """Equal but for rounding, which is coarse where one side went through float32."""
    single = any(np.array_equal(each, each.astype(np.float32)) for each in (one, other))
    whole = all(np.array_equal(each, np.round(each)) for each in (one, other))
    return np.allclose(one, other, rtol=0 if whole else 2e-7 if single else 1e-13, atol=0)


def _reordered(first: Density, second: Density) -> bool:
    if len(first.observed) != len(second.observed):
        return False
    return not all(
        any(
            one.shape == each.shape and _equal(one, each)
            for each in map(np.ravel, second.observed.values())
        )
        for one in map(np.ravel, first.observed.values())
    )


def _counts_with_trials(density: Density) -> Array:
    pairs = [
        np.reshape(np.broadcast_arrays(density.observed[name], trials), (2, -1))
        for name, trials in facts.trials(density).items()
    ]
    pooled = np.hstack([np.empty((2, 0)), *pairs])
    return pooled[:, np.lexsort(pooled)]


def _require_same_prior(variable: str, pair: Mapping[str, Density], priors: set[str]) -> None:
    first, second = pair.values()
    if variable not in {*first.graphs.free, *second.graphs.free}:
        return
    if not (variable in first.graphs.free and variable in second.graphs.free):
        reason = "only one of them has it"
    elif _form(first, variable) != _form(second, variable):
        reason = "its distribution or shape differs"
    elif not _same_potentials(variable, first, second, priors):
        reason = "the Potentials on it differ"
    else:
        return
    raise BayescheckError(
        f"The improper prior of {variable!r} is not the same in {' and '.join(map(repr, pair))}: "
        f"{reason}. Its arbitrary constant would decide the Bayes factor. Give it a proper prior."
    )


def _form(density: Density, name: str) -> tuple[object, ...]:
    text = next(text for each, _, text in density.describe() if each == name)
    return density[name].node.size, text, type(density.graphs.free[name].transform)


def _same_potentials(variable: str, first: Density, second: Density, priors: set[str]) -> bool:
    """Whether the prior Potentials that read `variable` add up to the same function in both."""
    one, other = (
        each.part(
            name
            for name in each.potentials
            if name in priors and variable in each.graphs.parents[name]
        )
        for each in (first, second)
    )
    if {each.name for each in one.variables} != {each.name for each in other.variables}:
        return False
    if not one.variables:
        return True
    points = one.starts(PROBES, np.random.default_rng(0))
    here = one.evaluate(one.potentials, points)
    there = other.evaluate(other.potentials, other.unconstrain(one.constrain(points)))
    return np.allclose(here, there, rtol=1e-9, atol=1e-9)
