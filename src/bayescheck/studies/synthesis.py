"""What concerns a study's variants together: their comparison, and the file's own exhibits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from bayescheck.comparison.compare import compare
from bayescheck.comparison.same_data import difference
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.result import Result, jsonable
from bayescheck.core.verdicts import worst
from bayescheck.model.density import Density
from bayescheck.reporting.blocks import Block, Section, table
from bayescheck.reporting.pictures import figure_of, picture, studio
from bayescheck.reporting.results import blocks_of, verdict_of
from bayescheck.solver.exact import ExactPosterior, exact
from bayescheck.studies.model_file import ModelFile
from bayescheck.studies.plan import Variant
from bayescheck.studies.variant import Answers


@dataclass(frozen=True)
class Run:
    """What a model file's `exhibits(runs)` is told of one variant."""

    variant: Variant
    seed: int
    fits: Mapping[str, xr.DataTree]
    fit: xr.DataTree
    evidence: Evidence | None

    @property
    def data(self) -> Any:
        return self.variant.table

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.variant.settings)

    @cached_property
    def model(self) -> Any:
        return self.variant.model()

    @cached_property
    def exact(self) -> ExactPosterior:
        return exact(self.model, **self.variant.file.roles, progressbar=False)


def comparisons(file: ModelFile, runs: Mapping[str, Run]) -> Answers:
    """One comparison for each group of variants that observe the same data."""
    answers = Answers()
    if len(runs) < 2 or file.get("COMPARE") is False:
        return answers
    asked, groups = file.options("COMPARE"), _by_data(runs)
    for names in groups:
        title = "Comparison" if len(groups) == 1 else f"Comparison of {', '.join(names)}"
        entries = {name: (runs[name].model, runs[name].fit, runs[name].evidence) for name in names}
        options = {"random_seed": runs[names[0]].seed, "progressbar": False, **file.roles}
        with answers.attempt(title, file):
            try:
                answers.add("comparisons", title, compare(entries, **options | _for(names, asked)))
            except BayescheckError as refusal:
                if asked:
                    raise
                note = Finding("note", "These variants cannot be compared.", str(refusal))
                answers.sections.append(Section(title, [note]))
    return answers


def _by_data(runs: Mapping[str, Run]) -> list[list[str]]:
    densities = {name: Density.of(run.model) for name, run in runs.items() if run.evidence}
    groups: list[list[str]] = []
    for name, density in densities.items():
        home = next((each for each in groups if not difference(densities[each[0]], density)), None)
        if home is None:
            groups.append(home := [])
        home.append(name)
    return [names for names in groups if len(names) > 1]


def _for(names: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """`COMPARE` may name variants that are not in this group, or were not run."""
    kept = dict(options)
    if isinstance(odds := kept.get("prior"), Mapping):
        kept["prior"] = {name: value for name, value in odds.items() if name in names}
    if kept.get("reference") not in names:
        kept["reference"] = None
    return kept


def exhibits(file: ModelFile, runs: Mapping[str, Run]) -> Answers:
    """A section for each tuple that the file's `exhibits` yields."""
    answers = Answers()
    with answers.attempt("Exhibits", file), studio():
        for exhibit in file.get("exhibits", lambda runs: ())(dict(runs)):
            if not (isinstance(exhibit, tuple) and exhibit and isinstance(exhibit[0], str)):
                raise BayescheckError(
                    f"exhibits() yielded a {type(exhibit).__name__}. Start each with a title, "
                    'as in `yield "Means", table`.'
                )
            title, *items = exhibit
            blocks = [block for item in items for block in _blocks(item, title)]
            verdict = worst(verdict_of(item) for item in items if isinstance(item, Result))
            answers.sections.append(Section(title, blocks, verdict))
            recorded = [jsonable(item) for item in items if figure_of(item) is None]
            answers.records.setdefault("exhibits", []).append({"title": title, "items": recorded})
    return answers


def _blocks(item: Any, title: str) -> list[Block]:
    match item:
        case str():
            return [item]
        case pd.DataFrame():
            return [table(item)]
        case Result():
            return blocks_of(item)
        case _ if figure_of(item) is not None:
            return [picture(item, title)]
    raise BayescheckError(
        f"The exhibit {title!r} holds a {type(item).__name__}. "
        "Yield text, DataFrames, Matplotlib axes or figures, or results of bayescheck."
    )
