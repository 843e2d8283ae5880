"""A sampler's record over many data sets simulated from the prior."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from bayescheck.checking.calibration import overall_verdict
from bayescheck.checking.calibration.repeat import Repeat, Sampler
from bayescheck.checking.calibration.sampler_signature import reachable_code, signature
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.core.journal import Journal, Row, digest
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed
from bayescheck.core.verdicts import Verdict
from bayescheck.inference.analysis import Options
from bayescheck.model.density import Density
from bayescheck.model.edits import with_observed_data
from bayescheck.model.facts import fingerprint
from bayescheck.samplers.sample import require_options
from bayescheck.solver.prior import normalise

MOST_REPEATS = 1_000_000
BLANK_ROW = {
    "verdict": "inconclusive",
    "exact": False,
    "error_in_sds": np.nan,
    "quantity": None,
    "finding": None,
    "log_z_exact": np.nan,
    "log_z": np.nan,
    "error": np.nan,
    "reliable": False,
    "problem": None,
}


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """True only on a pass."""

    verdict: Verdict
    sampler: str
    findings: tuple[Finding, ...]
    _table: pd.DataFrame
    _repeat: Repeat
    _seeds: tuple[int, ...]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each simulated data set: its verdict and evidence, and for each parameter its
        true value (`theta_true`) and the share of draws below that (`theta_rank`)."""
        return self._table.copy()

    @property
    def failure_rate(self) -> float:
        """The share of failures among the repeats that were checked against an exact answer."""
        return float((self._table.loc[self._table["exact"], "verdict"] == "fail").mean())

    @property
    def coverage(self) -> float:
        """The share of the reliable evidences that lie within two errors of the exact one."""
        return float((overall_verdict.evidence_scores(self._table).abs() <= 2).mean())

    @property
    def regions(self) -> pd.DataFrame:
        """The failure rate in each quarter of each parameter's true values."""
        return overall_verdict.regions(self._table)

    def model(self, repeat: int) -> pm.Model:
        """The model with one repeat's data. Its sampler's seed is in the table's `seed`."""
        if repeat not in self._table.index:
            raise BayescheckError(f"Repeats run from 0 to {len(self._table) - 1}, not {repeat}.")
        _, data = self._repeat.simulate(np.random.default_rng(self._seeds[repeat]))
        model = with_observed_data(self._repeat.density.model)[0]
        pm.set_data(data, model=model)
        return model

    def plot(
        self,
        var_names: str | Sequence[str] | None = None,
        ax: Any = None,
        *,
        kind: Literal["failures", "ranks", "evidence"] | None = None,
    ) -> Any:
        """Errors against the true values; by default ArviZ's rank plot if nothing was exact."""
        kind = kind or ("failures" if self._table["exact"].any() else "ranks")
        return plots("batch").calibration(self._table, kind, var_names, ax)

    def outline(self) -> Outline:
        table = self._table
        counts = table.loc[table["problem"].isna(), "verdict"].value_counts()
        words = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive"}
        tally = [f"{counts[each]:,} {word}" for each, word in words.items() if each in counts]
        if raised := table["problem"].notna().sum():
            tally.append(f"{raised:,} raised an error")
        headline = (
            f"{self.verdict.upper()}: {self.sampler} on {len(table):,} simulated data sets: "
            f"{', '.join(tally)}."
        )
        lines, tables = [], {}
        if checked := int(table["exact"].sum()):
            span = stats.binomtest(int(counts.get("fail", 0)), checked).proportion_ci()
            lines.append(
                f"Failure rate {self.failure_rate:.1%} "
                f"(95% interval {span.low:.1%} to {span.high:.1%})."
            )
        if reliable := table["reliable"].sum():
            lines.append(
                f"Of {reliable:,} reliable evidences, {self.coverage:.0%} lie within two errors of "
                "the exact value; about 95% should."
            )
        if "fail" in counts:
            worst = self.regions.sort_values("failure_rate", ascending=False, kind="stable")
            tables["Failures by true value"] = worst.map("{:.4g}".format)
        return Outline(headline, lines, tables, self.findings)

    def to_dict(self) -> dict[str, Any]:
        members = ("verdict", "sampler", "failure_rate", "coverage", "regions", "table", "findings")
        return jsonable({name: getattr(self, name) for name in members})


