"""What a check left uncompared, beyond what its reference has said itself."""

from collections.abc import Iterator

from bayescheck.checking.assessment import Assessment
from bayescheck.checking.messages import listed
from bayescheck.checking.references.prepared import PreparedReference
from bayescheck.checking.scope import LOG_DENSITY, Scope
from bayescheck.core.findings import Finding


def omissions(
    assessment: Assessment,
    prepared: PreparedReference,
    scope: Scope,
    *,
    by_hand: bool,
    costly: bool,
) -> Iterator[Finding]:
    """`by_hand` says that the reference is the user's, and `costly` that the density is."""
    tests = assessment.tests
    if not scope.whole:
        named = listed([*scope.free, *scope.derived])
        yield _note(f"Parameters outside `var_names` were not compared; it has {named}.")
    elif costly:
        yield _note("The joint log density was not compared: it costs too much at every draw.")
    elif by_hand and len(scope.free) > 1:
        yield _note("The joint log density was not compared: the reference does not give it.")
    lost = [label for label in prepared.reference_summaries if label not in tests]
    if lost := [label for label in lost if not (costly and label == LOG_DENSITY)]:
        yield _note(f"Not finite at some draws, and so not compared: {listed(lost)}.")
    if unknown := [label for label in scope.derived if label not in prepared.reference_summaries]:
        cause = "Not in the reference" if by_hand else "Constant or not finite"
        yield _note(f"{cause}, and so not compared: {listed(unknown)}.")
    if by_hand:
        if scope.left_out:
            yield _note(f"Large Deterministics were not compared: {listed(scope.left_out)}.")
        paired = prepared.dependence.labels if prepared.dependence else tests
        if unpaired := [label for label in tests if label not in paired]:
            yield _note(f"Correlations were not compared for {listed(unpaired)}.")
    if heavy := [label for label, test in tests.items() if not test.reference_summary.sd >= 0]:
        yield _note(f"The mean and sd of {listed(heavy)} were not compared: the sd is not finite.")


def _note(message: str) -> Finding:
    return Finding("note", message)
