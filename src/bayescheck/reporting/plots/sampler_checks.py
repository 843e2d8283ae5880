"""Draws against the reference: densities, ECDFs, errors as draws accumulate, and the evidence."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayescheck.checking.check_result import Check
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.checking.scalar_comparison import MarginalTest
from bayescheck.checking.scope import LOG_DENSITY
from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.reporting.plots.style import COLOURS, EXACT, MOST_PANELS, panels, plain, returned

BINS = 36
BAND_LEVEL = 0.05


def plot(result: Check, var_names: str | Sequence[str] | None, ax: Any, kind: str) -> Any:
    if kind not in result.plot_kinds:
        kinds = ", ".join(map(repr, result.plot_kinds)) or "none, as nothing could be compared"
        raise BayescheckError(f"This check has no plot of kind {kind!r}. Its kinds: {kinds}.")
    if kind == "evidence":
        return _evidence(result, panels(1, ax)[0])
    labels = _labels(result, var_names, MOST_PANELS if ax is None else np.size(ax))
    axes = panels(len(labels), ax)
    for each, label in zip(axes, labels, strict=True):
        _PANELS[kind](result, label, each)
    axes[0].legend(frameon=False, fontsize="small")
    return returned(axes)


def _labels(result: Check, var_names: str | Sequence[str] | None, most: int) -> list[str]:
    """Those asked for; or else the worst that fit, in the model's order."""
    tested = [
        label
        for label in result.prepared.reference_summaries
        if label != LOG_DENSITY and any(_tests(result, label))
    ]
    if var_names is None:
        table = result.table
        ranked = table.assign(z=-table.z.abs()).sort_values(["p_value", "z"]).parameter
        chosen = set(ranked[ranked.isin(tested)].unique()[:most])
        return [label for label in tested if label in chosen]
    wanted = result.density.labels.select(var_names)
    if not (labels := [label for label in wanted if label in tested]):
        raise BayescheckError(
            f"None of {wanted[:3]} was compared. Name it in the `var_names` of `check` first."
        )
    return labels


def _tests(result: Check, label: str) -> Iterator[tuple[MarginalTest, dict[str, Any]]]:
    """Each sampler's test of `label`, and the style in which that sampler is always drawn."""
    for place, (name, entry) in enumerate(result.entries.items()):
        if label in entry.assessment.tests:
            yield entry.assessment.tests[label], {"label": plain(name), "color": _colour(place)}


def _colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def _density(result: Check, label: str, ax: Axes) -> None:
    truth = result.prepared.reference_summaries[label]
    tests = list(_tests(result, label))
    edges = _edges(truth, [test.values for test, _ in tests])
    for test, style in tests:
        heights = np.histogram(test.values, edges)[0] / test.values.size / np.diff(edges)
        ax.stairs(heights, edges, fill=True, alpha=0.15, color=style["color"])
        ax.stairs(heights, edges, **style)
    marginal = result.prepared.marginals.get(label)
    name = "exact" if result.exact else "reference"
    if truth.discrete or marginal is None:
        cdf = marginal.cdf(np.floor(edges)) if marginal else _sampled_cdf(truth, edges)
        middles = (edges[1:] + edges[:-1]) / 2
        ax.plot(middles, np.diff(cdf) / np.diff(edges), "o", ms=3, color=EXACT, label=name)
    else:
        x = np.union1d(np.linspace(edges[0], edges[-1], 300), truth.quantiles)
        x = x[(x >= edges[0]) & (x <= edges[-1])]
        density, tallest = marginal.pdf(x), ax.get_ylim()[1]
        ax.plot(x, density, color=EXACT, label=name)
        ax.set_ylim(0, min(ax.get_ylim()[1], 3 * tallest))  # a density may have a pole
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=truth.discrete))
    ax.set(xlabel=plain(label), ylabel="probability" if truth.discrete else "density")


