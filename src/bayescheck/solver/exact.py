"""`exact`: the posterior and evidence of a model, without sampling."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.digits import with_error
from bayescheck.core.errors import BayescheckError, DivergentIntegral, NoEvidence, NoExactAnswer
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.moment_flaws import Flaw, note, noted
from bayescheck.core.progress import progress
from bayescheck.core.result import TERMINAL_ROWS, Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed, generator
from bayescheck.model.datatree import to_datatree
from bayescheck.model.density import Density
from bayescheck.numerics.quadrature.integrand import Budget
from bayescheck.solver import prior as priors
from bayescheck.solver.marginals.expectation import expectation
from bayescheck.solver.posterior import Posterior
from bayescheck.solver.solve import INSTEAD, default_tolerance

SECONDS = 25.0
"""The default budget of estimated work."""


def _summaries() -> Any:
    """Loaded late, since it imports ArviZ, which takes longer than most integrals."""
    return import_module("bayescheck.solver.summary")


@dataclass(frozen=True, repr=False, eq=False)
class ExactPosterior(Result):
    """Index it with a label, as `["theta"]` or `["b[0]"]`, for a marginal.

    Everything beyond the integral itself is worked out when it is first asked for.
    """

    density: Density
    _posterior: Posterior
    _tolerance: float | None = None
    _improper: frozenset[str] = frozenset()
    _potentials: Mapping[str, str] = field(default_factory=dict)

    @property
    def method(self) -> str:
        """The route taken, in words."""
        return self._posterior.method

    @cached_property
    def evidence(self) -> Evidence:
        """Raises `NoEvidence` where the model does not define one."""
        _, log_mass, error = priors.normalise(
            self.density, self._improper, self._potentials, self._tolerance
        )
        if error > (self._tolerance or default_tolerance(self.density.size)):
            raise NoExactAnswer(f"The mass of the prior is known only to {error:.1g}. {INSTEAD}")
        findings = []
        if abs(log_mass) > 10 * error + 1e-12:
            text = f"The prior as written has log mass {log_mass:.6g}, which was divided out."
            findings.append(Finding("note", text))
        if self._improper:
            names = ", ".join(map(repr, sorted(self._improper)))
            text = f"The prior of {names} is taken as written, so this value has an arbitrary term."
            findings.append(Finding("note", text))
        log_z, error = self._posterior.log_integral - log_mass, self._posterior.error + error
        return Evidence(float(log_z), float(error), "exact", True, tuple(findings), self.method)

    @property
    def labels(self) -> list[str]:
        """The label of every scalar: free variables first, then Deterministics."""
        return self.density.labels.all

    @property
    def free_labels(self) -> list[str]:
        return self.density.labels.free

    def __contains__(self, label: str) -> bool:
        return label in self.density.labels

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __getitem__(self, label: str) -> Any:
        return self._posterior.marginal(*self.density.labels.place(label))

    @cached_property
    def prior(self) -> Prior:
        """Index it as the posterior, for marginals of the normalised prior."""
        return Prior(self)

    def moments(self, labels: Iterable[str] | None = None) -> pd.DataFrame:
        """Means and sds, which cost less than marginals. Cells in doubt warn, as in `summary`."""
        labels = self.labels if labels is None else self.density.labels.select(labels)
        numbers = self.moment_array(labels, estimates=True)[:, :2]
        table = pd.DataFrame(numbers, labels, ["mean", "sd"])
        return noted(table, self.moment_notes(labels))

    def moment_array(self, labels: Iterable[str], estimates: bool = False) -> Array:
        """A row for each label: the mean, the sd, and the mean's Monte Carlo error, mostly 0.

        What is not confirmed is NaN, unless there is an estimate and `estimates` accepts that.
        `moment_notes` says why.
        """
        found = self._posterior.moments(list(map(self.density.labels.place, labels)))
        found[:, :2][found[:, 3:] > (Flaw.IMPRECISE if estimates else Flaw.NONE)] = np.nan
        return found[:, :3]

    def moment_notes(self, labels: Iterable[str]) -> dict[str, str]:
        """A sentence for each label whose mean or sd is missing or short of its accuracy."""
        labels = list(labels)
        flaws = self._posterior.moments(list(map(self.density.labels.place, labels)))[:, 3:]
        return {labels[row]: note(flaws[row], labels[row]) for row in np.flatnonzero(flaws.any(1))}

    def quantiles(self, labels: Iterable[str], levels: Any) -> Array:
        """A row for each label, and a column for each level. NaN for a label that is refused."""
        rows, families = [], self._posterior.families
        known: dict[str, Array] = {}
        for label in labels:
            name, element = self.density.labels.place(label)
            if name in families and name not in known:
                known[name] = families[name].quantiles(np.asarray(levels))
            try:
                rows.append(known[name][element] if name in known else self[label].ppf(levels))
            except NoExactAnswer:
                rows.append(np.full(len(levels), np.nan))
        return np.array(rows).reshape(-1, len(levels))

    def summary(
        self,
        var_names: str | list[str] | None = None,
        filter_vars: str | None = None,
        *,
        coords: Mapping[str, Any] | None = None,
        kind: str = "all",
        fmt: str = "wide",
        ci_prob: float | None = None,
        ci_kind: str | None = None,
        round_to: int | str | None = "auto",
    ) -> Any:
        """As `az.summary`, without the columns that diagnose a sampler.

        A cell that cannot be confirmed is empty. It warns then, and `.attrs["notes"]` says why.
        """
        return _summaries().summary(
            self, var_names, filter_vars, coords, kind, fmt, ci_prob, ci_kind, round_to
        )

    @property
    def cost(self) -> float:
        """Rough seconds for one draw."""
        return sum(each.outer.plan.rest.cost for each in self._posterior.solutions)

    def points(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws on the unconstrained scale."""
        return self._posterior.points(count, rng)

    def sample(
        self, draws: int = 1000, *, chains: int = 1, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        """Independent draws from the joint posterior, `draws` for each of `chains`."""
        if draws < 1 or chains < 1:
            raise BayescheckError(
                f"`draws` and `chains` must be positive, not {draws} and {chains}."
            )
        points = self.points(chains * draws, generator(random_seed))
        shaped = points.reshape(chains, draws, self.density.size)
        return to_datatree(self.density, shaped, attrs={"sampler": "exact"})

    def expect(self, f: Callable[[Mapping[str, Array]], Any]) -> Any:
        """The posterior mean of `f`, which takes a dict of batched, constrained arrays.

        Raises `NoExactAnswer` if it does not exist or cannot be had to the stated accuracy.
        """
        return expectation(self._posterior, f)

    def plot(self, var_names: str | list[str] | None = None, ax: Any = None) -> Any:
        """Each marginal with its prior; with exactly two continuous ones, their contours too."""
        return plots("marginals").plot(self, var_names, ax)

    def plot_pair(self, x: str, y: str, ax: Any = None) -> Any:
        """Contours of the joint posterior of two scalars."""
        return plots("marginals").plot_pair(self, x, y, ax)

    def _evidence_or_reason(self) -> Evidence | str:
        try:
            return self.evidence
        except (NoEvidence, NoExactAnswer) as refusal:
            return str(refusal)

    def outline(self) -> Outline:
        evidence, labels = self._evidence_or_reason(), self.free_labels
        findings: tuple[Finding, ...]
        if isinstance(evidence, str):
            lines, findings = [f"No evidence: {evidence}"], ()
        else:
            lines, findings = (
                [f"log evidence {with_error(evidence.log_z, evidence.error)}"],
                evidence.findings,
            )
        shown = labels[:TERMINAL_ROWS]
        caption = "Posterior" + f" (the first {len(shown)} of {len(labels):,})" * (shown != labels)
        numbers, notes = _summaries().table(self, shown)
        tables = {caption: _summaries().as_text(numbers)} if shown else {}
        findings += tuple(Finding("note", each) for each in notes.values())
        return Outline(f"Exact posterior ({self.method})", lines, tables, findings)

    def to_dict(self) -> dict[str, Any]:
        evidence = self._evidence_or_reason()
        numbers, notes = _summaries().table(self, self.free_labels)
        return jsonable(
            {
                "method": self.method,
                "evidence": None if isinstance(evidence, str) else evidence,
                "no_evidence": evidence if isinstance(evidence, str) else None,
                "summary": numbers.rename_axis("label"),
                "notes": notes,
            }
        )


class Prior:
    """Marginals of the prior. Each needs only its variable's ancestors to be within reach."""

    def __init__(self, posterior: ExactPosterior) -> None:
        self._posterior = posterior
        self._parts: dict[frozenset[str], Posterior] = {}

    def __getitem__(self, label: str) -> Any:
        owner = self._posterior
        name, element = owner.density.labels.place(label)
        density = priors.assigned(owner.density, owner._potentials)
        graphs = density.graphs
        needed = {name} if name in graphs.free else set(graphs.reads(graphs.deterministics[name]))
        factors = frozenset(priors.bearing_on(density, needed))
        if factors not in self._parts:
            part = density.part(factors)
            if part.improper and not part.potentials:
                raise NoEvidence(
                    f"{part.improper[0]!r} has an improper prior, so {label!r} has no marginal."
                )
            self._parts[factors] = Posterior(part, None, Budget(priors.SECONDS))
        return self._parts[factors].marginal(name, element)


def solve(
    density: Density,
    *,
    tol: float | None = None,
    improper: Iterable[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    seconds: float | None = None,
    advance: Callable[[], None] = lambda: None,
) -> ExactPosterior:
    """`exact` for a density, refused past `seconds` of estimated work."""
    if tol is not None and not 0 < tol < 1:
        raise BayescheckError(f"`tol` is an error in log Z, between 0 and 1; it cannot be {tol}.")
    accepted = frozenset(priors.accepted(density, improper))
    priors.require_roles(density, potentials)
    budget = Budget(seconds or SECONDS, advance)
    posterior = Posterior(density, tol and min(tol, 1e-4), budget, 1 - priors.MASS_SHARE)
    return ExactPosterior(density, posterior, tol, accepted, dict(potentials or {}))


def unless_out_of_reach[Answer](
    exactly: Callable[[], Answer], required: bool = False
) -> Answer | NoExactAnswer:
    """An exact answer, or else the refusal that calls for an estimate.

    It is raised if the answer is `required`, or if the integral diverges, which no estimate mends.
    """
    try:
        return exactly()
    except NoExactAnswer as refusal:
        if required or isinstance(refusal, DivergentIntegral):
            raise
        return refusal


def exact(
    model: Any = None,
    *,
    tol: float | None = None,
    improper: Iterable[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> ExactPosterior:
    """The posterior and evidence by closed forms, enumeration and quadrature, or `NoExactAnswer`.

    `tol` is the error allowed in log Z: by default 1e-9 for one parameter, 1e-6 for up to three and
    1e-4 above. `improper` and `potentials` concern the evidence alone. Nothing here is random, so
    `random_seed` changes nothing.
    """
    density = Density.of(model)
    with progress("Integrating", enabled=progressbar) as advance:
        return solve(density, tol=tol, improper=improper, potentials=potentials, advance=advance)
