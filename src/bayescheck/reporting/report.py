"""`report`: any results as one HTML file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress
from bayescheck.core.result import Result
from bayescheck.core.verdicts import worst
from bayescheck.reporting import files, html
from bayescheck.reporting.blocks import Block, Headline, Section, table
from bayescheck.reporting.provenance import provenance
from bayescheck.reporting.results import blocks_of, gist_of, title_of, verdict_of


def report(
    results: Result | Iterable[Result] | Mapping[str, Result],
    path: str | os.PathLike[str] = "report.html",
    *,
    title: str = "bayescheck report",
    progressbar: bool = True,
) -> Path:
    """Write one HTML file that opens offline, and return its path.

    `results` is one result of this library, a list of them, or a dict of them by heading. A file
    already at `path` is replaced only if bayescheck wrote it.
    """
    titled, path = _titled(results), Path(path)
    files.require_replaceable(path)
    sections = []
    with progress("Report", len(titled), progressbar) as advance:
        for heading, result in titled:
            blocks = blocks_of(result, alone=len(titled) == 1)
            sections.append(Section(heading, blocks, verdict_of(result)))
            advance()
    sections.append(provenance(_seeds(titled)))
    files.write({path: html.page(title, _summary(titled), sections).encode()})
    return path


def _titled(results: object) -> list[tuple[str, Result]]:
    if isinstance(results, Mapping) and type(results).__name__ != "DataTree":
        given = [(str(name), each) for name, each in results.items()]
    else:
        many = isinstance(results, Iterable) and not isinstance(results, str | Mapping | Result)
        given = [(title_of(each), each) for each in (results if many else [results])]  # type: ignore[attr-defined]
    strays = [f"a {type(each).__name__}" for _, each in given if not isinstance(each, Result)]
    if strays or not given:
        raise BayescheckError(
            f"`report` was given {strays[0] if strays else 'nothing'}. Pass results, such as "
            "`bc.check(model, idata)` or `bc.compare(models)`, alone or in a list or dict."
        )
    return given


def _summary(titled: list[tuple[str, Result]]) -> list[Block]:
    if len(titled) == 1:
        result = titled[0][1]
        return [Headline(result.outline().headline, verdict_of(result)), *gist_of(result)]
    rows = pd.DataFrame(
        [(verdict_of(each), each.outline().headline) for _, each in titled],
        [heading for heading, _ in titled],
        ["verdict", "result"],
    )
    verdict = worst(rows["verdict"])
    if verdict is None:
        return [table(rows[["result"]])]
    count = (rows["verdict"] == verdict).sum()
    sentence = {
        "pass": "PASS: every check below passed.",
        "fail": f"FAIL: {count} of the {len(rows)} results below failed.",
        "inconclusive": f"INCONCLUSIVE: {count} of the {len(rows)} results cannot be vouched for.",
    }
    return [Headline(sentence[verdict], verdict), table(rows)]


def _seeds(titled: list[tuple[str, Result]]) -> dict[str, object]:
    return {
        f"seed of {sampler} ({heading})": fit["posterior"].attrs.get("random_seed", "not recorded")
        for heading, result in titled
        for sampler, fit in getattr(result, "fits", {}).items()
    }
