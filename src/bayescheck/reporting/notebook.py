"""How a result shows itself in a notebook."""

from bayescheck.core.result import Outline
from bayescheck.reporting.blocks import outlined
from bayescheck.reporting.html import fragment


def to_html(outline: Outline) -> str:
    return fragment(outlined(outline))
