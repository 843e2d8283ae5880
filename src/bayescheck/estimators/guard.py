"""What a named method's estimate must pass before it is called reliable.

No method sees mass that it never visited. So each is held against the automatic answer, which is
exact, or rests on the whole search for modes.
"""

from collections.abc import Callable
from dataclasses import replace

from bayescheck.core.errors import BayescheckError, DivergentIntegral
from bayescheck.core.evidence_record import Evidence, disagree
from bayescheck.core.findings import Finding
from bayescheck.estimators.target import doubted

DISAGREEMENT = 3.5


def guarded(estimate: Evidence, automatic: Callable[[], Evidence]) -> Evidence:
    """The same value, with an error that reaches the automatic answer; or marked unreliable."""
    if not estimate.reliable:
        return estimate
    try:
        other = automatic()
    except DivergentIntegral:
        raise
    except BayescheckError as refusal:
        return doubted(estimate, _unconfirmed(str(refusal)))
    gap = estimate.log_z - other.log_z
    if disagree(estimate, other, DISAGREEMENT):
        source = (
            "the exact value" if other.method == "exact" else "an estimate that searched widely"
        )
        message = f"It is {abs(gap):.2g} nats {'above' if gap > 0 else 'below'} {source}."
        cause = "Its points missed a mode or a tail." * (gap < 0)
        return doubted(estimate, Finding("problem", message, 'Use method="auto".', cause))
    if not other.reliable:
        problems = (str(each) for each in other.findings if each.severity == "problem")
        return doubted(estimate, _unconfirmed(" ".join(problems)))
    # Missed mass below the other's error would pass unseen, so no smaller error can be vouched for.
    return replace(estimate, error=max(estimate.error, other.error, abs(gap) / 2))


def _unconfirmed(cause: str) -> Finding:
    return Finding("problem", "No search for missed mass could confirm it.", cause=cause)
