"""Pictures of `compare`, `bayes_factor` and `sensitivity`."""

import math
from collections.abc import Mapping
from itertools import cycle, pairwise
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator

from bayescheck.comparison.bayes_factor import BayesFactor
from bayescheck.comparison.sensitivity import Sensitivity, is_geometric, is_numeric
from bayescheck.comparison.wording import GRADES, chance, setting_text, value_text
from bayescheck.core.arrays import Array
from bayescheck.core.digits import from_log
from bayescheck.core.errors import BayescheckError
from bayescheck.inference.analysis import Analysis
from bayescheck.inference.rows import summarised
from bayescheck.reporting.plots.batch import Names, selected, spans
from bayescheck.reporting.plots.style import COLOURS, EXACT, panels, plain, returned

DECADE = math.log(10)
DASHES = ("-", "--", "-.", ":")
GREY = COLOURS[6]


def probabilities(table: pd.DataFrame, ax: Any) -> Axes:
    (one,) = panels(1, ax)
    places = np.arange(len(table))
    if table["reliable"].all():
        errors = 2 * table["probability_error"]
        one.barh(places, table["probability"], 0.6, xerr=errors, color=COLOURS[4])
        for place, each in enumerate(table["probability"]):
            one.text(1.04, place, chance(each), va="center")
        one.plot(table["prior_probability"], places, "d", color=EXACT, label="prior probability")
        one.set(xlim=(0, 1.25), xticks=np.linspace(0, 1, 5), xlabel="posterior probability")
        one.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    else:
        good = table["reliable"].to_numpy()
        one.errorbar(table["log_z"][good], places[good], xerr=2 * table["error"][good], fmt="o")
        one.set(xlabel="log evidence", title="No probabilities: an estimate is unreliable")
    names = [plain(name) + " (unreliable)" * (not good) for name, good in table["reliable"].items()]
    one.set_yticks(places, names)
    one.set_ylim(len(table) - 0.5, -0.5)
    return one


def posteriors(analyses: Mapping[str, Analysis], var_names: Names, ax: Any) -> Any:
    labels_of = {name: each.density.labels.all for name, each in analyses.items()}
    counts = pd.Series([label for each in labels_of.values() for label in each]).value_counts(
        sort=False
    )
    shared = counts.index[counts > 1]
    labels = selected(shared if var_names is None and len(shared) else counts.index, var_names, 6)
    if not labels:
        raise BayescheckError("The models have no parameters to plot.")
    axes = panels(len(labels), ax)
    for (name, analysis), colour, dash in zip(analyses.items(), cycle(COLOURS), cycle(DASHES)):
        curves = _curves(analysis, [each for each in labels if each in analysis.density.labels])
        for label, (x, y, discrete) in curves.items():
            style: dict[str, Any] = {
                "color": colour,
                "linestyle": dash,
                "marker": "o" if discrete else "",
            }
            axes[labels.index(label)].plot(x, y, label=plain(name), **style)
    for one, label in zip(axes, labels, strict=True):
        one.set(xlabel=plain(label), ylabel="posterior", yticks=[])
        one.set_ylim(bottom=0)
        one.legend(frameon=False, fontsize="small")
    return returned(axes)


def _curves(analysis: Analysis, labels: list[str]) -> dict[str, tuple[Array, Array, bool]]:
    if not labels:
        return {}
    if analysis.exact:
        return {label: _exact_curve(analysis.exact[label]) for label in labels}
    points = analysis.points(0, analysis.rng("plot")).reshape(-1, analysis.density.size)
    draws = analysis.density.labels.values(labels, points)
    return {label: _drawn_curve(draws[label]) for label in labels}


def _exact_curve(marginal: Any) -> tuple[Array, Array, bool]:
    low, high = marginal.ppf([0.001, 0.999])
    grid = np.linspace(low, high, 300)
    if marginal.discrete:
        grid = marginal.atoms[(low <= marginal.atoms) & (marginal.atoms <= high)]
        return grid, marginal.pmf(grid), True
    return grid, marginal.pdf(grid), False


def _drawn_curve(draws: Array) -> tuple[Array, Array, bool]:
    if not (draws % 1).any() or not np.ptp(draws):
        values, counts = np.unique(draws, return_counts=True)
        return values, counts / draws.size, True
    grid, heights, _ = az.kde(draws)
    return grid, heights, False


