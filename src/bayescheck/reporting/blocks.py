"""What a report is made of. Blocks are plain data, so that other processes can make them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayescheck.core.digits import with_error
from bayescheck.core.findings import Finding
from bayescheck.core.result import Outline
from bayescheck.core.verdicts import Verdict

MOST_ROWS = 30
MOST_COLUMNS = 12
MOST_FINDINGS = 12
LONGEST_CELL = 300

type Block = str | Headline | Points | Table | Picture | Finding | Section


@dataclass(frozen=True)
class Headline:
    text: str
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Points:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Text throughout. The first `labels` cells of each row name it."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    footnote: str


@dataclass(frozen=True)
class Picture:
    png: bytes
    width: int
    height: int
    description: str
    wide: bool


@dataclass(frozen=True)
class Section:
    """A `folded` section shows its title alone until it is clicked or printed."""

    title: str
    blocks: Sequence[Block]
    verdict: Verdict | None = None
    folded: bool = False


def table(frame: pd.DataFrame, caption: str = "") -> Table:
    """The leading rows of `frame`. A column "x error" sets the digits of "x", and joins it."""
    shown = frame.head(MOST_ROWS)
    cells: dict[str, list[str]] = {}
    for name, values in shown.items():
        if f"{name} error" in shown:
            cells[str(name)] = list(map(with_error, values, shown[f"{name} error"], strict=True))
        elif not (str(name).endswith(" error") and name.removesuffix(" error") in shown):
            cells[str(name)] = list(map(_text, values))
    columns = list(cells)[:MOST_COLUMNS]
    unlabelled = isinstance(shown.index, pd.RangeIndex) and shown.index.name is None
    levels = [] if unlabelled else range(shown.index.nlevels)
    labels = [list(map(_text, shown.index.get_level_values(level))) for level in levels]
    left_out = {"rows": len(frame) - len(shown), "columns": len(cells) - len(columns)}
    footnote = " and ".join(f"{count:,} more {noun}" for noun, count in left_out.items() if count)
    return Table(
        caption,
        [*(_text(shown.index.names[level]) for level in levels), *columns],
        list(zip(*labels, *(cells[name] for name in columns), strict=True)),
        len(labels),
        f"Not shown: {footnote}." if footnote else "",
    )


def findings(found: Sequence[Finding]) -> list[Block]:
    """The gravest first. A cause and its remedy are given once."""
    ranked = sorted(found, key=lambda each: ("problem", "warning", "note").index(each.severity))
    advised = set()
    for place, each in enumerate(ranked):
        if (each.cause, each.remedy) in advised:
            ranked[place] = replace(each, cause="", remedy="")
        advised.add((each.cause, each.remedy))
    rest = len(ranked) - MOST_FINDINGS
    return [*ranked[:MOST_FINDINGS], *([f"Not shown: {rest:,} more findings."] if rest > 0 else [])]


def outlined(outline: Outline, verdict: Verdict | None = None) -> list[Block]:
    return [
        Headline(outline.headline, verdict),
        *outline.lines,
        *(table(frame, caption) for caption, frame in outline.tables.items()),
        *findings(outline.findings),
    ]


def _text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    text = f"{value:z.7g}" if pd.api.types.is_float(value) else str(value)
    return text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…"