def _sampled_cdf(truth: ReferenceSummary, x: Array) -> Array:
    return np.interp(np.floor(x) + 1e-6 if truth.discrete else x, truth.cuts, truth.below)


def _edges(truth: ReferenceSummary, draws: Sequence[Array]) -> Array:
    """Bins over both the reference and the draws, less any long thin tail."""
    levels = [0.002, 0.05, 0.95, 0.998]
    marks = np.array([[truth.quantile(each) for each in levels]])
    marks = np.concatenate([marks, [np.quantile(each, levels) for each in draws]])
    reach = (marks[:, 2] - marks[:, 1]).max() / 2 or np.inf
    low = max(marks[:, 0].min(), marks[:, 1].min() - reach)
    high = min(marks[:, 3].max(), marks[:, 2].max() + reach)
    if not truth.discrete:
        # Narrow modes far apart need more bins than one wide one.
        tenth = np.diff([truth.quantile(each) for each in np.linspace(0.05, 0.95, 10)]).min()
        count = np.clip((high - low) / (1.5 * tenth or np.inf), BINS, 4 * BINS)
        return np.histogram_bin_edges([low, high], int(count))
    width = np.ceil((high - low + 1) / BINS)
    return np.arange(np.floor(low), np.ceil(high) + 1 + width, width) - 0.5


def _ecdf(result: Check, label: str, ax: Axes) -> None:
    order = np.argsort(result.prepared.reference_summaries[label].below)
    truth = result.prepared.reference_summaries[label].below[order]
    x = np.concatenate([[0], truth, [1]])
    for test, style in _tests(result, label):
        seen, low, high = (
            np.pad(each[order] - truth, 1) for each in (test.below, *test.band(BAND_LEVEL))
        )
        ax.fill_between(x, low, high, alpha=0.15, color=style["color"], linewidth=0)
        ax.plot(x, seen, **style)
    ax.axhline(0, color=EXACT, linewidth=0.8)
    ax.set(xlabel=f"reference CDF of {plain(label)}", ylabel="ECDF difference")


def _convergence(result: Check, label: str, ax: Axes) -> None:
    """The largest error of the ECDF: unlike that of a mean, it never passes through zero."""
    truth = result.prepared.reference_summaries[label]
    counts = np.array([1])
    for test, style in _tests(result, label):
        in_turn = test.values.T.ravel()
        counts = np.unique(np.geomspace(min(20, len(in_turn)), len(in_turn), 40).astype(int))
        seen = [np.searchsorted(np.sort(in_turn[:n]), truth.cuts, "right") / n for n in counts]
        ax.loglog(counts, np.maximum(np.abs(seen - truth.below).max(axis=1), 1e-5), **style)
    # The mean of Kolmogorov's distribution.
    ax.loglog(counts, 0.87 / np.sqrt(counts), ":", color=EXACT, label="independent draws")
    ax.set(xlabel=f"draws of {plain(label)}", ylabel="largest ECDF error")


def _evidence(result: Check, ax: Axes) -> Axes:
    names: list[str] = []
    for place, (name, entry) in enumerate(result.entries.items()):
        if found := entry.evidence:
            face = None if found.reliable else "white"
            ax.errorbar(
                *(found.log_z, len(names)),
                xerr=2 * found.error if np.isfinite(found.error) else None,
                fmt="o",
                capsize=4,
                color=_colour(place),
                markerfacecolor=face,
            )
            method = "" if found.method == name else f"\n({found.method})"
            names.append(plain(name) + method + ("" if found.reliable else "\nunreliable"))
    name = "exact" if result.exact else "reference"
    ax.axvline(result.prepared.log_z or 0.0, color=EXACT, label=name)
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set(xlabel="log evidence, with two errors each way", ylim=(len(names) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.legend(frameon=False, fontsize="small")
    return ax


_PANELS: dict[str, Callable[[Check, str, Axes], None]] = {
    "density": _density,
    "ecdf": _ecdf,
    "convergence": _convergence,
}