def calibrate(
    model: Any = None,
    sampler: Sampler = "nuts",
    *,
    repeats: int = 200,
    alpha: float = 0.002,
    evidence: bool = True,
    potentials: Mapping[str, str] | None = None,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **sampler_options: Any,
) -> Calibration:
    """Simulate data sets from the prior, run `sampler` on each, and check each result.

    `sampler` is a method of `sample` or a function `f(model, random_seed)` that returns a fit;
    further options, such as `draws`, go to it. `alpha` is that of each check. `evidence=False`
    leaves out the test of the evidence's error bars. With `out`, finished repeats are saved as they
    come, and a second call computes only the rest.
    """
    if isinstance(model, str) or (callable(model) and not hasattr(model, "free_RVs")):
        model, sampler = None, model
    if not callable(sampler):
        require_options(sampler, sampler_options)
    if not (
        isinstance(repeats, int | np.integer) and 0 < repeats <= MOST_REPEATS and 0 < alpha < 1
    ):
        raise BayescheckError(
            f"`repeats` must be a whole number from 1 to {MOST_REPEATS:,}, and `alpha` lie between "
            f"0 and 1. They are {repeats!r} and {alpha!r}."
        )
    copy, containers = with_observed_data(_simulable(Density.of(model), potentials).model)
    density = Density.of(copy).with_potentials(potentials)
    options = Options(potentials=potentials)
    repeat = Repeat(density, containers, sampler, sampler_options, options, alpha, evidence)
    # A model that cannot be simulated is refused once, not in every row.
    repeat.simulate(np.random.default_rng(0))
    marks = {"signature": digest(signature(sampler))} if out else {}
    if out and callable(sampler):
        marks["code"] = reachable_code(sampler)
    work, jobs = _Signed(repeat, marks), dict.fromkeys(map(str, range(repeats)))
    with closing(Journal(out, "calibrate", lambda: _identity(repeat), random_seed)) as journal:
        _drop_outdated(journal, work)
        rows = journal.complete(
            work, jobs, executor=executor, description="Repeats", progressbar=progressbar
        )
    table = _tabulate(list(rows.values()))
    verdict, findings = overall_verdict.judge(table, alpha)
    name = sampler if isinstance(sampler, str) else getattr(sampler, "__name__", "<")
    name = "the sampler" if name.startswith("<") else name
    return Calibration(verdict, name, findings, table, repeat, tuple(map(journal.seed_for, jobs)))


def _simulable(density: Density, potentials: Mapping[str, str] | None) -> Density:
    if density.improper:
        raise BayescheckError(
            f"{density.improper[0]!r} has an improper prior, from which no data can be simulated. "
            "Give it a proper prior."
        )
    if not density.observed or "likelihood" in (potentials or {}).values():
        raise BayescheckError(
            "`calibrate` simulates the observed variables, so the likelihood must consist of them "
            "and hold no Potential. Write it with `observed=`, or use `check` instead."
        )
    return normalise(density, None, potentials)[0]


def _identity(repeat: Repeat) -> dict[str, Any]:
    return {
        "model": fingerprint(repeat.density),
        "sampler": repeat.sampler if isinstance(repeat.sampler, str) else None,
        "options": [repeat.sampler_options, repeat.alpha, repeat.evidence, vars(repeat.options)],
    }


@dataclass(frozen=True)
class _Signed:
    """Marks each row with the signature of the sampler that made it."""

    repeat: Repeat
    marks: Mapping[str, str]

    def __call__(self, job: tuple[None, int]) -> Row:
        return self.repeat(job) | dict(self.marks)


def _drop_outdated(journal: Journal, work: _Signed) -> None:
    """Refuses the rows of another sampler, and drops those that an edit may have changed."""
    stale = {key: row for key, row in journal.rows.items() if work.marks.items() - row.items()}
    # An edit is likeliest to show in a repeat that failed.
    finished = [key for key, row in stale.items() if not row.get("problem")]
    for key in sorted(finished, key=lambda key: (stale[key]["verdict"], key))[:1]:
        if not _same_draws(work((None, journal.seed_for(key))), stale[key]):
            raise BayescheckError(
                f"{journal.path} holds repeats of another sampler: this one gives other draws for "
                f"repeat {key}. Give `out` another path."
            )
    # One repeat cannot speak for the others: an edit may bear on some data sets only.
    code = work.marks.get("code")
    for key, row in stale.items():
        if row.get("problem") or row.get("code", code) != code:
            del journal.rows[key]


def _same_draws(one: Row, other: Row) -> bool:
    """By the ranks, since the rest of a row also depends on the release that judged the draws."""
    ranks = [{k: v for k, v in row.items() if k.endswith("_rank")} for row in (one, other)]
    first, second = (row.get("error_in_sds", np.nan) for row in (one, other))
    return ranks[0] == ranks[1] and bool(np.isclose(first, second, atol=1e-3, equal_nan=True))


def _tabulate(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame([BLANK_ROW | row for row in rows]).rename_axis("repeat")
    scores = (table["log_z"] - table["log_z_exact"]) / table["error"]
    table.insert(table.columns.get_loc("reliable"), "evidence_z", scores)
    table["problem"] = table.pop("problem")
    return table.drop(columns=["signature", "code"], errors="ignore")