def bayes_factor(result: BayesFactor, ax: Any) -> Axes:
    (one,) = panels(1, ax)
    if ax is None:
        one.figure.set_figheight(2.0)  # type: ignore[union-attr]
    decades = result.log_bf10 / DECADE
    reach = max(2.6, 1.25 * abs(decades)) if math.isfinite(decades) else 3.0
    edges = [*np.log10(list(GRADES)), reach]
    for step, (low, high) in enumerate(pairwise(edges)):
        for sign, colour in ((-1, COLOURS[1]), (1, COLOURS[0])):
            one.axvspan(
                sign * low, sign * high, color=colour, alpha=0.05 + 0.08 * step, linewidth=0
            )
    shown = float(np.clip(decades, -reach, reach))
    error = 2 * result.error / DECADE if result.reliable else None
    face = EXACT if result.reliable else "none"
    one.errorbar(shown, 0, xerr=error, fmt="o", color=EXACT, markerfacecolor=face, clip_on=False)
    text = from_log(result.log_bf10, 3) + ("" if result.reliable else " (unreliable)")
    one.annotate(text, (shown, 0), (0, 8), textcoords="offset points", ha="center")
    one.set_title(f"← {plain(result.null)}", loc="left", fontsize="medium")
    one.set_title(f"{plain(result.alternative)} →", loc="right", fontsize="medium")
    one.set(xlim=(-reach, reach), yticks=[], xlabel="Bayes factor BF10; darker is stronger")
    one.spines["left"].set_visible(False)
    _as_factors(one.xaxis)
    return one


def _as_factors(axis: Any) -> None:
    """Labels an axis of decades with the factors that they stand for."""
    low, high = axis.get_view_interval()
    if 0.7 < high - low < 2.5 and abs(low) < 300:
        factors = LogLocator(subs=(1, 2, 5)).tick_values(10**low, 10**high)
        axis.set_major_locator(FixedLocator(np.log10(factors).tolist()))
    else:
        axis.set_major_locator(MaxNLocator(6, integer=True))
    axis.set_major_formatter(FuncFormatter(lambda decades, _: from_log(decades * DECADE, 3)))


def sensitivity(result: Sensitivity, var_names: Names, ax: Any) -> Any:
    """Given one `ax`, only the Bayes factor or evidence is drawn, or the one variable named."""
    table = result.table
    single = isinstance(ax, Axes)
    labels = selected(summarised(table), var_names, 0 if single else 2)
    panes: list[str | None] = [*labels] if single and labels else [None, *labels]
    axes = panels(len(panes), ax)
    numeric = is_numeric(table[result.along])
    for (held, curve), colour, dash in zip(result.curves(), cycle(COLOURS), cycle(DASHES)):
        curve = curve[curve["reliable"]]
        x = curve[result.along]
        x = x if numeric else [plain(value_text(each)) for each in x]
        style: dict[str, Any] = {
            "marker": "." if numeric else "o",
            "linestyle": dash if numeric else "",
        }
        for one, label in zip(axes, panes, strict=True):
            middle, low, high, title = _band(curve, label, result.sides is not None)
            one.plot(x, middle, color=colour, label=plain(setting_text(held)), **style)
            shade = one.fill_between if numeric else one.vlines
            shade(x, low, high, color=colour, alpha=0.2)
            one.set(xlabel=plain(result.along), ylabel=title)
    if numeric and is_geometric(table[result.along]):
        for one in axes:
            one.set_xscale("log")
            decades = np.ptp(np.log10(one.get_xlim()))
            one.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
            one.xaxis.set_major_formatter("{x:g}")
            one.minorticks_off()
    if result.sides and panes[0] is None:
        _mark_flips(axes[0], result.sides, [each.near for each in result.flips])
    if len(result.settings) > 1:
        axes[0].legend(frameon=False, fontsize="small")
    return returned(axes)


def _band(curve: pd.DataFrame, label: str | None, factors: bool) -> tuple[Any, Any, Any, str]:
    if label is not None:
        low, high, what = spans(curve, label)
        return curve[f"{label}_mean"], low, high, f"{plain(label)}: {what}"
    if factors:
        middle, reach = curve["log_bf"] / DECADE, 2 * curve["log_bf_error"] / DECADE
        return middle, middle - reach, middle + reach, "Bayes factor"
    middle, reach = curve["log_z"], 2 * curve["error"]
    return middle, middle - reach, middle + reach, "log evidence"


def _mark_flips(one: Axes, sides: tuple[str, str], crossings: list[float | None]) -> None:
    one.axhline(0, color=EXACT, linewidth=0.8)
    one.margins(y=0.2)
    _as_factors(one.yaxis)
    for side, height, anchor in zip(sides, (0.01, 0.99), ("bottom", "top"), strict=True):
        words = f"favours {plain(side)}"
        one.text(0.02, height, words, transform=one.transAxes, va=anchor, fontsize="small")
    for near in crossings:
        if near is not None:
            one.axvline(near, color=GREY, linestyle=":")
            one.plot(near, 0, "o", color=COLOURS[5])
            if len(crossings) <= 2:
                one.annotate(
                    f"flips near {near:.3g}", (near, 0), (5, 5), textcoords="offset points"
                )
