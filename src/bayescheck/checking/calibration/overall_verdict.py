"""From the table of repeats to one verdict."""

import numpy as np
import pandas as pd
from scipy import stats

from bayescheck.core.findings import Finding
from bayescheck.core.verdicts import Verdict
from bayescheck.inference.rows import problem_findings

LEVEL = 0.002
"""How rarely each test below condemns a sampler that is right."""
SUSPICION = 0.02
# `check` is asked for a false-alarm rate of alpha, and promises no more than this many times it.
SLACK = 5
FEWEST_PASSES = 10
LEAST_PASSING_SHARE = 0.8
LEAST_COVERAGE = 0.9
QUARTERS = 4


def columns_ending(table: pd.DataFrame, suffix: str) -> pd.DataFrame:
    """The columns "<label><suffix>", under their labels."""
    chosen = [each for each in table.columns if each.endswith(suffix)]
    return table[chosen].rename(columns=lambda each: each.removesuffix(suffix))


def judge(table: pd.DataFrame, alpha: float) -> tuple[Verdict, tuple[Finding, ...]]:
    faults = [*_too_many_failures(table, alpha), *_uneven_ranks(table), *_poor_coverage(table)]
    doubts = [*problem_findings(table["problem"], "Repeat"), *_doubts(table, alpha, bool(faults))]
    verdict: Verdict = "fail" if faults else "inconclusive" if doubts else "pass"
    return verdict, (*faults, *doubts, *_whereabouts(table))


def regions(table: pd.DataFrame) -> pd.DataFrame:
    """The failure rate in each quarter of each parameter's true values."""
    checked = table[table["exact"]]
    failed = checked["verdict"] == "fail"
    rows = [
        (label, part.min(), part.max(), len(part), failed[part.index].sum())
        for label, values in columns_ending(checked, "_true").items()
        for _, part in values.groupby(np.ceil(values.rank(pct=True) * QUARTERS))
    ]
    found = pd.DataFrame(rows, columns=["parameter", "low", "high", "repeats", "failures"])
    return found.assign(failure_rate=found["failures"] / found["repeats"]).set_index("parameter")


def evidence_scores(table: pd.DataFrame) -> pd.Series:
    """Each reliable evidence's distance from the exact one, in its own errors."""
    return table.loc[table["reliable"], "evidence_z"]


def _chance_of_failures(table: pd.DataFrame, rate: float) -> float:
    failures = (table["verdict"] == "fail").sum()
    return float(stats.binom.sf(failures - 1, table["exact"].sum(), min(rate, 1)))


def _too_many_failures(table: pd.DataFrame, alpha: float) -> list[Finding]:
    if _chance_of_failures(table, SLACK * alpha) >= LEVEL:
        return []
    failed = table[table["verdict"] == "fail"]
    worst = failed["error_in_sds"].fillna(np.inf).idxmax()
    message = (
        f"{len(failed)} of {table['exact'].sum()} checks failed, where a right sampler fails at "
        f"most {SLACK * alpha:.0%}. The worst is repeat {worst}: {failed.at[worst, 'finding']}"
    )
    return [Finding("problem", message, f"`.model({worst})` gives the model with that data set.")]


def _uneven_ranks(table: pd.DataFrame) -> list[Finding]:
    ranks = columns_ending(table, "_rank").dropna()
    # Repeats that raised are not a random few, so without them the ranks need not be uniform.
    if table["exact"].all() or len(ranks) < max(FEWEST_PASSES, 0.98 * len(table)):
        return []
    p_values = ranks.apply(lambda each: stats.cramervonmises(each, "uniform").pvalue)
    if p_values.min() * len(p_values) >= LEVEL:
        return []
    label = p_values.idxmin()
    return [
        Finding(
            "problem",
            f"The ranks of the true {label} among the draws are not uniform "
            f"(p = {p_values.min():.1g}).",
            'See `.plot(kind="ranks")`.',
            "The sampler is biased, or the model simulates data that its likelihood does not fit.",
            label,
        )
    ]


def _poor_coverage(table: pd.DataFrame) -> list[Finding]:
    scores = evidence_scores(table)
    within = int((scores.abs() <= 2).sum())
    if stats.binom.cdf(within, len(scores), LEAST_COVERAGE) >= LEVEL:
        return []
    message = (
        f"Only {within} of {len(scores)} evidences marked reliable lie within two errors of the "
        "exact value, where about 95% should."
    )
    return [Finding("problem", message, "Do not trust the evidence from these draws.")]


def _doubts(table: pd.DataFrame, alpha: float, failed: bool) -> list[Finding]:
    if failed or table["problem"].notna().all():
        return []
    counts = table["verdict"].value_counts()
    passes, checked = counts.get("pass", 0), table["exact"].sum()
    if not checked:
        message = "The model has no exact answer, so only the ranks of the true values were tested."
        remedy = (
            'They show no fault, but are too weak a test for a pass. See `.plot(kind="ranks")`.'
        )
    elif _chance_of_failures(table, alpha) < SUSPICION:
        message = f"{counts['fail']} of {checked} checks failed: unlikely, but possible by chance."
        remedy = "Run more repeats."
    elif passes < LEAST_PASSING_SHARE * len(table):
        message = f"Only {passes} of {len(table)} repeats passed; {checked} had an exact answer."
        remedy = next(iter(table["finding"].dropna()), "")
    elif passes < FEWEST_PASSES:
        message, remedy = f"A pass needs {FEWEST_PASSES} passing repeats.", "Run more."
    else:
        return []
    return [Finding("warning", message, remedy)]


def _whereabouts(table: pd.DataFrame) -> list[Finding]:
    """Names the quarter of a parameter's range that holds more than its share of the failures."""
    found = regions(table).reset_index()
    checked, failures = table["exact"].sum(), (table["verdict"] == "fail").sum()
    if not failures or found.empty:
        return []
    chances = stats.hypergeom.sf(found["failures"] - 1, checked, failures, found["repeats"])
    if chances.min() * len(found) > SUSPICION:
        return []
    worst = found.iloc[chances.argmin()]
    message = (
        f"The failures gather where the true {worst['parameter']} is between {worst['low']:.3g} "
        f"and {worst['high']:.3g}: {worst['failures']} of {worst['repeats']} repeats there, "
        f"against {failures - worst['failures']} of {checked - worst['repeats']} elsewhere."
    )
    return [Finding("warning", message, quantity=worst["parameter"])]
