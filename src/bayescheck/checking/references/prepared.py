"""What the draws are held against, prepared once for any number of fits."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayescheck.checking.dependence import MOST_PAIRED, Dependence
from bayescheck.checking.messages import listed
from bayescheck.checking.references.handwritten import Reference
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.checking.scope import DEAREST_POINT, LOG_DENSITY, Scope
from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoEvidence, NoExactAnswer
from bayescheck.core.findings import Finding
from bayescheck.model.density import Density
from bayescheck.solver.exact import ExactPosterior

REFERENCE_DRAWS = 16_000
MOST_REFERENCE_VALUES = 20_000_000
SECONDS_FOR_DRAWS = 0.5
MOST_SOLVED = 10
"""The exact marginal of a Deterministic is costly, so the rest are held against draws."""


@dataclass(frozen=True)
class PreparedReference:
    """`derived` holds the labels that get a smaller part of alpha than the parameters do.

    A "problem" among `findings` means that no fit can pass.
    """

    description: str
    reference_summaries: Mapping[str, ReferenceSummary] = field(default_factory=dict)
    marginals: Mapping[str, Any] = field(default_factory=dict)
    derived: frozenset[str] = frozenset()
    dependence: Dependence | None = None
    log_z: float | None = None
    log_z_error: float = 0.0
    findings: tuple[Finding, ...] = ()

    def saying(self, *findings: Finding) -> PreparedReference:
        return replace(self, findings=(*self.findings, *findings))


def from_exact(exact: ExactPosterior, scope: Scope, rng: np.random.Generator) -> PreparedReference:
    density = exact.density
    marginals = {label: exact[label] for label in scope.free}
    reference_summaries = _reference_summaries(marginals)
    prepared = PreparedReference(
        f"the exact posterior ({exact.method})", reference_summaries, marginals
    )
    if len(scope.free) > 1 or scope.derived:
        count = reference_draws(density, exact.cost)
        points = exact.points(count, rng)
        prepared = with_joint(prepared, density, scope, points, count, exact)
    try:
        return replace(prepared, log_z=exact.evidence.log_z, log_z_error=exact.evidence.error)
    except NoEvidence, NoExactAnswer:
        return prepared


def from_handwritten(
    density: Density,
    reference: Reference,
    marginals: Mapping[str, Any],
    scope: Scope,
    rng: np.random.Generator,
) -> PreparedReference:
    """`marginals` are those of `reference`, under the model's labels."""
    wanted = [*scope.free, *(scope.derived if scope.chosen else ())]
    if scope.chosen:
        marginals = {label: marginals[label] for label in wanted if label in marginals}
    reference_summaries = _reference_summaries(marginals)
    prepared = PreparedReference(
        "the hand-written reference", reference_summaries, marginals, log_z=reference.log_z
    )
    if unchecked := [label for label in wanted if label not in marginals]:
        prepared = prepared.saying(
            Finding(
                "warning",
                f"The reference leaves out {listed(unchecked)}, so the verdict does too.",
                "Add them to it to have them checked.",
            )
        )
    if len(marginals) < 2:
        return prepared
    if reference.joint is None:
        remedy = "Give the Reference `joint=`, or make it with `from_grid`."
        return prepared.saying(
            Finding("note", "The dependence between parameters was not checked.", remedy)
        )
    count = reference_draws(density)
    drawn = reference.joint(count, rng)
    whole = {name: each for name, each in drawn.items() if name not in marginals}
    values = dict(drawn) | density.labels.split(whole)
    paired = {
        label: values[label] for label in _spread(list(reference_summaries)) if label in values
    }
    return replace(
        prepared, dependence=Dependence(paired, reference_summaries, count) if paired else None
    )


def reference_draws(density: Density, cost: float = 0.0) -> int:
    """Fewer where each takes `cost` seconds; the tests allow for their number."""
    affordable = max(SECONDS_FOR_DRAWS / (cost + density.cost), REFERENCE_DRAWS / 4)
    return int(
        np.clip(min(MOST_REFERENCE_VALUES / density.size, affordable), 1000, REFERENCE_DRAWS)
    )


def with_joint(
    prepared: PreparedReference,
    density: Density,
    scope: Scope,
    points: Array,
    effective: float,
    exact: ExactPosterior | None = None,
) -> PreparedReference:
    """Adds what joint draws of the reference show: Deterministics, dependence, the log density."""
    reference_summaries, marginals = dict(prepared.reference_summaries), dict(prepared.marginals)
    for place, (label, values) in enumerate(_varying(density, points, scope.derived).items()):
        # Ties mean atoms, which draws describe as well, and so they do an estimated moment.
        if (
            exact
            and (scope.chosen or place < MOST_SOLVED)
            and len(np.unique(values)) == len(values)
            and not exact.moment_array([label])[0, 2]
        ):
            with suppress(NoExactAnswer):
                if not hasattr(exact[label], "atoms"):
                    marginals[label] = exact[label]
        reference_summaries[label] = (
            ReferenceSummary.of_marginal(marginals[label])
            if label in marginals
            else ReferenceSummary.of_draws(values, effective)
        )
    dependence = None
    if len(prepared.reference_summaries) > 1:
        paired = density.labels.values(_spread(list(prepared.reference_summaries)), points)
        dependence = Dependence(paired, reference_summaries, effective)
    if len(scope.free) > 1 and scope.whole and density.cost < DEAREST_POINT:
        heights = density.log_density(points)
        if heights.std() > 1e-9 * (1 + abs(heights.mean())):
            reference_summaries[LOG_DENSITY] = ReferenceSummary.of_draws(heights, effective)
    derived = frozenset([LOG_DENSITY, *(() if scope.chosen else scope.derived)])
    return replace(
        prepared,
        reference_summaries=reference_summaries,
        marginals=marginals,
        derived=derived,
        dependence=dependence,
    ).saying(*_limits(scope))


def _reference_summaries(marginals: Mapping[str, Any]) -> dict[str, ReferenceSummary]:
    """None for an element that the model fixes, such as the zeros of a Cholesky factor."""
    found = {label: ReferenceSummary.of_marginal(each) for label, each in marginals.items()}
    return {label: each for label, each in found.items() if not each.fixed}


def _varying(density: Density, points: Array, labels: tuple[str, ...]) -> dict[str, Array]:
    """The Deterministics that are finite and vary by more than their own rounding."""
    values = density.labels.values(labels, points)
    nudged = density.labels.values(labels, points * np.where(density.discrete, 1, 1 + 1e-13))
    with np.errstate(all="ignore"):
        return {
            label: each
            for label, each in values.items()
            if 1e3 * np.std(each - nudged[label]) + 1e-13 * abs(each[0]) < each.std() < math.inf
        }


def _spread(labels: list[str]) -> list[str]:
    places = np.linspace(0, len(labels) - 1, min(len(labels), MOST_PAIRED)).round().astype(int)
    return [labels[place] for place in places]


def _limits(scope: Scope) -> list[Finding]:
    found = []
    if scope.left_out:
        message = (
            f"Large Deterministics were not compared one by one: {listed(scope.left_out)}. "
            "They follow from the free parameters, which were."
        )
        found.append(Finding("note", message, "Name them in `var_names` to compare them."))
    if len(scope.free) > MOST_PAIRED:
        message = f"Correlations were compared among {MOST_PAIRED} of {len(scope.free)} parameters."
        found.append(Finding("note", message, "Choose others with `var_names`."))
    return found
