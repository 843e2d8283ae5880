"""Any result as blocks: its outline and its plot, and more for the kinds that have more to show."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from bayescheck.checking.check import Check
from bayescheck.comparison.compare import Comparison
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.core.result import Result
from bayescheck.core.verdicts import Verdict
from bayescheck.reporting.answer import Answer, leading_labels, model_section
from bayescheck.reporting.blocks import Block, Headline, Points, outlined
from bayescheck.reporting.checks import MOST_PLOTTED, check_sections
from bayescheck.reporting.pictures import picture, studio
from bayescheck.solver.exact import ExactPosterior


def title_of(result: object) -> str:
    """ "Bayes factor" for a BayesFactor."""
    return " ".join(re.findall("[A-Z][a-z]*", type(result).__name__)).capitalize()


def verdict_of(result: Result) -> Verdict | None:
    """None for a result that answers a question and tests nothing, unless it is unreliable."""
    if not getattr(result, "reliable", True):
        return "inconclusive"
    return getattr(result, "verdict", None)


def gist_of(result: Result) -> list[Block]:
    """The answer in plain words, beyond the headline."""
    match result:
        case Check():
            return [Points(Answer.of_check(result).sentences())]
        case ExactPosterior():
            return [Points(Answer.of_exact(result).sentences())]
        case _:
            return []


def blocks_of(result: Result, *, alone: bool = False) -> list[Block]:
    """A result that is `alone` has had its headline and its gist at the top of the page."""
    outline = result.outline()
    blocks: list[Block] = [] if alone else [Headline(outline.headline, verdict_of(result))]
    blocks += [] if alone else gist_of(result)
    with studio():
        if isinstance(result, Check):
            return [*blocks, Answer.of_check(result).table(), *check_sections(result)]
        return [*blocks, *outlined(outline)[1:], *_illustrations(result)]


def _illustrations(result: Any) -> list[Block]:
    match result:
        case ExactPosterior():
            labels = leading_labels(result.density)[:MOST_PLOTTED]
            pictures = [_drawn(partial(result.plot, [each]), each) for each in labels]
            return [*pictures, model_section(result.density)]
        case Comparison():
            return [
                _drawn(result.plot, "The probability of each model"),
                _drawn(result.plot_posteriors, "The posteriors side by side"),
            ]
        case _:
            return [_drawn(result.plot, title_of(result))] if hasattr(result, "plot") else []


def _drawn(plot: Callable[[], Any], description: str) -> Block:
    try:
        return picture(plot(), description)
    except BayescheckError as refusal:
        return Finding("note", f"Not plotted: {description}.", str(refusal))
