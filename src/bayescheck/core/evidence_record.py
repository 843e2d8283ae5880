"""The record that every evidence method returns."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

from bayescheck.core.digits import with_error
from bayescheck.core.findings import Finding
from bayescheck.core.result import Outline, Result, jsonable


@dataclass(frozen=True, repr=False)
class Evidence(Result):
    """The natural log of the evidence.

    `error` is a standard error of `log_z`, or for the method "exact" the estimated error of the
    quadrature. `reliable` promises that the truth lies within it as often as that implies.
    `route` says in words how the method went about it.
    """

    log_z: float
    error: float
    method: str
    reliable: bool = True
    findings: tuple[Finding, ...] = ()
    route: str = ""

    def outline(self) -> Outline:
        how = f"{self.method}: {self.route}" if self.route else self.method
        answer = f"log evidence {with_error(self.log_z, self.error)} ({how})"
        if self.reliable:
            return Outline(answer, findings=self.findings)
        reasons = [each for each in self.findings if each.severity == "problem"]
        others = [each for each in self.findings if each.severity != "problem"]
        return Outline(" ".join(["UNRELIABLE:", *map(str, reasons)]), [answer], findings=others)

    def to_dict(self) -> dict[str, Any]:
        return dict(jsonable(vars(self)))


class Estimate(Protocol):
    @property
    def log_z(self) -> float: ...
    @property
    def error(self) -> float: ...


def exceeds(one: Estimate, other: Estimate, errors: float = 4.0, slack: float = 0.0) -> bool:
    """Whether `one` lies above `other` by more than so many joint errors, `slack` among them."""
    return one.log_z - other.log_z > errors * math.hypot(one.error, other.error, slack)


def disagree(one: Estimate, other: Estimate, errors: float = 4.0, slack: float = 0.0) -> bool:
    return exceeds(one, other, errors, slack) or exceeds(other, one, errors, slack)
