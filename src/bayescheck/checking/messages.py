"""Findings in words: what is off, by how much, its likely cause and a remedy."""

import math
from collections.abc import Sequence
from dataclasses import replace

from bayescheck.checking.statistic import Row
from bayescheck.core.digits import to_error
from bayescheck.core.findings import Finding

_MODE = (
    "The sampler has probably missed a mode; R-hat cannot show one that no chain visits.",
    "Start the chains far apart, or sample with SMC.",
)
_TAIL = (
    "The sampler does not reach the whole posterior, as in a funnel or when draws are cut off.",
    "Reparametrise (non-centred for a hierarchy), raise target_accept, and discard no draws.",
)
_NARROW = (
    "The draws are too concentrated, as a variational fit's are, or a chain's that moves little.",
    "Use NUTS or SMC, or a richer variational family.",
)
_WIDE = (
    "The draws are too spread out, as with warm-up left in, a tempered likelihood or no "
    "accept step.",
    "Drop the warm-up, and compare the sampler's log density with the model's.",
)
_TARGET = (
    "The sampler seems to target another density: another prior, other data, or a transform "
    "without its Jacobian.",
    "Compare its log density with the model's at a few points.",
)
_INDEPENDENT = (
    "The draws have lost the dependence, as a mean-field fit does, or columns drawn or "
    "shuffled apart.",
    "Use NUTS, SMC or a full-rank approximation, and keep each draw's values together.",
)
_JOINT = (
    "The joint distribution is wrong, which right marginals do not rule out.",
    "Look at pair plots, and at any step that updates one parameter from stale values of others.",
)
_EVIDENCE = (
    "The estimator has missed mass, or its error bar is too small.",
    'Use `evidence` with method="auto", or give it more draws.',
)


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def disagreement(rows: Sequence[Row], quantile_error: float) -> Finding:
    """One finding for the failed `rows` of one quantity, which come most significant first.

    `quantile_error` is the size of the error where the rows do not measure one in sds.
    """
    plain = [row for row in rows if row.statistic in ("mean", "sd") or missed_region(row)]
    lead = max(plain, key=lambda row: (missed_region(row), abs(row.z)), default=rows[0])
    size = lead.size if math.isfinite(lead.size) else quantile_error
    message = describe(lead)
    if not math.isfinite(lead.size) and math.isfinite(size):
        message += f" Its quantiles are off by up to {abs(size):.2g} posterior sds."
    if others := [row.statistic for row in rows if row is not lead]:
        message += f" Also off: its {', '.join(others)}."
    cause, remedy = _diagnosis(lead)
    known = float(size) if math.isfinite(size) else None
    return Finding("problem", message, remedy, cause, lead.parameter or lead.statistic, known)


def joint_disagreement(rows: Sequence[Row], quantile_error: float) -> Finding:
    """One finding for all failed comparisons of the joint distribution, led by the first."""
    finding = disagreement(rows[:1], quantile_error)
    others = list(dict.fromkeys(row.parameter for row in rows if row.parameter != finding.quantity))
    more = f" {len(others)} more comparisons of the joint distribution disagree." * (
        len(others) > 1
    )
    return replace(finding, message=finding.message + more)


def missed_region(row: Row) -> bool:
    return row.statistic == "unvisited mass" and row.estimate >= 0.02


def describe(row: Row) -> str:
    estimate, exact = to_error(row.estimate, row.mcse), to_error(row.exact, row.mcse)
    match row.statistic:
        case "unvisited mass":
            return (
                f"No draw of {row.parameter} lies {row.where}, which holds "
                f"{row.estimate:.1%} of the posterior."
            )
        case "tail mass" | "distribution":
            return (
                f"{row.estimate:.2%} of the draws of {row.parameter} lie {row.where}, against "
                f"{row.exact:.2%} of the posterior (z = {row.z:.1f})."
            )
        case "log evidence":
            distance = f"{abs(row.estimate - row.exact):.2g} nats"
        case _:
            distance = f"{abs(row.size):.2g} posterior sds"
    side = "high" if row.z > 0 else "low"
    return (
        f"The {row.quantity} is {estimate}, not {exact}: {distance} too {side} (z = {row.z:.1f})."
    )


def _diagnosis(row: Row) -> tuple[str, str]:
    match row.statistic:
        case _ if row.family == "log density":
            return _JOINT
        case "unvisited mass":
            return _MODE if row.region == "mode" else _TAIL
        case "sd":
            return _NARROW if row.z < 0 else _WIDE
        case "tail mass":
            return _TAIL if row.z < 0 else _WIDE
        case "correlation":
            return _INDEPENDENT if abs(row.estimate) < abs(row.exact) / 2 else _JOINT
        case "log evidence":
            return _EVIDENCE
        case _:
            return _TARGET


def unreached(row: Row) -> Finding:
    """A tail without draws that the few effective draws cannot prove to be the sampler's fault."""
    cause, remedy = _diagnosis(row)
    message = f"{describe(row)} The draws are too dependent to tell that from chance."
    return Finding("problem", message, remedy, cause, row.parameter)
