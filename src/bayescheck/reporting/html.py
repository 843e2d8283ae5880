"""Blocks as HTML. The templates escape every string, so that users' names stay text."""

import base64
import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import jinja2

from bayescheck import __version__
from bayescheck.reporting.blocks import Block, Section

_NUMERIC = re.compile(r"$|[-+<>±]? ?\.?\d|-?inf$")


def page(title: str, summary: Sequence[Block], sections: Sequence[Section]) -> str:
    """One file that needs nothing else: `summary`, a list of contents, then `sections`."""
    template = _environment().get_template("page.html")
    return template.render(title=title, summary=summary, sections=sections, version=__version__)


def fragment(blocks: Sequence[Block]) -> str:
    """For a page that has a style of its own."""
    return _environment().get_template("fragment.html").render(blocks=blocks)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayescheck.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "by_kind": _by_kind,
        "base64": lambda content: base64.b64encode(content).decode(),
        "numeric_columns": _numeric_columns,
    }
    return environment


def _by_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Any]]]:
    """Neighbours of one kind share a list or a row of pictures."""
    return [(kind, list(run)) for kind, run in groupby(blocks, lambda each: type(each).__name__)]


def _numeric_columns(rows: Sequence[Sequence[str]]) -> list[bool]:
    return [
        all(_NUMERIC.match(cell) and len(cell) < 40 for cell in column)
        for column in zip(*rows, strict=True)
    ]
