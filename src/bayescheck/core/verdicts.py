"""The outcome of any check."""

from collections.abc import Iterable
from typing import Literal

type Verdict = Literal["pass", "fail", "inconclusive"]

BEST_FIRST: tuple[Verdict, ...] = ("pass", "inconclusive", "fail")


def worst(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """None stands for what tests nothing, and is returned only if there is nothing else."""
    given = set(verdicts)
    return next((each for each in reversed(BEST_FIRST) if each in given), None)
