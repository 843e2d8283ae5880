"""Do these draws agree with the exact answer?"""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayescheck.checking import arviz_view
from bayescheck.checking.assessment import assess
from bayescheck.checking.check_result import Check, Entry
from bayescheck.checking.fit import Draws
from bayescheck.checking.omissions import omissions
from bayescheck.checking.references import validation
from bayescheck.checking.references.estimated import from_estimate
from bayescheck.checking.references.handwritten import Reference
from bayescheck.checking.references.prepared import PreparedReference, from_exact, from_handwritten
from bayescheck.checking.scope import DEAREST_POINT, Scope
from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.progress import progress
from bayescheck.core.seeds import RandomSeed, child_seed, generator
from bayescheck.core.verdicts import Verdict
from bayescheck.inference.evidence import estimate
from bayescheck.model.density import Density
from bayescheck.samplers.draws import Fit, constrained_draws, open_fit
from bayescheck.samplers.sample import draw, require_options
from bayescheck.solver.exact import ExactPosterior, solve, unless_out_of_reach

__all__ = ["Check", "check", "check_fits", "evidence_of"]

ALPHA = 0.002
DEFAULT_SAMPLERS = ("nuts", "smc")
OWN_EVIDENCE = ("smc", "pymc-smc", "sir")
# Without a seed, the same draws still get the same verdict.
REFERENCE_SEED = 1763


