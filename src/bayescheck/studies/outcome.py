"""A finished run, for the terminal, for JSON and as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayescheck.core.findings import Finding
from bayescheck.core.result import Outline, Result, jsonable
from bayescheck.core.verdicts import Verdict, worst
from bayescheck.inference.rows import brief
from bayescheck.reporting import files, html
from bayescheck.reporting.answer import SPOKEN_PRECISION
from bayescheck.reporting.blocks import Block, Headline, Points, Section, findings, table
from bayescheck.reporting.provenance import provenance, versions
from bayescheck.studies.plan import Study
from bayescheck.studies.variant import Analysed, Answers

MOST_PROBLEMS = 3


@dataclass(frozen=True)
class StudyOutcome:
    study: Study
    variants: Mapping[str, Analysed]
    comparisons: Answers
    exhibits: Answers
    draws: Mapping[str, Mapping[str, str]]

    @property
    def title(self) -> str:
        return self.study.file.summary.removesuffix(".") or self.study.name

    @property
    def answers(self) -> list[Answers]:
        return [*(e.questions for e in self.variants.values()), self.comparisons, self.exhibits]

    @property
    def verdict(self) -> Verdict | None:
        checks = [each.verdict for each in self.variants.values()]
        return worst([*checks, *(each.verdict for each in self.answers)])

    def overview(self) -> pd.DataFrame:
        """A row for each variant, with the first parameter that they all have."""
        figures = {k: v.answer.written(SPOKEN_PRECISION) for k, v in self.variants.items()}
        first, *others = (each.index for each in figures.values())
        shared = [label for label in first if all(label in index for index in others)]
        rows = {}
        for name, done in self.variants.items():
            found = done.evidence
            rows[name] = {
                "verdict": done.verdict,
                "log evidence": brief(found.log_z, found.error) if found else "none",
            }
            if found and not found.reliable:
                rows[name]["log evidence"] += " (unreliable)"
            for label in shared[:1]:
                row = figures[name].loc[label]
                rows[name] |= {
                    f"mean of {label}": row["mean"]
                    + " (unconfirmed)" * (not done.answer.confirmed),
                    "sd": row["sd"],
                    "95% interval": f"{row['low']} to {row['high']}",
                }
        return pd.DataFrame.from_dict(rows, orient="index")

    def gist(self) -> list[str]:
        """The answers in plain words."""
        sentences = list(self.comparisons.headlines)
        for name, done in self.variants.items():
            if len(self.variants) == 1:
                sentences += [*done.answer.sentences(), *done.questions.headlines]
            else:
                sentences += [f"{name}: {each}" for each in done.questions.headlines]
        return sentences

    def findings(self) -> list[Finding]:
        problems = [
            replace(each, message=f"{name}: {each.message}") if len(self.variants) > 1 else each
            for name, done in self.variants.items()
            for each in done.problems[:MOST_PROBLEMS]
        ]
        return [*problems, *(self.study.data.findings if self.study.data else ())]

    def summary(self, titled: bool) -> list[Block]:
        overview = table(self.overview(), self.title if titled else "")
        gist = self.gist()
        return [overview, *([Points(gist)] if gist else []), *findings(self.findings())]

    def section(self, alone: bool) -> Section:
        """A study that is `alone` has had its title at the top of the page."""
        several = len(self.variants) > 1
        details: list[Block] = []
        for name, done in self.variants.items():
            folded = done.verdict == "pass"
            variant = Section(f"{name}: checks in full", done.blocks, done.verdict, folded)
            details += [variant] if several else done.blocks
        own = [*self.comparisons.sections, *self.exhibits.sections]
        blocks = [
            *self.study.file.description,
            *([f"Data: {self.study.data}"] if self.study.data else []),
            *([*own, *details] if several else [*details, *own]),
        ]
        return Section("The study" if alone else self.title, blocks, self.verdict)

    def to_dict(self) -> dict[str, Any]:
        data = self.study.data
        return {
            "name": self.study.name,
            "title": self.title,
            "verdict": self.verdict,
            "data": data
            and {"file": data.path.name, "rows": len(data.table), "findings": data.findings},
            "variants": {k: v.record | {"draws": self.draws[k]} for k, v in self.variants.items()},
            **self.comparisons.records,
            **self.exhibits.records,
        }


@dataclass(frozen=True, repr=False)
class Outcome(Result):
    studies: Sequence[StudyOutcome]
    seed: int

    @property
    def verdict(self) -> Verdict:
        return worst(each.verdict for each in self.studies) or "inconclusive"

    @property
    def mistakes(self) -> list[str]:
        """The refusals of what model files asked for."""
        found = (m for study in self.studies for each in study.answers for m in each.mistakes)
        return list(dict.fromkeys(found))

    def outline(self) -> Outline:
        tables = {each.study.name: each.overview() for each in self.studies}
        found = [finding for each in self.studies for finding in each.findings()]
        lines = [sentence for each in self.studies for sentence in each.gist()]
        return Outline(self._headline(), lines, tables, found)

    def to_dict(self) -> dict[str, Any]:
        record = {
            "verdict": self.verdict,
            "summary": self._headline(),
            "seed": self.seed,
            "versions": versions(),
            "errors": self.mistakes,
            "studies": [each.to_dict() for each in self.studies],
        }
        return dict(jsonable(files.STAMP | record))

    def page(self) -> str:
        alone = len(self.studies) == 1
        summary: list[Block] = [Headline(self._headline(), self.verdict)]
        summary += [block for each in self.studies for block in each.summary(titled=not alone)]
        sections = [
            *(each.section(alone) for each in self.studies),
            provenance({"seed": self.seed}),
        ]
        return html.page(self.studies[0].title if alone else "bayescheck report", summary, sections)

    def _headline(self) -> str:
        variants = [pair for study in self.studies for pair in study.variants.items()]
        names = ", ".join(repr(name) for name, done in variants if done.verdict == self.verdict)
        exact = all(done.answer.source == "exact" for _, done in variants)
        truth = "the exact answer" if exact else "an independent reference"
        scope = f" in all {len(variants)} analyses" if len(variants) > 1 else ""
        return {
            "pass": f"PASS: the draws agree with {truth}{scope}.",
            "fail": f"FAIL: in {names or 'an exhibit'}, a sampler disagrees with {truth}."
            + " The figures here come from the exact answer, and still hold." * exact,
            "inconclusive": "INCONCLUSIVE: nothing was shown to be wrong, but "
            f"{names or 'a comparison or an exhibit'} could not be confirmed in full.",
        }[self.verdict]
