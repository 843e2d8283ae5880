"""The Bayes factor between two hypotheses about one model's parameters."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from bayescheck.comparison.hypotheses import Hypothesis, Reader, Statement
from bayescheck.comparison.hypothesis_evidence import Family, Weight, mean_error
from bayescheck.comparison.wording import favour
from bayescheck.core.digits import from_log, with_error
from bayescheck.core.errors import BayescheckError, NoEvidence
from bayescheck.core.findings import BayescheckWarning, Finding
from bayescheck.core.progress import progress
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed, child_seed, generator
from bayescheck.inference.analysis import Options
from bayescheck.model.density import Density
from bayescheck.solver.prior import normalise


@dataclass(frozen=True, repr=False)
class BayesFactor(Result):
    """The evidence of `alternative` over that of `null`. `error` is that of `log_bf10`."""

    log_bf10: float
    error: float
    null: str
    alternative: str
    method: str
    reliable: bool
    findings: tuple[Finding, ...]
    routes: tuple[str, str]

    @property
    def bf10(self) -> float:
        """Infinite past 1e308, where `log_bf10` is still right."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf10))

    @property
    def bf01(self) -> float:
        return replace(self, log_bf10=-self.log_bf10).bf10

    def outline(self) -> Outline:
        lines = [
            f"BF10 {from_log(self.log_bf10)}; its log is {with_error(self.log_bf10, self.error)}",
            f"H0, {self.null}: {self.routes[0]}",
            f"H1, {self.alternative}: {self.routes[1]}",
        ]
        if self.reliable:
            headline = favour(
                f"H1 ({self.alternative})", f"H0 ({self.null})", self.log_bf10, self.error
            )
            return Outline(headline, lines, findings=self.findings)
        reasons = [str(each) for each in self.findings if each.severity == "problem"]
        others = [each for each in self.findings if each.severity != "problem"]
        return Outline(" ".join(["UNRELIABLE:", *reasons]), lines, findings=others)

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"summary": self.outline().headline, "bf10": self.bf10, **vars(self)})

    def plot(self, var_names: None = None, ax: Any = None) -> Any:
        """The Bayes factor with its error bar, on the scale of the grades of evidence."""
        return plots("comparison").bayes_factor(self, ax)


def bayes_factor(
    model: pm.Model | None = None,
    idata: Any = None,
    *,
    null: Statement,
    alternative: Statement | None = None,
    tol: float | None = None,
    improper: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> BayesFactor:
    """The Bayes factor of `alternative` against `null`.

    A hypothesis maps labels to points or to intervals `(low, high)`, or is a function of the
    draws such as `lambda p: p["a"] < p["b"]`. A point is substituted, as by `pm.do`. A region
    restricts the prior and renormalises it. `alternative` defaults to the whole model against a
    point, and to the complement against a region. `idata` serves where there is no exact answer.
    """
    options = Options("auto", tol, improper, potentials)
    whole = Family(Density.of(model), options, child_seed(generator(random_seed)), idata)
    with progress("Bayes factor", enabled=progressbar):
        result = weigh_hypotheses(whole, null, alternative)
    if not result.reliable:
        warnings.warn(result.outline().headline, BayescheckWarning, stacklevel=2)
    return result


def weigh_hypotheses(whole: Family, null: Statement, alternative: Statement | None) -> BayesFactor:
    """`bayes_factor` on a model whose answers may already be known."""
    reader = Reader(whole.density)
    h0 = reader.read(null, "null")
    h1 = h0.default_rival() if alternative is None else reader.read(alternative, "alternative")
    _settle_priors(whole, h0, h1)
    family0 = Family.under(h0, whole)
    family1 = family0 if h1.fixes_the_same(h0) else Family.under(h1, whole)
    w0, w1 = family0.weigh(h0), family1.weigh(h1)
    if not (family0 is family1 and w0.relative and w1.relative):
        w0, w1 = _absolute(w0, family0), _absolute(w1, family1)
    if w0.log_value == w1.log_value == -np.inf:
        raise BayescheckError(
            f"The data are impossible under both {h0.text!r} and {h1.text!r}, so there is no "
            "Bayes factor. Choose a hypothesis that allows them."
        )
    error = (
        _joint_error(w0, w1) if family0 is family1 else math.hypot(w0.total_error, w1.total_error)
    )
    return BayesFactor(
        log_bf10=float(w1.log_value - w0.log_value),
        error=error,
        null=h0.text,
        alternative=h1.text,
        method="exact" if w0.exact and w1.exact else "estimated",
        reliable=w0.reliable and w1.reliable,
        findings=tuple(dict.fromkeys((*w0.findings, *w1.findings))),
        routes=(w0.route or "its evidence cancels", w1.route or "its evidence cancels"),
    )


def _settle_priors(whole: Family, h0: Hypothesis, h1: Hypothesis) -> None:
    """Refuses priors that leave the ratio undefined, and names the role of a lone Potential."""
    density, options = whole.density, whole.options
    for name in {*options.as_written, *density.improper}:
        free0, free1 = (np.isnan(each.fixed.get(name, np.nan)) for each in (h0, h1))
        if (free0 != free1).any() and (name in options.as_written or not density.potentials):
            raise NoEvidence(
                f"{name!r} has an improper prior and is fixed by only one hypothesis, so the "
                "prior's arbitrary constant would decide the Bayes factor. Give it a proper prior."
            )
    normalise(density, options.improper, options.potentials)
    if density.potentials and not options.potentials:
        whole.options = replace(options, potentials=dict.fromkeys(density.potentials, "likelihood"))


def _absolute(weight: Weight, family: Family) -> Weight:
    if not weight.relative:
        return weight
    base = family.weight
    return Weight(
        weight.log_value + base.log_value,
        math.hypot(weight.error, base.error),
        "; ".join(filter(None, (base.route, weight.route))),
        reliable=weight.reliable and base.reliable,
        exact=weight.exact and base.exact,
        findings=(*base.findings, *weight.findings),
        shares=weight.shares,
    )


def _joint_error(w0: Weight, w1: Weight) -> float:
    gaps = [
        np.subtract(w1.shares.get(which, 0.0), w0.shares.get(which, 0.0))
        for which in sorted({*w0.shares, *w1.shares})
    ]
    # Errors of quadrature are bounds more than they are noise, so they add.
    own = w0.error + w1.error if w0.exact and w1.exact else math.hypot(w0.error, w1.error)
    return math.hypot(own, *map(mean_error, gaps))
