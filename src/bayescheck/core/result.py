"""What every result shares: one outline, shown in a terminal, a notebook or a report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.findings import Finding

TERMINAL_ROWS = 20


@dataclass(frozen=True)
class Outline:
    """A result in reading order. Cells of `tables` are text, and the worst rows come first."""

    headline: str
    lines: Sequence[str] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    findings: Sequence[Finding] = ()

    def __str__(self) -> str:
        parts = ["\n".join([self.headline, *self.lines])]
        for caption, table in self.tables.items():
            parts.append(f"{caption}\n{table.head(TERMINAL_ROWS).to_string()}")
            if len(table) > TERMINAL_ROWS:
                parts[-1] += f"\n... and {len(table) - TERMINAL_ROWS} more rows"
        if self.findings:
            parts.append("\n".join(f"[{each.severity}] {each}" for each in self.findings))
        return "\n\n".join(parts)


class Result(ABC):
    """Subclasses are frozen dataclasses, declared with `repr=False`."""

    @abstractmethod
    def outline(self) -> Outline:
        """The result as a reader should meet it."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result, unrounded, in a form that strict JSON can hold."""

    def __repr__(self) -> str:
        return str(self.outline())

    def _repr_html_(self) -> str:
        return str(import_module("bayescheck.reporting.notebook").to_html(self.outline()))


def plots(module: str) -> Any:
    """A module of `reporting.plots`, loaded late so that a result does not import Matplotlib."""
    return import_module(f"bayescheck.reporting.plots.{module}")


def jsonable(value: Any) -> Any:
    """`value` in plain Python types. NaN becomes None, and infinities "inf" and "-inf"."""
    match value:
        case Result() | Finding():
            return jsonable(value.to_dict())
        case pd.DataFrame():
            return jsonable(value.reset_index().to_dict("records"))
        case Mapping():
            return {str(key): jsonable(item) for key, item in value.items()}
        case np.ndarray() | np.generic():
            return jsonable(value.tolist())
        case list() | tuple():
            return [jsonable(item) for item in value]
        case float() if not np.isfinite(value):
            return None if np.isnan(value) else str(value)
        case None | bool() | int() | float() | str():
            return value
        case _:
            return None if value is pd.NA else str(value)