def check(
    model: Any = None,
    idata: Fit | Mapping[str, Fit] | None = None,
    reference: Reference | ExactPosterior | Mapping[str, Any] | None = None,
    *,
    alpha: float = ALPHA,
    max_undetected: float | None = None,
    var_names: str | Sequence[str] | None = None,
    samplers: str | Sequence[str] | None = None,
    evidence: bool | Evidence | Mapping[str, Evidence] | None = None,
    improper: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Check:
    """Compares draws with the model's exact posterior, or with a `reference`.

    `idata` is a DataTree, the path of a netCDF file, or {sampler name: either}. With none, each
    of `samplers` is run and checked, its evidence too; by default NUTS and, if it applies, SMC.
    For fits of your own, `evidence=True` checks the evidence that they give, and {name: Evidence}
    checks estimates that you have. If what you ask for cannot be checked, it is inconclusive.

    Right draws fail with a chance of at most `alpha`. A check that could have missed a shift of
    `max_undetected` posterior sds, by default 1, is inconclusive. `var_names` narrows the check.
    """
    if idata is None and isinstance(model, xr.DataTree):
        model, idata = None, model
    density = Density.of(model)
    _require_limits(alpha, max_undetected)
    methods = _as_samplers(samplers)
    Scope.of(density, var_names)
    reference, estimates = _as_reference(reference), _as_estimates(evidence)
    if reference is not None:
        validation.matched(density, reference)
    fits = {} if idata is None else _named(idata)
    for fit in fits.values():
        constrained_draws(density, fit)

    rng = generator(random_seed)
    roles = {"improper": improper, "potentials": potentials}
    with progress("Finding the exact posterior", enabled=progressbar):
        exact, notes = _solved(density, roles)
    not_run: dict[str, Finding] = {}
    if idata is None:
        fits, not_run = _sampled(density, methods, rng, progressbar)
    if samplers is None:
        if not fits:
            raise BayescheckError(not_run[methods[0]].remedy)
        notes += not_run.values()
        not_run = {}
    asked = [*fits] if evidence is True else [*estimates]
    if evidence is True or (evidence is None and idata is None):
        estimates, refusals = evidence_of(density, fits, random_seed=rng, **roles)
        notes += refusals
    with progress("Checking the draws", enabled=progressbar):
        result = check_fits(
            *(density, fits, exact),
            reference=reference,
            evidence=estimates,
            alpha=alpha,
            max_undetected=max_undetected,
            var_names=var_names,
            notes=notes,
            random_seed=None if random_seed is None else rng,
        )
    unchecked = Finding("problem", "The evidence that you asked for could not be checked.")
    return _barred(result, not_run | {k: unchecked for k in asked if k not in result.evidence})


def _barred(result: Check, reasons: Mapping[str, Finding]) -> Check:
    """The result, with no pass for the samplers in `reasons`."""
    entries = dict(result.entries)
    for name, reason in reasons.items():
        entry = entries.get(name) or _entry(result.density, result.prepared, None, None, 1, None)
        found = entry.assessment
        findings = [
            replace(reason, severity="problem"),
            *(found.findings if name in entries else ()),
        ]
        verdict: Verdict = "fail" if found.verdict == "fail" else "inconclusive"
        entries[name] = replace(
            entry, assessment=replace(found, verdict=verdict, findings=findings)
        )
    return replace(result, entries=entries)


def check_fits(
    density: Density,
    fits: Mapping[str, xr.DataTree],
    exact: ExactPosterior | None,
    *,
    reference: Reference | None = None,
    evidence: Mapping[str, Evidence] | None = None,
    alpha: float = ALPHA,
    max_undetected: float | None = None,
    var_names: str | Sequence[str] | None = None,
    notes: Sequence[Finding] = (),
    random_seed: RandomSeed = None,
) -> Check:
    """`check`, for what is solved and sampled already. `exact` is None where there is none."""
    _require_limits(alpha, max_undetected)
    scope = Scope.of(density, var_names)
    rng = generator(REFERENCE_SEED if random_seed is None else random_seed)
    prepared = _prepared(density, exact, reference, scope, rng).saying(*notes)
    evidence = evidence or {}
    if evidence and prepared.log_z is None:
        message = "The reference has no evidence, so no estimate of it was checked."
        prepared, evidence = prepared.saying(Finding("note", message)), {}
    names = list(dict.fromkeys([*fits, *evidence]))
    entries = {
        name: _entry(
            density,
            prepared,
            fits.get(name),
            evidence.get(name),
            alpha / len(names),
            max_undetected,
        )
        for name in names
    }
    limits = {
        "by_hand": exact is None and reference is not None,
        "costly": density.cost >= DEAREST_POINT,
    }
    passed = (
        e.assessment
        for e in entries.values()
        if e.fit is not None and e.assessment.verdict == "pass"
    )
    left = dict.fromkeys(
        note for each in passed for note in omissions(each, prepared, scope, **limits)
    )
    return Check(density, exact, reference, alpha, prepared.saying(*left), entries)


def evidence_of(
    density: Density,
    fits: Mapping[str, xr.DataTree],
    *,
    random_seed: RandomSeed = None,
    **options: Any,
) -> tuple[dict[str, Evidence], list[Finding]]:
    """Each fit's own evidence, or else bridge sampling's; and a note for each that has none."""
    rng = generator(random_seed)
    found, refusals = {}, {}
    for name, fit in fits.items():
        sampler = fit["posterior"].attrs.get("sampler")
        method = sampler if sampler in OWN_EVIDENCE else "bridge"
        try:
            found[name] = estimate(
                density, fit, method=method, random_seed=child_seed(rng), **options
            )
        except BayescheckError as refusal:
            refusals[name] = Finding(
                "note", f"The evidence of {name} was not checked.", str(refusal)
            )
    return found, list(refusals.values())


def _entry(
    density: Density,
    prepared: PreparedReference,
    fit: xr.DataTree | None,
    evidence: Evidence | None,
    alpha: float,
    max_undetected: float | None,
) -> Entry:
    draws = None if fit is None else Draws.read(density, fit, list(prepared.reference_summaries))
    assessment = assess(draws, evidence, prepared, alpha, max_undetected)
    values = draws.values if draws else {}
    chosen = [
        label for label in prepared.reference_summaries or values if label not in prepared.derived
    ]
    table = arviz_view.diagnostics({label: values[label] for label in chosen if label in values})
    remarks = [] if fit is None else [*arviz_view.other_data(density, fit)]
    remarks += [] if fit is None else arviz_view.warnings_on(fit, table)
    if evidence is not None and not evidence.reliable:
        reasons = " ".join(str(each) for each in evidence.findings if each.severity == "problem")
        remarks.append(Finding("warning", "The evidence is marked unreliable.", reasons))
    findings = [*assessment.findings, *remarks]
    return Entry(fit, evidence, replace(assessment, findings=findings), table)


def _prepared(
    density: Density,
    exact: ExactPosterior | None,
    reference: Reference | None,
    scope: Scope,
    rng: np.random.Generator,
) -> PreparedReference:
    if reference is None:
        return from_exact(exact, scope, rng) if exact else from_estimate(density, scope, rng)
    marginals = validation.matched(density, reference)
    if exact is None:
        return from_handwritten(density, reference, marginals, scope, rng)
    return validation.validated(from_exact(exact, scope, rng), exact, reference, marginals)


def _solved(density: Density, roles: Any) -> tuple[ExactPosterior | None, list[Finding]]:
    found = unless_out_of_reach(lambda: solve(density, **roles))
    if isinstance(found, NoExactAnswer):
        return None, [Finding("note", "The model has no exact posterior.", str(found))]
    return found, []


def _sampled(
    density: Density, samplers: Sequence[str], rng: np.random.Generator, progressbar: bool
) -> tuple[dict[str, xr.DataTree], dict[str, Finding]]:
    """The fits of the samplers that take the model: SMC, for one, needs a proper prior."""
    fits, refusals = {}, {}
    for name in samplers:
        try:
            fits[name] = draw(density, name, random_seed=child_seed(rng), progressbar=progressbar)
        except BayescheckError as refusal:
            refusals[name] = Finding("warning", f"{name} could not be run.", str(refusal))
    return fits, refusals


def _as_samplers(given: Any) -> list[str]:
    given = DEFAULT_SAMPLERS if given is None else given
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not names:
        raise BayescheckError("`samplers` is empty. Name one.")
    for name in names:
        require_options(name, {})
    return names


def _named(idata: Fit | Mapping[str, Fit]) -> dict[str, xr.DataTree]:
    if isinstance(idata, Mapping) and not isinstance(idata, xr.DataTree | xr.Dataset):
        if not idata:
            raise BayescheckError("`idata` is an empty dict. Give a fit, or leave it out.")
        return {str(name): open_fit(fit) for name, fit in idata.items()}
    fit = open_fit(idata)
    return {str(fit["posterior"].attrs.get("sampler", "draws")): fit}


def _as_reference(given: Any) -> Reference | None:
    """An ExactPosterior may be of another model, so it is vetted like any reference."""
    if isinstance(given, ExactPosterior):
        return Reference({label: given[label] for label in given.free_labels})
    if given is None or isinstance(given, Reference):
        return given
    if isinstance(given, dict):
        return Reference(given)
    raise BayescheckError(
        f"`reference` is a {type(given).__name__}. Give a Reference, such as "
        'Reference({"theta": scipy.stats.beta(8, 4)}).'
    )


def _as_estimates(given: Any) -> dict[str, Evidence]:
    if given is None or isinstance(given, bool):
        return {}
    if isinstance(given, Evidence):
        return {given.method: given}
    if isinstance(given, Mapping) and all(isinstance(each, Evidence) for each in given.values()):
        return dict(given)
    raise BayescheckError(
        f"`evidence` is a {type(given).__name__}. Give True, an Evidence, or a dict of them."
    )


def _require_limits(alpha: Any, max_undetected: Any) -> None:
    if not (isinstance(alpha, numbers.Real) and 0 < float(alpha) < 1):
        raise BayescheckError(f"`alpha` is {alpha!r}. Give a false-alarm rate between 0 and 1.")
    if max_undetected is not None and not (
        isinstance(max_undetected, numbers.Real) and float(max_undetected) > 0
    ):
        raise BayescheckError(
            f"`max_undetected` is {max_undetected!r}. Give a positive number of posterior sds."
        )
