"""The evidence of one hypothesis, by the most accurate route that is open to it."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import arviz as az
import numpy as np

from bayescheck.comparison.hypotheses import Hypothesis, Region
from bayescheck.core.arrays import EPSILON, Array
from bayescheck.core.errors import BayescheckError, NoEvidence
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.seeds import child_seed
from bayescheck.inference.analysis import Analysis
from bayescheck.model import edits, facts
from bayescheck.model.density import Density
from bayescheck.solver.prior import normalise, prior_draws

# Errors of a log weight at which no further route is tried.
EXACT_ERROR, FINE_ERROR, FAIR_ERROR = 1e-6, 2e-3, 2e-2
MOST_FOR_QUICK_QUADRATURE = 2
# With fewer effective draws on a side of the edge, the error of a share cannot be trusted.
FEWEST_EFFECTIVE_DRAWS = 30
UNSEEN_SHARE = 1e-3
MOST_DRAWS = 400_000
MOST_VALUES = 20_000_000
PROBES = 512


@dataclass(frozen=True)
class Weight:
    """The log evidence of a hypothesis or, if `relative`, its excess over that of its family.

    `shares` holds, for a weight counted from draws, each draw's influence on it: two weights
    counted from the same draws have errors that move together. `error` is all the rest.
    """

    log_value: float
    error: float
    route: str
    relative: bool = False
    reliable: bool = True
    exact: bool = True
    findings: tuple[Finding, ...] = ()
    shares: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, found: Evidence) -> Weight:
        route = found.method + (f" ({found.route})" if found.route else "")
        exact = found.method == "exact"
        return cls(found.log_z, found.error, route, False, found.reliable, exact, found.findings)

    @cached_property
    def total_error(self) -> float:
        return math.hypot(self.error, *map(mean_error, self.shares.values()))


def mean_error(values: Array) -> float:
    """The Monte Carlo error of the mean of (chain, draw) values, or of independent ones."""
    if not np.ptp(values):
        return 0.0
    if values.ndim == 1:
        return float(values.std() / math.sqrt(values.size))
    within = float(az.mcse(values, method="mean"))
    # Resampled particles are dependent in a way that only their replicates show.
    chains = len(values)
    between = values.mean(axis=1).std(ddof=1) / math.sqrt(chains) if chains >= 8 else 0.0
    return max(within, float(between))


class Family(Analysis):
    """The model with a hypothesis's points substituted, on which its region is then weighed."""

    edited = False

    @classmethod
    def under(cls, hypothesis: Hypothesis, whole: Family) -> Family:
        if not hypothesis.fixed:
            return whole
        seed = child_seed(whole.rng(hypothesis.role))
        if (likelihood := _likelihood_at(hypothesis, whole)) is not None:
            family = cls(whole.density, whole.options, seed)
            family.weight = likelihood
            return family
        density = Density.of(edits.with_fixed(whole.density.model, hypothesis.fixed))
        names = [each for name in whole.options.as_written for each in (name, edits.rest_of(name))]
        family = cls(density, replace(whole.options, improper=names).within(density), seed)
        family.edited = True
        return family

    @cached_property
    def weight(self) -> Weight:
        """The evidence of the whole family."""
        if self.edited and facts.rules_out_its_data(
            self.density, self.density.starts(PROBES, self.rng("probes"))
        ):
            return Weight(-np.inf, 0.0, "the data are impossible")
        return Weight.of(self.evidence)

    def weigh(self, hypothesis: Hypothesis) -> Weight:
        if hypothesis.region is None:
            return Weight(0.0, 0.0, "", relative=True)
        routes = _Routes(self, hypothesis.region, hypothesis.text, hypothesis.role)
        plan: list[tuple[Callable[[], Weight | None], float]] = [
            (routes.by_marginals, EXACT_ERROR),
            (routes.by_quadrature, FINE_ERROR),
            (routes.by_counting, FAIR_ERROR),
        ]
        if self.density.size > MOST_FOR_QUICK_QUADRATURE:
            plan = [(routes.by_marginals, FINE_ERROR), plan[2], plan[1]]
        found: list[Weight] = []
        for route, enough in [*plan, (routes.by_estimator, np.inf)]:
            found += filter(None, [route()])
            best = min(found, key=lambda each: (not each.reliable, each.total_error), default=None)
            if best and best.reliable and best.total_error <= (self.options.tol or enough):
                break
        assert best is not None, "counting always gives a weight"
        if not math.isfinite(best.log_value):
            raise BayescheckError(
                f"{hypothesis.text!r} has no prior probability, or too little to be found. Choose "
                "a region that the prior allows; write an equality as a point, {'name': value}."
            )
        if best.reliable and self.idata is not None and "doubts" in vars(self):
            unused = "The fit was not used for this Bayes factor; do not rely on it."
            notes = [replace(each, severity="warning", remedy=unused) for each in self.doubts[:1]]
            return replace(best, findings=(*best.findings, *notes))
        return best

    @property
    def draws(self) -> int:
        return min(MOST_DRAWS, MOST_VALUES // max(self.density.size, 1))

    @cached_property
    def posterior_points(self) -> Array:
        points = self.points(self.draws, self.rng("draws"))
        return points.reshape(-1, self.density.size) if self.exact else points

    @cached_property
    def prior_points(self) -> Array:
        options = self.options
        assigned = normalise(self.density, options.improper, options.potentials)[0]
        return prior_draws(assigned, self.draws, self.rng("prior"))

    @cached_property
    def doubts(self) -> tuple[Finding, ...]:
        """Reasons not to count the fit's draws. Exact draws give none."""
        if self.exact:
            return ()
        if doubt := self.doubt_about_fit(self.posterior_points):
            return (Finding("problem", doubt, "Fit the model again, with more tuning."),)
        # A share is right only if the draws cover the whole posterior of this very model.
        guarded = Analysis(self.density, replace(self.options, tol=None), self.seed, self.fit)
        whole = guarded.estimate("auto")
        findings = [each for each in whole.findings if each.severity != "note"]
        with suppress(BayescheckError):  # Bridge sampling takes few discrete parameters.
            seen = guarded.estimate("bridge")
            findings += [each for each in seen.findings if each.severity == "problem"]
            if whole.log_z - seen.log_z > 5 * math.hypot(whole.error, seen.error) + UNSEEN_SHARE:
                share = math.exp(seen.log_z - whole.log_z)
                message = f"The draws cover only {share:.0%} of the posterior."
                findings.append(Finding("problem", message, 'Sample again, by method="smc".'))
        return tuple(replace(each, severity="problem") for each in findings)

    def inside(self, region: Region, points: Array) -> Array:
        flat = points.reshape(-1, self.density.size)
        blocks = np.array_split(flat, math.ceil(len(flat) / 20_000))
        marks = [region(values_at(self.density, block)) for block in blocks]
        return np.concatenate(marks).reshape(points.shape[:-1])


def _likelihood_at(hypothesis: Hypothesis, whole: Family) -> Weight | None:
    """The evidence of a hypothesis that fixes every parameter needs no edited model."""
    density = whole.density.with_potentials(whole.options.potentials)
    if hypothesis.region or hypothesis.fixed.keys() != density.graphs.free.keys():
        return None
    point = density.unconstrain({name: value[None] for name, value in hypothesis.fixed.items()})
    if not np.isfinite(point).all() or not np.isfinite(density.log_density(point)[0]):
        return None
    # A transform may have moved the point, as it does one that is off a simplex.
    for name, value in density.constrain(point).items():
        if not np.allclose(value, hypothesis.fixed[name], rtol=1e-14, atol=0):
            return None
    error = density.terms(density.factors).rounding(point[0])
    return Weight(float(density.log_likelihood(point)[0]), error, "exact (the likelihood there)")


def values_at(density: Density, points: Array) -> dict[str, Any]:
    """Every named value at `points`, those that a hypothesis has fixed included."""
    fixed = {
        name: np.broadcast_to(value, (len(points), *np.shape(value)))
        for name, value in density.data.items()
    }
    return fixed | density.constrain(points, deterministics=True)


class _Restricted(Analysis):
    # Other routes stand behind this one, so it may give up early.
    seconds = 3.0


@dataclass
class _Routes:
    """The ways to weigh one region. Each gives None where it does not apply."""

    family: Family
    region: Region
    text: str
    role: str

    def by_marginals(self) -> Weight | None:
        posterior = self.family.exact
        if len(self.region.intervals) != 1 or posterior is None:
            return None
        label = self.region.intervals[0].label
        if label not in posterior:
            return None
        try:
            before, prior_error = self._mass(posterior.prior[label])
            after, error = self._mass(posterior[label])
        except BayescheckError:
            return None
        if not (before > 10 * prior_error and after > 10 * error):
            return None
        route = "exact (posterior and prior probabilities of the region)"
        return Weight(math.log(after / before), error / after + prior_error / before, route, True)

    def by_quadrature(self) -> Weight | None:
        if self.restricted is None or self.family.exact is None:
            return None
        try:
            found = self.restricted.exact_evidence
        except NoEvidence:
            return None
        return _of_restricted(found) if found else None

    def by_counting(self) -> Weight:
        family = self.family
        after = _share("posterior", family.inside(self.region, family.posterior_points), self.text)
        before = self._prior_share()
        findings = (*family.doubts, *after.findings, *before.findings)
        source = "exact draws" if family.exact else "the fit's draws"
        return Weight(
            after.log_value - before.log_value,
            math.hypot(after.error, before.error),
            f"the share of {source} in the region",
            relative=True,
            reliable=not findings,
            exact=False,
            findings=findings,
            shares={**after.shares, **{key: -each for key, each in before.shares.items()}},
        )

    def by_estimator(self) -> Weight | None:
        if self.restricted is None:
            return None
        try:
            return _of_restricted(self.restricted.evidence)
        except BayescheckError:
            return None

    @cached_property
    def restricted(self) -> Analysis | None:
        """The model with its prior restricted to the region, if a graph can say where that is."""
        family = self.family
        edited = edits.restricted(family.density.model, self.region)
        if edited is None:
            return None
        model, reads = edited
        if unbounded := reads & family.options.as_written:
            raise NoEvidence(
                f"The prior probability of {self.text!r} is undefined: it depends on "
                f"{sorted(unbounded)}, whose prior is improper. Give that a proper prior."
            )
        density = Density.of(model)
        values = values_at(density, density.starts(PROBES, family.rng("probes")))
        if not np.array_equal(values[edits.INSIDE], self.region(values)):
            return None
        roles = {**(family.options.potentials or {}), edits.REGION: "prior"}
        seed = child_seed(family.rng(self.role))
        options = replace(family.options, potentials=roles)
        return _Restricted(density.with_potentials(roles), options, seed)

    def _mass(self, marginal: Any) -> tuple[float, float]:
        """A marginal's probability of the region, from the nearer tail, and its error."""
        interval = self.region.intervals[0]
        low = np.nextafter(interval.low, -np.inf)
        below, above = marginal.cdf([low, interval.high]), marginal.sf([low, interval.high])
        if self.region.outside:
            mass = scale = below[0] + above[1]
        else:
            scale, smaller = (below[1], below[0]) if below[1] < above[0] else above
            mass = scale - smaller
        return float(mass), float(2 * marginal.cdf_error + 1000 * EPSILON * scale)

    def _prior_share(self) -> Weight:
        family = self.family
        if family.options.as_written and self.restricted is not None:
            (_, part, error), (_, whole, whole_error) = (
                normalise(each.density, each.options.improper, each.options.potentials)
                for each in (self.restricted, family)
            )
            return Weight(part - whole, math.hypot(error, whole_error), "")
        inside = family.inside(self.region, family.prior_points)
        share = _share("prior", inside, self.text)
        return share if inside.any() else replace(share, log_value=-np.inf)


def _of_restricted(found: Evidence) -> Weight:
    weight = Weight.of(found)
    # Its notes say that the prior was renormalised, which is what a region means.
    findings = tuple(each for each in found.findings if each.severity != "note")
    return replace(weight, route=f"the restricted model, {weight.route}", findings=findings)


def _share(which: str, inside: Array, text: str) -> Weight:
    """The log of the share of draws inside. With none inside, half a draw stands in for a bound."""
    count = int(inside.sum())
    share = max(count, 0.5) / inside.size
    weight = Weight(math.log(share), 0.0, "", shares={which: inside / share})
    if count and weight.total_error <= FEWEST_EFFECTIVE_DRAWS**-0.5:
        # With next to no draws outside, what lies there is unseen, and may be a few draws' worth.
        return replace(weight, error=1 / inside.size)
    finding = Finding(
        "problem",
        f"Only {count} of {inside.size:,} {which} draws satisfy {text!r}, too few to weigh it.",
        "State the hypothesis as intervals or with arithmetic and comparisons alone, so that it "
        "can be integrated; or give a fit with more draws.",
    )
    return replace(weight, error=0.0 if count else np.inf, findings=(finding,))
