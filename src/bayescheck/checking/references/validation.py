"""A hand-written reference, matched to the model and held against the exact answer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayescheck.checking.messages import listed
from bayescheck.checking.references.handwritten import Reference
from bayescheck.checking.references.prepared import PreparedReference
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.model.density import Density
from bayescheck.solver.exact import ExactPosterior

# Room for figures typed with three digits, and well under what 4,000 draws can show.
SD_TOLERANCE = 0.01
MASS_TOLERANCE = 0.003
LOG_Z_TOLERANCE = 0.005
MOST_FINDINGS = 5

_CAUSE = "The reference, or the model that it is meant to describe, is wrong: not the sampler."
_REMEDY = "Compare their priors and data; if it is a grid, make it finer and wider."


def matched(density: Density, reference: Reference) -> dict[str, Any]:
    """The reference's marginals under the model's labels."""
    labels = density.labels
    found: dict[str, Any] = {}
    for name, marginals in reference.marginals.items():
        if name not in labels.names and name not in labels:
            raise BayescheckError(
                f"The reference gives {name!r}, which the model does not have. "
                f"Use its names: {listed(labels.names, 20)}."
            )
        shape = density.node(name).shape if name in labels.names else ()
        if marginals.shape not in ((), shape):
            raise BayescheckError(
                f"The reference for {name!r} has shape {marginals.shape}, but in the model it has "
                f"{shape}. Give one distribution for each element."
            )
        spread = np.broadcast_to(marginals, shape).flat
        found.update(zip(labels.select(name), spread, strict=True))
    return found


def validated(
    prepared: PreparedReference,
    exact: ExactPosterior,
    reference: Reference,
    marginals: Mapping[str, Any],
) -> PreparedReference:
    """The exact `prepared`, saying whether the hand-written reference agrees with it."""
    faults = [
        fault
        for label, marginal in marginals.items()
        if (fault := next(_differences(label, marginal, exact[label]), None))
    ]
    findings = [*faults[:MOST_FINDINGS], *_evidence_differences(prepared, reference)]
    if any(each.severity == "problem" for each in findings):
        return prepared.saying(*findings)
    description = f"{prepared.description}, which the hand-written reference confirms"
    return replace(prepared, description=description).saying(*findings)


def _differences(label: str, marginal: Any, exact: Any) -> Iterator[Finding]:
    truth = ReferenceSummary.of_marginal(exact)
    with np.errstate(all="ignore"):
        moments = (("mean", marginal.mean(), truth.mean), ("sd", marginal.std(), truth.sd))
    for name, given, right in moments:
        size = float(given - right) / truth.scale
        # Under a heavy tail, any grid misses some variance that no sampler will show either.
        if abs(size) > SD_TOLERANCE + truth.variance_error and truth.sd > 0:
            message = (
                f"The hand-written reference puts the {name} of {label} at {given:.5g}, but the "
                f"exact posterior at {right:.5g}: {abs(size):.2g} posterior sds apart."
            )
            yield Finding("problem", message, _REMEDY, _CAUSE, label, size)
    given = np.asarray(marginal.cdf(truth.cuts))
    worst = np.argmax(np.abs(given - truth.below))
    if not abs(given[worst] - truth.below[worst]) <= MASS_TOLERANCE + truth.mass_error:
        message = (
            f"The hand-written reference has {given[worst]:.2%} of {label} up to "
            f"{truth.cuts[worst]:.4g}, but the exact posterior {truth.below[worst]:.2%}."
        )
        size = float(marginal.ppf(truth.below[worst]) - truth.cuts[worst]) / truth.scale
        yield Finding("problem", message, _REMEDY, _CAUSE, label, size)


def _evidence_differences(prepared: PreparedReference, reference: Reference) -> Iterator[Finding]:
    if reference.log_z is None or prepared.log_z is None:
        return
    if abs(reference.log_z - prepared.log_z) <= LOG_Z_TOLERANCE + 5 * prepared.log_z_error:
        return
    message = (
        f"The hand-written reference has a log evidence of {reference.log_z:.4f}, but the exact "
        f"one is {prepared.log_z:.4f}."
    )
    # Whoever tabulates a posterior may well drop its constants, and has claimed no evidence.
    yield Finding(
        "warning" if reference.gridded else "problem",
        message,
        "Keep every constant of the likelihood and the prior, and give the prior a mass of one.",
        quantity="log evidence",
    )
