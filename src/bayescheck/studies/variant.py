"""One variant, from its model to its part of the report."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from bayescheck.checking.check import Check, check
from bayescheck.comparison.bayes_factor import bayes_factor
from bayescheck.comparison.sensitivity import sensitivity
from bayescheck.core.errors import BayescheckError, NoEvidence
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.result import Result
from bayescheck.core.verdicts import Verdict, worst
from bayescheck.inference.evidence import evidence
from bayescheck.reporting import files
from bayescheck.reporting.answer import Answer
from bayescheck.reporting.blocks import Block, Headline, Section, findings
from bayescheck.reporting.checks import check_sections
from bayescheck.reporting.pictures import studio
from bayescheck.reporting.results import blocks_of, verdict_of
from bayescheck.studies.model_file import WHERE_OPTIONS_GO, ModelFile
from bayescheck.studies.observations import naming_impossible_data
from bayescheck.studies.plan import Variant

LONGEST_SETTING = 12


@dataclass
class Answers:
    """The results of the calls that a model file asks for, in the forms that the output needs.

    A call that is refused leaves its message in `mistakes`, and the rest of the run goes on.
    """

    sections: list[Section] = field(default_factory=list)
    records: dict[str, list[Any]] = field(default_factory=dict)
    headlines: list[str] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict | None:
        return worst(each.verdict for each in self.sections)

    def add(self, key: str, title: str, result: Result) -> None:
        self.sections.append(Section(title, blocks_of(result), verdict_of(result)))
        self.records.setdefault(key, []).append(result.to_dict())
        self.headlines.append(result.outline().headline)

    @contextmanager
    def attempt(self, title: str, file: ModelFile) -> Iterator[None]:
        try:
            with file.blamed():
                yield
        except BayescheckError as refusal:
            self.mistakes.append(f"{title}: {refusal}")
            self.sections.append(Section(title, [Finding("problem", str(refusal))], "inconclusive"))


@dataclass(frozen=True)
class Analysed:
    """All that later steps need of a variant, as plain data that a worker can send back."""

    verdict: Verdict
    answer: Answer
    evidence: Evidence | None
    problems: list[Finding]
    questions: Answers
    blocks: list[Block]
    record: dict[str, Any]
    fits: dict[str, xr.DataTree]
    best_fit: str
    draws: dict[str, bytes]


def analyse(variant: Variant, seed: int, given: Any, progressbar: bool) -> Analysed:
    """`given` is the user's own fit, or None to run the samplers."""
    model = variant.model()
    roles = variant.file.roles
    run: dict[str, Any] = {"random_seed": seed, "progressbar": progressbar}
    options = roles | run | variant.file.options("CHECK")
    reference = variant.reference()
    with naming_impossible_data(model), variant.file.blamed():
        checked = check(model, given, reference, **options)
        if not checked.fits:
            raise BayescheckError(" ".join(map(str, checked.findings)))
    best = min(checked.fits, key=lambda name: checked.verdicts[name] != "pass")
    fit = checked.fits[best] if checked.verdicts[best] != "fail" else None
    found, notes = _evidence(variant, model, checked, fit, run)
    questions = _questions(variant, model, None if checked.exact else fit, roles | run)

    answer = Answer.of_check(checked)
    doubt = verdict_of(found) if found else None
    verdict = worst([checked.verdict, questions.verdict, doubt]) or checked.verdict
    with studio():
        sections = check_sections(checked)
    blocks = [
        Headline(checked.headline, checked.verdict),
        *_settings(variant.settings),
        answer.table(),
        *_evidence_blocks(found),
        *findings(notes),
        *sections[:2],
        *questions.sections,
        *sections[2:],
    ]
    record = {
        "verdict": verdict,
        "settings": dict(variant.settings),
        "evidence": found and found.to_dict(),
        "posterior": {"source": answer.source, "table": answer.figures},
        "check": checked.to_dict(),
        **questions.records,
        "findings": notes,
    }
    return Analysed(
        verdict,
        answer,
        found,
        _one_for_each_cause([*checked.findings, *(found.findings if found else ())]),
        questions,
        blocks,
        record,
        checked.fits,
        best,
        {} if given else {name: files.netcdf_bytes(each) for name, each in checked.fits.items()},
    )


def _one_for_each_cause(found: list[Finding]) -> list[Finding]:
    problems: dict[str, Finding] = {}
    for each in found:
        if each.severity == "problem":
            problems.setdefault(each.cause or each.message, each)
    return list(problems.values())


def _evidence(
    variant: Variant, model: Any, checked: Check, fit: Any, run: Mapping[str, Any]
) -> tuple[Evidence | None, list[Finding]]:
    options = variant.file.options("EVIDENCE")
    try:
        if checked.exact is not None and options == variant.file.roles:
            return checked.exact.evidence, []
        return evidence(model, fit, **{**run, **options}), []
    except BayescheckError as refusal:
        remedy = WHERE_OPTIONS_GO if isinstance(refusal, NoEvidence) else ""
        return None, [Finding("note", "There is no evidence.", remedy, str(refusal))]


def _evidence_blocks(found: Evidence | None) -> list[Block]:
    if found is None:
        return []
    outline = found.outline()
    text = " ".join([outline.headline, *outline.lines])
    return [f"{text[0].upper()}{text[1:]}.", *findings(outline.findings)]


def _questions(variant: Variant, model: Any, fit: Any, shared: Mapping[str, Any]) -> Answers:
    answers, file = Answers(), variant.file
    for options in file.requests("BAYES_FACTOR", variant.name):
        with answers.attempt("Bayes factor", file):
            found = bayes_factor(model, fit, **{**shared, **options})
            answers.add("bayes_factors", "Bayes factor", found)
    for options in file.requests("SENSITIVITY", variant.name):
        with answers.attempt("Sensitivity", file):
            varied = sensitivity(variant.model, **{**shared, **options})
            answers.add("sensitivities", f"Sensitivity to {' and '.join(varied.settings)}", varied)
    return answers


def _settings(settings: Mapping[str, Any]) -> list[str]:
    def short(value: Any) -> str:
        long = isinstance(value, list | tuple | np.ndarray) and len(value) > LONGEST_SETTING
        return f"({len(value):,} values)" if long else str(value)

    listed = ", ".join(f"{key} = {short(value)}" for key, value in settings.items())
    return [f"Settings: {listed}."] if settings else []
