"""The table that `each` and `sensitivity` make of their rows, and how it reads."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.digits import to_error, with_error
from bayescheck.core.findings import Finding
from bayescheck.core.journal import Row

STATISTICS = ("mean", "sd", "low", "high")
MOST_SHOWN_LABELS = 3
MOST_PROBLEMS = 5
MOST_SHOWN_ROWS = 200


def tabulate(rows: Sequence[Row], index: Any = None) -> pd.DataFrame:
    """Evidence first and `problem` last, whichever rows failed."""
    blank = {"log_z": np.nan, "error": np.nan, "method": None, "reliable": False}
    table = pd.DataFrame([blank | row for row in rows], index=index)
    # Beside sampled rows, the exact ones have no Monte Carlo error.
    exact = table["method"] == "exact"
    for error in table.columns:
        if (column := error.removesuffix("_error")) != error and column.endswith(STATISTICS):
            table.loc[exact & table[error].isna() & table[column].notna(), error] = 0.0
    table["problem"] = table.pop("problem")
    return table


def summarised(table: pd.DataFrame) -> list[str]:
    """The labels that have posterior summaries in the table."""
    stems = [each.removesuffix("_mean") for each in table.columns if each.endswith("_mean")]
    return [stem for stem in stems if f"{stem}_sd" in table.columns]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The leading rows as text, with the digits that their errors support."""
    table = table.head(MOST_SHOWN_ROWS)

    def cells(write: Any, value: str, error: str) -> list[str]:
        pairs = zip(table[value], table[error], strict=True)
        return ["" if np.isnan(one) else write(one, other) for one, other in pairs]

    text = {"log evidence": cells(brief, "log_z", "error")}
    if "log_bf" in table:
        text["log Bayes factor"] = cells(brief, "log_bf", "log_bf_error")
    for label in summarised(table)[:MOST_SHOWN_LABELS]:
        text[f"{label}, mean (sd)"] = cells(_mean_and_sd, f"{label}_mean", f"{label}_sd")
    if not table["reliable"].all():
        text["reliable"] = ["yes" if each else "NO" for each in table["reliable"]]
    return pd.DataFrame(text, index=table.index)


def brief(value: float, error: float) -> str:
    """A log evidence or log Bayes factor; four decimals are enough to read an exact one."""
    return f"{value:z.4f}" if error < 5e-5 else with_error(value, error)


def _mean_and_sd(mean: float, sd: float) -> str:
    return f"{to_error(mean, sd / 10)} ({sd:.3g})"


def problem_findings(problems: pd.Series, noun: str) -> tuple[Finding, ...]:
    """The commonest problems, each with a count and one row that has it."""
    problems = problems.dropna()
    findings = []
    for message, count in Counter(problems).most_common(MOST_PROBLEMS):
        first = problems.index[problems == message][0]
        others = f" and {count - 1} more" if count > 1 else ""
        findings.append(Finding("problem", f"{noun} {first}{others}: {message}"))
    return tuple(findings)
