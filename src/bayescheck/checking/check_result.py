"""The result of `check`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from bayescheck.checking import arviz_view
from bayescheck.checking.assessment import Assessment
from bayescheck.checking.messages import listed
from bayescheck.checking.references.handwritten import Reference
from bayescheck.checking.references.prepared import PreparedReference
from bayescheck.checking.scope import LOG_DENSITY
from bayescheck.core.digits import to_error, with_error
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.verdicts import Verdict, worst
from bayescheck.model.density import Density
from bayescheck.solver.exact import ExactPosterior

ROW_COLUMNS = ("quantity", "parameter", "statistic", "exact", "estimate", "mcse", "z", "size")
SEVERITIES = ("problem", "warning", "note")


@dataclass(frozen=True)
class Entry:
    """All that is known of one sampler. An estimate of the evidence alone has no `fit`."""

    fit: xr.DataTree | None
    evidence: Evidence | None
    assessment: Assessment
    diagnostics: pd.DataFrame

    def overview(self) -> dict[str, Any]:
        fit, assessment = self.fit, self.assessment
        seconds = math.nan if fit is None else fit["posterior"].attrs.get("sampling_time", math.nan)
        ess = min((test.effective for test in assessment.parameters), default=math.nan)
        errors = [abs(row.size) for row in assessment.rows if row.family in ("mean", "sd")]
        return {
            "verdict": assessment.verdict,
            "error": max(errors, default=math.nan),
            "undetected": assessment.undetected,
            "ess": ess,
            "seconds": float(seconds),
            "ess_per_second": ess / seconds if seconds > 0 else math.nan,
            "r_hat": self.diagnostics.r_hat.max(),
            "divergences": math.nan if fit is None else arviz_view.divergences(fit),
        }


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """Whether each sampler agrees with the reference. True only on a pass."""

    density: Density
    exact: ExactPosterior | None
    reference: Reference | None
    alpha: float
    prepared: PreparedReference
    entries: Mapping[str, Entry]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    @property
    def verdict(self) -> Verdict:
        """The worst of `verdicts`: "pass", "fail" or "inconclusive"."""
        return worst(self.verdicts.values()) or "inconclusive"

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {name: entry.assessment.verdict for name, entry in self.entries.items()}

    @property
    def undetected(self) -> float:
        """The largest shift of a parameter, in posterior sds, that could have gone unseen."""
        return float(pd.Series([e.assessment.undetected for e in self.entries.values()]).max())

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Problems, then warnings, then notes. With several samplers, each names its own."""
        found = list(self.prepared.findings)
        for name, entry in self.entries.items():
            prefix = f"{name}: " if len(self.entries) > 1 else ""
            found += [replace(f, message=prefix + f.message) for f in entry.assessment.findings]
        return tuple(sorted(found, key=lambda each: SEVERITIES.index(each.severity)))

    @property
    def fits(self) -> dict[str, xr.DataTree]:
        return {name: each.fit for name, each in self.entries.items() if each.fit is not None}

    @property
    def evidence(self) -> dict[str, Evidence]:
        """The estimates of the evidence that were checked."""
        return {name: each.evidence for name, each in self.entries.items() if each.evidence}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each sampler and quantity. It disagrees where `p_value` is under `alpha`."""
        records = [
            (
                name,
                *(getattr(row, column) for column in ROW_COLUMNS),
                min(p_value * len(self.entries), 1.0),
                not p_value < entry.assessment.alpha,
            )
            for name, entry in self.entries.items()
            for row, p_value in zip(entry.assessment.rows, entry.assessment.p_values, strict=True)
        ]
        table = pd.DataFrame(records, columns=["sampler", *ROW_COLUMNS, "p_value", "agrees"])
        return table.astype(dict.fromkeys([*ROW_COLUMNS[3:], "p_value"], float) | {"agrees": bool})

    @property
    def samplers(self) -> pd.DataFrame:
        """A row for each sampler: its largest error in a mean or sd, and its effective draws."""
        rows = {name: entry.overview() for name, entry in self.entries.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("sampler")
        return table.astype({"divergences": float})

    @property
    def diagnostics(self) -> pd.DataFrame:
        """ArviZ's R-hat, ESS and MCSE for each sampler and parameter."""
        tables = {name: entry.diagnostics for name, entry in self.entries.items()}
        return pd.concat(tables, names=["sampler"])

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        """The kinds of plot for which there is something to show."""
        drawn = any(entry.assessment.tests for entry in self.entries.values())
        return ("density", "ecdf", "convergence") * drawn + ("evidence",) * bool(self.evidence)

    def plot(
        self, var_names: str | Sequence[str] | None = None, ax: Any = None, *, kind: str = "density"
    ) -> Any:
        """One of `plot_kinds`. Without `var_names` it shows the worst parameters."""
        return plots("sampler_checks").plot(self, var_names, ax, kind)

    def outline(self) -> Outline:
        lines = [f"Reference: {self.prepared.description}."]
        if self.verdict == "pass" and math.isfinite(self.undetected):
            lines.append(
                f"A shift of up to {self.undetected:.2g} posterior sds could have gone unseen."
            )
        table = self.table
        if len(table):
            lines.append(
                f"{len(table):,} comparisons; right draws fail at a rate of {self.alpha:g}."
            )
        tables = {"Samplers": self._shown_samplers()}
        if len(shown := _shown_rows(table)):
            tables["Against the reference"] = shown
        return Outline(self.headline, lines, tables, self.findings)

    def to_dict(self) -> dict[str, Any]:
        return dict(
            jsonable(
                {
                    "verdict": self.verdict,
                    "reference": self.prepared.description,
                    "alpha": self.alpha,
                    "undetected": self.undetected,
                    "findings": self.findings,
                    "samplers": self.samplers,
                    "evidence": self.evidence,
                    "table": self.table.to_dict("records"),
                    "diagnostics": self.diagnostics,
                }
            )
        )

    @property
    def headline(self) -> str:
        names = [name for name, verdict in self.verdicts.items() if verdict == self.verdict]
        subject = "the draws" if names == ["draws"] else f"the results of {listed(names)}"
        return {
            "pass": f"PASS: {subject} agree with the reference.",
            "fail": f"FAIL: {subject} do not follow the posterior.",
            "inconclusive": f"INCONCLUSIVE: {subject} could be neither confirmed nor faulted.",
        }[self.verdict]

    def _shown_samplers(self) -> pd.DataFrame:
        table = self.samplers
        formats = {
            "error": ("largest error (sds)", "{:.2g}"),
            "ess": ("effective draws", "{:,.0f}"),
            "ess_per_second": ("per second", "{:,.0f}"),
            "r_hat": ("R-hat", "{:.3f}"),
            "divergences": ("divergences", "{:,.0f}"),
        }
        shown = table[["verdict"]].copy()
        for column, (title, form) in formats.items():
            if table[column].notna().any():
                shown[title] = ["" if math.isnan(x) else form.format(x) for x in table[column]]
        return shown


def _shown_rows(table: pd.DataFrame) -> pd.DataFrame:
    """What disagrees, worst first; then the evidence and the moments, which readers look for."""
    plain = table.statistic.isin(["log evidence", "mean", "sd"])
    plain |= (table.statistic == "median") & ~table.parameter.isin(table.parameter[plain])
    plain &= table.parameter != LOG_DENSITY
    agreeing = table[table.agrees & plain]
    ordered = pd.concat(
        [
            table[~table.agrees].sort_values("z", key=abs, ascending=False),
            agreeing.sort_values("parameter", key=lambda names: names != "", kind="stable"),
        ]
    )
    cells = [
        (
            row.quantity,
            row.sampler,
            to_error(row.exact, row.mcse),
            with_error(row.estimate, row.mcse),
            f"{row.z:z.1f}",
            "" if row.agrees else "disagrees",
        )
        for row in ordered.itertuples()
    ]
    shown = pd.DataFrame(cells, columns=["quantity", "sampler", "exact", "estimate", "z", ""])
    dropped = ["sampler"] * (table.sampler.nunique() == 1) + [""] * bool(table.agrees.all())
    return shown.drop(columns=dropped).set_index("quantity")
