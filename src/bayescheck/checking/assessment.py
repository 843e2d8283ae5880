"""The verdict on one sampler."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayescheck.checking import messages
from bayescheck.checking.fit import Draws
from bayescheck.checking.references.prepared import PreparedReference
from bayescheck.checking.scalar_comparison import MarginalTest
from bayescheck.checking.scope import LOG_DENSITY
from bayescheck.checking.statistic import Row, favouring_weakest, shares
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.verdicts import Verdict

FEWEST_DRAWS, FEWEST_EFFECTIVE = 200, 50
UNREACHED_MASS, UNREACHED_DRAWS = 0.03, 30
MAX_UNDETECTED = 1.0
MOST_FINDINGS = 8
JOINT = ("correlation", "shape", "log density")
# An evidence's error comes from replicates, or is inflated to stand for so many.
EVIDENCE_DOF = 10


@dataclass(frozen=True)
class Assessment:
    """`p_values` belong to `rows`, and are corrected for all of this sampler's comparisons."""

    verdict: Verdict
    rows: Sequence[Row]
    p_values: Sequence[float]
    alpha: float
    tests: Mapping[str, MarginalTest]
    parameters: Sequence[MarginalTest]
    undetected: float
    findings: Sequence[Finding]


def assess(
    draws: Draws | None,
    evidence: Evidence | None,
    prepared: PreparedReference,
    alpha: float,
    max_undetected: float | None = None,
) -> Assessment:
    """Right draws, and a right evidence, fail with a chance of at most `alpha`."""
    tests = _marginal_tests(draws, prepared)
    rows = [row for test in tests.values() for row in _rows(test, prepared)]
    if draws and prepared.dependence and prepared.dependence.labels <= draws.values.keys():
        rows.extend(prepared.dependence.rows(draws.values, draws.autocorrelation))
    rows.extend(_evidence_rows(evidence, prepared))
    parts, located = np.array(shares(rows)), _locations(rows, prepared)
    if len(places := list(located.values())) > 1:
        parts[places] = (
            favouring_weakest([rows[at] for at in places], alpha * parts[places]) / alpha
        )
    p_values = [row.p_value(float(part)) for row, part in zip(rows, parts, strict=True)]
    failed = [rows[place] for place in np.argsort(p_values) if p_values[place] < alpha]
    undetected = {label: rows[at].undetected(alpha * parts[at]) for label, at in located.items()}

    # An estimate that is marked unreliable has promised nothing, so it cannot be faulted.
    excused = [] if evidence is None or evidence.reliable else ["evidence"]
    faults = [*(draws.faults if draws else ())]
    faults += _disagreements([row for row in failed if row.family not in excused], tests)
    doubts = _disagreements([row for row in failed if row.family in excused], tests)
    faulted = {row.parameter for row in failed}
    unreached = _unreached([row for row in rows if row.parameter not in faulted], tests, prepared)
    parameters = [test for label, test in tests.items() if label not in prepared.derived]
    if not faults:
        doubts += _weakness(parameters, undetected, max_undetected)
    trusted = not any(each.severity == "problem" for each in prepared.findings)
    if trusted and not (faults or any(math.isfinite(row.mcse) for row in rows)):
        doubts.append(Finding("problem", "Nothing could be compared with the reference."))
    verdict: Verdict = (
        "fail" if faults else "pass" if trusted and not (doubts or unreached) else "inconclusive"
    )
    largest = max(undetected.values(), default=math.nan)
    return Assessment(
        verdict, rows, p_values, alpha, tests, parameters, largest, [*unreached, *faults, *doubts]
    )


def _marginal_tests(draws: Draws | None, prepared: PreparedReference) -> dict[str, MarginalTest]:
    if draws is None:
        return {}
    return {
        label: MarginalTest(label, draws.values[label], reference_summary, draws.autocorrelation)
        for label, reference_summary in prepared.reference_summaries.items()
        if label in draws.values
    }


def _rows(test: MarginalTest, prepared: PreparedReference) -> Iterable[Row]:
    if test.label not in prepared.derived:
        return test.rows()
    family = "log density" if test.label == LOG_DENSITY else "derived"
    return (replace(row, family=family) for row in test.rows())


