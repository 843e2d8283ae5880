"""Pictures of `each` and `calibrate`."""

from collections.abc import Iterable, Sequence
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import stats

from bayescheck.checking.calibration.overall_verdict import columns_ending, evidence_scores
from bayescheck.core.errors import BayescheckError
from bayescheck.inference.rows import summarised
from bayescheck.reporting.plots.style import COLOURS, EXACT, MOST_PANELS, panels, plain, returned

type Names = str | Sequence[str] | None

MOST_NAMED_ROWS = 25
VERDICT_MARKS = {
    "pass": (COLOURS[0], "."),
    "inconclusive": (COLOURS[6], "s"),
    "fail": (COLOURS[5], "x"),
}


def selected(labels: Iterable[str], var_names: Names, most: int = MOST_PANELS) -> list[str]:
    """The labels that `var_names` names or holds; by default the first few."""
    labels = list(labels)
    names = [var_names] if isinstance(var_names, str) else var_names
    if names is None:
        return labels[:most]
    chosen = []
    for name in names:
        found = [each for each in labels if each == name or each.startswith(f"{name}[")]
        if not found:
            raise BayescheckError(f"There is no {name!r} to plot. Choose from {labels[:20]}.")
        chosen += found
    return chosen[:MOST_PANELS]


def spans(table: pd.DataFrame, label: str) -> tuple[pd.Series, pd.Series, str]:
    """The ends of each row's interval, and what to call it."""
    if f"{label}_low" in table:
        return table[f"{label}_low"], table[f"{label}_high"], "mean and interval"
    mean, sd = table[f"{label}_mean"], table[f"{label}_sd"]
    return mean - sd, mean + sd, "mean ± sd"


def batch(table: pd.DataFrame, var_names: Names, ax: Any) -> Any:
    labels = selected(summarised(table), var_names)
    if not labels:
        raise BayescheckError("No data set has a posterior to plot. See the table's `problem`.")
    axes = panels(len(labels), ax)
    for one, label in zip(axes, labels, strict=True):
        rows = table[table[f"{label}_mean"].notna()].sort_values(f"{label}_mean")
        places = np.arange(len(rows))
        low, high, what = spans(rows, label)
        many = len(rows) > MOST_NAMED_ROWS
        one.hlines(
            places, low, high, color=COLOURS[4], linewidth=0.5 if many else 2, rasterized=many
        )
        one.plot(rows[f"{label}_mean"], places, "-" if many else "o", color=COLOURS[0])
        one.set_xlabel(f"{plain(label)}: {what}")
        if many:
            one.set_ylabel("data sets, in order of the mean")
        else:
            one.set_yticks(places, [plain(each) for each in rows.index])
    return returned(axes)


def calibration(table: pd.DataFrame, kind: str, var_names: Names, ax: Any) -> Any:
    kinds = {"failures": _failures, "ranks": _ranks, "evidence": _evidence}
    if kind not in kinds:
        raise BayescheckError(f"`kind` is {kind!r}. Choose from {list(kinds)}.")
    return returned(kinds[kind](table, var_names, ax))


def _failures(table: pd.DataFrame, var_names: Names, ax: Any) -> list[Axes]:
    true = columns_ending(table, "_true")
    labels = selected(true.columns, var_names)
    axes = panels(len(labels), ax)
    for one, label in zip(axes, labels, strict=True):
        for verdict, (colour, marker) in VERDICT_MARKS.items():
            rows = table["exact"] & (table["verdict"] == verdict)
            if rows.any():
                errors = table.loc[rows, "error_in_sds"].abs()
                one.scatter(true.loc[rows, label], errors, 18, colour, marker=marker, label=verdict)
        one.set(xlabel=f"true {plain(label)}", ylabel="largest error, in posterior sds")
        one.set_ylim(bottom=0)
    if table["exact"].any():
        axes[0].legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    return axes


def _ranks(table: pd.DataFrame, var_names: Names, ax: Any) -> list[Axes]:
    ranks = columns_ending(table, "_rank").dropna()
    if len(ranks) < 2 or ranks.columns.empty:
        raise BayescheckError("Too few repeats finished to plot their ranks. See `problem`.")
    labels = selected(ranks.columns, var_names)
    axes = panels(len(labels), ax)
    values = xr.Dataset(
        {each: (("chain", "draw"), ranks[each].to_numpy()[None]) for each in labels}
    )
    targets = {each: xr.DataArray(np.array(one)) for each, one in zip(labels, axes, strict=True)}
    viz = {"/": xr.Dataset({"figure": np.array(axes[0].figure)}), "plot": xr.Dataset(targets)}
    az.plot_ecdf_pit(
        xr.DataTree.from_dict({"prior_sbc": values}),
        plot_collection=az.PlotCollection(values, xr.DataTree.from_dict(viz), backend="matplotlib"),
        visuals={"title": False},
    )
    for one, label in zip(axes, labels, strict=True):
        one.set(xlabel=f"rank of the true {plain(label)}", ylabel="ECDF difference")
    return axes


def _evidence(table: pd.DataFrame, var_names: Names, ax: Any) -> list[Axes]:
    scores = evidence_scores(table)
    if scores.empty:
        raise BayescheckError("No repeat has both an exact and a reliable estimated evidence.")
    (one,) = panels(1, ax)
    one.hist(scores, bins="sqrt", density=True, color=COLOURS[4], label="observed")
    grid = np.linspace(-4, 4, 200)
    one.plot(grid, stats.norm.pdf(grid), color=EXACT, label="honest error bars")
    one.set(xlabel="(estimate - exact log evidence) / error", ylabel="density")
    one.legend(frameon=False)
    return [one]