def _evidence_rows(evidence: Evidence | None, prepared: PreparedReference) -> Iterator[Row]:
    if evidence is None or prepared.log_z is None:
        return
    rounding = 1e-9 * max(abs(prepared.log_z), 1)
    error = math.hypot(evidence.error, prepared.log_z_error, rounding)
    z = (evidence.log_z - prepared.log_z) / error
    # NaN would slip through every comparison.
    z = -math.inf if math.isnan(z) else z
    yield Row(
        "", "log evidence", "evidence", prepared.log_z, evidence.log_z, error, z, EVIDENCE_DOF
    )


def _locations(rows: Sequence[Row], prepared: PreparedReference) -> dict[str, int]:
    """For each parameter, the place of the row that shows a shift: its mean, or else its median."""
    found: dict[str, int] = {}
    for place, row in enumerate(rows):
        if row.statistic in ("mean", "median") and row.parameter not in prepared.derived:
            found.setdefault(row.parameter, place)
    return found


def _disagreements(failed: Sequence[Row], tests: Mapping[str, MarginalTest]) -> list[Finding]:
    """A finding for each marginal, then one for the joint distribution, which they may explain."""
    by_quantity = defaultdict(list)
    joint = sorted(
        (row for row in failed if row.family in JOINT), key=lambda r: JOINT.index(r.family)
    )
    for row in sorted(failed, key=lambda r: (r.family == "derived", not messages.missed_region(r))):
        if row.family not in JOINT:
            by_quantity[row.parameter].append(row)

    def size(label: str) -> float:
        return tests[label].quantile_error if label in tests else math.nan

    findings = [messages.disagreement(rows, size(label)) for label, rows in by_quantity.items()]
    if rest := [str(each.quantity) for each in findings[MOST_FINDINGS:]]:
        message = f"These disagree as well: {messages.listed(rest)}."
        findings[MOST_FINDINGS:] = [Finding("problem", message, "See `.table`.")]
    if joint:
        findings.append(messages.joint_disagreement(joint, size(joint[0].parameter)))
    return findings


def _unreached(
    rows: Sequence[Row], tests: Mapping[str, MarginalTest], prepared: PreparedReference
) -> list[Finding]:
    """What was never visited was not checked, however little the chain's memory lets us prove."""
    return [
        replace(messages.unreached(row), size=tests[row.parameter].quantile_error)
        for row in rows
        if row.region in ("tail", "mode")
        and row.parameter not in prepared.derived
        and row.estimate >= UNREACHED_MASS - 1e-3
        and row.estimate * tests[row.parameter].values.size >= UNREACHED_DRAWS
    ][:MOST_FINDINGS]


def _weakness(
    tests: Sequence[MarginalTest], undetected: Mapping[str, float], max_undetected: float | None
) -> Iterator[Finding]:
    if not tests:
        return
    remedy = "Draw more, or reparametrise so that the chains mix faster."
    typical = float(np.median([test.effective for test in tests]))
    weakest = max(undetected, key=undetected.__getitem__)
    limit = max_undetected or MAX_UNDETECTED
    if (count := tests[0].values.size) < FEWEST_DRAWS:
        message = f"The fit has only {count} draw{'s' * (count > 1)}; a pass needs {FEWEST_DRAWS}."
        yield Finding("problem", message, "Draw more.", "So few say nothing of the tails.")
    elif typical < FEWEST_EFFECTIVE:
        fewest = min(tests, key=lambda test: test.effective)
        message = (
            f"The {fewest.values.size:,} draws of {fewest.label} are worth {fewest.effective:.0f} "
            f"independent ones; a pass needs {FEWEST_EFFECTIVE}."
        )
        cause = "The draws repeat each other, or the chains disagree."
        yield Finding("problem", message, remedy, cause, fewest.label)
    elif undetected[weakest] > limit:
        message = (
            f"An error of {undetected[weakest]:.2g} posterior sds in {weakest} could have gone "
            f"unseen; a pass allows {limit:.3g}."
        )
        cause = "It has too few effective draws for that, or its chains disagree."
        yield Finding("problem", message, remedy, cause, weakest, undetected[weakest])
